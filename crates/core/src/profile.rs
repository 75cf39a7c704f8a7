//! What others can know of a client while it runs.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use thin_vec::ThinVec;

use crate::queue::SharedPrefetch;
use crate::{ClientId, Disconnect, LaneId, LaneMode, Name, Table, Traffic, UnixMillis};

/// How many exchanges a card names. The last place goes to the latest.
const EXCHANGES_MAX: usize = 16;

/// How a client reached the broker.
#[derive(Clone, Debug, PartialEq)]
pub struct Arrival {
    /// Only ever shown.
    pub protocol: &'static str,
    pub is_websocket: bool,
    /// Behind a proxy, the address that it announced.
    pub peer: SocketAddr,
    pub local: SocketAddr,
    pub locality: Locality,
    pub tls: Option<Arc<Tls>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Locality {
    /// From this machine. Only this admits a user who is `local_only`.
    Local,
    Remote,
    /// From a web page that is not known to be a local one.
    UnlistedPage,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tls {
    pub version: &'static str,
    pub cipher: Name,
    /// The user whom a verified client certificate names.
    pub identity: Option<Name>,
    pub subject: Option<Name>,
    pub issuer: Option<Name>,
}

impl Arrival {
    /// For a client that has no socket.
    pub fn within_process(protocol: &'static str) -> Self {
        let (nowhere, locality) = ((Ipv4Addr::LOCALHOST, 0).into(), Locality::Local);
        Self { protocol, is_websocket: false, peer: nowhere, local: nowhere, locality, tls: None }
    }
}

/// What a client says of itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Introduction {
    /// Of its protocol.
    pub version: &'static str,
    /// Stands for `{client_id}` in its permissions.
    pub client_id: Option<Name>,
    pub properties: Table,
    /// These three are what it has agreed to; 0 for none.
    pub heartbeat_seconds: u32,
    pub frame_bytes_max: u32,
    pub lanes_max: u16,
}

/// The client that a message came from.
#[derive(Clone, Debug)]
pub struct Sender {
    pub protocol: &'static str,
    pub peer: SocketAddr,
    pub user: Name,
    pub client_id: Option<Name>,
}

#[derive(Debug)]
pub(crate) struct Profile {
    pub(crate) id: ClientId,
    pub(crate) arrival: Arrival,
    pub(crate) since: UnixMillis,
    /// Set when its permissions change, and cleared when it has looked at them again.
    pub(crate) has_stale_rights: AtomicBool,
    /// Nothing else is locked while this is.
    pub(crate) card: Mutex<Card>,
}

/// Only the client itself writes this.
#[derive(Debug, Default)]
pub(crate) struct Card {
    pub(crate) user: Name,
    /// Once it is a connection that is to be listed.
    pub(crate) vhost: Option<Name>,
    pub(crate) introduction: Introduction,
    pub(crate) traffic: Traffic,
    /// Those that it has published to, each with how often.
    pub(crate) exchanges: ThinVec<(Name, u64)>,
    pub(crate) is_blocked: bool,
    /// Those that it has opened.
    pub(crate) lanes: ThinVec<(LaneId, LaneMode, Arc<SharedPrefetch>)>,
}

impl Profile {
    pub(crate) fn new(id: ClientId, arrival: Arrival, since: UnixMillis) -> Self {
        Self { id, arrival, since, has_stale_rights: false.into(), card: Mutex::default() }
    }

    pub(crate) fn sender(&self) -> Sender {
        let (Arrival { protocol, peer, .. }, card) = (&self.arrival, self.card.lock());
        let (user, client_id) = (card.user.clone(), card.introduction.client_id.clone());
        Sender { protocol, peer: *peer, user, client_id }
    }

    pub(crate) fn note_published(&self, exchange: &str, count: u64) {
        let exchanges = &mut self.card.lock().exchanges;
        if let Some((_, published)) = exchanges.iter_mut().find(|(name, _)| name == exchange) {
            *published += count;
        } else {
            exchanges.truncate(EXCHANGES_MAX - 1);
            exchanges.reserve_exact(1);
            exchanges.push((exchange.into(), count));
        }
    }

    pub(crate) fn disconnect(
        &self,
        reason: &str,
        is_expected: bool,
        now: UnixMillis,
    ) -> Disconnect {
        let card = self.card.lock();
        Disconnect {
            arrival: self.arrival.clone(),
            user: Some(card.user.clone()).filter(|user| !user.is_empty()),
            vhost: card.vhost.clone(),
            client_id: card.introduction.client_id.clone(),
            since: self.since,
            until: now,
            is_expected,
            reason: reason.into(),
        }
    }
}
