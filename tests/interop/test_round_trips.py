"""Google's client writes what forestage reads, and reads what forestage writes."""

import gzip
import random

import pytest

from forestage.cache.packs import pack
from forestage.cache.prefetch import prefetch
from forestage.errors import ForestageError
from forestage.storage import bulk
from forestage.storage.client import Client
from forestage.storage.errors import Conflict
from forestage.storage.manifest import snapshot
from forestage.storage.stage import stage_out
from forestage.storage.uri import Uri

pytestmark = pytest.mark.slow

ROOT = Uri("interop", "")
FILES = {
    "plain.txt": b"text\r\n--boundary--\r\n",
    "empty": b"",
    "deep/er/a b#c?d%20e+f[1].bin": bytes(range(256)),
    "données/漢字": b"unicode",
    "archive.gz": gzip.compress(b"stays compressed"),
}
# Large enough to go in ranges and in parts.
LARGE = {"large.bin": random.Random(0).randbytes(1_000_003) * 150}


def put(bucket, folder, files):
    for name, data in files.items():
        bucket.blob(f"{folder}/{name}").upload_from_string(data)


def in_bucket(bucket, folder):
    blobs = [blob for blob in bucket.list_blobs(prefix=f"{folder}/") if "/.forestage/" not in blob.name]
    return {blob.name.removeprefix(f"{folder}/"): blob.download_as_bytes(checksum="crc32c") for blob in blobs}


def on_disk(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def differing(actual, expected):
    return sorted(name for name in actual.keys() | expected.keys() if actual.get(name) != expected.get(name))


def test_prefetch(bucket, tmp_path):
    put(bucket, "train", FILES | LARGE)
    put(bucket, "train2", {"other": b"not in the dataset"})
    encoded = bucket.blob("train/encoded.txt")
    encoded.content_encoding = "gzip"
    encoded.upload_from_string(gzip.compress(b"decoded"))
    bucket.blob("train/composed").compose([bucket.blob("train/plain.txt")] * 2)
    expected = FILES | LARGE | {"encoded.txt": b"decoded", "composed": FILES["plain.txt"] * 2}
    assert differing(on_disk(prefetch(ROOT / "train", tmp_path).path), expected) == []


def test_a_listing_of_several_pages(bucket):
    names = [f"many/{random.Random(number).getrandbits(64):x}" for number in range(1100)]
    for name in names:
        bucket.blob(name).upload_from_string(b"x")
    assert [info.name for info in Client().list(ROOT / "many")] == sorted(names)
    assert snapshot(ROOT / "many").file_count == len(names)


def test_a_pinned_object_that_was_overwritten_is_refused(bucket, tmp_path):
    put(bucket, "train", {"x": b"one"})
    manifest = snapshot(ROOT / "train")
    put(bucket, "train", {"x": b"two"})
    with pytest.raises(ForestageError, match="train/x"):
        prefetch(manifest, tmp_path)


def test_stage_out_twice(bucket, tmp_path):
    for name, data in (FILES | LARGE).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
    (tmp_path / "assets").mkdir()
    stage_out(tmp_path, ROOT / "out")
    assert differing(in_bucket(bucket, "out"), FILES | LARGE | {"assets/": b""}) == []
    # No upload part is left anywhere.
    assert sum(blob.size for blob in bucket.list_blobs()) < len(LARGE["large.bin"]) + 100_000

    before = {blob.name: blob.generation for blob in bucket.list_blobs() if "/.forestage/" not in blob.name}
    (tmp_path / "plain.txt").write_bytes(b"changed")
    stage_out(tmp_path, ROOT / "out")
    assert [name for name in before if bucket.get_blob(name).generation != before[name]] == ["out/plain.txt"]


def test_copy_and_delete(bucket):
    put(bucket, "from", FILES)
    sources = list(Client().list(ROOT / "from"))
    bulk.copy_objects([(ROOT / info.name, info, ROOT / f"to{info.name[4:]}") for info in sources])
    bulk.delete_objects([ROOT / info.name for info in sources])
    assert (in_bucket(bucket, "from"), in_bucket(bucket, "to")) == ({}, FILES)


def test_create_only_write(bucket):
    Client().write(ROOT / "record", b"first", if_generation=0)
    with pytest.raises(Conflict):
        Client().write(ROOT / "record", b"second", if_generation=0)
    assert bucket.blob("record").download_as_bytes() == b"first"


def test_packs_alone_rebuild_the_dataset(bucket, tmp_path):
    files = {name: data for name, data in FILES.items() if data}
    put(bucket, "train", files)
    manifest = snapshot(ROOT / "train")
    pack(manifest, ROOT / "packs")
    for name in files:
        bucket.blob(f"train/{name}").delete()
    assert on_disk(prefetch(manifest, tmp_path, packs=ROOT / "packs").path) == files
