//! The story of a span, as `check --since` prints it.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::document::Block;
use super::{findings, plain};
use crate::feed::SampleTime;
use crate::findings::{Finding, Severity};
use crate::history::{Event, EventKind, LoadChangeKind, Story};
use crate::text::{approximate_duration, count, listed, or_absent};

const MAX_EVENTS: usize = 60;
const MAX_NAMED: usize = 3;
/// A change of load this near to the start of a warning may be its cause.
const CAUSE_SECONDS: f64 = 120.0;
const DATE_AND_TIME: &str = "%Y-%m-%d %H:%M:%S";

fn duration(seconds: f64) -> String {
    approximate_duration(Duration::try_from_secs_f64(seconds.abs()).unwrap_or_default())
}

fn local(time: Option<Timestamp>, zone: &TimeZone, format: &str) -> String {
    or_absent(time.map(|time| time.to_zoned_datetime(zone.clone()).strftime(format)))
}

impl Event {
    /// One word, which JSON has too.
    pub fn word(&self) -> &'static str {
        match &self.kind {
            EventKind::Gap { has_rebooted: true, .. } => "reboot",
            EventKind::Gap { .. } => "gap",
            EventKind::ClockStep { .. } => "clock",
            EventKind::Change(change) if change.is_undone => "undone",
            EventKind::Change(_) => "change",
            EventKind::Setting(_) => "setting",
            EventKind::Limit(_) => "limit",
            EventKind::Load(change) => match change.kind {
                LoadChangeKind::Started => "started",
                LoadChangeKind::Rose => "rose",
                LoadChangeKind::Fell => "fell",
                LoadChangeKind::Ended => "ended",
            },
            EventKind::Came { .. } => "came",
            EventKind::Went { .. } => "gone",
        }
    }

    pub fn finding(&self) -> Option<&Finding> {
        match &self.kind {
            EventKind::Came { finding, .. } | EventKind::Went { finding, .. } => Some(finding),
            _ => None,
        }
    }

    pub fn sentence(&self, zone: &TimeZone) -> String {
        match &self.kind {
            EventKind::Gap { since, has_rebooted } => {
                let since = local(since.time, zone, DATE_AND_TIME);
                let start = if *has_rebooted { "The host was rebooted. Nothing" } else { "Nothing" };
                format!("{start} was recorded since {since}.")
            }
            EventKind::ClockStep { seconds } => {
                format!(
                    "The clock was set {} by {}.",
                    if *seconds < 0.0 { "back" } else { "ahead" },
                    duration(*seconds)
                )
            }
            EventKind::Change(change) => {
                let (id, label) = (&change.id, &change.label);
                let summary = change.summary.as_ref().map(|summary| format!(": {summary}")).unwrap_or_default();
                let outcome = if change.is_undone { " was undone or forgotten" } else { &summary };
                format!("{id} of epyctop ({label}){outcome}.")
            }
            EventKind::Setting(setting) => {
                format!("{} went from {} to {}.", setting.name, setting.before, setting.after)
            }
            EventKind::Limit(change) => {
                let (limit, labels) = (change.limit, listed(&change.labels, MAX_NAMED));
                format!("The {limit} of {labels} went from {} to {}.", change.before, change.after)
            }
            EventKind::Load(change) => {
                let (label, from, to) = (&change.label, change.from, change.to);
                match change.kind {
                    LoadChangeKind::Started => format!("{label} started, and used {to:.1} CPUs."),
                    // A small load is not followed.
                    LoadChangeKind::Rose if from == 0.0 => format!("{label} went up to {to:.1} CPUs."),
                    LoadChangeKind::Rose | LoadChangeKind::Fell => {
                        format!("{label} went from {from:.1} to {to:.1} CPUs.")
                    }
                    LoadChangeKind::Ended => format!("{label} ended, after using {from:.1} CPUs."),
                }
            }
            EventKind::Came { finding, has_returned: false } => findings::statement(finding),
            EventKind::Came { finding, .. } => {
                format!("{} It came and went from here on.", findings::statement(finding))
            }
            EventKind::Went { finding, seconds: Some(seconds) } => {
                format!("{}, after {}.", finding.label(), duration(*seconds))
            }
            EventKind::Went { finding, seconds: None } => {
                format!("{} It was there from the start.", findings::statement(finding))
            }
        }
    }
}

/// `command` is how epyctop is called on the same recording.
pub fn story_text(story: &Story, zone: &TimeZone, command: &str) -> String {
    let [from, to] = [story.start, story.end].map(|end| local(end.time, zone, DATE_AND_TIME));
    let host = story.host.as_ref().map(|name| format!(" on {name}")).unwrap_or_default();
    let mut blocks = vec![Block::Title(format!("What happened{host} from {from} to {to}"))];
    let events = most_notable(&story.events);
    let day = |event: &Event| local(event.at.time, zone, "%A %F, UTC%:z").replace("+00:00", "");
    for events in events.chunk_by(|a, b| day(a) == day(b)) {
        let line = |event: &&Event| {
            let word = match (&event.kind, event.finding()) {
                (EventKind::Came { .. }, Some(finding)) => finding.evidence.level.name(),
                _ => event.word(),
            };
            (format!("{}  {word}", local(event.at.time, zone, "%H:%M:%S")), event.sentence(zone))
        };
        blocks.extend([Block::Heading(day(events[0])), Block::Entries(events.iter().map(line).collect())]);
    }
    match story.events.len() - events.len() {
        0 if events.is_empty() => blocks.push(Block::Note("No finding came or went, and nothing else changed.".into())),
        0 => {}
        more => {
            let more = count(more, "lesser event");
            blocks.push(Block::Note(format!("And {more}; a shorter span or --format json lists all.")));
        }
    }
    if story.worst_time.is_some() {
        let time = local(story.worst_time, zone, DATE_AND_TIME);
        blocks.push(Block::Lines(vec!["To look at the longest warning:".into(), format!("{command} --at '{time}'")]));
    }
    plain::render(&blocks)
}

/// In order of time.
fn most_notable(events: &[Event]) -> Vec<&Event> {
    let is_warning = |event: &Event| event.finding().is_some_and(|finding| finding.evidence.level == Severity::Warn);
    let starts = events.iter().filter(|event| is_warning(event) && matches!(event.kind, EventKind::Came { .. }));
    let starts = Vec::from_iter(starts.map(|event| event.at));
    let precedes_warning = |at: SampleTime| {
        let next = starts.get(starts.partition_point(|start| start.at_ns < at.at_ns));
        next.is_some_and(|start| start.seconds_since(at) <= CAUSE_SECONDS)
    };
    // The class of an event, and within that its weight.
    let importance = |event: &Event| match &event.kind {
        EventKind::Gap { has_rebooted: true, .. } => (5, 0.0),
        EventKind::Came { .. } | EventKind::Went { .. } if is_warning(event) => (4, 0.0),
        EventKind::Limit(_) if precedes_warning(event.at) => (3, f64::MAX),
        EventKind::Load(change) if precedes_warning(event.at) => (3, change.cpus()),
        EventKind::Gap { .. } | EventKind::ClockStep { .. } | EventKind::Change(_) | EventKind::Setting(_) => (2, 0.0),
        EventKind::Limit(_) => (1, 1.0),
        EventKind::Load(change) => (1, change.cpus()),
        EventKind::Came { .. } | EventKind::Went { .. } => (0, 0.0),
    };
    let mut ranked = Vec::from_iter(events.iter().map(importance).enumerate());
    // Among equals, the later ones are kept.
    ranked.sort_by(|(_, a), (_, b)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    let mut kept = Vec::from_iter(ranked.iter().rev().take(MAX_EVENTS).map(|&(index, _)| index));
    kept.sort_unstable();
    kept.into_iter().map(|index| &events[index]).collect()
}
