//! Acknowledging, rejecting and requeuing deliveries.

use std::mem;
use std::sync::Arc;

use slab::Slab;

use super::State;
use super::lane::{Lane, Subscription, Unsettled};
use crate::mailbox::ConsumerKey;
use crate::queue::{Entry, Queue};
use crate::storage::{Addition, MessageLog, Record, Sequence};
use crate::{Answer, Error, LaneId, Outcome, QueueId, Selection, Settle};

/// What queues and the log are still to be told, so that a batch of acks locks each queue once.
#[derive(Default)]
pub(super) struct Settlements {
    touched: Vec<(QueueId, ConsumerKey)>,
    removed: Vec<(QueueId, Sequence)>,
}

impl Settlements {
    #[inline]
    pub(super) fn add(
        &mut self,
        subscriptions: &mut Slab<Subscription>,
        delivery: Unsettled,
        outcome: Outcome,
    ) {
        let subscription = &mut subscriptions[delivery.subscription];
        if subscription.settled == 0 {
            self.touch(delivery.subscription, subscription);
        }
        subscription.unsettled -= 1;
        subscription.settled += 1;
        let mut entry = delivery.entry;
        match outcome {
            Outcome::Accept | Outcome::Reject => self.forget(&subscription.queue, &entry),
            Outcome::Requeue => {
                entry.redelivered = true;
                subscription.returning.push(entry);
            }
        }
    }

    /// Has the next flush look at a subscription.
    pub(super) fn touch(&mut self, key: ConsumerKey, subscription: &Subscription) {
        self.touched.push((subscription.queue.spec.id, key));
    }

    /// Notes that an entry has left its queue for good.
    #[inline]
    pub(super) fn forget(&mut self, queue: &Queue, entry: &Entry) {
        if let Some(sequence) = entry.stored {
            self.removed.push((queue.spec.id, sequence));
        }
    }

    /// Writes the removals so far and `added` as one record, unless it would be empty.
    pub(super) fn record_with(
        &mut self,
        added: &[Addition<'_>],
        log: &dyn MessageLog,
    ) -> Option<Sequence> {
        let removed = &mem::take(&mut self.removed);
        (!added.is_empty() || !removed.is_empty()).then(|| log.append(&Record { added, removed }))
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
                None => self.settlements.add(&mut self.subscriptions, delivery, settle.outcome),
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

    pub(super) fn flush_settlements(&mut self) {
        self.settlements.record_with(&[], &*self.broker.log);
        let mut touched = mem::take(&mut self.settlements.touched);
        touched.sort_unstable();
        touched.dedup();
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
            queue.lock().settle(returns, &mut self.wakeups);
        }
    }
}
