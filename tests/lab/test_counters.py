"""Every source of counters, against the values that zen_counters.c is built to give."""

import pytest
from known import CORE_WATTS, IPC, IPC_TOLERANCE, MHZ_TOLERANCE, SOCKET_WATTS, WATTS_TOLERANCE, known_mhz
from pytest import approx

LOADED = (2, 13)
LIMITED = [pytest.param(f"{source}-rome64-limit32", marks=pytest.mark.full) for source in ("perf", "msr")]


@pytest.fixture(scope="module", params=[pytest.param("perf", marks=pytest.mark.full), "msr", *LIMITED])
def lab(request, boot):
    source, *rest = request.param.split("-")
    machine = "--no-rdpru" + " --no-perf" * (source == "msr") + " --shape rome64" * bool(rest)
    results = boot("counters", *["32"] * bool(rest), machine=machine)
    results.source, results.is_limited = source, bool(rest)
    return results


def test_the_best_source_is_chosen_and_serves_every_cpu(lab):
    document = lab.json("root.json")
    assert document["sources"]["clock"]["used"] == document["sources"]["power"]["used"] == lab.source
    assert len(document["cpus"]) == (64 if lab.is_limited else 16)
    for cpu in document["cpus"]:
        assert None not in (cpu["busy_pct"], cpu["avg_mhz"], cpu["bzy_mhz"], cpu["ipc"])
        assert list(cpu["cstate_pct"]) == ["C1", "C2", "POLL"] and cpu["estimated"] == []


def test_loaded_cpus_have_their_known_clock_and_ipc(lab):
    cpus = lab.json("root.json")["cpus"]
    for cpu in LOADED:
        assert cpus[cpu]["bzy_mhz"] == approx(known_mhz(cpu), rel=MHZ_TOLERANCE)
        assert cpus[cpu]["avg_mhz"] == approx(known_mhz(cpu), rel=0.02)
        assert cpus[cpu]["ipc"] == approx(IPC, rel=IPC_TOLERANCE)


def test_watts_hold_across_a_wrap(lab):
    document = lab.json("wrap.json")
    assert [socket["watts"] for socket in document["sockets"]] == approx(SOCKET_WATTS, rel=WATTS_TOLERANCE)
    assert all(core["watts"] == approx(CORE_WATTS, rel=WATTS_TOLERANCE) for core in document["cores"])


def test_busy_agrees_with_turbostat(lab):
    rows = dict(line.split() for line in lab.text("turbostat.txt").splitlines())
    document = lab.json("wrap.json")
    assert document["machine"]["busy_pct"] == approx(float(rows["-"]), abs=3)
    # The other CPUs are busy only with the two monitors, whose start each sees a different part of.
    for cpu in LOADED:
        assert document["cpus"][cpu]["busy_pct"] == approx(float(rows[str(cpu)]), abs=3)


def test_c_states_account_for_the_idle_time_and_never_pass_100(lab):
    for name in ("root.json", "wrap.json", "skipped.json", "user.json"):
        assert all(sum(cpu["cstate_pct"].values()) <= 100 for cpu in lab.json(name)["cpus"])
    for cpu in lab.json("wrap.json")["cpus"]:
        # A CPU that polls is in C0, so POLL is a part of Busy%, as in turbostat.
        states = cpu["cstate_pct"]
        assert cpu["busy_pct"] + states["C1"] + states["C2"] == approx(100, abs=5)
        assert states["POLL"] <= cpu["busy_pct"] + 1


def test_skipped_cpus_stay_on_proc(lab):
    document = lab.json("skipped.json")
    skipped = document["ccds"][0]["cpus"]
    assert [cpu["cpu"] for cpu in document["cpus"] if cpu["ipc"] is None] == skipped
    assert document["cpus"][2]["busy_pct"] > 95
    assert f"CPU 0-{skipped[-1]}" in document["sources"]["clock"]["reason"]


def test_an_ordinary_user_runs_on_proc_and_is_told_why(lab):
    document = lab.json("user.json")
    reason = {"perf": "perf_event_paranoid is 3", "msr": "/dev/cpu/*/msr is not readable"}[lab.source]
    assert document["sources"]["clock"] == {"used": "proc", "reason": reason, "remedy": "run as root"}
    loaded = document["cpus"][2]
    assert loaded["busy_pct"] > 95 and loaded["bzy_mhz"] is None and loaded["estimated"] == ["cstate_pct"]
    assert document["sockets"][0]["watts"] is None
    assert "has no RDPRU" in lab.text("no-rdpru.txt")
    assert "run as root" in lab.text("forced.txt") and lab.text("forced.txt").endswith("status 2\n")


def test_the_live_view_runs_also_under_a_limit_that_stops_turbostat(lab):
    assert (lab.folder / "turbostat-limited.txt").exists() == lab.is_limited
    assert f" {lab.source} " in lab.text("live.txt").splitlines()[0]


@pytest.mark.parametrize("machine", ["", pytest.param("--no-perf", marks=pytest.mark.full)], ids=["perf", "msr"])
def test_cpus_that_return_are_counted_again(boot, machine):
    document = boot("hotplug", machine=machine).json("returned.json")
    cpus = document["cpus"]
    assert [cpu["cpu"] for cpu in cpus if not cpu["online"]] == [11]
    assert (cpus[11]["busy_pct"], cpus[11]["core"]) == (None, 5)
    assert (cpus[7]["core"], cpus[7]["ccd"]) == (3, 1)
    for cpu in (5, 7, 8):
        assert cpus[cpu]["bzy_mhz"] == approx(known_mhz(cpu), rel=MHZ_TOLERANCE)
        assert cpus[cpu]["cstate_pct"]["C2"] > 0
    assert [socket["watts"] for socket in document["sockets"]] == approx(SOCKET_WATTS, rel=WATTS_TOLERANCE)
