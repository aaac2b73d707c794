//! Findings for the screen. One interval is too short to evaluate, so the rules see the last three.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::findings::{CheckReport, FindingKey, MIN_WATCH};
use crate::model::Figures;
use crate::record::Recording;
use crate::sample::{Redactor, Sample};

pub const INTERVALS: usize = 3;
/// Where samples come faster than this, some are skipped, so that the intervals cover enough time.
pub const MIN_STEP_MS: u64 = (MIN_WATCH * 1000.0) as u64 / INTERVALS as u64 + 1;
/// Live, a finding shows once it has held for this many samples.
const SAMPLES_TO_CONFIRM: u32 = 3;

#[derive(Clone, Debug, Default)]
pub struct Findings {
    pub check_report: CheckReport,
    /// How many more are seen, and have not yet held for long enough.
    pub unconfirmed: usize,
}

#[derive(Default)]
pub struct FindingsTracker {
    /// The samples of the last window, most of which the next needs again.
    window: BTreeMap<u32, Arc<Sample>>,
    /// The sample at which each live finding first appeared.
    since: HashMap<FindingKey, u32>,
}

impl FindingsTracker {
    /// The figures of the intervals that end in `last`. `before` need not be decoded again.
    pub fn figures(
        &mut self,
        recording: &mut Recording,
        mut redactor: Option<&mut Redactor>,
        sequence: u32,
        before: Option<&Arc<Sample>>,
        last: &Arc<Sample>,
    ) -> Figures {
        let mut headers = recording.up_to(sequence).rev().peekable();
        let shown = headers.next().copied().unwrap_or_default();
        let mut later_ms = shown.monotonic_ms;
        let mut follows_gap = shown.follows_gap();
        let mut earlier = Vec::new();
        let mut known = std::mem::take(&mut self.window);
        known.extend(headers.peek().map(|header| header.sequence).zip(before.cloned()));
        for header in headers {
            if earlier.len() == INTERVALS || follows_gap {
                break;
            }
            follows_gap = header.follows_gap();
            if later_ms.saturating_sub(header.monotonic_ms) >= MIN_STEP_MS {
                later_ms = header.monotonic_ms;
                earlier.push(header.sequence);
            }
        }
        let mut read = |sequence| Some(Redactor::apply(redactor.as_deref_mut(), recording.read(sequence)?));
        let sample = |sequence| Some((sequence, known.remove(&sequence).or_else(|| read(sequence))?));
        self.window = earlier.into_iter().filter_map(sample).collect();
        let earlier = self.window.values().cloned();
        Figures::over(earlier.chain([Arc::clone(last)])).unwrap_or_else(|| Figures::between(None, last))
    }

    /// Removes the findings that have not yet lasted long enough.
    pub fn confirm(&mut self, mut check_report: CheckReport, sequence: u32) -> Findings {
        let keys = check_report.keys();
        self.since = keys.iter().map(|key| (*key, self.since.get(key).copied().unwrap_or(sequence))).collect();
        let mut has_held = keys.iter().map(|key| sequence.saturating_sub(self.since[key]) + 1 >= SAMPLES_TO_CONFIRM);
        check_report.findings.retain(|_| has_held.next() == Some(true));
        Findings { unconfirmed: keys.len() - check_report.findings.len(), check_report }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::feed::Recorder;
    use crate::findings::{Evidence, Finding, RULES, Severity};
    use crate::record::RecordingOptions;
    use crate::testing::Sketch;

    #[test]
    fn the_window_has_three_intervals_and_two_seconds_at_any_pace() {
        let blank = Sample::blank(Arc::default(), Arc::new(Sketch::default().topology()));
        for (step_ms, seconds) in [(5000, 15.0), (1000, 3.0), (100, 2.1)] {
            let (mut recorder, mut recording) =
                (Recorder::new(RecordingOptions::default(), false), Recording::default());
            let sample = |index: u64| Arc::new(Sample { at_ns: index * step_ms * 1_000_000, ..blank.clone() });
            (0..=40).for_each(|index| recording.push(recorder.record(sample(index)).unwrap().frame));
            let figures = FindingsTracker::default().figures(&mut recording, None, 40, None, &sample(40));
            assert_eq!((figures.intervals, (figures.seconds * 10.0).round() / 10.0), (3, seconds));
        }
    }

    #[test]
    fn a_live_finding_shows_from_its_third_sample_in_a_row() {
        let evidence = Evidence::new(Severity::Warn, String::new(), "");
        let finding = Finding { cgroup: None, limits: None, rule: &RULES[0], evidence, workload: None, command: None };
        let seen = CheckReport { findings: vec![finding], skipped: Vec::new(), ..CheckReport::default() };
        let mut tracker = FindingsTracker::default();
        // Sample 2 is amended once.
        let samples = [(1, true), (2, true), (2, true), (3, true), (4, false), (5, true), (6, true), (7, true)];
        let shown = samples.map(|(sequence, fires)| {
            tracker
                .confirm(if fires { seen.clone() } else { CheckReport::default() }, sequence)
                .check_report
                .findings
                .len()
        });
        assert_eq!(shown, [0, 0, 0, 1, 0, 0, 0, 1]);
    }
}
