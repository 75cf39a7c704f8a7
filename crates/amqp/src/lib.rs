//! AMQP 0-9-1: a codec and a session. Where the specification and RabbitMQ differ, this follows
//! RabbitMQ, because that is what clients are written against.

mod codec;
mod exception;
mod mapping;
mod session;

pub use session::AmqpSession;
