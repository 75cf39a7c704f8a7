//! AMQP 0-9-1: a codec, a session, and a caller for links. Where the specification and RabbitMQ differ, this follows
//! RabbitMQ, because that is what clients are written against.

mod caller;
pub mod codec;
mod delivery;
mod exception;
mod introduction;
mod mapping;
mod publication;
mod session;

pub use caller::{AmqpCall, AmqpCaller};
pub use publication::{properties_of, republish};
pub use session::AmqpSession;

/// The forms in which its messages' properties arrive, and are stored.
pub static ENCODINGS: [&warren_core::Encoding; 1] = [&mapping::AMQP];
