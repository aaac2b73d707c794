//! Adds up the shared memory of a process by segment. No segment is mapped or opened for this.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;

use super::maps::{MappingKind, Region};
use crate::ids::{NodeId, Pid};
use crate::sample::{Segment, SegmentId};

/// Bytes by node, for each mapping by its start address.
pub type PagesByMapping = BTreeMap<usize, BTreeMap<NodeId, u64>>;

/// The link to the file behind a mapping. It exists for unnamed segments too, and following it needs CAP_SYS_ADMIN.
pub fn file_of(pid: Pid, region: &Region) -> String {
    format!("/proc/{pid}/map_files/{:x}-{:x}", region.range.start, region.range.end)
}

pub fn of_process(pid: Pid, regions: &[Region], pages: &PagesByMapping) -> Vec<Segment> {
    let mut segments: BTreeMap<SegmentId, Segment> = BTreeMap::new();
    for (id, region) in regions.iter().filter_map(|region| Some((region.segment?, region))) {
        let segment = segments.entry(id).or_insert_with(|| {
            let path = file_of(pid, region);
            let file = fs::metadata(&path).ok().filter(fs::Metadata::is_file);
            // The name of a mapping tells that only for a process that has touched some hugetlb page.
            let is_hugetlbfs = |mount: rustix::fs::StatFs| mount.f_type as u32 == libc::HUGETLBFS_MAGIC as u32;
            let is_huge = rustix::fs::statfs(&path).map_or(region.category == MappingKind::Huge, is_hugetlbfs);
            let allocated_bytes = file.map(|file| file.blocks().saturating_mul(512));
            Segment { id, is_huge, allocated_bytes, nodes: BTreeMap::new() }
        });
        for (&node, &bytes) in pages.get(&region.range.start).into_iter().flatten() {
            let sum = segment.nodes.entry(node).or_default();
            *sum = sum.saturating_add(bytes);
        }
    }
    segments.into_values().collect()
}
