//! The JSON of the story of a span.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

use crate::history::{Event, EventKind, Story};

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct StoryFields<'a> {
    start: Option<String>,
    end: Option<String>,
    events: Vec<EventFields<'a>>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct EventFields<'a> {
    time: Option<String>,
    kind: &'a str,
    /// Of the rule, the setting or the change.
    id: Option<&'a str>,
    level: Option<&'a str>,
    workload: Option<&'a str>,
    message: String,
}

fn written(time: Option<Timestamp>) -> Option<String> {
    time.map(|time| format!("{time:.0}"))
}

impl<'a> StoryFields<'a> {
    pub fn of(story: &'a Story) -> Self {
        let events = story.events.iter().flat_map(EventFields::of).collect();
        Self { start: written(story.start.time), end: written(story.end.time), events }
    }
}

impl<'a> EventFields<'a> {
    /// A limit that changed for several workloads gives an event for each, so that a filter by workload finds it.
    fn of(event: &'a Event) -> Vec<Self> {
        let with = |id, workload| Self::with(event, id, workload);
        match &event.kind {
            EventKind::Gap { .. } | EventKind::ClockStep { .. } => vec![with(None, None)],
            EventKind::Change(change) => vec![with(Some(&change.id), None)],
            EventKind::Setting(setting) => vec![with(Some(&setting.name), None)],
            EventKind::Limit(change) => change.labels.iter().map(|label| with(None, Some(label))).collect(),
            EventKind::Load(change) => vec![with(None, Some(&change.label))],
            EventKind::Came { finding, .. } | EventKind::Went { finding, .. } => {
                vec![with(Some(finding.rule.id), finding.workload.as_deref())]
            }
        }
    }

    fn with(event: &'a Event, id: Option<&'a str>, workload: Option<&'a str>) -> Self {
        Self {
            time: written(event.at.time),
            kind: event.word(),
            id,
            level: event.finding().map(|finding| finding.evidence.level.name()),
            workload,
            message: event.sentence(&TimeZone::UTC),
        }
    }
}
