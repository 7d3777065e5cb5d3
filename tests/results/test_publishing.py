import os
import socket

import google_crc32c
import pytest
from click.testing import CliRunner

from forestage.cli.agent import publish_command
from forestage.errors import ForestageError


def test_replicas_that_write_different_files_make_one_tree(new_job):
    job = new_job(2)
    for rank, pod in enumerate(job.attempt()):
        pod.write(f"ckpt/shard-{rank}", b"%d" % rank).write("config", b"same").flush()
    assert job.publish() == {"ckpt/shard-0": b"0", "ckpt/shard-1": b"1", "config": b"same"}
    assert job.run.result() == job.result
    assert job.result.total_bytes == 6
    assert job.objects() == []


def test_the_chief_wins_a_path_and_the_other_is_kept(new_job):
    job = new_job(replicas=["master-0", "worker-0"])
    chief, worker = job.attempt()
    worker.write("model", b"worker").write("both/file", b"w").flush()
    chief.write("model", b"chief").write("both", b"c").flush()
    assert job.publish() == {
        "model": b"chief",
        "both": b"c",
        "worker-0/model": b"worker",
        "worker-0/both/file": b"w",
    }


def test_files_that_share_size_and_crc32c_are_both_kept(new_job):
    job = new_job(2)
    sealed = [data + google_crc32c.value(data).to_bytes(4, "little") for data in (b"chief", b"other")]
    assert google_crc32c.value(sealed[0]) == google_crc32c.value(sealed[1])
    for pod, data in zip(job.attempt(), sealed, strict=True):
        pod.write("state", data).flush()
    assert job.publish() == {"state": sealed[0], "worker-1/state": sealed[1]}


def test_links_and_special_files(job, tmp_path, monkeypatch, caplog):
    pod = job.pod().write("ckpt-3/model", b"m")
    (tmp_path / "secret").write_bytes(b"secret")
    links = {
        "latest": "ckpt-3",
        "best": "ckpt-3/model",
        "absolute": "/forestage/output/ckpt-3/model",
        "outside": tmp_path / "secret",
        "dangling": "nothing",
        "loop": "loop",
    }
    for name, target in links.items():
        (pod.out / name).symlink_to(target)
    os.mkfifo(pod.out / "fifo")
    monkeypatch.chdir(pod.out)
    monkeypatch.setattr("forestage.progress.log.propagate", True)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("socket")
        pod.flush()
    assert job.publish() == dict.fromkeys(["ckpt-3/model", "latest/model", "best", "absolute"], b"m")
    assert set(job.run.result().skipped) == {"outside", "dangling", "loop", "fifo", "socket"}
    assert "outside" in caplog.text


def test_an_empty_folder_survives_restores_and_publishing(job, new_job):
    first = job.pod().write("saved/model.pb", b"m")
    (first.out / "saved/assets").mkdir()
    first.sync()
    job.pod(attempt=2).flush()
    assert job.publish(2) == {"saved/model.pb": b"m", "saved/assets/": b""}
    assert (new_job(name="next").pod(restore_from="gs://b/run").out / "saved/assets").is_dir()


def test_names_that_gcs_refuses_lose_nothing(job, new_job):
    names = [
        "line\nbreak",
        "caf\udce9",
        "/".join(["d" * 200] * 6),
        ".forestage/result.json",
        "a b#?%20+[1]é漢",
    ]
    written = {name: b"%d" % number for number, name in enumerate(names)}
    pod = job.pod()
    for name, data in written.items():
        pod.write(name, data)
    pod.flush()
    top = job.publish()
    assert {path: top[file.name] for path, file in job.result.files.items()} == written
    assert names[-1] in top
    assert new_job(name="next").pod(restore_from="gs://b/run").files() == written


def test_other_objects_are_never_deleted(job, gcs):
    for name in ("run/notes", "run/same", "run/incomplete/theirs", "run2/model"):
        gcs.put("b", name, b"theirs")
    first = job.pod().write("same", b"theirs").write("model", b"1").terminate()
    job.run.stage_when_flushed(1, job.replicas)
    (first.out / "same").unlink()
    first.terminate()
    assert job.publish() == dict.fromkeys(["notes", "same", "incomplete/theirs"], b"theirs") | {"model": b"1"}
    assert gcs.get("b", "run2/model") == b"theirs"


def test_another_object_with_a_results_name_is_not_replaced(job, gcs):
    gcs.put("b", "run/model", b"theirs")
    job.pod().write("model", b"ours").flush()
    with pytest.raises(ForestageError, match="gs://b/run/model was not written by this run"):
        job.publish()
    assert job.top() == {"model": b"theirs"}
    gcs.delete("b", "run/model")
    assert job.publish() == {"model": b"ours"}


def test_a_failed_job_is_staged_but_not_complete(job):
    job.pod().write("ckpt", b"1").sync().write("trace.log", b"boom", rename=False).terminate()
    assert str(job.run.stage_incomplete(1, job.replicas)) == "gs://b/run/incomplete"
    assert job.top() == {"incomplete/ckpt": b"1", "incomplete/trace.log": b"boom"}
    assert job.run.result() is None
    job.pod(attempt=2).flush()
    assert job.publish(2) == {"ckpt": b"1", "trace.log": b"boom"}


def test_nothing_is_staged_for_a_job_that_wrote_nothing(job):
    assert job.run.stage_incomplete(1, job.replicas) is None
    job.pod().terminate()
    assert job.run.stage_incomplete(1, job.replicas) is None


def test_a_missing_receipt_is_named(new_job):
    job = new_job(2)
    chief, worker = job.attempt()
    chief.write("a", b"a").flush()
    worker.write("b", b"b").sync()
    with pytest.raises(ForestageError, match="no receipt from worker-1"):
        job.publish()
    assert job.top() == {}


def test_a_lost_or_changed_object_is_never_published(job, gcs):
    job.pod().write("model", b"good").flush()
    gcs.put("b", job.objects()[0], b"evil")
    with pytest.raises(ForestageError, match="stored copy of model"):
        job.publish()
    assert job.run.result() is None


@pytest.mark.parametrize("writes", range(6))
def test_publishing_can_be_cut_off_and_repeated(job, gcs, writes):
    job.pod().write("a", b"a").write("b", b"b").flush()
    allowed = iter(range(writes))
    gcs.faults.hook = lambda call: 403 if call.writes and next(allowed, None) is None else None
    try:
        job.publish()
    except ForestageError:
        assert job.run.result() is None
    gcs.faults.hook = None
    assert job.publish() == job.publish() == {"a": b"a", "b": b"b"}
    assert job.objects() == []
    assert job.flushed()


def test_a_detached_job_is_readable_and_then_completed_by_the_command(new_job):
    job = new_job(2)
    chief, worker = job.attempt()
    chief.write("old", b"1").terminate()
    assert not job.run.stage_when_flushed(1, job.replicas)
    worker.write("shard", b"s").terminate()
    assert job.run.stage_when_flushed(1, job.replicas)
    assert (job.top(), job.run.result()) == ({"old": b"1", "shard": b"s"}, None)

    # Applied again under the same name: new pods, the same attempt.
    chief, worker = job.attempt()
    assert not job.flushed()
    (chief.out / "old").unlink()
    chief.write("new", b"2").terminate()
    worker.terminate()
    assert CliRunner().invoke(publish_command, ["gs://b/run/"]).stdout == "gs://b/run\n"
    assert job.top() == {"new": b"2", "shard": b"s"}
    assert job.run.result().files.keys() == {"new", "shard"}


def test_the_status_of_256_replicas_takes_one_request(new_job, gcs):
    job = new_job(256)
    for replica in job.replicas:
        gcs.put("b", f"run/.forestage/attempts/1/status/{replica}.1.1.sending.5", b"")
    statuses = job.run.flush_status(1, job.replicas)
    assert {(status.done, status.bytes_sent) for status in statuses.values()} == {(False, 5)}
    assert len(gcs.requests) == 1
