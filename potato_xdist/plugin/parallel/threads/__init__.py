"""This package lets one process have several eval cases in flight, for --potato-threads.

A *body* is one call of a test's function. A *batch* is a row of neighbouring cases that need the same fixtures. pytest
still takes the tests one at a time. When it calls the first of a batch, the bodies of the whole batch are queued on a
pool. From then on, calling a test means waiting for its body, and raising what that raised.

- `batches` decides which cases can overlap, `runner` has the pytest hooks, and `pool` runs the bodies.
- `guards` keeps a body from changing what the process shares, and `stand_ins` gives it what a lone test has.

The rest of the plugin sees only `Threads`.
"""

from collections import Counter
from collections.abc import Collection

import pytest

from potato_xdist.plugin.channel import Channel, LocalChannel
from potato_xdist.plugin.collection.selection import Selection
from potato_xdist.plugin.messages import Plan
from potato_xdist.plugin.parallel.loop import WorkLoop
from potato_xdist.plugin.parallel.threads.batches import BatchKey, Obstacles, RunOrder, batch_key
from potato_xdist.plugin.parallel.threads.runner import CaseRecorder, Runner
from potato_xdist.plugin.parallel.units import scheduling_hints, sort_longest_first
from potato_xdist.util.text import counted


class Threads:
    """A `Threads` sorts a job's cases into those that can overlap and those that can't, and starts the runner."""

    def __init__(self, selection: Selection) -> None:
        self.batches: dict[pytest.Item, BatchKey] = {}  # for each case that can run in a thread
        self._selection = selection
        self._held_back: list[list[str]] = []  # the obstacles of each case that can't
        self._runner: Runner | None = None
        obstacles = Obstacles(selection.config)
        for item in selection.own:
            limit = selection.limit(item)
            if limit < 2:
                continue
            if found := obstacles.of(item):
                self._held_back.append(found)
            else:
                self.batches[item] = batch_key(item, limit)

    def explain_obstacles(self, plan: Plan) -> None:
        """Add to the plan a warning and a note about the cases that will run one at a time, if there are any."""
        if not self._held_back:
            return
        cases = counted(len(self._held_back), "eval case")
        counts = Counter(obstacle for obstacles in self._held_back for obstacle in obstacles)
        plan.warnings += [
            f"--potato-threads: {cases} will run one at a time. Drop the option to overlap them, or remove:",
            *(f"  {obstacle}: {counted(count, 'case')}" for obstacle, count in counts.most_common()),
        ]
        plan.notes.append(f"{cases} could not overlap in threads; the reasons are above the first test")

    def start(
        self,
        session: pytest.Session,
        items: list[pytest.Item],
        recorder: CaseRecorder,
        channel: Channel,
        loop: WorkLoop | None,
    ) -> None:
        """Begin to overlap cases. The tests come from `loop`, or without one, pytest goes through `items`."""
        if not self.batches:
            return
        may_reorder = isinstance(channel, LocalChannel) and not self._selection.sampling
        order = RunOrder(items if may_reorder else None)
        self._runner = Runner(session, order, self.batches, recorder, channel)
        if loop:
            loop.on_work = self._runner.take_work
            loop.on_stop = self._runner.stop
        else:
            sort_longest_first(items, scheduling_hints(self._selection, self.batches))
            order.extend(items)
        session.config.pluginmanager.register(self._runner, "potato_xdist.threads")

    def stop_starting(self) -> Collection[pytest.Item]:
        """Start no more cases ahead of pytest. Return those that have begun, and that pytest has yet to reach."""
        return self._runner.stop_starting() if self._runner else ()
