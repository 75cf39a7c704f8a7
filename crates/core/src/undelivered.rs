//! The messages of a vhost that lately reached nobody, and why.
//!
//! Repeats share an entry, so a flood to one address neither costs memory nor hides the others.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use parking_lot::{Mutex, MutexGuard};

use crate::profile::Profile;
use crate::queue::Queue;
use crate::status::NO_PROPERTIES;
use crate::{Death, Error, Message, MessageProperties, Name, QueueId, Sender, Subject, UnixMillis};

/// Of each kind. It is also how many may be added in a second, since a flood to ever new addresses
/// would otherwise cost an entry for each message.
const ENTRIES_MAX: usize = 200;
const SECOND_MS: u64 = 1000;
/// What an entry keeps of a body, and of each text that a client has chosen.
const EXCERPT_BYTES_MAX: usize = 1024;
/// Properties cannot be cut, so larger ones are left out.
const PROPERTIES_BYTES_MAX: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MishapKind {
    /// It matched no binding.
    Unroutable,
    /// The broker had taken it.
    Dropped,
    /// The broker did not take it.
    Refused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mishap {
    NoRoute,
    /// In a queue that has no dead-letter exchange.
    Died(Death),
    DeadLetterUnroutable,
    /// As a dead letter, it would have gone round for ever.
    Loop,
    /// As a dead or delayed message, it is larger than all that the queue may hold.
    NeverFits,
    Duplicate,
    /// The user of a session may not read its topic.
    Unreadable,
    /// The subscriber's client cannot take a message of its size or subject.
    Discarded,
    Purged,
    QueueEnded,
    Damaged,
    QueueFull,
    ShelfFull,
    /// The publish failed with an error.
    Failed,
}

impl Mishap {
    pub fn kind(self) -> MishapKind {
        match self {
            Self::NoRoute => MishapKind::Unroutable,
            Self::QueueFull | Self::ShelfFull | Self::Failed => MishapKind::Refused,
            _ => MishapKind::Dropped,
        }
    }
}

/// The same mishap, of messages with one address, in one queue.
#[derive(Clone, Debug)]
pub struct Undelivered {
    pub vhost: Name,
    pub mishap: Mishap,
    pub(crate) site: Option<Site>,
    pub count: u64,
    pub first: UnixMillis,
    pub last: UnixMillis,
    /// One from the second before `last`. There is none of messages that were not in memory.
    pub example: Option<Example>,
}

impl Undelivered {
    pub fn queue(&self) -> Option<&Name> {
        self.site.as_ref().filter(|site| !site.is_annex).map(|site| &site.name)
    }

    pub fn exchange(&self) -> Option<&Name> {
        let of_annex = self.site.as_ref().filter(|site| site.is_annex).map(|site| &site.name);
        self.example.as_ref().map(|it| &it.message.exchange).or(of_annex)
    }
}

/// The queue in which it happened, as it was then. Another may have its name by now.
#[derive(Clone, Debug)]
pub(crate) struct Site {
    pub(crate) id: QueueId,
    pub(crate) name: Name,
    pub(crate) is_exclusive: bool,
    pub(crate) is_annex: bool,
}

impl Site {
    fn of(queue: &Queue) -> Self {
        let (id, name) = (queue.spec.id, queue.spec.name.clone());
        Self { id, name, is_exclusive: queue.spec.owner.is_some(), is_annex: queue.is_annex() }
    }
}

#[derive(Clone, Debug)]
pub struct Example {
    /// Cut short, if it was large.
    pub message: Arc<Message>,
    pub body_bytes: usize,
    pub sender: Option<Sender>,
    pub error: Option<Name>,
    taken: UnixMillis,
}

/// What is to be noted.
#[derive(Clone, Copy)]
pub(crate) struct Case<'a> {
    pub(crate) mishap: Mishap,
    pub(crate) queue: Option<&'a Queue>,
    pub(crate) message: Option<&'a Message>,
    pub(crate) count: u64,
    pub(crate) sender: Option<&'a Profile>,
    pub(crate) error: Option<&'a Error>,
}

impl<'a> Case<'a> {
    pub(crate) fn of(mishap: Mishap, message: Option<&'a Message>) -> Self {
        Self { mishap, queue: None, message, count: 1, sender: None, error: None }
    }
}

/// Only a client's card is locked while this is.
#[derive(Default)]
pub(crate) struct Casebook {
    pages: Mutex<[Page; 3]>,
    hasher: RandomState,
}

#[derive(Default)]
struct Page {
    /// By the hash of what they have in common.
    entries: HashMap<u64, Undelivered>,
    second: u64,
    added_in_second: usize,
}

/// A casebook that stays locked for a batch.
pub(crate) struct Opened<'a> {
    pages: MutexGuard<'a, [Page; 3]>,
    hasher: &'a RandomState,
    vhost: &'a Name,
    now: UnixMillis,
}

impl Casebook {
    pub(crate) fn open<'a>(&'a self, vhost: &'a Name, now: UnixMillis) -> Opened<'a> {
        Opened { pages: self.pages.lock(), hasher: &self.hasher, vhost, now }
    }
}

impl Opened<'_> {
    pub(crate) fn entries(&self) -> Vec<Undelivered> {
        self.pages.iter().flat_map(|page| page.entries.values()).cloned().collect()
    }

    pub(crate) fn note(&mut self, case: Case<'_>) {
        let (Case { mishap, queue, message, count, .. }, now) = (case, self.now);
        let address = message.map(|it| (&it.exchange, &it.subject.text));
        let (id, error) = (queue.map(|it| it.spec.id), case.error.map(Error::kind));
        let hash = self.hasher.hash_one((mishap, id, address, error));
        let page = &mut self.pages[mishap.kind() as usize];
        if let Some(entry) = page.entries.get_mut(&hash) {
            (entry.count, entry.last) = (entry.count + count, now);
            if entry.example.as_ref().is_some_and(|it| it.taken.0.abs_diff(now.0) >= SECOND_MS) {
                entry.example = Example::of(case, now);
            }
        } else if page.make_room(now) {
            let (vhost, site, example) =
                (self.vhost.clone(), queue.map(Site::of), Example::of(case, now));
            let entry = Undelivered { vhost, mishap, site, count, first: now, last: now, example };
            page.entries.insert(hash, entry);
        }
    }
}

impl Page {
    fn make_room(&mut self, now: UnixMillis) -> bool {
        if self.second != now.0 / SECOND_MS {
            (self.second, self.added_in_second) = (now.0 / SECOND_MS, 0);
        }
        if self.added_in_second == ENTRIES_MAX {
            return false;
        }
        self.added_in_second += 1;
        if self.entries.len() == ENTRIES_MAX
            && let Some((&oldest, _)) = self.entries.iter().min_by_key(|(_, entry)| entry.last)
        {
            self.entries.remove(&oldest);
        }
        true
    }
}

impl Example {
    fn of(Case { message, sender, error, .. }: Case<'_>, now: UnixMillis) -> Option<Self> {
        let whole = message?;
        let is_slim = whole.size() - whole.body.len() <= PROPERTIES_BYTES_MAX;
        let (encoding, properties) =
            if is_slim { whole.properties.as_arrived() } else { (&NO_PROPERTIES, &[][..]) };
        let message = Message {
            exchange: excerpt(&whole.exchange),
            subject: Subject { text: excerpt(&whole.subject.text), ..whole.subject },
            properties: MessageProperties::new(encoding, properties),
            body: whole.body[..whole.body.len().min(EXCERPT_BYTES_MAX)].into(),
            annotations: whole.annotations.as_ref().filter(|_| is_slim).cloned(),
            ..*whole
        };
        Some(Self {
            message: Arc::new(message),
            body_bytes: whole.body.len(),
            sender: sender.map(Profile::sender),
            error: error.map(|error| excerpt(&error.to_string())),
            taken: now,
        })
    }
}

fn excerpt(text: &str) -> Name {
    text[..text.floor_char_boundary(EXCERPT_BYTES_MAX)].into()
}
