"""Notices the tests that --lf leaves out, so that a baseline doesn't take them for gone.

-k, -m and --sw report what they drop to `pytest_deselected`. --lf mostly doesn't: it takes tests out of their file's
collection report, and it answers for a file without a failure before that file is even imported.

What the user asked pytest to run, which tells the cases that they left out from those that are gone.

Names each collected test, and picks this job's part of them.
"""

import dataclasses
import glob
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

import pytest

from potato_xdist.config.settings import Settings
from potato_xdist.datasets.rows import Row
from potato_xdist.errors import UsageError
from potato_xdist.model.codec import digest, plain
from potato_xdist.model.results import CaseKey, Json, function_of, without_trial
from potato_xdist.model.table import Sampling, UserSelection
from potato_xdist.plugin.collection import markers, parameters, source
from potato_xdist.plugin.collection.markers import is_adopted
from potato_xdist.plugin.messages import Plan
from potato_xdist.plugin.startup import note_secrets_of
from potato_xdist.secrets.in_values import redact_id, redact_name
from potato_xdist.shards.entries import Chosen, Functions, PlanDigests, assign, fingerprint
from potato_xdist.util.files import FolderInIds, relative_path
from potato_xdist.util.text import escape_surrogates, listing

SKIPPED_FILES = pytest.StashKey[list[Path]]()

_Wrapper = Generator[None, pytest.CollectReport, pytest.CollectReport]


class LastFailedWatcher:
    """Its three hooks run around and behind those of --lf, in the order in which they stand here."""

    def __init__(self, config: pytest.Config, on_deselected: Callable[[Iterable[pytest.Item]], None]) -> None:
        self._on_deselected = on_deselected
        self._skipped_files = config.stash.setdefault(SKIPPED_FILES, [])
        self._opened: set[pytest.Collector] = set()
        self._found: dict[pytest.Collector, list[pytest.Item]] = {}

    @pytest.hookimpl(specname="pytest_make_collect_report", wrapper=True, tryfirst=True)
    def pytest_see_what_is_left(self, collector: pytest.Collector) -> _Wrapper:
        report = yield
        left = set(report.result)
        self._on_deselected([item for item in self._found.pop(collector, ()) if item not in left])
        if isinstance(collector, pytest.File) and collector not in self._opened:
            self._skipped_files.append(collector.path)
        return report

    @pytest.hookimpl(specname="pytest_make_collect_report", wrapper=True, trylast=True)
    def pytest_see_what_was_found(self, collector: pytest.Collector) -> _Wrapper:
        report = yield
        self._found[collector] = [node for node in report.result if isinstance(node, pytest.Item)]
        return report

    @pytest.hookimpl(specname="pytest_make_collect_report")
    def pytest_see_it_opened(self, collector: pytest.Collector) -> None:
        """This isn't reached for a file that --lf has answered for, which tells that from a file without tests."""
        self._opened.add(collector)


def describe(config: pytest.Config, deselected: list[str], is_presplit: bool) -> UserSelection:
    """`deselected` has the ids of eval cases."""
    here = config.invocation_params.dir
    selection = UserSelection(root=escape_surrogates(relative_path(config.rootpath, here)), deselected=deselected)
    if is_presplit:  # the paths are the splitting tool's choice
        return selection

    def from_root(argument: str | Path) -> str:
        path, separator, names = str(argument).partition("::")
        return escape_surrogates(relative_path(here / path, config.rootpath) + separator + names)

    paths = [from_root(argument) for argument in config.args]
    # Ids of tests outside the rootdir, or of packages, don't start with their paths.
    if not config.getoption("pyargs") and not any(path.partition("/")[0] in (".", "..") for path in paths):
        selection.paths = paths
    ignored_paths = [*(config.getoption("ignore") or ()), *sorted(config.stash.get(SKIPPED_FILES, []))]
    selection.ignored = [
        *(glob.escape(from_root(path)) for path in ignored_paths),
        *map(from_root, config.getoption("ignore_glob") or ()),
    ]
    return selection


_PYTEST_OVERHEAD = 0.001  # seconds, the least that any test takes
_ORDERING_MARKS = frozenset({"order", "run", "dependency", "incremental"})
_PYTEST_REPEAT_STEP = "__pytest_repeat_step_number"


def xdist_group(item: pytest.Item) -> str:
    marks = item.iter_markers("xdist_group")
    return "_".join(sorted({str(mark.args[0] if mark.args else mark.kwargs.get("name", "default")) for mark in marks}))


def has_a_fixed_place(item: pytest.Item) -> bool:
    return not _ORDERING_MARKS.isdisjoint(mark.name for mark in item.iter_markers())


class Selection:
    """`whole` has the tests of every part of the run, and `own` those of this job, in the order to run them."""

    def __init__(
        self,
        config: pytest.Config,
        settings: Settings,
        items: Sequence[pytest.Item],
        unsplit: Sequence[pytest.Item],
        timings: dict[str, float],
        wanted: Collection[str] | None = None,
        accepted: Collection[str] | None = None,
    ) -> None:
        self.config = config
        self.settings = settings
        self._root = FolderInIds(config.rootpath)
        self._has_group_suffixes = getattr(config.option, "loadgroup", False)
        self.whole = list(dict.fromkeys([*unsplit, *items]) if settings.presplit else items)
        note_secrets_of(config, {item.path for item in self.whole})
        self.names = {item: self._name(item) for item in self.whole}
        self.cases: dict[pytest.Item, CaseKey] = {}
        self.rows: dict[pytest.Item, Row] = {}  # of the cases that come from @cases
        self.arguments: dict[pytest.Item, Json] = {}
        inherited = cache(markers.marks_of)
        shared: dict[tuple[int, ...], Json] = {}  # most cases have the very same marks as their neighbours
        for item in self.whole:
            marks = inherited(item.parent) + [mark for mark in item.own_markers if mark.name == markers.NAME]
            if marks or markers.NAME in getattr(item, "fixturenames", ()):
                key = tuple(map(id, marks))
                if key not in shared:
                    shared[key] = markers.arguments(marks, item.nodeid)
                self.arguments[item] = shared[key]
                self.cases[item] = self._identify(item)
        self._refuse_collisions()
        self.variants: list[str] = []
        if settings.by:
            names = {item: case.test for item, case in self.cases.items()}
            found, self.variants = parameters.find(settings.by, names, is_gated=not settings.gate.no_gate)
            self.cases.update({item: self.cases[item]._replace(variant=variant) for item, variant in found.items()})
        if wanted is not None:
            items = self._narrow(set(wanted))
        self._accepted = {case.id for case in self.cases.values()}.intersection(accepted) if accepted else set()
        if accepted is not None:
            items = self._keep_only({item: case for item, case in self.cases.items() if case.id not in self._accepted})
        self.seconds = self._estimate(timings)
        self.own = self._part() if settings.shard and not settings.presplit else list(items)
        # These are set if the run may stop early.
        self.sampling: Sampling | None = None
        self.rounds: dict[pytest.Item, int] = {}

    def _narrow(self, wanted: set[str]) -> list[pytest.Item]:
        """Make the eval cases of these tests the whole selection."""
        cases = {
            item: case for item, case in self.cases.items() if case.id in wanted or without_trial(case.test) in wanted
        }
        if not cases:
            raise UsageError(
                f"--potato-where picks {listing(sorted(wanted), 3)}, but pytest collected none of them. "
                "Give it the paths and options of the earlier run."
            )
        return self._keep_only(cases)

    def _keep_only(self, cases: dict[pytest.Item, CaseKey]) -> list[pytest.Item]:
        self.cases = cases
        self.whole = list(self.cases)
        self.names = {item: self.names[item] for item in self.whole}
        self.rows = {item: row for item, row in self.rows.items() if item in self.cases}
        return self.whole

    def limit(self, item: pytest.Item) -> int:
        """The most eval cases that may be in flight while this test runs, or 0 if nothing limits that."""
        if item not in self.arguments:
            return 0
        return min(filter(None, (self.settings.concurrency, self.arguments[item].get("concurrency"))), default=0)

    def plan(self, deselected: Sequence[pytest.Item]) -> Plan:
        tests = [self.names[item] for item in self.own]
        is_split = len(self.own) < len(self.whole)
        part = fingerprint(tests)
        # One list of the whole selection is enough to name a missing test, unless another tool did the splitting.
        lists_others = self.settings.presplit or (self.settings.shard and self.settings.shard[0] == 1)
        bindings = list(self._positional_parameters())
        timed = {self.names[item]: seconds for item, seconds in self.seconds.items()}
        one_of_each = {function_of(self.names[item]): item for item in self.rows}
        datasets = {name: self.arguments[item]["cases"].dataset(item.path) for name, item in one_of_each.items()}
        left_out = (
            sorted({*self._ids_of(deselected), *self._accepted}) if lists_others or not self.settings.shard else []
        )
        return Plan(
            notes=[note for dataset in datasets.values() for note in dataset.notes],
            tests=tests,
            cases=[self.cases[item] for item in self.own if item in self.cases],
            functions=self.functions,
            chosen=Chosen(describe(self.config, left_out, self.settings.presplit)),
            sampling=self.sampling,
            is_adopted=bool(self.settings.evals),
            others=sorted(set(self.names.values()).difference(tests)) if lists_others else [],
            aliases={item.nodeid: name for item, name in self.names.items() if name != item.nodeid},
            digests=PlanDigests(
                selected=len(self.whole),
                selection=fingerprint(self.names.values()) if is_split else part,
                part=part,
                parameters=fingerprint(value for _, value in bindings),
                bindings=fingerprint(name + value for name, value in bindings),
                timings=digest(timed) if timed and not self.settings.presplit else "",
                datasets={function: dataset.version for function, dataset in datasets.items()},
                variants=tuple(self.variants),
            ),
        )

    @cached_property
    def functions(self) -> Functions:
        """What the marks and the source of this job's eval functions tell of their keys."""
        items = {function_of(self.names[item]): item for item in self.own if item in self.cases}
        found = Functions(loops=[], marked_keys={}, proved_keys={})
        for function, item in items.items():
            if source.opens_subcases(item):
                found.loops.append(function)
            if not is_adopted(item) and (proved := source.proved_keys(item)) is not None:
                found.proved_keys[function] = sorted(map(redact_name, proved))
            if "keys" in self.arguments[item]:
                found.marked_keys[function] = self.arguments[item]["keys"]
        return found

    def _ids_of(self, deselected: Sequence[pytest.Item]) -> Iterator[str]:
        """Of the eval cases among these. One that a splitting plugin left to another part is still selected."""
        for item in deselected:
            marks = markers.marks_of(item)
            if item not in self.names and (marks or markers.NAME in getattr(item, "fixturenames", ())):
                with suppress(UsageError):  # a run that selects it will say what is wrong
                    yield _case_id(item, self._name(item), markers.arguments(marks, item.nodeid))

    def apply(self, items: list[pytest.Item], kept: Collection[str]) -> None:
        """Leave only this part's tests, less those that a resumed run keeps."""
        chosen = [item for item in self.own if self.names[item] not in kept]
        if len(chosen) < len(items):
            wanted = set(chosen)
            self.config.hook.pytest_deselected(items=[item for item in items if item not in wanted])
        items[:] = chosen

    def _name(self, item: pytest.Item) -> str:
        """The node id, less what differs from job to job, and without secrets."""
        name = item.nodeid
        if self._has_group_suffixes and (group := xdist_group(item)):
            name = name.removesuffix(f"@{group}")
        if self._root.is_in(name):  # a parameter that is a path in the checkout
            function = function_of(name)
            name = function + self._root.remove(name[len(function) :])
        return _without_secrets(escape_surrogates(name), markers.parameters(item).get(markers.TRIAL))

    def _identify(self, item: pytest.Item) -> CaseKey:
        name, arguments, values = self.names[item], self.arguments[item], markers.parameters(item)
        if "keys" in arguments and any("keys" in mark.kwargs for mark in markers.marks_of_parameters(item)):
            raise UsageError(f"{name}: keys= is about a whole function. Move it from pytest.param to the function.")
        tags, group, respelling = arguments.get("tags", ()), arguments.get("group"), None
        if "cases" in arguments:
            if not isinstance(row := values.get("case"), Row):
                raise UsageError(f"{name}: @cases needs a pytest function or class. In unittest, loop over subcases.")
            self.rows[item] = row
            tags = sorted({*tags, *row.tags}) if row.tags else tags
            group, respelling = row.group or group, row.respelling
        case_id, trial = _case_id(item, name, arguments), values.get(markers.TRIAL, 0)
        return CaseKey(name, case_id, trial, tags, group, respelling=respelling)

    def _refuse_collisions(self) -> None:
        if len(set(self.names.values())) < len(self.whole):
            counts = Counter(self.names[item] for item in self.whole)
            evals = {case.test for case in self.cases.values()}
            doubled = [name for name, times in counts.items() if times > 1 and (self.settings.shard or name in evals)]
            if doubled:
                raise UsageError(
                    f"collected more than once: {listing(doubled)}. "
                    "Drop --keep-duplicates, and keep the tests under the rootdir."
                )
        if any("id" in arguments for arguments in self.arguments.values()):  # other ids differ as node ids do
            for (shared, trial), times in Counter((case.id, case.trial) for case in self.cases.values()).items():
                if times > 1:
                    tests = [case.test for case in self.cases.values() if (case.id, case.trial) == (shared, trial)]
                    raise UsageError(
                        f"the case id {shared!r} is shared by {listing(tests)}. Give each case its own, "
                        "as in pytest.param(..., marks=pytest.mark.potato_eval(id=...))."
                    )

    def _estimate(self, timings: dict[str, float]) -> dict[pytest.Item, float]:
        """A test without a timing gets the mean. No sum here depends on the order of collection."""
        known = [timings[name] for name in self.names.values() if name in timings] if timings else []
        if not known or (len(known) * 2 < len(self.names) and not self.settings.durations):
            return {}
        mean = math.fsum(known) / len(known)
        return {item: max(timings.get(name, mean), _PYTEST_OVERHEAD) for item, name in self.names.items()}

    def _part(self) -> list[pytest.Item]:
        """This job's share of the tests. Those of one `xdist_group` stay together."""
        assert self.settings.shard
        part, parts = self.settings.shard
        units = {item: f"@{group}" if (group := xdist_group(item)) else self.names[item] for item in self.whole}
        members = defaultdict(list)
        for item, unit in units.items():
            members[unit].append(self.seconds.get(item, 1.0))
        weights = {unit: math.fsum(seconds) for unit, seconds in members.items()}
        chosen = assign(weights, parts)
        return [item for item in self.whole if chosen[units[item]] == part - 1]

    def _positional_parameters(self) -> Iterator[tuple[str, str]]:
        """Each parameter that has only its position for an id, with its test."""
        for item, name in self.names.items():
            for argument, value in markers.parameters(item).items():
                is_positional = _positional_id(argument).search(name) and not isinstance(value, Row)
                if is_positional and (isinstance(value, tuple | list | dict) or dataclasses.is_dataclass(value)):
                    yield name, digest(plain(value))


def _without_secrets(name: str, trial: int | None) -> str:
    """A vendor's key may hold dashes, so in test[sk-...-trial2] the trial must be kept from being taken with it."""
    ending = f"-trial{trial}]"
    if trial is not None and name.endswith(ending):
        return redact_id(name.removesuffix(ending)) + ending
    return redact_id(name)


def _case_id(item: pytest.Item, name: str, arguments: Json) -> str:
    values, given = markers.parameters(item), arguments.get("id")
    if given is None:
        return without_trial(name) if markers.TRIAL in values else name
    return f"{given}[{values[_PYTEST_REPEAT_STEP] + 1}]" if _PYTEST_REPEAT_STEP in values else str(given)


@cache
def _positional_id(argument: str) -> re.Pattern[str]:
    return re.compile(rf"[\[-]{re.escape(argument)}\d+[\]-]")
