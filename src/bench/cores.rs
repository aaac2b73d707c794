//! Times a cache line's way between two cores, which take turns to change it by compare-and-swap.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::time::{Duration, Instant};
use std::{hint, thread};

use super::error::BenchError;
use super::results::CoreResult;
use super::team::Team;
use crate::compare::median;
use crate::ids::CpuId;

/// A line's address decides which slice of the L3 serves it, so the result is the mean over several.
const LINES: usize = 16;
const ROUND_TRIPS_PER_BATCH: u32 = 100;
/// All pairs share this much time.
const BUDGET: Duration = Duration::from_secs(8);
const MAX_PAIR_TIME: Duration = Duration::from_millis(240);
/// After this many attempts the other thread is evidently not running.
const SPINS_BEFORE_YIELD: u32 = 2000;

const PING: u8 = 0;
const PONG: u8 = 1;
const STOP: u8 = 2;

/// Two lines, as the prefetcher fetches them in pairs.
#[derive(Default)]
#[repr(align(128))]
struct Flag(AtomicU8);

pub fn pair_time(pairs: usize) -> Duration {
    MAX_PAIR_TIME.min(BUDGET / pairs.max(1) as u32)
}

pub fn measure(cpus: [CpuId; 2], time: Duration, cancel: &AtomicBool) -> Result<CoreResult, BenchError> {
    let flags: [Flag; LINES] = Default::default();
    let work = |team: &Team<'_>, _, is_timer: bool| {
        let mut medians = Vec::new();
        for flag in &flags {
            team.agree(true)?;
            if is_timer {
                medians.extend(median(time_batches(flag, time / LINES as u32, team)?));
            } else {
                while flag.change(PING, PONG, team)? {}
            }
        }
        Ok(medians)
    };
    let medians = Team::run(vec![(cpus[0], true), (cpus[1], false)], cancel, work)?.concat();
    Ok(CoreResult { cpus, ns: medians.iter().sum::<f64>() / LINES as f64 })
}

/// The nanoseconds of one way, for each batch.
fn time_batches(flag: &Flag, time: Duration, team: &Team<'_>) -> Result<Vec<f64>, BenchError> {
    let (begun, mut batches) = (Instant::now(), Vec::new());
    // The first batches are short, so that an emulated or overloaded CPU does not hold up the run.
    let mut round_trips = 1;
    while batches.is_empty() || begun.elapsed() < time {
        team.check()?;
        let start = Instant::now();
        for _ in 0..round_trips {
            flag.change(PONG, PING, team)?;
        }
        batches.push(start.elapsed().as_secs_f64() * 1e9 / f64::from(2 * round_trips));
        round_trips = (round_trips * 2).min(ROUND_TRIPS_PER_BATCH);
    }
    flag.0.store(STOP, Ordering::Relaxed);
    Ok(batches)
}

impl Flag {
    /// Waits for `from`, and replaces it. False once the test of this line is over.
    #[inline]
    fn change(&self, from: u8, to: u8, team: &Team<'_>) -> Result<bool, BenchError> {
        loop {
            for _ in 0..SPINS_BEFORE_YIELD {
                match self.0.compare_exchange(from, to, Ordering::Relaxed, Ordering::Relaxed) {
                    Ok(_) => return Ok(true),
                    Err(STOP) => return Ok(false),
                    Err(_) => {}
                }
            }
            team.check()?;
            hint::spin_loop();
            thread::yield_now();
        }
    }
}
