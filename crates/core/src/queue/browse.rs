//! Looking at a queue's messages where they are, and taking out single ones.

use std::ops::Range;
use std::sync::Arc;

use super::{Fallout, Kind, Lent, Locked, Place, Queue};
use crate::storage::Sequence;
use crate::{Marks, Message, UnixMillis};

/// Copies of some entries, in the order in which they will leave. Those in the log are stubs.
pub(crate) struct Page {
    pub(crate) entries: Vec<Lent>,
    /// Of the whole queue. Those that rest until their next try come after the ready ones.
    pub(crate) ready: u64,
    pub(crate) total: u64,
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
        let (ready, total) = match &state.kind {
            Kind::Work(work) if self.is_annex() => {
                (0, work.departures.as_ref().map_or(0, |it| it.page(&mut pager)))
            }
            Kind::Work(work) => {
                let ready = work.message_count(rules);
                let doomed = work.backlog.ready().count - ready;
                pager.to_skip = start.saturating_add(doomed);
                work.backlog.page(&mut pager);
                (ready, work.backlog.len() as u64 - doomed)
            }
            Kind::Stream(stream) => {
                stream.page(&mut pager);
                (stream.len(), stream.len())
            }
        };
        Page { entries: pager.entries, ready, total }
    }

    pub(crate) fn delayed_count(&self) -> u64 {
        self.page(0..0).total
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
