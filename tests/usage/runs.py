"""Invented runs, in the stored formats."""

import math
import random

from forestage.storage.uri import Uri
from forestage.usage.costs import Pricing
from forestage.usage.loading import Records
from forestage.usage.records import EVENTS, SAMPLES, USAGE_FOLDER
from forestage.usage.report import report_of
from forestage.usage.series import MAX_POINTS

T0 = 1_800_000_000
GIB = 2**30


class InventedRun:
    def __init__(self, name="resnet", gpus=2, **settings):
        requested = {"worker": {"cpu": 8, "memory": 32 * GIB, "gpus": gpus}, "launcher": {"gpus": 0}}
        self.job = {"name": name, "kind": "MPIJob", "requested": requested, "settings": settings}
        self.events, self.samples = [], []
        self._random = random.Random(1)

    def event(self, kind, at, replica="", reason="", attempt=1, message=""):
        self.events.append(
            [attempt, kind, T0 + at, replica, "", reason, "node-a" if replica else "", message]
        )

    def pod(
        self,
        replica,
        *,
        attempt=1,
        at=0,
        prefetch=100,
        training=1000,
        reason="finished",
        busy=90,
        cores=4,
        cached=0,
    ):
        """Created after 2 s, placed after 5, its agent up after 15; 20 s of image pull; 10 s of stage-out."""
        started, trained = 15 + prefetch + 20, 15 + prefetch + 20 + training
        steps = {
            "created": 2,
            "scheduled": 5,
            "agent_started": 15,
            "trainer_started": started,
            "gone": trained + 10,
        }
        for kind, after in steps.items():
            self.event(kind, at + after, replica, attempt=attempt)
        self.event("ended", at + trained, replica, reason, attempt)
        marks = {
            "agent_started": 15,
            "prefetch_ended": 15 + prefetch,
            "trainer_started": started,
            "trainer_ended": trained,
            "flush_ended": trained + 9,
        }
        record = {
            "attempt": attempt,
            "replica": replica,
            "pod": f"job-{attempt}-{replica}",
            "uid": f"uid-{attempt}-{replica}",
            "local": False,
            "saved": T0 + at + trained + 9,
            "method": "cgroup v2",
            "marks": {kind: T0 + at + after for kind, after in marks.items()},
            "trainer": _usage(cores * training, 10 * GIB, 3 * GIB, 2 * GIB, 50 * GIB, 50 * GIB),
            "overhead": _usage(30, GIB // 16, GIB, 40 * GIB, 40 * GIB, 2 * GIB),
            "gpu": {"percent_seconds": busy * training, "seconds": training} if busy else {},
            "prefetch": {
                "files": 400_000,
                "bytes": 40 * GIB,
                "fetched_files": int(400_000 * (1 - cached)),
                "fetched_bytes": int(40 * GIB * (1 - cached)),
                "requests": int(400_000 * (1 - cached)),
                "seconds": prefetch,
            },
            "uploads": {"files": 12, "bytes": 2 * GIB},
            "series": list(self._series(prefetch, training, cores, busy)),
        }
        self.samples.append(record)
        return record

    def _series(self, prefetch, training, cores, busy):
        step = (prefetch + 29 + training) / (MAX_POINTS - 1)
        cpu = moved = gpu = seconds = 0
        for index in range(MAX_POINTS):
            at, sway = index * step, 1 + 0.1 * math.sin(index / 3) + self._random.uniform(-0.08, 0.08)
            moved += int(step * sway * (4e8 if at <= prefetch else 5e7))
            if at < prefetch + 20:
                yield [round(at, 2), None, moved, moved, None, None, None]
                continue
            cpu, gpu, seconds = cpu + cores * step * sway, gpu + min(100, busy * sway) * step, seconds + step
            gpus = [round(gpu, 2), round(seconds, 4)] if busy else [None, None]
            yield [round(at, 2), round(cpu, 3), moved, moved, *gpus, int(8 * GIB * sway)]

    def objects(self):
        if self.events:
            saved = max(event[2] for event in self.events)
            yield "events-0.json", EVENTS.dump({**self.job, "saved": saved, "events": self.events})
        for index, record in enumerate(self.samples):
            yield f"samples-{index}.json", SAMPLES.dump(record)

    def store(self, gcs, folder="results/run"):
        for name, data in self.objects():
            gcs.put("b", f"{folder}/{USAGE_FOLDER}/{name}", data)
        return Uri("b", folder)

    def report(self, *, silent_for=0, published=False, **pricing):
        records = Records(Uri("b", "results/run"), published=published)
        for name, data in self.objects():
            records.add(name, data)
        return report_of(records, Pricing(**pricing), now=records.saved + silent_for)


def _usage(cpu, memory, read, written, received, sent):
    return {
        "cpu_seconds": cpu,
        "memory_peak_bytes": memory,
        "disk_read_bytes": read,
        "disk_written_bytes": written,
        "network_received_bytes": received,
        "network_sent_bytes": sent,
    }


def succeeded(workers=2, job=None, **pod):
    run = InventedRun(**(job or {}))
    run.event("submitted", 0)
    for index in range(workers):
        run.pod(f"worker-{index}", **pod)
    run.event("ended", max(event[2] for event in run.events) - T0, reason="succeeded")
    return run


def preempted_on_the_way(workers, hours=24, attempts=2):
    run, length = InventedRun(cache="emptydir", spot=True), hours * 3600 / attempts
    for number in range(1, attempts + 1):
        at, last = (number - 1) * length, number == attempts
        run.event("submitted", at, attempt=number)
        for index in range(workers):
            prefetch = 300 + index * 37 % 200
            reason = "finished" if last else "preempted" if index == workers // 2 else "killed"
            run.pod(
                f"worker-{index}",
                attempt=number,
                at=at,
                prefetch=prefetch,
                training=length - 60 - prefetch,
                reason=reason,
            )
        run.event("ended", at + length - 20, reason="succeeded" if last else "disrupted", attempt=number)
    return run
