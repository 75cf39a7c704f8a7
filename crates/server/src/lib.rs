//! Warren, a message broker for AMQP 0-9-1, MQTT, STOMP and WebSocket clients, inside your own
//! program or test.
//!
//! ```
//! use warrenmq::{Broker, Protocol};
//!
//! let broker = Broker::start()?;
//! let mqtt = broker.address(Protocol::Mqtt).expect("MQTT is on by default");
//! // Use any client here, as guest with the password guest.
//! std::net::TcpStream::connect(mqtt)?;
//! broker.stop()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! It is the broker that the `warren` command runs, and [`Builder`] takes the same settings. It has
//! threads of its own, so it works with any async runtime or none. It handles no signal, reads no
//! `WARREN_*` variable, and logs through [`tracing`].

#![warn(missing_docs)]

mod api;
mod command;
mod embedded;
mod footing;
mod machine;
mod peers;
mod secret;
mod seed;
mod server;
mod settings;
mod tokens;

/// For the `warren` binary alone. It is no part of this library's promises.
#[doc(hidden)]
pub use crate::command::run as run_command;
pub use crate::embedded::{Broker, Builder, Error};
pub use crate::settings::Protocol;
