//! Detects when `/proc` hides processes, or uses different pids than our system calls do.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process;

/// The kernel's `PROC_PID_INIT_INO`.
const HOST_PID_NAMESPACE: u64 = 0xefff_fffc;

/// The reason, if pids from `/proc` cannot be used in system calls.
pub fn unusable_proc() -> Option<&'static str> {
    match fs::read_link("/proc/self") {
        Ok(own) if own == Path::new(&process::id().to_string()) => None,
        Err(_) if !Path::new("/proc/1").exists() => Some("/proc shows no processes; mount the host's /proc"),
        _ => Some("/proc is from another pid namespace, so masks are unknown and pinning is off"),
    }
}

/// The reason, if some processes or their affinity masks are not visible.
pub fn hidden_processes() -> Option<&'static str> {
    if let Some(reason) = unusable_proc() {
        Some(reason)
    } else if pid_namespace() != HOST_PID_NAMESPACE {
        Some("only the processes of this pid namespace are visible; run on the host")
    } else if File::open("/proc/1/stat").is_err() {
        Some("hidepid hides other users' processes; run as root")
    } else {
        None
    }
}

/// The inode number of our pid namespace. A kernel without pid namespaces counts as the host's.
pub fn pid_namespace() -> u64 {
    fs::metadata("/proc/self/ns/pid").map_or(HOST_PID_NAMESPACE, |namespace| namespace.ino())
}
