//! What `/proc/cpuinfo` says about the processor.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::ids::CpuId;
use crate::text::Text;

/// The CPU flags that epyctop uses. The rest are dropped to keep recordings small.
const FLAGS_OF_INTEREST: [&str; 5] = ["hypervisor", "aperfmperf", "irperf", "rdpru", "topoext"];

/// The processor's vendor, model and feature flags.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Processor {
    pub vendor: Text,
    pub name: Option<Text>,
    pub family: u32,
    pub model: u32,
    pub microcode: Option<Text>,
    pub flags: Vec<Text>,
    /// Whether the flags were inferred, as from hwloc's XML. If so, a flag that is not listed may still be set.
    pub has_inferred_flags: bool,
}

impl Processor {
    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|own| &**own == flag)
    }

    /// False where `/proc/cpuinfo` is missing or empty.
    pub fn is_known(&self) -> bool {
        *self != Self::default()
    }

    pub fn is_amd(&self) -> bool {
        &*self.vendor == "AuthenticAMD"
    }

    pub fn is_zen(&self) -> bool {
        self.is_amd() && self.family >= 0x17
    }

    /// Whether it is an EPYC or Instinct. Ryzens share their families and models, but not code names or BIOS settings.
    pub fn is_server_zen(&self) -> bool {
        let name = self.name.as_deref().unwrap_or_default();
        self.is_zen() && ["EPYC", "Instinct", "MI300"].iter().any(|line| name.contains(line))
    }

    pub fn is_virtual(&self) -> bool {
        self.has_flag("hypervisor")
    }

    /// `EPYC 9755` for `AMD EPYC 9755 128-Core Processor`.
    pub fn short_name(&self) -> Option<String> {
        let name = self.name.as_ref()?.replace("(R)", "").replace("(TM)", "").replace("(tm)", "");
        let words = name.split_whitespace().take_while(|&word| word != "@");
        let is_filler = |word: &str| matches!(word, "AMD" | "Intel" | "CPU" | "Processor") || word.ends_with("-Core");
        Some(words.filter(|word| !is_filler(word)).collect::<Vec<_>>().join(" "))
    }
}

#[derive(Debug, Default)]
pub struct CpuInfo {
    /// Taken from the first CPU's entry.
    pub processor: Processor,
    pub cpus: BTreeMap<CpuId, CpuHardwareIds>,
}

/// A CPU's APIC, package and core ids. Only x86 kernels print them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CpuHardwareIds {
    pub apic: Option<u32>,
    pub package: Option<u32>,
    pub core: Option<u32>,
}

impl CpuInfo {
    pub fn parse(text: &str) -> Self {
        let mut info = Self::default();
        let mut cpu = None;
        for (key, value) in text.lines().filter_map(|line| line.split_once(':')) {
            let value = value.trim();
            let is_first = info.cpus.len() <= 1;
            let processor = &mut info.processor;
            let mut set_id = |field: fn(&mut CpuHardwareIds) -> &mut Option<u32>| {
                if let Some(ids) = cpu.and_then(|cpu| info.cpus.get_mut(&cpu)) {
                    *field(ids) = value.parse().ok();
                }
            };
            match key.trim() {
                "processor" => {
                    cpu = value.parse().ok().map(CpuId);
                    info.cpus.extend(cpu.map(|cpu| (cpu, CpuHardwareIds::default())));
                }
                "apicid" => set_id(|ids| &mut ids.apic),
                "physical id" => set_id(|ids| &mut ids.package),
                "core id" => set_id(|ids| &mut ids.core),
                "vendor_id" if is_first => processor.vendor = value.into(),
                "model name" | "cpu" if is_first => processor.name = Some(value.into()),
                "microcode" if is_first => processor.microcode = Some(value.into()),
                "cpu family" if is_first => processor.family = value.parse().unwrap_or(0),
                "model" if is_first => processor.model = value.parse().unwrap_or(0),
                key @ ("flags" | "inferred flags") if is_first => {
                    processor.has_inferred_flags = key != "flags";
                    let flags = value.split_whitespace().filter(|flag| FLAGS_OF_INTEREST.contains(flag));
                    processor.flags = flags.map(Text::from).collect();
                }
                _ => {}
            }
        }
        info
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn apic_ids_are_keyed_by_cpu_number_not_position() {
        let info = CpuInfo::parse(
            "processor\t: 4\r\nvendor_id\t: AuthenticAMD\r\ncpu family\t: 26\r\nmodel\t\t: 2\r\n\
             model name\t: AMD EPYC 9755 128-Core Processor\r\napicid\t\t: 8\r\ninitial apicid\t: 99\r\n\
             flags\t\t: fpu irperf\r\n\r\nprocessor\t: 9\r\nmodel\t\t: 77\r\napicid\t\t: 130\r\n",
        );
        assert_eq!(
            Vec::from_iter(info.cpus.iter().map(|(cpu, ids)| (cpu.0, ids.apic))),
            [(4, Some(8)), (9, Some(130))]
        );
        assert_eq!((info.processor.family, info.processor.model), (26, 2));
        assert_eq!(info.processor.short_name().unwrap(), "EPYC 9755");
        assert!(info.processor.is_zen() && info.processor.has_flag("irperf") && !info.processor.is_virtual());
    }
}
