"""pin, cpus, run and sampled placement, on a machine with a node that has no CPUs."""

import pytest
from pytest import approx


@pytest.fixture(scope="module")
def lab(boot):
    return boot("scripting", machine="--shape cxl16")


def test_a_process_that_keeps_starting_threads_ends_up_wholly_pinned(lab):
    assert lab.status("churn") == 0 and set(lab.masks("churned.txt")) == {"8-11"}


def test_a_node_without_cpus_is_refused(lab):
    assert lab.status("cpuless") == 2 and "node 2 has no CPUs" in lab.text("cpuless.err")


def test_threads_that_wait_for_their_turn_count_as_busy(lab):
    assert "single-cpu-binding" in [warning["id"] for warning in lab.json("crowded.out")["warnings"]]


def test_busy_threads_are_spread_over_the_ccxs_in_turn_and_undone_exactly(lab):
    assert lab.masks("spread.txt") == ["8-15", "8", "12", "10", "8-15"]
    assert lab.masks("restored.txt") == lab.masks("before.txt") == ["0", "0", "0", "0", "5,9"]
    assert lab.status("undo") == 0 and "Pages stay where they are" in lab.text("undo.out")


def test_an_undo_refuses_a_reused_pid(lab):
    assert lab.status("reused") == 2 and "was reused" in lab.text("reused.err")
    assert lab.masks("heir.txt") == ["0-15"]


def test_pid_1_needs_force_and_force_does_not_beat_the_kernel(lab):
    assert lab.status("init") == 2 and "--force" in lab.text("init.err")
    assert lab.status("kthread") == 2 and "the kernel keeps this thread where it is" in lab.text("kthread.err")


def test_openmp_lands_one_thread_on_each_l3(lab):
    assert sorted(int(cpu) // 4 for cpu in lab.text("openmp.txt").split()) == [0, 1, 2, 3]


def test_a_disk_selects_the_cpus_of_its_node(lab):
    assert lab.text("disk.txt") == "8-15\n"


def test_run_sets_the_mask_and_the_policy(lab):
    def shown(name):
        return {key: value.strip() for key, _, value in (line.partition(":") for line in lab.text(name).splitlines())}

    bound, interleaved = shown("run-bind.txt"), shown("run-interleave.txt")
    assert (bound["policy"], bound["physcpubind"], bound["membind"]) == ("bind", "8 10", "1")
    assert (interleaved["policy"], interleaved["interleavemask"]) == ("interleave", "0 1")


@pytest.mark.parametrize(("shape", "method"), [("untouched", "sampled"), ("scattered", "exact")])
def test_sampled_placement_is_within_3_points_or_falls_back(lab, shape, method):
    def shares(process):
        total = sum(process["bytes_by_node"].values())
        return [100 * process["bytes_by_node"].get(str(node), 0) / total for node in range(3)]

    sampled, exact = (lab.asked_process(f"{shape}-{name}.json") for name in ("sampled", "exact"))
    assert shares(sampled) == approx(shares(exact), abs=3)
    assert (sampled["placement"], "bytes_by_node" in sampled["estimated"]) == (method, method == "sampled")
