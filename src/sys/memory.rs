//! Asking where pages are, moving them, and setting a memory policy.

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::{io, ptr};

use super::raw::{check, task};
use crate::ids::{NodeId, NodeSet, Tid};

/// A page's node, or the `errno` that the kernel returned for it.
pub type PageStatus = Result<NodeId, i32>;

/// The kernel leaves statuses unwritten when a call stops early.
const UNWRITTEN: i32 = -libc::ECANCELED;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MoveScope {
    /// Pages that no other process maps.
    Exclusive = 2,
    /// Needs `CAP_SYS_NICE`.
    All = 4,
}

fn move_pages(tid: Tid, addresses: &[usize], target: Option<(NodeId, MoveScope)>) -> io::Result<Vec<PageStatus>> {
    let nodes = target.map(|(node, _)| vec![node.0; addresses.len()]);
    let nodes = nodes.as_ref().map_or(ptr::null(), Vec::as_ptr);
    let flags = target.map_or(0, |(_, scope)| scope as i32);
    let (tid, count) = (task(tid.0)?, addresses.len());
    let mut statuses = vec![UNWRITTEN; count];
    // SAFETY: each array has the stated number of elements, or is null where the kernel allows it.
    // The addresses are the other process's, and are never dereferenced here.
    check(unsafe {
        libc::syscall(libc::SYS_move_pages, tid, count, addresses.as_ptr(), nodes, statuses.as_mut_ptr(), flags)
    })?;
    let decode = |status: i32| u32::try_from(status).map(NodeId).map_err(|_| status.saturating_neg());
    Ok(statuses.into_iter().map(decode).collect())
}

/// glibc gives each thread that allocates an arena of 64 MiB, up to eight for each CPU. Hundreds of helper threads
/// would reserve gigabytes for nothing.
pub fn share_arenas() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes no pointer, and only sets a limit.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 2);
    }
}

/// The node of each page. It moves nothing.
pub fn nodes_of(tid: Tid, addresses: &[usize]) -> io::Result<Vec<PageStatus>> {
    move_pages(tid, addresses, None)
}

/// The statuses explain a failure, but only [`nodes_of`] tells what moved: part of a huge page can be reported as
/// busy though it went along. With no address, this only checks the permission.
pub fn move_to(tid: Tid, addresses: &[usize], node: NodeId, scope: MoveScope) -> io::Result<Vec<PageStatus>> {
    move_pages(tid, addresses, Some((node, scope)))
}

/// Reads a byte of each page, which clears the mark that NUMA balancing has put on it. A page that cannot be read is
/// skipped. The caller's policy becomes "local", or the kernel would move the pages to the caller's node.
pub fn touch_pages(tid: Tid, mut addresses: &[usize]) -> io::Result<()> {
    const MAX_VECTORS: usize = 1024;
    set_policy(Policy::Local, &NodeSet::default())?;
    let (tid, mut bytes) = (task(tid.0)?, [0u8; MAX_VECTORS]);
    while !addresses.is_empty() {
        let vector = |&address: &usize| libc::iovec { iov_base: ptr::without_provenance_mut(address), iov_len: 1 };
        let remote: Vec<libc::iovec> = addresses.iter().take(MAX_VECTORS).map(vector).collect();
        let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: remote.len() };
        // SAFETY: `local` has room for a byte from each of `remote`, whose addresses are the other process's.
        let read = unsafe { libc::process_vm_readv(tid, &raw const local, 1, remote.as_ptr(), remote.len() as _, 0) };
        let read = match check(read as i64) {
            Err(error) if error.raw_os_error() == Some(libc::EFAULT) => 0,
            read => read? as usize,
        };
        // The call stops at the first page that it cannot read.
        addresses = &addresses[(read + 1).min(remote.len())..];
    }
    Ok(())
}

/// The first resident address of a range, by `PAGEMAP_SCAN` (Linux 6.7), which skips a hole of terabytes at once.
pub fn first_resident(pagemap: &File, range: &Range<usize>) -> io::Result<Option<usize>> {
    const PAGEMAP_SCAN: u32 = 0xc060_6610;
    const PAGE_IS_PRESENT: u64 = 1 << 3;
    // The kernel's `page_region` and `pm_scan_arg`, whose fields are all 64 bits wide.
    let mut found = [0u64; 3];
    let start = range.start as u64;
    let end = range.end as u64;
    let vector = found.as_mut_ptr() as u64;
    let mut scan: [u64; 12] = [96, 0, start, end, 0, vector, 1, 1, 0, PAGE_IS_PRESENT, 0, PAGE_IS_PRESENT];
    // SAFETY: `scan` has the size that it states, and points to room for the one region that it asks for.
    let regions = check(unsafe { libc::ioctl(pagemap.as_raw_fd(), PAGEMAP_SCAN as _, scan.as_mut_ptr()) })?;
    Ok((regions > 0).then_some(found[0] as usize))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    Local,
    Preferred,
    Bind,
    Interleave,
}

/// For the calling thread, and for whatever it executes or starts.
pub fn set_policy(policy: Policy, nodes: &NodeSet) -> io::Result<()> {
    const MPOL_PREFERRED_MANY: i32 = 5;
    let (mode, words) = match policy {
        Policy::Local => (libc::MPOL_LOCAL, vec![0]),
        Policy::Preferred if nodes.len() > 1 => (MPOL_PREFERRED_MANY, nodes.to_words()),
        Policy::Preferred => (libc::MPOL_PREFERRED, nodes.to_words()),
        Policy::Bind => (libc::MPOL_BIND, nodes.to_words()),
        Policy::Interleave => (libc::MPOL_INTERLEAVE, nodes.to_words()),
    };
    // SAFETY: the kernel reads one bit fewer than it is told, which is exactly the bits of `words`.
    check(unsafe { libc::syscall(libc::SYS_set_mempolicy, mode, words.as_ptr(), words.len() * 64 + 1) }).map(drop)
}
