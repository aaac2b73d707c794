"""`pin --exclusive`: a partition below a slice on Linux 6.12, and the recipe with a slice of its own before that."""

import pytest

pytestmark = pytest.mark.full
FREE = {"db": "0-15", "own": "2-3", "free": "0-15", "later": "0-15"}
EXCLUSIVE = {"db": "12-15", "own": "2-3", "free": "0-11", "later": "0-11"}


@pytest.fixture(scope="module", params=["6.12", "6.1"])
def lab(boot, request):
    lab = boot("exclusive", machine=f"--systemd --kernel {request.param}", timeout=1200)
    lab.has_remote_partitions = request.param == "6.12"
    return lab


def test_an_old_kernel_refuses_and_its_recipe_works(lab):
    if lab.has_remote_partitions:
        warnings = {warning["id"]: warning["message"] for warning in lab.json("pin.out")["warnings"]}
        assert lab.status("pin") == 0 and "ksoftirqd" in warnings["kernel-work"] and "--persist" in warnings["partition-ends"]
    else:
        assert (lab.status("dry"), lab.status("pin"), lab.status("recipe")) == (2, 2, 0), lab.text("recipe.err")
        assert lab.masks_by_name("refused") == lab.masks_by_name("start")


def test_others_and_a_later_service_lose_the_cpus_and_keep_their_own_pins(lab):
    assert lab.masks_by_name("pinned") == EXCLUSIVE and lab.status("intruder") != 0
    assert "Nothing was changed" in lab.text("repeated.out")


def test_an_undo_gives_the_cpus_back(lab):
    assert lab.status("undo") == 0 and lab.masks_by_name("undone") == FREE
    assert (lab.text("undone.cgroups").split(), lab.text("undone.files")) == (["0-15"], "")


def test_the_last_core_and_the_cpus_of_others_are_refused(lab):
    reasons = {
        "last-core": "the host's last core",
        "given": "own.service has CPUAffinity=2-3",
        "stopped": "stopped.service has CPUAffinity=9",
        "mask": "is pinned to CPU 5",
    }
    for name, reason in reasons.items():
        assert lab.status(name) == 2 and reason in lab.text(f"{name}.err")


@pytest.mark.parametrize("lab", ["6.12"], indirect=True)
def test_a_restart_ends_it_unless_it_was_persisted(lab):
    assert lab.status("second-undo") == 0 and lab.masks_by_name("second-undone") == EXCLUSIVE
    assert lab.masks_by_name("restarted")["later"] == "0-15" and "not in force" in lab.text("restarted.list")
    assert lab.masks_by_name("persisted") == EXCLUSIVE
    for name in ("restarted", "persist"):
        assert lab.status(f"{name}-undo") == 0 and lab.masks_by_name(f"{name}-undone") == FREE
        assert lab.text(f"{name}-undone.cgroups").split() == ["0-15"]


def test_two_plain_cgroups_get_partitions_that_are_undone_in_any_order(boot):
    lab = boot("exclusive")
    assert [lab.status(name) for name in ("first", "second", "undo-first", "undo-second")] == [0] * 4
    assert lab.masks_by_name("both") == {"first": "4-7", "second": "8-11"}
    assert lab.masks_by_name("one") == {"first": "0-7,12-15", "second": "8-11"}
    assert [lab.text(f"{name}.cgroups").split() for name in ("both", "one", "undone")] == [
        ["0-3,12-15", "4-11"],
        ["0-7,12-15", "8-11"],
        ["0-15"],
    ]
    assert lab.masks_by_name("undone") == lab.masks_by_name("start")
