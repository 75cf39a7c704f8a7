//! A queue that gives each message to one consumer, as a state machine with no task, timer or I/O.

mod ending;
mod loading;

use std::collections::VecDeque;
use std::iter::Peekable;
use std::sync::Arc;

use thin_vec::ThinVec;

use self::ending::Farewell;
use super::backlog::Backlog;
use super::departures::Departures;
use super::entry::Positions;
use super::rotation::Consumers;
use super::{Admission, Arrival, Consumer, Context, Credit, Entry, Fate, Fetch, Lent, Place, Slot};
use crate::compact::Seldom;
use crate::mailbox::Mailbox;
use crate::rules::{Overflow, QueueKind, QueueRules, delay_of};
use crate::storage::Kept;
use crate::{Death, UnixMillis};

/// Whenever it is unlocked, no consumer can take the backlog's first entry.
#[derive(Debug, Default)]
pub(super) struct Work {
    pub(super) backlog: Seldom<Backlog>,
    pub(super) consumers: Seldom<Consumers>,
    /// It never starts again, since entries that are out may come back.
    positions: Positions,
    /// Those who were told [`Fetch::Loading`].
    fetchers: ThinVec<Arc<Mailbox>>,
    pub(super) departures: Option<Box<Departures>>,
    last_used: UnixMillis,
    /// If so, an entry that comes back may have an expiry that no longer holds.
    has_ttl_changed: bool,
    farewell: Option<Box<Farewell>>,
}

impl Work {
    pub(super) fn recover(&mut self, mut kept: Kept, cx: &mut Context<'_>) {
        if cx.rules().kind == QueueKind::Annex {
            for (sequence, aside) in kept.particulars.take().unwrap_or_default().aside {
                self.departures().schedule(aside.until, sequence, aside.body_bytes);
            }
            return;
        }
        let (backlog, dead) = Backlog::recover(kept, &mut self.positions, cx);
        *self.backlog = backlog;
        dead.into_iter().for_each(|entry| self.departures().push(entry, 0));
    }

    /// Leaves out those that are past the length limit, and only wait to be read.
    pub(super) fn message_count(&self, rules: &QueueRules) -> u64 {
        let max = rules.max_length.filter(|_| rules.overflow == Overflow::DropHead);
        self.backlog.ready().count.min(max.unwrap_or(u64::MAX))
    }

    #[inline]
    pub(super) fn head_bytes(&self) -> usize {
        self.backlog.head_bytes() + self.departure_bytes()
    }

    #[inline]
    fn departure_bytes(&self) -> usize {
        self.departures.as_ref().map_or(0, |it| it.head_bytes())
    }

    #[inline]
    pub(super) fn shed_what_is_empty(&mut self) {
        self.backlog.forget_if(Backlog::is_spent);
        self.consumers.forget_if(|consumers| consumers.len() == 0);
    }

    /// Whether it may need a load, an alarm or a courier.
    #[inline]
    pub(super) fn needs_care(&self, rules: &QueueRules) -> bool {
        self.backlog.needs_care()
            || self.departures.is_some()
            || self.farewell.is_some()
            || rules.expires_ms.is_some()
            || rules.is_federated
    }

    pub(super) fn last_position(&self) -> u64 {
        self.positions.last()
    }

    pub(super) fn note_use(&mut self, now: UnixMillis) {
        self.last_used = now;
    }

    #[inline]
    pub(super) fn has_room_for(&self, count: u64, body_bytes: u64, rules: &QueueRules) -> bool {
        let ready = self.backlog.ready();
        !rules.is_exceeded_by(ready.count + count, ready.body_bytes + body_bytes)
    }

    /// May take some of `rest` too. The answer is for the last entry that it has looked at: those
    /// before it are taken.
    #[inline]
    pub(super) fn enqueue(
        &mut self,
        mut entry: Entry,
        rest: &mut Peekable<impl Iterator<Item = Entry>>,
        admission: Admission,
        cx: &mut Context<'_>,
    ) -> Arrival {
        let (rules, body_bytes) = (cx.rules(), entry.place.body_bytes);
        if rules.kind == QueueKind::Annex {
            let Some(sequence) = entry.place.stored else { return Arrival::Unlogged };
            let due = entry.message.arrived.after(delay_of(&entry.message).unwrap_or(0));
            self.departures().schedule(due, sequence, body_bytes);
            return Arrival::Taken;
        }
        match (rules.overflow, admission) {
            (Overflow::DropHead, _)
            | (Overflow::Refuse, Admission::Promised | Admission::Whole) => {}
            _ if self.has_room_for(1, body_bytes.into(), rules) => {}
            (Overflow::RefuseAndDeadLetter, _) if rules.forwards() => {
                if entry.place.stored.is_none() && self.departure_bytes() > cx.allowance(true) {
                    return Arrival::Unlogged;
                }
                self.bury(entry.lend(), Death::Overflowed, cx);
                return Arrival::DeadLettered;
            }
            _ => return Arrival::Refused,
        }
        entry.place.position = self.positions.next();
        if self.backlog.ready().count == 0 && self.consumers.any_ready() {
            let more = || {
                let mut next =
                    rest.next_if(|it| !rules.is_exceeded_by(1, it.place.body_bytes.into()))?;
                next.place.position = self.positions.next();
                Some(next)
            };
            match self.consumers.offer(entry, more, cx) {
                Ok(()) => return Arrival::Taken,
                Err(refused) => entry = refused,
            }
        }
        let allowance = self.allowance(cx).saturating_sub(self.departure_bytes());
        if !self.backlog.push(entry, allowance) {
            return Arrival::Unlogged;
        }
        self.dispatch(cx);
        Arrival::Taken
    }

    /// A fetcher that is told to wait gets a `Finished` letter when it may try again.
    pub(super) fn fetch(
        &mut self,
        fetcher: &Arc<Mailbox>,
        needs_ack: bool,
        cx: &mut Context<'_>,
    ) -> Fetch {
        self.note_use(cx.now());
        self.weed(cx);
        match self.backlog.pop_loaded() {
            Some(entry) => {
                self.weed(cx);
                cx.counts.note_fetched(needs_ack, entry.place.redelivered);
                Fetch::Got { entry, remaining: self.message_count(cx.rules()) as usize }
            }
            None if self.backlog.ready().count == 0 => Fetch::Empty,
            None => {
                self.fetchers.push(Arc::clone(fetcher));
                Fetch::Loading
            }
        }
    }

    /// `None` if it would share the queue with, or as, an exclusive consumer.
    pub(super) fn attach(&mut self, consumer: Consumer, cx: &mut Context<'_>) -> Option<Slot> {
        let slot = self.consumers.add(consumer, cx.rules().has_single_active_consumer)?;
        self.farewell.iter_mut().for_each(|farewell| farewell.is_doomed = false);
        self.dispatch(cx);
        Some(slot)
    }

    /// A call to [`Self::settle`] must follow, with all that the consumer gives back.
    pub(super) fn detach(&mut self, slot: Slot, cx: &Context<'_>) {
        self.consumers.remove(slot);
        self.note_use(cx.now());
    }

    pub(super) fn settle(
        &mut self,
        returns: Vec<(Lent, Fate)>,
        credits: &[Credit],
        cx: &mut Context<'_>,
    ) {
        let allowance = self.allowance(cx);
        for (mut entry, fate) in returns {
            if self.has_ttl_changed {
                entry.follow_ttl(cx.rules());
            }
            let is_dead = matches!(fate, Fate::Die(_));
            if !is_dead && self.backlog.head_bytes() + entry.footprint() > allowance {
                entry.lighten();
            }
            match fate {
                Fate::Requeue => self.backlog.put_back(entry),
                Fate::Rest(until) => self.backlog.rest(entry, until),
                Fate::Die(death) => self.bury(entry, death, cx),
            }
        }
        credits.iter().for_each(|&(slot, count)| self.consumers.add_credit(slot, count));
        // Only now, so that the next one starts with what the last one gave back.
        self.consumers.activate_standby();
        self.dispatch(cx);
    }

    pub(super) fn follow_rules(&mut self, old: &QueueRules, cx: &mut Context<'_>) {
        if cx.rules().message_ttl_ms != old.message_ttl_ms {
            self.has_ttl_changed = true;
            self.backlog.follow_ttl(cx.rules());
        }
        if cx.rules().expires_ms != old.expires_ms {
            self.note_use(cx.now());
        }
        self.dispatch(cx);
    }

    pub(super) fn pass_time(&mut self, cx: &mut Context<'_>) {
        self.backlog.end_rests(cx.now());
        if let Some(departures) = &mut self.departures {
            departures.pass_time(cx.now(), cx.queue.spec.outlives_restart());
        }
        self.dispatch(cx);
    }

    pub(super) fn next_alarm(&self, rules: &QueueRules) -> UnixMillis {
        let expiries = self.backlog.lines().filter_map(|(_, line)| line.first_expiry());
        (expiries.chain(self.departures.as_ref().map(|it| it.next_alarm())))
            .fold(self.backlog.end_of_first_rest().min(self.end_of_lease(rules)), UnixMillis::min)
    }

    pub(super) fn cancel_delayed(&mut self, place: &Place) -> bool {
        let was_there = self.departures().cancel(place);
        self.departures.take_if(|departures| departures.is_idle());
        was_there
    }

    /// Returns whether the caller must see to it that a courier comes.
    pub(super) fn claim_departures(&mut self, rules: &QueueRules) -> bool {
        self.departures.as_mut().is_some_and(|it| it.claim(rules.forwards()))
    }

    pub(super) fn take_departures(&mut self, rules: &QueueRules) -> VecDeque<Lent> {
        self.departures.as_mut().map(|it| it.take(rules.forwards())).unwrap_or_default()
    }

    pub(super) fn release_departures(
        &mut self,
        left: VecDeque<Lent>,
        paused_until: Option<UnixMillis>,
        cx: &mut Context<'_>,
    ) {
        self.departures().release(left, paused_until);
        self.departures.take_if(|departures| departures.is_idle());
        self.pass_time(cx);
    }

    #[inline]
    pub(super) fn dispatch(&mut self, cx: &mut Context<'_>) {
        self.weed(cx);
        while self.consumers.any_ready()
            && self.backlog.ready().count > 0
            && let Some(entry) = self.backlog.pop_loaded()
        {
            let now = cx.now();
            if let Err(entry) = self.consumers.offer(entry, || self.backlog.pop_unexpired(now), cx)
            {
                self.backlog.put_back(entry.lend());
            }
            self.weed(cx);
        }
    }

    /// Takes out what has expired, and what is past the limits.
    #[inline]
    fn weed(&mut self, cx: &mut Context<'_>) {
        let rules = cx.rules();
        loop {
            if self.backlog.needs_care()
                && let Some(entry) = self.backlog.pop_expired(cx.now())
            {
                self.bury(entry, Death::Expired, cx);
            } else if self.must_drop_head(rules)
                // As on RabbitMQ, a quorum queue first gives its consumers what they can take.
                && !(rules.kind == QueueKind::Quorum && self.consumers.any_ready())
                && let level = self.backlog.first_level()
                && let Some(entry) = self.backlog.pop(level)
            {
                self.bury(entry, Death::Overflowed, cx);
            } else {
                return;
            }
        }
    }

    #[inline]
    fn must_drop_head(&self, rules: &QueueRules) -> bool {
        rules.overflow == Overflow::DropHead && !self.has_room_for(0, 0, rules)
    }

    fn bury(&mut self, mut entry: Lent, death: Death, cx: &mut Context<'_>) {
        entry.place.death = Some(death);
        // After a restart, nothing else would tell it from the messages that are to stay.
        if death == Death::Overflowed && cx.rules().forwards() {
            entry.place.set_aside(UnixMillis(0), Some(death)).inspect(|&note| cx.note(note));
        }
        if !cx.rules().forwards() {
            cx.dropped.push((death, entry.message.clone()));
        }
        if cx.rules().forwards() || entry.place.stored.is_some() {
            self.departures().push(entry, cx.allowance(true));
        }
    }

    fn departures(&mut self) -> &mut Departures {
        self.departures.get_or_insert_default()
    }

    #[inline]
    fn allowance(&self, cx: &Context<'_>) -> usize {
        cx.allowance(self.consumers.len() > 0)
    }
}
