//! The memory of a group of processes by node, with shared memory counted once and in full.
//!
//! There are two sources. A cgroup knows the node of every page that is charged to it, except hugetlb pages. A process
//! knows the size of each segment that it maps, but the node only of those pages that it has touched itself.

use std::collections::BTreeMap;

use crate::ids::NodeId;
use crate::sample::{CgroupMemory, NodePages, Placement, Segment, SegmentId};

/// The two sources are read at different times, and a cgroup's counters lag, so they may differ by this much.
const SLACK_BYTES: u64 = 8 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WorkloadMemory {
    /// `shared` is the memory in segments, and `private` is all that is not hugetlb.
    pub located: Placement,
    /// Shared memory whose node is unknown. It is not part of `located`.
    pub not_located_bytes: u64,
    /// All shared memory, located or not.
    pub shared_bytes: u64,
    /// The part of the located shared memory that is in tmpfs files or segments which no process maps.
    pub unmapped: BTreeMap<NodeId, u64>,
    /// Some pages were sampled, some processes were not read, or the size of a segment is unknown.
    pub is_estimated: bool,
}

/// Bytes on one node.
#[derive(Clone, Copy, Default)]
struct NodeTotals {
    /// Includes `private_huge`.
    private: u64,
    private_huge: u64,
    /// Pages that processes share since a fork. Which processes is unknown, so the largest figure is taken.
    copy_on_write: u64,
    segments: u64,
    huge_segments: u64,
}

fn total(bytes: impl IntoIterator<Item = u64>) -> u64 {
    bytes.into_iter().fold(0, u64::saturating_add)
}

fn on_node<'a>(segments: impl IntoIterator<Item = &'a Segment>, node: NodeId, is_huge: bool) -> u64 {
    total(segments.into_iter().filter(|it| it.is_huge == is_huge).filter_map(|it| it.nodes.get(&node).copied()))
}

/// Each segment once. Processes may have touched the same pages, so the one that sees the most on a node counts.
fn merged_segments(placements: &[&Placement]) -> Vec<Segment> {
    let mut merged: BTreeMap<SegmentId, Segment> = BTreeMap::new();
    for segment in placements.iter().flat_map(|placement| &placement.segments) {
        let all = merged.entry(segment.id).or_insert_with(|| segment.clone());
        all.allocated_bytes = all.allocated_bytes.max(segment.allocated_bytes);
        for (&node, &bytes) in &segment.nodes {
            all.nodes.entry(node).and_modify(|most| *most = bytes.max(*most)).or_insert(bytes);
        }
    }
    // Pages that moved between two scans, or that are mapped twice, would count twice.
    for segment in merged.values_mut() {
        let located = total(segment.nodes.values().copied());
        if let Some(allocated) = segment.allocated_bytes.filter(|&allocated| allocated < located) {
            segment.nodes.values_mut().for_each(|bytes| *bytes = scaled(*bytes, allocated, located));
        }
    }
    merged.into_values().collect()
}

fn scaled(bytes: u64, numerator: u64, denominator: u64) -> u64 {
    (u128::from(bytes) * u128::from(numerator.min(denominator)) / u128::from(denominator.max(1))) as u64
}

fn totals_by_node(placements: &[&Placement], segments: &[Segment]) -> BTreeMap<NodeId, NodeTotals> {
    let mut nodes: BTreeMap<NodeId, NodeTotals> = BTreeMap::new();
    for placement in placements {
        for (&node, pages) in &placement.nodes {
            let [small, huge] = [false, true].map(|is_huge| on_node(&placement.segments, node, is_huge));
            let sum = nodes.entry(node).or_default();
            let in_segments = small.saturating_add(huge);
            sum.private = sum.private.saturating_add(pages.own.saturating_sub(pages.shared.max(in_segments)));
            sum.private_huge = sum.private_huge.saturating_add(pages.huge.saturating_sub(huge));
            sum.copy_on_write = sum.copy_on_write.max(pages.shared.saturating_sub(in_segments));
        }
    }
    for segment in segments {
        for (&node, &bytes) in &segment.nodes {
            let sum = nodes.entry(node).or_default();
            let sum = if segment.is_huge { &mut sum.huge_segments } else { &mut sum.segments };
            *sum = sum.saturating_add(bytes);
        }
    }
    nodes
}

impl NodeTotals {
    /// Everything but hugetlb pages.
    fn small(self) -> u64 {
        total([self.private, self.copy_on_write, self.segments]).saturating_sub(self.private_huge)
    }

    fn pages(self, small: u64, small_shared: u64) -> NodePages {
        let huge = self.private_huge.saturating_add(self.huge_segments);
        let own = small.saturating_add(huge);
        NodePages {
            huge,
            private: small,
            own,
            shared: small_shared.saturating_add(self.huge_segments).min(own),
            ..NodePages::default()
        }
    }
}

impl WorkloadMemory {
    /// `placements` need not cover all processes if there is a `cgroup`. None if there is neither.
    pub fn of(placements: &[&Placement], cgroup: Option<&CgroupMemory>) -> Option<Self> {
        if placements.is_empty() && cgroup.is_none() {
            return None;
        }
        let segments = merged_segments(placements);
        let mut totals = totals_by_node(placements, &segments);
        let missing =
            |is_huge| total(segments.iter().filter(|it| it.is_huge == is_huge).map(Segment::not_located_bytes));
        let small_bytes = total(totals.values().map(|sum| sum.small()).chain([missing(false)]));
        // The processes know more if their pages were first touched in another cgroup, which is then charged for them.
        let is_complete = |cgroup: &&CgroupMemory| {
            total(cgroup.own.values().copied()).saturating_add(SLACK_BYTES) >= small_bytes / 10 * 9
        };
        let cgroup = cgroup.filter(is_complete);

        let mut memory = Self { not_located_bytes: missing(true), ..Self::default() };
        let in_segments = total(totals.values().map(|sum| sum.segments).chain([missing(false)]));
        let in_huge_segments = total(totals.values().map(|sum| sum.huge_segments).chain([missing(true)]));
        let has_sizes = segments.iter().all(|segment| segment.allocated_bytes.is_some());
        let is_sampled = placements.iter().any(|placement| placement.is_sampled);
        if let Some(cgroup) = cgroup {
            cgroup.own.keys().for_each(|&node| _ = totals.entry(node).or_default());
            let on = |bytes: &BTreeMap<NodeId, u64>, node| bytes.get(node).copied().unwrap_or(0);
            let pages =
                totals.iter().map(|(node, sum)| (*node, sum.pages(on(&cgroup.own, node), on(&cgroup.shared, node))));
            memory.located.nodes = pages.filter(|(_, pages)| pages.own > 0).collect();
            memory.shared_bytes = cgroup.shared_bytes.saturating_add(in_huge_segments);
            memory.is_estimated = is_sampled && memory.located.sum(|_| true).huge > 0;
            if has_sizes && !placements.is_empty() {
                let excess =
                    || totals.iter().map(|(node, sum)| (*node, on(&cgroup.shared, node).saturating_sub(sum.segments)));
                let unmapped = cgroup.shared_bytes.saturating_sub(in_segments);
                let all_excess = total(excess().map(|(_, bytes)| bytes));
                memory.unmapped = excess().map(|(node, bytes)| (node, scaled(bytes, unmapped, all_excess))).collect();
            }
        } else {
            memory.located.nodes =
                totals.iter().map(|(&node, sum)| (node, sum.pages(sum.small(), sum.segments))).collect();
            memory.not_located_bytes = memory.not_located_bytes.saturating_add(missing(false));
            memory.shared_bytes = in_segments.saturating_add(in_huge_segments);
            memory.is_estimated = is_sampled || !has_sizes;
        }
        memory.located.policy = placements.iter().find_map(|placement| placement.policy.clone());
        Some(memory)
    }

    /// All its own memory, located or not.
    pub fn bytes(&self) -> u64 {
        self.located.sum(|_| true).own.saturating_add(self.not_located_bytes)
    }

    /// One process's private pages and all located shared memory, as `own` bytes.
    pub fn usable_by(&self, process: &Placement) -> Placement {
        let mut usable = Placement::default();
        for (&node, pages) in &process.nodes {
            let in_segments = total([false, true].map(|is_huge| on_node(&process.segments, node, is_huge)));
            usable.nodes.entry(node).or_default().own = pages.own.saturating_sub(in_segments);
        }
        for (&node, pages) in &self.located.nodes {
            let own = &mut usable.nodes.entry(node).or_default().own;
            *own = own.saturating_add(pages.shared);
        }
        usable
    }

    /// The located pages that its processes can use, which a pin can also move.
    pub fn mapped(&self) -> Placement {
        let mut mapped = Placement { is_sampled: self.is_estimated, ..self.located.clone() };
        for (node, pages) in &mut mapped.nodes {
            let unmapped = self.unmapped.get(node).copied().unwrap_or(0);
            for bytes in [&mut pages.own, &mut pages.shared, &mut pages.private] {
                *bytes = bytes.saturating_sub(unmapped);
            }
        }
        mapped
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn mib(pairs: &[(u32, u64)]) -> BTreeMap<NodeId, u64> {
        pairs.iter().map(|&(node, mib)| (NodeId(node), mib * MIB)).collect()
    }

    /// 10 MiB of private memory on node 0, and what it has touched on node 3 of a segment of 128 MiB.
    fn backend(touched_mib: u64, is_huge: bool) -> Placement {
        let pages = |own, shared, huge| NodePages {
            own: own * MIB,
            shared: shared * MIB,
            huge: huge * MIB,
            ..NodePages::default()
        };
        let touched = pages(touched_mib, touched_mib, if is_huge { touched_mib } else { 0 });
        let segment = Segment {
            is_huge,
            allocated_bytes: Some(128 * MIB),
            nodes: mib(&[(3, touched_mib)]),
            ..Segment::default()
        };
        Placement {
            nodes: [(NodeId(0), pages(10, 0, 0)), (NodeId(3), touched)].into(),
            segments: vec![segment],
            ..Placement::default()
        }
    }

    /// In MiB: own on nodes 0 and 3, shared on node 3, all shared, not located, and mapped on node 0.
    fn summary(placements: &[&Placement], cgroup: Option<&CgroupMemory>) -> [u64; 6] {
        let memory = WorkloadMemory::of(placements, cgroup).unwrap();
        let [first, last] = [0, 3].map(|node| memory.located.sum(|own| own == NodeId(node)));
        let mapped = memory.mapped().sum(|node| node == NodeId(0)).own;
        [first.own, last.own, last.shared, memory.shared_bytes, memory.not_located_bytes, mapped]
            .map(|bytes| bytes / MIB)
    }

    #[test]
    fn without_a_cgroup_a_segment_counts_once_and_its_untouched_part_is_not_located() {
        assert_eq!(summary(&[&backend(30, false), &backend(100, false)], None), [20, 100, 100, 128, 28, 20]);
    }

    #[test]
    fn a_cgroup_locates_the_whole_segment_and_files_that_no_process_maps() {
        let cgroup = CgroupMemory {
            own: mib(&[(0, 20), (3, 128)]),
            shared: mib(&[(3, 128)]),
            shared_bytes: 128 * MIB,
            ..CgroupMemory::default()
        };
        assert_eq!(summary(&[&backend(0, false)], Some(&cgroup)), [20, 128, 128, 128, 0, 20]);
        let cgroup = CgroupMemory {
            own: mib(&[(0, 520), (3, 128)]),
            shared: mib(&[(0, 500), (3, 128)]),
            shared_bytes: 628 * MIB,
            ..CgroupMemory::default()
        };
        assert_eq!(summary(&[&backend(128, false)], Some(&cgroup)), [520, 128, 128, 628, 0, 20]);
    }

    #[test]
    fn hugetlb_pages_and_pages_charged_elsewhere_come_from_the_processes() {
        let cgroup = CgroupMemory { own: mib(&[(0, 10)]), ..CgroupMemory::default() };
        for is_huge in [true, false] {
            assert_eq!(summary(&[&backend(100, is_huge)], Some(&cgroup)), [10, 100, 100, 128, 28, 10]);
        }
    }
}
