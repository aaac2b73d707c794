//! The size of the huge pages that a guest's configuration asks for.

use super::units::{GIB, MIB};
use crate::collect::readers::memory;
use crate::sample::Sample;
use crate::sysfs::SysFs;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HugePages {
    Bytes(u64),
    /// libvirt's `<hugepages/>` without a size.
    HostDefault,
    /// Proxmox's `any`.
    LargestThatFits,
}

impl HugePages {
    /// The size of a page for a guest with this much memory on this host.
    pub fn bytes(self, guest_bytes: u64, sample: &Sample, files: Option<&SysFs>) -> u64 {
        let is_gigantic = match self {
            Self::Bytes(bytes) => return bytes,
            Self::HostDefault => is_gigantic_by_default(sample, files),
            Self::LargestThatFits => {
                // Every EPYC has both sizes, unless it is itself a guest.
                let sizes = files.map(|files| files.list("sys/kernel/mm/hugepages")).unwrap_or_default();
                guest_bytes.is_multiple_of(GIB)
                    && (sizes.is_empty() || sizes.iter().any(|it| it == "hugepages-1048576kB"))
            }
        };
        if is_gigantic { GIB } else { 2 * MIB }
    }
}

/// A recording has only the boot options.
fn is_gigantic_by_default(sample: &Sample, files: Option<&SysFs>) -> bool {
    if let Some(bytes) = files.and_then(|files| memory::bytes(&files.text("proc/meminfo")?, "Hugepagesize:")) {
        return bytes == GIB;
    }
    let mut options = sample.system.platform.iter().flat_map(|platform| platform.boot_options.iter().flatten());
    let size = options.find_map(|option| option.strip_prefix("default_hugepagesz=")).unwrap_or_default();
    ["1G", "1024M", "1048576K", "1073741824"].contains(&size.to_uppercase().trim_end_matches('B'))
}
