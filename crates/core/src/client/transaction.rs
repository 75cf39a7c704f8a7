//! Publishes and settlements that take effect together.

use std::mem;

use super::lane::Transaction;
use super::{State, Step};
use crate::courier::{Consignment, Posted, check_room};
use crate::queue::Admission;
use crate::{Answer, Command, Error, LaneId, TransactionId};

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

    /// Logs the whole transaction at once, so that it is all or nothing. In a cluster that holds for
    /// the publishes to each home, and the settlements follow when those are all safe.
    pub(super) fn commit(&mut self, lane: LaneId, id: TransactionId) -> Result<Step, Error> {
        let vhost = self.vhost()?;
        if let Some(transaction) = self.lanes.get(&lane).and_then(|it| it.transactions.get(&id)) {
            if transaction.settlements.iter().any(|(_, it, _)| self.is_void(it)) {
                return Err(Error::Redelivered);
            }
            let (publishes, topology) = (&transaction.publishes, vhost.topology.read());
            check_room(publishes, &topology, |it| self.courier.is_here(it)).inspect_err(
                |error| {
                    publishes
                        .iter()
                        .for_each(|it| self.courier.note_failed(&topology, &it.message, error));
                },
            )?;
        }
        let Transaction { mut publishes, mandatory, mut settlements, mut returned, .. } =
            self.take_transaction(lane, id);
        let is_in_two_steps = self.courier.abroad.is_some() && !publishes.is_empty();
        let now = if is_in_two_steps { vec![] } else { mem::take(&mut settlements) };
        for (_, delivery, outcome) in now {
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
        self.courier.post_group(&topology, &mut publishes, Admission::Whole);
        drop(topology);
        self.flush_settlements();
        let unrouted = (publishes.into_iter().zip(mandatory))
            .filter(|(consignment, mandatory)| *mandatory && consignment.posted == Posted::Nowhere);
        returned.extend(unrouted.map(|(it, _)| it.message));
        if settlements.is_empty() {
            if self.travels.is_some() {
                self.confirm_acks_abroad(true);
            }
            return Ok(Step::Answered(Answer::Committed { returned }));
        }
        let rest = Transaction { settlements, returned, ..Transaction::default() };
        self.lane(lane).transactions.insert(id, rest);
        let posts = self.courier.take_errand().unwrap_or_default();
        self.suspend(posts, vec![]);
        Ok(Step::Again(Command::Commit(id)))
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
