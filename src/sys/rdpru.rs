//! RDPRU, by which any program can read MPERF and APERF of the CPU that runs it.

/// Proof that the instruction works here. A flag is not enough: a hypervisor or a kernel can make it fault.
#[derive(Clone, Copy)]
pub struct Rdpru(());

#[derive(Clone, Copy)]
pub struct Registers {
    pub tsc: u64,
    pub mperf: u64,
    pub aperf: u64,
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::asm;
    use std::sync::Mutex;
    use std::{mem, ptr};

    use super::{Rdpru, Registers};

    const MPERF: u32 = 0;
    const APERF: u32 = 1;
    const OPCODE: [u8; 3] = [0x0f, 0x01, 0xfd];

    /// 0 where the instruction is skipped.
    ///
    /// # Safety
    /// The processor must have the instruction, or [`skip_instruction`] must handle SIGILL.
    unsafe fn rdpru(register: u32) -> u64 {
        let (mut low, mut high) = (0u32, 0u32);
        // SAFETY: it writes only these two registers and the flags, and the caller handles the fault.
        unsafe {
            asm!(".byte 0x0f, 0x01, 0xfd", in("ecx") register, inout("eax") low, inout("edx") high, options(nostack, nomem))
        };
        u64::from(high) << 32 | u64::from(low)
    }

    /// Steps over RDPRU. Any other SIGILL gets its default action.
    extern "C" fn skip_instruction(signal: libc::c_int, info: *mut libc::siginfo_t, context: *mut libc::c_void) {
        // SAFETY: with SA_SIGINFO the kernel passes both, valid until the handler returns. A positive code means a
        // fault, so RIP points at an instruction, and each byte is read only if those before it begin a longer one.
        // `signal` and `raise` may be called in a handler.
        unsafe {
            let rip = &mut (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs[libc::REG_RIP as usize];
            let code = ptr::with_exposed_provenance::<u8>(*rip as usize);
            if (*info).si_code > 0 && OPCODE.iter().enumerate().all(|(index, &byte)| *code.add(index) == byte) {
                *rip += OPCODE.len() as i64;
            } else {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
    }

    impl Rdpru {
        /// Tries the instruction under a handler that steps over it if it faults.
        pub fn prove() -> Option<Self> {
            static HANDLER_LOCK: Mutex<()> = Mutex::new(());
            let _guard = HANDLER_LOCK.lock().ok()?;
            // SAFETY: all zeros are valid for these C structures, and each call gets valid places. The instruction
            // runs only while the handler is in place and the signal is not blocked.
            let works = unsafe {
                let (mut action, mut before): (libc::sigaction, libc::sigaction) = mem::zeroed();
                let (mut only, mut mask): (libc::sigset_t, libc::sigset_t) = mem::zeroed();
                (action.sa_sigaction, action.sa_flags) = (skip_instruction as *const () as usize, libc::SA_SIGINFO);
                if libc::sigaction(libc::SIGILL, &raw const action, &raw mut before) != 0 {
                    return None;
                }
                libc::sigaddset(&raw mut only, libc::SIGILL);
                libc::pthread_sigmask(libc::SIG_UNBLOCK, &raw const only, &raw mut mask);
                let works = rdpru(MPERF) != 0 && rdpru(APERF) != 0;
                libc::pthread_sigmask(libc::SIG_SETMASK, &raw const mask, ptr::null_mut());
                libc::sigaction(libc::SIGILL, &raw const before, ptr::null_mut());
                works
            };
            works.then_some(Self(()))
        }

        pub fn read(self) -> Registers {
            // SAFETY: `self` proves the one instruction, and every x86-64 has the other.
            unsafe { Registers { tsc: std::arch::x86_64::_rdtsc(), mperf: rdpru(MPERF), aperf: rdpru(APERF) } }
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
impl Rdpru {
    pub fn prove() -> Option<Self> {
        None
    }

    /// There is no proof to call this on.
    pub fn read(self) -> Registers {
        Registers { tsc: 0, mperf: 0, aperf: 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_proof_survives_a_processor_without_the_instruction() {
        let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap();
        match Rdpru::prove() {
            Some(proof) => assert!(proof.read().mperf > 0),
            None => assert!(!cpuinfo.contains(" rdpru") || cpuinfo.contains(" hypervisor")),
        }
    }
}
