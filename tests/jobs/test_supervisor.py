"""The supervisor on the local backend: real manifests, agents and mpiexec."""

import io
import json
import sys
from dataclasses import replace

import pytest
from click.testing import CliRunner

from forestage.cli.agent import publish_command
from forestage.errors import ForestageError
from forestage.jobs.attempt import Limits
from forestage.jobs.local.backend import LocalBackend
from forestage.jobs.local.pod import shown_lines
from forestage.jobs.record import JobRecord, jobs_of_pipeline_run
from forestage.jobs.supervisor import JobFailed, JobRequest, publish, run_job
from forestage.results.run import Run
from forestage.steps.stage_out import download_results, read_metrics
from forestage.storage.errors import Unavailable
from forestage.storage.uri import Uri
from forestage.usage.report import build_report


@pytest.fixture(autouse=True)
def _dataset(gcs):
    gcs.put("b", "data/a.txt", b"first")


def request(script, prototype="pytorchjob", workers=1, params=(), **settings):
    command = ["sh", "-c", script] if isinstance(script, str) else script
    given = {"command": command, "workers": workers, "data": "gs://b/data", "results": "gs://b/out"}
    return JobRequest(prototype, {"image": "x", **given, **dict(params)}, "run", **settings)


def published(gcs, job):
    return {path: gcs.get("b", f"{job.name}/{path}") for path in publish(job).files}


def amend_record(**changes):
    run = Run(*jobs_of_pipeline_run(Uri("b", "out"), "run"))
    record = replace(JobRecord.load(run), **changes)
    record.save(run)
    return record


class Preempting(LocalBackend):
    """Reports the first `times` attempts as preempted, once their trainers have touched `signal`."""

    def __init__(self, signal, times):
        self.signal, self.times = signal, times

    def start(self, name, render, *, inputs_hash):
        job = super().start(name, render, inputs_hash=inputs_hash)
        self.times -= 1
        if self.times >= 0:
            self.signal.unlink(missing_ok=True)
            observe = job.observe

            def preempted(timeout):
                state = observe(min(timeout, 0.1))
                if not self.signal.exists():
                    return state
                return replace(state, pods=tuple(replace(pod, disruption="preempted") for pod in state.pods))

            job.observe = preempted
        return job


def test_arguments_and_environment_reach_every_mpi_rank_as_typed(gcs):
    words = ["a b", "it's", '"q"', "$(HOME)", "$$", "%s", ";", ":", "00", "1.10", "--lr=0.1", "", "python3"]
    script = (
        "import json, os, sys; from mpi4py import MPI; world = MPI.COMM_WORLD\n"
        "seen = [sys.argv[1:], os.environ['A'], os.environ['B'], world.size, os.environ['FORESTAGE_DATA']]\n"
        "open(f\"{os.environ['FORESTAGE_OUTPUT']}/{world.rank}\", 'w').write(json.dumps(seen))"
    )
    params = {"ranks_per_worker": 2, "env": {"A": "on", "B": "1e3 $(A)"}}
    job = run_job(LocalBackend(), request([sys.executable, "-c", script, *words], "mpijob", 2, params))
    seen = {rank: json.loads(text) for rank, text in published(gcs, job).items()}
    assert {rank: found[:4] for rank, found in seen.items()} == {
        r: [words, "on", "1e3 $(A)", 4] for r in "0123"
    }
    assert seen["0"][4] == seen["1"][4] != seen["2"][4] == seen["3"][4]


def test_a_parameter_server_is_not_waited_for_but_a_slow_worker_is(gcs):
    script = """case $TF_CONFIG in
        *'"type": "ps"'*) echo served > $FORESTAGE_OUTPUT/ps; sleep 300;;
        *'"type": "worker"'*) sleep 2; echo late > $FORESTAGE_OUTPUT/worker;;
    esac"""
    job = run_job(LocalBackend(), request(script, "tfjob", params={"chief": True, "parameter_servers": 1}))
    assert published(gcs, job) == {"ps": b"served\n", "worker": b"late\n"}


def test_a_worker_that_never_ends_fails_the_job():
    with pytest.raises(JobFailed, match="worker-0 was still running"):
        run_job(
            LocalBackend(), request('[ "$RANK" = 0 ] || sleep 300', workers=2, limits=Limits(straggler=0.5))
        )


def test_a_preempted_job_resumes_on_the_same_data(gcs, tmp_path):
    script = f"""cd $FORESTAGE_OUTPUT
        [ -e ckpt ] && exec cp $FORESTAGE_DATA/a.txt model
        echo 1 > tmp && mv tmp ckpt && touch {tmp_path}/go && sleep 300"""
    job = run_job(Preempting(tmp_path / "go", times=1), request(script))
    assert published(gcs, job) == {"ckpt": b"1\n", "model": b"first"}


def test_restarts_are_bounded(tmp_path):
    with pytest.raises(JobFailed, match=r"was preempted, after 1 restart\(s\)"):
        run_job(
            Preempting(tmp_path / "go", times=9), request(f"touch {tmp_path}/go; sleep 300", max_restarts=1)
        )


def test_a_retried_step_does_not_train_again_what_has_succeeded(tmp_path):
    asked = request(f"echo x >> {tmp_path}/runs", params={"deadline": "0"})
    job = run_job(LocalBackend(), asked)
    # "failed" is a step that gave up on a flush, which the agents then completed.
    for state in ("flushed", "trained", "failed"):
        amend_record(state=state)
        assert run_job(LocalBackend(), asked) == job
        assert amend_record().state == "flushed"
    assert (tmp_path / "runs").read_text() == "x\n"
    assert run_job(LocalBackend(), replace(asked, task="another iteration")) != run_job(LocalBackend(), asked)


def test_an_outage_as_the_trainer_ends_does_not_fail_the_job(gcs, monkeypatch):
    outages, save = ["trained", "flushed"], JobRecord.save

    def unsteady(record, run):
        if record.state in outages:
            outages.remove(record.state)
            raise Unavailable("HTTP 503")
        save(record, run)

    monkeypatch.setattr(JobRecord, "save", unsteady)
    job = run_job(LocalBackend(), request("echo 1 > $FORESTAGE_OUTPUT/model"))
    assert (published(gcs, job), outages) == ({"model": b"1\n"}, [])


def test_a_failed_job_is_tried_again_only_when_a_person_asks(gcs):
    asked = request('echo "try $FORESTAGE_ATTEMPT" | tee $FORESTAGE_OUTPUT/log; [ $FORESTAGE_ATTEMPT = 2 ]')
    with pytest.raises(JobFailed, match=r"(?s)exited with code 1.*try 1.*What it wrote is in"):
        run_job(LocalBackend(), asked)
    folder = next(name for name in gcs.names("b", "out/") if name.endswith("job.json")).split("/.forestage")[
        0
    ]
    with pytest.raises(ForestageError, match="nothing to publish"):
        publish(Uri("b", folder))
    assert "failed: the trainer" in str(CliRunner().invoke(publish_command, [f"gs://b/{folder}"]).exception)
    with pytest.raises(ForestageError, match="has not published its results"):
        run_job(LocalBackend(), request("true", params={"data": f"gs://b/{folder}"}))
    with pytest.raises(JobFailed, match="exited with code 1"):
        run_job(LocalBackend(), replace(asked, retry_failed=False))
    amend_record(restarts=3)
    assert published(gcs, run_job(LocalBackend(), asked)) == {"log": b"try 2\n"}
    assert amend_record().restarts == 0


def test_a_deadline_ends_the_job_and_outlasts_a_lost_step():
    asked = request("sleep 300", params={"deadline": "1s"})
    with pytest.raises(JobFailed, match="deadline"):
        run_job(LocalBackend(), asked)
    amend_record(state="running")
    with pytest.raises(JobFailed, match="deadline"):
        run_job(LocalBackend(), replace(asked, retry_failed=False))
    assert amend_record().attempt == 1


def test_odd_names_and_metrics_do_not_fail_the_stage_out(tmp_path):
    metrics = json.dumps({"loss": 0, "huge": 10**400, "nan": float("nan"), "flag": True})
    job = run_job(
        LocalBackend(), request(f"cd $FORESTAGE_OUTPUT; echo x > 'a\nb'; echo '{metrics}' > metrics.json")
    )
    publish(job)
    download_results(job, tmp_path)
    assert [path.read_text() for path in tmp_path.glob("renamed/*")] == ["x\n"]
    assert read_metrics(job) == {"loss": 0}


def test_a_progress_bar_is_shown_as_it_ends_and_an_endless_line_in_pieces():
    output = b"dos\r\n\r1%\r50%\r100%\n\xff\n" + b"x" * 70_000 + b"\n\r1%\r2%\r"
    assert [*shown_lines(io.BytesIO(output))] == ["dos", "100%", "\ufffd", "x" * 65_536, "x" * 4_464, "2%"]


def test_a_mistyped_restore_from_is_refused_before_any_pod(gcs):
    with pytest.raises(ForestageError, match=r"^restore_from: gs://b/typo holds neither"):
        run_job(LocalBackend(), request("true", params={"restore_from": "gs://b/typo"}))
    assert gcs.names("b", "out/") == []


def test_a_command_that_does_not_exist_is_named():
    with pytest.raises(JobFailed, match="'no-such-trainer' cannot be started"):
        run_job(LocalBackend(), request(["no-such-trainer"]))


def test_a_job_that_could_not_be_created_leaves_its_cause_for_the_report(monkeypatch):
    monkeypatch.delenv("API_KEY", raising=False)
    with pytest.raises(ForestageError, match="Export API_KEY"):
        run_job(LocalBackend(), request("true", params={"secrets": {"API_KEY": "keys/api"}}))
    (job,) = jobs_of_pipeline_run(Uri("b", "out"), "run")
    assert "Export API" in build_report(job).to_markdown()
