//! The interface, paths and size limits that all sources of files share.

use std::path::PathBuf;

pub const CPU_DIR: &str = "sys/devices/system/cpu";
pub const PCI_DIR: &str = "sys/bus/pci/devices";
pub const NODE_DIR: &str = "sys/devices/system/node";
/// A sos report has the SMBIOS table only in this form.
pub const SOS_DMIDECODE: &str = "sos_commands/hardware/dmidecode";

/// The size limit for a `/proc` file. The largest one needed is `/proc/interrupts`, about 17 MB on a large host.
pub const MAX_PROC_FILE_BYTES: u64 = 64 << 20;
/// The size limit for a `/sys` file. A list of every second CPU out of 8,192 takes 20 kB.
pub const MAX_SYS_FILE_BYTES: u64 = 1 << 20;

/// Storage that a machine's files can be read from.
pub trait FileSource: Send + Sync {
    fn bytes(&self, path: &str) -> Option<Vec<u8>>;
    fn list(&self, folder: &str) -> Vec<String>;
    fn link_target(&self, path: &str) -> Option<PathBuf>;

    /// Whether the kernel lets nobody write it, not even root. Always false for a capture, because captures do not
    /// preserve file modes reliably.
    fn is_read_only(&self, _path: &str) -> bool {
        false
    }

    /// None in an archive.
    fn inode(&self, _path: &str) -> Option<u64> {
        None
    }

    /// Warnings about data that the capture is known to lack.
    fn caveats(&self) -> &[String] {
        &[]
    }
}

pub fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { [folder, name].join("/") }
}
