//! Finds where a process's pages lie. The kernel walks its page tables for this, and may stall it meanwhile.

use std::io::BufReader;

use procfs::ProcError;

use super::{ProcessFolder, numa_maps};
use crate::ids::ProcessId;
use crate::sample::{Pages, Placement};
use crate::sys;

pub fn locate_pages(id: ProcessId) -> Pages {
    match read(id) {
        Ok(placement) => Pages::Located(Placement { read_ns: sys::clock::now_ns(), ..placement }),
        Err(reason) => Pages::Unreadable(reason.into()),
    }
}

fn read(id: ProcessId) -> Result<Placement, String> {
    let ended = || "the process has ended".to_owned();
    let folder = ProcessFolder::reopen(id).map_err(|_| ended())?;
    if folder.is_kernel_thread() {
        return Err("a kernel thread has no pages of its own".to_owned());
    }
    // A main thread that has exited no longer sees the memory that the others still use.
    let survivor = || folder.tids().into_iter().find(|&tid| tid != id.pid.main_thread());
    let name = match folder.stat.state {
        'Z' => format!("task/{}/numa_maps", survivor().ok_or_else(ended)?),
        _ => "numa_maps".to_owned(),
    };
    let file = folder.file(&name).map_err(|error| match error {
        ProcError::PermissionDenied(_) if sys::effective_uid() == 0 => {
            "numa_maps is denied; grant CAP_SYS_PTRACE".to_owned()
        }
        ProcError::PermissionDenied(_) => "numa_maps is denied; run as root".to_owned(),
        ProcError::NotFound(_) if ProcessFolder::reopen(id).is_ok() => "this kernel has no NUMA support".to_owned(),
        _ => format!("numa_maps cannot be opened: {error}"),
    })?;
    let placement = numa_maps::parse(BufReader::new(file), &folder.files()).map_err(|_| ended())?;
    // An exit in the middle of the read cuts the file short without an error.
    let after = ProcessFolder::reopen(id).map_err(|_| ended())?;
    if after.stat.vsize == 0 && folder.stat.vsize != 0 { Err(ended()) } else { Ok(placement) }
}
