import json

import pytest

from forestage.errors import ForestageError
from forestage.templates.kinds import kind_of, replica_of
from forestage.templates.render import render
from tests.templates.jobs import (
    AWKWARD,
    EVERYTHING,
    VARIANTS,
    agent,
    agent_settings,
    as_kubelet,
    env_of,
    job,
    pod,
    trainer,
)

REPLICAS = {
    "mpijob": ["worker-0", "worker-1"],
    "tfjob": ["chief-0", "worker-0", "worker-1", "ps-0", "evaluator-0"],
    "pytorchjob": ["master-0", "worker-0"],
    "trainjob": ["node-0", "node-1"],
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_kind_carries_the_job_parameters(variant):
    prototype, params = VARIANTS[variant]
    manifest = job(prototype, **EVERYTHING | params, command=AWKWARD, attempt=3, run="first")
    metadata, spec, container = manifest["metadata"], pod(manifest)["spec"], trainer(manifest)
    assert json.loads(metadata["annotations"]["forestage/replicas"]) == REPLICAS[prototype]
    assert metadata["labels"] == {
        "forestage/job": "mnist",
        "kueue.x-k8s.io/queue-name": "team",
        "team": "vision",
    }
    assert metadata["ownerReferences"] == [
        {"apiVersion": "batch/v1", "kind": "Job", "name": "lease", "uid": "0000"}
    ]
    assert pod(manifest)["metadata"]["labels"]["sidecar.istio.io/inject"] == "false"
    assert spec["serviceAccountName"] == "default-editor"
    assert spec["imagePullSecrets"] == [{"name": "registry"}]
    assert container["resources"] == {
        "limits": {"memory": "16Gi", "nvidia.com/gpu": 2},
        "requests": {"cpu": "4", "memory": "16Gi", "ephemeral-storage": "14657Mi"},
    }
    assert {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}} in container[
        "env"
    ]
    assert env_of(container).items() >= {"FLAG": "on", "FORESTAGE_ATTEMPT": "3"}.items()
    assert env_of(agent(manifest))["GOOGLE_APPLICATION_CREDENTIALS"] == "/forestage/credentials/key.json"

    starter = trainer(manifest, "Launcher" if prototype == "mpijob" else None)
    assert [as_kubelet(word) for word in starter.get("args") or starter["command"]] == AWKWARD
    settings = agent_settings(manifest)
    assert settings["run"] == "gs://b/results/first"
    assert settings["inputs"] == {"data": "gs://b/train", "vocab": "gs://b/vocab"}
    assert settings["replicas"] == REPLICAS[prototype]
    assert settings["shards"] == REPLICAS[prototype][:3]


def test_the_trainer_is_gated_and_sees_only_its_own_parts():
    manifest = job(code="gs://b/code.manifest")
    own = "pods/$(FORESTAGE_POD_UID)"
    assert {
        m["mountPath"]: (m["subPathExpr"], m.get("readOnly")) for m in trainer(manifest)["volumeMounts"]
    } == {
        "/forestage/data": (f"{own}/inputs/data", True),
        "/forestage/output": (f"{own}/output", None),
        "/forestage/code": (f"{own}/code", None),
    }
    assert trainer(manifest)["workingDir"] == "/forestage/code"
    probe = agent(manifest)["startupProbe"]
    assert agent(manifest)["restartPolicy"] == "Always"
    assert probe["periodSeconds"] * probe["failureThreshold"] >= 86400
    assert pod(manifest)["spec"]["terminationGracePeriodSeconds"] == 5000
    assert pod(job(output_size="500GB"))["spec"]["terminationGracePeriodSeconds"] == 50000


@pytest.mark.parametrize(
    ("params", "volume"),
    [
        (
            {"cache": "hostpath", "cache_path": "/ssd/"},
            {"hostPath": {"path": "/ssd/team", "type": "DirectoryOrCreate"}},
        ),
        ({"cache": "local-pv"}, {"persistentVolumeClaim": {"claimName": "forestage-cache"}}),
    ],
)
def test_warm_fills_the_cache_that_training_reads(params, volume):
    both = params | {"namespace": "team", "gpus": 1, "accelerator": "l4", "workers": 2}
    training = job(**both)
    warm = render("warm", both | {"name": "warm", "data": "gs://b/train", "agent_image": "forestage:1"})[0]
    assert agent_settings(training)["shared_cache"]
    assert "requests" not in trainer(training)["resources"]
    assert (
        pod(training)["spec"]["volumes"][:1]
        == pod(warm)["spec"]["volumes"]
        == [{"name": "forestage", **volume}]
    )
    assert ("emptyDir" in str(training)) == (params["cache"] != "local-pv")
    for field in ("nodeSelector", "tolerations"):
        assert pod(warm)["spec"][field] == pod(training)["spec"][field]
    assert "limits" not in trainer(warm)["resources"]
    assert trainer(warm)["command"] == ["forestage", "agent", "--warm"]


def test_a_data_volume_replaces_the_emptydir():
    manifest = job(data_size="1Ti", data_volume={"storage_class": "fast", "size": "2Ti"})
    claim = pod(manifest)["spec"]["volumes"][0]["ephemeral"]["volumeClaimTemplate"]["spec"]
    assert (claim["storageClassName"], claim["resources"]) == ("fast", {"requests": {"storage": "2Ti"}})
    assert trainer(manifest)["resources"] == {}


def test_a_namespaces_volume_is_reserved_for_its_claim():
    volume, claim = render("local-pv", {"namespace": "team"})
    assert volume["spec"]["claimRef"] == {"name": claim["metadata"]["name"], "namespace": "team"}
    assert volume["spec"]["local"]["path"] == "/mnt/disks/forestage/cache/team"
    assert claim["spec"]["volumeName"] == volume["metadata"]["name"]


def test_mpi_has_one_rank_per_gpu_and_a_launcher_without_gpus_or_agent():
    manifest = job("mpijob", workers=3, gpus=4)
    assert manifest["spec"]["slotsPerWorker"] == 4
    assert "mpirun -np 12 " in trainer(manifest, "Launcher")["command"][2]
    assert "limits" not in trainer(manifest, "Launcher")["resources"]
    assert "initContainers" not in pod(manifest, "Launcher")["spec"]


def test_parameter_servers_get_no_gpus_and_the_evaluator_room_for_all_shards():
    manifest = job(**VARIANTS["tfjob"][1], gpus=1, shard=True, data_size="10Gi", parameter_server_data=False)
    assert trainer(manifest, "PS")["resources"] == {"requests": {"ephemeral-storage": "5120Mi"}}
    assert agent_settings(manifest, "PS")["inputs"] == {}
    assert trainer(manifest, "Evaluator")["resources"]["requests"] == {"ephemeral-storage": "25600Mi"}


def test_only_a_detached_job_stops_its_own_pods():
    assert job()["spec"]["runPolicy"] == {"cleanPodPolicy": "None"}
    detached = job(detached=True, deadline="2h")["spec"]
    assert detached["runPolicy"] == {"cleanPodPolicy": "Running", "activeDeadlineSeconds": 7200}
    assert detached["successPolicy"] == "AllWorkers"


def test_a_trainjob_names_its_runtime_and_shares_its_version():
    params = {"framework": "mpi", "runtime_scope": "cluster", "namespace": "team"}
    (runtime,) = render("trainjob-runtime", params | {"agent_image": "forestage:1"})
    manifest = job("trainjob", **params)
    assert "namespace" not in runtime["metadata"]
    reference = manifest["spec"]["runtimeRef"]
    assert (reference["kind"], reference["name"]) == (runtime["kind"], runtime["metadata"]["name"])
    assert runtime["metadata"]["annotations"].items() <= manifest["metadata"]["annotations"].items()
    assert kind_of(manifest).success == "Complete"


def test_any_name_becomes_a_valid_one():
    assert job(name="My_Experiment.v2")["metadata"]["name"].startswith("my-experiment-v2-")


def test_a_pod_knows_its_replica():
    index = {"batch.kubernetes.io/job-completion-index": "3"}
    assert replica_of({"metadata": {"labels": {"forestage/role": "node"}, "annotations": index}}) == "node-3"
    assert replica_of({"metadata": {"labels": {"forestage/role": "launcher"}}}) == "launcher-0"


@pytest.mark.parametrize(
    "pod_mixin",
    [
        '{"spec": {"containers": [{"name": "tensorflow", "imagePullPolicy": "Always"}], "affinity": null}}',
        {"spec": {"containers": [{"name": "tensorflow", "imagePullPolicy": "Always"}], "affinity": None}},
        "{spec+: {containers: [c {imagePullPolicy: 'Always'} for c in super.containers],"
        " affinity: null}} // end",
        "function(pod) pod {spec+: {containers: [pod.spec.containers[0] {imagePullPolicy: 'Always'}],"
        " affinity:: 0}}",
    ],
)
def test_json_and_jsonnet_mixins_patch_alike(pod_mixin):
    expected = job()
    trainer(expected)["imagePullPolicy"] = "Always"
    del pod(expected)["spec"]["affinity"]
    assert job(pod_mixin=pod_mixin) == expected


def container(**fields):
    return {"pod_mixin": {"spec": {"containers": [{"name": "tensorflow", **fields}]}}}


@pytest.mark.parametrize(
    ("params", "said"),
    [
        ({"mixin": {"spec": {"tfReplicaSpecs": {"Wroker": {}}}}}, "Did you mean 'Worker'"),
        ({"mixin": {"spec": {"tfReplicaSpecs": {"Worker": {"replicas": 5}}}}}, "Set `workers` instead"),
        ({"mixin": {"spec": None}}, "lacks the field 'spec'"),
        ({"mixin": "{\n a: b }"}, "<mixin>:2: Unknown variable: b"),
        (
            {"pod_mixin": "function(p) p {spec+: {containers: [{name: 'tf'}]}}"},
            "container named 'tensorflow'",
        ),
        (container(volumeMounts=[{"name": "scratch", "mountPath": "/s"}]), "unknown volume 'scratch'"),
        (container(resources={"limits": {"memory": "16GB"}}), "not a Kubernetes quantity"),
        (
            {"prototype": "trainjob", "pod_mixin": {"spec": {"hostIPC": True}}},
            "pod_mixin of trainjob-runtime",
        ),
        ({"prototype": "mpijob", "command": []}, "command is required"),
        ({"image": None}, "image is required"),
        ({"image": "gcr.io/My Project/x"}, "not an image reference"),
        ({"workers": 0}, "workers must be 1 or more"),
        ({"memory": 16}, "Give a unit"),
        ({"data": "s3://b/train"}, "parameter data: .* not a GCS address"),
        ({"inputs": {"../x": "gs://b/x"}}, "cannot name a variable"),
        ({"env": {"A; reboot": "x"}}, "cannot name a variable"),
        ({"env": {"FORESTAGE_DATA": "/x"}}, "FORESTAGE_DATA is given 2 times"),
        ({"labels": {"team": "a b"}}, "label team='a b' is not valid"),
        ({"tolerations": [{"key": "a", "effect": "noschedule"}]}, "Did you mean 'NoSchedule'"),
        ({"namespace": "../x", "cache": "hostpath"}, "must be lower-case"),
        ({"cache": "local-pv", "data_volume": {"storage_class": "a", "size": "1Gi"}}, "needs cache=emptydir"),
    ],
)
def test_a_mistake_is_refused_with_no_cluster(params, said):
    with pytest.raises(ForestageError, match=said):
        job(**params)


def test_a_secret_typed_in_place_of_its_name_is_not_repeated():
    with pytest.raises(ForestageError, match="must name a Secret") as refusal:
        job(secrets={"TOKEN": "hunter2"})
    assert "hunter2" not in str(refusal.value)


def test_what_the_render_command_prints_ends_by_itself(forestage):
    line = ["render", "tfjob", "-p", "name=a", "-p", "image=a:1"]
    printed = forestage(*line).stdout
    assert "cleanPodPolicy: Running" in printed
    assert "forestage-fuse" in printed
    assert "forestage-fuse" not in forestage(*line, "-p", "detached=false").stdout


def test_a_mixin_for_the_agent_leaves_the_mpi_launcher_alone():
    patch = {"name": "forestage-agent", "env": [{"name": "FORESTAGE_FLUSH_PATIENCE", "value": "1h"}]}
    manifest = job("mpijob", pod_mixin={"spec": {"initContainers": [patch]}})
    assert env_of(agent(manifest))["FORESTAGE_FLUSH_PATIENCE"] == "1h"
    assert not pod(manifest, "Launcher")["spec"]["initContainers"]
