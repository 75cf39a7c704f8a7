//! The messages that wait for a consumer: a short head in memory, and a tail in the log.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::{Entry, Lent};
use crate::storage::{Loaded, NumberSet, Sequence, StoreError, Tail};
use crate::{Marks, Message};

/// An emptied backlog keeps its allocation only up to this many entries.
const SPARE_CAPACITY_MAX: usize = 256;
const LOAD_MESSAGES_MAX: usize = 4096;

/// In the order of arrival: `returned`, then `line`, then `tail`.
#[derive(Debug, Default)]
pub(crate) struct Backlog {
    /// These came back out of order, or without their messages. By position.
    returned: BTreeMap<u64, Lent>,
    line: VecDeque<Entry>,
    /// Never empty. While there is one, all arrivals join it.
    tail: Option<Box<Tail>>,
    /// The footprint of `returned` and `line`.
    head_bytes: usize,
    last_position: u64,
}

/// Messages that a backlog needs from the log.
pub(super) struct Wanted {
    pub(super) sequences: Vec<Sequence>,
    /// Where each belongs in `returned`. Empty if they are for the tail.
    pub(super) positions: Vec<u64>,
}

impl Backlog {
    pub(super) fn recovered(tail: Tail) -> Self {
        Self { tail: (!tail.sequences.is_empty()).then(|| Box::new(tail)), ..Self::default() }
    }

    pub(crate) fn len(&self) -> usize {
        let in_tail = self.tail.as_ref().map_or(0, |tail| tail.sequences.len());
        self.returned.len() + self.line.len() + in_tail as usize
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.line.is_empty() && self.returned.is_empty() && self.tail.is_none()
    }

    #[inline]
    pub(super) fn head_bytes(&self) -> usize {
        self.head_bytes
    }

    /// Those of its messages that the log has.
    pub(crate) fn into_stored(self) -> NumberSet {
        let mut stored = self.tail.map(|tail| tail.sequences).unwrap_or_default();
        stored.extend(self.returned.values().filter_map(|entry| entry.stored));
        stored.extend(self.line.iter().filter_map(|entry| entry.stored));
        stored.compress();
        stored
    }

    /// Leaves it empty. Positions go on counting, since entries that are out may come back.
    pub(super) fn take(&mut self) -> Self {
        std::mem::replace(self, Self { last_position: self.last_position, ..Self::default() })
    }

    #[inline]
    pub(super) fn next_entry(
        &mut self,
        message: Arc<Message>,
        marks: Marks,
        stored: Option<Sequence>,
    ) -> Entry {
        self.last_position += 1;
        let position = self.last_position;
        Entry { message, marks, stored, returns: 0, redelivered: false, position }
    }

    /// Returns false if the entry belongs in the tail, but is not in the log.
    #[inline]
    pub(super) fn push(&mut self, entry: Entry, allowance: usize) -> bool {
        let bytes = self.head_bytes + entry.message.footprint();
        if self.tail.is_none() && bytes <= allowance {
            self.head_bytes = bytes;
            self.line.push_back(entry);
            return true;
        }
        let Some(sequence) = entry.stored else { return false };
        self.tail.get_or_insert_default().sequences.insert(sequence);
        true
    }

    /// Gives an entry that was popped, or delivered on arrival, its old place.
    pub(super) fn put_back(&mut self, mut entry: Lent) {
        self.head_bytes += entry.footprint();
        let is_next_in_line =
            self.line.front().is_some_and(|first| first.position == entry.position + 1);
        match entry.message.take_if(|_| is_next_in_line) {
            Some(message) => self.line.push_front(entry.map(|_| message)),
            None => drop(self.returned.insert(entry.position, entry)),
        }
    }

    /// `None` also if the first message is still to be loaded.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<Entry> {
        let entry = match self.returned.first_entry() {
            Some(mut first) => {
                let message = first.get_mut().message.take()?;
                first.remove().map(|_| message)
            }
            None => self.line.pop_front()?,
        };
        if self.line.is_empty() && self.line.capacity() > SPARE_CAPACITY_MAX {
            self.line = VecDeque::new();
        }
        self.head_bytes -= entry.message.footprint();
        Some(entry)
    }

    /// Whether some of its messages may be only in the log.
    #[inline]
    pub(super) fn may_need_loading(&self) -> bool {
        self.tail.is_some() || !self.returned.is_empty()
    }

    /// What to load next: what keeps the first message from leaving, or else more of the tail if
    /// the head has less than `low_bytes`.
    pub(super) fn wanted(&self, low_bytes: usize) -> Option<Wanted> {
        let (mut sequences, mut positions) = (vec![], vec![]);
        for entry in self.returned.values().take(LOAD_MESSAGES_MAX) {
            match entry.stored {
                Some(sequence) if entry.message.is_none() && sequences.last() < Some(&sequence) => {
                    sequences.push(sequence);
                    positions.push(entry.position);
                }
                _ => break,
            }
        }
        if sequences.is_empty() && self.head_bytes <= low_bytes {
            sequences.extend(self.tail.as_ref()?.sequences.iter().take(LOAD_MESSAGES_MAX));
        }
        (!sequences.is_empty()).then_some(Wanted { sequences, positions })
    }

    /// Takes what was loaded, unless a purge came first. Damaged messages leave the backlog, and
    /// are returned.
    pub(super) fn fill(&mut self, positions: &[u64], loaded: Vec<Loaded>) -> Vec<StoreError> {
        let fill_one = |(index, (sequence, content)): (usize, Loaded)| match positions.get(index) {
            Some(&position) => self.refill(position, content.map(|(message, _)| message)).err(),
            None => self.promote(sequence, content).err(),
        };
        let damaged = loaded.into_iter().enumerate().filter_map(fill_one).collect();
        self.tail.take_if(|tail| tail.sequences.is_empty());
        damaged
    }

    fn refill(
        &mut self,
        position: u64,
        message: Result<Arc<Message>, StoreError>,
    ) -> Result<(), StoreError> {
        let Some(mut entry) = self.returned.remove(&position) else { return Ok(()) };
        self.head_bytes -= entry.footprint();
        entry.message = Some(message?);
        self.put_back(entry);
        Ok(())
    }

    fn promote(
        &mut self,
        sequence: Sequence,
        content: Result<(Arc<Message>, Marks), StoreError>,
    ) -> Result<(), StoreError> {
        let Some(tail) = &mut self.tail else { return Ok(()) };
        if !tail.sequences.remove(sequence) {
            return Ok(());
        }
        let returns = tail.returns.remove(&sequence).unwrap_or(0);
        let redelivered = returns > 0 || sequence <= tail.in_doubt_through;
        let (message, marks) = content?;
        self.head_bytes += message.footprint();
        let entry = self.next_entry(message, marks, Some(sequence));
        self.line.push_back(Entry { returns, redelivered, ..entry });
        Ok(())
    }
}
