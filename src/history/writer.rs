//! Adds samples to the history: it divides them into runs, minutes and files, and pauses while it cannot write.

use std::collections::BTreeSet;
use std::mem;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;

use super::disk::Disk;
use super::error::HistoryError;
use super::folder::HistoryFolder;
use super::limits::{LimitRequest, Limits};
use super::marker::Marker;
use crate::feed::Recorder;
use crate::ids::Pid;
use crate::model::PeakDemands;
use crate::record::{Marks, Recording, RecordingOptions};
use crate::sample::{OwnChange, Run, Sample};

/// A little less than a minute and an hour, as samples are not exactly on time.
const MINUTE_NS: u64 = 59_500_000_000;
const FILE_NS: u64 = 3_570_000_000_000;
/// A file is closed early at this part of the size limit, since whole files are deleted.
const MIN_FILES: u64 = 16;
/// A sample that is this much too late follows a gap: the recorder was stopped, or the machine stood still.
const MAX_DELAY: Duration = Duration::from_mins(1);
const THINNING_RETRY_NS: u64 = 600_000_000_000;
const MAX_WAITING_CHANGES: usize = 1000;

/// What the recorder has to tell the operator.
#[derive(Debug)]
pub enum RecorderNews {
    Paused(HistoryError),
    Resumed,
    CannotThin(HistoryError),
}

pub struct HistoryWriter {
    folder: HistoryFolder,
    interval: Duration,
    asked: BTreeSet<Pid>,
    keeps_commands: bool,
    /// None before the first sample, and after one that could not be written.
    run: Option<ActiveRun>,
    /// That of the last sample in the history.
    stored_run: Option<Run>,
    waiting_changes: Vec<OwnChange>,
    is_paused: bool,
    /// When thinning has last failed, unless it has worked since.
    thinning_failed_ns: Option<u64>,
}

struct ActiveRun {
    /// As the collector tells it, and as the history numbers it.
    source: Run,
    number: u32,
    last_ns: u64,
    recorder: Recorder,
    marker: Marker,
    minute: PeakPeriod,
    file: PeakPeriod,
}

#[derive(Clone)]
struct PeakPeriod {
    since_ns: u64,
    peaks: PeakDemands,
}

impl PeakPeriod {
    fn since(since_ns: u64) -> Self {
        Self { since_ns, peaks: PeakDemands::default() }
    }
}

impl HistoryWriter {
    /// Locks the folder, which it creates if need be.
    pub fn open(
        path: &Path,
        limits: LimitRequest,
        interval: Duration,
        disk: Box<dyn Disk>,
    ) -> Result<Self, HistoryError> {
        let folder = HistoryFolder::open(path, limits, disk)?;
        let last = Recording::open_folder(folder.path()).ok().and_then(|mut history| history.read_near(u32::MAX));
        Ok(Self {
            folder,
            interval,
            asked: BTreeSet::new(),
            keeps_commands: false,
            run: None,
            stored_run: last.map(|(_, sample)| sample.run),
            waiting_changes: Vec::new(),
            is_paused: false,
            thinning_failed_ns: None,
        })
    }

    /// The processes of `--pid`, and whether to keep command lines.
    pub fn with_details(self, asked: BTreeSet<Pid>, keeps_commands: bool) -> Self {
        Self { asked, keeps_commands, ..self }
    }

    pub fn limits(&self) -> Limits {
        self.folder.limits
    }

    /// The monotonic time from which the samples must go on.
    pub fn start_ns(&self) -> u64 {
        self.folder.end_ms().saturating_add(1).saturating_mul(1_000_000)
    }

    pub fn wants_fast_samples(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.marker.wants_fast_samples())
    }

    /// `changes` are those that epyctop has made since the sample before.
    pub fn add(&mut self, sample: Arc<Sample>, changes: Vec<OwnChange>) -> Option<RecorderNews> {
        self.waiting_changes.extend(changes);
        self.waiting_changes.truncate(MAX_WAITING_CHANGES);
        let at_ns = sample.at_ns;
        let written = self.write(sample).and_then(|()| self.folder.expire());
        match (mem::replace(&mut self.is_paused, written.is_err()), written) {
            (false, Ok(())) => self.thin(at_ns),
            (false, Err(error)) => Some(RecorderNews::Paused(error)),
            (true, Ok(())) => Some(RecorderNews::Resumed),
            (true, Err(_)) => None,
        }
    }

    pub fn finish(mut self) -> Result<(), HistoryError> {
        self.folder.close()
    }

    fn thin(&mut self, now_ns: u64) -> Option<RecorderNews> {
        if self.thinning_failed_ns.is_some_and(|failed_ns| now_ns - failed_ns < THINNING_RETRY_NS) {
            return None;
        }
        let error = self.folder.thin().err();
        let has_failed_before = mem::replace(&mut self.thinning_failed_ns, error.as_ref().map(|_| now_ns)).is_some();
        // Where the size limit leaves no room for a copy, the oldest file is about to go anyway.
        error.filter(|error| !has_failed_before && !matches!(error, HistoryError::NoRoom)).map(RecorderNews::CannotThin)
    }

    fn write(&mut self, mut sample: Arc<Sample>) -> Result<(), HistoryError> {
        let longest_ns = (self.interval + MAX_DELAY).as_nanos() as u64;
        let continues = |run: &ActiveRun| run.source == sample.run && sample.at_ns - run.last_ns <= longest_ns;
        let ongoing = self.run.take().filter(|run| continues(run) && !self.folder.has_lost_current());
        let mut run = ongoing.unwrap_or_else(|| self.start_run(&sample));
        let at_ns = sample.at_ns;
        let stored_run = Run { number: run.number, ..run.source };
        Arc::make_mut(&mut sample).run = stored_run;

        let (mut marks, figures) = run.marker.add(&sample);
        if let Some(figures) = figures {
            [&mut run.minute, &mut run.file].into_iter().for_each(|period| period.peaks.add(&figures));
        }
        marks |= self.stored_run.map_or(Marks::empty(), |last| Marks::between(last, stored_run));
        marks.set(Marks::CHANGE, !self.waiting_changes.is_empty());
        let is_full = self.folder.current_bytes() >= self.folder.limits.max_bytes / MIN_FILES;
        marks.set(Marks::MINUTE, is_full || at_ns - run.minute.since_ns >= MINUTE_NS);
        let ends_file = is_full || (marks.contains(Marks::MINUTE) && at_ns - run.file.since_ns >= FILE_NS);

        if marks.contains(Marks::CHANGE) {
            Arc::make_mut(&mut sample).system.changes = Some(Arc::new(self.waiting_changes.clone()));
        }
        if marks.contains(Marks::MINUTE) {
            // The peaks of the whole file spare a reader its other samples.
            let periods = ends_file.then_some(&mut run.file).into_iter().chain([&mut run.minute]);
            let ended = periods.map(|period| mem::replace(period, PeakPeriod::since(at_ns)));
            let stored = ended.map(|PeakPeriod { since_ns, peaks }| peaks.to_stored(since_ns));
            Arc::make_mut(&mut sample).system.peaks = Some(Arc::new(stored.collect()));
        }
        let time = sample.time.unwrap_or_default();
        self.folder.append(&run.recorder.record(sample)?.frame.with_marks(marks), time)?;
        self.waiting_changes.clear();
        self.stored_run = Some(stored_run);
        if ends_file {
            self.folder.close()?;
            run.recorder.start_file(self.options());
        }
        self.run = Some(ActiveRun { last_ns: at_ns, ..run });
        Ok(())
    }

    fn start_run(&mut self, first: &Sample) -> ActiveRun {
        // A file that cannot be closed has lost nothing.
        let _ = self.folder.close();
        let number = self.folder.next_sequence;
        ActiveRun {
            source: first.run,
            number,
            last_ns: first.at_ns,
            recorder: Recorder::new(self.options(), false).with_commands(self.keeps_commands).starting_at(number),
            marker: Marker::default(),
            minute: PeakPeriod::since(first.at_ns),
            file: PeakPeriod::since(first.at_ns),
        }
    }

    fn options(&self) -> RecordingOptions {
        let zone_name = TimeZone::system().iana_name().map(From::from);
        RecordingOptions { zone_name, is_history: true, ..RecordingOptions::here(self.asked.clone()) }
    }
}
