//! The limit on open descriptors, and threads that each get that limit to themselves.

use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{LazyLock, mpsc};
use std::{io, ptr, thread};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::raw::check;

/// Standard input, output and error, which every table keeps.
pub const STANDARD_STREAMS: usize = 3;

static INHERITED: LazyLock<Rlimit> = LazyLock::new(|| getrlimit(Resource::Nofile));

/// Makes a command start with the limit that this process was given, and not with the raised one.
pub fn pass_on_inherited_limit(command: &mut Command) -> &mut Command {
    let limit = *INHERITED;
    // SAFETY: between fork and exec the closure makes one system call, which only reads its own copy of the limit.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) }
}

/// Reads once, and returns the complete words.
pub(super) fn read_words<'a>(file: &impl AsRawFd, words: &'a mut [u64]) -> io::Result<&'a [u64]> {
    // SAFETY: the kernel writes at most the given number of bytes, which is the size of `words`.
    let bytes = check(unsafe { libc::read(file.as_raw_fd(), words.as_mut_ptr().cast(), size_of_val(words)) } as i64)?;
    Ok(&words[..bytes as usize / size_of::<u64>()])
}

/// Raises the soft limit to the hard one where that is allowed, and returns the limit in force.
pub fn raise_limit() -> usize {
    let limit = *INHERITED;
    let is_raised = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).is_ok();
    let in_force = if is_raised { limit.maximum } else { limit.current };
    in_force.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}

/// Starts a thread with a descriptor table of its own, in which only the standard streams are open.
///
/// # Safety
/// A descriptor's number means another file on each side. So `body` must not capture a descriptor, reach one through
/// shared state, or send one to another thread.
pub(super) unsafe fn spawn_with_own_table(
    name: &str,
    limit: usize,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<()> {
    let (report, outcome) = mpsc::channel();
    let thread = thread::Builder::new().name(name.to_owned()).stack_size(256 << 10);
    thread.spawn(move || {
        let detached = block_signals().and_then(|()| detach_table(limit));
        let ready = detached.is_ok();
        if report.send(detached).is_ok() && ready {
            body();
        }
    })?;
    outcome.recv().map_err(io::Error::other)?
}

/// A handler that ran on such a thread would write to whatever has the number of its pipe there.
fn block_signals() -> io::Result<()> {
    let mut all = MaybeUninit::uninit();
    // SAFETY: `sigfillset` initialises the set before `pthread_sigmask` reads it.
    let error = unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_BLOCK, all.as_ptr(), ptr::null_mut())
    };
    if error == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(error)) }
}

fn detach_table(limit: usize) -> io::Result<()> {
    // SAFETY: this closes copies in a new table, which nothing on this fresh thread owns. The originals stay open.
    let closed = unsafe { libc::syscall(libc::SYS_close_range, STANDARD_STREAMS, u32::MAX, libc::CLOSE_RANGE_UNSHARE) };
    if check(closed).is_ok() {
        return Ok(());
    }
    // Before Linux 5.9 the same takes two steps.
    // SAFETY: the call takes no pointer, and leaves every descriptor open.
    check(unsafe { libc::unshare(libc::CLONE_FILES) })?;
    for descriptor in (STANDARD_STREAMS..limit).map_while(|number| number.try_into().ok()) {
        // SAFETY: the table is this thread's alone by now, so these are unowned copies too.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::os::fd::AsRawFd;

    use super::*;

    #[test]
    fn a_thread_with_its_own_table_starts_empty_and_closes_nothing_of_ours() {
        let ours = File::open("/dev/null").unwrap();
        let (send, receive) = mpsc::channel();
        let first_number = move || send.send(File::open("/dev/null").unwrap().as_raw_fd()).unwrap();
        // SAFETY: only a number is sent, and it is not used as a descriptor.
        unsafe { spawn_with_own_table("test", 1024, first_number) }.unwrap();
        assert_eq!(receive.recv(), Ok(3));
        assert!(ours.metadata().is_ok());
    }
}
