//! openraft's types, and what it needs of a disk and a network. They are the same for every group.

mod log;
pub(crate) mod network;
mod seats;

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use openraft::async_runtime::WatchReceiver;
use openraft::impls::leader_id_adv::LeaderId;
use openraft::storage::RaftStateMachine;
use openraft::type_config::alias::{
    EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf,
};
use openraft::{BasicNode, Config, Instant, RaftMetrics, ServerState, SnapshotPolicy};
use serde::{Deserialize, Serialize};
use warren_core::cluster::{Home, Motion, Watermarks};
use warren_store::{Export, Replica};

pub(crate) use self::log::{Log, Logs};
pub(crate) use self::network::{RaftCall, answer};
pub(crate) use self::seats::{leadership, reseat};
use crate::node::Node;
use crate::roster::RosterChange;

/// A replica's id in its group.
pub(crate) type SeatId = u64;

const HEARTBEAT_MS: u64 = 200;
/// A follower first waits out the longest of these, as its leader's lease.
const ELECTION_MS: [u64; 2] = [450, 750];

openraft::declare_raft_types!(
    /// The answer says whether a proposal counted. A seat's `BasicNode` has its node's name.
    pub(crate) Types: D = Proposal, R = bool
);

pub(crate) type Entry = EntryOf<Types>;
pub(crate) type LogId = LogIdOf<Types>;
pub(crate) type Meta = SnapshotMetaOf<Types>;
pub(crate) type Snapshot = SnapshotOf<Types, Files>;
pub(crate) type Metrics = RaftMetrics<Types>;
pub(crate) type Raft = openraft::Raft<Types, Machine>;

/// It is stored by the names of its variants and fields.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Proposal {
    /// They count only with the serial after that of their node's last.
    Motions {
        from: Home,
        serial: u64,
        motions: Arc<[Motion]>,
        /// Of those, encoded.
        bytes: usize,
    },
    Roster(RosterChange),
    /// Starts a data group's next reign, whose number is this entry's index.
    Begin,
    /// They count only within their reign, and in the order of their serials.
    Records {
        reign: u64,
        serial: u64,
        definitions: u64,
        watermarks: Watermarks,
        frames: Bytes,
    },
}

/// A snapshot's.
pub(crate) enum Files {
    /// Of one that was only built. They are gathered when somebody needs them.
    Later,
    Outgoing(Export),
    /// In this folder, which has been checked. A data group's is open.
    Received(String, Option<Box<Replica>>),
}

impl fmt::Display for Proposal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a proposal")
    }
}

impl Proposal {
    /// About what it weighs.
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Motions { bytes, .. } => *bytes,
            Self::Records { frames, .. } => frames.len(),
            Self::Roster(_) | Self::Begin => 0,
        }
    }
}

/// A group starts as if from a snapshot, so that later seats get all that its founder has brought.
pub(crate) fn first_meta(seat: SeatId, name: &str) -> Meta {
    let log_id = LogId::new(LeaderId { term: 0, node_id: seat }, 0);
    let membership = std::collections::BTreeMap::from([(seat, BasicNode::new(name))]).into();
    Meta {
        last_log_id: Some(log_id),
        last_membership: StoredMembershipOf::<Types>::new(Some(log_id), membership),
    }
}

pub(crate) async fn start(
    node: &Arc<Node>,
    seat: SeatId,
    log: Log,
    machine: Machine,
) -> io::Result<Raft> {
    let config = Config {
        heartbeat_interval: HEARTBEAT_MS,
        election_timeout_min: ELECTION_MS[0],
        election_timeout_max: ELECTION_MS[1],
        enable_pre_vote: Some(true),
        enable_leader_restore: Some(false),
        // Entries differ too much in size to go by their number, so the host does both.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        install_snapshot_timeout: 24 * 3600 * 1000,
        api_channel_size: Some(1024),
        notification_channel_size: Some(1024),
        ..Config::default()
    };
    let (config, network) =
        (config.validate().map_err(io::Error::other)?, network::Dialler(Arc::clone(node), seat));
    Raft::new(seat, Arc::new(config), network, log, machine).await.map_err(io::Error::other)
}

pub(crate) fn look<T>(raft: &Raft, read: impl FnOnce(&Metrics) -> T) -> T {
    read(&raft.metrics().borrow_watched())
}

/// Whether it leads, has applied all that earlier leaders committed, and has heard from a majority
/// within this time.
pub(crate) fn is_in_charge(metrics: &Metrics, within: Duration) -> bool {
    metrics.state == ServerState::Leader
        && metrics.last_applied.is_some_and(|it| it.leader_id.term == metrics.current_term)
        && (metrics.membership_config.voter_ids().eq([metrics.id])
            || metrics.last_quorum_acked.as_ref().is_some_and(|acked| acked.elapsed() < within))
}

/// One type for both, so that openraft is compiled once.
#[derive(Clone)]
pub(crate) enum Machine {
    Definitions(crate::definitions::Machine),
    Group(crate::group::Machine),
}

macro_rules! either {
    ($machine:expr, $it:ident => $call:expr) => {
        match $machine {
            Machine::Definitions($it) => $call,
            Machine::Group($it) => $call,
        }
    };
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Files;
    type SnapshotBuilder = Builder;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        let meta = either!(self, it => it.meta());
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<Entries>(&mut self, entries: Entries) -> io::Result<()>
    where
        Entries: futures_util::Stream<Item = io::Result<openraft::storage::EntryResponder<Types>>>
            + Unpin
            + Send,
    {
        let (entries, responders): (Vec<_>, Vec<_>) =
            futures_util::TryStreamExt::try_collect(entries).await?;
        let counted = either!(self, it => it.apply(entries).await?);
        for (responder, has_counted) in responders.into_iter().zip(counted) {
            responder.into_iter().for_each(|responder| responder.send(has_counted));
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        Builder(Some(either!(self, it => it.start_snapshot().await)))
    }

    async fn install_snapshot(&mut self, meta: &Meta, files: Files) -> io::Result<()> {
        let Files::Received(folder, replica) = files else {
            return Err(io::Error::other("a snapshot is installed only once it is received"));
        };
        either!(self, it => it.install(meta, folder, replica).await)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let exported = either!(self, it => it.export().await?);
        Ok(exported.map(|(meta, export)| Snapshot { meta, snapshot: Files::Outgoing(export) }))
    }
}

/// Has what is left to do once the state is captured, while more entries are applied.
pub(crate) struct Builder(Option<Building>);

pub(crate) type Building =
    Box<dyn FnOnce() -> crate::Pending<'static, io::Result<Meta>> + Send + Sync>;

impl openraft::RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = Files;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let building = self.0.take().ok_or_else(|| io::Error::other("it is built already"))?;
        Ok(Snapshot { meta: building().await?, snapshot: Files::Later })
    }
}
