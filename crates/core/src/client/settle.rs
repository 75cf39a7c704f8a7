//! Acknowledging, rejecting and requeuing deliveries.

use std::mem;
use std::sync::Arc;

use slab::Slab;

use super::State;
use super::journal::Journal;
use super::lane::{Lane, Subscription, Unsettled};
use crate::mailbox::ConsumerKey;
use crate::queue::Lent;
use crate::{Answer, Error, LaneId, Outcome, QueueId, Selection, Settle};

/// What queues are still to be told, so that a batch of acks locks each queue once.
#[derive(Default)]
pub(super) struct Settlements {
    touched: Vec<(QueueId, ConsumerKey)>,
    /// The footprint of the client's unsettled deliveries.
    pub(super) unsettled_bytes: usize,
}

impl Settlements {
    #[inline]
    pub(super) fn add(
        &mut self,
        subscriptions: &mut Slab<Subscription>,
        journal: &mut Journal,
        Unsettled { subscription: key, mut entry }: Unsettled,
        outcome: Outcome,
    ) {
        let subscription = &mut subscriptions[key];
        if subscription.settled == 0 {
            self.touch(key, subscription);
        }
        subscription.unsettled -= 1;
        subscription.settled += 1;
        self.unsettled_bytes -= entry.footprint();
        let queue = &subscription.queue.spec;
        match outcome {
            Outcome::Accept | Outcome::Reject => journal.note_removed(queue.id, entry.stored),
            Outcome::Requeue => {
                journal.note_returned(queue.id, entry.stored.filter(|_| queue.outlives_restart()));
                entry.returns = entry.returns.saturating_add(1);
                entry.redelivered = true;
                subscription.returning.push(entry);
            }
        }
    }

    /// Has the next flush look at a subscription.
    pub(super) fn touch(&mut self, key: ConsumerKey, subscription: &Subscription) {
        self.touched.push((subscription.queue.spec.id, key));
    }
}

impl State {
    #[inline]
    pub(super) fn settle(&mut self, lane: LaneId, settle: &Settle) -> Result<Answer, Error> {
        let Lane { unsettled, transactions, .. } = &mut **self.lanes.entry(lane).or_default();
        let owner_of =
            |tag| unsettled.get(&tag).map(|it| it.subscription).ok_or(Error::UnknownTag(tag));
        let (tags, owner) = match settle.deliveries {
            Selection::One(tag) => (tag..=tag, Some(owner_of(tag)?)),
            Selection::UpTo(tag) => owner_of(tag).map(|_| (0..=tag, None))?,
            Selection::ConsumerUpTo(tag) => {
                let owner = owner_of(tag)?;
                let lowest = mem::replace(&mut self.subscriptions[owner].lowest_tag, tag);
                (lowest..=tag, Some(owner))
            }
            Selection::All => (0..=u64::MAX, None),
        };
        let is_selected =
            |_: &u64, it: &mut Unsettled| owner.is_none_or(|key| key == it.subscription);
        for (tag, delivery) in unsettled.extract_if(tags, is_selected) {
            match settle.transaction {
                None => {
                    let (subscriptions, journal) = (&mut self.subscriptions, &mut self.journal);
                    self.settlements.add(subscriptions, journal, delivery, settle.outcome);
                }
                Some(id) => {
                    let held = (tag, delivery, settle.outcome);
                    transactions.entry(id).or_default().settlements.push(held);
                }
            }
        }
        if settle.outcome == Outcome::Requeue {
            // Now, or a publish later in the batch could overtake it.
            self.flush_settlements();
        }
        Ok(Answer::Done)
    }

    /// Lets the queue keep no more of what comes back in memory than of what arrives.
    fn spill_returning(&mut self, key: ConsumerKey) {
        let Subscription { queue, returning, slot, .. } = &mut self.subscriptions[key];
        // Such a queue most likely ends with the consumer.
        if slot.is_none() && (queue.spec.auto_delete || queue.spec.owner.is_some()) {
            return;
        }
        let bytes: usize = returning.iter().map(Lent::footprint).sum();
        if bytes > 0 && bytes > self.broker.pressure().head_allowance(slot.is_some()) {
            returning.iter_mut().for_each(|entry| _ = self.journal.spill(queue, entry));
        }
    }

    pub(super) fn flush_settlements(&mut self) {
        self.journal.flush();
        let mut touched = mem::take(&mut self.settlements.touched);
        touched.sort_unstable();
        touched.dedup();
        touched.iter().for_each(|&(_, key)| self.spill_returning(key));
        // A queue gets back all its entries at once, or it could pass them on out of order.
        for of_one_queue in touched.chunk_by(|a, b| a.0 == b.0) {
            let queue = Arc::clone(&self.subscriptions[of_one_queue[0].1].queue);
            let returns = of_one_queue.iter().map(|&(_, key)| {
                let subscription = &mut self.subscriptions[key];
                let settled = mem::take(&mut subscription.settled);
                subscription.shared_prefetch.iter().for_each(|shared| shared.release(settled));
                let credit = subscription.slot.map(|slot| (slot, settled));
                let returning = mem::take(&mut subscription.returning);
                if credit.is_none() && subscription.unsettled == 0 {
                    self.subscriptions.remove(key);
                }
                (returning, credit)
            });
            let refused = queue.lock().settle(returns, &mut self.wakeups);
            refused.into_iter().for_each(|it| self.journal.note_removed(queue.spec.id, Some(it)));
        }
        self.journal.flush();
    }
}
