//! Gives each demand whole L3s. The largest choose first, and then one to five at a time choose again, for as long as
//! that lowers the cost.

use std::cmp::Reverse;

use super::cost::{Assignment, cost_alone};
use super::demand::Demand;
use super::problem::{Item, Problem};
use super::resources::Resources;
use crate::ids::CpuSet;

/// How many L3s of each node are tried as the first of a demand, and as its last.
const ALTERNATIVES: usize = 6;
/// The most demands that choose again together.
const MAX_GROUP: usize = 5;
/// The L3s that one search may look at for groups. A count, unlike a time, gives the same plan on every run.
const GROUP_BUDGET: usize = 100_000;

/// The CPUs of each demand. They are empty for an optional one that does not fit, and for one that is allowed none.
///
/// The result is stable: once it has been applied, the same demands get the same CPUs again.
pub fn place(resources: &Resources<'_>, demands: &[Demand]) -> Vec<CpuSet> {
    let (mut resources, mut demands) = (resources.clone(), demands.to_vec());
    // Each round that moves anything lowers the cost of the result, so this ends.
    loop {
        let problem = Problem::new(&resources, &demands);
        let chosen = search(&problem).l3s;
        let cpus = Vec::from_iter(demands.iter().zip(&chosen).map(|(demand, l3s)| problem.cpus(demand, l3s)));
        if demands.iter().zip(&cpus).all(|(demand, cpus)| demand.now == *cpus) {
            return cpus;
        }
        for (demand, cpus) in demands.iter_mut().zip(cpus) {
            assume_moved(demand, cpus, &mut resources);
        }
    }
}

/// The memory that it leaves does not become free, since all pages move in one go.
pub(super) fn assume_moved(demand: &mut Demand, cpus: CpuSet, resources: &mut Resources<'_>) {
    if demand.moves_pages && !cpus.is_empty() {
        let nodes = resources.topology.local_nodes_for(&cpus);
        let remote = demand.memory.extract_if(.., |&node, _| !nodes.contains(node));
        let mut rest = remote.map(|(_, bytes)| bytes).fold(0, u64::saturating_add);
        for (index, node) in nodes.iter().enumerate() {
            let spare = resources.bytes.get_mut(&node);
            let is_last = index + 1 == nodes.len();
            let bytes = if is_last { rest } else { rest.min(spare.as_deref().copied().unwrap_or(0)) };
            if let Some(spare) = spare {
                *spare = spare.saturating_sub(bytes);
            }
            let own = demand.memory.entry(node).or_default();
            *own = own.saturating_add(bytes);
            rest -= bytes;
        }
    }
    demand.now = cpus;
}

/// The better of two searches: one from where the demands are, and one from an empty host.
fn search<'a>(problem: &'a Problem<'a>) -> Assignment<'a> {
    let mut order = Vec::from_iter(0..problem.items.len());
    order.sort_by_key(|&index| Reverse((problem.items[index].size, problem.items[index].demand.needs_own_l3s)));
    let empty = Assignment::empty(problem);
    let least_cost = |item| {
        let alone = |l3s: &Vec<usize>| cost_alone(problem, item, l3s, &problem.domains_of(l3s)).total();
        choices(&empty, item, &[]).iter().map(|choice| alone(&choice.l3s)).min().unwrap_or(0)
    };
    let least_costs = Vec::from_iter(problem.items.iter().map(least_cost));
    let complete = |assignment, rest: &[usize]| {
        let mut search = Search { assignment, least_costs: &least_costs, budget: GROUP_BUDGET };
        rest.iter().for_each(|&index| search.add_best(index));
        search.improve(&order);
        search.assignment
    };

    let (mut staying, mut homeless) = (empty.clone(), Vec::new());
    for &index in &order {
        let item = &problem.items[index];
        match item.present.clone().and_then(|l3s| Choice::checked(&staying, item, l3s)) {
            Some(choice) => staying.add(index, choice.l3s),
            None => homeless.push(index),
        }
    }
    let from_present = complete(staying, &homeless);
    if homeless.len() == order.len() {
        return from_present;
    }
    let from_empty = complete(empty.clone(), &order);
    if from_empty.cost < from_present.cost { from_empty } else { from_present }
}

struct Choice {
    cost: u64,
    l3s: Vec<usize>,
}

impl Choice {
    fn checked(assignment: &Assignment<'_>, item: &Item<'_>, l3s: Vec<usize>) -> Option<Self> {
        if !assignment.problem.is_valid(item, &l3s) {
            return None;
        }
        let cost = assignment.cost_of_adding(item, &l3s);
        (cost.unmet == 0 || !item.demand.is_optional).then(|| Self { cost: cost.total(), l3s })
    }
}

/// The places that are worth trying for a demand that has had these L3s so far, the cheapest first.
fn choices(assignment: &Assignment<'_>, item: &Item<'_>, so_far: &[usize]) -> Vec<Choice> {
    let problem = assignment.problem;
    let is_crowded = |l3: usize| assignment.room(item, l3) < item.size.min(item.capacities[l3].allowed);
    let mut usable = Vec::from_iter((0..problem.domain_of.len()).filter(|&l3| item.capacities[l3].allowed > 0));
    usable.retain(|l3| item.kept.binary_search(l3).is_err());
    usable.sort_by_cached_key(|&l3| {
        (is_crowded(l3), assignment.cost_of_joining(item, l3), Reverse(assignment.room(item, l3)))
    });

    let has_neighbours = |l3s: &[usize]| l3s.iter().any(|&l3| assignment.is_shared(l3));
    let mut sets = vec![Vec::new(), item.kept.clone()];
    sets.extend(item.present.clone());
    // On a crowded host, one that must be placed may be best off in a place that no order of L3s leads to.
    if !item.demand.is_optional && !so_far.is_empty() {
        sets.extend(variations(so_far, &usable));
        sets.push(usable.iter().fold(item.kept.clone(), |all, &l3| with(&all, l3)));
    }
    let domains = problem.domains_of(if item.kept.is_empty() { &usable } else { &item.kept });
    for domain in domains {
        let (near, mut far): (Vec<usize>, Vec<usize>) = usable.iter().partition(|&&l3| problem.domain_of[l3] == domain);
        if item.demand.needs_one_node {
            far.clear();
        }
        far.sort_by_cached_key(|&l3| {
            (is_crowded(l3), problem.distance(domain, problem.resources.l3s[l3].node), problem.domain_of[l3])
        });
        let mut largest_first = near.clone();
        largest_first.sort_by_key(|&l3| Reverse(assignment.room(item, l3)));
        grow(assignment, item, largest_first.into_iter(), &mut sets);
        for first in 0..near.len().clamp(1, ALTERNATIVES) {
            if grow(assignment, item, starting_with(first, &near), &mut sets)
                && !has_neighbours(&near)
                && item.kept.is_empty()
            {
                continue;
            }
            // It may be better off with a second node, and with only a part of this one.
            for second in 0..far.len().min(ALTERNATIVES) {
                for count in [near.len(), usize::from(item.kept.is_empty())] {
                    let order = starting_with(first, &near).take(count).chain(starting_with(second, &far));
                    grow(assignment, item, order, &mut sets);
                }
            }
        }
    }
    sets.sort_unstable();
    sets.dedup();
    let mut choices = Vec::from_iter(sets.into_iter().filter_map(|l3s| Choice::checked(assignment, item, l3s)));
    if choices.is_empty() {
        choices.push(Choice { cost: assignment.cost_of_adding(item, &[]).total(), l3s: Vec::new() });
    }
    choices.sort_by_key(|choice| choice.cost);
    choices
}

fn with(l3s: &[usize], l3: usize) -> Vec<usize> {
    let (lower, higher) = l3s.split_at(l3s.partition_point(|&other| other < l3));
    [lower, &[l3], higher].concat()
}

/// These L3s, and the same with one less, with one of the first `usable` ones more, or with both.
fn variations(l3s: &[usize], usable: &[usize]) -> Vec<Vec<usize>> {
    let without = |index: usize| [&l3s[..index], &l3s[index + 1..]].concat();
    let mut sets = Vec::from_iter((0..l3s.len().min(ALTERNATIVES)).map(without).chain([l3s.to_vec()]));
    let others = usable.iter().filter(|l3| !l3s.contains(l3)).take(ALTERNATIVES);
    sets.extend(Vec::from_iter(others.flat_map(|&l3| sets.iter().map(move |set| with(set, l3)))));
    sets
}

fn starting_with(first: usize, l3s: &[usize]) -> impl Iterator<Item = usize> {
    let others = l3s.iter().enumerate().filter(move |&(index, _)| index != first).map(|(_, l3)| l3);
    l3s.get(first).into_iter().chain(others).copied()
}

/// Adds L3s in this order until the demand has room, and returns whether it then has. Each set on the way that is large
/// enough goes into `sets`, and so do those with another last L3.
fn grow(
    assignment: &Assignment<'_>,
    item: &Item<'_>,
    mut order: impl Iterator<Item = usize>,
    sets: &mut Vec<Vec<usize>>,
) -> bool {
    let mut l3s = item.kept.clone();
    let mut allowed: u64 = l3s.iter().map(|&l3| item.capacities[l3].allowed).sum();
    let mut room: u64 = l3s.iter().map(|&l3| assignment.room(item, l3)).sum();
    while room < item.size {
        let Some(l3) = order.next() else { return false };
        let more = assignment.room(item, l3);
        if room + more >= item.size && !l3s.is_empty() {
            let last_l3s = order.by_ref().filter(|&last| room + assignment.room(item, last) >= item.size);
            sets.extend(last_l3s.take(ALTERNATIVES - 1).map(|last| with(&l3s, last)));
        }
        if more > 0 || allowed < item.least_size {
            l3s = with(&l3s, l3);
            allowed += item.capacities[l3].allowed;
            room += more;
            if allowed >= item.least_size {
                sets.push(l3s.clone());
            }
        }
    }
    true
}

struct Search<'a, 'b> {
    assignment: Assignment<'a>,
    /// What each demand would cost on a host without the others.
    least_costs: &'b [u64],
    budget: usize,
}

/// The cheapest L3s so far for the members of a group, and the cost of the whole assignment with them.
struct BestOfGroup {
    cost: u64,
    l3s: Vec<Vec<usize>>,
}

impl Search<'_, '_> {
    fn add_best(&mut self, index: usize) {
        let best = choices(&self.assignment, &self.assignment.problem.items[index], &[]).into_iter().next();
        self.assignment.add(index, best.map(|choice| choice.l3s).unwrap_or_default());
    }

    fn improve(&mut self, order: &[usize]) {
        let mut size = 1;
        while size <= MAX_GROUP.min(order.len()) {
            let before = self.assignment.cost;
            self.for_each_group(&mut Vec::new(), order, size);
            size = if self.assignment.cost < before { 1 } else { size + 1 };
        }
    }

    /// Completes `group` to `size` members from `rest`, in every way that the budget allows.
    fn for_each_group(&mut self, group: &mut Vec<usize>, rest: &[usize], size: usize) {
        if group.len() == size {
            self.choose_again(group);
            // The places that a demand tries depend on who has chosen before it. That matters where all must be placed.
            if size > 1 && group.iter().all(|&index| !self.assignment.problem.items[index].demand.is_optional) {
                self.choose_again(&Vec::from_iter(group.iter().rev().copied()));
            }
            return;
        }
        for (position, &index) in rest.iter().enumerate() {
            if size > 1 && self.budget == 0 {
                return;
            }
            group.push(index);
            self.for_each_group(group, &rest[position + 1..], size);
            group.pop();
        }
    }

    fn choose_again(&mut self, group: &[usize]) {
        let cost = self.assignment.cost;
        let mut best = BestOfGroup { cost, l3s: group.iter().map(|&index| self.assignment.remove(index)).collect() };
        self.try_choices(group, 0, &mut best);
        for (&index, l3s) in group.iter().zip(best.l3s) {
            self.assignment.add(index, l3s);
        }
    }

    /// Returns whether any of the budget was left. Single demands always get their turn.
    fn spend(&mut self, group: &[usize], l3s: usize) -> bool {
        if group.len() == 1 {
            return true;
        }
        let left = self.budget;
        self.budget = left.saturating_sub(l3s);
        left > 0
    }

    /// A branch-and-bound search over the members of a group from `depth` on.
    fn try_choices(&mut self, group: &[usize], depth: usize, best: &mut BestOfGroup) {
        let problem = self.assignment.problem;
        let Some(&index) = group.get(depth) else {
            best.cost = self.assignment.cost;
            best.l3s = group.iter().map(|&index| self.assignment.l3s[index].clone()).collect();
            return;
        };
        if !self.spend(group, 1) {
            return;
        }
        let others = self.assignment.cost + group[depth + 1..].iter().map(|&it| self.least_costs[it]).sum::<u64>();
        if others + self.least_costs[index] >= best.cost {
            return;
        }
        let choices = choices(&self.assignment, &problem.items[index], &best.l3s[depth]);
        self.spend(group, problem.domain_of.len() + choices.iter().map(|choice| choice.l3s.len()).sum::<usize>());
        for choice in choices {
            if others + choice.cost >= best.cost {
                return;
            }
            self.assignment.add(index, choice.l3s);
            self.try_choices(group, depth + 1, best);
            self.assignment.remove(index);
        }
    }
}
