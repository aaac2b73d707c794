"""pandas reads the CSV. This needs no guest."""

import io
import json
import subprocess

import pandas
import pytest
from conftest import EPYCTOP, HERE

RECORDING = HERE.parents[1] / "fixtures/2x9755-bandwidth-modelled.etop"


def test_the_types_are_right_and_the_means_are_the_snapshots():
    csv = subprocess.check_output([EPYCTOP, "export", RECORDING])
    rows = pandas.read_csv(io.BytesIO(csv), parse_dates=["time"])
    ccds = json.loads(subprocess.check_output([EPYCTOP, "--replay", RECORDING, "-n", "all", "--format", "json"]))["ccds"]
    assert len(rows) == 60 * 32 and str(rows["time"].dt.tz) == "UTC"
    assert set(map(str, rows.drop(columns=["time", "part", "estimated"]).dtypes)) == {"float64"}
    for ccd in ccds:
        own = rows[rows["part"] == f"ccd:{ccd['ccd']}"]
        for name in ("busy_pct", "avg_mhz", "watts", "l3_misses_per_s"):
            assert own[name].mean() == pytest.approx(ccd[name], rel=1e-6, abs=0.002), name
        assert (own["bzy_mhz"] * own["busy_pct"]).sum() / own["busy_pct"].sum() == pytest.approx(ccd["bzy_mhz"], abs=0.1)
