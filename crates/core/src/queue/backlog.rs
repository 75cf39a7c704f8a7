//! The messages that wait for a consumer: a line for each priority, and those that rest.

use std::collections::BTreeMap;
use std::iter::once;
use std::mem;

use super::browse::Pager;
use super::entry::Positions;
use super::line::{Line, Part, Tail};
use super::{Context, Entry, Lent, Place};
use crate::UnixMillis;
use crate::compact::Blank;
use crate::rules::QueueRules;
use crate::storage::{Aside, Kept, Loaded, NumberSet, Particulars};

#[derive(Debug, Default)]
pub(crate) struct Backlog {
    lowest: Line,
    higher: BTreeMap<u8, Line>,
    /// Of the lines.
    ready: Tally,
    /// Entries that came back, and regain their places later. By that time, level and position.
    resting: BTreeMap<(UnixMillis, u8, u64), Lent>,
    resting_bytes: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    pub(super) count: u64,
    pub(super) body_bytes: u64,
    lasting_bytes: u64,
}

impl Tally {
    #[inline]
    fn of(place: &Place) -> Self {
        Self { count: 1, body_bytes: place.body_bytes.into(), lasting_bytes: place.lasting_bytes() }
    }

    #[inline]
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.body_bytes += other.body_bytes;
        self.lasting_bytes += other.lasting_bytes;
    }

    /// What a damaged message weighed is not known, and goes with the last one.
    #[inline]
    fn subtract(&mut self, other: Self) {
        self.count -= other.count;
        self.body_bytes = self.body_bytes.saturating_sub(other.body_bytes);
        self.lasting_bytes = self.lasting_bytes.saturating_sub(other.lasting_bytes);
        if self.count == 0 {
            *self = Self::default();
        }
    }
}

impl Blank for Backlog {
    const BLANK: &Self = &Self {
        lowest: Line::EMPTY,
        higher: BTreeMap::new(),
        ready: Tally { count: 0, body_bytes: 0, lasting_bytes: 0 },
        resting: BTreeMap::new(),
        resting_bytes: 0,
    };
}

impl Backlog {
    /// Also returns the entries that had died, and have yet to leave.
    pub(super) fn recover(
        mut kept: Kept,
        positions: &mut Positions,
        cx: &Context<'_>,
    ) -> (Self, Vec<Lent>) {
        let (rules, now) = (cx.rules(), cx.now());
        let (mut backlog, mut dead) = (Self::default(), vec![]);
        let Particulars { mut levels, may_expire, aside, .. } =
            *kept.particulars.unwrap_or_default();
        let may_expire = may_expire || rules.message_ttl_ms.is_some();
        for (sequence, Aside { until, body_bytes, death, expiry }) in aside {
            if death.is_none() && until <= now {
                continue;
            }
            kept.sequences.remove(sequence);
            kept.body_bytes = kept.body_bytes.saturating_sub(body_bytes.into());
            let level =
                levels.iter_mut().find_map(|(level, it)| it.remove(sequence).then_some(*level));
            let (level, returns) =
                (level.unwrap_or(0), kept.returns.remove(&sequence).unwrap_or_default());
            let position = positions.next();
            let mut entry = Lent::stub(sequence, body_bytes);
            entry.place =
                Place { level, position, returns, redelivered: true, expiry, death, ..entry.place };
            if death.is_some() { dead.push(entry) } else { backlog.rest(entry, until) }
        }

        let Kept { mut sequences, mut returns, body_bytes, in_doubt_through, .. } = kept;
        backlog.ready = Tally { count: sequences.len(), body_bytes, lasting_bytes: body_bytes };
        for (level, of_level) in levels {
            sequences.subtract(&of_level);
            let returns = returns.extract_if(.., |it, _| of_level.contains(*it)).collect();
            let tail = Tail { sequences: of_level, returns, in_doubt_through };
            backlog.line(level).recover(tail, may_expire);
        }
        backlog.lowest.recover(Tail { sequences, returns, in_doubt_through }, may_expire);
        (backlog, dead)
    }

    #[inline]
    pub(super) fn ready(&self) -> Tally {
        self.ready
    }

    /// With those that rest.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.ready.count as usize + self.resting.len()
    }

    #[inline]
    pub(super) fn head_bytes(&self) -> usize {
        let higher: usize = self.higher.values().map(Line::head_bytes).sum();
        self.lowest.head_bytes() + higher + self.resting_bytes
    }

    /// Whether it may need a load or an alarm.
    #[inline]
    pub(super) fn needs_care(&self) -> bool {
        self.lowest.needs_care() || !self.higher.is_empty() || !self.resting.is_empty()
    }

    /// Those of its messages that the log has, and the bytes of the bodies that last.
    pub(crate) fn stored(&self) -> (NumberSet, u64) {
        let resting = || self.resting.values().map(|entry| &entry.place);
        let sequences = self.lines().flat_map(|(_, line)| line.stored());
        let sequences = sequences.chain(resting().filter_map(|place| place.stored)).collect();
        (sequences, self.ready.lasting_bytes + resting().map(Place::lasting_bytes).sum::<u64>())
    }

    pub(super) fn page(&self, pager: &mut Pager) {
        self.lines().for_each(|(level, line)| line.page(level, pager));
        let resting = &self.resting;
        pager.turn(resting.len() as u64, |from| resting.values().skip(from as usize).cloned());
    }

    /// For one that is ready.
    pub(super) fn remove(&mut self, seen: Place) -> Option<Place> {
        self.line(seen.level).remove(seen).inspect(|place| self.ready.subtract(Tally::of(place)))
    }

    /// Whether a new one would be as good.
    #[inline]
    pub(super) fn is_spent(&self) -> bool {
        self.len() == 0 && self.lines().all(|(_, line)| !line.is_loading)
    }

    /// Returns what it had.
    pub(super) fn empty(&mut self) -> Self {
        Self {
            lowest: self.lowest.take(),
            higher: self.higher.iter_mut().map(|(&level, line)| (level, line.take())).collect(),
            ready: mem::take(&mut self.ready),
            resting: mem::take(&mut self.resting),
            resting_bytes: mem::take(&mut self.resting_bytes),
        }
    }

    /// With their levels, the highest first.
    #[inline]
    pub(super) fn lines(&self) -> impl Iterator<Item = (u8, &Line)> {
        self.higher.iter().rev().map(|(&level, line)| (level, line)).chain(once((0, &self.lowest)))
    }

    #[inline]
    pub(super) fn line(&mut self, level: u8) -> &mut Line {
        if level == 0 { &mut self.lowest } else { self.higher.entry(level).or_default() }
    }

    /// The level whose first message is the next to go.
    #[inline]
    pub(super) fn first_level(&self) -> u8 {
        self.higher.iter().rfind(|(_, line)| !line.is_empty()).map_or(0, |(&level, _)| level)
    }

    /// Returns false if the entry belongs in a tail, but is not in the log.
    #[inline]
    pub(super) fn push(&mut self, entry: Entry, allowance: usize) -> bool {
        let (tally, room) = (Tally::of(&entry.place), allowance.saturating_sub(self.head_bytes()));
        let is_taken = self.line(entry.place.level).push(entry, room);
        if is_taken {
            self.ready.add(tally);
        }
        is_taken
    }

    pub(super) fn put_back(&mut self, entry: Lent) {
        self.ready.add(Tally::of(&entry.place));
        self.line(entry.place.level).put_back(entry);
    }

    pub(super) fn rest(&mut self, entry: Lent, until: UnixMillis) {
        self.resting_bytes += entry.footprint();
        self.resting.insert((until, entry.place.level, entry.place.position), entry);
    }

    pub(super) fn follow_ttl(&mut self, rules: &QueueRules) {
        self.higher.values_mut().chain([&mut self.lowest]).for_each(|line| line.follow_ttl(rules));
        self.resting.values_mut().for_each(|entry| entry.follow_ttl(rules));
    }

    pub(super) fn end_of_first_rest(&self) -> UnixMillis {
        self.resting.keys().next().map_or(UnixMillis::NEVER, |key| key.0)
    }

    pub(super) fn end_rests(&mut self, now: UnixMillis) {
        while let Some(first) = self.resting.first_entry().filter(|it| it.key().0 <= now) {
            let entry = first.remove();
            self.resting_bytes -= entry.footprint();
            self.put_back(entry);
        }
    }

    /// `None` also if the first message is still to be loaded.
    #[inline]
    pub(super) fn pop_loaded(&mut self) -> Option<Entry> {
        let level = self.first_level();
        let Lent { message, place } = self.line(level).is_loaded().then(|| self.pop(level))??;
        Some(Entry { message: message?, place })
    }

    /// The same, unless that message has expired.
    #[inline]
    pub(super) fn pop_unexpired(&mut self, now: UnixMillis) -> Option<Entry> {
        self.line(self.first_level()).first_expiry().filter(|&expiry| now < expiry)?;
        self.pop_loaded()
    }

    /// `None` also if the level's first entry is in its tail.
    #[inline]
    pub(super) fn pop(&mut self, level: u8) -> Option<Lent> {
        self.line(level).pop().inspect(|entry| self.ready.subtract(Tally::of(&entry.place)))
    }

    /// As on RabbitMQ, a message expires only once it is the first of its level.
    pub(super) fn pop_expired(&mut self, now: UnixMillis) -> Option<Lent> {
        let is_expired = |line: &Line| line.first_expiry().is_some_and(|it| it <= now);
        let (level, _) = self.lines().find(|(_, line)| is_expired(line))?;
        self.pop(level)
    }

    pub(super) fn fill(
        &mut self,
        (level, part): (u8, Part),
        loaded: Vec<Loaded>,
        positions: &mut Positions,
        cx: &Context<'_>,
    ) -> usize {
        let damaged = self.line(level).fill(part, loaded, positions, cx);
        self.ready.subtract(Tally { count: damaged as u64, ..Tally::default() });
        damaged
    }
}
