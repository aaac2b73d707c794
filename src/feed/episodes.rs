//! The findings that came and went during a span of samples.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;

use super::findings_tracker::{INTERVALS, MIN_STEP_MS};
use crate::findings::{CheckReport, Finding, MIN_WATCH, RULES};
use crate::model::Figures;
use crate::record::{Marks, Recording};
use crate::sample::{Run, Sample};

/// A long span is evaluated in about this many steps, but a step is never longer than `MAX_STRIDE` intervals.
const STEPS: usize = 1500;
const MAX_STRIDE: usize = 15;
/// As in the live view, a finding counts once it has held for three windows of three seconds that overlap.
const MIN_SECONDS: f64 = 4.5;
const MAX_EPISODES: usize = 10_000;
/// How many of the intervals with each of these marks become steps of their own. A warning may come and go all day.
const MARKED_STEPS: [(Marks, usize); 6] = [
    (Marks::GAP.union(Marks::RESET), 2000),
    (Marks::CHANGE, 2000),
    (Marks::NEW_WARNING, 2000),
    (Marks::SETTING, 100),
    (Marks::WARNING_CAME.union(Marks::WARNING_WENT), 100),
    (Marks::WORKLOAD, 100),
];

/// How many intervals to take as one step in a span of this many.
pub fn stride_for(intervals: usize) -> usize {
    intervals.div_ceil(STEPS).clamp(1, MAX_STRIDE)
}

/// The numbers of the samples that begin and end the steps of a span, including both its ends. In a history, an
/// interval in which something happened is a step of its own.
pub fn steps_of(recording: &Recording, sequences: &[u32]) -> Vec<u32> {
    let strides = sequences.iter().step_by(stride_for(sequences.len().saturating_sub(1)));
    let mut steps = BTreeSet::from_iter(strides.chain(sequences.last()).copied());
    let marks_of = |sequence| recording.header(sequence).map(|header| header.marks).unwrap_or_default();
    let intervals =
        Vec::from_iter(sequences.array_windows().map(|&[before, after]| ([before, after], marks_of(after))));
    for (wanted, limit) in MARKED_STEPS {
        let marked = Vec::from_iter(intervals.iter().filter(|(_, marks)| marks.intersects(wanted)));
        steps.extend(marked.iter().step_by(marked.len().div_ceil(limit).max(1)).flat_map(|(ends, _)| *ends));
    }
    steps.into_iter().collect()
}

/// When a sample was taken.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SampleTime {
    pub run: Run,
    pub at_ns: u64,
    pub time: Option<Timestamp>,
}

impl SampleTime {
    pub fn of(sample: &Sample) -> Self {
        Self { run: sample.run, at_ns: sample.at_ns, time: sample.time }
    }

    pub fn seconds_since(self, earlier: Self) -> f64 {
        self.at_ns.saturating_sub(earlier.at_ns) as f64 / 1e9
    }
}

/// One stretch of time in which a finding held. Its ends are accurate to a few seconds, or to one step.
#[derive(Clone, Debug)]
pub struct Episode {
    /// As it was first seen at its worst level.
    pub finding: Finding,
    pub start: SampleTime,
    /// The first sample that shows it.
    pub first_seen: SampleTime,
    pub end: SampleTime,
    /// It held from the start of the span.
    pub was_there: bool,
    /// It still held at the end of the span.
    pub is_ongoing: bool,
}

impl Episode {
    pub fn seconds(&self) -> f64 {
        self.end.seconds_since(self.start)
    }

    pub fn came_or_went(&self) -> bool {
        !(self.was_there && self.is_ongoing)
    }
}

/// The last few seconds of a series of samples, which are as many as the rules need.
#[derive(Default)]
pub struct RuleWindow(VecDeque<Arc<Sample>>);

impl RuleWindow {
    /// The figures up to this sample, with their start and their end. None while it is too soon for new ones.
    pub fn add(&mut self, sample: Arc<Sample>) -> Option<(Figures, [SampleTime; 2])> {
        let (window, now) = (&mut self.0, SampleTime::of(&sample));
        let age = |sample: &Sample| now.seconds_since(SampleTime::of(sample));
        window.retain(|earlier| earlier.run == sample.run);
        if window.back().is_some_and(|last| age(last) * 1e3 < MIN_STEP_MS as f64) {
            return None;
        }
        window.push_back(sample);
        while window.len() > INTERVALS + 1 || window.get(1).is_some_and(|second| age(second) > MIN_WATCH + 1.0) {
            window.pop_front();
        }
        let first = window.front().filter(|first| age(first) >= MIN_WATCH)?;
        Some((Figures::over(window.iter().cloned())?, [SampleTime::of(first), now]))
    }
}

/// Evaluates the rules on a moving window, as samples arrive.
#[derive(Default)]
pub struct EpisodeLog {
    window: RuleWindow,
    /// The start of the first window and the end of the last.
    span: Option<(SampleTime, SampleTime)>,
    /// By rule and subject.
    open: HashMap<(&'static str, Option<String>), Episode>,
    closed: Vec<Episode>,
    /// The rules that could be evaluated in any window.
    evaluated: BTreeSet<&'static str>,
}

impl EpisodeLog {
    pub fn of_recording(recording: &mut Recording) -> Self {
        let mut log = Self::default();
        let steps = steps_of(recording, &recording.last_up_to(u32::MAX, usize::MAX));
        steps.into_iter().filter_map(|step| recording.read(step)).for_each(|it| log.add(it));
        log
    }

    pub fn add(&mut self, sample: Arc<Sample>) {
        if let Some((figures, [start, end])) = self.window.add(sample) {
            self.note(CheckReport::of(&figures), start, end);
        }
    }

    /// For a caller that has a window of its own.
    pub fn note(&mut self, report: CheckReport, start: SampleTime, end: SampleTime) {
        let (span_start, _) = *self.span.get_or_insert((start, end));
        self.span = Some((span_start, end));
        self.evaluated.extend(RULES.iter().map(|rule| rule.id).filter(|id| !report.has_skipped(id)));
        for finding in report.findings {
            let key = (finding.rule.id, finding.workload.clone());
            let was_there = start == span_start;
            let new =
                || Episode { finding: finding.clone(), start, first_seen: end, end, was_there, is_ongoing: false };
            let episode = self.open.entry(key).or_insert_with(new);
            episode.end = end;
            if finding.evidence.level < episode.finding.evidence.level {
                episode.finding = finding;
            }
        }
        // A finding that returns within about one window continues its episode.
        let ended = self.open.extract_if(|_, episode| episode.end.at_ns < start.at_ns).map(|(_, episode)| episode);
        self.closed.extend(ended.filter(|episode| episode.seconds() >= MIN_SECONDS));
        self.closed.truncate(MAX_EPISODES);
    }

    pub fn has_evaluated(&self, rule: &str) -> bool {
        self.evaluated.contains(rule)
    }

    /// The seconds for which the rules were evaluated.
    pub fn seconds(&self) -> f64 {
        self.span.map_or(0.0, |(start, end)| end.seconds_since(start))
    }

    /// By start, and then warnings first.
    pub fn episodes(&self) -> Vec<Episode> {
        let end = self.span.map(|(_, end)| end);
        let open =
            self.open.values().map(|episode| Episode { is_ongoing: Some(episode.end) == end, ..episode.clone() });
        let open = open.filter(|episode| episode.seconds() >= MIN_SECONDS || !episode.came_or_went());
        let mut episodes = Vec::from_iter(self.closed.iter().cloned().chain(open));
        episodes.sort_by_cached_key(|it| (it.start.at_ns, it.finding.evidence.level, it.finding.label()));
        episodes
    }
}
