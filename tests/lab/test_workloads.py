"""Units, cgroups and MPI jobs, with Debian's PostgreSQL, systemd and Open MPI."""

import json
import re

import pytest

pytestmark = pytest.mark.full
MIB = 1 << 20
UNIT = "postgresql@15-main.service"


def workload(snapshot, name):
    (row,) = [row for row in snapshot["workloads"] if name in row["name"]]
    return row


def shmem(lab, name):
    """Bytes on each node."""
    return [int(kib) * 1024 for kib in lab.text(name).split()]


def state(lab, name):
    """A unit's properties, and the masks of its main process."""
    lines = lab.text(name).splitlines()
    return dict(line.split("=", 1) for line in lines if "=" in line), {line.split()[1] for line in lines if "=" not in line}


def test_postgresql_is_one_workload_that_moves_with_its_buffers(boot):
    lab = boot("database", machine="--systemd", timeout=600)
    snapshot, others = lab.json("far.json"), shmem(lab, "others.shmem")
    far, moved = ([now - before for now, before in zip(shmem(lab, name), others, strict=True)] for name in ("far.shmem", "moved.shmem"))
    row = workload(snapshot, "postgres")
    warnings = [finding for finding in snapshot["findings"] if finding["level"] == "warn"]
    assert [(finding["id"], finding["workload"]) for finding in warnings] == [("remote-memory", UNIT)]
    assert row["name"] == UNIT and UNIT in warnings[0]["message"]
    assert far[3] > 120 * MIB and row["shared_bytes_by_node"]["3"] == pytest.approx(far[3], rel=0.05)
    assert row["shared_bytes"] == pytest.approx(far[3], rel=0.05)
    assert not re.search("postgres|pgbench", lab.text("redacted.txt"))

    assert lab.status("umbrella") == 2 and f"near matches: unit:{UNIT}" in lab.text("umbrella.err")
    assert state(lab, "after-umbrella.txt") == state(lab, "before.txt")

    found = lab.findings("check")["remote-memory"]
    assert (lab.status("check"), found["workload"], found["decision"]) == (1, UNIT, False)
    assert lab.status("pin") == 0 and lab.json("pin.out")["complete"]
    assert "remote-memory" in [finding["id"] for finding in lab.json("diff.out")["findings_gone"]]
    assert moved[1] >= 0.95 * far[3] and moved[3] <= 0.05 * far[3]
    assert "number of failed transactions: 0 " in lab.text("pgbench.txt")
    assert state(lab, "restarted.txt")[1] == {"4-7"}
    assert lab.status("undo") == 0 and state(lab, "undone.txt")[0] == state(lab, "before.txt")[0]
    assert state(lab, "undone.txt")[1] == state(lab, "undone-restarted.txt")[1] == {"12-15"}


@pytest.fixture(scope="module")
def lab(boot):
    return boot("units", machine="--systemd")


def test_a_mapping_that_only_an_exited_child_touched_is_shown_and_moves(lab):
    before, after = workload(lab.json("orphan.json"), "orphan"), workload(lab.json("orphan-moved.json"), "orphan")
    assert before["shared_bytes_by_node"]["3"] == pytest.approx(128 * MIB, rel=0.02) and before["local_pct"] < 5
    assert lab.status("unshared") == 1 and not lab.json("unshared.out")["complete"]
    assert lab.status("orphan") == 0 and lab.text("orphan-verdict.txt").startswith("intact")
    assert after["shared_bytes_by_node"]["0"] == pytest.approx(128 * MIB, rel=0.02) and after["local_pct"] > 95


def test_each_kind_of_segment_counts_once_and_moves_without_its_holes(lab):
    row = workload(lab.json("kinds.json"), "kinds")
    assert row["shared_bytes"] == pytest.approx(80 * MIB, rel=0.02) and row["not_located_bytes"] == 16 * MIB
    assert not re.search("shmat|MAP_SHARED", lab.text("watching.strace"))
    before, after = shmem(lab, "kinds.shmem"), shmem(lab, "kinds-moved.shmem")
    assert lab.status("kinds") == 0 and lab.text("kinds-verdict.txt").startswith("intact")
    assert after[0] - before[0] == pytest.approx(64 * MIB, rel=0.03) and sum(after) - sum(before) < MIB
    assert lab.text("kinds-moved.huge").split() == ["16", "0", "0", "24"]


def test_a_lasting_pin_leaves_a_unit_that_starts_and_is_undone_after_a_reboot(lab):
    assert state(lab, "after-dry.txt") == state(lab, "before.txt") and "AllowedMemoryNodes" in lab.text("dry.out")
    assert lab.status("bound") == 0 and "OOM" in lab.text("bound.out") + lab.text("bound.err")
    properties, masks = state(lab, "restarted.txt")
    assert (properties["AllowedCPUs"], properties["AllowedMemoryNodes"], masks) == ("8-11", "2", {"8-11"})
    assert lab.status("undo") == 0 and lab.json("undo.out")["complete"]
    assert state(lab, "undone.txt") == state(lab, "before.txt")


def test_pid_1_kernel_threads_and_the_root_slice_need_force(lab):
    for target in ("1", "unit:init.scope", "cgroup:", "unit:-.slice", "name:kthreadd"):
        assert lab.status(f"refused-{target}") == 2 and "--force" in lab.text(f"refused-{target}.err")
    assert lab.masks("init.txt") == ["0-15"]


@pytest.mark.parametrize("machine", ["", "--cgroup-v1"])
def test_a_busy_cgroup_is_throttled_and_a_new_one_gets_no_wrong_rate(boot, machine):
    lab = boot("quota", machine=machine)
    snapshot = lab.json("limited.json")
    row = workload(snapshot, "limited")
    assert row["throttled_pct"] > 90 and row["cpu_pct"] == pytest.approx(20, abs=5)
    assert row["bytes_by_node"]["2"] == pytest.approx(64 * MIB, rel=0.05)
    assert [it["workload"] for it in snapshot["findings"] if it["id"] == "cgroup-throttled"] == [row["name"]]
    assert re.search(r'\nepyctop_workload_throttled_periods_total\{workload="cgroup /limited".*\} [1-9]', lab.text("metrics.txt"))
    assert lab.status("cgroup-throttled-remedy") == 0 and "cgroup-throttled" not in lab.findings("cgroup-throttled-cured")

    rates = []
    for second in range(1, 11):
        rows = json.loads(lab.replay("again.etop", "--format", "json", "-n", "1", "--at", f"-{second}s").stdout)["workloads"]
        rates += [row["cpu_pct"] for row in rows if "again" in row["name"]]
    assert 0 in rates and all(rate is None or 0 <= rate <= 100 for rate in rates)


def test_ranks_that_share_an_l3_are_dealt_out(boot):
    lab = boot("mpi")

    def ranks(name):
        (job,) = [row for row in lab.json(name)["workloads"] if row["kind"] == "mpi"]
        return [(rank["rank"], rank["allowed"], rank["ccxs"]) for rank in job["ranks"]], job["local_pct"]

    first, second, third, fourth = ([*range(start, start + 4)] for start in range(0, 16, 4))
    assert ranks("overlap.json")[0] == [(0, first, [0]), (1, first, [0])]
    assert lab.findings("rank-overlap")["rank-overlap"]["level"] == "warn"
    assert lab.status("rank-overlap-remedy") == 0 and lab.status("rank-overlap-cured") == 0
    # The lab boots with mitigations=off.
    assert set(lab.findings("rank-overlap-cured")) == set(lab.findings("apart")) == {"mitigations-off"}
    assert ranks("dealt.json")[0] == [(0, first, [0]), (1, second, [1])] and ranks("dealt.json")[1] > 90
    assert ranks("wrapped.json")[0] == [(0, third, [2]), (1, fourth, [3])]
