"""The job's limits on model calls, as a process that runs tests reaches them.

Tells the watcher of model calls which test is running, and gives a test the outcome of a refused call.
"""

from collections.abc import Callable, Generator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import pytest
from msgspec.structs import replace

from potato_xdist.api.case import Attempt
from potato_xdist.calls import clients
from potato_xdist.calls.cache import Cache
from potato_xdist.calls.callers import BudgetSpent, Caller, CallRefused, Owners
from potato_xdist.calls.limits import Permit, RefusalReason, Reservation
from potato_xdist.calls.prices import Prices
from potato_xdist.calls.steps import Conversations
from potato_xdist.calls.watcher import Caches, CallWatcher, CaseCalls
from potato_xdist.config.values import parse_host
from potato_xdist.errors import WriteError
from potato_xdist.model.codec import digest, plain
from potato_xdist.model.usage import Call
from potato_xdist.plugin import messages
from potato_xdist.plugin.channel import Channel
from potato_xdist.plugin.collection import markers
from potato_xdist.plugin.collection.parameters import Signatures
from potato_xdist.plugin.compat import pytest_compat
from potato_xdist.plugin.messages import CACHE_USE, CacheUse, Gap, JobDetails
from potato_xdist.shards.journal import Journal
from potato_xdist.util.text import escape_surrogates


class ControllerLink:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def admit(self, host: str, reservation: Reservation | None, is_retry: bool) -> Permit:
        try:
            return self._channel.ask(messages.WantsToCall(host, reservation, is_retry), messages.CallPermit).permit
        except WriteError as error:
            return Permit(refusal=str(error))

    def report_429(self, host: str, turn: float, earlier_turn: float | None, wait: float) -> RefusalReason:
        try:
            request = messages.RateLimited(host, turn, earlier_turn, wait)
            return self._channel.ask(request, messages.RateLimitCause).cause
        except WriteError:
            return RefusalReason.LIMIT  # the retry will ask for a permit, and hear why there is none

    def spend(self, call: Call, asked_for: str) -> None:
        if self._channel.settings.budget:
            self._channel.tell(messages.Spent(call, asked_for))

    def budget_refusal(self) -> str | None:
        if not self._channel.settings.budget:
            return None
        try:
            return self._channel.ask(messages.WantsToSpend(), messages.MaySpend).refusal
        except WriteError as error:
            return str(error)

    def code_digest(self) -> str:
        return self._code_digest

    @cached_property
    def _code_digest(self) -> str:
        return self._channel.ask(messages.WantsCodeDigest(), messages.CodeDigest).digest


Note = Callable[[Journal], None]  # adds a line to a shard

_WHY_UNKNOWN = "a thread that cases share made a call, and any of them may have asked for it: drop --potato-threads"


class _Interruption(NamedTuple):
    """The setup or the teardown of a wider fixture, whose calls are its own."""

    fixture: object  # its definition
    interrupted: Caller


class CallsPlugin:
    def __init__(self, config: pytest.Config, channel: Channel) -> None:
        settings = channel.settings
        self._channel = channel
        self._early: list[Note] = []  # of the calls that were made while the tests were collected
        self._write: Callable[[Note], None] = self._early.append
        self._callers: dict[pytest.Item, Caller] = {}
        self._item: pytest.Item | None = None
        self._last: Caller | None = None  # of the test that ended last
        self._last_calls: list[tuple[Call, str]] = []
        self._interruptions: list[_Interruption] = []
        self._owners = Owners(self._shared("no test"), _WHY_UNKNOWN)
        cache = Cache(Path(settings.store, "cache"), settings.instant_replay)
        caches = Caches(
            read=[cache] if settings.calls in ("reuse", "offline") else [],
            write=[cache] if settings.calls in ("reuse", "refresh") else [],
            is_offline=settings.calls == "offline",
        )
        self._signatures = Signatures(config.rootpath) if caches.read or caches.write else None
        if self._signatures:
            config.pluginmanager.register(self._signatures, "potato_xdist.signatures")
        self._watcher = CallWatcher(
            ControllerLink(channel),
            Prices(settings.price),
            caches,
            named_hosts=[parse_host(each) for each in settings.model_host],
            owners=self._owners,
            unbilled=Caller("", lambda call, _: self._write(lambda journal: journal.shared_call(call))),
        )
        patches = clients.watch(self._watcher)
        config.add_cleanup(patches.undo)
        config.pluginmanager.register(self, "potato_xdist.calls")

    def begin_job(self, details: JobDetails, write: Callable[[Note], None]) -> None:
        """`write` adds to this process's shard."""
        self._write = write
        self._watcher.finish(self._owners.nobody)
        for note in self._early:
            write(note)
        caches = self._watcher.caches
        caches.job = details.job_id
        if details.paid_answers:
            paid = Cache(Path(details.paid_answers), self._channel.settings.instant_replay)
            if not caches.read:
                caches.write.append(paid)
            if self._channel.settings.resume:
                caches.read.insert(0, paid)

    def begin_case(self, item: pytest.Item, attempt: Attempt) -> None:
        name = f"{attempt.log.case.id} {attempt.log.case.trial}"
        calls: list[tuple[Call, str]] = []

        def record(call: Call, call_name: str) -> None:
            calls.append((call, call_name))
            attempt.add_call(call)
            self._bill_timeouts(name, call, call_name)

        if self._last and self._last.name == name:  # a retry replaces the attempt's scores, but it was paid for
            for call, call_name in self._last_calls:
                self._bill(name, call, call_name)
        self._last_calls = calls
        caller = self._begin(item, name, record)
        caller.conversations = Conversations(attempt.add_step)
        attempt.calls = CaseCalls(self._watcher, caller)

    def _begin(self, item: pytest.Item, name: str, record: Callable[[Call, str], None]) -> Caller:
        earlier = self._last if self._last and self._last.name == name else None
        caller = self._callers[item] = Caller(name, record, earlier)
        caller.signature = self._signatures.of(item) if self._signatures else None
        return caller

    def _shared(self, name: str) -> Caller:
        """A caller that is no test, whose calls several workers may make."""
        name = escape_surrogates(name)
        caller = Caller(name, partial(self._record_beyond_cases, name, is_shared=True))
        caller.is_shared = True
        return caller

    def _record_beyond_cases(self, caller: str, call: Call, name: str, is_shared: bool = False) -> None:
        self._write(lambda journal: journal.shared_call(call))
        self._bill(caller, call, name, is_shared)
        self._bill_timeouts(caller, call, name)

    def _bill(self, caller: str, call: Call, name: str, is_shared: bool = False) -> None:
        """Put on the run's bill a call that is in no case's scores."""
        self._write(lambda journal: journal.bill(digest(caller), name, call.figures, is_shared))

    def _bill_timeouts(self, caller: str, call: Call, name: str) -> None:
        """Each may have been charged for, like the attempt that was answered. Their time is in that one's."""
        for number in range(call.timeouts):
            self._bill(caller, replace(call, seconds=0.0), f"{name} time-out {number}")

    def start_test(self, item: pytest.Item) -> None:
        """On the main thread, after `begin_case` if it is one."""
        name = escape_surrogates(item.nodeid)
        caller = self._callers.get(item) or self._begin(item, name, partial(self._record_beyond_cases, name))
        self._owners.running = caller
        self._item = item
        if self._watcher.has_logged_usage and not self._channel.settings.threads:  # nothing else stops such calls
            self._watcher.keep_the_budget(caller)

    def end_test(self, item: pytest.Item) -> None:
        if caller := self._callers.pop(item, None):
            self._watcher.finish(caller)
            self._last = caller
        self._owners.running = self._owners.nobody

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, Any]:
        """Which case first needs a wider fixture depends on the split, so none is charged for it."""
        __tracebackhide__ = True
        if fixturedef.scope == "function":
            return (yield)
        place = digest([fixturedef.baseid, escape_surrogates(request.node.nodeid), self._parameters_of(fixturedef)])
        caller = self._shared(f"fixture {fixturedef.argname} {place}")
        self._switch_to(caller, fixturedef)
        has_errored = True
        try:
            value = yield
            has_errored = False
            return value
        finally:
            self._switch_back()
            caller.judge_answers(has_errored)
            request.addfinalizer(
                lambda: self._switch_to(caller, fixturedef)
            )  # the last one added is the first one called

    def _parameters_of(self, fixture: Any) -> dict[str, object]:
        """Its own, and those of the fixtures that it builds on."""
        definitions, values = pytest_compat.fixture_definitions(self._item), markers.parameters(self._item)
        needed = [fixture.argname, *fixture.argnames]
        for name in needed:  # which grows
            needed += (each for each in getattr(definitions.get(name), "argnames", ()) if each not in needed)
        return {name: plain(values[name]) for name in needed if name in values}

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        if self._interruptions and self._interruptions[-1].fixture is fixturedef:
            self._switch_back()

    def _switch_to(self, caller: Caller, fixture: object) -> None:
        self._interruptions.append(_Interruption(fixture, self._owners.running))
        self._owners.running = caller

    def _switch_back(self) -> None:
        shared, interrupted = self._owners.running, self._interruptions.pop().interrupted
        self._owners.running = interrupted
        self._watcher.finish(shared)
        interrupted.refusal = interrupted.refusal or shared.refusal
        interrupted.first_miss = interrupted.first_miss or shared.first_miss

    def pytest_sessionfinish(self) -> None:
        self._watcher.finish(self._owners.nobody)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        caller = self._callers.get(item)
        if caller and call.when == "call" and self._watcher.caches.is_offline and not self._owners.overlapping:
            self._watcher.refuse_unread_calls(caller)
        if failure := self._watcher.failure:
            item.session.shouldfail = item.session.shouldfail or str(failure)
            self._channel.tell(Gap(escape_surrogates(str(failure))))
        if caller and call.when == "call":
            report.__dict__["potato_saved_seconds"] = caller.saved_seconds
        if caller and call.when == "teardown":
            report.__dict__[CACHE_USE] = _cache_use(caller)
        if caller and caller.refusal and (call.when == "call" or call.excinfo):
            _report_refusal(item, report, caller.refusal)
        return report


def _cache_use(caller: Caller) -> CacheUse:
    miss = caller.first_miss
    return CacheUse(waited=caller.waited_seconds, miss=(miss.cause.value, miss.name) if miss else None)


def _report_refusal(item: pytest.Item, report: pytest.TestReport, refusal: CallRefused) -> None:
    """Whatever the test made of the exception."""
    vars(report).pop("wasxfail", None)
    if isinstance(refusal, BudgetSpent):
        report.outcome, report.longrepr = "skipped", (str(item.path), item.location[1] or 0, f"Skipped: {refusal}")
        item.session.shouldfail = item.session.shouldfail or "no more model calls may start"
    else:
        report.outcome = "failed"
        report.longrepr = escape_surrogates("\n".join([str(refusal), *getattr(refusal, "__notes__", [])]))
