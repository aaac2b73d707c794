//! Model-specific registers through `/dev/cpu/N/msr`. The device is opened read-only, and its module never loaded.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::error::SourceError;
use super::handle::{CachedFile, DescriptorBudget};
use crate::ids::CpuId;
use crate::sys::clock::now_ns;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Register {
    Tsc = 0x10,
    Mperf = 0xe7,
    Aperf = 0xe8,
    Irperf = 0xc000_00e9,
    EnergyUnit = 0xc001_0299,
    CoreEnergy = 0xc001_029a,
    PackageEnergy = 0xc001_029b,
}

pub struct MsrDevices {
    budget: DescriptorBudget,
    devices: HashMap<CpuId, CachedFile>,
}

pub struct Device<'a>(&'a File);

impl MsrDevices {
    pub fn new(budget: &DescriptorBudget) -> Self {
        Self { budget: budget.clone(), devices: HashMap::new() }
    }

    pub fn on<T>(&mut self, cpu: CpuId, read: impl Fn(Device<'_>) -> io::Result<T>) -> io::Result<T> {
        let open = || CachedFile::new(format!("/dev/cpu/{cpu}/msr"), &self.budget);
        self.devices.entry(cpu).or_insert_with(open).with(|file| read(Device(file)))
    }
}

impl Device<'_> {
    pub fn read(&self, register: Register) -> io::Result<u64> {
        let mut value = [0; 8];
        self.0.read_exact_at(&mut value, register as u64)?;
        Ok(u64::from_ne_bytes(value))
    }

    /// The value, and the middle of the time that reading it took.
    pub fn read_timed(&self, register: Register) -> io::Result<(u64, u64)> {
        let before = now_ns();
        let value = self.read(register)?;
        Ok((value, before.midpoint(now_ns())))
    }
}

pub fn obstacle(error: &io::Error) -> SourceError {
    match error.raw_os_error() {
        Some(libc::ENOENT | libc::ENXIO) => SourceError::new("/dev/cpu/*/msr is missing", Some("run modprobe msr")),
        Some(libc::EACCES | libc::EPERM) => {
            SourceError::denial("/dev/cpu/*/msr is not readable", "grant CAP_SYS_RAWIO")
        }
        Some(libc::EIO) => SourceError::new("the processor has no such MSR", None),
        _ => SourceError::new(format!("/dev/cpu/*/msr failed: {error}"), None),
    }
}
