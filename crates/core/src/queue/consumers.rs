//! A queue's consumers, and their credit.

use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use slab::Slab;

use super::{Context, Entry};
use crate::compact::{Blank, Seldom};
use crate::mailbox::{ConsumerKey, Letter, Mailbox, Wakeups};
use crate::profile::Profile;
use crate::{AckMode, Assurance, Consume, ConsumerView, LaneId, Name, Table};

/// Names a consumer within its queue.
pub(crate) type Slot = usize;
/// How many more unsettled deliveries a consumer may have.
pub(crate) type Credit = (Slot, u32);

/// A limit on unsettled deliveries that consumers of different queues share.
#[derive(Debug, Default)]
pub(crate) struct SharedPrefetch {
    /// 0 for no limit.
    limit: AtomicU32,
    used: AtomicU32,
    /// What operators see of the lane that it is for.
    pub(crate) unsettled: AtomicU32,
    pub(crate) unconfirmed: AtomicU32,
    pub(crate) consumers: AtomicU32,
}

impl SharedPrefetch {
    /// The limit that allows nothing.
    pub(crate) const SHUT: u32 = u32::MAX;

    pub(crate) fn limit(&self) -> u32 {
        self.limit.load(Relaxed)
    }

    pub(crate) fn set_limit(&self, limit: u32) {
        self.limit.store(limit, Relaxed);
    }

    pub(crate) fn has_room(&self) -> bool {
        self.allows(self.used.load(Relaxed))
    }

    fn room(&self) -> u32 {
        match self.limit() {
            0 => u32::MAX,
            Self::SHUT => 0,
            limit => limit.saturating_sub(self.used.load(Relaxed)),
        }
    }

    pub(crate) fn release(&self, count: u32) {
        self.used.fetch_sub(count, Relaxed);
    }

    /// Takes credit whether or not there is any.
    pub(crate) fn overdraw(&self) {
        self.used.fetch_add(1, Relaxed);
    }

    #[inline]
    pub(crate) fn acquire(&self) -> bool {
        self.used.fetch_update(Relaxed, Relaxed, |used| self.allows(used).then(|| used + 1)).is_ok()
    }

    fn allows(&self, used: u32) -> bool {
        let limit = self.limit.load(Relaxed);
        limit == 0 || (used < limit && limit != Self::SHUT)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Readiness {
    InRotation,
    /// Until it settles a delivery.
    OutOfPrefetch,
    /// Until its client resumes it.
    Stalled,
    /// Until the queue's single active consumer has gone.
    Standby,
    /// Removed, but still in the rotation, where finding it would take a search.
    Gone,
}

#[derive(Debug)]
pub(crate) struct Consumer {
    mailbox: Arc<Mailbox>,
    key: ConsumerKey,
    acks: AckMode,
    exclusive: bool,
    priority: i64,
    prefetch_left: u32,
    shared_prefetch: Arc<SharedPrefetch>,
    readiness: Readiness,
    /// These five are only ever shown.
    lane: LaneId,
    label: Name,
    prefetch: u32,
    timeout_ms: Option<NonZeroU64>,
    arguments: Table,
}

impl Consumer {
    pub(crate) fn new(
        (lane, consume): (LaneId, &Consume),
        (priority, timeout_ms): (i64, Option<u64>),
        mailbox: Arc<Mailbox>,
        key: ConsumerKey,
        shared_prefetch: Arc<SharedPrefetch>,
    ) -> Self {
        let prefetch_left = if consume.prefetch == 0 { u32::MAX } else { consume.prefetch };
        let (acks, exclusive, readiness) = (consume.acks, consume.exclusive, Readiness::InRotation);
        let (label, prefetch, arguments) =
            (consume.label.clone(), consume.prefetch, consume.arguments.clone());
        Self {
            mailbox,
            key,
            acks,
            exclusive,
            priority,
            prefetch_left,
            shared_prefetch,
            readiness,
            lane,
            label,
            prefetch,
            timeout_ms: timeout_ms.and_then(NonZeroU64::new),
            arguments,
        }
    }

    pub(super) fn view(&self, vhost: &Name, queue: &Name) -> ConsumerView {
        let Profile { id, arrival, card, .. } = &self.mailbox.profile;
        ConsumerView {
            vhost: vhost.clone(),
            queue: queue.clone(),
            connection: *id,
            arrival: arrival.clone(),
            user: card.lock().user.clone(),
            lane: self.lane,
            label: self.label.clone(),
            needs_acks: self.acks != AckMode::Never,
            is_exclusive: self.exclusive,
            is_active: self.readiness != Readiness::Standby,
            prefetch: self.prefetch,
            timeout_ms: self.timeout_ms.map(u64::from),
            arguments: self.arguments.clone(),
        }
    }

    pub(super) fn is_ready(&self) -> bool {
        self.readiness == Readiness::InRotation
    }

    /// Returns whether that is what it was waiting for.
    pub(super) fn add_credit(&mut self, count: u32) -> bool {
        self.prefetch_left += count;
        self.wake_from(Readiness::OutOfPrefetch)
    }

    /// Returns whether it was stalled.
    pub(super) fn resume(&mut self) -> bool {
        self.wake_from(Readiness::Stalled)
    }

    pub(super) fn cancel(&self, wakeups: &mut Wakeups) {
        if self.readiness != Readiness::Gone {
            self.mailbox.post(Letter::QueueDeleted(self.key), wakeups);
        }
    }

    fn wake_from(&mut self, readiness: Readiness) -> bool {
        let is_woken = self.readiness == readiness;
        if is_woken {
            self.readiness = Readiness::InRotation;
        }
        is_woken
    }

    /// Takes the entry, and then `more`. Gives back the first for which the consumer lacks the
    /// credit, and notes which credit.
    #[inline]
    pub(super) fn offer(
        &mut self,
        mut entry: Entry,
        mut more: impl FnMut() -> Option<Entry>,
        cx: &mut Context<'_>,
    ) -> Result<(), Entry> {
        let mut mailbox = self.mailbox.open(cx.wakeups);
        loop {
            let needs_ack = match self.acks {
                AckMode::Never => false,
                AckMode::Always => true,
                AckMode::WhereAssured => {
                    let asked = entry.place.marks.assurance().min(entry.message.assurance());
                    asked > Assurance::AtMostOnce
                }
            };
            if needs_ack && self.prefetch_left == 0 {
                self.readiness = Readiness::OutOfPrefetch;
                return Err(entry);
            }
            if !mailbox.has_room() || (needs_ack && !self.shared_prefetch.acquire()) {
                self.readiness = Readiness::Stalled;
                mailbox.post(Letter::Stalled(self.key));
                return Err(entry);
            }
            self.prefetch_left -= u32::from(needs_ack);
            cx.counts.note_delivered(needs_ack, entry.place.redelivered);
            mailbox.deliver(self.key, entry, needs_ack);
            let Some(next) = more() else { return Ok(()) };
            entry = next;
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Consumers {
    all: Slab<Consumer>,
    /// Those that may have credit, the next to be served first. Busy consumers are not in it, so
    /// their number adds nothing to the cost of a delivery. Higher priorities come first.
    rotation: VecDeque<Slot>,
    /// In the order in which they take over.
    standby: Seldom<VecDeque<Slot>>,
    gone: usize,
    has_exclusive: bool,
}

impl Blank for Consumers {
    const BLANK: &Self = &Self {
        all: Slab::new(),
        rotation: VecDeque::new(),
        standby: Seldom::BLANK,
        gone: 0,
        has_exclusive: false,
    };
}

impl Consumers {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.all.len() - self.gone
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Consumer> {
        self.all.iter().map(|(_, it)| it).filter(|it| it.readiness != Readiness::Gone)
    }

    #[inline]
    pub(super) fn any_ready(&self) -> bool {
        !self.rotation.is_empty()
    }

    /// Leaves out those of a negative priority, as the links of other brokers have.
    pub(super) fn room(&self) -> u32 {
        let ready = self.rotation.iter().map(|&slot| &self.all[slot]);
        let own = ready.filter(|it| it.is_ready() && it.priority >= 0);
        own.map(|it| it.prefetch_left.min(it.shared_prefetch.room())).fold(0, u32::saturating_add)
    }

    /// `None` if it would share the queue with, or as, an exclusive consumer.
    pub(super) fn add(&mut self, mut consumer: Consumer, is_single_active: bool) -> Option<Slot> {
        if is_single_active && consumer.exclusive {
            return None;
        }
        if self.all.is_empty() {
            // Most queues never have a second consumer.
            self.all.reserve_exact(1);
            self.rotation.reserve_exact(1);
        } else if consumer.exclusive || self.has_exclusive {
            return None;
        }
        self.has_exclusive = consumer.exclusive;
        let stands_by = is_single_active && self.len() > 0;
        if stands_by {
            consumer.readiness = Readiness::Standby;
        }
        let slot = self.all.insert(consumer);
        line_up(if stands_by { &mut self.standby } else { &mut self.rotation }, slot, &self.all);
        Some(slot)
    }

    pub(super) fn remove(&mut self, slot: Slot) {
        match self.all.get_mut(slot) {
            Some(consumer) if consumer.readiness == Readiness::InRotation => {
                consumer.readiness = Readiness::Gone;
                self.gone += 1;
            }
            Some(consumer) if consumer.readiness == Readiness::Standby => {
                self.standby.retain(|&other| other != slot);
                self.all.remove(slot);
            }
            _ => drop(self.all.try_remove(slot)),
        }
        if self.len() == 0 {
            *self = Self::default();
        } else if self.gone > self.len() {
            let mut rotation = std::mem::take(&mut self.rotation);
            rotation.retain(|&slot| !self.sweep(slot));
            self.rotation = rotation;
        }
    }

    /// Lets the first that stands by take over, if the active one has gone.
    #[inline]
    pub(super) fn activate_standby(&mut self) {
        if self.standby.len() == self.len()
            && let Some(slot) = self.standby.existing().and_then(VecDeque::pop_front)
        {
            self.wake(slot, |consumer| consumer.wake_from(Readiness::Standby));
        }
    }

    pub(super) fn cancel_all(&mut self, wakeups: &mut Wakeups) {
        std::mem::take(self).all.iter().for_each(|(_, consumer)| consumer.cancel(wakeups));
    }

    pub(super) fn add_credit(&mut self, slot: Slot, count: u32) {
        self.wake(slot, |consumer| consumer.add_credit(count));
    }

    pub(super) fn resume(&mut self, slot: Slot) {
        self.wake(slot, Consumer::resume);
    }

    /// Hands the entry to the next consumer that has credit, and `more` after it if no other has.
    /// Gives back an entry that none takes. `more` runs under a mailbox's lock.
    #[inline]
    pub(super) fn offer(
        &mut self,
        mut entry: Entry,
        mut more: impl FnMut() -> Option<Entry>,
        cx: &mut Context<'_>,
    ) -> Result<(), Entry> {
        while let Some(slot) = self.rotation.pop_front() {
            if self.sweep(slot) {
                continue;
            }
            let is_alone = self.rotation.is_empty();
            match self.all[slot].offer(entry, || is_alone.then(&mut more)?, cx) {
                Ok(()) => {
                    line_up(&mut self.rotation, slot, &self.all);
                    return Ok(());
                }
                Err(refused) => entry = refused,
            }
        }
        Err(entry)
    }

    /// Frees the slot of a consumer that is gone, and says whether it was.
    #[inline]
    fn sweep(&mut self, slot: Slot) -> bool {
        let is_gone = self.all[slot].readiness == Readiness::Gone;
        if is_gone {
            self.all.remove(slot);
            self.gone -= 1;
        }
        is_gone
    }

    fn wake(&mut self, slot: Slot, wake: impl FnOnce(&mut Consumer) -> bool) {
        if self.all.get_mut(slot).is_some_and(wake) {
            line_up(&mut self.rotation, slot, &self.all);
        }
    }
}

/// Puts a consumer behind all those of its priority or a higher one.
#[inline]
fn line_up(line: &mut VecDeque<Slot>, slot: Slot, all: &Slab<Consumer>) {
    let is_ahead = |other: &Slot| all[*other].priority >= all[slot].priority;
    if line.back().is_none_or(is_ahead) {
        line.push_back(slot);
    } else {
        line.insert(line.partition_point(is_ahead), slot);
    }
}
