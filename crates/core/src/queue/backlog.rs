use std::collections::{BTreeMap, VecDeque};

use super::Entry;

/// An emptied backlog keeps its allocation only up to this many entries.
const SPARE_CAPACITY_MAX: usize = 4096;

/// The entries that wait for a consumer, in the order of their arrival.
#[derive(Debug, Default)]
pub(crate) struct Backlog {
    /// These came back out of order. All are older than those in `line`.
    returned: BTreeMap<u64, Entry>,
    line: VecDeque<Entry>,
}

impl Backlog {
    pub(crate) fn len(&self) -> usize {
        self.returned.len() + self.line.len()
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.returned.values().chain(&self.line)
    }

    pub(super) fn push(&mut self, entry: Entry) {
        self.line.push_back(entry);
    }

    /// Gives an entry that was popped, or delivered on arrival, its old place.
    pub(super) fn put_back(&mut self, entry: Entry) {
        let is_next_in_line =
            self.line.front().is_some_and(|first| first.position == entry.position + 1);
        if is_next_in_line {
            self.line.push_front(entry);
        } else {
            self.returned.insert(entry.position, entry);
        }
    }

    pub(super) fn pop(&mut self) -> Option<Entry> {
        if let Some((_, entry)) = self.returned.pop_first() {
            return Some(entry);
        }
        let entry = self.line.pop_front();
        if self.line.is_empty() && self.line.capacity() > SPARE_CAPACITY_MAX {
            self.line = VecDeque::new();
        }
        entry
    }
}
