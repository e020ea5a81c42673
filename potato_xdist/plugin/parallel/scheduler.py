"""This module has our xdist scheduler. Each worker takes the next unit of work as it comes free, within the limits.

A *slot* is the right to have one eval case in flight. A worker talks with the scheduler like this:

1. The worker asks with `WantsWork`, and gets a unit's tests as `Work`. Its first work comes unasked.
2. If the limits don't let that unit start yet, the work says `needs_slot`. The worker then sends `WantsSlot`.
3. Once the unit fits, a second `Work` lets the worker start.

A test is known by its index in the collection, which is the same in every worker.
"""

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
    """A `ScheduledJob` is what the scheduler needs of the controller's job."""

    hints: dict[str, SchedulingHint]  # by each test's name

    def name(self, nodeid: str) -> str:
        """Return a test's name in the shards."""

    def outcomes_of(self, role: str) -> dict[str, str]:
        """Return the outcome of each test that a worker has begun, by the test's name."""


@dataclass(eq=False)
class _ScheduledWorker:
    """A `_ScheduledWorker` is what the scheduler knows about one worker."""

    channel: ControllerChannel
    pending: deque[int] = field(default_factory=deque)  # the tests that it was sent, and has not yet done
    has_begun: bool = False  # whether it has been sent any work
    runs_plain_tests: bool = False  # whether it is one of the few that may run tests which aren't evals
    running: WorkUnit | None = None  # the unit whose slots it holds
    reserved: WorkUnit | None = None  # the unit that it was sent, and that waits for slots
    is_ready: bool = False  # whether it has asked for those slots


class Scheduler:
    """A `Scheduler` hands out the units of work. Most of its public methods are those that xdist calls.

    The workers' requests come on execnet's threads, and xdist's calls on the main thread. So it needs a lock.
    """

    def __init__(
        self, config: pytest.Config, job: ScheduledJob, channels: Mapping[str, ControllerChannel], xdist_workers: int
    ) -> None:
        """`channels` has each worker's channel by its role, such as "gw0".

        `xdist_workers` is how many workers xdist was asked for. No more than that run tests that aren't evals.
        """
        self.config = config
        self.unfit: set[str] = set()  # the roles of the workers that are to get no work
        self.deaths = 0
        self.has_pool = False  # whether a `WorkerPool` adds workers for the eval cases
        self._job = job
        self._channels = channels
        self._xdist_workers = xdist_workers
        self._workers: dict[Any, _ScheduledWorker] = {}
        self._case_units: deque[WorkUnit] = deque()
        self._plain_units: deque[WorkUnit] = deque()
        self._without_work: deque[_ScheduledWorker] = deque()  # They have collected, and wait for their first work.
        self._is_holding = False
        self._waiting_for_slots: deque[_ScheduledWorker] = deque()  # in the order of their units
        self._ids: list[str] | None = None  # the node ids of the collection
        self._hints: list[SchedulingHint] = []
        self._lock = threading.RLock()

    def drop_waiting_cases(self) -> None:
        """Start no more eval cases, because the verdict is settled. Other tests still run."""
        with self._lock:
            self._case_units = deque(unit for unit in self._case_units if unit.has_plain_tests)

    @property
    def waiting_cases(self) -> int:
        """Return how many more workers would find a unit of eval cases."""
        return len(self._case_units)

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
            if self._case_units or self._plain_units:
                return True
            return any(worker.pending for worker in self._workers.values())

    def add_node(self, node: Any) -> None:
        with self._lock:
            self._workers[node] = _ScheduledWorker(self._channels[node.gateway.id])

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
            self._without_work.append(worker)

    def schedule(self) -> None:
        """Give work to each worker that has collected, unless the workers are held."""
        if not self._is_holding:
            self.release(len(self._without_work))

    def hold(self) -> None:
        """Make each worker that has collected wait for `release` or `end_hold`."""
        self._is_holding = True

    def release(self, count: int) -> None:
        """Give work to this many of the workers that have collected, the oldest first."""
        with self._lock:
            for _ in range(min(count, len(self._without_work))):
                self._send_work(self._without_work.popleft())

    def end_hold(self, room: int) -> int:
        """Release as many workers as there is `room` for, and send the others away. Return how many were sent away."""
        with self._lock:
            self._is_holding = False
            if not room and not any(worker.has_begun for worker in self._workers.values()):
                room = 1  # None is at work, as after a death, and someone must run the tests.
            self.release(room)
            spare = self._without_work
            self._without_work = deque()
            for worker in spare:
                worker.channel.send(Work([]))
            return len(spare)

    def give_work(self, role: str) -> None:
        """Answer a worker's `WantsWork`."""
        with self._lock:
            if worker := self._worker_with_role(role):
                self._send_work(worker)

    def give_slot(self, role: str) -> None:
        """Answer a worker's `WantsSlot`, now or once its unit fits."""
        with self._lock:
            if worker := self._worker_with_role(role):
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
        """Queue a test again. pytest-rerunfailures asks for this right after a crash."""
        with self._lock:
            self._requeue([(self._ids or []).index(item)])

    def remove_node(self, node: Any) -> str | None:
        """Forget a worker that has ended. If it died, return the node id of the test to blame, if that is known."""
        with self._lock:
            worker = self._workers.pop(node)
            has_died = not hasattr(node, "workeroutput")
            if has_died:
                self.deaths += 1
            if worker in self._waiting_for_slots:
                self._waiting_for_slots.remove(worker)
            if worker in self._without_work:
                self._without_work.remove(worker)
            self._fill_slots()
            if not worker.pending or not self._ids:
                return None
            if not has_died:
                XdistSession(self.config).stop("a worker stopped the run")
                return None
            to_blame = self._requeue_after_death(worker, node.gateway.id)
            return None if to_blame is None else self._ids[to_blame]

    def _requeue_after_death(self, worker: _ScheduledWorker, role: str) -> int | None:
        """Queue a dead worker's tests again. Return the one that killed it, which is not queued, if that is known."""
        # Say that the tests 7, 8 and 9 were pending.
        # - If the worker was still waiting for slots, none of them is to blame, and all three are queued.
        # - If they overlapped in threads, any that was in flight may be to blame. None is blamed yet.
        # - Otherwise 7 was running alone. It is blamed, and 8 and 9 are queued.
        unit = worker.running
        tests = list(worker.pending)
        first = tests[0]
        if not unit or (worker.reserved and first in worker.reserved.tests):
            self._requeue(tests)
            return None
        if self._hints[first].overlaps and first not in unit.isolated:
            self._requeue_overlapping(role, tests, unit.slots)
            return None
        self._requeue(tests[1:], unit.slots, unit.isolated)
        return first

    def _plan(self, ids: list[str]) -> None:
        """Cut the first worker's collection into units, and queue them."""
        self._hints = [self._job.hints[self._job.name(test)] for test in ids]
        self._ids = ids
        dist = self.config.getoption("dist")
        keeps_groups = self.has_pool or dist == "loadgroup"
        for unit in units.cut(ids, self._hints, dist, self._xdist_workers, keeps_groups):
            self._queue_of(unit).append(unit)

    def _queue_of(self, unit: WorkUnit) -> deque[WorkUnit]:
        """Return a unit's queue. Plain tests have their own only with a pool, whose extra workers are for evals."""
        return self._plain_units if unit.has_plain_tests and self.has_pool else self._case_units

    def _worker_with_role(self, role: str) -> _ScheduledWorker | None:
        return next((worker for worker in self._workers.values() if worker.channel.role == role), None)

    def _take_unit(self, worker: _ScheduledWorker) -> WorkUnit | None:
        """Take a worker's next unit out of its queue, or return None if there is none for that worker."""
        # A worker begins with an eval case, since the first one's imports ready the template for the others.
        if self._plain_units and (worker.has_begun or not self._case_units):
            if sum(other.runs_plain_tests for other in self._workers.values()) < self._xdist_workers:
                worker.runs_plain_tests = True
            if worker.runs_plain_tests:
                return self._plain_units.popleft()
        return self._case_units.popleft() if self._case_units else None

    def _send_work(self, worker: _ScheduledWorker) -> None:
        """Send a worker its next unit, or work without tests, which ends it."""
        unit = self._take_unit(worker)
        worker.has_begun = True
        if not unit:
            worker.runs_plain_tests = False
            worker.channel.send(Work([]))
            return
        worker.pending.extend(unit.tests)
        # A worker keeps its slots for another unit of the same kind, unless other workers are waiting for them.
        may_start = worker.running.kind == unit.kind if worker.running else self._fits(unit)
        if may_start and not self._waiting_for_slots:
            worker.running = unit
        else:
            worker.reserved = unit
            worker.is_ready = False
            self._waiting_for_slots.append(worker)
        worker.channel.send(
            Work(unit.tests, needs_slot=worker.reserved is unit, slots=unit.slots, isolated=unit.isolated)
        )

    def _fits(self, unit: WorkUnit) -> bool:
        """Tell whether a unit can start within its own limit, and within those of the running units."""
        # Say that one case with a limit of 2 runs, and one with a limit of 8. A third with a limit of 8 doesn't fit,
        # because the first would then be one of 3 in flight. A unit without eval cases needs no slot, and always fits.
        running = [unit, *(worker.running for worker in self._workers.values() if worker.running)]
        in_flight = sum(other.slots for other in running)
        return not unit.slots or all(in_flight <= other.limit for other in running if other.limit)

    def _fill_slots(self) -> None:
        """Let the waiting workers start, in their order, as far as the limits allow."""
        while self._waiting_for_slots:
            worker = self._waiting_for_slots[0]
            unit = worker.reserved
            if not (unit and worker.is_ready and self._fits(unit)):
                return
            self._waiting_for_slots.popleft()
            worker.running = unit
            worker.reserved = None
            worker.channel.send(Work(unit.tests))

    def _requeue(self, tests: list[int], slots: int = 1, isolated: Sequence[int] = ()) -> None:
        """Put these tests at the front of their queue, as one unit."""
        if tests:
            unit = WorkUnit.of(tests, self._hints, slots)
            unit.isolated = list(isolated)
            self._queue_of(unit).appendleft(unit)

    def _requeue_overlapping(self, role: str, tests: list[int], slots: int) -> None:
        """Queue again the cases that a dead worker had not ended, of those that it ran in threads.

        Those that were in flight run one at a time, so that the one which kills its worker does so alone.
        """
        # Say that 7 had passed, 8 and 9 were in flight, and 10 had not begun. Then 8, 9 and 10 are queued, and 8 and 9
        # are isolated. If none was in flight, the first is isolated, so that a worker can't die for ever without blame.
        begun = self._job.outcomes_of(role)
        ids = self._ids or []
        outcomes = {test: begun.get(self._job.name(ids[test])) for test in tests}
        left = [test for test in tests if outcomes[test] in (None, NOT_RUN)]
        in_flight = [test for test in left if outcomes[test] == NOT_RUN]
        self._requeue(left, slots, isolated=in_flight or left[:1])
