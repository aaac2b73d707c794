"""tune against the kernel's own files, cpupower, systemd-tmpfiles and tuned."""

import re

import pytest

CPU = "/sys/devices/system/cpu"
POOL = "/sys/devices/system/node/node{}/hugepages/hugepages-2048kB/nr_hugepages"
# What the scenario's list of settings must give.
EXPECTED = {
    r"scaling_governor": "powersave",
    r"preference": "power",
    r"boost": "0",
    r"state[01]/disable": "0",
    r"state2/disable": "1",
    r"enabled": "always madvise [never]",
    r"defrag": "always [defer] defer+madvise madvise never",
    r"numa_balancing": "0",
    r"zone_reclaim_mode|ksm/run": "1",
    r"node[01]/.*2048kB": "3",
    r"node[23]/.*2048kB": "2",
    r"1048576kB": "0",
}


@pytest.fixture(scope="module")
def lab(boot):
    return boot("tune", machine="--uncore --systemd", timeout=600)


def state(lab, name):
    return dict(line.split(":", 1) for line in lab.text(f"{name}.state").splitlines())


def changed(lab, name):
    start = state(lab, "start")
    return {path: value for path, value in state(lab, name).items() if start[path] != value}


@pytest.mark.full
@pytest.mark.parametrize("name", ["all", "boot", "tuned"])
def test_every_setting_is_set(lab, name):
    for path, value in state(lab, name).items():
        assert [value] == [wanted for pattern, wanted in EXPECTED.items() if re.search(pattern, path)], path


@pytest.mark.full
def test_the_report_is_what_was_read_back(lab):
    report = lab.json("all.out")
    assert (lab.status("all"), report["complete"]) == (0, True)
    assert {write["path"] for write in report["writes"]} == set(changed(lab, "all"))
    governor = lab.json("list.out")["settings"][0]
    assert [(value["value"], value["cpus"][0]) for value in governor["values"]] == [("performance", 0), ("powersave", 8)]


@pytest.mark.full
@pytest.mark.parametrize("name", ["all", "performance", "gigantic", "greedy", "boot"])
def test_undo_restores_every_file(lab, name):
    assert changed(lab, name) != {}
    assert (lab.status(f"{name}-undo"), changed(lab, f"{name}-undo")) == (0, {})


@pytest.mark.full
def test_undo_restores_every_file_after_a_kill(lab):
    names = [f"killed-{write}" for write in (2, 20, 40, 50)]
    counts = [len(changed(lab, name)) for name in names]
    assert counts == sorted(set(counts)) and counts[-1] < len(changed(lab, "all")), "each kill came midway"
    assert [(lab.status(f"{name}-undo"), changed(lab, f"{name}-undo")) for name in names] == [(0, {})] * 4


@pytest.mark.full
def test_cpus_are_changed_with_their_siblings_and_cpupower_agrees(lab):
    paths = changed(lab, "ccd")
    assert paths.pop(POOL.format(1)) == "6"
    assert {re.match(rf"{CPU}/cpu(\d+)/", path)[1] for path in paths} == set("4567") and len(paths) == 4 * 5
    assert 'governor "powersave"' in lab.text("ccd.frequency")
    assert re.findall(r"^(\w+) \(DISABLED\)", lab.text("ccd.idle"), re.MULTILINE) == ["C1", "C2"]


@pytest.mark.full
def test_a_refusal_says_why_and_changes_nothing(lab):
    assert [lab.status(name) for name in ("dry", "wrong", "stranger", "read-only", "failed")] == [0, 2, 2, 2, 2]
    assert "it takes performance, powersave" in lab.text("wrong.err") and "run as root" in lab.text("stranger.err")
    assert "nothing was changed" in lab.text("failed.err")
    assert changed(lab, "refused") == {}


@pytest.mark.full
def test_a_short_pool_is_reported(lab):
    assert (lab.status("gigantic"), lab.status("greedy")) == (1, 1)
    assert "is short: 0 of 1 pages" in lab.text("gigantic.out")
    assert f"is short: {state(lab, 'greedy')[POOL.format(1)]} of 5000 pages" in lab.text("greedy.out")


@pytest.mark.full
def test_the_boot_file_applies_without_an_error_and_undo_removes_it(lab):
    assert changed(lab, "rebooted") == {}
    assert (lab.status("boot"), lab.text("boot.err")) == (0, "")
    assert "epyctop" not in lab.text("tmpfiles.txt")


@pytest.mark.full
def test_tuned_takes_the_profile_and_is_warned_of(lab):
    assert not re.search(r"(ERROR|WARNING).*(sysfs|profile)", lab.text("tuned.log"))
    assert "tuned runs" in lab.text("beside-tuned.out")
