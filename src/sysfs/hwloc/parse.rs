//! Parses hwloc's XML, versions 1 and 2, into a flat list of objects.

use std::collections::BTreeMap;

use roxmltree::Node;

use crate::sysfs::SysrootError;
use crate::text::excerpt;
use crate::text::xml::{self, Limit, XmlError};

/// A machine of 8,192 CPUs has about 30,000.
const MAX_OBJECTS: Limit = (200_000, "200,000 objects");
/// An object has two or three, and each distance of version 1 has one.
const MAX_TAGS: Limit = (1_000_000, "1,000,000 tags");
/// Enough for a distance matrix of 1,024 nodes, the kernel's limit.
const MAX_DISTANCES: Limit = (1 << 20, "1,048,576 distances");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HwlocObjectType {
    Package,
    Die,
    L3,
    Core,
    Cpu,
    Node,
    /// Named by its address.
    PciDevice,
    /// A drive, an interface or a GPU, with the name that Linux gives it.
    OsDevice,
    Other,
}

/// One `<object>` element.
#[derive(Debug)]
pub struct HwlocObject {
    pub kind: HwlocObjectType,
    /// The parent's index, which is always lower than this object's.
    pub parent: Option<usize>,
    /// The kernel's id, from `os_index`.
    pub id: Option<u32>,
    pub name: Option<String>,
    /// The size of a cache, or the memory of a node.
    pub bytes: Option<u64>,
    /// Whether it is a node of HBM, GPU or CXL memory, which hwloc attaches to CPUs that belong to another node.
    pub is_special_memory: bool,
    /// Each page size, with the number of such pages.
    pub pages: Vec<(u64, u64)>,
    /// The class, vendor and product of a PCI device.
    pub pci_ids: Option<[u16; 3]>,
    pub link_gigabytes_per_s: Option<f64>,
    /// Of a PCI device, a drive or a GPU.
    pub model: Option<String>,
}

/// The NUMA distance matrix.
#[derive(Default)]
pub struct DistanceMatrix {
    /// The node of each row and column. Version 1 omits this and uses the order of the nodes in the file.
    pub nodes: Vec<u32>,
    pub values: Vec<u32>,
}

#[derive(Default)]
pub struct HwlocTopology {
    pub objects: Vec<HwlocObject>,
    /// The `<info>` elements. If a name repeats, the first value is kept.
    pub infos: BTreeMap<String, String>,
    pub distances: DistanceMatrix,
    /// The mask of all the machine's CPUs, including those that the file omits.
    pub complete_cpuset: Option<String>,
}

/// What an XML element means to its children.
#[derive(Clone, Copy)]
enum OpenElement {
    HwlocObject(usize),
    /// A matrix of latencies between nodes. Version 1 gives them as multiples of this base value.
    Latencies(f64),
    Indexes,
    Values,
    Other,
}

struct XmlAttributes<'a>(Node<'a, 'a>);

fn check_limit((limit, limit_text): Limit, count: usize) -> Result<(), SysrootError> {
    if count > limit { Err(SysrootError::XmlTooLarge(limit_text)) } else { Ok(()) }
}

fn broken_xml(cause: impl ToString) -> SysrootError {
    SysrootError::BrokenXml(crate::text::shorten(&cause.to_string(), 80))
}

impl XmlAttributes<'_> {
    fn text(&self, name: &str) -> Option<&str> {
        self.0.attribute(name).map(str::trim)
    }

    fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.text(name)?.parse().ok()
    }
}

pub fn parse(text: &str) -> Result<HwlocTopology, SysrootError> {
    const END_TAG: &str = "</topology>";
    // A copy from a terminal may have a prompt after it, and a model's name may hold control codes, which XML forbids.
    let text = text.find(END_TAG).map_or(text, |at| &text[..at + END_TAG.len()]);
    let doctype =
        text.find("<!DOCTYPE").and_then(|at| Some(&text[at..=at + text[at..].find('>')?])).unwrap_or_default();
    let text = text
        .trim_start()
        .replacen(doctype, "", 1)
        .replace(|it: char| it < ' ' && !it.is_ascii_whitespace(), "\u{fffd}");
    let document = xml::parse(&text, MAX_TAGS).map_err(|error| match error {
        XmlError::TooLarge(limit) => SysrootError::XmlTooLarge(limit),
        XmlError::Malformed(roxmltree::Error::UnclosedRootNode) => broken_xml("it ends before </topology>"),
        XmlError::Malformed(error) => broken_xml(error),
    })?;
    let mut topology = HwlocTopology::default();
    topology.add(document.root_element(), OpenElement::Other)?;
    Ok(topology)
}

impl HwlocTopology {
    /// Adds an element and all that it holds.
    fn add(&mut self, element: Node<'_, '_>, outer: OpenElement) -> Result<(), SysrootError> {
        let own = self.start(element.tag_name().name(), &XmlAttributes(element), outer)?;
        check_limit(MAX_OBJECTS, self.objects.len())?;
        let list = match own {
            OpenElement::Indexes => &mut self.distances.nodes,
            OpenElement::Values => &mut self.distances.values,
            _ => return element.children().filter(Node::is_element).try_for_each(|it| self.add(it, own)),
        };
        for word in element.text().unwrap_or_default().split_ascii_whitespace() {
            list.push(word.parse().map_err(|_| broken_xml(format!("'{}' is not a distance", excerpt(word))))?);
            check_limit(MAX_DISTANCES, list.len())?;
        }
        Ok(())
    }

    fn start(
        &mut self,
        name: &str,
        attributes: &XmlAttributes<'_>,
        outer: OpenElement,
    ) -> Result<OpenElement, SysrootError> {
        let parent = if let OpenElement::HwlocObject(parent) = outer { Some(parent) } else { None };
        let is_first_matrix = self.distances.values.is_empty();
        match (name, outer) {
            ("object", _) => {
                if self.objects.is_empty() {
                    self.complete_cpuset = attributes.text("complete_cpuset").map(String::from);
                }
                self.objects.push(HwlocObject::new(attributes, parent));
                return Ok(OpenElement::HwlocObject(self.objects.len() - 1));
            }
            ("info", _) => match (attributes.text("name").zip(attributes.text("value")), parent) {
                // Version 1 has no dies, so hwloc 2 writes them as groups of this type.
                (Some(("Type", "Die")), Some(parent)) => self.objects[parent].kind = HwlocObjectType::Die,
                (Some(("PCIDevice" | "Model" | "GPUModel", model)), Some(parent)) => {
                    self.objects[parent].model = Some(model.to_owned());
                }
                (Some((name, value)), _) if self.infos.len() < 1000 => {
                    self.infos.entry(name.to_owned()).or_insert_with(|| value.to_owned());
                }
                _ => {}
            },
            ("page_type", OpenElement::HwlocObject(parent)) if self.objects[parent].pages.len() < 8 => {
                self.objects[parent].pages.extend(attributes.number("size").zip(attributes.number("count")));
            }
            ("distances", _) if is_first_matrix => {
                return Ok(OpenElement::Latencies(attributes.number("latency_base").unwrap_or(10.0)));
            }
            ("distances2", _) if is_first_matrix && attributes.text("type") == Some("NUMANode") => {
                const MEANS_LATENCY: u32 = 4;
                let is_latency = attributes.number::<u32>("kind").is_some_and(|kind| kind & MEANS_LATENCY != 0);
                if is_latency && attributes.text("indexing") == Some("os") {
                    return Ok(OpenElement::Latencies(1.0));
                }
            }
            ("latency", OpenElement::Latencies(base)) => {
                let value: f64 = attributes.number("value").ok_or_else(|| broken_xml("a latency has no value"))?;
                self.distances.values.push((value * base).round() as u32);
                check_limit(MAX_DISTANCES, self.distances.values.len())?;
            }
            ("indexes", OpenElement::Latencies(_)) => return Ok(OpenElement::Indexes),
            ("u64values", OpenElement::Latencies(_)) => return Ok(OpenElement::Values),
            _ => {}
        }
        Ok(OpenElement::Other)
    }
}

impl HwlocObject {
    fn new(attributes: &XmlAttributes<'_>, parent: Option<usize>) -> Self {
        let subtype = attributes.text("subtype");
        let kind = match attributes.text("type").unwrap_or_default() {
            "Package" | "Socket" => HwlocObjectType::Package,
            "Die" => HwlocObjectType::Die,
            "Group" if subtype == Some("Die") => HwlocObjectType::Die,
            "L3Cache" => HwlocObjectType::L3,
            "Cache" if attributes.text("depth") == Some("3") => HwlocObjectType::L3,
            "Core" => HwlocObjectType::Core,
            "PU" => HwlocObjectType::Cpu,
            "NUMANode" => HwlocObjectType::Node,
            "PCIDev" => HwlocObjectType::PciDevice,
            "OSDev" => HwlocObjectType::OsDevice,
            _ => HwlocObjectType::Other,
        };
        Self {
            kind,
            parent,
            id: attributes.number("os_index").filter(|&id| id != u32::MAX),
            name: attributes
                .text(if kind == HwlocObjectType::PciDevice { "pci_busid" } else { "name" })
                .map(String::from),
            bytes: attributes.number(if kind == HwlocObjectType::L3 { "cache_size" } else { "local_memory" }),
            is_special_memory: subtype.is_some_and(|subtype| subtype != "DRAM"),
            pages: Vec::new(),
            pci_ids: attributes.text("pci_type").and_then(pci_ids),
            link_gigabytes_per_s: attributes.number("pci_link_speed"),
            model: None,
        }
    }
}

/// From `0200 [8086:1533] [17aa:404d] 03`.
fn pci_ids(pci_type: &str) -> Option<[u16; 3]> {
    let mut ids = pci_type.split([' ', '[', ':', ']']).filter_map(|id| u16::from_str_radix(id, 16).ok());
    Some([ids.next()?, ids.next()?, ids.next()?])
}
