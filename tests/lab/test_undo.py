"""Dry runs, undo and interrupted moves on three kernels, and CPU time by mode beside mpstat."""

import json

import pytest
from pytest import approx


@pytest.fixture(scope="module", params=["6.12", *(pytest.param(old, marks=pytest.mark.full) for old in ("6.1", "5.10"))])
def lab(request, boot):
    return boot("undo", machine=f"--kernel {request.param}")


def test_user_and_system_time_agree_with_mpstat(lab):
    cpus = lab.json("times.json")["cpus"]
    rows = json.loads(lab.text("mpstat.json"))["sysstat"]["hosts"][0]["statistics"][0]["cpu-load"]
    assert [row["cpu"] for row in rows] == ["2", "5"] and rows[0]["usr"] > 60 and rows[1]["sys"] > 60
    for row in rows:
        cpu = cpus[int(row["cpu"])]
        print(row, cpu["user_pct"], cpu["system_pct"])
        assert (cpu["user_pct"], cpu["system_pct"]) == approx((row["usr"] + row["nice"], row["sys"]), abs=5)


def test_after_a_spread_each_process_is_local(lab):
    local = [process["local_pct"] for process in lab.json("spread.json")["processes"] if "threads" in process]
    assert lab.status("spread") == 0 and len(local) == 3 and min(local) >= 95


def test_a_dry_run_predicts_the_status(lab):
    for name, status in {"stranger": 2, "outside": 2, "narrowed": 1, "inside": 0}.items():
        assert (lab.status(f"{name}--dry-run"), lab.status(name)) == (status, status), name


def test_a_full_disk_refuses_a_pin_and_allows_an_undo(lab):
    assert lab.status("full-pin") == 2 and "No space left" in lab.text("full-pin.err")
    assert lab.masks("full-refused.txt") == ["6"] * 4
    assert lab.status("full-undo") == 0 and lab.masks("full-undone.txt") == ["5"] * 4
    assert lab.status("full-undo-all") == 0 and lab.text("full-after.txt") == lab.text("full-before.txt")


def test_a_full_disk_leaves_no_empty_recording(lab):
    assert lab.status("full-record") == 2 and "none.etop" not in lab.text("full-files.txt")


def test_a_later_run_undoes_the_move_of_an_interrupt(lab):
    before = lab.text("irq-before.txt").strip()
    (setting,) = lab.json("irq-list.out")["changes"][0]["settings"]
    assert (setting["old"], setting["new"], lab.text("irq-moved.txt")) == (before, "9", "9\n")
    assert lab.json("irq-undo.out")["complete"] and lab.text("irq-after.txt").strip() == before


def test_a_move_notices_an_undo(lab):
    (process,) = lab.json("overtaken.out")["processes"]
    assert (lab.status("overtaking"), lab.status("overtaken")) == (0, 1)
    assert process["migration"]["stopped"]["reason"] == "repinned"
    assert [(thread["status"], thread["allowed"]) for thread in process["threads"]] == [("replaced", [12, 13, 14, 15])]


def test_sigterm_during_a_move_in_the_live_view_says_how_far_it_got(lab):
    assert lab.status("terminated") == 1 and "the move stopped early: it was cancelled" in lab.text("terminated.err")
