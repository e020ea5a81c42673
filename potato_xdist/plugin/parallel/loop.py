"""This module has a worker's loop, which runs the tests that our scheduler sends.

It also has the messages that refuse a plugin with a loop of its own, such as pytest-asyncio-concurrent.
"""

import os
from collections.abc import Callable, Generator
from typing import Any

import pytest

from potato_xdist.plugin.channel import WorkerChannel
from potato_xdist.plugin.compat import pytest_compat
from potato_xdist.plugin.compat.xdist_compat import XdistWorker
from potato_xdist.plugin.messages import Gap, WantsSlot, WantsWork, Work
from potato_xdist.util.text import listing

# These packages have a harmless `pytest_runtestloop`. "__channelexec__" is the module of xdist's worker.
_KNOWN_LOOPS = ("_pytest", "xdist", "__channelexec__", "potato_xdist", "pytest_cov")


class WorkLoop:
    """A `WorkLoop` replaces xdist's loop in a worker. It asks for more work only as its last test ends.

    xdist's own worker always holds a second test, because pytest must know the next test to decide which fixtures to
    tear down. That test may wait behind a slow one while other workers are idle. So this loop gives pytest a guess, and
    corrects it during the teardown.

    For example, a worker has only a.py::test_1, and tells pytest that a.py::test_2 follows. So pytest keeps the
    module's fixtures. At the end of the teardown the worker asks for work, and gets b.py::test_1. It then tears down
    the fixtures of a.py itself, and an error in them still counts against a.py::test_1.

    The threads set two callbacks: `on_work` hears of each new unit of work, and `on_stop` that the run is stopping.
    """

    def __init__(self, session: pytest.Session, channel: WorkerChannel) -> None:
        self.on_work: Callable[[Work], None] = lambda work: None
        self.on_stop: Callable[[], None] = lambda: None
        self._session = session
        self._channel = channel
        self._pid = os.getpid()
        self._is_stopped = False
        self._guessed_next: pytest.Item | None = None  # what pytest was told, while the next test is unknown
        self._next_work: Work | None = None
        self._collected_count = 0  # The scheduler knows the tests by their places in the session's list.

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._collected_count = len(session.items)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if len(session.items) < self._collected_count:
            reason = _removed_tests_message(session.config)
            self._channel.tell(Gap(reason))
            # If this returned, that plugin would go on to run those tests in every worker.
            raise session.Failed(reason)
        xdist = XdistWorker(session, self._stop)
        work = self._receive()
        while work.tests:
            if work.needs_slot:
                self._channel.tell(WantsSlot())
                self._receive()  # The answer comes once the limits let this work start.
            self.on_work(work)
            self._next_work = None
            for position, index in enumerate(work.tests, 1):
                if self._must_stop:
                    return True
                is_last = position == len(work.tests)
                self._guessed_next = _closest_neighbour(session.items, index) if is_last else None
                xdist.run(index, self._guessed_next if is_last else session.items[work.tests[position]])
            work = self._prepare_next_work()
        return True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, nextitem: pytest.Item | None) -> Generator[None, Any, Any]:
        __tracebackhide__ = True
        try:
            return (yield)
        finally:
            if nextitem and nextitem is self._guessed_next and os.getpid() == self._pid:
                self._prepare_next_work()

    def _prepare_next_work(self) -> Work:
        """Return the next work, asking for it only once. Tear down the fixtures that its first test doesn't need."""
        __tracebackhide__ = True
        if not self._next_work:
            if not self._must_stop:
                self._channel.tell(WantsWork())
            self._next_work = self._receive()
        following = self._session.items[self._next_work.tests[0]] if self._next_work.tests else None
        pytest_compat.tear_down_all_but(self._session, following)
        return self._next_work

    def _receive(self) -> Work:
        """Wait for the scheduler's next message. Return work without tests if the run is stopping."""
        work = None if self._must_stop else self._channel.inbox.get()
        return work or Work([])

    @property
    def _must_stop(self) -> bool:
        return bool(self._is_stopped or self._session.shouldfail or self._session.shouldstop)

    def _stop(self) -> None:
        """Stop after the running test. This is called on execnet's thread."""
        self._is_stopped = True
        self._channel.inbox.put(None)
        self.on_stop()


def _closest_neighbour(items: list[pytest.Item], index: int) -> pytest.Item | None:
    """Return the test just after or before this one that shares the most collectors, such as its module and class.

    If pytest takes it for the next test, it keeps every fixture that any other test could share with this one.
    """
    own_collectors = set(items[index].listchain())
    neighbours = items[index + 1 : index + 2] + items[max(index - 1, 0) : index]
    return max(neighbours, key=lambda item: len(own_collectors.intersection(item.listchain())), default=None)


def overlapping_tests_message(item: pytest.Item) -> str:
    """Return the message for a test that began before the one before it had ended."""
    return (
        f"{_plugins_with_a_loop(item.config)} began {item.nodeid} while another test was running, so their scores "
        "and model calls can't be told apart. Run the eval cases without it, and overlap them with "
        "--potato-concurrency=N."
    )


def _removed_tests_message(config: pytest.Config) -> str:
    """Return the message for a worker whose list of tests has shrunk since it was collected."""
    return (
        f"{_plugins_with_a_loop(config)} takes tests out of pytest's loop to run them itself, so they can't be shared "
        "among workers. Run the tests without it, or without workers."
    )


def _plugins_with_a_loop(config: pytest.Config) -> str:
    """Name the other plugins that take part in pytest's loop over its tests."""
    hooks = config.hook.pytest_runtestloop.get_hookimpls()
    packages = {hook.function.__module__.partition(".")[0] for hook in hooks}.difference(_KNOWN_LOOPS)
    return f"a plugin ({listing(sorted(packages))})" if packages else "a plugin"
