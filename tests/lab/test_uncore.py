"""Traffic, fills and limits against the values in README.md."""

import json
import re
from pathlib import Path
from urllib.parse import quote

import pytest
from conftest import Results
from known import MULTIPLEXED_TOLERANCE, TRAFFIC_TOLERANCE

DASHBOARD = Path(__file__).resolve().parents[2] / "assets/dashboard.json"


def assert_near(part, field, known):
    tolerance = MULTIPLEXED_TOLERANCE if field in part["estimated"] else TRAFFIC_TOLERANCE
    assert part[field] == pytest.approx(known, rel=tolerance), field


def assert_known(snapshot, zen, has_hsmp=True, scale=1, has_competitor=False):
    for number, socket in enumerate(snapshot["sockets"]):
        reads, writes = (40 + 20 * number) * 1e9 * scale, (10 + 5 * number) * 1e9 * scale
        assert_near(socket, "dram_bytes_per_s", reads + writes)
        if zen == 6:
            assert socket["xgmi_bytes_per_s"] is None
        else:
            assert_near(socket, "xgmi_bytes_per_s", 8e9 * scale)
        if zen == 3:
            assert socket["dram_read_bytes_per_s"] is None
        else:
            assert_near(socket, "dram_read_bytes_per_s", reads)
            assert_near(socket, "dram_write_bytes_per_s", writes)
        limits = [socket[field] for field in ("dram_peak_bytes_per_s", "power_limit_watts", "mhz_limit", "fclk_mhz", "mclk_mhz")]
        assert limits == ([204e9 if zen == 3 else 460e9, 400, [3700, 2500][number], 1800, 2400] if has_hsmp else [None] * 5)
        assert socket["limited_by"] == ([["part maximum"], ["PPT"]][number] if has_hsmp and zen > 3 else None)
    for number, ccx in enumerate(snapshot["ccxs"]):
        assert_near(ccx, "l3_miss_pct", 10 + 5 * number)
        assert_near(ccx, "l3_misses_per_s", 1e6 * (10 + 5 * number) * scale)
        assert_near(ccx, "l3_miss_ns", (300 + 30 * number) / ccx["bzy_mhz"] * 1000 if zen == 3 else 100 + 10 * number)
    assert_near(snapshot["cpus"][2], "remote_fill_pct", 25)
    assert_near(snapshot["cpus"][10], "remote_fill_pct", 75)
    process = next(process for process in snapshot["processes"] if "threads" in process)
    if has_competitor and process["remote_fill_pct"] is None:
        # perf gives the events of a CPU precedence over those of a thread.
        assert "other users of perf" in snapshot["sources"]["fills"]["reason"]
    else:
        assert_near(process, "remote_fill_pct", 75)
    assert all("dram_bytes_per_s" not in node for node in snapshot["nodes"])


@pytest.mark.full
@pytest.mark.parametrize(
    ("zen", "flags"),
    [(3, "--no-hsmp"), (3, "--traffic 250"), (4, "--traffic 40"), (4, "--no-umc --no-hsmp"), (5, "--no-umc"), (5, "--no-hsmp"), (6, "")],
)
def test_each_generation_and_source_gives_the_known_values(boot, zen, flags):
    snapshot = boot("uncore", machine=f"--uncore --zen {zen} {flags}").json("plain.json")
    has_hsmp, scale = "--no-hsmp" not in flags, int(flags.split()[1]) / 100 if "--traffic" in flags else 1
    assert_known(snapshot, zen, has_hsmp, scale)
    has_umc = zen > 3 and "--no-umc" not in flags
    assert snapshot["sources"]["dram"]["used"] == ("amd_umc" if has_umc else "amd_df")
    assert ("dram_bytes_per_s" in snapshot["machine"]["estimated"]) != has_umc
    assert has_hsmp or "modprobe amd_hsmp" in snapshot["sources"]["limits"]["remedy"]
    rules = {finding["id"] for finding in snapshot["findings"]}
    assert "remote-traffic" in rules and ("power-limited" in rules) == (has_hsmp and zen > 3)
    assert ("bandwidth-saturated" in rules) == (scale > 2)


@pytest.fixture(
    scope="module",
    params=[pytest.param("3", marks=pytest.mark.full), pytest.param("4 --no-umc", marks=pytest.mark.full), "5"],
)
def lab(boot, request):
    results = boot("uncore", "all", machine=f"--uncore --zen {request.param}")
    results.zen = int(request.param[0])
    return results


@pytest.mark.parametrize("name", ["plain", "few-descriptors", "beside-perf"])
def test_the_figures_hold(lab, name):
    assert_known(lab.json(f"{name}.json"), lab.zen, has_competitor=name == "beside-perf")


def test_the_figures_go_on_after_their_reader_goes_offline(lab):
    snapshot = json.loads(lab.replay("hotplug.etop", "--format", "json", "-n", "2").stdout)
    assert not snapshot["cpus"][8]["online"]
    assert_known(snapshot, lab.zen)


def test_counters_that_others_hold_are_absent_with_the_reason(lab):
    snapshot = lab.json("beside-pinned-perf.json")
    assert snapshot["machine"]["l3_miss_pct"] is None and snapshot["machine"]["xgmi_bytes_per_s"] is None
    assert all("other users of perf" in snapshot["sources"][source]["reason"] for source in ("l3", "dram"))


def test_hsmp_stands_in_for_an_ordinary_user(lab):
    snapshot = lab.json("nobody.json")
    assert (snapshot["sources"]["dram"]["used"], snapshot["sources"]["l3"]["remedy"]) == ("hsmp", "run as root")
    assert snapshot["machine"]["dram_bytes_per_s"] == pytest.approx(125e9) and "dram_bytes_per_s" in snapshot["machine"]["estimated"]


def test_busy_firmware_gives_no_limit_and_no_advice_on_the_bios(lab: Results) -> None:
    snapshot = lab.json("busy.json")
    assert [socket["power_limit_watts"] for socket in snapshot["sockets"]] == [None, None]
    assert "firmware is busy" in snapshot["sources"]["limits"]["reason"] and snapshot["sources"]["limits"]["remedy"] is None


def test_the_live_view_opens_the_counters_only_while_it_shows_them(lab):
    load, traffic, again = (int(lab.text(f"open-{name}.txt")) for name in ("on-load", "on-traffic", "again"))
    assert load == again < traffic


@pytest.mark.full
def test_the_zen_3_encodings_are_perfs(boot):
    lab = boot("encodings", machine="--uncore --zen 3")

    def opened(name):
        pairs = re.findall(r"\{type=(\w+),.*?config=(\w+)", lab.text(f"{name}.strace"))
        return {(int(pmu, 0), int(config, 0)) for pmu, config in pairs}

    of_perf = {(int(pmu), int(config, 0)) for pmu, config in re.findall(r"type +(\d+)\n.*\n +config +(\w+)", lab.text("perf.txt"))}
    assert len(of_perf) == 18 and opened("all") - opened("basic") == of_perf
    assert not {pmu for pmu, _ in opened("basic")} & {pmu for pmu, _ in of_perf}


@pytest.mark.full
def test_each_query_of_the_dashboard_returns_data(boot, tmp_path):
    queries = [target["expr"] for panel in json.loads(DASHBOARD.read_text())["panels"] for target in panel["targets"]]
    lines = [quote(query.replace("$instance", ".*").replace("$__rate_interval", "1m")) for query in queries]
    (tmp_path / "queries").write_text("\n".join(lines) + "\n")
    answers = boot("dashboard", tmp_path / "queries", machine="--uncore --zen 4").text("answers.txt").splitlines()
    for query, answer in zip(queries, answers, strict=True):
        assert any(series["value"][1] != "NaN" for series in json.loads(answer)["data"]["result"]), query
