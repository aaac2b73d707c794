//! Model-specific registers through `/dev/cpu/N/msr`. The device is opened read-only, and its module is never loaded.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::cached_file::{CachedFile, DescriptorBudget};
use super::error::SourceError;
use super::group::{GroupValues, HardwareCounterGroup, Register};
use crate::ids::CpuId;
use crate::sample::Stamp;
use crate::sys::clock::now_ns;
use crate::sysfs::SysFs;

pub struct MsrDevices {
    registers: Vec<Register>,
    budget: DescriptorBudget,
    devices: HashMap<CpuId, CachedFile>,
}

impl MsrDevices {
    pub fn new(registers: Vec<Register>, budget: &DescriptorBudget) -> Self {
        Self { registers, budget: budget.clone(), devices: HashMap::new() }
    }
}

impl HardwareCounterGroup for MsrDevices {
    fn mechanism(&self) -> &'static str {
        "msr"
    }

    fn read(&mut self, cpus: &[CpuId]) -> Vec<io::Result<GroupValues>> {
        let read = |&cpu: &CpuId| {
            let open = || CachedFile::new(format!("/dev/cpu/{cpu}/msr"), &self.budget);
            self.devices.entry(cpu).or_insert_with(open).with(|device| read_registers(device, &self.registers))
        };
        cpus.iter().map(read).collect()
    }

    fn explain(&self, error: &io::Error, _: &SysFs) -> SourceError {
        match error.raw_os_error() {
            Some(libc::ENOENT | libc::ENXIO) => SourceError::new("/dev/cpu/*/msr is missing", Some("run modprobe msr")),
            Some(libc::EACCES | libc::EPERM) => {
                SourceError::denial("/dev/cpu/*/msr is not readable", "grant CAP_SYS_RAWIO")
            }
            Some(libc::EIO) => SourceError::new("the processor has no such MSR", None),
            _ => SourceError::new(format!("/dev/cpu/*/msr failed: {error}"), None),
        }
    }
}

/// The timestamp is the midpoint of the read of the first register.
fn read_registers(device: &File, registers: &[Register]) -> io::Result<GroupValues> {
    let mut at_ns = now_ns();
    let mut values = Vec::with_capacity(registers.len());
    for &register in registers {
        let mut value = [0; 8];
        device.read_exact_at(&mut value, register as u64)?;
        if values.is_empty() {
            at_ns = at_ns.midpoint(now_ns());
        }
        values.push(u64::from_ne_bytes(value));
    }
    Ok(GroupValues { stamp: Stamp { at_ns, epoch: 0 }, values, waiting_ns: 0 })
}
