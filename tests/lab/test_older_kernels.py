"""Linux 6.1 and 5.10: pages that NUMA balancing has marked, managed interrupts that look movable, and cgroup v1."""

import pytest
from known import MHZ_TOLERANCE, MOVED_SHARE, SOCKET_WATTS, WATTS_TOLERANCE, known_mhz
from pytest import approx

MIB = 1 << 20


@pytest.fixture(scope="module", params=["6.1", "5.10"])
def lab(request, boot):
    return boot("older-kernel", machine=f"--kernel {request.param} --devices --cgroup-v1 --quirk irperf-off")


def test_the_counters(lab):
    document = lab.json("counters.json")
    assert document["cpus"][2]["bzy_mhz"] == approx(known_mhz(2), rel=MHZ_TOLERANCE)
    assert [socket["watts"] for socket in document["sockets"]] == approx(SOCKET_WATTS, rel=WATTS_TOLERANCE)
    assert document["machine"]["ipc"] is None and "IRPERF switched off" in document["sources"]["ipc"]["reason"]


def test_marked_pages_are_sampled(lab):
    process = lab.asked_process("sampled.json")
    assert process["placement"] == "sampled" and process["bytes_by_node"]["3"] / MIB == approx(105, abs=3)


def test_marked_pages_move_and_shared_ones_stay(lab):
    migration = lab.json("moved.out")["processes"][0]["migration"]
    assert lab.numastat("moved.txt")["Total"][0] >= MOVED_SHARE * 100 and lab.text("verdict.txt").startswith("intact")
    assert migration["moved_bytes"] / MIB == approx(100, abs=1), "4 MiB more are shared"


def test_small_mappings_move_in_a_few_calls(lab):
    assert lab.json("mappings.json")["processes"][0]["migration"]["moved_bytes"] >= 2000 * 4096
    assert lab.text("calls.txt").count("move_pages(") <= 20


def test_the_interrupts_that_refuse_a_write_are_known_as_managed(lab):
    document = lab.json("nvme.json")
    refused = {int(irq) for irq, result in map(str.split, lab.text("writes.txt").splitlines()) if result == "managed"}
    managed = {line["irq"]: line for line in document["irqs"] if line["managed"]}
    assert set(managed) == refused
    assert any(line["name"].startswith("nvme0q") and line["per_s"] >= 1000 for line in managed.values())
    assert not [finding for finding in document["findings"] if finding["id"].startswith("irq")]


def test_the_remedy_for_a_cpuset_names_the_files_that_set_it(lab):
    assert lab.text("oversubscribed-cpus.remedy").count("> /sys/fs/cgroup/cpuset/batch/") == 2
    assert lab.status("oversubscribed-cpus-remedy") == 0, lab.text("oversubscribed-cpus-remedy.err")
    assert "oversubscribed-cpus" not in lab.findings("oversubscribed-cpus-cured")
