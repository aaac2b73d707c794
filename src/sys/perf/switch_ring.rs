//! One CPU's ring buffer of context-switch records.
//!
//! perf-event2's `Sampler` holds a descriptor for each ring. The mapping alone keeps the event alive, so this holds none.

use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{io, ptr};

use perf_event::events::Software;
use perf_event::{Builder, Clock, SampleFlag};

use crate::ids::CpuId;

/// The places of `data_head` and `data_tail` in `perf_event_mmap_page`, in words.
const HEAD_WORD: usize = 1024 / WORD_BYTES;
const TAIL_WORD: usize = HEAD_WORD + 1;
const WORD_BYTES: usize = size_of::<u64>();

/// It also has the records of forks, exits and losses. Each record ends with the current task's ids and the time on
/// `CLOCK_MONOTONIC`.
pub struct SwitchRing {
    /// A page of control fields, and then the data.
    mapping: *mut u64,
    page_bytes: usize,
    data_bytes: usize,
    /// Positions in bytes, which do not wrap. The records between the two are ours to read.
    tail: u64,
    head: u64,
}

// SAFETY: the mapping belongs to this value alone, and to no thread.
unsafe impl Send for SwitchRing {}

#[derive(Clone, Copy)]
pub struct RecordHeader {
    pub kind: u32,
    pub misc: u16,
    /// The header included.
    pub words: usize,
}

impl SwitchRing {
    /// `data_bytes` is a power of two, and at least a page.
    pub fn open(cpu: CpuId, data_bytes: usize) -> io::Result<Self> {
        let page_bytes = procfs::page_size() as usize;
        if !data_bytes.is_power_of_two() || data_bytes < page_bytes {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let mut builder = Builder::new(Software::DUMMY);
        builder.any_pid().one_cpu(cpu.0 as usize).context_switch(true).task(true).enabled(true);
        builder.sample_id_all(true).sample(SampleFlag::TID | SampleFlag::TIME).clockid(Clock::MONOTONIC);
        // Nobody waits on it, so the kernel's wake-ups should be rare.
        let event = builder.wakeup_watermark(data_bytes).build()?;
        let length = page_bytes + data_bytes;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel chooses the address, so no existing mapping is replaced.
        let start = unsafe { libc::mmap(ptr::null_mut(), length, access, libc::MAP_SHARED, event.as_raw_fd(), 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { mapping: start.cast(), page_bytes, data_bytes, tail: 0, head: 0 })
    }

    fn control(&self, word: usize) -> &AtomicU64 {
        // SAFETY: the word is aligned, within the first page, and lives as long as `self`. The kernel uses it atomically.
        unsafe { AtomicU64::from_ptr(self.mapping.add(word)) }
    }

    /// Takes over the records that the kernel has written since the last call.
    pub fn acquire(&mut self) {
        self.head = self.control(HEAD_WORD).load(Ordering::Acquire);
    }

    /// Gives the space of the records that were skipped back to the kernel.
    pub fn release(&mut self) {
        self.control(TAIL_WORD).store(self.tail, Ordering::Release);
    }

    /// Of the oldest acquired record, if there is one.
    pub fn header(&self) -> Option<RecordHeader> {
        let header = (self.tail < self.head).then(|| self.word(0))?;
        let words = usize::from((header >> 48) as u16) / WORD_BYTES;
        Some(RecordHeader { kind: header as u32, misc: (header >> 32) as u16, words: words.max(1) })
    }

    /// A word of that record. Records are made of whole words, so none is split by the end of the ring.
    pub fn word(&self, index: usize) -> u64 {
        let offset = (self.tail as usize).wrapping_add(index * WORD_BYTES) & (self.data_bytes - 1);
        // SAFETY: the mask keeps the word within the data, and the division aligns it. Any bits are a valid `u64`.
        unsafe { self.mapping.add((self.page_bytes + offset) / WORD_BYTES).read_volatile() }
    }

    pub fn skip(&mut self, header: RecordHeader) {
        self.tail += (header.words * WORD_BYTES) as u64;
    }
}

impl Drop for SwitchRing {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping, and there is no reference into it.
        unsafe { libc::munmap(self.mapping.cast(), self.page_bytes + self.data_bytes) };
    }
}
