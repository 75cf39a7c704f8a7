//! Posting messages that the log must get together, or in the order in which their queues do.

use std::collections::BTreeMap;
use std::slice;
use std::sync::Arc;

use parking_lot::MutexGuard;
use smallvec::SmallVec;

use super::{Courier, Placements, Posted, place};
use crate::error::Resource;
use crate::queue::{Admission, Queue};
use crate::retained::Shelf;
use crate::storage::Record;
use crate::tap::{Passing, Tap};
use crate::topology::{Origin, Routing, Topology};
use crate::{Error, Marks, Message, Mishap, status};

/// A message that has been routed, and can outlive the lock on its topology.
pub(crate) struct Consignment {
    pub(crate) message: Arc<Message>,
    pub(super) origin: Origin,
    pub(crate) targets: SmallVec<[(Arc<Queue>, Marks); 1]>,
    /// The targets that have another home, once it is being posted.
    pub(crate) abroad: Vec<(Arc<Queue>, Marks)>,
    pub(super) gates: Vec<Arc<Queue>>,
    /// Whether it goes to the home of its gates, to be routed there.
    pub(super) is_relayed: bool,
    /// By the cluster, rather than on its `shelf`.
    pub(super) is_retained: bool,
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
        Self {
            origin,
            targets: targets.collect(),
            gates,
            taps,
            shelf,
            posted,
            ..Self::to(&[], message)
        }
    }

    pub(crate) fn route_again(&mut self, topology: &Topology) {
        let mut routing = Routing::default();
        // It goes nowhere if the exchange has been deleted since.
        topology.route(&self.message, &self.origin, |_| false, &mut routing).ok();
        *self = Self::new(Arc::clone(&self.message), self.origin.clone(), &routing);
    }

    pub(super) fn straight_to(queue: &Arc<Queue>, message: Arc<Message>, marks: Marks) -> Self {
        Self::to(&[(Arc::clone(queue), marks)], message)
    }

    pub(crate) fn to(targets: &[(Arc<Queue>, Marks)], message: Arc<Message>) -> Self {
        Self {
            message,
            origin: Origin::Client(None),
            targets: targets.iter().cloned().collect(),
            abroad: vec![],
            gates: vec![],
            is_relayed: false,
            is_retained: false,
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

    fn placements(&self, is_all_logged: bool, courier: &Courier) -> Placements {
        let logged = self.targets().filter(|(queue, _)| is_all_logged || self.needs_log_for(queue));
        let mut placements = place(&self.message, logged);
        for (queue, marks) in self.abroad.iter().filter(|it| courier.logs_for(&it.0, &self.message))
        {
            let place = placements.partition_point(|it| it.queue < queue.spec.id);
            placements.insert(place, queue.placement(&self.message, marks));
        }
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
                self.pass_gates_abroad(consignment);
                self.screen(consignment, topology);
                self.make_room_on_shelf(consignment, topology);
            }
        }
        let base = self.base().cloned();
        let _in_sequence = base.as_ref().map(|base| base.office.order.lock());
        if self.abroad.is_some() {
            group.iter_mut().for_each(|consignment| self.set_apart(consignment, admission));
        }
        // If one message is logged then all are, or a queue's tail would have them out of order.
        let is_all_logged = group.len() > 1 && group.iter().any(Consignment::needs_log);
        let placements: SmallVec<[_; 1]> =
            group.iter().map(|consignment| consignment.placements(is_all_logged, self)).collect();
        let added = (group.iter().zip(&placements))
            .filter(|(_, placements)| !placements.is_empty())
            .map(|(consignment, placements)| Record::Added(&consignment.message, placements));
        let receipt = self.journal.append_with_notes(added.collect()).unwrap_or_default();
        self.journal.promise(receipt.ticket);
        self.journal.heed_congestion(receipt);

        let mut sequences = receipt.first..;
        let stored =
            placements.iter().map(|it| if it.is_empty() { None } else { sequences.next() });
        let stored: SmallVec<[_; 1]> = stored.collect();
        if self.abroad.is_some() {
            self.send_group(topology.vhost(), group, &stored, admission);
        }
        for ((consignment, placements), stored) in group.iter_mut().zip(placements).zip(stored) {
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
            let queues = consignment.targets.iter().chain(&consignment.abroad).map(|it| &it.0);
            let is_retained = shelf.is_some() || consignment.is_retained;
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
        if !topology.pressure().has_room_to_retain(shelf.growth(&consignment.message)) {
            (consignment.shelf, consignment.posted) = (None, Posted::Refused);
            topology.casebook().note(self.case(Mishap::ShelfFull, &consignment.message));
        } else if self.abroad.is_some() && !status::is_report(&consignment.message) {
            (consignment.shelf, consignment.is_retained) = (None, true);
            self.retain_everywhere(topology.vhost(), &consignment.message);
        } else {
            shelf.clear(&consignment.message, self);
        }
    }
}

/// Refuses a group of which a full queue or shelf would refuse a part. Only the queues that `counts`
/// picks are asked.
pub(crate) fn check_room(
    group: &[Consignment],
    topology: &Topology,
    counts: impl Fn(&Queue) -> bool,
) -> Result<(), Error> {
    let growth = group.iter().filter_map(|it| Some(it.shelf.as_ref()?.growth(&it.message)));
    if !topology.pressure().has_room_to_retain(growth.sum()) {
        return Err(Error::NoRoomForTransaction(Resource::retained()));
    }
    let mut loads = BTreeMap::new();
    for Consignment { message, targets, .. } in group {
        for (queue, _) in targets.iter().filter(|(queue, _)| counts(queue)) {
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
