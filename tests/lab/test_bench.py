"""Where bench puts its threads and pages, by what the kernel told strace. Speeds mean nothing here."""

import re

import pytest

pytestmark = pytest.mark.full
NODE_OF_CPU = [0] * 8 + [1] * 8


@pytest.fixture(scope="module")
def lab(boot):
    return boot("bench", machine="--shape cxl16", timeout=900)


def verified_threads(lab):
    """The CPU of each thread that asked where its pages are, and the nodes in the answer, in the order of their starts."""
    threads = []
    for trace in lab.folder.glob("trace.*"):
        text = trace.read_text()
        pinned = re.search(r"^(\S+) sched_setaffinity\(\d+, \d+, \[(\d+)\]\) += 0", text, re.MULTILINE)
        if pages := re.search(r"move_pages\(.*NULL, \[([^]]+)\], 0\) += 0", text):
            threads.append((float(pinned[1]), int(pinned[2]), set(map(int, pages[1].split(", ")))))
    return [(cpu, nodes) for _, cpu, nodes in sorted(threads)]


def test_each_tests_threads_and_pages_are_where_the_report_says(lab):
    report, threads = lab.json("placed.out"), verified_threads(lab)
    assert report["complete"], report["notes"]
    done = []
    for test in report["bandwidth"]:
        work = ([team["cpus"] for team in test["tried"]], test["memory_nodes"])
        assert test["cpus"] in work[0]
        # Tests that would do the same work share one run.
        for cpus in work[0] if work not in done else []:
            team, threads = threads[: len(cpus)], threads[len(cpus) :]
            is_node = test["scope"] == "node"
            expected = [(cpu, set(test["memory_nodes"]) if is_node else {NODE_OF_CPU[cpu]}) for cpu in cpus]
            assert sorted(team) == expected, test
            assert sorted(set().union(*(nodes for _, nodes in team))) == test["memory_nodes"]
        done.append(work)
    # Between these and the latencies, parts that seemed slow may have been measured again.
    latency = report["latency"]
    assert threads[-len(latency) :] == [(test["cpu"], {test["memory_node"]}) for test in latency]
    every_pair = [(cpus, memory) for cpus in (0, 1) for memory in (0, 1, 2)]
    assert [(NODE_OF_CPU[test["cpu"]], test["memory_node"]) for test in latency] == every_pair
    between_nodes = [test for test in report["bandwidth"] if test["scope"] == "node"]
    assert [(NODE_OF_CPU[test["cpus"][0]], *test["memory_nodes"]) for test in between_nodes] == every_pair


def test_the_pairs_of_cores_are_at_each_distance(lab):
    pairs = lab.json("cores.out")["core_to_core"]
    assert [(pair["a"], pair["b"], pair["within"]) for pair in pairs] == [(0, 2, "ccx"), (2, 6, "socket"), (2, 10, "machine")]
    pinned = [int(cpu) for cpu in re.findall(r"sched_setaffinity\(\d+, \d+, \[(\d+)\]", lab.text("cores.trace"))]
    assert [sorted(pinned[index : index + 2]) for index in (0, 2, 4)] == [[0, 2], [2, 6], [2, 10]]


def test_it_needs_no_root(lab):
    assert [(test["cpu_node"], test["memory_node"]) for test in lab.json("user.out")["latency"]] == [(1, 0), (1, 1), (1, 2)]


def test_it_keeps_to_its_cpuset(lab):
    report = lab.json("confined.out")
    assert report["complete"] and {(*test["cpus"], *test["memory_nodes"]) for test in report["bandwidth"]} == {(8, 1)}


def test_it_keeps_to_its_cpu_quota(lab):
    assert [(pair["a"], pair["b"]) for pair in lab.json("quota.out")["core_to_core"]] == [(8, 12)]


@pytest.mark.parametrize(
    ("name", "words"), [("too-large", "at most half of its"), ("limited", "memory limit"), ("busy", "add --force")]
)
def test_refusals(lab, name, words):
    assert lab.status(name) == 2 and words in lab.text(f"{name}.err"), lab.text(f"{name}.err")


def test_a_forced_run_is_marked(lab):
    assert lab.json("forced.out")["busy_host"] and not lab.json("user.out")["busy_host"]


def test_the_checks_report_the_counters_and_notice_that_modelled_ones_ignore_the_load(boot):
    lab = boot("bench-checks", machine="--uncore --zen 4")
    checks = {check["name"]: check for check in lab.json("checks.out")["checks"]}
    assert checks["bzy_mhz"]["counted"] == pytest.approx(2030, rel=0.01)
    assert checks["dram_bytes_per_s"]["counted"] == pytest.approx(125e9, rel=0.02)
    assert not checks["dram_bytes_per_s"]["agrees"] and lab.status("checks") == 1
