"""`balance` under systemd, beside numad, and a placement that is outgrown. Each L3 has four CPUs, and a node two L3s."""

import json
import subprocess

import pytest
from conftest import EPYCTOP

pytestmark = pytest.mark.full
FREE = {"cache": "0-15", "db": "0-15", "web": "0-15", "pinned": "12-15"}
NAMES = {"container cache", "db.service", "web.service", "pinned.service"}


@pytest.fixture(scope="module")
def lab(boot, tmp_path_factory):
    # Only the guest unpacks it. Installed on the host, it would start to move processes.
    folder = tmp_path_factory.mktemp("packages")
    subprocess.run(["apt-get", "download", "-qq", "numad"], cwd=folder, check=True)
    return boot("balance", *folder.glob("*.deb"), machine="--shape cxl16 --systemd", managers=["podman"], timeout=900)


def cpus(mask):
    ranges = (part.split("-") for part in mask.replace(" ", ",").split(","))
    return {cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1)}


def assert_an_l3_each(masks):
    l3s = [{cpu // 4 for cpu in cpus(masks[name])} for name in ("cache", "db", "web")]
    assert masks["pinned"] == FREE["pinned"] and [len(own) for own in l3s] == [1, 1, 1]
    assert len(set.union(*l3s) - {3}) == 3, masks


def test_a_proposal_changes_nothing_and_neither_does_yes_without_names(lab):
    assert lab.masks_by_name("start") == FREE == lab.masks_by_name("proposed")
    assert "stays: CPUAffinity= places it" in lab.text("proposal.out") and "Shared L3s 4 " in lab.text("proposal.out")
    assert lab.status("unnamed") == 2 and "only for workloads that are named" in lab.text("unnamed.err")


def test_the_printed_command_leaves_no_l3_shared_and_the_memory_local(lab):
    assert lab.status("applied") == 0 and lab.json("applied.out")["after"]["shared_l3s"] == 0
    assert_an_l3_each(lab.masks_by_name("applied"))
    assert max(workload["bytes_to_move"] for workload in lab.json("applied.out")["workloads"]) > 300 << 20
    local = {workload["name"]: workload["local_pct"] for workload in lab.json("applied.json")["workloads"]}
    assert min(local[name] for name in ("container cache", "db.service", "web.service")) >= 95, local


def test_check_has_no_new_finding_and_balance_no_further_move(lab):
    assert set(lab.findings("after")) <= set(lab.findings("before"))
    command = [EPYCTOP, "--replay", lab.folder / "placed.etop", "balance", "--format", "json"]
    for proposal in (lab.json("again.out"), json.loads(subprocess.check_output(command))):
        reasons = {workload["name"]: workload["stays_because"] for workload in proposal["workloads"]}
        assert reasons == dict.fromkeys(NAMES, "it is placed well") | {"pinned.service": "CPUAffinity= places it"}
        assert proposal["command"] is None


def test_one_undo_restores_all(lab):
    assert lab.status("undo") == 0 and lab.masks_by_name("undone") == FREE


def test_numad_binds_to_whole_nodes_and_so_leaves_l3s_shared(lab):
    masks, figures = lab.masks_by_name("numad"), lab.json("numad.out")["before"]
    assert {masks[name] for name in ("cache", "db", "web")} & {"0-7", "8-15"}, lab.text("numad.log")
    assert figures["shared_l3s"] > 0


def test_the_live_view_applies_and_undoes_the_proposal(lab):
    assert_an_l3_each(lab.masks_by_name("live-view"))
    assert lab.masks_by_name("live-view-undone") == FREE


def test_persist_keeps_a_unit_in_place_and_gives_the_managers_command(lab):
    assert [lab.status(name) for name in ("persist", "manager", "persist-undo")] == [0, 0, 0]
    assert "podman update --cpuset-cpus" in lab.text("persist.out")
    assert len(cpus(lab.masks_by_name("persisted")["db"])) == 4 and lab.text("persist-undone.txt").strip() == ""
    unit = next(workload for workload in lab.json("persisted.out")["workloads"] if workload["name"] == "db.service")
    assert "places it" not in (unit["stays_because"] or "")


def cpus_after_the_fix(lab):
    warnings = {rule: it["decision"] for rule, it in lab.findings("outgrown").items() if it["level"] == "warn"}
    assert warnings == {"outgrown-placement": False} and "Cured" in lab.text("widen.out")
    (before,), (after,) = (set(lab.masks(f"{name}.masks")) for name in ("outgrown", "widened"))
    assert cpus(before) < cpus(after)
    return cpus(after)


def test_a_fix_frees_a_workload_that_has_outgrown_a_node(lab):
    assert cpus_after_the_fix(lab) == set(range(16))


def test_a_fix_widens_a_persisted_placement_within_its_node_and_its_cpus(boot):
    lab = boot("outgrown", machine="--shape rome64 --systemd", timeout=900)
    after = cpus_after_the_fix(lab)
    # Five threads get ten cores, which take three L3s.
    assert len(after) in {12, 16} and all(cpu % 2 == 0 for cpu in after) and len({cpu // 32 for cpu in after}) == 1
    assert cpus(lab.text("widened.cpuset").strip()) == after
