//! The one sample that another machine's files hold.

use std::sync::Arc;

use super::readers::thermal::TemperatureReader;
use super::readers::{activity, interrupts, memory, tuning};
use super::{gaps, host};
use crate::ids::{CpuSet, ParseSetError};
use crate::sample::{Host, MetricSources, Sample, SourceStatus, System};
use crate::sysfs::{CPU_DIR, NODE_DIR, SysFs, SysrootError};
use crate::topology::{Inventory, Topology};

/// No counter is opened.
pub fn sysroot_sample(source: &SysFs) -> Result<Sample, SysrootError> {
    let is_too_high = |(folder, name)| {
        let list = source.text(&format!("{folder}/{name}")).unwrap_or_default();
        list.parse::<CpuSet>() == Err(ParseSetError::TooHigh)
    };
    let mut inventory = Inventory::discover(source, None);
    if !inventory.is_plausible()
        || [(CPU_DIR, "online"), (CPU_DIR, "present"), (NODE_DIR, "online")].into_iter().any(is_too_high)
    {
        return Err(SysrootError::Implausible);
    }
    let incomplete = inventory.incomplete_cpus();
    if !incomplete.is_empty() {
        inventory.rebuild(source);
    }
    let topology = Arc::new(Topology::new(inventory));
    let sensors = TemperatureReader::find(source);
    let temperatures = sensors.read(source);
    let no_rates = SourceStatus::missing("a sysroot holds one instant", Some("run epyctop on that host"));
    let sources = MetricSources {
        clock: no_rates.clone(),
        ipc: no_rates.clone(),
        cstate: no_rates.clone(),
        power: no_rates.clone(),
        core_power: no_rates,
        temperature: match temperatures[..] {
            [] => SourceStatus::missing("the sysroot holds no k10temp sensor", None),
            _ => SourceStatus::using("k10temp"),
        },
    };
    let tuning = tuning::read(source, &topology, &CpuSet::default());
    let mut host = Host { sources, ..host::captured(source, &topology, &tuning.governors) };
    host.caveats.splice(..0, gaps::of_capture(source, &topology, &incomplete).into_iter().map(From::from));
    let system = System {
        activity: Some(Arc::new(activity::read(source, &topology))),
        tuning: Some(Arc::new(tuning)),
        interrupts: interrupts::captured(source),
        knows_guests: false,
    };
    Ok(Sample {
        memory: memory::read(source, &topology),
        temperatures,
        system,
        ..Sample::blank(Arc::new(host), topology)
    })
}
