//! Detects the format of a capture by its first bytes, not by the file name.

use std::borrow::Cow;

use super::SysrootError;

/// Enough for a tar header, and for the comments before an XML root.
pub const HEAD_BYTES: u64 = 4096;

const ARCHIVE_SUFFIXES: [&str; 11] =
    [".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tbz", ".tar.xz", ".txz", ".tar.zst", ".tzst", ".zip"];

#[derive(Debug, PartialEq, Eq)]
pub enum SysrootFormat {
    Tar,
    Zip,
    Hwloc,
}

/// Detects the format from the first decompressed bytes. For an unsupported file, the error says what it is.
pub fn recognise(head: &[u8]) -> Result<SysrootFormat, SysrootError> {
    if head.iter().all(|&byte| byte == 0) {
        return Err(SysrootError::Empty);
    }
    if head.get(..512).is_some_and(is_tar_header) {
        return Ok(SysrootFormat::Tar);
    }
    if head.starts_with(b"PK\x03\x04") {
        return Ok(SysrootFormat::Zip);
    }
    if head.starts_with(b"\x89EPYCTOP") {
        return Err(SysrootError::Recording);
    }
    let text = decode(head);
    let text = text.trim_start_matches('\u{feff}').trim_start();
    // The byte order mark of UTF-16 is also how some audio files start.
    let known_type = if encoding_rs::Encoding::for_bom(head).is_some() { None } else { infer::get(head) };
    let description = match (xml_root(text).as_deref(), known_type) {
        (Some("topology"), _) => return Ok(SysrootFormat::Hwloc),
        (Some("html"), _) => "a web page".to_owned(),
        (Some("domain"), _) => "a libvirt domain (pass it to plan vm --into)".to_owned(),
        (Some(root), _) => format!("XML with the root <{}>", crate::text::excerpt(root)),
        (None, Some(known)) => format!("a file of type {}", known.mime_type()),
        (None, None) if text.contains('\0') => "binary data".to_owned(),
        (None, None) => describe_text(text).to_owned(),
    };
    Err(SysrootError::OtherKind(description))
}

/// UTF-8, unless a byte order mark says otherwise: PowerShell saves what ssh prints as UTF-16.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// Whether the name has an archive suffix. Inside a folder or an archive, only such files are opened.
pub fn is_named_like_an_archive(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    !path.starts_with("__macosx/") && ARCHIVE_SUFFIXES.iter().any(|suffix| path.ends_with(suffix))
}

/// Verifies the header's checksum, because old tar archives have no magic number.
fn is_tar_header(block: &[u8]) -> bool {
    let mut header = tar::Header::from_byte_slice(block).clone();
    let stated = header.cksum().ok();
    header.set_cksum();
    stated == header.cksum().ok()
}

/// The name of the first element, even if its tag is truncated.
fn xml_root(text: &str) -> Option<String> {
    let mut tags = text.strip_prefix('<')?.split('<');
    let tag = tags.find(|tag| tag.starts_with(char::is_alphabetic))?;
    Some(tag.split([' ', '\t', '\r', '\n', '/', '>']).next()?.to_lowercase())
}

fn describe_text(text: &str) -> &'static str {
    let starts = [
        ("processor", "a copy of /proc/cpuinfo"),
        ("Architecture:", "the output of lscpu"),
        ("available:", "the output of numactl --hardware"),
        ("Machine", "lstopo's text output (lstopo FILE.xml writes XML)"),
        ("epyctop", "a snapshot"),
        ("{", "JSON"),
        ("<", "XML without any element"),
    ];
    starts.into_iter().find(|(start, _)| text.starts_with(start)).map_or("text", |(_, description)| description)
}
