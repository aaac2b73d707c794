//! The monotonic clock, and the clocks that count a process's CPU time.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::raw::{check, task};
use crate::ids::Pid;

static START_NS: AtomicU64 = AtomicU64::new(0);

/// Nanoseconds since the first call, unless [`continue_from`] was called. Stepping the wall clock does not move it.
pub fn now_ns() -> u64 {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    u64::try_from(ORIGIN.elapsed().as_nanos()).unwrap_or(u64::MAX).saturating_add(START_NS.load(Ordering::Relaxed))
}

/// Lets [`now_ns`] go on from the end of a history. Call it before the first sample.
pub fn continue_from(start_ns: u64) {
    START_NS.store(start_ns, Ordering::Relaxed);
}

/// How long the machine has been suspended since it booted.
pub fn time_suspended() -> Duration {
    let read = |clock| {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is a valid place for the result.
        unsafe { libc::clock_gettime(clock, &raw mut time) };
        Duration::new(time.tv_sec.unsigned_abs(), time.tv_nsec as u32)
    };
    // In this order, a delay between the two readings cannot pass for a suspend.
    read(libc::CLOCK_BOOTTIME).saturating_sub(read(libc::CLOCK_MONOTONIC))
}

/// The CPU time of any process, for one system call and no descriptor.
pub fn process_cpu_ns(pid: Pid) -> Option<u64> {
    // The kernel's MAKE_PROCESS_CPUCLOCK. glibc's clock_getcpuclockid gives the same, for one more system call.
    const CPUCLOCK_SCHED: libc::clockid_t = 2;
    read_ns((!task(pid.0).ok()?) << 3 | CPUCLOCK_SCHED)
}

/// `CLOCK_MONOTONIC` itself, for comparing with the kernel's timestamps.
pub fn monotonic_ns() -> u64 {
    read_ns(libc::CLOCK_MONOTONIC).unwrap_or(0)
}

fn read_ns(clock: libc::clockid_t) -> Option<u64> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place for the result.
    check(unsafe { libc::clock_gettime(clock, &raw mut time) }).ok()?;
    Some(time.tv_sec.unsigned_abs().wrapping_mul(1_000_000_000).wrapping_add(time.tv_nsec.unsigned_abs()))
}

/// Runs additions that each wait for the one before, and returns the cycles that they must take. None on a processor
/// for which there is no such loop.
pub fn run_dependent_additions() -> Option<u64> {
    #[cfg(target_arch = "x86_64")]
    {
        const LOOPS: u64 = 10_000;
        const PER_LOOP: u64 = 100;
        // SAFETY: it changes only its own registers and the flags.
        unsafe {
            // Recent cores fold the addition of a constant, so a register is added to itself.
            std::arch::asm!(
                "2:", ".rept {per_loop}", "add {sum}, {sum}", ".endr", "dec {loops}", "jnz 2b",
                per_loop = const PER_LOOP, sum = inout(reg) 1u64 => _, loops = inout(reg) LOOPS => _,
                options(nomem, nostack),
            );
        }
        Some(LOOPS * PER_LOOP)
    }
    #[cfg(not(target_arch = "x86_64"))]
    None
}
