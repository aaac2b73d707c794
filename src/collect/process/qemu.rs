//! Detects QEMU guests, and reads their name, memory and topology from the command line. The rest is discarded.

use super::ProcessFolder;
use crate::sample::{Guest, vcpu_number};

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
    for [flag, value] in arguments.array_windows() {
        let Some(flag) = flag.strip_prefix('-') else { continue };
        match flag.trim_start_matches('-') {
            "name" => guest.name = option(value, "guest", true).map(From::from).or(guest.name),
            "m" => guest.memory_bytes = option(value, "size", true).and_then(|size| bytes(&size)),
            "smp" => guest.threads_per_core = option(value, "threads", false).and_then(|threads| threads.parse().ok()),
            "numa" if value.starts_with("node") || value.contains("type=node") => guest.cells += 1,
            _ => {}
        }
    }
    guest
}

/// The value of `key` in a comma-separated list, where `,,` is a literal comma. If `is_implied`, the first option may
/// omit its key.
fn option(options: &str, key: &str, is_implied: bool) -> Option<String> {
    let options = options.replace(",,", "\0");
    let keyed = options.split(',').find_map(|option| option.strip_prefix(key)?.strip_prefix('='));
    let bare = options.split(',').next().filter(|first| is_implied && !first.contains('='));
    keyed.or(bare).filter(|value| !value.is_empty()).map(|value| value.replace('\0', ","))
}

/// A number without a unit means MiB.
fn bytes(size: &str) -> Option<u64> {
    let number = size.trim_end_matches(char::is_alphabetic);
    let shift = match size[number.len()..].to_ascii_lowercase().as_str() {
        "b" => 0,
        "k" => 10,
        "m" | "" => 20,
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
        let expected =
            Guest { name: Some("db,2".into()), memory_bytes: Some(4 << 30), threads_per_core: Some(2), cells: 2 };
        assert_eq!(guest(line), expected);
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
