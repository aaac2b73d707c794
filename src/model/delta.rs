//! What one CPU's clock, ticks and idle times gained. Gains add up over intervals, so a gap costs only the interval that it is in.

use crate::sample::{ClockCounters, Counter, CpuSample, IRPERF_MASK, Idle, MAX_HZ, Sample, Series, Stamp};

/// A higher IPC is physically impossible, and its interval is dropped.
const MAX_IPC: f64 = 16.0;
/// A counter and its timestamp are not read at quite the same moment.
pub const SLACK_SECONDS: f64 = 0.01;

#[derive(Clone, Debug, Default)]
pub struct CpuDelta {
    pub clock: ClockDelta,
    pub ticks: TicksDelta,
    /// Seconds in each C-state, out of `idle_seconds`.
    pub states: Vec<f64>,
    pub idle_seconds: f64,
    pub idle_estimated: bool,
    /// cpufreq's figures, weighted by the length of their intervals.
    pub cpufreq: Rate,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ClockDelta {
    pub seconds: f64,
    pub tsc: f64,
    pub mperf: f64,
    pub aperf: f64,
    pub instructions: f64,
    /// The cycles of those intervals in which instructions were counted.
    pub instruction_cycles: f64,
}

/// Covers only the intervals that had no clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct TicksDelta {
    pub seconds: f64,
    pub busy: f64,
    pub total: f64,
}

/// An amount, and the time in which it was counted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rate {
    amount: f64,
    seconds: f64,
}

impl Rate {
    pub fn add(&mut self, amount: f64, seconds: f64) {
        self.amount += amount;
        self.seconds += seconds;
    }

    pub fn amount(self) -> f64 {
        self.amount
    }

    pub fn seconds(self) -> f64 {
        self.seconds
    }

    pub fn per_second(self) -> Option<f64> {
        (self.seconds > 0.0).then(|| self.amount / self.seconds)
    }
}

/// Each CPU that is in both samples, with its earlier and its later reading.
pub fn cpu_pairs<'a>(before: &'a Sample, after: &'a Sample) -> impl Iterator<Item = (&'a CpuSample, &'a CpuSample)> {
    after.cpus.iter().filter_map(|later| Some((before.cpu(later.cpu)?, later)))
}

/// None unless time has moved on.
pub fn seconds_between(before_ns: u64, after_ns: u64) -> Option<f64> {
    (after_ns > before_ns).then(|| (after_ns - before_ns) as f64 / 1e9)
}

/// None across a gap too, so that no rate spans one.
pub fn interval_between(before: &Sample, after: &Sample) -> Option<f64> {
    if before.run == after.run { seconds_between(before.at_ns, after.at_ns) } else { None }
}

/// None across a restart of the counter.
pub fn seconds(before: Stamp, after: Stamp) -> Option<f64> {
    if before.epoch == after.epoch { seconds_between(before.at_ns, after.at_ns) } else { None }
}

/// None for a counter that ran backwards.
fn gain(before: u64, after: u64) -> Option<f64> {
    Some(after.checked_sub(before)? as f64)
}

impl CpuDelta {
    /// `interval` is the time between the two samples, for counters that have no stamp of their own.
    pub fn add(&mut self, before: &CpuSample, after: &CpuSample, interval: f64) {
        let idle = before.idle.as_ref().zip(after.idle.as_ref());
        if let Some(clock) = before.clock.zip(after.clock).and_then(|(before, after)| clock_delta(&before, &after)) {
            self.clock.add(clock);
            if let Some(accounted) = idle.and_then(accounted_seconds) {
                self.add_states(&accounted, clock.seconds);
            }
        } else if let Some((earlier, later)) = before.ticks.zip(after.ticks) {
            let busy = later.busy.saturating_sub(earlier.busy) as f64;
            let total = busy + later.idle.saturating_sub(earlier.idle) as f64;
            self.ticks.seconds += interval;
            self.ticks.busy += busy;
            self.ticks.total += total;
            if let Some(khz) = after.khz {
                self.cpufreq.add(khz as f64 * 1e3 * interval, interval);
            }
            if total > 0.0
                && let Some(shares) = idle.and_then(shares_of_sleep)
            {
                let asleep = interval * (1.0 - busy / total);
                self.add_states(&shares.iter().map(|share| share * asleep).collect::<Vec<_>>(), interval);
                self.idle_estimated = true;
            }
        }
    }

    fn add_states(&mut self, states: &[f64], seconds: f64) {
        self.states.resize(states.len().max(self.states.len()), 0.0);
        for (total, gained) in self.states.iter_mut().zip(states) {
            *total += gained;
        }
        self.idle_seconds += seconds;
    }

    /// The gains of the table's derived counters.
    pub fn derived(&self) -> impl Iterator<Item = (Series, f64)> {
        let (busy, seconds) = self.busy_seconds().unzip();
        let clock = Some(self.clock).filter(|clock| clock.tsc > 0.0);
        let gains = [
            (Counter::MeasuredTime, seconds),
            (Counter::BusyTime, busy),
            (Counter::ClockedTime, clock.and(busy)),
            (Counter::Cycles, clock.map(|clock| clock.aperf)),
            (Counter::Instructions, self.clock.counted_instructions().map(|(instructions, _)| instructions)),
        ];
        let states = self.states.iter().enumerate().map(|(state, gain)| (Counter::IdleTime.of_state(state), *gain));
        gains.into_iter().filter_map(|(counter, gain)| Some((counter.into(), gain?))).chain(states)
    }

    /// The seconds spent busy, and the seconds measured.
    pub fn busy_seconds(&self) -> Option<(f64, f64)> {
        let Self { clock, ticks, .. } = self;
        let sources = [(clock.mperf, clock.tsc, clock.seconds), (ticks.busy, ticks.total, ticks.seconds)];
        let measured = sources.into_iter().filter(|&(_, total, _)| total > 0.0);
        let shares = measured.map(|(busy, total, seconds)| ((busy / total).min(1.0) * seconds, seconds));
        shares.reduce(|sum, share| (sum.0 + share.0, sum.1 + share.1))
    }
}

impl ClockDelta {
    fn add(&mut self, other: Self) {
        self.seconds += other.seconds;
        self.tsc += other.tsc;
        self.mperf += other.mperf;
        self.aperf += other.aperf;
        self.instructions += other.instructions;
        self.instruction_cycles += other.instruction_cycles;
    }

    /// The instructions and their cycles, if any were counted.
    pub fn counted_instructions(self) -> Option<(f64, f64)> {
        (self.instruction_cycles > 0.0).then_some((self.instructions, self.instruction_cycles))
    }
}

pub fn clock_delta(before: &ClockCounters, after: &ClockCounters) -> Option<ClockDelta> {
    let seconds = seconds(before.stamp, after.stamp)?;
    let cycles = |before, after| gain(before, after).filter(|&cycles| cycles <= MAX_HZ * (seconds + SLACK_SECONDS));
    let aperf = cycles(before.aperf, after.aperf)?;
    let counts = before.instructions.zip(after.instructions);
    let instructions = counts.and_then(|(before, after)| instructions_between(before, after, aperf));
    Some(ClockDelta {
        seconds,
        tsc: cycles(before.tsc, after.tsc).filter(|&tsc| tsc > 0.0)?,
        mperf: cycles(before.mperf, after.mperf)?,
        aperf,
        instructions: instructions.unwrap_or(0.0),
        instruction_cycles: instructions.map_or(0.0, |_| aperf),
    })
}

/// None for a counter that is switched off or was reset. Older recordings hold IRPERF with its wraps.
fn instructions_between(before: u64, after: u64, cycles: f64) -> Option<f64> {
    let gain = after.wrapping_sub(before);
    [gain, gain & IRPERF_MASK].into_iter().map(|gain| gain as f64).find(|&gain| gain > 0.0 && gain <= MAX_IPC * cycles)
}

/// What a 32-bit count of interrupts gained. More than half its range is a reset, as when a driver restarts.
pub fn wrapping_gain(before: u32, after: u32) -> Option<u32> {
    Some(after.wrapping_sub(before)).filter(|&gain| gain < 1 << 31)
}

fn accounted_seconds((before, after): (&Idle, &Idle)) -> Option<Vec<f64>> {
    before.micros.iter().zip(&after.micros).map(|(&before, &after)| Some(gain(before, after)? / 1e6)).collect()
}

/// How to share out idle time that is known only in total. A CPU that slept throughout has no accounted time yet.
fn shares_of_sleep(idle: (&Idle, &Idle)) -> Option<Vec<f64>> {
    let accounted = accounted_seconds(idle)?;
    let total: f64 = accounted.iter().sum();
    let share = |(state, seconds)| if total > 0.0 { seconds / total } else { f64::from(state == idle.1.resting) };
    Some(accounted.into_iter().enumerate().map(share).collect())
}
