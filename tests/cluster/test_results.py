"""Green means that every replica's files are in the bucket."""

import json
import time

import pytest
from kfp import dsl

from forestage.components import prefetch, stage_out, tf_job
from forestage.results.run import Run
from forestage.storage.uri import Uri
from tests.cluster import settings
from tests.cluster.kubeflow import DATA, DATASET, RESULTS, job_of, publish_and_read, published, shell

pytestmark = [pytest.mark.cluster, pytest.mark.usefixtures("tfjobs")]


@dsl.component(base_image=settings.FORESTAGE_IMAGE, install_kfp_package=False)
def evaluate(dataset: str, model: dsl.Input[dsl.Model]) -> bool:
    from pathlib import Path

    from forestage import fetch

    return Path(model.path, "model").read_text() == (fetch(dataset) / "labels.csv").read_text().upper()


AWKWARD_TRAINER = """
command -v python python3 && exit 1
me=${HOSTNAME##*-}
for change in "touch $FORESTAGE_DATA/new" "rm $FORESTAGE_DATA/labels.csv" "chmod 777 $FORESTAGE_DATA"; do
  $change 2>&1 | grep -c 'Read-only file system' >>refused-$me
done
mkdir shards; echo $me >shards/$me
echo $me >contested
[ $me = 0 ] || exit 0
(umask 077; tr a-z A-Z <$FORESTAGE_DATA/labels.csv >model)
ln -s model relative; ln -s $FORESTAGE_OUTPUT/model absolute; ln -s /etc/hosts outside
ln -s nowhere dangling; ln -s loop loop; mkfifo fifo; mkdir assets
"""


def test_a_users_own_pipeline_with_an_image_that_has_no_python(kubeflow, filled_bucket):
    filled_bucket.put("b", "results/someone-elses", b"kept")

    def own_pipeline() -> bool:
        dataset = prefetch(source=DATA, results=RESULTS).outputs["dataset"]
        training = kubeflow.training_task(tf_job, **shell(AWKWARD_TRAINER), dataset=dataset, workers=2)
        return evaluate(dataset=dataset, model=stage_out(job=training.outputs["job"]).outputs["model"]).output

    run = kubeflow.run_own(own_pipeline)

    assert run.outputs() == {"Output": True}
    job = run.step("stage-out").outputs["uri"]
    model = DATASET["labels.csv"].upper()
    assert published(job) == {
        **dict.fromkeys(["refused-0", "refused-1"], b"1\n1\n1\n"),
        **dict.fromkeys(["model", "relative", "absolute"], model),
        **dict.fromkeys(["shards/0", "contested"], b"0\n"),
        **dict.fromkeys(["shards/1", "worker-1/contested"], b"1\n"),
        "assets/": b"",
    }
    assert Run(Uri.parse(job)).result().skipped.keys() == {"outside", "dangling", "loop", "fifo"}
    assert filled_bucket.get("b", "results/someone-elses") == b"kept"
    kubeflow.await_nothing_left("tfjobs")


def test_a_workers_last_large_file_is_in_the_bucket_before_the_step_is_green(kubeflow, filled_bucket):
    rate, seconds = 100_000, 35
    size = rate * seconds
    script = f"""
    case $HOSTNAME in *chief*) exit 0; esac
    await go; head -c {size} /dev/urandom >large
    """
    run = kubeflow.train(tf_job, **shell(script), chief=True)
    kubeflow.await_condition("tfjobs", "Succeeded")
    filled_bucket.faults.bytes_per_second = rate
    began = time.monotonic()
    kubeflow.signal("go")

    assert run.succeeded()
    stored = [len(filled_bucket.get("b", name)) for name in filled_bucket.names("b", "results/")]
    assert size in stored
    assert time.monotonic() - began > 30, "the throttle did not hold the upload back"
    assert len(kubeflow.results(run)["large"]) == size
    assert "Still trying" not in run.steps[0].log, "an upload that was making progress was cut"


@pytest.mark.parametrize("refused", ["everything", "the model"])
def test_the_step_is_red_when_the_bucket_refuses_writes(kubeflow, filled_bucket, refused):
    kubeflow.step_env["FORESTAGE_FLUSH_PATIENCE"] = "10s"
    agent = {"name": "forestage-agent", "env": [{"name": "FORESTAGE_FLUSH_PATIENCE", "value": "5s"}]}
    impatient = json.dumps({"spec": {"initContainers": [agent]}})
    run = kubeflow.train(tf_job, **shell("echo training; await go; echo weights >model"), pod_mixin=impatient)
    kubeflow.await_line(run, "[worker-0] training")
    if refused == "everything":
        filled_bucket.faults.refuse_writes = True
    else:
        filled_bucket.faults.hook = lambda call: 403 if call.writes and "/objects/" in call.name else None
    filled_bucket.put("b", "signal-go", b"")

    assert "403" in (error := kubeflow.failure(run)) or "storage.objects.create" in error
    assert not [name for name in filled_bucket.names("b") if name.endswith("result.json")]
    kubeflow.await_nothing_left("tfjobs")


def test_a_trainer_that_exits_1_is_not_trained_again_and_leaves_files_to_resume_from(kubeflow, filled_bucket):
    script = "echo $FORESTAGE_ATTEMPT >new; mv new debug.txt; echo 'loss is NaN' >&2; exit 1"

    run = kubeflow.train(tf_job, **shell(script), retry_failures=True)

    assert not run.succeeded()
    error = run.steps[0].log.partition("\nError: ")[2]
    assert "worker-0" in error and "exited with code 1" in error and "loss is NaN" in error
    assert len(run.steps) == 3 and all("exited with code 1" in step.log for step in run.steps)
    names = filled_bucket.names("b", "results/")
    assert [filled_bucket.get("b", name) for name in names if name.endswith("incomplete/debug.txt")] == [
        b"1\n"
    ]
    assert not [name for name in names if name.endswith("result.json")]
    kubeflow.await_nothing_left("tfjobs")

    resumed = kubeflow.train(tf_job, **shell("echo resumed >>debug.txt"), restore_from=str(job_of(run)))
    assert kubeflow.results(resumed) == {"debug.txt": b"1\nresumed\n"}


def test_two_iterations_of_a_loop_with_the_same_inputs_are_separate_jobs(kubeflow):
    def loop() -> list[str]:
        with dsl.ParallelFor([1, 1]):
            training = kubeflow.training_task(tf_job, **shell("echo $FORESTAGE_POD_UID >pod"))
        return dsl.Collected(training.outputs["job"])

    first, second = kubeflow.run_own(loop).outputs()["Output"]

    assert first != second
    assert publish_and_read(first) != publish_and_read(second)
