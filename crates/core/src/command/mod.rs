//! What an adapter asks of the core.

mod session;

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::session::{Filter, Handshake, OpenSession, Subscribe, Will};
use crate::{
    Binding, BindingOptions, ExchangeSpec, GeneratedName, Introduction, Message, Name, ReplyTo,
    Table,
};

/// A part of a client that has its own consumers, delivery tags and transactions, and that can
/// fail or close alone. The adapter numbers its lanes; a lane exists from its first use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LaneId(pub u16);

/// Names a transaction within its lane. A transaction exists from its first use.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct TransactionId(pub u64);

/// A client's commands run in order and are answered in order.
#[derive(Debug)]
pub struct Request<Token> {
    pub lane: LaneId,
    pub command: Command,
    /// Comes back with the answer, to tell the adapter what to say.
    pub token: Token,
    /// Asks for an answer only if the command fails, or its message is returned or refused.
    pub quiet: bool,
}

/// Each command is answered with [`Answer::Done`](crate::Answer) unless it names another answer.
/// Those that no agent in a cluster runs are not serialised.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// Answered with `User`. Failures make later answers wait.
    #[serde(skip)]
    LogIn(Box<Credentials>),
    /// Replaces the token that the client has logged in with by another for the same user. For a
    /// client that has used a password it does nothing.
    #[serde(skip)]
    Renew(Box<Credentials>),
    /// Comes before `Enter`.
    #[serde(skip)]
    Introduce(Box<Introduction>),
    /// Chooses the vhost in which all later commands run. With `or_default`, a name that is no
    /// vhost's means the default one.
    Enter {
        vhost: Name,
        or_default: bool,
    },

    /// Answered with `Session`. Whoever has the session is evicted, and is gone by then.
    OpenSession(Box<OpenSession>),
    /// Changes what becomes of the session when the client ends.
    AmendSession {
        expiry_ms: Option<u64>,
        keeps_will: bool,
    },
    /// Adds to the session's subscriptions, or replaces some. Answered with `Each`, which is false
    /// for one that is assured only at least once, although it asked for more.
    Subscribe(Vec<Subscribe>),
    /// Answered with `Each`, which says whether there was such a subscription.
    Unsubscribe(Vec<Filter>),
    /// Answered with `Removed`: 1 if the step belongs to a handshake, and otherwise 0.
    Handshake(Handshake),
    /// Says that a session's delivery, with this number if it has one, cannot be sent to its client.
    Discard {
        message: Arc<Message>,
        number: Option<u16>,
    },

    #[serde(skip)]
    DeclareExchange(Box<ExchangeSpec>),
    InspectExchange(Name),
    DeleteExchange {
        name: Name,
        if_unused: bool,
    },
    /// Answered with `Queue`.
    #[serde(skip)]
    DeclareQueue(Box<DeclareQueue>),
    /// Answered with `Queue`.
    InspectQueue(Name),
    /// Asks only whether a queue exists, so it may be another client's.
    FindQueue(Name),
    /// Answered with `Removed`, the number of messages.
    PurgeQueue(Name),
    /// Answered with `Removed`, the number of messages.
    DeleteQueue {
        name: Name,
        if_unused: bool,
        if_empty: bool,
    },
    /// Asks whether the binding's source exists, and the client may declare, bind and consume its
    /// queue. So a subscription that is refused leaves no queue behind.
    InspectSubscription(Box<Binding>),
    #[serde(skip)]
    Bind(Box<Bind>),
    /// Answered with `Removed`, the number of bindings.
    Unbind(Box<Binding>),

    /// Answered with `Published`, or with `Done` in a transaction.
    Publish(Publish),
    /// Deliveries follow the answer.
    Consume(Box<Consume>),
    /// Ends the consumer with this label. Its deliveries can still be settled.
    Cancel(Name),
    /// Takes one message. Answered with `Fetched`.
    Fetch {
        queue: Name,
        needs_ack: bool,
    },
    Settle(Settle),
    /// Limits the unsettled deliveries of all the lane's consumers together; 0 for no limit.
    SharePrefetch(u32),
    /// Answered with `Committed`.
    Commit(TransactionId),
    Rollback(TransactionId),
    /// Makes the lane one that operators see, or tells them its new mode.
    #[serde(skip)]
    OpenLane(LaneMode),
    /// Cancels the lane's consumers, rolls back its transactions and requeues what is unsettled.
    CloseLane,
    /// Has `no_local` bindings take this queue for the client's own, as they do a session's.
    SpeakFor(Name),
    /// Does nothing, so its answer marks the point where all before it is done and stored.
    Barrier,
    /// Does nothing. It is answered in its turn, but need not wait for publishes that are held.
    Ping,
}

/// What an adapter does on a lane. It is only ever shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LaneMode {
    pub confirms: bool,
    pub is_transactional: bool,
    /// For consumers that start from now on.
    pub prefetch: u16,
}

#[derive(Clone)]
pub enum Credentials {
    /// The user whom the client's certificate names, if it has one, and otherwise the guest.
    Anonymous,
    Certificate,
    /// A password that is a JWT counts as a token, if the broker takes those.
    Password {
        user: Name,
        password: Vec<u8>,
    },
    Token(String),
}

impl fmt::Debug for Credentials {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Credentials")
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum QueueName {
    Chosen(Name),
    Generated(GeneratedName),
    /// For the replies to a client, which needs no permission to declare and consume it.
    Inbox(GeneratedName),
}

impl QueueName {
    pub fn name(&self) -> Name {
        match self {
            Self::Chosen(name) => name.clone(),
            Self::Generated(generated) | Self::Inbox(generated) => generated.name(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct DeclareQueue {
    pub name: QueueName,
    pub durable: bool,
    /// Only this client may use it, and it ends with the client.
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: Table,
}

impl DeclareQueue {
    /// A queue for one consumer of this client, which goes when that consumer does.
    pub fn private(name: QueueName) -> Self {
        let arguments = Table::default();
        Self { name, durable: false, exclusive: true, auto_delete: true, arguments }
    }
}

#[derive(Clone, Debug)]
pub struct Bind {
    pub binding: Binding,
    pub options: BindingOptions,
    /// The retained messages are in the queue by the time of the answer, unless the disk is short.
    pub retained: Replay,
    /// Removes the destination's other bindings.
    pub replaces_others: bool,
}

impl Bind {
    pub fn new(binding: Binding) -> Self {
        let options = BindingOptions::default();
        Self { binding, options, retained: Replay::Never, replaces_others: false }
    }
}

/// When a binding's queue gets the retained messages that the binding matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Replay {
    /// Unless it has the [`RETAINED_ARGUMENT`](crate::RETAINED_ARGUMENT), which means `IfNew`.
    Never,
    IfNew,
    Always,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Publish {
    pub message: Arc<Message>,
    /// Asks for the message back if it reaches no queue.
    pub mandatory: bool,
    /// Who the message says it is from. It must be the user who is logged in.
    pub claimed_user: Option<Box<str>>,
    pub transaction: Option<TransactionId>,
    /// Where its properties ask for a reply, so that other protocols can be given an address.
    pub reply: Option<Box<ReplyTo>>,
    /// The session's number for an exactly-once message. Until that is released, a message with the
    /// same number is a repeat.
    pub number: Option<u16>,
    /// If one of its queues is seen to be full, no other gets it.
    pub needs_room_in_all: bool,
}

impl Publish {
    #[inline]
    pub fn new(message: Message) -> Self {
        let (claimed_user, transaction, reply, number) = Default::default();
        Self {
            message: Arc::new(message),
            mandatory: false,
            claimed_user,
            transaction,
            reply,
            number,
            needs_room_in_all: false,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Consume {
    pub queue: Name,
    /// Names the consumer within its lane.
    pub label: Name,
    pub acks: AckMode,
    /// The most unsettled deliveries that it may have; 0 for no limit.
    pub prefetch: u32,
    /// Keeps all other consumers off the queue.
    pub exclusive: bool,
    /// Whether a delivery that stays unsettled leads to [`Event::TimedOut`](crate::Event).
    pub times_out: bool,
    pub arguments: Table,
}

impl Consume {
    pub fn new(queue: Name, label: Name, acks: AckMode) -> Self {
        let arguments = Table::default();
        Self { queue, label, acks, prefetch: 0, exclusive: false, times_out: true, arguments }
    }
}

/// Which of a consumer's deliveries it must settle. The others are gone once they are sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AckMode {
    Never,
    Always,
    /// Persistent messages that came through a binding whose [`Marks`](crate::Marks) ask for it.
    WhereAssured,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settle {
    pub deliveries: Selection,
    pub outcome: Outcome,
    pub transaction: Option<TransactionId>,
}

impl Settle {
    pub fn one(tag: u64, outcome: Outcome) -> Self {
        Self { deliveries: Selection::One(tag), outcome, transaction: None }
    }
}

/// Some of a lane's unsettled deliveries, by tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Selection {
    One(u64),
    /// This one and all before it.
    UpTo(u64),
    /// This one and all before it that went to the same consumer.
    ConsumerUpTo(u64),
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Outcome {
    Accept,
    /// Back to its old place in the queue, as a failure.
    Requeue,
    /// The same, but it is only put off: the rest before its next delivery does not grow.
    Release,
    /// To the queue's dead-letter exchange, if it has one.
    Reject,
    /// Back to its old place as if it had never left, since it has not reached the client.
    Unseen,
}

impl Outcome {
    /// Or else `Reject`.
    pub fn if_requeued(self, requeue: bool) -> Self {
        if requeue { self } else { Self::Reject }
    }
}
