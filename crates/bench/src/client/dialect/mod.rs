//! What a client says in each protocol. A dialect knows no socket: bytes come in, and bytes go out.

mod amqp;
mod json;
mod mqtt;
mod stomp;

use bytes::BytesMut;

use super::{Part, Protocol};
use crate::Result;

/// For the queues of a client that is killed.
const QUEUE_EXPIRY_MS: u32 = 60_000;

#[derive(PartialEq)]
pub enum Heard<'a> {
    Ready,
    /// This many more of the client's messages.
    Confirmed(u64),
    Message(&'a [u8]),
    /// The subscription's queue is gone.
    Cancelled,
    Farewell,
}

pub(crate) type Listener<'a> = &'a mut dyn FnMut(Heard<'_>);

pub(crate) trait Dialect: Send {
    /// Handles the frame at the start of `input` and returns its length, or 0 if it is not all there.
    fn receive(&mut self, input: &[u8], out: &mut BytesMut, hear: Listener<'_>) -> Result<usize>;

    fn publish(&mut self, sequence: u32, key: &str, body: &[u8], out: &mut BytesMut);

    fn take_leave(&mut self, out: &mut BytesMut);

    /// How many unconfirmed messages the broker allows.
    fn in_flight_max(&self) -> u16 {
        u16::MAX
    }
}

/// Writes the client's first bytes.
pub(crate) fn start(part: &Part, out: &mut BytesMut) -> Result<Box<dyn Dialect>> {
    Ok(match part.address.protocol {
        Protocol::Amqp => Box::new(amqp::Amqp::start(part, out)?),
        Protocol::Mqtt => Box::new(mqtt::Mqtt::start(part, out)?),
        Protocol::Stomp => Box::new(stomp::Stomp::start(part, out)),
        Protocol::Json => Box::new(json::Json::start(part, out)),
    })
}
