//! Every test calls its topic and its group the same, so on the broker each has an alias.
//!
//! An alias is as long as its name. It can then be swapped wherever it stands in a frame, also
//! within the payloads that members send each other.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::every_test::needs_the_testkit;

#[derive(Default)]
pub(super) struct Names(Mutex<BTreeMap<String, String>>);

impl Names {
    pub(super) fn alias(&self, name: &str) -> String {
        // Such a name would be found in bytes that are no name.
        if name.len() < 6 {
            needs_the_testkit()
        }
        let fresh = || std::iter::repeat_with(fastrand::alphanumeric).take(name.len()).collect();
        self.0.lock().unwrap().entry(name.into()).or_insert_with(fresh).clone()
    }

    pub(super) fn name(&self, alias: &str) -> String {
        let mut name = alias.as_bytes().to_vec();
        self.restore(&mut name);
        String::from_utf8(name).unwrap()
    }

    pub(super) fn disguise(&self, frame: &mut [u8]) {
        self.longest_first().iter().for_each(|(name, alias)| replace(frame, name, alias));
    }

    pub(super) fn restore(&self, frame: &mut [u8]) {
        self.longest_first().iter().for_each(|(name, alias)| replace(frame, alias, name));
    }

    /// One name may be part of another.
    fn longest_first(&self) -> Vec<(String, String)> {
        let mut pairs = Vec::from_iter(self.0.lock().unwrap().clone());
        pairs.sort_by_key(|(name, _)| std::cmp::Reverse(name.len()));
        pairs
    }
}

fn replace(mut bytes: &mut [u8], from: &str, to: &str) {
    while let Some(start) = bytes.windows(from.len()).position(|part| part == from.as_bytes()) {
        let found;
        (found, bytes) = bytes[start..].split_at_mut(from.len());
        found.copy_from_slice(to.as_bytes());
    }
}
