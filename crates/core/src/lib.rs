//! The part of Warren that knows no wire: vhosts, exchanges, bindings, queues and consumers.
//!
//! Each connection has a [`Client`], which takes [`Command`]s and gives [`Event`]s. The core has no
//! task, socket or clock of its own; all of its work happens on the threads of those who call it.

mod broker;
mod client;
mod command;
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
pub mod storage;
mod subject;
mod topology;
mod user;
mod value;
mod vhost;

pub use broker::{Broker, DEFAULT_VHOST};
pub use client::{Client, Peer};
pub use command::{
    AckMode, Command, Consume, Credentials, DeclareQueue, LaneId, Outcome, Publish, QueueName,
    Request, Selection, Settle, TransactionId,
};
pub use definitions::{
    Binding, BindingOptions, Change, ClientId, DEFAULT_EXCHANGE, Definition, Destination,
    ExchangeKind, ExchangeSpec, Marks, QueueId, QueueSpec, TOPIC_EXCHANGE, TopologyChange,
};
pub use error::{Error, ErrorKind};
pub use event::{Answer, Delivery, Event, Eviction, Fetched, Verdict};
pub use limits::Limits;
pub use message::{Encoding, Message, MessageProperties, UnixMillis};
pub use name::{GeneratedName, Name};
pub use pressure::Shortage;
pub use properties::{CORRELATION_HEADER, Properties, REPLY_TOPIC_HEADER};
pub use subject::{Pattern, Separator, Subject};
pub use user::{GUEST, PasswordHash, User};
pub use value::{Table, Value, as_text, is_unprintable, text_or_base64};
