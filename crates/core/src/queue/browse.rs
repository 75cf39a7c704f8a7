//! Looking at a queue's messages where they are, and taking out single ones.

use std::ops::Range;
use std::sync::Arc;

use super::entry::IN_TAIL;
use super::{Fallout, Kind, Lent, Locked, Place, Queue};
use crate::storage::Sequence;
use crate::{Marks, Message, UnixMillis};

/// Copies of some entries, in the order in which they will leave. Those in the log are stubs.
pub(crate) struct Page {
    pub(crate) entries: Vec<Lent>,
    /// Of the whole queue, with those that rest until their next try.
    pub(crate) total: u64,
}

/// How far somebody has got with the entries that were ready when it began. Unlike an offset, it
/// holds whatever comes and goes meanwhile.
pub(crate) struct Bookmark {
    pub(super) level: u8,
    /// Within that level.
    pub(super) passed: Reach,
    pub(super) end: Reach,
}

/// The entries of a line up to some place. One that was in the tail then has had no position.
#[derive(Clone, Copy, Default)]
pub(super) struct Reach {
    pub(super) position: u64,
    pub(super) sequence: Sequence,
}

impl Reach {
    pub(super) fn covers(self, place: &Place) -> bool {
        (place.position != IN_TAIL && place.position <= self.position)
            || place.stored.is_some_and(|sequence| sequence <= self.sequence)
    }
}

impl Bookmark {
    pub(crate) fn pass(&mut self, place: &Place) {
        if place.level != self.level {
            (self.level, self.passed) = (place.level, Reach::default());
        }
        match (place.position, place.stored) {
            (IN_TAIL, Some(sequence)) => self.passed.sequence = sequence,
            (position, _) => self.passed.position = position,
        }
    }
}

/// Counts off the entries before a page, and then those on it.
pub(super) struct Pager {
    to_skip: u64,
    room: usize,
    entries: Vec<Lent>,
}

impl Pager {
    /// For the next `len` entries, of which `pick` gives those from a place on.
    pub(super) fn turn<I: Iterator<Item = Lent>>(&mut self, len: u64, pick: impl FnOnce(u64) -> I) {
        if self.to_skip < len && self.entries.len() < self.room {
            self.entries.extend(pick(self.to_skip).take(self.room - self.entries.len()));
        }
        self.to_skip = self.to_skip.saturating_sub(len);
    }
}

impl Queue {
    /// Changes nothing, and is no use of the queue. That of an annex has its delayed messages.
    pub(crate) fn page(&self, Range { start, end }: Range<u64>) -> Page {
        let Locked { rules, state, .. } = &*self.locked.lock();
        let mut pager = Pager { to_skip: start, room: (end - start) as usize, entries: vec![] };
        let total = match &state.kind {
            Kind::Work(work) if self.is_annex() => {
                work.departures.as_ref().map_or(0, |it| it.page(&mut pager))
            }
            Kind::Work(work) => {
                let doomed = work.backlog.ready().count - work.message_count(rules);
                pager.to_skip = start.saturating_add(doomed);
                work.backlog.page(&mut pager);
                work.backlog.len() as u64 - doomed
            }
            Kind::Stream(stream) => {
                stream.page(&mut pager);
                stream.len()
            }
        };
        Page { entries: pager.entries, total }
    }

    /// Before the first entry. A stream has none.
    pub(crate) fn bookmark(&self) -> Option<Bookmark> {
        let Kind::Work(work) = &self.locked.lock().state.kind else { return None };
        let tails = work.backlog.lines().filter_map(|(_, line)| line.last_in_tail());
        let end = Reach { position: work.last_position(), sequence: tails.max().unwrap_or(0) };
        Some(Bookmark { level: u8::MAX, passed: Reach::default(), end })
    }

    pub(crate) fn entries_after(&self, bookmark: &Bookmark, count: usize) -> Vec<Lent> {
        let Kind::Work(work) = &self.locked.lock().state.kind else { return vec![] };
        let lines = work.backlog.lines().filter(|&(level, _)| level <= bookmark.level);
        let entries = lines.flat_map(|(level, line)| {
            let passed = if level == bookmark.level { bookmark.passed } else { Reach::default() };
            line.entries_after(level, passed).take_while(|it| bookmark.end.covers(&it.place))
        });
        entries.take(count).collect()
    }

    pub(crate) fn delayed_count(&self) -> u64 {
        self.figures().resting
    }

    pub(crate) fn find_delayed(&self, due: UnixMillis, sequence: Sequence) -> Option<Lent> {
        let Kind::Work(work) = &self.locked.lock().state.kind else { return None };
        work.departures.as_ref()?.find(due, sequence)
    }

    /// Takes out an entry of a page, unless it has moved since. The caller must log its removal.
    pub(crate) fn extract(
        self: &Arc<Self>,
        seen: &Place,
        message: &Message,
        fallout: &mut Fallout,
    ) -> Option<Place> {
        self.change(fallout, |state, cx| {
            let Kind::Work(work) = &mut state.kind else { return None };
            let mut place = Place::new(self, cx.rules(), message, Marks::default(), seen.stored);
            (place.level, place.position) = (seen.level, seen.position);
            let taken = match self.is_annex() {
                true => work.cancel_delayed(&place).then_some(place),
                false => work.backlog.remove(place),
            };
            work.dispatch(cx);
            taken
        })
    }
}
