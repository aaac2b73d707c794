//! Carries out a plan, test by test, and keeps what is finished if it is interrupted.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use super::arrays::NodeArrays;
use super::bandwidth::BandwidthMeter;
use super::error::BenchError;
use super::plan::{BenchPlan, Scope, quiet_cpu};
use super::results::{BandwidthResult, BenchResults};
use super::{checks, cores, latency, verdict};
use crate::collect::Collector;
use crate::ids::{CpuId, NodeId};
use crate::model::{Figures, metric};
use crate::sys::stream::StreamKernels;
use crate::topology::{Part, Topology};

const MAX_FILL_THREADS: usize = 16;
/// A part that seems slow is measured again, in case something else ran on it. That is limited, to bound the time.
pub(super) const MAX_REPEATS: usize = 8;

pub struct BenchControl<'a> {
    pub cancel: &'a AtomicBool,
    /// Gets the steps that are done, the number of all steps, and the name of the next.
    pub progress: &'a dyn Fn(usize, usize, &str),
}

/// How many CPUs were busy, if that is half of one and 1% of all.
pub fn other_load(figures: &Figures) -> Option<f64> {
    let cpus = figures.topology().online().len() as f64;
    let busy = metric::BUSY.value(figures.usage(Part::Machine))? / 100.0 * cpus;
    (busy >= f64::max(0.5, cpus / 100.0)).then_some(busy)
}

/// Fails only if the arrays cannot be allocated. A test that fails leaves a note.
pub fn run(
    plan: &BenchPlan,
    topology: &Topology,
    collector: &mut Collector,
    control: &BenchControl<'_>,
) -> Result<BenchResults, BenchError> {
    // If memory runs out after all, the kernel should end this process and no other.
    let _ = fs::write("/proc/self/oom_score_adj", "1000");
    let meter =
        BandwidthMeter { kernels: StreamKernels::best(), kernel_time: plan.kernel_time(), cancel: control.cancel };
    let results = BenchResults {
        kernel: meter.kernels.name(),
        chain_bytes: plan.chain_bytes,
        is_complete: true,
        notes: plan.notes.clone(),
        ..BenchResults::default()
    };
    let arrays = NodeArrays::new(topology.nodes().len() <= 1);
    let mut runner = Runner { plan, topology, control, meter, arrays, results, steps_done: 0 };
    match runner.allocate() {
        Ok(()) => runner.measure(collector),
        Err(BenchError::Interrupted) => {}
        Err(error) => return Err(error),
    }
    let mut results = runner.results;
    if control.cancel.load(Ordering::Relaxed) {
        results.is_complete = false;
        results.notes.push("The run was interrupted, so only the finished tests are shown.".to_owned());
    }
    Ok(results)
}

struct Runner<'a> {
    plan: &'a BenchPlan,
    topology: &'a Topology,
    control: &'a BenchControl<'a>,
    meter: BandwidthMeter<'a>,
    arrays: NodeArrays,
    results: BenchResults,
    steps_done: usize,
}

impl Runner<'_> {
    fn show_step(&mut self, name: &str) {
        let BenchPlan { array_bytes, bandwidth, latency, core_pairs, .. } = self.plan;
        let steps = array_bytes.len() + bandwidth.len() + latency.len() + core_pairs.len() + 2;
        (self.control.progress)(self.steps_done.min(steps), steps, name);
        self.steps_done += 1;
    }

    fn step<T>(&mut self, name: &str, test: impl FnOnce(&mut Self) -> Result<T, BenchError>) -> Option<T> {
        if self.control.cancel.load(Ordering::Relaxed) {
            return None;
        }
        self.show_step(name);
        let result = test(self);
        if let Err(error) = &result
            && !matches!(error, BenchError::Interrupted)
        {
            self.results.is_complete = false;
            self.results.notes.push(format!("{name} failed: {error}."));
        }
        result.ok()
    }

    /// The node's own cores, or any for a node that has none.
    fn fill_cpus(&self, node: NodeId) -> Vec<CpuId> {
        let own = self.topology.node(node).map(|node| &node.cpus & &self.plan.cores).filter(|cpus| !cpus.is_empty());
        let mut cpus = self.topology.ccxs_in_turn(own.as_ref().unwrap_or(&self.plan.cores));
        cpus.truncate(MAX_FILL_THREADS);
        cpus
    }

    fn allocate(&mut self) -> Result<(), BenchError> {
        for (&node, &bytes) in &self.plan.array_bytes {
            self.show_step(&format!("Allocating on node {node}"));
            self.arrays.add(node, bytes, &self.fill_cpus(node), self.control.cancel)?;
        }
        self.results.huge_page_pct = self.arrays.huge_page_pct();
        Ok(())
    }

    fn measure(&mut self, collector: &mut Collector) {
        let (plan, cancel) = (self.plan, self.control.cancel);
        self.measure_bandwidth();
        self.repeat_slow_parts();
        for &test in &plan.latency {
            let name = format!("Latency from node {} to {}", test.cpu_node, test.memory_node);
            let result = self.step(&name, |this| latency::measure(test, plan.chain_bytes, &mut this.arrays, cancel));
            self.results.latency.extend(result);
        }
        for &[a, b] in &plan.core_pairs {
            let time = cores::pair_time(plan.core_pairs.len());
            let result = self.step(&format!("Latency from CPU {a} to {b}"), |_| cores::measure([a, b], time, cancel));
            self.results.core_to_core.extend(result);
        }
        let clock = quiet_cpu(&plan.cores)
            .and_then(|cpu| self.step("Checking the clock", |_| checks::clock(cpu, collector, cancel)));
        let of_machine = plan.bandwidth.iter().find(|test| test.scope == Scope::Part(Part::Machine));
        let dram = of_machine.and_then(|test| {
            self.step("Checking the DRAM counters", |this| checks::dram(test, &this.meter, &mut this.arrays, collector))
        });
        self.results.checks.extend([clock, dram].into_iter().flatten().flatten());
    }

    fn result_of(&self, scope: Scope) -> Option<&BandwidthResult> {
        self.results.bandwidth.iter().find(|result| result.scope == scope)
    }

    fn measure_bandwidth(&mut self) {
        let tests = &self.plan.bandwidth;
        for test in tests {
            let result = self.step(&format!("Bandwidth of {}", test.scope.label()), |this| {
                let mut alike = tests.iter().filter(|other| other.is_same_work(test));
                match alike.find_map(|other| this.result_of(other.scope)) {
                    Some(same) => Ok(BandwidthResult { scope: test.scope, ..same.clone() }),
                    None => this.meter.measure(test, &mut this.arrays),
                }
            });
            self.results.bandwidth.extend(result);
        }
    }

    fn repeat_slow_parts(&mut self) {
        let (plan, results) = (self.plan, &self.results.bandwidth);
        let is_slow = |scope| {
            self.result_of(scope).is_some_and(|result| verdict::shortfall(result, results, self.topology).is_some())
        };
        let slow = Vec::from_iter(plan.distinct_bandwidth_tests().filter(|test| is_slow(test.scope)));
        // The largest parts are last in the plan.
        for test in slow.into_iter().rev().take(MAX_REPEATS) {
            let name = format!("Bandwidth of {} again", test.scope.label());
            let Some(again) = self.step(&name, |this| this.meter.measure(test, &mut this.arrays)) else { continue };
            let is_same = |scope| plan.bandwidth.iter().any(|other| other.scope == scope && other.is_same_work(test));
            for result in self.results.bandwidth.iter_mut().filter(|result| is_same(result.scope)) {
                for (own, new) in result.tried.iter_mut().zip(&again.tried) {
                    own.bytes_per_s = [0, 1, 2].map(|kernel| own.bytes_per_s[kernel].max(new.bytes_per_s[kernel]));
                }
            }
        }
    }
}
