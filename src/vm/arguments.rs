//! Reads the arguments that a guest's configuration hands to QEMU as they are. They come last, and so they win.

use crate::collect::process::qemu::option;
use crate::sample::full_pci_address;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct QemuArguments {
    /// The options of each `-smp`. QEMU merges them, key by key, into those that it was given before.
    smp: Vec<String>,
    /// `-m` or `-numa`, with which no plan can be combined.
    pub memory_flag: Option<&'static str>,
    /// The PCI addresses, or the UUIDs of mediated devices, that are passed through.
    pub devices: Vec<String>,
}

impl QemuArguments {
    pub fn parse(words: &[impl AsRef<str>]) -> Self {
        let mut arguments = Self::default();
        for [flag, value] in words.array_windows() {
            let (Some(flag), value) = (flag.as_ref().strip_prefix('-'), value.as_ref()) else { continue };
            match flag.trim_start_matches('-') {
                "smp" => arguments.smp.push(value.to_owned()),
                "m" => arguments.memory_flag = Some("-m"),
                "numa" => arguments.memory_flag = Some("-numa"),
                "device" if option(value, "driver", true).is_some_and(|driver| driver.starts_with("vfio-pci")) => {
                    let path = option(value, "host", false).or_else(|| option(value, "sysfsdev", false));
                    let name = path.as_deref().and_then(|path| path.split('/').rfind(|name| !name.is_empty()));
                    arguments.devices.extend(name.map(|name| full_pci_address(name).unwrap_or(name.to_owned())));
                }
                _ => {}
            }
        }
        arguments
    }

    pub fn has_smp(&self) -> bool {
        !self.smp.is_empty()
    }

    pub fn has_threads(&self) -> bool {
        self.smp_number("threads") > Some(1)
    }

    /// The most vCPUs that the guest can have, if the rest of its configuration says `configured`.
    pub fn vcpus(&self, configured: u32) -> u32 {
        self.smp_number("maxcpus").unwrap_or_else(|| self.smp_number("cpus").unwrap_or(0).max(configured))
    }

    fn smp_number(&self, key: &str) -> Option<u32> {
        self.smp.iter().rev().find_map(|options| option(options, key, key == "cpus"))?.parse().ok().filter(|&it| it > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> QemuArguments {
        QemuArguments::parse(&Vec::from_iter(line.split(' ')))
    }

    #[test]
    fn smp_overrides_only_the_keys_that_it_names() {
        for (line, vcpus) in [
            ("-cpu host,topoext=on", 8),
            ("-smp 16,sockets=1,cores=8,threads=2,maxcpus=16", 16),
            ("--smp cpus=2,cores=4,maxcpus=4", 4),
            ("-smp cores=4,threads=2", 8),
            ("-smp 4", 8),
            ("-smp maxcpus=32 -smp maxcpus=12", 12),
        ] {
            assert_eq!(parse(line).vcpus(8), vcpus, "{line}");
        }
    }

    #[test]
    fn devices_are_read_in_each_spelling() {
        let line = r#"-device vfio-pci,host=C1:00.0 -device {"driver":"vfio-pci","host":"0000:41:00.1"} -device usb-host,host=1
                      -device vfio-pci-nohotplug,sysfsdev=/sys/bus/mdev/devices/1111-22/"#;
        assert_eq!(parse(line).devices, ["0000:c1:00.0", "0000:41:00.1", "1111-22"]);
    }
}
