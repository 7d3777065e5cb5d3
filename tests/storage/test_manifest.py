import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forestage.errors import ForestageError
from forestage.storage.checksums import combine_crc32c, crc32c, encode_crc32c
from forestage.storage.cores import available_cores
from forestage.storage.manifest import Manifest, is_manifest, load_manifest, snapshot, store_manifest
from forestage.storage.selection import Selection
from forestage.storage.table import Table
from forestage.storage.uri import Uri
from tests.storage.helpers import SOURCE, put_all, samples

NAMES = st.text(st.characters(codec="utf-8", exclude_characters="\n\r\0/."), min_size=1, max_size=8)


def manifest_of(sizes):
    return Manifest(
        SOURCE, SOURCE, Table.of((name, sizes[name], 1 << 60, 7, False) for name in sorted(sizes))
    )


@given(st.lists(st.binary(max_size=300)))
def test_checksums_of_parts_combine(parts):
    assert combine_crc32c((crc32c(part), len(part)) for part in parts) == crc32c(b"".join(parts))


def test_the_published_checksum():
    assert encode_crc32c(crc32c(b"123456789")) == "4waSgw=="


@given(st.dictionaries(NAMES, st.integers(0, 5 << 40), min_size=1))
def test_a_manifest_survives_being_stored(sizes):
    manifest = manifest_of(sizes)
    loaded = Manifest.from_bytes(manifest.to_bytes(), "here")
    assert (loaded, loaded.digest) == (manifest, manifest.digest)
    assert {row[0]: row[1] for row in loaded.files} == sizes


@given(st.data())
def test_a_damaged_manifest_is_refused_or_unharmed(data):
    manifest = manifest_of({"a": 1, "b": 2})
    stored = bytearray(manifest.to_bytes())
    stored[data.draw(st.integers(0, len(stored) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    try:
        assert Manifest.from_bytes(bytes(stored), "here") == manifest
    except ForestageError as error:
        assert "here" in str(error)


@given(st.lists(st.integers(0, 1 << 20), min_size=5, max_size=60), st.integers(1, 5))
def test_shards_are_disjoint_even_and_complete(sizes, count):
    manifest = manifest_of({f"{at:03}": size for at, size in enumerate(sizes)})
    shards = [manifest.shard(index, count) for index in range(count)]
    assert sorted(row for shard in shards for row in shard.files) == list(manifest.files)
    totals = [shard.total_bytes for shard in shards]
    assert max(totals) - min(totals) <= max(sizes)
    assert all(shard.file_count > 0 and shard.disk_bytes() <= manifest.disk_bytes(count) for shard in shards)


def test_the_digest_follows_the_content(gcs):
    put_all(gcs, samples(5))
    manifest = snapshot(SOURCE)
    stored = store_manifest(manifest, SOURCE)
    assert is_manifest(stored)
    assert load_manifest(stored) == manifest == snapshot(SOURCE)
    put_all(gcs, samples(1))
    assert snapshot(SOURCE).digest != manifest.digest


SHAPES = {
    "hashes": lambda n: hashlib.sha256(b"%d" % n).hexdigest()[:12],
    "numbered": lambda n: f"a/long/common/prefix/2026-01-01/part-{n:08}.tfrecord",
    "unpadded": lambda n: f"{n}.jpg",
    "folders": lambda n: f"class_{n % 40:03}/img_{n}.jpg",
    "words": lambda n: f"kind_{'abcdefghijklmnopqrstuvwxyz'[n % 26]}word/{n:05}.png",
    "cjk": lambda n: chr(0x4E00 + n % 50) + chr(0x4E00 + n // 50),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_listing_is_parallel_and_exact_whatever_the_names(gcs, shape):
    names = sorted(put_all(gcs, {SHAPES[shape](n): b"x" for n in range(1500)}))
    gcs.faults.page_size = 50
    assert list(snapshot(SOURCE).files.each_name()) == names
    calls = gcs.calls("list")
    assert len(calls) < 6 * 30
    assert len({call.query.get("startOffset") for call in calls}) > 10


def test_listing_is_exact_for_any_names(gcs):
    buckets = iter(range(10_000))

    @given(st.sets(st.text("01a é\U0001f600", min_size=1, max_size=5), min_size=20, max_size=70))
    def check(names):
        folder = Uri("b", str(next(buckets)))
        put_all(gcs, dict.fromkeys(names, b"x"), folder.prefix)
        assert list(snapshot(folder).files.each_name()) == sorted(names)

    gcs.faults.page_size = 9
    check()


@pytest.mark.parametrize(
    ("glob", "matched"),
    [
        ("*.jpg", {"a.jpg", "cat/b.jpg", "cat/old/c.jpg"}),
        ("**/*.jpg", {"a.jpg", "cat/b.jpg", "cat/old/c.jpg"}),
        ("cat/", {"cat/b.jpg", "cat/old/c.jpg"}),
        ("cat/*", {"cat/b.jpg", "cat/old/c.jpg"}),
        ("./cat/**/*.jpg", {"cat/b.jpg", "cat/old/c.jpg"}),
        ("old/", {"cat/old/c.jpg"}),
        ("b.jpg", {"cat/b.jpg"}),
        ("/b.jpg", set()),
        ("x[1].txt", {"x[1].txt"}),
    ],
)
def test_globs(glob, matched):
    names = {"a.jpg", "cat/b.jpg", "cat/old/c.jpg", "x[1].txt"}
    assert set(filter(Selection(include=[glob]), names)) == matched
    assert set(filter(Selection(exclude=[glob]), names)) == names - matched


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/pod/box", {"pod/cpu.max": "50000 100000", "pod/box/cpu.max": "max 100000"}),
        ("4:cpu,cpuacct:/not/mounted", {"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}),
    ],
)
def test_a_cgroup_limit_caps_the_cores(membership, files, tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(200), raising=False)
    (tmp_path / "cgroup").write_text(f"{membership}\n")
    assert available_cores(tmp_path / "cgroup", tmp_path) == 200
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_cores(tmp_path / "cgroup", tmp_path) == 1
