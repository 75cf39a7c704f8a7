//! The part of Warren that knows no wire: vhosts, exchanges, bindings, queues and consumers.
//!
//! Each connection has a [`Client`], which takes [`Command`]s and gives [`Event`]s. The core has no
//! task, socket or clock of its own; but for slow password hashes, its work happens on the threads
//! of those who call it. What falls due while no client is calling is the [`Timekeeper`]'s. An
//! [`Operator`] looks at the broker and changes its definitions.

mod access;
mod address;
mod admin;
mod broker;
mod client;
mod clock;
pub mod cluster;
mod command;
mod compact;
mod courier;
mod death;
mod definitions;
mod disconnects;
mod error;
mod event;
mod limits;
mod links;
mod mailbox;
mod marks;
mod message;
mod name;
mod near_miss;
mod pressure;
mod profile;
mod properties;
mod queue;
mod recovery;
mod retained;
mod routing;
mod rules;
mod session;
mod status;
pub mod storage;
mod subject;
mod tap;
mod text;
mod timekeeper;
mod topology;
mod traffic;
mod undelivered;
mod value;
mod vhost;

pub use access::{
    Action, Bearer, FormerUser, GUEST, Hashing, Identity, Matcher, PasswordHash, Permission, Scope,
    Tag, TokenVerifier, TopicPermission, User, UserLimits,
};
pub use address::{ReplyTo, Secret};
pub use admin::{
    BindingView, Branch, Browsed, ConnectionView, ConsumerView, Crossing, Delayed, DelayedId,
    ExchangeView, Explanation, Hindrance, ImportError, Inspector, LaneView, NearMiss, NodeView,
    Operator, PermissionView, QueueView, Reception, Redrive, Redriven, SessionView, Stop,
    VhostView, Visit, Watch,
};
pub use broker::{Broker, DEFAULT_VHOST};
pub use client::{Client, Peer};
pub use clock::UnixMillis;
pub use command::{
    AckMode, Bind, Command, Consume, Credentials, DeclareQueue, Filter, Handshake, LaneId,
    LaneMode, OpenSession, Outcome, Publish, QueueName, Replay, Request, Selection, Settle,
    Subscribe, TransactionId, Will,
};
pub use compact::FewMap;
pub use death::Death;
pub use definitions::{
    Binding, BindingOptions, Change, ClientId, DEFAULT_EXCHANGE, Definition, Destination,
    ExchangeKind, ExchangeSpec, Parameter, QueueId, QueueSpec, RETAINED_ARGUMENT, RuleChange,
    TOPIC_EXCHANGE, TopologyChange, VhostSettings,
};
pub use disconnects::Disconnect;
pub use error::{Error, ErrorKind};
pub use event::{Answer, Delivery, Event, Eviction, Fetched, STREAM_OFFSET, Stamp, Verdict};
pub use limits::{Limits, NAME_BYTES_MAX};
pub use links::{
    Appetite, Author, BindingWatch, Federated, Hops, Interest, Linkage, NAME_PARAMETER,
    PURPOSE_ARGUMENT, RECEIVED_FROM,
};
pub use marks::{Assurance, Marks};
pub use message::{Annotations, Encoding, Message, MessageProperties};
pub use name::{GeneratedName, Name};
pub use near_miss::Slip;
pub use pressure::Shortage;
pub use profile::{Arrival, Introduction, Locality, Sender, Tls};
pub use properties::{
    BLIND_COPIES_HEADER, COPIES_HEADER, CORRELATION_HEADER, Properties, REPLY_TOPIC_HEADER,
    RETAIN_HEADER, TEXT_BODY_HEADER,
};
pub use queue::{QueueCounts, QueueFigures};
pub use routing::Sieve;
pub use rules::{
    AppliedPolicies, ApplyTo, Policy, PolicyKind, QUEUE_KIND_ARGUMENT, QueueKind, TIME_MS_MAX,
    Upstreams,
};
pub use session::{FOREVER_MS, SessionSpec};
pub use subject::{Pattern, Separator, Subject};
pub use tap::{Fortune, Journey, Sample, Sighting};
pub use text::{NotText, as_text, decode_file, is_unprintable, text_or_base64};
pub use timekeeper::Timekeeper;
pub use topology::RESERVED_PREFIX;
pub use traffic::{Churn, Traffic};
pub use undelivered::{Example, Mishap, MishapKind, Undelivered};
pub use value::{Table, Value};

/// The forms in which the properties of the broker's own messages are stored.
pub static ENCODINGS: [&Encoding; 1] = [&status::NO_PROPERTIES];
