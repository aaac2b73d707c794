//! The monotonic clock, and the clocks that count a process's CPU time.

use std::sync::LazyLock;
use std::time::Instant;

use super::raw::{check, task};
use crate::ids::Pid;

/// Nanoseconds since the first call. Stepping the wall clock does not move it.
pub fn now_ns() -> u64 {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    u64::try_from(ORIGIN.elapsed().as_nanos()).unwrap_or(u64::MAX)
}

/// The CPU time of any process, for one system call and no descriptor.
pub fn process_cpu_ns(pid: Pid) -> Option<u64> {
    // The kernel's MAKE_PROCESS_CPUCLOCK. glibc's clock_getcpuclockid gives the same, for one more system call.
    const CPUCLOCK_SCHED: libc::clockid_t = 2;
    let clock = (!task(pid.0).ok()?) << 3 | CPUCLOCK_SCHED;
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
