"""Budgets and rate limits."""

import heapq
import random
import threading
import time

import pytest
from suites import ASK, COST, judged, usage

from potato_xdist.calls.limits import Pace


@pytest.mark.parametrize(
    ("how", "in_flight"),
    [("", 1), ("-n 4", 4), ("--potato-concurrency 32", 32), ("--potato-concurrency 32 --potato-threads", 32)],
)
def test_a_budget_is_overspent_by_at_most_the_calls_in_flight_and_a_resume_pays_nothing_twice(
    project, server, how, in_flight
):
    server.delay, allowed = (0.5 if in_flight > 4 else 0.005), 41
    swallowing = judged(60).replace(
        "    potato_eval.log_outputs", "    with suppress(Exception): potato_eval.log_outputs"
    )
    project.suite("from contextlib import suppress" + swallowing)
    done = project.pytest(f"{how} --potato-budget {allowed * 1100}tokens")
    done.expect(1, "INCOMPLETE: the budget of 45,100 tokens is spent", "not run")
    assert "failed" not in done.out
    assert allowed <= len(server.seen) < allowed + in_flight
    server.delay = 0
    project.pytest("--potato-resume").expect(0, "60 eval cases: 60 passed", "120 made")
    assert (len(server.seen), {each["usage.calls"] for each in usage(project).values()}) == (120, {2})
    assert not [*project.path.rglob("answers-*")]


def test_each_part_gets_its_share_and_a_budget_that_is_just_enough_is_no_failure(project, server):
    project.suite(judged(4))
    assert [part.code for part in project.parts(2, f"--potato-budget {7.9 * COST}")] == [0, 0]
    project.command("merge").expect(0, "8 made")
    project.parts(2, f"--potato-budget {5.9 * COST}")
    project.command("merge").expect(3, "is spent", "6 made")
    project.parts(2, "--potato-budget 1 --potato-resume")
    project.command("merge").expect(0, "8 made")
    assert len(server.seen) == 16


def test_reused_calls_need_no_budget(project, server):
    project.suite(judged(2)).pytest("--potato-calls reuse").expect(0)
    project.pytest("--potato-calls reuse --potato-budget 0").expect(0, "4 reused")


@pytest.mark.parametrize("prompt", ["busy", "busy until"])
def test_a_429_holds_every_worker_back_and_is_retried_outside_the_usage(project, server, prompt):
    project.suite(f"""{ASK}
def test_limited(potato_eval):
    while not (HERE / "ready.log").exists(): time.sleep(0.01)
    note("asking")
    ask("{prompt}")
def test_other(potato_eval):
    ask("first")
    first_time("ready")
    while not (HERE / "refused.log").exists(): time.sleep(0.01)
    ask("second")
""")
    seen_at = []

    def is_over_its_rate():
        seen_at.append(time.monotonic())
        if len(seen_at) == 2:
            threading.Timer(0.4, project.write, ["refused.log", ""]).start()

    server.is_over_its_rate = is_over_its_rate
    project.pytest("--potato-calls watch --potato-concurrency 2").expect(0, "3 made")
    assert min(seen_at[2:]) - seen_at[1] >= 0.95
    assert usage(project)["test_limited"]["usage.seconds"] < min(seen_at[2:]) - seen_at[1]


@pytest.mark.parametrize(
    ("options", "refusals"), [("--potato-rate 8/s", range(3)), ("--potato-calls watch --potato-threads", range(1, 40))]
)
def test_no_case_is_lost_to_a_rate_limit(project, server, options, refusals):
    server.rate, server.delay = 10, 0.1
    project.suite(judged(12)).pytest(f"{options} --potato-concurrency 12").expect(0, "24 made")
    assert len(server.seen) - 24 in refusals


def window(seconds, limit, accepted, now):
    recent = [each for each in accepted[-limit:] if each > now - seconds]
    return max(1, round(recent[0] + seconds - now)) if len(recent) >= limit else None


def sliding(accepted, now):
    return window(1, 20, accepted, now)


def per_minute(accepted, now):
    return window(60, 1200, accepted, now)


def fixed(accepted, now):
    return 1 if sum(int(each) == int(now) for each in accepted[-20:]) >= 20 else None


def bucket(accepted, now):
    is_empty = any(count - 20 * (now - each) > 19 for count, each in enumerate(reversed(accepted), 1))
    return 1 if is_empty else None


@pytest.mark.parametrize("given", [None, 20])
@pytest.mark.parametrize(("limiter", "calls"), [(sliding, 300), (fixed, 300), (bucket, 300), (per_minute, 5_000)])
def test_the_pace_keeps_near_each_kind_of_limit_of_20_a_second(limiter, calls, given):
    """On a simulated clock, with 32 callers."""
    choose, pace, accepted, refused = random.Random(0), Pace(given), [], 0
    events = [(choose.random() / 2, caller, "ask", None) for caller in range(32)]
    heapq.heapify(events)
    while len(accepted) < calls:
        now, caller, step, ticket = heapq.heappop(events)
        if step == "ask":
            permit = pace.admit(now, ticket)
            following = (
                now + (permit.wait or choose.random() / 100),
                "ask" if permit.wait else "arrive",
                permit.ticket,
            )
        elif retry_after := limiter(accepted, now):
            refused += 1
            pace.hold(now, ticket, retry_after)
            following = (now, "ask", None)
        else:
            accepted.append(now)
            following = (now + choose.random() / 2, "ask", None)
        heapq.heappush(events, (following[0], caller, *following[1:]))
    assert refused < calls * (0.01 if given else 0.2)
    assert accepted[-1] < calls / 20 * (1.05 if given else 1.2)
