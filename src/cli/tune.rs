//! `epyctop tune`

use anyhow::{Result, ensure};

use super::flags::TextOrJson;
use super::machine;
use super::output::{DRY_RUN, not_changed, print, print_report, print_text, with_control};
use crate::change::Writer;
use crate::change::tune::{Assignment, TunePlan, TuneTarget, TuningDaemons};
use crate::collect;
use crate::report::json;
use crate::report::pin::report_text;
use crate::report::tune::{list_text, plan_text};

/// List the kernel's power and memory settings, or change them with a preview and an undo
#[derive(Debug, clap::Args)]
pub struct Tune {
    /// governor, epp, boost, deepest-idle, thp, thp-defrag, numa-balancing, zone-reclaim, ksm, hugepages-2m or hugepages-1g
    #[arg(value_name = "SETTING=VALUE")]
    settings: Vec<String>,

    /// Limit the first four settings to these CPUs and their siblings, and the huge pages to their nodes
    #[arg(long, value_name = "SELECTOR")]
    cpus: Option<String>,

    /// Show the plan and its warnings, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Set the values at each boot too, through /etc/tmpfiles.d/epyctop.conf
    #[arg(long)]
    persist: bool,

    /// Output format; tuned prints a profile, and changes nothing
    #[arg(long, ignore_case = true, default_value = "text")]
    format: TuneFormat,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum TuneFormat {
    #[value(alias = "txt")]
    Text,
    Json,
    Tuned,
}

pub fn run(args: &Tune, writer: &Writer) -> Result<u8> {
    let topology = collect::live_topology();
    let cpus = args.cpus.as_deref().map(|selector| machine::select_live(selector, &topology)).transpose()?;
    let target = TuneTarget::new(writer, &topology, cpus.as_ref());
    let assignments = Assignment::parse_all(&args.settings)?;
    if assignments.iter().all(|assignment| assignment.value.is_none()) {
        return list(args, &assignments, &target).map(|()| 0);
    }
    let mut plan = TunePlan::make(&assignments, &target)?;
    let daemons = TuningDaemons::find(&target);
    if args.format == TuneFormat::Tuned {
        ensure!(!args.persist, "--format tuned prints a profile in place of --persist; give one of the two");
        return print(&plan.tuned_profile(daemons.tuned_profile.as_deref())?).map(|()| 0);
    }
    plan.warnings.extend(daemons.warnings(&plan));
    let (report, states) = if args.dry_run {
        (
            plan.predict(args.persist).map_err(not_changed)?,
            plan.settings.iter().map(|planned| planned.before.clone()).collect(),
        )
    } else {
        with_control(|control| plan.apply(args.persist, control))?.map_err(not_changed)?
    };
    if args.format == TuneFormat::Json {
        let text = json::tune(&states, &plan.warnings, Some(&report), args.dry_run)?;
        return Ok(print_report(&text, TextOrJson::Json, &report));
    }
    let undo = format!("To undo: epyctop undo {}", report.id.map(|id| id.to_string()).unwrap_or_default());
    let (lead, last_line) = match (args.dry_run, report.changed_anything()) {
        (true, true) => ("The result would be:\n", DRY_RUN),
        (true, false) => ("", DRY_RUN),
        (false, true) => ("Changed, as read back:\n", undo.trim_end()),
        (false, false) if report.is_complete() => ("", "Nothing was changed: it is set like this already."),
        (false, false) => ("", "Nothing was changed."),
    };
    let text = format!("{}\n{lead}{}{last_line}\n", plan_text(&plan), report_text(&report));
    Ok(print_report(&text, TextOrJson::Text, &report))
}

/// The named settings, or all.
fn list(args: &Tune, named: &[Assignment], target: &TuneTarget<'_>) -> Result<()> {
    ensure!(!args.persist && args.format != TuneFormat::Tuned, "there is nothing to set; give SETTING=VALUE");
    let states = if named.is_empty() { target.states() } else { named.iter().map(|it| it.state(target)).collect() };
    let warnings = Vec::from_iter(target.latency_warning(states.iter()));
    match args.format {
        TuneFormat::Json => print(&json::tune(&states, &warnings, None, args.dry_run)?),
        _ => print_text(&list_text(&states, &warnings, target.topology)),
    }
}
