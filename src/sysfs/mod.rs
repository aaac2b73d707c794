//! The bytes of `/proc` and `/sys`: of the live host, of a folder, of an archive, or as hwloc's XML describes them.
//! Paths are relative to the machine's root. A file that cannot be read is simply absent.

mod archive;
mod capture;
pub mod decompress;
mod error;
mod folder;
mod hwloc;
mod kind;

use std::path::{Path, PathBuf};
use std::str::FromStr;

pub use error::SysrootError;
use folder::Folder;

use crate::ids::{Id, IdSet};

pub const CPU_DIR: &str = "sys/devices/system/cpu";
pub const NODE_DIR: &str = "sys/devices/system/node";

/// `/proc/interrupts` of a large host, the longest file of interest, has about 17 MB.
const MAX_IN_PROC: u64 = 64 << 20;
/// A list of every second CPU out of 8,192 has 20 kB.
const MAX_IN_SYS: u64 = 1 << 20;

trait Files: Send + Sync {
    fn read(&self, path: &str) -> Option<Vec<u8>>;
    fn list(&self, folder: &str) -> Vec<String>;
    fn link_target(&self, path: &str) -> Option<PathBuf>;

    /// Captures do not keep modes faithfully, so only the live host can tell.
    fn is_read_only(&self, _path: &str) -> bool {
        false
    }

    /// What the capture itself says that it lacks.
    fn caveats(&self) -> &[String] {
        &[]
    }
}

pub struct SysFs(Box<dyn Files>);

impl SysFs {
    pub fn live() -> Self {
        Self(Box::new(Folder::at("/".into())))
    }

    /// Opens another machine's files, which may lie within other folders or another archive.
    pub fn sysroot(path: &Path) -> Result<Self, SysrootError> {
        capture::open(path).map(Self)
    }

    pub fn caveats(&self) -> &[String] {
        self.0.caveats()
    }

    /// A machine made of the given paths and contents.
    #[cfg(any(test, feature = "internals"))]
    pub fn of<P: Into<String>, C: Into<Vec<u8>>>(files: impl IntoIterator<Item = (P, C)>) -> Self {
        Self(Box::new(archive::Archive::of(files)))
    }

    /// The file without the white space around it, and without the NUL bytes that pad some captures.
    pub fn text(&self, path: &str) -> Option<String> {
        let bytes = self.0.read(path)?;
        let content = bytes.split(|&byte| byte == 0).next()?;
        Some(String::from_utf8_lossy(content).trim_start_matches('\u{feff}').trim().to_owned())
    }

    /// For a file that the kernel never leaves empty. Plain tar does that to all of `/proc`.
    pub fn filled_text(&self, path: &str) -> Option<String> {
        self.text(path).filter(|text| !text.is_empty())
    }

    pub fn bytes(&self, path: &str) -> Option<Vec<u8>> {
        self.0.read(path)
    }

    /// Whether the kernel lets nobody write it, not even root.
    pub fn is_read_only(&self, path: &str) -> bool {
        self.0.is_read_only(path)
    }

    pub fn parse<T: FromStr>(&self, path: &str) -> Option<T> {
        self.text(path)?.parse().ok()
    }

    /// A set from its list file or, on old kernels, from its mask file.
    pub fn list_or_mask<T: Id>(&self, list: &str, mask: &str) -> Option<IdSet<T>> {
        self.parse(list).or_else(|| IdSet::from_mask(&self.text(mask)?).ok())
    }

    /// The numbers of a folder's entries that are named like `cpu12`.
    pub fn numbered<T: Id>(&self, folder: &str, prefix: &str) -> IdSet<T> {
        self.list(folder).iter().filter_map(|name| name.strip_prefix(prefix)?.parse().ok()).map(T::new).collect()
    }

    pub fn list(&self, folder: &str) -> Vec<String> {
        self.0.list(folder)
    }

    pub fn link_target(&self, path: &str) -> Option<PathBuf> {
        self.0.link_target(path)
    }

    /// The last component of what a symbolic link points to.
    pub fn link_name(&self, path: &str) -> Option<String> {
        Some(self.0.link_target(path)?.file_name()?.to_str()?.to_owned())
    }
}
