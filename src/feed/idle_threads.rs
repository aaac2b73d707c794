//! What an unattended recording keeps of each sample.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::ids::{Pid, ProcessId};
use crate::sample::Sample;

/// Leaves out the kernel threads that have not run since the first sample. A large host has thousands, and they
/// would be most of the recording.
#[derive(Default)]
pub struct IdleKernelThreadFilter {
    /// Their CPU time in the first sample.
    initial_cpu_ms: Option<HashMap<ProcessId, u64>>,
}

impl IdleKernelThreadFilter {
    pub fn apply(&mut self, sample: &Sample, asked: &BTreeSet<Pid>) -> Arc<Sample> {
        let initial_cpu_ms = self.initial_cpu_ms.get_or_insert_with(|| {
            let kernel_threads = sample.processes.iter().filter(|process| process.is_kernel_thread);
            let unwanted = kernel_threads.filter(|process| !asked.contains(&process.id.pid));
            unwanted.map(|process| (process.id, process.cpu_ms)).collect()
        });
        let mut sample = sample.clone();
        sample.processes.retain(|process| initial_cpu_ms.get(&process.id) != Some(&process.cpu_ms));
        Arc::new(sample)
    }
}
