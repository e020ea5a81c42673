"""For --potato-early-stop: tells the controller how each case ended, and stops once the verdict is settled."""

from collections.abc import Callable, Collection, Generator
from typing import Any

import pytest

from potato_xdist.model.results import Result
from potato_xdist.plugin.channel import Channel, LocalChannel
from potato_xdist.plugin.messages import CaseEnded, EarlyStopStatus
from potato_xdist.shards.journal import CaseLog


class SamplingPlugin:
    def __init__(
        self, session: pytest.Session, channel: Channel, stop_starting: Callable[[], Collection[pytest.Item]]
    ) -> None:
        """`stop_starting` begins no more cases ahead of pytest, and returns those that have begun."""
        self._stop_starting = stop_starting
        self._session = session
        self._channel = channel
        self._results: list[Result] = []
        self._is_stopped = False

    def attempt_ended(self, log: CaseLog) -> None:
        self._results = [line.result for line in log.closing_lines(0.0) if line.result]
        for result in self._results:
            result.feedback, result.calls = [], ()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, nextitem: pytest.Item | None) -> Generator[None, Any, Any]:
        """Only a test's last attempt counts."""
        done = yield
        results, self._results = self._results, []
        if results and not isinstance(self._channel, LocalChannel):  # where the scheduler does the stopping
            self._channel.tell(CaseEnded(results))
        elif results and not self._is_stopped:
            status = self._channel.ask(CaseEnded(results), EarlyStopStatus)
            if status.is_settled and nextitem:
                self._stop_after(nextitem)  # pytest has kept fixtures for it, so it must run, and tear them down
        return done

    def _stop_after(self, last: pytest.Item) -> None:
        self._is_stopped = True
        items, begun = self._session.items, self._stop_starting()
        rest = items.index(last) + 1
        items[rest:] = [item for item in items[rest:] if item in begun]
