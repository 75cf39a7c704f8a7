//! Listeners, TLS, WebSocket, and the one driver that runs every protocol's [`Session`].

mod adapter;
mod caller;
mod driver;
mod ending;
mod gateway;
mod link;
mod listener;
mod output;
mod proxy;
mod session;
mod socket;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod time;
mod tls;
mod web;
mod websocket;

pub use caller::{Caller, Complaint, Delivered, Dialogue, Greeting, Receipt, ReceiptOrder};
pub use ending::Cause;
pub use gateway::Gateway;
pub use listener::{Listener, spare_last_descriptors};
pub use output::{Heartbeat, Output};
pub use session::{LOGIN_BYTES_MAX, Session};
pub use time::wall_time;
pub use tls::{
    Authorities, Certificates, ClientCertificates, IdentityField, PemError, PemFile, TlsSettings,
    Trust, crypto_provider,
};
pub use web::AllowedOrigin;
pub use websocket::{PublicFile, WebSocketProtocol};
