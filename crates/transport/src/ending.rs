//! Why connections end.

use std::sync::Arc;

use warren_core::{Arrival, Broker, Eviction};

use crate::{proxy, wall_time};

const LOGGED_BYTES_MAX: usize = 512;
/// A handshake record, and the major version.
const TLS_START: &[u8] = b"\x16\x03";

/// Why the broker, rather than a session, closes a connection.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Cause {
    #[error("the broker is shutting down")]
    ShuttingDown,
    #[error("another connection took over this client's id")]
    TakenOver,
    #[error("this node is not serving its cluster now; try another")]
    Isolated,
    #[error("its user was deleted")]
    UserDeleted,
    #[error("its vhost was deleted")]
    VhostDeleted,
    #[error("its token has expired")]
    TokenExpired,
    /// By an operator, for this reason.
    #[error("{0}")]
    Closed(Arc<str>),
    #[error("no login in the time allowed")]
    LoginTimeout,
    #[error("missed heartbeats from the client")]
    Silent,
    #[error("delivery acknowledgement timed out. Timeout value used: {timeout_ms} ms")]
    Unacknowledged { timeout_ms: u64 },
    #[error("a WebSocket message of {size} bytes is larger than the limit of {max}")]
    TooLarge { size: u64, max: usize },
}

impl From<Eviction> for Cause {
    fn from(eviction: Eviction) -> Self {
        match eviction {
            Eviction::TakenOver => Self::TakenOver,
            Eviction::ShuttingDown => Self::ShuttingDown,
            Eviction::Isolated => Self::Isolated,
            Eviction::UserDeleted => Self::UserDeleted,
            Eviction::VhostDeleted => Self::VhostDeleted,
            Eviction::TokenExpired => Self::TokenExpired,
            Eviction::Closed(reason) => Self::Closed(reason),
        }
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Ending {
    #[error("the client asked to close")]
    Requested,
    /// The same, where it is for the client to hang up.
    #[error("the client asked to close")]
    Agreed,
    #[error("the client went away")]
    Disconnected,
    #[error("no HTTP request in the time allowed")]
    Idle,
    #[error("no {0} in the time allowed")]
    Late(&'static str),
    /// The session refused what the client sent.
    #[error("{0}")]
    Failed(Box<str>),
    /// The link did: it was not valid TLS, PROXY protocol, HTTP or WebSocket.
    #[error("{0}")]
    Garbled(Box<str>),
    #[error("a WebSocket text message is not UTF-8")]
    NotText,
    #[error("this protocol takes only binary WebSocket messages")]
    NotBinary,
    #[error("a fault in the broker; its log has the details")]
    Panicked,
    #[error(transparent)]
    Broker(#[from] Cause),
}

impl Ending {
    /// Recognises first bytes that show a client or a proxy to be set up for another listener.
    pub(crate) fn for_stray_start(bytes: &[u8]) -> Option<Self> {
        if bytes.starts_with(TLS_START) {
            Some(Self::Garbled("the client speaks TLS, and this listener does not".into()))
        } else if proxy::starts_header(bytes) {
            Some(Self::Garbled("a PROXY header came from outside proxy_protocol_from".into()))
        } else {
            None
        }
    }

    /// The user and the reason can quote a client. They are given as strings, which the log escapes.
    pub(crate) fn log(&self, arrival: &Arrival, user: Option<&str>) {
        let (protocol, address, user) = (arrival.protocol, arrival.peer, user.map(cut));
        let reason = &*self.reason();
        if self.is_ordinary() {
            tracing::debug!(protocol, %address, user, reason, "connection closed");
        } else {
            tracing::info!(protocol, %address, user, reason, "connection closed");
        }
    }

    /// For a connection that has no client, which would otherwise report its end.
    pub(crate) fn turn_away(&self, broker: &Broker, arrival: &Arrival) {
        self.log(arrival, None);
        if !self.is_ordinary() {
            broker.note_turned_away(arrival, &self.reason(), wall_time());
        }
    }

    /// Short, and without a secret that it may quote.
    pub(crate) fn reason(&self) -> String {
        cut(&without_token(self.to_string())).into()
    }

    pub(crate) fn is_goodbye(&self) -> bool {
        matches!(self, Self::Requested | Self::Agreed)
    }

    fn is_ordinary(&self) -> bool {
        use Ending::*;
        matches!(self, Requested | Agreed | Disconnected | Idle | Broker(Cause::ShuttingDown))
    }
}

fn cut(text: &str) -> &str {
    &text[..text.floor_char_boundary(LOGGED_BYTES_MAX)]
}

/// A client that gives its token as its user name is refused in words that quote that name. The
/// first two parts of a JWT start with `{"` in Base64.
fn without_token(mut reason: String) -> String {
    if let Some(start) = reason.find("eyJ").filter(|_| reason.contains(".eyJ")) {
        reason.replace_range(start.., "(a token, which belongs in the password)");
    }
    reason
}
