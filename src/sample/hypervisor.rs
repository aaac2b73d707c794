//! What a host offers its guests: memory encryption and, under Xen, the real machine behind dom0.

use serde::{Deserialize, Serialize};

use crate::ids::{CpuId, CpuSet, NodeId};
use crate::text::Text;

/// A kind of AMD's Secure Encrypted Virtualization.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum Encryption {
    Sev,
    SevEs,
    SevSnp,
}

impl Encryption {
    pub const ALL: [Self; 3] = [Self::Sev, Self::SevEs, Self::SevSnp];

    /// Bit 2 of the policy of a guest without SNP asks for encrypted registers.
    pub fn of_sev_policy(policy: u64) -> Self {
        if policy & 4 == 0 { Self::Sev } else { Self::SevEs }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Sev => "SEV",
            Self::SevEs => "SEV-ES",
            Self::SevSnp => "SEV-SNP",
        }
    }
}

/// What KVM has enabled.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SevSupport {
    pub sev: bool,
    pub sev_es: bool,
    pub sev_snp: bool,
    /// How many more guests can start. Each takes a key, and SEV-ES and SEV-SNP share theirs.
    pub sev_guests_left: Option<u32>,
    pub sev_es_guests_left: Option<u32>,
}

impl SevSupport {
    pub fn offers(&self, kind: Encryption) -> bool {
        match kind {
            Encryption::Sev => self.sev,
            Encryption::SevEs => self.sev_es,
            Encryption::SevSnp => self.sev_snp,
        }
    }

    pub fn guests_left(&self, kind: Encryption) -> Option<u32> {
        if kind == Encryption::Sev { self.sev_guests_left } else { self.sev_es_guests_left }
    }
}

/// The machine as Xen sees it. Its CPU numbers are Xen's, and not those of dom0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct XenHost {
    pub cpus: Vec<XenCpu>,
    pub nodes: Vec<XenNode>,
    pub domains: Vec<XenDomain>,
    /// Why the lists are empty, and a remedy.
    pub error: Option<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct XenCpu {
    pub cpu: CpuId,
    /// Within its socket.
    pub core: u32,
    pub socket: u32,
    pub node: NodeId,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct XenNode {
    pub node: NodeId,
    pub total_bytes: u64,
    pub free_bytes: u64,
    /// To each node, by number.
    pub distances: Vec<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct XenDomain {
    pub name: Text,
    pub id: u32,
    /// The hard affinity of each vCPU that is online.
    pub vcpus: Vec<CpuSet>,
}

impl XenHost {
    pub fn all_cpus(&self) -> CpuSet {
        self.cpus.iter().map(|cpu| cpu.cpu).collect()
    }

    pub fn cpus_of(&self, node: NodeId) -> CpuSet {
        self.cpus.iter().filter(|cpu| cpu.node == node).map(|cpu| cpu.cpu).collect()
    }
}
