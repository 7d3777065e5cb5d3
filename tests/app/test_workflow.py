"""The commands that need no cluster."""

import json

import pytest
import yaml

from tests.kube.fake_api import FakeApi

KSONNET_PROTOTYPE = """\
// @apiVersion 0.1
// @name io.ksonnet.pkg.settings
// @description Settings.
// @param name string Its name.
// @optionalParam size number 3 How many.
// @optionalParam cloud string null Nothing to do with forestage's.
{
  apiVersion: 'v1', kind: 'ConfigMap',
  metadata: { name: import 'param://name', namespace: env.namespace },
  data: { size: std.toString(params.size + 1), cloud: params.cloud },
}
"""


def trainer(job):
    return job["spec"]["pytorchReplicaSpecs"]["Master"]["template"]["spec"]["containers"][0]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_later_settings_win(app, forestage, shown):
    forestage("param set train memory 8GB")
    forestage("param set train cloud eks")
    forestage("param set train memory 16Gi --env gke")
    forestage("param set train data --env gke", "")
    (here,), (there,) = shown("default"), shown("gke")
    assert [trainer(job)["resources"]["limits"]["memory"] for job in (here, there)] == ["8G", "16Gi"]
    assert there["metadata"]["namespace"] == "team"
    assert "FORESTAGE_DATA" in str(here)
    assert "FORESTAGE_DATA" not in str(there)
    assert [line.split() for line in forestage("param diff default gke").splitlines()[1:]] == [
        ["train", "cloud", "gke"],
        ["train", "data", "gs://b/data"],
        ["train", "memory", "8G", "16Gi"],
        ["train", "namespace", "team"],
    ]
    forestage("param unset train memory --env gke")
    assert ["train", "memory", "8G"] in map(str.split, forestage("param list train --env gke").splitlines())


def test_two_clouds_differ_in_gpu_name_and_placement_only(app, forestage, shown):
    forestage("param set train gpus 1")
    forestage("env add azure --cloud acs-engine --namespace team")
    forestage("env add us-west/aks --cloud aks --namespace team")
    forestage("param set train accelerator t4 --env gke")
    forestage("param set train accelerator t4 --env us-west/aks")
    assert "alpha.kubernetes.io/nvidia-gpu" in forestage("diff gke azure", status=10)
    assert "gke-accelerator: nvidia-tesla-t4" in forestage("diff local:gke local:us-west/aks", status=10)
    jobs = [shown(name)[0] for name in ("gke", "us-west/aks")]
    for job in jobs:
        for field in ("nodeSelector", "affinity", "tolerations"):
            job["spec"]["pytorchReplicaSpecs"]["Master"]["template"]["spec"].pop(field, None)
    assert jobs[0] == jobs[1]
    assert forestage("diff gke gke") == ""


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("param set train workres 2", "Did you mean 'workers'"),
        ("param set train workers two", "expected a number"),
        ("param set train workers -1", "whole number"),
        ("param set train cloud gek", "Did you mean 'gke'"),
        ("param set train run mine", "sets run itself"),
        ("param set trian workers 2", "Did you mean 'train'"),
        ("param set train workers 2 --env gek", "Did you mean 'gke'"),
        ("param unset train workers", "sets no workers"),
        ("generate tfjob train --image=x", "exists already"),
        ("generate tfjob other", "image is required"),
        ("generate tfjob ../other --image=x", "cannot name a component"),
        ("env add gke", "exists already"),
        ("env add ../up", "cannot name an environment"),
        ("env add new --cloud azure", "unknown cloud"),
        ("env add new --namespace Team", "cannot name a namespace"),
        ("env add new --local --cloud gke", "it is local"),
        ("env add new --context absent", "no kubeconfig"),
        ("env set gke --name default", "exists already"),
        ("init again --dir .", "exists already"),
        ("apply gke", "has no cluster yet"),
        ("diff default", "is local"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(app, forestage, line, message):
    def files():
        return {path: path.read_bytes() for path in app.rglob("*") if path.is_file()}

    before = files()
    assert message in forestage(line, status=1)
    assert files() == before


@pytest.mark.parametrize(
    ("path", "text", "message"),
    [
        ("environments/gke/params.yaml", "trian:\n  gpus: 1\n", "Did you mean 'train'"),
        ("environments/gke/params.yaml", "gpus: 1\n", "indented under it"),
        ("environments/gke/params.yaml", "train:\n  gpus: 1\n  gpus: 2\n", "duplicate key"),
        ("environments/gke/params.yml", "train:\n  gpus: 1\n", "is not read"),
        ("app.yaml", "apiVersion: 0.3.0\n", "not a forestage app"),
        ("app.yaml", "format: forestage.app\nversion: 2\n", "Upgrade forestage"),
        ("components/broken.jsonnet", "{\n  a: error 'no',\n}", "components/broken.jsonnet:2: no"),
    ],
)
def test_a_faulty_file_is_named(app, forestage, path, text, message):
    write(app / path, text)
    assert message in forestage("show gke", status=1)


def test_files_as_windows_saves_them_give_the_same_manifest(app, forestage, shown):
    forestage("param set train workers 2 --env gke")
    before = shown("gke")
    write(app / "environments/gke/params.yaml", json.dumps({"train": {"workers": "2"}}, indent=2))
    for path in [*app.rglob("*.yaml"), *app.rglob("*.jsonnet")]:
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert shown("gke") == before


def test_a_prototype_for_ksonnet(app, forestage, shown):
    write(app / "vendor/kubeflow/core/prototypes/settings.jsonnet", KSONNET_PROTOTYPE)
    forestage("generate io.ksonnet.pkg.settings mine")
    assert shown("gke -c mine")[0]["data"] == {"size": "4", "cloud": "null"}
    forestage("param set mine size 7 --env gke")
    assert "expected a number" in forestage("param set mine size big", status=1)
    (made,) = shown("gke -c mine")
    assert (made["metadata"], made["data"]["size"]) == ({"name": "mine", "namespace": "team"}, "8")


def test_a_copy_of_a_built_in_prototype(app, forestage, shown):
    from forestage.templates.library import BUILT_IN

    text = (BUILT_IN / "prototypes/tfjob.jsonnet").read_text().replace("'tfjob.jsonnet'", "'ours.jsonnet'")
    write(app / "prototypes/ours.jsonnet", text.replace("chief boolean false", "chief boolean true"))
    forestage("generate ours mine --image=x")
    assert "Chief" in shown("gke -c mine")[0]["spec"]["tfReplicaSpecs"]


def test_a_component_written_by_hand_takes_any_parameter(app, forestage):
    params = 'std.extVar("__ksonnet/params").components.own'
    write(
        app / "components/own.jsonnet",
        f"{{apiVersion: 'v1', kind: 'X', metadata: {{name: 'x'}}, spec: {params}}}",
    )
    for key, value in {"a": "2", "b": "true", "c": "[1, x]", "d": "a: b"}.items():
        forestage(f"param set own {key}", value)
    spec = json.loads(forestage("show gke -c own -o json"))["spec"]
    assert spec == {"a": 2, "b": True, "c": [1, "x"], "d": "a: b"}


def test_overrides_follow_their_environment(app, forestage, shown):
    forestage("param set train memory 1Gi --env gke")
    forestage("env set gke --name us/prod --namespace other")
    (job,) = shown("us/prod")
    assert (job["metadata"]["namespace"], trainer(job)["resources"]["limits"]) == ("other", {"memory": "1Gi"})
    forestage("env rm us/prod")
    assert not (app / "environments").exists()
    assert [line.split()[0] for line in forestage("env list").splitlines()] == ["NAME", "default"]


def test_an_environment_keeps_to_its_cluster(forestage, kubeconfig, tmp_path):
    with FakeApi() as first, FakeApi() as second:
        kubeconfig(prod=first.url, dev=second.url)
        forestage("init demo --dir . --cloud gke")
        forestage("generate role access")
        text = (tmp_path / "app.yaml").read_text()
        assert "hush" not in text
        assert yaml.safe_load(text)["environments"] == {
            "default": {"cloud": "gke", "namespace": "own", "context": "prod", "server": first.url}
        }
        for command in ("apply", "diff", "delete"):
            assert f"meant for {first.url}" in forestage(f"{command} default --context dev", status=1)
        kubeconfig(prod=second.url)
        for command in ("apply", "diff", "delete"):
            assert f"meant for {first.url}" in forestage(f"{command} default", status=1)


def test_a_diff_hides_the_values_of_secrets(app, forestage):
    value = "std.extVar('__ksonnet/environments').name + '-hush'"
    secret = f"{{apiVersion: 'v1', kind: 'Secret', metadata: {{name: 's'}}, stringData: {{k: {value}}}}}"
    write(app / "components/key.jsonnet", secret)
    changes = forestage("diff default gke -c key", status=10)
    assert "+  k: hidden-" in changes
    assert "hush" not in changes


def test_an_environment_made_with_defaults_shows_without_a_cluster(app, forestage, shown):
    forestage("env add dev")
    forestage("env add plain --cloud onprem")
    forestage("param set train gpus 1")
    assert shown("dev") == shown("plain")
    assert forestage("diff dev plain") == ""
    assert "no cluster yet" in forestage("diff dev", status=1)
    forestage("param set train accelerator t4")
    assert "what train's accelerator means" in forestage("show dev", status=1)
