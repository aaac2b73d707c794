//! `epyctop balance`

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::flags::TextOrJson;
use super::machine::{self, Machine};
use super::output::{not_changed, print, print_message, print_regardless, print_text, read_yes, with_control};
use super::replay::{self, NO_INTERVAL, NO_SAMPLE};
use super::targets::find_targets;
use super::values::{self, PinTarget};
use crate::balance::{self, BalanceRequest, PeakSource, Peaks, Proposal, ProposedWorkload};
use crate::change::PinRequest;
use crate::change::{ChangeReport, Writer};
use crate::collect::{self, Collector};
use crate::feed::{self, DEFAULT_WATCH};
use crate::ids::{CpuSet, Pid};
use crate::model::{Figures, PeakDemands};
use crate::report::balance::proposal_text;
use crate::report::json;
use crate::report::pin::report_text;
use crate::sysfs::SysFs;
use crate::text::{count, shell_word};
use crate::topology::selector;

const MAX_WATCH: Duration = Duration::from_hours(1);

/// Propose L3s of their own for the busy workloads, and apply that as one change
#[derive(Debug, clap::Args)]
pub struct Balance {
    /// Place only these workloads, also if someone else has placed them; as for pin
    #[arg(value_name = "TARGET", value_parser = values::target)]
    targets: Vec<PinTarget>,

    /// Give them only CPUs of this selector
    #[arg(long, value_name = "SELECTOR")]
    cpus: Option<String>,

    /// How long to watch the workloads, from 1s to 1h [default: 5s]
    #[arg(long, value_parser = watch_time)]
    duration: Option<Duration>,

    /// Show the plan, ask, and apply it with its page moves; one undo takes it back
    #[arg(long)]
    apply: bool,

    /// Do not ask about the workloads that are named
    #[arg(short, long, requires = "apply")]
    yes: bool,

    /// Show the plan and its warnings, and change nothing, as without --apply
    #[arg(long)]
    dry_run: bool,

    /// Set the AllowedCPUs of systemd's units too, and print the manager's command for other workloads
    #[arg(long)]
    persist: bool,

    /// Output format
    #[arg(long, ignore_case = true, default_value = "text")]
    format: TextOrJson,
}

fn watch_time(text: &str) -> Result<Duration, &'static str> {
    let duration = values::duration(text)?;
    (Duration::from_secs(1)..=MAX_WATCH).contains(&duration).then_some(duration).ok_or("give from 1s to 1h")
}

pub fn run(args: &Balance, machine: &Machine, writer: &Writer) -> Result<u8> {
    let is_live = *machine == Machine::Live;
    let applies = args.apply && !args.dry_run;
    if applies {
        ensure!(is_live, "--apply works on this machine as it is now; leave it out to see the proposal");
        writer.ensure_enabled()?;
    }
    let (figures, peaks) = if is_live {
        watch(&args.targets, args.cpus.as_deref(), args.duration.unwrap_or(DEFAULT_WATCH))?
    } else {
        recorded(args, machine)?
    };
    let own_pid = is_live.then(|| Pid(std::process::id()));
    let targets = find_targets(&args.targets, &figures, machine).into_iter().collect::<Result<Vec<_>>>()?;
    let request = BalanceRequest {
        named: balance::named_workloads(&targets, &figures, &peaks, own_pid)?,
        cpus: args.chosen_cpus(&figures, machine)?,
        persist: args.persist,
        own_pid,
    };
    let proposal = balance::propose(&figures, &peaks, &request);
    let mut warnings = Vec::from_iter(figures.host().hidden_processes.as_ref().map(ToString::to_string));
    warnings.extend(proposal.warnings(&figures));
    let text = proposal_text(&proposal, &warnings, figures.topology());
    let command = proposal.has_changes().then(|| args.command(&proposal));
    if applies && proposal.has_changes() {
        let is_unasked = args.yes && args.targets.is_empty();
        let chosen = if is_unasked { only_widening(&proposal, &figures, &peaks, request) } else { proposal.clone() };
        let application = Application { args, writer, figures: &figures, proposal: &proposal, warnings: &warnings };
        return application.run(&text, &chosen);
    }
    if args.format == TextOrJson::Json {
        return print(&json::balance(&proposal, &warnings, command.as_deref(), None)?).map(|()| 0);
    }
    let last_line = match command {
        Some(command) if is_live => format!("Nothing was changed. To apply: {command}"),
        Some(command) => format!("Nothing was changed. To place them as they are now, run on that host: {command}"),
        None => "There is nothing to change.".to_owned(),
    };
    print_text(&format!("{text}{last_line}\n")).map(|()| 0)
}

/// What `--yes` may do without names. It is solved anew, as a part of a joint plan may rely on the rest.
fn only_widening(proposal: &Proposal, figures: &Figures, peaks: &Peaks, request: BalanceRequest) -> Proposal {
    let mut chosen = proposal.clone();
    chosen.workloads.retain(|workload| workload.is_safe);
    if chosen.has_changes() {
        let named = chosen.workloads.iter().map(|workload| workload.key.clone()).collect();
        let mut pins = balance::widen_to_peaks(figures, peaks, &BalanceRequest { named, ..request });
        chosen.workloads.iter_mut().for_each(|workload| workload.pin = pins.remove(&workload.key));
    }
    chosen
}

/// Watches this machine for a proposal about the `targets` or, without any, about all busy workloads.
pub fn for_live_view(targets: &[PinRequest]) -> Result<(Figures, Peaks, BalanceRequest)> {
    let history = machine::recorded_peaks(&Machine::Live, false)?;
    let collector = Collector::without_counters(collect::live_topology())?;
    let pids = targets.iter().flat_map(|target| &target.processes).map(|id| id.pid).collect();
    let (figures, peaks) = feed::watch_workloads(collector, DEFAULT_WATCH, history, &pids);
    let own_pid = Some(Pid(std::process::id()));
    let named = balance::named_workloads(targets, &figures, &peaks, own_pid)?;
    Ok((figures, peaks, BalanceRequest { named, own_pid, ..BalanceRequest::default() }))
}

/// What is proposed for one workload of this machine, when that alone is named.
pub fn for_trial(target: &PinTarget) -> Result<ProposedWorkload> {
    let targets = std::slice::from_ref(target);
    let (figures, peaks) = watch(targets, None, DEFAULT_WATCH)?;
    let own_pid = Some(Pid(std::process::id()));
    let found = find_targets(targets, &figures, &Machine::Live).into_iter().collect::<Result<Vec<_>>>()?;
    let named = balance::named_workloads(&found, &figures, &peaks, own_pid)?;
    ensure!(named.len() == 1, "'balanced' places one workload, and the target has several; name one");
    let request = BalanceRequest { named, own_pid, ..BalanceRequest::default() };
    let proposed = balance::propose(&figures, &peaks, &request).workloads;
    proposed.into_iter().find(|workload| request.named.contains(&workload.key)).context("the target has ended")
}

/// A wrong target or selector is refused before the watch.
fn watch(targets: &[PinTarget], cpus: Option<&str>, duration: Duration) -> Result<(Figures, Peaks)> {
    let mut collector = Collector::without_counters(collect::live_topology())?;
    let now = feed::workloads_now(&mut collector);
    let targets = find_targets(targets, &now, &Machine::Live).into_iter().collect::<Result<Vec<_>>>()?;
    if let Some(cpus) = cpus {
        selector::select(cpus, now.topology(), Some(&SysFs::live()), &Vec::new()).context("--cpus")?;
    }
    let named = targets.iter().flat_map(|target| &target.processes).map(|id| id.pid).collect();
    let history = machine::recorded_peaks(&Machine::Live, true)?;
    if io::stderr().is_terminal() {
        print_message(&format!("watching the workloads for {:.0} s", duration.as_secs_f64()));
    }
    Ok(feed::watch_workloads(collector, duration, history, &named))
}

fn recorded(args: &Balance, machine: &Machine) -> Result<(Figures, Peaks)> {
    ensure!(args.duration.is_none(), "--duration is for watching this machine; choose a span with --since and --until");
    let samples =
        machine.recorded_samples(None)?.context("a sysroot has no workloads; give a recording with --replay")?;
    let is_input = |path: &Path| path.as_os_str() == "-" || replay::is_pipe(path);
    let is_read_once = matches!(machine, Machine::Recording(replay) if replay.path.as_deref().is_some_and(is_input));
    let (mut demands, mut before) = (PeakDemands::default(), None);
    let samples = samples.inspect(|sample| {
        if let Some(before) = before.replace(Arc::clone(sample))
            && is_read_once
        {
            demands.add(&Figures::between(Some(&before), sample));
        }
    });
    let figures = Figures::over(samples).context(NO_SAMPLE)?;
    ensure!(figures.intervals > 0, "{NO_INTERVAL}");
    if !is_read_once {
        demands = machine::recorded_peaks(machine, true)?.unwrap_or_default();
    }
    let source = PeakSource::Recording(demands.seconds());
    Ok((figures, Peaks { demands, source }))
}

impl Balance {
    fn chosen_cpus(&self, figures: &Figures, machine: &Machine) -> Result<Option<CpuSet>> {
        let Some(selector) = &self.cpus else { return Ok(None) };
        let files = (*machine == Machine::Live).then(SysFs::live);
        let devices = figures.sample.system.device_cpus();
        machine::select(selector, figures.topology(), files.as_ref(), &devices).map(Some).context("--cpus")
    }

    /// The command that applies the proposal, with the names that `--yes` needs.
    fn command(&self, proposal: &Proposal) -> String {
        let mut words = vec!["epyctop balance".to_owned(), proposal.targets().join(" ")];
        words.extend(self.cpus.iter().map(|selector| format!("--cpus {}", shell_word(selector))));
        words.extend(self.duration.map(|duration| format!("--duration {}", duration.as_secs_f64())));
        words.push(if self.persist { "--persist --apply" } else { "--apply" }.to_owned());
        words.join(" ")
    }
}

/// A proposal that has changes, under `--apply`.
struct Application<'a> {
    args: &'a Balance,
    writer: &'a Writer,
    figures: &'a Figures,
    proposal: &'a Proposal,
    warnings: &'a [String],
}

impl Application<'_> {
    fn run(&self, plan_text: &str, chosen: &Proposal) -> Result<u8> {
        let Self { args, writer, proposal, .. } = *self;
        self.say(plan_text);
        let with_names = format!("{} --yes", args.command(proposal));
        ensure!(
            chosen.has_changes(),
            "nothing was changed: --yes answers only for workloads that are named; run: {with_names}"
        );
        let changes = chosen.changes(self.figures);
        let previews = writer.preview(&changes).map_err(not_changed)?;
        if let Some(refused) = previews.iter().find(|preview| !preview.processes.is_empty() && !preview.has_any_mask())
        {
            bail!("nothing was changed: {}", refused.summary());
        }
        if !args.yes && !self.ask(plan_text, changes.len(), &with_names)? {
            return self.finish("Nothing was changed.\n", Some(&with_names), None);
        }
        let reports = with_control(|control| writer.apply("balance", &changes, control))?.map_err(not_changed)?;
        let mut text = format!("\n{}", String::from_iter(reports.iter().map(report_text)));
        let is_partial = proposal.workloads.iter().filter(|workload| workload.pin.is_some()).count() > changes.len();
        if is_partial {
            text += &format!(
                "--yes has only widened placements, as no workload is named. For the rest, run: {with_names}\n"
            );
        }
        text.extend(reports.iter().find_map(|report| report.id).map(|id| format!("To undo: epyctop undo {id}\n")));
        self.finish(&text, is_partial.then_some(&with_names), Some(&reports))
    }

    fn say(&self, text: &str) {
        if self.args.format == TextOrJson::Text {
            print_regardless(text, TextOrJson::Text);
        }
    }

    /// Asks on standard error, after the plan if standard output has not shown that.
    fn ask(&self, plan_text: &str, changes: usize, with_names: &str) -> Result<bool> {
        ensure!(io::stdin().is_terminal(), "nothing was changed: there is no terminal to ask on; run: {with_names}");
        let plan = if self.args.format == TextOrJson::Json { plan_text } else { "" };
        let moves_pages = self.proposal.workloads.iter().any(|workload| workload.bytes_to_move > Some(0));
        let pages = if moves_pages { " An undo does not move pages back." } else { "" };
        write!(io::stderr(), "{plan}This sets the CPUs of {}.{pages} Apply it? [y/N] ", count(changes, "workload"))?;
        Ok(read_yes()?)
    }

    fn finish(&self, text: &str, command: Option<&str>, reports: Option<&[ChangeReport]>) -> Result<u8> {
        self.say(text);
        if self.args.format == TextOrJson::Json {
            print_regardless(&json::balance(self.proposal, self.warnings, command, reports)?, TextOrJson::Json);
        }
        Ok(u8::from(!reports.into_iter().flatten().all(ChangeReport::is_complete)))
    }
}
