"""An xdist scheduler: each worker takes the next unit of work as it comes free, within the limits."""

import threading
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import pytest

from potato_xdist.model.results import NOT_RUN
from potato_xdist.plugin.channel import ControllerChannel
from potato_xdist.plugin.compat.xdist_compat import XdistSession
from potato_xdist.plugin.messages import SchedulingHint, Work
from potato_xdist.plugin.parallel import units
from potato_xdist.plugin.parallel.units import WorkUnit


class ScheduledJob(Protocol):
    hints: dict[str, SchedulingHint]

    def name(self, nodeid: str) -> str: ...

    def outcomes_of(self, role: str) -> dict[str, str]: ...


@dataclass(eq=False)
class _Worker:
    channel: ControllerChannel
    pending: deque[int] = field(default_factory=deque)  # sent to it, and not yet done
    has_begun: bool = False
    runs_plain_tests: bool = False
    running: WorkUnit | None = None  # whose slots it holds
    reserved: WorkUnit | None = None  # waits for slots
    is_ready: bool = False  # to run that, once it has them


class Scheduler:
    """Workers' requests come on execnet's threads, and xdist's calls on the main one."""

    def __init__(
        self, config: pytest.Config, job: ScheduledJob, channels: Mapping[str, ControllerChannel], xdist_workers: int
    ) -> None:
        """`xdist_workers` is how many xdist was asked for. No more than that run tests that aren't evals."""
        self.config = config
        self.unfit: set[str] = set()  # workers that are to get no work
        self.deaths = 0
        self.has_pool = False  # which adds workers for the eval cases
        self._job = job
        self._channels = channels
        self._xdist_workers = xdist_workers
        self._workers: dict[Any, _Worker] = {}
        self._cases: deque[WorkUnit] = deque()
        self._plain: deque[WorkUnit] = deque()
        self._collected: deque[_Worker] = deque()  # and yet to get their first work
        self._is_holding = False
        self._waiting: deque[_Worker] = deque()  # for slots, in the order of their units
        self._ids: list[str] | None = None
        self._hints: list[SchedulingHint] = []
        self._lock = threading.RLock()

    def drop_waiting_cases(self) -> None:
        with self._lock:
            self._cases = deque(unit for unit in self._cases if unit.has_plain_tests)

    @property
    def waiting_cases(self) -> int:
        """How many more workers would find a unit of eval cases."""
        return len(self._cases)

    @property
    def nodes(self) -> list[Any]:
        return list(self._workers)

    @property
    def collection_is_completed(self) -> bool:
        return self._ids is not None

    @property
    def tests_finished(self) -> bool:
        return self.collection_is_completed and not self.has_pending

    @property
    def has_pending(self) -> bool:
        with self._lock:
            return bool(self._cases or self._plain or any(each.pending for each in self._workers.values()))

    def add_node(self, node: Any) -> None:
        with self._lock:
            self._workers[node] = _Worker(self._channels[node.gateway.id])

    def add_node_collection(self, node: Any, collection: Sequence[str], *_: object) -> None:
        with self._lock:
            worker = self._workers[node]
            if worker.channel.role in self.unfit:
                worker.channel.send(Work([]))
                return
            if self._ids is None:
                self._plan(list(collection))
            elif list(collection) != self._ids:
                raise pytest.UsageError(
                    "the workers collected different tests, or in different orders. "
                    "Sort parameters that come from a set, and seed any random ones."
                )
            self._collected.append(worker)

    def schedule(self) -> None:
        """Each worker gets its work as soon as it has collected, unless the workers are held."""
        if not self._is_holding:
            self.release(len(self._collected))

    def hold(self) -> None:
        """From now on, a worker that has collected waits for `release` or `end_hold`."""
        self._is_holding = True

    def release(self, count: int) -> None:
        """Give work to this many of the workers that have collected, the oldest first."""
        with self._lock:
            for _ in range(min(count, len(self._collected))):
                self._send_work(self._collected.popleft())

    def end_hold(self, room: int) -> int:
        """Release as many as there is `room` for, and send the others away. Returns how many those are."""
        with self._lock:
            self._is_holding = False
            # Were none at work, as after a death, nobody would be left to run the tests.
            self.release(room or not any(each.has_begun for each in self._workers.values()))
            spare, self._collected = self._collected, deque()
            for worker in spare:
                worker.channel.send(Work([]))
            return len(spare)

    def give_work(self, role: str) -> None:
        """Answers `WantsWork`."""
        with self._lock:
            if worker := self._find(role):
                self._send_work(worker)

    def give_slot(self, role: str) -> None:
        """Answers `WantsSlot`."""
        with self._lock:
            if worker := self._find(role):
                worker.running = None
                worker.is_ready = True
                self._fill_slots()

    def mark_test_complete(self, node: Any, item_index: int, duration: float = 0) -> None:
        with self._lock:
            worker = self._workers[node]
            worker.pending.remove(item_index)
            if not worker.pending:
                worker.running = None
                self._fill_slots()

    def mark_test_pending(self, item: str) -> None:
        """pytest-rerunfailures asks for this right after a crash."""
        with self._lock:
            self._requeue([(self._ids or []).index(item)])

    def remove_node(self, node: Any) -> str | None:
        """Returns the test to blame, if the worker died and that can be known."""
        with self._lock:
            worker = self._workers.pop(node)
            has_died = not hasattr(node, "workeroutput")
            if has_died:
                self.deaths += 1
            if worker in self._waiting:
                self._waiting.remove(worker)
            if worker in self._collected:
                self._collected.remove(worker)
            self._fill_slots()
            if not worker.pending or not self._ids:
                return None
            if not has_died:
                XdistSession(self.config).stop("a worker stopped the run")
                return None
            unit, tests = worker.running, list(worker.pending)
            if not unit or (worker.reserved and tests[0] in worker.reserved.tests):
                self._requeue(tests)
            elif self._hints[tests[0]].overlaps and tests[0] not in unit.isolated:
                self._requeue_overlapping(node.gateway.id, tests, unit.slots)
            else:
                self._requeue(tests[1:], unit.slots, unit.isolated)
                return self._ids[tests[0]]
            return None

    def _plan(self, ids: list[str]) -> None:
        self._ids, self._hints = ids, [self._job.hints[self._job.name(test)] for test in ids]
        dist = self.config.getoption("dist")
        for unit in units.cut(ids, self._hints, dist, self._xdist_workers, self.has_pool or dist == "loadgroup"):
            self._queue_of(unit).append(unit)

    def _queue_of(self, unit: WorkUnit) -> deque[WorkUnit]:
        return self._plain if unit.has_plain_tests and self.has_pool else self._cases

    def _find(self, role: str) -> _Worker | None:
        return next((worker for worker in self._workers.values() if worker.channel.role == role), None)

    def _take_unit(self, worker: _Worker) -> WorkUnit | None:
        # A worker begins with an eval case, since the first one's imports ready the template for the others.
        if self._plain and (worker.has_begun or not self._cases):
            if sum(each.runs_plain_tests for each in self._workers.values()) < self._xdist_workers:
                worker.runs_plain_tests = True
            if worker.runs_plain_tests:
                return self._plain.popleft()
        return self._cases.popleft() if self._cases else None

    def _send_work(self, worker: _Worker) -> None:
        unit = self._take_unit(worker)
        worker.has_begun = True
        if not unit:
            worker.runs_plain_tests = False
            worker.channel.send(Work([]))
            return
        worker.pending.extend(unit.tests)
        # It keeps its slots for more of the same, unless others are waiting for them.
        may_start = worker.running.kind == unit.kind if worker.running else self._fits(unit)
        if may_start and not self._waiting:
            worker.running = unit
        else:
            worker.reserved, worker.is_ready = unit, False
            self._waiting.append(worker)
        worker.channel.send(Work(unit.tests, worker.reserved is unit, unit.slots, unit.isolated))

    def _fits(self, unit: WorkUnit) -> bool:
        """Whether it can start within its own limit, and those of the running units."""
        running = [unit, *(each.running for each in self._workers.values() if each.running)]
        in_flight = sum(each.slots for each in running)
        return not unit.slots or all(in_flight <= each.limit for each in running if each.limit)

    def _fill_slots(self) -> None:
        """Lets the waiting workers start, in their order, as far as the limits allow."""
        while self._waiting:
            worker = self._waiting[0]
            unit = worker.reserved
            if not (unit and worker.is_ready and self._fits(unit)):
                return
            self._waiting.popleft()
            worker.running, worker.reserved = unit, None
            worker.channel.send(Work(unit.tests))

    def _requeue(self, tests: list[int], slots: int = 1, isolated: Sequence[int] = ()) -> None:
        if tests:
            unit = WorkUnit.of(tests, self._hints, slots)
            unit.isolated = list(isolated)
            self._queue_of(unit).appendleft(unit)

    def _requeue_overlapping(self, role: str, tests: list[int], slots: int) -> None:
        """Cases that had ended stand. Those in flight run again one at a time, so one that kills does so alone."""
        begun, ids = self._job.outcomes_of(role), self._ids or []
        outcomes = {test: begun.get(self._job.name(ids[test])) for test in tests}
        left = [test for test in tests if outcomes[test] in (None, NOT_RUN)]
        self._requeue(left, slots, [test for test in left if outcomes[test]] or left[:1])
