import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forestage.storage.uri import Uri
from forestage.usage.cgroup import Cgroup
from forestage.usage.gpu import GpuReading, parse_metrics
from forestage.usage.processes import Ledger
from forestage.usage.procfs import Process
from forestage.usage.report import build_report
from forestage.usage.sampler import Sampler
from forestage.usage.series import MAX_POINTS, Series

ACTORS = [sys.executable, str(Path(__file__).with_name("actors.py"))]
MIB = 2**20


def exposition(*samples):
    lines = [
        "# HELP DCGM_FI_DEV_GPU_UTIL GPU utilization (in %).",
        "# TYPE DCGM_FI_DEV_GPU_UTIL gauge",
        'DCGM_FI_DEV_GPU_UTIL{gpu="7",UUID="GPU-7",device="nvidia7",modelName="NVIDIA L4",Hostname="n"} 0',
    ]
    for metric, gpu, pod, value in samples:
        lines.append(
            f'DCGM_FI_{metric}{{gpu="{gpu}",UUID="GPU-{gpu}",pci_bus_id="00000000:00:03.0",device="nvidia{gpu}",'
            f'modelName="NVIDIA L4",Hostname="n",DCGM_FI_DRIVER_VERSION="550.90.07",container="trainer",'
            f'namespace="team",pod="{pod}"}} {value}'
        )
    return "\n".join(lines) + "\n"


@pytest.fixture
def exporter():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == "/metrics" else 404)
            self.end_headers()
            page = exposition(
                ("DEV_GPU_UTIL", 0, "job-worker-0", 80),
                ("DEV_GPU_UTIL", 1, "job-worker-0", 60),
                ("DEV_GPU_UTIL", 2, "job-worker-01", 5),
                ("DEV_FB_USED", 0, "job-worker-0", 2048),
            )
            self.wfile.write(page.encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_local_trainer_is_measured_with_its_children_and_without_its_neighbours(gcs, tmp_path, exporter):
    uid = f"pod-{os.getpid()}"
    env = {**os.environ, "FORESTAGE_POD_UID": uid, "FORESTAGE_NODE_NAME": "127.0.0.1"}
    options = json.dumps({"pod_uid": uid, "local": True, "dcgm_url": f"{{node}}:{exporter}"})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*ACTORS, "agent", options], env=env, cwd=tmp_path, **pipes) as agent:
        assert agent.stdout.readline() == b"ready\n"
        subprocess.run([*ACTORS, "launcher"], env=env, cwd=tmp_path, check=True)
    report = build_report(Uri("b", "run"))
    totals = report.to_json()["totals"]
    print(totals["trainer"])
    assert totals["trainer"]["cpu_seconds"] == pytest.approx(2.4, rel=0.1)
    assert 0.5 < totals["overhead"]["cpu_seconds"] < 2
    if totals["overhead"]["disk_written_bytes"] > 8 * MIB:  # Nothing reaches storage on a tmpfs.
        assert totals["trainer"]["disk_written_bytes"] == pytest.approx(40 * MIB, rel=0.1)
    assert totals["network_sent_bytes"] is None
    assert (totals["gpu_utilisation"], totals["gpu_memory_peak_bytes"]) == (
        pytest.approx(0.7, abs=0.01),
        2**31,
    )
    assert report.metrics()["cache_hit_rate"] == 0.75
    assert "GPU utilisation over time" in report.to_html()


def test_a_sampler_whose_bucket_is_missing_raises_nothing(gcs, caplog, monkeypatch):
    monkeypatch.setattr("forestage.usage.records.log.handlers", [caplog.handler])
    sampler = Sampler(
        Uri("gone", "run"), attempt=1, replica="worker-0", pod_uid="u", pod_name="p", local=True
    )
    sampler.start()
    sampler.mark("prefetch_ended")
    sampler.stop()
    sampler.stop()
    assert "usage could not be saved" in caplog.text


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        ([("PROF_GR_ENGINE_ACTIVE", 0, "p", "0.250000")], GpuReading(25, None)),
        ([("PROF_GR_ENGINE_ACTIVE", 0, "p", 0.25), ("DEV_GPU_UTIL", 0, "p", 0)], GpuReading(0, None)),
        ([("DEV_GPU_UTIL", 0, "p", 2147483634)], None),
        ([("DEV_GPU_UTIL", 0, "other", 50)], None),
    ],
)
def test_gpu_metrics(samples, expected):
    assert parse_metrics(exposition(*samples), "p") == expected


def totals_after(*tables, reaper=None):
    """Each table is {pid: (parent, amount)}, or with a third item for a process whose I/O is hidden."""
    ledger = Ledger(reaper)
    for table in tables:
        ledger.account(
            {
                pid: Process(pid, parent, pid, False, amount, 0, None if hidden else (0, amount))
                for pid, (parent, amount, *hidden) in table.items()
            }
        )
    return ledger.cpu_seconds, ledger.disk[1]


def test_a_child_counts_once_after_its_parent_has_waited_for_it():
    assert totals_after({5: (0, 1), 6: (5, 2), 7: (6, 4)}, {5: (0, 9)}, {}) == (9, 9)


def test_an_orphan_keeps_what_it_used():
    assert totals_after({5: (0, 1), 6: (1, 4)}, {5: (0, 3)}) == (7, 7)
    assert totals_after({1: (0, 0), 5: (0, 1), 6: (5, 4)}, {1: (0, 5)}, reaper=1) == (6, 6)


def test_a_rank_below_a_process_whose_io_is_hidden_counts_once():
    tables = {5: (0, 0), 6: (5, 0, "hidden"), 7: (6, 8)}, {5: (0, 0), 6: (5, 8, "hidden")}, {5: (0, 8)}
    assert totals_after(*tables) == (8, 8)


@pytest.mark.parametrize(
    "files",
    [
        {
            "cgroup.controllers": "cpu io memory",
            "cpu.stat": "usage_usec 2500000\nuser_usec 2000000\n",
            "memory.stat": "anon 100\nfile 9000\nshmem 20\nanon_thp 50\ninactive_anon 70\nshmem_thp 5\n",
            "io.stat": "9:0 rbytes=60 wbytes=80 rios=1 wios=1 dbytes=0\n259:0 rbytes=30 wbytes=40 rios=1\n",
        },
        {
            "cpuacct/cpuacct.usage": "2500000000\n",
            "memory/memory.stat": "rss 100\nshmem 20\ntotal_cache 9000\ntotal_rss 100\ntotal_shmem 20\n",
            "blkio/blkio.throttle.io_service_bytes": "9:0 Read 60\n9:0 Write 80\n9:0 Total 140\nTotal 140\n",
        },
    ],
)
def test_a_cgroup_is_read_only_if_it_is_the_process_s_own(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).with_name("cgroup.procs").write_text("17\n170\n")
    cgroup = Cgroup.at(str(tmp_path), 17)
    assert (cgroup.cpu_seconds(), cgroup.memory_bytes(), cgroup.disk_bytes()) == (2.5, 120, (60, 80))
    cgroup.close()
    assert Cgroup.at(str(tmp_path), 1) is None


@given(st.integers(1, 2000), st.floats(0.05, 300), st.randoms(use_true_random=True))
def test_a_series_stays_small_and_keeps_its_total_and_its_peak(count, interval, random):
    series, memory = Series(), [random.randrange(10**9) for _ in range(count)]
    for index, reading in enumerate(memory):
        series.add(index * interval, {"cpu_seconds": index, "memory_bytes": reading})
    assert min(count, count * interval, MAX_POINTS / 3) <= len(series.points) <= MAX_POINTS + 1
    assert (series.points[-1][1], max(point[-1] for point in series.points)) == (count - 1, max(memory))
