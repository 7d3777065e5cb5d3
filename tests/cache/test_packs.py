import pytest

from forestage.cache import packs
from forestage.cache.packs import pack
from forestage.cache.prefetch import prefetch
from forestage.emulator.faults import Faults
from forestage.storage.errors import AccessDenied
from forestage.storage.manifest import snapshot
from forestage.storage.uri import Uri
from tests.storage.helpers import SOURCE, content, put_all, read_tree, samples

PACKS = Uri("b", "packs")


@pytest.fixture
def objects(gcs, monkeypatch):
    monkeypatch.setattr(packs, "PACK_BYTES", 4000)
    objects = put_all(gcs, samples(100) | {"empty": b"", "large": content(2 << 20)})
    assert pack(snapshot(SOURCE), PACKS).uploaded_files == 100
    gcs.requests.clear()
    return objects


def read_directly(gcs):
    return sorted(
        call.name.removeprefix("train/") for call in gcs.calls("read") if call.name.startswith("train/")
    )


def pack_names(gcs):
    return [name for name in gcs.names("b", "packs/") if name.endswith(".pack")]


def test_small_files_come_from_packs(gcs, objects, tmp_path, with_workers):
    cached = prefetch(SOURCE, tmp_path, packs=PACKS)
    assert read_tree(cached.path) == objects
    assert (read_directly(gcs), len(gcs.calls("read")), cached.stats.fetched_files) == (["large"], 5, 102)


def test_a_shard_takes_its_part_of_the_packs(gcs, objects, tmp_path):
    trees = [read_tree(prefetch(SOURCE, tmp_path, packs=PACKS, shard=(at, 3)).path) for at in range(3)]
    assert (trees[0] | trees[1] | trees[2], read_directly(gcs)) == (objects, ["large"])


def test_packing_again_reads_only_the_changes(gcs, objects, tmp_path):
    assert pack(snapshot(SOURCE), PACKS).uploaded_files == 0
    assert not gcs.calls("upload")
    changes = put_all(gcs, {"0/00000.bin": content(100, "other"), "new": b"1"})
    pack(snapshot(SOURCE), PACKS)
    assert read_directly(gcs) == sorted(changes)
    gcs.requests.clear()
    assert read_tree(prefetch(SOURCE, tmp_path, packs=PACKS).path) == objects | changes
    assert read_directly(gcs) == ["large"]


def test_packs_that_are_mostly_dead_are_replaced(gcs, objects, tmp_path):
    old = pack_names(gcs)
    manifest = snapshot(SOURCE, include=["*0.bin"])
    pack(manifest, PACKS)
    [new] = pack_names(gcs)
    assert new not in old
    assert read_tree(prefetch(manifest, tmp_path, packs=PACKS).path) == {
        name: data for name, data in objects.items() if name.endswith("0.bin")
    }


def test_stale_lost_and_corrupt_packs_never_give_a_wrong_byte(gcs, objects, tmp_path):
    changes = put_all(gcs, {"0/00000.bin": content(100, "other")})
    gcs.delete("b", pack_names(gcs)[0])
    faults = iter(["flipped_bit", "short_body"] * 2)
    gcs.faults.hook = lambda call: next(faults, None) if call.name.endswith(".pack") else None
    assert read_tree(prefetch(SOURCE, tmp_path, packs=PACKS).path) == objects | changes


def test_without_packs_the_objects_are_read(gcs, objects, tmp_path):
    assert read_tree(prefetch(SOURCE, tmp_path, packs=Uri("b", "elsewhere")).path) == objects


def test_a_failed_packing_leaves_the_packs_as_they_were(gcs, objects):
    before = gcs.names("b", "packs/")
    put_all(gcs, {"new": b"1"})
    gcs.faults = Faults(hook=lambda call: 403 if call.writes and call.name.endswith("index") else None)
    with pytest.raises(AccessDenied):
        pack(snapshot(SOURCE), PACKS)
    assert gcs.names("b", "packs/") == before
