//! The cost of a placement. Its weights put the aims in order: room for every demand, local memory and devices, L3s
//! that are not shared, few L3s, and little to move.

use super::problem::{FAR_DISTANCE, Item, LOCAL_DISTANCE, Problem, UNIT};

/// For each CPU, core or L3 that a demand lacks.
const LACK: u64 = 1_000_000;
/// Pages that do not fit, or a neighbour in an L3 that should have none.
const CONFLICT: u64 = 100_000;
/// An optional demand that gets nothing. It also costs its size, so that the larger of two is placed.
const NOT_PLACED: u64 = 20_000;
/// All pages, or one device, in the other socket.
const REMOTE: u64 = 2000;
const FURTHER_NODE: u64 = 600;
const FURTHER_SOCKET: u64 = 300;
/// An L3 with several workloads, and each demand in it. Those that must share so gather in few L3s.
const SHARED_L3: u64 = 300;
const SHARER: u64 = 150;
/// Less than a move, so that a demand whose size wavers keeps the one L3 that it could spare.
const L3: u64 = 20;
const MOVE: u64 = 30;
const STEP_AWAY: u64 = 2;
/// Pages cost 10 for a GiB and this for 100 GiB, by the square root.
const MAX_PAGES: f64 = 100.0;

/// The load of an L3 whose free CPUs are all needed.
const FULL: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// For needs that are not met.
    pub unmet: u64,
    /// For all other aims.
    pub other: u64,
}

impl Cost {
    pub fn total(self) -> u64 {
        self.unmet + self.other
    }
}

/// What the demands use of one L3.
#[derive(Clone, Copy, Default)]
struct L3Use {
    demands: u64,
    /// Those of them that need it to themselves.
    owners: u64,
    load: u64,
}

/// A placement of some of the demands, with its cost.
#[derive(Clone)]
pub struct Assignment<'a> {
    pub problem: &'a Problem<'a>,
    /// The L3s of each demand.
    pub l3s: Vec<Vec<usize>>,
    pub cost: u64,
    uses: Vec<L3Use>,
    /// The bytes that move to each domain.
    arriving: Vec<u128>,
}

impl<'a> Assignment<'a> {
    pub fn empty(problem: &'a Problem<'a>) -> Self {
        Self {
            problem,
            l3s: vec![Vec::new(); problem.items.len()],
            cost: 0,
            uses: vec![L3Use::default(); problem.domain_of.len()],
            arriving: vec![0; problem.domains.len()],
        }
    }

    pub fn add(&mut self, index: usize, l3s: Vec<usize>) {
        let item = &self.problem.items[index];
        self.cost += self.cost_of_adding(item, &l3s).total();
        for (l3, added) in uses(item, &l3s) {
            self.uses[l3] = self.uses[l3].combined(added, u64::saturating_add);
        }
        for (domain, bytes) in arrivals(item, &self.problem.domains_of(&l3s)) {
            self.arriving[domain] += bytes;
        }
        self.l3s[index] = l3s;
    }

    /// Takes out a demand that was added, and returns its L3s.
    pub fn remove(&mut self, index: usize) -> Vec<usize> {
        let item = &self.problem.items[index];
        let l3s = std::mem::take(&mut self.l3s[index]);
        for (l3, removed) in uses(item, &l3s) {
            self.uses[l3] = self.uses[l3].combined(removed, u64::saturating_sub);
        }
        for (domain, bytes) in arrivals(item, &self.problem.domains_of(&l3s)) {
            self.arriving[domain] -= bytes;
        }
        self.cost -= self.cost_of_adding(item, &l3s).total();
        l3s
    }

    pub fn cost_of_adding(&self, item: &Item<'_>, l3s: &[usize]) -> Cost {
        let domains = self.problem.domains_of(l3s);
        let mut cost = cost_alone(self.problem, item, l3s, &domains);
        for (l3, added) in uses(item, l3s) {
            let more = self.cost_of_use(l3, added);
            cost.unmet += more.unmet;
            cost.other += more.other;
        }
        for (domain, bytes) in arrivals(item, &domains) {
            let arriving = self.arriving[domain];
            let spare = self.problem.domains[domain].spare_bytes.into();
            if arriving <= spare && arriving + bytes > spare {
                cost.unmet += CONFLICT;
            }
        }
        cost
    }

    /// What one more L3 would cost a demand, apart from its load and its node.
    pub fn cost_of_joining(&self, item: &Item<'_>, l3: usize) -> u64 {
        let added = L3Use { demands: 1, owners: item.demand.needs_own_l3s.into(), load: 0 };
        self.cost_of_use(l3, added).total() + cost_of_l3(self.problem, item, l3)
    }

    /// Whether a demand would have a neighbour there.
    pub fn is_shared(&self, l3: usize) -> bool {
        self.uses[l3].demands > 0 || self.problem.resources.l3s[l3].is_shared
    }

    /// What the other demands leave of an L3, in the unit of this one.
    pub fn room(&self, item: &Item<'_>, l3: usize) -> u64 {
        let capacity = item.capacities[l3];
        capacity.free.min(capacity.all_free * FULL.saturating_sub(self.uses[l3].load) / FULL)
    }

    fn cost_of_use(&self, l3: usize, added: L3Use) -> Cost {
        let facts = &self.problem.resources.l3s[l3];
        let cost = |L3Use { demands, owners, load }| {
            let neighbours = (demands + u64::from(facts.is_shared)).saturating_sub(1);
            let lack = (load.saturating_sub(FULL) * facts.cores.len() as u64 * LACK).div_ceil(FULL);
            Cost {
                unmet: lack + owners.min(1) * neighbours * CONFLICT,
                other: neighbours.min(1) * (SHARED_L3 + demands * SHARER),
            }
        };
        let before = cost(self.uses[l3]);
        let after = cost(self.uses[l3].combined(added, u64::saturating_add));
        Cost { unmet: after.unmet - before.unmet, other: after.other - before.other }
    }
}

impl L3Use {
    fn combined(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            demands: operation(self.demands, other.demands),
            owners: operation(self.owners, other.owners),
            load: operation(self.load, other.load),
        }
    }
}

fn free_in(item: &Item<'_>, l3s: &[usize]) -> u64 {
    l3s.iter().map(|&l3| item.capacities[l3].free).sum()
}

/// A demand loads each of its L3s in proportion to what is free there.
fn uses<'a>(item: &'a Item<'_>, l3s: &'a [usize]) -> impl Iterator<Item = (usize, L3Use)> + 'a {
    let share = (item.size * FULL / free_in(item, l3s).max(1)).min(FULL);
    l3s.iter().map(move |&l3| {
        let load = share * item.capacities[l3].free / item.capacities[l3].all_free.max(1);
        (l3, L3Use { demands: 1, owners: item.demand.needs_own_l3s.into(), load })
    })
}

fn arrivals<'a>(item: &Item<'_>, domains: &'a [usize]) -> impl Iterator<Item = (usize, u128)> + use<'a> {
    let bytes = if item.demand.moves_pages { item.bytes_outside(domains) } else { 0 };
    domains.iter().map(move |&domain| (domain, u128::from(bytes.div_ceil(domains.len() as u64))))
}

fn cost_of_l3(problem: &Problem<'_>, item: &Item<'_>, l3: usize) -> u64 {
    let load = (problem.resources.l3s[l3].load_pct / 2.0).round().min(50.0) as u64;
    L3 + load + u64::from(problem.is_in_partly_used_ccd[l3]) + STEP_AWAY * u64::from(item.steps_away[l3])
}

/// Any other node costs at least half as much as the other socket.
fn cost_of_distance(distance: u32) -> u64 {
    match u64::from(distance - LOCAL_DISTANCE) {
        0 => 0,
        beyond => REMOTE / 2 + REMOTE / 2 * beyond / u64::from(FAR_DISTANCE - LOCAL_DISTANCE),
    }
}

/// The part of a demand's cost that no other demand changes. `domains` are those of the L3s.
pub fn cost_alone(problem: &Problem<'_>, item: &Item<'_>, l3s: &[usize], domains: &[usize]) -> Cost {
    let demand = item.demand;
    if l3s.is_empty() {
        return Cost { unmet: 0, other: NOT_PLACED + item.size };
    }
    let socket_of = |&l3: &usize| problem.resources.l3s[l3].socket;
    let further_sockets = l3s.array_windows().filter(|[first, second]| socket_of(first) != socket_of(second)).count();
    let mut other = FURTHER_NODE * (domains.len() as u64 - 1) + FURTHER_SOCKET * further_sockets as u64;
    other += l3s.iter().map(|&l3| cost_of_l3(problem, item, l3)).sum::<u64>();
    if item.present.as_deref() != Some(l3s) {
        other += MOVE;
    }
    let costs_to = |node| domains.iter().map(move |&domain| cost_of_distance(problem.distance(domain, node)));
    other += demand.device_nodes.iter().filter_map(|node| costs_to(node).min()).sum::<u64>();
    if demand.moves_pages {
        let gib = item.bytes_outside(domains) as f64 / f64::from(1 << 30);
        other += (10.0 * gib.sqrt()).min(MAX_PAGES).ceil() as u64;
    } else {
        // The threads on each of its nodes use all its pages.
        let weighted = demand.memory.iter().map(|(&node, &bytes)| costs_to(node).sum::<u64>() as f64 * bytes as f64);
        other += (weighted.sum::<f64>() / item.all_bytes.max(1) as f64 / domains.len() as f64) as u64;
    }
    Cost { unmet: item.size.saturating_sub(free_in(item, l3s)) * (LACK / UNIT), other }
}
