//! Posting messages that the log must get together, or in the order in which their queues do.

use std::slice;
use std::sync::Arc;

use parking_lot::MutexGuard;
use smallvec::{SmallVec, smallvec};

use super::{Courier, Placements, Posted, place};
use crate::queue::{Admission, Queue};
use crate::retained::Shelf;
use crate::storage::Record;
use crate::tap::{Passing, Tap};
use crate::topology::{Origin, Routing, Topology};
use crate::{Marks, Message, Mishap, status};

/// A message that has been routed, and can outlive the lock on its topology.
pub(crate) struct Consignment {
    pub(crate) message: Arc<Message>,
    pub(super) origin: Origin,
    pub(crate) targets: SmallVec<[(Arc<Queue>, Marks); 1]>,
    pub(super) gates: Vec<Arc<Queue>>,
    taps: Vec<Arc<Tap>>,
    /// Where it is to be retained.
    pub(crate) shelf: Option<Arc<Shelf>>,
    /// Set by [`Courier::post_group`].
    pub(crate) posted: Posted,
}

impl Consignment {
    pub(crate) fn new(message: Arc<Message>, origin: Origin, routing: &Routing<'_>) -> Self {
        let targets = routing.targets.iter().map(|it| (Arc::clone(it.queue), it.marks.clone()));
        let gates = routing.gates.iter().copied().cloned().collect();
        let posted = if routing.is_repeat { Posted::Taken } else { Posted::Nowhere };
        let (taps, shelf) = (routing.taps.clone(), routing.shelf.cloned());
        Self { message, origin, targets: targets.collect(), gates, taps, shelf, posted }
    }

    pub(crate) fn route_again(&mut self, topology: &Topology) {
        let mut routing = Routing::default();
        // It goes nowhere if the exchange has been deleted since.
        topology.route(&self.message, &self.origin, |_| false, &mut routing).ok();
        *self = Self::new(Arc::clone(&self.message), self.origin.clone(), &routing);
    }

    pub(super) fn straight_to(queue: &Arc<Queue>, message: Arc<Message>, marks: Marks) -> Self {
        let (origin, targets) = (Origin::Client(None), smallvec![(Arc::clone(queue), marks)]);
        Self {
            message,
            origin,
            targets,
            gates: vec![],
            taps: vec![],
            shelf: None,
            posted: Posted::Nowhere,
        }
    }

    pub(super) fn targets(&self) -> impl Iterator<Item = (&Arc<Queue>, &Marks)> {
        self.targets.iter().map(|(queue, marks)| (queue, marks))
    }

    fn needs_order(&self) -> bool {
        !self.gates.is_empty()
            || self.shelf.is_some()
            || self.targets().any(|(queue, _)| queue.needs_order())
    }

    fn needs_log_for(&self, queue: &Queue) -> bool {
        queue.keeps(&self.message) || queue.needs_order()
    }

    fn needs_log(&self) -> bool {
        self.shelf.is_some() || self.targets().any(|(queue, _)| self.needs_log_for(queue))
    }

    fn placements(&self, is_all_logged: bool) -> Placements {
        let logged = self.targets().filter(|(queue, _)| is_all_logged || self.needs_log_for(queue));
        let mut placements = place(&self.message, logged);
        placements.extend(self.shelf.as_ref().and_then(|shelf| shelf.placement(&self.message)));
        placements
    }
}

impl Courier {
    /// For a message whose sender cannot be told what became of it.
    pub(crate) fn post_own(&mut self, topology: &Topology, message: Arc<Message>, origin: Origin) {
        let mut routing = Routing::default();
        // An exchange that does not exist routes nowhere.
        self.work += topology.route(&message, &origin, |_| false, &mut routing).unwrap_or(0);
        let mut group = [Consignment::new(message, origin, &routing)];
        self.post_group(topology, &mut group, Admission::Asked);
    }

    /// Returns a message to a queue that it has been in, together with what the journal has noted.
    pub(crate) fn post_back(&mut self, topology: &Topology, queue: &Arc<Queue>, message: Message) {
        // What a session's subscription asked for is in its binding.
        let mut routing = Routing::default();
        if topology.is_of_sessions(&queue.spec) {
            topology.route(&message, &Origin::DeadLetter, |_| false, &mut routing).ok();
        }
        let target = routing.targets.iter().find(|target| Arc::ptr_eq(target.queue, queue));
        let marks = target.map(|target| target.marks.clone()).unwrap_or_default();
        let consignment = Consignment::straight_to(queue, Arc::new(message), marks);
        self.post_group(topology, &mut [consignment], Admission::Promised);
    }

    /// Logs the messages and all that the journal has noted, together or not at all, and then
    /// enqueues them.
    pub(crate) fn post_group(
        &mut self,
        topology: &Topology,
        group: &mut [Consignment],
        admission: Admission,
    ) {
        let order = group.iter().any(Consignment::needs_order).then(|| topology.order.lock());
        self.post_in_order(topology, order.as_ref(), group, admission);
    }

    pub(super) fn post_in_order(
        &mut self,
        topology: &Topology,
        order: Option<&MutexGuard<'_, ()>>,
        group: &mut [Consignment],
        admission: Admission,
    ) {
        if order.is_some() {
            for consignment in group.iter_mut() {
                self.screen(consignment, topology);
                self.make_room_on_shelf(consignment, topology);
            }
        }
        // If one message is logged then all are, or a queue's tail would have them out of order.
        let is_all_logged = group.len() > 1 && group.iter().any(Consignment::needs_log);
        let placements: SmallVec<[_; 1]> =
            group.iter().map(|consignment| consignment.placements(is_all_logged)).collect();
        let added = (group.iter().zip(&placements))
            .filter(|(_, placements)| !placements.is_empty())
            .map(|(consignment, placements)| Record::Added(&consignment.message, placements));
        let receipt = self.journal.append_with_notes(added.collect()).unwrap_or_default();
        self.journal.promise(receipt.ticket);
        self.journal.heed_congestion(receipt);

        let mut sequences = receipt.first..;
        for (consignment, placements) in group.iter_mut().zip(placements) {
            let stored = if placements.is_empty() { None } else { sequences.next() };
            let (message, queues) = (&consignment.message, consignment.targets().map(|it| it.0));
            for (queue, (_, memory)) in queues.filter_map(|it| Some((it, it.deduplication()?))) {
                let placement = placements.iter().find(|it| it.queue == queue.spec.id);
                if let Some((key, sequence)) = placement.and_then(|it| it.terms.key).zip(stored) {
                    memory.lock().hold(key, sequence);
                }
            }
            if let Some(shelf) = &consignment.shelf {
                shelf.replace(message, shelf.placement(message).and(stored), self);
            }
            let stored_for = |queue: &Queue| {
                stored.filter(|_| is_all_logged || consignment.needs_log_for(queue))
            };
            let (messages, mut posted) = (slice::from_ref(message), [consignment.posted]);
            self.enqueue(messages, consignment.targets(), stored_for, admission, &mut posted);
            [consignment.posted] = posted;
            if consignment.posted != Posted::Taken {
                consignment.gates.iter().for_each(|gate| self.forget_key(gate, message));
            }
            let Consignment { origin, shelf, taps, .. } = &*consignment;
            let is_published = matches!(origin, Origin::Client(_)) && !status::is_report(message);
            let (queues, is_retained) =
                (consignment.targets.iter().map(|it| &it.0), shelf.is_some());
            let passing = Passing { messages, posted: &posted, queues, is_retained };
            self.witness((topology, taps), passing, is_published);
        }
        if order.is_some() {
            // The notes of a cache must reach the log in the order in which they were made.
            self.journal.flush();
        }
    }

    /// Has the old message leave in the record that brings the new one. Like a full queue, a shelf
    /// without room refuses a message that others may take.
    fn make_room_on_shelf(&mut self, consignment: &mut Consignment, topology: &Topology) {
        let Some(shelf) = &consignment.shelf else { return };
        if topology.pressure().has_room_to_retain(shelf.growth(&consignment.message)) {
            shelf.clear(&consignment.message, self);
        } else {
            (consignment.shelf, consignment.posted) = (None, Posted::Refused);
            topology.casebook().note(self.case(Mishap::ShelfFull, &consignment.message));
        }
    }
}
