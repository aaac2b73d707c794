//! The one sample that another machine's files hold.

use std::sync::Arc;

use super::reader::ReadContext;
use super::reader_set::Readers;
use super::request::{CounterOptions, DataKind, Request};
use super::{caveats, host};
use crate::ids::{CpuSet, ParseSetError};
use crate::sample::{Host, MetricSources, Sample, SourceStatus};
use crate::sysfs::{CPU_DIR, NODE_DIR, SysFs, SysrootError};
use crate::topology::{Inventory, Topology};

/// No counter is opened.
pub fn sysroot_sample(sysfs: &SysFs) -> Result<Sample, SysrootError> {
    let is_too_high = |(folder, name)| {
        let list = sysfs.text(&format!("{folder}/{name}")).unwrap_or_default();
        list.parse::<CpuSet>() == Err(ParseSetError::TooHigh)
    };
    let mut inventory = Inventory::discover(sysfs, None);
    if !inventory.is_plausible()
        || [(CPU_DIR, "online"), (CPU_DIR, "present"), (NODE_DIR, "online")].into_iter().any(is_too_high)
    {
        return Err(SysrootError::Implausible);
    }
    let incomplete = inventory.incomplete_cpus();
    if !incomplete.is_empty() {
        inventory.rebuild(sysfs);
    }
    let topology = Arc::new(Topology::new(inventory));
    let request = Request::only([DataKind::Memory, DataKind::Temperatures, DataKind::Interrupts, DataKind::Tuning])
        .with([DataKind::Devices, DataKind::Platform]);
    let options = CounterOptions::default();
    let context = ReadContext { sysfs, access: None, topology: &topology, options: &options, request: &request };
    let mut readers = Readers::of_files(&context);
    let mut sample = readers.sweep(&context, || Sample::blank(Arc::default(), Arc::clone(&topology)));
    readers.complete(&context, &mut sample);

    let no_rates = SourceStatus::missing("a sysroot holds one instant", Some("run epyctop on that host"));
    let [clock, ipc, cstate, power, core_power] = std::array::repeat(no_rates);
    let sources = MetricSources { clock, ipc, cstate, power, core_power, ..readers.sources(&context) };
    let mut host = Host { sources, ..host::captured(sysfs, &topology) };
    host.caveats.splice(..0, caveats::of_capture(sysfs, &topology, &incomplete).into_iter().map(From::from));
    Ok(Sample { host: Arc::new(host), ..sample })
}
