"""True clocks without root, and the CPUs that must do without."""

from itertools import pairwise

import pytest
from pytest import approx


@pytest.fixture(scope="module")
def lab(boot):
    return boot("rdpru")


def test_an_ordinary_user_gets_the_known_clock(lab):
    document = lab.json("user.json")
    assert document["sources"]["clock"]["used"] == "rdpru"
    assert document["cpus"][13]["bzy_mhz"] == approx(2130, rel=0.01)
    assert all(cpu["clock"] == "rdpru" and cpu["estimated"] == [] and cpu["ipc"] is None for cpu in document["cpus"])


def test_stat_prints_what_an_ordinary_user_can_have(lab):
    header, *rows = (line.split("\t") for line in lab.text("user.txt").splitlines())
    assert " ".join(header[4:]) == "CPU Avg_MHz Busy% Bzy_MHz TSC_MHz IRQ POLL C1 C2 POLL% C1% C2%"
    assert float(rows[14][header.index("Bzy_MHz")]) == approx(2130, rel=0.01)


def test_cpus_outside_the_cpuset_fall_back(lab):
    document = lab.json("confined.json")
    assert [cpu["clock"] for cpu in document["cpus"]] == ["proc"] * 8 + ["rdpru"] * 8
    assert document["sources"]["clock"]["reason"] == "CPU 0-7 on proc: the cpuset keeps epyctop off it"


def test_a_real_time_task_costs_only_its_own_cpu(lab):
    document = lab.json("hogged.json")
    assert [cpu["cpu"] for cpu in document["cpus"] if cpu["clock"] == "proc"] == [6]
    assert document["cpus"][6]["busy_pct"] > 95 and document["cpus"][6]["bzy_mhz"] is None
    assert "CPU 6 on proc" in document["sources"]["clock"]["reason"]


def test_it_delays_no_sample_and_its_cpu_is_read_again_afterwards(lab):
    rows = [line.split("\t") for line in lab.text("hogged.txt").splitlines()]
    clocks = [row[4] for row in rows if row[2] == "6"]
    assert clocks.count("nan") >= 3 and "nan" not in (clocks[0], clocks[-1]), clocks
    # The task never yields, so a sample that waited for it would come seconds late.
    times = [float(row[1]) for row in rows if row[2] == "-"]
    assert len(times) == 14 and all(later - earlier < 2 for earlier, later in pairwise(times))
