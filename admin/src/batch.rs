//! The items of one call, each of which ends in a result of its own.

use std::collections::BTreeMap;

use crate::{
    Error, Results,
    call::{Call, Failure},
};

/// Items are tried in rounds. One that a round does not settle is in the next.
pub(crate) struct Batch<K, T> {
    /// Each with its last retriable failure.
    pending: BTreeMap<K, Option<Error>>,
    settled: BTreeMap<K, Result<T, Error>>,
    has_started: bool,
}

impl<K: Ord + Clone, T> Batch<K, T> {
    pub(crate) fn new(keys: impl IntoIterator<Item = K>) -> Self {
        let pending = keys.into_iter().map(|key| (key, None)).collect();
        Self { pending, settled: BTreeMap::new(), has_started: false }
    }

    /// Fails the items that cannot be right, before they can spoil a request for the others.
    pub(crate) fn refusing(
        mut self,
        check: impl Fn(&K) -> Result<(), ottla_client::Error>,
    ) -> Self {
        for key in self.pending() {
            if let Err(error) = check(&key) {
                self.settle(&key, Err(Failure::Persistent(error.into())));
            }
        }
        self
    }

    /// The items to try now. `None` once all are settled, which the deadline also does.
    pub(crate) async fn next_round(&mut self, call: &mut Call<'_>) -> Option<Vec<K>> {
        if self.pending.is_empty() {
            return None;
        }
        if std::mem::replace(&mut self.has_started, true) && !call.back_off().await {
            let expired = std::mem::take(&mut self.pending).into_iter();
            self.settled.extend(expired.map(|(key, cause)| (key, Err(call.timeout(cause)))));
            return None;
        }
        Some(self.pending())
    }

    /// Takes an attempt's outcome. What a reply says of an item that is not pending is ignored.
    pub(crate) fn settle(&mut self, key: &K, attempt: Result<T, Failure>) {
        let Some(cause) = self.pending.get_mut(key) else { return };
        let result = match attempt {
            Ok(value) => Ok(value),
            Err(Failure::Persistent(error)) => Err(error),
            // The deadline cut the attempt short, so the earlier failure says more.
            Err(Failure::Retriable(Error::Timeout { .. })) => return,
            Err(Failure::Retriable(error)) => {
                *cause = Some(error);
                return;
            }
        };
        self.pending.remove(key);
        self.settled.insert(key.clone(), result);
    }

    /// Takes what one request gave for `keys`: an outcome for each, or one failure for them all.
    pub(crate) fn settle_all(&mut self, keys: &[K], reply: Result<Outcomes<K, T>, Failure>) {
        match reply {
            Ok(outcomes) => outcomes.into_iter().for_each(|(key, it)| self.settle(&key, it)),
            Err(failure) => keys.iter().for_each(|key| self.settle(key, Err(failure.clone()))),
        }
    }

    pub(crate) fn finish(self) -> Results<K, T> {
        Results(self.settled)
    }

    fn pending(&self) -> Vec<K> {
        self.pending.keys().cloned().collect()
    }
}

/// What one attempt has found out about each item.
pub(crate) type Outcomes<K, T> = Vec<(K, Result<T, Failure>)>;

pub(crate) fn names(names: impl IntoIterator<Item: AsRef<str>>) -> impl Iterator<Item = String> {
    names.into_iter().map(|name| name.as_ref().to_owned())
}
