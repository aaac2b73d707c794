//! What the firmware and the boot loader have set up: the BIOS, the DIMMs and the kernel's options.

use serde::{Deserialize, Serialize};

use super::hypervisor::{SevSupport, XenHost};
use crate::text::Text;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Platform {
    pub bios: Option<Text>,
    /// Only those that bear on performance: the rest of a boot line can name hosts and hold keys.
    pub boot_options: Option<Vec<Text>>,
    /// The flaws for which the kernel reports the processor as vulnerable.
    pub mitigations_off: Option<Vec<Text>>,
    /// From SMBIOS, which only root can read. Includes the empty ones.
    pub slots: Vec<DimmSlot>,
    /// From EDAC.
    pub ranks: Vec<MemoryRank>,
    /// None unless kvm_amd is loaded.
    pub sev: Option<SevSupport>,
    /// The one that this kernel runs under, such as `kvm` or `xen`.
    pub hypervisor: Option<Text>,
    /// Set in Xen's dom0.
    pub xen: Option<XenHost>,
}

/// An SMBIOS memory device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DimmSlot {
    pub locator: Text,
    pub bank: Text,
    /// 0 for an empty slot, and None for a DIMM of unknown size.
    pub bytes: Option<u64>,
    pub mts: Option<u32>,
    pub rated_mts: Option<u32>,
}

/// What EDAC counts errors for: a rank, a whole DIMM, or a controller for the errors that it could not locate.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct MemoryRank {
    pub controller: u32,
    /// These are the controller's numbers. They do not follow the letters on the board.
    pub channel: Option<u32>,
    pub chip_select: Option<u32>,
    pub label: Text,
    pub bytes: Option<u64>,
    pub corrected: Option<u64>,
    pub uncorrected: Option<u64>,
}
