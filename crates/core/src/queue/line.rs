//! The waiting messages of one priority level: a short head in memory, and a tail in the log.

use std::collections::{BTreeMap, VecDeque};
use std::mem;

use super::browse::{Pager, Reach};
use super::entry::{
    IN_TAIL, LOAD_MESSAGES_MAX, Positions, UNKNOWN_EXPIRY, messages_in, missing, refill,
};
use super::{Context, Entry, Lent, Place};
use crate::UnixMillis;
use crate::rules::QueueRules;
use crate::storage::{Loaded, NumberSet, Returns, Sequence};

/// An emptied line keeps its allocation only up to this many entries.
const SPARE_CAPACITY_MAX: usize = 256;

/// In the order of arrival: `returned`, then `head`, then `tail`.
#[derive(Debug, Default)]
pub(super) struct Line {
    /// These came back out of order, or without their messages. By position.
    returned: BTreeMap<u64, Lent>,
    head: VecDeque<Entry>,
    /// Never empty. While there is one, all arrivals join it.
    tail: Option<Box<Tail>>,
    /// The footprint of `returned` and `head`.
    head_bytes: usize,
    pub(super) may_expire: bool,
    pub(super) is_loading: bool,
}

#[derive(Debug, Default)]
pub(super) struct Tail {
    pub(super) sequences: NumberSet,
    pub(super) returns: BTreeMap<Sequence, Returns>,
    pub(super) in_doubt_through: Sequence,
}

impl Tail {
    /// With whether it may have been delivered before.
    fn history(&self, sequence: Sequence) -> (Returns, bool) {
        let returns = self.returns.get(&sequence).copied().unwrap_or_default();
        (returns, returns.all > 0 || sequence <= self.in_doubt_through)
    }

    fn stubs_from(&self, rank: u64, level: u8) -> impl Iterator<Item = Lent> {
        self.sequences.iter_from(rank).map(move |sequence| {
            let (returns, redelivered) = self.history(sequence);
            let (stored, position) = (Some(sequence), IN_TAIL);
            let place = Place { stored, returns, redelivered, level, position, ..Place::default() };
            Lent { message: None, place }
        })
    }
}

/// Which part of a line a load is for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Part {
    Stubs,
    Tail,
}

impl Line {
    pub(super) const EMPTY: Self = Self {
        returned: BTreeMap::new(),
        head: VecDeque::new(),
        tail: None,
        head_bytes: 0,
        may_expire: false,
        is_loading: false,
    };

    pub(super) fn recover(&mut self, tail: Tail, may_expire: bool) {
        self.tail = (!tail.sequences.is_empty()).then(|| Box::new(tail));
        self.may_expire = may_expire;
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.head.is_empty() && self.returned.is_empty() && self.tail.is_none()
    }

    #[inline]
    pub(super) fn head_bytes(&self) -> usize {
        self.head_bytes
    }

    /// Whether it may need a load or an alarm.
    #[inline]
    pub(super) fn needs_care(&self) -> bool {
        self.tail.is_some() || !self.returned.is_empty() || self.may_expire
    }

    /// Those of its messages that the log has.
    pub(super) fn stored(&self) -> impl Iterator<Item = Sequence> {
        let places =
            self.returned.values().map(|it| &it.place).chain(self.head.iter().map(|it| &it.place));
        places.filter_map(|it| it.stored).chain(self.tail.iter().flat_map(|it| it.sequences.iter()))
    }

    pub(super) fn page(&self, level: u8, pager: &mut Pager) {
        let (returned, head) = (&self.returned, &self.head);
        pager.turn(returned.len() as u64, |from| returned.values().skip(from as usize).cloned());
        pager.turn(head.len() as u64, |from| head.range(from as usize..).cloned().map(Entry::lend));
        let Some(tail) = &self.tail else { return };
        pager.turn(tail.sequences.len(), |from| tail.stubs_from(from, level));
    }

    pub(super) fn entries_after(&self, level: u8, passed: Reach) -> impl Iterator<Item = Lent> {
        let returned = self.returned.range(passed.position + 1..).map(|(_, it)| it.clone());
        let in_head = self.head.partition_point(|it| it.place.position <= passed.position);
        let head = self.head.range(in_head..).cloned().map(Entry::lend);
        let tail = (self.tail.iter())
            .flat_map(move |tail| tail.stubs_from(tail.sequences.rank(passed.sequence), level));
        returned.chain(head).filter(move |it| !passed.covers(&it.place)).chain(tail)
    }

    pub(super) fn last_in_tail(&self) -> Option<Sequence> {
        self.tail.as_ref().and_then(|it| it.sequences.iter_from(it.sequences.len() - 1).next())
    }

    /// Takes out the entry that a page showed at this place, if it is still there.
    pub(super) fn remove(&mut self, place: Place) -> Option<Place> {
        if let (IN_TAIL, Some(tail), Some(sequence)) =
            (place.position, &mut self.tail, place.stored)
        {
            let was_there = tail.sequences.remove(sequence);
            tail.returns.remove(&sequence);
            self.tail.take_if(|tail| tail.sequences.is_empty());
            return was_there.then_some(place);
        }
        let in_head = self.head.binary_search_by_key(&place.position, |it| it.place.position);
        let entry = match in_head {
            Ok(index) => self.head.remove(index).map(Entry::lend),
            Err(_) => self.returned.remove(&place.position),
        };
        entry.inspect(|entry| self.head_bytes -= entry.footprint()).map(|entry| entry.place)
    }

    /// Leaves it empty.
    pub(super) fn take(&mut self) -> Self {
        mem::replace(self, Self { is_loading: self.is_loading, ..Self::EMPTY })
    }

    /// Returns false if the entry belongs in the tail, but is not in the log.
    #[inline]
    pub(super) fn push(&mut self, entry: Entry, room: usize) -> bool {
        self.may_expire |= entry.place.expiry != UnixMillis::NEVER;
        let bytes = entry.message.footprint();
        if self.tail.is_none() && bytes <= room {
            self.head_bytes += bytes;
            self.head.push_back(entry);
            return true;
        }
        let Some(sequence) = entry.place.stored else { return false };
        self.tail.get_or_insert_default().sequences.insert(sequence);
        true
    }

    /// Gives an entry that was popped, or delivered on arrival, its old place.
    pub(super) fn put_back(&mut self, mut entry: Lent) {
        self.head_bytes += entry.footprint();
        self.may_expire |= entry.place.expiry != UnixMillis::NEVER;
        let position = entry.place.position;
        let is_next = self.head.front().is_some_and(|first| first.place.position == position + 1);
        match entry.message.take_if(|_| is_next) {
            Some(message) => self.head.push_front(Entry { message, place: entry.place }),
            None => drop(self.returned.insert(position, entry)),
        }
    }

    /// Whether the first entry has its message.
    #[inline]
    pub(super) fn is_loaded(&self) -> bool {
        match self.returned.first_key_value() {
            Some((_, first)) => first.message.is_some(),
            None => !self.head.is_empty(),
        }
    }

    /// `None` also if the first entry is in the tail.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<Lent> {
        let entry = match self.returned.pop_first() {
            Some((_, first)) => first,
            None => self.head.pop_front()?.lend(),
        };
        self.head_bytes -= entry.footprint();
        if self.head.is_empty() {
            self.may_expire &= !self.is_empty();
            if self.head.capacity() > SPARE_CAPACITY_MAX {
                self.head = VecDeque::new();
            }
        }
        Some(entry)
    }

    /// When the first entry expires. `None` if only its message can tell, as in the tail.
    #[inline]
    pub(super) fn first_expiry(&self) -> Option<UnixMillis> {
        if !self.may_expire || self.is_empty() {
            return Some(UnixMillis::NEVER);
        }
        let returned = self.returned.values().next().map(|first| first.place.expiry);
        let first = returned.or(self.head.front().map(|first| first.place.expiry));
        first.filter(|&expiry| expiry != UNKNOWN_EXPIRY)
    }

    /// Those in the tail learn when they expire as they are loaded.
    pub(super) fn follow_ttl(&mut self, rules: &QueueRules) {
        self.may_expire = !self.is_empty();
        self.head.iter_mut().for_each(|it| it.place.expiry = rules.expiry_of(&it.message));
        self.returned.values_mut().for_each(|entry| entry.follow_ttl(rules));
    }

    /// Lets go of the messages that were loaded only to learn when they expire.
    pub(super) fn lighten(&mut self) {
        for mut entry in mem::take(&mut self.head).into_iter().map(Entry::lend) {
            self.head_bytes -= entry.footprint();
            entry.lighten();
            self.put_back(entry);
        }
    }

    /// What keeps the first message from leaving, or else more of the tail if the head is short.
    pub(super) fn wanted(&self, bytes: usize) -> Option<(Part, Vec<Sequence>)> {
        if !self.returned.is_empty() && !self.is_loaded() {
            return Some((Part::Stubs, missing(self.returned.values(), bytes)));
        }
        let tail = self.tail.as_ref().filter(|_| self.head_bytes <= bytes)?;
        Some((Part::Tail, tail.sequences.iter().take(messages_in(bytes)).collect()))
    }

    /// Takes what was loaded, unless a purge came first. Damaged messages leave the line, and
    /// their number is returned.
    pub(super) fn fill(
        &mut self,
        part: Part,
        loaded: Vec<Loaded>,
        positions: &mut Positions,
        cx: &Context<'_>,
    ) -> usize {
        self.is_loading = false;
        match part {
            Part::Tail => self.promote(loaded, positions, cx),
            Part::Stubs => {
                let (bytes, damaged) = refill(self.returned.values_mut(), loaded);
                let front = self.returned.values_mut().take(2 * LOAD_MESSAGES_MAX);
                front
                    .filter(|it| it.place.expiry == UNKNOWN_EXPIRY)
                    .for_each(|it| it.follow_ttl(cx.rules()));
                if !damaged.is_empty() {
                    self.returned
                        .retain(|_, it| it.place.stored.is_none_or(|it| !damaged.contains(&it)));
                }
                self.head_bytes = self.head_bytes + bytes - damaged.len() * size_of::<Lent>();
                damaged.len()
            }
        }
    }

    fn promote(
        &mut self,
        loaded: Vec<Loaded>,
        positions: &mut Positions,
        cx: &Context<'_>,
    ) -> usize {
        let Some(mut tail) = self.tail.take() else { return 0 };
        let mut damaged = 0;
        for (sequence, content) in loaded {
            if !tail.sequences.remove(sequence) {
                continue;
            }
            let (returns, redelivered) = tail.history(sequence);
            tail.returns.remove(&sequence);
            let Ok((message, marks)) = content else {
                damaged += 1;
                continue;
            };
            let place = Place {
                returns,
                redelivered,
                position: positions.next(),
                ..Place::new(cx.queue, cx.rules(), &message, marks, Some(sequence))
            };
            self.head_bytes += message.footprint();
            self.head.push_back(Entry { message, place });
        }
        self.tail = (!tail.sequences.is_empty()).then_some(tail);
        damaged
    }
}
