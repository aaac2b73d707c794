//! A thread's CPU mask, at any size: libc's own `cpu_set_t` ends at 1,024 CPUs.

use std::io;

use super::raw::{check, task};
use crate::ids::{CpuId, CpuSet, Tid};

const MAX_WORDS: usize = 1024;

pub fn this_thread() -> Tid {
    Tid(rustix::thread::gettid().as_raw_pid().unsigned_abs())
}

/// Where the caller runs at this instant.
pub fn this_cpu() -> Option<CpuId> {
    // SAFETY: the call takes no argument.
    u32::try_from(unsafe { libc::sched_getcpu() }).ok().map(CpuId)
}

/// The online CPUs that the thread may run on.
pub fn get(tid: Tid) -> io::Result<CpuSet> {
    let tid = task(tid.0)?;
    read_growing(|words| {
        // SAFETY: the kernel writes at most the given number of bytes, which is the size of `words`.
        check(unsafe { libc::syscall(libc::SYS_sched_getaffinity, tid, size_of_val(words), words.as_mut_ptr()) })
    })
}

/// The kernel answers `EINVAL` until the buffer has a bit for every possible CPU.
fn read_growing(mut read: impl FnMut(&mut [u64]) -> io::Result<i64>) -> io::Result<CpuSet> {
    let mut words = vec![0; 16];
    loop {
        match read(&mut words) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) && words.len() < MAX_WORDS => {
                words.resize(words.len() * 2, 0);
            }
            result => return result.map(|_| CpuSet::from_words(&words)),
        }
    }
}

/// Asks for a mask. The kernel may narrow it silently, so read it back.
pub fn set(tid: Tid, cpus: &CpuSet) -> io::Result<()> {
    let (tid, words) = (task(tid.0)?, cpus.to_words());
    // SAFETY: the kernel reads at most the given number of bytes, which is the size of `words`.
    check(unsafe { libc::syscall(libc::SYS_sched_setaffinity, tid, size_of_val(&*words), words.as_ptr()) })?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_buffer_grows_for_a_kernel_with_8192_cpus() {
        let mask = read_growing(|words| {
            let last = words.get_mut(127).ok_or(io::Error::from_raw_os_error(libc::EINVAL))?;
            *last = 1 << 63;
            Ok(1024)
        });
        assert_eq!(mask.unwrap().to_string(), "8191");
    }

    #[test]
    fn id_zero_never_means_the_caller() {
        assert_eq!(get(Tid(0)).unwrap_err().raw_os_error(), Some(libc::ESRCH));
    }
}
