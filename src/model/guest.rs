//! Guests: their vCPUs, where those are pinned, and what they share with other guests.

use super::figures::Figures;
use super::process::ProcessFigures;
use crate::ids::{CpuSet, IdSet, Pid};
use crate::sample::{Guest, Thread};
use crate::topology::{Level, Part, Topology};

pub struct GuestFigures<'a> {
    pub subject: &'a ProcessFigures,
    pub shape: Guest,
    /// By rising number. Empty where QEMU does not name its threads.
    pub vcpus: Vec<(u32, &'a Thread)>,
    /// The masks of the vCPUs that are confined to a part of the machine.
    pub confined_to: CpuSet,
    /// `confined_to`, and the CPUs on which the other vCPUs ran.
    pub footprint: CpuSet,
}

impl Figures {
    /// By name.
    pub fn guests(&self) -> Vec<GuestFigures<'_>> {
        let mut guests: Vec<_> =
            self.processes.iter().filter_map(|subject| subject.as_guest(self.topology())).collect();
        guests.sort_by(|a, b| (a.name(), a.pid()).cmp(&(b.name(), b.pid())));
        guests
    }
}

impl ProcessFigures {
    pub fn as_guest(&self, topology: &Topology) -> Option<GuestFigures<'_>> {
        let mut vcpus: Vec<(u32, &Thread)> = self.process.vcpus().collect();
        vcpus.sort_by_key(|&(number, _)| number);
        let shape = self.process.guest.as_deref().cloned().or_else(|| vcpus.first().map(|_| Guest::default()))?;
        // A mask of over half the machine, as of a slice for all guests, does not count as confinement unless the guest fills it.
        let cpus = topology.online().len();
        let is_confined = |mask: &&CpuSet| mask.len() * 2 <= cpus || (mask.len() <= vcpus.len() && mask.len() < cpus);
        let confined_to =
            CpuSet::union_of(vcpus.iter().filter_map(|(_, vcpu)| vcpu.allowed.as_ref()).filter(is_confined));
        let active = vcpus.iter().filter(|(_, vcpu)| self.thread_pct(vcpu.tid) > Some(0.0));
        let footprint = &confined_to | &active.map(|(_, vcpu)| vcpu.cpu).collect();
        Some(GuestFigures { subject: self, shape, vcpus, confined_to, footprint })
    }
}

impl<'a> GuestFigures<'a> {
    pub fn name(&self) -> &'a str {
        self.subject.process.known_as()
    }

    pub fn pid(&self) -> Pid {
        self.subject.process.id.pid
    }

    /// As configured or, failing that, as resident.
    pub fn memory_bytes(&self) -> u64 {
        self.shape.memory_bytes.unwrap_or(self.subject.process.resident_bytes)
    }

    /// The union of the vCPUs' masks. Its other threads may have any.
    pub fn allowed(&self) -> Option<CpuSet> {
        let allowed = CpuSet::union_of(self.vcpus.iter().filter_map(|(_, vcpu)| vcpu.allowed.as_ref()));
        if self.vcpus.is_empty() {
            self.subject.process.allowed()
        } else {
            Some(allowed).filter(|cpus| !cpus.is_empty())
        }
    }

    /// The mean of its vCPUs.
    pub fn load_pct(&self) -> Option<f64> {
        let loads = self.vcpus.iter().filter_map(|(_, vcpu)| self.subject.thread_pct(vcpu.tid));
        Some(loads.reduce(|sum, load| sum + load)? / self.vcpus.len() as f64)
    }

    pub fn busy_vcpus(&self) -> impl Iterator<Item = &(u32, &'a Thread)> {
        self.vcpus.iter().filter(|(_, vcpu)| self.subject.is_busy(vcpu.tid))
    }

    pub fn is_busy(&self) -> bool {
        self.busy_vcpus().next().is_some()
    }

    pub fn has_huge_pages(&self) -> Option<bool> {
        Some(self.subject.process.placement()?.sum(|_| true).huge > 0)
    }

    /// The numbers of the cores or L3s that it has in common with others, and the names of those.
    pub fn shared<'g>(&self, level: Level, guests: &'g [Self], topology: &Topology) -> (IdSet<u32>, Vec<&'g str>) {
        let reach = topology.widened_to(level, &self.footprint);
        let others: Vec<&Self> =
            guests.iter().filter(|other| other.pid() != self.pid() && other.footprint.intersects(&reach)).collect();
        let theirs = &CpuSet::union_of(others.iter().map(|other| &other.footprint)) & &reach;
        (topology.numbers_of(level, &theirs), others.iter().map(|other| other.name()).collect())
    }
}

/// The one core that a vCPU may run on, if the machine has others.
pub fn pinned_core(vcpu: &Thread, topology: &Topology) -> Option<Part> {
    let mask = vcpu.allowed.as_ref().filter(|mask| !topology.online().is_subset(mask))?;
    topology.containing(mask.first()?, Level::Core).filter(|&core| mask.is_subset(topology.cpus_of(core)))
}
