"""Skipped and reserved CPUs, the fallback for IRPERF, and the service unit under systemd."""

import re

import pytest
from known import IPC, IPC_TOLERANCE, SOCKET_WATTS, WATTS_TOLERANCE
from pytest import approx

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def lab(boot):
    return boot("undisturbed", machine="--uncore --systemd --quirk irperf-off")


def test_the_instructions_event_stands_in_for_irperf(lab):
    document = lab.json("event.json")
    assert document["cpus"][2]["ipc"] == approx(IPC, rel=IPC_TOLERANCE)
    assert "the instructions event is used" in document["sources"]["ipc"]["reason"]


def test_skipped_cpus_get_no_interrupt(lab):
    def called_on_skipped_cpus(name):
        calls = re.findall(r"csd_queue_cpu: cpu=(\d+) .*func=(\w+)", lab.text(f"{name}-calls.txt"))
        # The kernel wakes its own workers wherever it likes.
        return {function for cpu, function in calls if 8 <= int(cpu) <= 11} - {"sched_ttwu_pending"}

    assert called_on_skipped_cpus("8-11") == set()
    assert {"__perf_event_read", "fetch_preference"} <= called_on_skipped_cpus("none")
    assert set(lab.masks("own-masks.txt")) == {"0-7,12-15"}


def test_a_socket_that_perf_would_read_on_a_skipped_cpu_is_read_by_msr(lab):
    document = lab.json("8-11.json")
    assert (document["sources"]["power"]["used"], lab.json("none.json")["sources"]["power"]["used"]) == ("msr", "perf")
    assert [socket["watts"] for socket in document["sockets"]] == approx(SOCKET_WATTS, rel=WATTS_TOLERANCE)


def test_a_remedy_avoids_an_isolated_partition(lab):
    assert lab.findings("partition")["remote-memory"]["remedy"].endswith(" 12-13")


def test_the_unit_serves_and_can_read_another_users_pagemap(lab):
    assert lab.status("unit") == 0, lab.text("unit.err")
    assert "epyctop_cpu_cycles_total" in lab.text("unit.metrics")
