"""With part of /proc or /sys out of sight, epyctop starts, says what is missing, and claims nothing that it cannot know."""

import pytest

pytestmark = pytest.mark.full
VIEWS = ["no-proc", "no-sys", "neither", "masked", "hidepid", "own-pids", "hosts-proc"]


@pytest.fixture(scope="module")
def lab(boot):
    return boot("partial-view")


@pytest.mark.parametrize("view", VIEWS)
def test_everything_starts_and_knows_the_cpus(lab, view):
    assert [lab.status(f"{view}.{command}") for command in ("snapshot", "cpus", "stat", "live")] == [0] * 4
    assert lab.text(f"{view}.cpus.out") == "0-15\n" and len(lab.json(f"{view}.snapshot.out")["cpus"]) == 16


@pytest.mark.parametrize("view", VIEWS)
def test_the_misplaced_process_is_found_or_the_rule_is_not_judged(lab, view):
    snapshot = lab.json(f"{view}.snapshot.out")
    where = "findings" if view == "hosts-proc" else "not_judged"
    assert "remote-memory" in [item["id"] for item in snapshot[where]]


@pytest.mark.parametrize(
    ("view", "words"),
    [
        ("no-proc", "/proc shows no processes"),
        ("no-sys", "/sys shows no CPU topology"),
        ("neither", "/sys shows no CPU topology"),
        ("hidepid", "hidepid hides other users' processes"),
        ("own-pids", "only the processes of this pid namespace"),
        ("hosts-proc", "/proc is from another pid namespace"),
    ],
)
def test_the_screen_the_snapshot_and_a_pin_name_the_cause(lab, view, words):
    assert words in lab.text(f"{view}.screen") and words in lab.json(f"{view}.snapshot.out")["host"]["caveats"][0]
    assert lab.status(f"{view}.pin") == 2
    cause = {"no-sys": "no NUMA node", "neither": "/proc shows no processes"}.get(view, words)
    assert cause in lab.text(f"{view}.pin.err")


def test_the_processor_is_not_blamed_for_a_masked_file(lab):
    snapshot = lab.json("masked.snapshot.out")
    assert snapshot["sources"]["ipc"]["reason"] == "/proc/cpuinfo cannot be read"
    assert snapshot["machine"]["busy_pct"] is None and snapshot["nodes"] == [] and snapshot["irqs"] is None


def test_a_pin_in_another_namespace_leaves_the_undo_of_this_one(lab):
    assert lab.status("undo") == 0 and set(lab.masks("masks.txt")) == {"0-3"}
