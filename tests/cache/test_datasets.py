"""What a bucket may hold and how it may misbehave."""

import gzip
import os
import stat

import pytest

from forestage.cache import fill
from forestage.cache.prefetch import prefetch
from forestage.emulator.faults import Faults
from forestage.errors import ForestageError
from forestage.storage.errors import AccessDenied, Corrupted, NotFound, ObjectChanged
from forestage.storage.layout import UnsafeNames
from forestage.storage.manifest import Manifest, snapshot
from forestage.storage.table import Table
from forestage.storage.uri import Uri
from tests.storage.helpers import SOURCE, content, put_all, read_tree, samples


@pytest.fixture(params=["unpinned", "pinned"])
def fetch(request, tmp_path):
    def fetch(source=SOURCE, **options):
        if request.param == "pinned":
            source, options = snapshot(source, **options), {}
        with prefetch(source, tmp_path / "cache", **options) as cached:
            return cached.path

    return fetch


def test_a_source_is_a_folder_an_object_or_a_bucket(gcs, fetch):
    everything = put_all(gcs, {"train/x": b"1", "train2/x": b"2", "train.csv": b"3"}, prefix="")
    gcs.put("b", "train/.forestage/record", b"ours")
    assert read_tree(fetch(Uri.parse("gs://b/train/"))) == {"x": b"1"}
    assert read_tree(fetch(Uri("b", "train2/x"))) == {"x": b"2"}
    assert read_tree(fetch(Uri("b"))) == everything


@pytest.mark.parametrize("source", ["gs://b/trai", "gs://b/hollow", "gs://nowhere/train"])
def test_nothing_is_never_an_empty_dataset(gcs, fetch, source, tmp_path):
    put_all(gcs, {"train/x": b"1", "hollow/": b""}, prefix="")
    with pytest.raises(NotFound, match=source):
        fetch(Uri.parse(source))
    assert not list(tmp_path.glob("cache/[ds]*/*"))


def test_names_stay_as_they_are(gcs, fetch):
    names = [
        "a b",
        "#1",
        "q?x=1",
        "100%20",
        "a+b",
        "[1]",
        "é/ñ",
        "e\u0301",
        "数据/猫",
        ".hidden",
        "x" * 255,
        "a\\b",
        "...",
    ]
    objects = put_all(gcs, {name: name.encode() for name in names})
    assert read_tree(fetch()) == objects


def test_markers_are_folders_and_other_empty_objects_are_files(gcs, fetch):
    put_all(
        gcs,
        {
            "": b"",
            "a/": b"",
            "h_$folder$": b"",
            "c": b"",
            "c/d": b"1",
            "empty": b"",
            "e//f": b"2",
            "e/./g": b"3",
        },
    )
    path = fetch()
    assert read_tree(path) == {"c/d": b"1", "empty": b"", "e/f": b"2", "e/g": b"3"}
    assert {child.name for child in path.iterdir() if child.is_dir()} == {"a", "h", "c", "e"}


@pytest.mark.parametrize(
    ("objects", "culprit"),
    [
        ({"../../../../x": b"1"}, "../../../../x"),
        ({"a/../": b""}, "a/../"),
        ({"a": b"1", "a/b": b"2"}, "a"),
        ({"a//b": b"1", "a/b": b"2"}, "a//b"),
        ({"é" * 128: b"1"}, "é" * 128),
    ],
)
def test_unsafe_names_are_refused_before_any_download(gcs, fetch, objects, culprit, tmp_path):
    put_all(gcs, objects | {"fine": b"0"})
    with pytest.raises(UnsafeNames, match="--exclude") as refusal:
        fetch()
    assert f"gs://b/train/{culprit}:" in str(refusal.value)
    assert not gcs.calls("read")
    assert not any(read_tree(tmp_path).values())
    kept = {name: data for name, data in objects.items() if name != culprit}
    assert read_tree(fetch(exclude=[culprit])) == kept | {"fine": b"0"}


@pytest.mark.parametrize("late", [{"z/../../x": b"1"}, {"0": b"1"}, {"6/00006.bin/x": b"1"}])
def test_an_unsafe_name_late_in_the_listing_leaves_nothing_behind(gcs, late, tmp_path):
    put_all(gcs, samples(60) | late)
    gcs.faults.page_size = 5
    with pytest.raises(UnsafeNames):
        prefetch(SOURCE, tmp_path / "cache")
    assert not any(read_tree(tmp_path).values())


def test_downloads_run_only_a_little_ahead_of_the_listing(gcs, tmp_path, monkeypatch):
    monkeypatch.setattr(fill, "_BYTES_AHEAD_OF_LISTING", 500)
    objects = put_all(gcs, samples(60))
    put_all(gcs, {"z/../../x": b"1"})
    gcs.faults.page_size = 5
    with pytest.raises(UnsafeNames):
        prefetch(SOURCE, tmp_path / "cache")
    assert len(gcs.calls("read")) <= 5
    with prefetch(SOURCE, tmp_path / "cache", exclude=["z/"]) as dataset:
        assert read_tree(dataset.path) == objects


def test_a_forged_manifest_cannot_write_outside(gcs, tmp_path):
    for files, folders in [([("../../../x", 0, 1, 0, 0)], ()), ([("x", 0, 1, 0, 0)], ("../../../y",))]:
        with pytest.raises(UnsafeNames):
            prefetch(Manifest(SOURCE, SOURCE, Table.of(files), folders), tmp_path / "cache")
    assert os.listdir(tmp_path) == ["cache"]


def test_gzip_encoding_is_decoded_and_a_gz_file_is_not(gcs, fetch):
    text = content(1000) * 3000
    packed = gzip.compress(text, 1)
    gcs.put("b", "train/encoded.txt", packed, content_encoding="gzip")
    gcs.put("b", "train/plain.gz", packed, composite=True)
    faults = iter(["flipped_bit", "short_body"])
    gcs.faults.hook = lambda call: next(faults, None) if call.name.endswith(".txt") else None
    assert read_tree(fetch()) == {"encoded.txt": text, "plain.gz": packed}
    gcs.requests.clear()
    fetch()
    assert not gcs.calls("read")


def test_invalid_gzip_is_named(gcs, fetch):
    gcs.put("b", "train/cut", gzip.compress(content(500))[:-20], content_encoding="gzip")
    with pytest.raises(Corrupted, match="train/cut"):
        fetch()


def test_empty_pages_do_not_end_a_listing(gcs, fetch):
    objects = put_all(gcs, samples(30))
    gcs.faults = Faults(page_size=10, empty_pages=True)
    assert read_tree(fetch()) == objects


def test_downloads_begin_while_listing_goes_on(gcs, tmp_path):
    objects = put_all(gcs, samples(30))
    gcs.faults.page_size = 3
    assert read_tree(prefetch(SOURCE, tmp_path).path) == objects
    kinds = [call.kind for call in gcs.requests]
    assert "list" in kinds[kinds.index("read") :]


def test_anybody_reads_and_nobody_writes(gcs, tmp_path, small_pieces):
    put_all(gcs, {"a/small": b"1", "a/large": content(5000)})
    umask = os.umask(0o077)
    try:
        path = prefetch(SOURCE, tmp_path / "cache").path
    finally:
        os.umask(umask)
    modes = {child.name: stat.S_IMODE(child.stat().st_mode) for child in [path, *path.rglob("*")]}
    assert modes == {"data": 0o555, "a": 0o555, "small": 0o444, "large": 0o444}
    assert all(folder.stat().st_mode & 0o005 == 0o005 for folder in path.parents[:3])


@pytest.mark.parametrize("size", [10, 5000])
def test_a_pinned_object_that_changed_is_named(gcs, tmp_path, small_pieces, size):
    put_all(gcs, {"x": content(size), "y": b"same"})
    manifest = snapshot(SOURCE)
    changed = put_all(gcs, {"x": content(size, seed=1)})
    with pytest.raises(ObjectChanged, match="gs://b/train/x"):
        prefetch(manifest, tmp_path)
    assert not os.listdir(tmp_path / "datasets")
    assert read_tree(prefetch(SOURCE, tmp_path).path) == changed | {"y": b"same"}


def test_an_unpinned_source_that_changes_midway_is_listed_again(gcs, tmp_path):
    put_all(gcs, {"x": b"old"})
    once = iter([True])
    gcs.faults.hook = lambda call: (
        put_all(gcs, {"x": b"new"}) and None if call.kind == "read" and next(once, False) else None
    )
    assert read_tree(prefetch(SOURCE, tmp_path).path) == {"x": b"new"}


def test_every_byte_is_right_through_faults(gcs, tmp_path, small_pieces, with_workers):
    objects = put_all(gcs, samples(200) | {"many-ranges": content(150_000)})
    gcs.faults = Faults(
        too_many_requests=0.03, server_error=0.04, reset=0.03, short_body=0.05, flipped_bit=0.02, page_size=40
    )
    cached = prefetch(SOURCE, tmp_path)
    assert read_tree(cached.path) == objects
    assert (cached.stats.fetched_files, cached.stats.fetched_bytes) == (201, 170_000)
    assert "flipped_bit" in {call.fault for call in gcs.requests if call.name == "train/many-ranges"}


@pytest.mark.parametrize("fault", ["short_body", "stall"])
def test_a_large_object_goes_on_from_where_it_stopped(gcs, tmp_path, quick_stalls, fault):
    objects = put_all(gcs, {"large": content(2 << 20)})
    faults = iter([fault])
    gcs.faults.hook = lambda call: next(faults, None) if call.kind == "read" else None
    assert read_tree(prefetch(SOURCE, tmp_path).path) == objects
    assert f"bytes={1 << 20}-{(2 << 20) - 1}" in [call.headers.get("range") for call in gcs.calls("read")]


@pytest.mark.parametrize("size", [10, 5000])
def test_bytes_that_never_match_are_never_shown(gcs, tmp_path, small_pieces, size):
    put_all(gcs, {"x": content(size)})
    gcs.faults.flipped_bit = 1
    with pytest.raises(Corrupted, match="train/x"):
        prefetch(SOURCE, tmp_path)
    assert not os.listdir(tmp_path / "datasets")


def test_throttling_outlasts_the_retry_time(gcs, tmp_path, monkeypatch):
    objects = put_all(gcs, samples(400))
    monkeypatch.setenv("FORESTAGE_RETRY_TIME", "0.5s")
    gcs.faults.requests_per_second = 250
    assert read_tree(prefetch(SOURCE, tmp_path).path) == objects
    assert 429 in {call.status for call in gcs.requests}


def test_a_workers_refusal_reaches_the_user(gcs, tmp_path, with_workers):
    put_all(gcs, samples(30))
    gcs.faults.hook = lambda call: 403 if call.name == "train/0/00007.bin" else None
    with pytest.raises(AccessDenied, match=r"00007\.bin.*storage\.objects\.get"):
        prefetch(SOURCE, tmp_path)


def test_shards_cover_the_dataset(gcs, tmp_path):
    objects = put_all(gcs, samples(21))
    shards = [prefetch(SOURCE, tmp_path, shard=(index, 3)) for index in range(3)]
    trees = [read_tree(shard.path) for shard in shards]
    assert [len(tree) for tree in trees] == [7, 7, 7]
    assert trees[0] | trees[1] | trees[2] == objects
    assert len({shard.digest for shard in shards}) == 1
    with pytest.raises(ForestageError, match="too few"):
        prefetch(SOURCE, tmp_path, shard=(0, 22))


def test_what_gcs_inflates_on_the_way_is_refused_until_it_can_be_verified(gcs, fetch):
    metadata = {"content_encoding": "gzip", "content_type": "application/gzip"}
    gcs.put("b", "train/x", gzip.compress(b"text"), **metadata)
    with pytest.raises(ForestageError, match="no-transform"):
        fetch()
    gcs.put("b", "train/x", gzip.compress(b"text"), cache_control="no-transform", **metadata)
    assert read_tree(fetch()) == {"x": b"text"}
