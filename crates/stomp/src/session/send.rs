//! SEND.

use bytes::BufMut;
use warren_core::{
    AckMode, Command, Consume, DeclareQueue, GeneratedName, Message, MessageProperties, Name,
    Publish, QueueName, Subject,
};

use super::{Output, StompSession};
use crate::codec::{Frame, write_header};
use crate::destination::{Destination, TEMP_QUEUE};
use crate::mapping::{encoding, is_frame_header, reply_destination};
use crate::refusal::Result;

impl StompSession {
    #[inline]
    pub(super) fn send(&mut self, frame: &Frame<'_>, out: &mut Output) -> Result<Command> {
        let destination = Destination::parse(&frame.require("destination")?)?;
        let transaction = self.transaction(frame)?;
        let mut lines = vec![];
        frame.copy_headers(|name| !is_frame_header(name) && name != b"reply-to", &mut lines);
        // Most frames have no header of their own.
        let has_headers = !lines.is_empty();
        if let Some(reply_to) = frame.get("reply-to")? {
            self.write_reply_to(&reply_to, &mut lines, out);
        }
        let queue =
            if let Destination::Queue(queue) = &destination { Some(queue.clone()) } else { None };
        let (exchange, key) = destination.into_address();
        let properties = MessageProperties::new(encoding(self.version), &lines);
        let mut message =
            Message::new(exchange, Subject::dotted(key), properties, frame.body.into(), out.now());
        let mut claimed_user = None;
        if has_headers {
            message.ttl_ms = frame.parse("expiration")?;
            message.persistent = frame.flag("persistent")?.unwrap_or(false);
            // One that is no such number travels as an ordinary header.
            message.priority = frame.parse("priority").ok().flatten().unwrap_or(0);
            claimed_user = frame.get("user-id")?.map(Box::from);
        }
        if let Some(queue) = queue {
            self.declare_queue(&queue, frame, out)?;
        }
        Ok(Command::Publish(Publish { claimed_user, transaction, ..Publish::new(message) }))
    }

    fn write_reply_to(&mut self, reply_to: &str, lines: &mut impl BufMut, out: &mut Output) {
        let queue = reply_to.starts_with(TEMP_QUEUE).then(|| self.temp_queue(reply_to, out));
        let destination = reply_destination(queue.as_deref().unwrap_or(reply_to));
        write_header(self.version, "reply-to", &destination, lines);
    }

    /// The private queue behind a `/temp-queue`, which the client is subscribed to from first use.
    fn temp_queue(&mut self, destination: &str, out: &mut Output) -> Name {
        if let Some(queue) = self.temp_queues.get(destination) {
            return queue.clone();
        }
        let name = GeneratedName::for_queue();
        let queue = name.name();
        self.temp_queues.insert(destination.into(), queue.clone());
        let declare = DeclareQueue::private(QueueName::Generated(name));
        self.prepare(Command::DeclareQueue(Box::new(declare)), out);
        let consume = Consume::new(queue.clone(), destination.into(), AckMode::Never);
        let consume = Consume { exclusive: true, ..consume };
        self.prepare(Command::Consume(Box::new(consume)), out);
        queue
    }
}
