//! Safe wrappers for system calls and instructions. No other module uses `unsafe`.
#![allow(unsafe_code)]

pub mod affinity;
pub mod anonymous;
pub mod clock;
pub mod cpuid;
pub mod descriptors;
pub mod futex;
pub mod hsmp;
pub mod mapping;
pub mod memory;
pub mod perf;
pub mod private_folder;
mod raw;
pub mod rdpru;
pub mod stream;
pub mod terminal;

pub fn effective_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}
