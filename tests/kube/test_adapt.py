"""What is filled in, or refused, on clusters of each make."""

import pytest

from forestage.errors import ForestageError
from forestage.jobs.kube.backend import KubernetesBackend
from forestage.templates.render import render
from tests.kube.fake_api import discovery, refusal

TRAINER = "trainer.kubeflow.org/v1alpha1"
JOB = {"name": "job", "image": "me/train:1", "agent_image": "fs:1", "command": ["train"]}
PODS = "/api/v1/namespaces/team/pods"


@pytest.fixture
def adapt(server):
    user = {"status": {"userInfo": {"username": "system:serviceaccount:team:default-editor"}}}
    server.routes["/apis/authentication.k8s.io/v1/selfsubjectreviews"] = user
    server.routes["/apis/kubeflow.org/v1"] = discovery(TFJob="tfjobs", MPIJob="mpijobs")
    server.routes["/api/v1/nodes"] = refusal(403)
    server.routes[PODS] = {"items": []}
    return lambda prototype="tfjob", **params: KubernetesBackend().adapt(prototype, {**JOB, **params})


def only_trainer(server, override_field):
    del server.routes["/apis/kubeflow.org/v1"]
    server.routes[f"/apis/{TRAINER}"] = discovery(
        TrainJob="trainjobs", TrainingRuntime="trainingruntimes", ClusterTrainingRuntime="clusterruntimes"
    )
    schema = {"properties": {"spec": {"properties": {override_field: {}}}}}
    server.routes[f"/openapi/v3/apis/{TRAINER}"] = {
        "components": {"schemas": {"org.kubeflow.TrainJob": schema}}
    }


def node(name, provider="", labels=None, **allocatable):
    metadata = {"name": name, "labels": labels or {}}
    return {"metadata": metadata, "spec": {"providerID": provider}, "status": {"allocatable": allocatable}}


def test_pods_get_the_steps_account_only_in_the_steps_namespace(adapt):
    _, params = adapt()
    assert (params["namespace"], params["service_account"]) == ("team", "default-editor")
    assert adapt(service_account="mine")[1]["service_account"] == "mine"
    assert "service_account" not in adapt(namespace="other")[1]


def test_the_served_mpijob_version_is_used(adapt, server):
    assert adapt("mpijob")[1]["mpi_version"] == "v1"
    server.routes["/apis/kubeflow.org/v2beta1"] = discovery(MPIJob="mpijobs")
    assert adapt("mpijob", mpi_version="v1")[1]["mpi_version"] == "v2beta1"


@pytest.mark.parametrize("field", ["podTemplateOverrides", "runtimePatches"])
@pytest.mark.parametrize(
    ("prototype", "params", "runtime"),
    [
        ("mpijob", {"ranks_per_worker": 3, "mpi_version": "v1"}, "forestage-mpi"),
        ("pytorchjob", {"processes_per_worker": 3}, "forestage-torch"),
    ],
)
def test_a_default_kubeflow_runs_mpi_and_pytorch_as_trainjobs(
    adapt, server, field, prototype, params, runtime
):
    only_trainer(server, field)
    spec = render(*adapt(prototype, workers=2, **params))[-1]["spec"]
    assert field in spec and spec["runtimeRef"]["name"] == runtime
    assert (spec["trainer"]["numNodes"], spec["trainer"]["numProcPerNode"]) == (2, 3)


def test_a_cluster_wide_runtime_is_found(adapt, server):
    only_trainer(server, "runtimePatches")
    server.routes[f"/apis/{TRAINER}/namespaces/team/clusterruntimes/forestage-mpi"] = {"spec": {}}
    assert [adapt(kind)[1]["runtime_scope"] for kind in ("mpijob", "pytorchjob")] == ["cluster", "namespace"]


def test_what_cannot_run_is_refused(adapt, server):
    with pytest.raises(ForestageError, match="cloud=aks"):
        adapt(cloud="ACS-engine")
    only_trainer(server, "podSpecOverrides")
    with pytest.raises(ForestageError, match=r"TFJob.*Install Training Operator"):
        adapt()
    with pytest.raises(ForestageError, match=r"older than 2\.1"):
        adapt("mpijob")
    server.routes["/version"] = {"gitVersion": "v1.28.15-eks-1"}
    with pytest.raises(ForestageError, match=r"1\.29"):
        adapt()


@pytest.mark.parametrize(
    ("nodes", "cloud"),
    [
        ([node("gke-a", "gce://p/z/a", {"cloud.google.com/gke-nodepool": "p"})], "gke"),
        ([node("gk3-a", "gce://p/z/a", {"cloud.google.com/gke-nodepool": "p"})], "gke-autopilot"),
        ([node("edge"), node("ip-1", "aws:///i", {"eks.amazonaws.com/nodegroup": "g"})], "eks"),
        ([node("aks-a", "azure:///a", {"kubernetes.azure.com/cluster": "c"})], "aks"),
        ([node("kubeadm-on-gce", "gce://p/z/a")], "onprem"),
    ],
)
def test_auto_reads_the_nodes(adapt, server, said, nodes, cloud):
    server.routes["/api/v1/nodes"] = {"items": nodes}
    assert adapt(cloud="Auto")[1]["cloud"] == cloud
    assert f"chose {cloud}," in said[0]


@pytest.mark.parametrize(
    ("version", "node_name", "cloud"),
    [
        ("v1.33.2-gke.1111000", "gke-c-pool-1", "gke"),
        ("v1.33.2-gke.1111000", "gk3-c-pool-1", "gke-autopilot"),
        ("v1.33.2-eks-3abbec1", "", "eks"),
        ("v1.33.2", "aks-gpu-1-vmss0", "aks"),
        ("v1.33.2+k3s1", "rack7", "onprem"),
        ("v1.33.2-gke.1111000", "", None),
        ("v1.33.2", "", None),
    ],
)
def test_auto_under_a_stock_account_asks_rather_than_guesses(adapt, server, version, node_name, cloud):
    server.routes["/version"] = {"gitVersion": version}
    server.routes[PODS] = {"items": [{"spec": {"nodeName": node_name}}]}
    if cloud:
        assert adapt(cloud="auto")[1]["cloud"] == cloud
    else:
        with pytest.raises(ForestageError, match="Set `cloud`"):
            adapt(cloud="auto")


def test_auto_takes_the_one_accelerator_on_offer(adapt, server):
    amd = node("a", labels={"pool": "a"}, **{"amd.com/gpu": "8", "nvidia.com/gpu": "0", "memory": "1Gi"})
    server.routes["/api/v1/nodes"] = {"items": [amd]}
    assert adapt(cloud="auto", gpus=1)[1]["gpu_resource"] == "amd.com/gpu"
    server.routes["/api/v1/nodes"] = {"items": [amd, node("b", **{"nvidia.com/mig-1g.5gb": "7"})]}
    assert "gpu_resource" not in adapt(cloud="auto", gpus=0)[1]
    assert adapt(cloud="auto", gpus=1, node_selector={"pool": "a"})[1]["gpu_resource"] == "amd.com/gpu"
    with pytest.raises(ForestageError, match="Set `gpu_resource`"):
        adapt(cloud="auto", gpus=1)
