"""`why` names the cause that each scene was built with, and its printed cure works."""

import json
import subprocess

import pytest
from conftest import EPYCTOP
from pytest import approx

pytestmark = pytest.mark.full
MACHINE = "--uncore --systemd --slow-disk --zen"
# From zen_events.h, for each socket.
SLOTS = [
    {"retiring": 25, "frontend": 15, "bad_speculation": 5, "backend": 45, "backend_memory": 36, "smt": 10},
    {"retiring": 20, "frontend": 10, "bad_speculation": 4, "backend": 60, "backend_memory": 54, "smt": 6},
]


def causes(answer):
    return [cause["id"] for cause in answer["causes"]]


def share(answer, part):
    return 100 * answer["cpus"][part] / answer["cpus"]["wanted"]


def behind(answer, field="waited_behind"):
    return {"itself" if it["itself"] else it["workload"]: it["share_pct"] for it in answer[field]}


def assert_cured(lab, scene):
    assert lab.status(f"{scene}-remedy") == 0, lab.text(f"{scene}-remedy.err")
    assert causes(lab.json(f"{scene}.json"))[0] not in causes(lab.json(f"{scene}-cured.json"))


def assert_fits_a_screen(lab):
    texts = [file.read_text().splitlines() for file in lab.folder.glob("*.txt") if file.name != "console.txt"]
    assert texts and all(len(lines) < 24 and max(map(len, lines)) <= 80 for lines in texts)


@pytest.mark.parametrize("zen", [3, 4, 5])
def test_the_counters_have_their_known_values(boot, zen):
    lab = boot("why", "counters", machine=f"{MACHINE} {zen}")
    for socket, scene in enumerate(["alone", "power"]):
        answer = lab.json(f"{scene}.json")
        assert answer["ipc"] == approx(1.5, rel=0.02) and answer["page_walks_per_1k"] == approx(4, rel=0.02)
        assert answer["remote_fill_pct"] == approx([25, 75][socket], abs=2)
        assert answer["bzy_mhz"] == approx([2020, 2100][socket], rel=0.01)
        expected = {f"{name}_pct": approx(pct, abs=2) for name, pct in SLOTS[socket].items()}
        assert answer["pipeline"] == (expected if zen > 3 else None)
    assert causes(lab.json("alone.json")) == [] and lab.json("alone.json")["huge_page_pct"] > 90
    # Zen 3 names no cause, and the lab's sockets draw less than their limit.
    assert causes(lab.json("power.json")) == (["power-limited"] if zen > 3 else [])
    assert_fits_a_screen(lab)


def test_causes_on_the_cpus(boot):
    lab = boot("why", "cpus", machine=f"{MACHINE} 4", timeout=900)
    for scene in ["quota", "quota-one-cpu", "quota-nobody"]:
        answer = lab.json(f"{scene}.json")
        assert causes(answer)[0] == "cgroup-throttled" and share(answer, "throttled") == approx(80, abs=8), scene
    assert lab.json("quota-one-cpu.json")["cpus"]["wanted"] == approx(4, rel=0.1)
    nobody = lab.json("quota-nobody.json")
    assert "throttled" in nobody["estimated"] and "run as root" in nobody["not_measured"][0]["reason"]

    for scene in ["cpuset", "few-descriptors"]:
        answer = lab.json(f"{scene}.json")
        assert causes(answer) == ["oversubscribed-cpus"] and share(answer, "waiting") == approx(50, abs=5)
        assert behind(answer)["itself"] > 90 and answer["pipeline"] and answer["lost_records"] == 0
    waits = [cpu["wait_pct"] for cpu in lab.json("cpuset-snapshot.json")["cpus"]]
    assert sum(waits[:2]) == approx(200, rel=0.2)
    assert_cured(lab, "cpuset")
    assert causes(lab.json("two.json")) == ["oversubscribed-cpus", "remote-memory"]

    smt = lab.json("smt.json")
    assert causes(smt)[0] == "smt-contention" and behind(smt, "siblings")["backup.service"] > 95
    assert_cured(lab, "smt")
    assert causes(lab.json("asleep.json")) == [] and "It sleeps" in lab.text("asleep.txt")
    guest = lab.json("guest.json")
    assert guest["guest"] and guest["cpus"]["wanted"] == approx(2, rel=0.1)
    assert_fits_a_screen(lab)


def test_causes_in_memory_and_on_disks(boot):
    lab = boot("why", "memory", machine=f"{MACHINE} 4", timeout=900)
    assert causes(lab.json("remote.json"))[0] == "remote-memory" and lab.json("remote.json")["local_pct"] < 10
    assert causes(lab.json("one-sided.json"))[0] == "one-sided-memory"
    assert_cured(lab, "one-sided")
    for scene in ["memory", "plain-memory"]:
        answer = lab.json(f"{scene}.json")
        assert causes(answer)[0] == "memory-stall" and answer["memory_stall_pct"] > 50
        assert_cured(lab, scene)
    assert causes(lab.json("disk.json")) == ["io-stall"] and lab.json("disk.json")["io_stall_pct"] > 50
    assert lab.status("iostat") == 0 and "vda" in lab.text("iostat.out")
    for scene in ["io-limit", "plain-io-limit"]:
        before, after = (lab.json(f"{name}.json")["causes"][0]["message"] for name in [scene, f"{scene}-cured"])
        assert "riops=2" in before and "io.max" not in after and lab.status(f"{scene}-remedy") == 0
    assert_fits_a_screen(lab)


def test_neighbours_are_named(boot):
    lab = boot("why", "neighbours", machine=f"{MACHINE} 4", timeout=900)
    for scene in ["neighbour", "full"]:
        answer = lab.json(f"{scene}.json")
        assert causes(answer)[0] == "cpu-contention" and "behind backup.service" in answer["causes"][0]["message"]
        assert behind(answer)["backup.service"] > 75
        assert_cured(lab, scene)
    assert share(lab.json("neighbour.json"), "waiting") == approx(50, abs=5)
    assert "busy-neighbour" in [warning["id"] for warning in lab.json("preview.out")["warnings"]]
    assert {it["workload"] for it in lab.json("list.json")["workloads"]} >= {"db.service", "backup.service"}
    warnings = [it for it in lab.json("full-check.out")["findings"] if it["level"] == "warn"]
    assert ("cpu-contention", "db.service") in [(it["id"], it["workload"]) for it in warnings]
    of_db = [it for it in lab.json("yielding.out")["findings"] if it["workload"] == "db.service"]
    assert ("cpu-contention", "note") in [(it["id"], it["level"]) for it in of_db]

    replay = [EPYCTOP, "why", "unit:db", "--replay", lab.folder / "neighbour.etop", "--format", "json"]
    past = json.loads(subprocess.check_output(replay))
    assert causes(past)[0] == "cpu-contention" and behind(past)["backup.service"] > 90
    assert "waited_behind" in past["estimated"]

    command = lab.json("command.out")
    assert lab.status("command") == 124 and behind(command)["backup.service"] > 75
    assert_fits_a_screen(lab)
