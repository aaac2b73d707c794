"""Hotplug, SMT off and on, churn, SIGSTOP and a stepped clock. SOAK_ROUNDS makes it longer; -s prints the figures."""

import json
import os
import re
import subprocess
from collections import defaultdict
from itertools import count, pairwise

import pytest
from known import SOCKET_WATTS, known_mhz
from pytest import approx

ROUNDS = int(os.environ.get("SOAK_ROUNDS", "2"))


@pytest.fixture(scope="module")
def lab(boot):
    return boot("soak", str(ROUNDS), timeout=300 + 60 * ROUNDS)


def intervals(lab, name):
    """Every second of a recording, as a snapshot of one interval."""
    for second in count(1):
        try:
            replay = lab.replay(name, "--format", "json", "-n", "1", "--at", f"{second}s")
        except subprocess.CalledProcessError as error:
            assert "outside the recording" in error.stderr
            return
        assert replay.stderr == ""
        yield json.loads(replay.stdout)


def test_nothing_crashed_or_complained(lab):
    killed = 128 + 15
    expected = {"live": 0, "record-perf": 0, "record-msr": 0, "serve-perf": killed, "serve-rdpru": killed}
    assert {name: lab.status(name) for name in expected} == expected
    assert [line for name in expected for line in lab.text(f"{name}.err").splitlines() if "serving" not in line] == []


@pytest.mark.parametrize("name", ["live.etop", "perf.etop", "msr.etop"])
def test_no_recorded_figure_is_impossible(lab, name):
    online, loaded, powered, lengths, times = set(), 0, 0, [], []
    clocks, strays = 0, []
    for second, snapshot in enumerate(intervals(lab, name), 1):
        online.add(sum(cpu["online"] for cpu in snapshot["cpus"]))
        lengths.append(snapshot["interval_s"])
        times.append(snapshot["time"])
        for cpu in snapshot["cpus"]:
            where = f"second {second}: {cpu}"
            assert 0 <= (cpu["busy_pct"] or 0) <= 100 and sum((cpu["cstate_pct"] or {}).values()) <= 100, where
            assert cpu["online"] or cpu["busy_pct"] is None, where
            assert cpu["core"] == cpu["cpu"] // 2, where
            assert (cpu["avg_mhz"] or 0) <= known_mhz(cpu["cpu"]) * 1.1, where
            # MSRs are read one at a time, which tells on a CPU that is nearly idle.
            if cpu["bzy_mhz"] and (name != "msr.etop" or cpu["busy_pct"] > 50):
                clocks += 1
                if (cpu["bzy_mhz"], cpu["ipc"]) != approx((known_mhz(cpu["cpu"]), 1.5), rel=0.1):
                    assert cpu["busy_pct"] <= 50, where
                    strays.append(where)
                loaded += cpu["cpu"] == 2
        for socket, watts in zip(snapshot["sockets"], SOCKET_WATTS, strict=True):
            assert socket["watts"] in (None, approx(watts, rel=0.1)), f"second {second}: {socket}"
            powered += socket["watts"] is not None
        for process in snapshot["processes"]:
            assert 0 <= (process["cpu_pct"] or 0) <= 1600, f"second {second}: {process}"
    print(f"{name}: {len(lengths)} s, the loaded CPU measured in {loaded}, longest interval {max(lengths)} s")
    # The emulator can pause between two counters of one group, too, but seldom does.
    print(f"{len(strays)} of {clocks} clocks were over 10% off", *strays, sep="\n")
    assert len(strays) <= 1 + clocks // 5000, strays
    assert {8, 12, 14, 16} <= online, "it must have seen the hotplug"
    assert 4 < max(lengths) < 60, "it must have seen the stop, and not taken the stepped clock for time"
    assert times != sorted(times) and loaded > 0.9 * len(lengths)
    # A socket loses the intervals in which the CPU that reads it goes offline, or a stop could hide a wrap.
    print(f"watts in {powered} of {len(SOCKET_WATTS) * len(lengths)} readings")
    assert powered > 0.8 * len(SOCKET_WATTS) * len(lengths)


def scrapes(text):
    """The uptime before and after each, and its counters by name and CPU or socket."""
    for page in text.split("# SCRAPED ")[1:]:
        series = re.findall(r"^epyctop_(\w+_total)\{(.*)\} (\S+)$", page, re.MULTILINE)
        yield [float(time) for time in page.split()[:2]], {(name, labels): float(value) for name, labels, value in series}


@pytest.mark.parametrize("name", ["serve-perf", "serve-rdpru"])
def test_no_served_counter_falls_or_outruns_the_clock(lab, name):
    pages, cycles = list(scrapes(lab.text(f"{name}.metrics"))), 0
    assert len(pages) == 6 * ROUNDS + 1
    for ((start, _), before), ((_, end), after) in pairwise(pages):
        gain = {series: after[series] - value for series, value in before.items()}
        # A scrape may be given a sample that is 0.25 s old.
        seconds = end - start + 0.5
        for (metric, labels), gained in gain.items():
            where = f"at {end}: {metric} {labels} {gained}"
            assert gained >= 0, where
            if metric == "cpu_busy_seconds_total":
                # Each of the four readings is rounded to a microsecond.
                assert gained - 2.1e-6 <= gain["cpu_seconds_total", labels] <= seconds, where
            if metric == "socket_energy_joules_total":
                assert gained <= seconds * SOCKET_WATTS[int(labels[-2])], where
            if metric == "cpu_cycles_total" and (clocked := gain["cpu_clocked_seconds_total", labels]) > 0.2:
                cpu = int(re.search(r'cpu="(\d+)"', labels)[1])
                assert gained / clocked / 1e6 == approx(known_mhz(cpu), rel=0.1), where
                cycles += 1
    assert cycles >= len(pages) - 1


def test_memory_descriptors_and_threads_stay_flat(lab):
    rounds = defaultdict(list)
    for name, *figures in map(str.split, lab.text("usage.txt").splitlines()):
        rounds[name].append([int(figure) for figure in figures])
    assert len(rounds) == 5
    for name, figures in rounds.items():
        # The live view's history takes ten minutes to fill.
        middle = len(figures) // 2
        earlier, later = (map(max, zip(*half, strict=True)) for half in (figures[: middle + 1], figures[middle:]))
        (kib, descriptors, threads), (later_kib, later_descriptors, later_threads) = earlier, later
        print(f"{name}: KiB, descriptors and threads: first {figures[0]}, middle {figures[middle]}, last {figures[-1]}")
        # A sample in progress has a few more files open, and a helper.
        assert later_kib <= kib + 1024 and later_descriptors <= descriptors + 4 and later_threads <= threads + 1, name
