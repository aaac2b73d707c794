"""The known values, or an honest "not measured", under each quirk of real counters and on each kernel."""

import re

import pytest
from known import HOT_WATTS, IPC, IPC_TOLERANCE, MHZ_TOLERANCE, SOCKET_WATTS, WATTS_TOLERANCE, known_mhz
from pytest import approx

KERNELS = ("6.12", "6.1", "5.10")
# The quirks concern different counters, so two boots have all four.
BOOTS = [
    pytest.param(("6.12", "irperf-wrap hot no-rdpru-flag"), id="6.12-wrap-hot"),
    pytest.param(("6.12", "irperf-off"), id="6.12-off", marks=pytest.mark.full),
    *(
        pytest.param((kernel, quirks), id=f"{kernel}-{name}", marks=pytest.mark.full)
        for kernel in KERNELS[1:]
        for name, quirks in (("wrap-hot", "irperf-wrap hot no-rdpru-flag"), ("off", "irperf-off"))
    ),
]


@pytest.fixture(scope="module", params=BOOTS)
def lab(request, boot):
    kernel, quirks = request.param
    machine = f"--kernel {kernel}" + "".join(f" --quirk {quirk}" for quirk in quirks.split())
    results = boot("quirks", *quirks.split(), machine=machine)
    results.is_hot, results.has_ipc = "hot" in quirks, "irperf-off" not in quirks
    results.watts = HOT_WATTS if results.is_hot else SOCKET_WATTS
    return results


@pytest.mark.parametrize("source", ["perf", "msr"])
def test_a_snapshot(lab, source):
    document = lab.json(f"{source}.json")
    assert document["cpus"][2]["bzy_mhz"] == approx(known_mhz(2), rel=MHZ_TOLERANCE)
    assert [socket["watts"] for socket in document["sockets"]] == approx(lab.watts, rel=WATTS_TOLERANCE)
    ipcs = [document["cpus"][2]["ipc"], document["machine"]["ipc"]]
    if lab.has_ipc:
        assert ipcs == approx([IPC, IPC], rel=IPC_TOLERANCE)
    else:
        assert ipcs == [None, None] and document["sources"]["ipc"]["used"] is None
        assert "IRPERF switched off" in document["sources"]["ipc"]["reason"]


def test_an_ordinary_user_has_rdpru_with_or_without_its_flag(lab):
    document = lab.json("user.json")
    assert document["sources"]["clock"]["used"] == "rdpru"
    assert document["cpus"][2]["bzy_mhz"] == approx(known_mhz(2), rel=MHZ_TOLERANCE)


def test_the_live_view(lab):
    for frame in range(1, 5):
        text = lab.text(f"frame-{frame}.txt")
        figures = [float(word) for word in re.findall(r"[\d.]+", re.search(r"▾ Machine +0-3 ([^a-z\n]*)", text)[1])]
        assert figures[1] == approx(known_mhz(2), rel=0.07), "other CPUs, up to 2150 MHz, run the monitors"
        assert figures[-1] == approx(sum(lab.watts), rel=0.03), text
        assert bool(re.search(r"\b1\.(49|50|51)\b", text)) == ("IPC" in text) == lab.has_ipc, text


def test_prometheus_totals_do_not_jump(lab):
    def gain(metric):
        pattern = rf'^epyctop_cpu_{metric}_total{{.*ccx="0".*}} (\S+)'
        found = [re.search(pattern, lab.text(f"{name}.metrics"), re.MULTILINE) for name in ("before", "after")]
        return found[1] and float(found[1][1]) - float(found[0][1])

    if lab.has_ipc:
        assert gain("instructions") / gain("cycles") == approx(IPC, rel=IPC_TOLERANCE)
    else:
        assert gain("instructions") is None and gain("cycles") > 0


def test_watts_hold_over_80_seconds(lab):
    assert (lab.folder / "long.json").exists() == lab.is_hot
    if lab.is_hot:
        by_stat = [float(line.split()[1]) for line in lab.text("long.txt").splitlines()[3:]]
        by_snapshot = [socket["watts"] for socket in lab.json("long.json")["sockets"]]
        assert by_stat + by_snapshot == approx(HOT_WATTS * 2, rel=WATTS_TOLERANCE)
