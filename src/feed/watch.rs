//! Watches this machine for `why`: samples, and for one target its context switches and core counters too.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::pages::attach_pages;
use super::target_span::TargetSpan;
use super::timer::SampleTimer;
use super::tracer::Tracer;
use crate::collect::{Collector, CoreCounters, Request, SourceError};
use crate::findings::{CommandTime, Probes, WhyTarget};
use crate::ids::{CpuSet, Pid, ProcessId, Tid};
use crate::model::{Figures, SwitchAccount};
use crate::sample::{Pages, Sample, Task};
use crate::topology::Level;

/// Before the span, to tell which threads are busy.
const LEAD_TIME: Duration = Duration::from_millis(300);
/// Counters add to the cost of each switch of their thread, so only the busiest get them.
const MAX_COUNTED_THREADS: usize = 16;
const MAX_LOCATED: usize = 64;

fn no_target<T>() -> Result<T, SourceError> {
    Err(SourceError::new("name a target", None))
}

pub struct Watch {
    collector: Collector,
    timer: SampleTimer,
    target: Option<WhyTarget>,
    span: TargetSpan,
    /// Of the last interval.
    recent: Figures,
    tracer: Result<Tracer, SourceError>,
    counters: Result<CoreCounters, SourceError>,
    counted: Vec<Tid>,
    has_uncounted_threads: bool,
    pages: HashMap<ProcessId, Arc<Pages>>,
}

impl Watch {
    /// Takes a first sample, in which a target can be looked up.
    pub fn open(mut collector: Collector, interval: Duration) -> Self {
        collector.request = Request::of_rules();
        let timer = SampleTimer::start(&mut collector, interval);
        let first = Arc::new(collector.sample());
        Self {
            collector,
            timer,
            target: None,
            recent: Figures::between(None, &first),
            span: TargetSpan::starting_with(first),
            tracer: no_target(),
            counters: no_target(),
            counted: Vec::new(),
            has_uncounted_threads: false,
            pages: HashMap::new(),
        }
    }

    pub fn recent(&self) -> &Figures {
        &self.recent
    }

    /// Traces the cores that a running target may use.
    pub fn follow(&mut self, target: WhyTarget) {
        let mut sample = Sample::clone(&self.span.latest);
        let members = target.members(&sample);
        self.collector.request.focus = members.iter().map(|id| id.pid).collect();
        self.collector.amend(&mut sample);
        let masks: Option<Vec<CpuSet>> = members.iter().map(|id| sample.process(id.pid)?.allowed()).collect();
        let cpus = masks.map_or_else(|| sample.topology.online().clone(), |masks| CpuSet::union_of(&masks));
        let mut account = SwitchAccount::new(&sample.topology, target.has_descendants(), None);
        account.add_members(members.iter().map(|id| id.pid));
        self.open_probes(&(&cpus | &sample.topology.widened_to(Level::Core, &cpus)), account);
        (self.target, self.span.latest) = (Some(target), Arc::new(sample));
    }

    /// Traces all CPUs for the next child of this process, which [`Self::follow_command`] then names.
    pub fn expect_command(&mut self) {
        let topology = Arc::clone(&self.span.latest.topology);
        self.open_probes(topology.online(), SwitchAccount::new(&topology, true, Some(Pid(std::process::id()))));
    }

    pub fn follow_command(&mut self, target: WhyTarget) {
        self.target = Some(target);
    }

    fn open_probes(&mut self, cpus: &CpuSet, account: SwitchAccount) {
        let reader = self.collector.open_switches(cpus);
        self.tracer = reader.and_then(|reader| {
            Tracer::spawn(reader, account).map_err(|error| SourceError::new(error.to_string(), None))
        });
        self.counters = self.collector.open_core_counters();
    }

    /// Begins the span. Its first interval has this length.
    pub fn start(&mut self, first_interval: Duration) {
        thread::sleep(LEAD_TIME);
        self.timer = SampleTimer::start(&mut self.collector, first_interval);
        let sample = Arc::new(self.collector.sample());
        self.recent = Figures::between(Some(&self.span.latest), &sample);
        self.span = TargetSpan::starting_with(sample);
        if let Ok(tracer) = &self.tracer {
            let threads = self.recent.processes.iter().flat_map(|subject| {
                let runnable = subject.threads_by_load().into_iter().filter(|thread| thread.running);
                runnable.map(|thread| (thread.cpu, Task { pid: subject.process.id.pid, tid: thread.tid }))
            });
            tracer.start(&Vec::from_iter(threads));
        }
        self.count_busiest_threads();
        self.timer.sampled(first_interval);
    }

    /// How long there is nothing to do, or None when a sample is due.
    pub fn idle_time(&mut self) -> Option<Duration> {
        self.timer.idle_time(&mut self.collector)
    }

    /// A sample with the threads of all the target's processes. It is not yet a part of the span.
    pub fn sample(&mut self) -> Arc<Sample> {
        let mut sample = self.collector.sample();
        let pids = BTreeSet::from_iter(self.members(&sample).iter().map(|id| id.pid));
        if !pids.is_subset(&self.collector.request.focus) {
            self.tracer.iter().for_each(|tracer| tracer.add_members(pids.iter().copied()));
            self.collector.request.focus = pids;
            self.collector.amend(&mut sample);
        }
        Arc::new(sample)
    }

    pub fn members(&self, sample: &Sample) -> BTreeSet<ProcessId> {
        self.target.as_ref().map(|target| target.members(sample)).unwrap_or_default()
    }

    pub fn has_interval(&self) -> bool {
        self.span.has_interval()
    }

    /// Adds a sample to the span, and schedules the next.
    pub fn push(&mut self, sample: Arc<Sample>, next_interval: Duration) {
        self.timer.sampled(next_interval);
        self.recent = Figures::between(Some(&self.span.latest), &sample);
        self.span.push(sample);
        self.count_busiest_threads();
    }

    fn count_busiest_threads(&mut self) {
        let members = self.recent.processes_with_ids(self.members(&self.recent.sample));
        let Ok(counters) = &mut self.counters else { return };
        let loads = members.into_iter().flatten().flat_map(|member| {
            member.process.threads().iter().filter_map(|thread| {
                let pct = member.thread_pct(thread.tid).unwrap_or(0.0);
                (pct > 0.0 || thread.running).then_some((pct, thread.tid))
            })
        });
        let mut loads = Vec::from_iter(loads);
        loads.sort_by(|(a, _), (b, _)| b.total_cmp(a));
        self.has_uncounted_threads |= loads.len() > MAX_COUNTED_THREADS;
        counters.read(&self.counted);
        self.counted = loads.into_iter().take(MAX_COUNTED_THREADS).map(|(_, tid)| tid).collect();
        counters.read(&self.counted);
    }

    /// Locates the pages of the target's busiest processes, which stalls them. On one node there is nothing to learn.
    pub fn locate_pages(&mut self) {
        if self.recent.topology().nodes().len() > 1 {
            let members = self.members(&self.recent.sample);
            let busiest = self.recent.processes.iter().map(|it| it.process.id).filter(|id| members.contains(id));
            self.pages = busiest.take(MAX_LOCATED).map(|id| (id, Arc::new(self.collector.locate_pages(id)))).collect();
        }
    }

    /// Ends the tracing and the counting.
    pub fn take_probes(&mut self, command: Option<CommandTime>) -> Probes {
        let switches = std::mem::replace(&mut self.tracer, no_target()).map(|tracer| tracer.totals());
        let core_counts = std::mem::replace(&mut self.counters, no_target()).and_then(|mut counters| {
            counters.read(&self.counted);
            let mut counts = counters.finish()?;
            counts.is_estimate |= self.has_uncounted_threads;
            Ok(counts)
        });
        Probes { switches, core_counts, command }
    }

    pub fn into_figures(mut self) -> Figures {
        attach_pages(Arc::make_mut(&mut self.span.latest), |id| self.pages.get(&id).cloned());
        self.span.figures()
    }
}
