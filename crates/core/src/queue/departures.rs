//! Messages that leave a queue other than to a consumer: dead letters, and delayed messages.
//!
//! They stay the queue's, in the log too, until a courier has put them where they go.

use std::collections::{BTreeMap, VecDeque};

use super::browse::Pager;
use super::entry::{LOAD_MESSAGES_MAX, missing, refill};
use super::{Lent, Place};
use crate::UnixMillis;
use crate::storage::{Loaded, Sequence};

/// How many a courier takes at once.
const BATCH_MAX: usize = 256;

#[derive(Debug, Default)]
pub(super) struct Departures {
    /// In the order in which they leave.
    due: VecDeque<Lent>,
    due_bytes: usize,
    /// Delayed messages, which are only in the log, with the sizes of their bodies.
    later: BTreeMap<(UnixMillis, Sequence), u32>,
    /// Only one courier at a time has some of them, so that they stay in order.
    is_claimed: bool,
    /// Until when they wait, after the first could not go.
    paused_until: Option<UnixMillis>,
    is_loading: bool,
}

fn delayed_stub((&(time, sequence), &body_bytes): (&(UnixMillis, Sequence), &u32)) -> Lent {
    let mut stub = Lent::stub(sequence, body_bytes);
    stub.place.position = time.0;
    stub
}

impl Departures {
    /// Whether nothing would be lost by dropping it.
    pub(super) fn is_idle(&self) -> bool {
        self.due.is_empty() && self.later.is_empty() && !self.is_claimed && !self.is_loading
    }

    /// Whether so many wait that no more should be sought.
    pub(super) fn is_crowded(&self) -> bool {
        self.due.len() >= LOAD_MESSAGES_MAX
    }

    pub(super) fn is_paused(&self) -> bool {
        self.paused_until.is_some()
    }

    pub(super) fn head_bytes(&self) -> usize {
        self.due_bytes
    }

    pub(super) fn push(&mut self, mut entry: Lent, allowance: usize) {
        if self.due_bytes + entry.footprint() > allowance && !self.due.is_empty() {
            entry.lighten();
        }
        self.due_bytes += entry.footprint();
        self.due.push_back(entry);
    }

    pub(super) fn schedule(&mut self, time: UnixMillis, sequence: Sequence, body_bytes: u32) {
        self.later.insert((time, sequence), body_bytes);
    }

    /// Returns how many there are. Those that a courier has at this moment are not among them.
    pub(super) fn page(&self, pager: &mut Pager) -> u64 {
        let (due, later) = (&self.due, &self.later);
        pager.turn(due.len() as u64, |from| due.range(from as usize..).cloned());
        pager.turn(later.len() as u64, |from| later.iter().skip(from as usize).map(delayed_stub));
        self.len() as u64
    }

    pub(super) fn len(&self) -> usize {
        self.due.len() + self.later.len()
    }

    pub(super) fn find(&self, time: UnixMillis, sequence: Sequence) -> Option<Lent> {
        let is_it = |it: &&Lent| (it.place.position, it.place.stored) == (time.0, Some(sequence));
        let later = self.later.get_key_value(&(time, sequence)).map(delayed_stub);
        later.or_else(|| self.due.iter().find(is_it).cloned())
    }

    /// Returns false if the delayed message has left.
    pub(super) fn cancel(&mut self, place: &Place) -> bool {
        let key = place.stored.map(|sequence| (UnixMillis(place.position), sequence));
        key.is_some_and(|key| self.later.remove(&key).is_some()) || {
            let index = self.due.iter().position(|it| it.place.stored == place.stored);
            let entry = index.and_then(|index| self.due.remove(index));
            entry.inspect(|entry| self.due_bytes -= entry.footprint()).is_some()
        }
    }

    pub(super) fn next_alarm(&self) -> UnixMillis {
        let later = self.later.keys().next().filter(|_| !self.is_crowded()).map(|it| it.0);
        later.into_iter().chain(self.paused_until).min().unwrap_or(UnixMillis::NEVER)
    }

    /// `lasts` says whether the delayed messages outlive a restart.
    pub(super) fn pass_time(&mut self, now: UnixMillis, lasts: bool) {
        self.paused_until.take_if(|time| *time <= now);
        while !self.is_crowded()
            && let Some(first) = self.later.first_entry().filter(|it| it.key().0 <= now)
        {
            let (key, body_bytes) = first.remove_entry();
            let mut stub = delayed_stub((&key, &body_bytes));
            stub.place.lasts = lasts;
            self.push(stub, usize::MAX);
        }
    }

    /// Returns whether the caller is now the one to take them. Without `needs_messages`, they go
    /// nowhere, and stubs can go too.
    pub(super) fn claim(&mut self, needs_messages: bool) -> bool {
        let can_go = self.due.front().is_some_and(|it| it.message.is_some() || !needs_messages);
        let is_granted = can_go && !self.is_claimed && self.paused_until.is_none();
        self.is_claimed |= is_granted;
        is_granted
    }

    pub(super) fn take(&mut self, needs_messages: bool) -> VecDeque<Lent> {
        let can_go = |entry: &&Lent| entry.message.is_some() || !needs_messages;
        let count = self.due.iter().take(BATCH_MAX).take_while(can_go).count();
        self.due.drain(..count).inspect(|entry| self.due_bytes -= entry.footprint()).collect()
    }

    /// Ends the claim, and takes back those that could not go.
    pub(super) fn release(&mut self, left: VecDeque<Lent>, paused_until: Option<UnixMillis>) {
        (self.is_claimed, self.paused_until) = (false, paused_until);
        for entry in left.into_iter().rev() {
            self.due_bytes += entry.footprint();
            self.due.push_front(entry);
        }
    }

    pub(super) fn start_load(&mut self, bytes: usize) -> Option<Vec<Sequence>> {
        self.due
            .front()
            .filter(|it| it.message.is_none() && !self.is_loading && !self.is_claimed)?;
        self.is_loading = true;
        Some(missing(self.due.iter(), bytes))
    }

    /// Damaged messages leave, and their number is returned.
    pub(super) fn fill(&mut self, loaded: Vec<Loaded>) -> usize {
        let (bytes, damaged) = refill(self.due.iter_mut(), loaded);
        if !damaged.is_empty() {
            self.due.retain(|entry| entry.place.stored.is_none_or(|it| !damaged.contains(&it)));
        }
        self.due_bytes = self.due_bytes + bytes - damaged.len() * size_of::<Lent>();
        self.is_loading = false;
        damaged.len()
    }
}
