//! Refuses a partition that the kernel would not make, or that would harm the host, and reads what it replaces.

use super::partition_step::PartitionStep;
use super::rivals;
use crate::change::cgroups::{CPUS, EFFECTIVE, EXCLUSIVE, PARTITION, SUBTREE_CONTROL, read, read_cpus, siblings};
use crate::change::host::Host;
use crate::change::plan::PinPlan;
use crate::change::request::PinRequest;
use crate::change::step::file::{FileStep, check_writable};
use crate::change::step_error::StepError;
use crate::ids::CpuSet;
use crate::sample::{Workload, cgroup_lineage, kernel_version, system_unit};
use crate::text::shell_word;
use crate::topology::{Level, Topology};

/// Whether the unit makes the partition again at each start. Its path must need no quoting in a unit file.
pub fn outlasts_restart(request: &PinRequest) -> bool {
    let is_plain = |path: &str| path.chars().all(|it| it.is_ascii_alphanumeric() || "/._-@:".contains(it));
    let can_last =
        |workload: &Workload| own_service(workload).is_some() && workload.cgroup.as_deref().is_some_and(is_plain);
    request.persist && request.workload.as_deref().is_some_and(can_last)
}

/// The system service with unit files that is exactly this workload.
fn own_service(workload: &Workload) -> Option<&str> {
    let is_transient = workload.details.as_ref().is_some_and(|details| details.is_transient);
    workload.system_unit().filter(|unit| unit.ends_with(".service") && !is_transient)
}

impl PartitionStep {
    /// The unit whose cpuset systemd must set for a partition. It would take back a direct write at its next reload.
    pub fn unit<'a>(host: &dyn Host, cgroup: &'a str) -> Option<&'a str> {
        if runs_systemd(host) { system_unit(cgroup) } else { None }
    }

    /// None if the cgroup has this partition already.
    pub fn prepare(host: &dyn Host, plan: &PinPlan, topology: &Topology) -> Result<Option<Self>, StepError> {
        let request = &plan.request;
        let with_cgroup = request.workload.as_deref().and_then(|it| Some((it, it.cgroup.as_deref()?)));
        let Some((workload, cgroup)) = with_cgroup.filter(|&(_, cgroup)| cgroup != "/") else {
            return Err(StepError::Refused(
                "--exclusive needs a workload with a cgroup of its own, such as unit:NAME or container:ID".into(),
            ));
        };
        let (cpus, label) = (&request.cpus, workload.label());
        let lineage = Vec::from_iter(cgroup_lineage(cgroup));
        check_host(host)?;
        if lineage.len() > 1 && !has_remote_partitions(host) {
            return Err(StepError::Refused(recipe(workload, cpus)));
        }
        let drop_in = drop_in(host, request, &lineage)?;
        for &path in &lineage {
            let Some(state) = read(host, path, PARTITION).filter(|state| state != "member") else { continue };
            if path == cgroup && state == "root" && read_cpus(host, path, EFFECTIVE) == *cpus && drop_in.is_none() {
                return Ok(None);
            }
            return Err(StepError::Refused(format!(
                "{path} is a partition already ({state}, CPU {}); end that first, with epyctop undo if epyctop made it",
                read_cpus(host, path, CPUS)
            )));
        }
        check_what_is_left(host, &lineage, cpus, topology)?;
        rivals::check(host, cgroup, cpus, topology)?;

        let is_units = Self::unit(host, cgroup).is_some();
        let ancestors = [""].into_iter().chain(lineage[..lineage.len() - 1].iter().copied());
        let lacks_controller =
            |path: &&str| !is_units && !read(host, path, SUBTREE_CONTROL).is_some_and(|it| it.contains("cpuset"));
        let enabled_in = Vec::from_iter(ancestors.filter(lacks_controller).map(String::from));
        if runs_systemd(host) && !enabled_in.is_empty() {
            return Err(StepError::Refused(format!(
                "systemd has not given {label} the cpuset controller, and would take it away again; run it as a system service"
            )));
        }
        check_writable(host, &format!("sys/fs/cgroup{cgroup}/{PARTITION}"))?;
        let added = |path: &&str| (path.to_string(), cpus - &read_cpus(host, path, EXCLUSIVE));
        let cpuset_of =
            |path: String| Some((path.clone(), read_cpus(host, &path, CPUS))).filter(|(_, it)| !it.is_empty());
        Ok(Some(Self {
            workload: label.into(),
            cgroup: cgroup.to_owned(),
            cpus: cpus.clone(),
            enabled_in,
            old_cpus: (!is_units).then(|| read_cpus(host, cgroup, CPUS)),
            exclusive: if lineage.len() > 1 { lineage.iter().map(added).collect() } else { Vec::new() },
            sibling_cpusets: siblings(host, cgroup).into_iter().filter_map(cpuset_of).collect(),
            drop_in,
        }))
    }
}

fn runs_systemd(host: &dyn Host) -> bool {
    host.root().join("run/systemd/system").exists()
}

fn check_host(host: &dyn Host) -> Result<(), StepError> {
    if !read(host, "", "cgroup.controllers").is_some_and(|controllers| controllers.contains("cpuset")) {
        return Err(StepError::Refused(
            "--exclusive needs the cpuset controller of cgroup v2; boot with that, or with isolcpus=".into(),
        ));
    }
    // The real root has no type.
    if read(host, "", "cgroup.type").is_some() {
        return Err(StepError::Refused("--exclusive needs the host's cgroups; run it outside the container".into()));
    }
    if host.is_root() { Ok(()) } else { Err(StepError::NeedsRoot("--exclusive".to_owned())) }
}

/// Whether a partition can lie below a cgroup that is none. The file shows a kernel to which that was backported.
fn has_remote_partitions(host: &dyn Host) -> bool {
    let version = host.files().text("proc/sys/kernel/osrelease").and_then(|release| kernel_version(&release));
    version >= Some((6, 7)) || read(host, "", "cpuset.cpus.isolated").is_some()
}

/// The command comes last, so that it is easy to copy.
fn recipe(workload: &Workload, cpus: &CpuSet) -> String {
    // A dash in the name of a slice would put it below another.
    let stem = workload.name.trim_end_matches(".service").replace(|it: char| !it.is_ascii_alphanumeric(), "_");
    let label = workload.label();
    let slice = format!("{stem}_exclusive.slice");
    let reason =
        format!("before Linux 6.7, only a cgroup at the top level can have exclusive CPUs, and {label} is below one");
    let pin = format!("epyctop pin unit:{slice} {cpus} --exclusive");
    let Some(unit) = own_service(workload) else {
        return format!(
            "{reason}. Start it in a slice of its own, with --slice= or --cgroup-parent={slice}, and then run: {pin}"
        );
    };
    let folder = shell_word(&format!("/etc/systemd/system/{unit}.d"));
    format!(
        "{reason}. To restart it in a slice of its own, run: mkdir -p {folder} && printf '[Service]\\nSlice={slice}\\n' \
         >{folder}/slice.conf && systemctl daemon-reload && systemctl restart -- {} && {pin}",
        shell_word(unit)
    )
}

/// The host, and each cpuset above the cgroup, must keep a whole core for its other workloads.
fn check_what_is_left(host: &dyn Host, lineage: &[&str], cpus: &CpuSet, topology: &Topology) -> Result<(), StepError> {
    let cores = topology.widened_to(Level::Core, cpus);
    if (&topology.unreserved() - &cores).is_empty() {
        return Err(StepError::Refused(format!(
            "CPU {cpus} would take the host's last core; leave at least one whole core out"
        )));
    }
    for path in &lineage[..lineage.len() - 1] {
        let given = read_cpus(host, path, CPUS);
        if !given.is_empty() && !cpus.is_subset(&given) {
            return Err(StepError::Refused(format!(
                "the cpuset of {path} allows only CPU {given}; choose CPUs within it"
            )));
        }
        if !given.is_empty() && (&(&given & &topology.unreserved()) - &cores).is_empty() {
            return Err(StepError::Refused(format!(
                "CPU {cpus} would take the last core of {path}; leave at least one whole core out"
            )));
        }
    }
    let isolated = cpus & &topology.inventory().isolated;
    if !isolated.is_empty() {
        return Err(StepError::Refused(format!(
            "isolcpus= keeps other workloads off CPU {isolated} already; leave out --exclusive"
        )));
    }
    Ok(())
}

/// systemd has no property for the exclusive CPUs. A failure of the command does not keep the unit from starting.
fn drop_in(host: &dyn Host, request: &PinRequest, lineage: &[&str]) -> Result<Option<FileStep>, StepError> {
    let (Some(unit), Some(cgroup)) = (request.workload.as_deref().and_then(own_service), lineage.last()) else {
        return Ok(None);
    };
    if !outlasts_restart(request) {
        return Ok(None);
    }
    let (mut script, cpus) = (String::new(), &request.cpus);
    if lineage.len() > 1 {
        let paths = lineage.join(" ");
        let file = format!("/sys/fs/cgroup$$c/{EXCLUSIVE}");
        script = format!(r#"for c in {paths}; do echo "$$(cat {file}),{cpus}" >{file}; done; "#);
    }
    let text = format!(
        "# Written by epyctop pin --exclusive --persist. epyctop undo takes it back.\n[Service]\n\
         ExecStartPre=-+/bin/sh -c '{script}echo root >/sys/fs/cgroup{cgroup}/{PARTITION}'\n"
    );
    FileStep::prepare(host, &format!("etc/systemd/system/{unit}.d/zzz-epyctop-partition.conf"), |_| Ok(text))
}
