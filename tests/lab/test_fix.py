"""check --fix cures what it previews, and one undo takes it back. trial reports the known counters."""

import pytest


@pytest.fixture(scope="module")
def lab(boot):
    return boot("fix", machine="--uncore --systemd", timeout=600)


def changed(lab, name):
    return set(lab.text(f"{name}.state").splitlines()) - set(lab.text("start.state").splitlines())


@pytest.mark.full
def test_without_a_terminal_it_only_previews(lab):
    assert (lab.status("unasked"), changed(lab, "unasked")) == (2, set())
    assert "--yes" in lab.text("unasked.err") and "cstate-siblings" in lab.text("unasked.out")


@pytest.mark.full
def test_only_the_named_note_is_fixed(lab):
    assert (lab.status("only"), changed(lab, "only")) == (0, {"/proc/sys/vm/zone_reclaim_mode:0"})
    assert "Cured  zone-reclaim" in lab.text("only.out")


@pytest.mark.full
def test_the_warnings_are_cured_and_one_undo_takes_all_back(lab):
    remedies = lab.json("all.out")["fix"]["remedies"]
    assert {remedy["id"]: remedy["cured"] for remedy in remedies} == {"remote-memory": True, "cstate-siblings": True}
    assert lab.status("all") == 0 and "zone-reclaim" in lab.findings("all")
    assert "/sys/devices/system/cpu/cpu7/cpuidle/state2/disable:1" in changed(lab, "all") and len(changed(lab, "all")) == 3
    assert (lab.status("undo"), changed(lab, "undo")) == (0, set())
    assert "no change to undo" in lab.text("again.out")


@pytest.mark.full
def test_a_units_quota_is_raised_and_restored(lab):
    assert lab.json("quota.out")["fix"]["steps"][0]["properties"][0]["old"] == "10%"
    assert lab.text("start.quota").startswith("10000 ") and not lab.text("fixed.quota").startswith("10000 ")
    assert (lab.status("quota-undo"), lab.text("undone.quota")) == (0, lab.text("start.quota"))


@pytest.mark.full
def test_a_trial_reports_the_known_counters(lab):
    for placement, mhz in zip(lab.json("trial.out")["placements"], (2020, 2120), strict=True):
        assert placement["bzy_mhz"] == pytest.approx(mhz, rel=0.01)
        assert placement["joules"] / placement["mean_s"] == pytest.approx(250, rel=0.03)
        assert placement["dram_bytes_per_s"] == pytest.approx(125e9, rel=0.05)
