"""The run report's figures are those of the real containers."""

import json

import pytest

from forestage.components import tf_job
from tests.cluster import settings
from tests.cluster.kubeflow import CODE, forestage

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("tfjobs")]


def test_known_usage_is_reported_within_ten_percent(kubeflow, filled_bucket):
    seconds, size = 6, 64 * 2**20
    filled_bucket.put("b", "payload", bytes(size))
    command = ["python", "burn.py", str(seconds), str(size), filled_bucket.url]

    run = kubeflow.train(tf_job, image=settings.OPENMPI_IMAGE, command=command, code=CODE)

    totals = json.loads(forestage("report", run.outputs()["Output"], "--json"))["totals"]
    known = {
        "cpu_seconds": seconds,
        "network_received_bytes": size,
        "network_sent_bytes": size / 2,
        "disk_written_bytes": 4 * size,
        "disk_read_bytes": 3 * size,
    }
    assert {name: totals["trainer"][name] for name in known} == pytest.approx(known, rel=0.1)
    assert totals["cpu_seconds"] == pytest.approx(
        totals["trainer"]["cpu_seconds"] + totals["overhead"]["cpu_seconds"], abs=0.1
    )
