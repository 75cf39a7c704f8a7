//! The queues that destinations need.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use sha2::{Digest, Sha256};
use warren_core::{
    Bind, Binding, Command, DeclareQueue, Error, GeneratedName, NAME_BYTES_MAX, Name, Pattern,
    QueueName, Replay,
};

use super::{Output, StompSession};
use crate::arguments::queue_arguments;
use crate::codec::{Frame, Verb};
use crate::destination::Destination;
use crate::refusal::Result;

const QUEUE_PREFIX: &str = "stomp-subscription-";
/// Past this many, the declarations of queues are forgotten.
const DECLARED_MAX: usize = 1024;

/// How a `/queue` was declared.
pub(super) struct Declared {
    declare: DeclareQueue,
    /// The batch in which it last was, unless it may have gone since.
    pub(super) batch: Option<u64>,
}

impl StompSession {
    /// Declares a `/queue` once in each batch, since anybody may have deleted it. The headers of
    /// the first frame that named it hold for the later ones, as on RabbitMQ.
    #[inline]
    pub(super) fn declare_queue(
        &mut self,
        queue: &Name,
        frame: &Frame<'_>,
        out: &mut Output,
    ) -> Result<()> {
        let batch = Some(self.batch);
        let declare = match self.declared.get(queue) {
            Some(known) if known.batch == batch => return Ok(()),
            Some(known) => known.declare.clone(),
            None => shared_queue(queue, frame)?,
        };
        self.prepare(Command::DeclareQueue(Box::new(declare.clone())), out);
        if self.declared.len() > DECLARED_MAX {
            self.declared.clear();
        }
        self.declared.insert(queue.clone(), Declared { declare, batch });
        Ok(())
    }

    /// `identity` is what makes a durable subscription the same one on another connection.
    pub(super) fn bind_own_queue(
        &self,
        destination: Destination,
        identity: [&str; 2],
        frame: &Frame<'_>,
        out: &mut Output,
    ) -> Result<Name> {
        let durable = durability(frame)?.unwrap_or(false);
        let chosen_name = frame.get("x-queue-name")?;
        let is_private = matches!(destination, Destination::Exchange { .. })
            && !durable
            && chosen_name.is_none();
        let name = match chosen_name {
            Some(name) if !name.is_empty() => chosen(&name)?,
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
        let binding = Binding::new(&exchange, to_queue, Pattern::dotted(key));
        let retained =
            if frame.flag("retained")? == Some(true) { Replay::Always } else { Replay::Never };
        self.prepare(Command::InspectSubscription(Box::new(binding.clone())), out);
        self.prepare(Command::DeclareQueue(Box::new(declare)), out);
        self.prepare(Command::Bind(Box::new(Bind { retained, ..Bind::new(binding) })), out);
        Ok(queue)
    }
}

fn shared_queue(queue: &str, frame: &Frame<'_>) -> Result<DeclareQueue> {
    let durable = durability(frame)?.unwrap_or(true);
    Ok(DeclareQueue {
        name: chosen(queue)?,
        durable,
        exclusive: frame.flag("exclusive")?.unwrap_or(!durable),
        auto_delete: frame.flag("auto-delete")?.unwrap_or(!durable),
        arguments: queue_arguments(frame)?,
    })
}

/// `persistent` is the old name of `durable`. On a SEND it is the message's, unless the frame shows
/// that it describes its queue: RabbitMQ would give a transient message a queue nobody else can read.
pub(super) fn durability(frame: &Frame<'_>) -> Result<Option<bool>> {
    let is_of_queue = frame.verb != Verb::Send || frame.has("exclusive");
    Ok(frame.flag("durable")?.or(frame.flag("persistent")?.filter(|_| is_of_queue)))
}

fn chosen(name: &str) -> Result<QueueName> {
    let (count, max) = (name.len(), NAME_BYTES_MAX);
    if count > max {
        return Err(Error::TooLong { what: "a queue's name", count, max, unit: "bytes" }.into());
    }
    Ok(QueueName::Chosen(name.into()))
}
