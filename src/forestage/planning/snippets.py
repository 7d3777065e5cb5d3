"""What to paste. Every value comes from the catalogue or is a number, so none needs quoting."""

from typing import Any

import yaml

from forestage.planning.catalog import Machine
from forestage.planning.disks import Disk
from forestage.planning.layout import Layout
from forestage.planning.ssd import EPHEMERAL, RAW_BLOCK

# gcloud's flag, Terraform's block and Cluster Toolkit's setting.
_SSD_NAMES = {
    EPHEMERAL: (
        "--ephemeral-storage-local-ssd",
        "ephemeral_storage_local_ssd_config",
        "local_ssd_count_ephemeral_storage",
    ),
    RAW_BLOCK: ("--local-nvme-ssd-block", "local_nvme_ssd_block_config", "local_ssd_count_nvme_block"),
}


def snippets(machine: Machine, layout: Layout, nodes: int) -> dict[str, str]:
    return {
        "gcloud": _gcloud(machine, layout, nodes),
        "terraform": _terraform(machine, layout, nodes),
        "cluster_toolkit": _cluster_toolkit(machine, layout, nodes),
        "storage_class": _storage_class(layout.data_disk),
    }


def _pool_name(machine: Machine) -> str:
    return f"forestage-{machine.name}"


def _gpu_count(machine: Machine) -> int:
    return max(int(machine.gpus), 1)


def _gcloud(machine: Machine, layout: Layout, nodes: int) -> str:
    boot = layout.boot_disk
    lines = [
        f"gcloud container node-pools create {_pool_name(machine)}",
        # --num-nodes counts for each zone: without one named, a regional cluster gets three times as many.
        '--cluster="$CLUSTER" --location="$LOCATION" --node-locations="$ZONE"',
        f"--machine-type={machine.name} --num-nodes={nodes}",
        f"--disk-type={boot.type} --disk-size={boot.size_gib}",
    ]
    if boot.provisioned_iops:
        lines.append(
            f"--boot-disk-provisioned-iops={boot.provisioned_iops} "
            f"--boot-disk-provisioned-throughput={boot.provisioned_throughput}"
        )
    if machine.gpus:
        lines.append(
            f"--accelerator=type={machine.gpu_type},count={_gpu_count(machine)},gpu-driver-version=default"
        )
    if ssd := layout.local_ssd:
        lines.append(_SSD_NAMES[ssd.mode][0] + (f" count={ssd.count}" if machine.gcloud_needs_count else ""))
    return " \\\n  ".join(lines) + "\n"


def _hcl(header: str, body: dict[str, Any], indent: str = "") -> str:
    """A block, laid out as `terraform fmt` does. A dict is a nested block, and None is left out."""
    values = {key: value for key, value in body.items() if isinstance(value, str | int)}
    width = max(map(len, values), default=0)
    parts = ["".join(f"{indent}  {key:{width}} = {value}\n" for key, value in values.items())]
    parts += [_hcl(key, value, indent + "  ") for key, value in body.items() if isinstance(value, dict)]
    return f"{indent}{header} {{\n" + "\n".join(parts) + f"{indent}}}\n"


def _terraform(machine: Machine, layout: Layout, nodes: int) -> str:
    boot = layout.boot_disk
    node: dict[str, Any] = {
        "machine_type": f'"{machine.name}"',
        "boot_disk": {
            "disk_type": f'"{boot.type}"',
            "size_gb": boot.size_gib,
            "provisioned_iops": boot.provisioned_iops,
            "provisioned_throughput": boot.provisioned_throughput,
        },
    }
    if machine.gpus:
        node["guest_accelerator"] = {
            "type": f'"{machine.gpu_type}"',
            "count": _gpu_count(machine),
            "gpu_driver_installation_config": {"gpu_driver_version": '"DEFAULT"'},
        }
    if ssd := layout.local_ssd:
        node[_SSD_NAMES[ssd.mode][1]] = {"local_ssd_count": ssd.count}
    pool = {
        "name": f'"{_pool_name(machine)}"',
        "cluster": "var.cluster",
        "location": "var.location",
        "node_locations": "[var.zone]",
        "node_count": nodes,
        "node_config": node,
    }
    return _hcl('resource "google_container_node_pool" "forestage"', pool)


def _cluster_toolkit(machine: Machine, layout: Layout, nodes: int) -> str:
    boot = layout.boot_disk
    settings: dict[str, Any] = {
        "machine_type": machine.name,
        "zones": ["$(vars.zone)"],
        "static_node_count": nodes,
        "disk_type": boot.type,
        "disk_size_gb": boot.size_gib,
    }
    if machine.gpus:
        settings["guest_accelerator"] = [{"type": machine.gpu_type, "count": _gpu_count(machine)}]
    if ssd := layout.local_ssd:
        # The module presets the ephemeral count of some machines, and refuses two counts above 0.
        settings |= {names[2]: ssd.count if mode == ssd.mode else 0 for mode, names in _SSD_NAMES.items()}
    module = {
        "id": "forestage_pool",
        "source": "modules/compute/gke-node-pool",
        "use": ["gke_cluster"],
        "settings": settings,
    }
    caveat = (
        "# The boot disk gets Google's default IOPS and throughput here, at their price, not the tier's.\n"
    )
    return (caveat if boot.provisioned_iops else "") + yaml.safe_dump([module], sort_keys=False)


def _storage_class(disk: Disk) -> str:
    parameters = {"type": disk.type}
    if disk.provisioned_iops:
        parameters["provisioned-iops-on-create"] = str(disk.provisioned_iops)
    if disk.provisioned_throughput:
        parameters["provisioned-throughput-on-create"] = f"{disk.provisioned_throughput}Mi"
    storage_class = {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": disk.own_class},
        "provisioner": "pd.csi.storage.gke.io",
        "parameters": parameters,
        "volumeBindingMode": "WaitForFirstConsumer",
        "reclaimPolicy": "Delete",
    }
    remark = f"# Optional on GKE, whose own class {disk.stock_class} gives the same disk.\n"
    return (remark if disk.stock_class else "") + yaml.safe_dump(storage_class, sort_keys=False)
