//! SUBSCRIBE and UNSUBSCRIBE, and the queues that destinations need.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest, Sha256};
use warren_core::{
    AckMode, Binding, BindingOptions, Command, Consume, DeclareQueue, GeneratedName, Name, Pattern,
    QueueName,
};

use super::acknowledge::Acks;
use super::{Output, StompSession};
use crate::arguments::{consumer_arguments, queue_arguments};
use crate::codec::Frame;
use crate::destination::Destination;
use crate::refusal::{Result, refusal};

const QUEUE_PREFIX: &str = "stomp-subscription-";
/// Past this many, the declarations of queues are forgotten.
const DECLARED_MAX: usize = 1024;

/// How a `/queue` was declared, and in which batch it last was.
pub(super) struct Declared {
    declare: DeclareQueue,
    batch: u64,
}

pub(super) struct Subscription {
    pub(super) acks: Acks,
    queue: Name,
    /// Whether the queue was made for this subscription.
    has_own_queue: bool,
}

impl StompSession {
    pub(super) fn subscribe(&mut self, frame: &Frame<'_>, out: &mut Output) -> Result<Command> {
        let (text, id) = (frame.require("destination")?, subscription_id(frame)?);
        if self.subscriptions.contains_key(&id) {
            let detail = format!("a subscription identified by '{id}' already exists");
            return Err(refusal("Duplicated subscription identifier", detail));
        }
        let acks = Acks::of_subscription(frame)?;
        let prefetch = frame.parse("prefetch-count")?.unwrap_or(0);
        let arguments = consumer_arguments(frame)?;
        let (queue, has_own_queue) = match Destination::parse(&text)? {
            Destination::Queue(queue) => {
                self.declare_queue(&queue, frame, out)?;
                (queue, false)
            }
            Destination::ExistingQueue(queue) => (queue, false),
            other => (self.bind_own_queue(other, [&id, &text], frame, out)?, true),
        };
        let subscription = Subscription { acks, queue: queue.clone(), has_own_queue };
        self.subscriptions.insert(id.clone(), subscription);
        let acks = if acks == Acks::Auto { AckMode::Never } else { AckMode::Always };
        let consume = Consume { prefetch, arguments, ..Consume::new(queue, id, acks) };
        Ok(Command::Consume(Box::new(consume)))
    }

    /// With the headers that made it durable, this also ends a durable subscription for good.
    pub(super) fn unsubscribe(&mut self, frame: &Frame<'_>, out: &mut Output) -> Result<Command> {
        let id = subscription_id(frame)?;
        let unknown =
            || refusal("No subscription found", format!("there is no subscription '{id}'"));
        let subscription = self.subscriptions.remove(&id).ok_or_else(unknown)?;
        // If the queue is auto-delete, it may go with the subscription.
        self.declared.remove(&subscription.queue);
        if subscription.has_own_queue && is_durable(frame)? {
            self.prepare(Command::Cancel(id), out);
            return Ok(Command::DeleteQueue {
                name: subscription.queue,
                if_unused: false,
                if_empty: false,
            });
        }
        Ok(Command::Cancel(id))
    }

    /// Declares a `/queue` once in each batch, since anybody may have deleted it. The headers of
    /// the first frame that named it hold for the later ones, as on RabbitMQ.
    #[inline]
    pub(super) fn declare_queue(
        &mut self,
        queue: &Name,
        frame: &Frame<'_>,
        out: &mut Output,
    ) -> Result<()> {
        let declare = match self.declared.get(queue) {
            Some(known) if known.batch == self.batch => return Ok(()),
            Some(known) => known.declare.clone(),
            None => DeclareQueue {
                name: QueueName::Chosen(queue.clone()),
                durable: true,
                exclusive: frame.flag("exclusive")?.unwrap_or(false),
                auto_delete: frame.flag("auto-delete")?.unwrap_or(false),
                arguments: queue_arguments(frame)?,
            },
        };
        self.prepare(Command::DeclareQueue(Box::new(declare.clone())), out);
        if self.declared.len() > DECLARED_MAX {
            self.declared.clear();
        }
        self.declared.insert(queue.clone(), Declared { declare, batch: self.batch });
        Ok(())
    }

    /// `identity` is what makes a durable subscription the same one on another connection.
    fn bind_own_queue(
        &self,
        destination: Destination,
        identity: [&str; 2],
        frame: &Frame<'_>,
        out: &mut Output,
    ) -> Result<Name> {
        let (durable, chosen_name) = (is_durable(frame)?, frame.get("x-queue-name")?);
        let is_private = matches!(destination, Destination::Exchange { .. })
            && !durable
            && chosen_name.is_none();
        let name = match chosen_name {
            Some(name) if !name.is_empty() => QueueName::Chosen(name.into()),
            _ if durable => {
                let digest = Sha256::digest(identity.join("\0"));
                let suffix = BASE64_URL_SAFE_NO_PAD.encode(&digest[..16]);
                QueueName::Chosen(format!("{QUEUE_PREFIX}{suffix}").into())
            }
            _ => QueueName::Generated(GeneratedName::with_prefix(QUEUE_PREFIX)),
        };
        let queue = name.name();
        let declare = DeclareQueue {
            name,
            durable,
            exclusive: frame.flag("exclusive")?.unwrap_or(is_private),
            auto_delete: frame.flag("auto-delete")?.unwrap_or(true),
            arguments: queue_arguments(frame)?,
        };
        let (exchange, key) = destination.into_address();
        let to_queue = warren_core::Destination::Queue(queue.clone());
        let binding = Box::new(Binding::new(&exchange, to_queue, Pattern::dotted(key)));
        // First, so that a missing exchange leaves no queue behind.
        self.prepare(Command::InspectExchange(exchange), out);
        self.prepare(Command::DeclareQueue(Box::new(declare)), out);
        self.prepare(Command::Bind(binding, BindingOptions::default()), out);
        Ok(queue)
    }
}

/// Version 1.0 needs no id, and RabbitMQ lets later ones do without: the destination stands in.
fn subscription_id(frame: &Frame<'_>) -> Result<Name> {
    match (frame.get("id")?, frame.get("destination")?) {
        (Some(id), _) | (None, Some(id)) => Ok(id.into()),
        (None, None) => frame.require("id").map(Name::from),
    }
}

fn is_durable(frame: &Frame<'_>) -> Result<bool> {
    Ok(frame.flag("durable")?.or(frame.flag("persistent")?).unwrap_or(false))
}
