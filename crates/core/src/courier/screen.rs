//! Keeping repeats out of the queues and exchanges that deduplicate. It all happens under the
//! topology's `order`, and a key reaches the log in one group with its message.

use std::sync::Arc;

use super::{Consignment, Courier, Posted};
use crate::death::has_died;
use crate::queue::Queue;
use crate::topology::{Routing, Topology};
use crate::{Message, Mishap};

impl Courier {
    /// Takes out the targets that have seen the message, and has the others remember it.
    pub(super) fn screen(&mut self, consignment: &mut Consignment, topology: &Topology) {
        let (message, origin) = (Arc::clone(&consignment.message), consignment.origin.clone());
        if has_died(&message) || consignment.is_relayed {
            // It is the first copy still, and may well be on its way back for a retry.
            return consignment.gates.clear();
        }
        if consignment.gates.iter().any(|gate| has_seen(gate, &message)) {
            let mut routing = Routing::default();
            // It goes nowhere if the exchange has been deleted since.
            topology.route(&message, &origin, |gate| has_seen(gate, &message), &mut routing).ok();
            *consignment = Consignment::new(Arc::clone(&message), origin, &routing);
            topology.casebook().note(self.case(Mishap::Duplicate, &message));
        }
        let count = consignment.targets.len();
        consignment.targets.retain(|(queue, _)| {
            let is_repeat = !queue.is_annex() && self.is_here(queue) && has_seen(queue, &message);
            if is_repeat {
                queue.note_mishaps([self.case(Mishap::Duplicate, &message)]);
            }
            !is_repeat
        });
        if consignment.targets.len() < count {
            consignment.posted = Posted::Taken;
        }
        if consignment.posted == Posted::Taken {
            // The answer to a repeat says that the first is safe.
            let receipt = self.journal.append(&[]);
            self.journal.promise(receipt.ticket);
        }
        let queues = consignment.targets().map(|(queue, _)| queue).filter(|it| !it.is_annex());
        queues.chain(&consignment.gates).for_each(|queue| self.remember_key(queue, &message));
    }

    fn remember_key(&mut self, queue: &Queue, message: &Message) {
        let Some((rules, memory)) = queue.deduplication().filter(|_| self.is_here(queue)) else {
            return;
        };
        let (Some(key), now) = (rules.key_of(message), queue.now()) else { return };
        let note = &mut |note| self.journal.note(queue, note);
        match rules.cache_size {
            Some(size) => memory.lock().cache((key, rules.expiry(message, now)), size, now, note),
            None => memory.lock().reserve(key),
        }
    }

    /// For a message that was not taken, so that its sender can try again.
    pub(super) fn forget_key(&mut self, queue: &Queue, message: &Message) {
        if let Some((rules, memory)) = queue.deduplication()
            && let Some(key) = rules.key_of(message).filter(|_| !has_died(message))
        {
            memory.lock().forget(key, &mut |note| self.journal.note(queue, note));
        }
    }
}

pub(crate) fn has_seen(queue: &Queue, message: &Message) -> bool {
    queue.deduplication().is_some_and(|(rules, memory)| {
        rules.key_of(message).is_some_and(|key| memory.lock().has(key, queue.now()))
    })
}
