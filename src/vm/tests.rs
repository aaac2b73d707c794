//! Plans for the modelled machines: the tuning guides' own examples, and what must hold of any plan.

use std::sync::LazyLock;

use proptest::prelude::*;

use super::units::{GIB, MIB};
use super::*;
use crate::collect::sysroot_sample;
use crate::ids::CpuId;
use crate::ids::{CpuSet, NodeId, NodeSet};
use crate::sample::Sample;
use crate::sample::{NodeMemory, NodePages};
use crate::sysfs::{CPU_DIR, NODE_DIR, SysFs};
use crate::testing::{cpus, seeded};
use crate::topology::Grouping;
use crate::topology::{Level, Node};

const NAMES: [&str; 7] = ["2x9755", "2x7601", "2x9965", "2x7742-nps4", "9754", "7302p-l3-offline", "9555-cxl-nosmt"];
const TURIN: usize = 0;
const NAPLES: usize = 1;
const ROME: usize = 3;

static MACHINES: LazyLock<[Sample; 7]> = LazyLock::new(|| {
    let path = |name| format!("{}/fixtures/machines/{name}.tar.zst", env!("CARGO_MANIFEST_DIR"));
    NAMES.map(|name| {
        sysroot_sample(&if name == NAMES[NAPLES] { naples() } else { SysFs::sysroot(path(name).as_ref()).unwrap() })
            .unwrap()
    })
});

/// Eight nodes of two L3s of four cores. CPU n and n + 64 are siblings.
fn naples() -> SysFs {
    let sharing = |cpu: u32, cores: u32| {
        CpuSet::from_iter((0..128).filter(|other| other % 64 / cores == cpu % 64 / cores).map(CpuId)).to_string()
    };
    let of_cpus = (0..128).flat_map(|cpu| {
        let files = [
            ("topology/physical_package_id", (cpu % 64 / 32).to_string()),
            ("topology/thread_siblings_list", sharing(cpu, 1)),
            ("cache/index3/level", "3".to_owned()),
            ("cache/index3/shared_cpu_list", sharing(cpu, 4)),
        ];
        files.map(|(name, content)| (format!("{CPU_DIR}/cpu{cpu}/{name}"), content))
    });
    let of_nodes = (0..8).flat_map(|node| {
        let files = [("cpulist", sharing(node * 8, 8)), ("meminfo", "MemTotal: 33554432 kB".to_owned())];
        files.map(|(name, content)| (format!("{NODE_DIR}/node{node}/{name}"), content))
    });
    SysFs::of(of_cpus.chain(of_nodes))
}

fn host(machine: usize) -> PlanningHost<'static> {
    PlanningHost::idle(&MACHINES[machine].topology, &MACHINES[machine].memory)
}

fn request(count: usize, vcpus: usize, gib: u64, reserved_cores: usize) -> GuestRequest {
    GuestRequest { count, reserved_cores, ..GuestRequest::new(vcpus, gib * GIB) }
}

fn pins(plan: &GuestPlan, vcpus: &[usize]) -> Vec<u32> {
    vcpus.iter().map(|&vcpu| plan.pins[vcpu].to_string().parse().unwrap()).collect()
}

#[test]
fn the_guest_that_takes_a_whole_turin() {
    let plan = &plan(GuestRequest { page_bytes: Some(GIB), ..request(1, 512, 672, 0) }, &host(TURIN)).unwrap()[0];
    assert_eq!(pins(plan, &[0, 1, 2, 3, 256, 257, 258, 259, 511]), [0, 256, 1, 257, 128, 384, 129, 385, 511]);
    assert_eq!(plan.layout, GuestTopology { sockets: 2, dies: 16, cores: 8, threads: 2 });
    let cells: Vec<_> =
        plan.cells.iter().map(|cell| (cell.vcpus.to_string(), cell.bytes >> 10, &cell.distances[..])).collect();
    assert_eq!(cells, [("0-255".into(), 352_321_536, &[10, 32][..]), ("256-511".into(), 352_321_536, &[32, 10])]);
}

#[test]
fn equal_guests_get_whole_ccds_for_as_long_as_there_are_enough() {
    let host = host(TURIN);
    for (count, ccds) in [(2, 16), (4, 8), (8, 4), (16, 2), (32, 1), (64, 1), (128, 1), (256, 1)] {
        let request = GuestRequest { bytes: 672 * GIB / count as u64, ..request(count, 512 / count, 0, 0) };
        for plan in plan(request, &host).unwrap() {
            let spanned = host.topology.numbers_of(Level::Ccd, &plan.cpus()).len();
            assert_eq!((spanned, plan.layout.sockets, plan.layout.dies, plan.cells.len()), (ccds, 1, ccds, 1));
        }
    }
}

#[test]
fn naples_reserves_the_first_core_of_each_node() {
    let plan = &plan(request(1, 96, 200, 1), &host(NAPLES)).unwrap()[0];
    assert_eq!(pins(plan, &[0, 1, 11, 12, 95]), [1, 65, 70, 9, 126]);
    assert_eq!((plan.cells.len(), plan.emulator.len(), plan.emulator.first()), (8, 16, Some(CpuId(0))));
}

#[test]
fn a_ccd_with_a_reserved_core_is_used_last_and_a_running_guest_keeps_its_cores() {
    let mut host = host(TURIN);
    assert_eq!(plan(request(1, 16, 8, 1), &host).unwrap()[0].cpus(), cpus("8-15,264-271"));
    host.running_guests = ["8", "136"]
        .map(|list| RunningGuest { name: "web".into(), cpus: cpus(list), bytes: GIB, ..RunningGuest::default() })
        .into();
    assert_eq!(plan(request(1, 2, 8, 1), &host).unwrap()[0].cpus(), cpus("16,272"));
}

#[test]
fn memory_that_one_node_cannot_hold_takes_a_second() {
    let plan = &plan(request(1, 16, 1000, 1), &host(TURIN)).unwrap()[0];
    assert_eq!(plan.cells.iter().map(|cell| (cell.vcpus.len(), cell.bytes / GIB)).collect::<Vec<_>>(), [(8, 500); 2]);
}

#[test]
fn a_request_that_does_not_fit_suggests_the_largest_size_that_does() {
    let refusal = |request| plan(request, &host(TURIN)).unwrap_err().to_string();
    assert!(refusal(request(1, 512, 672, 1)).ends_with("--vcpus 508 --memory 672G, or add --reserve-cores 0"));
    // Each node has 756 GiB. A pool could take all but 5%, and 3/4 is free, of which 1% of the node stays.
    assert!(refusal(GuestRequest { page_bytes: Some(GIB), ..request(1, 64, 2000, 1) }).ends_with("--memory 1436G"));
    assert!(refusal(request(1, 64, 2000, 1)).ends_with("--vcpus 64 --memory 1118G"));
    assert!(refusal(request(257, 1, 1, 0)).ends_with("give a lower --count"));
    assert!(refusal(request(usize::MAX, usize::MAX, 1 << 20, usize::MAX)).ends_with("give a lower --count"));
}

#[test]
fn an_iommu_is_needed_from_apic_id_255_on() {
    let needs = |machine, vcpus| plan(request(1, vcpus, 8, 0), &host(machine)).unwrap()[0].needs_iommu();
    // On Naples, 96 vCPUs end at APIC id 125.
    assert_eq!([needs(TURIN, 240), needs(TURIN, 256), needs(NAPLES, 96)], [false, true, false]);
}

#[test]
fn memory_in_a_pool_or_promised_to_a_guest_is_not_free() {
    let mut memory = MACHINES[TURIN].memory.clone();
    let pool = 700 * GIB;
    memory[1] = NodeMemory {
        free_bytes: Some(20 * GIB),
        file_bytes: None,
        inactive_file_bytes: 0,
        huge_bytes: Some(pool),
        free_huge_bytes: pool,
        free_gigantic_bytes: Some(pool),
        ..memory[1]
    };
    let mut host = PlanningHost { memory: &memory, ..host(TURIN) };
    let place = |host: &PlanningHost<'_>, page_bytes, gib| {
        let plans = plan(GuestRequest { page_bytes, ..request(1, 16, gib, 1) }, host).ok()?;
        Some((plans[0].nodes().to_string(), plans[0].needs_pool))
    };
    assert_eq!(place(&host, None, 256), Some(("0".into(), false)));
    assert_eq!(place(&host, Some(GIB), 256), Some(("1".into(), false)));
    assert_eq!(place(&host, Some(2 * MIB), 256), Some(("0".into(), true)));
    let idle =
        RunningGuest { cpus: cpus("8"), bytes: 500 * GIB, untouched_bytes: 499 * GIB, ..RunningGuest::default() };
    host.running_guests.push(idle);
    assert_eq!(place(&host, None, 256), None);
}

#[test]
fn a_guest_that_is_planned_again_keeps_its_cores_and_reuses_its_memory() {
    let own = cpus("200-207,456-463");
    let pages = [(NodeId(1), NodePages { own: 50 * GIB, ..NodePages::default() })].into();
    let host = PlanningHost {
        replaced: Some(RunningGuest { cpus: own.clone(), pages, ..RunningGuest::default() }),
        ..host(TURIN)
    };
    assert_eq!(plan(request(1, 16, 600, 1), &host).unwrap()[0].cpus(), own);
}

#[test]
fn a_guest_has_a_part_on_the_node_of_each_device() {
    let nodes = |device_nodes: &str, vcpus| {
        let host = PlanningHost { device_nodes: device_nodes.parse().unwrap(), ..host(ROME) };
        plan(request(1, vcpus, 8, 1), &host).map(|plans| plans[0].nodes())
    };
    for wanted in ["6", "1,3", "2,7"] {
        assert_eq!(nodes(wanted, 16).unwrap().to_string(), wanted);
    }
    // A node of this NPS4 machine has 30 CPUs for guests.
    let wider = nodes("6", 48).unwrap();
    assert!(wider.contains(NodeId(6)) && wider.len() == 2 && wider.is_subset(&"4-7".parse().unwrap()), "{wider}");
}

#[test]
fn without_smt_a_guest_of_rome_has_a_vcpu_on_each_core_and_an_l3_for_each_ccx() {
    let plan = &plan(GuestRequest { no_smt: true, ..request(1, 128, 256, 0) }, &host(ROME)).unwrap()[0];
    assert_eq!(plan.layout, GuestTopology { sockets: 2, dies: 16, cores: 4, threads: 1 });
    assert_eq!((plan.cpus(), &plan.emulator, plan.cells.len()), (cpus("0-127"), &cpus("0-127"), 8));
}

#[test]
fn a_reserved_core_in_each_ccx_leaves_448_vcpus() {
    let per_ccx = |vcpus| GuestRequest { reserved_per: Grouping::Level(Level::Ccx), ..request(1, vcpus, 672, 1) };
    let whole = &plan(per_ccx(448), &host(TURIN)).unwrap()[0];
    assert_eq!(whole.layout, GuestTopology { sockets: 2, dies: 16, cores: 7, threads: 2 });
    assert!(plan(per_ccx(450), &host(TURIN)).unwrap_err().to_string().contains("--vcpus 448 "));
    let small = &plan(GuestRequest { bytes: GIB, ..per_ccx(14) }, &host(TURIN)).unwrap()[0];
    assert_eq!((small.cpus(), &small.emulator), (cpus("1-7,257-263"), &cpus("0,256")));
}

#[test]
fn a_spread_guest_has_equally_many_cores_in_as_many_l3s_as_possible() {
    let spread = |machine, vcpus| {
        let request = GuestRequest { is_spread: true, no_smt: true, ..request(1, vcpus, 64, 0) };
        plan(request, &host(machine)).unwrap().remove(0)
    };
    let every_eighth = CpuSet::from_iter((0..256).step_by(8).map(CpuId));
    assert_eq!(spread(TURIN, 32).cpus(), every_eighth);
    assert_eq!(spread(TURIN, 64).layout, GuestTopology { sockets: 2, dies: 16, cores: 2, threads: 1 });
    assert_eq!(spread(TURIN, 37).l3s(host(TURIN).topology).len(), 32);
    // On Rome, each node and then each CCD comes before a second CCX.
    assert_eq!(spread(ROME, 8).nodes().len(), 8);
    assert_eq!(spread(ROME, 16).cpus(), CpuSet::from_iter((0..128).step_by(8).map(CpuId)));
}

#[test]
fn a_lone_vcpu_has_its_emulator_on_the_sibling() {
    let place = |no_smt| {
        let plan = plan(GuestRequest { no_smt, ..request(1, 1, 1, 1) }, &host(TURIN)).unwrap().remove(0);
        [plan.cpus(), plan.emulator].map(|cpus| cpus.to_string())
    };
    assert_eq!([false, true].map(place), [["8", "264"], ["8", "0,256"]]);
}

#[test]
fn no_sibling_outside_the_allowed_cpus_is_handed_out() {
    let on = |list, vcpus| {
        let host = PlanningHost { allowed: cpus(list), ..host(TURIN) };
        let plan = plan(request(1, vcpus, 1, 0), &host).ok()?.remove(0);
        Some(((&plan.cpus() | &plan.emulator).to_string(), plan.layout.threads))
    };
    assert_eq!(on("8-15", 8), Some(("8-15".into(), 1)));
    assert_eq!(on("8-15", 10), None);
    assert_eq!(on("264", 1), Some(("264".into(), 1)));
    assert_eq!(on("8-15,270-271", 4), Some(("14-15,270-271".into(), 2)));
}

#[test]
fn overcommitted_guests_share_the_least_loaded_node_up_to_the_ratio() {
    let twice = |count, vcpus| GuestRequest { overcommit: Some(2.0), ..request(count, vcpus, 8, 1) };
    let nodes = |request, host: &PlanningHost<'_>| {
        Some(Vec::from_iter(plan(request, host).ok()?.iter().map(|plan| plan.nodes().to_string())).join(" "))
    };
    // Each node has 254 CPUs for guests.
    let mut host = host(TURIN);
    assert_eq!(nodes(twice(4, 254), &host).unwrap(), "0 1 0 1");
    assert_eq!(nodes(twice(5, 254), &host), None);
    assert_eq!(nodes(twice(1, 256), &host).unwrap(), "0-1");
    assert_eq!(nodes(twice(1, 510), &host), None);

    host.vcpu_masks = [vec![cpus("1-127,257-383"); 300], vec![cpus("200")]].concat();
    let plan = &plan(twice(1, 8), &host).unwrap()[0];
    assert_eq!(plan.pins, vec![cpus("129-199,201-255,385-455,457-511"); 8]);
    assert_eq!(plan.layout, GuestTopology { sockets: 1, dies: 1, cores: 8, threads: 1 });
    assert_eq!(nodes(twice(3, 250), &host), None);
}

fn check(plan: &GuestPlan, request: GuestRequest, host: &PlanningHost<'_>) -> Result<(), TestCaseError> {
    let (GuestTopology { sockets, dies, cores, threads }, topology) = (plan.layout, host.topology);
    prop_assert_eq!([sockets * dies * cores * threads, plan.pins.len(), plan.cpus().len()], [request.vcpus; 3]);
    prop_assert!(plan.cpus().is_subset(topology.online()) && !plan.emulator.is_empty());
    let parts = |level, pins: &[CpuSet]| topology.numbers_of(level, &CpuSet::union_of(pins)).len();
    prop_assert_eq!(parts(Level::Core, &plan.pins), request.vcpus / threads);
    prop_assert!(plan.pins.chunks(threads).all(|core| parts(Level::Core, core) == 1));
    prop_assert!(plan.pins.chunks(cores * threads).all(|die| parts(Level::Ccx, die) == 1));
    prop_assert!(
        sockets == 1 || plan.pins.chunks(request.vcpus / sockets).all(|socket| parts(Level::Socket, socket) == 1)
    );
    prop_assert_eq!(
        (plan.bytes(), plan.cells.iter().map(|cell| cell.vcpus.len()).sum()),
        (request.bytes, request.vcpus)
    );
    for cell in &plan.cells {
        let page = request.page_bytes.unwrap_or(MIB);
        prop_assert!(cell.bytes > 0 && cell.bytes.is_multiple_of(page));
        let homes =
            topology.memory_nodes_for(&CpuSet::union_of(cell.vcpus.iter().map(|vcpu| &plan.pins[vcpu as usize])));
        prop_assert_eq!(homes, NodeSet::single(cell.node));
    }
    Ok(())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_plan_adds_up_and_splits_no_core(
        machine in 0..NAMES.len(), count in 1..6usize, share in 0.0..1.1f64, gib in 1..300u64,
        reserved_cores in 0..3usize, hugepages in any::<bool>(), taken in 0..40u32,
        is_spread in prop::bool::weighted(0.2), no_smt in prop::bool::weighted(0.2),
    ) {
        let mut host = host(machine);
        let (topology, taken) = (host.topology, CpuSet::single(CpuId(taken)));
        host.running_guests.push(RunningGuest { name: "web".into(), cpus: taken.clone(), bytes: GIB, ..RunningGuest::default() });
        let vcpus = 1 + (share * share * topology.online().len() as f64) as usize / count;
        let mut request = GuestRequest { page_bytes: hugepages.then_some(GIB), is_spread, no_smt, ..request(count, vcpus, gib, reserved_cores) };
        if let Err(refusal) = plan(request, &host) {
            // One guest with a quarter of the CPUs, and memory that half of any node could hold, always fits.
            let least_bytes = host.memory.iter().map(|memory| memory.total_bytes).min().unwrap();
            let is_modest = vcpus <= topology.online().len() / 4 && request.bytes <= least_bytes / 2;
            prop_assert!(!(is_modest && count == 1 && reserved_cores == 0), "{refusal}");
            let offer = refusal.to_string();
            let flag = |name| offer.split([' ', ',']).skip_while(|&word| word != name).nth(1);
            let Some((vcpus, memory)) = flag("--vcpus").zip(flag("--memory")) else {
                // The error may omit a size only if there are fewer free cores than guests.
                let of_node = |node: &Node| {
                    let cpus = &(&node.cpus & topology.online()) - &topology.widened_to(Level::Core, &taken);
                    topology.numbers_of(Level::Core, &cpus).len().saturating_sub(reserved_cores)
                };
                prop_assert!(topology.nodes().iter().map(of_node).sum::<usize>() < count, "{refusal}");
                return Ok(());
            };
            let (number, unit) = memory.split_at(memory.len() - 1);
            (request.vcpus, request.bytes) = (vcpus.parse()?, number.parse::<u64>()? * if unit == "G" { GIB } else { MIB });
        }
        let plans = plan(request, &host)?;
        prop_assert_eq!(plans.len(), count);
        let mut given = topology.widened_to(Level::Core, &taken);
        for plan in &plans {
            check(plan, request, &host)?;
            let cores = topology.widened_to(Level::Core, &plan.cpus());
            prop_assert!(!cores.intersects(&given));
            prop_assert!(plans.iter().all(|other| other == plan || !other.emulator.intersects(&cores)));
            given = &given | &cores;
        }
        for memory in host.memory {
            let cells = plans.iter().flat_map(|plan| &plan.cells).filter(|cell| cell.node == memory.node);
            prop_assert!(cells.map(|cell| cell.bytes).sum::<u64>() as f64 <= 0.95 * memory.total_bytes as f64 + 1.0);
        }
    }
}
