import pytest

from forestage.cache.prefetch import prefetch
from forestage.emulator.certificate import make_certificate
from forestage.storage import engine
from forestage.storage.stage import stage_out
from tests.storage.helpers import SOURCE, content, read_tree, samples, write_tree
from tests.storage.http2_front import Http2Front


@pytest.fixture
def front(gcs, tmp_path, monkeypatch):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    make_certificate(certificate, key)
    server = Http2Front(gcs, certificate, key)
    with server.serving() as url:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", url)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
        yield server


@pytest.mark.parametrize("fault", ["refuse", "reset", "quiet_reset", "goaway", "drop", "silence"])
@pytest.mark.parametrize("direction", ["up", "down"])
def test_a_round_trip_is_exact(front, gcs, tmp_path, small_pieces, monkeypatch, fault, direction):
    if fault == "silence":
        monkeypatch.setattr(engine, "STALL_SECONDS", dict.fromkeys(engine.STALL_SECONDS, 0.4))
    files = write_tree(tmp_path / "in", samples(30) | {"parts": content(5000)})
    front.fault, front.most = fault, 1 if fault == "silence" else 8
    front.rate = 0.3 * (direction == "up")
    stage_out(tmp_path / "in", SOURCE)
    front.rate = 0.3 * (direction == "down")
    with prefetch(SOURCE, tmp_path / "cache") as dataset:
        assert read_tree(dataset.path) == files
    assert front.seen[fault]
    assert not gcs.names("b", "train/.forestage/parts/")
