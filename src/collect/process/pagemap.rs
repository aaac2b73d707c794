//! Reads `/proc/PID/pagemap`, which shows whether each page is resident and whether it is shared.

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

    /// Whether the page is resident although `move_pages` returned `errno` for it. Linux 6.1 reports a page marked by
    /// NUMA balancing as absent, and a marked huge page with the same error as the shared zero page.
    pub fn is_hidden(self, errno: i32) -> bool {
        self.is_resident() && (errno == libc::ENOENT || (errno == libc::EFAULT && !self.is_shared()))
    }

    /// The physical frame number. The kernel shows it only to a reader with `CAP_SYS_ADMIN`.
    pub fn frame(self) -> Option<u64> {
        Some(self.0 & ((1 << 55) - 1)).filter(|&frame| frame != 0 && self.is_resident())
    }

    /// Whether the page is file-backed, and not a private copy.
    pub fn is_of_file(self) -> bool {
        self.0 >> 61 & 1 == 1
    }

    /// Whether another process maps it too.
    pub fn is_shared(self) -> bool {
        self.is_resident() && self.0 >> 56 & 1 == 0
    }
}

impl Pagemap {
    /// The flags of `pages` pages starting at `address`. Fails once the process has exited or called `exec`.
    pub fn read(&self, address: usize, pages: usize) -> io::Result<Vec<PageFlags>> {
        let mut entries = vec![0; pages * 8];
        self.0.read_exact_at(&mut entries, address as u64 / procfs::page_size() * 8)?;
        Ok(entries.as_chunks().0.iter().map(|&entry| PageFlags(u64::from_ne_bytes(entry))).collect())
    }

    /// The first resident address in the range, if any. Before Linux 6.7 this is unknown, so it is the range's start.
    pub fn skip_hole(&self, range: &Range<usize>) -> Option<usize> {
        sys::memory::first_resident(&self.0, range).unwrap_or(Some(range.start))
    }
}
