//! `plan vm` reads what a guest needs from its configuration, and what the host can give it.

use std::fs;
use std::os::unix::fs::symlink;

use tempfile::TempDir;

use crate::support::epyctop;

const UUID: &str = "11111111-2222-4333-8444-555555555555";

/// Each node has an L3 of four cores without SMT, and 64 GiB. The last has a GPU, and a pool of 32 pages of 1 GiB.
struct Host(TempDir);

impl Host {
    fn with_nodes(nodes: u32) -> Self {
        let host = Self(tempfile::tempdir().unwrap());
        let cpus = |node: u32| format!("{}-{}", node * 4, node * 4 + 3);
        for cpu in 0..nodes * 4 {
            let write = |name, text: &str| host.write(&format!("sys/devices/system/cpu/cpu{cpu}/{name}"), text);
            write("topology/physical_package_id", "0");
            write("topology/thread_siblings_list", &cpu.to_string());
            write("cache/index3/level", "3");
            write("cache/index3/shared_cpu_list", &cpus(cpu / 4));
        }
        for node in 0..nodes {
            let write = |name, text: &str| host.write(&format!("sys/devices/system/node/node{node}/{name}"), text);
            let pages = if node == nodes - 1 { "32" } else { "0" };
            write("cpulist", &cpus(node));
            write("meminfo", "MemTotal: 67108864 kB\nMemFree: 25165824 kB");
            write("hugepages/hugepages-1048576kB/nr_hugepages", pages);
            write("hugepages/hugepages-1048576kB/free_hugepages", pages);
        }
        let gpu = "sys/bus/pci/devices/0000:c1:00.0";
        host.write(&format!("{gpu}/local_cpulist"), &cpus(nodes - 1));
        host.write(&format!("{gpu}/iommu_group/devices/0000:c1:00.1"), "");
        host.write(&format!("{gpu}/{UUID}/uevent"), "");
        fs::create_dir_all(host.0.path().join("sys/bus/mdev/devices")).unwrap();
        symlink(format!("../../../../{gpu}/{UUID}"), host.0.path().join(format!("sys/bus/mdev/devices/{UUID}")))
            .unwrap();
        host
    }

    fn write(&self, path: &str, text: &str) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    }

    /// Asserts that each text is in the result or on stderr, or with a `!` before it that it is in neither.
    #[track_caller]
    fn expect(&self, input: &str, flags: &str, status: i32, texts: &[&str]) {
        let mut command = epyctop(&["--sysroot", self.0.path().to_str().unwrap(), "plan", "vm", "--into=-"]);
        let output =
            command.args(flags.split_whitespace()).write_stdin(input).assert().code(status).get_output().clone();
        let all = String::from_utf8([output.stderr, output.stdout].concat()).unwrap();
        for text in texts {
            assert!(text.strip_prefix('!').map_or(all.contains(text), |text| !all.contains(text)), "{text} in\n{all}");
        }
    }
}

fn domain(children: &str) -> String {
    format!(
        "<domain type='kvm' xmlns:qemu='http://libvirt.org/schemas/domain/qemu/1.0'><name>web</name>
         <memory unit='GiB'>8</memory><vcpu>2</vcpu><os><type machine='q35'>hvm</type></os>{children}</domain>"
    )
}

fn conf(lines: &str) -> String {
    format!("cores: 2\nmemory: 8192\n{lines}\n")
}

#[test]
fn huge_pages_without_a_size_have_the_one_that_the_guest_will_get() {
    let (host, by_default) = (Host::with_nodes(2), domain("<memoryBacking><hugepages/></memoryBacking>"));
    host.expect(&by_default, "", 0, &["hugepagesz=2M"]);
    host.write("proc/cmdline", "ro default_hugepagesz=1G");
    host.expect(&by_default, "", 0, &["nodeset='1'", "<hugepages/></memoryBacking>", "!hugepagesz"]);
    host.write("proc/meminfo", "Hugepagesize: 2048 kB");
    host.expect(&by_default, "", 0, &["hugepagesz=2M"]);
    host.expect(
        &conf("hugepages: any"),
        "",
        0,
        &["hostnodes=1", "hugepages: any", "without keephugepages", "!hugepagesz"],
    );
    host.expect(&conf("hugepages: any"), "--memory 1536M", 0, &["hugepagesz=2M"]);
    let by_cell = domain("<memoryBacking><hugepages><page size='1' unit='G' nodeset='3'/></hugepages></memoryBacking>");
    host.expect(&by_cell, "", 0, &["<page size='1' unit='GiB'/>", "nodeset from 3 to unset", "!<locked"]);
}

#[test]
fn proxmox_keeps_its_pool_and_gets_huge_pages_only_from_the_first_ten_nodes() {
    let host = Host::with_nodes(12);
    host.expect(&conf(""), "--hugepages", 0, &["\nkeephugepages: 1\n", "hostnodes=0,", "hugepagesz=1G ", "nodes 0-9"]);
    host.expect(&conf("hugepages: 1024"), "--on node:11", 2, &["only from nodes 0-9"]);
    host.expect(&conf(""), "--on node:11", 0, &["hostnodes=11,"]);
    host.expect(&domain(""), "--hugepages", 0, &["nodeset='11'"]);
}

#[test]
fn each_way_to_pass_a_device_brings_the_guest_to_its_node() {
    let host = Host::with_nodes(2);
    let mdev = |uuid: &str| {
        format!("<devices><hostdev type='mdev'><source><address uuid='{uuid}'/></source></hostdev></devices>")
    };
    host.expect(&domain(""), "", 0, &["nodeset='0'"]);
    for children in [
        &mdev(UUID),
        "<devices><disk type='nvme'><source type='pci'><address bus='0xc1'/></source></disk></devices>",
        "<qemu:commandline><qemu:arg value='-device'/><qemu:arg value='vfio-pci,host=c1:00.0'/></qemu:commandline>",
    ] {
        host.expect(&domain(children), "", 0, &["nodeset='1'"]);
    }
    host.expect(&conf("args: -device 'vfio-pci,host=c1:00.0'"), "", 0, &["hostnodes=1", "also holds 0000:c1:00.1"]);
    host.expect(
        &conf(&format!("args: -device vfio-pci,sysfsdev=/sys/bus/mdev/devices/{UUID}")),
        "",
        0,
        &["hostnodes=1"],
    );
    host.expect(&conf("hostpci0: c1:00,pcie=1"), "", 0, &["hostnodes=1", "!IOMMU"]);

    let missing = UUID.replace('1', "a");
    host.expect(&domain(&mdev(&missing)), "", 0, &[&format!("cannot locate its device {missing},")]);
    let unknown = ["cannot locate its device mapping=gpu,", "cannot locate its device 0000:41:00.0,"];
    host.expect(&conf("hostpci0: mapping=gpu,pcie=1\nhostpci1: 41:00.0"), "", 0, &unknown);
}

#[test]
fn qemus_own_arguments_decide_the_size_or_stop_the_plan() {
    let (host, smp) = (Host::with_nodes(2), conf("args: -smp 4,cores=2,threads=2,maxcpus=4"));
    host.expect(&smp, "", 0, &["cores: 2\n", "cpus=0-1,", "cpus=2-3,", "!sockets:", "!no SMT siblings"]);
    host.expect(&smp, "--vcpus 2", 2, &["its args has -smp"]);
    host.expect(&conf("args: -numa node"), "", 2, &["its args has -numa"]);
    host.expect(&conf("args: -name 'a"), "", 2, &["not closed"]);
    let memory = "<qemu:commandline><qemu:arg value='-m'/><qemu:arg value='4G'/></qemu:commandline>";
    host.expect(&domain(memory), "", 2, &["<qemu:commandline> has -m"]);
}

#[test]
fn a_new_size_takes_along_only_what_depends_on_it() {
    let host = Host::with_nodes(2);
    host.expect(
        &conf("balloon: 4096\nvcpus: 1"),
        "--memory 2G --vcpus 3",
        0,
        &["\nballoon: 2048\n", "removed vcpus: 1", "!cpu:"],
    );
    host.expect(&conf("hotplug: memory"), "", 0, &["\nhotplug: memory\n", "\naffinity: ", "is not bound", "!numa0"]);
    host.expect(&conf("hotplug: memory"), "--vcpus 6", 2, &["remove memory from its hotplug"]);
    let shared = domain("<cpu><numa><cell cpus='0-1' memory='8' unit='G' memAccess='shared'/></numa></cpu>");
    let texts =
        ["<memory dumpCore='off' unit='KiB'>4194304<", "cpus='3-5' memory='2097152' unit='KiB' memAccess='shared'"];
    host.expect(&shared.replace("<memory ", "<memory dumpCore='off' "), "--memory 4G --vcpus 6", 0, &texts);
    host.expect(
        &shared.replace("</numa>", "<interconnects/></numa>"),
        "--vcpus 6",
        2,
        &["<interconnects> is for 1 cell"],
    );
}

#[test]
fn an_snp_guest_gets_neither_locked_nor_huge_pages() {
    let (host, snp) = (Host::with_nodes(2), "<launchSecurity type='sev-snp'/>");
    let locked = domain(&format!("<memoryBacking><locked/></memoryBacking>{snp}"));
    host.expect(&domain(""), "--sev-snp", 0, &["!locked"]);
    host.expect(&locked, "--sev-snp", 0, &["removed memoryBacking/locked", "<memoryBacking></memoryBacking>"]);
    host.expect(&locked, "", 0, &["--sev-snp removes it"]);
    host.expect(&domain(snp), "--hugepages", 2, &["leave out --hugepages"]);
    host.expect(&conf("amd-sev: type=snp\nhugepages: 2"), "", 2, &["remove them from its configuration"]);
}

#[test]
fn the_private_memory_of_an_snp_guest_is_not_free_cache() {
    let host = Host::with_nodes(2);
    let meminfo = |active| {
        format!(
            "MemTotal: 67108864 kB\nMemFree: 1048576 kB\nFilePages: 62914560 kB\nShmem: 0 kB\nActive(file): {active} kB"
        )
    };
    for (active_kib, status) in [(62_914_560, 0), (1024, 2)] {
        host.write("sys/devices/system/node/node0/meminfo", &meminfo(active_kib));
        host.expect(&domain(""), "--on node:0", status, &[]);
    }
}

#[test]
fn a_guest_and_its_emulator_stay_within_the_cpus_of_their_slice() {
    let host = Host::with_nodes(2);
    // Another cgroup's partition has taken CPUs 0-4.
    host.write("sys/fs/cgroup/cpuset.cpus.effective", "5-7");
    let texts = ["<emulatorpin cpuset='5'/>", "vcpu='0' cpuset='6'", "machine.slice, can use only CPU 5-7"];
    host.expect(&domain(""), "", 0, &texts);
    host.expect(&domain(""), "--on node:0", 2, &["can use only CPU 5-7"]);
    host.write("sys/fs/cgroup/qemu.slice/cpuset.cpus.effective", "1-3");
    host.expect(&conf(""), "", 0, &["affinity: 1-3"]);
    host.write("sys/fs/cgroup/vm.slice/vm-fast.slice/cpuset.cpus.effective", "0-2");
    host.expect(&domain("<resource><partition>/vm/fast</partition></resource>"), "", 0, &["vcpu='1' cpuset='2'"]);
}
