//! What each parser must survive, and what must hold of whatever it accepts. libFuzzer drives these for minutes, and
//! `cargo test` with a few seeded mutations.

pub mod archive;
mod domain;
mod host_files;
mod outputs;
mod proc_files;
pub mod recording;
mod results;
mod typed;
mod undo_log;

pub struct Target {
    pub name: &'static str,
    /// Inputs that are accepted.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Returns whether the input was accepted, and panics on a fault.
    pub run: fn(&[u8]) -> bool,
}

pub const TARGETS: [Target; 20] = [
    Target { name: "recording", seeds: recording::seeds, run: recording::run },
    Target { name: "archive", seeds: archive::seeds, run: archive::run },
    Target { name: "hwloc", seeds: archive::hwloc_seeds, run: archive::run },
    Target { name: "hardware", seeds: archive::hardware_seeds, run: archive::run },
    Target { name: "smbios", seeds: host_files::smbios_seeds, run: host_files::smbios },
    Target { name: "host_texts", seeds: host_files::text_seeds, run: host_files::texts },
    Target { name: "numa_maps", seeds: proc_files::numa_maps_seeds, run: proc_files::numa_maps },
    Target { name: "interrupts", seeds: proc_files::interrupts_seeds, run: proc_files::interrupts },
    Target { name: "proc_stat", seeds: proc_files::stat_seeds, run: proc_files::stat },
    Target { name: "selector", seeds: typed::seeds, run: typed::run },
    Target { name: "times", seeds: typed::time_seeds, run: typed::times },
    Target { name: "candidate", seeds: typed::candidate_seeds, run: typed::candidate },
    Target { name: "undo_log", seeds: undo_log::seeds, run: undo_log::run },
    Target { name: "domain", seeds: domain::seeds, run: domain::run },
    Target { name: "proxmox", seeds: domain::proxmox_seeds, run: domain::proxmox },
    Target { name: "xl", seeds: domain::xl_seeds, run: domain::xl },
    Target { name: "qemu", seeds: domain::qemu_seeds, run: domain::qemu },
    Target { name: "bench_json", seeds: results::bench_seeds, run: results::bench },
    Target { name: "snapshot_json", seeds: results::snapshot_seeds, run: results::snapshot },
    Target { name: "short_texts", seeds: results::text_seeds, run: results::texts },
];
