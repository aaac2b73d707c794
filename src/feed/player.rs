//! Decides which moment is on the screen: the newest, one that was stepped back to, or one of a replay.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::episodes::Episode;
use super::findings_tracker::{Findings, FindingsTracker};
use super::locate::{TimeError, TimeFinder};
use super::timeline::{MarkKind, Timeline, TimelineKind, TimelineMark, VisibleSpan, ZOOMS};
use super::{RecordedSample, ReplayTime};
use crate::findings::CheckReport;
use crate::model::{CpuLoads, Figures, LoadHistory};
use crate::record::{Frame, MAX_IN_MEMORY, Recording, ScanLog};
use crate::sample::{Redactor, Sample};

const RECENT_SPAN: Duration = Duration::from_mins(10);
/// Ten minutes of 768 CPUs take about 17 MiB at one sample a second.
const RECENT_BYTES: usize = 32 << 20;
const SPEEDS: [f64; 9] = [0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 64.0, 256.0];
const NORMAL_SPEED: usize = 2;
/// At high speed, samples are skipped rather than drawn faster than this.
const MIN_FRAME: Duration = Duration::from_millis(100);
/// Only after this do the rules see nothing but the new state. A history has longer intervals.
const PAST_A_MARK: Duration = Duration::from_millis(3500);
const PAST_A_MARK_IN_HISTORY: Duration = Duration::from_millis(9500);
/// A history opens with this much on its timeline.
const HISTORY_ZOOM: Duration = Duration::from_hours(24);
/// How many presses of a key cross the timeline.
const PANS: u32 = 24;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Seek {
    /// Pauses or resumes.
    Toggle,
    /// Live, goes back to the present.
    Resume,
    /// By this many samples.
    Step(isize),
    /// By this many fixed parts of the timeline.
    Pan(i32),
    To(ReplayTime),
    Start,
    /// Live, this is the present.
    End,
    /// To a fraction of the timeline.
    Along(f64),
    /// To the next mark of the timeline, or with `false` to the previous one.
    ToMark(bool),
    Faster,
    Slower,
    ZoomIn,
    ZoomOut,
}

#[derive(Debug, thiserror::Error)]
pub enum SeekError {
    #[error(transparent)]
    Time(#[from] TimeError),
    #[error("only a replay has a speed")]
    NoSpeed,
    #[error("The timeline marks nothing {0} this point")]
    NoMark(&'static str),
    #[error("The live view keeps ten minutes; epyctop record --keep 30d keeps a history")]
    NoHistory,
}

pub struct DisplayData {
    pub figures: Figures,
    pub trend: LoadHistory,
    pub findings: Findings,
    /// None while the screen follows the present.
    pub timeline: Option<Timeline>,
}

pub struct Player {
    recording: Recording,
    is_replay: bool,
    zone: TimeZone,
    /// The sample on the screen, its number, and the one before it.
    shown: Arc<Sample>,
    sequence: u32,
    before: Option<Arc<Sample>>,
    /// While running: since when, and from which time of the recording.
    running: Option<(Instant, u64)>,
    speed: usize,
    loads: BTreeMap<u32, Arc<CpuLoads>>,
    tracker: FindingsTracker,
    /// Every sample passes it when it is read, because a rate needs the same names in both its samples.
    redactor: Option<Redactor>,
    /// By time.
    marks: Vec<TimelineMark>,
    /// How much the timeline shows, if not everything.
    zoom: Option<Duration>,
    /// While a pipe still brings samples: since when it has been followed.
    piped_since: Option<Instant>,
}

impl Player {
    /// Shows `first` until there is something to [`Self::receive`].
    pub fn live(first: Arc<Sample>) -> Self {
        Self {
            recording: Recording::default(),
            is_replay: false,
            zone: TimeZone::system(),
            shown: first,
            sequence: 0,
            before: None,
            running: Some((Instant::now(), 0)),
            speed: NORMAL_SPEED,
            loads: BTreeMap::new(),
            tracker: FindingsTracker::default(),
            redactor: None,
            marks: Vec::new(),
            zoom: None,
            piped_since: None,
        }
    }

    /// Paused at the start. None for a recording without a readable sample.
    pub fn replay(mut recording: Recording, redact: bool) -> Option<Self> {
        let ((sequence, first), zone) = (recording.read_near(0)?, recording.zone());
        let mut redactor = redact.then(Redactor::default);
        let first = Redactor::apply(redactor.as_mut(), first);
        let mut player =
            Self { recording, is_replay: true, sequence, zone, running: None, redactor, ..Self::live(first) };
        player.go_to(0);
        if player.recording.is_history() {
            player.marks = TimelineMark::of_history(&player.recording, player.ends_ms().0);
            player.zoom = Some(HISTORY_ZOOM);
        }
        Some(player)
    }

    /// Goes to the newest sample, and from there on to each that [`Self::receive_piped`] brings.
    pub fn follow_pipe(&mut self, now: Instant) {
        self.go_to(u32::MAX);
        (self.piped_since, self.running) = (Some(now), Some((now, self.shown_ms())));
    }

    /// A file that comes over a slow link is kept whole. A pipe that stays open is kept like the live view's samples.
    pub fn receive_piped(&mut self, frame: Frame, now: Instant) {
        let follows = self.running.is_some() && self.is_at_end();
        self.recording.push(frame);
        if self.piped_since.is_some_and(|since| now.saturating_duration_since(since) > RECENT_SPAN) {
            self.recording.keep_within(RECENT_SPAN, RECENT_BYTES);
        } else {
            self.recording.keep_within(Duration::MAX, MAX_IN_MEMORY as usize);
        }
        if follows {
            self.go_to(u32::MAX);
            self.running = Some((now, self.shown_ms()));
        }
    }

    pub fn end_pipe(&mut self, log: ScanLog) {
        self.piped_since = None;
        self.recording.add_losses(log);
    }

    pub fn recording(&self) -> &Recording {
        &self.recording
    }

    pub fn zone(&self) -> &TimeZone {
        &self.zone
    }

    /// Marks the timeline where these findings came and went.
    pub fn mark(&mut self, episodes: &[Episode]) {
        self.marks = TimelineMark::of_episodes(episodes, self.ends_ms().0);
    }

    /// Adds a live sample, and returns whether the screen follows.
    pub fn receive(&mut self, recorded: RecordedSample) -> bool {
        let sequence = recorded.frame.header.sequence;
        self.recording.push(recorded.frame);
        self.recording.keep_within(RECENT_SPAN, RECENT_BYTES);
        if self.running.is_some() {
            let replaced = std::mem::replace(&mut self.shown, recorded.sample);
            if std::mem::replace(&mut self.sequence, sequence) != sequence {
                self.loads.insert(sequence, Arc::new(CpuLoads::between(&replaced, &self.shown)));
                self.before = Some(replaced);
            }
        }
        self.running.is_some()
    }

    /// Whether the live view's own samples are enough for this.
    pub(super) fn reaches(&self, seek: Seek) -> bool {
        match seek {
            Seek::Step(..0) | Seek::Pan(..0) => self.recording.up_to(self.sequence).len() > 2,
            Seek::To(ReplayTime::AfterStart(_)) | Seek::Start | Seek::ToMark(false) => false,
            Seek::To(when) => self.times().find(when).is_ok(),
            Seek::ZoomOut => self.zoom.is_some(),
            _ => true,
        }
    }

    /// Seeks in a history from the moment that the live view shows.
    pub(super) fn take_over_from(&mut self, live: &Self, seek: Seek, now: Instant) -> Result<(), SeekError> {
        let shown = live.before.as_ref().unwrap_or(&live.shown).time.unwrap_or_default();
        self.go_to(self.times().last_before(shown).unwrap_or(u32::MAX));
        if matches!(seek, Seek::Step(_) | Seek::Pan(_) | Seek::ZoomOut) {
            self.zoom = Some(RECENT_SPAN);
        }
        if seek == Seek::Step(-1) { Ok(()) } else { self.seek(seek, now) }
    }

    pub fn seek(&mut self, seek: Seek, now: Instant) -> Result<(), SeekError> {
        let runs = match seek {
            Seek::Toggle => self.running.is_none(),
            Seek::Resume => true,
            Seek::End if !self.is_replay || self.piped_since.is_some() => true,
            Seek::Step(_) | Seek::Pan(_) | Seek::ToMark(_) => false,
            _ => self.is_replay && self.running.is_some(),
        };
        let visible = self.visible();
        match seek {
            Seek::Faster | Seek::Slower if !self.is_replay => return Err(SeekError::NoSpeed),
            Seek::Faster => self.speed = (self.speed + 1).min(SPEEDS.len() - 1),
            Seek::Slower => self.speed = self.speed.saturating_sub(1),
            Seek::Toggle | Seek::Resume if runs && !self.is_replay => self.go_to(u32::MAX),
            Seek::Toggle | Seek::Resume if runs && self.is_at_end() && self.piped_since.is_none() => self.go_to(0),
            Seek::Toggle | Seek::Resume => {}
            Seek::Step(samples) => self.step(samples),
            Seek::Pan(parts) => self.pan(visible.length / PANS * parts.unsigned_abs(), parts > 0),
            Seek::ToMark(is_forward) => self.go_to(self.next_mark(is_forward)?),
            Seek::To(when) => self.go_to(self.times().find(when)?),
            Seek::Start => self.go_to(0),
            Seek::End => self.go_to(u32::MAX),
            Seek::Along(fraction) => {
                let elapsed = visible.start + visible.length.mul_f64(fraction.clamp(0.0, 1.0));
                self.go_to_ms(self.ends_ms().0 + elapsed.as_millis() as u64);
            }
            Seek::ZoomIn => self.zoom = ZOOMS.into_iter().find(|&zoom| zoom < visible.length).or(self.zoom),
            Seek::ZoomOut if !self.is_replay && self.zoom.is_none() => return Err(SeekError::NoHistory),
            Seek::ZoomOut => {
                self.zoom = ZOOMS.into_iter().rfind(|&zoom| zoom > visible.length).filter(|&zoom| zoom < self.length());
            }
        }
        self.running = runs.then(|| (now, self.shown_ms()));
        Ok(())
    }

    /// The first sample of a run is skipped, as it has no rates.
    fn step(&mut self, samples: isize) {
        let sequences = self.recording.headers().filter(|header| !header.follows_gap()).map(|header| header.sequence);
        let target = match samples.unsigned_abs() {
            count if samples < 0 => sequences.rev().filter(|&it| it < self.sequence).take(count).last(),
            count => sequences.filter(|&it| it > self.sequence).take(count).last(),
        };
        self.go_to(target.unwrap_or(self.sequence));
    }

    /// It moves by at least one sample.
    fn pan(&mut self, distance: Duration, is_forward: bool) {
        let from = self.sequence;
        let distance = distance.as_millis() as u64;
        self.go_to_ms(if is_forward { self.shown_ms() + distance } else { self.shown_ms().saturating_sub(distance) });
        if self.sequence == from {
            self.step(if is_forward { 1 } else { -1 });
        }
    }

    fn next_mark(&self, is_forward: bool) -> Result<u32, SeekError> {
        let (first, last) = self.ends_ms();
        let sample_for = |mark: &TimelineMark| {
            let delay = match mark.kind {
                MarkKind::Gap | MarkKind::Reboot => Duration::ZERO,
                _ if self.recording.is_history() => PAST_A_MARK_IN_HISTORY,
                _ => PAST_A_MARK,
            };
            let header =
                self.recording.headers_from((first + (mark.elapsed + delay).as_millis() as u64).min(last)).next()?;
            Some(self.recording.with_a_rate(header.sequence))
        };
        let samples = self.marks.iter().filter_map(sample_for);
        if is_forward {
            samples.filter(|&sequence| sequence > self.sequence).min().ok_or(SeekError::NoMark("after"))
        } else {
            samples.filter(|&sequence| sequence < self.sequence).max().ok_or(SeekError::NoMark("before"))
        }
    }

    fn times(&self) -> TimeFinder<'_> {
        let finder = TimeFinder::of(&self.recording);
        TimeFinder { zone: self.zone.clone(), is_current: finder.is_current || !self.is_replay, ..finder }
    }

    /// How long until a running replay has its next sample to show.
    pub fn next_due(&self, now: Instant) -> Option<Duration> {
        let (true, Some((since, from_ms))) = (self.is_replay, self.running) else { return None };
        if self.is_waiting_for_pipe() {
            return None;
        }
        let due = Duration::from_millis(self.next_ms().unwrap_or(from_ms).saturating_sub(from_ms))
            .min(Duration::from_hours(48));
        Some(due.div_f64(SPEEDS[self.speed]).saturating_sub(now.saturating_duration_since(since)).max(MIN_FRAME))
    }

    /// Moves a running replay on to where it should be by now, and returns whether that changed anything.
    pub fn advance(&mut self, now: Instant) -> bool {
        let (true, Some((since, from_ms))) = (self.is_replay, self.running) else { return false };
        let played_ms = now.saturating_duration_since(since).mul_f64(SPEEDS[self.speed]).as_millis() as u64;
        let target_ms = from_ms.saturating_add(played_ms);
        if self.is_waiting_for_pipe() || self.next_ms().is_some_and(|next_ms| target_ms < next_ms) {
            return false;
        }
        self.go_to_ms(target_ms);
        if self.is_at_end() && self.piped_since.is_none() {
            self.running = None;
        }
        true
    }

    pub fn display_data(&mut self) -> DisplayData {
        let findings = self.findings();
        self.display_data_with(findings)
    }

    /// Evaluating the rules takes as long as the rest, so the frame after a key may use the previous findings.
    pub fn display_data_with(&mut self, findings: Findings) -> DisplayData {
        let timeline = (!self.is_following()).then(|| self.timeline());
        DisplayData {
            figures: Figures::between(self.before.as_ref(), &self.shown),
            trend: self.trend(),
            findings,
            timeline,
        }
    }

    pub fn findings(&mut self) -> Findings {
        let Self { recording, redactor, sequence, before, shown, .. } = self;
        let figures = self.tracker.figures(recording, redactor.as_mut(), *sequence, before.as_ref(), shown);
        let check_report = CheckReport::of(&figures);
        if self.is_following() && self.shown.time.is_some() {
            self.tracker.confirm(check_report, self.sequence)
        } else {
            Findings { check_report, unconfirmed: 0 }
        }
    }

    pub(super) fn is_following(&self) -> bool {
        !self.is_replay && self.running.is_some()
    }

    pub(super) fn is_at_end(&self) -> bool {
        self.recording.with_a_rate(u32::MAX) <= self.sequence || self.next_ms().is_none()
    }

    fn is_waiting_for_pipe(&self) -> bool {
        self.piped_since.is_some() && self.is_at_end()
    }

    fn length(&self) -> Duration {
        let (first, last) = self.ends_ms();
        Duration::from_millis(last - first)
    }

    fn elapsed(&self) -> Duration {
        Duration::from_millis(self.shown_ms().saturating_sub(self.ends_ms().0))
    }

    fn visible(&self) -> VisibleSpan {
        VisibleSpan::around(self.elapsed(), self.zoom, self.length())
    }

    fn ends_ms(&self) -> (u64, u64) {
        let ends = self.recording.headers().next().zip(self.recording.headers().next_back());
        ends.map_or((0, 0), |(first, last)| (first.monotonic_ms, last.monotonic_ms))
    }

    fn shown_ms(&self) -> u64 {
        self.recording.up_to(self.sequence).next_back().map_or(0, |header| header.monotonic_ms)
    }

    fn next_ms(&self) -> Option<u64> {
        self.recording.headers().nth(self.recording.up_to(self.sequence).len()).map(|header| header.monotonic_ms)
    }

    fn go_to_ms(&mut self, monotonic_ms: u64) {
        self.go_to(self.recording.at_ms(monotonic_ms).map_or(0, |header| header.sequence));
    }

    fn go_to(&mut self, sequence: u32) {
        let Some((sequence, sample)) = self.read_near(self.recording.with_a_rate(sequence)) else { return };
        let before = sequence.checked_sub(1).and_then(|earlier| self.read_near(earlier));
        // Reading the sample before may have found a loss between the two.
        let follows_gap = self.recording.header(sequence).is_some_and(|header| header.follows_gap());
        self.before = before.filter(|&(earlier, _)| earlier < sequence && !follows_gap).map(|(_, sample)| sample);
        if let Some(before) = &self.before {
            self.loads.entry(sequence).or_insert_with(|| Arc::new(CpuLoads::between(before, &sample)));
        }
        (self.sequence, self.shown) = (sequence, sample);
    }

    /// A step has one of its two samples on the screen already. Live, those may have been amended in the recording since.
    fn read_near(&mut self, sequence: u32) -> Option<(u32, Arc<Sample>)> {
        let mut on_screen =
            self.recording.up_to(self.sequence).rev().zip([&self.shown].into_iter().chain(&self.before));
        let known = on_screen
            .find(|(header, _)| self.is_replay && header.sequence == sequence)
            .map(|(_, sample)| Arc::clone(sample));
        drop(on_screen);
        known.map(|sample| (sequence, sample)).or_else(|| {
            let (sequence, sample) = self.recording.read_near(sequence)?;
            Some((sequence, Redactor::apply(self.redactor.as_mut(), sample)))
        })
    }

    /// Decodes only the intervals that are not yet known.
    fn trend(&mut self) -> LoadHistory {
        let sequences = self.recording.last_up_to(self.sequence, LoadHistory::LENGTH + 1);
        let mut known = std::mem::take(&mut self.loads);
        let mut decoded: Option<(u32, Arc<Sample>)> = None;
        for &[earlier, later] in sequences.array_windows() {
            let load = known.remove(&later).or_else(|| {
                let reused = decoded.take().filter(|&(sequence, _)| sequence == earlier).map(|(_, sample)| sample);
                let (before, after) =
                    (reused.or_else(|| self.recording.read_counters(earlier))?, self.recording.read_counters(later)?);
                let load = CpuLoads::between(&before, &after);
                decoded = Some((later, after));
                Some(Arc::new(load))
            });
            self.loads.insert(later, load.unwrap_or_default());
        }
        LoadHistory(self.loads.values().cloned().collect())
    }

    fn timeline(&self) -> Timeline {
        let (origin_ms, visible) = (self.ends_ms().0, self.visible());
        let clock_at = |elapsed: Duration| {
            let header = self.recording.at_ms(origin_ms + elapsed.as_millis() as u64);
            header.and_then(|header| Timestamp::from_millisecond(header.unix_ms).ok()).unwrap_or_default()
        };
        Timeline {
            kind: if self.is_replay { TimelineKind::Replay } else { TimelineKind::Recent },
            speed: self.running.map(|_| SPEEDS[self.speed]),
            elapsed: self.elapsed(),
            length: self.length(),
            visible,
            clock_times: self
                .recording
                .is_history()
                .then(|| [visible.start, visible.start + visible.length].map(clock_at)),
            strip: visible.strip(&self.recording, origin_ms),
            marks: self.marks.clone(),
        }
    }
}
