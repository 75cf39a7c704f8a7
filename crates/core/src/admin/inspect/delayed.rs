//! The messages that an exchange keeps until their time has come.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use super::{Inspector, PAGE_BYTES_MAX};
use crate::error::Resource;
use crate::queue::{Entry, Lent, Queue};
use crate::storage::Sequence;
use crate::{Action, Error, Message, UnixMillis};

/// How many are read from the log at a time, to learn who may see them.
const STEP_MESSAGES_MAX: u64 = 1024;
const STEP_BYTES_MAX: usize = 4 << 20;

pub struct Delayed {
    pub id: DelayedId,
    pub message: Arc<Message>,
}

/// It stays the same across a restart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DelayedId {
    pub due: UnixMillis,
    sequence: Sequence,
}

impl fmt::Display for DelayedId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.due.0, self.sequence)
    }
}

impl FromStr for DelayedId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let read = |(due, sequence): (&str, &str)| {
            Some(Self { due: UnixMillis(due.parse().ok()?), sequence: sequence.parse().ok()? })
        };
        text.split_once('-').and_then(read).ok_or_else(|| missing(text))
    }
}

fn missing(id: &str) -> Error {
    Error::NotFound(Resource::named("delayed message", id))
}

impl Inspector {
    /// The soonest first. The range counts those that it may read.
    pub async fn delayed(&self, exchange: &str, range: Range<u64>) -> Result<Vec<Delayed>, Error> {
        let Some(annex) = self.annex(Action::Read, exchange)? else { return Ok(vec![]) };
        // Only the messages can tell which of them are for a user who may not read all.
        let is_picky = self.rights.limit_keys(Action::Read, exchange);
        let (mut offset, mut to_skip) = if is_picky { (0, range.start) } else { (range.start, 0) };
        let (count, mut found, mut bytes) = ((range.end - range.start) as usize, vec![], 0);
        while found.len() < count && bytes < PAGE_BYTES_MAX {
            let entries = self.read_step(&annex, offset).await?;
            if entries.is_empty() {
                break;
            }
            offset += entries.len() as u64;
            let topology = self.vhost.topology.read();
            for Entry { message, place } in entries.into_iter().flatten() {
                if !self.may_read_key(exchange, &message, &topology) {
                    continue;
                }
                if to_skip > 0 {
                    to_skip -= 1;
                } else if let Some(sequence) = place.stored.filter(|_| found.len() < count) {
                    bytes += message.footprint();
                    let id = DelayedId { due: UnixMillis(place.position), sequence };
                    found.push(Delayed { id, message });
                }
            }
        }
        Ok(found)
    }

    /// For whoever may publish such a message.
    pub async fn cancel_delayed(&self, exchange: &str, id: DelayedId) -> Result<(), Error> {
        let annex = self.annex(Action::Write, exchange)?;
        let Some((annex, entry)) =
            annex.and_then(|it| it.find_delayed(id.due, id.sequence).map(|entry| (it, entry)))
        else {
            return Err(missing(&id.to_string()));
        };
        let entries = self.fill(&annex, &[entry], STEP_BYTES_MAX).await?;
        match self.cancel(exchange, &annex, entries).await? {
            0 => Err(missing(&id.to_string())),
            _ => Ok(()),
        }
    }

    /// Cancels those that it may publish, and returns how many.
    pub async fn cancel_all_delayed(&self, exchange: &str) -> Result<u64, Error> {
        let Some(annex) = self.annex(Action::Write, exchange)? else { return Ok(0) };
        let (total, mut offset, mut cancelled) = (annex.delayed_count(), 0, 0);
        // Or a publisher could keep this going.
        while offset + cancelled < total {
            let entries = self.read_step(&annex, offset).await?;
            let seen = entries.len() as u64;
            if seen == 0 {
                break;
            }
            let count = self.cancel(exchange, &annex, entries).await?;
            (offset, cancelled) = (offset + seen - count, cancelled + count);
        }
        Ok(cancelled)
    }

    fn annex(&self, action: Action, exchange: &str) -> Result<Option<Arc<Queue>>, Error> {
        self.check_exchange(action, exchange)?;
        let annex =
            self.vhost.topology.read().named_exchange(exchange)?.and_then(|it| it.annex.clone());
        annex.map(|annex| self.courier_for(&annex).map(|_| annex)).transpose()
    }

    async fn read_step(&self, annex: &Queue, offset: u64) -> Result<Vec<Option<Entry>>, Error> {
        let stubs: Vec<Lent> = annex.page(offset..offset.saturating_add(STEP_MESSAGES_MAX)).entries;
        self.fill(annex, &stubs, STEP_BYTES_MAX).await
    }

    async fn cancel(
        &self,
        exchange: &str,
        annex: &Arc<Queue>,
        entries: Vec<Option<Entry>>,
    ) -> Result<u64, Error> {
        let (mut courier, mut count) = (self.courier_for(annex)?, 0);
        for Entry { message, place } in entries.into_iter().flatten() {
            if self.may_write_key(exchange, &message, &self.vhost.topology.read())
                && let Some(place) = annex.extract(&place, &message, &mut courier.fallout)
            {
                courier.journal.note_removed(annex, &place);
                count += 1;
            }
        }
        courier.settle().await.map(|()| count)
    }
}
