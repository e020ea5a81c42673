"""The refusals for a plugin that runs tests in its own way, as pytest-asyncio-concurrent does.

Runs the tests that our scheduler sends, and asks for the next only as the last one ends.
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

_KNOWN_LOOPS = ("_pytest", "xdist", "__channelexec__", "potato_xdist", "pytest_cov")  # the third is xdist's worker


def interleaves_cases(item: pytest.Item) -> str:
    """For a test that began before the one before it had ended."""
    return (
        f"{_plugins_with_a_loop(item.config)} began {item.nodeid} while another test was running, so their scores "
        "and model calls can't be told apart. Run the eval cases without it, and overlap them with "
        "--potato-concurrency=N."
    )


def takes_tests_away(config: pytest.Config) -> str:
    """For a worker whose list of tests has changed since it was collected."""
    return (
        f"{_plugins_with_a_loop(config)} takes tests out of pytest's loop to run them itself, so they can't be shared "
        "among workers. Run the tests without it, or without workers."
    )


def _plugins_with_a_loop(config: pytest.Config) -> str:
    """Name the plugins that have a hand in how pytest goes through its tests."""
    hooks = config.hook.pytest_runtestloop.get_hookimpls()
    packages = {each.function.__module__.partition(".")[0] for each in hooks}.difference(_KNOWN_LOOPS)
    return f"a plugin ({listing(sorted(packages))})" if packages else "a plugin"


class WorkLoop:
    """A test that waited in line behind a slow one would leave other workers idle."""

    def __init__(self, session: pytest.Session, channel: WorkerChannel) -> None:
        self.on_work: Callable[[Work], None] = lambda work: None
        self.on_stop: Callable[[], None] = lambda: None
        self._session = session
        self._channel = channel
        self._pid = os.getpid()
        self._is_stopped = False
        self._stand_in: pytest.Item | None = None  # for the next test, while that is unknown
        self._next: Work | None = None
        self._collected = 0  # tests, which the scheduler knows by their places in the session's list

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._collected = len(session.items)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if len(session.items) < self._collected:
            reason = takes_tests_away(session.config)
            self._channel.tell(Gap(reason))
            raise session.Failed(reason)  # were this to return, that plugin would go on to run them in every worker
        xdist = XdistWorker(session, self._stop)
        work = self._receive()
        while work.tests:
            if work.needs_slot:
                self._channel.tell(WantsSlot())
                self._receive()
            self.on_work(work)
            self._next = None
            for position, index in enumerate(work.tests, 1):
                if self._must_stop:
                    return True
                is_last = position == len(work.tests)
                self._stand_in = _closest_neighbour(session.items, index) if is_last else None
                xdist.run(index, self._stand_in if is_last else session.items[work.tests[position]])
            work = self._take_next()
        return True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_teardown(self, nextitem: pytest.Item | None) -> Generator[None, Any, Any]:
        __tracebackhide__ = True
        try:
            return (yield)
        finally:
            if nextitem and nextitem is self._stand_in and os.getpid() == self._pid:
                self._take_next()

    def _take_next(self) -> Work:
        """Find out what follows, and tear down what that doesn't need."""
        __tracebackhide__ = True
        if not self._next:
            if not self._must_stop:
                self._channel.tell(WantsWork())
            self._next = self._receive()
        following = self._session.items[self._next.tests[0]] if self._next.tests else None
        pytest_compat.tear_down_all_but(self._session, following)
        return self._next

    def _receive(self) -> Work:
        work = None if self._must_stop else self._channel.inbox.get()
        return work or Work([])

    @property
    def _must_stop(self) -> bool:
        return bool(self._is_stopped or self._session.shouldfail or self._session.shouldstop)

    def _stop(self) -> None:
        """On execnet's thread."""
        self._is_stopped = True
        self._channel.inbox.put(None)
        self.on_stop()


def _closest_neighbour(items: list[pytest.Item], index: int) -> pytest.Item | None:
    """As the next test, it keeps alive every fixture that another test could share with this one."""
    own = set(items[index].listchain())
    neighbours = items[index + 1 : index + 2] + items[max(index - 1, 0) : index]
    return max(neighbours, key=lambda each: len(own.intersection(each.listchain())), default=None)
