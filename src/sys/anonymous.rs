//! Private memory for benchmarks, in huge pages where the kernel grants them.

use std::{io, ptr, slice};

use super::raw::check;
use super::stream::CacheLine;
use crate::ids::{NodeId, NodeSet};

const HUGE_PAGE_BYTES: usize = 2 << 20;

/// It is unmapped when dropped. No page is allocated until it is written.
pub struct AnonymousMapping {
    start: *mut libc::c_void,
    /// Includes room to align the lines to a huge page.
    length: usize,
    lines: usize,
}

impl AnonymousMapping {
    pub fn new(lines: usize) -> io::Result<Self> {
        let length = lines.checked_mul(size_of::<CacheLine>()).and_then(|bytes| bytes.checked_add(2 * HUGE_PAGE_BYTES));
        let length = length.ok_or(io::ErrorKind::OutOfMemory)?;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the kernel chooses the address, so no existing mapping is replaced.
        let start = unsafe { libc::mmap(ptr::null_mut(), length, access, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the range is this mapping, and the advice changes no content. It fails on a kernel without THP.
        unsafe { libc::madvise(start, length, libc::MADV_HUGEPAGE) };
        Ok(Self { start, length, lines })
    }

    /// With a mere preference, the kernel would take a remote huge page before a local small one.
    pub fn bind(&self, node: NodeId) -> io::Result<()> {
        let words = NodeSet::single(node).to_words();
        let (mode, bits) = (libc::MPOL_BIND, words.len() * 64 + 1);
        // SAFETY: the range is this mapping. The kernel reads one bit fewer than it is told, which is all of `words`.
        check(unsafe { libc::syscall(libc::SYS_mbind, self.start, self.length, mode, words.as_ptr(), bits, 0) })
            .map(drop)
    }

    pub fn address(&self) -> usize {
        self.start.addr()
    }

    pub fn lines_mut(&mut self) -> &mut [CacheLine] {
        let aligned = self.start.map_addr(|address| address.next_multiple_of(HUGE_PAGE_BYTES));
        // SAFETY: the lines lie within the mapping, which lives as long as the borrow. Zero bytes are a valid line.
        unsafe { slice::from_raw_parts_mut(aligned.cast(), self.lines) }
    }
}

impl Drop for AnonymousMapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping, and no borrow of it is left.
        unsafe { libc::munmap(self.start, self.length) };
    }
}
