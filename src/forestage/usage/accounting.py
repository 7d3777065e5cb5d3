"""Adding up what was used. Each thing is counted once, and what is unknown stays None."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from forestage.usage.loading import Records, Samples
from forestage.usage.timeline import Attempt, Life

QUANTITIES = (
    "cpu_seconds",
    "memory_peak_bytes",
    "disk_read_bytes",
    "disk_written_bytes",
    "network_received_bytes",
    "network_sent_bytes",
)
Usage = dict[str, float | None]


def known_sum(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def known_max(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


def combine(parts: Sequence[Mapping[str, float | None]]) -> Usage:
    """Peaks in different pods, or at different times, do not add up: the highest stands for all."""
    return {
        name: (known_max if "peak" in name else known_sum)(part.get(name) for part in parts)
        for name in QUANTITIES
    }


@dataclass(frozen=True)
class ReplicaUsage:
    """One attempt of one replica."""

    life: Life
    samples: list[Samples]
    requested: Mapping[str, float | None]
    trainer: Usage
    overhead: Usage
    data_wait_seconds: float | None

    @property
    def pod(self) -> Usage:
        """Overhead is the whole of a pod's use only if its trainer never started."""
        if self.life.seconds("training") is None:
            return {name: known_sum((self.trainer[name], self.overhead[name])) for name in QUANTITIES}
        return {
            name: None if self.trainer[name] is None else known_sum((self.trainer[name], self.overhead[name]))
            for name in QUANTITIES
        }

    @property
    def cores(self) -> float | None:
        return ratio(self.trainer["cpu_seconds"], self.measured_seconds)

    @property
    def measured_seconds(self) -> float | None:
        """The part of the training that the samples cover. A pod that is lost takes its last ones along."""
        started = [
            record.marks["trainer_started"] for record in self.samples if "trainer_started" in record.marks
        ]
        training = self.life.seconds("training")
        if not started or training is None:
            return None
        last = max(record.marks.get("trainer_ended", record.saved) for record in self.samples)
        return min(training, last - min(*started, self.life.times["trainer_started"]))

    def gpu_hours(self, seconds: float | None) -> float | None:
        gpus = self.requested.get("gpus")
        return None if gpus is None or seconds is None else gpus * seconds / 3600


def measure(records: Records, attempts: Sequence[Attempt]) -> list[ReplicaUsage]:
    samples_of: dict[tuple[int, str], list[Samples]] = defaultdict(list)
    for samples in records.samples:
        samples_of[samples.attempt, samples.replica].append(samples)
    replicas = []
    for attempt in attempts:
        prefetches = [span for life in attempt.lives for span in life.spans if span.phase == "prefetch"]
        data_ready = max((span.end for span in prefetches), default=None)
        for life in attempt.lives:
            own = sorted(samples_of[life.attempt, life.replica], key=lambda samples: samples.saved)
            replicas.append(
                ReplicaUsage(
                    life=life,
                    samples=own,
                    requested=records.requested.get(life.role, {}),
                    trainer=_trainer_usage(own),
                    overhead=combine([samples.overhead for samples in own]),
                    data_wait_seconds=_data_wait(life, data_ready),
                )
            )
    return replicas


def _trainer_usage(records: Sequence[Samples]) -> Usage:
    """A restarted agent reads the trainer's CPU and disk counters from zero again, but not the network's."""
    by_pod: dict[str, list[Mapping[str, float]]] = defaultdict(list)
    for samples in records:
        by_pod[samples.uid].append(samples.trainer)
    return combine(
        [
            {
                name: (known_sum if name.startswith("network") else known_max)(
                    part.get(name) for part in parts
                )
                for name in QUANTITIES
            }
            for parts in by_pod.values()
        ]
    )


def _data_wait(life: Life, data_ready: float | None) -> float | None:
    """Its own prefetch and then the slowest replica's, as distributed training starts when all are there."""
    began = next((span.start for span in life.spans if span.phase == "prefetch"), None)
    if began is None or data_ready is None:
        return None
    return life.held_seconds(until=data_ready) - life.held_seconds(until=began)


def gpu_utilisation(replicas: Iterable[ReplicaUsage]) -> float | None:
    """From 0 to 1: the mean over the time that trainers ran, each pod weighted by its GPUs."""
    busy = total = 0.0
    for replica in replicas:
        weight = replica.requested.get("gpus") or 1
        for samples in replica.samples:
            busy += weight * samples.gpu.get("percent_seconds", 0) / 100
            total += weight * samples.gpu.get("seconds", 0)
    return ratio(busy, total)


def prefetch_totals(replicas: Iterable[ReplicaUsage]) -> Usage:
    """Of each pod's first prefetch: a restarted agent finding its own files again is no cache hit."""
    firsts: dict[str, Mapping[str, float]] = {}
    for replica in replicas:
        for samples in replica.samples:
            if samples.prefetch:
                firsts.setdefault(f"{samples.attempt}/{samples.replica}/{samples.uid}", samples.prefetch)
    names = ("files", "bytes", "fetched_files", "fetched_bytes", "requests", "seconds")
    return {name: known_sum(stats.get(name) for stats in firsts.values()) for name in names}
