//! Decides which moment is on the screen: the newest, one that was stepped back to, or one of a replay.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::tz::TimeZone;

use super::episodes::{Episode, SampleTime};
use super::findings_tracker::{Findings, FindingsTracker};
use super::{RecordedSample, ReplayTime};
use crate::findings::{CheckReport, Severity};
use crate::model::{CpuLoads, Figures, LoadHistory};
use crate::record::Recording;
use crate::sample::{Redactor, Sample};

const HISTORY_SPAN: Duration = Duration::from_mins(10);
/// Ten minutes of 768 CPUs take about 17 MiB at one sample a second.
const HISTORY_BYTES: usize = 32 << 20;
const SPEEDS: [f64; 9] = [0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 64.0, 256.0];
const NORMAL_SPEED: usize = 2;
/// At high speed, samples are skipped rather than drawn faster than this.
const MIN_FRAME: Duration = Duration::from_millis(100);
const PAST_A_MARK: Duration = Duration::from_millis(3500);
/// More than any timeline is wide.
const STRIP_LENGTH: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Seek {
    /// Pauses or resumes.
    Toggle,
    /// Live, goes back to the present.
    Resume,
    /// By this many samples.
    Step(isize),
    To(ReplayTime),
    /// To a fraction of the timeline.
    Along(f64),
    /// To the next point at which a finding comes or goes, or with `false` to the previous one.
    ToMark(bool),
    Faster,
    Slower,
}

pub struct DisplayData {
    pub figures: Figures,
    pub trend: LoadHistory,
    pub findings: Findings,
    /// None while the screen follows the present.
    pub timeline: Option<Timeline>,
}

pub struct Timeline {
    pub is_replay: bool,
    /// None while paused.
    pub speed: Option<f64>,
    pub elapsed: Duration,
    pub length: Duration,
    /// The machine's Busy% from start to end, in equal steps of time.
    pub strip: Vec<Option<f64>>,
    pub marks: Vec<TimelineMark>,
}

/// A point at which a finding came or went.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimelineMark {
    pub elapsed: Duration,
    pub level: Severity,
    pub has_gone: bool,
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
        }
    }

    /// Paused at the start. None for a recording without a readable sample.
    pub fn replay(mut recording: Recording, redact: bool) -> Option<Self> {
        let ((sequence, first), zone) = (recording.read_near(0)?, recording.options().zone());
        let mut redactor = redact.then(Redactor::default);
        let first = Redactor::apply(redactor.as_mut(), first);
        let mut player =
            Self { recording, is_replay: true, sequence, zone, running: None, redactor, ..Self::live(first) };
        player.go_to(0);
        Some(player)
    }

    pub fn recording(&self) -> &Recording {
        &self.recording
    }

    pub fn zone(&self) -> &TimeZone {
        &self.zone
    }

    /// Marks the timeline where these findings came and went.
    pub fn mark(&mut self, episodes: &[Episode]) {
        let start = Duration::from_millis(self.ends_ms().0);
        self.marks.clear();
        for episode in episodes {
            let mark = |at: SampleTime, has_gone| TimelineMark {
                elapsed: Duration::from_millis(at.at_ns / 1_000_000).saturating_sub(start),
                level: episode.finding.evidence.level,
                has_gone,
            };
            if episode.came_or_went() {
                self.marks.push(mark(episode.start, false));
                self.marks.extend((!episode.is_ongoing).then(|| mark(episode.end, true)));
            }
        }
        self.marks.sort_by_key(|mark| mark.elapsed);
    }

    /// Adds to the history, and returns whether the screen follows.
    pub fn receive(&mut self, recorded: RecordedSample) -> bool {
        let sequence = recorded.frame.header.sequence;
        self.recording.push(recorded.frame);
        self.recording.keep_within(HISTORY_SPAN, HISTORY_BYTES);
        if self.running.is_some() {
            let replaced = std::mem::replace(&mut self.shown, recorded.sample);
            if std::mem::replace(&mut self.sequence, sequence) != sequence {
                self.loads.insert(sequence, Arc::new(CpuLoads::between(&replaced, &self.shown)));
                self.before = Some(replaced);
            }
        }
        self.running.is_some()
    }

    /// An error says what the timeline covers.
    pub fn seek(&mut self, seek: Seek, now: Instant) -> Result<(), String> {
        let (first, last) = self.ends_ms();
        let runs = match seek {
            Seek::Toggle => self.running.is_none(),
            Seek::Resume => true,
            Seek::Step(_) | Seek::ToMark(_) => false,
            _ => self.is_replay && self.running.is_some(),
        };
        match seek {
            Seek::Faster | Seek::Slower if !self.is_replay => return Err("only a replay has a speed".into()),
            Seek::Faster => self.speed = (self.speed + 1).min(SPEEDS.len() - 1),
            Seek::Slower => self.speed = self.speed.saturating_sub(1),
            Seek::Toggle | Seek::Resume if runs && !self.is_replay => self.go_to(u32::MAX),
            Seek::Toggle | Seek::Resume if runs && self.next_ms().is_none() => self.go_to(0),
            Seek::Toggle | Seek::Resume => {}
            Seek::Step(samples) => {
                let index = self.recording.up_to(self.sequence).len().saturating_sub(1).saturating_add_signed(samples);
                let target = self.recording.headers().nth(index).map_or(u32::MAX, |header| header.sequence);
                self.go_to(target);
            }
            Seek::ToMark(is_forward) => {
                // Only a few seconds after a mark do the rules see the new state.
                let points =
                    self.marks.iter().map(|mark| (first + (mark.elapsed + PAST_A_MARK).as_millis() as u64).min(last));
                let mut samples =
                    points.filter_map(|point| self.recording.headers().find(|it| it.monotonic_ms >= point));
                let next = match is_forward {
                    true => samples.find(|header| header.sequence > self.sequence),
                    false => samples.rfind(|header| header.sequence < self.sequence),
                };
                let way = if is_forward { "after" } else { "before" };
                let sequence = next.ok_or_else(|| format!("The timeline marks no finding {way} this point"))?.sequence;
                self.go_to(sequence);
            }
            Seek::To(when) => self.go_to(when.find_in(&self.recording, &self.zone)?),
            Seek::Along(fraction) => self.go_to_ms(first + ((last - first) as f64 * fraction.clamp(0.0, 1.0)) as u64),
        }
        self.running = runs.then(|| (now, self.shown_ms()));
        Ok(())
    }

    /// How long until a running replay has its next sample to show.
    pub fn next_due(&self, now: Instant) -> Option<Duration> {
        let (true, Some((since, from_ms))) = (self.is_replay, self.running) else { return None };
        let due = Duration::from_millis(self.next_ms().unwrap_or(from_ms).saturating_sub(from_ms))
            .min(Duration::from_hours(48));
        Some(due.div_f64(SPEEDS[self.speed]).saturating_sub(now.saturating_duration_since(since)).max(MIN_FRAME))
    }

    /// Moves a running replay on to where it should be by now, and returns whether that changed anything.
    pub fn advance(&mut self, now: Instant) -> bool {
        let (true, Some((since, from_ms))) = (self.is_replay, self.running) else { return false };
        let played_ms = now.saturating_duration_since(since).mul_f64(SPEEDS[self.speed]).as_millis() as u64;
        let target_ms = from_ms.saturating_add(played_ms);
        if self.next_ms().is_some_and(|next_ms| target_ms < next_ms) {
            return false;
        }
        self.go_to_ms(target_ms);
        if self.next_ms().is_none() {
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
        match self.is_following() && self.shown.time.is_some() {
            true => self.tracker.confirm(check_report, self.sequence),
            false => Findings { check_report, unconfirmed: 0 },
        }
    }

    fn is_following(&self) -> bool {
        !self.is_replay && self.running.is_some()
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
        let reached = self.recording.headers().take_while(|header| header.monotonic_ms <= monotonic_ms).last();
        self.go_to(reached.map_or(0, |header| header.sequence));
    }

    fn go_to(&mut self, sequence: u32) {
        let Some((sequence, sample)) = self.read_near(self.recording.with_a_rate(sequence)) else { return };
        let before = sequence.checked_sub(1).and_then(|earlier| self.read_near(earlier));
        self.before = before.filter(|&(earlier, _)| earlier < sequence).map(|(_, sample)| sample);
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
        let (first, last) = self.ends_ms();
        let steps = self.recording.headers().len().saturating_sub(1).min(STRIP_LENGTH);
        let step_of = |monotonic_ms: u64| {
            ((monotonic_ms - first) as f64 / (last - first).max(1) as f64 * steps as f64).round() as usize
        };
        // A step shows its busiest interval, so that a short spike in a long recording can be found.
        let mut strip: Vec<Option<f64>> = vec![None; steps];
        for (before, header) in self.recording.headers().zip(self.recording.headers().skip(1)) {
            let start = step_of(before.monotonic_ms).min(steps - 1);
            for step in &mut strip[start..step_of(header.monotonic_ms).clamp(start + 1, steps)] {
                *step = step.iter().copied().chain(header.busy_pct.map(f64::from)).reduce(f64::max);
            }
        }
        Timeline {
            is_replay: self.is_replay,
            speed: self.running.map(|_| SPEEDS[self.speed]),
            elapsed: Duration::from_millis(self.shown_ms().saturating_sub(first)),
            length: Duration::from_millis(last - first),
            strip,
            marks: self.marks.clone(),
        }
    }
}
