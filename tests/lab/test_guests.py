"""Guests, interrupts and the nodes' memory, beside what the kernel and numactl say."""

import json
import re

import pytest

pytestmark = pytest.mark.full
MIB = 1 << 20


@pytest.fixture(scope="module")
def lab(boot):
    return boot("guests", machine="--shape cxl16")


def rows(text):
    """Each row's numbers, by its label."""
    found = re.findall(r"^ *(\S+)((?: +[\d.]+)+) *$", text, re.MULTILINE)
    return {label: [float(cell) for cell in cells.split()] for label, cells in found}


def test_nodes_agree_with_numactl(lab):
    text = lab.text("numactl.txt")
    for node in lab.json("memory.json")["nodes"]:
        size, free = (int(re.search(rf"node {node['node']} {word}: (\d+)", text)[1]) for word in ("size", "free"))
        assert node["total_bytes"] // MIB == size
        assert node["free_bytes"] / MIB == pytest.approx(free, abs=16)
        assert list(node["distances"].values()) == rows(text)[f"{node['node']}:"]


def test_nodes_agree_with_numastat(lab):
    theirs = rows(lab.text("numastat.txt"))
    fields = {"used": "MemUsed", "file": "FilePages", "anon": "AnonPages", "huge": "HugePages_Total"}
    for field, label in fields.items():
        ours = [node[f"{field}_bytes"] / MIB for node in lab.json("memory.json")["nodes"]]
        assert ours == pytest.approx(theirs[label][:3], abs=16 if field == "used" else 6), field


def test_the_memory_tab_shows_the_node_without_cpus(lab):
    screen = lab.text("memory.txt")
    assert re.search(r"^ 2 +50 +50 +10$", screen, re.MULTILINE), screen
    assert re.search(r"^ 1 .* 16 MiB ", screen, re.MULTILINE), screen
    assert re.search(r"Node 2 +workload \d+ 120 MiB", screen), screen


def test_rates_of_allocations_add_up_to_numastats_counts(lab):
    snapshot = json.loads(lab.replay("spill.etop", "-n", "1000", "--format", "json").stdout)
    seconds = snapshot["interval_s"] * snapshot["intervals"]
    before, after = rows(lab.text("before.txt")), rows(lab.text("after.txt"))
    for kind in ("miss", "foreign"):
        theirs = [later - earlier for earlier, later in zip(before[f"numa_{kind}"], after[f"numa_{kind}"], strict=True)]
        ours = [node["allocations_per_s"][kind] * seconds for node in snapshot["nodes"]]
        assert sum(theirs) > 1000
        assert ours == pytest.approx(theirs, rel=0.01, abs=5)


def test_guests_are_listed_with_their_vcpus_and_pages(lab):
    db, web = lab.json("vms.json")["vms"]
    assert (db["name"], web["name"], db["memory_bytes"]) == ("db,1", "web", 64 * MIB)
    assert [(vcpu["vcpu"], vcpu["allowed"]) for vcpu in web["vcpus"]] == [(0, [2, 3]), (1, [2, 3])]
    assert all(f"{vcpu['tid']} 3" in lab.text("db.txt").splitlines() for vcpu in db["vcpus"])
    ours = [db["bytes_by_node"].get(str(node), 0) / MIB for node in range(3)]
    assert ours == pytest.approx(lab.numastat("db-numastat.txt")["Total"][:3], abs=0.5)


def test_two_guests_on_one_core_are_a_warning(lab):
    found = {finding["id"]: finding["message"] for finding in lab.json("shared.out")["findings"]}
    assert found["vm-shared-core"] == "Guests db,1 and web are both pinned to core 1."
    assert "vm-sibling-mismatch" in found
    assert lab.status("shared") == 1


def test_a_plan_avoids_the_cores_of_running_guests(lab):
    pins = [int(cpu) for cpu in re.findall(r"vcpupin vcpu='\d+' cpuset='(\d+)'", lab.text("plan.xml"))]
    assert sorted(pins) == [4, 5, 6, 7, 12, 13, 14, 15]
    assert "guest web keeps the cores of CPU 2-3" in lab.text("plan.err")


def test_the_picker_pins_a_single_vcpu(lab):
    second = lab.json("vms.json")["vms"][0]["vcpus"][1]["tid"]
    assert [line for line in lab.text("db-pinned.txt").splitlines() if not line.endswith(" 3")] == [f"{second} 12"]


def test_the_disk_shows_on_its_node(lab):
    irqs = [irq for irq in lab.json("vms.json")["irqs"] if (irq["device"] or {}).get("name") == "vda"]
    assert irqs[0]["device"] == {"name": "vda", "address": "0000:41:00.0", "node": 1}
    assert [(irq["name"].split("-")[1][:3], irq["managed"]) for irq in irqs] == [("con", False)] + [("req", True)] * 4
    assert re.search(r"▾ vda +1 +Gen1 x1 ", lab.text("irqs.txt")), lab.text("irqs.txt")


def test_its_config_interrupt_moves_and_comes_back(lab):
    assert lab.text("config-moved.txt") == "9\n"
    assert lab.text("config-restored.txt") == lab.text("config-before.txt") != "9\n"


def test_its_queues_are_explained(lab):
    assert "the kernel manages it" in lab.text("managed.txt")
