"""Moving pages, as numastat and the moved process itself see it."""

import pytest
from pytest import approx

MIB = 1 << 20


@pytest.fixture(scope="module")
def lab(boot):
    return boot("migration")


def migration(lab, name):
    return lab.json(f"{name}.out")["processes"][0]["migration"]


def test_a_dry_run_warns_and_changes_nothing(lab):
    assert lab.status("dry") == 0 and "its policy bind:3" in lab.text("dry.out")
    assert lab.text("after-dry.txt").count(" 12-15\n") == 3 and lab.numastat("after-dry.txt")["Total"][3] > 299


def test_huge_small_and_hugetlb_pages_all_arrive_intact(lab):
    rows = lab.numastat("moved.txt")
    assert lab.status("moved") == 0
    assert rows["Total"][0] > 0.99 * sum(rows["Total"][:4]) > 297 and rows["Huge"][0] == 16
    assert migration(lab, "moved")["moved_bytes"] / MIB == approx(300, abs=2)
    assert lab.text("verdict.txt").startswith("intact")


def test_the_picker_moves_pages_too(lab):
    assert lab.numastat("moved-by-keys.txt")["Total"][2] > 299


def test_a_target_that_is_too_small_is_refused_before_the_pin(lab):
    assert lab.status("small") == 2 and "would not fit: node 1" in lab.text("small.err")
    assert set(lab.masks("after-small.txt")) == {"0-3"}


def test_another_users_process_is_refused(lab):
    for name in ("stranger", "stranger-pin"):
        assert lab.status(name) == 2 and "not permitted; run as root" in lab.text(f"{name}.err")


def test_shared_pages_stay_unless_asked_for(lab):
    stayed = {stay["reason"]: stay["bytes"] for stay in migration(lab, "unshared")["stayed"]}
    assert lab.status("unshared") == 1 and stayed["shared"] / MIB == approx(120, abs=1)
    assert any("--children --shared" in warning["message"] for warning in lab.json("unshared.out")["warnings"])


def test_a_tree_moves_whole_and_is_restored_whole(lab):
    members = [path.name for path in lab.folder.glob("member-*.txt")]
    assert lab.status("tree") == 0 and len(members) == len(lab.json("tree.out")["processes"]) == 3
    assert all(lab.numastat(member)["Total"][0] > 119.9 for member in members)
    assert lab.text("tree-verdict.txt").startswith("intact")
    assert lab.masks("tree-restored.txt") == ["0-3", "12-15", "12-15"], "the parent has an earlier pin of its own"


def test_pages_follow_the_cpus_that_a_cpuset_left(lab):
    thread = lab.json("narrowed.out")["processes"][0]["threads"][0]
    assert (lab.status("narrowed"), thread["status"], thread["allowed"]) == (1, "narrowed", [6, 7])
    assert migration(lab, "narrowed")["nodes"] == [1] and migration(lab, "narrowed")["remote_bytes"] < MIB
    assert lab.status("mems") == 2 and "allows memory only on node 1-2" in lab.text("mems.err")


def test_an_exit_midway_and_a_cancellation_are_told_as_they_were(lab):
    assert lab.status("stop-workload") == lab.status("stop-epyctop") == 1
    assert migration(lab, "stop-workload")["stopped"]["reason"] == "ended"
    cancelled = migration(lab, "stop-epyctop")
    assert cancelled["stopped"]["reason"] == "cancelled" and 0 < cancelled["moved_bytes"] < 390 * MIB
    assert cancelled["moved_bytes"] / MIB == approx(lab.numastat("cancelled.txt")["Total"][0], abs=2)
