//! Moves one process's own pages, a batch at a time. `migrate_pages` would do it in one call, which cannot be
//! cancelled, reports no progress, and as root takes shared pages along whether they are wanted or not.

use std::io;
use std::ops::Range;

use super::fit;
use super::outcome::{Migration, Stay};
use crate::collect::node_memory;
use crate::collect::process::{Category, FileKind, Pagemap, ProcessFolder, Region};
use crate::ids::{NodeId, NodeSet, Tid};
use crate::source::Source;
use crate::sys::memory::{self, PageStatus, Reach};

/// The kernel unmaps at most 2 MiB at a time within a call, and each call interrupts every CPU to drain its page
/// lists. Batches of this size keep both the stalls and those interrupts rare.
const BATCH_BYTES: usize = 16 << 20;
/// A page that is busy now, as under I/O, is often free a moment later.
const TRIES: usize = 3;
/// hugetlb memory is named by the start of each 2 MiB, in batches that hold even a 1 GiB page whole.
const HUGE_STEP: usize = 2 << 20;
const HUGE_BATCH_BYTES: usize = 1 << 30;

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
        let pagemap = self.folder.pagemap(tid);
        for region in &regions {
            let mut rest = region.range.clone();
            while let Some(batch) = next_batch(pagemap.as_ref(), &mut rest, region) {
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
        let bytes = |pages: usize| (pages * step(region)) as u64;
        // The cache of a file that others map is not the process's own, and stays even when shared pages go.
        let is_own_if_shared = matches!(region.file, None | Some(FileKind::SharedMemory));
        let reach = if self.shared && is_own_if_shared { Reach::All } else { Reach::Exclusive };
        let mut remote = self.still_remote(tid, addresses.into_iter().map(|address| (address, Err(0))).collect())?;
        let before = bytes(remote.len());
        let mut refused = Vec::new();
        for attempt in 0..TRIES {
            refused.extend(remote.extract_if(.., |&mut (_, status)| status == Err(libc::EACCES)));
            if remote.is_empty() {
                break;
            }
            // The kernel gives up on the rest of a call after a page that will not move, so each try starts elsewhere.
            let turn = if attempt == 0 { 0 } else { remote.len() / 2 };
            remote.rotate_left(turn);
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
        for (_, status) in remote.into_iter().chain(refused) {
            let reason = match status {
                Err(libc::EACCES) if !is_own_if_shared => continue,
                Err(libc::EACCES) => Stay::Shared,
                Err(libc::ENOMEM) if region.category == Category::Huge => Stay::NoHugePage,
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

/// The bytes that one address stands for.
fn step(region: &Region) -> usize {
    if region.category == Category::Huge { HUGE_STEP } else { procfs::page_size() as usize }
}

/// Takes the next stretch off `rest`. Stretches end at multiples of their size, so that none splits a huge page.
fn next_batch(pagemap: Option<&Pagemap>, rest: &mut Range<usize>, region: &Region) -> Option<Range<usize>> {
    let size = if region.category == Category::Huge { HUGE_BATCH_BYTES } else { BATCH_BYTES };
    let start =
        pagemap.filter(|_| rest.start < rest.end).map_or(Some(rest.start), |pagemap| pagemap.skip_hole(rest))?;
    rest.start = (start / size + 1).saturating_mul(size).min(rest.end);
    (start < rest.start).then_some(start..rest.start)
}

/// The resident pages of a stretch. Of a program or a library, only the private copies are the process's own.
fn candidates(pagemap: Option<&Pagemap>, batch: Range<usize>, region: &Region) -> Result<Vec<usize>, Stay> {
    let (addresses, is_code) = (batch.clone().step_by(step(region)), region.file == Some(FileKind::Code));
    let Some(pagemap) = pagemap.filter(|_| region.category != Category::Huge) else {
        return Ok(addresses.filter(|_| !is_code).collect());
    };
    let pages = addresses.clone().zip(pagemap.read(batch.start, addresses.len()).map_err(|_| Stay::Ended)?);
    Ok(pages
        .filter(|(_, page)| page.is_resident() && !(is_code && page.is_of_file()))
        .map(|(address, _)| address)
        .collect())
}
