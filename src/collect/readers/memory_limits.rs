//! The cgroups that run into their memory limit. A host has thousands, so they are searched only during a stall.

use std::sync::Arc;

use super::activity::pressure;
use crate::collect::DataKind;
use crate::collect::reader::{ReadContext, Reader};
use crate::sample::{LimitedCgroup, MemoryActivity, MemoryLimit, Sample, VmEvent};
use crate::sysfs::SysFs;

const V2_DIR: &str = "sys/fs/cgroup";
const V1_DIR: &str = "sys/fs/cgroup/memory";
/// A calm cgroup costs one read.
const MAX_VISITED: usize = 50_000;
/// Any other costs a listing of its folder too. cgroup v1 cannot tell which are calm.
const MAX_LISTED: usize = 5000;
/// In hundredths of a percent. The machine's pressure is a mean over its busy CPUs, so one cgroup adds little to it.
const NOTABLE_PRESSURE: u32 = 5;
/// Between two samples. Without PSI, only these show a stall.
const NOTABLE_MAJOR_FAULTS: u64 = 50;

#[derive(Default)]
pub struct MemoryLimitReader {
    major_faults: Option<u64>,
}

impl Reader for MemoryLimitReader {
    fn read(&mut self, context: &ReadContext<'_>, sample: &mut Sample) {
        // The tuning reader runs later, so its data marks a sample that this reader has already seen.
        if context.wants(DataKind::Tuning)
            && sample.system.tuning.is_none()
            && let Some(activity) = sample.system.activity.as_mut().map(Arc::make_mut)
        {
            (activity.limited_cgroups, activity.is_search_incomplete) = self.limited_cgroups(context.sysfs, activity);
        }
    }
}

impl MemoryLimitReader {
    /// Also says whether the search was cut short.
    fn limited_cgroups(&mut self, sysfs: &SysFs, activity: &MemoryActivity) -> (Vec<LimitedCgroup>, bool) {
        let faults = activity.count(VmEvent::MajorFaults);
        let earlier_faults = std::mem::replace(&mut self.major_faults, faults);
        let is_stalled = match activity.pressure {
            Some(pressure) => pressure.some >= NOTABLE_PRESSURE,
            None => faults.zip(earlier_faults).is_some_and(|(now, before)| now >= before + NOTABLE_MAJOR_FAULTS),
        };
        if is_stalled { search(sysfs) } else { (Vec::new(), false) }
    }
}

fn search(sysfs: &SysFs) -> (Vec<LimitedCgroup>, bool) {
    let is_v1 = sysfs.text(&format!("{V1_DIR}/memory.failcnt")).is_some();
    let mount = if is_v1 { V1_DIR } else { V2_DIR };
    let (mut found, mut pending) = (Vec::new(), vec![String::new()]);
    let (mut visited, mut listed) = (0, 0);
    while visited < MAX_VISITED
        && listed < MAX_LISTED
        && let Some(path) = pending.pop()
    {
        visited += 1;
        let read = |name| sysfs.text(&format!("{mount}{path}/{name}"));
        let pressure = read("memory.pressure").and_then(|text| pressure(&text));
        // A cgroup's pressure includes that of its descendants.
        if !path.is_empty() && pressure.is_some_and(|pressure| pressure.some == 0) {
            continue;
        }
        let hits = if is_v1 {
            read("memory.failcnt").and_then(|count| count.parse().ok())
        } else {
            read("memory.events.local").or_else(|| read("memory.events")).map(|events| hits(&events))
        };
        if let Some(hits) = hits.filter(|&hits| hits > 0) {
            let limits = [("memory.high", true), ("memory.max", false)].into_iter();
            let limits =
                limits.filter_map(|(name, is_high)| Some(MemoryLimit { bytes: read(name)?.parse().ok()?, is_high }));
            let limit = limits.min_by_key(|limit| limit.bytes);
            found.push(LimitedCgroup { path: (&path).into(), is_v1, hits, pressure, limit });
        }
        listed += 1;
        let children = sysfs.list(&format!("{mount}{path}")).into_iter().filter(|name| !is_control_file(name));
        pending.extend(children.map(|name| format!("{path}/{name}")));
    }
    (found, !pending.is_empty())
}

fn is_control_file(name: &str) -> bool {
    let controllers = ["cgroup", "cpu", "cpuset", "hugetlb", "io", "irq", "memory", "misc", "pids", "rdma"];
    let is_unit = [".slice", ".service", ".scope"].iter().any(|kind| name.ends_with(kind));
    matches!(name, "tasks" | "notify_on_release" | "release_agent")
        || (!is_unit && name.split_once('.').is_some_and(|(start, _)| controllers.contains(&start)))
}

fn hits(events: &str) -> u64 {
    let counts = events.lines().filter_map(|line| line.strip_prefix("high ").or(line.strip_prefix("max ")));
    counts.filter_map(|count| count.parse().ok()).fold(0, u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sample::Pressure;

    #[test]
    fn only_stalled_branches_are_searched_and_only_while_the_machine_stalls() {
        let stall = |percent| format!("some avg10={percent} avg60=0\nfull avg10=0.00 avg60=0");
        let files = [
            ("a.slice/memory.pressure", stall("30.00")),
            ("a.slice/db.service/memory.pressure", stall("30.00")),
            ("a.slice/db.service/memory.events.local", "low 9\nhigh 2\nmax 5\noom 1".to_owned()),
            ("calm/memory.pressure", stall("0.00")),
            ("calm/memory.events.local", "max 70".to_owned()),
        ];
        let sysfs = SysFs::of(files.map(|(path, text)| (format!("{V2_DIR}/{path}"), text)));
        let found = |some| {
            let activity = MemoryActivity { pressure: Some(Pressure { some, full: 0 }), ..MemoryActivity::default() };
            let (cgroups, _) = MemoryLimitReader::default().limited_cgroups(&sysfs, &activity);
            cgroups.iter().map(|cgroup| format!("{} {}", cgroup.path, cgroup.hits)).collect::<Vec<_>>()
        };
        assert_eq!([found(0), found(40)], [vec![], vec!["/a.slice/db.service 7"]]);
    }

    #[test]
    fn calm_cgroups_do_not_end_the_search_and_too_many_stalled_ones_are_reported() {
        let beside = |others: usize, percent: &str| {
            let stall = |percent| format!("some avg10={percent} avg60=0\nfull avg10=0.00 avg60=0");
            let others = (0..others).map(|number| (format!("z{number}/memory.pressure"), stall(percent)));
            let own = [("m/memory.pressure".into(), stall("60.00")), ("m/memory.events".into(), "high 3".into())];
            let (found, is_incomplete) =
                search(&SysFs::of(others.chain(own).map(|(path, text)| (format!("{V2_DIR}/{path}"), text))));
            (found.len(), is_incomplete)
        };
        assert_eq!(beside(6000, "0.00"), (1, false));
        assert!(beside(6000, "1.00").1);
    }
}
