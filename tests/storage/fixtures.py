import pytest

from forestage.storage import download, engine, pool, retry, upload


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(retry, "_FIRST_DELAY", 0.002)


@pytest.fixture
def small_pieces(monkeypatch):
    """Files of a few kilobytes take the paths of large ones."""
    monkeypatch.setattr(download, "HELD_IN_MEMORY", 2000)
    monkeypatch.setattr(download, "RANGE_BYTES", 1000)
    monkeypatch.setattr(upload, "HELD_IN_MEMORY", 2000)
    monkeypatch.setattr(upload, "SMALLEST_PART", 2000)
    monkeypatch.setattr(upload, "_LARGEST_PART", 2000)


@pytest.fixture
def with_workers(monkeypatch):
    monkeypatch.setenv("FORESTAGE_PROCESSES", "3")
    monkeypatch.setattr(pool, "_FILES_PER_PROCESS", 1)


@pytest.fixture
def quick_stalls(monkeypatch):
    monkeypatch.setitem(engine.STALL_SECONDS, "GET", 0.5)
