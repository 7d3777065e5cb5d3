"""What each operator adds to its pods so that the replicas find each other."""

import contextlib
import json
import shlex
import shutil
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from forestage.errors import ForestageError
from forestage.jobs.local.container import base_environment
from forestage.jobs.local.pod import LocalPod


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as held:
        servers = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


def _connect_mpi(job: Mapping[str, Any], pods: list[LocalPod], scratch: Path) -> None:
    """mpiexec starts every rank here, without ssh, through a script that puts it in its replica's folders."""
    if shutil.which("mpiexec", path=base_environment()["PATH"]) is None:
        raise ForestageError("A local MPI job needs `mpiexec`, and PATH has none. Install MPICH or Open MPI.")
    workers = [pod for pod in pods if pod.role == "worker"]
    launcher = next(pod for pod in pods if pod.role == "launcher").program
    slots = job["spec"].get("slotsPerWorker", 1)
    lines = [f"case $((${{OMPI_COMM_WORLD_RANK:-$PMI_RANK}} / {slots})) in"]
    for worker in workers:
        worker.serves_only = True
        env = worker.program.env
        exports = shlex.join(
            f"{name}={env[name]}" for name in env if _is_per_replica(name, env[name], worker)
        )
        lines.append(f"{worker.index}) export {exports}; cd {shlex.quote(worker.program.folder or '.')} ;;")
    # In the script, as mpiexec would take a `:` among the arguments for its own.
    lines += ["esac", f"exec {shlex.join(launcher.args)}"]
    script = scratch / "rank.sh"
    script.write_text("\n".join(lines), "utf-8")
    launcher.command = ["mpiexec", "-n", str(slots * len(workers))]
    launcher.args = ["/bin/sh", str(script)]
    launcher.env = workers[0].program.env | {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    }


def _is_per_replica(name: str, value: str, pod: LocalPod) -> bool:
    return name.startswith("FORESTAGE_") or value.startswith(str(pod.folder))


def _connect_tensorflow(job: Mapping[str, Any], pods: list[LocalPod], scratch: Path) -> None:
    if len(pods) == 1:
        return
    cluster: dict[str, list[str]] = {}
    for pod, port in zip(pods, _free_ports(len(pods)), strict=True):
        cluster.setdefault(pod.role, []).append(f"127.0.0.1:{port}")
    for pod in pods:
        task = {"type": pod.role, "index": pod.index}
        pod.program.env["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": task, "environment": "cloud"})


def _connect_pytorch(job: Mapping[str, Any], pods: list[LocalPod], scratch: Path) -> None:
    per_node = job["spec"].get("nprocPerNode", "auto")
    master = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(_free_ports(1)[0])}
    for rank, pod in enumerate(sorted(pods, key=lambda pod: (pod.role != "master", pod.index))):
        pod.program.env |= master | {f"PET_{name}": value for name, value in master.items()}
        pod.program.env |= {
            "RANK": str(rank),
            "PET_NODE_RANK": str(rank),
            "WORLD_SIZE": str(len(pods) * (int(per_node) if per_node.isdecimal() else 1)),
            "PET_NNODES": str(len(pods)),
            "PET_NPROC_PER_NODE": per_node,
        }


CONNECT = {"MPIJob": _connect_mpi, "TFJob": _connect_tensorflow, "PyTorchJob": _connect_pytorch}
