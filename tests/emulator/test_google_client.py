"""Google's own client is the judge of whether the emulator speaks the JSON API."""

import gzip
import random

import pytest
from google.api_core import exceptions
from google.cloud import storage

MIB = 1 << 20


@pytest.fixture
def bucket(gcs):
    with storage.Client(project="p")._http as session:
        yield storage.Client(project="p", _http=session).bucket("b")


@pytest.mark.parametrize("name", ["a/b c#?%20+[1]é漢", "../x", "a//b", "dir/", "a/compose"])
def test_round_trip(gcs, bucket, name):
    bucket.blob(name).upload_from_string(b"123456789", content_type="text/csv", checksum="crc32c")
    blob = bucket.get_blob(name)
    assert (blob.size, blob.crc32c, blob.content_type) == (9, "4waSgw==", "text/csv")
    assert blob.media_link.startswith(gcs.url)
    assert blob.download_as_bytes(checksum="crc32c") == gcs.get("b", name) == b"123456789"
    assert blob.download_as_bytes(start=2, end=4) == b"345"
    assert blob.download_as_bytes(start=-2) == b"89"
    with pytest.raises(exceptions.RequestRangeNotSatisfiable):
        blob.download_as_bytes(start=9)
    blob.delete()
    assert gcs.names("b") == []


def test_listing(gcs, bucket):
    names = ["t.csv", "t/", "t/a", "t/d/", "t/d/1", "t/d/2.txt", "t/e/1.txt", "t/z", "t2/x"]
    for name in reversed(names):
        gcs.put("b", name, b"")
    gcs.faults.page_size, gcs.faults.empty_pages = 2, True

    def listed(**options):
        blobs = bucket.list_blobs(**options)
        return [blob.name for blob in blobs], sorted(blobs.prefixes)

    assert listed() == (names, [])
    assert len(gcs.calls("list")) == 10
    assert listed(prefix="t/", delimiter="/") == (["t/", "t/a", "t/z"], ["t/d/", "t/e/"])
    assert "t/d/" in listed(prefix="t/", delimiter="/", include_trailing_delimiter=True)[0]
    assert listed(start_offset="t/d/1", end_offset="t/z")[0] == ["t/d/1", "t/d/2.txt", "t/e/1.txt"]
    assert listed(match_glob="**/[!2].{txt,csv}")[0] == ["t.csv", "t/e/1.txt"]
    assert listed(fields="items(name)")[0] == []  # The mask drops the token, as it does on GCS.
    assert listed(fields="items/name,nextPageToken")[0] == names


def test_generations_and_preconditions(gcs, bucket):
    first = gcs.put("b", "x", b"one")
    with pytest.raises(exceptions.PreconditionFailed):
        bucket.blob("x").upload_from_string(b"two", if_generation_match=0)
    bucket.blob("x").upload_from_string(b"two", if_generation_match=first)
    with pytest.raises(exceptions.NotFound):
        bucket.blob("x", generation=first).download_as_bytes()
    with pytest.raises(exceptions.PreconditionFailed):
        bucket.blob("x").delete(if_generation_match=first)
    gcs.create_bucket("b", versioning=True)
    third = gcs.put("b", "x", b"three")
    gcs.delete("b", "x")
    assert bucket.blob("x", generation=third).download_as_bytes() == b"three"


def test_resumable_upload_survives_faults(gcs, bucket):
    data = random.Random(0).randbytes(3 * MIB + 5)
    faults = iter(["server_error", None, "lost_reply"])
    gcs.faults.hook = lambda call: next(faults, None) if call.kind == "upload_chunk" else None
    retry = storage.retry.DEFAULT_RETRY.with_delay(0.01)
    with bucket.blob("big").open("wb", chunk_size=MIB, checksum=None, retry=retry) as stream:
        stream.write(data)
    assert gcs.get("b", "big") == data
    assert {"server_error", "lost_reply"} < {call.fault for call in gcs.requests}


@pytest.mark.parametrize("size", [10, 9 * MIB])
def test_damaged_upload_is_refused(gcs, bucket, size):
    gcs.faults.flipped_upload = 1
    with pytest.raises(exceptions.BadRequest, match="CRC32C"):
        bucket.blob("x").upload_from_string(bytes(size), checksum="crc32c")
    assert gcs.names("b") == []


def test_gzip_transcoding(gcs, bucket):
    stored = gzip.compress(b"text " * 50)
    gcs.put("b", "x", stored, content_encoding="gzip")
    assert bucket.blob("x").download_as_bytes() == b"text " * 50
    assert bucket.blob("x").download_as_bytes(raw_download=True) == stored


def test_compose_rewrite_copy_and_patch(gcs, bucket):
    gcs.put("b", "1", b"12345")
    gcs.put("b", "2", b"6789")
    whole = bucket.blob("whole")
    with pytest.raises(exceptions.BadRequest):
        whole.compose([bucket.blob("1")] * 33)
    whole.compose([bucket.blob("1"), bucket.blob("2")], delete_source_objects=True)
    assert (whole.crc32c, whole.md5_hash, whole.component_count) == ("4waSgw==", None, 2)

    gcs.faults.rewrite_bytes = 5
    token, done, size = bucket.blob("rewritten").rewrite(whole)
    assert (done, size, gcs.names("b")) == (5, 9, ["whole"])
    assert bucket.blob("rewritten").rewrite(whole, token=token) == (None, 9, 9)
    copy = bucket.copy_blob(whole, bucket, "copied")
    assert gcs.get("b", "rewritten") == gcs.get("b", "copied") == b"123456789"

    copy.metadata = {"k": "v"}
    copy.patch()
    assert (copy.metageneration, gcs.stat("b", "copied")["metadata"]) == (2, {"k": "v"})


def test_buckets_and_access(gcs, bucket):
    client = bucket.client
    assert client.lookup_bucket("new") is None
    client.create_bucket("new")
    assert gcs.names("new") == []

    gcs.create_bucket("paid", requester_pays=True)
    with pytest.raises(exceptions.BadRequest, match="requester pays"):
        list(client.list_blobs("paid"))
    assert list(client.bucket("paid", user_project="p").list_blobs()) == []

    gcs.faults.refuse_writes = True
    with pytest.raises(exceptions.Forbidden, match=r"storage\.objects\.create"):
        bucket.blob("x").upload_from_string(b"")
    asked = ["storage.objects.get", "storage.objects.create"]
    assert bucket.test_iam_permissions(asked) == ["storage.objects.get"]
