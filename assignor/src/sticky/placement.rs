//! Which partitions each member of a tier gets, as the cheapest flow through this network:
//!
//! ```text
//!                ┌─────── stays with its owner ───────┐
//! source ──▶ pool ──▶ hub for a rack that is near ──▶ member ──▶ sink
//!                └──▶ hub for any rack ───────────────┘     └──▶ odd partitions ──▶ sink
//! ```
//!
//! A pool is the partitions that have the same subscribers and racks. Hubs keep the number of
//! edges to the sum of pools and subscribers, where direct edges would need their product.

use std::collections::{BTreeMap, VecDeque};

use super::{
    network::{Edge, Network, Node, SINK, SOURCE, UNLIMITED},
    racks::Racks,
    tiers::{self, Tier},
};
use crate::{
    claims::Claims,
    index::{Bundle, Cohort, Index},
};

/// Topics are spread over the members only up to this many pairs of a bundle and a subscriber.
/// Where subscriptions nest, most of an even spread has to be undone again, which takes hundreds of
/// passes over the network: a minute for a million pairs, against a second without it.
const MAX_PAIRS_TO_SPREAD: usize = 30_000;

/// Writes the owner of each of the tier's partitions.
pub(super) fn place(
    index: &Index<'_>,
    cohorts: &[Cohort],
    claims: &Claims,
    racks: &Racks<'_>,
    tier: &Tier,
    owners: &mut [u32],
) {
    let members: Vec<_> = tier.cohorts.iter().flat_map(|&at| &cohorts[at].members).collect();
    let partitions: usize = tier.bundles.iter().map(|bundle| tiers::size(index, bundle)).sum();

    let mut network = Network::new();
    let odd = network.node();
    network.edge(odd, SINK, partitions % members.len(), 0);
    let mut seats = vec![Seat::default(); index.members.len()];
    for &&member in &members {
        let node = network.node();
        network.edge(node, SINK, partitions / members.len(), 0);
        network.edge(node, odd, 1, 0);
        seats[member].node = node;
    }

    let subscribers: Vec<_> = tier.bundles.iter().map(|bundle| bundle.members(cohorts)).collect();
    let spread = subscribers.iter().map(Vec::len).sum::<usize>() <= MAX_PAIRS_TO_SPREAD;
    let costs = Costs::new(members.len());
    let mut builder = Builder { index, claims, racks, costs, spread, network, seats };
    let bundles = tier.bundles.iter().zip(&subscribers);
    let routes: Vec<_> = bundles.map(|(bundle, members)| builder.add(bundle, members)).collect();
    let Builder { mut network, mut seats, .. } = builder;
    let placed = network.saturate();
    debug_assert_eq!(placed, partitions, "a tier's partitions fit its members");
    for routes in routes {
        routes.follow(&network, claims, &mut seats, owners);
    }
}

/// The cost of one partition. Each outweighs any amount of the one before.
struct Costs {
    /// It gives a member more than an even part of its bundle.
    crowding: i64,
    moving: i64,
    crossing_racks: i64,
}

impl Costs {
    fn new(members: usize) -> Self {
        // A plan that is not the best can be improved along one simple cycle. That has at most two
        // edges at each member, and only those edges carry the two lesser costs.
        let step = 2 * members as i64 + 1;
        Self { crowding: 1, moving: step, crossing_racks: step * (step + 1) }
    }
}

/// A member's node, and scratch space for the bundle or pool in hand.
#[derive(Clone, Default)]
struct Seat {
    node: Node,
    subscribes: bool,
    owned_in_bundle: usize,
    owned_in_pool: usize,
    release: Release,
}

/// Picks `count` out of `of` partitions at even intervals, so that a member gives up some of each
/// topic and not all of one.
#[derive(Clone, Default)]
struct Release {
    count: usize,
    of: usize,
    progress: usize,
}

impl Release {
    fn picks_next(&mut self) -> bool {
        self.progress += self.count;
        let picked = self.progress >= self.of;
        if picked {
            self.progress -= self.of;
        }
        picked
    }
}

struct Pool {
    partitions: Vec<u32>,
    /// Each owner, how many it owns here, and the edge by which it keeps them.
    stays: Vec<(usize, usize, Edge)>,
    /// The edge to each hub, by the hub's position.
    exits: Vec<(usize, Edge)>,
}

struct Hub {
    node: Node,
    /// The edges to each member, within an even part and beyond it.
    exits: Vec<(usize, Option<Edge>, Edge)>,
}

/// One bundle's part of the network.
struct Routes {
    pools: Vec<Pool>,
    hubs: Vec<Hub>,
}

struct Builder<'a> {
    index: &'a Index<'a>,
    claims: &'a Claims,
    racks: &'a Racks<'a>,
    costs: Costs,
    spread: bool,
    network: Network,
    seats: Vec<Seat>,
}

impl Builder<'_> {
    fn add(&mut self, bundle: &Bundle, subscribers: &[usize]) -> Routes {
        // Keyed by rack. `None` is the hub for any rack.
        let mut hub_members = BTreeMap::<_, Vec<_>>::new();
        for &member in subscribers {
            self.seats[member].subscribes = true;
            hub_members.entry(Some(self.racks.of_member(member))).or_default().push(member);
        }
        if self.racks.matter() {
            hub_members.insert(None, subscribers.to_vec());
        }
        let hub_racks: Vec<_> = hub_members.keys().copied().collect();
        let mut hubs: Vec<_> = hub_racks
            .iter()
            .map(|_| Hub { node: self.network.node(), exits: Vec::new() })
            .collect();

        let mut pools = Vec::new();
        for (near, partitions) in self.pools(bundle) {
            let node = self.network.node();
            self.network.edge(SOURCE, node, partitions.len(), 0);
            let stays = self.add_stays(node, &near, &partitions);
            let ways = near.iter().map(|&rack| (Some(rack), 0));
            let exits =
                ways.chain([(None, self.costs.crossing_racks)]).filter_map(|(rack, cost)| {
                    let hub = hub_racks.binary_search(&rack).ok()?;
                    Some((hub, self.network.edge(node, hubs[hub].node, UNLIMITED, cost)))
                });
            pools.push(Pool { exits: exits.collect(), partitions, stays });
        }

        let even_part = tiers::size(self.index, bundle).div_ceil(subscribers.len());
        let Costs { crowding, moving, .. } = self.costs;
        for (hub, members) in hubs.iter_mut().zip(hub_members.into_values()) {
            for member in members {
                let seat = &self.seats[member];
                let room = even_part.saturating_sub(seat.owned_in_bundle);
                let within =
                    self.spread.then(|| self.network.edge(hub.node, seat.node, room, moving));
                let beyond = self.network.edge(hub.node, seat.node, UNLIMITED, moving + crowding);
                hub.exits.push((member, within, beyond));
            }
        }
        for &member in subscribers {
            self.seats[member] = Seat { node: self.seats[member].node, ..Seat::default() };
        }
        Routes { pools, hubs }
    }

    /// The bundle's partitions, by the racks that are near them.
    fn pools(&self, bundle: &Bundle) -> Vec<(Vec<usize>, Vec<u32>)> {
        let mut positions = BTreeMap::new();
        let mut pools = Vec::new();
        for &topic in &bundle.topics {
            let view = self.index.topics[topic];
            let mut pool_of_set = Vec::new();
            for set in view.rack_sets() {
                let position = positions.entry(self.racks.near(set)).or_insert_with_key(|near| {
                    pools.push((near.clone(), Vec::new()));
                    pools.len() - 1
                });
                pool_of_set.push(*position);
            }
            for (number, partition) in self.index.partitions_of(topic).enumerate() {
                pools[pool_of_set[view.rack_set_of(number)]].1.push(partition as u32);
            }
        }
        pools
    }

    fn add_stays(
        &mut self,
        pool: Node,
        near: &[usize],
        partitions: &[u32],
    ) -> Vec<(usize, usize, Edge)> {
        let mut owners = Vec::new();
        for owner in partitions.iter().filter_map(|&at| self.claims.owner(at as usize)) {
            let seat = &mut self.seats[owner];
            if seat.subscribes {
                if seat.owned_in_pool == 0 {
                    owners.push(owner);
                }
                seat.owned_in_pool += 1;
            }
        }
        let stays = owners.into_iter().map(|owner| {
            let seat = &mut self.seats[owner];
            let owned = std::mem::take(&mut seat.owned_in_pool);
            seat.owned_in_bundle += owned;
            let is_near = near.contains(&self.racks.of_member(owner));
            let cost = if is_near { 0 } else { self.costs.crossing_racks };
            (owner, owned, self.network.edge(pool, seat.node, owned, cost))
        });
        stays.collect()
    }
}

impl Routes {
    /// Sends actual partitions along the edges, as many as each one's flow.
    fn follow(self, network: &Network, claims: &Claims, seats: &mut [Seat], owners: &mut [u32]) {
        let mut arrivals = vec![Vec::new(); self.hubs.len()];
        for Pool { mut partitions, stays, exits } in self.pools {
            for (nth, &(owner, of, edge)) in stays.iter().enumerate() {
                // Owners start at different points, or all would give up the same topics.
                let count = of - network.flow(edge);
                seats[owner].release = Release { count, of, progress: nth % of };
            }
            // The default `Release`, of an owner that may keep nothing here, picks every partition.
            partitions.retain(|&partition| match claims.owner(partition as usize) {
                Some(owner) if !seats[owner].release.picks_next() => {
                    owners[partition as usize] = owner as u32;
                    false
                }
                _ => true,
            });
            for &(owner, ..) in &stays {
                seats[owner].release = Release::default();
            }
            let quotas = exits.into_iter().map(|(hub, edge)| (hub, network.flow(edge)));
            deal(partitions, quotas, |partition, hub| arrivals[hub].push(partition));
        }
        for (hub, mut partitions) in self.hubs.into_iter().zip(arrivals) {
            partitions.sort();
            let quotas = hub.exits.into_iter().map(|(member, within, beyond)| {
                (member, within.map_or(0, |edge| network.flow(edge)) + network.flow(beyond))
            });
            deal(partitions, quotas, |partition, member| {
                owners[partition as usize] = member as u32
            });
        }
    }
}

/// Deals partitions out in turn, so that neighbours go to different takers. The quotas add up to
/// the number of partitions.
fn deal(
    partitions: Vec<u32>,
    quotas: impl Iterator<Item = (usize, usize)>,
    mut give: impl FnMut(u32, usize),
) {
    let mut turns: VecDeque<_> = quotas.filter(|&(_, quota)| quota > 0).collect();
    for partition in partitions {
        let (taker, quota) = turns.pop_front().expect("as much flows out of a node as into it");
        give(partition, taker);
        if quota > 1 {
            turns.push_back((taker, quota - 1));
        }
    }
}
