//! Taking up a group's queues as a restart would, and letting go of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::{Site, Watermarks};
use crate::cluster::message::encodings;
use crate::cluster::{Base, Home};
use crate::courier::Consignment;
use crate::queue::Fallout;
use crate::session::{Registrar, Session, recover_session};
use crate::storage::{Kept, Load, Loaded, Record, Sequence, Store};
use crate::{Broker, QueueId, UnixMillis};

/// What a group's log adds up to.
pub struct Inheritance {
    queues: HashMap<QueueId, Kept>,
    /// For other homes' queues, which may not have got them.
    outgoing: Vec<(QueueId, Loaded)>,
    watermarks: Watermarks,
}

impl Inheritance {
    pub fn read<E>(
        group: usize,
        mut queues: HashMap<QueueId, Kept>,
        watermarks: Watermarks,
        read: impl Fn(&Load) -> Result<Vec<Loaded>, E>,
    ) -> Result<Self, E> {
        let mut outgoing = vec![];
        for (queue, kept) in queues.extract_if(|id, _| id.home() != Home::of_group(group)) {
            let (sequences, loaded) = (kept.sequences.iter().collect(), Box::new(drop));
            let load = Load { queue, sequences, bytes_max: usize::MAX, loaded };
            outgoing.extend(read(&load)?.into_iter().map(|loaded| (queue, loaded)));
        }
        Ok(Self { queues, outgoing, watermarks })
    }
}

impl Site {
    /// This node must have applied all the motions that the group's earlier leaders had. The first
    /// store says that all is safe at once, and the second only when it is.
    pub fn lead(
        broker: Arc<Broker>,
        group: usize,
        [store, store_for_guests]: [Arc<dyn Store>; 2],
        Inheritance { mut queues, outgoing, watermarks }: Inheritance,
        now: UnixMillis,
    ) -> Self {
        let (node, home) = (Arc::clone(broker.own_node()), Home::of_group(group));
        let base = Base::new(&broker, home, store, store_for_guests);
        broker.set_time(now);
        let mut site = Self::new(broker, Arc::clone(&base));
        site.watermarks = watermarks;
        // First, so that no deletion of a queue goes unlogged.
        *node.groups[group].base.write() = Some(base);
        site.send_again(outgoing);

        let own = node.queues_of(home);
        own.iter().for_each(|queue| queue.vacate());
        let by_id = HashMap::from_iter(own.iter().map(|queue| (queue.spec.id, queue)));
        let (broker, courier, encodings) = (&site.broker, &mut site.courier, encodings());
        let mut sessions = vec![];
        for vhost in broker.vhosts() {
            let recover = |spec| {
                recover_session(broker, spec, &by_id, &mut queues, &encodings, &mut courier.journal)
            };
            let found = Vec::from_iter(vhost.topology.read().sessions().filter_map(recover));
            sessions.push((vhost, found));
        }
        for queue in &own {
            queues.remove(&queue.spec.id).into_iter().for_each(|kept| queue.recover(kept));
            queue.note_use(&mut Fallout::default());
        }
        queues.into_keys().for_each(|id| _ = courier.journal.append(&[Record::Dropped(id)]));
        for (vhost, found) in sessions {
            // One whose client is still there has not left.
            let held = |it: Session| match node.is_claimed(&vhost.name, &it.name) {
                true => Session { left: None, ..it },
                false => it,
            };
            let found = Vec::from_iter(found.into_iter().map(held));
            let mut registrar = Registrar::new(broker, &vhost, courier);
            found.into_iter().for_each(|session| registrar.restore(session));
        }
        courier.end_turn();
        broker.bell().ring();
        site
    }

    fn send_again(&mut self, outgoing: Vec<(QueueId, Loaded)>) {
        let mut by_sequence = BTreeMap::<Sequence, Consignment>::new();
        for (id, (sequence, content)) in outgoing {
            let Some((queue, (message, marks))) =
                self.broker.own_node().queue(id).zip(content.ok())
            else {
                self.courier.journal.append(&[Record::Dropped(id)]);
                continue;
            };
            let consignment =
                by_sequence.entry(sequence).or_insert_with(|| Consignment::to(&[], message));
            consignment.abroad.push((queue, marks));
        }
        for (sequence, mut consignment) in by_sequence {
            consignment.abroad.sort_by_key(|(queue, _)| queue.spec.id);
            self.courier.send_logged(&consignment, sequence);
        }
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        Vec::from_iter(self.callers.keys().copied()).into_iter().for_each(|it| self.disconnect(it));
        let (node, home) = (self.broker.own_node(), self.base.home);
        let Some(group) = home.group().map(|group| &node.groups[group]) else { return };
        *group.base.write() = None;
        self.broker.bell().ring();
        self.base.office.close();
        self.timekeeper = None;
        drop(std::mem::take(&mut self.courier.fallout));
        self.broker.vhosts().iter().for_each(|vhost| vhost.forget_sessions(home));
        node.queues_of(home).iter().for_each(|queue| queue.vacate());
        group.clock.clear();
    }
}
