//! Which remedies are safe, on hosts with random cpusets, masks, quotas and memory policies.

use proptest::prelude::*;

use super::test_host::{ALL, TestHost};
use crate::change::{self, Change, PinPlan};
use crate::findings::{CheckReport, FixPlan, Named, Severity};
use crate::ids::Pid;
use crate::sample::{CpuQuota, CpusetLimit};
use crate::sysfs::setting::Setting;
use crate::testing::{cpus, seeded};

const SETS: [&str; 7] = ["0", "0-1", "9", "0-3,16-19", "8-15,24-31", "0-7,16-23", ALL];
const CGROUPS: [&str; 5] = [
    "/",
    "/batch",
    "/tenant.slice/db.service",
    "/system.slice/docker-3f4e8a1b2c9d77aa.scope",
    "/machine.slice/systemd-nspawn@box.service/payload/system.slice/db.service",
];

#[derive(Clone, Debug)]
struct Tenant {
    threads: usize,
    cpuset: Option<&'static str>,
    mask: &'static str,
    is_throttled: bool,
    policy: &'static str,
    node: u32,
}

fn any_tenant() -> impl Strategy<Value = Tenant> {
    let (set, policies) = (|| prop::sample::select(&SETS), &["default", "default", "bind:1", "prefer:0"]);
    (1..=4usize, prop::option::of(set()), set(), any::<bool>(), prop::sample::select(policies), 0..2u32).prop_map(
        |(threads, cpuset, mask, is_throttled, policy, node)| Tenant {
            threads,
            cpuset,
            mask,
            is_throttled,
            policy,
            node,
        },
    )
}

fn host_with(tenants: &[(&'static str, Tenant)]) -> TestHost {
    let mut host = TestHost::healthy();
    for &(cgroup, ref tenant) in tenants {
        let cpuset = tenant.cpuset.filter(|_| cgroup != "/");
        let mask = cpuset.filter(|cpuset| !cpus(tenant.mask).is_subset(&cpus(cpuset))).unwrap_or(tenant.mask);
        let on =
            Vec::from_iter(Vec::from_iter(cpus(mask).iter().map(|cpu| cpu.0)).into_iter().cycle().take(tenant.threads));
        let process = host.run(&on, mask);
        (process.cgroup, process.cpuset, process.policy) = (cgroup, cpuset, tenant.policy);
        process.cpuset_limits.extend(cpuset.map(|list| CpusetLimit {
            path: cgroup.into(),
            is_v1: false,
            cpus: cpus(list),
        }));
        process.pages = vec![(tenant.node, 400)];
        if tenant.is_throttled && cgroup != "/" {
            host.quotas.push(quota(cgroup));
        }
    }
    host.quotas.sort_by_key(|quota| quota.path.clone());
    host
}

fn quota(path: &str) -> CpuQuota {
    CpuQuota {
        path: path.into(),
        quota_us: 10_000,
        period_us: 100_000,
        periods: 10,
        throttled_periods: 9,
        ..CpuQuota::default()
    }
}

fn tenant(cpuset: Option<&'static str>, mask: &'static str, threads: usize) -> Tenant {
    Tenant { threads, cpuset, mask, is_throttled: false, policy: "default", node: 1 }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, ..seeded() })]

    #[test]
    fn no_safe_remedy_lifts_a_limit_leaves_a_chosen_set_or_narrows_a_free_one(
        cgroups in prop::sample::subsequence(&CGROUPS, 1..=3),
        tenants in prop::collection::vec(any_tenant(), 3),
        reclaims: bool,
    ) {
        let mut host = host_with(&Vec::from_iter(cgroups.into_iter().zip(tenants)));
        host.tuning.zone_reclaim_mode = Some(reclaims.into());
        let figures = host.figures();
        let findings = CheckReport::of(&figures).findings;
        let mut plan = FixPlan::of(&findings, &figures);
        // As for `--yes --only` with every rule, and no target.
        plan.choose_named(&Named { has_rules: true, ..Named::default() });
        let safe = findings.iter().map(|it| &it.evidence.remedy).filter(|remedy| !remedy.is_decision());
        for change in safe.flat_map(|remedy| remedy.changes.clone()).chain(plan.remedies().concat()) {
            match change {
                Change::Pin(request) => {
                    prop_assert!(request.pages_only && !request.persist && !request.bind_memory, "{request:?}");
                    for member in PinPlan::make(&request, &figures).members {
                        let process = &host.procs[member.id.pid.0 as usize / 100 - 1];
                        prop_assert_eq!(process.policy, "default");
                        let runs_on = process.threads.iter().map(|thread| u32::from(thread.cpu % 16 >= 8));
                        prop_assert_eq!(member.nodes, runs_on.map(crate::ids::NodeId).collect());
                    }
                }
                Change::Setting(change) => prop_assert!(
                    [Setting::ZoneReclaim, Setting::NumaBalancing, Setting::Thp].contains(&change.setting), "{change:?}"
                ),
                other => prop_assert!(false, "{other:?}"),
            }
        }
        // Each finding about a limit offers to change it, and only as a decision.
        let is_about_limit = |id| ["cgroup-throttled", "oversubscribed-cpus", "single-cpu-binding"].contains(&id);
        prop_assert!(findings.iter().all(|it| it.evidence.remedy.is_decision() || !is_about_limit(it.rule.id)));
    }
}

#[test]
fn remote_pages_move_to_the_threads_unless_a_policy_places_them() {
    let remedy = |mask, policy| {
        let host = host_with(&[(CGROUPS[2], Tenant { policy, ..tenant(None, mask, 1) })]);
        let finding = CheckReport::of(&host.figures()).findings.remove(0).evidence;
        (finding.remedy.command, finding.remedy.costs, finding.alternative.map(|pin| pin.costs.concat()))
    };
    let (chosen, free) = (
        "it replaces the CPUs that someone has chosen for db.service",
        "it confines db.service to 16 CPUs, also when its load grows",
    );
    assert_eq!(remedy(ALL, "default"), ("epyctop pin unit:db.service --migrate".into(), vec![], Some(free.into())));
    assert_eq!(remedy("0-1", "default").2.unwrap(), chosen);
    assert_eq!(remedy("0-1", "bind:1"), ("epyctop pin unit:db.service node:1".into(), vec![chosen.into()], None));
}

#[test]
fn a_note_on_a_full_cpuset_does_not_change_the_remedy_of_a_warning() {
    for policy in ["default", "prefer:1"] {
        let host = host_with(&[(CGROUPS[2], Tenant { policy, ..tenant(Some("0-1"), ALL, 3) })]);
        let findings = CheckReport::of(&host.figures()).findings;
        assert_eq!([0, 1].map(|index| findings[index].evidence.level), [Severity::Warn, Severity::Note]);
        assert!(findings[1].limits.as_ref().unwrap().starts_with("confined to CPU 0-1 by AllowedCPUs="));
        let [Change::Pin(pin)] = &findings[0].evidence.remedy.changes[..] else { panic!() };
        assert!(pin.migrate && !pin.persist && pin.cpus.is_subset(&cpus("0-1")), "{pin:?}");
    }
}

#[test]
fn yes_decides_about_a_named_unit_but_not_about_its_slice_or_its_namesake() {
    let throttled = Tenant { is_throttled: true, node: 0, ..tenant(None, ALL, 1) };
    let mut host = host_with(&[(CGROUPS[2], throttled.clone()), (CGROUPS[4], throttled)]);
    let chosen = |host: &TestHost, target: &str| {
        let (figures, mut named) = (host.figures(), Named::default());
        let cgroups = |pid: Pid| vec![host.procs[pid.0 as usize / 100 - 1].cgroup.to_owned()];
        named.add(change::find_target(target, &figures, &cgroups).unwrap());
        let mut plan = FixPlan::of(&CheckReport::of(&figures).findings, &figures);
        plan.choose_named(&named);
        Vec::from_iter(plan.remedies().iter().map(|changes| Change::command(changes, figures.topology())))
    };
    assert_eq!(chosen(&host, "unit:db"), ["systemctl set-property -- db.service CPUQuota=200%"]);
    assert_eq!(
        chosen(&host, &format!("cgroup:{}", CGROUPS[4])),
        [format!("echo 200000 100000 > /sys/fs/cgroup{}/cpu.max", CGROUPS[4])]
    );
    host.quotas.insert(1, quota("/tenant.slice"));
    assert_eq!((chosen(&host, "unit:db").len(), chosen(&host, "unit:tenant.slice").len()), (0, 1));
}
