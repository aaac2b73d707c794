//! The flags of `plan vm`.

use std::path::{Path, PathBuf};

use crate::cli::values;
use crate::sample::Encryption;
use crate::topology::{Grouping, Level};

/// Far above any ratio that works, and so most likely a slip.
const MAX_OVERCOMMIT: f64 = 32.0;

/// Plan a guest on whole cores next to its devices, for libvirt, Proxmox or Xen
#[derive(Debug, clap::Args)]
pub struct Vm {
    /// Number of vCPUs of each guest [default: as in --into]
    #[arg(long, value_name = "N", value_parser = values::count, required_unless_present = "into")]
    pub vcpus: Option<u32>,

    /// The memory of each guest, such as 64G or 512M [default: as in --into]
    #[arg(long, value_name = "SIZE", value_parser = values::bytes, required_unless_present = "into")]
    pub memory: Option<u64>,

    /// Number of guests to plan, each on its own cores unless they are overcommitted
    #[arg(long, value_name = "N", default_value = "1", value_parser = values::count)]
    pub count: u32,

    /// Put it on the node of this device, such as eth0, card1 or 41:00.0; may be repeated
    #[arg(long, value_name = "DEVICE", value_delimiter = ',')]
    pub near: Vec<String>,

    /// Take cores only from these CPUs
    #[arg(long, value_name = "SELECTOR")]
    pub on: Option<String>,

    /// Number of cores to leave to the host on each node or, with --reserve-per ccx, in each L3
    #[arg(long, value_name = "N", default_value = "1")]
    pub reserve_cores: u32,

    /// Where the host keeps those cores
    #[arg(long, value_name = "node|ccx", default_value = "node", value_parser = node_or_ccx)]
    pub reserve_per: Grouping,

    /// One vCPU on each core, and leave its SMT sibling idle
    #[arg(long)]
    pub no_smt: bool,

    /// Spread its cores evenly over the L3s, for memory bandwidth
    #[arg(long)]
    pub spread: bool,

    /// Bind guests to nodes and not vCPUs to CPUs, with up to this many vCPUs for each CPU, such as 2 or 3:2
    #[arg(long, value_name = "RATIO", value_parser = ratio, conflicts_with_all = ["no_smt", "spread"])]
    pub overcommit: Option<f64>,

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

fn node_or_ccx(word: &str) -> Result<Grouping, &'static str> {
    let grouping = word.parse().ok();
    grouping.filter(|it| matches!(it, Grouping::Node | Grouping::Level(Level::Ccx))).ok_or("give node or ccx")
}

/// `2`, `1.5`, `1,5`, `2x`, `3:2` or `150%`.
fn ratio(text: &str) -> Result<f64, String> {
    let text = text.trim().to_lowercase().replace(',', ".").replace('%', ":100");
    let (vcpus, cpus) = text.split_once(':').unwrap_or((text.trim_end_matches('x'), "1"));
    let number = |text: &str| text.trim().parse::<f64>().ok().filter(|&number| number > 0.0);
    let ratio = number(vcpus).zip(number(cpus)).map(|(vcpus, cpus)| vcpus / cpus);
    let ratio = ratio.filter(|ratio| (1.0..=MAX_OVERCOMMIT).contains(ratio));
    ratio.ok_or_else(|| format!("give the vCPUs for each CPU, from 1 to {MAX_OVERCOMMIT}, such as 2 or 3:2"))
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_is_read_as_people_write_it() {
        for text in ["1.5", " 1,5 ", "1.5X", "3:2", "3 : 2", "150%"] {
            assert_eq!(ratio(text), Ok(1.5), "{text}");
        }
        for text in ["", "0.5", "1:2", "2:0", "-2:-1", "nan", "inf", "33", "2:1:1", "two"] {
            assert!(ratio(text).is_err(), "{text}");
        }
    }
}
