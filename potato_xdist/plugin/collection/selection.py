"""This module names each collected test, and picks this job's part of them.

It also describes that choice to the controller, as a `Plan`. By it, a merge can tell a test that is missing from one
that the user left out.
"""

import dataclasses
import glob
import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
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
from potato_xdist.plugin.collection import SKIPPED_FILES, markers, parameters, source
from potato_xdist.plugin.collection.markers import is_adopted
from potato_xdist.plugin.messages import Plan
from potato_xdist.plugin.startup import note_secrets_of
from potato_xdist.secrets.in_values import redact_id, redact_name
from potato_xdist.shards.entries import FunctionsEntry, PlanDigests, SelectionEntry, assign, fingerprint
from potato_xdist.util.files import FolderInIds, relative_path
from potato_xdist.util.text import escape_surrogates, listing

_PYTEST_OVERHEAD = 0.001  # seconds, the least that any test takes
_ORDERING_MARKS = frozenset({"order", "run", "dependency", "incremental"})
_PYTEST_REPEAT_STEP = "__pytest_repeat_step_number"


def xdist_group(item: pytest.Item) -> str:
    """Return the name of the test's `xdist_group` as xdist makes it, or "" if it has none."""
    marks = item.iter_markers("xdist_group")
    return "_".join(sorted({str(mark.args[0] if mark.args else mark.kwargs.get("name", "default")) for mark in marks}))


def has_a_fixed_place(item: pytest.Item) -> bool:
    """Tell whether a mark of another plugin, such as `order`, fixes the test's place among the others."""
    return not _ORDERING_MARKS.isdisjoint(mark.name for mark in item.iter_markers())


class Selection:
    """A `Selection` has the tests of a run, with their names, and the part of them that this job runs.

    - `whole` has the tests of every part of the run.
    - `own` has the tests of this job, in the order to run them.
    - `names` has each test's name in the shards, which is the same in every job.
    - `cases` has the tests that are eval cases, and `arguments` the arguments of their marks.
    - `variants` has the names of the variants, under --potato-by.
    - `seconds` has each test's expected time. It is empty if too little is known.
    """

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
        """Name the tests and pick this job's. Raise UsageError for a bad mark, or for tests that share an id.

        `items` are the tests that pytest and its plugins have left, and `unsplit` those before another plugin split
        them. `timings` has seconds by test name. `wanted` has the tests that --potato-where picks. `accepted` has the
        ids of the cases that --potato-accept-new need not run.
        """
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
        self._find_cases()
        self._refuse_doubled_tests()
        self._refuse_shared_ids()
        self.variants: list[str] = []
        if settings.by:
            self._find_variants(settings.by)
        if wanted is not None:
            items = self._keep_wanted(set(wanted))
        self._accepted = {case.id for case in self.cases.values()}.intersection(accepted) if accepted else set()
        if accepted is not None:
            items = self._keep_only({item: case for item, case in self.cases.items() if case.id not in self._accepted})
        self.seconds = self._estimate_seconds(timings)
        self.own = self._own_part() if settings.shard and not settings.presplit else list(items)
        # These are set if the run may stop early.
        self.sampling: Sampling | None = None
        self.rounds: dict[pytest.Item, int] = {}  # the round of each sampled test

    def _find_cases(self) -> None:
        """Fill in `cases`, `arguments` and `rows`."""
        inherited_marks = cache(markers.marks_of)
        # Most cases have the very same marks as their neighbours, so each set of marks is read only once.
        arguments_by_marks: dict[tuple[int, ...], Json] = {}
        for item in self.whole:
            marks = inherited_marks(item.parent) + [mark for mark in item.own_markers if mark.name == markers.NAME]
            if marks or markers.NAME in getattr(item, "fixturenames", ()):
                identities = tuple(map(id, marks))
                if identities not in arguments_by_marks:
                    arguments_by_marks[identities] = markers.arguments(marks, item.nodeid)
                self.arguments[item] = arguments_by_marks[identities]
                self.cases[item] = self._identify(item)

    def _find_variants(self, by: str) -> None:
        """Fill in `variants`, and the variant of each case that has the parameter `by`."""
        names = {item: case.test for item, case in self.cases.items()}
        found, self.variants = parameters.find_variants(by, names, is_gated=not self.settings.gate.no_gate)
        for item, variant in found.items():
            self.cases[item] = self.cases[item]._replace(variant=variant)

    def _keep_wanted(self, wanted: set[str]) -> list[pytest.Item]:
        """Make the eval cases that --potato-where picks the whole selection, and return them."""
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
        """Make these cases the whole selection, and return them."""
        self.cases = cases
        self.whole = list(self.cases)
        self.names = {item: self.names[item] for item in self.whole}
        self.rows = {item: row for item, row in self.rows.items() if item in self.cases}
        return self.whole

    def limit(self, item: pytest.Item) -> int:
        """Return the most eval cases that may be in flight while this test runs, or 0 if nothing limits that."""
        if item not in self.arguments:
            return 0
        return min(filter(None, (self.settings.concurrency, self.arguments[item].get("concurrency"))), default=0)

    def plan(self, deselected: Sequence[pytest.Item]) -> Plan:
        """Describe this job's tests for the controller. `deselected` has the tests that options such as -k dropped."""
        settings = self.settings
        tests = [self.names[item] for item in self.own]
        one_case_of = {function_of(self.names[item]): item for item in self.rows}
        datasets = {
            function: self.arguments[item]["cases"].dataset(item.path) for function, item in one_case_of.items()
        }
        # One list of the whole selection is enough to name a missing test, so only the first part stores it. If another
        # tool did the splitting, every part does.
        lists_others = settings.presplit or (settings.shard and settings.shard[0] == 1)
        left_out = []
        if lists_others or not settings.shard:
            left_out = sorted({*self._deselected_case_ids(deselected), *self._accepted})
        return Plan(
            notes=[note for dataset in datasets.values() for note in dataset.notes],
            tests=tests,
            cases=[self.cases[item] for item in self.own if item in self.cases],
            functions=self.functions,
            chosen=SelectionEntry(_user_selection(self.config, left_out, settings.presplit)),
            sampling=self.sampling,
            is_adopted=bool(settings.evals),
            others=sorted(set(self.names.values()).difference(tests)) if lists_others else [],
            aliases={item.nodeid: name for item, name in self.names.items() if name != item.nodeid},
            digests=self._digests(tests, {function: dataset.version for function, dataset in datasets.items()}),
        )

    def _digests(self, own_tests: list[str], dataset_versions: dict[str, str]) -> PlanDigests:
        """Return the digests by which a merge or a resume checks that two jobs selected the same tests."""
        is_split = len(self.own) < len(self.whole)
        part = fingerprint(own_tests)
        bindings = list(self._positional_parameters())
        timings = {self.names[item]: seconds for item, seconds in self.seconds.items()}
        return PlanDigests(
            selected=len(self.whole),
            selection=fingerprint(self.names.values()) if is_split else part,
            part=part,
            parameters=fingerprint(value for _, value in bindings),
            bindings=fingerprint(name + value for name, value in bindings),
            timings=digest(timings) if timings and not self.settings.presplit else "",
            datasets=dataset_versions,
            variants=tuple(self.variants),
        )

    @cached_property
    def functions(self) -> FunctionsEntry:
        """Return what the marks and the source of this job's eval functions tell about their keys."""
        items = {function_of(self.names[item]): item for item in self.own if item in self.cases}
        found = FunctionsEntry(loops=[], marked_keys={}, proved_keys={})
        for function, item in items.items():
            if source.opens_subcases(item):
                found.loops.append(function)
            # An adopted test gets its scores through other tools, so its source proves nothing.
            proved = None if is_adopted(item) else source.proved_keys(item)
            if proved is not None:
                found.proved_keys[function] = sorted(map(redact_name, proved))
            if "keys" in self.arguments[item]:
                found.marked_keys[function] = self.arguments[item]["keys"]
        return found

    def _deselected_case_ids(self, deselected: Sequence[pytest.Item]) -> Iterator[str]:
        """Yield the ids of the eval cases among these tests.

        A test that a splitting plugin left to another part is still selected, so it is not among them.
        """
        for item in deselected:
            marks = markers.marks_of(item)
            if item not in self.names and (marks or markers.NAME in getattr(item, "fixturenames", ())):
                with suppress(UsageError):  # A run that selects the test will say what is wrong.
                    yield _case_id(item, self._name(item), markers.arguments(marks, item.nodeid))

    def apply(self, items: list[pytest.Item], kept: Collection[str]) -> None:
        """Leave in pytest's `items` only this job's tests, without those whose results a resumed run has `kept`."""
        chosen = [item for item in self.own if self.names[item] not in kept]
        if len(chosen) < len(items):
            wanted = set(chosen)
            self.config.hook.pytest_deselected(items=[item for item in items if item not in wanted])
        items[:] = chosen

    def _name(self, item: pytest.Item) -> str:
        """Return the test's node id without secrets, and without what differs from job to job.

        In the checkout /ci/7, `t.py::test_a[/ci/7/a.txt]` must get the name that it has in /ci/8. The `@group` that
        `--dist loadgroup` adds is dropped too.
        """
        name = item.nodeid
        if self._has_group_suffixes and (group := xdist_group(item)):
            name = name.removesuffix(f"@{group}")
        if self._root.is_in(name):  # A parameter is a path in the checkout.
            function = function_of(name)
            name = function + self._root.remove(name[len(function) :])
        return _without_secrets(escape_surrogates(name), markers.parameters(item).get(markers.TRIAL))

    def _identify(self, item: pytest.Item) -> CaseKey:
        """Return the id, the trial, the tags and the group of an eval case. Note its row, if it has one."""
        name = self.names[item]
        arguments = self.arguments[item]
        values = markers.parameters(item)
        if "keys" in arguments and any("keys" in mark.kwargs for mark in markers.marks_of_parameters(item)):
            raise UsageError(f"{name}: keys= is about a whole function. Move it from pytest.param to the function.")
        tags = arguments.get("tags", ())
        group = arguments.get("group")
        respelling = None
        if "cases" in arguments:
            row = values.get("case")
            if not isinstance(row, Row):
                raise UsageError(f"{name}: @cases needs a pytest function or class. In unittest, loop over subcases.")
            self.rows[item] = row
            if row.tags:
                tags = sorted({*tags, *row.tags})
            group = row.group or group
            respelling = row.respelling
        trial = values.get(markers.TRIAL, 0)
        return CaseKey(name, _case_id(item, name, arguments), trial, tags, group, respelling=respelling)

    def _refuse_doubled_tests(self) -> None:
        """Raise UsageError if two eval cases have one name. In a split run, that holds for any two tests."""
        if len(set(self.names.values())) == len(self.whole):
            return
        counts = Counter(self.names[item] for item in self.whole)
        evals = {case.test for case in self.cases.values()}
        doubled = [name for name, times in counts.items() if times > 1 and (self.settings.shard or name in evals)]
        if doubled:
            raise UsageError(
                f"collected more than once: {listing(doubled)}. "
                "Drop --keep-duplicates, and keep the tests under the rootdir."
            )

    def _refuse_shared_ids(self) -> None:
        """Raise UsageError if a mark's `id=` gives two cases one id. Other ids differ, as their tests' names do."""
        if not any("id" in arguments for arguments in self.arguments.values()):
            return
        counts = Counter((case.id, case.trial) for case in self.cases.values())
        for (case_id, trial), times in counts.items():
            if times > 1:
                tests = [case.test for case in self.cases.values() if (case.id, case.trial) == (case_id, trial)]
                raise UsageError(
                    f"the case id {case_id!r} is shared by {listing(tests)}. Give each case its own, "
                    "as in pytest.param(..., marks=pytest.mark.potato_eval(id=...))."
                )

    def _estimate_seconds(self, timings: dict[str, float]) -> dict[pytest.Item, float]:
        """Return each test's expected time. A test without a timing gets the mean of the others.

        The result is empty if no test has a timing, or if under half have one and the user didn't give the timings.
        Every job must get the same figures, so the sum is exact and doesn't depend on the order of collection.
        """
        known = [timings[name] for name in self.names.values() if name in timings] if timings else []
        if not known or (len(known) * 2 < len(self.names) and not self.settings.durations):
            return {}
        mean = math.fsum(known) / len(known)
        return {item: max(timings.get(name, mean), _PYTEST_OVERHEAD) for item, name in self.names.items()}

    def _own_part(self) -> list[pytest.Item]:
        """Return this job's part of the tests, under --potato-shard. The tests of one `xdist_group` stay together."""
        # The longest goes first, each time to the part with the least work. If a, b, c and d take 5, 3, 2 and 1
        # seconds, part 1/2 gets a and d, and part 2/2 gets b and c. Without timings, each test counts as one second.
        assert self.settings.shard
        part, parts = self.settings.shard
        unit_of = {}  # the name of the test's group, or else its own
        seconds_by_unit = defaultdict(list)
        for item in self.whole:
            group = xdist_group(item)
            unit_of[item] = f"@{group}" if group else self.names[item]
        for item, unit in unit_of.items():
            seconds_by_unit[unit].append(self.seconds.get(item, 1.0))
        weights = {unit: math.fsum(seconds) for unit, seconds in seconds_by_unit.items()}
        part_of = assign(weights, parts)  # counted from 0
        return [item for item in self.whole if part_of[unit_of[item]] == part - 1]

    def _positional_parameters(self) -> Iterator[tuple[str, str]]:
        """Yield a test's name and a value's digest, for each parameter whose id is only its position, as in [row3].

        If the rows come from a set, `test[row3]` may be another row in each job. These digests let a merge notice that.
        """
        for item, name in self.names.items():
            for argument, value in markers.parameters(item).items():
                is_positional = _positional_id(argument).search(name) and not isinstance(value, Row)
                if is_positional and (isinstance(value, tuple | list | dict) or dataclasses.is_dataclass(value)):
                    yield name, digest(plain(value))


def _user_selection(config: pytest.Config, deselected: list[str], is_presplit: bool) -> UserSelection:
    """Return what the user asked pytest to run, which tells the cases that they left out from those that are gone.

    `deselected` has the ids of the eval cases that were collected and then dropped, as by -k.
    """
    here = config.invocation_params.dir
    selection = UserSelection(root=escape_surrogates(relative_path(config.rootpath, here)), deselected=deselected)
    if is_presplit:  # The paths are the splitting tool's choice, and not the user's.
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


def _without_secrets(name: str, trial: int | None) -> str:
    """Return a test's name without secrets.

    A vendor's key may hold dashes. So in `test[sk-...-trial2]`, the trial is set aside, or it would go with the key.
    """
    ending = f"-trial{trial}]"
    if trial is not None and name.endswith(ending):
        return redact_id(name.removesuffix(ending)) + ending
    return redact_id(name)


def _case_id(item: pytest.Item, name: str, arguments: Json) -> str:
    """Return the id that a mark gives to a case, or else its test's name without the trial."""
    values = markers.parameters(item)
    given = arguments.get("id")
    if given is None:
        return without_trial(name) if markers.TRIAL in values else name
    if _PYTEST_REPEAT_STEP in values:  # Each of pytest-repeat's copies is a case, and needs an id of its own.
        return f"{given}[{values[_PYTEST_REPEAT_STEP] + 1}]"
    return str(given)


@cache
def _positional_id(argument: str) -> re.Pattern[str]:
    """Return a pattern for the id that pytest makes from a parameter's name and position, as in `[row3]`."""
    return re.compile(rf"[\[-]{re.escape(argument)}\d+[\]-]")
