use std::sync::Arc;

use foldhash::HashMap;

use super::Queue;
use crate::rules::QueueRules;
use crate::storage::{Aside, Loaded, Note, Returns, Sequence};
use crate::{Death, Marks, Message, UnixMillis};

/// How many messages one load may ask for.
pub(super) const LOAD_MESSAGES_MAX: usize = 4096;
/// The expiry of a stub whose queue has had its time to live changed. Only its message can tell.
pub(super) const UNKNOWN_EXPIRY: UnixMillis = UnixMillis(u64::MAX - 1);

/// The position of an entry in a tail. Those that are counted out start after it.
pub(super) const IN_TAIL: u64 = 0;

/// A message's place in one queue. It leaves the queue with the delivery, and the client that
/// holds it either settles it or gives it back.
#[derive(Clone, Debug, Default)]
pub(crate) struct Entry<M = Arc<Message>> {
    pub(crate) message: M,
    pub(crate) place: Place,
}

/// An entry that has left its line. It may let go of a message that the log has, and is then a stub.
pub(crate) type Lent = Entry<Option<Arc<Message>>>;

/// What a queue knows of a message without having it in memory.
#[derive(Clone, Debug, Default)]
pub(crate) struct Place {
    pub(crate) marks: Marks,
    /// Where the log has the message for this queue.
    pub(crate) stored: Option<Sequence>,
    /// Whether it is there after a restart.
    pub(crate) lasts: bool,
    pub(crate) body_bytes: u32,
    pub(crate) returns: Returns,
    pub(crate) redelivered: bool,
    pub(crate) death: Option<Death>,
    pub(crate) level: u8,
    /// From when on it is expired.
    pub(crate) expiry: UnixMillis,
    /// Its order within its level, which a tail does not know yet. In a stream it is its offset, and in
    /// an annex the time when it is due.
    pub(crate) position: u64,
}

/// Counts out the positions in a queue.
#[derive(Debug, Default)]
pub(super) struct Positions(u64);

impl Positions {
    #[inline]
    pub(super) fn next(&mut self) -> u64 {
        self.0 += 1;
        self.0
    }

    pub(super) fn last(&self) -> u64 {
        self.0
    }
}

/// What becomes of an entry that a client gives back.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Fate {
    Requeue,
    /// It regains its place at this time.
    Rest(UnixMillis),
    Die(Death),
}

impl Place {
    #[inline]
    pub(crate) fn new(
        queue: &Queue,
        rules: &QueueRules,
        message: &Message,
        marks: Marks,
        stored: Option<Sequence>,
    ) -> Self {
        Self {
            marks,
            stored,
            lasts: queue.keeps(message),
            body_bytes: message.body.len() as u32,
            level: rules.level_of(message),
            expiry: rules.expiry_of(message),
            ..Self::default()
        }
    }

    /// What to tell the log when it rests until a time, or has died.
    pub(crate) fn set_aside(&self, until: UnixMillis, death: Option<Death>) -> Option<Note> {
        let aside = Aside { until, body_bytes: self.body_bytes, death, expiry: self.expiry };
        self.stored.filter(|_| self.lasts).map(|sequence| Note::SetAside(sequence, aside))
    }

    #[inline]
    pub(crate) fn lasting_bytes(&self) -> u64 {
        if self.lasts { self.body_bytes.into() } else { 0 }
    }
}

impl Entry {
    #[inline]
    pub(crate) fn lend(self) -> Lent {
        Lent { message: Some(self.message), place: self.place }
    }
}

impl Lent {
    /// Of a message that lasts.
    pub(crate) fn stub(sequence: Sequence, body_bytes: u32) -> Self {
        let place = Place { stored: Some(sequence), lasts: true, body_bytes, ..Place::default() };
        Self { message: None, place }
    }

    #[inline]
    pub(crate) fn footprint(&self) -> usize {
        self.message.as_ref().map_or(size_of::<Self>(), |message| message.footprint())
    }

    /// Lets go of the message, if it can be read back.
    pub(crate) fn lighten(&mut self) {
        if self.place.stored.is_some() {
            self.message = None;
        }
    }

    pub(super) fn follow_ttl(&mut self, rules: &QueueRules) {
        self.place.expiry = self.message.as_ref().map_or(UNKNOWN_EXPIRY, |it| rules.expiry_of(it));
    }

    pub(crate) fn missing(&self) -> Option<Sequence> {
        self.place.stored.filter(|_| self.message.is_none())
    }
}

/// How many messages to ask for, to be sure of a load of this size.
pub(super) fn messages_in(bytes: usize) -> usize {
    LOAD_MESSAGES_MAX.min(bytes / size_of::<Message>() + 1)
}

/// What to load for the stubs among the first `bytes_max` of `entries`, in the order of the log.
pub(super) fn missing<'a>(
    entries: impl Iterator<Item = &'a Lent>,
    bytes_max: usize,
) -> Vec<Sequence> {
    let (mut sequences, mut bytes) = (vec![], 0);
    for entry in entries.take(LOAD_MESSAGES_MAX) {
        sequences.extend(entry.missing());
        bytes += entry.footprint().max(entry.place.body_bytes as usize);
        if bytes > bytes_max {
            break;
        }
    }
    sequences.sort_unstable();
    sequences
}

/// Gives stubs their messages back. Returns the bytes that this adds, and the messages that could
/// not be read. A stub that has meanwhile moved far from the front is left for a later load.
pub(super) fn refill<'a>(
    entries: impl Iterator<Item = &'a mut Lent>,
    loaded: Vec<Loaded>,
) -> (usize, Vec<Sequence>) {
    let (mut loaded, mut bytes, mut damaged) = (HashMap::from_iter(loaded), 0, vec![]);
    for entry in entries.take(2 * LOAD_MESSAGES_MAX) {
        match entry.missing().and_then(|sequence| loaded.remove_entry(&sequence)) {
            Some((_, Ok((message, marks)))) => {
                bytes += message.footprint() - entry.footprint();
                (entry.message, entry.place.marks) = (Some(message), marks);
            }
            Some((sequence, Err(_))) => damaged.push(sequence),
            None if loaded.is_empty() => break,
            None => {}
        }
    }
    (bytes, damaged)
}
