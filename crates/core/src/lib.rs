//! The part of Warren that knows no wire: vhosts, exchanges, bindings, queues and consumers.
//!
//! Each connection has a [`Client`], which takes [`Command`]s and gives [`Event`]s. The core has no
//! task, socket or clock of its own; all of its work happens on the threads of those who call it.
//! What falls due while no client is calling is the [`Timekeeper`]'s.

mod broker;
mod client;
mod clock;
mod command;
mod courier;
mod death;
mod definitions;
mod error;
mod event;
mod limits;
mod mailbox;
mod message;
mod name;
mod pressure;
mod properties;
mod queue;
mod routing;
mod rules;
pub mod storage;
mod subject;
mod timekeeper;
mod topology;
mod user;
mod value;
mod vhost;

pub use broker::{Broker, DEFAULT_VHOST};
pub use client::{Client, Peer};
pub use clock::UnixMillis;
pub use command::{
    AckMode, Command, Consume, Credentials, DeclareQueue, LaneId, Outcome, Publish, QueueName,
    Request, Selection, Settle, TransactionId,
};
pub use death::Death;
pub use definitions::{
    Binding, BindingOptions, Change, ClientId, DEFAULT_EXCHANGE, Definition, Destination,
    ExchangeKind, ExchangeSpec, Marks, QueueId, QueueSpec, TOPIC_EXCHANGE, TopologyChange,
};
pub use error::{Error, ErrorKind};
pub use event::{Answer, Delivery, Event, Eviction, Fetched, STREAM_OFFSET, Stamp, Verdict};
pub use limits::Limits;
pub use message::{Annotations, Encoding, Message, MessageProperties};
pub use name::{GeneratedName, Name};
pub use pressure::Shortage;
pub use properties::{CORRELATION_HEADER, Properties, REPLY_TOPIC_HEADER};
pub use rules::TIME_MS_MAX;
pub use subject::{Pattern, Separator, Subject};
pub use timekeeper::Timekeeper;
pub use user::{GUEST, PasswordHash, User};
pub use value::{Table, Value, as_text, is_unprintable, text_or_base64};
