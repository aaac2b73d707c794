//! cpufreq's figure for the present clock: a stand-in where APERF and MPERF are out of reach.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::collect::access::handle::{CachedFile, DescriptorBudget};
use crate::ids::{CpuId, CpuSet};
use crate::sample::{CpuSample, MAX_HZ};
use crate::sysfs::{CPU_DIR, SysFs};
use crate::text::Text;

/// Some kernels take 15 ms to answer for one CPU. There, each sweep goes on where the last one stopped.
const SWEEP_TIME: Duration = Duration::from_millis(100);

pub struct CpuFreqReader {
    budget: DescriptorBudget,
    cpus: BTreeMap<CpuId, (CachedFile, Option<u64>)>,
    resume_at: CpuId,
}

impl CpuFreqReader {
    pub fn new(budget: &DescriptorBudget) -> Self {
        Self { budget: budget.clone(), cpus: BTreeMap::new(), resume_at: CpuId(0) }
    }

    /// Serves the CPUs that have no better clock. Some drivers interrupt a CPU to answer, so `skipped` ones get none.
    pub fn fill(&mut self, samples: &mut [CpuSample], skipped: &CpuSet) {
        let started = Instant::now();
        let (done, due) = samples.split_at_mut(samples.partition_point(|sample| sample.cpu < self.resume_at));
        for sample in
            due.iter_mut().chain(done).filter(|sample| sample.clock.is_none() && !skipped.contains(sample.cpu))
        {
            let cpu = sample.cpu;
            let open =
                || (CachedFile::new(format!("/{CPU_DIR}/cpu{cpu}/cpufreq/scaling_cur_freq"), &self.budget), None);
            let (file, khz) = self.cpus.entry(cpu).or_insert_with(open);
            if started.elapsed() < SWEEP_TIME {
                *khz = file.number().filter(|&khz| khz > 0 && khz as f64 * 1e3 <= MAX_HZ);
                self.resume_at = CpuId(cpu.0 + 1);
            }
            sample.khz = *khz;
        }
    }
}

/// The values that the CPUs have for a setting such as `scaling_governor`.
pub fn cpus_by_setting(source: &SysFs, cpus: &CpuSet, name: &str) -> BTreeMap<Text, CpuSet> {
    let mut by_value: BTreeMap<String, Vec<CpuId>> = BTreeMap::new();
    for cpu in cpus.iter() {
        if let Some(value) = source.text(&format!("{CPU_DIR}/cpu{cpu}/cpufreq/{name}")) {
            by_value.entry(value).or_default().push(cpu);
        }
    }
    by_value.into_iter().map(|(value, cpus)| (value.into(), CpuSet::from_iter(cpus))).collect()
}
