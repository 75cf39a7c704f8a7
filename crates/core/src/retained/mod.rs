//! Retained messages: the last one of each subject that an exchange was asked to keep.
//!
//! They are in memory. Those of a durable exchange are also in the log, where the retained messages
//! of a vhost count as one queue, so that they can change in one record with what they came with.

mod path;
mod tree;

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;

use self::path::{Hint, Path, hint, path_of};
pub(crate) use self::tree::Level;
use crate::clock::{Alarm, Sleeper};
use crate::courier::Courier;
use crate::queue::Resources;
use crate::storage::{Placement, Sequence, Terms};
use crate::subject::Step;
use crate::{Marks, Message, QueueId, Separator, TOPIC_EXCHANGE, UnixMillis};

/// What a message's places in the maps take, besides the paths that they repeat.
const INDEX_BYTES: usize = 192;
/// How many expired messages one alarm removes.
const EXPIRIES_PER_ALARM: usize = 256;

/// One exchange's retained messages. Whoever adds to them, or sends them to a queue, holds the
/// topology's `order`, so that no queue gets an old one after the one that replaced it.
pub(crate) struct Shelf {
    /// Under which the log has them, if they outlive a restart.
    id: Option<QueueId>,
    resources: Arc<Resources>,
    state: Mutex<State>,
}

/// A message's path, and its version: the count of those that were retained up to it.
type Key = (Path, u64);

struct State {
    /// Each has every message.
    by_slashes: BTreeMap<Key, Arc<Item>>,
    by_dots: BTreeMap<Key, Arc<Item>>,
    by_expiry: BTreeMap<(UnixMillis, u64), Arc<Item>>,
    last_version: u64,
    alarm: Alarm,
    is_closed: bool,
}

struct Item {
    message: Arc<Message>,
    stored: Option<Sequence>,
    version: u64,
}

/// How far a search through a shelf has got.
#[derive(Clone)]
pub(crate) struct Cursor {
    /// `None` at the end.
    next: Option<Key>,
    /// Later messages reach the searcher's queue as they are published.
    last_version: u64,
}

impl Cursor {
    pub(crate) fn is_at_end(&self) -> bool {
        self.next.is_none()
    }
}

impl Shelf {
    pub(crate) fn new(is_durable: bool, resources: &Arc<Resources>) -> Arc<Self> {
        let (by_slashes, by_dots, by_expiry) = Default::default();
        let (last_version, alarm, is_closed) = (0, Alarm::OFF, false);
        let state = State { by_slashes, by_dots, by_expiry, last_version, alarm, is_closed };
        let id = is_durable.then(|| QueueId::of_retained(&resources.vhost));
        Arc::new(Self { id, resources: Arc::clone(resources), state: Mutex::new(state) })
    }

    pub(crate) fn len(&self) -> usize {
        self.state.lock().by_slashes.len()
    }

    pub(crate) fn messages(&self) -> Vec<Arc<Message>> {
        self.state.lock().by_slashes.values().map(|item| Arc::clone(&item.message)).collect()
    }

    /// How much more memory the message would take than the one that it replaces.
    pub(crate) fn growth(&self, message: &Message) -> usize {
        let state = self.state.lock();
        let replaced = state.find(message).map_or(0, |item| weight(&item.message));
        weight(message).saturating_sub(replaced)
    }

    /// What to tell the log of a message that is to be retained, if anything.
    pub(crate) fn placement(&self, message: &Message) -> Option<Placement> {
        let queue = self.id.filter(|_| weight(message) > 0)?;
        Some(Placement { queue, marks: Marks::default(), lasts: true, terms: Terms::default() })
    }

    /// Removes the message that has this one's subject.
    pub(crate) fn clear(&self, message: &Message, courier: &mut Courier) {
        let mut state = self.state.lock();
        if let Some(item) = state.find(message).cloned() {
            self.remove(&mut state, &item, courier);
        }
    }

    /// Removes this very message. Returns false if another has replaced it.
    pub(crate) fn withdraw(&self, message: &Arc<Message>, courier: &mut Courier) -> bool {
        let mut state = self.state.lock();
        let item = state.find(message).filter(|it| Arc::ptr_eq(&it.message, message)).cloned();
        item.inspect(|item| self.remove(&mut state, item, courier)).is_some()
    }

    /// An empty message takes the last one's place, and is not kept itself.
    pub(crate) fn replace(
        self: &Arc<Self>,
        message: &Arc<Message>,
        stored: Option<Sequence>,
        courier: &mut Courier,
    ) {
        self.clear(message, courier);
        if message.body.is_empty() {
            return;
        }
        let mut state = self.state.lock();
        state.last_version += 1;
        let (version, expiry) = (state.last_version, expiry_of(message));
        let item = Arc::new(Item { message: Arc::clone(message), stored, version });
        self.resources.pressure.add_to_retained(weight(message).cast_signed());
        state.by_slashes.insert(item.key(Separator::Slash), Arc::clone(&item));
        state.by_dots.insert(item.key(Separator::Dot), Arc::clone(&item));
        if state.is_closed {
            self.remove(&mut state, &item, courier);
        } else if expiry != UnixMillis::NEVER {
            state.by_expiry.insert((expiry, version), item);
            self.watch(&mut state, courier);
        }
    }

    /// Answers its alarm.
    pub(crate) fn ring(self: &Arc<Self>, courier: &mut Courier) {
        let (mut state, now) = (self.state.lock(), self.resources.clock.now());
        self.resources.clock.cancel(&mut state.alarm);
        let expired = state.by_expiry.range(..=(now, u64::MAX)).take(EXPIRIES_PER_ALARM);
        for item in Vec::from_iter(expired.map(|(_, item)| Arc::clone(item))) {
            self.remove(&mut state, &item, courier);
        }
        self.watch(&mut state, courier);
    }

    /// For when its exchange is deleted.
    pub(crate) fn close(&self, courier: &mut Courier) {
        let mut state = self.state.lock();
        state.is_closed = true;
        self.resources.clock.cancel(&mut state.alarm);
        for item in mem::take(&mut state.by_slashes).into_values() {
            self.remove(&mut state, &item, courier);
        }
    }

    /// For a search through what is retained now. `None` if nothing is.
    pub(crate) fn cursor(&self) -> Option<Cursor> {
        let state = self.state.lock();
        let cursor = Cursor { next: Some(Key::default()), last_version: state.last_version };
        (!state.by_slashes.is_empty()).then_some(cursor)
    }

    /// Moves on by a message or a skip, and returns the message if `steps` may match it. So a search
    /// costs what the subjects under its wildcards cost, not what the shelf holds.
    pub(crate) fn advance(
        &self,
        cursor: &mut Cursor,
        steps: &[Step<'_>],
        separator: Separator,
    ) -> Option<Arc<Message>> {
        let state = self.state.lock();
        let ((path, version), item) = state.items(separator).range(cursor.next.take()?..).next()?;
        match hint(steps, path) {
            Hint::MayMatch => cursor.next = Some((path.clone(), version + 1)),
            Hint::SkipTo(path) => {
                cursor.next = Some((path, 0));
                return None;
            }
            Hint::Stop => return None,
        }
        let is_live = self.resources.clock.now() < expiry_of(&item.message);
        (is_live && *version <= cursor.last_version).then(|| Arc::clone(&item.message))
    }

    fn remove(&self, state: &mut State, item: &Item, courier: &mut Courier) {
        state.by_slashes.remove(&item.key(Separator::Slash));
        state.by_dots.remove(&item.key(Separator::Dot));
        state.by_expiry.remove(&(expiry_of(&item.message), item.version));
        self.resources.pressure.add_to_retained(-weight(&item.message).cast_signed());
        if let Some((id, sequence)) = self.id.zip(item.stored) {
            courier.journal.note_removed_from(id, sequence, item.message.body.len() as u64);
        }
    }

    fn watch(self: &Arc<Self>, state: &mut State, courier: &mut Courier) {
        let next = state.by_expiry.keys().next().map_or(UnixMillis::NEVER, |key| key.0);
        if state.alarm.is_later_than(next) {
            let (sleeper, wakeups) =
                (Sleeper::Shelf(Arc::downgrade(self)), &mut courier.fallout.wakeups);
            state.alarm = self.resources.clock.set_alarm(state.alarm, next, sleeper, wakeups);
        }
    }
}

impl State {
    fn items(&self, separator: Separator) -> &BTreeMap<Key, Arc<Item>> {
        if separator == Separator::Slash { &self.by_slashes } else { &self.by_dots }
    }

    /// The item that has the message's subject. Where subjects are topics, one topic has one item.
    fn find(&self, message: &Message) -> Option<&Arc<Item>> {
        let separator =
            if message.exchange == TOPIC_EXCHANGE { Separator::Slash } else { Separator::Dot };
        let first = (path_of(&message.subject, separator), 0);
        let ((path, _), item) = self.items(separator).range(&first..).next()?;
        (*path == first.0).then_some(item)
    }
}

impl Item {
    fn key(&self, separator: Separator) -> Key {
        (path_of(&self.message.subject, separator), self.version)
    }
}

impl std::fmt::Debug for Shelf {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Shelf").field("id", &self.id).finish_non_exhaustive()
    }
}

/// What a message counts as while it is retained. The broker's own are few, and are made anew
/// after a restart, so they neither count nor are stored.
fn weight(message: &Message) -> usize {
    match message.body.is_empty() || crate::status::is_report(message) {
        true => 0,
        false => message.footprint() + INDEX_BYTES + 2 * message.subject.text.len(),
    }
}

fn expiry_of(message: &Message) -> UnixMillis {
    message.arrived.deadline(message.ttl_ms)
}
