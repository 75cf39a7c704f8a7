//! What a lane has delivered and its client has not settled, by tag.

use std::mem;
use std::ops::RangeInclusive;

use foldhash::HashMap;

/// It has no memory while it is empty. Any tag is found in constant time, in whatever order.
pub(super) struct Ledger<T> {
    entries: HashMap<u64, T>,
    /// No entry has a lower tag.
    floor: u64,
    /// The most that it has held since it was last empty. It is likely to hold as many again.
    peak: usize,
}

impl<T> Default for Ledger<T> {
    fn default() -> Self {
        Self { entries: HashMap::default(), floor: 0, peak: 0 }
    }
}

impl<T> Ledger<T> {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub(super) fn get(&self, tag: u64) -> Option<&T> {
        self.entries.get(&tag)
    }

    pub(super) fn get_mut(&mut self, tag: u64) -> Option<&mut T> {
        self.entries.get_mut(&tag)
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &T> {
        self.entries.values()
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries.values_mut()
    }

    #[inline]
    pub(super) fn insert(&mut self, tag: u64, entry: T) {
        if self.entries.is_empty() {
            self.entries.reserve(mem::take(&mut self.peak));
            self.floor = tag;
        }
        self.entries.insert(tag, entry);
        (self.floor, self.peak) = (self.floor.min(tag), self.peak.max(self.entries.len()));
    }

    #[inline]
    pub(super) fn remove(&mut self, tag: u64) -> Option<T> {
        let entry = self.entries.remove(&tag);
        if self.entries.is_empty() {
            self.entries.shrink_to_fit();
        }
        entry
    }

    /// Those that it has within a range, in ascending order. A client that settles all up to a tag,
    /// again and again, pays a constant for each tag.
    pub(super) fn tags(&mut self, range: RangeInclusive<u64>) -> Vec<u64> {
        let (first, last) = (self.floor.max(*range.start()), *range.end());
        let mut tags: Vec<_> = if last.saturating_sub(first) < self.entries.capacity() as u64 {
            (first..=last).filter(|tag| self.entries.contains_key(tag)).collect()
        } else {
            self.entries.keys().copied().filter(|tag| range.contains(tag)).collect()
        };
        tags.sort_unstable();
        if first == self.floor {
            self.floor = tags.first().copied().unwrap_or(first);
        }
        tags
    }

    /// In the order of their tags.
    pub(super) fn take_all(&mut self) -> impl Iterator<Item = T> + use<T> {
        let mut entries = Vec::from_iter(mem::take(&mut self.entries));
        entries.sort_unstable_by_key(|entry| entry.0);
        entries.into_iter().map(|entry| entry.1)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn it_finds_what_an_ordered_set_would(
            steps in prop::collection::vec((0..3, 0..40u64, 0..40u64), 0..200),
        ) {
            let (mut ledger, mut model) = (Ledger::default(), BTreeSet::new());
            for (action, tag, span) in steps {
                match action {
                    0 => prop_assert_eq!(ledger.remove(tag), model.take(&tag)),
                    1 => (ledger.insert(tag, tag), model.insert(tag)).0,
                    _ => {
                        let expected = Vec::from_iter(model.range(tag..=tag + span).copied());
                        prop_assert_eq!(ledger.tags(tag..=tag + span), expected);
                    }
                }
            }
            prop_assert!(ledger.take_all().eq(model));
        }
    }
}
