//! Compares the search with an exhaustive one, and checks its results against the constraints.

use std::collections::BTreeMap;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::cost::Assignment;
use super::problem::Problem;
use super::search::assume_moved;
use super::*;
use crate::ids::{CpuId, CpuSet, NodeId, NodeSet};
use crate::testing::{Sketch, cpus};
use crate::topology::{CpuFacts, CpuGroup, Grouping, Inventory, Level, Node, Topology};

const GIB: u64 = 1 << 30;

struct Dice(TestRng);

impl Dice {
    fn below(&mut self, limit: u32) -> u32 {
        self.0.next_u32() % limit
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.below(count) == 0
    }
}

/// Three to six L3s of one to four cores with two threads each, in one to three nodes.
fn any_topology(dice: &mut Dice) -> Topology {
    let (l3s, nodes, usual_cores) = (3 + dice.below(4), 1 + dice.below(3), 2 + dice.below(3));
    let mut inventory = Inventory::default();
    let distance = |from: u32, to: u32| [10, 12, 32, 32][usize::from(from != to) + 2 * usize::from(from / 2 != to / 2)];
    for node in 0..nodes {
        let distances = (0..nodes).map(|other| (NodeId(other), distance(node, other))).collect();
        inventory.nodes.push(Node { id: NodeId(node), cpus: CpuSet::default(), has_memory: true, distances });
    }
    for l3 in 0..l3s {
        let (node, cores) = (l3 * nodes / l3s, usual_cores - u32::from(dice.one_in(5)));
        for cpu in (l3 * 8..).take(2 * cores as usize) {
            let group = |leader| Some(CpuGroup { leader: CpuId(leader), kernel_id: None, bytes: None });
            let (package, l3, core) = (group(node / 2), group(l3 * 8), group(cpu & !1));
            inventory.cpus.push(CpuFacts { cpu: CpuId(cpu), package, l3, core, ..CpuFacts::default() });
            let of_node = &mut inventory.nodes[node as usize].cpus;
            *of_node = &*of_node | &CpuSet::single(CpuId(cpu));
        }
    }
    inventory.online = inventory.cpus.iter().map(|facts| facts.cpu).collect();
    inventory.present = inventory.online.clone();
    Topology::new(inventory)
}

fn l3s_of(topology: &Topology) -> Vec<CpuSet> {
    topology.split(topology.online(), Grouping::Level(Level::Ccx)).unwrap()
}

/// As `balance` would state it if `is_optional`, and otherwise as a remedy would.
fn any_demand(dice: &mut Dice, topology: &Topology, is_optional: bool) -> Demand {
    let (l3s, nodes) = (l3s_of(topology), topology.nodes().len() as u32);
    let any_l3 = |dice: &mut Dice| l3s[dice.below(l3s.len() as u32) as usize].clone();
    let halves = 1 + dice.below(10);
    let size = if is_optional { Size::Cores(f64::from(halves) / 2.0) } else { Size::Cpus(halves.into()) };
    let allowed = if dice.one_in(4) { topology.online() - &any_l3(dice) } else { topology.online().clone() };
    Demand {
        now: if dice.one_in(2) { any_l3(dice) } else { CpuSet::default() },
        kept: if dice.one_in(12) { any_l3(dice) } else { CpuSet::default() },
        memory: (0..2).map(|_| (NodeId(dice.below(nodes)), u64::from(dice.below(8)) * GIB)).collect(),
        moves_pages: is_optional || dice.one_in(2),
        device_nodes: if dice.one_in(8) { NodeSet::single(NodeId(dice.below(nodes))) } else { NodeSet::default() },
        needs_own_l3s: if is_optional { halves > 3 } else { dice.one_in(6) },
        needs_one_node: is_optional,
        is_optional,
        ..Demand::new(size, allowed)
    }
}

/// Lowers `best` to the cost of the cheapest assignment that gives the demands from `index` on any set of L3s.
fn search_all(assignment: &mut Assignment<'_>, valid_sets: &[Vec<Vec<usize>>], index: usize, best: &mut u64) {
    let Some(item) = assignment.problem.items.get(index) else { return *best = assignment.cost };
    for l3s in &valid_sets[index] {
        let cost = assignment.cost_of_adding(item, l3s);
        if assignment.cost + cost.total() < *best && !(item.demand.is_optional && cost.unmet > 0) {
            assignment.add(index, l3s.clone());
            search_all(assignment, valid_sets, index + 1, best);
            assignment.remove(index);
        }
    }
}

/// The cost of a result, and the lowest that any has.
fn costs(resources: &Resources<'_>, demands: &[Demand], placed: &[CpuSet]) -> [u64; 2] {
    let problem = Problem::new(resources, demands);
    let (count, mut result) = (resources.l3s.len(), Assignment::empty(&problem));
    for (index, cpus) in placed.iter().enumerate() {
        result.add(index, (0..count).filter(|&l3| resources.l3s[l3].cpus.intersects(cpus)).collect());
    }
    let sets = Vec::from_iter((0..1 << count).map(|bits| Vec::from_iter((0..count).filter(|l3| bits >> l3 & 1 == 1))));
    let valid = |item| sets.iter().filter(|l3s| problem.is_valid(item, l3s)).cloned().collect();
    let mut best = result.cost;
    search_all(&mut Assignment::empty(&problem), &Vec::from_iter(problem.items.iter().map(valid)), 0, &mut best);
    [result.cost, best]
}

/// Works on sets of CPUs, and uses nothing of the solver.
fn assert_constraints(topology: &Topology, taken: &CpuSet, spare: u64, demands: &[Demand], placed: &[CpuSet]) {
    let free_cores = |cpus: &CpuSet| (cpus - &topology.widened_to(Level::Core, taken)).len() as f64 / 2.0;
    let mut arriving: BTreeMap<NodeSet, u64> = BTreeMap::new();
    for (index, (demand, cpus)) in demands.iter().zip(placed).enumerate() {
        if cpus.is_empty() {
            assert!(demand.is_optional);
            continue;
        }
        assert_eq!(*cpus, &topology.widened_to(Level::Ccx, cpus) & &demand.allowed);
        assert!((&demand.kept & &demand.allowed).is_subset(cpus));
        let cores = match demand.size {
            Size::Cores(cores) => cores,
            Size::Cpus(count) => {
                assert!(cpus.len() >= demand.allowed.len().min(count as usize));
                continue;
            }
            Size::L3s(_) => unreachable!(),
        };
        let nodes = topology.nodes_of(cpus);
        assert!(nodes.len() == 1 && free_cores(cpus) >= cores);
        let others = placed.iter().enumerate().filter(|&(other, _)| other != index).map(|(_, cpus)| cpus);
        assert!(!demand.needs_own_l3s || !CpuSet::union_of(others.chain([taken])).intersects(cpus));
        let inside = demands.iter().zip(placed).filter(|(_, other)| !other.is_empty() && other.is_subset(cpus));
        let needed = inside.map(|(other, _)| if let Size::Cores(cores) = other.size { cores } else { 0.0 });
        assert!(needed.sum::<f64>() <= free_cores(cpus));
        let remote = demand.memory.iter().filter(|&(&node, _)| !nodes.contains(node)).map(|(_, bytes)| bytes);
        *arriving.entry(nodes.clone()).or_default() += remote.sum::<u64>();
    }
    assert!(arriving.values().all(|&bytes| bytes <= spare));
}

#[test]
fn on_1000_small_hosts_the_result_is_valid_stable_and_within_5_percent_of_the_best() {
    let dice = &mut Dice(TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    for host in 0..1000 {
        let topology = any_topology(dice);
        let taken = CpuSet::from_iter(topology.online().iter().filter(|_| dice.one_in(30)));
        let spare = u64::from(4 + dice.below(20)) * GIB;
        let mut resources = Resources::new(&topology);
        resources.take(&taken);
        resources.bytes = topology.nodes().iter().map(|node| (node.id, spare)).collect();
        let is_optional = host % 4 > 0;
        let count = 2 + dice.below(if is_optional { 4 } else { 2 });
        let mut demands = Vec::from_iter((0..count).map(|_| any_demand(dice, &topology, is_optional)));

        let placed = place(&resources, &demands);
        assert_constraints(&topology, &taken, spare, &demands, &placed);
        let [cost, best] = costs(&resources, &demands, &placed);
        assert!(cost * 100 <= best * 105, "host {host}: {cost} for {placed:?}, and not {best}: {demands:?}");
        if host % 10 == 0 {
            assert_eq!(place(&resources, &demands), placed, "host {host}");
        }
        for (demand, cpus) in demands.iter_mut().zip(&placed) {
            assume_moved(demand, cpus.clone(), &mut resources);
        }
        assert_eq!(place(&resources, &demands), placed, "host {host} moves again");
    }
}

/// On the sketch, each node has two L3s of four cores.
fn service(cores: f64, node: u32, gib: u64) -> Demand {
    Demand {
        memory: [(NodeId(node), gib * GIB)].into(),
        moves_pages: true,
        needs_one_node: true,
        needs_own_l3s: cores > 2.0,
        is_optional: true,
        ..Demand::new(Size::Cores(cores), cpus("0-31"))
    }
}

fn on_sketch(demands: &[Demand]) -> Vec<String> {
    let topology = Sketch::default().topology();
    place(&Resources::new(&topology), demands).iter().map(|cpus| topology.describe(cpus)).collect()
}

#[test]
fn of_those_that_want_one_node_the_one_with_the_fewest_pages_moves() {
    assert_eq!(on_sketch(&[service(4.0, 1, 8), service(3.0, 1, 1), service(2.0, 1, 4)]), ["CCD 2", "CCD 0", "CCD 3"]);
}

#[test]
fn small_demands_share_one_l3_only_when_there_are_too_few() {
    let mut demands = vec![service(8.0, 0, 1), service(1.0, 1, 1), service(1.0, 1, 1)];
    assert_eq!(on_sketch(&demands), ["socket 0", "CCD 2", "CCD 3"]);
    demands.extend([service(1.0, 1, 1), service(1.0, 1, 1)]);
    assert_eq!(on_sketch(&demands), ["socket 0", "CCD 2", "CCD 3", "CCD 2", "CCD 2"]);
}

#[test]
fn a_demand_keeps_one_spare_l3_and_one_that_exceeds_a_node_gets_nothing() {
    let wide = Demand { now: cpus("0-7,16-23"), ..service(4.0, 0, 1) };
    assert_eq!(on_sketch(&[wide, service(9.0, 1, 1)]), ["socket 0", "none"]);
}

#[test]
fn a_device_outweighs_the_pages() {
    assert_eq!(on_sketch(&[Demand { device_nodes: NodeSet::single(NodeId(1)), ..service(2.0, 0, 50) }]), ["CCD 2"]);
}

#[test]
fn of_two_on_the_same_cpus_the_larger_stays() {
    let on_two_cpus = |count| Demand { now: cpus("0-1"), ..Demand::new(Size::Cpus(count), cpus("0-31")) };
    assert_eq!(on_sketch(&[on_two_cpus(5.0), on_two_cpus(4.0)]), ["CCD 0", "CCD 1"]);
    let alone = Demand { needs_own_l3s: true, ..on_two_cpus(4.0) };
    assert_eq!(on_sketch(&[alone, on_two_cpus(5.0)]), ["CCD 1", "CCD 0"]);
}
