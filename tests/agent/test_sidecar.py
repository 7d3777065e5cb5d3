"""`forestage agent` as a process."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from forestage.agent.config import Config
from forestage.agent.pod import KEEP_UNSTAGED_SECONDS, PodFolder, collect_dead_pods
from forestage.errors import ForestageError
from forestage.storage.manifest import snapshot, store_manifest
from forestage.storage.uri import Uri
from tests.agent.pods import Pod, files_in, wait_until


def test_a_job_from_inputs_to_results(new_job, gcs):
    gcs.faults.object_write_interval = 1
    for name in ("train/a", "train/b", "vocabulary/words", "code/lib/train.py"):
        gcs.put("b", name, name.encode())
    job = new_job(2)
    settings = {
        "inputs": {"data": "gs://b/train", "words": "gs://b/vocabulary"},
        "code": str(store_manifest(snapshot(Uri("b", "code")), Uri("b", "run"))),
        "shards": job.replicas,
        "shared_cache": True,
    }
    chief = job.agent("worker-0", **settings).ready()
    gcs.put("b", "train/added-after-the-pin", b"x")
    worker = job.agent("worker-1", **settings).ready()

    shards = [files_in(pod.folder.inputs / "data") for pod in (chief, worker)]
    assert sorted(shards, key=str) == [{"a": b"train/a"}, {"b": b"train/b"}]
    assert not (worker.folder.inputs / "words").readlink().is_absolute()
    assert files_in(worker.folder.inputs / "words") == {"words": b"vocabulary/words"}
    assert files_in(worker.folder.code) == {"lib/train.py": b"code/lib/train.py"}
    assert (worker.folder.code / "lib").stat().st_mode & 0o002
    assert "The cache is on" in chief.said()
    assert "Input `data`: 1 file(s), 7 B, of which 7 B fetched" in chief.said()

    chief.write("ckpt", b"1", rename=False)
    wait_until(lambda: job.synced() == {"ckpt"})
    chief.write("model", b"m", rename=False)
    job.run.request_flush(1)
    wait_until(job.flushed)
    assert chief.process.poll() is None
    worker.write("late", b"after the receipt", rename=False)
    assert (chief.stop(), worker.stop()) == (0, 0)
    assert job.publish() == {"ckpt": b"1", "model": b"m", "late": b"after the receipt"}
    assert list((job.node / "pods").iterdir()) == []
    assert gcs.names("b", "run/.forestage/usage/")

    again = job.agent("worker-0", **settings)
    assert again.process.wait(60) == 1
    assert "already holds a complete run" in again.said()
    assert not again.folder.ready.exists()


def test_a_restarted_agent_leaves_the_trainers_files_alone(job):
    job.pod().write("ckpt", b"from attempt 1").sync()
    pod = job.agent(attempt=2).ready().write("early", b"e")
    assert pod.stop() == 0
    assert job.flushed(2)
    pod.write("ckpt", b"newer").start()
    wait_until(lambda: not job.flushed(2))
    pod.write("model", b"m")
    wait_until(lambda: "model" in job.synced(2))
    pod.stop(signal.SIGKILL)
    job.run.request_flush(2)
    pod.write("last", b"l").start()
    wait_until(lambda: job.flushed(2))
    assert job.publish(2) == pod.files() == {"ckpt": b"newer", "early": b"e", "model": b"m", "last": b"l"}


def test_a_slow_flush_shows_progress_and_outlasts_the_patience(job, gcs):
    pod = job.agent(sync_interval="1d", env={"FORESTAGE_FLUSH_PATIENCE": "0.1s"}).ready()
    gcs.faults.bytes_per_second = 1_000_000
    pod.write("model", model := os.urandom(2_600_000)).process.terminate()
    status = wait_until(
        lambda: (status := job.run.flush_status(1, job.replicas)["worker-0"]).bytes_sent and status
    )
    assert not status.done
    assert job.publish() == {"model": model}
    assert pod.process.wait(60) == 0


def test_a_flush_that_cannot_write_says_why_and_keeps_trying(job, gcs):
    pod = job.agent(sync_interval="1d", shared_cache=True).ready()
    gcs.faults.hook = lambda call: 403 if call.writes and "/objects/" in call.name else None
    pod.write("model", b"m").process.terminate()
    wait_until(lambda: job.run.flush_status(1, job.replicas)["worker-0"].error)
    assert "Holding the pod for" in pod.said()
    gcs.faults.hook = None
    assert pod.process.wait(60) == 0
    assert job.publish() == {"model": b"m"}


def test_a_flush_gives_up_after_its_patience_and_keeps_the_files(job, gcs):
    pod = job.agent(sync_interval="1d", shared_cache=True, env={"FORESTAGE_FLUSH_PATIENCE": "0.3s"}).ready()
    gcs.faults.refuse_writes = True
    assert pod.write("model", b"m").stop() == 1
    assert "gave up after" in pod.said()
    assert pod.files() == {"model": b"m"}
    assert not job.flushed()


@pytest.mark.parametrize(
    ("refuse_writes", "settings", "cause"),
    [(True, {}, "storage.objects.create"), (False, {"inputs": {"data": "gs://b/typo"}}, "gs://b/typo")],
)
def test_the_trainer_does_not_start_if_the_job_cannot_work(job, gcs, refuse_writes, settings, cause):
    gcs.faults.refuse_writes = refuse_writes
    pod = job.agent(**settings)
    assert pod.process.wait(60) == 1
    assert cause in pod.said()
    assert "Traceback" not in pod.said()
    assert not pod.folder.ready.exists()


def test_the_last_detached_agent_builds_the_tree(new_job):
    job = new_job(2)
    pods = [job.agent(replica, detached=True, env={"FORESTAGE_LOCAL": ""}) for replica in job.replicas]
    for rank, pod in enumerate(pods):
        pod.ready().write(f"shard-{rank}", b"s", rename=False).process.terminate()
    assert [pod.process.wait(60) for pod in pods] == [0, 0]
    assert (job.top(), job.run.result()) == ({"shard-0": b"s", "shard-1": b"s"}, None)


def test_warming_fills_the_cache_for_a_job_without_results(job, gcs):
    gcs.put("b", "train/a", b"a")
    assert job.agent("worker-0", "--warm", run="", inputs={"data": "gs://b/train"}).process.wait(60) == 0
    reads = len(gcs.calls("read"))
    pod = job.agent(run="", inputs={"data": "gs://b/train"}).ready()
    assert files_in(pod.folder.inputs / "data") == {"a": b"a"}
    assert len(gcs.calls("read")) == reads
    assert pod.stop() == 0


def test_dead_pods_are_collected_but_unstaged_results_only_after_a_week(tmp_path):
    def pod(name, age, *, results=False, alive=False):
        folder = PodFolder(tmp_path, name)
        folder.occupy() if alive else (folder.private.mkdir(parents=True), folder.show_life())
        folder.clear()
        folder.ready.touch()
        if results:
            (folder.output / "model").touch()
        os.utime(folder.private / "lock", (time.time() - age,) * 2)

    pod("restarting", 300)
    pod("empty", 7200)
    pod("unstaged", KEEP_UNSTAGED_SECONDS - 7200, results=True)
    pod("forgotten", KEEP_UNSTAGED_SECONDS + 1, results=True)
    pod("alive", KEEP_UNSTAGED_SECONDS + 1, results=True, alive=True)
    collect_dead_pods(tmp_path)
    assert {folder.name for folder in (tmp_path / "pods").iterdir()} == {"restarting", "unstaged", "alive"}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"FORESTAGE_AGENT": ""}, "FORESTAGE_AGENT is not set"),
        ({"FORESTAGE_AGENT": "[1"}, "not what the templates write"),
        ({"FORESTAGE_AGENT": json.dumps({"version": 2})}, "agent version 2"),
        ({"FORESTAGE_INDEX": "5"}, "worker-5"),
        ({"FORESTAGE_FLUSH_PATIENCE": "soon"}, "not a duration"),
    ],
)
def test_a_wrong_environment_is_named(job, change, cause):
    with pytest.raises(ForestageError, match=cause):
        Config.from_environment(Pod(job, "worker-0").env | change)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can start a trainer as another user")
def test_a_trainer_of_another_user(job):
    def train(pod, script):
        subprocess.run(["sh", "-ec", script], cwd=pod.out, user=4321, group=4321, check=True)

    first = job.pod()
    train(first, "umask 077; mkdir ckpt; echo 1 > ckpt/last; echo 1 > best")
    first.sync()
    second = job.pod(attempt=2)
    train(
        second, "echo 2 > ckpt/last; echo 2 > ckpt/new; cp -p ckpt/last best; chmod 600 best; chmod 700 ckpt"
    )
    second.flush()
    assert job.publish(2) == dict.fromkeys(["ckpt/last", "ckpt/new", "best"], b"2\n")


def test_only_the_pods_own_trainer_is_found_and_killed(job, tmp_path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("needs the right to make a mount namespace")
    pod, neighbour = job.pod(), job.pod(attempt=2)
    (tmp_path / "root/forestage/output").mkdir(parents=True)
    container = 'mount --bind "$1" root/forestage/output && exec "$2" -c "$3"'
    script = "import os, sys; os.chroot('root'); print(flush=True); sys.stdin.read()"
    command = ["unshare", "--mount", "sh", "-c", container, "sh", pod.out, sys.executable, script]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as trainer:
        trainer.stdout.readline()
        assert (pod.folder.trainer_processes(), neighbour.folder.trainer_processes()) == ([trainer.pid], [])
        pod.folder.kill_trainer()
        assert trainer.wait(60) == -signal.SIGKILL
