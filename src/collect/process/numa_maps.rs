//! The parser of `/proc/PID/numa_maps`.

use std::collections::BTreeMap;
use std::io::{self, BufRead};

use super::maps::MappingKind;
use super::ownership::{FileKind, MappedFiles};
use super::segments::PagesByMapping;
use crate::ids::NodeId;
use crate::sample::{NodePages, Placement};
use crate::text::Text;

/// Also returns the pages of each mapping that may be shared memory, even if it has none.
pub fn parse(input: impl BufRead, files: &MappedFiles) -> io::Result<(Placement, PagesByMapping)> {
    let mut shared = PagesByMapping::new();
    let mut placement = Placement::default();
    let mut own_by_policy: BTreeMap<String, u64> = BTreeMap::new();
    for line in input.split(b'\n') {
        let line = line?;
        let line = String::from_utf8_lossy(&line);
        let mapping = NumaMapsLine::parse(&line);
        let file = mapping.file_kind(files);
        let own = mapping.add_to(&mut placement, file);
        if file == Some(FileKind::SharedMemory)
            && let Some(Ok(address)) = line.split(' ').next().map(|address| usize::from_str_radix(address, 16))
        {
            shared.insert(address, mapping.pages.iter().map(|&(node, pages)| (node, mapping.bytes(pages))).collect());
        }
        if own > 0 {
            let total = own_by_policy.entry(mapping.policy.join(" ")).or_default();
            *total = total.saturating_add(own);
        }
    }
    placement.policy = own_by_policy.into_iter().max_by_key(|&(_, own)| own).map(|(policy, _)| policy.into());
    Ok((placement, shared))
}

pub fn policy_of(line: &str) -> Option<Text> {
    Some(NumaMapsLine::parse(line).policy.join(" ")).filter(|policy| !policy.is_empty()).map(Text::from)
}

/// One line of `numa_maps`. Counts are in that line's own page size.
#[derive(Default)]
struct NumaMapsLine<'a> {
    /// The words of the policy. Two policy modes have a space in their names.
    policy: Vec<&'a str>,
    file: Option<&'a str>,
    category: MappingKind,
    anonymous: u64,
    is_shared: bool,
    pages: Vec<(NodeId, u64)>,
    page_kib: u64,
}

impl<'a> NumaMapsLine<'a> {
    fn parse(line: &'a str) -> Self {
        // The kernel escapes spaces and `=` in a path, so neither can fake a field.
        let mut fields = line.split(' ').skip(1).peekable();
        let mut mapping = Self { policy: fields.next().into_iter().collect(), ..Self::default() };
        mapping.policy.extend(fields.next_if(|field| field.starts_with("(many)") || field.starts_with("interleave")));
        for field in fields {
            let (key, value) = field.split_once('=').unwrap_or((field, ""));
            let number = value.parse().unwrap_or(0);
            match key {
                "file" => mapping.file = Some(value),
                "huge" => mapping.category = MappingKind::Huge,
                "heap" => mapping.category = MappingKind::Heap,
                "stack" => mapping.category = MappingKind::Stack,
                "anon" => mapping.anonymous = number,
                "mapmax" => mapping.is_shared = true,
                "kernelpagesize_kB" => mapping.page_kib = number,
                _ => mapping
                    .pages
                    .extend(key.strip_prefix('N').and_then(|node| Some((NodeId(node.parse().ok()?), number)))),
            }
        }
        mapping
    }

    /// None for anonymous memory.
    fn file_kind(&self, files: &MappedFiles) -> Option<FileKind> {
        if self.category == MappingKind::Huge {
            return Some(FileKind::SharedMemory);
        }
        // The kernel does not escape a backslash itself, so decode only these four sequences.
        let escapes = [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\075", "=")];
        let path = escapes.iter().fold(self.file?.to_owned(), |path, (escape, plain)| path.replace(escape, plain));
        Some(files.kind_of(&path))
    }

    fn bytes(&self, pages: u64) -> u64 {
        pages.saturating_mul(self.page_kib).saturating_mul(1024)
    }

    /// Adds this mapping's pages to `placement`, and returns how many of the bytes are the process's own.
    fn add_to(&self, placement: &mut Placement, file: Option<FileKind>) -> u64 {
        let resident = self.pages.iter().fold(0, |sum: u64, &(_, pages)| sum.saturating_add(pages));
        // Its private copies of a file's pages are always its own.
        let owned = match file {
            Some(FileKind::Code) => self.anonymous.min(resident),
            Some(FileKind::Data) if self.is_shared => self.anonymous.min(resident),
            _ => resident,
        };
        let mut all_own: u64 = 0;
        for &(node, pages) in self.pages.iter().filter(|&&(_, pages)| pages > 0) {
            let bytes = self.bytes(pages);
            let gigantic = if self.category == MappingKind::Huge && self.page_kib >= 1 << 20 { bytes } else { 0 };
            // `anon=` is not split by node, so assume that private copies are distributed like the line's other pages.
            let own = (u128::from(bytes) * u128::from(owned) / u128::from(resident)) as u64;
            let shared = if self.is_shared && owned == resident { own } else { 0 };
            let on_node = placement.nodes.entry(node).or_default();
            *on_node = on_node.plus(NodePages { own, shared, gigantic, ..self.category.pages(bytes) });
            all_own = all_own.saturating_add(own);
        }
        all_own
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    const KIB: u64 = 1 << 10;

    fn parse(maps: &[u8]) -> io::Result<Placement> {
        let executable = Some("/opt/my db".into());
        Ok(super::parse(
            maps,
            &MappedFiles { executable, memory_folders: vec!["/run/".into()], ..MappedFiles::default() },
        )?
        .0)
    }

    fn node_0(line: &str) -> NodePages {
        parse(line.as_bytes()).unwrap().nodes[&NodeId(0)]
    }

    #[test]
    fn each_line_counts_in_its_own_page_size() {
        let maps = b"7f00 bind=static:0-1 file=/dev/hugepages/a huge dirty=1 N1=1 kernelpagesize_kB=1048576\n\
            7f40 default file=/anon_hugepage\\040(deleted) huge anon=10 dirty=10 N0=10 kernelpagesize_kB=2048\n\
            5500 default heap anon=3 dirty=3 N0=2 N1=1 kernelpagesize_kB=4\n\
            7ffc default stack anon=5 dirty=5 N0=5 kernelpagesize_kB=4\n\
            7f80 default file=/tmp/\xff\\040heap\\040N0\\0759 mapped=7 N0=7 kernelpagesize_kB=4\n\
            7fff default\n";
        let placement = parse(&maps[..]).unwrap();
        let expected = NodePages {
            huge: 20 << 20,
            heap: 8 * KIB,
            stack: 20 * KIB,
            private: 28 * KIB,
            own: (20 << 20) + 56 * KIB,
            shared: 0,
            gigantic: 0,
        };
        assert_eq!(placement.nodes[&NodeId(1)].gigantic, 1 << 30);
        assert_eq!(placement.nodes[&NodeId(0)], expected);
        assert_eq!(placement.nodes[&NodeId(1)].total(), (1 << 30) + 4 * KIB);
        assert_eq!(placement.policy.as_deref(), Some("bind=static:0-1"));
    }

    #[test]
    fn shared_memory_is_own_and_libraries_are_not() {
        for (fields, own_pages) in [
            ("anon=8 dirty=8 mapmax=3", 8),
            (r"file=/dev/zero\040(deleted) dirty=8 mapmax=40", 8),
            (r"file=/SYSV0052e2c1\040(deleted) dirty=8 mapmax=40", 8),
            (r"file=/memfd:ram\040(deleted) dirty=8 mapmax=2", 8),
            ("file=/var/db/index mapped=8", 8),
            ("file=/run/guest/ram dirty=8 mapmax=2", 8),
            (r"file=/opt/my\040db mapped=8", 0),
            ("file=/usr/bin/bash mapped=8 mapmax=9", 0),
            ("file=/usr/lib/libonlymine.so.1 mapped=8", 0),
            ("file=/usr/lib/libc.so.6 anon=2 dirty=2 mapped=8 mapmax=90", 2),
        ] {
            let pages = node_0(&format!("7f00 default {fields} N0=8 kernelpagesize_kB=4"));
            assert_eq!((pages.private, pages.own), (32 * KIB, own_pages * 4 * KIB), "{fields}");
        }
    }

    #[test]
    fn policies_with_a_space_are_not_split() {
        for policy in ["prefer (many):0-1", "weighted interleave=relative:0,2", "interleave:0-3"] {
            let placement = parse(format!("7f00 {policy} anon=1 N0=1 kernelpagesize_kB=4").as_bytes()).unwrap();
            assert_eq!(placement.policy.as_deref(), Some(policy));
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn own_bytes_never_exceed_the_total(
            maps in "(7f00 default( (file=/a.so|huge|heap|mapmax=2|(anon|N0|N7|kernelpagesize_kB)=[0-9]{0,20})){0,7}\n){0,4}"
        ) {
            prop_assert!(parse(maps.as_bytes()).unwrap().nodes.values().all(|node| node.own <= node.total()));
        }
    }
}
