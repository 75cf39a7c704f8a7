//! What clients were told and were given, and what must hold of that.

use std::collections::{BTreeMap, BTreeSet};

/// A publisher, and a number that it counts from 0.
pub(super) type Label = (u64, u64);

#[derive(Default)]
pub(super) struct Ledger {
    /// How many each publisher has sent.
    pub(super) sent: Vec<u64>,
    pub(super) confirmed: BTreeSet<Label>,
    pub(super) delivered: BTreeMap<String, Vec<Label>>,
    /// Queues whose declaration was answered.
    pub(super) declared: Vec<String>,
    /// Publishers stop, and the queues that were left alone are read.
    pub(super) is_closing: bool,
}

impl Ledger {
    pub(super) fn deliver(&mut self, queue: &str, label: Label) {
        let (publisher, number) = label;
        assert!(
            self.sent.get(publisher as usize) > Some(&number),
            "{queue} has invented {label:?}"
        );
        self.delivered.entry(queue.into()).or_default().push(label);
    }

    pub(super) fn missing(&self, queue: &str) -> Vec<Label> {
        let delivered =
            BTreeSet::from_iter(self.delivered.get(queue).into_iter().flatten().copied());
        self.confirmed.difference(&delivered).copied().collect()
    }

    /// For a queue that had one consumer, and no fault while it did: no repeats, and no overtaking.
    pub(super) fn check_order(&self, queue: &str) {
        let mut last = BTreeMap::new();
        for &(publisher, number) in &self.delivered[queue] {
            let before = last.insert(publisher, number);
            assert!(before < Some(number), "{queue} has {number} of {publisher} after {before:?}");
        }
    }
}
