//! Gives the reader of a link between nodes any bytes.

use std::io::Cursor;

use bytes::Bytes;
use openraft::raft::{SnapshotResponse, TransferLeaderResponse, VoteResponse};
use serde::Serialize;
use serde::de::DeserializeOwned;
use warren_core::cluster::{Figures, Order, Report};
use warren_store::Chunk;

use crate::calls::Call;
use crate::gossip::Pong;
use crate::link::{Hello, Reader, USUAL_PATIENCE, hello_in};
use crate::node::{decode, encode};
use crate::raft::Types;
use crate::raft::network::Appended;

/// Reads each frame as all that a node may expect, and returns how many were something. It needs a
/// runtime with a timer, and a node's broker that knows the encodings of messages.
pub async fn read_link(input: &[u8]) -> usize {
    let (half, _writer) = tokio::io::split(Box::new(Cursor::new(input.to_vec())) as _);
    let (mut reader, mut understood) = (Reader::new(half).trusting(), 0);
    while let Ok(frame) = reader.read_frame(USUAL_PATIENCE).await {
        let readings = [
            hello_in(&frame).is_ok_and(reads::<Hello>),
            reads::<Result<Bytes, String>>(&frame),
            reads::<Call>(&frame),
            reads::<Pong>(&frame),
            reads::<Option<Appended>>(&frame),
            reads::<Option<VoteResponse<Types>>>(&frame),
            reads::<Option<SnapshotResponse<Types>>>(&frame),
            reads::<Option<TransferLeaderResponse<Types>>>(&frame),
            reads::<Bytes>(&frame),
            reads::<Option<Chunk>>(&frame),
            reads::<(u64, Vec<Order>)>(&frame),
            reads::<Vec<Report>>(&frame),
            reads::<Figures>(&frame),
        ];
        understood += usize::from(readings.contains(&true));
    }
    understood
}

/// What a node has read, it must be able to pass on.
fn reads<T: Serialize + DeserializeOwned>(frame: &[u8]) -> bool {
    let Ok(value) = decode::<T>(frame) else { return false };
    let written = encode(&value);
    let again = decode::<T>(&written).expect("what a node writes, a node can read");
    assert_eq!(encode(&again).len(), written.len());
    true
}
