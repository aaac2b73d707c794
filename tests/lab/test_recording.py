"""Recordings made in the lab, replayed there and on the host, which is a machine of another shape."""

import json
import re

import pytest
from pytest import approx

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def lab(boot):
    return boot("recording")


@pytest.mark.parametrize("form", ["json", "text"])
def test_a_saved_snapshot_replays_to_the_same_document_anywhere(lab, form):
    assert lab.text(f"replayed.{form}") == lab.text(f"live.{form}")
    assert lab.replay(f"{form}.etop", "--format", form).stdout == lab.text(f"live.{form}")


def test_hotplug_and_a_re_pin_replay_as_they_happened(lab):
    def at(time):
        document = json.loads(lab.replay("hotplug.etop", "--format", "json", "-n", "1", "--at", time).stdout)
        return document["cpus"][5], next(process for process in document["processes"] if "threads" in process)

    (before, remote), (during, _), (after, local) = at("3s"), at("11s"), at("end")
    assert [cpu["online"] for cpu in (before, during, after)] == [True, False, True]
    assert during["busy_pct"] is None and during["core"] == after["core"] == 2
    assert after["bzy_mhz"] == approx(2050, rel=0.01)
    assert remote["local_pct"] < 1 and local["local_pct"] > 99 and local["allowed"] == [12, 13, 14, 15]


def test_a_full_disk_keeps_every_complete_frame(lab):
    kept = re.fullmatch(r".*it keeps the (\d+) samples before: No space left.*\nstatus 2\n", lab.text("full.txt"))
    document = json.loads(lab.replay("full.etop", "--format", "json", "-n", "1000").stdout)
    assert document["intervals"] == int(kept[1]) - 1 > 0


def test_a_replay_reads_nothing_of_the_machine_that_it_runs_on(lab):
    paths = set(re.findall(r'"(/(?:proc|sys|dev)/[^"]*)"', lab.text("files.txt")))
    # Before main, Rust's runtime looks for its own stack, and a static glibc for its own file.
    assert paths <= {"/proc/self/maps", "/proc/self/exe"} and "/tmp/hotplug.etop" in lab.text("files.txt")
    assert lab.text("by-user.txt") == lab.replay("hotplug.etop").stdout
