//! Maximum flow at minimum cost, by the primal-dual method: Dijkstra's search prices the nodes so
//! that the cheapest routes cost nothing, and Dinic's algorithm then fills all of those at once.

use std::{cmp::Reverse, collections::BinaryHeap};

pub(super) type Node = usize;

pub(super) const SOURCE: Node = 0;
pub(super) const SINK: Node = 1;
pub(super) const UNLIMITED: usize = usize::MAX;

const UNREACHED: u32 = u32::MAX;

/// Names an edge, to read its flow.
#[derive(Clone, Copy)]
pub(super) struct Edge {
    from: u32,
    position: u32,
}

/// One direction of an edge.
#[derive(Clone, Copy)]
struct Link {
    to: u32,
    /// The position of the other direction among the links of `to`.
    back: u32,
    room: usize,
    cost: i64,
}

pub(super) struct Network {
    links: Vec<Vec<Link>>,
}

impl Network {
    pub(super) fn new() -> Self {
        Self { links: vec![Vec::new(), Vec::new()] }
    }

    pub(super) fn node(&mut self) -> Node {
        self.links.push(Vec::new());
        self.links.len() - 1
    }

    /// `cost` is for each unit, and not negative.
    pub(super) fn edge(&mut self, from: Node, to: Node, capacity: usize, cost: i64) -> Edge {
        let (position, back) = (self.links[from].len() as u32, self.links[to].len() as u32);
        self.links[from].push(Link { to: to as u32, back, room: capacity, cost });
        self.links[to].push(Link { to: from as u32, back: position, room: 0, cost: -cost });
        Edge { from: from as u32, position }
    }

    pub(super) fn flow(&self, edge: Edge) -> usize {
        let link = &self.links[edge.from as usize][edge.position as usize];
        self.links[link.to as usize][link.back as usize].room
    }

    /// Sends as much as possible from the source to the sink, as cheaply as possible, and returns
    /// how much. Every pass of either loop sends at least one unit, so it ends.
    pub(super) fn saturate(&mut self) -> usize {
        let mut prices = vec![0; self.links.len()];
        let mut sent = 0;
        while self.reprice(&mut prices) {
            loop {
                let depths = self.depths(|from, link| net_cost(&prices, from, link) == 0);
                if depths[SINK] == UNREACHED {
                    break;
                }
                sent += self.fill_shortest_routes(&prices, &depths);
            }
        }
        sent
    }

    /// Which nodes the source could still send to.
    pub(super) fn reachable(&self) -> Vec<bool> {
        self.depths(|_, _| true).into_iter().map(|depth| depth != UNREACHED).collect()
    }

    /// Keeps the net cost of every link with room at zero or more, and makes it zero along the
    /// cheapest routes to the sink. Returns whether there is a route.
    fn reprice(&self, prices: &mut [i64]) -> bool {
        let mut distances = vec![i64::MAX; self.links.len()];
        distances[SOURCE] = 0;
        let mut frontier = BinaryHeap::from([Reverse((0, SOURCE))]);
        while let Some(Reverse((distance, node))) = frontier.pop() {
            if node == SINK {
                for (price, own) in prices.iter_mut().zip(distances) {
                    *price += own.min(distance);
                }
                return true;
            }
            if distance != distances[node] {
                continue;
            }
            for link in self.links[node].iter().filter(|link| link.room > 0) {
                let (to, through) = (link.to as usize, distance + net_cost(prices, node, link));
                if through < distances[to] {
                    distances[to] = through;
                    frontier.push(Reverse((through, to)));
                }
            }
        }
        false
    }

    /// How many usable links with room lie between the source and each node.
    fn depths(&self, usable: impl Fn(Node, &Link) -> bool) -> Vec<u32> {
        let mut depths = vec![UNREACHED; self.links.len()];
        depths[SOURCE] = 0;
        let mut queue = vec![SOURCE];
        let mut visited = 0;
        while let Some(&node) = queue.get(visited).filter(|&&node| node != SINK) {
            visited += 1;
            for link in &self.links[node] {
                let to = link.to as usize;
                if link.room > 0 && depths[to] == UNREACHED && usable(node, link) {
                    depths[to] = depths[node] + 1;
                    queue.push(to);
                }
            }
        }
        depths
    }

    /// A depth-first search with its own stack, since a route can pass through every member.
    fn fill_shortest_routes(&mut self, prices: &[i64], depths: &[u32]) -> usize {
        // For each node, the first link that is not known to be a dead end.
        let mut next = vec![0; self.links.len()];
        let mut route: Vec<Node> = Vec::new();
        let mut node = SOURCE;
        let mut sent = 0;
        loop {
            if node == SINK {
                let rooms = route.iter().map(|&from| self.links[from][next[from]].room);
                let amount = rooms.min().expect("the source is not the sink");
                for from in route.drain(..) {
                    let link = &mut self.links[from][next[from]];
                    link.room -= amount;
                    let (to, back) = (link.to as usize, link.back as usize);
                    self.links[to][back].room += amount;
                }
                sent += amount;
                node = SOURCE;
            }
            let onward = self.links[node][next[node]..].iter().position(|link| {
                link.room > 0
                    && depths[link.to as usize] == depths[node] + 1
                    && net_cost(prices, node, link) == 0
            });
            if let Some(skipped) = onward {
                next[node] += skipped;
                route.push(node);
                node = self.links[node][next[node]].to as usize;
            } else {
                next[node] = self.links[node].len();
                let Some(previous) = route.pop() else { return sent };
                next[previous] += 1;
                node = previous;
            }
        }
    }
}

fn net_cost(prices: &[i64], from: Node, link: &Link) -> i64 {
    link.cost + prices[from] - prices[link.to as usize]
}
