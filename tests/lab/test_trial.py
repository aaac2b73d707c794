"""Each run of a trial gets its candidate, and the host is put back however the trial ends."""

from collections import Counter

import pytest

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def lab(boot):
    return boot("trial", machine="--uncore --systemd", timeout=580)


def test_each_run_reads_the_values_of_its_candidate(lab):
    before, best = "none default 0-15 madvise powersave", "4 interleave:0-1 0-7 madvise performance"
    assert Counter(lab.text("runs.txt").splitlines()) == {before: 3, "2 default 0-15 never powersave": 3, best: 3}
    assert [lab.text(name).strip() for name in ("after.txt", "adopted.txt")] == [before, best]
    assert [pool["metric"] for pool in lab.json("pools.out")["placements"]] == [[16, 16], [8, 8]]
    assert lab.text("pool-after.txt") == "4\n"


def test_settings_are_asked_about_and_what_cannot_be_put_back_is_refused(lab):
    assert "add --yes" in lab.text("unasked.err")
    assert "thp" in lab.text("question.txt") and "whole host" in lab.text("question.txt")
    for wrong in ("ksm=unmerge", "hugepages-2m=0"):
        assert f"'{wrong}' means" in lab.text(f"wrong-{wrong}.err")
    assert "is short" in lab.text("wrong-hugepages-2m=99999.err")
    assert "cannot be 'sometimes'" in lab.text("wrong-thp=sometimes.err")
    assert not (lab.folder / "refused.txt").exists()


def test_a_target_leaves_its_cpuset_with_its_pages_and_each_page_returns(lab):
    start = lab.text("start.txt").strip()
    pages = dict(word.split("=") for word in start.split() if "=" in word)
    assert set(pages) == {"N0", "N1"} and min(map(int, pages.values())) > 7000
    moved = f"N3={sum(map(int, pages.values()))} 12-15 12-15 madvise"
    assert Counter(lab.text("target.txt").splitlines()) == {start: 2, moved: 2}
    current, node = lab.json("target.out")["placements"]
    assert current["local_pct"] < 65 and node["local_pct"] > 90
    assert 0.7 < node["running_cpus"] < 1.2 and node["waiting_pct"] < 20
    assert lab.status("balanced") == 0, lab.text("balanced.err")


def test_every_way_of_ending_puts_the_host_back(lab):
    assert [line.split()[-3:] for line in lab.text("during.txt").splitlines()] == [["4-7", "0-7", "never"]] * 5
    assert lab.text("end.txt") == lab.text("start.txt") * 7
    assert lab.status("undo") == 0
    assert [change for change in lab.json("left.json")["changes"] if change["command"] == "trial"] == []
