"""numad, ksmtuned, and a process that holds /dev/cpu_dma_latency."""

import subprocess

import pytest

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def lab(boot, tmp_path_factory):
    # Only the guest unpacks them. Installed on the host, they would start to tune it.
    folder = tmp_path_factory.mktemp("packages")
    subprocess.run(["apt-get", "download", "-qq", "numad", "ksmtuned"], cwd=folder, check=True)
    return boot("writers", *folder.glob("*.deb"), machine="--systemd", timeout=1200)


def test_a_latency_limit_is_shown_with_its_holder(lab):
    said = f"bars C2 on all CPUs with a limit of 70 µs, held by workload {lab.text('holder.pid').strip()}"
    assert lab.json("free.out")["warnings"] == []
    assert said in " ".join(lab.text("held.out").split()) and said in lab.json("held-change.out")["warnings"][0]
    assert said in lab.findings("held-check")["idle-polling"]["message"]
    assert lab.status("held-remedy") == 0 and "workload /tmp/ready" in lab.text("held-remedy.out")
    assert "held by workload" not in " ".join(lab.text("redacted.txt").split())


def test_numad_takes_the_printed_exclusion(lab):
    assert lab.status("numad") == 0 and f"Adding PID {lab.text('numad.pid').strip()} to exclusion" in lab.text("numad.log")


def test_ksmtuned_is_named_and_stopped_before_the_pages_are_unmerged(lab):
    assert "ksmtuned" in lab.json("ksm-change.out")["warnings"][0]
    assert lab.status("ksm-remedy") == 0 and lab.text("ksm.after").split() == ["inactive", "2"]
