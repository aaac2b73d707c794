"""The undo log under systemd: lasting changes, safe remedies and decisions, and what others do meanwhile."""

import pytest


@pytest.fixture(scope="module")
def lab(boot):
    return boot("changes", machine="--systemd")


def state(lab, name):
    return dict(line.split("=", 1) for line in lab.text(f"{name}.state").splitlines())


def test_a_persisted_setting_is_applied_at_boot_and_only_then(lab):
    assert (lab.status("tune"), lab.status("boot"), lab.text("boot.err")) == (0, 0, "")
    assert ["[never]" in state(lab, name)["THP"] for name in ("tune", "not-at-boot", "boot")] == [True, False, True]


def test_yes_moves_the_pages_and_keeps_the_cpus_and_the_quota(lab):
    remedies = {remedy["id"]: remedy for remedy in lab.json("safe.out")["fix"]["remedies"]}
    assert [remedies["remote-memory"][field] for field in ("decision", "chosen", "cured")] == [False, True, True]
    assert [remedies["cgroup-throttled"][field] for field in ("decision", "chosen", "cured")] == [True, False, False]
    assert (lab.status("safe"), state(lab, "safe")) == (1, state(lab, "boot"))
    limits = lab.findings("safe")["cgroup-throttled"]["limits"]
    assert "by CPUAffinity=" in limits and "80% of a CPU by CPUQuota=" in limits


def test_yes_raises_the_quota_of_a_unit_that_is_named(lab):
    assert (lab.status("named"), state(lab, "named")["CPUQuotaPerSecUSec"]) == (0, "3s")


def test_a_persisted_pin_outlasts_a_restart_and_its_undo_gives_the_affinity_back(lab):
    assert (lab.status("pin"), state(lab, "restarted")["Masks"]) == (0, "4-7")
    assert (lab.status("pin-undo"), state(lab, "unpinned")["Masks"]) == (0, "0-1")


def test_each_is_undone_by_its_id_by_its_target_or_as_the_latest(lab):
    listed = [(change["id"], change["command"]) for change in lab.json("list.out")["changes"]]
    assert listed == [("c4", "pin"), ("c3", "check --fix"), ("c1", "tune")]
    assert [lab.status(name) for name in ("tune-undo", "fix-undo", "lapsed")] == [0, 0, 0]
    assert "c2 has lapsed" in lab.text("lapsed.out") and state(lab, "end") == state(lab, "start")


@pytest.mark.full
@pytest.mark.parametrize("kernel", ["6.12", "6.1"])
def test_a_change_and_its_undo_reach_all_that_they_should_and_nothing_else(boot, kernel):
    lab = boot("change-faults", machine=f"--systemd --kernel {kernel}")
    assert lab.status("first-cpuset") == 0 and ("before Linux 6.2" in lab.text("first-cpuset.out")) == (kernel == "6.1")
    assert set(lab.masks("neighbour-pinned.txt")) == set(lab.masks("neighbour-undone.txt")) == {"8-9"}
    assert set(lab.masks("restarted.txt")) == {"8-9"}
    assert (lab.status("namesake"), lab.masks("namesake.txt")) == (0, ["4-7", "4-7", "0-15"])
    assert (lab.status("moved"), lab.status("stopped")) == (0, 1)
    assert set(lab.text("later-choice.txt").split()) == {"AllowedCPUs=12-13", "LimitNOFILE=4321"}
    assert (lab.status("read-only-etc"), set(lab.masks("read-only-etc.txt"))) == (2, {"0-15"})
    assert (lab.status("newcomers"), set(lab.masks("newcomers.txt"))) == (0, {"4-7"})
    assert (lab.status("orphans"), set(lab.masks("orphans.txt"))) == (0, {"0-15"})
    assert (lab.status("threaded"), lab.masks("threaded.txt")) == (0, ["0-15", "4-7"])
    # Linux 6.1 leaves an offline CPU out of a mask, so there the first undo is not complete.
    assert (lab.status("offline"), lab.status("online"), lab.masks("online.txt")) == (kernel == "6.1", 0, ["4-5"])
    assert "systemd-tmpfiles --create --boot" in lab.text("udev.out") + lab.text("udev.err") and lab.text("left.txt") == ""
