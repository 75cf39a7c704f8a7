use std::borrow::Borrow;
use std::hash::Hash;

use foldhash::HashMap;

/// A map that usually has one entry at most, and then needs neither an allocation nor a hash.
pub struct FewMap<K, V>(Entries<K, V>);

enum Entries<K, V> {
    None,
    One(K, V),
    Many(Box<HashMap<K, V>>),
}

impl<K, V> Default for FewMap<K, V> {
    fn default() -> Self {
        Self(Entries::None)
    }
}

impl<K: Eq + Hash, V> FewMap<K, V> {
    #[inline]
    pub fn len(&self) -> usize {
        match &self.0 {
            Entries::None => 0,
            Entries::One(..) => 1,
            Entries::Many(many) => many.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        match &self.0 {
            Entries::One(own, value) if own.borrow() == key => Some(value),
            Entries::Many(many) => many.get(key),
            _ => None,
        }
    }

    #[inline]
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        match &mut self.0 {
            Entries::One(own, value) if own == key => Some(value),
            Entries::Many(many) => many.get_mut(key),
            _ => None,
        }
    }

    pub fn contains_key(&self, key: &K) -> bool {
        self.get(key).is_some()
    }

    #[inline]
    pub(crate) fn get_or_insert_with(&mut self, key: K, make: impl FnOnce() -> V) -> &mut V
    where
        K: Copy,
    {
        if self.get(&key).is_none() {
            self.insert(key, make());
        }
        self.get_mut(&key).expect("it is there now")
    }

    pub fn insert(&mut self, key: K, value: V) {
        self.0 = match std::mem::take(self).0 {
            Entries::One(other, kept) if other != key => {
                Entries::Many(Box::new(HashMap::from_iter([(other, kept), (key, value)])))
            }
            Entries::None | Entries::One(..) => Entries::One(key, value),
            Entries::Many(mut many) => {
                many.insert(key, value);
                Entries::Many(many)
            }
        };
    }

    pub fn remove<Q: Eq + Hash + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        self.get(key)?;
        match &mut self.0 {
            Entries::Many(many) if many.len() > 1 => many.remove(key),
            _ => std::mem::take(self).into_values().next(),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        let (one, many) = match &self.0 {
            Entries::None => (None, None),
            Entries::One(key, value) => (Some((key, value)), None),
            Entries::Many(many) => (None, Some(many.iter())),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }

    pub(crate) fn into_values(self) -> impl Iterator<Item = V> {
        let (one, many) = match self.0 {
            Entries::None => (None, None),
            Entries::One(_, value) => (Some(value), None),
            Entries::Many(many) => (None, Some(many.into_values())),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn it_is_a_map_at_every_size(steps in prop::collection::vec((0..3, 0..3u8, 0..9u8), 0..40)) {
            let (mut map, mut model) = (FewMap::default(), BTreeMap::new());
            for (action, key, value) in steps {
                match action {
                    0 => prop_assert_eq!(map.remove(&key), model.remove(&key)),
                    1 => (map.insert(key, value), model.insert(key, value)).0,
                    _ => prop_assert_eq!(
                        map.get_or_insert_with(key, || value),
                        model.entry(key).or_insert(value)
                    ),
                }
                prop_assert_eq!(map.len(), model.len());
                prop_assert_eq!(BTreeMap::from_iter(map.iter()), BTreeMap::from_iter(&model));
            }
        }
    }
}
