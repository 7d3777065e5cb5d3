"""The agent's record of its pod: what it used, and when each phase began and ended."""

import threading
import time
import uuid
from typing import Any

from forestage.progress import log
from forestage.storage.uri import Uri
from forestage.usage.meter import PodMeter
from forestage.usage.records import SAMPLES, RecordWriter
from forestage.usage.series import Series

_CPU_SHARE = 0.004
"""Of one core. The pause after each reading is stretched to stay within it."""
_EARLY_CPU_SHARE = 0.03
"""While a young trainer is busy. If it ends now, its last moments are a large part of all that it used."""
_EARLY_SECONDS = 20
_PREFETCH_STATS = ("files", "bytes", "fetched_files", "fetched_bytes", "requests", "seconds")


class Sampler:
    """No method raises, and only `stop` waits: for the last save, a few seconds at most."""

    def __init__(
        self,
        run: Uri,
        *,
        attempt: int,
        replica: str,
        pod_uid: str,
        pod_name: str,
        dcgm_url: str = "",
        local: bool = False,
    ) -> None:
        self._identity = {
            "attempt": attempt,
            "replica": replica,
            "pod": pod_name,
            "uid": pod_uid,
            "local": local,
        }
        self._pod_name = pod_name
        self._dcgm_url = dcgm_url
        # A restarted agent writes a second record beside the first.
        self._writer = RecordWriter(run, f"samples-{attempt}-{replica}-{uuid.uuid4().hex[:8]}.json")
        self._lock = threading.RLock()
        self._stopping = threading.Event()
        self._started = time.time()
        self._marks = {"agent_started": self._started}
        self._prefetch: dict[str, float] = {}
        self._uploads = {"files": 0, "bytes": 0}
        self._gpu: dict[str, float] = {}
        self._series = Series()
        self._next_point = self._next_save = 0.0
        self._meter: PodMeter | None = None
        try:
            self._meter = PodMeter(pod_uid, local=local)
        except (OSError, AttributeError) as error:
            log.info(f"Usage cannot be measured on this system: {error}")

    def start(self) -> None:
        threading.Thread(target=self._sample_until_stopped, name="usage-sampler", daemon=True).start()
        if self._dcgm_url:
            threading.Thread(target=self._read_gpus_until_stopped, name="usage-gpu", daemon=True).start()

    def mark(self, kind: str) -> None:
        """Notes that a phase began or ended: prefetch_started, prefetch_ended, flush_started, flush_ended."""
        with self._lock:
            self._sample(thorough=True)
            if kind.endswith("_ended") or kind not in self._marks:
                self._marks[kind] = time.time()
            if kind == "prefetch_ended" and self._meter and self._meter.network:
                self._meter.network.open(self._uploads["bytes"])
            if kind.endswith("_ended"):
                self._save()

    def prefetched(self, stats: object) -> None:
        """Adds the statistics of one input's prefetch."""
        with self._lock:
            for name in _PREFETCH_STATS:
                self._prefetch[name] = self._prefetch.get(name, 0) + getattr(stats, name, 0)

    def uploaded(self, files: int, bytes: int) -> None:
        """Adds to what the agent has sent, which is thereby not the trainer's traffic."""
        with self._lock:
            self._uploads["files"] += files
            self._uploads["bytes"] += bytes

    def stop(self) -> None:
        with self._lock:
            if not self._stopping.is_set():
                self._sample(thorough=True)
                self._stopping.set()
                self._marks["agent_stopped"] = time.time()
                self._save()
        self._writer.wait()

    def _sample_until_stopped(self) -> None:
        spent, debt, used = time.thread_time(), 0.0, None
        while True:
            with self._lock:
                if self._stopping.is_set():
                    break
                self._sample()
                if time.time() >= self._next_save:
                    self._save()
                used_before, used = used, self._meter.trainer.get("cpu_seconds") if self._meter else None
            young = time.time() - self._marks.get("trainer_started", 0) < _EARLY_SECONDS
            share = _EARLY_CPU_SHARE if young and used != used_before else _CPU_SHARE
            before, spent = spent, time.thread_time()
            # A costly reading is paid off over several pauses, as one long pause could miss a short trainer.
            debt += spent - before
            pause = max(self._wanted_pause(), min(debt / share / 20, 10))
            debt = max(0.0, debt - pause * share)
            if self._meter:
                self._meter.wait(pause)
            else:
                self._stopping.wait(1)
        if self._meter:
            self._meter.close()

    def _wanted_pause(self) -> float:
        """A hundredth of the trainer's age, which bounds what its last moments can hide."""
        since = self._marks.get("trainer_started") or self._marks.get("prefetch_ended") or self._started
        longest = 2.0 if "trainer_started" in self._marks else 0.25
        return min(max((time.time() - since) / 100, 0.05), longest)

    def _sample(self, *, thorough: bool = False) -> None:
        if self._meter is None or self._stopping.is_set():
            return
        try:
            self._read(self._meter, thorough)
        except Exception as error:
            log.warning(f"Usage is no longer measured: {error!r}")
            self._meter = None

    def _read(self, meter: PodMeter, thorough: bool) -> None:
        was_running = meter.running
        meter.read_trainer()
        now = time.time()
        if meter.running:
            self._marks.setdefault("trainer_started", now)
            self._marks.pop("trainer_ended", None)
        elif was_running:
            self._marks["trainer_ended"] = now
        if not thorough and now < self._next_point and meter.running == was_running:
            return
        self._next_point = now + min(max((now - self._started) / 60, 0.25), 2.0)
        training = (was_running or meter.running) and "flush_started" not in self._marks
        meter.read_rest(self._uploads["bytes"], training=training)
        self._series.add(
            now - self._started,
            {
                "cpu_seconds": meter.trainer.get("cpu_seconds"),
                "memory_bytes": meter.memory_bytes,
                "disk_bytes": _pod_total(meter, "disk_read_bytes", "disk_written_bytes"),
                "network_bytes": _pod_total(meter, "network_received_bytes", "network_sent_bytes"),
                "gpu_percent_seconds": self._gpu.get("percent_seconds"),
                "gpu_seconds": self._gpu.get("seconds"),
            },
            keep=meter.running != was_running,
        )

    def _read_gpus_until_stopped(self) -> None:
        from forestage.usage.gpu import read_gpus

        warned, pause = False, 0.5
        while not self._stopping.wait(pause) and "flush_started" not in self._marks:
            if "prefetch_ended" not in self._marks or "trainer_ended" in self._marks:
                continue
            before, pause = pause, min(pause * 1.5, 15.0)
            try:
                reading = read_gpus(self._dcgm_url, self._pod_name)
            except Exception as error:
                if not warned:
                    log.warning(f"GPU utilisation is unknown while dcgm_url cannot be read: {error}")
                warned = True
                continue
            if reading is None:
                continue
            with self._lock:
                # Early readings come faster, so each counts for the seconds since the one before.
                self._gpu["percent_seconds"] = round(
                    self._gpu.get("percent_seconds", 0) + reading.percent * before, 2
                )
                self._gpu["seconds"] = round(self._gpu.get("seconds", 0) + before, 4)
                if reading.memory_bytes is not None:
                    peak = max(reading.memory_bytes, self._gpu.get("memory_peak_bytes", 0))
                    self._gpu["memory_peak_bytes"] = peak

    def _save(self) -> None:
        now = time.time()
        self._next_save = now + min(max((now - self._started) / 10, 5), 60)
        record: dict[str, Any] = {
            **self._identity,
            "saved": now,
            "marks": self._marks,
            "method": self._meter.method if self._meter else "",
            "trainer": self._meter.trainer if self._meter else {},
            "overhead": self._meter.overhead if self._meter else {},
            "gpu": self._gpu,
            "prefetch": self._prefetch,
            "uploads": self._uploads,
            "series": self._series.points,
        }
        self._writer.submit(SAMPLES.dump(record))


def _pod_total(meter: PodMeter, *names: str) -> float | None:
    known = [totals[name] for totals in (meter.trainer, meter.overhead) for name in names if name in totals]
    return sum(known) if known else None
