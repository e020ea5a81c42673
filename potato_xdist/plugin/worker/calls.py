"""Tells the watcher of model calls which test is running, and gives a test the outcome of a refused call."""

from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import pytest

from potato_xdist.calls import clients
from potato_xdist.calls.cache import Cache
from potato_xdist.calls.callers import BudgetSpent, Caller, CallRefused
from potato_xdist.calls.limits import Permit
from potato_xdist.calls.prices import Prices
from potato_xdist.calls.watcher import Caches, Watcher
from potato_xdist.case import Attempt
from potato_xdist.errors import WriteError
from potato_xdist.plugin.channel import Channel
from potato_xdist.plugin.messages import CallPermit, Gap, RateLimited, Spent, Ticket, WantsToCall
from potato_xdist.text import escape_surrogates
from potato_xdist.usage import Call


class _Controller:
    """The job's limits, as a worker reaches them."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def admit(self, host: str, ticket: int | None) -> Permit:
        try:
            return self._channel.ask(WantsToCall(host, ticket), CallPermit).permit
        except WriteError as error:
            return Permit(refusal=str(error))

    def hold(self, host: str, ticket: int, seconds: float) -> None:
        self._channel.tell(RateLimited(host, ticket, seconds))

    def spend(self, call: Call) -> None:
        if self._channel.settings.budget:
            self._channel.tell(Spent(call))


class CallsPlugin:
    def __init__(self, config: pytest.Config, channel: Channel) -> None:
        settings, mode = channel.settings, channel.settings.calls
        cache = Cache(Path(settings.store, "cache"))
        caches = Caches(
            [cache] * (mode in ("reuse", "offline")), [cache] * (mode in ("reuse", "refresh")), mode == "offline"
        )
        self._channel = channel
        self._early: list[Call] = []  # made while the tests were collected
        self._record: Callable[[Call], None] = self._early.append
        self._callers: dict[pytest.Item, Caller] = {}
        self._last: Caller | None = None
        self._interrupted: list[Caller] = []  # by the setup or teardown of a wider fixture
        self.watcher = Watcher(_Controller(channel), Prices(settings.price), caches, self._shared_caller("no test"))
        config.add_cleanup(clients.watch(self.watcher, cases_overlap=settings.threads).undo)
        config.pluginmanager.register(self, "potato_xdist.calls")

    def begin_job(self, ticket: Ticket, record: Callable[[Call], None]) -> None:
        """`record` takes the calls that count against no case."""
        self._record = record
        for call in self._early:
            record(call)
        if ticket.paid_answers:
            paid, caches = Cache(Path(ticket.paid_answers)), self.watcher.caches
            caches.write += [paid] * (not caches.read)
            caches.read[:0] = [paid] * self._channel.settings.resume

    def begin_case(self, item: pytest.Item, attempt: Attempt) -> None:
        case = attempt.log.case
        attempt.watcher, attempt.caller = self.watcher, self._begin(item, f"{case.id} {case.trial}", attempt.add_call)

    def _begin(self, item: pytest.Item, name: str, record: Callable[[Call], None]) -> Caller:
        earlier = self._last if self._last and self._last.name == name else None
        caller = self._callers[item] = Caller(name, record, earlier)
        return caller

    def _shared_caller(self, name: str) -> Caller:
        return Caller(escape_surrogates(name), lambda call: self._record(call))

    def start_test(self, item: pytest.Item) -> None:
        """On the main thread, after `begin_case` if it is one."""
        caller = self._callers.get(item) or self._begin(
            item, escape_surrogates(item.nodeid), self.watcher.nobody.record
        )
        self.watcher.caller = caller

    def end_test(self, item: pytest.Item) -> None:
        if caller := self._callers.pop(item, None):
            caller.finish()
            self._last = caller
        self.watcher.caller = self.watcher.nobody

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, Any]:
        """Which case first needs a wider fixture depends on the split, so none is charged for it."""
        __tracebackhide__ = True
        if fixturedef.scope == "function":
            return (yield)
        caller = self._shared_caller(f"fixture {fixturedef.argname} {request.node.nodeid}")
        self._switch_to(caller)
        try:
            return (yield)
        finally:
            self._switch_back()
            request.addfinalizer(lambda: self._switch_to(caller))  # the last one added is the first one called

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        if fixturedef.scope != "function" and self.watcher.caller.name.startswith(f"fixture {fixturedef.argname} "):
            self._switch_back()

    def _switch_to(self, caller: Caller) -> None:
        self._interrupted.append(self.watcher.caller)
        self.watcher.caller = caller

    def _switch_back(self) -> None:
        shared, self.watcher.caller = self.watcher.caller, self._interrupted.pop()
        shared.finish()
        self.watcher.caller.refusal = self.watcher.caller.refusal or shared.refusal

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        caller = self._callers.get(item)
        if failure := self.watcher.failure:
            item.session.shouldfail = item.session.shouldfail or str(failure)
            self._channel.tell(Gap(escape_surrogates(str(failure))))
        if caller and call.when == "call":
            report.__dict__["potato_saved_seconds"] = caller.saved_seconds
        if caller and caller.refusal and (call.when == "call" or call.excinfo):
            _report_refusal(item, report, caller.refusal)
        return report


def _report_refusal(item: pytest.Item, report: pytest.TestReport, refusal: CallRefused) -> None:
    """Whatever the test made of the exception."""
    vars(report).pop("wasxfail", None)
    if isinstance(refusal, BudgetSpent):
        report.outcome, report.longrepr = "skipped", (str(item.path), item.location[1] or 0, f"Skipped: {refusal}")
        item.session.shouldfail = item.session.shouldfail or "no more model calls may start"
    else:
        report.outcome = "failed"
        report.longrepr = escape_surrogates("\n".join([str(refusal), *getattr(refusal, "__notes__", [])]))
