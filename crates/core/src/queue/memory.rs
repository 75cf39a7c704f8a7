//! The deduplication keys that a queue or an exchange has seen.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::UnixMillis;
use crate::storage::{Key, Note, Particulars, Sequence};

/// No message has this number.
const RESERVED: Sequence = 0;

/// Each key has a number. In a cache that counts arrivals; otherwise it is the sequence number of
/// the key's message.
#[derive(Debug, Default)]
pub(crate) struct Memory {
    keys: HashMap<Key, (u64, UnixMillis)>,
    by_number: BTreeMap<u64, Key>,
    last_number: u64,
}

impl Memory {
    pub(super) fn recover(&mut self, particulars: &Particulars) {
        particulars.keys.iter().for_each(|(&sequence, &key)| self.hold(key, sequence));
        for (&number, &(key, until)) in &particulars.cache {
            self.insert(number, key, until);
            self.last_number = number;
        }
    }

    pub(crate) fn has(&self, key: Key, now: UnixMillis) -> bool {
        self.keys.get(&key).is_some_and(|&(_, until)| now < until)
    }

    /// Remembers a key for a message that has no sequence number yet.
    pub(crate) fn reserve(&mut self, key: Key) {
        self.keys.insert(key, (RESERVED, UnixMillis::NEVER));
    }

    /// Remembers a key until [`Self::release`], unless an earlier message has it.
    pub(crate) fn hold(&mut self, key: Key, sequence: Sequence) {
        if self.keys.get(&key).is_none_or(|&(number, _)| number == RESERVED) {
            self.insert(sequence, key, UnixMillis::NEVER);
        }
    }

    pub(crate) fn release(&mut self, number: u64) {
        if let Some(key) = self.by_number.remove(&number)
            && self.keys.get(&key).is_some_and(|known| known.0 == number)
        {
            self.keys.remove(&key);
        }
    }

    /// Remembers a key, at the cost of the oldest if there are `size_max` already.
    pub(crate) fn cache(
        &mut self,
        (key, until): (Key, UnixMillis),
        size_max: u64,
        now: UnixMillis,
        note: &mut impl FnMut(Note),
    ) {
        self.forget(key, note);
        while let Some((&number, &oldest)) = self.by_number.first_key_value()
            && (self.by_number.len() as u64 >= size_max || !self.has(oldest, now))
        {
            self.release(number);
            note(Note::Uncached { number });
        }
        self.last_number += 1;
        self.insert(self.last_number, key, until);
        note(Note::Cached { number: self.last_number, key, until });
    }

    pub(crate) fn forget(&mut self, key: Key, note: &mut impl FnMut(Note)) {
        if let Some(&(number, _)) = self.keys.get(&key) {
            self.release(number);
            note(Note::Uncached { number });
        }
    }

    fn insert(&mut self, number: u64, key: Key, until: UnixMillis) {
        self.keys.insert(key, (number, until));
        self.by_number.insert(number, key);
    }
}
