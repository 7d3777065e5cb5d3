"""Files that are being written, or whose writer was killed."""

import contextlib
import io
import threading
import zipfile

import numpy as np
import pytest

from tests.agent.pods import wait_until


def archive(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as file:
        file.writestr("weights", content)
    return buffer.getvalue()


@contextlib.contextmanager
def writing(pod, path, data, mode="wb"):
    (pod.out / path).parent.mkdir(exist_ok=True)
    with (pod.out / path).open(mode, buffering=0) as file:
        file.write(data)
        yield file


@contextlib.contextmanager
def again_and_again(action):
    stop = threading.Event()

    def repeat():
        while not stop.wait(0.001):
            action()

    (thread := threading.Thread(target=repeat)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@pytest.mark.parametrize("mode", ["wb", "r+b"])
def test_a_paused_writer_does_not_replace_the_good_checkpoint(job, mode):
    pod = job.pod().write("last.ckpt", b"good good").sync()
    with writing(pod, "last.ckpt", b"half", mode):
        pod.write("other", b"o").sync().sync()
    assert job.pod(attempt=2).files() == {"last.ckpt": b"good good", "other": b"o"}


def test_a_writer_that_dies_during_its_pause_does_not_either(job):
    pod = job.pod().write("last.ckpt", b"good good").sync()
    with writing(pod, "last.ckpt", b"half"):
        pod.sync()
    pod.sync().sync()
    assert job.pod(attempt=2).files() == {"last.ckpt": b"good good"}


def test_a_file_that_is_appended_in_pieces_waits_for_its_end(job, gcs):
    pod = job.pod(env={"FORESTAGE_SETTLE_TIME": "0.6"}).write("last.ckpt", b"half", rename=False)
    pod.output.syncer.uploader.store = store_then(
        pod, lambda: append(pod.out / "last.ckpt", b" and the rest")
    )
    pod.sync()
    assert job.synced() == set()


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def store_then(pod, action):
    store = pod.output.syncer.uploader.store
    return lambda *arguments: (store(*arguments), action())[0]


def test_a_checkpoint_that_is_rewritten_faster_than_it_settles_still_syncs(job):
    pod = job.pod(env={"FORESTAGE_SETTLE_TIME": "0.3"}).write("last.ckpt", b"1", rename=False)
    pod.output.syncer.uploader.store = store_then(pod, lambda: pod.write("last.ckpt", b"2", rename=False))
    pod.sync()
    assert job.pod(attempt=2).files() == {"last.ckpt": b"1"}


def test_a_cut_off_archive_is_never_restored(job):
    good = archive("old")
    pod = job.pod().write("last.pt", good).sync()
    pod.write("last.pt", archive("new" * 100)[:-30], rename=False).sync().sync()
    assert job.pod(attempt=2).files() == {"last.pt": good}


@pytest.mark.parametrize("name", ["train.log", "unheard-of"])
def test_a_file_that_grows_for_ever_blocks_neither_checkpoints_nor_the_flush(job, name):
    pod = job.pod()
    with writing(pod, name, b"line\n") as log, again_and_again(lambda: log.write(b"line\n")):
        pod.write("ckpt-1", b"1", rename=False).sync()
        (pod.out / "ckpt-1").unlink()
        pod.write("ckpt-2", b"2", rename=False).sync()
        assert job.synced() == {"ckpt-2"} | ({name} & {"train.log"})
        pod.flush()
    top = job.publish()
    lines = top.pop(name if name == "train.log" else f"{name}.partial")
    assert set(lines.splitlines()) == {b"line"}
    assert top == {"ckpt-2": b"2"}


def test_a_checkpoint_folder_syncs_whole_and_its_predecessor_stays_until_then(job):
    pod = job.pod(sync_interval="0.3s").write("ckpt-1/model", b"1").write("ckpt-1/optimizer", b"1").sync()
    for old in (pod.out / "ckpt-1").iterdir():
        old.unlink()
    pod.write("ckpt-2/model", b"2", rename=False)
    with writing(pod, "ckpt-2/optimizer", b"2"):
        pod.sync()
        assert job.synced() == {"ckpt-1/model", "ckpt-1/optimizer"}
    pod.sync()
    assert job.synced() == {"ckpt-2/model", "ckpt-2/optimizer"}


def test_a_file_that_changes_while_it_uploads_is_never_published_torn(job, gcs):
    pod = job.pod().write("model", b"a" * 3_000_000)

    def overwrite(call):
        if call.kind.startswith("upload"):
            gcs.faults.hook = None
            with writing(pod, "model", b"b" * 3_000_000, "r+b"):
                pass

    gcs.faults.hook = overwrite
    pod.flush()
    assert job.publish() == {"model": b"b" * 3_000_000}


def test_preemption_in_mid_write_keeps_the_last_good_sync(job):
    pod = job.pod().write("last.ckpt", b"good").write("ckpt-1", b"1").sync()
    (pod.out / "ckpt-1").unlink()
    pod.write("last.ckpt", b"torn, yet longer", rename=False).write("ckpt-2", b"ha", rename=False)
    pod.write("train.log", b"lines", rename=False).terminate()
    assert job.pod(attempt=2).files() == {"last.ckpt": b"good", "ckpt-1": b"1", "train.log": b"lines"}


def test_a_checkpoint_saved_on_sigterm_is_restored_if_it_is_provably_whole(job):
    pod = job.pod().write("last.pt", archive("old")).sync()
    pod.write("tmp/shard", b"s", rename=False).write("step", b"7", rename=False)
    (pod.out / "tmp").rename(pod.out / "ckpt-7")
    pod.write("last.pt", archive("new"), rename=False).terminate()
    assert job.pod(attempt=2).files() == {"last.pt": archive("new"), "ckpt-7/shard": b"s", "step": b"7"}


def test_an_array_saved_in_place_at_the_end_is_restored_only_if_it_is_whole(job):
    pod = job.pod()
    for name, array in {"whole": np.ones((3, 5), "f4"), "scalar": np.int8(7), "cut": np.ones(99)}.items():
        np.save(pod.out / name, array)
    pod.write("cut.npy", (pod.out / "cut.npy").read_bytes()[:-1], rename=False)
    np.lib.format.open_memmap(pod.out / "half-filled.npy", "w+", "u1", (1 << 24,))[:10] = 1
    pod.terminate()
    assert job.pod(attempt=2).files().keys() == {"whole.npy", "scalar.npy"}


def test_a_flush_waits_for_a_file_that_is_being_written(job):
    pod = job.pod(env={"FORESTAGE_SETTLE_TIME": "30"})
    surveys, survey = [], pod.output.syncer.survey
    pod.output.syncer.survey = lambda ledger: (survey(ledger), surveys.append(1))[0]
    with writing(pod, "model", b"first half") as file:
        (flush := threading.Thread(target=pod.flush)).start()
        wait_until(lambda: surveys)
        file.write(b", second half")
    flush.join()
    assert job.publish() == {"model": b"first half, second half"}


def test_killing_a_parameter_server_does_not_spoil_its_receipt(job):
    pod = job.pod().write("state", b"whole state", rename=False).flush()
    pod.write("state", b"who", rename=False).write("late", b"last act", rename=False).terminate()
    assert job.publish() == {"state": b"whole state", "state.partial": b"who", "late": b"last act"}
