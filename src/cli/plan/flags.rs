//! The flags of `plan vm`.

use std::path::{Path, PathBuf};

use crate::cli::values;
use crate::sample::Encryption;

/// Plan a guest on whole cores next to its devices, for libvirt, Proxmox or Xen
#[derive(Debug, clap::Args)]
pub struct Vm {
    /// Number of vCPUs of each guest [default: as in --into]
    #[arg(long, value_name = "N", value_parser = values::count, required_unless_present = "into")]
    pub vcpus: Option<u32>,

    /// The memory of each guest, such as 64G or 512M [default: as in --into]
    #[arg(long, value_name = "SIZE", value_parser = values::bytes, required_unless_present = "into")]
    pub memory: Option<u64>,

    /// Number of guests to plan, each on its own cores
    #[arg(long, value_name = "N", default_value = "1", value_parser = values::count)]
    pub count: u32,

    /// Put it on the node of this device, such as eth0, card1 or 41:00.0; may be repeated
    #[arg(long, value_name = "DEVICE", value_delimiter = ',')]
    pub near: Vec<String>,

    /// Take cores only from these CPUs
    #[arg(long, value_name = "SELECTOR")]
    pub on: Option<String>,

    /// Number of cores to leave to the host on each node
    #[arg(long, value_name = "N", default_value = "1")]
    pub reserve_cores: u32,

    /// Number of I/O threads of a libvirt domain, which run beside the emulator [default: as in --into]
    #[arg(long, value_name = "N", value_parser = values::count)]
    pub iothreads: Option<u32>,

    /// Back the memory with pages of 1 GiB
    #[arg(long)]
    pub hugepages: bool,

    /// Encrypt its memory
    #[arg(long, group = "encryption")]
    sev: bool,

    /// Encrypt its memory and its registers
    #[arg(long, group = "encryption")]
    sev_es: bool,

    /// Encrypt both, and protect the memory from changes
    #[arg(long, group = "encryption")]
    sev_snp: bool,

    /// Merge the plan into this Proxmox VMID.conf, or this output of virsh dumpxml --inactive --security-info; - is standard input
    #[arg(long, value_name = "FILE")]
    pub into: Option<PathBuf>,

    /// Write the result to this file, which may be that of --into; it keeps its mode, and a new one is private [default: print it]
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// The name of a new domain, to which --count adds a number; for Proxmox, the VMID
    #[arg(long, alias = "vmid", default_value = "guest", conflicts_with = "into", value_parser = values::domain_name)]
    pub name: String,

    /// Output format [default: that of --into, xl in Xen's dom0, and otherwise libvirt]
    #[arg(long, ignore_case = true)]
    pub format: Option<GuestFormat>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum GuestFormat {
    #[value(alias = "xml")]
    Libvirt,
    #[value(alias = "pve")]
    Proxmox,
    #[value(alias = "xen")]
    Xl,
}

impl Vm {
    /// None for standard output.
    pub fn output_file(&self) -> Option<&Path> {
        self.output.as_deref().filter(|path| path.as_os_str() != "-")
    }

    pub fn encryption(&self) -> Option<Encryption> {
        Encryption::ALL
            .into_iter()
            .zip([self.sev, self.sev_es, self.sev_snp])
            .find_map(|(kind, is_given)| is_given.then_some(kind))
    }
}
