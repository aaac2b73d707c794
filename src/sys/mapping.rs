//! A read-only mapping of a part of a file, through which its pages can be moved.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::{io, ptr};

use super::raw::check;

/// It is unmapped when dropped. Its memory is never read directly, so a file that shrinks cannot raise SIGBUS.
pub struct FileMapping {
    start: *mut libc::c_void,
    length: usize,
}

impl FileMapping {
    /// `offset` and `length` are multiples of the file's page size. No huge page is reserved for a hole.
    pub fn new(file: &File, offset: u64, length: usize) -> io::Result<Self> {
        let offset = offset.try_into().map_err(io::Error::other)?;
        let flags = libc::MAP_SHARED | libc::MAP_NORESERVE;
        // SAFETY: the kernel chooses the address, so no existing mapping is replaced.
        let start = unsafe { libc::mmap(ptr::null_mut(), length, libc::PROT_READ, flags, file.as_raw_fd(), offset) };
        if start == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(Self { start, length }) }
    }

    pub fn addresses(&self) -> Range<usize> {
        self.start.addr()..self.start.addr() + self.length
    }

    /// For each small page, whether it is in memory. The kernel claims that all are unless the caller may write the
    /// file, and it does not see hugetlb pages that this mapping has not touched.
    pub fn resident_pages(&self) -> io::Result<Vec<bool>> {
        let mut flags = vec![0u8; self.length.div_ceil(procfs::page_size() as usize)];
        // SAFETY: the range is this mapping, and `flags` has a byte for each of its pages.
        check(unsafe { libc::mincore(self.start, self.length, flags.as_mut_ptr()) })?;
        Ok(flags.into_iter().map(|flag| flag & 1 == 1).collect())
    }
}

impl Drop for FileMapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping, and there is no reference into it.
        unsafe { libc::munmap(self.start, self.length) };
    }
}
