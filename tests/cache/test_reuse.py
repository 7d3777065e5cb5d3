"""Reuse, damage, eviction, and processes that share a cache."""

import errno
import json
import os
import resource
import signal
import threading

import psutil
import pytest
from click.testing import CliRunner

from forestage.cache import room, store
from forestage.cache.prefetch import prefetch
from forestage.cache.room import NoRoom
from forestage.cli.main import main
from forestage.storage.manifest import snapshot, store_manifest
from forestage.storage.uri import Uri
from tests.storage.helpers import SOURCE, content, put_all, read_tree, samples, start, wait_for


def fetched(source, cache, **options):
    with prefetch(source, cache, **options) as cached:
        return cached


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


def overwrite_unseen(path, data):
    """As a power cut does: other bytes under the same size and time."""
    before = path.stat()
    path.chmod(0o644)
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_warm_cache_asks_for_nothing(gcs, tmp_path):
    put_all(gcs, samples(20))
    manifest = snapshot(SOURCE)
    first = fetched(store_manifest(manifest, Uri("b", "results")), tmp_path)
    gcs.requests.clear()
    assert fetched(manifest, tmp_path).path == first.path
    assert not gcs.requests


def test_only_changes_are_fetched_and_the_old_version_stays(gcs, tmp_path):
    objects = put_all(gcs, samples(50))
    old = prefetch(SOURCE, tmp_path)
    changes = put_all(gcs, {"0/00000.bin": content(100, "other"), "new/file": b"1"})
    gcs.delete("b", "train/1/00001.bin")
    new = fetched(SOURCE, tmp_path, max_size=5200)
    assert new.stats.fetched_files == 2
    assert read_tree(old.path) == objects
    del objects["1/00001.bin"]
    assert read_tree(new.path) == objects | changes


def test_damage_by_hand_is_mended_in_place(gcs, tmp_path):
    objects = put_all(gcs, samples(10))
    path = prefetch(SOURCE, tmp_path).path
    inode = path.stat().st_ino
    for child in [path, *path.rglob("*")]:
        child.chmod(0o755)
    os.truncate(path / "0/00000.bin", 5)
    (path / "1/00001.bin").write_bytes(bytes(100))
    (path / "2/00002.bin").touch()
    (path / "6/00006.bin").unlink()
    (path / "6").rmdir()
    assert fetched(SOURCE, tmp_path).stats.fetched_files == 3
    assert (read_tree(path), path.stat().st_ino) == (objects, inode)
    (path / "3").chmod(0o755)
    (path / "3/stray").write_bytes(b"x")
    assert read_tree(fetched(SOURCE, tmp_path).path) == objects


@pytest.mark.parametrize("newer", [{}, {"more": b"1"}])
def test_after_a_restart_every_byte_is_checked_again(gcs, tmp_path, monkeypatch, newer):
    objects = put_all(gcs, samples(10))
    overwrite_unseen(fetched(SOURCE, tmp_path).path / "0/00000.bin", bytes(100))
    monkeypatch.setattr(store, "_boot", lambda: "the next boot")
    put_all(gcs, newer)
    cached = fetched(SOURCE, tmp_path)
    assert (read_tree(cached.path), cached.stats.fetched_files) == (objects | newer, 1 + len(newer))


def test_verify_finds_what_a_stat_cannot(gcs, tmp_path):
    objects = put_all(gcs, samples(10))
    path = fetched(SOURCE, tmp_path).path
    assert run("cache", "verify", "--cache-dir", tmp_path).exit_code == 0
    overwrite_unseen(path / "0/00000.bin", bytes(100))
    result = run("cache", "verify", "--cache-dir", tmp_path)
    assert (result.exit_code, "0/00000.bin is damaged" in result.stdout) == (1, True)
    assert read_tree(fetched(SOURCE, tmp_path).path) == objects


@pytest.fixture
def sources(gcs):
    for name in "abcd":
        gcs.put("b", f"{name}/x", content(1000, name))
    return [Uri("b", name) for name in "abcd"]


def cached_sources(cache):
    return [
        entry["source"][-1]
        for entry in json.loads(run("cache", "list", "--json", "--cache-dir", cache).stdout)
    ]


def test_eviction_takes_the_least_recently_used_that_is_not_in_use(sources, tmp_path):
    a, b, c, d = sources
    in_use = prefetch(a, tmp_path)
    os.utime(in_use.path.parent / "record.json", (1, 1))
    for at, source in enumerate((b, c)):
        os.utime(fetched(source, tmp_path).path.parent / "record.json", (2 + at, 2 + at))
    fetched(b, tmp_path)
    fetched(d, tmp_path, max_size=3500)
    assert sorted(cached_sources(tmp_path)) == ["a", "b", "d"]
    with pytest.raises(NoRoom, match=r"1000 B.*in use leave 500 B"):
        prefetch(c, tmp_path, max_size=1500)
    assert len(cached_sources(tmp_path)) == 3


def test_prune_spares_what_is_locked_or_open(sources, tmp_path):
    locked = prefetch(sources[0], tmp_path)
    with open(fetched(sources[1], tmp_path).path / "x"):
        fetched(sources[2], tmp_path)
        run("cache", "prune", "--cache-dir", tmp_path, "--unused-for", "1d")
        assert len(cached_sources(tmp_path)) == 3
        assert run("cache", "prune", "--cache-dir", tmp_path).stdout == "Freed 1000 B.\n"
    assert sorted(cached_sources(tmp_path)) == ["a", "b"]
    locked.release()


@pytest.mark.parametrize(
    ("blocks", "inodes", "sizes"), [(2, 99, r"40\.0 KiB.*8\.0 KiB"), (99, 3, r"10 inodes.* 3 ")]
)
def test_what_cannot_fit_is_refused_up_front(gcs, tmp_path, monkeypatch, blocks, inodes, sizes):
    put_all(gcs, samples(10))
    monkeypatch.setattr(
        room.os, "statvfs", lambda _: os.statvfs_result((4096, 4096, 99, 0, blocks, 99, 0, inodes, 0, 255))
    )
    with pytest.raises(NoRoom, match=sizes):
        prefetch(SOURCE, tmp_path)
    assert not gcs.calls("read")


def test_a_disk_that_fills_leaves_the_cache_sound(gcs, sources, tmp_path, monkeypatch):
    earlier = fetched(sources[0], tmp_path)
    objects = put_all(gcs, {"small": b"1", "large": content(2 << 20)})

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(NoRoom, match="filled up"):
        patch.setattr(os, "pwritev", full)
        prefetch(SOURCE, tmp_path)
    assert not os.listdir(tmp_path / "staging")
    assert read_tree(earlier.path) == {"x": content(1000, "a")}
    assert read_tree(fetched(SOURCE, tmp_path).path) == objects


def test_eight_processes_fetch_once(gcs, tmp_path):
    objects = put_all(gcs, samples(50))
    gcs.faults.latency = 0.1
    processes = [start("prefetch", SOURCE, "--cache-dir", tmp_path) for _ in range(8)]
    [printed] = {process.communicate()[0] for process in processes}
    assert read_tree(printed.removesuffix("\n")) == objects
    assert len(gcs.calls("read")) == 50


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_when_the_fetcher_dies_a_waiter_takes_over_what_was_verified(gcs, tmp_path, monkeypatch, ending):
    objects = put_all(gcs, samples(1000, size=10) | {"zz": content(2 << 20)})
    go_on = threading.Event()
    gcs.faults.hook = lambda call: "stall" if call.name == "train/zz" and not go_on.is_set() else None
    monkeypatch.setenv("FORESTAGE_PROCESSES", "2")

    def few_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))

    first = start("prefetch", SOURCE, "--cache-dir", tmp_path, preexec_fn=few_descriptors)
    wait_for(lambda: sum(not path.stat().st_mode & 0o200 for path in tmp_path.rglob("*.bin")) == 1000)
    [worker] = psutil.Process(first.pid).children()
    second = start("prefetch", SOURCE, "--cache-dir", tmp_path)
    assert "Waiting" in second.stderr.readline()
    assert not os.listdir(tmp_path / "datasets")
    go_on.set()
    first.send_signal(ending)
    assert "Traceback" not in first.communicate()[1]
    assert read_tree(second.communicate()[0].strip()) == objects
    assert len([call for call in gcs.calls("read") if call.name.endswith(".bin")]) == 1000
    assert not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE


def test_a_command_runs_with_the_dataset_in_use(gcs, tmp_path):
    put_all(gcs, {"x": b"data"})
    script = f'forestage cache prune --cache-dir {tmp_path}; cat "$FORESTAGE_DATA/x"; exit 3'
    process = start("prefetch", SOURCE, "--cache-dir", tmp_path, "--", "sh", "-c", script)
    assert (process.communicate()[0], process.returncode) == ("Freed 0 B.\ndata", 3)


def test_mistakes_on_the_command_line(gcs, tmp_path):
    put_all(gcs, {"x": b"data"})
    run("snapshot", SOURCE, "-o", tmp_path / "m")
    (tmp_path / "text").write_text("name,size\n")
    for arguments, message in [
        (["gs://b/other", "--manifest", tmp_path / "m"], "pins gs://b/train, not gs://b/other"),
        ([SOURCE, "--manifest", tmp_path / "text"], "not a forestage manifest"),
        ([SOURCE, "--shard", "4/4"], "count from 0"),
        ([SOURCE, "--include", "*.png"], "leave no file"),
        ([SOURCE, "--max-cache-size", "3B"], "it holds 4 B"),
    ]:
        result = run("prefetch", "--cache-dir", tmp_path / "cache", *arguments)
        assert (result.exit_code > 0, result.stdout, message in result.stderr) == (True, "", True), (
            result.stderr
        )
