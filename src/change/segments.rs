//! Moves whole segments of shared memory, including the pages that no running process has touched.
//!
//! Only mapped pages can be moved, so epyctop maps a segment itself, read-only and a window at a time. It maps the file
//! behind the segment, which does not count as a SysV attachment. It touches only pages that exist, because touching a
//! hole would allocate it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};

use procfs::{Current, Meminfo};
use rustix::fs::{Access, SeekFrom};

use super::migrate::{BATCH_BYTES, HUGE_STEP, PageMover};
use super::results::{Migration, NotMovedReason};
use crate::collect::process::{ProcessFolder, segments};
use crate::sample::{Segment, SegmentId};
use crate::sys::mapping::FileMapping;
use crate::sys::{affinity, memory};

/// How much of each 2 MiB of a hugetlbfs file is searched for data.
const PROBE_BYTES: usize = 64 << 10;

/// The segments that a process maps or holds open, each with a path that opens it.
pub fn segment_files(folder: &ProcessFolder) -> BTreeMap<SegmentId, String> {
    let pid = folder.id().pid;
    let is_segment =
        |target: &str| ["/memfd:", "/dev/shm/", "/dev/hugepages/"].iter().any(|start| target.starts_with(start));
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten().map(|entry| entry.path());
    let open = descriptors.filter(|path| fs::read_link(path).is_ok_and(|target| is_segment(&target.to_string_lossy())));
    let open = open.filter_map(|path| {
        let file = fs::metadata(&path).ok().filter(fs::Metadata::is_file)?;
        Some((SegmentId { device: file.dev(), inode: file.ino(), is_sysv: false }, path.display().to_string()))
    });
    let regions = folder.live_thread().and_then(|tid| folder.regions(tid)).unwrap_or_default();
    regions.iter().filter_map(|region| Some((region.segment?, segments::file_of(pid, region)))).chain(open).collect()
}

struct OpenSegment {
    file: File,
    length: u64,
    /// Of its pages.
    page_bytes: usize,
    is_huge: bool,
    allocated_bytes: u64,
    /// Every page exists and is in memory, even one that was allocated by `fallocate` and never written.
    is_dense: bool,
}

impl OpenSegment {
    fn open(id: SegmentId, path: &str) -> io::Result<Self> {
        let is_segment = |file: &fs::Metadata| file.is_file() && file.ino() == id.inode;
        // The process may have mapped something else there since, and opening a device can have effects.
        fs::metadata(path).ok().filter(is_segment).ok_or(io::ErrorKind::NotFound)?;
        // Without this right, mincore would report holes as pages.
        rustix::fs::access(path, Access::WRITE_OK)?;
        let file = File::open(path)?;
        let metadata = Some(file.metadata()?).filter(is_segment).ok_or(io::ErrorKind::NotFound)?;
        let is_huge = rustix::fs::fstatfs(&file)?.f_type as u32 == libc::HUGETLBFS_MAGIC as u32;
        let length = metadata.len();
        let allocated_bytes = metadata.blocks().saturating_mul(512);
        let uses_no_swap = || Meminfo::current().is_ok_and(|memory| memory.swap_free == memory.swap_total);
        let is_dense = allocated_bytes >= length && (is_huge || uses_no_swap());
        let page_bytes = if is_huge { metadata.blksize() } else { procfs::page_size() } as usize;
        Ok(Self { file, length, page_bytes, is_huge, allocated_bytes, is_dense })
    }

    /// The start of the next window that may have pages, from `offset` on.
    fn next_window(&self, offset: u64, window_bytes: u64) -> Option<u64> {
        let start = if self.is_dense { offset } else { rustix::fs::seek(&self.file, SeekFrom::Data(offset)).ok()? };
        (start < self.length).then_some(start / window_bytes * window_bytes)
    }

    /// The addresses of the window's pages that exist. A hugetlb page has one for each 2 MiB.
    fn existing_pages(&self, mapping: &FileMapping, offset: u64) -> io::Result<Vec<usize>> {
        let pages = mapping.addresses().step_by(self.page_bytes);
        let exists = match (self.is_dense, self.is_huge) {
            (true, _) => vec![true; pages.len()],
            (false, false) => mapping.resident_pages()?,
            (false, true) => {
                (0..pages.len()).map(|page| self.has_data(offset + (page * self.page_bytes) as u64)).collect()
            }
        };
        let pages = pages.zip(exists).filter_map(|(address, exists)| exists.then_some(address));
        Ok(pages.flat_map(|address| (address..address + self.page_bytes).step_by(HUGE_STEP)).collect())
    }

    /// hugetlbfs does not tell its holes, but reads them as zeros without allocating. So a page with data exists.
    fn has_data(&self, page_offset: u64) -> bool {
        let mut probe = vec![0; PROBE_BYTES];
        (0..self.page_bytes).step_by(HUGE_STEP).any(|within| {
            self.file.read_at(&mut probe, page_offset + within as u64).is_ok() && probe.iter().any(|&byte| byte != 0)
        })
    }
}

/// Moves one segment with a mover for epyctop's own process. Returns where the pages that it reached are now, or None
/// if it cannot be opened.
pub fn move_segment(
    mover: &mut PageMover<'_>,
    id: SegmentId,
    path: &str,
    migration: &mut Migration,
) -> Result<Option<Segment>, NotMovedReason> {
    let Ok(segment) = OpenSegment::open(id, path) else { return Ok(None) };
    let failed = |error: io::Error| NotMovedReason::Failed(format!("shared memory cannot be mapped: {error}"));
    let window_bytes = BATCH_BYTES.max(segment.page_bytes) as u64;
    let tid = affinity::this_thread();
    let (mut offset, mut nodes) = (0, BTreeMap::new());
    while let Some(start) = segment.next_window(offset, window_bytes) {
        let length = ((segment.length - start).min(window_bytes) as usize).next_multiple_of(segment.page_bytes);
        let mapping = FileMapping::new(&segment.file, start, length).map_err(failed)?;
        let addresses = segment.existing_pages(&mapping, start).map_err(failed)?;
        memory::touch_pages(tid, &addresses).map_err(failed)?;
        let handled = mover.move_mapped(tid, addresses.clone(), segment.page_bytes, migration)?;
        for node in memory::nodes_of(tid, &addresses).map_err(failed)?.into_iter().flatten() {
            *nodes.entry(node).or_default() += segment.page_bytes.min(HUGE_STEP) as u64;
        }
        drop(mapping);
        (mover.proceed)(handled)?;
        offset = start + window_bytes;
    }
    Ok(Some(Segment { id, is_huge: segment.is_huge, allocated_bytes: Some(segment.allocated_bytes), nodes }))
}
