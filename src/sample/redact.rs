//! Replaces names in the samples themselves, so that no output can leak one.

use std::collections::HashMap;
use std::sync::Arc;

use super::device::{PciDevice, VirtualFunction};
use super::hypervisor::{XenDomain, XenHost};
use super::platform::{DimmSlot, MemoryRank, Platform};
use super::process::{Cgroup, CpusetLimit, Guest, Process, ProcessDetail, Thread, vcpu_number};
use super::run::{OwnChange, PeakSpan};
use super::system::{
    Device, Interrupts, Irq, IrqCounts, LatencyLimit, LimitedCgroup, MemoryActivity, System, ThreadPlacer, Tuning,
};
use super::workload::{CpuQuota, Workload, WorkloadSet};
use super::{Host, Sample};
use crate::managers::WorkloadKind;
use crate::text::Text;

/// Gives one name the same placeholder every time. Placeholders are numbered, not hashed, so no guess can be tested.
///
/// Each pattern below lists every field, so that a new field does not compile until it is marked public (`_`) or redacted.
#[derive(Default)]
pub struct Redactor {
    placeholders: HashMap<&'static str, HashMap<Text, Text>>,
}

impl Sample {
    /// A recording does not say so, but then every process has a placeholder for its name.
    pub fn is_redacted(&self) -> bool {
        let is_placeholder = |name: &str| name.strip_prefix("process-").is_some_and(|it| it.parse::<u64>().is_ok());
        !self.processes.is_empty() && self.processes.iter().all(|process| is_placeholder(&process.name))
    }
}

#[rustfmt::skip]
impl Redactor {
    /// Passes the sample through where there is no redactor.
    pub fn apply(redactor: Option<&mut Self>, mut sample: Arc<Sample>) -> Arc<Sample> {
        if let Some(redactor) = redactor {
            redactor.redact(Arc::make_mut(&mut sample));
        }
        sample
    }

    fn redact(&mut self, sample: &mut Sample) {
        let Sample {
            host, system, processes, topology: _, time: _, at_ns: _, cpus: _, counts: _, memory: _, temperatures: _,
            scanned_ns: _, run: _,
        } = sample;
        let Host {
            name, kernel: _, os: _, product: _, governor: _, cpufreq_driver: _, numa_balancing: _, cstates: _,
            sources: _, caveats: _, hidden_processes: _,
        } = Arc::make_mut(host);
        *name = name.as_ref().map(|_| "host".into());
        processes.iter_mut().for_each(|process| self.redact_process(Arc::make_mut(process)));
        self.redact_system(system);
    }

    fn redact_system(&mut self, system: &mut System) {
        let System {
            activity, tuning, interrupts, workloads, commands, devices, platform, knows_guests: _, limits: _, fills: _,
            load: _, peaks, changes,
        } = system;
        *commands = None;
        for OwnChange { summary, id: _, time: _, label: _, is_undone: _ } in changes.iter_mut().flat_map(Arc::make_mut) {
            *summary = None;
        }
        for PeakSpan { centi_cpus, since_ns: _ } in peaks.iter_mut().flat_map(Arc::make_mut) {
            *centi_cpus = centi_cpus.iter().map(|(key, &peak)| (self.placeholder_for("/cgroup", key), peak)).collect();
        }
        if let Some(WorkloadSet { named, quotas }) = workloads.as_mut().map(Arc::make_mut) {
            named.iter_mut().for_each(|workload| self.redact_workload(Arc::make_mut(workload)));
            for CpuQuota {
                path, is_v1: _, inode: _, quota_us: _, period_us: _, periods: _, throttled_periods: _,
                throttled_us: _, pids: _,
            } in quotas.iter_mut().map(Arc::make_mut) {
                *path = self.placeholder_for("/cgroup", path);
            }
            named.sort_by(|a, b| a.key.cmp(&b.key));
            quotas.sort_by(|a, b| a.path.cmp(&b.path));
        }
        if let Some(activity) = activity.as_mut().map(Arc::make_mut) {
            let MemoryActivity {
                limited_cgroups, events: _, allocations: _, pressure: _, thp_bytes: _, is_search_incomplete: _,
            } = activity;
            for LimitedCgroup { path, is_v1: _, hits: _, pressure: _, limit: _ } in limited_cgroups {
                *path = self.placeholder_for("/cgroup", path);
            }
        }
        if let Some(ThreadPlacer::Bpf(name)) = tuning.as_mut().and_then(|tuning| Arc::make_mut(tuning).placer.as_mut()) {
            *name = self.placeholder_for("scheduler", name);
        }
        // Otherwise only the names of processes are private in the settings, and in the platform those of Xen's domains.
        if let Some(Tuning {
            latency_limit: Some(LatencyLimit { holders, us: _, barred: _ }),
            boot_options: _, zone_reclaim_mode: _, numa_balancing: _, memory_tiering: _, thp: _, ksm_sharing: _,
            boost: _, top_khz: _, clock_limits: _, governors: _, preferences: _, idle_driver: _, disabled_states: _,
            filled_channels: _, kvm_steal_permille: _, thp_defrag: _, ksm_run: _, placer: _,
        }) = tuning.as_mut().map(Arc::make_mut) {
            holders.values_mut().for_each(|name| *name = self.placeholder_for("process", name));
        }
        if let Some(Platform { slots, ranks, bios: _, boot_options: _, mitigations_off: _, sev: _, hypervisor: _, xen: _ }) =
                platform.as_deref()
            && let Some(DimmSlot { locator: _, bank: _, bytes: _, mts: _, rated_mts: _ }) = slots.first()
            && let Some(MemoryRank {
                controller: _, channel: _, chip_select: _, label: _, bytes: _, corrected: _, uncorrected: _,
            }) = ranks.first()
        {}
        if platform.as_ref().is_some_and(|platform| platform.xen.is_some())
            && let Some(XenHost { domains, cpus: _, nodes: _, error: _ }) =
                platform.as_mut().and_then(|platform| Arc::make_mut(platform).xen.as_mut())
        {
            for XenDomain { name, id: _, vcpus: _ } in domains {
                *name = self.placeholder_for("guest", name);
            }
        }
        devices.iter_mut().flat_map(Arc::make_mut).for_each(|device| self.redact_device(device));
        if let Some(Interrupts { lines, counts: IrqCounts { read_ns: _, fired: _, irqbalance_runs: _ } }) = interrupts {
            for Irq { name, device, id: _, allowed: _, lands_on: _, is_managed: _ } in Arc::make_mut(lines) {
                self.redact_hardware_id(name);
                if let Some(Device { name, address: _, node: _ }) = device {
                    self.redact_hardware_id(name);
                }
            }
        }
    }

    fn redact_device(&mut self, device: &mut PciDevice) {
        let PciDevice {
            names, virtual_functions, address: _, class: _, vendor: _, model: _, driver: _, node: _, cpus: _, links: _,
            link_megabytes_per_s: _, is_suspended: _,
        } = device;
        let of_functions =
            virtual_functions.iter_mut().flat_map(|VirtualFunction { names, address: _, driver: _ }| names);
        names.iter_mut().chain(of_functions).for_each(|name| self.redact_hardware_id(name));
    }

    /// udev can name an interface after its MAC address or GUID, as in `enx0c42a1b2c3d4`. Its interrupts follow.
    fn redact_hardware_id(&mut self, name: &mut Text) {
        const MAC_DIGITS: usize = 12;
        let is_separator = |character: char| !character.is_ascii_alphanumeric();
        let holds_id = |word: &str| word.split(|it: char| !it.is_ascii_hexdigit()).any(|run| run.len() >= MAC_DIGITS);
        while let Some(word) = name.split(is_separator).find(|word| holds_id(word)) {
            *name = name.replacen(word, &self.placeholder_for("nic", &word.into()), 1).into();
        }
    }

    fn redact_workload(&mut self, workload: &mut Workload) {
        let Workload {
            key, id, name, cgroup, pod, details, kind, manager: _, pids: _, ranks: _, allowed: _, has_one_mask: _,
            usage: _, memory: _, wait: _, io_limit: _, has_low_weight: _,
        } = workload;
        // A guest gets the placeholder that its process has.
        *name = self.placeholder_for(kind.keyword(), if *kind == WorkloadKind::Guest { name } else { key });
        (*id, *pod, *details) = (name.clone(), None, None);
        for path in [key].into_iter().chain(cgroup) {
            *path = self.placeholder_for("/cgroup", path);
        }
    }

    fn redact_process(&mut self, process: &mut Process) {
        let Process {
            name, user, detail, guest, id: _, parent: _, is_kernel_thread: _, read_ns: _, cpu_ms: _, resident_bytes: _,
            thread_count: _, cpu: _, pages: _, modes: _, wait_ms: _, is_niced: _,
        } = process;
        let placeholder = self.placeholder_for("process", name);
        let real_name = std::mem::replace(name, placeholder.clone());
        *user = self.placeholder_for("user", user);
        if let Some(Guest { name, memory_bytes: _, threads_per_core: _, cells: _, encryption: _, devices: _ }) =
            guest.as_mut().map(Arc::make_mut)
        {
            *name = name.as_ref().map(|name| self.placeholder_for("guest", name));
        }
        let Some(detail) = detail.as_mut().map(Arc::make_mut) else { return };
        let ProcessDetail { threads, cgroup, read_ns: _, memory_nodes: _, unit_placement: _, balanced: _ } = detail;
        for Thread { name, tid: _, cpu_ms: _, wait_ms: _, cpu: _, running: _, allowed: _, stale_since_ns: _ } in threads {
            // The name of a vCPU says nothing but its number.
            if vcpu_number(name).is_none() {
                *name = if *name == real_name { placeholder.clone() } else { self.placeholder_for("thread", name) };
            }
        }
        // The path of a cgroup names services, users and guests.
        if let Some(Cgroup { path, limits, cpus: _ }) = cgroup {
            let limits = limits.iter_mut().map(|CpusetLimit { path, is_v1: _, cpus: _ }| path);
            for path in [path].into_iter().chain(limits).filter(|path| &***path != "/") {
                *path = self.placeholder_for("/cgroup", path);
            }
        }
    }

    fn placeholder_for(&mut self, kind: &'static str, name: &Text) -> Text {
        let known = self.placeholders.entry(kind).or_default();
        let number = known.len() + 1;
        known.entry(name.clone()).or_insert_with(|| format!("{kind}-{number}").into()).clone()
    }
}
