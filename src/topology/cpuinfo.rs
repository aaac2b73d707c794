//! What `/proc/cpuinfo` says about the processor.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::ids::CpuId;
use crate::text::Text;

/// The flags that decide something here. The rest would only swell a recording.
const FLAGS_OF_INTEREST: [&str; 5] = ["hypervisor", "aperfmperf", "irperf", "rdpru", "topoext"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Processor {
    pub vendor: Text,
    pub name: Option<Text>,
    pub family: u32,
    pub model: u32,
    pub flags: Vec<Text>,
}

impl Processor {
    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|own| &**own == flag)
    }

    pub fn is_amd(&self) -> bool {
        &*self.vendor == "AuthenticAMD"
    }

    pub fn is_zen(&self) -> bool {
        self.is_amd() && self.family >= 0x17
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
    /// As the first CPU describes it.
    pub processor: Processor,
    /// Every CPU listed, with its APIC id on x86.
    pub apic_ids: BTreeMap<CpuId, Option<u32>>,
}

impl CpuInfo {
    pub fn parse(text: &str) -> Self {
        let mut info = Self::default();
        let mut cpu = None;
        for (key, value) in text.lines().filter_map(|line| line.split_once(':')) {
            let (value, first) = (value.trim(), info.apic_ids.len() <= 1);
            let processor = &mut info.processor;
            match key.trim() {
                "processor" => {
                    cpu = value.parse().ok().map(CpuId);
                    info.apic_ids.extend(cpu.map(|cpu| (cpu, None)));
                }
                "apicid" => info.apic_ids.extend(cpu.map(|cpu| (cpu, value.parse().ok()))),
                "vendor_id" if first => processor.vendor = value.into(),
                "model name" | "cpu" if first => processor.name = Some(value.into()),
                "cpu family" if first => processor.family = value.parse().unwrap_or(0),
                "model" if first => processor.model = value.parse().unwrap_or(0),
                "flags" if first => {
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
        assert_eq!(info.apic_ids, BTreeMap::from([(CpuId(4), Some(8)), (CpuId(9), Some(130))]));
        assert_eq!((info.processor.family, info.processor.model), (26, 2));
        assert_eq!(info.processor.short_name().unwrap(), "EPYC 9755");
        assert!(info.processor.is_zen() && info.processor.has_flag("irperf") && !info.processor.is_virtual());
    }
}
