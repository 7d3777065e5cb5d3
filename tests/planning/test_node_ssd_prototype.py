import json
from importlib.resources import files

import pytest

from forestage.errors import ForestageError
from forestage.templates.render import render


def by_kind(prototype="node-ssd", **params):
    objects = {}
    for manifest in render(prototype, params):
        objects.setdefault(manifest["kind"], []).append(manifest)
    return objects


def pod_of(objects):
    return objects["DaemonSet"][0]["spec"]["template"]["spec"]


@pytest.mark.parametrize("cloud", ["gke", "eks", "onprem"])
def test_it_makes_the_folder_that_local_pv_names_on_the_nodes_that_it_selects(cloud):
    devices = {"devices": ["/dev/nvme[12]n1"]} if cloud == "onprem" else {}
    pod = pod_of(by_kind(cloud=cloud, namespaces=["team-a"], **devices))
    volume = by_kind("local-pv", cloud=cloud, namespace="team-a")["PersistentVolume"][0]["spec"]
    mount, _, namespaces, *_ = pod["initContainers"][0]["args"]
    assert volume["local"]["path"] == f"{mount}/cache/{namespaces}"
    assert list(pod["affinity"]["nodeAffinity"].values()) == [volume["nodeAffinity"]["required"]]


def test_script_and_patterns_reach_bash_as_written():
    [set_up] = pod_of(by_kind(devices=["/dev/a $(HOME); b*"]))["initContainers"]
    words = set_up["command"] + set_up["args"]
    assert not any("$" in word.replace("$$", "") for word in words)
    after_kubelet = [word.replace("$$", "$") for word in words]
    assert (files("forestage.jsonnet") / "lib" / "node-ssd.sh").read_text() in after_kubelet
    assert after_kubelet[-1] == "/dev/a $(HOME); b*"


def test_by_default_it_is_a_daemon_set_without_access_to_the_api():
    objects = by_kind()
    assert list(objects) == ["DaemonSet"]
    assert pod_of(objects)["automountServiceAccountToken"] is False


def test_listed_nodes_get_volumes_of_their_own():
    objects = by_kind(nodes=["a", "b", "a"], volumes=2, volume_size="100GB")
    places = [
        (
            spec["nodeAffinity"]["required"]["nodeSelectorTerms"][0]["matchExpressions"][0]["values"],
            spec["local"],
        )
        for spec in (volume["spec"] for volume in objects["PersistentVolume"])
    ]
    assert places == [
        ([node], {"path": f"/mnt/disks/forestage/volumes/{n}"}) for node in "ab" for n in (0, 1)
    ]
    assert objects["StorageClass"][0]["volumeBindingMode"] == "WaitForFirstConsumer"


def test_the_provisioner_which_wipes_what_it_offers_never_sees_the_caches():
    objects = by_kind(provisioner_image="provisioner:1")
    folder = "/mnt/disks/forestage/volumes"
    classes = json.loads(objects["ConfigMap"][0]["data"]["storageClassMap"])
    assert classes == {
        objects["StorageClass"][0]["metadata"]["name"]: {"hostDir": folder, "mountDir": folder}
    }
    assert [v["hostPath"]["path"] for v in pod_of(objects)["volumes"] if "hostPath" in v] == [folder]


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"cloud": "onprem"}, "devices is required"),
        ({"cloud": "gke-autopilot"}, "Autopilot"),
        ({"cloud": "gek"}, "gke"),
        ({"devices": ["nvme*"]}, "absolute paths"),
        ({"namespaces": ["../etc"]}, "names of namespaces"),
        ({"mount_path": "/"}, "absolute path below"),
        ({"nodes": ["a"], "provisioner_image": "p"}, "not both"),
    ],
)
def test_mistakes_are_refused(params, message):
    with pytest.raises(ForestageError, match=message):
        render("node-ssd", params)
