use std::collections::BTreeMap;

use crate::{
    cluster::racks_matter,
    index::{Bundle, Index},
};

/// The members' racks as small integers. Where racks do not matter, no member has one.
pub(super) struct Racks<'a> {
    numbers: BTreeMap<&'a str, usize>,
    of_member: Vec<usize>,
}

impl<'a> Racks<'a> {
    /// Stands for the members without a rack, which are near every partition.
    const NONE: usize = 0;

    pub(super) fn new(index: &Index<'a>, bundles: &[Bundle]) -> Self {
        let mut numbers = BTreeMap::new();
        for rack in index.members.iter().filter_map(|member| member.rack()) {
            let number = numbers.len() + 1;
            numbers.entry(rack).or_insert(number);
        }
        let topics = bundles.iter().flat_map(|bundle| &bundle.topics).map(|&at| index.topics[at]);
        if !racks_matter(topics, |rack| numbers.contains_key(rack)) {
            numbers.clear();
        }
        let number_of = |rack| numbers.get(rack).copied();
        let racks = index.members.iter().map(|member| member.rack().and_then(number_of));
        let of_member = racks.map(|rack| rack.unwrap_or(Self::NONE)).collect();
        Self { numbers, of_member }
    }

    pub(super) fn matter(&self) -> bool {
        !self.numbers.is_empty()
    }

    pub(super) fn of_member(&self, member: usize) -> usize {
        self.of_member[member]
    }

    /// The members' racks that are near a partition with replicas on `replica_racks`.
    pub(super) fn near(&self, replica_racks: &[Box<str>]) -> Vec<usize> {
        let near = replica_racks.iter().filter_map(|rack| self.numbers.get(&**rack).copied());
        near.chain([Self::NONE]).collect()
    }
}
