"""Tells the watcher of model calls which test is running, and gives a test the outcome of a refused call."""

from collections.abc import Callable, Generator
from functools import partial
from pathlib import Path
from typing import Any

import pytest
from msgspec.structs import replace

from potato_xdist.api.case import Attempt
from potato_xdist.calls import clients
from potato_xdist.calls.cache import Cache
from potato_xdist.calls.callers import BudgetSpent, Caller, CallRefused
from potato_xdist.calls.prices import Prices
from potato_xdist.calls.watcher import Caches, Watcher
from potato_xdist.config.hosts import parse_host
from potato_xdist.model.codec import digest, plain
from potato_xdist.model.usage import Call
from potato_xdist.plugin.adapters import pytest_compat
from potato_xdist.plugin.channel import Channel
from potato_xdist.plugin.collection import markers
from potato_xdist.plugin.messages import Gap, JobDetails
from potato_xdist.plugin.worker.controller_link import ControllerLink
from potato_xdist.shards.journal import Journal
from potato_xdist.util.text import escape_surrogates

Note = Callable[[Journal], None]


class CallsPlugin:
    def __init__(self, config: pytest.Config, channel: Channel) -> None:
        settings, cache = channel.settings, Cache(Path(channel.settings.store, "cache"))
        caches = Caches(
            read=[cache] if settings.calls in ("reuse", "offline") else [],
            write=[cache] if settings.calls in ("reuse", "refresh") else [],
            is_offline=settings.calls == "offline",
        )
        self._channel = channel
        self._early: list[Note] = []  # of the calls that were made while the tests were collected
        self._write: Callable[[Note], None] = self._early.append
        self._callers: dict[pytest.Item, Caller] = {}
        self._item: pytest.Item | None = None
        self._last: Caller | None = None
        self._last_calls: list[tuple[Call, str]] = []
        self._interrupted: list[Caller] = []  # by the setup or teardown of a wider fixture
        hosts = [*map(parse_host, settings.model_host)]
        self.watcher = Watcher(ControllerLink(channel), Prices(settings.price), caches, hosts, self._shared("no test"))
        self.watcher.unbilled = Caller("", lambda call, _: self._write(lambda journal: journal.shared_call(call)))
        config.add_cleanup(clients.watch(self.watcher, cases_overlap=settings.threads).undo)
        config.pluginmanager.register(self, "potato_xdist.calls")

    def begin_job(self, details: JobDetails, write: Callable[[Note], None]) -> None:
        """`write` adds to this process's shard."""
        self._write, caches = write, self.watcher.caches
        self.watcher.finish(self.watcher.nobody)
        for note in self._early:
            write(note)
        caches.job = details.job_id
        if details.paid_answers:
            paid = Cache(Path(details.paid_answers))
            if not caches.read:
                caches.write.append(paid)
            if self._channel.settings.resume:
                caches.read.insert(0, paid)

    def begin_case(self, item: pytest.Item, attempt: Attempt) -> None:
        name, calls = f"{attempt.log.case.id} {attempt.log.case.trial}", list[tuple[Call, str]]()

        def record(call: Call, call_name: str) -> None:
            calls.append((call, call_name))
            attempt.add_call(call)
            self._bill_timeouts(name, call, call_name)

        if self._last and self._last.name == name:  # a retry replaces the attempt's scores, but it was paid for
            for call, call_name in self._last_calls:
                self._bill(name, call, call_name)
        self._last_calls = calls
        attempt.watcher, attempt.caller = self.watcher, self._begin(item, name, record)

    def _begin(self, item: pytest.Item, name: str, record: Callable[[Call, str], None]) -> Caller:
        earlier = self._last if self._last and self._last.name == name else None
        caller = self._callers[item] = Caller(name, record, earlier)
        return caller

    def _shared(self, name: str) -> Caller:
        caller = Caller(escape_surrogates(name), partial(self._record_beyond_cases, escape_surrogates(name)))
        caller.is_shared = True
        return caller

    def _record_beyond_cases(self, caller: str, call: Call, name: str) -> None:
        self._write(lambda journal: journal.shared_call(call))
        self._bill(caller, call, name)
        self._bill_timeouts(caller, call, name)

    def _bill(self, caller: str, call: Call, name: str) -> None:
        self._write(lambda journal: journal.bill(digest(caller), name, call.figures))

    def _bill_timeouts(self, caller: str, call: Call, name: str) -> None:
        """Each may have been charged for, like the attempt that was answered. Their time is in that one's."""
        for number in range(call.timeouts):
            self._bill(caller, replace(call, seconds=0.0), f"{name} time-out {number}")

    def start_test(self, item: pytest.Item) -> None:
        """On the main thread, after `begin_case` if it is one."""
        name = escape_surrogates(item.nodeid)
        caller = self._callers.get(item) or self._begin(item, name, partial(self._record_beyond_cases, name))
        self.watcher.caller, self._item = caller, item
        if self.watcher.has_logged_usage and not self._channel.settings.threads:  # nothing else stops such calls
            self.watcher.keep_the_budget(caller)

    def end_test(self, item: pytest.Item) -> None:
        if caller := self._callers.pop(item, None):
            self.watcher.finish(caller)
            self._last = caller
        self.watcher.caller = self.watcher.nobody

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, Any]:
        """Which case first needs a wider fixture depends on the split, so none is charged for it."""
        __tracebackhide__ = True
        if fixturedef.scope == "function":
            return (yield)
        place = digest([fixturedef.baseid, escape_surrogates(request.node.nodeid), self._parameters_of(fixturedef)])
        caller = self._shared(f"fixture {fixturedef.argname} {place}")
        self._switch_to(caller)
        has_errored = True
        try:
            value = yield
            has_errored = False
            return value
        finally:
            self._switch_back()
            if not caller.refusal:
                caller.judge_answers(has_errored)
            request.addfinalizer(lambda: self._switch_to(caller))  # the last one added is the first one called

    def _parameters_of(self, fixture: Any) -> dict[str, object]:
        """Its own, and those of the fixtures that it builds on."""
        definitions, values = pytest_compat.fixture_definitions(self._item), markers.parameters(self._item)
        needed = [fixture.argname, *fixture.argnames]
        for name in needed:  # which grows
            needed += (each for each in getattr(definitions.get(name), "argnames", ()) if each not in needed)
        return {name: plain(values[name]) for name in needed if name in values}

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        if fixturedef.scope != "function" and self.watcher.caller.name.startswith(f"fixture {fixturedef.argname} "):
            self._switch_back()

    def _switch_to(self, caller: Caller) -> None:
        self._interrupted.append(self.watcher.caller)
        self.watcher.caller = caller

    def _switch_back(self) -> None:
        shared, self.watcher.caller = self.watcher.caller, self._interrupted.pop()
        self.watcher.finish(shared)
        self.watcher.caller.refusal = self.watcher.caller.refusal or shared.refusal

    def pytest_sessionfinish(self) -> None:
        self.watcher.finish(self.watcher.nobody)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        caller = self._callers.get(item)
        if caller and call.when == "call" and self.watcher.caches.is_offline and not self.watcher.overlapping:
            self.watcher.refuse_unread_calls(caller)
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
