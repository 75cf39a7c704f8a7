//! What the core tells an adapter.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Assurance, Error, LaneId, Marks, Message, Name, Shortage};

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
    /// The consumer's queue was deleted, or it may no longer read it. The label is empty if a
    /// session's consumers could not be started.
    Cancelled {
        lane: LaneId,
        consumer: &'a str,
    },
    /// A delivery has gone unsettled for too long. The lane's consumers are ended and its
    /// deliveries requeued.
    TimedOut {
        lane: LaneId,
        timeout_ms: u64,
    },
    /// The message of an exactly-once delivery is gone and cannot be sent again, so the delivery
    /// counts as received.
    Abandoned {
        lane: LaneId,
        number: u16,
    },
    /// The client's publishes wait for this shortage to end, or with `None`, wait no longer.
    Blocked(Option<Shortage>),
    /// The client must end. It may first run the commands that it has already been sent.
    Evicted(Eviction),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Done,
    /// Who has logged in.
    User(Name),
    Queue {
        name: Name,
        messages: usize,
        consumers: usize,
    },
    Removed(usize),
    /// Only from an agent: the offset at which its consumer of a stream starts.
    Reading(u64),
    Published(Verdict),
    Session {
        is_resumed: bool,
        /// The deliveries that were received and not completed. The others are sent again.
        received: Vec<u16>,
    },
    /// For each part of a command.
    Each(Vec<Result<bool, Error>>),
    /// `None` if the queue is empty.
    Fetched(Option<Fetched>),
    /// With the mandatory messages that reached no queue.
    Committed {
        returned: Vec<Arc<Message>>,
    },
}

/// What became of a published message.
#[derive(Debug, Serialize, Deserialize)]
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
    /// Counts the lane's deliveries from 1. In a session it is a number that is free at the time.
    pub tag: u64,
    pub needs_ack: bool,
    pub redelivered: bool,
    pub message: &'a Arc<Message>,
    pub marks: &'a Marks,
    pub stamp: Option<Stamp>,
}

impl Delivery<'_> {
    #[inline]
    pub fn assurance(&self) -> Assurance {
        match self.needs_ack {
            true => self.marks.assurance().min(self.message.assurance()),
            false => Assurance::AtMostOnce,
        }
    }
}

/// What a queue says of one delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

#[derive(Debug, Serialize, Deserialize)]
pub struct Fetched {
    pub tag: u64,
    pub redelivered: bool,
    pub stamp: Option<Stamp>,
    pub message: Arc<Message>,
    pub marks: Marks,
    /// How many messages are left in the queue.
    pub remaining: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Eviction {
    /// Another client opened its session.
    TakenOver,
    ShuttingDown,
    /// Its node, or its session, has lost touch with the rest of the cluster.
    Isolated,
    UserDeleted,
    VhostDeleted,
    TokenExpired,
    /// By an operator, for this reason.
    Closed(Arc<str>),
}
