//! What a call about several items returns.

use std::{
    collections::{BTreeMap, btree_map},
    ops::{Deref, DerefMut},
};

use crate::Error;

/// One result for each item that was asked about. It is a map, in the order of their names.
#[derive(Clone, Debug)]
#[must_use = "each item may have failed; `all` gives the first failure"]
pub struct Results<K, T>(pub(crate) BTreeMap<K, Result<T, Error>>);

impl<K: Ord, T> Results<K, T> {
    /// The value of every item.
    ///
    /// # Errors
    /// That of the first item that has failed. The others may have taken effect.
    pub fn all(self) -> Result<BTreeMap<K, T>, Error> {
        self.into_iter().map(|(key, result)| Ok((key, result?))).collect()
    }
}

impl<K, T> Deref for Results<K, T> {
    type Target = BTreeMap<K, Result<T, Error>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<K, T> DerefMut for Results<K, T> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<K, T> Default for Results<K, T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord, T> FromIterator<(K, Result<T, Error>)> for Results<K, T> {
    fn from_iter<I: IntoIterator<Item = (K, Result<T, Error>)>>(results: I) -> Self {
        Self(results.into_iter().collect())
    }
}

impl<K, T> IntoIterator for Results<K, T> {
    type Item = (K, Result<T, Error>);
    type IntoIter = btree_map::IntoIter<K, Result<T, Error>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a, K, T> IntoIterator for &'a Results<K, T> {
    type Item = (&'a K, &'a Result<T, Error>);
    type IntoIter = btree_map::Iter<'a, K, Result<T, Error>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}
