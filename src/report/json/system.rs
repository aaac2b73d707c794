//! The JSON of the memory manager, of guests and of interrupts.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Cpus, list, rounded};
use crate::ids::{CpuId, IrqId, NodeId, Pid, Tid};
use crate::model::{Figures, GuestFigures};
use crate::sample::{self, Device, NodePages, VmEvent};
use crate::text::Text;
use crate::topology::{Level, Part};

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Fields<'a> {
    memory: Memory,
    vms: Option<Vec<Vm<'a>>>,
    irqs: Option<Vec<Irq<'a>>>,
    xen: Option<Xen<'a>>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Xen<'a> {
    cpus: &'a [sample::XenCpu],
    nodes: &'a [sample::XenNode],
    domains: Vec<XenDomain<'a>>,
    reason: &'a Option<Text>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct XenDomain<'a> {
    name: &'a Text,
    id: u32,
    pins: Vec<Cpus>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Memory {
    events_per_s: BTreeMap<&'static str, Option<f64>>,
    thp_bytes: Option<u64>,
    stall_some_pct: Option<f64>,
    stall_full_pct: Option<f64>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Vm<'a> {
    name: String,
    pid: Pid,
    memory_bytes: Option<u64>,
    encryption: Option<sample::Encryption>,
    passed_devices: Vec<Text>,
    vcpus: Vec<Vcpu>,
    bytes_by_node: Option<BTreeMap<NodeId, u64>>,
    kinds_by_node: Option<&'a BTreeMap<NodeId, NodePages>>,
    placement: Option<&'static str>,
    shared_cores: Vec<u32>,
    shared_ccxs: Vec<u32>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Vcpu {
    vcpu: u32,
    tid: Tid,
    allowed: Option<Cpus>,
    cpu: CpuId,
    ccd: Option<u32>,
    cpu_pct: Option<f64>,
    wait_pct: Option<f64>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Irq<'a> {
    irq: IrqId,
    name: &'a Text,
    device: &'a Option<Device>,
    per_s: Option<f64>,
    allowed: Option<Cpus>,
    cpus: Cpus,
    managed: bool,
}

impl<'a> Fields<'a> {
    pub fn of(figures: &'a Figures) -> Self {
        let system = &figures.sample.system;
        let guests = figures.guests();
        let pressure = system.activity.as_ref().and_then(|activity| activity.pressure);
        let memory = Memory {
            events_per_s: VmEvent::ALL.map(|event| (event.name(), figures.event_rate(event).map(rounded))).into(),
            thp_bytes: system.activity.as_ref().and_then(|activity| activity.thp_bytes),
            stall_some_pct: pressure.map(|pressure| f64::from(pressure.some) / 100.0),
            stall_full_pct: pressure.map(|pressure| f64::from(pressure.full) / 100.0),
        };
        let irq = |line: &'a sample::Irq| Irq {
            irq: line.id,
            name: &line.name,
            device: &line.device,
            per_s: figures.irq_rate(line.id).map(rounded),
            allowed: line.allowed.as_ref().map(list),
            cpus: list(&line.lands_on),
            managed: line.is_managed,
        };
        let are_guests_known = system.knows_guests || !guests.is_empty();
        Self {
            memory,
            xen: system.xen().map(|sample::XenHost { cpus, nodes, domains, error }| {
                let domain = |it: &'a sample::XenDomain| XenDomain {
                    name: &it.name,
                    id: it.id,
                    pins: it.vcpus.iter().map(list).collect(),
                };
                Xen { cpus, nodes, domains: domains.iter().map(domain).collect(), reason: error }
            }),
            vms: are_guests_known.then(|| guests.iter().map(|guest| vm(guest, &guests, figures)).collect()),
            irqs: system.interrupts.as_ref().map(|interrupts| interrupts.lines.iter().map(irq).collect()),
        }
    }
}

fn vm<'a>(guest: &GuestFigures<'a>, all: &[GuestFigures<'a>], figures: &Figures) -> Vm<'a> {
    let (subject, topology) = (guest.subject, figures.topology());
    let vcpu = |&(vcpu, thread): &(u32, &sample::Thread)| Vcpu {
        vcpu,
        tid: thread.tid,
        allowed: thread.allowed.as_ref().map(list),
        cpu: thread.cpu,
        ccd: topology.containing(thread.cpu, Level::Ccd).map(Part::number),
        cpu_pct: subject.thread_pct(thread.tid).map(rounded),
        wait_pct: subject.wait_pct(thread.tid).map(rounded),
    };
    let placement = subject.process.placement();
    Vm {
        name: guest.name().to_owned(),
        pid: guest.pid(),
        memory_bytes: guest.shape.memory_bytes,
        encryption: guest.shape.encryption,
        passed_devices: guest.shape.devices.clone(),
        vcpus: guest.vcpus.iter().map(vcpu).collect(),
        bytes_by_node: placement.map(super::bytes_by_node),
        kinds_by_node: placement.map(|placement| &placement.nodes),
        placement: placement.map(|placement| super::method(placement.is_sampled)),
        shared_cores: guest.shared(Level::Core, all, topology).0.iter().collect(),
        shared_ccxs: guest.shared(Level::Ccx, all, topology).0.iter().collect(),
    }
}
