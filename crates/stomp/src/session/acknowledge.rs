//! MESSAGE, and what settles it: ACK, NACK and transactions.

use bytes::BufMut;
use warren_core::{Command, Delivery, Outcome, Selection, Settle, Stamp, TransactionId};

use super::{Output, StompSession};
use crate::codec::{Frame, Verb, Version, header_lines, write_body, write_header};
use crate::destination;
use crate::mapping::encoding;
use crate::refusal::{Refusal, Result, refusal};

/// How many transactions one connection may have open.
const TRANSACTIONS_MAX: usize = 1024;

/// A subscription's `ack` header. A message id is the session's id, this as a letter, and the
/// core's tag, so an ACK says all that is needed to carry it out.
#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub(super) enum Acks {
    Auto = b'a',
    Cumulative = b'c',
    Individual = b'i',
}

impl Acks {
    pub(super) fn of_subscription(frame: &Frame<'_>) -> Result<Self> {
        match frame.get("ack")?.as_deref() {
            None | Some("auto") => Ok(Self::Auto),
            Some("client") => Ok(Self::Cumulative),
            Some("client-individual") => Ok(Self::Individual),
            Some(other) => {
                let detail = format!("'ack' is '{other}', not auto, client or client-individual");
                Err(refusal("Invalid header", detail))
            }
        }
    }
}

impl StompSession {
    #[inline]
    pub(super) fn write_message(&self, delivery: &Delivery<'_>, out: &mut Output) {
        let acks = match delivery.needs_ack {
            // A subscription is forgotten a moment before the core hears of its end.
            true => {
                self.subscriptions.get(delivery.consumer).map_or(Acks::Individual, |it| it.acks)
            }
            false => Acks::Auto,
        };
        let mut digits = itoa::Buffer::new();
        let id = [self.id.as_bytes(), &[b'@', acks as u8], digits.format(delivery.tag).as_bytes()];
        let wire = &mut out.wire;

        wire.put_slice(b"MESSAGE\n");
        write_header(self.version, "subscription", delivery.consumer, wire);
        wire.put_slice(b"destination:");
        for part in destination::of_message(delivery.message) {
            self.version.escape_value(&part, wire);
        }
        wire.put_slice(b"\nmessage-id:");
        id.iter().for_each(|part| wire.put_slice(part));
        if delivery.needs_ack && self.version == Version::V1_2 {
            wire.put_slice(b"\nack:");
            id.iter().for_each(|part| wire.put_slice(part));
        }
        wire.put_slice(if delivery.redelivered {
            b"\nredelivered:true\n"
        } else {
            b"\nredelivered:false\n"
        });
        let lines = delivery.message.properties_in(encoding(self.version));
        match delivery.stamp.map(Stamp::header) {
            None => wire.put_slice(lines),
            Some((name, number)) => {
                write_header(self.version, name, itoa::Buffer::new().format(number), wire);
                header_lines(lines)
                    .filter(|it| it.name != name.as_bytes())
                    .for_each(|it| it.write(wire));
            }
        }
        write_body(&delivery.message.body, wire);
        out.end_text_frame();
    }

    pub(super) fn settle(&self, frame: &Frame<'_>) -> Result<Command> {
        // Version 1.2 renamed the header, and not every client has noticed.
        let (name, other) = match self.version {
            Version::V1_2 => ("id", "message-id"),
            _ => ("message-id", "id"),
        };
        let id = frame.get(name)?.or(frame.get(other)?).map_or_else(|| frame.require(name), Ok)?;
        let transaction = self.transaction(frame)?;
        let invalid =
            || refusal("Invalid header", format!("'{id}' is not a message of this session"));
        let ours = id.strip_prefix(self.id.as_str()).and_then(|rest| rest.strip_prefix('@'));
        let (acks, tag) = ours.and_then(|rest| rest.split_at_checked(1)).ok_or_else(invalid)?;
        let tag = tag.parse().map_err(|_| invalid())?;
        let deliveries = match acks.as_bytes()[0] {
            // Some old clients acknowledge every message, whatever they subscribed with.
            letter if letter == Acks::Auto as u8 => return Ok(Command::Barrier),
            letter if letter == Acks::Cumulative as u8 => Selection::ConsumerUpTo(tag),
            _ => Selection::One(tag),
        };
        let outcome = match frame.verb {
            Verb::Nack => Outcome::Release.if_requeued(frame.flag("requeue")?.unwrap_or(true)),
            _ => Outcome::Accept,
        };
        Ok(Command::Settle(Settle { deliveries, outcome, transaction }))
    }

    pub(super) fn begin(&mut self, frame: &Frame<'_>) -> Result<Command> {
        let name = frame.require("transaction")?;
        if self.transactions.len() == TRANSACTIONS_MAX {
            let detail = format!("no more than {TRANSACTIONS_MAX} may be open");
            return Err(refusal("Bad transaction", detail));
        }
        self.last_transaction.0 += 1;
        if self.transactions.insert((&*name).into(), self.last_transaction).is_some() {
            return Err(refusal("Bad transaction", format!("'{name}' has already begun")));
        }
        Ok(Command::Barrier)
    }

    pub(super) fn end_transaction(&mut self, frame: &Frame<'_>) -> Result<TransactionId> {
        let name = frame.require("transaction")?;
        self.transactions.remove(&*name).ok_or_else(|| not_begun(&name))
    }

    /// The transaction that a frame is part of.
    #[inline]
    pub(super) fn transaction(&self, frame: &Frame<'_>) -> Result<Option<TransactionId>> {
        let Some(name) = frame.get("transaction")? else { return Ok(None) };
        self.transactions.get(&*name).copied().map(Some).ok_or_else(|| not_begun(&name))
    }
}

fn not_begun(name: &str) -> Box<Refusal> {
    refusal("Bad transaction", format!("'{name}' has not begun"))
}
