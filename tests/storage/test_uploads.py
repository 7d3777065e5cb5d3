import json
import os
import signal
import threading

import pytest

from forestage.emulator.faults import Faults
from forestage.errors import ForestageError
from forestage.storage import bulk, engine, stage
from forestage.storage.checksums import crc32c
from forestage.storage.errors import AccessDenied, ObjectChanged, Retained
from forestage.storage.stage import stage_out
from forestage.storage.tree import scan
from forestage.storage.uri import Uri
from tests.storage.helpers import content, read_tree, samples, start, write_tree

OUT = Uri("b", "out")
SIZES = {"empty": b"", "é #?%20+.txt": b"small", "streamed": content(3000), "parts": content(70_001)}


def stored(gcs):
    names = [name for name in gcs.names("b", "out/") if not name.endswith("stage-out.json")]
    return {name.removeprefix("out/"): gcs.get("b", name) for name in names}


@pytest.fixture(autouse=True)
def _no_wait_between_passes(monkeypatch):
    monkeypatch.setattr(stage, "_SECONDS_BETWEEN_PASSES", 0)


def test_every_size_arrives_exactly_through_faults_and_no_part_stays(
    gcs, tmp_path, small_pieces, with_workers
):
    files = write_tree(tmp_path, SIZES | samples(40))
    gcs.faults = Faults(server_error=0.05, reset=0.05, lost_reply=0.05, flipped_upload=0.05, short_body=0.05)
    stats = stage_out(tmp_path, OUT)
    assert stored(gcs) == files
    assert (stats.uploaded_files, stats.uploaded_bytes) == (len(files), sum(map(len, files.values())))
    assert len([call for call in gcs.calls("compose") if call.status == 200]) >= 2


def test_only_what_changed_is_sent_and_nothing_is_deleted(gcs, tmp_path, small_pieces):
    gcs.put("b", "out/theirs", b"keep")
    files = write_tree(tmp_path, SIZES | {"gone": b"old"})
    stage_out(tmp_path, OUT)
    gcs.requests.clear()
    assert stage_out(tmp_path, OUT).uploaded_files == 0
    assert not gcs.calls("upload")
    assert b'"parts"' in gcs.get("b", "out/.forestage/stage-out.json")

    times = (tmp_path / "streamed").stat()
    write_tree(tmp_path, SIZES | {"streamed": content(3000, seed=1)})
    os.utime(tmp_path / "streamed", ns=(times.st_atime_ns, times.st_mtime_ns))
    (tmp_path / "gone").unlink()
    gcs.put("b", "out/é #?%20+.txt", b"other")
    assert stage_out(tmp_path, OUT).uploaded_files == 2
    assert stored(gcs) == files | {"streamed": content(3000, seed=1), "theirs": b"keep"}


def test_files_that_end_in_their_own_checksum_are_told_apart(gcs, tmp_path):
    for payload in (b"first", b"other"):
        files = write_tree(tmp_path, {"state": payload + crc32c(payload).to_bytes(4, "little")})
        stage_out(tmp_path, OUT)
        assert stored(gcs) == files


def test_links_and_special_files(gcs, tmp_path, caplog):
    folder = tmp_path / "out"
    write_tree(tmp_path, {"secret": b"no", "out/real/a": b"yes", "out/.forestage/stage-out.json": b"no"})
    (folder / "assets").mkdir()
    os.mkfifo(folder / "fifo")
    links = {
        "latest": "real",
        "b": "latest/a",
        "out": "../secret",
        "loop": "loop",
        "dangling": "x",
        "real/up": "..",
    }
    for name, target in links.items():
        (folder / name).symlink_to(target)
    stats = stage_out(folder, OUT)
    assert stored(gcs) == {"real/a": b"yes", "latest/a": b"yes", "b": b"yes", "assets/": b""}
    assert set(stats.skipped) == {"fifo", "out", "loop", "dangling", "real/up", "latest/up", ".forestage"}
    assert b"link out of the folder" in gcs.get("b", "out/.forestage/stage-out.json")


def test_links_as_the_writer_sees_them(tmp_path):
    write_tree(tmp_path, {"epoch3/model": b"x"})
    (tmp_path / "best").symlink_to("/forestage/output/epoch3")
    (tmp_path / "beside").symlink_to("/forestage/output2/epoch3")
    tree = scan(tmp_path, seen_as="/forestage/output")
    assert ([file.path for file in tree.files], list(tree.skipped)) == (
        ["best/model", "epoch3/model"],
        ["beside"],
    )


def test_a_name_that_gcs_refuses_fails_after_the_rest_is_saved(gcs, tmp_path):
    write_tree(tmp_path, {"good": b"1", "line\nbreak": b"2", os.fsdecode(b"\xff"): b"3"})
    with pytest.raises(ForestageError, match=r"2 of the files(.|\n)*line break(.|\n)*UTF-8"):
        stage_out(tmp_path, OUT)
    assert stored(gcs) == {"good": b"1"}


@pytest.mark.parametrize("size", [3000, 70_000])
def test_a_file_that_changes_is_never_stored_torn(gcs, tmp_path, small_pieces, size):
    write_tree(tmp_path, {"last.ckpt": b"a" * size})
    first = threading.Lock()

    def overwrite_and_fail(call):
        if call.kind == "upload" and first.acquire(blocking=False):
            with open(tmp_path / "last.ckpt", "r+b") as file:
                file.write(b"b" * size)
            return 503
        return None

    gcs.faults.hook = overwrite_and_fail
    assert bulk.upload_files([(tmp_path / "last.ckpt", OUT / "last.ckpt"), (tmp_path / "gone", OUT)]) == [
        None,
        None,
    ]
    assert stored(gcs) == {}
    first.release()
    stage_out(tmp_path, OUT)
    assert stored(gcs) == {"last.ckpt": b"b" * size}


def test_a_scanned_file_that_became_a_link_is_not_followed(gcs, tmp_path):
    write_tree(tmp_path, {"out/model": b"mine", "secret": b"keys"})
    [file] = scan(tmp_path / "out").files
    (tmp_path / "out/model").unlink()
    (tmp_path / "out/model").symlink_to("../secret")
    assert bulk.upload_files([(file, OUT / "model")]) == [None]


def test_a_failed_upload_removes_its_parts(gcs, tmp_path, small_pieces):
    write_tree(tmp_path, {"big": content(9000)})
    gcs.faults.hook = lambda call: 403 if call.kind == "compose" else None
    with pytest.raises(AccessDenied):
        stage_out(tmp_path, OUT)
    assert gcs.names("b") == []


def test_who_may_not_delete_uploads_without_parts(gcs, tmp_path, small_pieces):
    files = write_tree(tmp_path, {"big": content(9000)})
    gcs.faults.denied = ["storage.objects.delete"]
    stage_out(tmp_path, OUT)
    assert stored(gcs) == files


def test_a_write_once_bucket_gets_no_parts_and_takes_further_files(gcs, tmp_path, small_pieces):
    gcs.create_bucket("b", retention=True)
    files = {}
    for name in ("first", "second"):
        files |= write_tree(tmp_path, {name: content(70_000)})
        stage_out(tmp_path, OUT)
        assert {path: data for path, data in stored(gcs).items() if data} == files
    write_tree(tmp_path, {"first": b"other"})
    with pytest.raises(Retained, match=r"out/first.*no retention policy"):
        stage_out(tmp_path, OUT)


def test_the_record_holds_only_the_largest_files(gcs, tmp_path, monkeypatch):
    monkeypatch.setattr(stage, "_MOST_RECORDED", 1)
    write_tree(tmp_path, {"a": content(70_000), "a.b": content(80_000), "a-/b": content(75_000)})
    stage_out(tmp_path, OUT)
    assert list(json.loads(gcs.get("b", "out/.forestage/stage-out.json"))["files"]) == ["a.b"]
    assert stage_out(tmp_path, OUT).uploaded_files == 0


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_parts_do_not_outlive_an_interrupted_run(gcs, tmp_path, ending):
    write_tree(tmp_path, {"big": bytes(33 << 20)})
    gcs.faults.hook = lambda call: (process.send_signal(ending), 503)[1] if call.kind == "compose" else None
    process = start("stage-out", tmp_path, OUT)
    assert "Traceback" not in process.communicate()[1]
    assert bool(gcs.names("b")) == (ending == signal.SIGKILL)
    gcs.faults = Faults()
    files = write_tree(tmp_path, {"big": b"small now"})
    stage_out(tmp_path, OUT)
    assert stored(gcs) == files


def test_progress_moves_inside_one_file(gcs, tmp_path):
    write_tree(tmp_path, {"big": content(1_200_000)})
    [info] = bulk.upload_files([(tmp_path / "big", OUT / "big")])
    gcs.faults.bytes_per_second = 1_200_000
    steps = []
    bulk.download_files([(OUT / "big", info, tmp_path / "copy")], lambda *step: steps.append(step))
    assert steps[0][0] == 0 < steps[0][1]
    assert [sum(column) for column in zip(*steps, strict=True)] == [1, 1_200_000]


def test_bulk_calls(gcs, tmp_path, small_pieces):
    files = write_tree(tmp_path / "in", SIZES)
    sources, copies = [OUT / name for name in files], [OUT / "copy" / name for name in files]
    infos = bulk.upload_files([(tmp_path / "in" / name, OUT / name) for name in files])
    gcs.faults.rewrite_bytes = 30_000
    copied = bulk.copy_objects(list(zip(sources, infos, copies, strict=True)))
    bulk.delete_objects(sources)
    assert bulk.read_many([*copies, sources[0]]) == [*files.values(), None]
    bulk.download_files(list(zip(copies, copied, [tmp_path / "back" / name for name in files], strict=True)))
    assert read_tree(tmp_path / "back") == files
    with pytest.raises(ObjectChanged, match="parts"):
        bulk.download_files([(sources[-1], infos[-1], tmp_path / "back/parts")])
    assert read_tree(tmp_path / "back") == files


def test_an_upload_is_not_cut_while_socket_buffers_drain(gcs, tmp_path, monkeypatch):
    monkeypatch.setitem(engine.STALL_SECONDS, "POST", 0.3)
    monkeypatch.setenv("FORESTAGE_RETRY_TIME", "1s")
    files = write_tree(tmp_path, {"model": content(1_500_000)})
    gcs.faults.bytes_per_second = 1_000_000
    bulk.upload_files([(tmp_path / "model", OUT / "model")])
    assert stored(gcs) == files
    assert len(gcs.calls("upload")) == 1
