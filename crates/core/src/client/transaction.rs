//! Publishes and settlements that take effect together.

use std::collections::BTreeMap;

use super::State;
use super::lane::Transaction;
use crate::courier::{Consignment, Posted};
use crate::error::Resource;
use crate::queue::Admission;
use crate::topology::Topology;
use crate::{Answer, Error, LaneId, TransactionId};

impl State {
    pub(super) fn add_to_transaction(
        &mut self,
        lane: LaneId,
        id: TransactionId,
        consignment: Consignment,
        mandatory: bool,
    ) -> Result<Answer, Error> {
        let bytes = consignment.message.footprint() + size_of_val(&*consignment.targets);
        let max = self.broker.limits().transaction_bytes_max;
        if self.transaction_bytes + bytes > max {
            return Err(Error::TransactionTooLarge(max));
        }
        self.broker.pressure().add_to_transactions(bytes)?;
        self.transaction_bytes += bytes;
        let transaction = self.lane(lane).transactions.entry(id).or_default();
        transaction.bytes += bytes;
        transaction.publishes.push(consignment);
        transaction.mandatory.push(mandatory);
        Ok(Answer::Done)
    }

    /// Logs the whole transaction at once, so that it is all or nothing.
    pub(super) fn commit(&mut self, lane: LaneId, id: TransactionId) -> Result<Answer, Error> {
        let vhost = self.vhost()?;
        if let Some(transaction) = self.lanes.get(&lane).and_then(|it| it.transactions.get(&id)) {
            let (publishes, topology) = (&transaction.publishes, vhost.topology.read());
            check_room(publishes, &topology).inspect_err(|error| {
                publishes
                    .iter()
                    .for_each(|it| self.courier.note_failed(&topology, &it.message, error));
            })?;
        }
        let Transaction { mut publishes, mandatory, settlements, .. } =
            self.take_transaction(lane, id);
        for (_, delivery, outcome) in settlements {
            let journal = &mut self.courier.journal;
            self.settlements.add(&mut self.subscriptions, journal, delivery, outcome);
        }
        let topology = vhost.topology.read();
        for consignment in &mut publishes {
            self.restamp(&mut consignment.message);
            // Or a subscriber that has come since would be left with the message before it.
            if consignment.shelf.is_some() {
                consignment.route_again(&topology);
            }
        }
        self.courier.post_group(&topology, &mut publishes, Admission::Promised);
        drop(topology);
        self.flush_settlements();
        let returned = (publishes.into_iter().zip(mandatory))
            .filter(|(consignment, mandatory)| *mandatory && consignment.posted == Posted::Nowhere);
        Ok(Answer::Committed { returned: returned.map(|(it, _)| it.message).collect() })
    }

    /// The deliveries that the transaction settled are unsettled again; they are not requeued.
    pub(super) fn roll_back(&mut self, lane: LaneId, id: TransactionId) -> Answer {
        for (tag, delivery, _) in self.take_transaction(lane, id).settlements {
            let subscription = &mut self.subscriptions[delivery.subscription];
            subscription.lowest_tag = subscription.lowest_tag.min(tag);
            self.watch(delivery.deadline);
            self.lane(lane).unsettled.insert(tag, delivery);
        }
        self.lane(lane).show_counts();
        Answer::Done
    }

    pub(super) fn end_transaction(&mut self, transaction: &Transaction) {
        self.transaction_bytes -= transaction.bytes;
        self.broker.pressure().take_from_transactions(transaction.bytes);
    }

    fn take_transaction(&mut self, lane: LaneId, id: TransactionId) -> Transaction {
        let transaction = self.lane(lane).transactions.remove(&id).unwrap_or_default();
        self.end_transaction(&transaction);
        transaction
    }
}

/// Refuses a group of which a full queue or shelf would refuse a part.
pub(super) fn check_room(group: &[Consignment], topology: &Topology) -> Result<(), Error> {
    let growth = group.iter().filter_map(|it| Some(it.shelf.as_ref()?.growth(&it.message)));
    if !topology.pressure().has_room_to_retain(growth.sum()) {
        return Err(Error::NoRoomForTransaction(Resource::retained()));
    }
    let mut loads = BTreeMap::new();
    for Consignment { message, targets, .. } in group {
        for (queue, _) in targets {
            let (_, count, body_bytes) = loads.entry(queue.spec.id).or_insert((queue, 0, 0));
            *count += 1;
            *body_bytes += message.body.len() as u64;
        }
    }
    let full = loads.into_values().find(|&(queue, count, bytes)| queue.would_refuse(count, bytes));
    full.map_or(Ok(()), |(queue, ..)| {
        Err(Error::NoRoomForTransaction(Resource::queue(&queue.spec.name, queue.vhost())))
    })
}
