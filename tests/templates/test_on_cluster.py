"""What the API server and the operators make of the manifests, with no backend in between."""

import json

import pytest

from forestage.templates.kinds import kind_of
from forestage.templates.render import render
from tests.cluster import settings
from tests.cluster.api import wait_for
from tests.templates.jobs import AWKWARD, CLOUDS, EVERYTHING, VARIANTS, caches_of, job, on

pytestmark = pytest.mark.cluster


def accept(namespace, objects):
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    namespace.kubectl("create", "--dry-run=server", "--validate=strict", "--filename", "-", stdin=text)


@pytest.fixture
def served(cluster):
    """The prototype and parameters of a variant, with its runtime applied. Skips what the cluster lacks."""

    def prepare(variant, namespace):
        prototype, params = VARIANTS[variant]
        kind = kind_of(job(prototype, **params))
        if not cluster.serves(kind.api_version, kind.plural):
            pytest.skip(f"needs {kind.operator}")
        if prototype != "trainjob":
            return prototype, params, None
        newer = "runtimePatches" in cluster.kubectl("explain", "trainjob.spec")
        if newer != (params["trainer_version"] == "2.3"):
            pytest.skip(f"needs Trainer {params['trainer_version']}")
        wanted = {"framework": params.get("framework"), "agent_image": settings.FORESTAGE_IMAGE}
        runtime = render("trainjob-runtime", wanted)
        namespace.apply(runtime)
        return prototype, params, runtime[0]

    return prepare


def pods_of(manifest, runtime=None):
    """The pods that the operator would make, apart from its own additions."""
    for key, replica in kind_of(manifest).replica_specs(manifest).items():
        template = replica["template"]
        spec = template["spec"]
        if runtime:
            base = runtime["spec"]["template"]["spec"]["replicatedJobs"][0]["template"]["spec"]["template"][
                "spec"
            ]
            spec = (
                base
                | spec
                | {
                    part: [
                        old
                        | new
                        | {
                            items: old.get(items, []) + new.get(items, [])
                            for items in ("env", "volumeMounts")
                        }
                        for old, new in zip(base[part], spec[part], strict=True)
                    ]
                    for part in ("containers", "initContainers")
                }
            )
        name = f"{manifest['metadata']['name']}-{key.lower()}"
        yield {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": template["metadata"] | {"name": name},
            "spec": spec,
        }


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_cloud_and_cache_passes_strict_validation(variant, served, new_namespace):
    anything, baseline = new_namespace("privileged"), new_namespace("baseline")
    prototype, params, runtime = served(variant, anything)
    objects, restricted = [], []
    for cloud in CLOUDS:
        for cache in caches_of(cloud):
            more = on(cloud) | {"name": f"{cloud}-{cache}", "cache": cache}
            manifest = job(prototype, **EVERYTHING | params | more)
            pods = list(pods_of(manifest, runtime))
            objects += [manifest, *pods]
            if cache != "hostpath" and cloud != "acs-engine":
                restricted += pods
    accept(anything, objects)
    accept(baseline, restricted)
    with pytest.raises(AssertionError, match="violates PodSecurity"):
        accept(baseline, list(pods_of(job(prototype, **params, cache="hostpath"), runtime)))


def test_the_other_prototypes_pass_strict_validation(namespace, cluster):
    here, agent = {"namespace": namespace.name}, {"agent_image": "forestage:1"}
    objects = render("lease", {"name": "lease"}) + render("role", here | {"cluster_runtimes": True})
    for cloud in CLOUDS:
        for cache in caches_of(cloud)[1:]:
            fetch = {"data": "gs://b/train", "gpus": 1, "deadline": "1h", "cache": cache}
            objects += render("warm", agent | fetch | on(cloud) | {"name": f"{cloud}-{cache}"})
        if "local-pv" in caches_of(cloud):
            objects += render("local-pv", here | {"cloud": cloud})
        if cluster.serves("trainer.kubeflow.org/v1alpha1", "trainingruntimes"):
            for framework, scope in [("torch", "cluster"), ("mpi", "namespace")]:
                runtime = {"name": cloud, "cloud": cloud, "framework": framework, "runtime_scope": scope}
                objects += render("trainjob-runtime", agent | runtime)
    accept(namespace, objects + list(pods_of(job(data_volume={"storage_class": "fast", "size": "1Gi"}))))


# Like real trainers, none ends before all have started. MPI sees to that itself.
REPORT = """
until [ -z "$BARRIER" ] || wget -q -O /dev/null "$BARRIER" 2>/dev/null; do sleep 1; done
name=$(hostname)-${OMPI_COMM_WORLD_RANK:-0}
exec >"$FORESTAGE_OUTPUT/$name.txt"
printf '[%s]' "$@" "$TOKEN" "$TRICKY"
cat "$FORESTAGE_DATA/a" "$FORESTAGE_INPUT_VOCAB/v"
"""


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_detached_job_gets_its_inputs_stages_its_output_and_stops_its_pods(
    variant, served, namespace, bucket
):
    prototype, params, _ = served(variant, namespace)
    bucket.put("b", "train/a", b"data")
    bucket.put("b", "vocab/v", b"vocab")
    namespace.kubectl("create", "secret", "generic", "hub", "--from-literal=token=s3cret")
    is_mpi = "mpi" in variant
    manifest = job(
        prototype,
        **params,
        **({"ranks_per_worker": 2} if is_mpi else {}),
        image=settings.OPENMPI_IMAGE if is_mpi else settings.SHELL_IMAGE,
        agent_image=settings.FORESTAGE_IMAGE,
        command=["sh", "-c", REPORT, "sh", *AWKWARD],
        inputs={"vocab": "gs://b/vocab"},
        env={"TRICKY": "$(HOME) 'x'", "BARRIER": "" if is_mpi else f"{bucket.url}/storage/v1/b/b/o/go"},
        secrets={"TOKEN": "hub/token"},
        storage_endpoint=bucket.url,
        workers=2,
        output_size="10Mi",
        detached=True,
    )
    kind = kind_of(manifest)
    namespace.apply([manifest])

    replicas = json.loads(manifest["metadata"]["annotations"]["forestage/replicas"])
    if not is_mpi:
        wait_for(
            "every trainer to start",
            lambda: [pod["status"]["phase"] for pod in namespace.list("pods")] == ["Running"] * len(replicas),
        )
        bucket.put("b", "go", b"")

    def ended():
        status = namespace.get(f"{kind.api_version}/{kind.plural}", "mnist").get("status", {})
        true = {each["type"] for each in status.get("conditions", []) if each["status"] == "True"}
        return true & {kind.success, kind.failure}

    assert wait_for("the job to end", ended) == {kind.success}
    wait_for(
        "its pods to stop",
        lambda: all(pod["status"]["phase"] in ("Succeeded", "Failed") for pod in namespace.list("pods")),
    )
    expected = "".join(f"[{word}]" for word in [*AWKWARD, "s3cret", "$(HOME) 'x'"]) + "datavocab"
    published = [name for name in bucket.names("b", "results/mnist/") if "/.forestage/" not in name]
    assert len(published) == len(replicas) * (2 if is_mpi else 1), bucket.names("b", "results/")
    assert {bucket.get("b", name).decode() for name in published} == {expected}
