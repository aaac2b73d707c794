//! Finds the processes that a target such as `unit:postgresql` or `job:4711` names.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::error::ChangeError;
use super::host::is_in_cgroup;
use super::request::PinRequest;
use crate::ids::Pid;
use crate::model::{Figures, WorkloadFigures};
use crate::sample::{CgroupOwner, Manager, UNIT_SUFFIXES, Workload, WorkloadKind, cgroup_lineage, system_unit};
use crate::text::excerpt;

const FORMS: &str = "pids, unit:NAME, container:ID, pod:UID, job:ID, mpi:PID, guest:NAME, cgroup:PATH or name:COMMAND";
const MAX_LISTED: usize = 8;
/// The kernel cuts a process's name to this many bytes.
const NAME_BYTES: usize = 15;
/// The shortest start of a container's id or a pod's UID that names it.
const MIN_ID_PREFIX: usize = 4;

/// The cgroups of a process, one for each hierarchy.
pub type CgroupLookup<'a> = &'a dyn Fn(Pid) -> Vec<String>;

/// The same as far as a recording knows them.
pub fn recorded_cgroups_of(pid: Pid, figures: &Figures) -> Vec<String> {
    let of_workload = || figures.workload_of(pid)?.definition()?.cgroup.as_ref();
    let path = figures.sample.process(pid).and_then(|it| Some(&it.cgroup()?.path)).or_else(of_workload);
    Vec::from_iter(path.map(ToString::to_string))
}

/// A request for all processes of the one workload that `target` names. epyctop itself is never among them.
pub fn find_target(target: &str, figures: &Figures, cgroups: CgroupLookup<'_>) -> Result<PinRequest, ChangeError> {
    let target = target.trim();
    let (prefix, name) = target
        .split_once(':')
        .map_or((String::new(), target), |(prefix, name)| (prefix.trim().to_lowercase(), name.trim()));
    let of_kinds = |kinds: &[WorkloadKind]| {
        let workloads = figures.workloads().filter(|workload| kinds.is_empty() || kinds.contains(&workload.kind()));
        Vec::from_iter(workloads.filter(|&workload| is_called(workload, name)).map(PinRequest::of_workload))
    };
    let mut matches = match &*prefix {
        _ if name.is_empty() => return Err(ChangeError::Refused(format!("name a workload: give {FORMS}"))),
        "" if name.starts_with('/') => by_cgroup(name, figures, cgroups),
        "" => or_else(of_kinds(&[]), || or_else(by_unit(name, figures, cgroups), || by_name(name, figures))),
        "unit" | "service" => by_unit(name, figures, cgroups),
        "cgroup" => by_cgroup(name, figures, cgroups),
        "name" => by_name(name, figures),
        "container" => of_kinds(&[WorkloadKind::Container]),
        "pod" => of_kinds(&[WorkloadKind::Pod]),
        "job" | "mpi" => of_kinds(&[WorkloadKind::Job, WorkloadKind::Mpi]),
        "guest" | "vm" => of_kinds(&[WorkloadKind::Guest]),
        _ => return Err(ChangeError::Refused(format!("'{}' is not a target; give {FORMS}", excerpt(target)))),
    };
    matches.iter_mut().for_each(|request| request.processes.retain(|id| id.pid.0 != std::process::id()));
    matches.retain(|request| !request.processes.is_empty());
    // A bare name of a process is ambiguous if such processes run in several workloads.
    if let ("", [only]) = (&*prefix, &matches[..])
        && only.workload.as_ref().is_some_and(|workload| workload.kind == WorkloadKind::Process)
    {
        let owners = only.processes.iter().filter_map(|id| figures.workload_of(id.pid));
        let owners = BTreeMap::from_iter(owners.map(|owner| ((owner.key(), owner.main().process.id.pid), owner)));
        if owners.len() > 1 {
            matches = owners.into_values().map(PinRequest::of_workload).collect();
        }
    }
    if matches.len() > 1 {
        let choices = listed(matches.iter().map(|request| describe(request, matches.len())).collect());
        let reason = format!("'{}' matches several workloads; give one of: {choices}", excerpt(target));
        return Err(ChangeError::Refused(reason));
    }
    matches.pop().ok_or_else(|| ChangeError::Refused(no_match(target, name, figures)))
}

fn or_else(first: Vec<PinRequest>, second: impl FnOnce() -> Vec<PinRequest>) -> Vec<PinRequest> {
    if first.is_empty() { second() } else { first }
}

/// A unit also answers to its name without the suffix, and an instance to the name of its template.
fn is_called(workload: WorkloadFigures<'_>, name: &str) -> bool {
    let is_name = |own: &str| own.eq_ignore_ascii_case(name);
    let Some(Workload { kind, id, name: own, .. }) = workload.definition().map(|definition| &**definition) else {
        return workload.kind() != WorkloadKind::Kernel && is_name(workload.busiest().process.known_as());
    };
    let has_prefix = || name.len() >= MIN_ID_PREFIX && id.get(..name.len()).is_some_and(is_name);
    is_name(own)
        || is_name(id)
        || is_name(&workload.name())
        || match kind {
            WorkloadKind::Unit => {
                [own.rsplit_once('.'), own.split_once('@')].iter().flatten().any(|(stem, _)| is_name(stem))
            }
            WorkloadKind::Container | WorkloadKind::Pod => has_prefix(),
            WorkloadKind::Cgroup => own.rsplit('/').next().is_some_and(is_name),
            _ => false,
        }
}

fn by_name(name: &str, figures: &Figures) -> Vec<PinRequest> {
    let short = &name[..name.floor_char_boundary(NAME_BYTES)];
    let named = figures.sample.processes.iter().filter(|process| process.name.eq_ignore_ascii_case(short));
    let name = named.clone().next().map_or_else(|| name.into(), |process| process.name.clone());
    let workload = Workload { kind: WorkloadKind::Process, name, ..Workload::default() };
    let processes = named.map(|process| process.id).collect();
    vec![PinRequest { processes, workload: Some(Arc::new(workload)), ..PinRequest::default() }]
}

/// A system unit that `unit:NAME` would name if it were running.
pub fn stopped_unit(target: &str) -> Option<Arc<Workload>> {
    let (_, name) = target.split_once(':').filter(|(prefix, _)| prefix.trim().eq_ignore_ascii_case("unit"))?;
    let has_suffix = UNIT_SUFFIXES.iter().any(|suffix| name.trim().ends_with(suffix));
    let id = format!("{}{}", name.trim(), if has_suffix { "" } else { ".service" });
    Some(Arc::new(Workload { kind: WorkloadKind::Unit, name: (&id).into(), id: id.into(), ..Workload::default() }))
}

/// The system's unit, as for systemctl, or else a user's. One in a container is never meant. Slices and login sessions
/// have no row of their own, but are units too.
fn by_unit(name: &str, figures: &Figures, cgroups: CgroupLookup<'_>) -> Vec<PinRequest> {
    if name == "-.slice" {
        return by_cgroup("/", figures, cgroups);
    }
    let paths = Vec::from_iter(figures.sample.processes.iter().flat_map(|process| cgroups(process.id.pid)));
    let units: BTreeSet<&str> = paths.iter().flat_map(|path| cgroup_lineage(path)).collect();
    let with_suffix = |suffix: &str, is_meant: fn(&str) -> bool| {
        let wanted = format!("{name}{suffix}");
        let is_unit = UNIT_SUFFIXES.iter().any(|suffix| wanted.to_lowercase().ends_with(suffix));
        let found = units.iter().filter(|path| {
            is_unit && is_meant(path) && path.rsplit('/').next().is_some_and(|own| own.eq_ignore_ascii_case(&wanted))
        });
        Some(Vec::from_iter(found.flat_map(|path| by_cgroup(path, figures, cgroups)))).filter(|found| !found.is_empty())
    };
    // As with systemctl, a name without a suffix is not a slice.
    let find = |is_meant| ["", ".service", ".scope"].iter().find_map(|suffix| with_suffix(suffix, is_meant));
    find(|path| system_unit(path).is_some()).or_else(|| find(is_users_unit)).unwrap_or_default()
}

fn is_users_unit(path: &str) -> bool {
    let manager = cgroup_lineage(path).find(|above| system_unit(above).is_some_and(|unit| unit.starts_with("user@")));
    manager.and_then(|manager| system_unit(path.strip_prefix(manager)?)).is_some()
}

fn by_cgroup(path: &str, figures: &Figures, cgroups: CgroupLookup<'_>) -> Vec<PinRequest> {
    let root = format!("/{}", path.strip_prefix("/sys/fs/cgroup").unwrap_or(path).trim_matches('/'));
    let inside = figures
        .sample
        .processes
        .iter()
        .filter(|process| !process.is_kernel_thread && is_in_cgroup(&cgroups(process.id.pid), &root));
    let mut processes = Vec::from_iter(inside.map(|process| process.id));
    processes.sort_by_key(|id| (id.started, id.pid));
    let known = figures.sample.system.workloads.as_ref().and_then(|set| set.with_key(&(&root).into())).cloned();
    let workload = known.unwrap_or_else(|| {
        let plain = CgroupOwner { manager: Manager::None, id: root.clone(), root: &root };
        Arc::new(Workload::from(&CgroupOwner::of(&root).filter(|owner| owner.root == root).unwrap_or(plain)))
    });
    vec![PinRequest { processes, workload: Some(workload), ..PinRequest::default() }]
}

/// A target that names exactly this workload, with its name if the target does not show that.
fn describe(request: &PinRequest, among: usize) -> String {
    match request.workload.as_deref() {
        // Two containers can have the same name, and a unit can run inside a container too.
        Some(Workload { kind: WorkloadKind::Container, id, name, .. }) if among > 1 => {
            format!("container:{id:.12} ({name})", id = &**id)
        }
        Some(workload) if workload.target().contains(&*workload.name) => workload.target(),
        Some(workload) => format!("{} ({})", workload.target(), workload.name),
        None => request.pid_list(),
    }
}

fn listed(mut items: Vec<String>) -> String {
    if items.len() > MAX_LISTED {
        let more = items.split_off(MAX_LISTED).len();
        items.push(format!("and {more} more"));
    }
    items.join(", ")
}

/// Lists the workloads with a similar name or, if there are none, the busiest.
fn no_match(target: &str, name: &str, figures: &Figures) -> String {
    let stem = |name: &str| {
        name.rsplit('/').next().and_then(|last| last.split(['.', '@']).next()).unwrap_or(name).to_lowercase()
    };
    let wanted = stem(name);
    let is_similar = |own: &str| own.to_lowercase().contains(&wanted) || strsim::jaro(&stem(own), &wanted) > 0.8;
    let is_near = |workload: &WorkloadFigures<'_>| {
        workload.definition().is_some_and(|definition| is_similar(&definition.name) || is_similar(&definition.id))
            || workload.members().any(|member| is_similar(member.process.known_as()))
    };
    let others = || {
        figures
            .workloads()
            .filter(|it| it.kind() != WorkloadKind::Kernel && it.main().process.id.pid.0 != std::process::id())
    };
    let describe = |workload: WorkloadFigures<'_>| match workload.definition() {
        Some(_) => describe(&PinRequest::of_workload(workload), 1),
        None => format!("{} ({})", workload.main().process.id.pid, workload.name()),
    };
    let near = Vec::from_iter(others().filter(is_near).map(describe));
    let hint = if near.is_empty() {
        format!("the busiest are {}; give {FORMS}", Vec::from_iter(others().take(3).map(describe)).join(", "))
    } else {
        format!("near matches: {}", listed(near))
    };
    format!("no running process matches '{}'; {hint}", excerpt(target))
}
