"""The manual's examples for a live host, as they are written, and the systemd unit that the packages hold."""

import re
from pathlib import Path

import pytest

PAGES = sorted((Path(__file__).resolve().parents[2] / "docs").rglob("*.md"))
BLOCKS = [block for page in PAGES for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)]
COMMANDS = "".join(BLOCKS).splitlines()


@pytest.fixture(scope="module")
def lab(boot, tmp_path_factory):
    commands = tmp_path_factory.mktemp("commands") / "commands.txt"
    commands.write_text("".join(BLOCKS))
    return boot("manual", commands)


@pytest.mark.parametrize("number", range(len(COMMANDS)))
def test_an_example_works(lab, number):
    command = COMMANDS[number]
    # check may have something to report, and serve is ended by timeout.
    expected = {"check": (0, 1), "serve": (124,)}.get(command.split()[1], (0,))
    assert lab.status(str(number)) in expected, command + lab.text(f"{number}.err")


def test_the_walk_through_moves_the_threads_and_then_the_pages(lab):
    def output(command):
        return lab.text(f"{[line.split('#')[0].strip() for line in COMMANDS].index(command)}.out")

    assert "3 threads on CPU 4-7" in output("epyctop pin 4121 node:1")
    assert "3 threads on CPU 0-3" in output("epyctop undo 4121")
    assert re.search(r"moved 2\d\S* MiB to node 0", output("epyctop pin 4121 --migrate"))


def test_the_unit_serves_perf_and_msr_figures_from_its_sandbox(lab):
    page = lab.text("unit.metrics")
    assert 'clock="perf"' in page and "\nepyctop_core_energy_joules_total{" in page
    assert "Seccomp:\t2" in lab.text("unit.status.txt")
