from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forestage.usage.events import Event
from forestage.usage.timeline import PHASES, build_timeline

KINDS = ("created", "scheduled", "agent_started", "prefetch_ended", "trainer_started", "ended", "gone")
TIMES = dict(zip(KINDS, (2, 5, 15, 115, 135, 1135, 1145), strict=True))


def pod(*, without=(), reason="finished", attempt=1, at=0, replica="worker-0", **changed):
    return [Event(attempt, "submitted", at)] + [
        Event(attempt, kind, at + time, replica, reason=reason if kind == "ended" else "")
        for kind, time in {**TIMES, **changed}.items()
        if kind not in without
    ]


def lives(events, as_of=0, **options):
    return [life for attempt in build_timeline(events, as_of=as_of, **options) for life in attempt.lives]


def seconds(life):
    return [life.seconds(phase) for phase in PHASES]


def inferred(life):
    return [span.phase for span in life.spans if span.inferred]


def test_every_phase_of_a_complete_record():
    (life,) = lives(pod())
    assert seconds(life) == [2, 3, 30, 100, 1000, 10]
    assert (life.reason, inferred(life), life.held_seconds()) == ("finished", [], 1140)


def test_a_missing_boundary_is_inferred_and_the_phase_it_hid_is_unknown():
    (life,) = lives(pod(without=["scheduled"]))
    assert seconds(life) == [2, None, 33, 100, 1000, 10]
    assert inferred(life) == ["image_pull"]


def test_a_pod_that_failed_while_prefetching_never_trained():
    (life,) = lives(pod(without=["prefetch_ended", "trainer_started"], reason="failed", ended=60, gone=61))
    assert seconds(life) == [2, 3, 10, 45, None, 1]


def test_a_replica_resubmitted_with_no_end_was_lost_when_the_next_attempt_began():
    first, second = lives(pod(without=["ended", "gone"]) + pod(attempt=2, at=500))
    assert (first.reason, first.reason_inferred, inferred(first)) == ("lost", True, ["training"])
    assert (first.seconds("training"), second.seconds("training")) == (365, 1000)


def test_a_running_replica_trains_up_to_the_latest_news():
    (life,) = lives(pod(without=["ended", "gone"]), as_of=635)
    assert (life.reason, life.seconds("training"), life.seconds("stage_out")) == ("running", 500, None)


def test_an_mpi_worker_stops_training_at_the_flush_though_its_sshd_is_killed_later():
    events = [*pod(reason="killed", flush_started=1000), Event(1, "ended", 1130, reason="succeeded")]
    (life,) = lives(events)
    assert (life.reason, life.seconds("training"), life.seconds("stage_out")) == ("finished", 865, 145)


def test_a_worker_that_flushed_as_its_failed_job_was_deleted_was_killed():
    (life,) = lives([*pod(without=["ended"], flush_started=900), Event(1, "ended", 899, reason="failed")])
    assert (life.reason, life.reason_inferred) == ("killed", True)


def test_a_launcher_has_no_prefetch_or_stage_out():
    (life,) = lives(pod(replica="launcher-0", without=["agent_started", "prefetch_ended"]))
    assert (seconds(life), inferred(life)) == ([2, 3, 130, None, 1000, None], [])


@pytest.mark.parametrize(("started", "marked"), [(114.2, False), (90, True)])
def test_clocks_that_disagree_are_marked_but_rounding_is_not(started, marked):
    (life,) = lives(pod(trainer_started=started))
    assert (life.seconds("training"), "training" in inferred(life)) == (1020, marked)


def test_the_cause_of_an_ending_outranks_its_effect():
    (life,) = lives([*pod(reason="failed"), Event(1, "ended", 1140, "worker-0", reason="preempted")])
    assert life.reason == "preempted"


@st.composite
def histories(draw):
    events, at = [], 0
    for attempt in range(1, draw(st.integers(1, 3)) + 1):
        events.append(Event(attempt, "submitted", at))
        for replica in ("worker-0", "worker-1"):
            time = at
            for kind in KINDS:
                time += draw(st.integers(2, 50))
                events.append(
                    Event(attempt, kind, time, replica, reason="finished" if kind == "ended" else "")
                )
        at = max(event.time for event in events) + 1
        events.append(Event(attempt, "ended", at, reason="disrupted"))
    return events


def assert_each_second_counts_once(events):
    found = lives(events, as_of=max((event.time for event in events), default=0))
    assert {(life.attempt, life.replica) for life in found} == {
        (e.attempt, e.replica) for e in events if e.replica
    }
    for replica in ("worker-0", "worker-1"):
        spans = [span for life in found if life.replica == replica for span in life.spans]
        edges = [edge for span in spans for edge in (span.start, span.end)]
        assert all(earlier <= later for earlier, later in pairwise(edges))
        assert set(edges) <= {event.time for event in events}
    return found


@given(histories(), st.randoms(use_true_random=True))
def test_order_and_repeats_change_nothing(events, random):
    late_repeats = [
        event._replace(time=event.time + random.choice((0, 7))) for event in random.choices(events, k=20)
    ]
    jumbled = random.sample(events + late_repeats, len(events) + 20)
    assert lives(jumbled) == lives(events)


@settings(max_examples=200)
@given(histories(), st.randoms(use_true_random=True), st.sampled_from([0.1, 0.4, 0.8]))
def test_with_events_dropped_whatever_is_not_marked_as_inferred_is_true(events, random, loss):
    kept = [event for event in events if random.random() > loss]
    truth = {(life.attempt, life.replica): life for life in lives(events)}
    for life in assert_each_second_counts_once(random.sample(kept * 2, len(kept) * 2)):
        true = truth[life.attempt, life.replica]
        assert life.reason == true.reason or life.reason_inferred or life.reason == "running"
        if life.reason != "running":
            assert {span for span in life.spans if not span.inferred} <= set(true.spans)


@settings(max_examples=200)
@given(histories(), st.randoms(use_true_random=True))
def test_wrong_clocks_give_no_negative_or_overlapping_time(events, random):
    skewed = [event._replace(time=event.time + random.randint(-300, 300)) for event in events]
    assert_each_second_counts_once([event for event in skewed if random.random() > 0.2])
