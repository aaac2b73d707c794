//! What describes guests: libvirt's and Proxmox's files that a plan is merged into, xl's output and QEMU's arguments.

use std::sync::LazyLock;

use epyctop::internals::collect::process::qemu;
use epyctop::internals::collect::readers::platform::xen;
use epyctop::internals::sample::Encryption;
use epyctop::internals::vm::libvirt::Domain;
use epyctop::internals::vm::proxmox::ProxmoxConfig;
use epyctop::internals::vm::{self, GuestOptions, GuestPlan, GuestRequest, GuestTopology, PlanningHost};

use super::archive;

/// Within one node; over two, with huge pages; and so wide that it needs an IOMMU.
static PLANS: LazyLock<[GuestPlan; 3]> = LazyLock::new(|| {
    let machine = archive::small_machine();
    let site = PlanningHost::idle(&machine.topology, &machine.memory);
    let plan = |vcpus, hugepages: bool| {
        let request = GuestRequest {
            reserved_cores: 0,
            page_bytes: hugepages.then_some(1 << 30),
            ..GuestRequest::new(vcpus, 2 << 30)
        };
        vm::plan(request, &site).unwrap().remove(0)
    };
    let wide = GuestTopology { sockets: 2, dies: 16, cores: 8, threads: 2 };
    [plan(2, false), plan(4, true), GuestPlan { layout: wide, ..plan(4, false) }]
});

pub fn seeds() -> Vec<Vec<u8>> {
    let domain = include_str!("../seeds/domain.xml");
    let odd = ["<domain/>", "<domain>\n\r</domain>", " \u{feff}<domain/>"];
    [domain, include_str!("../seeds/passthrough.xml"), &domain.replace('\n', "\r\n")]
        .into_iter()
        .chain(odd)
        .map(Vec::from)
        .collect()
}

pub fn run(input: &[u8]) -> bool {
    let plan = &PLANS[input.len() % PLANS.len()];
    let merge = |xml: &str| {
        let domain = Domain::parse(xml)?;
        let device_nodes =
            domain.needs.devices.iter().cloned().zip(plan.cells.iter().map(|cell| cell.node).cycle()).collect();
        let options = GuestOptions {
            device_nodes,
            encryption: (input.len() % 7 < 2 && !plan.needs_iommu()).then_some(Encryption::SevEs),
            hugepages: plan.page_bytes.is_some(),
            iothreads: None,
        };
        domain.with(plan, &options, None).map(|merged| merged.text)
    };
    let Ok(merged) = merge(&String::from_utf8_lossy(input)) else { return false };
    let document = roxmltree::Document::parse(&merged).unwrap_or_else(|error| panic!("{error} in {merged}"));
    let children = |parent: roxmltree::Node<'_, '_>, name| {
        parent.children().filter(|child| child.has_tag_name(name) && child.tag_name().namespace().is_none()).count()
    };
    assert!(["vcpu", "memory", "cputune", "cpu"].iter().all(|name| children(document.root_element(), *name) > 0));
    assert!(document.descendants().any(|node| children(node, "vcpupin") == plan.pins.len()), "{merged}");
    assert_eq!(merge(&merged).as_ref(), Ok(&merged), "a second merge must change nothing");
    true
}

pub fn proxmox_seeds() -> Vec<Vec<u8>> {
    vec![include_bytes!("../seeds/proxmox.conf").into()]
}

pub fn proxmox(input: &[u8]) -> bool {
    let plan = &PLANS[input.len() % 2];
    let merge = |text: &str| ProxmoxConfig::parse(text)?.with(plan, &GuestOptions::default()).map(|merged| merged.text);
    let Ok(merged) = merge(&String::from_utf8_lossy(input)) else { return false };
    let needs = ProxmoxConfig::parse(&merged).unwrap().needs;
    assert_eq!((needs.vcpus, needs.bytes), (Some(plan.pins.len() as u32), Some(plan.bytes())), "{merged}");
    true
}

pub fn xl_seeds() -> Vec<Vec<u8>> {
    vec![include_bytes!("../seeds/xl.txt").into()]
}

pub fn xl(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let host = xen::parse(&text, &text);
    let request = GuestRequest::new(2, 64 << 20);
    let Ok(plans) = vm::plan(request, &vm::XenMachine::of(&host).planning_host("new")) else { return false };
    assert!(plans[0].cpus().is_subset(&host.all_cpus()));
    true
}

pub fn qemu_seeds() -> Vec<Vec<u8>> {
    let line = r#"kvm -m 1G -object {"qom-type":"sev-guest","policy":7} -object x,id=m,size=1G -device pc-dimm,memdev=m -device vfio-pci,host=41:00.0"#;
    vec![line.replace(' ', "\0").into()]
}

pub fn qemu(input: &[u8]) -> bool {
    let guest = qemu::parse(&String::from_utf8_lossy(input));
    assert!(guest.devices.iter().all(|address| address.chars().all(|it| it.is_ascii_hexdigit() || ":.".contains(it))));
    guest.memory_bytes.is_some()
}
