//! Posting messages that the log must get together, or in the order in which their queues do.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Courier, Posted, place};
use crate::queue::{Admission, Queue};
use crate::storage::Record;
use crate::topology::{Origin, Routing, Topology};
use crate::{Marks, Message};

/// A message that has been routed, and can outlive the lock on its topology.
pub(crate) struct Consignment {
    pub(crate) message: Arc<Message>,
    pub(super) origin: Origin,
    pub(crate) targets: SmallVec<[(Arc<Queue>, Marks); 1]>,
    pub(super) gates: Vec<Arc<Queue>>,
    /// Set by [`Courier::post_group`].
    pub(crate) posted: Posted,
}

impl Consignment {
    pub(crate) fn new(message: Arc<Message>, origin: Origin, routing: &Routing<'_>) -> Self {
        let targets = routing.targets.iter().map(|it| (Arc::clone(it.queue), it.marks.clone()));
        let gates = routing.gates.iter().copied().cloned().collect();
        let posted = if routing.is_repeat { Posted::Taken } else { Posted::Nowhere };
        Self { message, origin, targets: targets.collect(), gates, posted }
    }

    pub(super) fn targets(&self) -> impl Iterator<Item = (&Arc<Queue>, &Marks)> {
        self.targets.iter().map(|(queue, marks)| (queue, marks))
    }

    fn needs_order(&self) -> bool {
        !self.gates.is_empty() || self.targets().any(|(queue, _)| queue.needs_order())
    }

    fn needs_log(&self) -> bool {
        self.targets().any(|(queue, _)| queue.keeps(&self.message) || queue.needs_order())
    }
}

impl Courier {
    /// Logs the messages and all that the journal has noted, together or not at all, and then
    /// enqueues them.
    pub(crate) fn post_group(
        &mut self,
        topology: &Topology,
        group: &mut [Consignment],
        admission: Admission,
    ) {
        let order = group.iter().any(Consignment::needs_order).then(|| topology.order.lock());
        if order.is_some() {
            group.iter_mut().for_each(|consignment| self.screen(consignment, topology));
        }
        // If one message is logged then all are, or a queue's tail would have them out of order.
        let is_logged = group.iter().any(Consignment::needs_log);
        let placements: SmallVec<[_; 1]> =
            group.iter().map(|it| place(&it.message, it.targets().filter(|_| is_logged))).collect();
        let added = (group.iter().zip(&placements))
            .filter(|(_, placements)| !placements.is_empty())
            .map(|(consignment, placements)| Record::Added(&consignment.message, placements));
        let receipt = self.journal.append_with_notes(added.collect()).unwrap_or_default();
        self.journal.promise(receipt.ticket);
        self.journal.heed_congestion(receipt);

        let mut sequences = receipt.first..;
        for (consignment, placements) in group.iter_mut().zip(placements) {
            let stored = if placements.is_empty() { None } else { sequences.next() };
            for ((queue, _), placement) in consignment.targets().zip(placements) {
                if let (Some((_, memory)), Some(key), Some(sequence)) =
                    (queue.deduplication(), placement.terms.key, stored)
                {
                    memory.lock().hold(key, sequence);
                }
            }
            let message = &consignment.message;
            let posted = self.enqueue(message, consignment.targets(), |_| stored, admission);
            consignment.posted = consignment.posted.max(posted);
            if consignment.posted != Posted::Taken {
                consignment.gates.iter().for_each(|gate| self.forget_key(gate, message));
            }
        }
        if order.is_some() {
            // The notes of a cache must reach the log in the order in which they were made.
            self.journal.flush();
        }
    }
}
