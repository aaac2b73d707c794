//! Follows some processes through the context switches: whom their threads wait behind, and who runs beside them.
//!
//! A wait is seen from a preemption to the thread's next run. Wake-ups have no record, so for a thread that slept only
//! an upper bound is known.

use std::collections::{HashMap, HashSet};

use crate::ids::{CpuId, CpuSet, Pid, Tid};
use crate::sample::{SchedEvent, SchedRecord, Task};
use crate::topology::{Level, Topology};

/// Who used a CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CpuUser {
    Subject,
    Process(Pid),
    /// The descendants of this process that started and ended within the watch.
    ChildrenOf(Pid),
}

/// Times are in nanoseconds, summed over the subject's threads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SwitchTotals {
    pub watched_ns: u64,
    pub ran_ns: u64,
    /// The waits after a preemption, by who had the CPU.
    pub preempted_ns: HashMap<CpuUser, u64>,
    /// The same while the CPU was idle, which means that the thread was throttled.
    pub beside_idle_ns: u64,
    /// The most that threads can have waited after a wake-up, by who had the CPU before them.
    pub woken_bound_ns: HashMap<CpuUser, u64>,
    /// The run time with a busy SMT sibling, by who ran there.
    pub sibling_ns: HashMap<CpuUser, u64>,
    pub l3_moves: u64,
    pub switches: u64,
    pub lost_records: u64,
}

impl SwitchTotals {
    /// From 0 to 1. A switch has two records.
    pub fn lost_share(&self) -> f64 {
        self.lost_records as f64 / self.switches.saturating_mul(2).saturating_add(self.lost_records).max(1) as f64
    }

    fn by_user(&mut self) -> [&mut HashMap<CpuUser, u64>; 3] {
        [&mut self.preempted_ns, &mut self.woken_bound_ns, &mut self.sibling_ns]
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
enum CpuUse {
    #[default]
    Unknown,
    Idle,
    Busy(CpuUser),
}

#[derive(Clone, Default)]
struct CpuState {
    sibling: Option<usize>,
    l3: Option<u32>,
    current: CpuUse,
    switched_ns: u64,
    /// Up to when its time is in the totals.
    settled_ns: u64,
    /// The subject's threads that were preempted here, and have not run since.
    waiters: u64,
    /// Rises when records are lost, and the waiters are forgotten.
    losses: u32,
}

#[derive(Default)]
struct ThreadState {
    l3: Option<u32>,
    stopped_ns: u64,
    /// The CPU on which it waits, and that CPU's `losses` when it began to.
    queue: Option<(usize, u32)>,
}

pub struct SwitchAccount {
    /// By number.
    cpus: Vec<CpuState>,
    members: HashSet<Pid>,
    /// Whether the children of members become members.
    has_descendants: bool,
    /// The children of this process become members too.
    launcher: Option<Pid>,
    threads: HashMap<Tid, ThreadState>,
    /// For each other process that started within the watch, its nearest ancestor that did not.
    origins: HashMap<Pid, Pid>,
    start_ns: u64,
    totals: SwitchTotals,
}

impl SwitchAccount {
    pub fn new(topology: &Topology, has_descendants: bool, launcher: Option<Pid>) -> Self {
        let mut cpus = Vec::new();
        for cpu in topology.online().iter() {
            let core = topology.containing(cpu, Level::Core).map(|core| topology.online_in(core)).unwrap_or_default();
            let sibling = core.iter().find(|&other| other != cpu).map(|other| other.0 as usize);
            let l3 = topology.containing(cpu, Level::Ccx).map(|l3| l3.number());
            cpus.resize(cpu.0 as usize, CpuState::default());
            cpus.push(CpuState { sibling, l3, ..CpuState::default() });
        }
        let (members, threads, origins, totals) = Default::default();
        Self { cpus, members, has_descendants, launcher, threads, origins, start_ns: 0, totals }
    }

    pub fn add_members(&mut self, pids: impl IntoIterator<Item = Pid>) {
        self.members.extend(pids);
    }

    /// Begins the totals. A thread that never switches leaves no record, so `runnable` gives those that `/proc` shows,
    /// the busiest first. The other `traced` CPUs without a record so far are idle.
    pub fn start(&mut self, at_ns: u64, traced: &CpuSet, runnable: &[(CpuId, Task)]) {
        for &(CpuId(cpu), task) in runnable.iter().filter(|&&(cpu, _)| traced.contains(cpu)) {
            let (index, user) = (cpu as usize, self.user_of(task));
            let Some(cpu) = self.cpus.get_mut(index).filter(|_| !self.threads.contains_key(&task.tid)) else {
                continue;
            };
            let is_running = cpu.current == CpuUse::Unknown;
            if is_running {
                cpu.current = CpuUse::Busy(user);
            }
            if user == CpuUser::Subject {
                cpu.waiters += u64::from(!is_running);
                let queue = (!is_running).then_some((index, cpu.losses));
                self.threads.insert(task.tid, ThreadState { l3: cpu.l3, stopped_ns: at_ns, queue });
            }
        }
        for (number, cpu) in (0..).zip(&mut self.cpus) {
            (cpu.settled_ns, cpu.switched_ns) = (at_ns, at_ns);
            if cpu.current == CpuUse::Unknown && traced.contains(CpuId(number)) {
                cpu.current = CpuUse::Idle;
            }
        }
        (self.start_ns, self.totals) = (at_ns, SwitchTotals::default());
    }

    /// Records must come in the order of their time.
    pub fn add(&mut self, SchedRecord { at_ns, cpu, event }: SchedRecord) {
        let index = cpu.0 as usize;
        let Some(cpu) = self.cpus.get_mut(index) else { return };
        match event {
            SchedEvent::Switch { from, to, is_preempted } => self.switch(index, at_ns, from, to, is_preempted),
            SchedEvent::Fork { child, parent } if child.is_main_thread() => self.add_process(child.pid, parent),
            SchedEvent::Fork { .. } => {}
            SchedEvent::Exit(task) => self.exit(index, at_ns, task),
            SchedEvent::Lost(records) => {
                (cpu.current, cpu.waiters, cpu.losses) = (CpuUse::Unknown, 0, cpu.losses.wrapping_add(1));
                self.totals.lost_records = self.totals.lost_records.saturating_add(records);
            }
        }
    }

    pub fn totals(&mut self, at_ns: u64) -> SwitchTotals {
        (0..self.cpus.len()).for_each(|index| self.settle(index, at_ns));
        SwitchTotals { watched_ns: at_ns.saturating_sub(self.start_ns), ..self.totals.clone() }
    }

    fn user_of(&self, task: Task) -> CpuUser {
        if self.members.contains(&task.pid) { CpuUser::Subject } else { CpuUser::Process(task.pid) }
    }

    fn switch(&mut self, index: usize, at_ns: u64, from: Task, to: Task, is_preempted: bool) {
        self.totals.switches += 1;
        self.settle_core(index, at_ns);
        let cpu = &mut self.cpus[index];
        if !from.is_idle()
            && let Some(thread) = self.threads.get_mut(&from.tid)
        {
            thread.stopped_ns = at_ns;
            if is_preempted && thread.queue.is_none() {
                thread.queue = Some((index, cpu.losses));
                cpu.waiters += 1;
            }
        }
        let next = if to.is_idle() { CpuUse::Idle } else { self.resume(index, at_ns, to) };
        (self.cpus[index].current, self.cpus[index].switched_ns) = (next, at_ns);
    }

    /// Ends the task's wait, if it is one of the subject's.
    fn resume(&mut self, index: usize, at_ns: u64, task: Task) -> CpuUse {
        let thread = match self.threads.get_mut(&task.tid) {
            Some(thread) => thread,
            None if self.members.contains(&task.pid) => self.threads.entry(task.tid).or_default(),
            None => return CpuUse::Busy(CpuUser::Process(task.pid)),
        };
        let cpu = &self.cpus[index];
        let earlier_l3 = std::mem::replace(&mut thread.l3, cpu.l3);
        self.totals.l3_moves += u64::from(earlier_l3.is_some() && earlier_l3 != cpu.l3);
        match (thread.queue.take(), cpu.current) {
            (Some((queue, losses)), _) if self.cpus[queue].losses == losses => {
                self.settle(queue, at_ns);
                self.cpus[queue].waiters = self.cpus[queue].waiters.saturating_sub(1);
            }
            (None, CpuUse::Busy(user)) => {
                let bound_ns = at_ns.saturating_sub(cpu.switched_ns.max(thread.stopped_ns));
                *self.totals.woken_bound_ns.entry(user).or_default() += bound_ns;
            }
            _ => {}
        }
        CpuUse::Busy(CpuUser::Subject)
    }

    fn add_process(&mut self, pid: Pid, parent: Pid) {
        if self.launcher == Some(parent) || (self.has_descendants && self.members.contains(&parent)) {
            self.members.insert(pid);
        } else {
            self.members.remove(&pid);
            self.origins.insert(pid, self.origins.get(&parent).copied().unwrap_or(parent));
        }
    }

    /// No sample will name a process that started within the watch and has ended, so its time goes to its origin.
    fn exit(&mut self, index: usize, at_ns: u64, task: Task) {
        self.threads.remove(&task.tid);
        if !task.is_main_thread() || self.members.remove(&task.pid) {
            return;
        }
        let Some(origin) = self.origins.remove(&task.pid) else { return };
        self.settle_core(index, at_ns);
        self.cpus[index].current = CpuUse::Busy(CpuUser::ChildrenOf(origin));
        for times in self.totals.by_user() {
            if let Some(ns) = times.remove(&CpuUser::Process(task.pid)) {
                *times.entry(CpuUser::ChildrenOf(origin)).or_default() += ns;
            }
        }
    }

    /// Before a CPU changes hands. The time of its sibling depends on who had it.
    fn settle_core(&mut self, index: usize, at_ns: u64) {
        self.settle(index, at_ns);
        if let Some(sibling) = self.cpus[index].sibling {
            self.settle(sibling, at_ns);
        }
    }

    fn settle(&mut self, index: usize, at_ns: u64) {
        let cpu = &mut self.cpus[index];
        let elapsed_ns = at_ns.saturating_sub(cpu.settled_ns);
        cpu.settled_ns += elapsed_ns;
        let CpuState { current, waiters, sibling, .. } = *cpu;
        match current {
            CpuUse::Busy(user) if waiters > 0 => {
                *self.totals.preempted_ns.entry(user).or_default() += elapsed_ns.saturating_mul(waiters);
            }
            CpuUse::Idle => self.totals.beside_idle_ns += elapsed_ns.saturating_mul(waiters),
            _ => {}
        }
        if current == CpuUse::Busy(CpuUser::Subject) {
            self.totals.ran_ns += elapsed_ns;
            if let Some(CpuUse::Busy(user)) = sibling.map(|sibling| self.cpus[sibling].current) {
                *self.totals.sibling_ns.entry(user).or_default() += elapsed_ns;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{Sketch, cpus, seeded};

    /// Process 1 is the subject. A thread's process is its tens, and CPU 16 is the sibling of CPU 0.
    struct Trace(SwitchAccount);

    fn task(tid: u32) -> Task {
        Task { pid: Pid(if tid >= 100 { tid } else { tid / 10 }), tid: Tid(tid) }
    }

    impl Trace {
        fn with(runnable: &[(u32, u32)]) -> Self {
            let mut account = SwitchAccount::new(&Sketch::default().topology(), true, None);
            account.add_members([Pid(1)]);
            account.start(
                0,
                &cpus("0-31"),
                &Vec::from_iter(runnable.iter().map(|&(cpu, tid)| (CpuId(cpu), task(tid)))),
            );
            Self(account)
        }

        fn add(&mut self, at_ns: u64, cpu: u32, event: SchedEvent) -> &mut Self {
            self.0.add(SchedRecord { at_ns, cpu: CpuId(cpu), event });
            self
        }

        fn preempt(&mut self, at_ns: u64, cpu: u32, from: u32, to: u32) -> &mut Self {
            self.add(at_ns, cpu, SchedEvent::Switch { from: task(from), to: task(to), is_preempted: true })
        }

        fn sleep(&mut self, at_ns: u64, cpu: u32, from: u32, to: u32) -> &mut Self {
            self.add(at_ns, cpu, SchedEvent::Switch { from: task(from), to: task(to), is_preempted: false })
        }
    }

    const fn other(pid: u32) -> CpuUser {
        CpuUser::Process(Pid(pid))
    }

    #[test]
    fn a_wait_goes_to_all_who_ran_during_it_and_not_only_to_the_first() {
        let totals =
            Trace::with(&[(0, 10)]).preempt(25, 0, 10, 20).preempt(35, 0, 20, 30).preempt(100, 0, 30, 10).0.totals(100);
        assert_eq!((totals.ran_ns, totals.preempted_ns), (25, [(other(2), 10), (other(3), 65)].into()));
    }

    #[test]
    fn four_throttled_threads_on_one_cpu_each_count() {
        let totals = Trace::with(&[(0, 10), (0, 11), (0, 12), (0, 13)]).preempt(20, 0, 10, 0).0.totals(100);
        assert_eq!((totals.ran_ns, totals.beside_idle_ns), (20, 320));
        assert_eq!(totals.preempted_ns, [(CpuUser::Subject, 60)].into());
    }

    #[test]
    fn a_sibling_that_never_switches_is_known_from_the_start() {
        let totals = Trace::with(&[(0, 10), (16, 20)]).sleep(60, 16, 20, 0).sleep(80, 0, 10, 0).0.totals(100);
        assert_eq!((totals.ran_ns, totals.sibling_ns), (80, [(other(2), 60)].into()));
    }

    #[test]
    fn a_sleep_is_no_wait_and_a_move_counts_only_between_l3s() {
        let mut trace = Trace::with(&[(0, 10), (4, 20)]);
        trace.sleep(10, 0, 10, 0).sleep(20, 1, 0, 10).sleep(30, 1, 10, 0).preempt(70, 4, 20, 10);
        let totals = trace.0.totals(100);
        assert_eq!((totals.l3_moves, totals.beside_idle_ns, totals.preempted_ns.len()), (1, 0, 0));
        assert_eq!(totals.woken_bound_ns, [(other(2), 40)].into());
    }

    #[test]
    fn children_belong_to_the_subject_or_to_the_process_that_started_them() {
        let mut trace = Trace::with(&[(0, 10)]);
        for (child, parent) in [(100, 1), (200, 2), (201, 200)] {
            trace.add(0, 5, SchedEvent::Fork { child: task(child), parent: Pid(parent) });
        }
        trace.preempt(10, 0, 10, 100).sleep(30, 0, 100, 201).add(90, 0, SchedEvent::Exit(task(201)));
        let totals = trace.sleep(100, 0, 201, 10).0.totals(100);
        assert_eq!(totals.preempted_ns, [(CpuUser::Subject, 20), (CpuUser::ChildrenOf(Pid(2)), 70)].into());
    }

    #[test]
    fn nobody_is_blamed_for_the_time_of_lost_records() {
        let mut trace = Trace::with(&[(0, 10)]);
        let totals = trace.preempt(10, 0, 10, 20).add(80, 0, SchedEvent::Lost(4)).preempt(80, 0, 30, 10).0.totals(100);
        assert_eq!((totals.ran_ns, totals.preempted_ns.len(), totals.lost_share()), (30, 0, 0.5));
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..seeded() })]

        #[test]
        fn threads_that_never_sleep_run_or_wait_all_the_time(
            turns in prop::collection::vec((1..50u64, prop::sample::select(&[0u32, 10, 11, 20, 30])), 0..40),
        ) {
            let (mut trace, mut now_ns, mut current) = (Trace::with(&[(0, 10), (0, 11)]), 0, 10);
            for (length_ns, next) in turns {
                now_ns += length_ns;
                trace.preempt(now_ns, 0, std::mem::replace(&mut current, next), next);
            }
            let totals = trace.0.totals(now_ns);
            prop_assert_eq!(totals.ran_ns + totals.beside_idle_ns + totals.preempted_ns.values().sum::<u64>(), 2 * now_ns);
        }
    }
}
