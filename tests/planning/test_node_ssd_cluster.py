"""The DaemonSet on a node that runs on this machine's kernel, with a loop device for its SSD."""

import os
import subprocess
from pathlib import Path

import pytest
import yaml

from forestage.templates.render import render
from tests.cluster import settings
from tests.cluster.api import wait_for
from tests.cluster.fixtures import *  # noqa: F403

pytestmark = pytest.mark.cluster


@pytest.fixture
def node(cluster):
    name = cluster.nodes()[0]
    boot = cluster.get(f"/api/v1/nodes/{name}")["status"]["nodeInfo"]["bootID"]
    if os.geteuid() != 0 or boot != Path("/proc/sys/kernel/random/boot_id").read_text().strip():
        pytest.skip("needs root, and nodes that share this machine's loop devices")
    return name


@pytest.fixture
def ssd(node, tmp_path):
    with (image := tmp_path / "ssd.img").open("wb") as file:
        file.truncate(64 * 1024**2)
    device = subprocess.check_output(["losetup", "--find", "--show", image], text=True).strip()
    (link := tmp_path / "ssd").symlink_to(device)
    yield link
    link.unlink()
    subprocess.check_call(["losetup", "--detach", device])


def run_pod(namespace, name, container, **spec):
    container = {"name": "main", "image": settings.OPENMPI_IMAGE, **container}
    spec |= {"restartPolicy": "Never", "containers": [container]}
    namespace.create("pods", {"metadata": {"name": name}, "spec": spec})
    wait_for(name, lambda: namespace.get("pods", name)["status"]["phase"] in ("Succeeded", "Failed"), 100)
    return namespace.log(name, "main")


def test_baseline_pods_use_the_cache_and_an_ordinary_volume_on_the_ssd(node, ssd, namespace, new_namespace):
    admin = new_namespace("privileged")
    mount, label = f"{settings.NODE_FOLDER}/{admin.name}", f"kubernetes.io/hostname={node}"
    params = {
        "name": admin.name,
        "namespace": admin.name,
        "image": settings.OPENMPI_IMAGE,
        "ssd_label": label,
    }
    params |= {"devices": [str(ssd)], "mount_path": mount, "namespaces": [namespace.name]}
    provisioned = render("node-ssd", params | {"provisioner_image": "provisioner:1"})
    admin.kubectl("apply", "--dry-run=server", "--filename=-", stdin=yaml.safe_dump_all(provisioned))

    set_up = yaml.safe_dump_all(render("node-ssd", params | {"nodes": [node]}))
    cache = render(
        "local-pv", {"namespace": namespace.name, "cache_path": f"{mount}/cache", "ssd_label": label}
    )
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    claims = {"cache": "forestage-cache", "scratch": "scratch"}
    try:
        admin.kubectl("apply", "--filename=-", stdin=set_up)
        namespace.apply(cache)
        claim["storageClassName"] = admin.name
        namespace.create("persistentvolumeclaims", {"metadata": {"name": "scratch"}, "spec": claim})
        user = {
            "command": ["sh", "-c", "touch /scratch/x && df --output=source /cache /scratch | tail -n 2"],
            "volumeMounts": [{"name": name, "mountPath": f"/{name}"} for name in claims],
        }
        volumes = [{"name": name, "persistentVolumeClaim": {"claimName": c}} for name, c in claims.items()]
        assert run_pod(namespace, "user", user, volumes=volumes).split() == [str(ssd.resolve())] * 2
        admin.kubectl("rollout", "status", f"daemonset/{admin.name}", "--timeout=60s")
    finally:
        namespace.kubectl("delete", "pods", "--all", "--grace-period=1")
        for manifests, owner in ((set_up, admin), (yaml.safe_dump_all(cache), namespace)):
            owner.kubectl("delete", "--ignore-not-found", "--wait=false", "--filename=-", stdin=manifests)
        unmount = ["sh", "-c", 'umount --recursive "$0"; rmdir "$0"', mount]
        container = {
            "command": ["nsenter", "--target=1", "--mount", "--", *unmount],
            "securityContext": {"privileged": True, "runAsUser": 0},
        }
        run_pod(admin, "unmount", container, hostPID=True, nodeName=node)
