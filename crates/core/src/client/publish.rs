//! Putting messages into queues, one at a time or as a transaction.

use std::sync::Arc;

use smallvec::SmallVec;

use super::State;
use super::lane::{RoutedMessage, Transaction};
use crate::queue::{Arrival, Queue};
use crate::storage::{Placement, Record, Sequence};
use crate::topology::{Target, Topology};
use crate::{Answer, Error, LaneId, Marks, Message, Publish, TransactionId, Verdict};

type Placements = SmallVec<[Placement; 2]>;

impl State {
    /// `targets` is scratch space that a batch shares.
    #[inline]
    pub(super) fn publish<'t>(
        &mut self,
        lane: LaneId,
        publish: Publish,
        topology: &'t Topology,
        targets: &mut Vec<Target<'t>>,
    ) -> Result<Answer, Error> {
        let Publish { message, mandatory, claimed_user, transaction } = publish;
        self.broker.limits().check_message(&message)?;
        if let Some(claimed) = claimed_user
            && self.user.as_deref() != Some(&claimed)
        {
            let actual = self.user.clone().unwrap_or_default();
            return Err(Error::WrongUserId { claimed, actual });
        }
        self.work += topology.route(&message, self.id, targets)?;

        if let Some(transaction) = transaction {
            let targets = targets.iter().map(|it| (Arc::clone(it.queue), it.marks.clone()));
            let routed = RoutedMessage { message, mandatory, targets: targets.collect() };
            return self.add_to_transaction(lane, transaction, routed);
        }
        let targets = targets.iter().map(|target| (target.queue, &target.marks));
        let lasts = |queue: &Queue| message.persistent && queue.spec.outlives_restart();
        let lasting = targets.clone().filter(|(queue, _)| lasts(queue));
        let stored = if message.persistent { self.log(&message, lasting) } else { None };
        let stored_for = |queue: &Queue| stored.filter(|_| lasts(queue));
        let is_routed = self.enqueue(&message, targets, stored_for);
        Ok(Answer::Published(match (is_routed, mandatory) {
            (true, _) => Verdict::Routed,
            (false, true) => Verdict::Returned(message),
            (false, false) => Verdict::Unroutable,
        }))
    }

    /// Logs the whole transaction at once, so that it is all or nothing.
    pub(super) fn commit(&mut self, lane: LaneId, id: TransactionId) -> Answer {
        let Transaction { publishes, settlements, .. } = self.take_transaction(lane, id);
        for (_, delivery, outcome) in settlements {
            self.settlements.add(&mut self.subscriptions, &mut self.journal, delivery, outcome);
        }
        // If one message is logged then all are, or a queue's tail would have them out of order.
        let is_logged = publishes.iter().any(|routed| {
            routed.message.persistent && routed.targets().any(|it| it.0.spec.outlives_restart())
        });
        let placements: Vec<_> = (publishes.iter())
            .map(|routed| place(&routed.message, routed.targets().filter(|_| is_logged)))
            .collect();
        let added = (publishes.iter().zip(&placements))
            .filter(|(_, placements)| !placements.is_empty())
            .map(|(routed, placements)| Record::Added(&routed.message, placements));
        let receipt = self.journal.append_with_notes(added.collect()).unwrap_or_default();
        self.journal.promise(receipt.ticket);
        if is_logged {
            self.journal.heed_congestion(receipt);
        }
        self.flush_settlements();

        let (mut sequences, mut returned) = (receipt.first.., vec![]);
        for (routed, placements) in publishes.into_iter().zip(placements) {
            let stored = if placements.is_empty() { None } else { sequences.next() };
            if !self.enqueue(&routed.message, routed.targets(), |_| stored) && routed.mandatory {
                returned.push(routed.message);
            }
        }
        Answer::Committed { returned }
    }

    /// The deliveries that the transaction settled are unsettled again; they are not requeued.
    pub(super) fn roll_back(&mut self, lane: LaneId, id: TransactionId) -> Answer {
        for (tag, delivery, _) in self.take_transaction(lane, id).settlements {
            let subscription = &mut self.subscriptions[delivery.subscription];
            subscription.lowest_tag = subscription.lowest_tag.min(tag);
            self.lane(lane).unsettled.insert(tag, delivery);
        }
        Answer::Done
    }

    pub(super) fn set_will(&mut self, will: Option<Arc<Message>>) -> Result<Answer, Error> {
        self.vhost()?;
        will.iter().try_for_each(|will| self.broker.limits().check_message(will))?;
        self.will = will;
        Ok(Answer::Done)
    }

    /// For a client that is ending, and can be neither held nor answered.
    pub(super) fn publish_last(&mut self, lane: LaneId, publish: Publish) {
        let Some(vhost) = self.vhost.clone() else { return };
        let topology = vhost.topology.read();
        if let Err(error) = self.publish(lane, publish, &topology, &mut vec![]) {
            tracing::warn!(reason = ?error.to_string(), "a will or last message was not published");
        }
    }

    /// Logs a message once for all of `targets`, if there are any.
    #[inline]
    fn log<'q>(
        &mut self,
        message: &Arc<Message>,
        targets: impl Iterator<Item = (&'q Arc<Queue>, &'q Marks)>,
    ) -> Option<Sequence> {
        let placements = place(message, targets);
        let lasts = placements.first()?.lasts;
        let receipt = self.journal.append(&[Record::Added(message, &placements)]);
        self.journal.heed_congestion(receipt);
        if lasts {
            self.journal.promise(receipt.ticket);
        }
        Some(receipt.first)
    }

    /// Returns whether a queue took the message.
    #[inline]
    fn enqueue<'q>(
        &mut self,
        message: &Arc<Message>,
        targets: impl Iterator<Item = (&'q Arc<Queue>, &'q Marks)>,
        stored_for: impl Fn(&Queue) -> Option<Sequence>,
    ) -> bool {
        let (mut is_routed, mut overflowed) = (false, SmallVec::<[_; 2]>::new());
        for target in targets {
            match self.offer(message, target, stored_for(target.0)) {
                Arrival::Taken => is_routed = true,
                Arrival::Overflowed => overflowed.push(target),
                Arrival::Closed => {}
            }
        }
        if !overflowed.is_empty() {
            let stored = self.log(message, overflowed.iter().copied());
            for target in overflowed {
                is_routed |= self.offer(message, target, stored) == Arrival::Taken;
            }
        }
        is_routed
    }

    #[inline]
    fn offer(
        &mut self,
        message: &Arc<Message>,
        (queue, marks): (&Arc<Queue>, &Marks),
        stored: Option<Sequence>,
    ) -> Arrival {
        let (message, marks) = (Arc::clone(message), marks.clone());
        let arrival = queue.lock().enqueue(message, marks, stored, &mut self.wakeups);
        if arrival == Arrival::Closed {
            self.journal.note_removed(queue.spec.id, stored);
        }
        arrival
    }

    fn add_to_transaction(
        &mut self,
        lane: LaneId,
        id: TransactionId,
        routed: RoutedMessage,
    ) -> Result<Answer, Error> {
        let bytes = routed.message.footprint() + size_of_val(&*routed.targets);
        let max = self.broker.limits().transaction_bytes_max;
        if self.transaction_bytes + bytes > max {
            return Err(Error::TransactionTooLarge(max));
        }
        self.broker.pressure().add_to_transactions(bytes)?;
        self.transaction_bytes += bytes;
        let transaction = self.lane(lane).transactions.entry(id).or_default();
        transaction.bytes += bytes;
        transaction.publishes.push(routed);
        Ok(Answer::Done)
    }

    fn take_transaction(&mut self, lane: LaneId, id: TransactionId) -> Transaction {
        let transaction = self.lane(lane).transactions.remove(&id).unwrap_or_default();
        self.end_transaction(&transaction);
        transaction
    }

    pub(super) fn end_transaction(&mut self, transaction: &Transaction) {
        self.transaction_bytes -= transaction.bytes;
        self.broker.pressure().take_from_transactions(transaction.bytes);
    }
}

#[inline]
fn place<'q>(
    message: &Message,
    targets: impl Iterator<Item = (&'q Arc<Queue>, &'q Marks)>,
) -> Placements {
    targets.map(|(queue, marks)| queue.placement(marks, message.persistent)).collect()
}
