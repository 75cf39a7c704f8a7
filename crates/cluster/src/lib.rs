//! Makes brokers a cluster. `docs/cluster.md` says what that promises.
//!
//! One Raft group, of all nodes, has the [`definitions`] and the [`roster`]. Each of the data groups
//! has some of the durable queues, on up to three nodes, and its leader runs their site. Consensus is
//! openraft's. What nodes must know of each other sooner than that, they learn by [`gossip`].

mod admin;
mod calls;
mod carrier;
mod definitions;
mod figures;
mod founding;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod gossip;
mod group;
mod host;
mod link;
mod member;
mod motions;
mod node;
mod placement;
mod raft;
mod roster;
mod site;
mod start;
mod status;
mod steward;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tokio::io::{AsyncRead, AsyncWrite};
use warren_core::cluster::Home;
use warren_core::{Broker, UnixMillis};

pub use self::admin::AdminError;
pub use self::calls::{Answerer, Answers};
pub use self::link::REFUSAL;
use self::node::Node;
pub use self::roster::MEMBERS_MAX;
pub use self::start::StartError;
pub use self::status::{GroupStatus, Health, MemberStatus, Status};

pub type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

pub type Opening<'a> = Pending<'a, io::Result<Box<dyn Stream>>>;

pub trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

/// How nodes reach each other.
pub trait Network: Send + Sync {
    /// What it gives is run in a task of its own, for any handshake.
    fn accept(&self) -> Pending<'_, io::Result<Opening<'static>>>;

    fn connect<'a>(&'a self, address: &'a str) -> Opening<'a>;
}

pub struct Settings {
    pub name: String,
    /// Where the others reach it, if their own settings do not say.
    pub address: String,
    /// The addresses of others, by their names. With it, they are the members of a new cluster.
    pub peers: BTreeMap<String, String>,
    pub secret: Vec<u8>,
    pub clock: fn() -> UnixMillis,
}

/// This node's part in its cluster.
#[derive(Clone)]
pub struct Cluster(Arc<Node>);

impl Cluster {
    pub fn broker(&self) -> &Arc<Broker> {
        &self.0.broker
    }

    /// `None` until this node is in one.
    pub fn id(&self) -> Option<u64> {
        self.0.bulletin.borrow().cluster
    }

    pub fn name(&self) -> &str {
        &self.0.settings.name
    }

    /// Ends when definitions can be changed from here. Each stay in the cluster has another home.
    pub async fn until_joined(&self) -> Home {
        self.0.until(|| self.0.bulletin.borrow().home).await
    }

    /// Lets it serve clients whenever it is in the cluster.
    pub fn open(&self) {
        self.0.is_open.store(true, SeqCst);
        self.0.announce();
    }

    /// Ends once it has been opened, from when it has the users that its settings name.
    pub async fn until_open(&self) {
        self.0.until(|| self.is_open().then_some(())).await;
    }

    pub fn is_open(&self) -> bool {
        self.0.is_open.load(SeqCst)
    }

    /// Ends, with the reason, if the node can no longer store anything.
    pub async fn failed(&self) -> String {
        self.0.until(|| self.0.failure.get().cloned()).await
    }
}
