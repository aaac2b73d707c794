//! Extends the check of a recording's last intervals to all of a span, and tells its story.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;

use super::output::reading_progress;
use super::replay::{self, DEFAULT_INTERVALS};
use crate::feed::{RuleWindow, SampleTime, steps_of};
use crate::findings::{CheckReport, Finding, RULES};
use crate::history::{Story, StoryBuilder};
use crate::model::Figures;
use crate::record::Recording;
use crate::text::{format_duration, or_absent};

/// A finding as it first was at its worst level, and the first and the last time at which it had that level.
struct Sighting {
    finding: Finding,
    times: [SampleTime; 2],
}

/// Adds to `report` what `check` finds in any earlier window. A rule stays skipped only if no window could judge it.
pub fn add_earlier_findings(
    report: &mut CheckReport,
    recording: &mut Recording,
    sequences: &[u32],
    keeps_commands: bool,
    check: impl Fn(&Figures) -> CheckReport,
) -> Result<Story> {
    let steps = steps_of(recording, sequences);
    let mut window = RuleWindow::default();
    let mut story = StoryBuilder::default();
    let (mut sightings, mut judged) = (BTreeMap::<_, Sighting>::new(), BTreeSet::new());
    let progress = reading_progress(steps.len())?;
    replay::read_ahead(recording, &steps, Recording::read, |samples| {
        for sample in progress.wrap_iter(samples) {
            let sample = if keeps_commands { sample } else { sample.without_commands() };
            story.add_sample(&sample);
            let Some((figures, times)) = window.add(sample) else { continue };
            let earlier = check(&figures);
            judged.extend(RULES.iter().map(|rule| rule.id).filter(|id| !earlier.has_skipped(id)));
            for finding in &earlier.findings {
                let key = (finding.rule.id, finding.workload.clone(), finding.cgroup.clone());
                match sightings.get_mut(&key) {
                    Some(known) if known.finding.evidence.level < finding.evidence.level => {}
                    Some(known) if known.finding.evidence.level == finding.evidence.level => known.times[1] = times[1],
                    _ => drop(sightings.insert(key, Sighting { finding: finding.clone(), times })),
                }
            }
            story.add_window(&figures, times, earlier);
        }
    })?;
    let story = story.finish();
    // The check of the last intervals has covered so few.
    if steps.len() <= DEFAULT_INTERVALS as usize + 1 && !recording.is_history() {
        return Ok(story);
    }
    report.skipped.retain_mut(|(_, rules)| {
        rules.retain(|id| !judged.contains(id));
        !rules.is_empty()
    });
    for ((id, workload, cgroup), Sighting { mut finding, times }) in sightings {
        let is_same = |it: &&Finding| (it.rule.id, &it.workload, &it.cgroup) == (id, &workload, &cgroup);
        if report.findings.iter().filter(is_same).all(|it| it.evidence.level > finding.evidence.level) {
            finding.evidence.message += &if recording.is_history() {
                let [from, until] = times.map(|at| or_absent(at.time.map(|time| format!("{time:.0}"))));
                format!(" This was between {from} and {until}.")
            } else {
                let origin_ms = recording.headers().next().map_or(0, |first| first.monotonic_ms);
                let offset =
                    |at: SampleTime| Duration::from_nanos(at.at_ns).saturating_sub(Duration::from_millis(origin_ms));
                let [from, until] = times.map(|time| format_duration(offset(time)));
                format!(" This was between {from} and {until} of the recording.")
            };
            report.findings.push(finding);
        }
    }
    report.findings.sort_by_key(|it| (it.evidence.level, RULES.iter().position(|rule| rule.id == it.rule.id)));
    Ok(story)
}
