"""Devices and DIMMs, against lspci and dmidecode in the same guest."""

import json
import re

import pytest


@pytest.fixture(scope="module", params=["6.12", pytest.param("5.10", marks=pytest.mark.full)])
def lab(boot, request):
    return boot("devices", machine=f"--devices --kernel {request.param}")


def by_lspci(text):
    def find(pattern, section, convert):
        match = re.search(pattern, section)
        return match and convert(match[1])

    return {
        section.split()[0]: {
            "driver": find(r"Kernel driver in use: (\S+)", section, str),
            "node": find(r"NUMA node: (\d+)", section, int),
            "link_gts": find(r"LnkSta:\s+Speed ([\d.]+)GT/s", section, float),
            "link_width": find(r"LnkSta:.*Width x(\d+)", section, int),
            "max_link_gts": find(r"LnkCap:.*Speed ([\d.]+)GT/s", section, float),
            "max_link_width": find(r"LnkCap:.*Width x(\d+)", section, int),
        }
        for section in text.strip().split("\n\n")
        if re.match(r"\S+ [^[]+ \[0[123]\w\w\]", section)
    }


def test_the_devices_are_lspcis(lab):
    theirs = by_lspci(lab.text("lspci.txt"))
    devices = lab.json("snapshot.json")["devices"]
    fields = next(iter(theirs.values()))
    assert {device["address"]: {field: device[field] for field in fields} for device in devices} == theirs
    named = {device["names"][0]: device for device in devices if device["names"]}
    assert {name: device["kind"] for name, device in named.items()} == {"vda": "storage", "nvme0": "nvme", "eth0": "nic"}
    assert f"{named['eth0']['model']} [8086:10d3]" in lab.text("lspci.txt")
    assert (named["eth0"]["cpus"], named["nvme0"]["cpus"]) == ([8, 9, 10, 11], [0, 1, 2, 3])
    assert "nvme0n1" in named["nvme0"]["names"]
    assert lab.text("cpus.txt") == "eth0 8-11\nnvme0 0-3\nnvme0n1 0-3\nvda 12-15\n"


def test_a_user_sees_the_devices_but_no_dimms(lab):
    user = lab.json("user.json")
    assert (user["devices"], user["dimms"]) == (lab.json("snapshot.json")["devices"], None)


def test_the_dimms_and_the_bios_are_dmidecodes(lab):
    snapshot = lab.json("snapshot.json")
    theirs = re.findall(r"\tSize: (\d+) GB.*?\tLocator: ([^\n]+)", lab.text("dmidecode.txt"), re.DOTALL)
    assert theirs and [(str(dimm["bytes"] >> 30), dimm["locator"]) for dimm in snapshot["dimms"]] == theirs
    assert lab.text("bios.txt").strip() in snapshot["host"]["bios"]
    assert snapshot["host"]["boot_options"] == ["mitigations=off", "tsc=reliable", "nowatchdog"]
    assert snapshot["host"]["march"] == "znver3" and "spectre_v2" in snapshot["host"]["mitigations_off"]


def test_a_recording_holds_them(lab):
    replayed, live = json.loads(lab.replay("devices.etop", "--format", "json").stdout), lab.json("snapshot.json")
    assert [replayed[field] for field in ("devices", "dimms")] == [live[field] for field in ("devices", "dimms")]


def test_a_suspended_device_stays_asleep(lab):
    card = next(device for device in lab.json("suspended.json")["devices"] if device["kind"] == "nic")
    assert (card["suspended"], card["link_gts"]) == (True, None)
    before, after = lab.text("awake.txt").split()
    assert before == after
    # Only later kernels wake a device for these files, so the opens themselves are checked too.
    opened = re.findall(r"devices/([0-9a-f:.]+)/(?:config|current_link_|max_link_)", lab.text("opened.txt"))
    assert opened and card["address"] not in opened
