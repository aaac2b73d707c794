"""`stat` beside turbostat, and its output under the rules of the programs that read turbostat's."""

import re
from collections import defaultdict
from statistics import median

import pytest
from pytest import approx

pytestmark = pytest.mark.full
IDS = {"Package", "Die", "Node", "Core", "CPU", "APIC", "X2APIC"}
LOADED = {"2", "13"}
STREAMS = {"sosreport": "err", "file": "file"}
IDLE_RUNS = ["rows", "cores", "packages"]
LOADED_RUNS = ["telegraf", "perfspect", "mmtests", "sosreport", "summary", "cpus", "hide", "joules", "file"]


@pytest.fixture(scope="module")
def lab(boot):
    return boot("stat")


def table(lab, run, who):
    """The header, and each later line's cells by heading. IPC is left out, as turbostat has none in the lab."""
    text = lab.text(f"{run}-{who}.{STREAMS.get(run, 'out')}")
    header, *rows = (line.split("\t") for line in text.splitlines() if "\t" in line)
    cells = [{name: cell for name, cell in zip(header, row, strict=False) if name != "IPC"} for row in rows]
    return [name for name in header if name != "IPC"], cells


def shape(cell):
    return re.sub(r"\d", "9", re.sub(r"^ *\d+", "", cell))


@pytest.mark.parametrize("run", IDLE_RUNS + LOADED_RUNS)
def test_headers_rows_order_and_formats_are_the_same(lab, run):
    (our_header, ours), (their_header, theirs) = table(lab, run, "ours"), table(lab, run, "theirs")
    assert our_header == their_header
    assert lab.status(f"{run}-ours") == lab.status(f"{run}-theirs") == 0

    def outline(rows):
        return [{name: cell if name in IDS else shape(cell) for name, cell in row.items()} for row in rows]

    assert outline(ours) == outline(theirs)


def test_values_agree(lab):
    """The emulator can stop a CPU for 0.1 s between turbostat's clock and its counter, which spoils a few cells."""
    ratios = defaultdict(list)
    for run in LOADED_RUNS:
        for ours, theirs in zip(table(lab, run, "ours")[1], table(lab, run, "theirs")[1], strict=True):
            if ours["Busy%"] == "Busy%":
                continue
            names = ["CorWatt", "PkgWatt", "Cor_J", "Pkg_J", "TSC_MHz"]
            if ours.get("CPU", "-") in LOADED | {"-"}:
                names += ["Avg_MHz", "Busy%", "Bzy_MHz"]
            else:
                names += ["C2%"]
            for name in set(names) & set(ours):
                ratios[run, name].append(float(ours[name]) / float(theirs[name]))
    for (run, name), own in ratios.items():
        # The two start and end at different moments, and each sees the other at work.
        is_of_the_span = name in ("Cor_J", "Pkg_J") or run == "summary"
        assert median(own) == approx(1, abs=0.35 if is_of_the_span else 0.1), (run, name)
    for name in ("Avg_MHz", "Busy%", "Bzy_MHz", "TSC_MHz", "C2%", "CorWatt", "PkgWatt"):
        assert median(ratio for run in LOADED_RUNS for ratio in ratios[run, name]) == approx(1, abs=0.02), name


def test_counts_agree(lab):
    """A loaded CPU takes a timer interrupt with every tick, and never sleeps."""
    ours, theirs = (next(row for row in table(lab, "mmtests", who)[1] if row["CPU"] == "13") for who in ("ours", "theirs"))
    assert int(ours["IRQ"]) == approx(int(theirs["IRQ"]), rel=0.35)
    assert ours["C2"] == theirs["C2"] == "0"


def test_the_list_is_the_same(lab):
    assert lab.text("list-ours.out").replace("IPC,", "") == lab.text("list-theirs.out")


def test_ccd_and_ccx_show_when_named(lab):
    assert lab.text("named.out").splitlines()[::5] == ["CCD\tCCX\tCPU", "0\t0\t3", "2\t2\t8", "3\t3\t13"]


def test_the_header_outlasts_a_cpu_and_stderr_stays_silent(lab):
    lines = lab.text("hotplug.out").splitlines()
    tables = lab.text("hotplug.out").split(lines[0] + "\n")[1:]
    assert [len(tables), tables[0].count("\n"), tables[-1].count("\n"), lab.text("hotplug.err")] == [4, 17, 16, ""]


def test_a_cpu_that_comes_online_has_figures_in_its_first_row(lab):
    rows = [row.split("\t") for row in lab.text("returned.out").splitlines()]
    own = [row for row in rows if row[rows[0].index("CPU")] == "5"]
    assert own and "nan" not in lab.text("returned.out") + lab.text("hotplug.out")


def test_telegraf(lab):
    header, *lines = lab.text("telegraf-ours.out").splitlines()
    assert lab.text("telegraf-ours.err") == "" and lines.count(header) == 1
    for cells in (line.split() for line in lines if line != header):
        assert len(cells) <= len(header.split())
        fields = {name: float(cell) for name, cell in zip(header.split(), cells, strict=False) if name not in IDS}
        assert fields["Time_Of_Day_Seconds"] > 1e9 and fields["IPC"] == approx(1.5, abs=0.02)


def test_perfspect(lab):
    rows = [line.split() for line in lab.text("perfspect-ours.out").splitlines()]
    headers = [row for row in rows if row[0] in ("Package", "Die", "Node", "Core", "CPU")]
    assert len(headers) == 2 and all(len(row) <= len(headers[0]) for row in rows)
    named = [dict(zip(headers[0], row, strict=False)) for row in rows]
    summary = next(row for row in named if row["Package"] == row["Core"] == row["CPU"] == "-")
    assert (float(summary["PkgWatt"]), float(summary["IPC"])) == approx((250, 1.5), rel=0.02)
    assert 2000 <= int(summary["Bzy_MHz"]) <= 2150
    sockets = [next(row for row in named if (row["Package"], row["Core"]) == (socket, "0")) for socket in "01"]
    assert [float(row["PkgWatt"]) for row in sockets] == approx([100, 150], rel=0.02)


def test_a_sweep_that_is_held_up_halfway_gives_the_true_clock(lab):
    rows = [line.split("\t")[1:] for line in lab.text("held-up.txt").splitlines() if line.startswith("2\t")]
    assert [int(busy) for _, busy in rows] == approx([2020] * 2, rel=0.1)


def test_mmtests(lab):
    lines = lab.text("mmtests-ours.out").splitlines()
    header = next(line for line in lines if re.search(r"Core\s+CPU|CPU\s+Avg_MHz", line)).split()
    (summary,) = (dict(zip(header, line.split(), strict=True)) for line in lines if line.startswith("-"))
    assert (float(summary["CorWatt"]), float(summary["PkgWatt"])) == approx((16, 250), rel=0.03)
    assert float(summary["Busy%"]) >= 12 and int(summary["Avg_MHz"]) >= 250


def test_sosreport(lab):
    ours, theirs = (lab.text(f"sosreport-{who}.err") for who in ("ours", "theirs"))
    assert re.findall(r"^cpu \d+ pkg.*", ours, re.MULTILINE) == re.findall(r"^cpu \d+ pkg.*", theirs, re.MULTILINE) != []
    assert re.search(r"^\d+\.\d{6} sec\nusec\t", ours, re.MULTILINE) and lab.text("sosreport-ours.out") == ""
