"""This module is a worker's side of --potato-early-stop."""

from collections.abc import Callable, Collection, Generator
from typing import Any

import pytest

from potato_xdist.model.results import Result
from potato_xdist.plugin.channel import Channel, LocalChannel
from potato_xdist.plugin.messages import CaseEnded, EarlyStopStatus
from potato_xdist.shards.journal import CaseLog


class SamplingPlugin:
    """A `SamplingPlugin` tells the controller how each case ended, and stops a serial run once its verdict is sure."""

    def __init__(
        self, session: pytest.Session, channel: Channel, stop_starting: Callable[[], Collection[pytest.Item]]
    ) -> None:
        """`stop_starting` keeps threads from starting more cases ahead of pytest, and returns those that have begun."""
        self._stop_starting = stop_starting
        self._session = session
        self._channel = channel
        self._results: list[Result] = []
        self._is_stopped = False

    def attempt_ended(self, log: CaseLog) -> None:
        """Keep an attempt's results until its test ends. Their feedback and calls need not be sent."""
        self._results = [line.result for line in log.closing_lines(0.0) if line.result]
        for result in self._results:
            result.feedback = []
            result.calls = ()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, nextitem: pytest.Item | None) -> Generator[None, Any, Any]:
        """Report a test only after all its retries, because only the last attempt counts."""
        done = yield
        results = self._results
        self._results = []
        if not results:
            return done
        if not isinstance(self._channel, LocalChannel):  # With workers, the scheduler does the stopping.
            self._channel.tell(CaseEnded(results))
        elif not self._is_stopped:
            status = self._channel.ask(CaseEnded(results), EarlyStopStatus)
            if status.is_settled and nextitem:
                # pytest has kept fixtures for the next test, so that test must still run and tear them down.
                self._stop_after(nextitem)
        return done

    def _stop_after(self, last: pytest.Item) -> None:
        """Take the tests after `last` out of pytest's list, except those that have begun in threads."""
        self._is_stopped = True
        items = self._session.items
        begun = self._stop_starting()
        rest = items.index(last) + 1
        items[rest:] = [item for item in items[rest:] if item in begun]
