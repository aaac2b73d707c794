//! The top-down slots, instructions, fills and page walks of some threads.

use std::collections::HashMap;

use super::events::GenerationEvents;
use super::scaled::{encode, find_pmus, starvation};
use crate::collect::access::{GroupValues, PerfEvent, SourceError, ThreadCounterGroup, explain_perf_error};
use crate::collect::process::unusable_proc;
use crate::collect::reader::ReadContext;
use crate::ids::Tid;
use crate::sample::CoreCounts;
use crate::sample::CoreEvent::{self, *};
use crate::sysfs::SysFs;

/// An event and its unit mask.
type Code = (u64, u64);

/// perf: ls_not_halted_cyc.
const CYCLES: Code = (0x76, 0);
/// perf: ex_ret_instr, and ls_l1_d_tlb_miss.all_l2_miss. The fills join this group.
const OF_ALL_GENERATIONS: &[(CoreEvent, Code)] = &[(Instructions, (0xc0, 0)), (PageWalks, (0x45, 0xf0))];
/// Each group also counts its own cycles, and leaves one of the six counters to the NMI watchdog. The codes are the
/// same in perf's amdzen4, amdzen5 and amdzen6.
const TOP_DOWN: [&[(CoreEvent, Code)]; 2] = [
    // perf: de_no_dispatch_per_slot.no_ops_from_frontend, .backend_stalls and .smt_contention.
    &[(FrontendSlots, (0x1a0, 0x01)), (BackendSlots, (0x1a0, 0x1e)), (SmtSlots, (0x1a0, 0x60))],
    // perf: de_src_op_disp.all, ex_ret_ops, ex_no_retire.not_complete and .load_not_complete.
    &[
        (DispatchedOps, (0xaa, 0x07)),
        (RetiredOps, (0xc1, 0)),
        (IncompleteCycles, (0xd6, 0x02)),
        (LoadCycles, (0xd6, 0xa2)),
    ],
];

pub struct CoreCounters {
    groups: Vec<CountedGroup>,
    counts: CoreCounts,
    failure: Option<SourceError>,
}

struct CountedGroup {
    counters: Box<dyn ThreadCounterGroup>,
    /// Those after the cycles.
    events: Vec<CoreEvent>,
    readings: HashMap<Tid, GroupValues>,
}

impl CoreCounters {
    pub fn open(context: &ReadContext<'_>) -> Result<Self, SourceError> {
        let GenerationEvents { fills, slots_per_cycle, .. } = GenerationEvents::for_host(context)?;
        let access = context.access.ok_or_else(|| SourceError::new("it is not counted", None))?;
        unusable_proc().map_or(Ok(()), |reason| Err(SourceError::new(reason, None)))?;
        find_pmus(fills, context)?;
        let of_code = |(event, umask): Code| {
            PerfEvent::encode(context.sysfs, fills.pmu, &[("event", event), ("umask", umask)])
                .ok_or_else(|| SourceError::new("this kernel does not know this processor", Some("use a newer kernel")))
        };
        let group = |codes: &[(CoreEvent, Code)], more: Vec<(CoreEvent, PerfEvent)>| {
            let (mut events, mut encoded) = (Vec::new(), vec![of_code(CYCLES)?]);
            for &(event, code) in codes {
                events.push(event);
                encoded.push(of_code(code)?);
            }
            events.extend(more.iter().map(|(event, _)| event));
            encoded.extend(more.iter().map(|(_, encoded)| encoded));
            Ok(CountedGroup { counters: access.thread_perf(encoded), events, readings: HashMap::new() })
        };
        let of_fills = encode(fills, fills.pmu, context)?.into_iter().map(|(event, _)| event);
        let mut groups =
            vec![group(OF_ALL_GENERATIONS, [LocalFills, RemoteFills].into_iter().zip(of_fills).collect())?];
        if slots_per_cycle.is_some() {
            for codes in TOP_DOWN {
                groups.push(group(codes, Vec::new())?);
            }
        }
        let counts =
            CoreCounts { slots_per_cycle: *slots_per_cycle, is_estimate: fills.is_estimate, ..CoreCounts::default() };
        Ok(Self { groups, counts, failure: None })
    }

    /// Adds what these threads have counted since they were last named, and stops counting all others.
    pub fn read(&mut self, threads: &[Tid]) {
        for CountedGroup { counters, events, readings } in &mut self.groups {
            let earlier = std::mem::take(readings);
            for (&tid, result) in threads.iter().zip(counters.read(threads)) {
                let now = match result {
                    Ok(now) => now,
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => continue,
                    Err(error) => {
                        self.failure = Some(explain_perf_error(&error, &SysFs::live()));
                        continue;
                    }
                };
                let before = earlier.get(&tid).filter(|before| before.stamp.epoch == now.stamp.epoch);
                if let Some(before) = before {
                    self.failure = starvation(before, &now).or(self.failure.take());
                    self.counts.is_estimate |= now.waiting_ns > before.waiting_ns;
                }
                if let Some(before) = before.filter(|before| !now.has_barely_counted_since(before)) {
                    let mut gains = now.values.iter().zip(&before.values).map(|(to, from)| to.saturating_sub(*from));
                    let cycles = gains.next().unwrap_or(0);
                    for (&event, gain) in events.iter().zip(gains) {
                        let sum = self.counts.events.entry(event).or_default();
                        (sum.count, sum.cycles) = (sum.count.saturating_add(gain), sum.cycles.saturating_add(cycles));
                    }
                }
                readings.insert(tid, now);
            }
        }
    }

    /// Fails if something went wrong, and nothing was counted.
    pub fn finish(self) -> Result<CoreCounts, SourceError> {
        match self.failure {
            Some(error) if self.counts.events.values().all(|sum| sum.cycles == 0) => Err(error),
            failure => Ok(CoreCounts { is_estimate: self.counts.is_estimate || failure.is_some(), ..self.counts }),
        }
    }
}
