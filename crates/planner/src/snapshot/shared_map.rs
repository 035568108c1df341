//! A map whose copies share all that they have in common.
//!
//! A snapshot is taken for every pass, while observers go on changing the state. With these maps,
//! taking one copies nothing, and the first change after it copies only keys and pointers.

use std::{borrow::Borrow, collections::BTreeMap, fmt, ops::Index, sync::Arc};

use stockman_api::{ClusterUid, MachineUid};

pub type ByName<T> = SharedMap<String, T>;
pub type ByMachine<T> = SharedMap<MachineUid, T>;
pub type ByCluster<T> = SharedMap<ClusterUid, T>;
/// For the kinds whose uids have no type of their own.
pub type ByUid<T> = SharedMap<String, T>;

/// It has the methods of a `BTreeMap`, and iterates in the order of its keys.
#[derive(PartialEq)]
pub struct SharedMap<K, V>(Arc<BTreeMap<K, Arc<V>>>);

impl<K: Ord, V> SharedMap<K, V> {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get<Q: Ord + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.0.get(key).map(Arc::as_ref)
    }

    pub fn contains_key<Q: Ord + ?Sized>(&self, key: &Q) -> bool
    where
        K: Borrow<Q>,
    {
        self.0.contains_key(key)
    }

    pub fn iter(&self) -> Iter<'_, K, V> {
        self.0.iter().map(|(key, value)| (key, value.as_ref()))
    }

    pub fn keys(&self) -> impl DoubleEndedIterator<Item = &K> + Clone {
        self.0.keys()
    }

    pub fn values(&self) -> impl DoubleEndedIterator<Item = &V> + Clone {
        self.0.values().map(Arc::as_ref)
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }
}

impl<K: Ord + Clone, V: Clone> SharedMap<K, V> {
    pub fn get_mut<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        if !self.contains_key(key) {
            return None;
        }
        Arc::make_mut(&mut self.0).get_mut(key).map(Arc::make_mut)
    }

    pub fn get_or_default(&mut self, key: K) -> &mut V
    where
        V: Default,
    {
        Arc::make_mut(Arc::make_mut(&mut self.0).entry(key).or_default())
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&K, &mut V)> {
        Arc::make_mut(&mut self.0).iter_mut().map(|(key, value)| (key, Arc::make_mut(value)))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        Arc::make_mut(&mut self.0).values_mut().map(Arc::make_mut)
    }

    pub fn insert(&mut self, key: K, value: V) {
        Arc::make_mut(&mut self.0).insert(key, Arc::new(value));
    }

    pub fn remove<Q: Ord + ?Sized>(&mut self, key: &Q) -> Option<Arc<V>>
    where
        K: Borrow<Q>,
    {
        if !self.contains_key(key) {
            return None;
        }
        Arc::make_mut(&mut self.0).remove(key)
    }

    /// `keep` may be asked twice, so that a map which loses nothing stays shared.
    pub fn retain(&mut self, keep: impl Fn(&K, &V) -> bool) {
        if !self.iter().all(|(key, value)| keep(key, value)) {
            Arc::make_mut(&mut self.0).retain(|key, value| keep(key, value));
        }
    }
}

pub type Iter<'a, K, V> = std::iter::Map<
    std::collections::btree_map::Iter<'a, K, Arc<V>>,
    fn((&'a K, &'a Arc<V>)) -> (&'a K, &'a V),
>;

impl<'a, K: Ord, V> IntoIterator for &'a SharedMap<K, V> {
    type Item = (&'a K, &'a V);
    type IntoIter = Iter<'a, K, V>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<K, V> Clone for SharedMap<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K, V> Default for SharedMap<K, V> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K: fmt::Debug, V: fmt::Debug> fmt::Debug for SharedMap<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<K, V> From<BTreeMap<K, Arc<V>>> for SharedMap<K, V> {
    fn from(entries: BTreeMap<K, Arc<V>>) -> Self {
        Self(Arc::new(entries))
    }
}

impl<K: Ord, V> FromIterator<(K, V)> for SharedMap<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let shared = entries.into_iter().map(|(key, value)| (key, Arc::new(value)));
        Self(Arc::new(shared.collect()))
    }
}

impl<K: Ord + Borrow<Q>, Q: Ord + ?Sized, V> Index<&Q> for SharedMap<K, V> {
    type Output = V;

    fn index(&self, key: &Q) -> &V {
        &self.0[key]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers() -> ByName<u32> {
        [("a", 1), ("b", 2), ("c", 3)]
            .into_iter()
            .map(|(key, value)| (key.to_owned(), value))
            .collect()
    }

    #[test]
    fn no_change_reaches_an_earlier_copy() {
        let mut changed = numbers();
        let copy = changed.clone();
        *changed.get_mut("a").unwrap() = 10;
        changed.remove("b");
        *changed.get_or_default("d".to_owned()) += 4;
        changed.values_mut().for_each(|value| *value += 1);
        changed.retain(|_, value| *value != 4);

        assert_eq!(copy, numbers());
        assert_eq!(format!("{changed:?}"), r#"{"a": 11, "d": 5}"#);
    }

    #[test]
    fn a_change_copies_only_the_value_that_it_touches() {
        let mut changed = numbers();
        let copy = changed.clone();
        changed.retain(|_, _| true);
        changed.remove("absent");
        assert!(changed.get_mut("absent").is_none());
        assert!(Arc::ptr_eq(&changed.0, &copy.0));

        *changed.get_mut("a").unwrap() = 10;
        assert!(std::ptr::eq(&changed["b"], &copy["b"]));
    }
}
