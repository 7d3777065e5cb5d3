import pytest

from forestage.jobs.summary import _requested


@pytest.mark.parametrize("gpus", [0, 1])
def test_network_adapters_are_not_gpus(gpus):
    limits = {"vpc.amazonaws.com/efa": 4, "rdma/hca": "1k"} | ({"nvidia.com/gpu": gpus} if gpus else {})
    assert _requested({"limits": limits}, gpus)["gpus"] == gpus
