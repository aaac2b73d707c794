//! Parses `/proc/PID/maps`. Unlike `numa_maps`, reading it does not make the kernel walk page tables.

use std::ops::Range;

use super::ownership::{FileKind, MappedFiles};
use crate::sample::{NodePages, SegmentId};

const SMALLEST_HUGE_PAGE: usize = 2 << 20;

/// The categories of memory that numastat reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MappingKind {
    Huge,
    Heap,
    Stack,
    #[default]
    Private,
}

impl MappingKind {
    /// Pages with these bytes in this category, and nothing else.
    pub fn pages(self, bytes: u64) -> NodePages {
        let of = |category| if self == category { bytes } else { 0 };
        let [huge, heap, stack, private] = [Self::Huge, Self::Heap, Self::Stack, Self::Private].map(of);
        NodePages { huge, heap, stack, private, ..NodePages::default() }
    }
}

/// One mapping in a process's address space.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    pub range: Range<usize>,
    /// False for a `PROT_NONE` reservation, which rarely has resident pages.
    pub is_accessible: bool,
    pub category: MappingKind,
    /// None for anonymous memory.
    pub file: Option<FileKind>,
    /// Set for a shared mapping of shared memory.
    pub segment: Option<SegmentId>,
}

impl Region {
    /// Guesses 1 GiB pages from the alignment. `maps` omits the page size, and smaller pages are rarely so aligned.
    pub fn has_gigantic_pages(&self) -> bool {
        self.category == MappingKind::Huge && (self.range.start | self.range.end).is_multiple_of(1 << 30)
    }
}

/// Parses all mappings except the kernel's own, such as the vDSO.
pub fn parse(maps: &str, files: &MappedFiles) -> Vec<Region> {
    maps.lines().filter_map(|line| parse_line(line, files)).collect()
}

fn parse_line(line: &str, files: &MappedFiles) -> Option<Region> {
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
    let permissions = fields.next()?;
    let device = fields.nth(1)?;
    let inode = fields.next().unwrap_or_default();
    let path = fields.next().unwrap_or_default().trim_start();
    // `maps` does not mark hugetlb. Its unnamed files differ from shared memory in their device and alignment.
    let is_unnamed = ["/SYSV", "/memfd:"].iter().any(|start| path.starts_with(start));
    let is_aligned = (range.start | range.end).is_multiple_of(SMALLEST_HUGE_PAGE);
    let is_huge = path.starts_with("/anon_hugepage")
        || files.huge_folders.iter().any(|folder| path.starts_with(folder))
        || (files.has_hugetlb && is_unnamed && is_aligned && device != "00:01");
    let (category, file) = match path {
        _ if range.is_empty() || path.starts_with("[v") => return None,
        _ if is_huge => (MappingKind::Huge, Some(FileKind::SharedMemory)),
        "[heap]" => (MappingKind::Heap, None),
        "[stack]" => (MappingKind::Stack, None),
        _ if path.is_empty() || path.starts_with("[anon:") => (MappingKind::Private, None),
        _ => (MappingKind::Private, Some(files.kind_of(path))),
    };
    let segment = || {
        let (major, minor) = device.split_once(':')?;
        let device = libc::makedev(u32::from_str_radix(major, 16).ok()?, u32::from_str_radix(minor, 16).ok()?);
        Some(SegmentId { device, inode: inode.parse().ok()?, is_sysv: path.starts_with("/SYSV") })
    };
    let segment = if permissions.ends_with('s') && file == Some(FileKind::SharedMemory) { segment() } else { None };
    Some(Region { range, is_accessible: !permissions.starts_with("---"), category, file, segment })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mappings_are_classified_by_name_and_device() {
        let maps = "1000-3000 r-xp 00000000 fe:00 12                         /usr/lib/lib c.so.6\n\
            3000-4000 rw-p 00000000 00:00 0                          [heap]\n\
            4000-9000 ---p 00000000 00:00 0 \n\
            200000-600000 rw-s 00000000 00:01 7                      /SYSV0052e2c1 (deleted)\n\
            600000-800000 rw-s 00000000 00:10 8                      /SYSV0052e2c2 (deleted)\n\
            ffffffffff600000-ffffffffff601000 --xp 00000000 00:00 0  [vsyscall]\n";
        let regions = parse(maps, &MappedFiles { has_hugetlb: true, ..MappedFiles::default() });
        let actual: Vec<_> =
            regions.iter().map(|region| (region.category, region.file, region.is_accessible)).collect();
        let expected = [
            (MappingKind::Private, Some(FileKind::Code), true),
            (MappingKind::Heap, None, true),
            (MappingKind::Private, None, false),
            (MappingKind::Private, Some(FileKind::SharedMemory), true),
            (MappingKind::Huge, Some(FileKind::SharedMemory), true),
        ];
        assert_eq!((&actual[..], &regions[2].range), (&expected[..], &(0x4000..0x9000)));
        let segments = Vec::from_iter(regions.iter().filter_map(|region| region.segment));
        assert_eq!(segments, [(1, 7), (16, 8)].map(|(device, inode)| SegmentId { device, inode, is_sysv: true }));
    }
}
