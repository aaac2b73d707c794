//! Finds the NUMA nodes of a process's pages. Reading `numa_maps` walks all its page tables, which takes 8 to 16 s per
//! TiB and may stall it, so the pages of a very large process are sampled instead.

use std::fs::File;
use std::io::{BufReader, Read};

use procfs::ProcError;

use super::zones::Zones;
use super::{ProcessFolder, estimate, numa_maps, segments, unusable_proc};
use crate::ids::{ProcessId, Tid};
use crate::sample::{Pages, Placement};
use crate::sys;
use crate::sysfs::SysFs;
use crate::text::Text;

const MAX_EXACT_BYTES: u64 = 8 << 30;
/// Reading a line of `numa_maps` walks its mapping, which is harmless up to this size.
const SMALL_REGION: usize = 256 << 20;

#[derive(Debug, thiserror::Error)]
enum PagesError {
    #[error("the process has ended")]
    Ended,
    #[error("a kernel thread has no pages of its own")]
    KernelThread,
    #[error(
        "sampling failed, and an exact count would stall the process; to count anyway, use --placement exact or press x"
    )]
    NotSampled,
    #[error("numa_maps is denied; {}", if sys::effective_uid() == 0 { "grant CAP_SYS_PTRACE" } else { "run as root" })]
    Denied,
    #[error("this kernel has no NUMA support")]
    NoNuma,
    #[error("numa_maps cannot be opened: {0}")]
    Unreadable(ProcError),
}

/// Whether pages are counted exactly or sampled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PlacementChoice {
    /// Exact up to 8 GiB resident, and sampled above.
    #[default]
    Auto,
    Exact,
    /// Sampled. If that is denied or inconclusive, exact up to 8 GiB resident.
    Sampled,
}

pub fn locate_pages(id: ProcessId, choice: PlacementChoice) -> Pages {
    match locate(id, choice) {
        Ok(placement) => Pages::Located(Placement { read_ns: sys::clock::now_ns(), ..placement }),
        Err(error) => Pages::Unreadable(error.to_string().into()),
    }
}

fn locate(id: ProcessId, choice: PlacementChoice) -> Result<Placement, PagesError> {
    let folder = ProcessFolder::reopen(id).map_err(|_| PagesError::Ended)?;
    if folder.is_kernel_thread() {
        return Err(PagesError::KernelThread);
    }
    let tid = folder.live_thread().ok_or(PagesError::Ended)?;
    let resident = folder.resident_bytes(tid).unwrap_or(0);
    let is_huge = resident > MAX_EXACT_BYTES && choice != PlacementChoice::Exact;
    let estimate = if is_huge || choice == PlacementChoice::Sampled { sampled(&folder, tid, resident) } else { None };
    let placement = match estimate {
        Some(placement) => placement,
        None if is_huge => return Err(open_numa_maps(&folder, tid).err().unwrap_or(PagesError::NotSampled)),
        None => counted(&folder, tid)?,
    };
    // If the process exits during the read, the file is truncated without an error.
    if folder.thread_stat(tid).is_some_and(|stat| stat.vsize > 0) { Ok(placement) } else { Err(PagesError::Ended) }
}

fn counted(folder: &ProcessFolder, tid: Tid) -> Result<Placement, PagesError> {
    let numa_maps = BufReader::new(open_numa_maps(folder, tid)?);
    let (placement, shared) = numa_maps::parse(numa_maps, &folder.files(tid)).map_err(|_| PagesError::Ended)?;
    let regions = if shared.is_empty() { Vec::new() } else { folder.regions(tid).ok_or(PagesError::Ended)? };
    Ok(Placement { segments: segments::of_process(folder.id().pid, &regions, &shared), ..placement })
}

fn open_numa_maps(folder: &ProcessFolder, tid: Tid) -> Result<File, PagesError> {
    folder.file(&format!("task/{tid}/numa_maps")).map_err(|error| match error {
        ProcError::PermissionDenied(_) => PagesError::Denied,
        ProcError::NotFound(_) if folder.thread_stat(tid).is_some() => PagesError::NoNuma,
        ProcError::NotFound(_) => PagesError::Ended,
        _ => PagesError::Unreadable(error),
    })
}

fn sampled(folder: &ProcessFolder, tid: Tid, resident_bytes: u64) -> Option<Placement> {
    if unusable_proc().is_some() {
        return None;
    }
    let regions = folder.regions(tid)?;
    let pagemap = folder.pagemap(tid);
    let nodes_of = |addresses: &[usize], zones: Option<&Zones>| {
        let by_frame = |address, errno| {
            let zones = zones?;
            let page = *pagemap.as_ref()?.read(address, 1).ok()?.first()?;
            if page.is_hidden(errno) { zones.node_of(page.frame()?) } else { None }
        };
        let statuses = sys::memory::nodes_of(tid, addresses).ok()?.into_iter().zip(addresses);
        Some(statuses.map(|(status, &address)| status.map_or_else(|errno| by_frame(address, errno), Some)).collect())
    };
    let is_shared =
        |address| pagemap.iter().flat_map(|pagemap| pagemap.read(address, 1)).flatten().any(|page| page.is_shared());
    let estimate = |zones: Option<&Zones>| {
        estimate::estimate(&regions, resident_bytes, |addresses| nodes_of(addresses, zones), is_shared)
    };
    let (nodes, shared) = match estimate(None) {
        Some(pages) => pages,
        // `move_pages` may have reported resident pages as absent. Their frame numbers still identify their nodes.
        None => estimate(Some(&Zones::parse(&SysFs::live().text("proc/zoneinfo")?)))?,
    };
    let is_cheap = regions.first().is_some_and(|first| first.range.len() <= SMALL_REGION);
    let policy = if is_cheap { task_policy(folder, tid) } else { None };
    let segments = segments::of_process(folder.id().pid, &regions, &shared);
    Some(Placement { read_ns: 0, nodes, is_sampled: true, policy, segments })
}

/// The process's memory policy, from the first line of `numa_maps`, which maps the executable. The kernel generates
/// only as many lines as a read has room for, so the line is read byte by byte.
fn task_policy(folder: &ProcessFolder, tid: Tid) -> Option<Text> {
    let bytes = BufReader::with_capacity(1, folder.file(&format!("task/{tid}/numa_maps")).ok()?).bytes();
    let line: Vec<u8> = bytes.map_while(Result::ok).take_while(|&byte| byte != b'\n').take(128).collect();
    // Large mappings may each have their own policy, so `default` on this line is inconclusive.
    numa_maps::policy_of(&String::from_utf8_lossy(&line)).filter(|policy| &**policy != "default")
}
