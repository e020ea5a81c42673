"""An xdist scheduler that plans ahead: it balances by time, and keeps the job under its limit of cases in flight."""

from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pytest

from potato_xdist.plugin.channel import ControllerChannel
from potato_xdist.plugin.controller.job import Job
from potato_xdist.plugin.messages import SchedulingHint
from potato_xdist.plugin.threads.batches import share_of
from potato_xdist.results import function_of

_QUEUED_SECONDS = 0.05  # of work to keep ahead of a worker, so that fast tests don't wait for the controller
_QUEUED_TESTS = 50

# For each --dist mode, what must stay on one worker.
_UNITS: dict[str, Callable[[str, SchedulingHint], str]] = {
    "loadfile": lambda test, hint: test.partition("::")[0],
    "loadscope": lambda test, hint: function_of(test).rpartition("::")[0],
    "loadgroup": lambda test, hint: hint.group,
}


@dataclass
class _Unit:
    tests: list[int]
    seconds: float
    rank: tuple[int, float]
    limit: int
    overlaps: bool

    def fits(self, seat: int) -> bool:
        return not self.limit or seat < self.limit


class Scheduler:
    """Each worker has a seat, with a plan of its own. A replacement takes the dead worker's seat.

    A seat's number fixes its share of each limit. Cases that overlap are all sent at once, since a worker
    must know them to start them early. The rest are sent as needed, and a worker that runs dry takes others'.
    """

    def __init__(self, config: pytest.Config, job: Job, channels: Mapping[str, ControllerChannel], seats: int) -> None:
        self.config = config
        self._job = job
        self._channels = channels
        self._plans: list[deque[_Unit]] = [deque() for _ in range(seats)]
        self._planned_seconds = [0.0] * seats
        self._seats: dict[Any, int] = {}
        self._pending: dict[Any, deque[int]] = {}
        self._ready: set[Any] = set()
        self._ids: list[str] = []
        self._hints: list[SchedulingHint] = []
        self._alone: set[int] = set()
        self._is_planned = False
        self._vacated = 0

    @property
    def nodes(self) -> list[Any]:
        return list(self._seats)

    @property
    def collection_is_completed(self) -> bool:
        return self._is_planned or len(self._ready) >= len(self._plans)

    @property
    def tests_finished(self) -> bool:
        # A worker holds its last test back until it is told to shut down.
        return self._is_planned and not any(self._plans) and all(len(each) < 2 for each in self._pending.values())

    @property
    def has_pending(self) -> bool:
        return any(self._plans) or any(self._pending.values())

    def add_node(self, node: Any) -> None:
        free = set(range(len(self._plans))).difference(self._seats.values())
        self._seats[node] = min(free, key=lambda seat: (not self._plans[seat], seat))  # others may have finished
        self._pending[node] = deque()

    def add_node_collection(self, node: Any, collection: Sequence[str], *_: object) -> None:
        if (self._ready or self._is_planned) and list(collection) != self._ids:
            raise pytest.UsageError(
                "the workers collected different tests, or in different orders. Sort parameters that come from a set."
            )
        self._ids = list(collection)
        self._ready.add(node)

    def schedule(self) -> None:
        if not self._is_planned:
            self._plan()
        for node in self.nodes:
            self._feed(node)

    def mark_test_complete(self, node: Any, item_index: int, duration: float = 0) -> None:
        self._pending[node].remove(item_index)
        self._feed(node)

    def mark_test_pending(self, item: str) -> None:
        """pytest-rerunfailures asks for this right after a crash."""
        self._requeue(self._vacated, [self._ids.index(item)])

    def remove_pending_tests_from_node(self, node: Any, indices: Sequence[int]) -> None:
        raise NotImplementedError("this scheduler takes back no test that it has sent")

    def remove_node(self, node: Any) -> str | None:
        """Returns the test to blame, if the worker died and that can be known."""
        self._vacated, pending = self._seats.pop(node), list(self._pending.pop(node))
        self._ready.discard(node)
        if not pending:
            return None
        if not self._hints[pending[0]].overlaps or pending[0] in self._alone:
            self._requeue(self._vacated, pending[1:])
            return self._ids[pending[0]]
        # Several cases were in flight. Those that ended stand. The others run again, one at a time, so that
        # one that kills its worker does so alone.
        begun = self._job.outcomes_of(node.gateway.id)
        outcomes = {test: begun.get(self._job.name(self._ids[test])) for test in pending}
        left = [test for test in pending if outcomes[test] in (None, "not run")]
        self._alone.update([test for test in left if outcomes[test]] or left[:1])
        self._requeue(self._vacated, left)
        return None

    def _plan(self) -> None:
        self._is_planned = True
        hints = self._job.hints
        self._hints = [hints[self._job.name(test)] for test in self._ids]
        unit_of = _UNITS.get(self.config.getoption("dist"), lambda test, hint: "")
        members: dict[object, list[int]] = defaultdict(list)
        for index, test in enumerate(self._ids):
            members[unit_of(test, self._hints[index]) or index].append(index)

        seats = range(len(self._plans))
        loads = [0.0 for _ in seats]
        chosen: list[list[_Unit]] = [[] for _ in seats]
        for unit in sorted(map(self._unit, members.values()), key=lambda unit: -unit.seconds):
            costs = {
                seat: unit.seconds / (share_of(unit.limit, seat, len(seats)) if unit.overlaps else 1)
                for seat in seats
                if unit.fits(seat)
            }
            seat = min(zip((loads[seat] + cost for seat, cost in costs.items()), costs, strict=True))[1]
            loads[seat] += costs[seat]
            chosen[seat].append(unit)
        for seat, units in enumerate(chosen):
            self._plans[seat].extend(sorted(units, key=lambda unit: (unit.rank, unit.tests[0])))
            self._planned_seconds[seat] = sum(unit.seconds for unit in units)

    def _unit(self, tests: list[int]) -> _Unit:
        hints = [self._hints[test] for test in tests]
        limit = min((hint.limit for hint in hints if hint.limit), default=0)
        overlaps = any(hint.overlaps for hint in hints)
        return _Unit(tests, sum(hint.seconds for hint in hints), hints[0].rank, limit, overlaps)

    def _requeue(self, seat: int, tests: list[int]) -> None:
        if tests:
            self._plans[seat].appendleft(unit := self._unit(tests))
            self._planned_seconds[seat] += unit.seconds

    def _feed(self, node: Any) -> None:
        if node.shutting_down or node not in self._ready:
            return
        seat, pending, sent = self._seats[node], self._pending[node], []
        plan = self._plans[seat]
        while plan and (plan[0].overlaps or self._is_running_low(pending)):
            sent += self._take(seat, plan.popleft(), pending)
        while len(pending) < 2 and (victim := self._victim(seat, pending)) is not None:
            sent += self._take(victim, self._plans[victim].pop(), pending)
        if sent:
            alone = sorted(self._alone.intersection(sent))
            self._channels[node.gateway.id].push("own", (sent, alone, seat, len(self._plans)))
            node.send_runtest_some(sent)
        if len(pending) < 2:
            node.shutdown()

    def _is_running_low(self, pending: deque[int]) -> bool:
        if len(pending) < 2:
            return True
        return len(pending) < _QUEUED_TESTS and sum(self._hints[test].seconds for test in pending) < _QUEUED_SECONDS

    def _take(self, seat: int, unit: _Unit, pending: deque[int]) -> list[int]:
        self._planned_seconds[seat] -= unit.seconds
        pending.extend(unit.tests)
        return unit.tests

    def _victim(self, thief: int, pending: deque[int]) -> int | None:
        """The seat whose last unit this worker would reach sooner than its owner."""
        waits = {seat: self._planned_seconds[seat] for seat, plan in enumerate(self._plans) if plan}
        for node, seat in self._seats.items():
            if seat in waits and self._pending[node]:
                waits[seat] += self._hints[self._pending[node][-1]].seconds
        own_wait = sum(self._hints[test].seconds for test in pending)
        for seat in sorted(waits, key=waits.__getitem__, reverse=True):
            last = self._plans[seat][-1]
            if last.fits(thief) and not last.overlaps and own_wait < waits[seat] - last.seconds:
                return seat
        return None
