//! Times a chain of loads in which each gives the address of the next, so that none overlaps or is prefetched.

use std::hint::black_box;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use super::arrays::{ArrayPart, NodeArrays};
use super::error::BenchError;
use super::plan::LatencyTest;
use super::results::LatencyResult;
use super::team::Team;
use crate::compare::median;
use crate::sys::stream::CacheLine;

/// The result is the median of the batches, which ignores those that an interrupt delayed.
pub(super) const BATCHES: usize = 15;
pub(super) const LOADS_PER_BATCH: usize = 20_000;

/// The chain is written anew into `a` for each test. Reading `b` then pushes it out of the cache.
pub fn measure(
    test: LatencyTest,
    chain_bytes: u64,
    arrays: &mut NodeArrays,
    cancel: &AtomicBool,
) -> Result<LatencyResult, BenchError> {
    let LatencyTest { cpu, cpu_node, memory_node } = test;
    let work = |team: &Team<'_>, _, part: ArrayPart<'_>| {
        link(part.a);
        // These are ordinary loads. Non-temporal ones might displace nothing.
        black_box(part.b.iter().fold(0, |bits, line| bits ^ line.0[0].to_bits()));
        let (mut index, mut batches) = (0, Vec::new());
        for _ in 0..BATCHES {
            team.check()?;
            let start = Instant::now();
            index = black_box((0..LOADS_PER_BATCH).fold(index, |index, _| next(part.a, index)));
            batches.push(start.elapsed().as_secs_f64() * 1e9 / LOADS_PER_BATCH as f64);
        }
        part.verify_placement().map(|()| batches)
    };
    let batches = Team::run(arrays.divide(&[(cpu, memory_node)], chain_bytes), cancel, work)?.concat();
    Ok(LatencyResult { cpu, cpu_node, memory_node, ns: median(batches).unwrap_or_default() })
}

/// A linear congruential generator with these constants visits every line once, if their number is a power of two.
pub(super) fn link(lines: &mut [CacheLine]) {
    const MULTIPLIER: u64 = 6_364_136_223_846_793_005;
    const INCREMENT: u64 = 1_442_695_040_888_963_407;
    let mask = lines.len() as u64 - 1;
    for (line, index) in lines.iter_mut().zip(0u64..) {
        line.0[0] = f64::from_bits(index.wrapping_mul(MULTIPLIER).wrapping_add(INCREMENT) & mask);
    }
}

pub(super) fn next(lines: &[CacheLine], index: usize) -> usize {
    lines.get(index).map_or(0, |line| line.0[0].to_bits() as usize)
}
