"""A run against a host that refuses requests, on a simulated clock, through our real pacing or without it."""

import heapq
import math
import random
from typing import NamedTuple

from potato_xdist.calls.limits import BudgetKeeper, Limits, PacedRequest, SharedPacing


class Outcome(NamedTuple):
    seconds: float
    lost: int
    refused: int


def simulate(host, sizes, *, is_watched=True, workers=16, latency=0.25, retries=2, rate=None, start=1.0, seed=0):
    """One case for each size. `host(now, size)` gives None, or the headers of a 429. Workers start over `start` s."""
    choose, cases = random.Random(seed), iter(enumerate(sizes))
    now = lost = refused = 0
    limits = Limits(BudgetKeeper(None, print), rate, lambda: now)

    def send(turn, size):
        nonlocal refused
        while True:
            if is_watched:
                yield from turn.waits()
            yield choose.uniform(0.001, 0.01)
            headers = host(now, size)
            if headers is None:
                yield latency * choose.uniform(0.8, 1.2)
                return None
            refused += 1
            yield choose.uniform(0.001, 0.01)
            if not (is_watched and turn.should_retry(headers, b"")):
                return headers

    def worker():
        """It retries as OpenAI's SDK does."""
        nonlocal lost
        turns = SharedPacing(limits)
        for number, size in cases:
            for attempt in range(retries + 1):
                headers = yield from send(PacedRequest(turns, "host", number), size)
                if headers is None or float(headers.get("retry-after", 0)) > 120:
                    break
                if attempt < retries:
                    yield float(headers.get("retry-after", 0.5 * 2**attempt * choose.uniform(0.75, 1)))
            lost += headers is not None

    events = [(start * number / workers, number, worker()) for number in range(workers)]
    while events:
        now, number, steps = heapq.heappop(events)
        if (seconds := next(steps, None)) is not None:
            heapq.heappush(events, (now + max(seconds, 1e-6), number, steps))
    return Outcome(now, lost, refused)


def refusal(wait):
    return {"retry-after": str(wait)} if wait else {}


def sliding(limit, seconds=1, says_when=True):
    """It takes `limit` in any span of `seconds`."""
    accepted = []

    def host(now, size):
        accepted[:] = [each for each in accepted if each > now - seconds]
        if len(accepted) + size > limit:
            return refusal(says_when and math.ceil(accepted[len(accepted) + size - limit - 1] + seconds - now))
        accepted.extend([now] * size)

    return host


def fixed(limit, seconds=1):
    """Its count starts again every `seconds`."""
    used = {}

    def host(now, size):
        if used.get(now // seconds, 0) + size > limit:
            return refusal(math.ceil(seconds - now % seconds))
        used[now // seconds] = used.get(now // seconds, 0) + size

    return host


def bucket(limit, seconds=1):
    """It holds `limit`, and fills evenly in `seconds`."""
    level, last = limit, 0

    def host(now, size):
        nonlocal level, last
        level, last = min(limit, level + (now - last) * limit / seconds), now
        if size > level:
            return refusal((size - level) * seconds / limit + 0.001)
        level -= size

    return host


def too_large(wait=None):
    return lambda now, size: refusal(wait) if size > 1 else None


def refusing(numbers, wait=None):
    """It refuses the requests of these numbers, counted as they arrive."""
    seen = []

    def host(now, size):
        seen.append(now)
        return refusal(wait) if len(seen) - 1 in numbers else None

    return host
