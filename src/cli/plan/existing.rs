//! Reads the file of `--into`, and guards the configurations that exist against being overwritten by mistake.

use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::file::{is_same_file, metadata_of};
use crate::text::excerpt;
use crate::vm::libvirt::Domain;
use crate::vm::proxmox::ProxmoxConfig;
use crate::vm::{DUMP_COMMAND, GuestNeeds};

/// A domain of 768 vCPUs and a hundred devices has about 100 KiB.
const MAX_FILE_BYTES: u64 = 4 << 20;

pub enum ExistingConfig {
    Libvirt(Domain),
    Proxmox(ProxmoxConfig),
}

pub struct ExistingGuest {
    pub config: ExistingConfig,
    /// If the name of a Proxmox file tells it.
    pub vmid: Option<u32>,
    bytes: Vec<u8>,
    metadata: Option<Metadata>,
}

impl ExistingGuest {
    pub fn read(path: &Path) -> Result<Self> {
        let (metadata, input): (_, Box<dyn Read>) = if path.as_os_str() == "-" {
            (metadata_of(io::stdin()), Box::new(io::stdin()))
        } else {
            (fs::metadata(path).ok(), Box::new(File::open(path)?))
        };
        if let Some((own, _)) =
            metadata.as_ref().zip(metadata_of(io::stdout())).filter(|(own, out)| is_same_file(own, out))
        {
            ensure!(own.len() > 0, "the shell has emptied it, as > names the same file; restore it, and use --output");
            bail!("the output is redirected into this same file, which was not changed; use --output");
        }
        let mut bytes = Vec::new();
        input.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is longer than 4 MiB; give the output of {DUMP_COMMAND}");
        // This follows a byte order mark: PowerShell saves what ssh prints as UTF-16.
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(!is_malformed, "it is not UTF-8; give the output of {DUMP_COMMAND}");
        let (config, vmid) = if text.trim_start_matches('\u{feff}').trim_start().starts_with('<') {
            (ExistingConfig::Libvirt(Domain::parse(&text)?), None)
        } else {
            (ExistingConfig::Proxmox(ProxmoxConfig::parse(&text)?), vmid_of_file(path))
        };
        Ok(Self { config, vmid, bytes, metadata })
    }

    pub fn needs(&self) -> &GuestNeeds {
        match &self.config {
            ExistingConfig::Libvirt(domain) => &domain.needs,
            ExistingConfig::Proxmox(config) => &config.needs,
        }
    }

    pub fn is_at(&self, path: &Path) -> bool {
        self.metadata.as_ref().zip(fs::metadata(path).ok()).is_some_and(|(own, other)| is_same_file(own, &other))
    }
}

pub fn vmid(text: &str) -> Option<u32> {
    text.parse().ok().filter(|id| (100..=999_999_999).contains(id))
}

pub fn vmid_of_file(path: &Path) -> Option<u32> {
    vmid(path.file_stem()?.to_str()?)
}

/// Refuses an output that would take the place of a guest's configuration, unless it was made from that guest's.
/// `is_in_place` tells whether the output was the input when that was read.
pub fn check_output(path: &Path, input: Option<&ExistingGuest>, is_in_place: bool) -> Result<()> {
    let old = path.is_file().then(|| ExistingGuest::read(path).ok()).flatten();
    match (old, input) {
        (old, Some(input)) if is_in_place => ensure!(
            old.is_some_and(|old| old.bytes == input.bytes),
            "another program changed it during the plan, so it was not written; plan again"
        ),
        (Some(old), Some(input)) => {
            let has_other_id = old.vmid.zip(input.vmid).is_some_and(|(old, new)| old != new);
            let name = old.needs().name.as_deref().map(|name| format!(", {}", excerpt(name))).unwrap_or_default();
            ensure!(
                old.needs().name == input.needs().name && !has_other_id,
                "it holds another guest{name}; choose another file, or remove it first"
            );
        }
        (Some(old), None) => ensure!(
            matches!(&old.config, ExistingConfig::Libvirt(domain) if !domain.has_own_devices),
            "it holds a guest's configuration; give it to --into as well, or choose another file"
        ),
        (None, _) => {}
    }
    Ok(())
}
