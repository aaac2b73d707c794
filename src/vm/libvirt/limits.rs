//! Refuses a domain that libvirt or QEMU would reject with the plan in it.

use roxmltree::Node;

use super::element::{find, named};
use super::error::DomainError;
use super::existing;
use crate::ids::IdSet;
use crate::sample::Encryption;
use crate::text::excerpt;
use crate::vm::{DUMP_COMMAND, GuestOptions, GuestPlan};

/// Each limit on the vCPUs of q35, with the first version of QEMU that has it.
const Q35_LIMITS: [((u32, u32), usize, &str); 4] = [
    ((0, 0), 255, "pc-q35-2.4"),
    ((2, 8), 288, "pc-q35-2.8"),
    ((8, 1), 1024, "pc-q35-8.1"),
    ((9, 0), 4096, "pc-q35-9.0"),
];
const RHEL_LIMITS: [((u32, u32), usize, &str); 3] =
    [((0, 0), 384, "pc-q35-rhel7.3.0"), ((8, 0), 710, "pc-q35-rhel8.6.0"), ((9, 6), 4096, "pc-q35-rhel9.6.0")];

/// The machine type that `q35` stands for, from the output of `qemu-system-x86_64 -machine help`.
pub fn q35_alias(machine_help: &str) -> Option<&str> {
    machine_help.lines().find(|line| line.starts_with("q35 "))?.split_once("(alias of ")?.1.split(')').next()
}

pub fn machine<'a>(root: Node<'a, '_>) -> &'a str {
    find(root, &["os", "type"]).and_then(|kind| kind.attribute("machine")).unwrap_or("the default, pc")
}

/// Returns the cautions about what is kept and may not suit the plan.
pub fn check(
    root: Node<'_, '_>,
    plan: &GuestPlan,
    options: &GuestOptions,
    q35: Option<&str>,
) -> Result<Vec<String>, DomainError> {
    let (machine, mut cautions) = (machine(root), Vec::new());
    let iommu = find(root, &["devices", "iommu"]).map(|iommu| iommu.attribute("model").unwrap_or_default());
    let is_encrypted = options.encryption.is_some() || existing::encryption(root).is_some();
    if plan.needs_iommu() {
        match iommu {
            _ if is_encrypted => return Err(DomainError::Encrypted),
            _ if !machine.contains("q35") => return Err(DomainError::NotQ35(excerpt(machine))),
            Some(model) if model != "intel" => return Err(DomainError::OtherIommu(excerpt(model))),
            _ => cautions.extend(check_vcpus(q35.filter(|_| machine == "q35").unwrap_or(machine), plan.pins.len())?),
        }
    }
    if is_encrypted && iommu.is_some() {
        return Err(DomainError::EncryptedWithIommu);
    }
    if options.encryption.is_some() && !machine.contains("q35") {
        return Err(DomainError::EncryptedWithoutQ35(excerpt(machine)));
    }
    for name in ["vcpusched", "cachetune", "memorytune"] {
        let elements = Vec::from_iter(find(root, &["cputune"]).into_iter().flat_map(|cputune| named(cputune, name)));
        let mut vcpus = elements.iter().filter_map(|it| it.attribute("vcpus")?.parse::<IdSet<u32>>().ok());
        if vcpus.any(|vcpus| vcpus.runs().any(|run| run.end as usize > plan.pins.len())) {
            return Err(DomainError::UnknownVcpu(name));
        }
        cautions.extend(elements.first().map(|_| format!("the existing <{name}> was kept; check what it names")));
    }
    if find(root, &["cpu", "cache"]).is_some_and(|cache| cache.attribute("mode") == Some("passthrough")) {
        cautions
            .push("the existing <cache mode='passthrough'/> was kept, which is right only for whole CCXs".to_owned());
    }
    let arguments = existing::qemu_arguments(root);
    let vcpus = existing::vcpus(root).unwrap_or(1);
    let has_other_vcpus = arguments.has_smp() && [vcpus, arguments.vcpus(vcpus)] != [plan.pins.len() as u32; 2];
    if let Some(flag) = arguments.memory_flag.or(has_other_vcpus.then_some("-smp")) {
        return Err(DomainError::Overridden(flag));
    }
    let cells = existing::cells(root).len();
    if find(root, &["cpu", "numa", "interconnects"]).is_some() && cells != plan.cells.len() {
        return Err(DomainError::Interconnects(cells, plan.cells.len()));
    }
    let keeps_snp = options.encryption.is_none() && existing::encryption(root) == Some(Encryption::SevSnp);
    if keeps_snp && find(root, &["memoryBacking", "locked"]).is_some() {
        cautions.push("its <locked/> takes the memory of an SEV-SNP guest twice; --sev-snp removes it".to_owned());
    }
    if existing::devices(root, "graphics").any(lacks_password) {
        cautions.push(format!("its console has no password; if it should, give the output of {DUMP_COMMAND}"));
    }
    Ok(cautions)
}

/// A dump leaves passwords out, unless it is asked for them.
fn lacks_password(graphics: Node<'_, '_>) -> bool {
    let listens = find(graphics, &["listen"]).is_none_or(|listen| listen.attribute("type") != Some("none"));
    matches!(graphics.attribute("type"), Some("vnc" | "spice")) && listens && !graphics.has_attribute("passwd")
}

/// Returns a caution if the name of the machine type has no version.
fn check_vcpus(machine: &str, vcpus: usize) -> Result<Option<String>, DomainError> {
    let name = machine.trim_start_matches("pc-q35-");
    let (limits, version) =
        name.strip_prefix("rhel").map_or((&Q35_LIMITS[..], name), |version| (&RHEL_LIMITS, version));
    let mut numbers = version.split(['.', '+']).map(|number| number.parse::<u32>().ok());
    let version = match name {
        // Ubuntu names its types after its releases.
        "bionic" | "focal" | "jammy" => Some((6, 2)),
        _ => numbers.next().flatten().zip(numbers.next().flatten()),
    };
    let &(_, _, newer) = limits.iter().find(|&&(_, limit, _)| limit >= vcpus).unwrap_or(&limits[limits.len() - 1]);
    match version.and_then(|version| limits.iter().rfind(|(since, ..)| *since <= version)) {
        Some(&(_, limit, _)) if vcpus > limit => Err(DomainError::OldMachine(excerpt(machine), limit, newer)),
        None if vcpus > Q35_LIMITS[1].1 => {
            Ok(Some(format!("{vcpus} vCPUs need machine type {newer} or later, and so its QEMU")))
        }
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_alias_has_the_limit_of_the_installed_qemu() {
        let help =
            "pc  Standard PC (alias of pc-i440fx-7.2)\nq35   Standard PC (Q35 + ICH9, 2009) (alias of pc-q35-7.2)\n";
        assert_eq!(
            check_vcpus(q35_alias(help).unwrap(), 289),
            Err(DomainError::OldMachine("pc-q35-7.2".into(), 288, "pc-q35-8.1"))
        );
        let fits = |(machine, vcpus)| check_vcpus(machine, vcpus) == Ok(None);
        assert!([("pc-q35-7.2", 288), ("pc-q35-10.0", 768), ("pc-q35-rhel9.4.0", 710)].into_iter().all(fits));
        assert!(![("pc-q35-jammy", 320), ("q35", 320), ("pc-q35-rhel9.4.0", 768)].into_iter().any(fits));
    }
}
