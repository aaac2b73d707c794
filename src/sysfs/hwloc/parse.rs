//! Parses hwloc's XML, versions 1 and 2, into a flat list of objects.

use std::collections::BTreeMap;

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use crate::sysfs::SysrootError;
use crate::text::excerpt;

/// A machine of 8,192 CPUs has about 30,000.
const MAX_OBJECTS: (usize, &str) = (200_000, "200,000 objects");
/// A drive behind several PCI switches is about 15 levels deep.
const MAX_DEPTH: (usize, &str) = (64, "64 levels");
const MAX_ATTRIBUTES: (usize, &str) = (64, "64 attributes in a tag");
/// Enough for a distance matrix of 1,024 nodes, the kernel's limit.
const MAX_DISTANCES: (usize, &str) = (1 << 20, "1,048,576 distances");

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

/// An XML element whose end tag has not been read yet.
#[derive(Clone, Copy)]
enum OpenElement {
    HwlocObject(usize),
    /// A matrix of latencies between nodes. Version 1 gives them as multiples of this base value.
    Latencies(f64),
    Indexes,
    Values,
    Other,
}

struct XmlAttributes(Vec<(String, String)>);

fn check_limit((limit, limit_text): (usize, &'static str), count: usize) -> Result<(), SysrootError> {
    if count > limit { Err(SysrootError::XmlTooLarge(limit_text)) } else { Ok(()) }
}

fn broken_xml(cause: impl ToString) -> SysrootError {
    SysrootError::BrokenXml(crate::text::shorten(&cause.to_string(), 80))
}

impl XmlAttributes {
    fn of(tag: &BytesStart<'_>) -> Result<Self, SysrootError> {
        let mut pairs = Vec::new();
        for attribute in tag.attributes() {
            let attribute = attribute.map_err(broken_xml)?;
            let value = attribute.normalized_value(quick_xml::XmlVersion::Implicit1_0).map_err(broken_xml)?;
            pairs.push((attribute.key.as_ref().to_owned(), value.trim().to_owned()));
            check_limit(MAX_ATTRIBUTES, pairs.len())?;
        }
        Ok(Self(pairs))
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    fn number<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.text(name)?.parse().ok()
    }
}

pub fn parse(xml: &str) -> Result<HwlocTopology, SysrootError> {
    let mut topology = HwlocTopology::default();
    let mut open = Vec::new();
    let mut reader = Reader::from_str(xml);
    reader.config_mut().expand_empty_elements = true;
    loop {
        match reader.read_event().map_err(|error| broken_xml(format!("byte {}: {error}", reader.error_position())))? {
            Event::Start(tag) => {
                let element = topology.start(tag.name().as_ref(), &XmlAttributes::of(&tag)?, &open)?;
                open.push(element);
                check_limit(MAX_DEPTH, open.len())?;
                check_limit(MAX_OBJECTS, topology.objects.len())?;
            }
            Event::End(_) => {
                open.pop();
                if open.is_empty() {
                    return Ok(topology);
                }
            }
            Event::Text(text) => {
                let list = match open.last() {
                    Some(OpenElement::Indexes) => &mut topology.distances.nodes,
                    Some(OpenElement::Values) => &mut topology.distances.values,
                    _ => continue,
                };
                for word in text.split_ascii_whitespace() {
                    list.push(word.parse().map_err(|_| broken_xml(format!("'{}' is not a distance", excerpt(word))))?);
                    check_limit(MAX_DISTANCES, list.len())?;
                }
            }
            Event::Eof => return Err(broken_xml("it ends before </topology>")),
            _ => {}
        }
    }
}

impl HwlocTopology {
    fn start(
        &mut self,
        name: &str,
        attributes: &XmlAttributes,
        open: &[OpenElement],
    ) -> Result<OpenElement, SysrootError> {
        let parent = if let Some(&OpenElement::HwlocObject(parent)) = open.last() { Some(parent) } else { None };
        let is_first_matrix = self.distances.values.is_empty();
        match (name, open.last()) {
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
            ("page_type", Some(&OpenElement::HwlocObject(parent))) if self.objects[parent].pages.len() < 8 => {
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
            ("latency", Some(OpenElement::Latencies(base))) => {
                let value: f64 = attributes.number("value").ok_or_else(|| broken_xml("a latency has no value"))?;
                self.distances.values.push((value * base).round() as u32);
                check_limit(MAX_DISTANCES, self.distances.values.len())?;
            }
            ("indexes", Some(OpenElement::Latencies(_))) => return Ok(OpenElement::Indexes),
            ("u64values", Some(OpenElement::Latencies(_))) => return Ok(OpenElement::Values),
            _ => {}
        }
        Ok(OpenElement::Other)
    }
}

impl HwlocObject {
    fn new(attributes: &XmlAttributes, parent: Option<usize>) -> Self {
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
