//! Times read, Copy and Triad. Bytes are counted as STREAM counts them, without any read for ownership.

use std::hint::black_box;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use super::arrays::{ArrayPart, NodeArrays, expected_line};
use super::error::BenchError;
use super::plan::{ARRAYS_MOVED, BandwidthTest, ThreadPlace};
use super::results::{BandwidthResult, Rates};
use super::team::Team;
use crate::ids::CpuId;
use crate::sys::stream::{CacheLine, SCALAR, StreamKernels};

/// When one thread began and ended each pass.
type Passes = Vec<Range<Instant>>;

pub struct BandwidthMeter<'a> {
    pub kernels: StreamKernels,
    pub kernel_time: Duration,
    pub cancel: &'a AtomicBool,
}

impl BandwidthMeter<'_> {
    pub fn measure(&self, test: &BandwidthTest, arrays: &mut NodeArrays) -> Result<BandwidthResult, BenchError> {
        let mut tried = Vec::new();
        for (index, team) in test.teams.iter().enumerate() {
            // All teams cover the same lines, and the largest checks them soonest.
            let verifies = index + 1 == test.teams.len();
            let work = |team: &Team<'_>, cpu, part| self.run_kernels(team, cpu, part, test.min_passes, verifies);
            let by_thread = Team::run(arrays.divide(team, test.bytes_per_thread(team)), self.cancel, work)?;
            let array_bytes = test.bytes_per_thread(team) * team.len() as u64;
            let rates = |pick: fn(&[f64]) -> f64| {
                [0, 1, 2].map(|kernel| {
                    let seconds = pass_seconds(Vec::from_iter(by_thread.iter().map(|passes| &passes[kernel])));
                    (array_bytes * ARRAYS_MOVED[kernel]) as f64 / pick(&seconds)
                })
            };
            tried.push(Rates {
                cpus: team.iter().map(|place| place.0).collect(),
                bytes_per_s: rates(|seconds| seconds.iter().copied().fold(f64::INFINITY, f64::min)),
                mean_bytes_per_s: rates(|seconds| seconds.iter().skip(1).sum::<f64>() / (seconds.len() - 1) as f64),
            });
        }
        let memory_nodes = test.teams.iter().flatten().map(|place| place.1).collect();
        Ok(BandwidthResult { scope: test.scope, memory_nodes, array_bytes: test.array_bytes, tried })
    }

    /// Runs Triad for a while, and returns the bytes that it moved.
    pub fn load(
        &self,
        test: &BandwidthTest,
        team: &[ThreadPlace],
        arrays: &mut NodeArrays,
        time: Duration,
    ) -> Result<u64, BenchError> {
        let work = |team: &Team<'_>, _, part: ArrayPart<'_>| {
            repeat(team, 1, time, || self.kernels.triad(part.a, part.b, part.c))
        };
        let bytes = test.bytes_per_thread(team);
        let passes = Team::run(arrays.divide(team, bytes), self.cancel, work)?.concat();
        Ok(passes.len() as u64 * bytes * ARRAYS_MOVED[2])
    }

    fn run_kernels(
        &self,
        team: &Team<'_>,
        cpu: CpuId,
        part: ArrayPart<'_>,
        min_passes: usize,
        verifies: bool,
    ) -> Result<[Passes; 3], BenchError> {
        let Self { kernels, kernel_time, .. } = *self;
        let verify = |kernel, is_right: &dyn Fn() -> bool| {
            if !verifies || is_right() { Ok(()) } else { Err(BenchError::WrongContents(kernel, cpu)) }
        };
        let mut sum = 0;
        let read = repeat(team, min_passes, kernel_time, || sum = black_box(kernels.read(black_box(part.b))))?;
        verify("reading", &|| sum == expected_sum(part.start..part.start + part.b.len()))?;
        let copy = repeat(team, min_passes, kernel_time, || kernels.copy(part.a, part.b))?;
        verify("Copy", &|| holds(part.a, part.start, 1.0))?;
        let triad = repeat(team, min_passes, kernel_time, || kernels.triad(part.a, part.b, part.c))?;
        verify("Triad", &|| holds(part.a, part.start, 1.0 + SCALAR * 2.0))?;
        part.verify_placement().map(|()| [read, copy, triad])
    }
}

fn repeat(
    team: &Team<'_>,
    min_passes: usize,
    min_time: Duration,
    mut pass: impl FnMut(),
) -> Result<Passes, BenchError> {
    team.agree(true)?;
    let (begun, mut passes) = (Instant::now(), Vec::new());
    while team.agree(passes.len() < min_passes || begun.elapsed() < min_time)? {
        let start = Instant::now();
        pass();
        passes.push(start..Instant::now());
    }
    Ok(passes)
}

/// A pass lasts from the first thread's start to the last thread's end.
fn pass_seconds(by_thread: Vec<&Passes>) -> Vec<f64> {
    let seconds = |pass: usize| {
        let spans = || by_thread.iter().filter_map(|passes| passes.get(pass));
        Some(spans().map(|span| span.end).max()? - spans().map(|span| span.start).min()?)
    };
    (0..).map_while(seconds).map(|time| time.as_secs_f64().max(1e-9)).collect()
}

fn expected_sum(lines: Range<usize>) -> u64 {
    lines.flat_map(|index| expected_line(index, 1.0).0).fold(0, |sum, number| sum.wrapping_add(number.to_bits()))
}

pub(super) fn holds(array: &[CacheLine], start: usize, factor: f64) -> bool {
    // Without an early exit, the loop is vectorized.
    let difference = |(line, index): (&CacheLine, usize)| {
        line.0
            .iter()
            .zip(expected_line(index, factor).0)
            .fold(0, |bits, (own, right)| bits | (own.to_bits() ^ right.to_bits()))
    };
    array.iter().zip(start..).map(difference).fold(0, |all, bits| all | bits) == 0
}
