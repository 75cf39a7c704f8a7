//! Real traffic and real files to start from.

use std::fs;
use std::path::Path;

use warren_amqp::AmqpSession;
use warren_mqtt::MqttSession;
use warren_transport::Session;
use warren_transport::testing::{Fixture, Harness, broker};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

pub(super) fn captured(folder: &str) -> Vec<Vec<u8>> {
    let mut all = Fixture::all(Path::new(ROOT).join("proto-fixtures").join(folder));
    all.sort_by(|one, other| one.name.cmp(&other.name));
    all.into_iter().map(|fixture| fixture.bytes).collect()
}

/// What a broker says to the captured clients.
pub(super) fn answers() -> Vec<Vec<u8>> {
    fn to<S: Session>(folder: &str) -> Vec<Vec<u8>> {
        let answer = |sent: &Vec<u8>| {
            let mut client = Harness::<S>::new(&broker());
            sent.chunks(16).flat_map(|piece| client.send(piece)).collect()
        };
        captured(folder).iter().map(answer).collect()
    }
    [to::<AmqpSession>("amqp"), to::<MqttSession>("mqtt")].concat()
}

pub(super) fn between_nodes() -> Vec<Vec<u8>> {
    frames(&captured("nodes").concat(), 4, u32::from_be_bytes)
}

/// A few short frames at a time.
pub(super) fn stored() -> Vec<Vec<u8>> {
    let files = [
        "format-5/0000000003-0.log",
        "format-5/0000000001-1.log",
        "format-5/checkpoint",
        "format-4/raft.0000000001",
    ];
    let folders = Path::new(ROOT).join("tests/data-folders");
    let mut all = Vec::from_iter(files.iter().flat_map(|file| {
        frames(&fs::read(folders.join(file)).unwrap(), 12, u32::from_le_bytes).into_iter().take(240)
    }));
    all.retain(|frame| (13..1024).contains(&frame.len()));
    all.chunks(6).map(<[_]>::concat).collect()
}

fn frames(mut bytes: &[u8], header_bytes: usize, length: fn([u8; 4]) -> u32) -> Vec<Vec<u8>> {
    let next = || bytes.split_off(..header_bytes + length(*bytes.first_chunk()?) as usize);
    std::iter::from_fn(next).map(Vec::from).collect()
}
