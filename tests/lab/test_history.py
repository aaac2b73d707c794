"""The history's unit under systemd, with all its hardening."""

import csv
import io
import re
import shutil
import subprocess

import pytest
from conftest import EPYCTOP, HERE

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def lab(boot, tmp_path_factory):
    """The package that assets/package/build has made, if the binary is from there, and else one of the same layout."""
    built = [*(HERE.parents[1] / "target/dist").glob("*.deb")] if "/target/dist/" in str(EPYCTOP) else []
    if not built:
        root = tmp_path_factory.mktemp("package") / "root"
        control = (HERE.parents[1] / "assets/package/control").read_text().replace("@VERSION@", "0").replace("@SIZE@", "0")
        for folder in ("DEBIAN", "usr/bin", "usr/lib/systemd/system"):
            (root / folder).mkdir(parents=True)
        (root / "DEBIAN/control").write_text(control)
        shutil.copy(EPYCTOP, root / "usr/bin/epyctop")
        shutil.copy(HERE.parents[1] / "assets/epyctop-history.service", root / "usr/lib/systemd/system")
        subprocess.run(["dpkg-deb", "--root-owner-group", "-Znone", "--build", root], check=True, capture_output=True)
        built = [root.with_suffix(".deb")]
    return boot("history", built[0], machine="--systemd", timeout=580)


def events(lab):
    return lab.json("story.out")["story"]["events"]


def test_the_unit_has_the_counters_and_the_pages_and_stops_cleanly(lab):
    snapshot = lab.json("loaded.json")
    assert snapshot["sources"]["clock"]["used"] == "perf"
    nightly = next(workload for workload in snapshot["workloads"] if workload["name"] == "nightly.service")
    assert 35 < nightly["cpu_pct"] < 65
    assert "Result=success" in lab.text("unit.txt")


def test_only_root_reads_it_and_only_one_recorder_writes_it(lab):
    assert lab.text("modes.txt").split("\n") == ["600 root", "700 root", ""]
    assert "systemctl enable --now epyctop-history" in lab.text("before.err")
    assert "another recorder" in lab.text("second.err")
    assert "Permission denied" in lab.text("other-user.err")


def test_the_story_has_the_load_the_changes_and_the_restarts(lab):
    told = [(event["kind"], event["id"] or event["workload"]) for event in events(lab)]
    throttled, gap = "cgroup-throttled", ("gap", None)
    expected = [("came", throttled), ("change", "c1"), ("setting", "thp"), ("undone", "c1"), ("setting", "thp")]
    expected += [("setting", "online-cpus"), gap, gap, gap]
    assert [event for event in told if event in expected] == expected
    assert ("gone", throttled) in told
    assert lab.status("story") == 1 and not lab.text("story.err")


def test_the_story_has_limits_that_someone_else_changed(lab):
    messages = [event["message"] for event in events(lab) if event["kind"] == "limit" and event["workload"] == "nightly.service"]
    assert "The CPU quota of nightly.service went from 50% to none." in messages
    assert any(re.fullmatch(r"The CPUs of nightly.service went from 4-5.* to 4\b.*", message) for message in messages)
    # Its two threads are on one CPU because of the cpuset, which must be read again with the masks.
    assert "single-cpu-binding" not in [event["id"] for event in events(lab)]


def test_hotplug_is_not_told_as_a_limit_of_the_idle_services(lab):
    assert {event["workload"] for event in events(lab) if event["kind"] == "limit"} == {"nightly.service"}


def test_it_samples_faster_after_a_warning_and_no_rate_spans_a_gap(lab):
    intervals = [float(row["interval_s"]) for row in csv.DictReader(io.StringIO(lab.text("rows.csv")))]
    assert 4 < intervals[0] < 7
    assert min(intervals) < 3
    assert max(intervals) < 10


def test_a_full_disk_is_left_alone(lab):
    assert lab.text("paused.free").split() == [str(2 << 20)] * 2
