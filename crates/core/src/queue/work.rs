//! A queue that gives each message to one consumer, as a state machine with no task, timer or I/O.

use std::collections::VecDeque;
use std::sync::Arc;

use super::backlog::Backlog;
use super::consumers::Consumers;
use super::departures::Departures;
use super::line::Part;
use super::{
    Admission, Arrival, Consumer, Context, Credit, Entry, Fate, Fetch, Lent, Purpose, Queue, Slot,
    Wanted,
};
use crate::mailbox::{Letter, Mailbox};
use crate::rules::{Overflow, QueueKind, QueueRules, delay_of};
use crate::storage::{Kept, Loaded};
use crate::{Death, UnixMillis};

/// How much one load brings: half of what the head may hold, within these.
const LOAD_BYTES_MIN: usize = 8 << 10;
const LOAD_BYTES_MAX: usize = 1 << 20;

/// Whenever it is unlocked, no consumer can take the backlog's first entry.
#[derive(Debug, Default)]
pub(super) struct Work {
    pub(super) backlog: Backlog,
    pub(super) consumers: Consumers,
    /// Those who were told [`Fetch::Loading`].
    fetchers: Vec<Arc<Mailbox>>,
    departures: Option<Box<Departures>>,
    last_used: UnixMillis,
    farewell: Option<Box<Farewell>>,
}

/// What waits for the dead letters that are on their way.
#[derive(Debug, Default)]
struct Farewell {
    clients: Vec<Arc<Mailbox>>,
    /// The end of the queue, unless it gets a consumer first.
    is_doomed: bool,
}

impl Work {
    pub(super) fn recover(&mut self, mut kept: Kept, cx: &mut Context<'_>) {
        if cx.rules().kind == QueueKind::Annex {
            for (sequence, aside) in kept.particulars.take().unwrap_or_default().aside {
                self.departures().schedule(aside.until, sequence, aside.body_bytes);
            }
            return;
        }
        let (backlog, dead) = Backlog::recover(kept, cx.rules(), cx.now());
        self.backlog = backlog;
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

    /// Whether it may need a load, an alarm or a courier.
    #[inline]
    pub(super) fn needs_care(&self, rules: &QueueRules) -> bool {
        self.backlog.needs_care()
            || self.departures.is_some()
            || self.farewell.is_some()
            || rules.expires_ms.is_some()
    }

    pub(super) fn note_use(&mut self, now: UnixMillis) {
        self.last_used = now;
    }

    #[inline]
    pub(super) fn has_room_for(&self, count: u64, body_bytes: u64, rules: &QueueRules) -> bool {
        let ready = self.backlog.ready();
        !rules.is_exceeded_by(ready.count + count, ready.body_bytes + body_bytes)
    }

    #[inline]
    pub(super) fn enqueue(
        &mut self,
        mut entry: Entry,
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
            (Overflow::DropHead, _) | (Overflow::Refuse, Admission::Promised) => {}
            _ if self.has_room_for(1, body_bytes.into(), rules) => {}
            (Overflow::Refuse, _) => return Arrival::Refused,
            (Overflow::RefuseAndDeadLetter, _) => {
                if entry.place.stored.is_none() && self.departure_bytes() > cx.allowance(true) {
                    return Arrival::Unlogged;
                }
                self.bury(entry.lend(), Death::Overflowed, cx);
                return Arrival::DeadLettered;
            }
        }
        entry.place.position = self.backlog.line(entry.place.level).next_position();
        if self.backlog.ready().count == 0 {
            match self.consumers.offer(entry, cx.wakeups) {
                Ok(()) => return Arrival::Taken,
                Err(refused) => entry = refused,
            }
        }
        if !self.backlog.push(entry, self.allowance(cx).saturating_sub(self.departure_bytes())) {
            return Arrival::Unlogged;
        }
        self.dispatch(cx);
        Arrival::Taken
    }

    /// A fetcher that is told to wait gets a `Finished` letter when it may try again.
    pub(super) fn fetch(&mut self, fetcher: &Arc<Mailbox>, cx: &mut Context<'_>) -> Fetch {
        self.note_use(cx.now());
        self.weed(cx);
        match self.backlog.pop_loaded() {
            Some(entry) => {
                self.weed(cx);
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

    pub(super) fn pass_time(&mut self, cx: &mut Context<'_>) {
        self.backlog.end_rests(cx.now());
        if let Some(departures) = &mut self.departures {
            departures.pass_time(cx.now(), cx.queue.spec.outlives_restart());
        }
        self.dispatch(cx);
    }

    /// From when on the queue has gone unused for too long. Its dead letters get to leave first.
    pub(super) fn end_of_lease(&self, queue: &Queue) -> UnixMillis {
        if self.is_doomed() && !self.is_shedding(queue) {
            return UnixMillis(0);
        }
        let is_busy =
            || self.consumers.len() > 0 || self.departures.is_some() || self.is_shedding(queue);
        let lease = queue.rules.expires_ms.filter(|_| !is_busy());
        lease.map_or(UnixMillis::NEVER, |lease| self.last_used.after(lease))
    }

    /// Whether it has dead letters, or may have some in a tail, that nothing keeps from leaving.
    fn is_shedding(&self, queue: &Queue) -> bool {
        queue.forwards()
            && match &self.departures {
                Some(departures) => !departures.is_paused(),
                None => {
                    self.must_drop_head(&queue.rules)
                        || self.backlog.lines().any(|(_, line)| line.first_expiry().is_none())
                }
            }
    }

    /// Returns true if the client is to wait for a `Finished` letter.
    pub(super) fn await_letters(&mut self, client: &Arc<Mailbox>, cx: &mut Context<'_>) -> bool {
        self.dispatch(cx);
        let must_wait = self.is_shedding(cx.queue);
        if must_wait {
            self.farewell.get_or_insert_default().clients.push(Arc::clone(client));
        }
        must_wait
    }

    /// Returns true if the queue's end must wait for its dead letters, and will then come by itself.
    pub(super) fn defer_end(&mut self, queue: &Queue) -> bool {
        let must_wait = self.consumers.len() == 0 && self.is_shedding(queue);
        if must_wait {
            self.farewell.get_or_insert_default().is_doomed = true;
        }
        must_wait
    }

    pub(super) fn is_doomed(&self) -> bool {
        self.farewell.as_ref().is_some_and(|farewell| farewell.is_doomed)
    }

    pub(super) fn end_waits(&mut self, cx: &mut Context<'_>) {
        if self.farewell.is_some() && !self.is_shedding(cx.queue) {
            let clients = self.farewell.iter_mut().flat_map(|farewell| farewell.clients.drain(..));
            clients.for_each(|client| client.post(Letter::Finished, cx.wakeups));
            self.farewell.take_if(|farewell| !farewell.is_doomed);
        }
    }

    pub(super) fn next_alarm(&self, queue: &Queue) -> UnixMillis {
        let expiries = self.backlog.lines().filter_map(|(_, line)| line.first_expiry());
        (expiries.chain(self.departures.as_ref().map(|it| it.next_alarm())))
            .fold(self.backlog.end_of_first_rest().min(self.end_of_lease(queue)), UnixMillis::min)
    }

    /// Returns whether the caller must see to it that a courier comes.
    pub(super) fn claim_departures(&mut self, queue: &Queue) -> bool {
        self.departures.as_mut().is_some_and(|it| it.claim(queue.forwards()))
    }

    pub(super) fn take_departures(&mut self, queue: &Queue) -> VecDeque<Lent> {
        self.departures.as_mut().map(|it| it.take(queue.forwards())).unwrap_or_default()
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

    /// The next load of a line starts while its head still has messages, so that nobody waits.
    pub(super) fn start_loads(&mut self, cx: &Context<'_>) -> Vec<Wanted> {
        let (rules, mut loads) = (cx.rules(), vec![]);
        let bytes_max = (self.allowance(cx) / 2).clamp(LOAD_BYTES_MIN, LOAD_BYTES_MAX);
        let may_weed = !self.departures.as_ref().is_some_and(|it| it.is_crowded());
        let is_first_needed = self.is_read() || (may_weed && self.must_drop_head(rules));
        let first_level = self.backlog.first_level();
        for (level, line) in self.backlog.lines().filter(|(_, line)| !line.is_loading) {
            let is_needed = (is_first_needed && level == first_level)
                || (may_weed && line.first_expiry().is_none());
            if is_needed && let Some((part, sequences)) = line.wanted(bytes_max) {
                loads.push(Wanted { sequences, bytes_max, purpose: Purpose::Line(level, part) });
            }
        }
        for load in &loads {
            if let Purpose::Line(level, _) = load.purpose {
                self.backlog.line(level).is_loading = true;
            }
        }
        if let Some(departures) = self.departures.as_mut().filter(|_| cx.queue.forwards())
            && let Some(sequences) = departures.start_load(LOAD_BYTES_MAX)
        {
            let (bytes_max, purpose) = (2 * LOAD_BYTES_MAX, Purpose::Departures);
            loads.push(Wanted { sequences, bytes_max, purpose });
        }
        loads
    }

    /// Returns how many of the messages were damaged.
    pub(super) fn fill_line(
        &mut self,
        level: u8,
        part: Part,
        loaded: Vec<Loaded>,
        cx: &mut Context<'_>,
    ) -> usize {
        let damaged = self.backlog.fill(level, part, loaded, cx.queue);
        self.dispatch(cx);
        if !self.is_read() && self.backlog.line(level).head_bytes() > self.allowance(cx) {
            self.backlog.line(level).lighten();
        }
        self.fetchers.drain(..).for_each(|fetcher| fetcher.post(Letter::Finished, cx.wakeups));
        damaged
    }

    pub(super) fn fill_departures(&mut self, loaded: Vec<Loaded>) -> usize {
        let damaged = self.departures().fill(loaded);
        self.departures.take_if(|departures| departures.is_idle());
        damaged
    }

    /// Cancels the consumers, and returns the backlog.
    pub(super) fn close(&mut self, cx: &mut Context<'_>) -> Backlog {
        self.consumers.cancel_all(cx.wakeups);
        self.departures = None;
        let backlog = self.backlog.take();
        self.end_waits(cx);
        backlog
    }

    #[inline]
    pub(super) fn dispatch(&mut self, cx: &mut Context<'_>) {
        self.weed(cx);
        while self.consumers.any_ready()
            && let Some(entry) = self.backlog.pop_loaded()
        {
            if let Err(entry) = self.consumers.offer(entry, cx.wakeups) {
                self.backlog.put_back(entry.lend());
            }
            self.weed(cx);
        }
    }

    /// Takes out what has expired, and what is past the limits.
    #[inline]
    fn weed(&mut self, cx: &Context<'_>) {
        let rules = cx.rules();
        loop {
            if self.backlog.needs_care()
                && let Some(entry) = self.backlog.pop_expired(cx.now())
            {
                self.bury(entry, Death::Expired, cx);
            } else if self.must_drop_head(rules)
                // As on RabbitMQ, a quorum queue first gives its consumers what they can take.
                && !(rules.kind == QueueKind::Quorum && self.consumers.any_ready())
                && let Some(entry) = self.backlog.pop(self.backlog.first_level())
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

    fn bury(&mut self, mut entry: Lent, death: Death, cx: &Context<'_>) {
        entry.place.death = Some(death);
        // After a restart, nothing else would tell it from the messages that are to stay.
        if death == Death::Overflowed && cx.queue.forwards() {
            entry.place.set_aside(UnixMillis(0), Some(death)).inspect(|&note| cx.note(note));
        }
        if cx.queue.forwards() || entry.place.stored.is_some() {
            self.departures().push(entry, cx.allowance(true));
        }
    }

    fn departures(&mut self) -> &mut Departures {
        self.departures.get_or_insert_default()
    }

    fn is_read(&self) -> bool {
        self.consumers.len() > 0 || !self.fetchers.is_empty()
    }

    #[inline]
    fn allowance(&self, cx: &Context<'_>) -> usize {
        cx.allowance(self.consumers.len() > 0)
    }
}
