//! STREAM's three arrays on each node. They are allocated once, since that takes longer than any test.

use std::array;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;

use super::error::BenchError;
use super::plan::ThreadPlace;
use super::team::Team;
use crate::ids::{CpuId, NodeId};
use crate::sys::anonymous::AnonymousMapping;
use crate::sys::stream::CacheLine;
use crate::sys::{affinity, memory};
use crate::text::size;

pub const LINE_BYTES: u64 = size_of::<CacheLine>() as u64;
/// Placement is read back for at least one page in each huge page, and for some more of a small array.
const LINES_PER_PROBE: usize = (2 << 20) / LINE_BYTES as usize;
const MIN_PROBES: usize = 16;
const MIN_PLACED_PCT: f64 = 98.0;
/// Filling stops this often to look for Ctrl-C.
const LINES_PER_FILL: usize = 1 << 18;

pub struct NodeArrays {
    mappings: BTreeMap<NodeId, AnonymousMapping>,
    /// With one node, the pages can be nowhere else. Containers often forbid the calls that would tell.
    has_one_node: bool,
}

/// One thread's part of the arrays. `b` and `c` never change, so each test finds them ready.
pub struct ArrayPart<'a> {
    pub a: &'a mut [CacheLine],
    pub b: &'a mut [CacheLine],
    pub c: &'a mut [CacheLine],
    /// The index of its first line in the node's arrays.
    pub start: usize,
    node: Option<NodeId>,
}

/// A line of `b`, times `factor`. `c` is twice `b`. No two numbers are equal, so a hypervisor can merge no pages.
pub fn expected_line(index: usize, factor: f64) -> CacheLine {
    let first = (index * 8).cast_signed() as f64;
    CacheLine(array::from_fn(|lane| (first + (lane + 1) as f64) * factor))
}

impl NodeArrays {
    pub fn new(has_one_node: bool) -> Self {
        Self { mappings: BTreeMap::new(), has_one_node }
    }

    /// Allocates and fills the arrays of one node, with a thread on each of `cpus`.
    pub fn add(
        &mut self,
        node: NodeId,
        array_bytes: u64,
        cpus: &[CpuId],
        cancel: &AtomicBool,
    ) -> Result<(), BenchError> {
        if !self.has_one_node {
            memory::nodes_of(affinity::this_thread(), &[]).map_err(BenchError::UnknownPlacement)?;
        }
        let lines = (array_bytes / LINE_BYTES) as usize;
        let mapping =
            AnonymousMapping::new(3 * lines).map_err(|error| BenchError::Mapping(size(3 * array_bytes), error))?;
        // Where this is forbidden, the first write still places the pages. Each test reads back where they are.
        let _ = mapping.bind(node);
        self.mappings.insert(node, mapping);
        let team = Vec::from_iter(cpus.iter().map(|&cpu| (cpu, node)));
        let parts = self.divide(&team, array_bytes.div_ceil(cpus.len() as u64).next_multiple_of(LINE_BYTES));
        let fill = |team: &Team<'_>, _, ArrayPart { a, b, c, start, .. }: ArrayPart<'_>| {
            for (array, factor) in [(a, -1.0), (b, 1.0), (c, 2.0)] {
                for (lines, first) in array.chunks_mut(LINES_PER_FILL).zip((start..).step_by(LINES_PER_FILL)) {
                    team.check()?;
                    lines.iter_mut().zip(first..).for_each(|(line, index)| *line = expected_line(index, factor));
                }
            }
            Ok(())
        };
        Team::run(parts, cancel, fill).map(drop)
    }

    /// Gives each thread the next `bytes` of its node's arrays, or what is left of them.
    pub fn divide(&mut self, team: &[ThreadPlace], bytes: u64) -> Vec<(CpuId, ArrayPart<'_>)> {
        let lines = (bytes / LINE_BYTES) as usize;
        let mut parts = Vec::new();
        for (&node, mapping) in &mut self.mappings {
            let all = mapping.lines_mut();
            let (a, rest) = all.split_at_mut(all.len() / 3);
            let (b, c) = rest.split_at_mut(a.len());
            let chunks = a.chunks_mut(lines).zip(b.chunks_mut(lines)).zip(c.chunks_mut(lines)).enumerate();
            let cpus = team.iter().filter(|place| place.1 == node).map(|place| place.0);
            let node = (!self.has_one_node).then_some(node);
            parts.extend(
                cpus.zip(chunks)
                    .map(|(cpu, (index, ((a, b), c)))| (cpu, ArrayPart { a, b, c, start: index * lines, node })),
            );
        }
        parts
    }

    /// None if the kernel does not say.
    pub fn huge_page_pct(&self) -> Option<f64> {
        let maps = procfs::process::Process::myself().ok()?.smaps().ok()?;
        let holds_arrays = |map: &&procfs::process::MemoryMap| {
            self.mappings.values().any(|own| (map.address.0..map.address.1).contains(&(own.address() as u64)))
        };
        let sum =
            |field| maps.iter().filter(holds_arrays).filter_map(|map| map.extension.map.get(field)).sum::<u64>() as f64;
        (sum("Rss") > 0.0).then(|| sum("AnonHugePages") / sum("Rss") * 100.0)
    }
}

impl ArrayPart<'_> {
    /// Asks the kernel where the pages are now.
    pub fn verify_placement(&self) -> Result<(), BenchError> {
        let Some(node) = self.node else { return Ok(()) };
        let step = (self.a.len() / MIN_PROBES).clamp(1, LINES_PER_PROBE);
        let lines = [&self.a, &self.b, &self.c].into_iter().flat_map(|array| array.iter().step_by(step));
        let addresses = Vec::from_iter(lines.map(|line| std::ptr::from_ref(line).addr()));
        let found = memory::nodes_of(affinity::this_thread(), &addresses).map_err(BenchError::UnknownPlacement)?;
        let placed_pct = found.iter().filter(|&&status| status == Ok(node)).count() as f64 / found.len() as f64 * 100.0;
        if placed_pct < MIN_PLACED_PCT { Err(BenchError::MisplacedPages(node, placed_pct.floor())) } else { Ok(()) }
    }
}
