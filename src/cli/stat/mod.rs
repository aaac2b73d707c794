//! `epyctop stat`, and epyctop under the name `turbostat`. Its flags, streams and exit statuses are turbostat's.

mod error;
mod flags;
mod table;
mod triggers;

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::error::StatError;
use self::flags::StatFlags;
pub use self::table::described;
use self::triggers::{IntervalTrigger, IntervalTriggers};
use crate::cli::child;
use crate::cli::output::print_message;
use crate::collect::{self, Collector, CounterOptions, DataKind, Request};
use crate::report::turbostat::{Column, Layout, Rows, VERSION, preamble};
use crate::sample::Sample;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(5);
/// After this many intervals in a row with hotplug, a table is printed anyway.
const MAX_RESTARTS: u32 = 10;
const NO_SUCH_COLUMN: u8 = 234;

/// Print turbostat's table; it takes turbostat's flags
#[derive(Debug, clap::Args)]
#[command(disable_help_flag = true)]
pub struct Stat {
    /// turbostat's flags, and a command to measure; stat --help lists them
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    pub words: Vec<OsString>,
}

/// The words for `stat`, if that is the command. They must not pass through clap, which would take some for its own.
pub fn words() -> Option<Vec<OsString>> {
    let mut words = env::args_os();
    let is_turbostat = Path::new(&words.next()?).file_name()? == "turbostat";
    (is_turbostat || words.next()? == "stat").then(|| words.collect())
}

pub fn run(words: Vec<OsString>) -> u8 {
    StatFlags::parse(words).and_then(|flags| run_with(&flags)).unwrap_or_else(|StatError(status, reason)| {
        if !reason.is_empty() {
            print_message(&reason);
        }
        status
    })
}

fn run_with(flags: &StatFlags) -> Result<u8, StatError> {
    if flags.help || flags.version {
        let text = if flags.help { described().render_help().to_string() } else { format!("{VERSION}\n") };
        io::stderr().write_all(text.as_bytes())?;
        return Ok(flags.help.into());
    }
    let has_command = !flags.command.is_empty();
    // A signal that comes while the counters are being opened must not be lost, or be fatal.
    let triggers = IntervalTriggers::new(has_command)?;
    let (collector, layout) = open(flags)?;
    let create =
        |path| File::create(path).map_err(|error| StatError(1, format!("--out {}: {error}", Path::display(path))));
    let file = flags.out.as_deref().map(create).transpose()?;
    let stream = |standard: &dyn AsFd| {
        file.as_ref().map_or_else(|| standard.as_fd().try_clone_to_owned().map(File::from), File::try_clone)
    };
    if flags.list {
        return Ok(stream(&io::stdout())?.write_all(layout.header(",").as_bytes()).map(|()| 0)?);
    }
    if !flags.quiet {
        let Sample { topology, host, .. } = collector.blank_sample();
        stream(&io::stderr())?.write_all(preamble(&topology, &host, flags.debug).as_bytes())?;
    }
    let output = if has_command { stream(&io::stderr()) } else { stream(&io::stdout()) }?;
    let mut session = StatRun { flags, triggers, collector, layout, output };
    if has_command { session.measure() } else { session.repeat().map(|()| 0) }
}

/// Only the counters that the columns need are opened.
fn open(flags: &StatFlags) -> Result<(Collector, Layout), StatError> {
    let topology = collect::live_topology();
    if let Rows::Only(cpus) = &flags.rows
        && !cpus.is_subset(topology.online())
    {
        let (absent, online) = (cpus - topology.online(), topology.online());
        return Err(StatError(1, format!("CPU {absent} is not present; choose among {online}")));
    }
    let states = collect::idle_states(&topology);
    let mut columns = flags.choice.columns(&states);
    let any = |is_wanted: fn(&Column) -> bool| columns.iter().any(is_wanted);
    let has_idle_states = any(|column| matches!(column, Column::Entries(_) | Column::Residency(_)));
    let kinds = [
        (DataKind::Clocks, has_idle_states || any(|column| (Column::AverageMhz..=Column::Ipc).contains(column))),
        (DataKind::Instructions, columns.contains(&Column::Ipc)),
        (DataKind::IdleTimes, any(|column| matches!(column, Column::Residency(_)))),
        (DataKind::IdleEntries, any(|column| matches!(column, Column::Entries(_)))),
        (DataKind::SocketEnergy, any(|column| matches!(column, Column::SocketWatts | Column::SocketJoules))),
        (DataKind::CoreEnergy, any(|column| matches!(column, Column::CoreWatts | Column::CoreJoules))),
        (DataKind::IrqTotals, columns.contains(&Column::Irq)),
    ];
    let request = Request::only(kinds.into_iter().filter(|&(_, is_wanted)| is_wanted).map(|(kind, _)| kind));
    let StatFlags { clock, no_perf, no_msr, .. } = *flags;
    let options = CounterOptions { clock, no_perf, no_msr, ..CounterOptions::default() };
    let mut collector = Collector::open(topology, options, request)
        .map_err(|error| StatError(1, format!("cannot use --clock {clock}: {error}")))?;
    let Sample { topology, host, .. } = collector.warm_up();

    columns.retain(|column| column.exists(&topology, &host));
    let unmet = flags.choice.unmet(&columns, &states).join(", ");
    if columns.is_empty() {
        return Err(StatError(
            NO_SUCH_COLUMN,
            "no column is left to show; --list names those that are available".to_owned(),
        ));
    }
    if !unmet.is_empty() && !flags.quiet && !flags.list {
        print_message(&format!("warning: there is no column {unmet} here; --list names those that are available"));
    }
    let rows = if flags.choice.summary_only { Rows::None } else { flags.rows.clone() };
    let layout = Layout::new(columns, states, rows, &topology);
    Ok((collector, layout))
}

struct StatRun<'a> {
    flags: &'a StatFlags,
    triggers: IntervalTriggers,
    collector: Collector,
    layout: Layout,
    output: File,
}

impl StatRun<'_> {
    fn repeat(&mut self) -> Result<(), StatError> {
        let flags = self.flags;
        let interval = self.flags.interval.unwrap_or(DEFAULT_INTERVAL);
        let mut due = Instant::now();
        let mut before = Arc::new(self.collector.sample());
        let (mut done, mut restarts) = (0, 0);
        while done < flags.iterations.unwrap_or(u64::MAX) {
            // After a stall the schedule restarts, so that no burst of tables follows.
            due = (due + interval).max(Instant::now() + interval / 2);
            let trigger = self.wait(due);
            due = due.min(Instant::now());
            let after = self.end_interval(&before);
            // turbostat too prints nothing for an interval with hotplug, in which some CPUs have no figures.
            if after.continues(&before) || trigger == Some(IntervalTrigger::Last) || restarts == MAX_RESTARTS {
                let has_header = !flags.choice.summary_only
                    || flags.header_every.map_or(done == 0, |every| done.is_multiple_of(every));
                self.print(if has_header { self.layout.header("\t") } else { String::new() }, &before, &after)?;
                (done, restarts) = (done + 1, 0);
            } else {
                restarts += 1;
            }
            before = after;
            if trigger == Some(IntervalTrigger::Last) {
                break;
            }
        }
        Ok(())
    }

    fn wait(&mut self, due: Instant) -> Option<IntervalTrigger> {
        while let Some(left) = due.checked_duration_since(Instant::now()) {
            self.collector.read_before_wrap(left);
            if let Some(trigger) = self.triggers.wait(self.collector.max_read_interval().unwrap_or(left).min(left)) {
                return Some(trigger);
            }
        }
        None
    }

    /// The status is the command's, its raw wait status if it was killed, or errno if it could not be started.
    fn measure(&mut self) -> Result<u8, StatError> {
        let mut command = child::command(&self.flags.command);
        let before = Arc::new(self.collector.sample());
        let start = Instant::now();
        let mut child = command.spawn().map_err(|error| {
            let status = error.raw_os_error().unwrap_or(1) as u8;
            StatError(status, format!("cannot run {}: {error}", command.get_program().display()))
        })?;
        let status = loop {
            match child.try_wait()? {
                Some(status) => break status,
                None => self.wait(Instant::now() + Duration::from_hours(1)),
            };
        };
        let seconds = start.elapsed().as_secs_f64();
        let after = self.end_interval(&before);
        self.print(format!("{seconds:.6} sec\n{}", self.layout.header("\t")), &before, &after)?;
        Ok(status.code().unwrap_or(status.into_raw()) as u8)
    }

    fn end_interval(&mut self, before: &Arc<Sample>) -> Arc<Sample> {
        let after = Arc::new(self.collector.sample());
        if !Arc::ptr_eq(&before.topology, &after.topology) {
            self.layout.follow(&after.topology);
            if !self.flags.quiet {
                print_message(&format!("CPUs went online or offline; now online: {}", after.topology.online()));
            }
        }
        after
    }

    /// Writes an interval's rows after `text`, in one piece.
    fn print(&mut self, mut text: String, before: &Arc<Sample>, after: &Arc<Sample>) -> io::Result<()> {
        self.layout.write_rows(&mut text, before, after);
        self.output.write_all(text.as_bytes())
    }
}
