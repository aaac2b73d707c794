//! `epyctop bench`

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::flags::{CounterSourceArgs, TextOrJson};
use super::output::{cancel_flag, print, print_text, progress_bar, read_yes};
use super::{machine, values};
use crate::bench::{self, BenchControl, BenchOptions, BenchPlan, BenchResources, BenchResults, TestKind, Verdict};
use crate::collect::{Collector, CounterChoice, DataKind, Request};
use crate::model::Figures;
use crate::report;
use crate::sample::Redactor;
use crate::sys::affinity;
use crate::sysfs::SysFs;
use crate::topology::Topology;

/// How long the host is watched for other work.
const WATCH_TIME: Duration = Duration::from_millis(400);

/// Measure the bandwidth and latency of memory and cores, and name any part that is slower than its peers
#[derive(Debug, clap::Args)]
pub struct Bench {
    /// What to measure [default: all three]
    #[arg(value_name = "TEST", ignore_case = true, value_delimiter = ',')]
    tests: Vec<TestKind>,

    /// Use only these CPUs
    #[arg(long, value_name = "SELECTOR", default_value = "all")]
    cpus: String,

    /// The size of each array, such as 512M [default: 4 times the L3 of each test's threads]
    #[arg(long, value_name = "SIZE", value_parser = values::bytes, allow_hyphen_values = true)]
    size: Option<u64>,

    /// Also measure every pair of CCXs, and try more thread counts between nodes
    #[arg(long)]
    full: bool,

    /// Run on a busy host without asking
    #[arg(short, long)]
    force: bool,

    /// Replace the host's name, and device names that hold a hardware address
    #[arg(long)]
    redact: bool,

    /// Output format
    #[arg(long, ignore_case = true, default_value = "text")]
    format: TextOrJson,
}

/// Returns 1 if it warns, if a test or a check failed, or if it was interrupted.
pub fn run(args: &Bench, read_only: bool) -> Result<u8> {
    ensure!(!read_only, "--read-only refuses bench, which would slow down other work; leave it out");
    let allowed = affinity::get(affinity::this_thread()).context("cannot read this process's CPUs")?;
    let mut collector = machine::open_collector(&CounterSourceArgs::default(), CounterChoice::Uncore)?;
    let wanted = machine::select_live(&args.cpus, &collector.blank_sample().topology).context("--cpus")?;
    let figures = watch(&mut collector, args.redact.then(Redactor::default));
    let resources = BenchResources::find(&wanted, &allowed, &figures.sample, &SysFs::live())?;
    let options =
        BenchOptions { kinds: args.tests.iter().copied().collect(), array_bytes: args.size, is_full: args.full };
    let plan = BenchPlan::new(figures.topology(), &resources, &options)?;
    let other_load = bench::other_load(&figures);
    if let Some(cpus) = other_load
        && !args.force
    {
        confirm(cpus)?;
    }
    let results = BenchResults { other_load, ..measure(&plan, figures.topology(), &mut collector)? };
    let verdict = Verdict::of(&results.bandwidth, &figures);
    match args.format {
        TextOrJson::Json => print(&report::json::bench(&results, &verdict, &figures)?)?,
        TextOrJson::Text => print_text(&report::bench_text(&results, &verdict, &figures))?,
    }
    Ok(u8::from(!verdict.passes(&results)))
}

/// The host's load, free memory and hardware, just before the run.
fn watch(collector: &mut Collector, mut redactor: Option<Redactor>) -> Figures {
    use DataKind::*;
    collector.request = Request::only([Clocks, CpuTimes, Memory, Tuning, Devices, Platform, Limits]);
    // The first sample does the slow reads, which would count as load.
    collector.sample();
    let before = Arc::new(collector.sample());
    thread::sleep(WATCH_TIME);
    let after = Redactor::apply(redactor.as_mut(), Arc::new(collector.sample()));
    collector.request = Request::only([Clocks]);
    Figures::between(Some(&before), &after)
}

fn confirm(busy_cpus: f64) -> Result<()> {
    let problem = format!("other work keeps {busy_cpus:.1} CPUs busy, and bench would slow it down");
    ensure!(io::stdin().is_terminal() && io::stderr().is_terminal(), "{problem}; add --force to run anyway");
    write!(io::stderr(), "epyctop: {problem}. Run anyway? [y/N] ")?;
    ensure!(read_yes().context("cannot read the answer")?, "nothing was run");
    Ok(())
}

fn measure(plan: &BenchPlan, topology: &Topology, collector: &mut Collector) -> Result<BenchResults> {
    let cancel = cancel_flag()?;
    // It is drawn only between tests, so it disturbs none.
    let bar = progress_bar(None, "[{bar:24}] {pos}/{len} {wide_msg}")?;
    let progress = |done: usize, steps: usize, name: &str| {
        bar.set_length(steps as u64);
        bar.set_position(done as u64);
        bar.set_message(name.to_owned());
    };
    Ok(bench::run(plan, topology, collector, &BenchControl { cancel: &cancel, progress: &progress })?)
}
