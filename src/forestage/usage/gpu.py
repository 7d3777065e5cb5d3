"""GPU use of one pod, from the Prometheus text that NVIDIA's DCGM exporter serves."""

import os
import re
import urllib.parse
import urllib.request
from dataclasses import dataclass

_SAMPLE = re.compile(
    r"^DCGM_FI_(DEV_GPU_UTIL|PROF_GR_ENGINE_ACTIVE|DEV_FB_USED)\{(.*)\} (\d[\d.]*(?:[eE][-+]?\d+)?)", re.M
)
_LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')
_POD_LABELS = ("pod", "pod_name", "exported_pod")
_MAX_PAGE_BYTES = 8 << 20


@dataclass(frozen=True)
class GpuReading:
    percent: float
    """The mean over the pod's GPUs."""
    memory_bytes: int | None
    """Of its fullest GPU."""


def parse_metrics(text: str, pod_name: str) -> GpuReading | None:
    values: dict[str, dict[tuple[str | None, ...], float]] = {}
    for metric, label_text, value in _SAMPLE.findall(text):
        labels = dict(_LABEL.findall(label_text))
        if any(labels.get(name) == pod_name for name in _POD_LABELS):
            values.setdefault(metric, {})[labels.get("gpu"), labels.get("GPU_I_ID")] = float(value)
    # MIG slices have only the profiling metric. Values out of range are DCGM's codes for "no value".
    busy = {gpu: 100 * share for gpu, share in values.get("PROF_GR_ENGINE_ACTIVE", {}).items() if share <= 1}
    busy |= {gpu: percent for gpu, percent in values.get("DEV_GPU_UTIL", {}).items() if percent <= 100}
    if not busy:
        return None
    mebibytes = max(values.get("DEV_FB_USED", {}).values(), default=None)
    return GpuReading(sum(busy.values()) / len(busy), None if mebibytes is None else int(mebibytes) << 20)


def read_gpus(address: str, pod_name: str) -> GpuReading | None:
    """None where the exporter knows no GPU of this pod. Behind a Service, it may be another node's."""
    address = address.replace("{node}", os.environ.get("FORESTAGE_NODE_NAME", ""))
    url = urllib.parse.urlsplit(address if "://" in address else f"http://{address}")
    url = url._replace(path=url.path.rstrip("/") or "/metrics")
    # The exporter is inside the cluster, where a proxy set for the bucket cannot reach.
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url.geturl(), timeout=5) as response:
        return parse_metrics(response.read(_MAX_PAGE_BYTES).decode(errors="replace"), pod_name)
