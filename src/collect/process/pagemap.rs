//! `/proc/PID/pagemap`, which tells of each page whether it is resident, and whose.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::sys;

pub struct Pagemap(pub(super) File);

#[derive(Clone, Copy)]
pub struct PageFlags(u64);

impl PageFlags {
    pub fn is_resident(self) -> bool {
        self.0 >> 63 == 1
    }

    /// Whether a page that `move_pages` gave this error for is there all the same. Linux 6.1 reports a page that NUMA
    /// balancing has marked as absent, and a huge one like the shared zero page.
    pub fn is_hidden(self, errno: i32) -> bool {
        self.is_resident() && (errno == libc::ENOENT || (errno == libc::EFAULT && !self.is_shared()))
    }

    /// Only for a reader with `CAP_SYS_ADMIN`.
    pub fn frame(self) -> Option<u64> {
        Some(self.0 & ((1 << 55) - 1)).filter(|&frame| frame != 0 && self.is_resident())
    }

    /// As against a private copy.
    pub fn is_of_file(self) -> bool {
        self.0 >> 61 & 1 == 1
    }

    /// Whether another process maps it too.
    pub fn is_shared(self) -> bool {
        self.is_resident() && self.0 >> 56 & 1 == 0
    }
}

impl Pagemap {
    /// Of so many pages from an address on. It fails once the process has ended or has become another program.
    pub fn read(&self, address: usize, pages: usize) -> io::Result<Vec<PageFlags>> {
        let mut entries = vec![0; pages * 8];
        self.0.read_exact_at(&mut entries, address as u64 / procfs::page_size() * 8)?;
        Ok(entries.as_chunks().0.iter().map(|&entry| PageFlags(u64::from_ne_bytes(entry))).collect())
    }

    /// None if nothing in the range is resident. Kernels before 6.7 cannot tell, and give its start.
    pub fn skip_hole(&self, range: &Range<usize>) -> Option<usize> {
        sys::memory::first_resident(&self.0, range).unwrap_or(Some(range.start))
    }
}
