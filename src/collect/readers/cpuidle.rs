//! Time in each idle state, as cpuidle books it. AMD has no residency registers.

use std::collections::HashMap;

use crate::collect::access::handle::{CachedFile, DescriptorBudget};
use crate::ids::CpuId;
use crate::sample::{Idle, MAX_CSTATES};
use crate::sysfs::{CPU_DIR, SysFs};
use crate::text::Text;

fn state_file(cpu: CpuId, state: usize, name: &str) -> String {
    format!("{CPU_DIR}/cpu{cpu}/cpuidle/state{state}/{name}")
}

pub fn state_names(source: &SysFs, cpu: CpuId) -> Vec<Text> {
    (0..MAX_CSTATES).map_while(|state| source.text(&state_file(cpu, state, "name"))).map(Text::from).collect()
}

pub fn is_disabled(source: &SysFs, cpu: CpuId, state: usize) -> Option<bool> {
    source.parse::<u32>(&state_file(cpu, state, "disable")).map(|disable| disable != 0)
}

pub struct CpuIdleReader {
    names: Vec<Text>,
    budget: DescriptorBudget,
    cpus: HashMap<CpuId, States>,
}

struct States {
    times: Vec<CachedFile>,
    entries: Vec<CachedFile>,
    latest: Idle,
}

impl CpuIdleReader {
    pub fn new(names: Vec<Text>, budget: &DescriptorBudget) -> Self {
        Self { names, budget: budget.clone(), cpus: HashMap::new() }
    }

    pub fn read(&mut self, source: &SysFs, cpu: CpuId) -> Option<Idle> {
        let states = self.states(source, cpu)?;
        let mut micros = Vec::with_capacity(states.times.len());
        for time in &mut states.times {
            micros.push(time.number()?);
        }
        let latest = &mut states.latest;
        let gains = micros.iter().zip(&latest.micros).map(|(now, before)| now.saturating_sub(*before));
        let most_gained = gains.enumerate().filter(|&(_, gain)| gain > 0).max_by_key(|&(_, gain)| gain);
        latest.resting = most_gained.map_or(latest.resting, |(state, _)| state);
        latest.micros.clone_from(&micros);
        Some(Idle { micros, resting: latest.resting })
    }

    /// How often each state has been entered.
    pub fn entries(&mut self, source: &SysFs, cpu: CpuId) -> Option<Vec<u64>> {
        self.states(source, cpu)?.entries.iter_mut().map(CachedFile::number).collect()
    }

    fn states(&mut self, source: &SysFs, cpu: CpuId) -> Option<&mut States> {
        if !self.names.is_empty() && !self.cpus.contains_key(&cpu) {
            self.cpus.insert(cpu, self.open(source, cpu)?);
        }
        self.cpus.get_mut(&cpu)
    }

    /// A CPU whose states differ from the host's gets no figures, rather than another state's.
    fn open(&self, source: &SysFs, cpu: CpuId) -> Option<States> {
        let states = 0..self.names.len();
        let is_enabled = |&state: &usize| is_disabled(source, cpu, state) != Some(true);
        let files = |name| {
            states
                .clone()
                .map(|state| CachedFile::new(format!("/{}", state_file(cpu, state, name)), &self.budget))
                .collect()
        };
        (state_names(source, cpu) == self.names).then(|| States {
            times: files("time"),
            entries: files("usage"),
            latest: Idle { micros: Vec::new(), resting: states.clone().rfind(is_enabled).unwrap_or(0) },
        })
    }
}
