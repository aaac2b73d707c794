//! `epyctop record --keep`

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::flags::SamplingFlags;
use super::output::print_message;
use super::record_events::{self, QUEUE_LENGTH, RecordEvent};
use crate::change::{ChangeWatcher, Writer};
use crate::collect::{CounterChoice, Request};
use crate::feed::IdleKernelThreadFilter;
use crate::history::{self, HistoryWriter, LimitRequest, LiveDisk, RecorderNews};
use crate::sys::clock;
use crate::text::{approximate_duration, size};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(5);
/// After a warning begins.
const FAST_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_mins(1);

/// Runs until a signal, or for so many intervals or so long.
pub fn run(
    sampling: &SamplingFlags,
    limits: LimitRequest,
    intervals: Option<u32>,
    duration: Option<Duration>,
) -> Result<()> {
    let interval = sampling.interval_or(DEFAULT_INTERVAL);
    ensure!(
        (FAST_INTERVAL..=MAX_INTERVAL).contains(&interval),
        "a history takes a sample every 1 to 60 seconds; change -i"
    );
    let asked = sampling.find_pids()?;
    let folder = history::default_folder().context("this user has no home folder; set EPYCTOP_HISTORY_DIR")?;
    let name = || format!("the history in {}", folder.display());
    let (sender, events) = mpsc::sync_channel(QUEUE_LENGTH);
    record_events::watch_signals(sender.clone())?;
    let writer = HistoryWriter::open(&folder, limits, interval, Box::new(LiveDisk)).with_context(name)?;
    let mut writer = writer.with_details(asked.clone(), sampling.commands);
    clock::continue_from(writer.start_ns());

    let mut collector = sampling.open_collector(CounterChoice::Basic)?;
    collector.request = Request { focus: asked.clone(), ..Request::of_rules() }.with_commands(sampling.commands);
    let live = record_events::start_sampling(collector, interval, sender)?;
    let keep = approximate_duration(writer.limits().keep());
    let max_size = size(writer.limits().max_bytes);
    print_message(&format!("keeping {keep} of history, within {max_size}, in {}", folder.display()));

    let mut filter = IdleKernelThreadFilter::default();
    let mut changes = ChangeWatcher::start(&Writer::live(true));
    let (started, mut samples) = (Instant::now(), 0);
    while intervals.is_none_or(|intervals| samples <= intervals) && duration.is_none_or(|it| started.elapsed() < it) {
        let is_fast = writer.wants_fast_samples() && interval >= 2 * FAST_INTERVAL;
        let sample = match events.recv_timeout(if is_fast { FAST_INTERVAL } else { Duration::MAX }) {
            Ok(RecordEvent::Sampled(sample)) => sample,
            Err(RecvTimeoutError::Timeout) => {
                live.sample_now(Instant::now());
                continue;
            }
            Ok(RecordEvent::Signal(_) | RecordEvent::CommandEnded) | Err(RecvTimeoutError::Disconnected) => break,
        };
        samples += 1;
        match writer.add(filter.apply(&sample, &asked), changes.news()) {
            Some(RecorderNews::Paused(error)) => {
                print_message(&format!("the history pauses, and goes on when it can: {error}"))
            }
            Some(RecorderNews::Resumed) => print_message("the history goes on"),
            Some(RecorderNews::CannotThin(error)) => {
                print_message(&format!("old samples are not thinned for now: {error}"))
            }
            None => {}
        }
    }
    // A last file that cannot be closed has lost nothing.
    let _ = writer.finish();
    Ok(())
}
