"""From events that came late, twice, out of order or never, to each replica's time in each phase.

Whatever the events say, one replica's spans never overlap, within an attempt or across attempts.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise

from forestage.usage.events import Event

PHASES = ("queued", "scheduling", "image_pull", "prefetch", "training", "stage_out")
HEARTBEAT = "seen"
"""An event that only shows that a pod was alive."""

# Each boundary, with the phase that it opens. The trainer's image is pulled once the agent is ready.
_BOUNDARIES = (
    ("submitted", "queued"),
    ("created", "scheduling"),
    ("scheduled", "image_pull"),
    ("agent_started", "prefetch"),
    ("prefetch_ended", "image_pull"),
    ("trainer_started", "training"),
    ("ended", "stage_out"),
)
_WITHOUT_AGENT = tuple(step for step in _BOUNDARIES if step[0] not in ("agent_started", "prefetch_ended"))
# A stretch of time with boundaries missing inside it goes to the first of these that it can belong to.
_USUALLY_LONGEST = ("training", "prefetch", "image_pull", "scheduling", "queued", "stage_out")
# Where a pod has several endings, the cause comes before its effects.
_REASONS = ("oom", "preempted", "evicted", "lost", "failed", "killed", "finished")
# Kubernetes cuts times to whole seconds, so a correction this small is no guess.
_ROUNDING_SECONDS = 1.5


@dataclass(frozen=True)
class Span:
    phase: str
    start: float
    end: float
    inferred: bool = False

    @property
    def seconds(self) -> float:
        return self.end - self.start


@dataclass
class Life:
    """One attempt of one replica."""

    attempt: int
    replica: str
    pod: str = ""
    node: str = ""
    reason: str = "running"
    reason_inferred: bool = False
    spans: list[Span] = field(default_factory=list)
    times: dict[str, float] = field(default_factory=dict)
    """The earliest time recorded for each kind of event, and the latest for a heartbeat."""

    @property
    def role(self) -> str:
        return self.replica.rpartition("-")[0]

    def seconds(self, phase: str) -> float | None:
        """None for a phase that was not reached, or of which nothing is known."""
        lengths = [span.seconds for span in self.spans if span.phase == phase]
        return sum(lengths) if lengths else None

    def held_seconds(self, until: float = math.inf) -> float:
        """How long it had its place on a node, and so its GPUs."""
        held = (span for span in self.spans if span.phase not in ("queued", "scheduling"))
        return sum(max(0.0, min(span.end, until) - span.start) for span in held)


@dataclass
class Attempt:
    number: int
    reason: str = ""
    """The step's word for how it ended. Empty where none is recorded."""
    message: str = ""
    times: dict[str, float] = field(default_factory=dict)
    lives: list[Life] = field(default_factory=list)


def build_timeline(
    events: Iterable[Event], *, as_of: float, published: bool = False, abandoned: bool = False
) -> list[Attempt]:
    """`as_of` is the time of the latest news, to which the phases of running replicas extend.

    `published` says that the results are in the bucket, and `abandoned` that no more news will come.
    """
    attempts = _group(events)
    if published and attempts and not attempts[-1].reason:
        attempts[-1].reason = "succeeded"
    by_replica: dict[str, list[tuple[Attempt, Life]]] = defaultdict(list)
    for attempt in attempts:
        for life in attempt.lives:
            by_replica[life.replica].append((attempt, life))
    next_start = {earlier.number: _first_time(later) for earlier, later in pairwise(attempts)}
    for history in by_replica.values():
        earliest = -math.inf
        for index, (attempt, life) in enumerate(history, 1):
            latest = min(history[index][1].times.values()) if index < len(history) else math.inf
            over_at = attempt.times.get("ended", next_start.get(attempt.number))
            _settle_reason(life, attempt, over=over_at is not None or abandoned or bool(attempt.reason))
            if life.reason == "running":
                over_at = as_of
            _cut_spans(life, attempt, over_at, earliest, max(earliest, latest))
            earliest = life.spans[-1].end if life.spans else earliest
    return attempts


def _group(events: Iterable[Event]) -> list[Attempt]:
    attempts: dict[int, Attempt] = {}
    lives: dict[tuple[int, str], Life] = {}
    for event in sorted(events):
        attempt = attempts.get(event.attempt) or attempts.setdefault(event.attempt, Attempt(event.attempt))
        if not event.replica:
            attempt.times.setdefault(event.kind, event.time)
            if event.kind == "ended":
                attempt.reason = event.reason or attempt.reason
                attempt.message = event.message or attempt.message
            continue
        life = lives.get((event.attempt, event.replica))
        if life is None:
            life = lives[event.attempt, event.replica] = Life(event.attempt, event.replica, reason="")
            attempt.lives.append(life)
        if event.kind == HEARTBEAT or event.kind not in life.times:
            life.times[event.kind] = event.time
        life.pod, life.node = life.pod or event.pod, life.node or event.node
        if event.kind == "ended":
            life.reason = min(life.reason, event.reason, key=_precedence)
    for attempt in attempts.values():
        attempt.lives.sort(key=lambda life: (life.role, len(life.replica), life.replica))
    return list(attempts.values())


def _precedence(reason: str) -> int:
    return _REASONS.index(reason) if reason in _REASONS else len(_REASONS) + (not reason)


def _first_time(attempt: Attempt) -> float:
    return min([*attempt.times.values(), *(min(life.times.values()) for life in attempt.lives)])


def _settle_reason(life: Life, attempt: Attempt, *, over: bool) -> None:
    succeeded = attempt.reason == "succeeded"
    if succeeded and life.reason == "killed":
        life.reason = "finished"  # An MPI worker or a parameter server runs until the job is deleted.
    if life.reason:
        return
    if succeeded:
        life.reason, life.reason_inferred = "finished", True
    elif attempt.reason and "flush_started" in life.times and "ended" not in life.times:
        life.reason, life.reason_inferred = "killed", True  # It was still there when the job was deleted.
    elif life.times.keys() & {"ended", "trainer_ended", "flush_started", "agent_stopped"}:
        life.reason = "unknown"  # An agent sees that its trainer has gone, but not why.
    elif over or "gone" in life.times:
        life.reason, life.reason_inferred = "lost", True
    else:
        life.reason = "running"


def _known_boundaries(life: Life, attempt: Attempt) -> dict[str, float]:
    times = dict(life.times)
    if "submitted" in attempt.times:
        times["submitted"] = attempt.times["submitted"]
    # An MPI worker's container is sshd, which outlasts the training.
    endings = [times.get("trainer_ended", times.get("ended")), times.get("flush_started")]
    if known := [time for time in endings if time is not None]:
        times["ended"] = min(known)
    return times


def _cut_spans(life: Life, attempt: Attempt, over_at: float | None, earliest: float, latest: float) -> None:
    times = _known_boundaries(life, attempt)
    steps = _WITHOUT_AGENT if life.role == "launcher" else _BOUNDARIES
    last_sign = max(life.times.values())
    flushed = bool(times.keys() & {"agent_stopped", "flush_ended"})
    if "gone" in times:
        released, release_known = times["gone"], True
    elif over_at is None or life.times.keys() & {"ended", "trainer_ended"}:
        released, release_known = last_sign, flushed
    else:
        released, release_known = max(last_sign, over_at), flushed or life.reason == "running"

    points: list[tuple[int, float, bool]] = []  # index in steps, time, whether it was recorded so
    recorded = [(index, times[kind], True) for index, (kind, _) in enumerate(steps) if kind in times]
    for index, time, known in (*recorded, (len(steps), released, release_known)):
        earliest = min(max(time, earliest), latest)
        points.append((index, earliest, known and abs(earliest - time) <= _ROUNDING_SECONDS))

    trained = life.reason in ("finished", "oom") or "trainer_ended" in times
    for (first, start, start_known), (last, end, end_known) in pairwise(points):
        candidates = [phase for _, phase in steps[first:last]]
        if last >= len(steps) - 1 and not trained:
            candidates = candidates[:1]  # Nothing says that it got any further.
        doubt = len(candidates) > 1 or (last == len(steps) and "ended" not in times and "gone" in times)
        phase = min(candidates, key=_USUALLY_LONGEST.index)
        if phase != "stage_out" or steps is _BOUNDARIES:
            life.spans.append(Span(phase, start, end, doubt or not (start_known and end_known)))
