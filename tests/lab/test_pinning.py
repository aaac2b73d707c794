"""Placement and re-pinning from the screen. The scenario itself waits for what the screen must say."""

import pytest
from pytest import approx

MIB = 1 << 20


@pytest.fixture(scope="module")
def lab(boot):
    return boot("pinning")


def test_pages_agree_with_numastat_and_are_remote(lab):
    process, rows = lab.asked_process("remote.json"), lab.numastat("numastat.txt")
    for node in range(4):
        kinds = process["kinds_by_node"].get(str(node), {})
        assert process["bytes_by_node"].get(str(node), 0) / MIB == approx(rows["Total"][node], rel=0.01, abs=0.01)
        for kind in ("Huge", "Heap", "Stack", "Private"):
            assert kinds.get(kind.lower(), 0) / MIB == approx(rows[kind][node], rel=0.01, abs=0.01)
    assert process["kinds_by_node"]["3"]["huge"] == 16 * MIB
    assert process["local_pct"] < 1 and process["policy"] == "bind:3"


def test_every_thread_moves_and_only_on_y(lab):
    assert lab.masks("previewed.txt") == lab.masks("before.txt") == ["0-3", "0-3", "0-3", "1-2", "0-3"]
    assert lab.masks("pinned.txt") == ["12-15"] * 5


def test_undo_restores_each_mask_whole_and_gives_a_new_thread_the_main_threads(lab):
    assert lab.masks("restored.txt") == [*lab.masks("before.txt"), "0-3"]


def test_what_the_kernel_narrowed_or_refused_is_told_thread_by_thread(lab):
    assert lab.text("narrowed.txt").count("workload  narrowed by the cpuset to CPU 12-13") == 2
    assert lab.text("refused.txt").count("workload  refused: its cpuset has none of these CPUs") == 2
    assert lab.text("denied.txt").count("workload  refused: not permitted; run as root") == 2


def test_an_undone_pin_does_not_outlive_a_change_of_the_cpuset(lab):
    assert lab.masks("widened.txt") == ["0-15"] * 2


def test_threads_born_during_the_pin_are_pinned_too(lab):
    assert set(lab.masks("churned.txt")) == {"8-11"}
