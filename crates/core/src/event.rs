//! What the core tells an adapter.

use std::sync::Arc;

use crate::{Error, LaneId, Marks, Message, Name, Shortage};

/// The argument that says where a reader joins a stream, and the header that says where it is.
pub const STREAM_OFFSET: &str = "x-stream-offset";

#[derive(Debug)]
pub enum Event<'a, Token> {
    Answer {
        lane: LaneId,
        token: Token,
        result: Result<Answer, Error>,
    },
    Delivery(Delivery<'a>),
    /// The consumer's queue was deleted.
    Cancelled {
        lane: LaneId,
        consumer: &'a str,
    },
    /// A delivery has gone unsettled for too long. The lane's consumers are ended and its
    /// deliveries requeued, and the adapter must close it.
    TimedOut {
        lane: LaneId,
        timeout_ms: u64,
    },
    /// The client's publishes wait for this shortage to end, or with `None`, wait no longer.
    Blocked(Option<Shortage>),
    /// The client must end. It may first run the commands that it has already been sent.
    Evicted(Eviction),
}

#[derive(Debug)]
pub enum Answer {
    Done,
    Queue {
        name: Name,
        messages: usize,
        consumers: usize,
    },
    Removed(usize),
    Published(Verdict),
    /// `None` if the queue is empty.
    Fetched(Option<Fetched>),
    /// With the mandatory messages that reached no queue.
    Committed {
        returned: Vec<Arc<Message>>,
    },
}

/// What became of a published message.
#[derive(Debug)]
pub enum Verdict {
    /// It is in at least one queue, and as safe as it asked to be; or it repeats one that was.
    Routed,
    Unroutable,
    /// It was unroutable, and mandatory.
    Returned(Arc<Message>),
    /// The broker cannot take responsibility for it: a queue is full, or storage has failed.
    Refused,
}

#[derive(Debug)]
pub struct Delivery<'a> {
    pub lane: LaneId,
    /// The consumer's label.
    pub consumer: &'a str,
    /// Counts the lane's deliveries from 1.
    pub tag: u64,
    pub needs_ack: bool,
    pub redelivered: bool,
    pub message: &'a Message,
    pub marks: &'a Marks,
    pub stamp: Option<Stamp>,
}

/// What a queue says of one delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stamp {
    /// How often the message was delivered and given back.
    DeliveryCount(u32),
    StreamOffset(u64),
}

impl Stamp {
    /// It takes the place of the message's own header of that name.
    pub fn header(self) -> (&'static str, u64) {
        match self {
            Self::DeliveryCount(count) => ("x-delivery-count", count.into()),
            Self::StreamOffset(offset) => (STREAM_OFFSET, offset),
        }
    }
}

#[derive(Debug)]
pub struct Fetched {
    pub tag: u64,
    pub redelivered: bool,
    pub stamp: Option<Stamp>,
    pub message: Arc<Message>,
    /// How many messages are left in the queue.
    pub remaining: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eviction {
    /// Another client claimed its name.
    TakenOver,
    ShuttingDown,
}
