//! `epyctop plan vm`

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::machine::Machine;
use super::output::{print, print_message};
use super::values;
use crate::collect::{self, Collector};
use crate::feed;
use crate::model::Figures;
use crate::report::libvirt::Domain;
use crate::vm::{self, GuestRequest, PlanningHost, RunningGuest};

/// A domain of 768 vCPUs and a hundred devices has about 100 KiB.
const MAX_DOMAIN_BYTES: u64 = 4 << 20;

/// Plan a placement, and change nothing
#[derive(Debug, clap::Subcommand)]
pub enum Plan {
    Vm(Vm),
}

/// Print a libvirt domain with whole cores, strict memory and the host's topology
#[derive(Debug, clap::Args)]
pub struct Vm {
    /// Number of vCPUs of each guest
    #[arg(long, value_name = "N", value_parser = values::count)]
    vcpus: u32,

    /// The memory of each guest, such as 64G or 512M
    #[arg(long, value_name = "SIZE", value_parser = values::bytes)]
    memory: u64,

    /// Number of guests to plan, each on its own cores
    #[arg(long, value_name = "N", default_value = "1", value_parser = values::count)]
    count: u32,

    /// Number of cores to leave to the host on each node
    #[arg(long, value_name = "N", default_value = "1")]
    reserve_cores: u32,

    /// Back the memory with pages of 1 GiB
    #[arg(long)]
    hugepages: bool,

    /// Print this domain with the plan merged in, or - for standard input; the file is not changed
    #[arg(long, value_name = "DOMAIN.xml")]
    into: Option<PathBuf>,

    /// The name of a new domain, to which --count adds a number
    #[arg(long, default_value = "guest", conflicts_with = "into", value_parser = values::domain_name)]
    name: String,
}

pub fn run(Plan::Vm(vm): &Plan, machine: &Machine) -> Result<()> {
    ensure!(
        vm.into.is_none() || vm.count == 1,
        "--into takes one guest, as copies would share its disks; leave out --count"
    );
    let context = || format!("--into {}", vm.into.as_deref().unwrap_or(Path::new("")).display());
    let existing = vm.into.as_deref().map(read_domain).transpose().with_context(context)?;
    let figures = match machine.stored_sample()? {
        Some((sample, _)) => Figures::between(None, &sample),
        None => feed::guests_now(Collector::without_counters(collect::live_topology())?),
    };
    let replaced = existing.as_ref().and_then(|domain| domain.name.as_deref());
    let guests = figures.guests();
    let pinned = guests.iter().filter(|guest| !guest.confined_to.is_empty() && Some(guest.name()) != replaced);
    let running_guests = pinned.map(|guest| RunningGuest {
        name: guest.name().to_owned(),
        cpus: guest.confined_to.clone(),
        bytes: guest.memory_bytes(),
    });
    let host = PlanningHost {
        topology: figures.topology(),
        memory: &figures.sample.memory,
        running_guests: running_guests.collect(),
    };
    let request = GuestRequest {
        vcpus: vm.vcpus as usize,
        bytes: vm.memory,
        count: vm.count as usize,
        reserved_cores: vm.reserve_cores as usize,
        hugepages: vm.hugepages,
    };
    let plans = vm::plan(request, &host)?;

    let numbered = |number| if vm.count == 1 { vm.name.clone() } else { format!("{}-{number}", vm.name) };
    let domains = existing
        .map_or_else(|| (1..=vm.count).map(|number| Domain::bare(&numbered(number))).collect(), |only| vec![only]);
    let merged = domains.iter().zip(&plans).map(|(domain, plan)| domain.with(plan));
    let merged = merged.collect::<Result<Vec<_>, _>>().with_context(context)?;
    let names: Vec<String> =
        domains.iter().map(|domain| domain.name.clone().unwrap_or_else(|| vm.name.clone())).collect();
    let without_vcpus = guests.iter().filter(|guest| guest.vcpus.is_empty());
    let without_vcpus = without_vcpus
        .map(|guest| format!("warning: guest {} names no vCPU thread, so its pins are not avoided", guest.name()));
    let cautions = merged.iter().flat_map(|merged| &merged.cautions).map(|caution| format!("warning: {caution}"));
    vm::explain(request, &host, &plans, &names)
        .into_iter()
        .chain(without_vcpus)
        .chain(cautions)
        .for_each(|line| print_message(&line));
    print(&merged.into_iter().map(|merged| merged.xml).collect::<String>())
}

fn read_domain(path: &Path) -> Result<Domain> {
    let input: Box<dyn Read> =
        if path.as_os_str() == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    input.take(MAX_DOMAIN_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_DOMAIN_BYTES,
        "it is longer than 4 MiB; give the output of virsh dumpxml --inactive"
    );
    // This follows a byte order mark: PowerShell saves what ssh prints as UTF-16.
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "it is not UTF-8; give the output of virsh dumpxml --inactive");
    Ok(Domain::parse(&text)?)
}
