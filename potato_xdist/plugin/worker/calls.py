"""This module connects the watcher of model calls (`calls/watcher.py`) with pytest and with the controller.

`CallsPlugin` tells the watcher which test or fixture is running, and gives a test the outcome of a refused call. The
watcher reaches the job's limits through `ControllerLink`, and the cache knows each case by a name from `Signatures`.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import pytest
from msgspec.structs import replace

from potato_xdist.api.case import Attempt
from potato_xdist.calls import clients
from potato_xdist.calls.cache import Cache, Signature
from potato_xdist.calls.callers import BudgetSpent, Caller, CallRefused, Owners
from potato_xdist.calls.limits import Permit, RefusalReason, Reservation
from potato_xdist.calls.prices import Prices
from potato_xdist.calls.steps import Conversations
from potato_xdist.calls.watcher import Caches, CallWatcher, CaseCalls
from potato_xdist.config.values import parse_host
from potato_xdist.errors import WriteError
from potato_xdist.model.codec import digest, plain
from potato_xdist.model.results import function_of, without_trial
from potato_xdist.model.usage import Call
from potato_xdist.plugin import messages
from potato_xdist.plugin.channel import Channel
from potato_xdist.plugin.collection import markers
from potato_xdist.plugin.compat import pytest_compat
from potato_xdist.plugin.messages import CACHE_USE, CacheUse, Gap, JobDetails
from potato_xdist.shards.journal import Journal
from potato_xdist.util.text import escape_surrogates

_ShardWrite = Callable[[Journal], None]  # adds a line to a shard
_WHY_UNKNOWN = "a thread that cases share made a call, and any of them may have asked for it: drop --potato-threads"


class ControllerLink:
    """A `ControllerLink` asks the controller about the limits on model calls, which all of a job's workers share."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def admit(self, host: str, reservation: Reservation | None, is_retry: bool) -> Permit:
        """Wait for the permit to make a call. It holds a refusal if the call may not be made."""
        try:
            return self._channel.ask(messages.WantsToCall(host, reservation, is_retry), messages.CallPermit).permit
        except WriteError as error:
            return Permit(refusal=str(error))

    def report_429(self, host: str, turn: float, earlier_turn: float | None, wait: float) -> RefusalReason:
        """Report that a host has refused a call with status 429, and return what the controller takes for the cause."""
        try:
            request = messages.RateLimited(host, turn, earlier_turn, wait)
            return self._channel.ask(request, messages.RateLimitCause).cause
        except WriteError:
            return RefusalReason.LIMIT  # The retry will ask for a permit, and hear why there is none.

    def spend(self, call: Call, asked_for: str) -> None:
        """Charge a call to the budget, if there is one."""
        if self._channel.settings.budget:
            self._channel.tell(messages.Spent(call, asked_for))

    def budget_refusal(self) -> str | None:
        """Return why nothing more may be spent, or None if it may."""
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


class Signatures:
    """A `Signatures` gives each case a second name, from its function's name and its parameters' values.

    The cache finds a case's answers by that name, even if its id has changed. This plugin sees all the cases of each
    function as pytest makes them, so that no selection changes a signature.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._siblings: dict[pytest.Item, Sequence[pytest.Item]] = {}
        self._known: dict[pytest.Item, Signature] = {}

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_pycollect_makeitem(self) -> Generator[None, Any, Any]:
        made = yield
        if isinstance(made, list):
            self._siblings.update(dict.fromkeys(made, tuple(made)))
        return made

    def of(self, item: pytest.Item) -> Signature:
        """Return a test's signature. Those of its function's other cases are worked out with it."""
        if item not in self._known:
            siblings = self._siblings.get(item, [item])
            file, _, function = escape_surrogates(function_of(item.nodeid)).partition("::")
            names = _signature_names(function, siblings)
            in_use = frozenset(names.values())
            self._known |= {case: Signature(name, in_use, file, self._root) for case, name in names.items()}
        return self._known[item]


def _signature_names(function: str, cases: Sequence[pytest.Item]) -> dict[pytest.Item, str]:
    """Return a different name for each of a function's cases and trials."""
    digests: dict[int, str] = {}  # by each value's identity, as many cases share one value
    cases_by_values = defaultdict(list)
    for case in cases:
        values = {markers.TRIAL: 0, **markers.parameters(case)}
        digests |= {id(value): digest(plain(value)) for value in values.values() if id(value) not in digests}
        digests_by_name = {name: digests[id(value)] for name, value in values.items()}
        cases_by_values[digest([function, digests_by_name])].append(case)

    # Cases whose values look equal are told apart by the ids that the user gave them, and else by their order.
    # So with the rows [A, B, A], the last is "the second A", however many other rows are inserted.
    names = {}
    for values_digest, equal_cases in cases_by_values.items():
        seen: Counter[str] = Counter()
        for case in equal_cases:
            given = _given_id(case) if len(equal_cases) > 1 else ""
            names[case] = digest([values_digest, given, seen[given]])
            seen[given] += 1
    return names


def _given_id(case: pytest.Item) -> str:
    """Return a case's id without what pytest made of a parameter's position: `test[row3-fast]` gives `test[-fast]`."""
    arguments = "|".join(map(re.escape, markers.parameters(case)))
    return re.sub(rf"\b({arguments})\d+\b", "", escape_surrogates(without_trial(case.name)))


class _FixturePhase(NamedTuple):
    """A `_FixturePhase` is the setup or the teardown of a wide fixture, during which calls belong to that fixture."""

    fixture: object  # its definition
    interrupted: Caller  # who was running before, and goes on afterwards


class CallsPlugin:
    """A `CallsPlugin` gives each model call to its `Caller`: an eval case, another test, a wide fixture or nobody.

    A case's calls are stored with its scores. All other calls go only on the run's bill.
    """

    def __init__(self, config: pytest.Config, channel: Channel) -> None:
        settings = channel.settings
        self._channel = channel
        self._early_writes: list[_ShardWrite] = []  # of the calls that were made while the tests were collected
        self._write: Callable[[_ShardWrite], None] = self._early_writes.append
        self._callers: dict[pytest.Item, Caller] = {}
        self._item: pytest.Item | None = None
        self._last_caller: Caller | None = None  # of the test that ended last
        self._last_calls: list[tuple[Call, str]] = []
        self._fixture_phases: list[_FixturePhase] = []
        self._owners = Owners(self._shared_caller("no test"), _WHY_UNKNOWN)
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
            named_hosts=[parse_host(host) for host in settings.model_host],
            owners=self._owners,
            unbilled=Caller("", lambda call, _: self._write(lambda journal: journal.shared_call(call))),
        )
        patches = clients.watch(self._watcher)
        config.add_cleanup(patches.undo)
        config.pluginmanager.register(self, "potato_xdist.calls")

    def begin_job(self, details: JobDetails, write: Callable[[_ShardWrite], None]) -> None:
        """Write the calls that were made during collection, and set up the job's caches. `write` adds to the shard."""
        self._write = write
        self._watcher.finish(self._owners.nobody)
        for early_write in self._early_writes:
            write(early_write)
        caches = self._watcher.caches
        caches.job = details.job_id
        if details.paid_answers:
            paid = Cache(Path(details.paid_answers), self._channel.settings.instant_replay)
            if not caches.read:
                caches.write.append(paid)
            if self._channel.settings.resume:
                caches.read.insert(0, paid)

    def begin_case(self, item: pytest.Item, attempt: Attempt) -> None:
        """Give an attempt at an eval case the calls that it will make."""
        name = f"{attempt.log.case.id} {attempt.log.case.trial}"
        calls: list[tuple[Call, str]] = []

        def record(call: Call, call_name: str) -> None:
            calls.append((call, call_name))
            attempt.add_call(call)
            self._bill_timeouts(name, call, call_name)

        # A retry replaces the last attempt and its calls. They were paid for, so they move to the run's bill.
        if self._last_caller and self._last_caller.name == name:
            for call, call_name in self._last_calls:
                self._bill(name, call, call_name)
        self._last_calls = calls
        caller = self._new_caller(item, name, record)
        caller.conversations = Conversations(attempt.add_step)
        attempt.calls = CaseCalls(self._watcher, caller)

    def _new_caller(self, item: pytest.Item, name: str, record: Callable[[Call, str], None]) -> Caller:
        earlier = self._last_caller if self._last_caller and self._last_caller.name == name else None
        caller = self._callers[item] = Caller(name, record, earlier)
        caller.signature = self._signatures.of(item) if self._signatures else None
        return caller

    def _shared_caller(self, name: str) -> Caller:
        """Return a caller that is not a test. Several workers may make its calls, which are counted once."""
        name = escape_surrogates(name)
        caller = Caller(name, partial(self._record_outside_cases, name, is_shared=True))
        caller.is_shared = True
        return caller

    def _record_outside_cases(self, caller: str, call: Call, name: str, is_shared: bool = False) -> None:
        """Record a call of a wide fixture, of a test that is no eval case, or of nobody."""
        self._write(lambda journal: journal.shared_call(call))
        self._bill(caller, call, name, is_shared)
        self._bill_timeouts(caller, call, name)

    def _bill(self, caller: str, call: Call, name: str, is_shared: bool = False) -> None:
        """Put on the run's bill a call that is in no case's scores."""
        self._write(lambda journal: journal.bill(digest(caller), name, call.figures, is_shared))

    def _bill_timeouts(self, caller: str, call: Call, name: str) -> None:
        """Bill each try of a call that timed out, since the provider may have charged for it too.

        Their time is already in that of the try that was answered.
        """
        for number in range(call.timeouts):
            self._bill(caller, replace(call, seconds=0.0), f"{name} time-out {number}")

    def start_test(self, item: pytest.Item) -> None:
        """Give this test the calls from here on. Call it on the main thread, and after `begin_case` for a case."""
        name = escape_surrogates(item.nodeid)
        caller = self._callers.get(item) or self._new_caller(item, name, partial(self._record_outside_cases, name))
        self._owners.running = caller
        self._item = item
        # Calls that a test reports with `log_usage` are not seen, so the budget can only stop them here.
        if self._watcher.has_logged_usage and not self._channel.settings.threads:
            self._watcher.keep_the_budget(caller)

    def end_test(self, item: pytest.Item) -> None:
        """Finish the test's calls. Until the next test starts, calls belong to nobody."""
        if caller := self._callers.pop(item, None):
            self._watcher.finish(caller)
            self._last_caller = caller
        self._owners.running = self._owners.nobody

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, Any]:
        """Give a wide fixture its own calls. No case is charged, as it depends on the split which needs it first."""
        __tracebackhide__ = True
        if fixturedef.scope == "function":
            return (yield)
        place = digest([fixturedef.baseid, escape_surrogates(request.node.nodeid), self._parameters_of(fixturedef)])
        caller = self._shared_caller(f"fixture {fixturedef.argname} {place}")
        self._switch_to(caller, fixturedef)
        has_errored = True
        try:
            value = yield
            has_errored = False
            return value
        finally:
            self._switch_back()
            caller.confirm_or_doubt_answers(has_errored)
            # The finalizer that is added last is called first, so this one begins the fixture's teardown.
            request.addfinalizer(lambda: self._switch_to(caller, fixturedef))

    def _parameters_of(self, fixture: Any) -> dict[str, object]:
        """Return the parameters of a fixture, and of the fixtures that it builds on."""
        definitions = pytest_compat.fixture_definitions(self._item)
        values = markers.parameters(self._item)
        needed = [fixture.argname, *fixture.argnames]
        for name in needed:  # The list grows as more fixtures are found.
            builds_on = getattr(definitions.get(name), "argnames", ())
            needed += (other for other in builds_on if other not in needed)
        return {name: plain(values[name]) for name in needed if name in values}

    def pytest_fixture_post_finalizer(self, fixturedef: Any) -> None:
        if self._fixture_phases and self._fixture_phases[-1].fixture is fixturedef:
            self._switch_back()

    def _switch_to(self, caller: Caller, fixture: object) -> None:
        self._fixture_phases.append(_FixturePhase(fixture, self._owners.running))
        self._owners.running = caller

    def _switch_back(self) -> None:
        """End a fixture's phase. The test that it interrupted takes over any refusal or cache miss that it met."""
        shared = self._owners.running
        interrupted = self._fixture_phases.pop().interrupted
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
    """Make the report show that a call was refused, even if the test caught the exception or is marked xfail."""
    vars(report).pop("wasxfail", None)
    if isinstance(refusal, BudgetSpent):
        report.outcome = "skipped"
        report.longrepr = (str(item.path), item.location[1] or 0, f"Skipped: {refusal}")
        item.session.shouldfail = item.session.shouldfail or "no more model calls may start"
    else:
        report.outcome = "failed"
        report.longrepr = escape_surrogates("\n".join([str(refusal), *getattr(refusal, "__notes__", [])]))
