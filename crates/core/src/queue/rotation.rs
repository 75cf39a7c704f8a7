//! Whose turn it is among a queue's consumers.

use std::collections::VecDeque;

use slab::Slab;

use super::consumers::{Consumer, Readiness, Slot};
use super::{Context, Entry};
use crate::compact::{Blank, Seldom};
use crate::mailbox::Wakeups;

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
