//! Putting messages into queues, one at a time or as a transaction.

use std::sync::Arc;

use smallvec::SmallVec;

use super::lane::{RoutedMessage, Transaction};
use super::{Done, State};
use crate::queue::Queue;
use crate::storage::{Addition, Record, Sequence};
use crate::topology::{Target, Topology};
use crate::{Answer, Error, LaneId, Marks, Message, Publish, QueueId, TransactionId, Verdict};

impl State {
    /// `targets` is scratch space that a batch shares.
    #[inline]
    pub(super) fn publish<'t>(
        &mut self,
        lane: LaneId,
        publish: Publish,
        topology: &'t Topology,
        targets: &mut Vec<Target<'t>>,
    ) -> Result<Done, Error> {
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
            return self.hold(lane, transaction, routed).map(Done::from);
        }
        let queues = lasting_queues(&message, targets.iter().map(|target| &**target.queue));
        let stored = (!queues.is_empty()).then(|| {
            let added = [Addition { message: &message, queues: &queues }];
            self.broker.log.append(&Record { added: &added, removed: &[] })
        });
        let targets = targets.iter().map(|target| (&**target.queue, &target.marks));
        let verdict = self.enqueue(message, mandatory, targets, stored);
        Ok(Done { answer: Answer::Published(verdict), after: stored })
    }

    /// Writes the whole transaction as one record, so that it is all or nothing.
    pub(super) fn commit(&mut self, lane: LaneId, id: TransactionId) -> Done {
        let Transaction { publishes, settlements, .. } = self.take_transaction(lane, id);
        for (_, delivery, outcome) in settlements {
            self.settlements.add(&mut self.subscriptions, delivery, outcome);
        }
        let queues: Vec<_> = publishes
            .iter()
            .map(|it| lasting_queues(&it.message, it.targets.iter().map(|(queue, _)| &**queue)))
            .collect();
        let added: Vec<_> = (publishes.iter().zip(&queues))
            .filter(|(_, queues)| !queues.is_empty())
            .map(|(routed, queues)| Addition { message: &routed.message, queues })
            .collect();
        let after = self.settlements.record_with(&added, &*self.broker.log);
        self.flush_settlements();

        let mut places = (0..).map(|offset| after.map(|first| first.plus(offset)));
        let mut returned = vec![];
        for (routed, queues) in publishes.into_iter().zip(&queues) {
            let stored = if queues.is_empty() { None } else { places.next().flatten() };
            let targets = routed.targets.iter().map(|(queue, marks)| (&**queue, marks));
            let verdict = self.enqueue(routed.message, routed.mandatory, targets, stored);
            if let Verdict::Returned(message) = verdict {
                returned.push(message);
            }
        }
        Done { answer: Answer::Committed { returned }, after }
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

    pub(super) fn publish_will(&mut self) {
        let (Some(message), Some(vhost)) = (self.will.take(), self.vhost.clone()) else { return };
        let publish = Publish { message, mandatory: false, claimed_user: None, transaction: None };
        let topology = vhost.topology.read();
        if let Err(error) = self.publish(LaneId::default(), publish, &topology, &mut vec![]) {
            tracing::warn!(reason = ?error.to_string(), "a will could not be published");
        }
    }

    #[inline]
    fn enqueue<'q>(
        &mut self,
        message: Arc<Message>,
        mandatory: bool,
        targets: impl Iterator<Item = (&'q Queue, &'q Marks)>,
        stored: Option<Sequence>,
    ) -> Verdict {
        let mut is_routed = false;
        for (queue, marks) in targets {
            let stored = stored.filter(|_| queue.spec.outlives_restart());
            let (message, marks) = (Arc::clone(&message), marks.clone());
            is_routed |= queue.lock().enqueue(message, marks, stored, &mut self.wakeups);
        }
        match (is_routed, mandatory) {
            (true, _) => Verdict::Routed,
            (false, true) => Verdict::Returned(message),
            (false, false) => Verdict::Unroutable,
        }
    }

    fn hold(
        &mut self,
        lane: LaneId,
        id: TransactionId,
        routed: RoutedMessage,
    ) -> Result<Answer, Error> {
        let bytes = routed.message.size() + size_of::<Message>() + size_of_val(&*routed.targets);
        let max = self.broker.limits().transaction_bytes_max;
        if self.transaction_bytes + bytes > max {
            return Err(Error::TransactionTooLarge(max));
        }
        self.transaction_bytes += bytes;
        let transaction = self.lane(lane).transactions.entry(id).or_default();
        transaction.bytes += bytes;
        transaction.publishes.push(routed);
        Ok(Answer::Done)
    }

    fn take_transaction(&mut self, lane: LaneId, id: TransactionId) -> Transaction {
        let transaction = self.lane(lane).transactions.remove(&id).unwrap_or_default();
        self.transaction_bytes -= transaction.bytes;
        transaction
    }
}

/// The queues in which the message must outlive a restart.
#[inline]
fn lasting_queues<'q>(
    message: &Message,
    queues: impl Iterator<Item = &'q Queue>,
) -> SmallVec<[QueueId; 4]> {
    if !message.persistent {
        return SmallVec::new();
    }
    queues.filter(|queue| queue.spec.outlives_restart()).map(|queue| queue.spec.id).collect()
}
