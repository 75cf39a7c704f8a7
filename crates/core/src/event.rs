//! What the core tells an adapter.

use std::sync::Arc;

use crate::{Error, LaneId, Marks, Message, Name, Shortage};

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
    /// It is in at least one queue, and as safe as it asked to be.
    Routed,
    Unroutable,
    /// It was unroutable, and mandatory.
    Returned(Arc<Message>),
    /// The broker cannot take responsibility for it.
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
}

#[derive(Debug)]
pub struct Fetched {
    pub tag: u64,
    pub redelivered: bool,
    /// How often it was delivered and given back.
    pub returns: u32,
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
