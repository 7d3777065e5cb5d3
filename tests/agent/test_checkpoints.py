"""What later pods, attempts and runs restore."""

import os
import uuid

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forestage.errors import ForestageError


def test_only_changed_files_are_uploaded_and_old_syncs_are_pruned(job, gcs):
    gcs.faults.object_write_interval = 60
    pod = job.pod().write("frozen", b"f")
    for step in range(5):
        pod.write("last.ckpt", b"%d" % step, rename=False).sync()
    assert len([call for call in gcs.calls("upload") if "/objects/" in call.name]) == 6
    assert len(job.objects()) == 3
    assert len(gcs.names("b", "run/.forestage/attempts/1/syncs/")) == 2
    before = len(gcs.requests)
    pod.sync().sync()
    assert len(gcs.requests) == before
    assert job.pod(attempt=2).files() == {"frozen": b"f", "last.ckpt": b"4"}


@pytest.mark.parametrize("rename", [False, True])
@pytest.mark.parametrize("writes", range(5))
def test_a_pod_that_dies_in_mid_sync_leaves_a_whole_sync(job, gcs, rename, writes):
    pod = job.pod()
    for version in (b"older", b"old"):
        pod.write("last.ckpt", version, rename=rename).write("step", version, rename=rename).sync()
    allowed = iter(range(writes))
    gcs.faults.hook = lambda call: 403 if call.writes and next(allowed, None) is None else None
    with pytest.raises(ForestageError):
        pod.write("last.ckpt", b"new", rename=rename).write("step", b"new", rename=rename).sync()
    gcs.faults.hook = None
    assert job.pod(attempt=2).files() == dict.fromkeys(
        ["last.ckpt", "step"], b"new" if writes >= 3 else b"old"
    )


def test_keep_last_three_holds_across_replicas_and_attempts(new_job):
    job = new_job(2)

    def train(pods, steps):
        for step in steps:
            for rank, pod in enumerate(pods):
                (pod.out / f"shard-{step - 3}-{rank}").unlink(missing_ok=True)
                pod.write(f"shard-{step}-{rank}", b"s").write(f"last-{rank}", b"%d" % step).sync()

    def expected(last):
        shards = {f"shard-{step}-{rank}": b"s" for step in range(last - 2, last + 1) for rank in (0, 1)}
        return shards | {"last-0": b"%d" % last, "last-1": b"%d" % last}

    train(job.attempt(1), range(4))
    second = job.attempt(2)
    assert [pod.files() for pod in second] == [expected(3)] * 2
    train(second, [4, 5])
    third = job.attempt(3)
    assert [pod.files() for pod in third] == [expected(5)] * 2
    train(third, [6])
    for pod in third:
        pod.flush()
    assert job.publish(3) == expected(6)


def test_a_replica_that_clears_its_copies_deletes_nothing_of_anothers(new_job):
    job = new_job(2)
    job.attempt()[0].write("model", b"m").sync()
    chief, worker = job.attempt(2)
    (worker.out / "model").unlink()
    worker.flush()
    chief.flush()
    assert job.publish(2) == {"model": b"m"}


def test_a_chmod_does_not_make_a_copy_ones_own(new_job):
    job = new_job(2)
    job.attempt()[0].write("old", b"m").sync()
    chief, worker = job.attempt(2)
    (worker.out / "old").chmod(0o600)
    (chief.out / "old").unlink()
    worker.flush()
    chief.flush()
    assert job.publish(2) == {}


def test_files_that_lost_their_path_follow_their_writer_after_a_restore(new_job):
    job = new_job(2)
    for rank, pod in enumerate(job.attempt()):
        for name in ("kept", "dropped", "last", "train.log"):
            pod.write(name, b"%d" % rank)
        pod.sync()
    for rank, pod in enumerate(job.attempt(2)):
        assert pod.files()["last"] == b"0"
        (pod.out / "dropped").unlink()
        with (pod.out / "train.log").open("ab") as log:
            log.write(b"+")
        pod.write("last", b"new %d" % rank).flush()
    assert job.publish(2) == {
        **{"kept": b"0", "last": b"new 0", "train.log": b"0+"},
        **{"worker-1/kept": b"1", "worker-1/last": b"new 1", "worker-1/train.log": b"1+"},
    }


def test_attempts_that_die_early_lose_nothing(job):
    job.pod().write("ckpt", b"1").sync()
    job.pod(attempt=2)
    job.run.claims.claim(3, "worker-0", "died-before-restoring")
    assert job.pod(attempt=5).files() == {"ckpt": b"1"}


def test_an_earlier_attempt_that_still_writes_affects_nothing(new_job):
    job = new_job(2)
    zombie, other = job.attempt()
    zombie.write("ckpt", b"chosen").sync()
    chief = job.pod("worker-0", attempt=2)
    for step in range(4):
        zombie.write("ckpt", b"late %d" % step).sync()
    zombie.flush()
    other.flush()
    worker = job.pod("worker-1", attempt=2)
    assert chief.files() == worker.files() == {"ckpt": b"chosen"}
    assert not job.run.stage_when_flushed(1, job.replicas)
    with pytest.raises(ForestageError, match="attempt 2 follows"):
        job.publish(1)
    chief.flush()
    worker.flush()
    assert job.publish(2) == {"ckpt": b"chosen"}


def test_a_restore_in_progress_is_not_pruned_away(new_job, gcs):
    job = new_job(2)
    chief, _ = job.attempt()
    chief.write("ckpt", b"chosen").sync()

    def sync_meanwhile(call):
        if call.kind == "read" and "/objects/" in call.name:
            gcs.faults.hook = None
            for step in range(3):
                chief.write("ckpt", b"%d" % step).sync()

    gcs.faults.hook = sync_meanwhile
    assert job.pod("worker-1").files() == {"ckpt": b"chosen"}
    chief.write("ckpt", b"later").sync()
    assert len(job.objects()) == 2


def test_a_replacement_pod_resumes_and_only_its_own_receipt_counts(job):
    job.pod().write("ckpt", b"1").write("early", b"e").terminate()
    replacement = job.pod()
    assert replacement.files() == {"ckpt": b"1", "early": b"e"}
    assert not job.flushed()
    replacement.write("ckpt", b"2").flush()
    assert job.publish() == {"ckpt": b"2", "early": b"e"}


@pytest.mark.parametrize("after_the_request", [False, True])
def test_an_idle_replacement_never_stands_in_for_the_real_pod(job, after_the_request):
    real = job.pod().write("ckpt", b"1").sync().write("model", b"final")
    if after_the_request:
        job.run.request_flush(1)
        assert not job.pod().started
    else:
        job.pod().flush()
    assert not job.flushed()
    assert "replaced" in job.run.flush_status(1, job.replicas)["worker-0"].error
    with pytest.raises(ForestageError, match="no receipt"):
        job.publish()
    real.terminate()
    assert job.publish() == {"ckpt": b"1", "model": b"final"}


@pytest.mark.parametrize("published", [False, True])
def test_restoring_from_an_earlier_run_with_other_replicas(new_job, gcs, published):
    earlier = new_job(3, name="earlier")
    for rank, pod in enumerate(earlier.attempt()):
        pod.write(f"shard-{rank}", b"%d" % rank).flush()
    if published:
        earlier.publish()
    job = new_job(replicas=["chief-0", "worker-1"])
    first = job.attempt(restore_from="gs://b/earlier")
    assert first[0].files() == first[1].files() == {"shard-0": b"0", "shard-1": b"1", "shard-2": b"2"}
    for name in gcs.names("b", "earlier/"):
        gcs.delete("b", name)
    chief, worker = job.attempt(2, restore_from="gs://b/earlier")
    (chief.out / "shard-2").unlink()
    chief.flush()
    worker.write("shard-1", b"new").flush()
    assert job.publish(2) == {"shard-0": b"0", "shard-1": b"new"}


def test_restoring_from_nothing_is_refused(job):
    with pytest.raises(ForestageError, match="gs://b/typo holds neither results nor a sync"):
        job.pod(restore_from="gs://b/typo")


def test_times_and_the_executable_bit_are_restored(job):
    pod = job.pod().write("run.sh", b"#!/bin/sh\n")
    (pod.out / "run.sh").chmod(0o700)
    os.utime(pod.out / "run.sh", (1_000_000, 1_000_000))
    pod.sync()
    status = (job.pod(attempt=2).out / "run.sh").stat()
    assert (status.st_mtime, status.st_mode & 0o700) == (1_000_000, 0o700)


events = st.tuples(
    st.sampled_from(["write", "write", "delete", "sync", "restart"]), st.integers(0, 1), st.integers(0, 2)
)


@settings(max_examples=8)
@given(st.lists(events, min_size=6, max_size=12))
def test_any_order_of_events_restores_each_replicas_last_sync(new_job, history):
    job = new_job(2, name=uuid.uuid4().hex)
    attempt, pods = 1, job.attempt()
    written, synced = [{}, {}], [{}, {}]
    for step, (event, rank, slot) in enumerate([*history, ("restart", 0, 0)]):
        name = f"ckpt/{slot}-of-{rank}"
        if event == "write":
            written[rank][name] = b"%d" % step
            pods[rank].write(name, written[rank][name])
        elif event == "delete" and written[rank].pop(name, None):
            (pods[rank].out / name).unlink()
        elif event == "sync":
            pods[rank].sync()
            synced[rank] = dict(written[rank])
        elif event == "restart":
            attempt += 1
            pods, written = job.attempt(attempt), [dict(files) for files in synced]
            assert pods[0].files() == pods[1].files() == synced[0] | synced[1]
    for pod in job.pods:
        pod.folder.remove()
