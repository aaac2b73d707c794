//! Reads `/proc` and `/sys` files from the live host, a folder, an archive or hwloc's XML. Paths are relative to the
//! machine's root. A file that cannot be read is treated as missing.

mod archive;
mod capture;
pub mod cgroup_name;
pub mod decompress;
mod error;
mod files;
mod folder;
mod hwloc;
mod kind;
pub mod setting;

use std::ops::Deref;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

pub use error::SysrootError;
use files::FileSource;
pub use files::{CPU_DIR, NODE_DIR, PCI_DIR, SOS_DMIDECODE};
use folder::Folder;

use crate::ids::{Id, IdSet};

/// The `/proc` and `/sys` files of one machine, live or captured.
#[derive(Clone)]
pub struct SysFs(Arc<dyn FileSource>);

impl Deref for SysFs {
    type Target = dyn FileSource;

    fn deref(&self) -> &Self::Target {
        &*self.0
    }
}

impl SysFs {
    pub fn live() -> Self {
        Self::at(Path::new("/"))
    }

    pub fn at(root: &Path) -> Self {
        Self(Arc::new(Folder::at(root.into())))
    }

    /// Opens a capture of another machine, which may be nested in subfolders or in another archive.
    pub fn sysroot(path: &Path) -> Result<Self, SysrootError> {
        capture::open(path).map(Self)
    }

    /// A machine made of the given paths and contents.
    #[cfg(any(test, feature = "internals"))]
    pub fn of<P: Into<String>, C: Into<Vec<u8>>>(files: impl IntoIterator<Item = (P, C)>) -> Self {
        Self(Arc::new(archive::Archive::of(files)))
    }

    /// The file's text, trimmed of white space and of the NUL bytes that pad some captures.
    pub fn text(&self, path: &str) -> Option<String> {
        let bytes = self.bytes(path)?;
        let content = bytes.split(|&byte| byte == 0).next()?;
        Some(String::from_utf8_lossy(content).trim_start_matches('\u{feff}').trim().to_owned())
    }

    /// Like [`Self::text`], but treats an empty file as missing. Plain tar archives every `/proc` file as empty.
    pub fn filled_text(&self, path: &str) -> Option<String> {
        self.text(path).filter(|text| !text.is_empty())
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

    /// The last component of what a symbolic link points to.
    pub fn link_name(&self, path: &str) -> Option<String> {
        Some(self.link_target(path)?.file_name()?.to_str()?.to_owned())
    }
}

/// A decimal number, or a hexadecimal one that starts with `0x`.
pub fn parse_number(text: &str) -> Option<u64> {
    text.strip_prefix("0x").map_or_else(|| text.parse().ok(), |hex| u64::from_str_radix(hex, 16).ok())
}
