"""The recipes of docs/place-a-service.md, as they are written."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.full
PAGE = (Path(__file__).resolve().parents[2] / "docs/place-a-service.md").read_text()
# test_manual.py runs the `sh` blocks.
COMMANDS = "".join(re.findall(r"```text\n(.*?)```", PAGE, re.DOTALL)).splitlines()


def test_every_recipe_works(boot, tmp_path):
    (tmp_path / "commands.txt").write_text("\n".join(COMMANDS) + "\n")
    lab = boot("recipes", tmp_path / "commands.txt", machine="--systemd", managers=["slurm", "podman"], timeout=1800)
    for number, command in enumerate(COMMANDS):
        assert lab.status(str(number)) == 0, command + lab.text(f"{number}.err")
    launchers = [number for number, command in enumerate(COMMANDS) if command.startswith(("mpirun", "srun"))]
    assert len(launchers) == 2
    for number in launchers:
        assert sorted(lab.text(f"{number}.out").splitlines()) == ["0-3 2", "12-15 2", "4-7 2", "8-11 2"]
    assert (lab.masks("unit.masks"), lab.masks("container.masks")) == (["4-7"], ["12-15"])
    assert sorted(lab.masks("job.masks")) == ["0-3", "4-7"]
