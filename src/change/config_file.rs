//! Writes a file in `/etc`, so that a crash leaves either the old text or the new.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

/// Replaces a file in one step, or removes it if there is no text.
pub fn replace_file(path: &Path, text: &str) -> io::Result<()> {
    if text.is_empty() {
        return fs::remove_file(path);
    }
    let draft = path.with_extension("draft");
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let mut file = File::create(&draft)?;
    let written = file.write_all(text.as_bytes()).and_then(|()| file.sync_all());
    written.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| drop(fs::remove_file(&draft)))
}
