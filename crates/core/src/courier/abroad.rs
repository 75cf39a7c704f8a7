//! What a courier does in a cluster for queues that have another home than its own.
//!
//! From a node, a message is posted, and its publisher waits for the answer. From a group, it is
//! first logged there under the ids of its queues, in one record with whatever caused it, and is
//! removed when they have it. So no change of leader can lose or double it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Consignment, Courier, Posted};
use crate::clock::Clock;
use crate::cluster::{Base, Errand, Home, Matter, Node, Parcel, Post};
use crate::death::has_died;
use crate::mailbox::Mailbox;
use crate::queue::{Admission, Queue};
use crate::retained::Shelf;
use crate::storage::{NumberSet, Record, Sequence};
use crate::topology::Target;
use crate::{Broker, Error, Marks, Message, Name, QueueId, status};

pub(crate) struct Abroad {
    pub(crate) node: Arc<Node>,
    /// `None` on a node that is out.
    pub(crate) base: Option<Arc<Base>>,
    /// What has been asked since it was last taken.
    errand: Option<Arc<Errand>>,
    /// Whether the message in hand has been retained already.
    pub(crate) has_retained: bool,
    /// Of the messages whose answers its client waits for.
    pub(crate) awaited_bytes: usize,
}

impl Broker {
    /// For the queues of this node, or of a single broker.
    pub(crate) fn courier(&self, client: Option<Arc<Mailbox>>) -> Courier {
        let courier = Courier::new(Arc::clone(self.store()), client);
        match self.node() {
            Some(node) => courier.in_cluster(node, node.own_base()),
            None => courier,
        }
    }

    /// For an operator who works on the queues of a home from outside its site.
    pub(crate) fn guest_of(&self, home: Home) -> Result<Courier, Error> {
        let Some(node) = self.node() else { return Ok(self.courier(None)) };
        let base = node.require_base(home)?;
        Ok(Courier::new(Arc::clone(&base.store_for_guests), None).in_cluster(node, Some(base)))
    }
}

impl Courier {
    pub(crate) fn at(broker: &Broker, base: &Arc<Base>, client: Option<Arc<Mailbox>>) -> Self {
        let node = broker.node().expect("only a node has a base");
        Self::new(Arc::clone(&base.store), client).in_cluster(node, Some(Arc::clone(base)))
    }

    fn in_cluster(mut self, node: &Arc<Node>, base: Option<Arc<Base>>) -> Self {
        // No node has this home, since joins count from 1.
        self.home = base.as_ref().map_or(Home::of_node(0), |base| base.home);
        let node = Arc::clone(node);
        self.abroad = Some(Box::new(Abroad {
            node,
            base,
            errand: None,
            has_retained: false,
            awaited_bytes: 0,
        }));
        self
    }

    #[inline]
    pub(crate) fn is_here(&self, queue: &Queue) -> bool {
        queue.spec.id.home() == self.home
    }

    /// That of its home's alarms.
    pub(crate) fn clock<'a>(&self, broker: &'a Broker) -> &'a Clock {
        broker.node().and_then(|node| node.clock_of(self.home)).unwrap_or(broker.clock())
    }

    /// In a cluster the motion's decision gives the real one.
    pub(crate) fn next_queue_id(&self, broker: &Broker) -> QueueId {
        match (&self.abroad, self.home.group()) {
            (None, _) => broker.next_queue_id(),
            (_, Some(_)) => QueueId(self.home.id(1)),
            (_, None) => QueueId(0),
        }
    }

    #[inline]
    pub(crate) fn has_errand(&self) -> bool {
        self.abroad.as_ref().is_some_and(|abroad| abroad.errand.is_some())
    }

    #[inline]
    pub(crate) fn take_errand(&mut self) -> Option<Arc<Errand>> {
        self.abroad.as_mut()?.errand.take()
    }

    /// Only in a cluster.
    pub(crate) fn errand(&mut self) -> &Arc<Errand> {
        self.abroad.as_mut().expect("only a node has errands").errand.get_or_insert_default()
    }

    /// Makes a motion, which its errand waits for.
    pub(crate) fn propose(&mut self, matter: Option<Matter>) {
        if let Some(Abroad { node, errand, .. }) = self.abroad.as_deref_mut() {
            node.agenda.add(matter, errand.get_or_insert_default());
        }
    }

    /// For a guest, whose home may have moved while it waited.
    pub(crate) fn check_base(&self) -> Result<(), Error> {
        match self.abroad.as_ref().zip(self.base()) {
            Some((abroad, base)) if !Arc::ptr_eq(&abroad.node.require_base(self.home)?, base) => {
                Err(Error::Unavailable)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn is_crowded_abroad(&self) -> bool {
        self.base().is_some_and(|base| base.office.is_crowded())
    }

    pub(crate) fn base(&self) -> Option<&Arc<Base>> {
        self.abroad.as_ref()?.base.as_ref()
    }

    /// For a convoy. Returns the targets that are here.
    #[cold]
    pub(super) fn send_convoy<'t>(
        &mut self,
        vhost: &Name,
        messages: &[Arc<Message>],
        targets: &[Target<'t>],
        posted: &mut [Posted],
    ) -> Vec<Target<'t>> {
        let mut by_home = BTreeMap::<_, Vec<_>>::new();
        for target in targets.iter().filter(|it| !self.is_here(it.queue)) {
            by_home
                .entry(target.queue.spec.id.home())
                .or_default()
                .push((target.queue, &target.marks));
        }
        for (home, targets) in by_home {
            let lasts = targets.iter().any(|(queue, _)| queue.keeps(&messages[0]));
            let parcel = Parcel(messages.to_vec(), addressees(targets.into_iter()));
            self.send(home, vhost, (Admission::Asked, lasts), vec![parcel]);
            posted.fill(Posted::Taken);
        }
        targets.iter().filter(|it| self.is_here(it.queue)).cloned().collect()
    }

    pub(super) fn retain_everywhere(&mut self, vhost: &Name, message: &Arc<Message>) {
        if !self.abroad.as_ref().is_some_and(|abroad| abroad.has_retained) {
            self.propose(Some(Matter::Retain {
                vhost: vhost.clone(),
                message: Arc::clone(message),
            }));
        }
    }

    /// Removes a retained message. Returns false if another has replaced it.
    pub(crate) fn withdraw(&mut self, vhost: &Name, shelf: &Shelf, message: &Arc<Message>) -> bool {
        if self.abroad.is_none() {
            return shelf.withdraw(message, self);
        }
        let empty = Message { body: Box::default(), ..message.reissue(message.arrived) };
        self.retain_everywhere(vhost, &Arc::new(empty));
        true
    }

    /// All gates are in the first group. A node relays the message to that. Another group's log
    /// could not say that it has done so, and there the message passes unasked.
    pub(super) fn pass_gates_abroad(&self, consignment: &mut Consignment) {
        if consignment.gates.first().is_some_and(|gate| !self.is_here(gate)) {
            consignment.gates.clear();
            consignment.is_relayed = self.home.group().is_none() && !has_died(&consignment.message);
        }
    }

    /// Takes the targets that are not here out of a consignment that has been screened.
    pub(super) fn set_apart(&self, consignment: &mut Consignment, admission: Admission) {
        let Consignment { targets, abroad, message, posted, is_relayed, .. } = consignment;
        let node = self.abroad.as_ref().map(|abroad| &abroad.node);
        // Each node reports its own figures to its own clients.
        let is_unwanted = |queue: &Queue| {
            status::is_report(message)
                && node.is_some_and(|it| it.base_of(queue.spec.id.home()).is_none())
        };
        abroad.extend(
            targets
                .iter()
                .filter(|it| (*is_relayed || !self.is_here(&it.0)) && !is_unwanted(&it.0))
                .cloned(),
        );
        targets.retain(|(queue, _)| self.is_here(queue) && !*is_relayed);
        // What a group has logged cannot be refused, so it goes by the last figures.
        if admission == Admission::Asked && self.home.group().is_some() {
            let is_full = |(queue, _): &mut (Arc<Queue>, Marks)| {
                queue.would_refuse(1, message.body.len() as u64)
            };
            if abroad.extract_if(.., is_full).count() > 0 {
                *posted = Posted::Refused;
            }
        }
        if !abroad.is_empty() {
            *posted = Posted::Taken.max(*posted);
        }
    }

    /// Whether a target that is set apart is logged here first.
    pub(super) fn logs_for(&self, queue: &Queue, message: &Message) -> bool {
        self.home.group().is_some() && queue.keeps(message)
    }

    /// `stored` has the number under which each consignment was logged, if it was.
    pub(super) fn send_group(
        &mut self,
        vhost: &Name,
        group: &[Consignment],
        stored: &[Option<Sequence>],
        admission: Admission,
    ) {
        if self.home.group().is_some() {
            for (consignment, stored) in group.iter().zip(stored) {
                self.send_logged(consignment, stored.unwrap_or(0));
            }
            return;
        }
        let mut by_home = BTreeMap::<_, (bool, Vec<_>)>::new();
        for Consignment { message, abroad, is_relayed, .. } in group {
            if *is_relayed {
                let (lasts, parcels) = by_home.entry(Home::default()).or_default();
                *lasts = true;
                parcels.push(Parcel(vec![Arc::clone(message)], vec![]));
                continue;
            }
            for (home, targets) in of_each_home(abroad) {
                let (lasts, parcels) = by_home.entry(home).or_default();
                *lasts |= targets.iter().any(|(queue, _)| queue.keeps(message));
                let targets = targets.iter().map(|(queue, marks)| (queue, marks));
                parcels.push(Parcel(vec![Arc::clone(message)], addressees(targets)));
            }
        }
        for (home, (lasts, parcels)) in by_home {
            self.send(home, vhost, (admission, lasts), parcels);
        }
    }

    /// From a group, whose log has the message under this number for the queues that keep it.
    pub(crate) fn send_logged(
        &mut self,
        Consignment { message, abroad, .. }: &Consignment,
        sequence: Sequence,
    ) {
        let (Some(base), false) = (self.base().cloned(), abroad.is_empty()) else { return };
        for (home, targets) in of_each_home(abroad) {
            let keepers = targets.iter().filter(|(queue, _)| queue.keeps(message));
            let keepers = Vec::from_iter(keepers.map(|(queue, _)| queue.spec.id));
            let serial = if keepers.is_empty() { 0 } else { sequence };
            let (store, bytes) = (Arc::clone(&base.store), message.body.len() as u64);
            let remove = move || {
                let sequences = NumberSet::from_iter([sequence]);
                store.append(&Vec::from_iter(
                    keepers.iter().map(|&id| Record::Removed(id, &sequences, bytes)),
                ));
            };
            let vhost = targets[0].0.vhost().clone();
            let addressees = addressees(targets.iter().map(|(queue, marks)| (queue, marks)));
            let parcels = vec![Parcel(vec![Arc::clone(message)], addressees)];
            let post = Post { vhost, serial, admission: Admission::Promised, parcels };
            base.office.post(
                home,
                (post, false),
                self.errand(),
                (serial > 0).then(|| Box::new(remove) as _),
            );
        }
    }

    /// From a node. A post that no log will have is not sent twice to a group, whose next leader
    /// could not tell that it is a repeat.
    fn send(
        &mut self,
        home: Home,
        vhost: &Name,
        (admission, lasts): (Admission, bool),
        parcels: Vec<Parcel>,
    ) {
        let post = Post { vhost: vhost.clone(), serial: 0, admission, parcels };
        let is_numbered = self.home.group().is_none() && (lasts || home.group().is_none());
        match self.base().cloned() {
            Some(base) => base.office.post(home, (post, is_numbered), self.errand(), None),
            None => self.errand().add_part(0).fail_part(Error::Unavailable),
        }
    }
}

fn of_each_home(targets: &[(Arc<Queue>, Marks)]) -> BTreeMap<Home, Vec<(Arc<Queue>, Marks)>> {
    let mut by_home = BTreeMap::<_, Vec<_>>::new();
    targets.iter().for_each(|it| by_home.entry(it.0.spec.id.home()).or_default().push(it.clone()));
    by_home
}

/// Many queues with the same marks cost a few bits each.
fn addressees<'a>(
    targets: impl Iterator<Item = (&'a Arc<Queue>, &'a Marks)>,
) -> Vec<(Marks, NumberSet)> {
    /// How far back it looks for the same marks, which may all differ.
    const KINDS_COMPARED: usize = 8;
    let mut all: Vec<(Marks, NumberSet)> = vec![];
    for (queue, marks) in targets {
        match all.iter_mut().rev().take(KINDS_COMPARED).find(|(other, _)| other == marks) {
            Some((_, ids)) => ids.insert(queue.spec.id.0),
            None => all.push((marks.clone(), NumberSet::from_iter([queue.spec.id.0]))),
        }
    }
    all.iter_mut().for_each(|(_, ids)| ids.compress());
    all
}
