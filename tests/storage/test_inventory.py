import tracemalloc

from forestage.storage.inventory import Inventory
from forestage.storage.objects import ObjectInfo
from forestage.storage.tree import LocalFile


def test_a_file_and_its_object_take_under_250_bytes():
    paths, now = [f"{number:032x}.jpg" for number in range(5000)], 18 * 10**17
    tracemalloc.start()
    try:
        files = Inventory("/out", (LocalFile(path, f"/out/{path}", 9, now, now, 10**9, 0) for path in paths))
        for path in paths:
            files.note(path, ObjectInfo(path, 9, now // 1000, 2**32 - 1, md5="m" * 24))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 250 * len(paths)
    assert files.file(7) == (paths[7], (f"/out/{paths[7]}", 9, now, now, 10**9))
    assert files.present(7, "x") == ObjectInfo("x", 9, now // 1000, 2**32 - 1, md5="m" * 24)
