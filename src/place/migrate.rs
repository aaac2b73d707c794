//! Moves one process's own pages, a batch at a time. `migrate_pages` would do it in one call, which cannot be
//! cancelled, reports no progress, and as root takes shared pages along whether they are wanted or not.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::fit;
use super::outcome::{Migration, Stay};
use crate::collect::node_memory;
use crate::collect::process::{Category, FileKind, ProcessFolder, Region};
use crate::ids::{NodeId, NodeSet, Tid};
use crate::source::Source;
use crate::sys::memory::{self, PageStatus, Reach};

/// The kernel unmaps at most 2 MiB at a time within a call, and each call interrupts every CPU to drain its page
/// lists. Batches of this size keep both the stalls and those interrupts rare.
const BATCH_BYTES: usize = 16 << 20;
/// A page that is busy now, as under I/O, is often free a moment later.
const TRIES: usize = 3;
const PAGEMAP_PRESENT: u64 = 1 << 63;
const PAGEMAP_OF_FILE: u64 = 1 << 61;

pub struct Mover<'a> {
    pub folder: &'a ProcessFolder,
    pub nodes: &'a NodeSet,
    pub shared: bool,
    /// Is told the bytes dealt with by each batch, and says whether to go on.
    pub proceed: &'a mut dyn FnMut(u64) -> bool,
}

/// Moves nothing.
pub fn check_permission(tid: Tid, shared: bool) -> io::Result<()> {
    memory::move_to(tid, &[], NodeId(0), if shared { Reach::All } else { Reach::Exclusive }).map(drop)
}

impl Mover<'_> {
    pub fn run(&mut self) -> Migration {
        let mut migration = Migration { nodes: self.nodes.clone(), ..Migration::default() };
        migration.stopped = self.move_all(&mut migration).err();
        migration
    }

    fn move_all(&mut self, migration: &mut Migration) -> Result<(), Stay> {
        let tid = self.folder.live_thread().ok_or(Stay::Ended)?;
        let regions = self.folder.regions(tid).ok_or(Stay::Ended)?;
        let pagemap = self.folder.file(&format!("task/{tid}/pagemap")).ok();
        for region in &regions {
            let mut rest = region.range.clone();
            while let Some(batch) = next_batch(pagemap.as_ref(), &mut rest) {
                let addresses = candidates(pagemap.as_ref(), batch, region)?;
                let dealt_with = self.move_batch(tid, addresses, region, migration)?;
                (self.proceed)(dealt_with).then_some(()).ok_or(Stay::Cancelled)?;
            }
        }
        self.ensure_alive(tid)
    }

    /// The calls take a bare tid, so this comes right before each that changes something.
    fn ensure_alive(&self, tid: Tid) -> Result<(), Stay> {
        self.folder.thread_stat(tid).filter(|stat| stat.vsize > 0).map(drop).ok_or(Stay::Ended)
    }

    /// Returns the bytes that were remote before.
    fn move_batch(
        &self,
        tid: Tid,
        addresses: Vec<usize>,
        region: &Region,
        migration: &mut Migration,
    ) -> Result<u64, Stay> {
        let bytes = |pages: usize| pages as u64 * procfs::page_size();
        // The cache of a file that others map is not the process's own, and stays even when shared pages go.
        let is_own_if_shared = matches!(region.file, None | Some(FileKind::SharedMemory));
        let reach = if self.shared && is_own_if_shared { Reach::All } else { Reach::Exclusive };
        let mut remote = self.still_remote(tid, addresses.into_iter().map(|address| (address, Err(0))).collect())?;
        let before = bytes(remote.len());
        for _ in 0..TRIES {
            if remote.iter().all(|&(_, status)| status == Err(libc::EACCES)) {
                break;
            }
            let addresses: Vec<usize> = remote.iter().map(|&(address, _)| address).collect();
            let node = self.roomiest(bytes(addresses.len()), region.category == Category::Huge)?;
            self.ensure_alive(tid)?;
            let statuses = match memory::move_to(tid, &addresses, node, reach) {
                Err(error) if error.raw_os_error() == Some(libc::ENOMEM) => vec![Err(libc::ENOMEM); addresses.len()],
                statuses => statuses.map_err(|error| self.explain(tid, &error))?,
            };
            remote = self.still_remote(tid, addresses.iter().copied().zip(statuses).collect())?;
            migration.moved_bytes += bytes(addresses.len() - remote.len());
        }
        for (_, status) in remote {
            let reason = match status {
                Err(libc::EACCES) if !is_own_if_shared => continue,
                Err(libc::EACCES) => Stay::Shared,
                _ if region.category == Category::Huge => Stay::NoHugePage,
                Err(libc::ENOMEM) => Stay::Full,
                _ => Stay::Busy,
            };
            *migration.stayed.entry(reason).or_default() += bytes(1);
        }
        Ok(before)
    }

    fn still_remote(&self, tid: Tid, pages: Vec<(usize, PageStatus)>) -> Result<Vec<(usize, PageStatus)>, Stay> {
        if pages.is_empty() {
            return Ok(pages);
        }
        let addresses: Vec<usize> = pages.iter().map(|&(address, _)| address).collect();
        let nodes = memory::nodes_of(tid, &addresses).map_err(|error| self.explain(tid, &error))?;
        let remote = pages.into_iter().zip(nodes).filter(|(_, node)| node.is_ok_and(|node| !self.nodes.contains(node)));
        Ok(remote.map(|(page, _)| page).collect())
    }

    /// Asked anew for each batch, as others allocate meanwhile. That also fills several nodes evenly.
    fn roomiest(&self, bytes: u64, is_huge: bool) -> Result<NodeId, Stay> {
        let source = Source::live();
        let rooms = self.nodes.iter().filter_map(|node| node_memory(&source, node)).map(|memory| {
            let pool = if is_huge { memory.free_huge_bytes } else { 0 };
            (pool, fit::spare_bytes(&memory).unwrap_or(0), memory.node)
        });
        rooms.max().filter(|&(pool, spare, _)| pool + spare >= bytes).map(|(.., node)| node).ok_or(Stay::Full)
    }

    fn explain(&self, tid: Tid, error: &io::Error) -> Stay {
        match (self.ensure_alive(tid), error.raw_os_error()) {
            (Err(ended), _) => ended,
            (_, Some(libc::EACCES)) => Stay::Failed("its cpuset does not allow that node".into()),
            _ => Stay::Failed(error.to_string()),
        }
    }
}

/// Takes the next stretch off `rest`. Stretches end at multiples of their size, so that none splits a THP.
fn next_batch(pagemap: Option<&File>, rest: &mut Range<usize>) -> Option<Range<usize>> {
    let hint = pagemap.filter(|_| rest.start < rest.end).map(|pagemap| memory::first_resident(pagemap, rest));
    let start = match hint {
        Some(Ok(first)) => first?,
        _ => rest.start,
    };
    rest.start = (start / BATCH_BYTES + 1).saturating_mul(BATCH_BYTES).min(rest.end);
    (start < rest.start).then_some(start..rest.start)
}

/// The resident pages of a stretch. Of a program or a library, only the private copies are the process's own.
fn candidates(pagemap: Option<&File>, batch: Range<usize>, region: &Region) -> Result<Vec<usize>, Stay> {
    let page = procfs::page_size() as usize;
    let (addresses, is_code) = (batch.clone().step_by(page), region.file == Some(FileKind::Code));
    let Some(pagemap) = pagemap else { return Ok(addresses.filter(|_| !is_code).collect()) };
    let mut entries = vec![0; addresses.len() * 8];
    // The file reads as empty once its process has ended or has become another program.
    pagemap.read_exact_at(&mut entries, (batch.start / page * 8) as u64).map_err(|_| Stay::Ended)?;
    let flags = entries.as_chunks().0.iter().map(|&entry| u64::from_ne_bytes(entry));
    let is_wanted = |flags: u64| flags & PAGEMAP_PRESENT != 0 && !(is_code && flags & PAGEMAP_OF_FILE != 0);
    Ok(addresses.zip(flags).filter(|&(_, flags)| is_wanted(flags)).map(|(address, _)| address).collect())
}
