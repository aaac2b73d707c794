"""The commands that epyctop prints for each manager, run as printed against the real program."""

import re

import pytest

full = pytest.mark.full
PINNED = {"cpus": "4-7"}
BOUND = {"cpus": "4-7", "nodes": "1"}
FREED = {"quota": ""}


def seen(lab, name):
    """What the kernel gave the workload."""
    return dict(line.split("=") for line in lab.text(name).splitlines())


def has(state, wanted):
    """None stands for a raised quota. Each starts at half a CPU or less, and one busy thread gets at least one."""
    return float(state["quota"]) >= 1 if wanted is None else wanted.items() <= state.items()


def assert_followed(lab, case, wanted, command):
    """The printed command has `command` in it and works, and the advice holds after a restart."""
    story = case + "\n" + lab.text(f"{case}.advice") + lab.text(f"{case}.command")
    assert not has(seen(lab, f"{case}.before"), wanted), story
    if command:
        assert command in lab.text(f"{case}.command"), story
        assert lab.status(case) == 0, story + lab.text(f"{case}.err")
        assert has(seen(lab, f"{case}.now"), wanted), story
    else:
        assert not lab.text(f"{case}.command"), story
    assert has(seen(lab, f"{case}.restarted"), wanted), story


@pytest.mark.parametrize("extent", ["short", pytest.param("all", marks=full)])
def test_podman(boot, extent):
    lab = boot("manager-podman", extent, machine="--systemd", managers=["podman"], timeout=1800)
    cases = {"bound": BOUND, "cpus": None}
    if extent == "all":
        cases |= {"period": None, "plain": PINNED, "service": PINNED, "service-quota": None}
        assert seen(lab, "forgotten")["cpus"] == "0-15" and "Podman 4.3" in lab.text("plain.advice")
        assert "web.service" in lab.text("service.advice")
    for case, wanted in cases.items():
        assert_followed(lab, case, wanted, "podman update")


@full
def test_docker(boot):
    lab = boot("manager-docker", machine="--systemd", managers=["docker"], timeout=2400)
    for case, wanted in {"plain": PINNED, "bound": BOUND, "removed": PINNED, "cpus": None, "quota": None, "period": None}.items():
        assert_followed(lab, case, wanted, "docker update")


@full
def test_lxc(boot, install):
    install("lxc")
    lab = boot("manager-lxc", machine="--systemd", timeout=1800)
    for case, wanted in {"plain": PINNED, "bound": BOUND, "quota": None}.items():
        assert_followed(lab, case, wanted, "lxc-cgroup")


SET_PROPERTY, USER_PROPERTY = "systemctl set-property", "systemctl --user set-property"
# For each boot of a scenario: its cases, each with the wanted state and a part of the printed command.
NSPAWN = {
    "service": [("service", PINNED, "--persist"), ("affinity", PINNED, None), ("service-quota", None, SET_PROPERTY)],
    "shell": [("scope", PINNED, "--persist"), ("scope-affinity", PINNED, None), ("scope-quota", None, SET_PROPERTY)],
}
SYSTEMD = {
    "system": [("plain", PINNED, "--persist"), ("bound", BOUND, "--persist"), ("quota", None, SET_PROPERTY), ("transient", PINNED, None)],
    "user": [("user", PINNED, None), ("user-quota", None, USER_PROPERTY), ("delegated", PINNED, USER_PROPERTY), ("delegated-bound", PINNED, None)],
    "rootless": [("rootless-quota", None, "podman update"), ("rootless", PINNED, "podman update")],
}
LIBVIRT = {
    "pins": [(case, PINNED, "virsh vcpupin") for case in ("plain", "pinned")],
    "threads": [(case, FREED, "virsh schedinfo") for case in ("quota", "iothread_quota", "emulator_quota")],
    "whole": [("transient", PINNED, "virsh vcpupin"), ("global_quota", FREED, "virsh schedinfo")],
}


@full
@pytest.mark.parametrize("part", NSPAWN)
def test_nspawn(boot, install, part):
    install("systemd-container", "dbus")
    lab = boot("manager-nspawn", part, machine="--systemd", timeout=1800)
    for case in NSPAWN[part]:
        assert_followed(lab, *case)


@full
@pytest.mark.parametrize("part", SYSTEMD)
def test_systemd(boot, install, part):
    install("dbus", "dbus-user-session", "uidmap")
    lab = boot("manager-systemd", part, machine="--systemd", managers=["podman"] if part == "rootless" else [], timeout=1800)
    for case in SYSTEMD[part]:
        assert_followed(lab, *case)


@full
@pytest.mark.parametrize("part", LIBVIRT)
def test_libvirt(boot, install, part):
    install("systemd-container", "dbus", "libvirt-clients")
    lab = boot("manager-libvirt", part, machine="--systemd", timeout=1800)
    for case in LIBVIRT[part]:
        assert_followed(lab, *case)


@full
def test_slurm(boot):
    lab = boot("manager-slurm", managers=["slurm"], timeout=1800)
    l3s = ["0-3", "4-7", "8-11", "12-15"]
    for case, masks in {"direct": l3s[:2], "allocated": l3s[2:], "uneven": l3s[1:], "part": l3s[:2], "cured": l3s}.items():
        assert lab.status(case) == 0 and lab.masks(f"{case}.out") == masks, case + lab.text(f"{case}.err")
    assert re.search(r"\nNow +0-1\b", lab.text("preview.out")), "slurmstepd, which may use all CPUs, is no part of the job"
    assert lab.masks("shared.out") == ["0-3"] * 4 and not lab.text("cured.err")
