"""The pace under each kind of limit, on a simulated clock."""

import random

import pytest
from simulation import bucket, fixed, refusing, simulate, sliding, too_large

from potato_xdist.calls.limits import BudgetKeeper, Limits, PacedRequest, SharedPacing

LONG_AND_SHORT = random.Random(0).choices([1, 20], [85, 15], k=300)


def one_large(place, count):
    return [2 if number == place else 1 for number in range(count)]


NO_SLOWER = {
    "too large, first": (too_large, one_large(0, 600), {}),
    "too large, among others": (too_large, one_large(100, 600), {}),
    "too large, and told to wait": (lambda: too_large(wait=1), one_large(100, 600), {}),
    "too large, and told to wait a moment": (lambda: too_large(wait=0.001), one_large(100, 600), {}),
    "too large, last": (too_large, one_large(599, 600), {}),
    "too large, in a serial run": (too_large, one_large(5, 41), {"workers": 1}),
    "tokens, counted by the minute": (lambda: fixed(200, seconds=2), LONG_AND_SHORT, {}),
    "tokens, long cases first": (lambda: sliding(200, seconds=2), [20] * 40 + [1] * 300, {}),
    "tokens, in a real minute": (lambda: sliding(600, seconds=60), LONG_AND_SHORT, {"latency": 3}),
    "two at the start": (lambda: refusing({0, 1}, wait=1), [1] * 600, {}),
    "two in the first burst": (lambda: refusing({0, 1}, wait=1), [1] * 600, {"start": 0}),
    "two, and quick cases": (lambda: refusing({3, 4}), [1] * 3_000, {"latency": 0.02, "workers": 8}),
    "one in twenty": (lambda: refusing(range(7, 700, 20)), [1] * 600, {}),
    "no quota": (lambda: refusing(range(10**6)), [1] * 112, {}),
    "no quota, and told to wait": (lambda: refusing(range(10**6), wait=1), [1] * 112, {}),
    "no quota until tomorrow": (lambda: refusing(range(10**6), wait=36_000), [1] * 112, {}),
    "the quota runs out": (lambda: refusing(range(100, 10**6)), [1] * 200, {}),
}


@pytest.mark.parametrize("name", NO_SLOWER)
def test_a_watched_run_is_about_as_quick_as_an_unwatched_one_and_loses_no_more(name):
    host, sizes, options = NO_SLOWER[name]
    watched = simulate(host(), sizes, **options)
    unwatched = simulate(host(), sizes, is_watched=False, **options)
    assert unwatched.refused
    assert watched.seconds <= 1.25 * unwatched.seconds
    assert watched.lost <= unwatched.lost


def test_our_tries_are_added_to_those_of_the_sdk_and_not_multiplied_by_them():
    assert simulate(too_large(), one_large(100, 600), retries=5).refused == 5 + 5


@pytest.mark.parametrize("rate", [None, 20])
@pytest.mark.parametrize(
    ("kind", "seconds", "cases", "refusals"),
    [(sliding, 1, 300, 0.014), (fixed, 1, 300, 0.05), (bucket, 1, 300, 0.06), (bucket, 60, 3_000, 0.05)],
)
def test_the_pace_keeps_near_each_kind_of_limit_of_20_a_second(kind, seconds, cases, refusals, rate):
    run = simulate(kind(20 * seconds, seconds), [1] * cases, workers=32, retries=0, rate=rate, start=2)
    assert run.lost == 0
    assert run.refused <= (0 if rate else cases * refusals)
    assert run.seconds < cases / 20 * (1.05 if rate else 1.15)


@pytest.mark.parametrize("kind", [sliding, fixed, bucket])
@pytest.mark.parametrize(("limit", "seconds", "workers"), [(10, 60, 2), (10, 60, 32), (3, 1, 32), (20, 1, 200)])
def test_no_case_is_lost_when_far_more_are_in_flight_than_the_limit_allows(kind, limit, seconds, workers):
    cases = workers + 4 * limit
    run = simulate(kind(limit, seconds), [1] * cases, workers=workers, retries=0, start=0)
    assert run.lost == 0
    assert run.seconds < 1.2 * cases / limit * seconds


@pytest.mark.parametrize("seed", range(3))
def test_most_long_cases_that_short_ones_would_starve_get_through(seed):
    watched = simulate(bucket(600, seconds=60), LONG_AND_SHORT, latency=3, seed=seed)
    unwatched = simulate(bucket(600, seconds=60), LONG_AND_SHORT, latency=3, seed=seed, is_watched=False)
    assert watched.lost < unwatched.lost / 2


@pytest.mark.parametrize("lifted_at", [1, 3, 6, 12, 30])
def test_the_pace_recovers_within_seconds_of_the_last_refusal(lifted_at):
    limited, sent = sliding(20), []

    def host(now, size):
        sent.append(now)
        return limited(now, size) if now < lifted_at else None

    simulate(host, [1] * (20 * lifted_at + 900))
    assert sum(lifted_at + 10 < each <= lifted_at + 11 for each in sent) >= 58  # of the 64 that 16 workers can send


def test_calls_that_never_come_back_hold_nobody_for_longer_than_their_turns():
    now = 0.0
    limits = Limits(BudgetKeeper(None, print), 10, lambda: now)
    for _ in range(30):
        next(PacedRequest(SharedPacing(limits), "host").waits(), None)
    assert limits.admit("host", None, is_retry=False).wait
    now = 3.2
    assert not limits.admit("host", None, is_retry=False).wait
