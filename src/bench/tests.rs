//! Plans and verdicts for modelled machines, and the parts of a run that can go wrong.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::AtomicBool;

use super::arrays::expected_line;
use super::error::BenchError;
use super::plan::{ARRAYS_MOVED, BandwidthTest};
use super::resources::{cgroup_cpus, cgroup_room, usable_cpus};
use super::team::Team;
use super::*;
use crate::ids::{CpuId, NodeId};
use crate::sys::affinity;
use crate::sys::stream::CacheLine;
use crate::sysfs::SysFs;
use crate::testing::{Sketch, cpus};
use crate::topology::{Inventory, Level, Node, Topology};

const GIB: u64 = 1 << 30;

fn resources(topology: &Topology, free: u64) -> BenchResources {
    let free_bytes = topology.nodes().iter().map(|node| (node.id, free)).collect();
    BenchResources { cpus: topology.online().clone(), free_bytes, ..BenchResources::default() }
}

fn default_plan(topology: &Topology) -> BenchPlan {
    BenchPlan::new(topology, &resources(topology, 64 * GIB), &BenchOptions::default()).unwrap()
}

/// The modelled 2×9755, with each four CCDs as a node.
fn turin_at_nps4() -> Topology {
    let archive = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/machines/2x9755.tar.zst");
    let inventory = Inventory::discover(&SysFs::sysroot(&archive).unwrap(), None);
    let node = |id: u32| Node {
        id: NodeId(id),
        cpus: (0..512).filter(|cpu| cpu % 256 / 32 == id).map(CpuId).collect(),
        has_memory: true,
        distances: (0..8)
            .map(|to| {
                (
                    NodeId(to),
                    if to == id {
                        10
                    } else if to / 4 == id / 4 {
                        12
                    } else {
                        32
                    },
                )
            })
            .collect(),
    };
    Topology::new(Inventory { nodes: (0..8).map(node).collect(), ..inventory })
}

/// SUSE's guide gives 51.3 GB/s for one thread of this machine, and 600 for all, which is 75 for each node. The rest
/// is assumed on the low side: 45 GB/s and 300 ns between sockets, and 1 GB/s for each thread that faults pages in.
#[test]
fn the_default_plan_for_two_9755s_at_nps4_takes_under_a_minute() {
    let plan = default_plan(&turin_at_nps4());
    let seconds = |test: &BandwidthTest| {
        let limit = match test.scope {
            Scope::Node { cpus, memory } if cpus.0 / 4 != memory.0 / 4 => 45e9,
            _ => 75e9 * BTreeSet::from_iter(test.teams[0].iter().map(|place| place.1)).len() as f64,
        };
        let pass =
            |arrays: u64| (arrays * test.array_bytes) as f64 / f64::min(limit, 51.3e9 * test.teams[0].len() as f64);
        let kernel =
            |arrays| f64::max(test.min_passes as f64 * pass(arrays), plan.kernel_time().as_secs_f64() + pass(arrays));
        // Verifying takes one more pass over one array for each kernel.
        test.teams.len() as f64 * ARRAYS_MOVED.map(kernel).iter().sum::<f64>() + pass(3)
    };
    let bandwidth: f64 = plan.distinct_bandwidth_tests().map(seconds).sum();
    let repeats = run::MAX_REPEATS as f64 * plan.bandwidth.iter().map(seconds).fold(0.0, f64::max);
    let allocation = plan.array_bytes.values().map(|&bytes| 3.0 * bytes as f64 / 16e9).sum::<f64>();
    let chase = (latency::BATCHES * latency::LOADS_PER_BATCH) as f64 * 300e-9 + 2.0 * plan.chain_bytes as f64 / 10e9;
    let others =
        cores::pair_time(plan.core_pairs.len()) * plan.core_pairs.len() as u32 + checks::DRAM_TIME + checks::CLOCK_TIME;
    let total = bandwidth + repeats + allocation + chase * plan.latency.len() as f64 + others.as_secs_f64();
    assert_eq!((plan.bandwidth.len(), plan.latency.len(), plan.core_pairs.len()), (1 + 32 + 64 + 2 + 1, 64, 3));
    assert!(total <= 60.0, "{total} s");
}

#[test]
fn arrays_are_four_times_the_l3_and_teams_grow_from_one_thread_per_ccx() {
    let plan = default_plan(&Sketch::default().topology());
    let test = |scope| plan.bandwidth.iter().find(|test| test.scope == scope).unwrap();
    let (machine, to_cxl) =
        (test(Scope::Part(Level::Machine.part(0))), test(Scope::Node { cpus: NodeId(1), memory: NodeId(2) }));
    assert_eq!([test(Scope::Core), to_cxl, machine].map(|test| test.array_bytes >> 20), [128, 256, 512]);
    assert_eq!(Vec::from_iter(machine.teams.iter().map(Vec::len)), [4, 8, 16]);
    assert_eq!(machine.teams[0], [(3, 0), (7, 0), (11, 1), (15, 1)].map(|(cpu, node)| (CpuId(cpu), NodeId(node))));
    assert_eq!(to_cxl.teams[0], [11, 15].map(|cpu| (CpuId(cpu), NodeId(2))));
}

#[test]
fn a_full_node_is_left_out_and_a_size_that_does_not_fit_is_refused_with_one_that_does() {
    let topology = Sketch::default().topology();
    let plan = |resources: &BenchResources, array_bytes| {
        BenchPlan::new(&topology, resources, &BenchOptions { array_bytes, ..BenchOptions::default() })
    };
    let mut full_node = resources(&topology, 64 * GIB);
    full_node.free_bytes.insert(NodeId(1), GIB);
    let rest = plan(&full_node, None).unwrap();
    assert_eq!(Vec::from_iter(rest.array_bytes.keys().map(|node| node.0)), [0, 2]);
    assert!(rest.notes[0].starts_with("Node 1's memory was not tested"), "{:?}", rest.notes);
    let small_cgroup = BenchResources { cgroup_bytes: Some(GIB), ..resources(&topology, 64 * GIB) };
    for (resources, words, fitting_mib) in
        [(full_node, "half of its 1 GiB free", 167), (small_cgroup, "limit leaves 1 GiB", 88)]
    {
        let message = plan(&resources, Some(GIB)).unwrap_err().to_string();
        assert!(message.contains(words) && message.ends_with(&format!("--size {fitting_mib}M fits")), "{message}");
        assert!(plan(&resources, Some(fitting_mib << 20)).is_ok());
    }
}

#[test]
fn reserved_cpus_are_used_only_by_a_caller_that_has_no_others() {
    let topology = Sketch { extra: &[("sys/devices/system/cpu/isolated", "4-7")], ..Sketch::default() }.topology();
    let usable =
        |wanted, allowed| usable_cpus(&cpus(wanted), &cpus(allowed), &topology).ok().map(|(cpus, _)| cpus.to_string());
    let found = [("0-31", "0-9"), ("0-31", "4-5"), ("4-7", "0-31"), ("12", "0-3")]
        .map(|(wanted, allowed)| usable(wanted, allowed));
    assert_eq!(found.each_ref().map(Option::as_deref), [Some("0-3,8-9"), Some("4-5"), None, None]);
}

#[test]
fn the_tightest_cgroup_limit_counts_under_v2_and_v1() {
    let v2 = SysFs::of([
        ("proc/self/cgroup", "0::/a/b"),
        ("sys/fs/cgroup/a/memory.max", "max"),
        ("sys/fs/cgroup/a/memory.high", "1000"),
        ("sys/fs/cgroup/a/memory.current", "700"),
        ("sys/fs/cgroup/a/memory.stat", "anon 500\ninactive_file 200"),
        ("sys/fs/cgroup/a/cpu.max", "450000 100000"),
        ("sys/fs/cgroup/a/b/cpu.max", "max 100000"),
        ("sys/fs/cgroup/a/b/memory.max", "800"),
        ("sys/fs/cgroup/a/b/memory.current", "100"),
    ]);
    let v1_container = SysFs::of([
        ("proc/self/cgroup", "4:memory:/docker/1f\n3:cpu,cpuacct:/docker/1f\n0::/"),
        ("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000"),
        ("sys/fs/cgroup/cpu/cpu.cfs_period_us", "50000"),
        ("sys/fs/cgroup/memory/memory.limit_in_bytes", "90"),
        ("sys/fs/cgroup/memory/memory.usage_in_bytes", "20"),
    ]);
    assert_eq!([&v2, &v1_container].map(cgroup_cpus), [Some(4), Some(2)]);
    assert_eq!([&v2, &v1_container].map(cgroup_room), [Some(500), Some(70)]);
}

/// The messages for results in which each local test reaches 100 GB/s times its factor, and each remote one 40.
fn verdict_on(topology: &Topology, factor: impl Fn(Scope) -> f64) -> Vec<String> {
    let result = |test: &BandwidthTest| {
        let rate = if test.scope.is_remote() { 40e9 } else { 100e9 * factor(test.scope) };
        let rates = |team: &Vec<(CpuId, _)>| Rates {
            cpus: team.iter().map(|place| place.0).collect(),
            bytes_per_s: [100e9, 100e9, rate],
            ..Rates::default()
        };
        let memory_nodes = test.teams[0].iter().map(|place| place.1).collect();
        BandwidthResult {
            scope: test.scope,
            memory_nodes,
            array_bytes: GIB,
            tried: test.teams.iter().map(rates).collect(),
        }
    };
    let results = Vec::from_iter(default_plan(topology).bandwidth.iter().map(result));
    let findings =
        verdict::slow_parts(&results, topology).into_iter().map(|found| format!("{}: {}", found.id, found.message));
    let others =
        verdict::not_compared(&results, topology).into_iter().map(|scope| format!("{} is not compared", scope.label()));
    findings.chain(others).collect()
}

#[test]
fn a_slow_ccx_node_or_socket_is_named_and_even_results_get_no_finding() {
    let topology = turin_at_nps4();
    let with_slow =
        |label: &str, factor| verdict_on(&topology, |scope| if scope.label() == label { factor } else { 1.0 });
    assert_eq!(
        with_slow("CCX 13", 0.8),
        ["slow-ccx: CCX 13 reaches 80.0 GB/s in Triad, which is 20% below its peers' 100.0."]
    );
    assert_eq!(
        with_slow("Node 6", 0.67),
        ["slow-node: Node 6 reaches 67.0 GB/s in Triad, which is 33% below its peers' 100.0."]
    );
    assert!(with_slow("Socket 1", 0.85)[0].starts_with("slow-socket: Socket 1 "));
    assert_eq!(with_slow("CCX 13", 0.91), [""; 0]);
    assert_eq!(with_slow("CCX 13", 1.5), [""; 0]);
    assert_eq!(verdict_on(&topology, |scope| 1.0 - f64::from(scope.number().unwrap_or(0) % 3) * 0.04), [""; 0]);
    let half = verdict_on(&topology, |scope| if scope.number() >= Some(16) { 0.7 } else { 1.0 });
    assert!(half[0].starts_with("slow-ccx: CCXs 16-31 are over 10% slower"), "{half:?}");
}

#[test]
fn a_part_with_far_fewer_cores_is_not_compared_and_one_missing_core_makes_no_difference() {
    let verdict = |offline, slow: &str| {
        verdict_on(
            &Sketch { offline, ..Sketch::default() }.topology(),
            |scope| if scope.label() == slow { 0.5 } else { 1.0 },
        )
    };
    assert_eq!(verdict("2-3,18-19", "CCX 0"), ["CCX 0 is not compared"]);
    assert!(verdict("3,19", "Socket 1")[0].starts_with("slow-socket: Socket 1 "));
}

#[test]
fn one_wrong_bit_fails_the_verification() {
    let mut lines = Vec::from_iter((5..70).map(|index| expected_line(index, 7.0)));
    assert_eq!(lines[0].0[..2], [287.0, 294.0]);
    assert!(bandwidth::holds(&lines, 5, 7.0));
    lines[64].0[7] = lines[64].0[7].next_up();
    assert!(!bandwidth::holds(&lines, 5, 7.0));
}

#[test]
fn the_chain_visits_every_line_before_it_repeats() {
    let mut lines = vec![CacheLine::default(); 1 << 14];
    latency::link(&mut lines);
    let visited = std::iter::successors(Some(0), |&index| Some(latency::next(&lines, index))).take(lines.len());
    assert_eq!(BTreeSet::from_iter(visited).len(), lines.len());
}

#[test]
fn a_thread_that_cannot_be_pinned_stops_its_team_and_is_named() {
    let own = affinity::this_cpu().unwrap();
    let result =
        Team::run(vec![(own, ()), (CpuId(60_000), ())], &AtomicBool::new(false), |team, _, ()| team.agree(true));
    assert!(matches!(result, Err(BenchError::LostCpu(CpuId(60_000)))), "{result:?}");
}
