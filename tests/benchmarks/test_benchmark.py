"""The benchmark's checks must be able to fail, and its report must say what happened."""

import io
import random
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import google_crc32c
import pytest
import requests

from benchmarks import buckets, install, processes, report
from benchmarks.datasets import MIB, Dataset, in_folders
from benchmarks.race import Result

DATASET = Dataset(2, 5 * MIB, in_folders)
FIRST = in_folders(0)


def flip_last_bit(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda path: None, ""),
        (flip_last_bit, f"{FIRST} has the wrong bytes"),
        (lambda path: path.write_bytes(path.read_bytes() + b"x"), f"{FIRST} has the wrong bytes"),
        (lambda path: path.unlink(), f"{FIRST} is missing"),
        (lambda path: path.with_suffix(".partial").touch(), "1 too many"),
    ],
)
def test_a_damaged_copy_is_caught(tmp_path, damage, fault):
    DATASET.write(tmp_path)
    damage(tmp_path / FIRST)
    listing = {
        str(path.relative_to(tmp_path)): (path.stat().st_size, google_crc32c.value(path.read_bytes()))
        for path in tmp_path.glob("*/*")
    }
    assert DATASET.fault_in_folder(tmp_path) == DATASET.fault_in_listing(listing) == fault


def test_a_stale_copy_is_caught(tmp_path):
    DATASET.write(tmp_path)
    assert replace(DATASET, changed=True).fault_in_folder(tmp_path) == f"{FIRST} has the wrong bytes"


def test_failures_and_time_limits_are_told_apart():
    failed = processes.run([["/bin/sh", "-c", "echo broken >&2; exit 3"]], {}, 100)
    assert (failed.stopped, failed.error) == (False, "exit 3: broken")
    stopped = processes.run([["/bin/sh", "-c", "sleep 1000 & wait"]], {}, 0)
    assert (stopped.stopped, stopped.error) == (True, "")


def test_docs_compare_only_with_peers_that_delivered(tmp_path):
    counters = {"requests": 30_000, "throttled": 0, "bytes": 400, "server_cpu_seconds": 1}
    results = [
        Result("forestage", "done", 4, 3, 0, "", counters),
        Result("s5cmd", "wrong", 1, 1, 0, "", counters),
        Result("rclone", "done", 10, 9, 0, "", counters),
        Result("gcloud", "stopped", 6, 1, 0, "", counters),
    ]
    page, record = tmp_path / "benchmarks.md", tmp_path / "results.json"
    page.write_text((install.ROOT / "docs/benchmarks.md").read_text())
    for workload in ("huge", "small"):
        report.write_docs({workload: report.Measured("a laptop", 1000, results)}, record, page)
    text = page.read_text()
    assert text.count("| 4.00 s | **2.5×** | wrong |  |  | *10.00 s* |  | > 6.0 s (40%) |  |") == 2  # noqa: RUF001
    assert "| forestage | 3.0 s | 25% | 30,000 |" in text
    assert "## Method" in text
    assert "10.00 s rclone" in "".join(ElementTree.parse(tmp_path / "benchmarks.svg").getroot().itertext())


@pytest.mark.slow
def test_the_model_checks_uploads_and_caps_reads(tmp_path, monkeypatch):
    from google.api_core.exceptions import BadRequest
    from google.cloud import storage

    data = random.Random(0).randbytes(MIB + 3)
    with buckets.model(tmp_path) as model:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", model.endpoint)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", model.certificate)
        bucket = storage.Client(project="p").bucket(model.packs.bucket)
        bucket.blob("bench/x", chunk_size=MIB // 4).upload_from_file(io.BytesIO(data))
        assert model.listing(model.packs) == {"x": (len(data), google_crc32c.value(data))}
        assert bucket.blob("bench/x").download_as_bytes(start=5, end=MIB) == data[5 : MIB + 1]
        wrong = bucket.blob("bench/y")
        wrong.crc32c = "4waSgw=="
        with pytest.raises(BadRequest):
            wrong.upload_from_string(b"not 123456789", checksum=None)
        model.cap_reads(1)
        assert requests.get(f"{model.endpoint}/kept/bench/x").status_code == 429
        assert model.counters()["throttled"] == 1


def bench(tmp_path, arguments):
    command = [sys.executable, "-m", "benchmarks", "--scale", "0.002", "--dir", tmp_path, *arguments.split()]
    done = subprocess.run(command, cwd=install.ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert list(tmp_path.iterdir()) == []
    return done.stderr


@pytest.mark.slow
def test_forestage_delivers_every_workload_on_the_model(tmp_path):
    assert bench(tmp_path, "-t forestage").count(" done ") == 12
    assert " done " in bench(tmp_path, "-w capped -t forestage-packs")


@pytest.mark.slow
def test_a_users_bucket_is_left_as_it_was(gcs, tmp_path):
    gcs.put("b", "scratch/theirs", b"kept")
    log = bench(tmp_path, "--bucket gs://b/scratch -w small -w upload-small -t forestage -t transfer-manager")
    assert log.count(" done ") == 4
    assert gcs.names("b") == ["scratch/theirs"]
