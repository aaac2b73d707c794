"""Planned guests start: under libvirt in the lab, and under QEMU on this machine. Xen's dom0 is real too."""

import gzip
import json
import os
import re
import subprocess
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest
from conftest import EPYCTOP, HERE, Results

KERNEL = Path(os.environ.get("EPYC_VM_CACHE", Path.home() / ".cache/epyctop-lab")) / "linux-6.12/kernel/vmlinuz"


@pytest.fixture(scope="module")
def lab(boot):
    return boot("libvirt", machine="--devices", timeout=900)


def threads(lab, name):
    return dict(line.split("=") for line in lab.text(name).splitlines())


def pins(domain):
    return [pin.get("cpuset") for pin in domain.iter("vcpupin")]


@pytest.mark.full
def test_libvirt_gives_each_thread_and_cell_what_the_plan_says(lab):
    domain, masks = ET.fromstring(lab.text("web.xml")), threads(lab, "web.threads")
    assert pins(domain) == ["2", "3", "10", "11"] == [masks[f"CPU {vcpu}/TCG"] for vcpu in range(4)]
    assert {masks[name] for name in ("qemu-system-x86", "IO iothread1", "IO iothread2")} == {"0-1,8-9"}
    assert {"bind:0", "bind:2"} <= set(re.findall(r"^\S+ (\S+)", lab.text("web.numa_maps"), re.MULTILINE))


@pytest.mark.full
def test_check_has_no_warning_about_it_and_a_second_plan_keeps_its_cores(lab):
    assert [rule for rule, finding in lab.findings("web").items() if finding["level"] == "warn"] == []
    assert lab.text("again.out") == lab.text("web.xml") and "reuses its cores" in lab.text("again.err")


@pytest.mark.full
def test_the_manuals_recipe_keeps_the_vnc_password_and_the_current_size(lab: Results) -> None:
    assert (lab.status("recipe"), lab.text("recipe.out").split()[-1]) == (0, "600"), lab.text("recipe.err")
    domain = ET.fromstring(lab.text("recipe.xml"))
    for path in ("devices/graphics[@passwd='s3cret']", "memory[@dumpCore='off']", "vcpu[@current='1']", "cputune/vcpupin"):
        assert domain.find(path) is not None, path
    assert ET.fromstring(lab.text("recipe-defined.xml")).findtext("currentMemory") == "65536"


@pytest.mark.full
@pytest.mark.parametrize("name", ["beside-partition.xml", "recorded-partition.xml"])
def test_a_plan_avoids_the_cpus_of_a_partition(lab: Results, name: str) -> None:
    domain = ET.fromstring(lab.text(name))
    assert pins(domain) == ["14", "15"] and domain.find("cputune/emulatorpin[@cpuset='12-13']") is not None


@pytest.mark.full
def test_a_domain_goes_to_its_devices_and_sees_them_on_the_right_nodes(lab):
    one = ET.fromstring(lab.text("one.xml"))
    assert (pins(one), one.find("numatune/memory").get("nodeset")) == (["14", "15"], "3")
    assert [node.get("nodeset") for node in ET.fromstring(lab.text("two.xml")).iter("memnode")] == ["0", "3"]
    devices = [json.loads(line) for line in lab.text("two.arguments").splitlines() if line.startswith('{"driver"')]
    by_id = {device["id"]: device for device in devices}
    cards = sorted((device for device in devices if device["driver"] == "virtio-net-pci"), key=lambda card: card["id"])
    assert [by_id[by_id[card["bus"]]["bus"]]["numa_node"] for card in cards] == [1, 0]
    assert lab.status("unknown") == 2 and "eth0 (NIC" in lab.text("unknown.err")


@pytest.mark.full
def test_the_hook_script_for_proxmox_pins_a_real_qemu(lab):
    masks = threads(lab, "hook.threads")
    assert (lab.status("hook"), masks["CPU 0/TCG"], masks["CPU 1/TCG"], masks["qemu-system-x86"]) == (0, "6", "7", "4-5")
    assert lab.text("qm.txt").startswith("set 100 ")


@pytest.mark.full
def test_a_remote_device_is_found_and_an_encrypted_guests_pages_are_left_alone(lab):
    assert "0000:41:00.0 is on node 3" in lab.findings("remote")["vm-remote-device"]["message"]
    assert [guest["encryption"] for guest in lab.json("encrypted.json")["vms"]] == ["sev"]
    assert lab.status("encrypted") == 2 and "pages are pinned" in lab.text("encrypted.err")


@pytest.mark.full
def test_libvirt_starts_each_layout(boot):
    """Node 0 has the L3s of CPUs 0-3 and 4-7, and node 1 the other two."""
    lab = boot("layouts", machine="--shape cxl16", timeout=900)

    def layout(name):
        masks = threads(lab, f"{name}.threads")
        return [mask for thread, mask in sorted(masks.items()) if thread.startswith("CPU ")], masks["qemu-system-x86"]

    assert layout("no-smt") == (["0", "2", "4", "6"], "0,2,4,6")
    assert layout("spread")[0] == ["0", "1", "4", "5", "8", "9", "12", "13"]
    assert layout("per-ccx") == (["2", "3", "6", "7"], "0-1,4-5")
    assert layout("lone") == (["4"], "5")
    assert layout("first-threads") == (["4", "6"], "4,6")
    nodes = [(["2-7"] * 6, "0-1"), (["10-15"] * 6, "8-9")]
    assert [layout(name) for name in ("first", "second", "third", "fourth")] == nodes * 2
    assert lab.status("full") == 2 and "at 2 vCPUs for each CPU" in lab.text("full.err")


@pytest.mark.full
def test_dom0_shows_the_real_machine_and_xl_takes_the_plan(boot):
    lab = boot("xen", machine="--xen", timeout=600)
    snapshot = lab.json("snapshot.json")
    assert (len(snapshot["cpus"]), len(snapshot["xen"]["cpus"]), snapshot["host"]["hypervisor"]) == (2, 16, "xen")
    assert snapshot["xen"]["domains"] == [{"name": "Domain-0", "id": 0, "pins": [[0, 1], [0, 1]]}]
    assert "2 sockets, 8 cores, 16 CPUs" in lab.text("snapshot.txt") and lab.status("without-xl") == 2
    parsed = json.loads(lab.text("parsed.json"))
    assert parsed["c_info"]["name"] == 'a "b"'
    assert parsed["b_info"]["vcpu_hard_affinity"] == [[cpu] for cpu in range(8, 16)]
    assert [(node["pnode"], node["vcpus"]) for node in parsed["b_info"]["vnuma_nodes"]] == [(2, [0, 1, 2, 3]), (3, [4, 5, 6, 7])]


def qemu_for(machine, *flags, reserve="on"):
    """QEMU with the plan's topology, cells and address bits."""
    sysroot = HERE.parents[1] / f"fixtures/machines/{machine}.tar.zst"
    domain = ET.fromstring(subprocess.check_output([EPYCTOP, "--sysroot", sysroot, "plan", "vm", *flags]))
    # The emulator keeps topoext only if all features are forced, so those that it cannot run are named.
    absent = ",".join(re.findall(r"absent\+?=,?(\S+)", (HERE / "epyc-vm").read_text())).split(",")
    cpu = ",-".join(["EPYC-Milan,x-force-features=on,+topoext", *absent])
    cpu += "".join(f",phys-bits={bits.get('bits')}" for bits in domain.iter("maxphysaddr"))
    topology = ",".join(f"{name}={value}" for name, value in domain.find("cpu/topology").items())
    command = ["qemu-system-x86_64", "-accel", "tcg,thread=single", "-M", "q35", "-nodefaults", "-display", "none", "-cpu", cpu]
    command += ["-smp", f"{domain.findtext('vcpu')},{topology}", "-m", f"{domain.findtext('memory')}K"]
    for cell in domain.iter("cell"):
        number = cell.get("id")
        command += ["-object", f"memory-backend-ram,id=m{number},size={cell.get('memory')}K,reserve={reserve}"]
        command += ["-numa", f"node,nodeid={number},cpus={cell.get('cpus')},memdev=m{number}"]
    return command


@pytest.mark.full
def test_linux_sees_the_planned_threads_l3s_and_nodes(tmp_path):
    libraries = re.findall(r"(/\S+) \(", subprocess.check_output(["ldd", "/usr/bin/lscpu"], text=True))
    subprocess.run(["cp", "-L", "--parents", "/bin/busybox", "/usr/bin/lscpu", *libraries, tmp_path], check=True)
    mounts = "".join(f"/bin/busybox mkdir /{name}; /bin/busybox mount -t {kind} x /{name}\n" for name, kind in [("sys", "sysfs"), ("proc", "proc")])
    (tmp_path / "init").write_text(f"#!/bin/busybox sh\n{mounts}/usr/bin/lscpu -p=CPU,CORE,NODE,CACHE\n/bin/busybox poweroff -f\n")
    (tmp_path / "init").chmod(0o755)
    initrd = tmp_path / "initrd"
    initrd.write_bytes(gzip.compress(subprocess.check_output("find . | cpio --quiet -o -H newc", shell=True, cwd=tmp_path), 1))
    # Two cores in each of four L3s, on two nodes.
    command = qemu_for("2x7742-nps4", "--vcpus=16", "--memory=512M", "--on=core:4-5,8-9,20-21,24-25")
    command += ["-serial", "stdio", "-no-reboot", "-kernel", KERNEL, "-initrd", initrd, "-append", "console=ttyS0 quiet panic=-1 mitigations=off"]
    output = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300, check=True).stdout
    rows = [re.split(r"[,:]+", line) for line in output.splitlines() if re.match(r"\d+,", line)]
    assert [[int(row[column]) for column in (0, 1, 2, -1)] for row in rows] == [[cpu, cpu // 2, cpu // 8, cpu // 4] for cpu in range(16)]


@pytest.mark.full
def test_qemu_accepts_1100_gib_only_with_the_planned_address_bits():
    command = qemu_for("2x9755", "--vcpus=8", "--memory=1100G", reserve="off") + ["-S", "-monitor", "stdio"]

    def start(words):
        return subprocess.run(words, input="quit\n", capture_output=True, text=True, timeout=300, check=False)

    assert start(command).returncode == 0
    assert "phys-bits too low" in start([re.sub(r",phys-bits=\d+", "", word) for word in command]).stderr
