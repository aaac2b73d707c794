"""Each rule fires on a real kernel in some test, or is listed with the reason why none can show it."""

import re
from pathlib import Path

import pytest

# The rule, and the run of `check` in rules.sh that shows it.
HERE = {
    "frequency-capped": "frequency-capped",
    "smt-contention": "frequency-capped",
    "uneven-memory": "frequency-capped",
    "governor": "governor",
    "idle-polling": "idle-polling",
    "mitigations-off": "idle-polling",
    "irq-remote": "irq-remote",
    "irqbalance": "irq-remote",
    "ksm": "ksm",
    "vcpu-unpinned": "ksm",
    "vm-overcommit": "ksm",
    "vm-split-memory": "ksm",
    "thp-off": "thp-off",
    "numa-balancing": "numa-balancing",
    "memory-stall": "memory-stall",
}
BY_L3 = ["old-kernel", "vm-shared-l3", "shared-l3", "guest-topology"]
ELSEWHERE = {
    "remote-memory": "test_findings.py",
    "single-cpu-binding": "test_findings.py",
    "oversubscribed-cpus": "test_findings.py",
    "node-pressure": "test_findings.py",
    "zone-reclaim": "test_findings.py",
    "cstate-siblings": "test_findings.py",
    "vm-shared-core": "test_guests.py",
    "vm-remote-device": "test_planned_guests.py",
    "vm-sibling-mismatch": "test_guests.py",
    "cpu-contention": "test_why.py",
    "io-stall": "test_why.py",
    "one-sided-memory": "test_why.py",
    "cgroup-throttled": "test_workloads.py",
    "outgrown-placement": "test_balance.py",
    "rank-overlap": "test_workloads.py",
    "bandwidth-saturated": "test_uncore.py",
    "remote-traffic": "test_uncore.py",
    "power-limited": "test_uncore.py",
}
CANNOT_BE_SHOWN = {
    "thp-churn": "the emulator clears about 60 huge pages a second, so only the counters that it reads are checked",
    "vm-no-hugepages": "it needs a guest of 4 GiB on a host with more, and the lab's largest shape has 4 GiB",
    "thermal-limited": "the modelled firmware never names a thermal cause",
    "slow-dimms": "the emulator's SMBIOS table has no speeds",
    "ecc-errors": "the emulator has no memory controller for EDAC",
    "pcie-degraded": "the emulator's links always run at their card's limit",
    "haltpoll": "it needs KVM's clock, and the lab is emulated",
}


@pytest.fixture(scope="module")
def lab(boot):
    return boot("rules", machine="--uncore --devices", timeout=600)


def test_every_rule_is_accounted_for():
    folder = Path(__file__).parent
    rules = re.findall(r"^\| `([a-z0-9-]+)` \|", (folder.parents[1] / "docs/reference/rules.md").read_text(), re.MULTILINE)
    assert sorted(rules) == sorted([*HERE, *BY_L3, *ELSEWHERE, *CANNOT_BE_SHOWN])
    assert [rule for rule, file in ELSEWHERE.items() if f'"{rule}"' not in (folder / file).read_text()] == []


@pytest.mark.full
@pytest.mark.parametrize("rule", HERE)
def test_the_rule_fires(lab, rule):
    assert rule in lab.findings(HERE[rule])


@pytest.mark.full
@pytest.mark.parametrize("rule", ["frequency-capped", "governor", "idle-polling", "irq-remote", "ksm"])
def test_the_printed_remedy_clears_the_finding(lab, rule):
    assert lab.text(f"{rule}.remedy") and lab.status(f"{rule}-remedy") == 0, lab.text(f"{rule}-remedy.err")
    assert rule not in lab.findings(f"{rule}-cured")


@pytest.mark.full
def test_a_stall_at_a_cgroups_limit_names_it(lab):
    assert lab.findings("memory-stall")["memory-stall"]["message"].startswith("Cgroup /tight hits its memory limit")


@pytest.mark.full
def test_the_rules_on_l3s_fire(boot):
    assert set(BY_L3) <= set(boot("rules-by-l3", machine="--shape cxl16 --kernel 5.10").findings("all"))


@pytest.mark.full
def test_mprotect_counts_as_a_split_of_the_mapping_only(lab):
    events = lab.json("thp.json")["memory"]["events_per_s"]
    assert events["thp_split_pmd"] == pytest.approx(events["thp_fault_alloc"], rel=0.1)
    assert events["thp_split_pmd"] > 10 and events["thp_split_page"] == 0
