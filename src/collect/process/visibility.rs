//! The ways in which `/proc` can show fewer processes than the machine has, or others than system calls mean.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process;

/// The kernel's `PROC_PID_INIT_INO`.
const HOSTS_PID_NAMESPACE: u64 = 0xefff_fffc;

/// Says so where a pid in `/proc` cannot be taken for the same process in a system call.
pub fn unusable_proc() -> Option<&'static str> {
    match fs::read_link("/proc/self") {
        Ok(own) if own == Path::new(&process::id().to_string()) => None,
        Err(_) if !Path::new("/proc/1").exists() => Some("/proc shows no processes; mount the host's /proc"),
        _ => Some("/proc is not this pid namespace's, so masks are unknown and pinning is off"),
    }
}

/// Says why, where some processes or their masks cannot be seen.
pub fn hidden_processes() -> Option<&'static str> {
    unusable_proc().or_else(|| match () {
        () if pid_namespace() != HOSTS_PID_NAMESPACE => {
            Some("only the processes of this pid namespace are seen; run on the host")
        }
        () if File::open("/proc/1/stat").is_err() => Some("hidepid hides other users' processes; run as root"),
        () => None,
    })
}

/// A kernel without pid namespaces has no such file.
pub fn pid_namespace() -> u64 {
    fs::metadata("/proc/self/ns/pid").map_or(HOSTS_PID_NAMESPACE, |namespace| namespace.ino())
}
