"""Boots the lab for a scenario, and hands the tests the files that it left."""

import fcntl
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import jsonschema
import pytest

HERE = Path(__file__).resolve().parent
EPYCTOP = os.environ.get("EPYCTOP", HERE.parents[1] / "target/release/epyctop")
# The first of these fields that a document has tells its kind.
KINDS = {
    "bandwidth": "bench",
    "peak_source": "balance",
    "host": "snapshot",
    "findings": "check",
    "causes": "why",
    "workloads": "why-list",
    "writes": "tune",
    "best": "trial",
    "same_machine": "diff",
    "dry_run": "pin",
    "changes": "undo-list",
    "schema": "undo",
}
# What each `with-*` script needs on the host.
MANAGER_PACKAGES = {
    "podman": ["podman", "crun", "dbus"],
    "docker": ["docker.io", "dbus"],
    "slurm": ["slurmctld", "slurmd", "slurm-client", "munge", "dbus"],
}


def pytest_configure(config):
    config.addinivalue_line("markers", "full: left out of the short set")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests of one boot must run in one process."""
    for item in items:
        parameters = item.callspec.indices if hasattr(item, "callspec") else {}
        is_own_boot = "lab" not in item.fixturenames
        name = item.name if is_own_boot else item.callspec.params["lab"] if "lab" in parameters else ""
        item.add_marker(pytest.mark.xdist_group(re.sub(r"\W+", "-", f"{item.path.stem} {name}")))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """The lab installs all that it needs, so nothing here has a reason to be skipped."""
    report = yield
    if report.skipped:
        report.outcome = "failed"
    return report


class Results:
    def __init__(self, folder):
        self.folder = folder

    def text(self, name):
        return (self.folder / name).read_text()

    def json(self, name):
        """Whatever epyctop printed in the lab must fit its published schema."""
        document = json.loads(self.text(name))
        kind = next(kind for field, kind in KINDS.items() if field in document)
        jsonschema.validate(document, json.loads((HERE.parents[1] / f"docs/schemas/{kind}.json").read_text()))
        return document

    def status(self, name):
        return int(self.text(f"{name}.status"))

    def asked_process(self, name):
        """The process of --pid in a snapshot."""
        return next(process for process in self.json(name)["processes"] if "threads" in process)

    def findings(self, name):
        """Those of `check`, by rule."""
        return {finding["id"]: finding for finding in self.json(f"{name}.out")["findings"]}

    def numastat(self, name):
        """MiB on each node, by row."""
        rows = (line.split() for line in self.text(name).splitlines())
        kinds = ("Huge", "Heap", "Stack", "Private", "Total")
        return {row[0]: [float(mib) for mib in row[1:]] for row in rows if row and row[0] in kinds}

    def replay(self, name, *arguments):
        """On the host."""
        command = [EPYCTOP, "--replay", self.folder / name, "--snapshot", *arguments]
        return subprocess.run(command, env={"LANG": "C.UTF-8"}, capture_output=True, text=True, check=True)

    def masks(self, name):
        """Each thread's mask, in the order of their tids."""
        rows = (line.split() for line in self.text(name).splitlines())
        return [mask for _, mask in sorted(rows, key=lambda row: int(row[0]))]

    def masks_by_name(self, name):
        """The one mask that all threads of each named workload have."""
        rows = [line.split() for line in self.text(f"{name}.masks").splitlines()]
        assert len(dict(rows)) == len(rows), rows
        return dict(rows)


@pytest.fixture(scope="session")
def install():
    """Installs Debian's packages on the host, whose files the guest sees."""

    def run(*packages):
        # apt does not wait for the lock of its lists, and the tests run in two processes.
        with open(__file__) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if subprocess.run(["dpkg", "-s", *packages], capture_output=True, check=False).returncode:
                subprocess.run(["apt-get", "update", "-qq"], check=True)
                command = ["apt-get", "install", "-y", "-qq", "--no-install-recommends", *packages]
                subprocess.run(command, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"}, check=True)

    return run


@pytest.fixture(scope="session")
def boot(tmp_path_factory, install):
    install("jq")
    # Under /tmp itself and readable by all, so that an ordinary user in the guest can run the programs too.
    programs = Path(subprocess.check_output(["mktemp", "-d", "/tmp/epyctop-lab.XXXXXX"], text=True).strip())
    programs.chmod(0o755)
    shutil.copy(EPYCTOP, programs / "epyctop")
    for name in ("workload", "openmp"):
        subprocess.run(["cc", "-O1", "-Wall", "-fopenmp", "-o", programs / name, HERE / f"{name}.c"], check=True)

    def run(scenario, *arguments, machine="", managers=(), timeout=420):
        for manager in managers:
            install(*MANAGER_PACKAGES[manager])
        out = tmp_path_factory.mktemp(scenario)
        command = [HERE / "epyc-vm", *machine.split(), "--timeout", str(timeout), "--out", out]
        command += ["--", *(HERE / f"with-{manager}" for manager in managers), "bash", HERE / "scenarios" / f"{scenario}.sh", *arguments]
        environment = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}
        guest = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        (out / "console.txt").write_text(guest.stdout + guest.stderr)
        assert guest.returncode == 0, guest.stdout + guest.stderr
        return Results(out)

    yield run
    shutil.rmtree(programs)
