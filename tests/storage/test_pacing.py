import random

import pytest

from forestage.storage.pacing import Pacer

STEP = 0.002


def simulate(clients, seconds, is_refused):
    """Requests granted and refused by client, in simulated time. None can send over 2,000 a second."""
    pacers = [Pacer() for _ in range(clients)]
    granted, refused, dice = [0] * clients, [0] * clients, random.Random(0)
    for step in range(int(seconds / STEP)):
        now = step * STEP
        for client in dice.sample([*range(clients)] * 4, clients * 4):
            if not pacers[client].wait(now):
                throttled = is_refused(now, sum(granted))
                (refused if throttled else granted)[client] += 1
                pacers[client].answered(throttled, now)
    return granted, refused


@pytest.mark.parametrize("clients", [1, 8])
def test_clients_settle_at_the_cap_and_none_starves(clients):
    granted, refused = simulate(clients, 20, lambda now, so_far: so_far >= 1000 * now)
    assert sum(granted) > 0.95 * 20_000
    assert sum(refused) < 0.5 * sum(granted)
    assert min(granted) > 20_000 / clients / 4


def test_stray_refusals_slow_nobody_down():
    dice = random.Random(1)
    granted, _ = simulate(1, 5, lambda *_: dice.random() < 0.1)
    assert granted[0] > 0.85 * 10_000


def test_full_speed_returns_when_the_cap_lifts():
    granted, _ = simulate(1, 12, lambda now, so_far: now < 4 and so_far >= 50 * now)
    assert granted[0] > 3 * 2000
