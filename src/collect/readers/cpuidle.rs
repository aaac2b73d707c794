//! Time in each idle state, as cpuidle accounts it. AMD has no residency registers.

use std::collections::HashMap;

use crate::collect::DataKind;
use crate::collect::access::CachedFile;
use crate::collect::reader::ReadContext;
use crate::ids::CpuId;
use crate::sample::{Counter, CounterValue, CpuSample, Idle, MAX_CSTATES, Sample, Stamp};
use crate::sysfs::setting::{IDLE_STATE, Setting};
use crate::sysfs::{CPU_DIR, SysFs};
use crate::text::Text;

fn state_file(cpu: CpuId, state: usize, name: &str) -> String {
    format!("{CPU_DIR}/cpu{cpu}/cpuidle/state{state}/{name}")
}

pub fn state_names(sysfs: &SysFs, cpu: CpuId) -> Vec<Text> {
    (0..MAX_CSTATES).map_while(|state| sysfs.text(&state_file(cpu, state, "name"))).map(Text::from).collect()
}

pub fn exit_latency_us(sysfs: &SysFs, cpu: CpuId, state: usize) -> Option<u32> {
    sysfs.parse(&state_file(cpu, state, "latency"))
}

pub fn is_disabled(sysfs: &SysFs, cpu: CpuId, state: usize) -> Option<bool> {
    Some(Setting::IdleStateDisabled.read(sysfs, &format!("{cpu}{IDLE_STATE}{state}"))?.parse::<u32>().ok()? != 0)
}

/// Each CPU's cpuidle files. The clock reader reads them, because idle times must match the clock's timestamp.
pub struct CpuIdleFiles {
    names: Vec<Text>,
    cpus: HashMap<CpuId, StateFiles>,
}

struct StateFiles {
    times: Vec<CachedFile>,
    entries: Vec<CachedFile>,
    latest: Idle,
}

impl CpuIdleFiles {
    pub fn new(context: &ReadContext<'_>) -> Self {
        let names = context.topology.online().first().map(|cpu| state_names(context.sysfs, cpu));
        Self { names: names.unwrap_or_default(), cpus: HashMap::new() }
    }

    pub fn has_states(&self) -> bool {
        !self.names.is_empty()
    }

    pub fn read_times(&mut self, context: &ReadContext<'_>, samples: &mut [CpuSample]) {
        if context.wants(DataKind::IdleTimes) {
            for sample in samples {
                sample.idle = self.files(context, sample.cpu).and_then(StateFiles::read_times);
            }
        }
    }

    pub fn read_entries(&mut self, context: &ReadContext<'_>, sample: &mut Sample) {
        if !context.wants(DataKind::IdleEntries) {
            return;
        }
        let stamp = Stamp { at_ns: sample.at_ns, epoch: 0 };
        for cpu in context.topology.online().iter() {
            let files = self.files(context, cpu).into_iter().flat_map(|files| &mut files.entries);
            for (state, value) in files.map_while(CachedFile::number).enumerate() {
                sample
                    .counts
                    .push(Counter::IdleEntries.of_state(state), CounterValue { cpu, stamp, value, estimates: 0 });
            }
        }
    }

    fn files(&mut self, context: &ReadContext<'_>, cpu: CpuId) -> Option<&mut StateFiles> {
        if self.has_states() && !self.cpus.contains_key(&cpu) {
            self.cpus.insert(cpu, self.open(context, cpu)?);
        }
        self.cpus.get_mut(&cpu)
    }

    /// A CPU whose states differ from the host's gets no figures, rather than another state's.
    fn open(&self, context: &ReadContext<'_>, cpu: CpuId) -> Option<StateFiles> {
        let (access, states) = (context.access?, 0..self.names.len());
        let is_enabled = |&state: &usize| is_disabled(context.sysfs, cpu, state) != Some(true);
        let files = |name| states.clone().map(|state| access.file(&state_file(cpu, state, name))).collect();
        (state_names(context.sysfs, cpu) == self.names).then(|| StateFiles {
            times: files("time"),
            entries: files("usage"),
            latest: Idle { micros: Vec::new(), resting: states.clone().rfind(is_enabled).unwrap_or(0) },
        })
    }
}

impl StateFiles {
    fn read_times(&mut self) -> Option<Idle> {
        let micros: Vec<u64> = self.times.iter_mut().map(CachedFile::number).collect::<Option<_>>()?;
        let latest = &mut self.latest;
        let gains = micros.iter().zip(&latest.micros).map(|(now, before)| now.saturating_sub(*before));
        let most_gained = gains.enumerate().filter(|&(_, gain)| gain > 0).max_by_key(|&(_, gain)| gain);
        latest.resting = most_gained.map_or(latest.resting, |(state, _)| state);
        latest.micros.clone_from(&micros);
        Some(Idle { micros, resting: latest.resting })
    }
}
