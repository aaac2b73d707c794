//! The real machine behind Xen's dom0, from `xl info -n` and `xl vcpu-list`.

use std::env;
use std::process::{Command, Stdio};

use crate::collect::SourceError;
use crate::ids::{CpuId, CpuSet, HIGHEST_ID, NodeId};
use crate::sample::{XenCpu, XenDomain, XenHost, XenNode};
use crate::sys::descriptors;
use crate::sysfs::SysFs;
use crate::text::Text;

/// `xl` waits for ever if xenstored is not running.
const TIMEOUT_SECONDS: &str = "10";
const MAX_NODES: usize = 64;

pub fn is_dom0(sysfs: &SysFs) -> bool {
    sysfs.text("sys/hypervisor/start_flags/initdomain").as_deref() == Some("1")
        || sysfs.text("proc/xen/capabilities").is_some_and(|capabilities| capabilities.contains("control_d"))
}

pub fn read() -> XenHost {
    let host = xl(&["info", "-n"]).and_then(|info| Ok(parse(&info, &xl(&["vcpu-list"])?)));
    host.unwrap_or_else(|error| XenHost { error: Some(error.to_string().into()), ..XenHost::default() })
}

fn xl(arguments: &[&str]) -> Result<String, SourceError> {
    let mut command = Command::new("timeout");
    command.args([TIMEOUT_SECONDS, "xl"]).args(arguments).stdin(Stdio::null());
    command.env("PATH", format!("{}:/usr/sbin", env::var("PATH").unwrap_or_else(|_| "/usr/bin".into())));
    let output = descriptors::pass_on_inherited_limit(&mut command)
        .output()
        .map_err(|error| SourceError::new(format!("cannot run xl: {error}"), None))?;
    let status = output.status;
    if !status.success() {
        let reason = format!("xl {} failed ({status})", arguments[0]);
        return Err(SourceError::new(reason, Some("run as root, with Xen's tools installed")));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn parse(info: &str, vcpu_list: &str) -> XenHost {
    let (mut host, mut section) = (XenHost::default(), "");
    for (key, rest) in info.lines().filter_map(|line| line.split_once(':')) {
        let numbers = rest.split([' ', ',', '\r']).filter(|word| !word.is_empty()).map(|word| word.parse::<u32>().ok());
        let numbers = numbers.collect::<Option<Vec<_>>>().unwrap_or_default();
        match (section, key.trim().parse().ok().filter(|&id| id <= HIGHEST_ID), &numbers[..]) {
            ("cpu_topology", Some(cpu), &[core, socket, node]) if (node as usize) < MAX_NODES => {
                host.cpus.push(XenCpu { cpu: CpuId(cpu), core, socket, node: NodeId(node) });
            }
            ("numa_info", Some(node), &[total, free, ref distances @ ..]) if host.nodes.len() < MAX_NODES => {
                let [total_bytes, free_bytes] = [total, free].map(|mib| u64::from(mib) << 20);
                host.nodes.push(XenNode { node: NodeId(node), total_bytes, free_bytes, distances: distances.to_vec() });
            }
            _ if rest.trim().is_empty() => section = key.trim(),
            _ => {}
        }
    }
    let all = host.all_cpus();
    for (name, id, pins) in vcpu_list.lines().filter_map(|line| vcpu(line, &all)) {
        match host.domains.last_mut().filter(|domain| domain.id == id) {
            Some(domain) => domain.vcpus.push(pins),
            None => host.domains.push(XenDomain { name, id, vcpus: vec![pins] }),
        }
    }
    if host.cpus.is_empty() {
        host.error = Some("xl info -n shows no CPU topology".into());
    }
    host
}

/// The domain's name and id, and the hard affinity. The line is read from its end, since a name may have spaces.
fn vcpu(line: &str, all: &CpuSet) -> Option<(Text, u32, CpuSet)> {
    let words = Vec::from_iter(line.split_whitespace());
    let [name @ .., id, _vcpu, cpu, _state, _seconds, hard, "/", _soft] = &words[..] else { return None };
    // An offline vCPU has `-` for its CPU.
    cpu.parse::<u32>().ok()?;
    let pins = if *hard == "all" { all.clone() } else { hard.parse().unwrap_or_default() };
    Some((name.join(" ").into(), id.parse().ok()?, &pins & all))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::cpus;

    /// The file is shortened from the output of Xen 4.17 in the lab.
    #[test]
    fn the_layout_and_the_pins_are_read() {
        let output = include_str!("../../../../tests/fuzz/seeds/xl.txt");
        let host = parse(output, output);
        assert_eq!(
            (host.cpus.len(), host.cpus[5], host.cpus_of(NodeId(1))),
            (8, XenCpu { cpu: CpuId(5), core: 0, socket: 1, node: NodeId(1) }, cpus("4-7"))
        );
        assert_eq!(
            host.nodes[1],
            XenNode { node: NodeId(1), total_bytes: 1 << 30, free_bytes: 336 << 20, distances: vec![32, 10] }
        );
        let domains = Vec::from_iter(host.domains.iter().map(|it| (&*it.name, it.vcpus.clone())));
        assert_eq!(domains, [("Domain-0", vec![cpus("0-7"), cpus("2-3")]), ("my db", vec![cpus("4,6")])]);
    }
}
