//! Checks every candidate against this host, before anything runs or changes.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, bail, ensure};

use super::flags::Trial;
use crate::change::tune::{TunePlan, TuneTarget, TuningDaemons};
use crate::change::{self, Change, OptionStyle, PinPlan, PinRequest, PlannedChange, Writer};
use crate::cli::child::{self, Launch};
use crate::cli::values::PinTarget;
use crate::cli::{balance, machine, pin};
use crate::collect::process::ProcessFolder;
use crate::collect::{self, Collector};
use crate::compare::{Candidate, CandidateCpus, TriedCandidate, unknown_setting};
use crate::feed;
use crate::ids::{CpuSet, Pid, ProcessId};
use crate::model::Figures;
use crate::report::tune::plan_text;
use crate::sample::Process;
use crate::sys::affinity;
use crate::text::{Text, shell_word, shorten};
use crate::topology::Topology;

/// The warnings before a pin by which a candidate would not be what it says.
const SPOILING_WARNINGS: [&str; 4] = ["cpuset", "memory-nodes", "numad", "managed"];

pub struct TrialPlan<'a> {
    pub candidates: Vec<PlannedCandidate<'a>>,
    pub target: Option<TrialTarget>,
    pub settle: Duration,
    pub warnings: Vec<String>,
    topology: &'a Topology,
}

pub struct PlannedCandidate<'a> {
    typed: Candidate,
    /// Of the target or, without one, of the command.
    pub cpus: CpuSet,
    pub launch: Launch,
    /// None if it leaves the target as it was.
    pub pin: Option<PinRequest>,
    pub settings: Option<TunePlan<'a>>,
    /// It is made once, from the host as it was before the trial.
    pub settings_change: Option<PlannedChange>,
}

/// The running workload, as it was before the trial.
pub struct TrialTarget {
    name: PinTarget,
    pub request: PinRequest,
    figures: Figures,
}

impl TrialTarget {
    /// Processes that are not held together by a cgroup are taken with their descendants, which inherit their masks.
    fn find(name: &PinTarget, migrate: bool) -> Result<Self> {
        let mut collector = Collector::without_counters(collect::live_topology())?;
        let found = pin::find_target(name, &mut collector)?;
        let children = found.workload.as_ref().is_none_or(|workload| workload.cgroup.is_none());
        let request = PinRequest { children, migrate, ..found };
        let figures = feed::inspect(collector, &request.processes, children);
        Ok(Self { name: name.clone(), request, figures })
    }

    /// The same workload with the processes that it has now.
    pub fn find_again(&self) -> Result<Self> {
        Self::find(&self.name, self.request.migrate)
    }

    pub fn label(&self) -> String {
        self.request.workload.as_ref().map_or_else(|| format!("process {}", self.request.pid_list()), |it| it.label())
    }

    /// A pin of its processes as `pin` would make it.
    pub fn plan(&self, pin: &PinRequest) -> PinPlan {
        let PinRequest { cpus, persist, .. } = pin.clone();
        PinPlan::make(&PinRequest { cpus, persist, ..self.request.clone() }, &self.figures)
    }

    pub fn change(&self, pin: &PinRequest) -> PlannedChange {
        PlannedChange::Pin(self.plan(pin).into(), Arc::clone(&self.figures.sample.topology))
    }

    /// With their descendants, if those are pinned too.
    pub fn processes(&self) -> Vec<ProcessId> {
        self.as_it_is().members.iter().map(|member| member.id).collect()
    }

    fn has_this_process(&self) -> bool {
        let own = Pid(std::process::id());
        let cgroup = self.request.workload.as_ref().and_then(|workload| workload.cgroup.as_deref());
        cgroup.is_some_and(|cgroup| change::cgroups_of(own).iter().any(|path| Path::new(path).starts_with(cgroup)))
            || self.processes().iter().any(|process| process.pid == own)
    }

    /// A process whose main thread has another mask than it had.
    fn repinned_process(&self) -> Option<&Process> {
        let is_repinned = |process: &&Process| {
            let before = process.thread(process.id.pid.main_thread()).and_then(|thread| thread.allowed.as_ref());
            let now =
                ProcessFolder::reopen(process.id).ok().and_then(|_| affinity::get(process.id.pid.main_thread()).ok());
            before.zip(now).is_some_and(|(before, now)| *before != now)
        };
        self.request.processes.iter().filter_map(|id| Some(&**self.figures.sample.process(id.pid)?)).find(is_repinned)
    }

    /// A plan that only lists its processes and their masks.
    fn as_it_is(&self) -> PinPlan {
        self.plan(&PinRequest { cpus: self.figures.topology().online().clone(), ..PinRequest::default() })
    }

    /// A unit's cpuset is replaced for the time of the runs, if the CPUs lie outside it.
    fn pin_to(&self, cpus: CpuSet, writer: &Writer, warnings: &mut Vec<String>) -> Result<PinRequest> {
        let mut pin = PinRequest { cpus, ..self.request.clone() };
        let is_unit = pin.workload.as_ref().is_some_and(|workload| workload.system_unit().is_some());
        pin.persist = is_unit && self.plan(&pin).new != pin.cpus;
        let plan = self.plan(&pin);
        let preview = writer.preview(&[self.change(&pin)])?.pop().unwrap_or_default();
        let refused = preview.processes.iter().find(|process| !process.outcome.has_any_mask());
        if let Some(process) = refused {
            bail!("{} {} cannot be pinned: {}", process.name, process.id.pid, process.outcome.summary());
        }
        if pin.persist {
            warnings.push(format!(
                "for CPU {}, the trial sets AllowedCPUs= of {}, and puts it back",
                pin.cpus,
                self.label()
            ));
        }
        let spoiling = plan
            .warnings(&self.figures, OptionStyle::Flags)
            .into_iter()
            .filter(|it| SPOILING_WARNINGS.contains(&it.id));
        warnings.extend(spoiling.map(|warning| warning.message));
        Ok(pin)
    }
}

impl<'a> TrialPlan<'a> {
    pub fn make(args: &Trial, tune: &'a TuneTarget<'a>) -> Result<Self> {
        let named = |text: &str| format!("candidate '{}'", shorten(text.trim(), 60));
        let parse = |text: &String| text.parse::<Candidate>().with_context(|| named(text));
        let typed = args.candidates.iter().map(parse).collect::<Result<Vec<_>>>()?;
        let target =
            args.target.as_ref().map(|name| TrialTarget::find(name, args.migrate)).transpose().context("--target")?;
        if let Some(target) = &target {
            ensure!(
                !target.has_this_process(),
                "--target: epyctop and its command are part of {}; leave --target out",
                target.label()
            );
        }
        let mut plan =
            Self { candidates: Vec::new(), target, settle: args.settle, warnings: Vec::new(), topology: tune.topology };
        for candidate in typed {
            let name = named(&candidate.text);
            let planned = plan.plan_one(candidate, tune).context(name)?;
            plan.candidates.push(planned);
        }
        if plan.changes_host() {
            tune.writer.ensure_enabled()?;
        }
        plan.warnings.sort();
        plan.warnings.dedup();
        Ok(plan)
    }

    fn plan_one(&mut self, typed: Candidate, tune: &'a TuneTarget<'a>) -> Result<PlannedCandidate<'a>> {
        let own_cpus = affinity::get(affinity::this_thread())?;
        let mut launch = Launch { cpus: own_cpus, policy: None, environment: typed.environment.clone() };
        let (cpus, pin) = match &self.target {
            Some(target) => {
                let for_new_processes = typed.policy.map(|(name, _)| format!("mem={name}"));
                if let Some(word) =
                    for_new_processes.or(typed.environment.first().map(|(name, _)| format!("env:{name}")))
                {
                    bail!("'{word}' cannot be given to a running process; leave out --target, and give its command");
                }
                let chosen = match &typed.cpus {
                    CandidateCpus::Current => None,
                    CandidateCpus::Balanced => {
                        let proposed = balance::for_trial(&target.name)?;
                        if let (None, Some(reason)) = (&proposed.pin, &proposed.reason) {
                            self.warnings.push(format!("'balanced' leaves {} where it is: {reason}", proposed.name));
                        }
                        proposed.pin.map(|pin| pin.cpus)
                    }
                    CandidateCpus::Selector(selector) => Some(select(selector, self.topology)?),
                };
                let pin = chosen.map(|cpus| target.pin_to(cpus, tune.writer, &mut self.warnings)).transpose()?;
                (
                    pin.as_ref().map_or_else(|| target.as_it_is().old.unwrap_or_default(), |pin| target.plan(pin).new),
                    pin,
                )
            }
            None => {
                match &typed.cpus {
                    CandidateCpus::Current => {}
                    CandidateCpus::Balanced => bail!("'balanced' places a running workload; name one with --target"),
                    CandidateCpus::Selector(selector) => {
                        launch.cpus = child::granted(&select(selector, self.topology)?)?
                    }
                }
                if let Some((name, policy)) = typed.policy {
                    launch.policy = Some((policy, self.topology.memory_nodes_for(&launch.cpus)));
                    launch.check().with_context(|| format!("'mem={name}' cannot be set on the nodes of its CPUs"))?;
                }
                (launch.cpus.clone(), None)
            }
        };
        let (mut settings, mut settings_change) = (None, None);
        if !typed.settings.is_empty() {
            let plan = settings.insert(TunePlan::make(&typed.assignments()?, tune)?);
            tune.writer.preview(std::slice::from_ref(settings_change.insert(plan.reversible()?)))?;
            plan.warnings.extend(TuningDaemons::find(tune).warnings(plan));
        }
        Ok(PlannedCandidate { typed, cpus, launch, pin, settings, settings_change })
    }

    pub fn changes_host(&self) -> bool {
        self.candidates.iter().any(|candidate| candidate.pin.is_some() || candidate.settings.is_some())
    }

    /// While no candidate is applied: what is not as it was before the trial.
    pub fn changed_by_others(&self) -> Option<String> {
        let setting = self.candidates.iter().find_map(|candidate| candidate.settings.as_ref()?.changed_since());
        let mask = || Some(format!("the CPUs of {}", self.target.as_ref()?.repinned_process()?.label()));
        setting.map(String::from).or_else(mask).map(|what| format!("something else has changed {what}, which stays"))
    }

    /// Empty if no candidate has a setting.
    pub fn settings_preview(&self) -> String {
        let preview =
            |it: &PlannedCandidate<'_>| Some(format!("For {}:\n{}\n", it.label(), plan_text(it.settings.as_ref()?)));
        self.candidates.iter().filter_map(preview).collect()
    }
}

fn select(selector: &str, topology: &Topology) -> Result<CpuSet> {
    machine::select_live(selector, topology).map_err(|error| unknown_setting(selector).map_or(error, Error::from))
}

impl PlannedCandidate<'_> {
    pub fn label(&self) -> String {
        Text::from(&self.typed.text).to_string()
    }

    /// Its entry in the result, without runs.
    pub fn tried(&self, args: &Trial, plan: &TrialPlan<'_>) -> TriedCandidate {
        let mut commands = Vec::from_iter(self.settings.iter().map(TunePlan::command));
        commands.extend(self.pin.iter().map(|pin| Change::command(&[Change::Pin(pin.clone())], plan.topology)));
        if plan.target.is_none() {
            commands.extend(self.start_command(args));
        }
        let adoption = (!commands.is_empty()).then(|| commands.join(" && "));
        TriedCandidate { text: self.typed.text.clone(), cpus: self.cpus.clone(), adoption, runs: Vec::new() }
    }

    /// None if the command starts as it does without the trial.
    fn start_command(&self, args: &Trial) -> Option<String> {
        let Candidate { cpus, policy, environment, .. } = &self.typed;
        let mut words = Vec::new();
        if !environment.is_empty() {
            words.push("env".to_owned());
            words.extend(environment.iter().map(|(name, value)| format!("{name}={}", shell_word(value))));
        }
        let selector = if let CandidateCpus::Selector(selector) = cpus { Some(&**selector) } else { None };
        if selector.is_some() || policy.is_some() {
            let policy = policy.map(|(name, _)| format!(" --mem-policy {name}")).unwrap_or_default();
            words.push(format!("epyctop run {}{policy} --", shell_word(selector.unwrap_or("self"))));
        }
        let command = args.command.iter().map(|word| shell_word(&word.to_string_lossy()));
        (!words.is_empty()).then(|| Vec::from_iter(words.into_iter().chain(command)).join(" "))
    }
}
