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
        let (mut lines, mut persistent, mut claimed_user) = (vec![], false, None);
        frame.copy_headers(|name| !is_frame_header(name) && name != b"reply-to", &mut lines);
        // Most frames have no header of their own, and then none of these either.
        if !lines.is_empty() {
            frame.parse::<u64>("expiration")?;
            persistent = frame.flag("persistent")?.unwrap_or(false);
            claimed_user = frame.get("user-id")?.map(Box::from);
        }
        if let Some(reply_to) = frame.get("reply-to")? {
            self.write_reply_to(&reply_to, &mut lines, out);
        }
        if let Destination::Queue(queue) = &destination {
            self.declare_queue(queue, frame, out)?;
        }
        let (exchange, key) = destination.into_address();
        let message = Message {
            exchange,
            subject: Subject::dotted(key),
            properties: MessageProperties::new(encoding(self.version), &lines),
            body: frame.body.into(),
            persistent,
            arrived: out.now(),
        };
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
        let (label, acks) = (destination.into(), AckMode::Never);
        let consume = Consume { queue: queue.clone(), label, acks, prefetch: 0, exclusive: true };
        self.prepare(Command::Consume(Box::new(consume)), out);
        queue
    }
}
