//! What a node's tasks share.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{RwLock, watch};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use warren_core::cluster::{Decision, GROUPS, Home};
use warren_core::{Broker, UnixMillis};
use warren_store::{DataFolder, NodeFolder};

use crate::gossip::{Bulletin, Peers};
use crate::host::Hosted;
use crate::raft::{Logs, SeatId};
use crate::roster::Roster;
use crate::site::Door;
use crate::{Answerer, Network, Settings};

pub(crate) struct Node {
    pub(crate) settings: Arc<Settings>,
    pub(crate) broker: Arc<Broker>,
    pub(crate) network: Arc<dyn Network>,
    pub(crate) folder: Arc<NodeFolder>,
    pub(crate) scratch: Mutex<Option<DataFolder>>,
    pub(crate) logs: Logs,
    /// Made with the data folder. A node that has lost that is a new voter, whatever its name.
    pub(crate) disk: SeatId,

    /// What it tells the others of itself.
    pub(crate) bulletin: watch::Sender<Bulletin>,
    pub(crate) peers: Peers,
    pub(crate) roster: watch::Sender<Arc<Roster>>,
    /// The latest that it has ever had, and when. After a start, the other is old until there is a leader.
    pub(crate) newest_roster: Mutex<(u64, Arc<Roster>)>,
    /// The index of the last entry of the definitions that it has applied, and that changed anything.
    pub(crate) applied: watch::Sender<u64>,
    /// The same, or the next one while the broker already shows a part of it.
    pub(crate) applying: AtomicU64,
    /// On its own last sitting, with that one's serial.
    pub(crate) decisions: Mutex<Option<(u64, Vec<Decision>)>>,
    pub(crate) hosted: Mutex<BTreeMap<SeatId, Arc<Hosted>>>,
    /// The seats whose replicas have been found damaged, until they are given up.
    pub(crate) damaged: Mutex<BTreeMap<SeatId, warren_store::Damage>>,
    pub(crate) doors: Mutex<BTreeMap<Home, Door>>,
    /// A group has one site on a node, even while two of its replicas are there.
    pub(crate) thrones: [tokio::sync::Mutex<()>; GROUPS],
    /// Read by whoever relies on the definitions, and written to replace them all.
    pub(crate) in_use: RwLock<()>,
    pub(crate) is_replacing: AtomicBool,
    pub(crate) is_open: AtomicBool,
    pub(crate) answerer: OnceLock<Box<dyn Answerer>>,
    /// For each other node, its home and the last figures that it gave.
    pub(crate) figures: tokio::sync::Mutex<BTreeMap<String, crate::figures::FiguresSource>>,

    /// Says that something above may have changed, other than how much is applied.
    pub(crate) changed: watch::Sender<()>,
    pub(crate) failure: OnceLock<String>,
    pub(crate) tasks: TaskTracker,
    pub(crate) stopping: CancellationToken,
}

impl Node {
    pub(crate) fn core(&self) -> &warren_core::cluster::Node {
        self.broker.node().expect("it was made for a cluster")
    }

    pub(crate) fn now(&self) -> UnixMillis {
        (self.settings.clock)()
    }

    pub(crate) fn roster(&self) -> Arc<Roster> {
        Arc::clone(&self.roster.borrow())
    }

    pub(crate) fn newest_roster(&self) -> Arc<Roster> {
        Arc::clone(&self.newest_roster.lock().1)
    }

    pub(crate) fn announce(&self) {
        self.changed.send_replace(());
    }

    /// Looks again whenever a change is announced.
    pub(crate) async fn until<T>(&self, mut look: impl FnMut() -> Option<T>) -> T {
        let mut changed = self.changed.subscribe();
        loop {
            if let Some(found) = look() {
                return found;
            }
            changed.changed().await.ok();
        }
    }

    pub(crate) async fn until_applied(&self, index: u64) {
        if *self.applied.borrow() < index {
            self.applied.subscribe().wait_for(|&applied| applied >= index).await.ok();
        }
    }

    pub(crate) fn edit_bulletin(&self, edit: impl FnOnce(&mut Bulletin)) {
        let is_news = self.bulletin.send_if_modified(|bulletin| {
            let before = bulletin.clone();
            edit(bulletin);
            *bulletin != before
        });
        if is_news {
            self.announce();
        }
    }

    /// Ends when that node is out of reach.
    pub(crate) async fn until_lost(&self, name: &str) -> io::Error {
        self.until(|| (!self.peers.is_reached(name)).then_some(())).await;
        io::ErrorKind::HostUnreachable.into()
    }

    /// It ends when the node stops. Its panic ends the node, which would otherwise limp on.
    pub(crate) fn spawn(self: &Arc<Self>, task: impl Future<Output = ()> + Send + 'static) {
        let node = Arc::clone(self);
        self.tasks.spawn(async move {
            if let Some(Err(_)) =
                node.stopping.run_until_cancelled(AssertUnwindSafe(task).catch_unwind()).await
            {
                node.fail("a task of the cluster has panicked");
            }
        });
    }

    pub(crate) fn fail(&self, reason: impl Display) {
        if !self.stopping.is_cancelled() {
            self.failure.get_or_init(|| reason.to_string());
            self.announce();
        }
    }

    /// Has a damaged replica rebuilt, where there are enough others. Anything else ends the node.
    pub(crate) fn fail_in(&self, seat: SeatId, error: warren_store::Error) {
        match error {
            warren_store::Error::Damage(damage) if self.can_rebuild(seat) => {
                self.damaged.lock().entry(seat).or_insert(damage);
                self.announce();
            }
            error => self.fail(error),
        }
    }

    pub(crate) fn can_rebuild(&self, seat: SeatId) -> bool {
        seat != self.disk && self.newest_roster().members.len() > 2
    }
}

/// For what waits for the disk, or takes as long as there are queues.
pub(crate) async fn offload<T: Send + 'static, E: From<io::Error> + Send + 'static>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, E> {
    spawn_blocking(work).await.map_err(io::Error::other)?
}

pub(crate) fn random() -> u64 {
    getrandom::u64().expect("the operating system has a source of randomness")
}

/// MessagePack, with the names of fields, so that later versions can add some.
pub(crate) fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    encode_with_room(value, 128)
}

pub(crate) fn encode_with_room(value: &impl serde::Serialize, bytes: usize) -> Vec<u8> {
    let mut output = Vec::with_capacity(bytes);
    rmp_serde::encode::write_named(&mut output, value).expect("a vector takes any value");
    output
}

pub(crate) fn decode<T: serde::de::DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    rmp_serde::from_slice(bytes).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}
