//! Raft's calls, over links.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::VoteOf;
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use warren_store::{Chunk, Export, NodeFolder};

use super::{Files, LogId, Meta, SeatId, Snapshot, Types};
use crate::calls::{Call, Caller};
use crate::host::Hosted;
use crate::link::{Link, USUAL_PATIENCE};
use crate::node::{Node, offload, random};

const RETRY_DELAY: Duration = Duration::from_millis(200);
const NO_ROOM_DELAY: Duration = Duration::from_secs(5);
/// For the receiver of a snapshot to check and install it.
const INSTALL_PATIENCE: Duration = Duration::from_secs(600);

#[derive(Serialize, Deserialize)]
pub(crate) enum RaftCall {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Transfer(TransferLeaderRequest<Types>),
    /// Its chunks follow.
    Snapshot {
        vote: VoteOf<Types>,
        meta: Meta,
        bytes: u64,
    },
}

/// An [`AppendResult`] on the wire.
#[derive(Serialize, Deserialize)]
pub(crate) enum Appended {
    Through(Option<LogId>),
    Conflict(LogId, Option<Vec<LogId>>),
    HigherVote(VoteOf<Types>),
}

impl Appended {
    fn of(result: AppendResult<Types>) -> Self {
        match result {
            Ok(last) => Self::Through(last),
            Err(AppendError::Conflict { log_id, hint }) => {
                Self::Conflict(log_id, hint.map(|it| it.log_ids))
            }
            Err(AppendError::HigherVote(vote)) => Self::HigherVote(vote),
        }
    }

    fn into_result(self) -> AppendResult<Types> {
        match self {
            Self::Through(last) => Ok(last),
            Self::Conflict(log_id, hint) => {
                Err(AppendError::Conflict { log_id, hint: hint.map(ConflictHint::new) })
            }
            Self::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
        }
    }
}

/// With the seat that calls.
pub(super) struct Dialler(pub(super) Arc<Node>, pub(super) SeatId);

pub(super) struct Line {
    node: Arc<Node>,
    own_seat: SeatId,
    seat: SeatId,
    name: String,
    caller: Caller,
}

impl RaftNetworkFactory<Types> for Dialler {
    type Network = Line;

    async fn new_client(&mut self, seat: SeatId, at: &BasicNode) -> Line {
        Line {
            node: Arc::clone(&self.0),
            own_seat: self.1,
            seat,
            name: at.addr.clone(),
            caller: Caller::default(),
        }
    }
}

impl Line {
    async fn call<T: DeserializeOwned>(&mut self, call: RaftCall) -> Result<T, RPCError<Types>> {
        let (node, name, call) = (&*self.node, &*self.name, Call::Raft(self.seat, call));
        let answer = tokio::select! {
            biased;
            lost = node.until_lost(name) => Err(lost),
            answer = self.caller.call::<Option<T>>((node, name), &call, USUAL_PATIENCE) => answer,
        };
        answer.and_then(found).map_err(|error| Unreachable::new(&error).into())
    }

    async fn send(
        &self,
        (vote, meta): (VoteOf<Types>, Meta),
        mut export: Export,
    ) -> io::Result<SnapshotResponse<Types>> {
        let (mut link, bytes) =
            (Link::dial(&self.node, &self.name).await?, export.bytes().map_err(io::Error::other)?);
        link.writer.write(&Call::Raft(self.seat, RaftCall::Snapshot { vote, meta, bytes })).await?;
        if !found::<bool>(link.reader.read(USUAL_PATIENCE).await?)? {
            drop(export);
            sleep(NO_ROOM_DELAY).await;
            return Err(io::ErrorKind::StorageFull.into());
        }
        loop {
            let chunk;
            (chunk, export) =
                match offload(move || export.next_chunk().map(|chunk| (chunk, export))).await {
                    Ok(next) => next,
                    Err(damage @ warren_store::Error::Damage(_)) => {
                        self.node.fail_in(self.own_seat, damage);
                        return Err(io::ErrorKind::InvalidData.into());
                    }
                    Err(error) => return Err(io::Error::other(error)),
                };
            link.writer.write(&chunk).await?;
            if chunk.is_none() {
                return link.reader.read(INSTALL_PATIENCE).await;
            }
        }
    }
}

fn found<T>(answer: Option<T>) -> io::Result<T> {
    answer.ok_or_else(|| io::Error::other("that node does not have the seat"))
}

impl RaftNetworkV2<Types> for Line {
    type SnapshotData = Files;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        self.call(RaftCall::Append(request)).await.map(Appended::into_result)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(RaftCall::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call(RaftCall::PreVote(request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.call(RaftCall::Transfer(request)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        Snapshot { meta, snapshot }: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let Files::Outgoing(export) = snapshot else {
            unreachable!("the current snapshot is exported")
        };
        let (node, name) = (&self.node, &self.name);
        let sent = tokio::select! {
            closed = pin!(cancel) => return Err(closed.into()),
            lost = node.until_lost(name) => Err(lost),
            sent = self.send((vote, meta), export) => sent,
        };
        let sent = sent
            .inspect_err(|error| tracing::debug!(node = name, %error, "a snapshot was not sent"));
        sent.map_err(|error| Unreachable::new(&error).into())
    }

    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new(std::iter::repeat(RETRY_DELAY)))
    }
}

/// A seat that this node does not have gets `None`.
pub(crate) async fn answer(
    node: &Arc<Node>,
    seat: SeatId,
    call: RaftCall,
    link: &mut Link,
) -> io::Result<()> {
    let Some(hosted) = node.hosted.lock().get(&seat).cloned() else {
        return link.writer.write(&None::<bool>).await;
    };
    let (raft, writer) = (&hosted.raft, &mut link.writer);
    match call {
        RaftCall::Append(request) => {
            writer.write(&raft.append_entries(request).await.ok().map(Appended::of)).await
        }
        RaftCall::Vote(request) => writer.write(&raft.vote(request).await.ok()).await,
        RaftCall::PreVote(request) => writer.write(&raft.pre_vote(request).await.ok()).await,
        RaftCall::Transfer(request) => {
            writer.write(&raft.handle_transfer_leader(request).await.ok()).await
        }
        RaftCall::Snapshot { vote, meta, bytes } => {
            let files = Arc::clone(&node.folder);
            if !offload(move || files.has_room_for(bytes)).await.map_err(io::Error::other)? {
                tracing::warn!(
                    group = hosted.label(),
                    bytes,
                    "the disk has no room for a snapshot"
                );
                return writer.write(&Some(false)).await;
            }
            writer.write(&Some(true)).await?;
            let folder = NodeFolder::folder_of(&hosted.label(), random());
            let received = receive(node, &hosted, &folder, link).await;
            let installed = match received {
                Ok(snapshot) => raft
                    .install_full_snapshot(vote, Snapshot { meta, snapshot })
                    .await
                    .map_err(io::Error::other),
                Err(error) => {
                    tracing::warn!(group = hosted.label(), %error, "a snapshot was not received");
                    Err(io::Error::other(error))
                }
            };
            // After an error of Raft's, it is not known which folder the next start will want.
            if node.folder_in_use(seat).is_ok_and(|it| it != Some(folder.clone()))
                && super::look(raft, |it| it.running_state.is_ok())
            {
                let files = Arc::clone(&node.folder);
                offload(move || files.remove(&folder)).await.ok();
            }
            link.writer.write(&installed?).await
        }
    }
}

async fn receive(
    node: &Node,
    hosted: &Hosted,
    folder: &str,
    link: &mut Link,
) -> Result<Files, warren_store::Error> {
    let (files, name) = (Arc::clone(&node.folder), folder.to_owned());
    let mut import = offload(move || files.import(&name)).await?;
    while let Some(chunk) = link.reader.read::<Option<Chunk>>(6 * USUAL_PATIENCE).await? {
        import = offload(move || import.write(chunk).map(|()| import)).await?;
    }
    let (files, folder, is_of_data) =
        (Arc::clone(&node.folder), folder.to_owned(), hosted.group.is_some());
    offload(move || {
        import.finish()?;
        let replica = match is_of_data {
            true => Some(Box::new(files.replica(&folder, false)?)),
            false => files.read_items(&folder, |_| Some(())).map(|()| None)?,
        };
        Ok(Files::Received(folder, replica))
    })
    .await
}
