//! `plan vm --into` changes placement and nothing else, whatever else a file holds.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use roxmltree::{Document, Node};

use crate::support::{epyctop, machine, seeded};

/// Each `@` takes further attributes, and each `%` further children.
const DOMAIN: &str = "<domain type='kvm' xmlns:x='urn:x'@>%<name>web</name>%SIZES
  <cputune@>%<shares>512</shares><vcpupin vcpu='0' cpuset='1'/>%</cputune>
  <numatune@><memory mode='preferred' nodeset='0'@/>%</numatune>
  <os@><type arch='x86_64' machine='q35'@>hvm</type>%</os>%CPU
  <devices@>%<graphics type='vnc' passwd='s3cret'@/><memballoon model='virtio'@>%</memballoon></devices>%
</domain>";
const MEMORIES: [&str; 3] = [
    "<memory dumpCore='off' unit='GiB'@>4</memory><currentMemory unit='MiB'@>1536</currentMemory>",
    "<maxMemory slots='2' unit='G'@>4</maxMemory><memory@>4194304</memory><memtune><hard_limit@>4194304</hard_limit></memtune>",
    "<memory unit='GB'@>4</memory>",
];
const VCPUS: [&str; 3] = [
    "<vcpu placement='auto' current='2'@>8</vcpu><vcpus@><vcpu id='0' enabled='yes' hotpluggable='no'@/>%</vcpus>",
    "<vcpu cpuset='0-3'@> 8 </vcpu><iothreads@>2</iothreads>",
    "<vcpu@>8</vcpu><memoryBacking@>%<source type='memfd'@/></memoryBacking>",
];
const CPUS: [&str; 5] = [
    "",
    "<cpu mode='host-passthrough' migratable='off'@>%<feature policy='disable' name='topoext'@/>%</cpu>",
    "<cpu@><model fallback='forbid'@>qemu64</model><topology sockets='8' cores='1' threads='1'@>%</topology></cpu>",
    "<cpu@><numa@>%<cell id='0' cpus='0-7' memory='CELL' memAccess='shared' discard='yes'@>%</cell></numa>%</cpu>",
    "<cpu@><numa@><cell cpus='0-7' memory='CELL'@/>%</numa></cpu>",
];
const VALUES: [&str; 6] = ["'1'", "\"it's\"", "'a/>b'", "'&lt;&amp;'", "''", "'größe'"];
const CHILDREN: [&str; 7] = [
    "<extra/>",
    "\n    <extra a=\"1\">text &amp; more</extra>\n",
    "<extra><vcpu>3</vcpu><memory/></extra>",
    "<x:memory x:unit='G'>1</x:memory>",
    "<!-- <vcpu>1</vcpu> -->",
    "<extra><![CDATA[</cpu>]]></extra>",
    "<?note a?>",
];
/// On one node, and on two of different sockets.
const PLACES: [&str; 2] = ["node:1", "core:4-5,68-69"];

/// The result, and the lines that list the changes.
fn plan(input: &str, place: &str) -> (String, Vec<String>) {
    let mut command = epyctop(&["--sysroot", &machine("2x7742-nps4"), "plan", "vm", "--into", "-", "--on", place]);
    let output = command.write_stdin(input).assert().success().get_output().clone();
    let lines = str::from_utf8(&output.stderr).unwrap().lines().filter_map(|line| line.strip_prefix("epyctop: "));
    let changes = lines.filter(|line| ["added ", "changed ", "removed "].iter().any(|verb| line.starts_with(verb)));
    (String::from_utf8(output.stdout).unwrap(), changes.map(String::from).collect())
}

fn domain() -> impl Strategy<Value = String> {
    let attributes = btree_map(select(&["a", "keep", "x:b", "x:placement"][..]), select(&VALUES[..]), 0..3);
    let further = vec((attributes, vec(select(&CHILDREN[..]), 0..3)), 48);
    (0..MEMORIES.len(), select(&VCPUS[..]), select(&CPUS[..]), further).prop_map(|(memory, vcpu, cpu, further)| {
        let cpu = cpu.replace("CELL", if memory == 2 { "3906250" } else { "4194304" });
        let template = DOMAIN.replace("SIZES", &[MEMORIES[memory], vcpu].concat()).replace("CPU", &cpu);
        let mut further = further.into_iter().cycle();
        let fill = |character| match character {
            '@' => further.next().unwrap().0.iter().map(|(name, value)| format!(" {name}={value}")).collect(),
            '%' => further.next().unwrap().1.concat(),
            _ => character.to_string(),
        };
        template.chars().map(fill).collect()
    })
}

/// A line for each attribute, text, comment and empty element that is not about placement, in the file's order.
fn all_but_placement(node: Node<'_, '_>, parent: &str, lines: &mut Vec<String>) {
    if !node.is_element() {
        let text = node.document().input_text()[node.range()].trim();
        return lines.extend((!text.is_empty()).then(|| format!("{parent}: {text}")));
    }
    let path = format!("{parent}/{:?}", node.tag_name());
    let placement: &[&str] = match path.strip_prefix("/domain/").unwrap_or_default() {
        "cputune/vcpupin" | "cputune/emulatorpin" | "cputune/iothreadpin" | "numatune/memnode" => return,
        "cpu/numa/cell/distances" => return,
        "cpu/numa/cell" if node.attribute("id") == Some("1") => return,
        "cpu/numa/cell" => &["id", "cpus", "memory", "unit"],
        "cpu/topology" => &["sockets", "dies", "cores", "threads"],
        "numatune/memory" => &["mode", "nodeset"],
        "vcpu" => &["placement", "cpuset"],
        "cpu" | "cpu/numa" => &[],
        _ => {
            lines.push(path.clone());
            &[]
        }
    };
    let kept = node.attributes().filter(|it| it.namespace().is_some() || !placement.contains(&it.name()));
    lines.extend(kept.map(|it| format!("{path} {}", &node.document().input_text()[it.range()])));
    node.children().for_each(|child| all_but_placement(child, &path, lines));
}

const SETTINGS: [&str; 14] = [
    "#Notes: two spaces end this line  ",
    "agent: 1,fstrim_cloned_disks=1",
    "args: -cpu 'host,+topoext' -fw_cfg name=opt/a,string=\"b c\"",
    "balloon: 1024",
    "cipassword: $5$a:b",
    "cpu: x86-64-v2-AES,flags=+pcid",
    "cpulimit: 2.5",
    "hookscript: local:snippets/gpu.sh",
    "hotplug: disk,network,cpu",
    "keephugepages: 0",
    "memory: current=4096",
    "name:   web",
    "vcpus: 2",
    "",
];
const SECTIONS: [&str; 3] =
    ["", "\n[before]\ncores: 1\nnuma0: cpus=0\n", "\n[PENDING]\nsockets: 4\n\n[special:cloudinit]\n"];

fn proxmox_file() -> impl Strategy<Value = String> {
    let placement = subsequence(&["affinity: 0-3", "numa: 0", "numa3: cpus=0-7,memory=512"][..], 0..=3);
    let further = btree_map("x[a-z_]{1,6}[0-9]?", "[!-~]([ -~]{0,12})", 0..4);
    let lines =
        (subsequence(&SETTINGS[..], 0..=SETTINGS.len()), placement, further).prop_map(|(known, old, further)| {
            let known = known.into_iter().chain(old).chain(["sockets: 4", "cores: 2"]).map(String::from);
            Vec::from_iter(known.chain(further.iter().map(|(key, value)| format!("{key}: {value}"))))
        });
    (lines.prop_shuffle(), select(&SECTIONS[..]))
        .prop_map(|(lines, sections)| format!("bios: ovmf\n{}\nvga: std\n{sections}", lines.join("\n")))
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn a_domain_keeps_all_but_its_placement(input in domain(), cells in 1..=PLACES.len()) {
        let (output, changes) = plan(&input, PLACES[cells - 1]);
        let documents = [&input, &output].map(|xml| Document::parse(xml).unwrap());
        let [before, after] = documents.each_ref().map(|document| {
            let mut lines = Vec::new();
            all_but_placement(document.root_element(), "", &mut lines);
            lines
        });
        prop_assert_eq!(before, after);
        let named = |name| documents[1].descendants().filter(move |node| node.has_tag_name(name));
        prop_assert_eq!((named("vcpupin").count(), named("memnode").count().max(1)), (8, cells));
        // libvirt takes the size from the cells, if there are any.
        let kib = named("cell").map(|cell| cell.attribute("memory").unwrap().parse::<u64>().unwrap()).reduce(|a, b| a + b);
        prop_assert!(kib.is_none_or(|kib| kib == if input.contains("'GB'") { 3_906_250 } else { 4_194_304 }), "{output}");
        for path in ["cputune/vcpupin", "cputune/emulatorpin", "numatune/memory", "cpu/topology", "vcpu"] {
            prop_assert!(changes.iter().any(|line| line.contains(&format!(" {path}: "))), "{path} in {changes:?}");
        }
        let again = (output.clone(), vec!["changed nothing: it has this plan already".to_owned()]);
        prop_assert_eq!(plan(&output, PLACES[cells - 1]), again);
    }

    #[test]
    fn a_proxmox_file_keeps_all_but_its_placement(input in proxmox_file(), cells in 1..=PLACES.len()) {
        let (output, changes) = plan(&input, PLACES[cells - 1]);
        let is_placement = |line: &&str| ["affinity", "cores", "sockets", "numa"].iter().any(|key| line.starts_with(key));
        let [(old, before), (new, after)] = [&input, &output].map(|text| {
            let (current, sections) = text.split_at(text.find("\n[").unwrap_or(text.len()));
            let (placement, others): (Vec<_>, Vec<_>) = current.lines().partition(is_placement);
            (placement, (others, sections))
        });
        prop_assert_eq!(before, after);
        prop_assert_eq!(new.iter().filter(|line| line.contains("policy=bind")).count(), cells);
        for line in old.iter().chain(&new) {
            let key = line.split(':').next();
            let is_listed = changes.iter().any(|change| change.split([' ', ':']).nth(1) == key);
            prop_assert_eq!(is_listed, old.contains(line) != new.contains(line), "{} in {:?}", line, changes);
        }
    }
}
