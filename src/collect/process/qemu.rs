//! Detects QEMU guests, and reads their name, memory, topology, devices and encryption from the command line. The
//! rest is discarded.

use std::collections::HashMap;

use super::ProcessFolder;
use crate::sample::{Encryption, Guest, full_pci_address, vcpu_number};
use crate::sysfs::parse_number;
use crate::text::Text;

/// How many threads to check for a vCPU name. QEMU starts its vCPUs early, so there is no need to read thousands.
const FIRST_THREADS: usize = 8;

pub fn is_qemu_name(name: &str) -> bool {
    name.starts_with("qemu-system") || matches!(name, "qemu-kvm" | "qemu" | "kvm")
}

pub fn has_vcpus(folder: &ProcessFolder) -> bool {
    let mut names = folder.tids().into_iter().skip(1).take(FIRST_THREADS).filter_map(|tid| folder.thread_name(tid));
    names.any(|name| vcpu_number(&name).is_some())
}

/// Parses the content of `/proc/PID/cmdline`, in which each argument ends in a NUL.
pub fn parse(command_line: &str) -> Guest {
    let arguments: Vec<&str> = command_line.split('\0').collect();
    let mut guest = Guest::default();
    // The sizes of the memory backends by id, and the ids of those that are plugged in as DIMMs.
    let (mut backends, mut dimms) = (HashMap::new(), Vec::new());
    for [flag, value] in arguments.array_windows() {
        let Some(flag) = flag.strip_prefix('-') else { continue };
        match flag.trim_start_matches('-') {
            "name" => guest.name = option(value, "guest", true).map(From::from).or(guest.name),
            "m" => guest.memory_bytes = option(value, "size", true).and_then(|size| bytes(&size, 20)),
            "smp" => guest.threads_per_core = option(value, "threads", false).and_then(|threads| threads.parse().ok()),
            "numa" if value.starts_with("node") || value.contains("type=node") => guest.cells += 1,
            "object" => match option(value, "qom-type", true).as_deref() {
                Some("sev-snp-guest") => guest.encryption = Some(Encryption::SevSnp),
                Some("sev-guest") => {
                    let policy = option(value, "policy", false).and_then(|policy| parse_number(&policy));
                    guest.encryption = Some(Encryption::of_sev_policy(policy.unwrap_or(0)));
                }
                _ => backends.extend(option(value, "id", false).zip(option(value, "size", false))),
            },
            "device" => match option(value, "driver", true).as_deref() {
                Some("pc-dimm") => dimms.extend(option(value, "memdev", false)),
                Some("vfio-pci" | "vfio-pci-nohotplug") => guest.devices.extend(passed_device(value)),
                _ => {}
            },
            _ => {}
        }
    }
    let plugged = dimms.iter().filter_map(|id| bytes(backends.get(id)?, 0));
    guest.memory_bytes = guest.memory_bytes.map(|at_boot| plugged.fold(at_boot, u64::saturating_add));
    guest
}

/// A mediated device's path names its parent, unless it goes through the `mdev` bus.
fn passed_device(options: &str) -> Option<Text> {
    let host = option(options, "host", false).or_else(|| option(options, "sysfsdev", false))?;
    host.rsplit('/').find_map(full_pci_address).map(Text::from)
}

/// The value of `key` in a JSON object, or in a comma-separated list, where `,,` is a literal comma. If `is_implied`,
/// the first option of a list may omit its key.
pub fn option(options: &str, key: &str, is_implied: bool) -> Option<String> {
    if options.starts_with('{') {
        let value = serde_json::from_str::<serde_json::Value>(options).ok()?.get(key)?.clone();
        return Some(value.as_str().map_or_else(|| value.to_string(), String::from));
    }
    let options = options.replace(",,", "\0");
    let keyed = options.split(',').find_map(|option| option.strip_prefix(key)?.strip_prefix('='));
    let bare = options.split(',').next().filter(|first| is_implied && !first.contains('='));
    keyed.or(bare).filter(|value| !value.is_empty()).map(|value| value.replace('\0', ","))
}

/// A number without a unit is shifted by `default_shift`.
fn bytes(size: &str, default_shift: u32) -> Option<u64> {
    let number = size.trim_end_matches(char::is_alphabetic);
    let shift = match size[number.len()..].to_ascii_lowercase().as_str() {
        "b" => 0,
        "k" => 10,
        "" => default_shift,
        "m" => 20,
        "g" => 30,
        "t" => 40,
        _ => return None,
    };
    Some((number.parse::<f64>().ok()? * (1u64 << shift) as f64) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn guest(line: &str) -> Guest {
        parse(&line.replace(' ', "\0"))
    }

    #[test]
    fn parses_a_libvirt_command_line() {
        let line = "qemu-system-x86_64 -name guest=db,,2,debug-threads=on -m size=4194304k,slots=16 \
                    -smp 8,sockets=1,dies=1,cores=4,threads=2 -numa node,nodeid=0 -numa node,nodeid=1 -numa dist,src=0";
        let expected = Guest {
            name: Some("db,2".into()),
            memory_bytes: Some(4 << 30),
            threads_per_core: Some(2),
            cells: 2,
            ..Guest::default()
        };
        assert_eq!(guest(line), expected);
    }

    #[test]
    fn dimms_devices_and_encryption_are_read_in_both_syntaxes() {
        let of_libvirt = guest(
            r#"kvm -m size=1048576k -object {"qom-type":"memory-backend-ram","id":"m0","size":2147483648} -device {"driver":"pc-dimm","memdev":"m0"} -device {"driver":"vfio-pci","host":"0000:c1:00.0"} -object {"qom-type":"sev-guest","policy":7}"#,
        );
        let by_hand = guest(
            "kvm -m 1024 -object memory-backend-ram,id=cell,size=1G -object memory-backend-ram,id=m0,size=2048M \
             -device pc-dimm,memdev=m0 -device vfio-pci,host=C1:00.0 -object sev-guest,id=s,policy=0x5",
        );
        let (devices, encryption) = (vec!["0000:c1:00.0".into()], Some(Encryption::SevEs));
        let expected = Guest { memory_bytes: Some(3 << 30), devices, encryption, ..Guest::default() };
        assert_eq!([&of_libvirt, &by_hand], [&expected; 2]);
        assert_eq!(guest("kvm -object sev-snp-guest,id=s").encryption, Some(Encryption::SevSnp));
    }

    #[test]
    fn parses_handwritten_command_lines() {
        assert_eq!(
            guest("kvm --name web -m 64 -smp 4"),
            Guest { name: Some("web".into()), memory_bytes: Some(64 << 20), ..Guest::default() }
        );
        assert_eq!(
            guest("kvm -m 1.5G -name debug-threads=on"),
            Guest { memory_bytes: Some(3 << 29), ..Guest::default() }
        );
        assert_eq!(guest("kvm -m éé -name"), Guest::default());
    }
}
