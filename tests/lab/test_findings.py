"""`check` on real processes and settings, and the remedies that it prints."""

import pytest


@pytest.fixture(scope="module")
def lab(boot):
    return boot("findings")


def test_an_idle_machine_has_no_warning_and_every_rule_is_judged(lab):
    assert lab.status("idle") == 0, lab.text("idle.out")
    assert "no warning" in lab.text("idle.out")


@pytest.mark.parametrize("rule", ["remote-memory", "single-cpu-binding", "oversubscribed-cpus"])
def test_the_printed_remedy_clears_the_finding(lab, rule):
    assert (lab.findings(rule)[rule]["level"], lab.status(rule)) == ("warn", 1)
    assert lab.status(f"{rule}-remedy") == 0, lab.text(f"{rule}-remedy.err")
    assert rule not in lab.findings(f"{rule}-cured")
    assert lab.status(f"{rule}-cured") == 0, lab.text(f"{rule}-cured.out")


def test_enter_on_a_finding_opens_its_remedy_in_the_picker(lab):
    assert lab.masks("picked.txt") == ["4-7"] * 3


def test_settings(lab):
    found = lab.findings("settings")
    assert found["zone-reclaim"]["remedy"] == "sysctl vm.zone_reclaim_mode=0"
    assert found["cstate-siblings"]["remedy"] == "cpupower -c 6-7 idle-set -d 2"


def test_a_full_node_that_spills_over(lab):
    assert lab.findings("pressure")["node-pressure"]["message"].startswith("Node 1 has")
