//! Converts hwloc's XML, as `lstopo` writes it, back into the `/sys` and `/proc` files that it was made from.

mod parse;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Read;

use self::parse::{HwlocObject, HwlocObjectType, HwlocTopology};
use super::archive::{Archive, ArchiveEntry};
use super::{CPU_DIR, NODE_DIR, PCI_DIR, SysrootError};
use crate::ids::{CpuId, CpuSet, HIGHEST_ID, IdSet};

/// A machine of 768 CPUs with its devices takes under 1 MiB.
const MAX_BYTES: u64 = 32 << 20;
/// The kernel's own limits.
const MAX_CPUS: usize = 8192;
const MAX_NODES: usize = 1024;

/// DMI strings that identify a virtual machine. They are needed because the XML lacks the `hypervisor` CPU flag.
const HYPERVISORS: [&str; 14] = [
    "Alibaba Cloud ECS",
    "Amazon EC2",
    "Bochs",
    "Cloud Hypervisor",
    "Droplet",
    "Google Compute Engine",
    "HVM domU",
    "KVM",
    "OpenStack",
    "QEMU",
    "Standard PC",
    "Virtual Machine",
    "VirtualBox",
    "VMware",
];

pub fn read(input: impl Read) -> Result<Archive, SysrootError> {
    let mut bytes = Vec::new();
    input.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(SysrootError::from_decompression)?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(SysrootError::XmlTooLarge("32 MiB"));
    }
    let topology = parse::parse(&super::kind::decode(&bytes))?;
    let mut converter = HwlocConverter::new(&topology)?;
    converter.write_cpus();
    converter.write_nodes();
    converter.write_devices();
    converter.write_host();
    let caveats = converter.missing_cpus().into_iter().collect();
    Ok(Archive::new(converter.files.0, caveats))
}

/// The generated files, by path.
#[derive(Default)]
struct GeneratedFiles(BTreeMap<String, ArchiveEntry>);

impl GeneratedFiles {
    /// Adds a file, unless the XML has no value for it.
    fn put(&mut self, path: String, value: Option<impl Display>) {
        if let Some(value) = value {
            self.0.insert(path, ArchiveEntry::File(value.to_string().into_bytes().into()));
        }
    }
}

/// Generates a machine's files from the parsed XML.
struct HwlocConverter<'a> {
    topology: &'a HwlocTopology,
    /// For each object, the CPUs below it.
    cpus_below: Vec<CpuSet>,
    /// The index of each CPU's object, and of each node's.
    cpus: BTreeMap<CpuId, usize>,
    nodes: BTreeMap<u32, usize>,
    files: GeneratedFiles,
}

impl<'a> HwlocConverter<'a> {
    fn new(topology: &'a HwlocTopology) -> Result<Self, SysrootError> {
        let objects = &topology.objects;
        let numbered = |kind, noun: &str, limit: usize| {
            let mut by_id = BTreeMap::new();
            for (index, object) in objects.iter().enumerate().filter(|(_, object)| object.kind == kind) {
                let id = object.id.ok_or_else(|| SysrootError::BrokenXml(format!("a {noun} has no os_index")))?;
                if by_id.insert(id, index).is_some() {
                    return Err(SysrootError::BrokenXml(format!("it has {noun} {id} twice")));
                }
                if id > HIGHEST_ID || by_id.len() > limit {
                    return Err(SysrootError::Implausible);
                }
            }
            Ok(by_id)
        };
        let cpus: BTreeMap<_, _> =
            numbered(HwlocObjectType::Cpu, "PU", MAX_CPUS)?.into_iter().map(|(id, index)| (CpuId(id), index)).collect();
        if cpus.is_empty() {
            return Err(SysrootError::BrokenXml("it has no PU".into()));
        }
        let mut nodes = numbered(HwlocObjectType::Node, "NUMANode", MAX_NODES)?;
        // On a single-node machine, version 1 puts the memory size on the root object.
        if nodes.is_empty() && objects[0].bytes.is_some() {
            nodes.insert(0, 0);
        }
        let mut below = vec![Vec::new(); objects.len()];
        for (&cpu, &index) in &cpus {
            ancestors(objects, index).for_each(|(ancestor, _)| below[ancestor].push(cpu));
        }
        let cpus_below = below.into_iter().map(CpuSet::from_iter).collect();
        Ok(Self { topology, cpus_below, cpus, nodes, files: GeneratedFiles::default() })
    }

    fn info(&self, name: &str) -> Option<&'a str> {
        self.topology.infos.get(name).map(String::as_str)
    }

    /// Writes each CPU list only for its first CPU, because topology discovery reads no other copy.
    fn write_cpus(&mut self) {
        let online: CpuSet = self.cpus.keys().copied().collect();
        self.files.put(format!("{CPU_DIR}/online"), Some(online));
        for (&cpu, &own) in &self.cpus {
            for (index, object) in ancestors(&self.topology.objects, own) {
                let (list, id) = match object.kind {
                    HwlocObjectType::Package => ("topology/package_cpus_list", "topology/physical_package_id"),
                    HwlocObjectType::Die => ("topology/die_cpus_list", "topology/die_id"),
                    HwlocObjectType::L3 => ("cache/index3/shared_cpu_list", "cache/index3/id"),
                    HwlocObjectType::Core => ("topology/thread_siblings_list", "topology/core_id"),
                    _ => continue,
                };
                let path = |name| format!("{CPU_DIR}/cpu{cpu}/{name}");
                self.files.put(path(id), object.id);
                if self.cpus_below[index].first() == Some(cpu) {
                    self.files.put(path(list), Some(&self.cpus_below[index]));
                    if object.kind == HwlocObjectType::L3 {
                        self.files.put(path("cache/index3/level"), Some(3));
                        self.files
                            .put(path("cache/index3/size"), object.bytes.map(|bytes| format!("{}K", bytes >> 10)));
                    }
                }
            }
        }
    }

    /// The index of the nearest object that has CPUs, starting at this one and going up.
    fn locality(&self, index: usize) -> usize {
        let mut ancestors = ancestors(&self.topology.objects, index).map(|(index, _)| index);
        ancestors.find(|&index| !self.cpus_below[index].is_empty()).unwrap_or(0)
    }

    /// hwloc attaches a memory-only node to the CPUs near it, so several nodes can list one CPU. Linux gives each CPU
    /// one node, so prefer ordinary memory, then the node with the fewest CPUs, then the lowest id.
    fn write_nodes(&mut self) {
        let objects = &self.topology.objects;
        let cpus_below = &self.cpus_below;
        let mut claims: Vec<(u32, &HwlocObject, &CpuSet)> =
            self.nodes.iter().map(|(&id, &index)| (id, &objects[index], &cpus_below[self.locality(index)])).collect();
        claims.sort_by_cached_key(|&(id, node, cpus)| (node.is_special_memory, cpus.len(), id));
        let mut taken = CpuSet::default();
        for (id, node, cpus) in claims {
            let path = |name: &str| format!("{NODE_DIR}/node{id}/{name}");
            self.files.put(path("cpulist"), Some(cpus - &taken));
            taken = &taken | cpus;
            self.files.put(path("meminfo"), node.bytes.map(|bytes| format!("Node {id} MemTotal: {} kB", bytes >> 10)));
            for &(size, count) in node.pages.iter().filter(|&&(size, _)| size > 64 << 10) {
                self.files.put(path(&format!("hugepages/hugepages-{}kB/nr_hugepages", size >> 10)), Some(count));
            }
        }
        let with_memory = self.nodes.iter().filter(|&(_, &index)| objects[index].bytes > Some(0));
        let with_memory: IdSet<u32> = with_memory.map(|(&id, _)| id).collect();
        self.files.put(format!("{NODE_DIR}/has_memory"), Some(with_memory).filter(|nodes| !nodes.is_empty()));
        self.write_distances();
    }

    fn write_distances(&mut self) {
        let distances = &self.topology.distances;
        let mut order = distances.nodes.clone();
        if order.is_empty() {
            order = self.nodes.keys().copied().collect();
            order.sort_by_key(|id| self.nodes[id]);
        }
        let places: BTreeMap<u32, usize> = order.iter().copied().zip(0..).collect();
        if distances.values.len() != order.len().pow(2) || !places.keys().eq(self.nodes.keys()) {
            return;
        }
        for (id, row) in &places {
            let values = places.values().map(|column| distances.values[row * order.len() + column].to_string());
            self.files.put(format!("{NODE_DIR}/node{id}/distance"), Some(values.collect::<Vec<_>>().join(" ")));
        }
    }

    /// A name under a PCI device becomes a link to that device. Any other name gets only its local CPUs.
    fn write_devices(&mut self) {
        const NVME_CLASS: u16 = 0x0108;
        let objects = &self.topology.objects;
        let file_name = |object: &'a HwlocObject| object.name.as_ref().filter(|name| !name.contains('/'));
        for (index, object) in objects.iter().enumerate() {
            let Some(name) = file_name(object) else { continue };
            let function = ancestors(objects, index).find(|(_, above)| above.kind == HwlocObjectType::PciDevice);
            let function =
                function.and_then(|(_, function)| Some((function, format!("{PCI_DIR}/{}", file_name(function)?))));
            match (object.kind, function) {
                (HwlocObjectType::PciDevice, Some((_, folder))) => {
                    self.write_local_cpus(&folder, index);
                    self.write_pci_function(&folder, object);
                }
                (HwlocObjectType::OsDevice, Some((function, folder))) => {
                    // The model of a disk is not that of its SATA controller.
                    if function.pci_ids.is_some_and(|[class, ..]| class >= NVME_CLASS) {
                        self.files.put(format!("{folder}/hwloc_model"), object.model.as_ref());
                    }
                    self.files.0.insert(format!("sys/class/hwloc/{name}"), ArchiveEntry::Symlink(format!("/{folder}")));
                }
                (HwlocObjectType::OsDevice, None) => self.write_local_cpus(&format!("sys/class/hwloc/{name}"), index),
                _ => {}
            }
        }
    }

    fn write_local_cpus(&mut self, folder: &str, index: usize) {
        let locality = self.locality(index);
        let shared_list = format!("locality/{locality}");
        if !self.files.0.contains_key(&shared_list) {
            self.files.put(shared_list.clone(), Some(&self.cpus_below[locality]));
        }
        self.files.0.insert(format!("{folder}/local_cpulist"), ArchiveEntry::Symlink(format!("/{shared_list}")));
    }

    /// The kernel has no file for the model or for the link's rate, so those are named after hwloc.
    fn write_pci_function(&mut self, folder: &str, object: &HwlocObject) {
        let Some([class, vendor, product]) = object.pci_ids else { return };
        for (name, id) in [("class", u32::from(class) << 8), ("vendor", vendor.into()), ("device", product.into())] {
            self.files.put(format!("{folder}/{name}"), Some(format!("{id:#x}")));
        }
        let megabytes = object.link_gigabytes_per_s.map(|rate| (rate * 1000.0).round()).filter(|&rate| rate > 0.0);
        self.files.put(format!("{folder}/hwloc_link_megabytes"), megabytes);
        self.files.put(format!("{folder}/hwloc_model"), object.model.as_ref());
    }

    fn write_host(&mut self) {
        for (file, info) in [("vendor", "DMIBIOSVendor"), ("version", "DMIBIOSVersion"), ("date", "DMIBIOSDate")] {
            self.files.put(format!("sys/devices/virtual/dmi/id/bios_{file}"), self.info(info));
        }
        self.files.put("proc/sys/kernel/hostname".to_owned(), self.info("HostName"));
        self.files.put("proc/sys/kernel/osrelease".to_owned(), self.info("OSRelease"));
        self.files.put("sys/devices/virtual/dmi/id/product_name".to_owned(), self.info("DMIProductName"));
        let dmi = ["DMIProductName", "DMISysVendor"].map(|name| self.info(name).unwrap_or_default()).join(" ");
        let is_guest = HYPERVISORS.iter().any(|name| dmi.contains(name)) && !dmi.contains("metal");
        let by_name = self.info("CPUModel").and_then(family_and_model);
        let fields = [
            ("vendor_id", self.info("CPUVendor").or(by_name.map(|_| "AuthenticAMD"))),
            ("cpu family", self.info("CPUFamilyNumber").or(by_name.map(|(family, _)| family))),
            ("model", self.info("CPUModelNumber").or(by_name.map(|(_, model)| model))),
            ("model name", self.info("CPUModel")),
            ("inferred flags", Some(if is_guest { "hypervisor" } else { "" })),
        ];
        let line = |(name, value): (&str, Option<&str>)| Some(format!("{name}: {}\n", value?.replace('\n', " ")));
        let cpuinfo: String = fields.into_iter().filter_map(line).collect();
        self.files.put("proc/cpuinfo".to_owned(), Some(cpuinfo));
    }

    /// A warning if the XML omits some CPUs. In a batch job, lstopo omits the CPUs of other jobs.
    fn missing_cpus(&self) -> Option<String> {
        let digits = self.topology.complete_cpuset.as_ref()?.chars().filter_map(|digit| digit.to_digit(16));
        let all: usize = digits.map(|digit| digit.count_ones() as usize).sum();
        let listed = self.cpus.len();
        (all > listed).then(|| {
            format!(
                "the XML is partial: it lists {listed} of {all} CPUs, as the others were offline or outside lstopo's \
                 cpuset; lstopo --disallowed includes CPUs outside its cpuset"
            )
        })
    }
}

/// Infers family and model from a name. The first digit of its number is the product line, the last the generation.
fn family_and_model(name: &str) -> Option<(&'static str, &'static str)> {
    let number = name.split_once("EPYC ")?.1.get(..4)?;
    Some(match number.as_bytes() {
        [b'7', .., b'1'] => ("23", "1"),
        [b'7', .., b'2'] => ("23", "49"),
        [b'7', .., b'3'] => ("25", "1"),
        [b'9', b'7', _, b'4'] | [b'8', .., b'4'] => ("25", "160"),
        [b'9', .., b'4'] => ("25", "17"),
        b"9645" | b"9745" | b"9825" | b"9845" | b"9965" => ("26", "17"),
        [b'9', .., b'5'] => ("26", "2"),
        _ => return None,
    })
}

/// The object and its ancestors, up to the root.
fn ancestors(objects: &[HwlocObject], index: usize) -> impl Iterator<Item = (usize, &HwlocObject)> {
    std::iter::successors(Some(index), |&index| objects[index].parent).map(|index| (index, &objects[index]))
}
