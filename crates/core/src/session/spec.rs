//! What is stored of a session as a definition. Like all of those, it goes by the names of its
//! fields. What must agree with its messages is in the log instead.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use thin_vec::ThinVec;

use super::Testament;
use crate::error::Resource;
use crate::limits::check_pattern;
use crate::topology::Topology;
use crate::{
    Annotations, Assurance, Binding, BindingOptions, Destination, Encoding, Error, Marks, Message,
    MessageProperties, Name, Pattern, QueueId, QueueSpec, Scope, Separator, Subject,
    TOPIC_EXCHANGE, TopologyChange, UnixMillis,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionSpec {
    /// That of its queue, with which it ends.
    pub name: Name,
    pub(crate) queue: QueueId,
    pub(crate) user: Name,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) scopes: Option<Arc<[Scope]>>,
    pub(crate) expiry_ms: u64,
    /// When its client left, if that has happened and anything counts from it.
    pub(crate) left: Option<UnixMillis>,
    pub(crate) will: Option<Box<StoredWill>>,
    pub(crate) shares: ThinVec<Share>,
}

/// A session's part in a queue that it shares with others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Share {
    pub(crate) queue: Name,
    pub(crate) pattern: Pattern,
    /// They take the place of those of the queue's binding.
    pub(crate) marks: Marks,
}

impl Share {
    /// What makes sure that its queue is there. A new one gets this id.
    pub(crate) fn changes(
        &self,
        topology: &Topology,
        id: QueueId,
    ) -> Result<[TopologyChange; 2], Error> {
        check_pattern(&self.pattern)?;
        // Anybody could read one that was declared in the ordinary way, whatever its topics.
        if topology.queue(&self.queue).is_ok_and(|it| !it.spec.is_shared) {
            return Err(Error::InUse(Resource::queue(&self.queue, topology.vhost())));
        }
        let spec = QueueSpec { is_shared: true, ..QueueSpec::new(id, self.queue.clone()) };
        let queue = Destination::Queue(self.queue.clone());
        let binding = Binding::new(TOPIC_EXCHANGE, queue, self.pattern.clone());
        // Each session lowers this to what it has asked for.
        let marks = Marks::new(Assurance::ExactlyOnce, None);
        let options = BindingOptions { marks, ..BindingOptions::default() };
        Ok([TopologyChange::AddQueue(spec), TopologyChange::Bind(binding, options)])
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredWill {
    pub(super) delay_ms: u64,
    #[serde(default)]
    pub(super) client_id: Option<Name>,
    exchange: Name,
    subject: Name,
    separator: Separator,
    encoding: Name,
    #[serde(with = "serde_bytes")]
    properties: Vec<u8>,
    #[serde(with = "serde_bytes")]
    body: Vec<u8>,
    persistent: bool,
    exactly_once: bool,
    retain: bool,
    priority: u8,
    ttl_ms: Option<u64>,
    annotations: Option<Box<Annotations>>,
    reply_token: Option<Name>,
    delivery_delay_ms: Option<u64>,
}

impl StoredWill {
    pub(super) fn new(Testament { message, delay_ms, client_id, .. }: &Testament) -> Self {
        let (encoding, properties) = message.properties.as_arrived();
        Self {
            delay_ms: *delay_ms,
            client_id: client_id.clone(),
            exchange: message.exchange.clone(),
            subject: message.subject.text.clone(),
            separator: message.subject.separator,
            encoding: encoding.name.into(),
            properties: properties.to_vec(),
            body: message.body.to_vec(),
            persistent: message.persistent,
            exactly_once: message.exactly_once,
            retain: message.retain,
            priority: message.priority,
            ttl_ms: message.ttl_ms,
            annotations: message.annotations.clone(),
            reply_token: message.reply_token().cloned(),
            delivery_delay_ms: message.delay_ms(),
        }
    }

    /// `None` if its encoding is not among these.
    pub(super) fn message(&self, encodings: &[&'static Encoding]) -> Option<Message> {
        let encoding = encodings.iter().find(|encoding| encoding.name == self.encoding)?;
        let annotations = self.annotations.clone().map(|annotations| {
            let (reply_token, delay_ms) = (self.reply_token.clone(), self.delivery_delay_ms);
            Box::new(Annotations { reply_token, delay_ms, ..*annotations })
        });
        Some(Message {
            exchange: self.exchange.clone(),
            subject: Subject { text: self.subject.clone(), separator: self.separator },
            properties: MessageProperties::new(encoding, &self.properties),
            body: self.body.as_slice().into(),
            arrived: UnixMillis::default(),
            persistent: self.persistent,
            exactly_once: self.exactly_once,
            retain: self.retain,
            priority: self.priority,
            ttl_ms: self.ttl_ms,
            annotations,
        })
    }
}
