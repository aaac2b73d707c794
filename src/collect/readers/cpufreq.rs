//! cpufreq's current frequency: the fallback for CPUs whose APERF and MPERF cannot be read.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::collect::DataKind;
use crate::collect::access::CachedFile;
use crate::collect::reader::{ReadContext, Reader};
use crate::ids::CpuId;
use crate::sample::{CpuSample, MAX_HZ, Sample};
use crate::sysfs::CPU_DIR;

/// Some kernels take 15 ms to answer for one CPU. There, each sweep goes on where the last one stopped.
const SWEEP_TIME: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct CpuFreqReader {
    cpus: BTreeMap<CpuId, (CachedFile, Option<u64>)>,
    resume_at: CpuId,
}

impl Reader for CpuFreqReader {
    fn read(&mut self, context: &ReadContext<'_>, sample: &mut Sample) {
        let Some(access) = context.access else { return };
        if !context.wants(DataKind::CpuFreq) || sample.host.cpufreq_driver.is_none() {
            return;
        }
        let started = Instant::now();
        let first_due = sample.cpus.partition_point(|sample| sample.cpu < self.resume_at);
        let (done, due) = sample.cpus.split_at_mut(first_due);
        // Some drivers interrupt a CPU to answer.
        let is_due = |sample: &&mut CpuSample| sample.clock.is_none() && !context.options.skipped.contains(sample.cpu);
        for sample in due.iter_mut().chain(done).filter(is_due) {
            let cpu = sample.cpu;
            let open = || (access.file(&format!("{CPU_DIR}/cpu{cpu}/cpufreq/scaling_cur_freq")), None);
            let (file, khz) = self.cpus.entry(cpu).or_insert_with(open);
            if started.elapsed() < SWEEP_TIME {
                *khz = file.number().filter(|&khz| khz > 0 && khz as f64 * 1e3 <= MAX_HZ);
                self.resume_at = CpuId(cpu.0 + 1);
            }
            sample.khz = *khz;
        }
    }
}
