//! The step that moves pages. An undo leaves them where they are.

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::kind::{Phase, Restore, StepKind, Subject, Subjects};
use crate::change::control::{ChangeControl, Progress};
use crate::change::fit::{self, OwnMemory};
use crate::change::host::Host;
use crate::change::migrate;
use crate::change::pages::{self, placement};
use crate::change::plan::PinPlan;
use crate::change::results::{ChangeReport, LoggedChange, MaskResult, NotMovedReason, ThreadResults};
use crate::change::step_error::StepError;
use crate::collect::node_memory;
use crate::collect::process::{PlacementChoice, ProcessFolder, locate_pages, qemu};
use crate::ids::{NodeSet, ProcessId};
use crate::sample::Pages;
use crate::sys;
use crate::text::Text;
use crate::topology::Topology;

pub const PAGES_STAY: &str = "Pages stay where they are.";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PagesStep {
    /// The name of the workload, or the pids.
    whose: String,
    cgroup: Option<Text>,
    processes: Vec<ProcessId>,
    nodes: NodeSet,
    #[serde(skip)]
    work: Option<PlannedPages>,
}

#[derive(Clone, Debug)]
struct PlannedPages {
    plan: Arc<PinPlan>,
    topology: Arc<Topology>,
    total_bytes: u64,
}

impl PagesStep {
    /// Refuses a move that is not permitted, or that would not fit.
    pub fn prepare(host: &dyn Host, plan: &Arc<PinPlan>, topology: &Arc<Topology>) -> Result<Self, StepError> {
        let request = &plan.request;
        for folder in request.processes.iter().filter_map(|&id| ProcessFolder::reopen(id).ok()) {
            let (pid, Some(live)) = (folder.id().pid, folder.live_thread()) else { continue };
            if let Some(encryption) = folder.command_line().and_then(|line| qemu::parse(&line).encryption) {
                let name = encryption.name();
                return Err(StepError::Refused(format!(
                    "process {pid} is an {name} guest, whose pages are pinned; pin it without moving them"
                )));
            }
            if let Err(error) = migrate::check_permission(live, request.shared)
                && folder.live_thread().is_some()
            {
                return Err(StepError::Refused(format!(
                    "the pages of {pid} cannot be moved: {}",
                    describe_denial(&error)
                )));
            }
        }
        let members = if plan.new.is_empty() { &[] } else { &plan.members[..] };
        let placements =
            Vec::from_iter(members.iter().filter_map(|member| Some((placement(member.id)?, &member.nodes))));
        if request.spares_placed_pages {
            for member in &plan.members {
                check_policy(member.id)?;
            }
        }
        let moves = Vec::from_iter(placements.iter().map(|(placement, nodes)| (placement, *nodes)));
        let memory = Vec::from_iter(plan.nodes.iter().filter_map(|node| node_memory(&host.files(), node)));
        if let Some(reason) = fit::shortage(&moves, request.shared, &memory) {
            return Err(StepError::Refused(reason));
        }
        let located = OwnMemory::of(&moves).unwrap_or_default().to_move(request.shared);
        let planned =
            plan.bytes.filter(|_| request.shared).map_or(0, |bytes| bytes.remote.saturating_add(bytes.not_located));
        let work = PlannedPages { plan: plan.clone(), topology: topology.clone(), total_bytes: located.max(planned) };
        Ok(Self {
            whose: plan.workload_label().map_or_else(|| request.pid_list(), |label| label.to_string()),
            cgroup: request.workload.as_ref().and_then(|workload| workload.cgroup.clone()),
            processes: request.processes.clone(),
            nodes: plan.nodes.clone(),
            work: Some(work),
        })
    }

    fn is_running(&self, host: &dyn Host) -> bool {
        self.processes.iter().any(|&id| host.open(id).is_ok_and(|threads| threads.is_some()))
    }
}

/// A sample of pages does not show the policy of a single mapping, so this counts them.
fn check_policy(process: ProcessId) -> Result<(), StepError> {
    let Pages::Located(placement) = locate_pages(process, PlacementChoice::Exact) else { return Ok(()) };
    let Some(policy) = placement.chosen_policy() else { return Ok(()) };
    let pid = process.pid;
    Err(StepError::Refused(format!(
        "process {pid} has placed its pages as {policy}; to move them anyway, run epyctop pin {pid} --migrate"
    )))
}

fn describe_denial(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::EPERM) if sys::effective_uid() == 0 => {
            "not permitted; grant CAP_SYS_NICE and CAP_SYS_PTRACE, and allow move_pages".into()
        }
        Some(libc::EPERM) => "not permitted; run as root".into(),
        Some(libc::EINVAL) => "a kernel thread has none".into(),
        _ => error.to_string(),
    }
}

/// Reports the masks as they are, where no pin has done so.
fn add_present_masks(host: &dyn Host, plan: &PinPlan, report: &mut ChangeReport) {
    report.workload = plan.workload_label();
    for member in &plan.members {
        let Ok(Some(threads)) = host.open(member.id) else { continue };
        let present = |tid| Some((tid, (threads.status(tid)?.name, MaskResult::Set(threads.mask(tid).ok()?))));
        let present = threads.tids().into_iter().filter_map(present).collect();
        report.add_process(member.id, threads.name(), ThreadResults { threads: present, ..ThreadResults::default() });
    }
}

impl StepKind for PagesStep {
    fn phase(&self) -> Phase {
        Phase::Pages
    }

    fn preview(&self, host: &dyn Host, report: &mut ChangeReport) {
        if let Some(PlannedPages { plan, .. }) = self.work.as_ref().filter(|work| work.plan.request.pages_only) {
            add_present_masks(host, plan, report);
        }
    }

    fn apply(
        &mut self,
        host: &dyn Host,
        control: &ChangeControl<'_>,
        report: &mut ChangeReport,
    ) -> Result<bool, StepError> {
        self.preview(host, report);
        let Some(PlannedPages { plan, topology, total_bytes }) = self.work.take() else { return Ok(false) };
        let mut bytes = 0;
        let mut advance = |moved: u64| {
            bytes = (bytes + moved).min(total_bytes);
            (control.progress)(Progress::Moving { bytes, total_bytes });
            if control.is_cancelled() { Err(NotMovedReason::Cancelled) } else { Ok(()) }
        };
        pages::move_all(&plan, &topology, report, &mut advance);
        Ok(report.moved_bytes() > Some(0))
    }

    fn restore(&mut self, restore: &Restore<'_>, report: &mut ChangeReport) -> bool {
        self.processes.retain(|id| restore.only.is_some_and(|only| !only.contains(id)));
        if self.processes.is_empty() {
            report.notes.push(PAGES_STAY.to_owned());
        }
        self.processes.is_empty()
    }

    /// It has none, as it keeps no other change from being undone.
    fn subjects(&self, _: &dyn Host) -> Subjects {
        Subjects::new()
    }

    fn names(&self, _: &dyn Host) -> Subjects {
        [Subject::Workload(self.cgroup.as_deref().unwrap_or(&self.whose).to_owned())].into()
    }

    fn describe(&self, host: &dyn Host, entry: &mut LoggedChange) {
        if self.is_running(host) {
            entry.clauses.push(format!("moved the pages of {} to node {}", self.whose, self.nodes));
        }
    }
}
