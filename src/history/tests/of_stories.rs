//! The story of a span, before and after thinning.

use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;

use super::model_host::{LIMITS, ModelHost, second_of};
use crate::feed::{RuleWindow, steps_of};
use crate::findings::{CheckReport, RuleChoice};
use crate::history::StoryBuilder;
use crate::history::limit_changes::limit_changes;
use crate::report::json;
use crate::sample::{CpuQuota, OwnChange, Sample, WorkloadSet};

/// Each event up to a time, with its second.
fn story(host: &ModelHost, until: i64) -> Vec<String> {
    let (mut history, mut window, mut story) = (host.history(), RuleWindow::default(), StoryBuilder::default());
    let choice = RuleChoice { only: vec!["cgroup-throttled"], ..RuleChoice::default() };
    for step in steps_of(&history, &history.last_up_to(u32::MAX, usize::MAX)) {
        let sample = history.read(step).unwrap();
        story.add_sample(&sample);
        if let Some((figures, times)) = window.add(sample) {
            story.add_window(&figures, times, CheckReport::of_chosen(&figures, &choice));
        }
    }
    let events = story.finish().events.into_iter().filter(|event| second_of(event.at.time) <= until);
    let first_words = |text: String| text.split(':').next().unwrap_or_default().to_owned();
    events
        .map(|it| format!("{} {} {}", second_of(it.at.time), it.word(), first_words(it.sentence(&TimeZone::UTC))))
        .collect()
}

#[test]
fn a_story_has_every_kind_of_event_in_order_and_survives_thinning() {
    let mut host = ModelHost::new(LIMITS);
    let steps: [fn(&mut ModelHost); 11] = [
        |host| host.set_load("backup", Some(2.0)),
        |host| host.is_throttled = true,
        |host| host.set_load("backup", None),
        |host| host.is_throttled = false,
        |host| {
            host.changes.push(OwnChange {
                id: "c7".into(),
                label: "tune".into(),
                time: host.time + Duration::from_secs(4),
                ..OwnChange::default()
            })
        },
        |host| host.thp = "never",
        |host| host.set_load("db", Some(3.5)),
        |host| host.set_load("db", Some(0.1)),
        |host| host.step_clock(-30),
        |host| host.suspend(30),
        |host| host.reboot(1000),
    ];
    host.record(200, 10);
    for step in steps {
        step(&mut host);
        host.record(200, 10);
    }
    let expected = [
        "210 started backup.service started, and used 2.0 CPUs.",
        "410 came cgroup-throttled",
        "610 ended backup.service ended, after using 2.0 CPUs.",
        "800 gone cgroup-throttled (db.service), after 7 min.",
        "1004 change c7 of epyctop (tune).",
        "1210 setting thp went from always to never.",
        "1410 rose db.service went from 1.0 to 3.5 CPUs.",
        "1610 fell db.service went from 3.5 to 0.1 CPUs.",
        "1780 clock The clock was set back by 30 s.",
        "2010 gap Nothing was recorded since 2026-03-27 00",
        "3210 reboot The host was rebooted. Nothing was recorded since 2026-03-27 00",
    ];
    assert_eq!(story(&host, 3400), expected);
    host.age();
    assert_eq!(story(&host, 3400), expected);
}

#[test]
fn a_change_of_cpus_or_of_a_quota_is_told_once_for_all_that_it_reaches_and_survives_thinning() {
    let mut host = ModelHost::new(LIMITS);
    host.set_load("web", Some(0.0));
    host.record(200, 10);
    host.allowed = "1";
    host.record(200, 10);
    host.quota.quota_us = 250_000;
    host.record(200, 10);
    // Hotplug changes the masks too, and is told as a setting.
    host.set_offline("1-7,10-31");
    host.allowed = "0";
    host.record(200, 10);
    let limits = |host: &ModelHost| Vec::from_iter(story(host, 900).into_iter().filter(|it| it.contains(" limit ")));
    let expected = [
        "210 limit The CPUs of db.service and web.service went from 0-1,8-9 (all) to 1.",
        "410 limit The CPU quota of db.service went from 100% to 250%.",
    ];
    assert_eq!(limits(&host), expected);
    host.age();
    assert_eq!(limits(&host), expected);
}

#[test]
fn the_quota_of_a_slice_is_told_for_each_workload_in_it_and_a_removed_cgroup_has_not_lost_its_quota() {
    let mut host = ModelHost::new(LIMITS);
    host.set_load("web", Some(0.0));
    host.record(20, 10);
    let before = host.samples.last().unwrap();
    let changed = |change: &dyn Fn(&mut WorkloadSet)| {
        let mut after = Sample::clone(before);
        change(Arc::make_mut(after.system.workloads.as_mut().unwrap()));
        limit_changes(before, &after)
    };
    let under_slice = |quota_us| {
        let changes = changed(&|set| {
            let pids = set.named.iter().flat_map(|workload| workload.pids.clone()).collect();
            let slice = CpuQuota { path: "/system.slice".into(), quota_us, pids, ..host.quota.clone() };
            set.quotas.insert(0, Arc::new(slice));
        });
        Vec::from_iter(changes.iter().map(|it| format!("{} {} {}", it.labels.join(" "), it.before, it.after)))
    };
    assert_eq!(under_slice(50_000), ["db.service 100% 50%", "web.service none 50%"]);
    assert_eq!(under_slice(400_000), ["web.service none 400%"]);

    assert_eq!(changed(&|set| set.quotas.clear()).len(), 1);
    let remove = |set: &mut WorkloadSet| {
        set.quotas.clear();
        Arc::make_mut(&mut set.named[0]).usage = None;
    };
    assert_eq!(changed(&remove), []);
}

#[test]
fn the_json_has_a_change_of_limits_under_each_workload() {
    let mut host = ModelHost::new(LIMITS);
    host.set_load("web", Some(0.0));
    host.record(20, 10);
    host.allowed = "1";
    host.record(20, 10);
    let mut story = StoryBuilder::default();
    host.samples.iter().for_each(|sample| story.add_sample(sample));
    let text = json::check(&CheckReport::default(), Some(&story.finish()), None, None).unwrap();
    let check: serde_json::Value = serde_json::from_str(&text).unwrap();
    let workloads = check["story"]["events"].as_array().unwrap().iter().map(|event| &event["workload"]);
    assert_eq!(Vec::from_iter(workloads), ["db.service", "web.service"]);
}

#[test]
fn a_warning_that_keeps_returning_is_told_once() {
    let mut host = ModelHost::new(LIMITS);
    host.record(100, 10);
    for is_throttled in [true, false].repeat(20) {
        host.is_throttled = is_throttled;
        host.record(50, 10);
    }
    assert_eq!(
        story(&host, 9999),
        ["110 came cgroup-throttled", "2050 gone cgroup-throttled (db.service), after 32 min."]
    );
}

#[test]
fn a_short_warning_is_a_step_of_its_own_among_many_that_return() {
    let mut host = ModelHost::new(LIMITS);
    host.record(100, 10);
    for is_throttled in [true, false].repeat(800) {
        host.is_throttled = is_throttled;
        host.tick(10);
    }
    host.record(3720, 120);
    host.is_throttled = true;
    host.tick(10);
    host.is_throttled = false;
    host.record(100, 10);
    let history = host.history();
    let steps = steps_of(&history, &history.last_up_to(u32::MAX, usize::MAX));
    assert!(steps.len() < 1100 && steps.contains(&1640) && steps.contains(&1641), "{}", steps.len());
}
