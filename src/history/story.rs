//! What happened in a span of samples, in order of time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::limit_changes::{LimitChange, limit_changes};
use super::load_changes::{LoadChange, LoadChangeKind, LoadTracker, START_UP_NS};
use crate::compare::{SettingDifference, changed_settings};
use crate::feed::{Episode, EpisodeLog, SampleTime};
use crate::findings::{CheckReport, Finding, Severity};
use crate::model::{Figures, WorkloadKey};
use crate::sample::{OwnChange, Sample};
use crate::text::Text;

/// A finding that returns within this time is told once.
const RETURN_SECONDS: f64 = 600.0;
/// NTP slews the clock by at most 0.05%.
const MIN_CLOCK_STEP_SECONDS: f64 = 2.0;
const MAX_SLEW: f64 = 0.001;
/// Past twice this many changes of load, the smallest are left out.
const MAX_LOAD_CHANGES: usize = 5000;

pub struct Story {
    pub host: Option<Text>,
    pub start: SampleTime,
    pub end: SampleTime,
    pub events: Vec<Event>,
    /// The middle of the longest warning that came or went.
    pub worst_time: Option<Timestamp>,
}

pub struct Event {
    /// The first sample that shows it, or for a finding that went, the last. A change has its own time.
    pub at: SampleTime,
    pub kind: EventKind,
}

pub enum EventKind {
    /// Nothing was recorded since this sample.
    Gap {
        since: SampleTime,
        has_rebooted: bool,
    },
    ClockStep {
        seconds: f64,
    },
    Change(OwnChange),
    Setting(SettingDifference),
    Limit(LimitChange),
    Load(LoadChange),
    /// From then on it may have come and gone, with short pauses.
    Came {
        finding: Box<Finding>,
        has_returned: bool,
    },
    /// It held for so long, unless it was there from the start.
    Went {
        finding: Box<Finding>,
        seconds: Option<f64>,
    },
}

#[derive(Default)]
pub struct StoryBuilder {
    start: SampleTime,
    last: Option<Arc<Sample>>,
    events: Vec<Event>,
    findings: EpisodeLog,
    loads: LoadTracker,
    load_changes: Vec<(SampleTime, LoadChange)>,
}

impl StoryBuilder {
    pub fn add_sample(&mut self, sample: &Arc<Sample>) {
        let at = SampleTime::of(sample);
        let Some(last) = self.last.replace(Arc::clone(sample)) else {
            self.start = at;
            return;
        };
        let (since, mut kinds) = (SampleTime::of(&last), Vec::new());
        if last.run != sample.run {
            kinds.push(EventKind::Gap { since, has_rebooted: last.run.is_of_another_boot(sample.run) });
        } else if let Some((from, to)) = since.time.zip(at.time) {
            let elapsed = at.seconds_since(since);
            let seconds = to.duration_since(from).as_secs_f64() - elapsed;
            if seconds.abs() > MIN_CLOCK_STEP_SECONDS + elapsed * MAX_SLEW {
                kinds.push(EventKind::ClockStep { seconds });
            }
        }
        for change in sample.system.changes.iter().flat_map(|all| all.iter()) {
            // It has a time of its own, which lies within the interval unless there was a gap.
            let lag = at.time.and_then(|time| Duration::try_from(time.duration_since(change.time)).ok());
            let lag = lag.unwrap_or_default().min(Duration::from_nanos(at.at_ns.saturating_sub(since.at_ns)));
            let time = at.time.and_then(|time| time.checked_sub(lag).ok());
            let at = SampleTime { at_ns: at.at_ns - lag.as_nanos() as u64, time, ..at };
            self.events.push(Event { at, kind: EventKind::Change(change.clone()) });
        }
        kinds.extend(changed_settings(&last, sample).into_iter().map(EventKind::Setting));
        kinds.extend(limit_changes(&last, sample).into_iter().map(EventKind::Limit));
        self.events.extend(kinds.into_iter().map(|kind| Event { at, kind }));
    }

    /// Adds what the rules have found in the window that ends in the last sample.
    pub fn add_window(&mut self, figures: &Figures, [start, end]: [SampleTime; 2], report: CheckReport) {
        self.findings.note(report, start, end);
        // The first interval of a rise shows only a part of it.
        let is_recent = |(at, _): &&mut (SampleTime, LoadChange)| end.at_ns.saturating_sub(at.at_ns) <= START_UP_NS;
        let mut rising: HashMap<WorkloadKey, &mut LoadChange> = HashMap::new();
        let mut recent = Vec::from_iter(self.load_changes.iter_mut().rev().take_while(is_recent));
        while let Some((_, change)) = recent.pop() {
            match change.kind {
                LoadChangeKind::Started | LoadChangeKind::Rose => rising.insert(change.key.clone(), change),
                LoadChangeKind::Fell | LoadChangeKind::Ended => rising.remove(&change.key),
            };
        }
        for workload in figures.workloads() {
            if let Some(change) = rising.get_mut(workload.key()) {
                change.to = change.to.max(workload.cpu_pct().unwrap_or(0.0) / 100.0);
            }
        }
        let mut changes = self.loads.add(figures);
        changes.retain(|change| change.kind != LoadChangeKind::Rose || !rising.contains_key(&change.key));
        for change in changes {
            // The interval before a workload's end shows it with only a part of its load.
            let is_its_end = |(at, earlier): &(SampleTime, LoadChange)| {
                (earlier.kind, change.kind, &earlier.key) == (LoadChangeKind::Fell, LoadChangeKind::Ended, &change.key)
                    && *at == start
            };
            let fall = self.load_changes.iter().rposition(is_its_end).map(|index| self.load_changes.remove(index));
            self.load_changes
                .push((end, LoadChange { from: fall.map_or(change.from, |(_, fall)| fall.from), ..change }));
        }
        if self.load_changes.len() > 2 * MAX_LOAD_CHANGES {
            self.load_changes.sort_by(|(_, a), (_, b)| b.cpus().total_cmp(&a.cpus()));
            self.load_changes.truncate(MAX_LOAD_CHANGES);
            self.load_changes.sort_by_key(|(at, _)| at.at_ns);
        }
    }

    pub fn finish(self) -> Story {
        let (mut events, episodes) = (self.events, self.findings.episodes());
        events.extend(self.load_changes.into_iter().map(|(at, change)| Event { at, kind: EventKind::Load(change) }));
        let is_warning = |it: &&Episode| it.came_or_went() && it.finding.evidence.level == Severity::Warn;
        let worst = episodes.iter().filter(is_warning).max_by(|a, b| a.seconds().total_cmp(&b.seconds()));
        let worst_time = worst.and_then(|worst| {
            let (from, to) = worst.first_seen.time.zip(worst.end.time)?;
            from.checked_add(to.duration_since(from) / 2).ok()
        });
        for (episode, has_returned) in join_returns(episodes) {
            if !episode.was_there || has_returned {
                let kind = EventKind::Came { finding: episode.finding.clone().into(), has_returned };
                events.push(Event { at: episode.first_seen, kind });
            }
            if !episode.is_ongoing {
                let seconds = (!episode.was_there).then(|| episode.seconds());
                events.push(Event {
                    at: episode.end,
                    kind: EventKind::Went { finding: episode.finding.into(), seconds },
                });
            }
        }
        // Among those of one sample, the likely causes come before the findings.
        events.sort_by_key(|event| event.at.at_ns);
        let (host, end) = self.last.map(|last| (last.host.name.clone(), SampleTime::of(&last))).unwrap_or_default();
        Story { host, start: self.start, end, events, worst_time }
    }
}

/// Joins the episodes of a finding that are only a short pause apart, and tells where it has. They are in order
/// of start.
fn join_returns(episodes: Vec<Episode>) -> Vec<(Episode, bool)> {
    let mut joined = Vec::<(Episode, bool)>::new();
    let mut latest = HashMap::new();
    for episode in episodes {
        let index = latest.entry((episode.finding.rule.id, episode.finding.workload.clone())).or_insert(joined.len());
        match joined.get_mut(*index) {
            Some((earlier, has_returned)) if episode.start.seconds_since(earlier.end) <= RETURN_SECONDS => {
                // A gap interrupts a finding that has not gone.
                *has_returned |= episode.start.run == earlier.end.run;
                (earlier.end, earlier.is_ongoing) = (episode.end, episode.is_ongoing);
                if episode.finding.evidence.level < earlier.finding.evidence.level {
                    earlier.finding = episode.finding;
                }
            }
            _ => {
                *index = joined.len();
                joined.push((episode, false));
            }
        }
    }
    joined
}
