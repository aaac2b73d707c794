//! Makes a partition, reads it back, and ends it.

use serde::{Deserialize, Serialize};

use crate::change::cgroups::{
    CPUS, EXCLUSIVE, PARTITION, SUBTREE_CONTROL, children, read, read_cpus, siblings, widest_cpuset,
};
use crate::change::control::ChangeControl;
use crate::change::host::Host;
use crate::change::results::{ChangeReport, LoggedChange};
use crate::change::step::file::FileStep;
use crate::change::step::kind::{Phase, Restore, StepKind, Subject, Subjects};
use crate::change::step::unit::OtherMasks;
use crate::change::step_error::StepError;
use crate::change::systemctl;
use crate::collect::process::unit_files::units_with_cpus;
use crate::ids::CpuSet;
use crate::sysfs::cgroup_name::raw_path;
use crate::text::Text;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PartitionStep {
    pub workload: Text,
    pub cgroup: String,
    pub cpus: CpuSet,
    /// The cgroups in which it enables the controller, from the top down. For a unit, systemd does that.
    pub enabled_in: Vec<String>,
    /// The earlier `cpuset.cpus`, unless systemd sets that.
    pub old_cpus: Option<CpuSet>,
    /// Below the top level, the cgroup and its ancestors from the top down, each with what is added to its exclusive CPUs.
    pub exclusive: Vec<(String, CpuSet)>,
    /// The siblings that had a cpuset before, each with its CPUs.
    pub sibling_cpusets: Vec<(String, CpuSet)>,
    /// It makes the partition again at each start of the unit.
    pub drop_in: Option<FileStep>,
}

fn write(host: &dyn Host, cgroup: &str, name: &str, value: impl ToString) -> Result<(), StepError> {
    let path = format!("sys/fs/cgroup{cgroup}/{name}");
    let written = host.write_kernel_file(&host.root().join(raw_path(&path)), &value.to_string());
    written.map_err(|error| StepError::of_file(&path, error))
}

impl PartitionStep {
    fn make(&self, host: &dyn Host) -> Result<(), StepError> {
        for cgroup in &self.enabled_in {
            write(host, cgroup, SUBTREE_CONTROL, "+cpuset")?;
        }
        if self.old_cpus.is_some() {
            write(host, &self.cgroup, CPUS, &self.cpus)?;
        }
        for (cgroup, _) in &self.exclusive {
            write(host, cgroup, EXCLUSIVE, &read_cpus(host, cgroup, EXCLUSIVE) | &self.cpus)?;
        }
        write(host, &self.cgroup, PARTITION, "root")?;
        // The write succeeds even if the kernel makes no partition.
        match read(host, &self.cgroup, PARTITION).unwrap_or_default() {
            state if state == "root" => Ok(()),
            state => Err(StepError::NotApplied(format!(
                "the kernel made no partition of {}: {PARTITION} is '{state}'",
                self.cgroup
            ))),
        }
    }

    /// Whether the cgroup has this partition, valid or not.
    fn is_present(&self, host: &dyn Host) -> bool {
        let list = if self.exclusive.is_empty() { CPUS } else { EXCLUSIVE };
        read(host, &self.cgroup, PARTITION).is_some_and(|state| state.starts_with("root"))
            && read_cpus(host, &self.cgroup, list) == self.cpus
    }

    /// The siblings that an undo has freed since, as far as this partition let it, each with its cpuset.
    fn siblings_held_back(&self, host: &dyn Host) -> Vec<(String, CpuSet)> {
        let with_cpus = siblings(host, &self.cgroup).into_iter().map(|path| (read_cpus(host, &path, CPUS), path));
        let is_widest = |(cpus, path): &(CpuSet, String)| {
            !cpus.is_empty() && widest_cpuset(host, path).is_some_and(|all| &all - &self.cpus == *cpus)
        };
        let mut held_back = Vec::from_iter(with_cpus.filter(is_widest).map(|(cpus, path)| (path, cpus)));
        held_back.retain(|sibling| !self.sibling_cpusets.contains(sibling));
        if !held_back.is_empty() {
            let chosen = units_with_cpus(host.root());
            held_back.retain(|(path, _)| !chosen.iter().any(|it| path.rsplit('/').next() == Some(&it.unit)));
        }
        held_back
    }

    fn end(&self, host: &dyn Host, report: &mut ChangeReport) -> Result<(), StepError> {
        if self.is_present(host) {
            write(host, &self.cgroup, PARTITION, "member")?;
            report.notes.push(format!("CPU {} is open to all workloads again.", self.cpus));
        } else if read(host, &self.cgroup, PARTITION).is_some_and(|state| state != "member") {
            return Err(StepError::NotApplied(format!(
                "something else has changed the partition of {} since, which stays",
                self.workload
            )));
        }
        for (sibling, cpus) in self.siblings_held_back(host) {
            write(host, &sibling, CPUS, &cpus | &self.cpus)?;
            report.notes.push(format!("The cpuset of {sibling} had all CPUs but these, and now has them too."));
        }
        for (cgroup, added) in self.exclusive.iter().rev() {
            let present = read_cpus(host, cgroup, EXCLUSIVE);
            // A partition that was made since may need some of them.
            let of_children = Vec::from_iter(children(host, cgroup).iter().map(|it| read_cpus(host, it, EXCLUSIVE)));
            let unused = added - &CpuSet::union_of(&of_children);
            if present.intersects(&unused) {
                write(host, cgroup, EXCLUSIVE, &present - &unused)?;
            }
        }
        if let Some(old) = self.old_cpus.as_ref()
            && read_cpus(host, &self.cgroup, CPUS) == self.cpus
        {
            let widest = || widest_cpuset(host, &self.cgroup).unwrap_or_default();
            write(host, &self.cgroup, CPUS, old)
                .or_else(|error| if old.is_empty() { write(host, &self.cgroup, CPUS, widest()) } else { Err(error) })?;
        }
        for cgroup in self.enabled_in.iter().rev() {
            let sets_cpuset = |child: &String| {
                *child != self.cgroup
                    && [CPUS, "cpuset.mems"].iter().any(|name| read(host, child, name).is_some_and(|it| !it.is_empty()))
            };
            // The kernel refuses if a child has enabled the controller since, and then it must stay.
            if children(host, cgroup).iter().any(sets_cpuset)
                || write(host, cgroup, SUBTREE_CONTROL, "-cpuset").is_err()
            {
                break;
            }
        }
        Ok(())
    }

    fn note(&self) -> String {
        format!("CPU {} is exclusive to {}", self.cpus, self.workload)
    }
}

impl StepKind for PartitionStep {
    fn phase(&self) -> Phase {
        Phase::Configuration
    }

    fn outlasts_reboot(&self) -> bool {
        self.drop_in.is_some()
    }

    fn preview(&self, host: &dyn Host, report: &mut ChangeReport) {
        self.drop_in.iter().for_each(|file| file.preview(host, report));
        report.notes.push(self.note());
    }

    fn apply(
        &mut self,
        host: &dyn Host,
        control: &ChangeControl<'_>,
        report: &mut ChangeReport,
    ) -> Result<bool, StepError> {
        if let Some(file) = &mut self.drop_in {
            file.apply(host, control, report)?;
            systemctl::reload(host)?;
        }
        OtherMasks::keep(host, &self.cgroup, report, |_| self.make(host))?;
        report.notes.push(self.note());
        Ok(true)
    }

    fn restore(&mut self, restore: &Restore<'_>, report: &mut ChangeReport) -> bool {
        let host = restore.host;
        if restore.only.is_some() || !restore.held.is_disjoint(&self.subjects(host)) {
            return false;
        }
        if let Some(file) = &mut self.drop_in
            && !(file.restore(restore, report) && report.add_error(systemctl::reload(host)).is_some())
        {
            return false;
        }
        let result = OtherMasks::keep(host, &self.cgroup, report, |report| self.end(host, report));
        report.add_error(result).is_some()
    }

    fn subjects(&self, _: &dyn Host) -> Subjects {
        [Subject::Workload(self.cgroup.clone())].into()
    }

    fn describe(&self, host: &dyn Host, entry: &mut LoggedChange) {
        let (Self { workload, cpus, .. }, state) = (self, read(host, &self.cgroup, PARTITION));
        if state.is_none() && self.exclusive.is_empty() && self.drop_in.is_none() {
            return;
        }
        let is_in_force = self.is_present(host) && state.as_deref() == Some("root");
        let remark = if is_in_force { "" } else { ", which is not in force now" };
        entry.clauses.push(format!("made CPU {cpus} exclusive to {workload}{remark}"));
        entry.cpus = &entry.cpus | cpus;
    }
}
