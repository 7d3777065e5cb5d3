import pytest

from forestage.errors import ForestageError
from forestage.jobs.kube.cloud import choose_cloud
from forestage.planning.catalog import catalog, machines
from forestage.templates.clouds import list_clouds
from forestage.templates.evaluator import Evaluator
from forestage.templates.library import BUILT_IN, Library
from forestage.templates.render import render
from tests.templates.jobs import CLOUDS, JOB, job, on, pod, trainer

GKE = "cloud.google.com/gke-"


def labels_needed(spec):
    """The sets of labels, of which a node must have one."""
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", [{}])
    return [
        spec.get("nodeSelector", {})
        | {each["key"]: each["values"][0] for each in term.get("matchExpressions", [])}
        for term in terms
    ]


@pytest.mark.parametrize(
    ("cloud", "labels", "taints"),
    [
        ("gke", {f"{GKE}accelerator": "nvidia-tesla-t4", f"{GKE}spot": "true"}, [f"{GKE}spot"]),
        ("gke-autopilot", {f"{GKE}accelerator": "nvidia-tesla-t4", f"{GKE}spot": "true"}, [f"{GKE}spot"]),
        ("eks", {"karpenter.k8s.aws/instance-gpu-name": "t4", "karpenter.sh/capacity-type": "spot"}, []),
        (
            "aks",
            {
                "kubernetes.azure.com/accelerator": "nvidia",
                "kubernetes.azure.com/scalesetpriority": "spot",
                "node.kubernetes.io/instance-type": "Standard_NC64as_T4_v3",
            },
            ["sku", "kubernetes.azure.com/scalesetpriority"],
        ),
        ("acs-engine", {"beta.kubernetes.io/instance-type": "Standard_NC12"}, []),
        ("onprem", {"nvidia.com/gpu.product": "Tesla-T4"}, []),
    ],
)
def test_a_cloud_decides_resource_selector_and_tolerations(cloud, labels, taints):
    manifest = job(gpus=2, **on(cloud))
    spec = pod(manifest)["spec"]
    resource = "alpha.kubernetes.io/nvidia-gpu" if cloud == "acs-engine" else "nvidia.com/gpu"
    assert trainer(manifest)["resources"]["limits"] == {resource: 2}
    assert labels in labels_needed(spec)
    assert [each["key"] for each in spec["tolerations"]] == [resource, *taints]
    host_paths = [volume["hostPath"]["path"] for volume in spec["volumes"] if "hostPath" in volume]
    assert host_paths == (["/usr/local/nvidia"] if cloud == "acs-engine" else [])


@pytest.mark.parametrize("cloud", CLOUDS)
def test_no_gpus_means_no_resource_selector_toleration_or_driver(cloud):
    manifest = job(cloud=cloud.upper(), gpus=0, accelerator="t4")
    assert "nvidia" not in str(manifest)
    assert labels_needed(pod(manifest)["spec"]) == [{}]
    assert "tolerations" not in pod(manifest)["spec"]


@pytest.mark.parametrize(
    ("params", "resource", "labels"),
    [
        ({"cloud": "aks", "gpu_resource": "amd"}, "amd.com/gpu", {}),
        ({"cloud": "acs-engine", "gpu_resource": "nvidia.com/gpu"}, "nvidia.com/gpu", {}),
        ({"cloud": "onprem", "gpu_resource": "mig-1g.5gb"}, "nvidia.com/mig-1g.5gb", {}),
        ({"gpu_resource": "mig-1g.5gb"}, "nvidia.com/gpu", {f"{GKE}gpu-partition-size": "1g.5gb"}),
        ({"gpu_resource": "nvidia.com/mig-1g.5gb"}, "nvidia.com/mig-1g.5gb", {}),
        (
            {"gpu_resource": "tpu", "accelerator": "tpu7x"},
            "google.com/tpu",
            {f"{GKE}tpu-accelerator": "tpu7x"},
        ),
        (
            {"cloud": "gke-autopilot", "accelerator": "l4"},
            "nvidia.com/gpu",
            {f"{GKE}accelerator": "nvidia-l4", f"{GKE}ephemeral-storage-local-ssd": "true"},
        ),
        (
            {"cloud": "gke-autopilot", "accelerator": "h100"},
            "nvidia.com/gpu",
            {f"{GKE}accelerator": "nvidia-h100-80gb"},
        ),
    ],
)
def test_devices_by_name(params, resource, labels):
    manifest = job(gpus=1, **params)
    assert trainer(manifest)["resources"]["limits"] == {resource: 1}
    assert labels_needed(pod(manifest)["spec"]) == [labels]


@pytest.mark.parametrize(
    ("params", "said"),
    [
        ({"cloud": "gek"}, "unknown cloud 'gek'. Did you mean 'gke'"),
        ({"cloud": "auto"}, "needs a cluster"),
        ({"gpus": 8, "accelerator": "t4"}, "at most 4 nvidia-tesla-t4"),
        ({"gpus": 1, "accelerator": "h1000"}, "no accelerator h1000"),
        ({"gpus": 8, "accelerator": "h100", "data_size": "6Ti"}, "at most 5300 GiB"),
        ({"gpus": 1, "gpu_resource": "gpu"}, "neither a resource name"),
        ({"cloud": "gke-autopilot", "gpus": 1}, "Set accelerator"),
        ({"cloud": "gke-autopilot", "gpus": 3, "accelerator": "l4"}, r"counts of \[1, 2, 4, 8\]"),
        ({"cloud": "gke-autopilot", "data_size": "20Gi"}, "25 GiB.*at most 10 GiB"),
        ({"cloud": "gke-autopilot", "cache": "hostpath"}, "Use emptydir"),
        ({"cloud": "aks", "gpus": 1, "accelerator": "l4"}, "no label for accelerator=l4"),
        ({"cloud": "aks", "gpus": 8, "accelerator": "t4"}, "only up to 4"),
        ({"cloud": "aks", "gpus": 2, "machine_type": "Standard_NC4as_T4_v3"}, "only up to 1"),
        ({"workers": 5000}, "at most 4096"),
        ({"cloud": "onprem", "gpus": 1, "accelerator": "l4"}, "a product name"),
        ({"cloud": "onprem", "spot": True}, "no label for spot"),
    ],
)
def test_what_a_cloud_cannot_give_is_refused(params, said):
    with pytest.raises(ForestageError, match=said):
        job(**params)


@pytest.mark.parametrize(("typed", "model"), [("A100 80GB", "a100-80gb"), ("NVIDIA-T4", "tesla-t4")])
def test_a_model_is_known_as_the_planner_spells_it(typed, model):
    assert pod(job(gpus=1, accelerator=typed))["spec"]["nodeSelector"] == {
        f"{GKE}accelerator": f"nvidia-{model}"
    }


def test_a_40_gb_a100_is_not_given_for_an_80_gb_one():
    assert "ND96asr_v4" in str(job(cloud="aks", gpus=1, accelerator="a100"))
    assert "ND96asr_v4" not in str(job(cloud="aks", gpus=1, accelerator="nvidia-a100-80gb"))


def test_gke_has_the_gpus_of_the_planners_catalogue():
    models = Evaluator(Library()).run(str(BUILT_IN / "<test>"), "(import 'clouds/gke.libsonnet').models")
    counts = {name: set(map(int, rules["vcpus"])) for name, rules in catalog()["attached_gpus"].items()}
    ssd_gib = {}
    for machine in machines().values():
        if machine.gpus >= 1:
            counts.setdefault(machine.gpu_type, set()).add(machine.gpus)
            if machine.ssds_bundled and machine.ssd_counts:
                size = max(machine.ssd_counts) * machine.ssd_gib
                ssd_gib[machine.gpu_type] = max(size, ssd_gib.get(machine.gpu_type, 0))
    assert {name: set(model["counts"]) for name, model in models.items()} == counts
    assert {name for name, model in models.items() if "ssd" in model} == ssd_gib.keys()
    for name, size in ssd_gib.items():
        assert 0.85 * size < models[name]["ssd"] < size, "what the file system and kubelet leave"


def test_adding_a_cloud_is_one_file(tmp_path):
    text = "{ gpu_resource: 'lab.example/gpu', gpu_tolerations: [{ key: 'lab', operator: 'Exists' }] }"
    (tmp_path / "clouds").mkdir()
    (tmp_path / "clouds/lab.libsonnet").write_text(text)
    params = JOB | {"cloud": "lab", "gpus": 1}
    (manifest,) = render("pytorchjob", params, folders=[tmp_path])
    assert trainer(manifest)["resources"]["limits"] == {"lab.example/gpu": 1}
    assert pod(manifest)["spec"]["tolerations"][-1]["key"] == "lab"
    assert render("pytorchjob", params, sources={"clouds/lab.libsonnet": text}) == [manifest]


def test_a_cloud_can_extend_the_built_in_one_that_it_hides():
    sources = {"clouds/gke.libsonnet": "(import 'forestage/clouds/gke.libsonnet') + { host_path: '/raid' }"}
    (manifest,) = render("tfjob", JOB | {"cache": "hostpath", "namespace": "team"}, sources=sources)
    assert pod(manifest)["spec"]["volumes"][0]["hostPath"]["path"] == "/raid/team"


def test_a_misspelt_field_of_a_cloud_is_refused():
    with pytest.raises(ForestageError, match="gpu_resorce"):
        render("tfjob", JOB | {"cloud": "lab"}, sources={"clouds/lab.libsonnet": "{ gpu_resorce: 'a/b' }"})


def test_a_node_is_recognised_best_by_its_own_cloud():
    clouds = list_clouds()
    assert sorted(clouds) == sorted(CLOUDS)

    def best(name, provider, label):
        node = {"metadata": {"name": name, "labels": {label: "x"}}, "spec": {"providerID": provider}}
        scores = {name: cloud.recognises(node) for name, cloud in clouds.items()}
        return [name for name, score in scores.items() if score and score == max(scores.values())]

    assert best("gke-a", "gce://p/z/a", f"{GKE}nodepool") == ["gke"]
    assert best("gk3-a", "gce://p/z/a", f"{GKE}nodepool") == ["gke-autopilot"]
    assert best("ip-1", "aws:///z/i-1", "eks.amazonaws.com/nodegroup") == ["eks"]
    assert best("aks-a", "azure:///s", "kubernetes.azure.com/cluster") == ["aks"]
    assert best("self-managed", "gce://p/z/a", "kubernetes.io/os") == []


def test_cloud_auto_recognises_a_users_own_cloud(tmp_path, monkeypatch):
    (tmp_path / "clouds").mkdir()
    (tmp_path / "clouds/lab.libsonnet").write_text("{ signature: { node_name: 'lab-' } }")
    monkeypatch.setattr("forestage.jobs.kube.cloud.read_nodes", lambda api: [{"metadata": {"name": "lab-1"}}])
    assert choose_cloud(None, "v1.34.0", {"namespace": "a"}, [tmp_path]) == {"cloud": "lab"}
