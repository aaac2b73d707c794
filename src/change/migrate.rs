//! Moves one process's own pages, a batch at a time. `migrate_pages` would do it in one call, which cannot be
//! cancelled, reports no progress, and as root takes shared pages along whether they are wanted or not.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;

use super::fit;
use super::results::{Migration, NotMovedReason};
use crate::collect::node_memory;
use crate::collect::process::{FileKind, MappingKind, Pagemap, ProcessFolder, Region};
use crate::ids::{NodeId, NodeSet, Tid};
use crate::sys::memory::{self, MoveScope, PageStatus};
use crate::sysfs::SysFs;

/// The kernel unmaps at most 2 MiB at a time within a call, and each call interrupts every CPU to drain its page
/// lists. Batches of this size keep both the stalls and those interrupts rare.
pub const BATCH_BYTES: usize = 16 << 20;
/// A page that is busy now, as under I/O, is often free a moment later.
const TRIES: usize = 3;
/// hugetlb memory is named by the start of each 2 MiB, in batches that hold a complete 1 GiB page.
pub const HUGE_STEP: usize = 2 << 20;
const HUGE_BATCH_BYTES: usize = 1 << 30;

/// Stands for a page whose mark could not be cleared. `move_pages` itself never gives this status.
const MARKED: PageStatus = Err(libc::ENOKEY);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum PageSize {
    /// Transparent huge pages too.
    Base,
    Huge,
    Gigantic,
}

/// What the pages of one batch have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct PageKind {
    size: PageSize,
    /// The cache of a file that others map is not the process's own, and stays even when shared pages go.
    /// Private copies of code are its own, though a forked process may share them.
    is_own_if_shared: bool,
    /// By `pagemap`, so that to touch them allocates nothing.
    is_known_resident: bool,
}

impl PageKind {
    fn of(region: &Region, has_pagemap: bool) -> Self {
        let size = match region.category {
            MappingKind::Huge if region.has_gigantic_pages() => PageSize::Gigantic,
            MappingKind::Huge => PageSize::Huge,
            _ => PageSize::Base,
        };
        let is_own_if_shared = matches!(region.file, None | Some(FileKind::SharedMemory | FileKind::Code));
        Self { size, is_own_if_shared, is_known_resident: has_pagemap && size == PageSize::Base }
    }

    /// The bytes that one address stands for.
    fn step(self) -> usize {
        if self.size == PageSize::Base { procfs::page_size() as usize } else { HUGE_STEP }
    }

    fn batch_bytes(self) -> usize {
        if self.size == PageSize::Base { BATCH_BYTES } else { HUGE_BATCH_BYTES }
    }
}

/// Is called with the bytes of each batch. An error stops the move.
pub type Advance<'a> = &'a mut dyn FnMut(u64) -> Result<(), NotMovedReason>;

/// Returns the bytes that count as progress.
type BatchHandler<'a> = dyn FnMut(&PageMover<'_>, Tid, Vec<usize>, PageKind) -> Result<u64, NotMovedReason> + 'a;

pub struct PageMover<'a> {
    pub folder: &'a ProcessFolder,
    pub nodes: &'a NodeSet,
    pub shared: bool,
    pub proceed: Advance<'a>,
}

/// Asks the kernel for permission without moving a page.
pub fn check_permission(tid: Tid, shared: bool) -> io::Result<()> {
    memory::move_to(tid, &[], NodeId(0), if shared { MoveScope::All } else { MoveScope::Exclusive }).map(drop)
}

impl PageMover<'_> {
    pub fn run(&mut self) -> Migration {
        let mut migration = Migration { nodes: self.nodes.clone(), ..Migration::default() };
        migration.stopped =
            self.walk(&mut |mover, tid, batch, kind| mover.move_batch(tid, batch, kind, &mut migration)).err();
        migration
    }

    /// Tells the node of each page, and moves none.
    pub fn locate_all(&mut self, found: &mut dyn FnMut(usize, NodeId)) -> Result<(), NotMovedReason> {
        self.walk(&mut |mover, tid, batch, kind| {
            let located = batch.iter().zip(mover.locate(tid, &batch, kind)?);
            located
                .filter_map(|(&address, node)| Some((address, node.ok()?)))
                .for_each(|(address, node)| found(address, node));
            Ok(0)
        })
    }

    /// Moves each page to a node of its own, in place of [`Self::nodes`].
    pub fn move_each(
        &mut self,
        node_for: &dyn Fn(usize) -> Option<NodeId>,
        migration: &mut Migration,
    ) -> Result<(), NotMovedReason> {
        self.walk(&mut |mover, tid, batch, kind| {
            let mut by_node: BTreeMap<NodeId, Vec<usize>> = BTreeMap::new();
            for (node, address) in batch.into_iter().filter_map(|address| Some((node_for(address)?, address))) {
                by_node.entry(node).or_default().push(address);
            }
            let move_to_node = |(node, addresses)| {
                let nodes = &NodeSet::single(node);
                let proceed = &mut |_| Ok(());
                PageMover { folder: mover.folder, nodes, shared: mover.shared, proceed }
                    .move_batch(tid, addresses, kind, migration)
            };
            by_node.into_iter().map(move_to_node).sum()
        })
    }

    /// Hands the process's pages to `handle`, a batch at a time.
    fn walk(&mut self, handle: &mut BatchHandler<'_>) -> Result<(), NotMovedReason> {
        let tid = self.folder.live_thread().ok_or(NotMovedReason::Ended)?;
        let regions = self.folder.regions(tid).ok_or(NotMovedReason::Ended)?;
        let pagemap = self.folder.pagemap(tid);
        // Small mappings share a batch, as each call costs far more than a page.
        let mut pending: BTreeMap<PageKind, Vec<usize>> = BTreeMap::new();
        for region in &regions {
            let kind = PageKind::of(region, pagemap.is_some());
            let mut rest = region.range.clone();
            while let Some(chunk) = next_chunk(pagemap.as_ref(), &mut rest, kind) {
                let batch = pending.entry(kind).or_default();
                batch.extend(candidates(pagemap.as_ref(), chunk, region, kind)?);
                // Even an empty batch is reported, so that a long search through holes can be cancelled.
                let is_full = batch.len() * kind.step() >= kind.batch_bytes() / 2;
                let handled = if is_full { handle(self, tid, std::mem::take(batch), kind)? } else { 0 };
                (self.proceed)(handled)?;
            }
        }
        for (kind, batch) in pending {
            let handled = handle(self, tid, batch, kind)?;
            (self.proceed)(handled)?;
        }
        self.ensure_alive(tid)
    }

    /// Moves pages of shared memory that thread `tid` has just touched. Returns the bytes that were remote before.
    pub fn move_mapped(
        &self,
        tid: Tid,
        addresses: Vec<usize>,
        page_bytes: usize,
        migration: &mut Migration,
    ) -> Result<u64, NotMovedReason> {
        let size = match page_bytes {
            ..HUGE_STEP => PageSize::Base,
            HUGE_BATCH_BYTES.. => PageSize::Gigantic,
            _ => PageSize::Huge,
        };
        let kind = PageKind { size, is_own_if_shared: true, is_known_resident: size == PageSize::Base };
        self.move_batch(tid, addresses, kind, migration)
    }

    /// The calls take a bare tid, so this comes right before each that changes something.
    fn ensure_alive(&self, tid: Tid) -> Result<(), NotMovedReason> {
        self.folder.thread_stat(tid).filter(|stat| stat.vsize > 0).map(drop).ok_or(NotMovedReason::Ended)
    }

    /// Returns the bytes that were remote before.
    fn move_batch(
        &self,
        tid: Tid,
        addresses: Vec<usize>,
        kind: PageKind,
        migration: &mut Migration,
    ) -> Result<u64, NotMovedReason> {
        let bytes = |pages: usize| (pages * kind.step()) as u64;
        let scope = if self.shared && kind.is_own_if_shared { MoveScope::All } else { MoveScope::Exclusive };
        let mut remote =
            self.still_remote(tid, kind, addresses.into_iter().map(|address| (address, Err(0))).collect())?;
        let before = bytes(remote.len());
        let mut refused = Vec::new();
        for attempt in 0..TRIES {
            refused.extend(remote.extract_if(.., |&mut (_, status)| status == Err(libc::EACCES) || status == MARKED));
            if remote.is_empty() {
                break;
            }
            // The kernel gives up on the rest of a call after a page that will not move, so each try starts elsewhere.
            let turn = if attempt == 0 { 0 } else { remote.len() / 2 };
            remote.rotate_left(turn);
            let addresses: Vec<usize> = remote.iter().map(|&(address, _)| address).collect();
            let node = self.node_with_most_room(bytes(addresses.len()), kind.size)?;
            self.ensure_alive(tid)?;
            let statuses = match memory::move_to(tid, &addresses, node, scope) {
                Err(error) if error.raw_os_error() == Some(libc::ENOMEM) => vec![Err(libc::ENOMEM); addresses.len()],
                statuses => statuses.map_err(|error| self.explain(tid, &error))?,
            };
            remote = self.still_remote(tid, kind, addresses.iter().copied().zip(statuses).collect())?;
            migration.moved_bytes += bytes(addresses.len() - remote.len());
        }
        for (_, status) in remote.into_iter().chain(refused) {
            let reason = match status {
                Err(libc::EACCES) if !kind.is_own_if_shared => continue,
                Err(libc::EACCES) => NotMovedReason::Shared,
                Err(libc::ENOMEM) if kind.size != PageSize::Base => NotMovedReason::NoHugePage,
                Err(libc::ENOMEM) => NotMovedReason::Full,
                MARKED => NotMovedReason::Marked,
                _ => NotMovedReason::Busy,
            };
            *migration.stayed.entry(reason).or_default() += bytes(1);
        }
        Ok(before)
    }

    fn still_remote(
        &self,
        tid: Tid,
        kind: PageKind,
        pages: Vec<(usize, PageStatus)>,
    ) -> Result<Vec<(usize, PageStatus)>, NotMovedReason> {
        let addresses: Vec<usize> = pages.iter().map(|&(address, _)| address).collect();
        let nodes = self.locate(tid, &addresses, kind)?;
        let remote = pages.into_iter().zip(nodes).filter_map(|((address, status), node)| match node {
            Ok(node) => (!self.nodes.contains(node)).then_some((address, status)),
            MARKED => Some((address, MARKED)),
            Err(_) => None,
        });
        Ok(remote.collect())
    }

    fn locate(&self, tid: Tid, addresses: &[usize], kind: PageKind) -> Result<Vec<PageStatus>, NotMovedReason> {
        let mut nodes = self.nodes_of(tid, addresses)?;
        if kind.is_known_resident {
            self.find_marked(tid, addresses, &mut nodes)?;
        }
        Ok(nodes)
    }

    fn nodes_of(&self, tid: Tid, addresses: &[usize]) -> Result<Vec<PageStatus>, NotMovedReason> {
        if addresses.is_empty() {
            return Ok(Vec::new());
        }
        memory::nodes_of(tid, addresses).map_err(|error| self.explain(tid, &error))
    }

    /// Linux 6.1 cannot find a page while NUMA balancing has marked it, and an access clears the mark.
    fn find_marked(&self, tid: Tid, addresses: &[usize], nodes: &mut [PageStatus]) -> Result<(), NotMovedReason> {
        let absent = addresses.iter().zip(nodes).filter(|(_, node)| matches!(node, Err(libc::ENOENT | libc::EFAULT)));
        let (absent, statuses): (Vec<usize>, Vec<&mut PageStatus>) = absent.unzip();
        if absent.is_empty() {
            return Ok(());
        }
        self.ensure_alive(tid)?;
        let found = match memory::touch_pages(tid, &absent) {
            Ok(()) => self.nodes_of(tid, &absent)?,
            Err(_) => {
                let pagemap = self.folder.pagemap(tid).ok_or(NotMovedReason::Ended)?;
                let is_hidden = |address, errno| pagemap.read(address, 1).is_ok_and(|page| page[0].is_hidden(errno));
                let status = |(&address, status): (&usize, &&mut PageStatus)| match **status {
                    Err(errno) if is_hidden(address, errno) => MARKED,
                    status => status,
                };
                absent.iter().zip(&statuses).map(status).collect()
            }
        };
        statuses.into_iter().zip(found).for_each(|(status, found)| *status = found);
        Ok(())
    }

    /// Is called for each batch, as others allocate meanwhile. That also fills several nodes evenly.
    fn node_with_most_room(&self, bytes: u64, size: PageSize) -> Result<NodeId, NotMovedReason> {
        let sysfs = SysFs::live();
        let candidates = self.nodes.iter().filter_map(|node| node_memory(&sysfs, node)).map(|memory| {
            let gigantic_pool = memory.free_gigantic_bytes.unwrap_or(0);
            let pool = match size {
                PageSize::Base => 0,
                PageSize::Huge => memory.free_huge_bytes.saturating_sub(gigantic_pool),
                PageSize::Gigantic => gigantic_pool,
            };
            (pool, fit::spare_bytes(&memory).unwrap_or(0), memory.node)
        });
        let (pool, spare, node) = candidates.max().ok_or(NotMovedReason::Full)?;
        if pool + spare >= bytes { Ok(node) } else { Err(NotMovedReason::Full) }
    }

    fn explain(&self, tid: Tid, error: &io::Error) -> NotMovedReason {
        match (self.ensure_alive(tid), error.raw_os_error()) {
            (Err(ended), _) => ended,
            (_, Some(libc::EACCES)) => NotMovedReason::Failed("its cpuset does not allow that node".into()),
            _ => NotMovedReason::Failed(error.to_string()),
        }
    }
}

/// Takes the next chunk off `rest`. Chunks end at multiples of their size, so that none splits a huge page.
fn next_chunk(pagemap: Option<&Pagemap>, rest: &mut Range<usize>, kind: PageKind) -> Option<Range<usize>> {
    let size = kind.batch_bytes();
    let start = match pagemap {
        Some(pagemap) if rest.len() > size => pagemap.skip_hole(rest)?,
        _ => rest.start,
    };
    rest.start = (start / size + 1).saturating_mul(size).min(rest.end);
    (start < rest.start).then_some(start..rest.start)
}

/// The resident pages of a chunk. Of a program or a library, only the private copies are the process's own.
fn candidates(
    pagemap: Option<&Pagemap>,
    batch: Range<usize>,
    region: &Region,
    kind: PageKind,
) -> Result<Vec<usize>, NotMovedReason> {
    let addresses = batch.clone().step_by(kind.step());
    let is_code = region.file == Some(FileKind::Code);
    let Some(pagemap) = pagemap.filter(|_| kind.is_known_resident) else {
        return Ok(if is_code { Vec::new() } else { addresses.collect() });
    };
    let pages = addresses.clone().zip(pagemap.read(batch.start, addresses.len()).map_err(|_| NotMovedReason::Ended)?);
    Ok(pages
        .filter(|(_, page)| page.is_resident() && !(is_code && page.is_of_file()))
        .map(|(address, _)| address)
        .collect())
}
