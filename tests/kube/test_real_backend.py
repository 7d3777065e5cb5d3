"""The backend against a real API server and operators, with only a stock account's rights."""

import pytest

from forestage.errors import ForestageError
from forestage.jobs.kube.api import Api, reference
from forestage.jobs.verdict import judge
from forestage.templates.render import render
from tests.cluster import settings
from tests.cluster.api import wait_for
from tests.kube.real import Step, observed

pytestmark = pytest.mark.cluster
NOWHERE = {"no-node-has": "this"}


@pytest.fixture
def step_as(namespace, tmp_path, require):
    require("kubeflow.org/v1", "tfjobs")

    def make(account="pipeline-runner", **options):
        return Step(namespace, namespace.kubeconfig(account, tmp_path), pytest.MonkeyPatch(), **options)

    return make


def test_a_quick_failure_leaves_its_whole_log_and_nothing_else(step_as, namespace, said):
    job = step_as().start(script="seq 2000; printf 'no newline'; exit 3")
    (pod,) = observed(job, lambda state: state.pods and state.pods[0].trainer_exit).pods
    assert (pod.trainer_exit.code, pod.disruption, pod.broken) == (3, "", "")
    assert pod.created <= pod.scheduled <= pod.agent_started <= pod.trainer_started
    assert namespace.get("pods", pod.name)["spec"]["serviceAccountName"] == "pipeline-runner"
    assert job.last_lines(pod)[-2:] == ["2000", "no newline"]
    job.delete()
    job.delete()
    prefix = f"[{pod.replica}] "
    shown = [line.removeprefix(prefix) for line in said if line.startswith(prefix)]
    assert shown == [*map(str, range(1, 2001)), "no newline"]
    assert not observed(job, lambda state: state.pods[0].gone).pods[0].disruption
    wait_for("the pods to go", lambda: not namespace.list("pods"))
    assert not namespace.list("tfjobs") and not namespace.list("jobs")


def test_a_deleted_pod_is_a_disruption_and_a_deleted_job_is_not(step_as, namespace):
    step = step_as("default-editor")
    hit, dropped = (step.start(name=name, node_selector=NOWHERE) for name in ("hit", "dropped"))
    for job in (hit, dropped):
        observed(job, lambda state: state.pods and "Unschedulable" in state.pods[0].waiting)
    namespace.delete("pods", hit.observe(0).pods[0].name)
    namespace.delete("tfjobs", "dropped")
    assert observed(hit, lambda state: state.pods[0].gone).pods[0].disruption == "killed"
    state = observed(dropped, lambda state: state.pods[0].gone)
    assert (state.phase, state.pods[0].disruption) == ("deleted", "")
    hit.delete()
    dropped.delete()


def test_a_worker_deleted_after_the_chiefs_success_is_not_done(step_as, namespace, said):
    script = "case $HOSTNAME in *chief*) exit 0; esac; trap 'exit 0' TERM; echo writing; sleep 600 & wait"
    job = step_as().start(script=script, chief=True)
    observed(job, lambda state: state.phase == "succeeded" and "[worker-0] writing" in said)
    namespace.delete("pods", "job-worker-0")
    state = observed(job, lambda state: all(pod.trainer_exit for pod in state.pods))
    assert [pod.trainer_exit.code for pod in state.pods] == [0, 0]
    assert judge(state).outcome == "disrupted"
    job.delete()


def test_a_job_lives_exactly_as_long_as_some_step_holds_it(step_as, namespace):
    first, retried = step_as(lease_seconds=8), step_as(lease_seconds=8)
    renderer = first.renderer(node_selector=NOWHERE)
    first.backend.start("job", renderer, inputs_hash="h").detach()
    uid = namespace.get("tfjobs", "job")["metadata"]["uid"]
    first.backend.start("job", renderer, inputs_hash="h").detach()
    with pytest.raises(ForestageError, match="other inputs"):
        retried.backend.attach("job", renderer({}), inputs_hash="other")
    job = retried.backend.attach("job", renderer({}), inputs_hash="h")
    wait_for("renewals", lambda: namespace.get("jobs", "job-lease")["spec"]["activeDeadlineSeconds"] > 17)
    assert namespace.get("tfjobs", "job")["metadata"]["uid"] == uid
    job.detach()
    wait_for("the job to end", lambda: not any(map(namespace.list, ("tfjobs", "pods", "jobs"))))
    assert retried.backend.attach("job", renderer({}), inputs_hash="h") is None


def test_a_lease_that_a_queue_suspends_still_runs_out(step_as, namespace, monkeypatch, said):
    create = Api.create

    def as_under_kueue(api, manifest, **options):
        if manifest["kind"] == "Job":
            manifest = {**manifest, "spec": {**manifest["spec"], "suspend": True}}
        return create(api, manifest, **options)

    monkeypatch.setattr(Api, "create", as_under_kueue)
    job = step_as(lease_seconds=6).start(node_selector=NOWHERE)
    wait_for("renewals", lambda: namespace.get("jobs", "job-lease")["spec"]["ttlSecondsAfterFinished"] > 14)
    assert job.observe(0).phase == "active" and not any("outlive" in line for line in said)
    job.detach()
    wait_for("the job to end", lambda: not any(map(namespace.list, ("tfjobs", "pods", "jobs"))))


def test_more_pods_than_a_quota_allows_are_refused(step_as, namespace):
    namespace.create("resourcequotas", {"metadata": {"name": "q"}, "spec": {"hard": {"pods": 3}}})
    wait_for("the quota", lambda: namespace.get("resourcequotas", "q")["status"].get("used"))
    step = step_as("default-editor")
    step.backend.check(step.renderer(workers=3)({}))
    with pytest.raises(ForestageError, match=r"needs 4 pods.*allows 3"):
        step.start(workers=4)


def test_mistakes_are_refused_before_a_pod_exists(step_as, namespace):
    namespace.create("secrets", {"metadata": {"name": "wandb"}, "stringData": {"token": "hush"}})
    namespace.create(
        "resourcequotas", {"metadata": {"name": "q"}, "spec": {"hard": {"requests.nvidia.com/gpu": 3}}}
    )
    wait_for("the quota", lambda: namespace.get("resourcequotas", "q")["status"].get("used"))
    step = step_as()
    for params, told in [
        ({"secrets": {"KEY": "absent/token"}}, "Secret absent"),
        ({"secrets": {"KEY": "wandb/tokne"}}, "Did you mean 'token'"),
        ({"service_account": "nobody"}, "nobody"),
        ({"priority_class": "urgent"}, "priority_class"),
        ({"cache": "hostpath"}, "PodSecurity.*cache=emptydir"),
        ({"cache": "local-pv"}, "forestage render local-pv"),
        ({"workers": 4, "gpus": 1}, "needs 4 of requests.nvidia.com/gpu.*allows 3"),
        ({"mixin": '{"spec"+: {"runPolicy"+: {"suspnd": true}}}'}, "suspnd"),
    ]:
        with pytest.raises(ForestageError, match=told) as raised:
            step.start(**params)
        assert "hush" not in str(raised.value)
    assert not any(map(namespace.list, ("tfjobs", "pods", "jobs")))


@pytest.mark.parametrize("kind", ["mpijob", "tfjob", "pytorchjob", "trainjob"])
def test_a_sound_job_passes_the_checks_however_large(step_as, namespace, kind):
    step = step_as("default-editor")
    params = {"framework": "mpi"} if kind == "trainjob" else {}
    if kind == "trainjob":
        namespace.apply(render("trainjob-runtime", {"agent_image": "fs:1", **params}))
    manifests = step.renderer(kind, workers=256, gpus=8, **params)({})
    step.backend.check(manifests)
    assert step.backend.api.get(manifests[-1]) is None and not namespace.list("pods")


def test_a_trainjob_asks_for_its_role_and_then_its_runtime(step_as, namespace, require):
    require("trainer.kubeflow.org/v1alpha1", "trainjobs")
    step = step_as()
    manifests = step.renderer("trainjob")({})
    with pytest.raises(ForestageError, match=r"trainjobs.*forestage render role .*pipeline-runner"):
        step.backend.check(manifests)
    namespace.apply(render("role", {"namespace": namespace.name, "service_account": "pipeline-runner"}))
    with pytest.raises(ForestageError, match=r"is missing.*trainjob-runtime"):
        step.backend.check(manifests)
    namespace.apply(render("trainjob-runtime", {"namespace": namespace.name, "agent_image": "fs:1"}))
    with pytest.raises(ForestageError, match="Secret absent"):
        step.backend.check(step.renderer("trainjob", secrets={"KEY": "absent/token"})({}))
    step.backend.check(manifests)
    name = manifests[-1]["spec"]["runtimeRef"]["name"]
    namespace.kubectl("annotate", "--overwrite", "trainingruntime", name, "forestage/runtime-version=0")
    with pytest.raises(ForestageError, match="has version 0"):
        step.backend.check(manifests)


def test_warming_fills_the_nodes_there_are(new_namespace, cluster, bucket, tmp_path, said):
    space = new_namespace("privileged")
    step = Step(space, space.kubeconfig("pipeline-runner", tmp_path), pytest.MonkeyPatch())
    bucket.put("b", "train/x", b"x")
    params = {"name": "warm", "cloud": "onprem", "cache": "hostpath", "cache_path": settings.NODE_FOLDER}
    params |= {
        "data": "gs://b/train",
        "agent_image": settings.FORESTAGE_IMAGE,
        "storage_endpoint": bucket.url,
    }
    nodes = step.backend.warm({**params, "workers": len(cluster.nodes()) + 1, "command": ["unused"]}, render)
    assert nodes == sorted(cluster.nodes())
    assert any(line.startswith(f"Warmed {len(nodes)} of") for line in said)
    wait_for("the warm job to go", lambda: not space.list("jobs"))


def test_any_manifest_can_be_applied_previewed_and_deleted(namespace):
    api = Api(namespace.name)
    settings_map = {**reference("v1", "ConfigMap", "settings"), "data": {"a": "é😀\t", "b": "on"}}
    assert api.apply(settings_map, dry_run=True)["data"] == settings_map["data"]
    assert api.get(settings_map) is None
    api.apply(settings_map)
    assert api.apply({**settings_map, "data": {"a": "2"}})["data"] == {"a": "2"}
    with pytest.raises(ForestageError, match="dta"):
        api.apply({**settings_map, "dta": {}})
    assert (
        api.delete(settings_map, dry_run=True) and api.delete(settings_map) and not api.delete(settings_map)
    )
