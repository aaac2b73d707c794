//! Extends the check of a recording's last intervals to all of the recording.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;

use super::machine::DEFAULT_INTERVALS;
use super::output::reading_progress;
use crate::feed::{RuleWindow, SampleTime, steps_of};
use crate::findings::{CheckReport, Finding, RULES};
use crate::model::Figures;
use crate::record::Recording;
use crate::text::format_duration;

/// A finding as it first was at its worst level, and the first and the last time at which it had that level.
struct Sighting {
    finding: Finding,
    times: [SampleTime; 2],
}

/// Adds to `report` what `check` finds in any earlier window. A rule stays skipped only if no window could judge it.
pub fn add_earlier_findings(
    report: &mut CheckReport,
    recording: &mut Recording,
    keeps_commands: bool,
    check: impl Fn(&Figures) -> CheckReport,
) -> Result<()> {
    let steps = steps_of(&recording.last_up_to(u32::MAX, usize::MAX));
    if steps.len() <= DEFAULT_INTERVALS as usize + 1 {
        return Ok(());
    }
    let (mut window, mut origin) = (RuleWindow::default(), None);
    let (mut sightings, mut judged) = (BTreeMap::<_, Sighting>::new(), BTreeSet::new());
    for sample in reading_progress(steps.len())?.wrap_iter(steps.iter()).filter_map(|&step| recording.read(step)) {
        origin.get_or_insert(SampleTime::of(&sample));
        let sample = if keeps_commands { sample } else { sample.without_commands() };
        let Some((figures, times)) = window.add(sample) else { continue };
        let earlier = check(&figures);
        judged.extend(RULES.iter().map(|rule| rule.id).filter(|id| !earlier.has_skipped(id)));
        for finding in earlier.findings {
            let key = (finding.rule.id, finding.workload.clone(), finding.cgroup.clone());
            match sightings.get_mut(&key) {
                Some(known) if known.finding.evidence.level < finding.evidence.level => {}
                Some(known) if known.finding.evidence.level == finding.evidence.level => known.times[1] = times[1],
                _ => drop(sightings.insert(key, Sighting { finding, times })),
            }
        }
    }
    report.skipped.retain_mut(|(_, rules)| {
        rules.retain(|id| !judged.contains(id));
        !rules.is_empty()
    });
    for ((id, workload, cgroup), Sighting { mut finding, times }) in sightings {
        let is_same = |it: &&Finding| (it.rule.id, &it.workload, &it.cgroup) == (id, &workload, &cgroup);
        if report.findings.iter().filter(is_same).all(|it| it.evidence.level > finding.evidence.level) {
            let offset = |time: SampleTime| Duration::from_secs_f64(time.seconds_since(origin.unwrap_or(time)));
            let [from, until] = times.map(|time| format_duration(offset(time)));
            finding.evidence.message += &format!(" This was between {from} and {until} of the recording.");
            report.findings.push(finding);
        }
    }
    report.findings.sort_by_key(|it| (it.evidence.level, RULES.iter().position(|rule| rule.id == it.rule.id)));
    Ok(())
}
