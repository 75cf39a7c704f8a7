//! What a store should hold, kept in the simplest way.

use std::collections::{BTreeMap, BTreeSet};

use warren_core::storage::Sequence;

#[derive(Clone, Debug)]
pub(super) enum Happening {
    Added { sequence: Sequence, label: u64, queues: Vec<(u64, bool)> },
    Removed(u64, Vec<Sequence>),
    Returned(u64, Vec<Sequence>),
    Opened(u64),
    Closed(u64),
    Dropped(u64),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Held {
    pub(super) label: u64,
    pub(super) lasts: bool,
    pub(super) returns: u32,
    pub(super) is_in_doubt: bool,
}

pub(super) type Queues = BTreeMap<u64, BTreeMap<Sequence, Held>>;

#[derive(Clone, Debug, Default)]
pub(super) struct Model {
    pub(super) queues: Queues,
    pub(super) readers: BTreeMap<u64, u32>,
}

impl Model {
    pub(super) fn apply(&mut self, happening: &Happening) {
        match happening {
            Happening::Added { sequence, label, queues } => {
                for &(queue, lasts) in queues {
                    let held = Held { label: *label, lasts, returns: 0, is_in_doubt: false };
                    self.queues.entry(queue).or_default().insert(*sequence, held);
                }
            }
            Happening::Removed(queue, sequences) => {
                self.queues.entry(*queue).or_default().retain(|it, _| !sequences.contains(it));
            }
            Happening::Returned(queue, sequences) => {
                for (sequence, held) in self.queues.entry(*queue).or_default() {
                    held.returns += u32::from(sequences.contains(sequence));
                }
            }
            Happening::Opened(queue) => *self.readers.entry(*queue).or_default() += 1,
            Happening::Closed(queue) => *self.readers.entry(*queue).or_default() -= 1,
            Happening::Dropped(queue) => {
                self.queues.remove(queue);
                self.readers.remove(queue);
            }
        }
    }

    /// What a restart finds, if these are the queues that are defined.
    pub(super) fn after_restart(&self, defined: &BTreeSet<u64>) -> Queues {
        let mut queues = self.queues.clone();
        queues.retain(|queue, messages| {
            let is_read = self.readers.get(queue).is_some_and(|&readers| readers > 0);
            messages.retain(|_, held| held.lasts);
            messages.values_mut().for_each(|held| held.is_in_doubt |= is_read);
            defined.contains(queue) && !messages.is_empty()
        });
        queues
    }
}
