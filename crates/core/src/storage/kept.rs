//! What the log's records add up to for one queue.
//!
//! These types are stored by the position of their fields and variants.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use super::{Flight, Handshakes, NumberSet, Sequence};
use crate::{Death, UnixMillis};

/// What of a queue outlives a restart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    pub sequences: NumberSet,
    pub body_bytes: u64,
    /// For the messages that were ever given back.
    pub returns: BTreeMap<Sequence, Returns>,
    /// Those up to this one may have been delivered before a crash.
    pub in_doubt_through: Sequence,
    pub(crate) particulars: Option<Box<Particulars>>,
    /// For the queue of a session. A checkpoint has these in a list of their own.
    #[serde(skip)]
    pub handshakes: Option<Box<Handshakes>>,
}

/// What most queues have no use for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Particulars {
    /// The messages of each level above the lowest.
    pub(crate) levels: BTreeMap<u8, NumberSet>,
    /// Whether a message may have a time to live of its own.
    pub(crate) may_expire: bool,
    pub(crate) aside: BTreeMap<Sequence, Aside>,
    /// The keys that are remembered for as long as their messages are here.
    pub(crate) keys: BTreeMap<Sequence, Key>,
    /// The keys in a cache, and until when, by the number of their arrival.
    pub(crate) cache: BTreeMap<u64, (Key, UnixMillis)>,
    pub(crate) chunks: VecDeque<Chunk>,
    pub(crate) first_offset: u64,
}

/// How often a message was delivered and given back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Returns {
    pub all: u32,
    pub failed: u16,
}

/// Stands for a message's deduplication header.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key(pub [u8; 16]);

/// What a queue needs to know of a message without reading it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub level: u8,
    pub may_expire: bool,
    pub due: Option<UnixMillis>,
    pub key: Option<Key>,
}

/// A message that is not waiting for a consumer: it rests until a time, or it has died.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Aside {
    pub until: UnixMillis,
    pub body_bytes: u32,
    pub death: Option<Death>,
    pub expiry: UnixMillis,
}

/// A run of a stream's messages, which retention takes as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    pub last: Sequence,
    pub body_bytes: u64,
    /// None of the stream's messages up to `last` arrived later.
    pub newest: UnixMillis,
}

/// Something that happened to a queue, other than a message's coming or going.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Note {
    SetAside(Sequence, Aside),
    Cached {
        number: u64,
        key: Key,
        until: UnixMillis,
    },
    Uncached {
        number: u64,
    },
    Chunked(Chunk),
    /// Retention took this chunk of a stream, and all before it.
    Trimmed {
        chunk: Chunk,
        first_offset: u64,
    },
    /// The queue's session has published an exactly-once message with this number.
    Unreleased(u16),
    Released(u16),
    /// The session's delivery with this number has reached a stage.
    Flying(u16, Flight),
    Landed(u16),
    /// Whether the will in the session's definition has been published.
    WillPublished(bool),
}

impl Returns {
    pub(crate) fn count(&mut self, has_failed: bool) {
        self.all = self.all.saturating_add(1);
        self.failed = self.failed.saturating_add(has_failed.into());
    }
}

impl Kept {
    pub fn is_empty(&self) -> bool {
        let is_empty = |it: &Particulars| it.cache.is_empty() && it.first_offset == 0;
        self.sequences.is_empty()
            && self.handshakes.is_none()
            && self.particulars.as_deref().is_none_or(is_empty)
    }

    #[inline]
    pub fn add(&mut self, sequence: Sequence, body_bytes: u32) {
        self.sequences.insert(sequence);
        self.body_bytes += u64::from(body_bytes);
    }

    pub fn set_terms(&mut self, sequence: Sequence, body_bytes: u32, terms: Terms) {
        let particulars = self.particulars.get_or_insert_default();
        if terms.level > 0 {
            particulars.levels.entry(terms.level).or_default().insert(sequence);
        }
        particulars.may_expire |= terms.may_expire;
        let aside = |until| Aside { until, body_bytes, death: None, expiry: UnixMillis::NEVER };
        particulars.aside.extend(terms.due.map(|until| (sequence, aside(until))));
        particulars.keys.extend(terms.key.map(|key| (sequence, key)));
    }

    #[inline]
    pub fn remove_all(&mut self, sequences: &NumberSet) {
        if self.returns.is_empty() && self.particulars.is_none() {
            self.sequences.subtract(sequences);
        } else {
            sequences.iter().for_each(|sequence| _ = self.remove(sequence));
        }
    }

    /// Returns whether the queue had the message.
    pub fn remove(&mut self, sequence: Sequence) -> bool {
        if !self.sequences.remove(sequence) {
            return false;
        }
        self.returns.remove(&sequence);
        if let Some(particulars) = &mut self.particulars {
            particulars.levels.values_mut().any(|level| level.remove(sequence));
            particulars.aside.remove(&sequence);
            particulars.keys.remove(&sequence);
        }
        true
    }

    /// Follows removals. What a damaged message weighed is not known, and goes with the last one.
    pub fn subtract(&mut self, body_bytes: u64) {
        let left = self.body_bytes.saturating_sub(body_bytes);
        self.body_bytes = if self.sequences.is_empty() { 0 } else { left };
    }

    pub fn count_returns(&mut self, sequences: &NumberSet, have_failed: bool) {
        for sequence in sequences.iter().filter(|&it| self.sequences.contains(it)) {
            self.returns.entry(sequence).or_default().count(have_failed);
        }
    }

    pub fn note(&mut self, note: Note) {
        match note {
            Note::Unreleased(number) => _ = self.handshakes().unreleased.insert(number),
            Note::Released(number) => _ = self.handshakes().unreleased.remove(&number),
            Note::Flying(number, flight) => self.handshakes().set_flight(number, flight),
            Note::WillPublished(is_so) => self.handshakes().is_will_published = is_so,
            Note::Landed(number) => _ = self.handshakes().flights.remove(&number),
            Note::SetAside(sequence, aside) if self.sequences.contains(sequence) => {
                self.particulars().aside.insert(sequence, aside);
            }
            Note::SetAside(..) => {}
            Note::Cached { number, key, until } => {
                _ = self.particulars().cache.insert(number, (key, until))
            }
            Note::Uncached { number } => _ = self.particulars().cache.remove(&number),
            Note::Chunked(chunk) => self.particulars().chunks.push_back(chunk),
            Note::Trimmed { chunk, first_offset } => {
                let particulars = self.particulars();
                while particulars.chunks.pop_front_if(|it| it.last <= chunk.last).is_some() {}
                particulars.first_offset = first_offset;
                self.sequences.remove_through(chunk.last);
                self.subtract(chunk.body_bytes);
            }
        }
        self.handshakes.take_if(|handshakes| handshakes.is_empty());
    }

    fn particulars(&mut self) -> &mut Particulars {
        self.particulars.get_or_insert_default()
    }

    fn handshakes(&mut self) -> &mut Handshakes {
        self.handshakes.get_or_insert_default()
    }

    /// Takes the smallest form, for a checkpoint.
    pub fn compress(&mut self) {
        self.sequences.compress();
        let levels = self.particulars.iter_mut().flat_map(|it| it.levels.values_mut());
        levels.for_each(NumberSet::compress);
    }
}
