//! Writes the file of `--output`, so that a failure or a crash leaves either the old content or the new.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;
use std::process;

use anyhow::{Context, Result};
use rustix::fs::{XattrFlags, fremovexattr, fsetxattr, getxattr};
use rustix::io::Errno;

const ACL: &str = "system.posix_acl_access";
const SELINUX_LABEL: &str = "security.selinux";
const MAX_XATTR_BYTES: usize = 65_536;

pub fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    one.is_file() && (one.dev(), one.ino()) == (other.dev(), other.ino())
}

/// Such as `/dev/stdout`. A file behind it may have been opened for appending, and must not be replaced.
pub fn is_stdout(path: &Path) -> bool {
    fs::metadata(path).ok().zip(metadata_of(io::stdout())).is_some_and(|(own, stdout)| is_same_file(&own, &stdout))
}

pub fn metadata_of(stream: impl AsFd) -> Option<Metadata> {
    File::from(stream.as_fd().try_clone_to_owned().ok()?).metadata().ok()
}

/// An existing file keeps its mode, its owner and the symbolic links to it. A new one is private, as a guest's
/// configuration may hold passwords.
pub fn write(path: &Path, text: &str) -> Result<()> {
    let old = match fs::metadata(path) {
        Ok(old) if !old.is_file() => return Ok(File::options().write(true).open(path)?.write_all(text.as_bytes())?),
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
        old => old.ok(),
    };
    let path = if path.is_symlink() { fs::canonicalize(path).context("it is a broken link")? } else { path.to_owned() };
    // Proxmox's own drafts in /etc/pve have such names. It would take another NUMBER.conf for a guest.
    let draft_path = path.with_added_extension(format!("tmp.{}", process::id()));
    let draft = File::options().write(true).create_new(true).mode(0o600).open(&draft_path);
    let mut draft = draft.context("cannot create a file in its folder")?;
    let mut replace = || -> Result<()> {
        if let Some(old) = &old {
            copy_access(&path, old, &draft).context("cannot keep its owner and mode, so it was not changed")?;
        }
        let written = draft.write_all(text.as_bytes()).and_then(|()| draft.sync_all());
        written.and_then(|()| fs::rename(&draft_path, &path)).context("cannot write it, so it was not changed")
    };
    replace().inspect_err(|_| drop(fs::remove_file(&draft_path)))
}

/// It sets only what differs, since `/etc/pve` refuses most such calls.
fn copy_access(path: &Path, old: &Metadata, draft: &File) -> io::Result<()> {
    let new = draft.metadata()?;
    if (new.uid(), new.gid()) != (old.uid(), old.gid()) {
        fchown(draft, Some(old.uid()), Some(old.gid()))?;
    }
    let mut value = vec![0; MAX_XATTR_BYTES];
    // With an ACL, the group's bits of the mode are its mask, and alone they could give the group more.
    match getxattr(path, ACL, &mut value[..]) {
        Ok(length) => fsetxattr(draft, ACL, &value[..length], XattrFlags::empty())?,
        // The draft may have inherited one from the folder.
        Err(Errno::NODATA) => drop(fremovexattr(draft, ACL)),
        Err(_) => {}
    }
    if let Ok(length) = getxattr(path, SELINUX_LABEL, &mut value[..]) {
        // A file system with one label for all files refuses this.
        let _ = fsetxattr(draft, SELINUX_LABEL, &value[..length], XattrFlags::empty());
    }
    if new.mode() == old.mode() { Ok(()) } else { draft.set_permissions(old.permissions()) }
}
