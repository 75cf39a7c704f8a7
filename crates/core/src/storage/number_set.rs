use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// A bitmap's smallest form takes about as much memory as this many plain numbers.
const FEW_MAX: usize = 64;

/// A set that costs bits per member when it is large, and little when it is small.
/// Its serialised form is part of the data folder's format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NumberSet(Members);

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Members {
    /// Sorted.
    Few(SmallVec<[u64; 2]>),
    Many(Box<RoaringTreemap>),
}

impl NumberSet {
    #[inline]
    pub fn len(&self) -> u64 {
        match &self.0 {
            Members::Few(few) => few.len() as u64,
            Members::Many(many) => many.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        match &self.0 {
            Members::Few(few) => few.is_empty(),
            Members::Many(many) => many.is_empty(),
        }
    }

    #[inline]
    pub fn contains(&self, number: u64) -> bool {
        match &self.0 {
            Members::Few(few) => few.binary_search(&number).is_ok(),
            Members::Many(many) => many.contains(number),
        }
    }

    pub fn insert(&mut self, number: u64) {
        match &mut self.0 {
            Members::Few(few) if few.len() >= FEW_MAX => {
                let many = few.iter().copied().chain([number]).collect();
                self.0 = Members::Many(Box::new(many));
            }
            Members::Few(few) => {
                if let Err(place) = few.binary_search(&number) {
                    few.insert(place, number);
                }
            }
            // Most come in ascending order, and then need no search.
            Members::Many(many) => _ = many.try_push(number).is_ok() || many.insert(number),
        }
    }

    /// Returns whether it was a member.
    pub(crate) fn remove(&mut self, number: u64) -> bool {
        match &mut self.0 {
            Members::Few(few) => few.binary_search(&number).map(|it| few.remove(it)).is_ok(),
            Members::Many(many) => many.remove(number),
        }
    }

    pub fn subtract(&mut self, other: &Self) {
        match (&mut self.0, &other.0) {
            (Members::Many(ours), Members::Many(theirs)) => **ours -= &**theirs,
            (Members::Few(ours), _) => ours.retain(|number| !other.contains(*number)),
            _ => other.iter().for_each(|number| _ = self.remove(number)),
        }
    }

    pub(crate) fn remove_through(&mut self, last: u64) {
        match &mut self.0 {
            Members::Few(few) => few.retain(|number| *number > last),
            Members::Many(many) => _ = many.remove_range(..=last),
        }
    }

    /// In ascending order.
    pub fn iter(&self) -> impl Iterator<Item = u64> {
        let (few, many) = match &self.0 {
            Members::Few(few) => (&few[..], None),
            Members::Many(many) => (&[][..], Some(many.iter())),
        };
        few.iter().copied().chain(many.into_iter().flatten())
    }

    /// Without the lowest `rank`, which it need not go through.
    pub(crate) fn iter_from(&self, rank: u64) -> impl Iterator<Item = u64> {
        let (few, many) = match &self.0 {
            Members::Few(few) => (few.get(rank as usize..).unwrap_or_default(), None),
            Members::Many(many) => (&[][..], Some(from_rank(many, rank))),
        };
        few.iter().copied().chain(many.into_iter().flatten())
    }

    /// How many members are this number or below.
    pub(crate) fn rank(&self, number: u64) -> u64 {
        match &self.0 {
            Members::Few(few) => few.partition_point(|&it| it <= number) as u64,
            Members::Many(many) => many.rank(number),
        }
    }

    pub fn add_to(&self, union: &mut RoaringTreemap) {
        match &self.0 {
            Members::Few(few) => union.extend(few),
            Members::Many(many) => *union |= &**many,
        }
    }

    /// Takes the smallest form, in which a run of numbers costs no more than two.
    pub(crate) fn compress(&mut self) {
        if let Members::Many(many) = &mut self.0 {
            many.optimize();
        }
    }
}

pub(crate) fn from_rank(numbers: &RoaringTreemap, rank: u64) -> impl Iterator<Item = u64> {
    let mut rest = numbers.iter();
    rest.advance_to(numbers.select(rank).unwrap_or(u64::MAX));
    rest
}

impl Default for NumberSet {
    fn default() -> Self {
        Self(Members::Few(SmallVec::new()))
    }
}

impl PartialEq for NumberSet {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl Extend<u64> for NumberSet {
    fn extend<I: IntoIterator<Item = u64>>(&mut self, numbers: I) {
        numbers.into_iter().for_each(|number| self.insert(number));
    }
}

impl FromIterator<u64> for NumberSet {
    fn from_iter<I: IntoIterator<Item = u64>>(numbers: I) -> Self {
        let mut sorted = SmallVec::<[u64; 2]>::from_iter(numbers);
        sorted.sort_unstable();
        sorted.dedup();
        if sorted.len() <= FEW_MAX {
            return Self(Members::Few(sorted));
        }
        let mut many = RoaringTreemap::new();
        for run in sorted.chunk_by(|one, next| one + 1 == *next) {
            many.insert_range(run[0]..=run[run.len() - 1]);
        }
        many.optimize();
        Self(Members::Many(Box::new(many)))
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
        fn it_is_a_set_at_every_size(steps in prop::collection::vec((0..200u64, 0..4), 0..400)) {
            let (mut set, mut model) = (NumberSet::default(), BTreeSet::new());
            for (step, action) in steps {
                // Around the point where the bitmap starts its second tree.
                let number = u64::from(u32::MAX) - 100 + step;
                if action == 0 {
                    prop_assert_eq!(set.remove(number), model.remove(&number));
                } else {
                    set.insert(number);
                    model.insert(number);
                }
                prop_assert_eq!(set.contains(number), model.contains(&number));
            }
            prop_assert!(set.iter().eq(model.iter().copied()));
            prop_assert_eq!(set.len(), model.len() as u64);
            prop_assert_eq!(&model.iter().rev().chain(&model).copied().collect::<NumberSet>(), &set);
            model.iter().for_each(|&number| _ = set.remove(number));
            prop_assert!(set.is_empty());
        }
    }
}
