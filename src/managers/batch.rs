//! Slurm, OpenPBS and Nomad. They choose a job's CPUs, and have no command that changes a running job.

use super::advice::{Advice, PinChange, QuotaChange};
use super::cgroup::{CgroupName, is_number, last_name};
use super::managed::Managed;

const UUID_LENGTH: usize = 36;
const SLUID_LENGTH: usize = 14;

/// `job_N`, or from Slurm 26.05 a SLUID such as `sEKNKTV3WPV500`.
pub fn slurm_job(cgroup: &CgroupName<'_>) -> Option<String> {
    let name = cgroup.name;
    let is_sluid = name.starts_with('s') && name.len() == SLUID_LENGTH;
    let is_job =
        || cgroup.parent_name().ends_with("slurmstepd.scope") && (is_sluid || cgroup.child.starts_with("step_"));
    name.strip_prefix("job_").filter(|job| is_number(job)).or_else(|| is_job().then_some(name)).map(String::from)
}

/// Whether it is the cgroup of a step's slurmstepd, which Slurm does not bind along with the tasks.
pub fn is_slurm_step_daemon(path: &str) -> bool {
    path.strip_suffix("/slurm").is_some_and(|step| last_name(step).starts_with("step_"))
}

/// srun refuses a mask outside the CPUs of the step, so the step must get all those of the job.
pub fn pin_slurm(_: &Managed, pin: &PinChange) -> Advice {
    let masks = if pin.rank_masks.is_empty() { std::slice::from_ref(&pin.cpus) } else { &pin.rank_masks };
    let binding = Vec::from_iter(masks.iter().map(|mask| format!("0x{}", mask.to_mask()))).join(",");
    let fits_step = pin.cpuset.as_ref().is_none_or(|step| masks.iter().all(|mask| mask.is_subset(step)));
    let job = pin.outer_cpuset.as_ref().map(|job| job.len());
    let tasks = pin.ranks.max(1);
    let (when, size) = match job {
        _ if fits_step => ("for the job's next step", String::new()),
        Some(job) if job % tasks == 0 => ("for the job's next step", format!(" --cpus-per-task={}", job / tasks)),
        _ => ("for the next step under sbatch or salloc, without -c, --exact or --exclusive", " --whole".to_owned()),
    };
    Advice::later(when, format!("srun{size} --cpu-bind=mask_cpu:{binding}"))
}

/// `pbs_jobs.service/jobid/4711.head`. The first name is a site's choice.
pub fn pbs_job(cgroup: &CgroupName<'_>) -> Option<String> {
    let is_job =
        cgroup.parent.ends_with(".service/jobid") && cgroup.name.starts_with(|first: char| first.is_ascii_digit());
    is_job.then(|| cgroup.name.to_owned())
}

/// Without the server's name.
pub fn pbs_name(id: &str) -> &str {
    id.split('.').next().unwrap_or(id)
}

/// `ALLOCATION.TASK`, which under cgroup v2 ends in `.scope` although systemd has no such unit.
pub fn nomad_task(&CgroupName { parent, name, .. }: &CgroupName<'_>) -> Option<String> {
    let id = parent.starts_with("/nomad").then(|| name.strip_suffix(".scope").unwrap_or(name))?;
    (id.split_once('.')?.0.len() == UUID_LENGTH).then(|| id.to_owned())
}

pub fn nomad_name(id: &str) -> &str {
    id.split_once('.').map_or(id, |(_, task)| task)
}

/// The next job may get other CPUs, so the selector is the job's own allocation.
pub fn pin_pbs(_: &Managed, _: &PinChange) -> Advice {
    Advice::edit("ask qsub for enough CPUs, and start its program under epyctop run self --per ccx".to_owned())
}

pub fn pin_nomad(_: &Managed, pin: &PinChange) -> Advice {
    let edit = format!("set cores = {} in the task's resources; Nomad then chooses which", pin.cpus.len());
    Advice {
        takes_back: Some("Nomad resets its cpuset when any task reserves or releases cores"),
        ..Advice::edit(edit)
    }
}

pub fn raise_pbs(_: &Managed, quota: &QuotaChange<'_>) -> Option<Advice> {
    Some(Advice::edit(format!("ask qsub for ncpus={}", quota.cpus)))
}

pub fn raise_nomad(_: &Managed, _: &QuotaChange<'_>) -> Option<Advice> {
    Some(Advice::edit("raise cpu in the task's resources".to_owned()))
}
