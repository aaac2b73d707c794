//! A guest's plan as a libvirt domain. A new domain is made by merging the plan into a minimal one.

mod element;

use std::thread;

use roxmltree::{Document, Node, ParsingOptions};

use self::element::{Element, element, escape, own_children};
use crate::text::excerpt;
use crate::vm::{GuestNode, GuestPlan, GuestTopology};

/// A domain of 768 vCPUs and a hundred devices has about 5,000.
const MAX_NODES: u32 = 50_000;
/// The parser recurses, and in the worst case every node is nested in the previous one.
const PARSER_STACK: usize = MAX_NODES as usize * 4096;
/// The parser compares each attribute of a tag with all others, and copies all namespaces for each tag that adds one.
const MAX_ATTRIBUTES: usize = 256;
const MAX_NAMESPACES: usize = 256;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DomainError {
    #[error("the file is not well-formed XML ({0}); give the output of virsh dumpxml --inactive")]
    NotXml(String),
    #[error("the root element is <{0}>, not <domain>; give the output of virsh dumpxml --inactive")]
    NotADomain(String),
    #[error("the file has more than {0} {1}, too many for a domain; give the output of virsh dumpxml --inactive")]
    TooMany(usize, &'static str),
    #[error("the root element has an xmlns, unlike a libvirt domain; give the output of virsh dumpxml --inactive")]
    Namespaced,
    #[error("this many vCPUs need a q35 machine, but the machine type is {0}; convert the guest or lower --vcpus")]
    NotQ35(String),
    #[error("this many vCPUs need a virtual IOMMU, which an encrypted guest cannot have; lower --vcpus")]
    Encrypted,
}

/// The XML of a domain, which is known to be well-formed.
pub struct Domain {
    xml: String,
    /// The file's line ending. `xml` itself always uses `\n`.
    line_end: &'static str,
    pub name: Option<String>,
}

pub struct MergedDomain {
    pub xml: String,
    /// Warnings about existing settings that were kept but may conflict with the plan.
    pub cautions: Vec<&'static str>,
}

impl Domain {
    /// A minimal domain. The user has to add disks and networks.
    pub fn bare(name: &str) -> Self {
        let xml = format!(
            "<domain type='kvm'>
  <name>{}</name>
  <os>
    <type arch='x86_64' machine='q35'>hvm</type>
  </os>
  <features>
    <acpi/>
    <apic/>
  </features>
  <devices>
    <memballoon model='none'/>
  </devices>
</domain>
",
            escape(name)
        );
        Self { xml, line_end: "\n", name: Some(name.to_owned()) }
    }

    pub fn parse(text: &str) -> Result<Self, DomainError> {
        let xml = text.trim_start_matches(|lead: char| lead == '\u{feff}' || lead.is_whitespace());
        let xml = xml.replace("\r\n", "\n").replace('\r', "\n");
        let line_end = ["\r\n", "\n", "\r"].into_iter().find(|end| text.contains(end)).unwrap_or("\n");
        check_limits(&xml)?;
        let name = with_root(&xml, |root| {
            Ok(find(root, &["name"]).and_then(|name| name.text()).map(|name| name.trim().to_owned()))
        })?;
        Ok(Self { xml, line_end, name })
    }

    pub fn with(&self, plan: &GuestPlan) -> Result<MergedDomain, DomainError> {
        with_root(&self.xml, |root| {
            if plan.needs_iommu() {
                check_iommu(root)?;
            }
            let xml = format!("{}\n", changes(plan, root).merged_into(root).trim_end());
            Ok(MergedDomain { xml: xml.replace('\n', self.line_end), cautions: cautions(plan, root) })
        })
    }
}

/// Checks the limits before parsing. The counts can only be too high, since an attribute value cannot contain `<`.
fn check_limits(xml: &str) -> Result<(), DomainError> {
    if xml.matches("xmlns").count() > MAX_NAMESPACES {
        return Err(DomainError::TooMany(MAX_NAMESPACES, "namespaces"));
    }
    let attributes = |tag: &str| {
        let is_element = tag.starts_with(|first: char| first != '!' && first != '?');
        let mut quote = None;
        let unquoted = tag.chars().filter(|&character| {
            let was_quoted = quote.is_some();
            match quote {
                None if matches!(character, '"' | '\'') => quote = Some(character),
                Some(open) if open == character => quote = None,
                _ => {}
            }
            !was_quoted
        });
        unquoted.take_while(|&character| is_element && character != '>').filter(|&character| character == '=').count()
    };
    if xml.split('<').any(|tag| attributes(tag) > MAX_ATTRIBUTES) {
        return Err(DomainError::TooMany(MAX_ATTRIBUTES, "attributes in a tag"));
    }
    Ok(())
}

fn with_root<T: Send>(
    xml: &str,
    work: impl FnOnce(Node<'_, '_>) -> Result<T, DomainError> + Send,
) -> Result<T, DomainError> {
    let parse = || {
        let options = ParsingOptions { nodes_limit: MAX_NODES, ..ParsingOptions::default() };
        let document =
            Document::parse_with_options(xml, options).map_err(|error| DomainError::NotXml(error.to_string()))?;
        match document.root_element() {
            // Merged elements would inherit that namespace, and libvirt would ignore them.
            root if root.default_namespace().is_some() => Err(DomainError::Namespaced),
            root if xml[root.range()].starts_with("<domain") && root.has_tag_name("domain") => work(root),
            root => Err(DomainError::NotADomain(excerpt(root.tag_name().name()))),
        }
    };
    thread::scope(|scope| {
        let parser = thread::Builder::new().stack_size(PARSER_STACK).spawn_scoped(scope, parse);
        let parser = parser.map_err(|error| DomainError::NotXml(format!("the parser cannot start: {error}")))?;
        parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn find<'a, 'input>(root: Node<'a, 'input>, path: &[&str]) -> Option<Node<'a, 'input>> {
    path.iter().try_fold(root, |node, name| own_children(node).find(|child| child.tag_name().name() == *name))
}

fn check_iommu(root: Node<'_, '_>) -> Result<(), DomainError> {
    let machine = find(root, &["os", "type"]).and_then(|kind| kind.attribute("machine")).unwrap_or("the default, pc");
    if find(root, &["launchSecurity"]).is_some() {
        return Err(DomainError::Encrypted);
    }
    if machine.contains("q35") { Ok(()) } else { Err(DomainError::NotQ35(excerpt(machine))) }
}

fn cautions(plan: &GuestPlan, root: Node<'_, '_>) -> Vec<&'static str> {
    let has = |path| find(root, path).is_some();
    let copies_caches =
        find(root, &["cpu", "cache"]).is_some_and(|cache| cache.attribute("mode") == Some("passthrough"));
    let has_hugepages = !plan.hugepages && has(&["memoryBacking", "hugepages"]);
    let cautions = [
        (has(&["cputune", "iothreadpin"]), "the existing <iothreadpin> was kept; give it the CPUs of <emulatorpin>"),
        (has(&["cputune", "vcpusched"]), "the existing <vcpusched> was kept; check the vCPUs that it names"),
        (
            has(&["cputune", "cachetune"]),
            "the existing <cachetune> was kept; check the vCPUs and the caches that it names",
        ),
        (
            has(&["maxMemory"]),
            "the existing <maxMemory> was kept; check it, and any memory device, against the new cells",
        ),
        (has_hugepages, "the existing <hugepages> was kept; --hugepages makes each cell a whole number of 1 GiB pages"),
        (copies_caches, "the existing <cache mode='passthrough'/> was kept, which is right only for whole CCXs"),
    ];
    cautions.into_iter().filter_map(|(applies, caution)| applies.then_some(caution)).collect()
}

fn changes(plan: &GuestPlan, root: Node<'_, '_>) -> Element {
    let kib = |name| element(name).with("unit", "KiB").text(plan.bytes() / 1024);
    let page = element("page").with("size", 1).with("unit", "GiB");
    let backing = [element("hugepages").children([page]), element("nosharepages"), element("locked")];
    let pins =
        plan.pins.iter().enumerate().map(|(vcpu, cpu)| element("vcpupin").with("vcpu", vcpu).with("cpuset", cpu));
    let emulator = element("emulatorpin").with("cpuset", &plan.emulator);
    let sizes = [
        Some(kib("memory")),
        Some(kib("currentMemory")),
        plan.hugepages.then(|| element("memoryBacking").merging_without(&[]).children(backing)),
        Some(element("vcpu").with("placement", "static").text(plan.pins.len())),
        Some(element("cputune").merging_without(&["vcpupin", "emulatorpin"]).children(pins).children([emulator])),
        Some(numatune(plan)),
    ];
    let remapping = element("driver").with("intremap", "on").with("eim", "on");
    let features = element("features").merging_without(&[]).children([element("ioapic").with("driver", "qemu")]);
    let devices = element("devices")
        .merging_without(&[])
        .children([element("iommu").with("model", "intel").children([remapping])]);
    element("domain")
        .merging_without(&["vcpus"])
        .children(sizes.into_iter().flatten().map(|size| size.before("os")))
        .children(plan.needs_iommu().then(|| features.before("devices")))
        .children([cpu(plan, root).before("devices")])
        .children(plan.needs_iommu().then_some(devices))
}

fn numatune(plan: &GuestPlan) -> Element {
    let memnode = |(id, cell): (usize, &GuestNode)| {
        element("memnode").with("cellid", id).with("mode", "strict").with("nodeset", cell.node)
    };
    let memory = element("memory").with("mode", "strict").with("nodeset", plan.nodes());
    let numatune = element("numatune").children([memory]);
    // A guest on one node has no cells for `memnode` to refer to.
    if plan.cells.len() > 1 { numatune.children(plan.cells.iter().enumerate().map(memnode)) } else { numatune }
}

fn cpu(plan: &GuestPlan, root: Node<'_, '_>) -> Element {
    let GuestTopology { sockets, dies, cores, threads } = plan.layout;
    let topology =
        element("topology").with("sockets", sockets).with("dies", dies).with("cores", cores).with("threads", threads);
    let topoext = element("feature").with("policy", "require").with("name", "topoext");
    // vhost-user and virtiofs need the guest's memory to be shared.
    let access = find(root, &["cpu", "numa", "cell"]).and_then(|cell| cell.attribute("memAccess"));
    let cell = |(id, cell): (usize, &GuestNode)| {
        let siblings =
            cell.distances.iter().enumerate().map(|(id, value)| element("sibling").with("id", id).with("value", value));
        let kib = cell.bytes / 1024;
        let bare = element("cell").with("id", id).with("cpus", &cell.vcpus).with("memory", kib).with("unit", "KiB");
        let distances = (!cell.distances.is_empty()).then(|| element("distances").children(siblings));
        access.into_iter().fold(bare, |cell, access| cell.with("memAccess", access)).children(distances)
    };
    let has_cells = plan.cells.len() > 1 || access.is_some() || find(root, &["maxMemory"]).is_some();
    let numa = has_cells.then(|| element("numa").children(plan.cells.iter().enumerate().map(cell)));
    let cpu = element("cpu").merging_without(&["numa"]).children([topology, topoext]).children(numa);
    if find(root, &["cpu", "model"]).is_some() { cpu } else { cpu.with("mode", "host-model") }
}
