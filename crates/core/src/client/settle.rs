//! Acknowledging, rejecting and requeuing deliveries.

use std::sync::Arc;
use std::{mem, slice};

use slab::Slab;
use smallvec::SmallVec;
use thin_vec::ThinVec;

use super::State;
use super::lane::{Lane, Subscription, Unsettled};
use crate::courier::Journal;
use crate::mailbox::ConsumerKey;
use crate::queue::{Fate, Lent, Queue};
use crate::undelivered::Case;
use crate::{
    Answer, Death, Error, LaneId, Mishap, Outcome, QueueId, Selection, Settle, UnixMillis,
};

/// What queues are still to be told, so that a batch of acks locks each queue once.
#[derive(Default)]
pub(super) struct Settlements {
    touched: ThinVec<(QueueId, ConsumerKey)>,
    /// The footprint of the client's unsettled deliveries.
    pub(super) unsettled_bytes: usize,
}

impl Settlements {
    #[inline]
    pub(super) fn add(
        &mut self,
        subscriptions: &mut Slab<Subscription>,
        journal: &mut Journal,
        delivery: Unsettled,
        outcome: Outcome,
    ) {
        let key = delivery.subscription;
        let (mut entry, subscription) =
            (self.take(subscriptions, delivery), &mut subscriptions[key]);
        subscription.acknowledged += u32::from(outcome == Outcome::Accept);
        if let Some(foreign) = &mut subscription.foreign {
            return foreign.settle(&entry.place, outcome);
        }
        match decide(&subscription.queue, &mut entry, outcome, journal) {
            Some(fate) => subscription.returning.push((entry, fate)),
            None => journal.note_removed(&subscription.queue, &entry.place),
        }
    }

    /// Gives back a delivery's credit, and leaves its fate to the caller.
    #[inline]
    pub(super) fn take(
        &mut self,
        subscriptions: &mut Slab<Subscription>,
        Unsettled { subscription: key, entry, .. }: Unsettled,
    ) -> Lent {
        let subscription = &mut subscriptions[key];
        if subscription.settled == 0 {
            self.touch(key, subscription);
        }
        subscription.unsettled -= 1;
        subscription.settled += 1;
        self.unsettled_bytes -= entry.footprint();
        entry
    }

    /// Has the next flush look at a subscription.
    pub(super) fn touch(&mut self, key: ConsumerKey, subscription: &Subscription) {
        self.touched.push((subscription.queue.spec.id, key));
    }
}

/// What becomes of a settled delivery, unless that is the end of it.
#[inline]
fn decide(
    queue: &Queue,
    Lent { message, place }: &mut Lent,
    outcome: Outcome,
    journal: &mut Journal,
) -> Option<Fate> {
    let death = match outcome {
        Outcome::Accept => return None,
        Outcome::Unseen => return Some(Fate::Requeue),
        Outcome::Reject => Death::Rejected,
        Outcome::Requeue | Outcome::Release => {
            let (rules, has_failed) = (queue.rules(), outcome == Outcome::Requeue);
            place.returns.count(has_failed);
            place.redelivered = true;
            journal.note_returned(queue, place, has_failed);
            if rules.delivery_limit.is_none_or(|limit| u64::from(place.returns.all) <= limit) {
                let Some(rest) = rules.rest_ms(has_failed, place.returns.failed) else {
                    return Some(Fate::Requeue);
                };
                let until = queue.now().after(rest);
                place.set_aside(until, None).inspect(|&note| journal.note(queue, note));
                return Some(Fate::Rest(until));
            }
            Death::DeliveryLimit
        }
    };
    if !queue.rules().forwards() {
        if !queue.is_stream() {
            queue.note_mishaps([Case::of(Mishap::Died(death), message.as_deref())]);
        }
        return None;
    }
    place.set_aside(UnixMillis(0), Some(death)).inspect(|&note| journal.note(queue, note));
    Some(Fate::Die(death))
}

impl State {
    #[inline]
    pub(super) fn settle(&mut self, lane: LaneId, settle: &Settle) -> Result<Answer, Error> {
        let lane = self.lanes.get_or_insert_with(lane, Box::default);
        let Lane { unsettled, transactions, .. } = &mut **lane;
        let owner_of =
            |tag| unsettled.get(tag).map(|it| it.subscription).ok_or(Error::UnknownTag(tag));
        let several;
        let tags = match settle.deliveries {
            Selection::One(ref tag) => slice::from_ref(tag),
            Selection::UpTo(tag) => {
                owner_of(tag)?;
                several = unsettled.tags(0..=tag);
                &several
            }
            Selection::ConsumerUpTo(tag) => {
                let owner = owner_of(tag)?;
                let lowest = mem::replace(&mut self.subscriptions[owner].lowest_tag, tag);
                let tags = unsettled.tags(lowest..=tag).into_iter();
                let is_own =
                    |tag: &u64| unsettled.get(*tag).is_some_and(|it| it.subscription == owner);
                several = tags.filter(is_own).collect();
                &several
            }
            Selection::All => {
                several = unsettled.tags(0..=u64::MAX);
                &several
            }
        };
        for &tag in tags {
            let Some(delivery) = unsettled.remove(tag) else { return Err(Error::UnknownTag(tag)) };
            match settle.transaction {
                None => {
                    let (subscriptions, journal) =
                        (&mut self.subscriptions, &mut self.courier.journal);
                    self.settlements.add(subscriptions, journal, delivery, settle.outcome);
                }
                Some(id) => {
                    let held = (tag, delivery, settle.outcome);
                    transactions.entry(id).or_default().settlements.push(held);
                }
            }
        }
        lane.show_counts();
        if matches!(settle.outcome, Outcome::Requeue | Outcome::Release) {
            // Now, or a publish later in the batch could overtake it.
            self.flush_settlements();
        }
        Ok(Answer::Done)
    }

    /// Lets the queue keep no more of what comes back in memory than of what arrives.
    fn spill_returning(&mut self, key: ConsumerKey) {
        let Subscription { queue, returning, slot, .. } = &mut self.subscriptions[key];
        let bytes: usize = returning.iter().map(|(entry, _)| entry.footprint()).sum();
        if bytes > 0 && !queue.has_memory_for(bytes, slot.is_some()) {
            returning
                .iter_mut()
                .for_each(|(entry, _)| _ = self.courier.journal.spill(queue, entry));
        }
    }

    pub(super) fn flush_settlements(&mut self) {
        self.courier.journal.flush();
        let mut touched = mem::take(&mut self.settlements.touched);
        touched.sort_unstable();
        touched.dedup();
        touched.iter().for_each(|&(_, key)| self.spill_returning(key));
        // A queue gets back all its entries at once, or it could pass them on out of order.
        for of_one_queue in touched.chunk_by(|a, b| a.0 == b.0) {
            let queue = Arc::clone(&self.subscriptions[of_one_queue[0].1].queue);
            let (mut returns, mut credits) = (vec![], SmallVec::<[_; 2]>::new());
            let mut counts = (0, 0);
            for &(_, key) in of_one_queue {
                let subscription = &mut self.subscriptions[key];
                let settled = mem::take(&mut subscription.settled);
                counts.0 += u64::from(settled);
                counts.1 += u64::from(mem::take(&mut subscription.acknowledged));
                subscription.shared_prefetch.iter().for_each(|shared| shared.release(settled));
                credits.extend(subscription.slot.map(|slot| (slot, settled)));
                returns.extend(mem::take(&mut subscription.returning));
                self.travels.iter_mut().for_each(|it| it.pass_on_settlements(subscription));
                if subscription.slot.is_none() && subscription.unsettled == 0 {
                    self.subscriptions.remove(key);
                }
            }
            self.traffic.acknowledged += counts.1;
            if !self.courier.is_here(&queue) {
                continue;
            }
            for (entry, _) in queue.settle(returns, &credits, counts, &mut self.courier.fallout) {
                self.courier.journal.note_removed(&queue, &entry.place);
            }
        }
        self.courier.journal.flush();
        self.send_chores();
    }
}
