"""A real kube-apiserver takes the printed kubectl commands. There is no kubelet, so the pods' cgroups are made by hand."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

pytestmark = pytest.mark.full
CACHE = Path(os.environ.get("EPYC_VM_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "epyctop-lab")
PROGRAMS = CACHE / "kubernetes/bin"
TENTH = {"cpu": "100m", "memory": "64Mi"}
PODS = {"guaranteed": {"limits": TENTH, "requests": TENTH}, "burstable": {"limits": TENTH, "requests": {"cpu": "50m"}}}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def shell(tmp_path):
    """Runs a command line in which kubectl reaches a new API server."""
    if not (PROGRAMS / "kube-apiserver").exists():
        assert shutil.which("micromamba"), "Debian has no kube-apiserver; install micromamba, which gets it from conda-forge"
        packages = ["kubernetes-server=1.34", "kubernetes-client=1.34", "etcd"]
        subprocess.run(["micromamba", "create", "-qy", "-p", PROGRAMS.parent, "-c", "conda-forge", *packages], check=True)
    etcd, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    token = secrets.token_hex()
    (tmp_path / "tokens").write_text(f"{token},admin,1,system:masters\n")
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "certificates/apiserver.crt", "tls-server-name": "kubernetes"}
    config = {
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
        "current-context": "lab",
    }
    (tmp_path / "config").write_text(json.dumps(config))
    environment = {"PATH": f"{PROGRAMS}:/usr/bin:/bin", "KUBECONFIG": str(tmp_path / "config"), "HOME": str(tmp_path)}

    def run(command, stdin=""):
        return subprocess.run(["sh", "-c", command], input=stdin, env=environment, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert run("openssl genrsa -out key 2048").returncode == 0
    api_server = (
        f"kube-apiserver --etcd-servers {etcd} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {port}"
        " --endpoint-reconciler-type none --cert-dir certificates --token-auth-file tokens --service-cluster-ip-range 10.0.0.0/24"
        " --service-account-key-file key --service-account-signing-key-file key --service-account-issuer lab"
        " --disable-admission-plugins ServiceAccount"
    )
    servers = [f"etcd --listen-client-urls {etcd} --advertise-client-urls {etcd} --listen-peer-urls {peer}", api_server]
    with ExitStack() as stack:
        log = stack.enter_context((tmp_path / "log").open("w"))
        for server in servers:
            stack.callback(stack.enter_context(subprocess.Popen(server.split(), env=environment, cwd=tmp_path, stderr=log)).kill)
        deadline = time.monotonic() + 180
        while run("kubectl create namespace shop").returncode:
            assert time.monotonic() < deadline, (tmp_path / "log").read_text()[-2000:]
            time.sleep(1)
        yield run


def test_a_guaranteed_and_a_burstable_pod_are_resized(boot, shell):
    def pod(name):
        return json.loads(shell(f"kubectl -n shop get pod {name} -o json").stdout)

    for name, resources in PODS.items():
        containers = [{"name": container, "image": "none", "resources": resources} for container in ("proxy", "app")]
        manifest = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"containers": containers}}
        assert shell("kubectl -n shop create -f -", json.dumps(manifest)).returncode == 0
    lab = boot("manager-pods", *(pod(name)["metadata"]["uid"] for name in PODS))
    for name in PODS:
        result = shell(lab.text(f"{name}.command"))
        assert result.returncode == 0, result.stderr
        assert [it["resources"]["limits"]["cpu"] for it in pod(name)["spec"]["containers"]] == ["100m", "2"]
        assert pod(name)["status"]["qosClass"].lower() == name
