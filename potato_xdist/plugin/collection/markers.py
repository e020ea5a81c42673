"""This module decides which tests are eval cases, and reads the arguments of their `potato_eval` markers.

A test is an eval case if it has our fixture or our marker. `--potato-evals` *adopts* tests that were written without
us, by giving them the marker. Every pytest run imports this module, so it must stay cheap.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from types import FunctionType
from typing import Any

import pytest

from potato_xdist.config.options import parse_count
from potato_xdist.config.settings import Settings
from potato_xdist.errors import UsageError
from potato_xdist.plugin.compat import pytest_compat
from potato_xdist.util.text import as_typed, escape_surrogates, listing

NAME = "potato_eval"  # of the marker and of the fixture
TRIAL = "potato_trial"  # the parameter that numbers the trials of a repeated case
HELP = (
    f"{NAME}(id=None, tags=(), keys=None, group=None, repeat=None, concurrency=None): "
    "an eval case, whose scores are gated."
)

_EVERY_TEST = "all"  # as in --potato-evals=all
_ADOPTED = pytest.StashKey[bool]()

# These marks say how a test runs, and not what it is. So they are never suggested for --potato-evals.
_TECHNICAL_MARKS = {
    "parametrize",
    "skip",
    "skipif",
    "xfail",
    "usefixtures",
    "filterwarnings",
    "asyncio",
    "anyio",
    "timeout",
}


def has_evals(items: list[pytest.Item]) -> bool:
    """Tell whether any of these tests is an eval case."""
    # Every pytest run pays for this, so it looks at each module and class only once.
    parents = {item.parent for item in items}
    collectors = {node for parent in parents if parent for node in parent.listchain()}
    if any(NAME in getattr(item, "fixturenames", ()) for item in items):
        return True
    return any(mark.name == NAME for node in (*collectors, *items) for mark in node.own_markers)


def is_an_eval_function(obj: object) -> bool:
    """Tell whether this is a function that takes our fixture or has our marker. Its class and module don't count."""
    if type(obj) is not FunctionType:
        return False
    marks = getattr(obj, "pytestmark", None)
    return NAME in obj.__code__.co_varnames or (type(marks) is list and any(mark.name == NAME for mark in marks))


def uses_our_fixture(item: pytest.Item) -> bool:
    """Tell whether the test uses our `potato_eval` fixture, and not one of the same name that overrides it."""
    definition = pytest_compat.fixture_definition(item, NAME)
    return bool(definition and definition.func.__module__ == "potato_xdist.plugin.worker.plugin")


def parameters(item: pytest.Item | None) -> dict[str, Any]:
    """Return the values that `parametrize` gave to a test, by name."""
    return item.callspec.params if item and hasattr(item, "callspec") else {}


def marks_of(node: Any) -> list[pytest.Mark]:
    """Return our marks on a test or a collector, from the outermost (the module's) to the innermost (a parameter's)."""
    return [mark for owner in node.listchain() for mark in owner.own_markers if mark.name == NAME]


def marks_of_parameters(item: pytest.Item) -> list[pytest.Mark]:
    """Return our marks that a test got from `pytest.param(..., marks=...)`."""
    return [mark for mark in item.callspec.marks if mark.name == NAME] if hasattr(item, "callspec") else []


def arguments(marks: Iterable[pytest.Mark], test: str) -> dict[str, Any]:
    """Check and merge the arguments of our marks on a test. `test` is its name, for a UsageError.

    Tags add up. For any other argument, the last mark wins. So with `tags="a", repeat=2` on the module and `tags="b",
    repeat=5` on the function, the result is `{"tags": ["a", "b"], "repeat": 5}`.
    """
    merged: dict[str, Any] = {}
    for mark in marks:
        if mark.args:
            raise UsageError(f"{test}: the {NAME} marker takes keywords only. Example: {NAME}(tags=['hard'])")
        for name, value in mark.kwargs.items():
            try:
                if value is not None:
                    merged[name] = _checked_argument(name, value, merged)
            except UsageError as error:
                raise UsageError(f"{test}: {NAME}({name}={value!r}): {error}") from None
    return merged


def _checked_argument(name: str, value: Any, merged: dict[str, Any]) -> Any:
    """Return the value that one argument of a mark is to have. `merged` has the arguments of the marks before it."""
    if name in ("repeat", "concurrency"):
        return parse_count(str(value))
    if name in ("id", "group"):
        if not isinstance(value, str | int) or value == "":
            raise UsageError("give a text, such as 'refund-policy'")
        return _safe_to_store(str(value))
    if name == "tags":
        tags = value if isinstance(value, list | tuple | set | frozenset) else [value]
        return sorted({*merged.get("tags", ()), *(_safe_to_store(str(tag)) for tag in tags)})
    if name == "keys":
        keys = [value] if isinstance(value, str) else value
        if not isinstance(keys, list | tuple | set | frozenset) or not all(isinstance(key, str) for key in keys):
            raise UsageError("list the keys that the function gives, such as ['tone'], or [] for none")
        # `str.__str__` gives the value of a string enum's member, where `str` may give its name.
        return sorted({_safe_to_store(str.__str__(key)) for key in keys})
    if name == "cases" and hasattr(value, "parametrize"):  # from @cases
        return value
    raise UsageError("the arguments are id, tags, keys, group, repeat and concurrency")


def _safe_to_store(name: str) -> str:
    """Return a name from a mark as it is stored: without secrets or lone surrogates."""
    from potato_xdist.secrets.in_values import redact_name  # A run without evals must not import this.

    return redact_name(escape_surrogates(name))


def add_keywords(items: list[pytest.Item]) -> None:
    """Let -k find an eval case by its tags, and by its id as our reports show it."""
    for item in items:
        typed = as_typed(item.nodeid)
        if typed != item.nodeid and (marks_of(item) or NAME in getattr(item, "fixturenames", ())):
            item.extra_keyword_matches.add(typed.partition("::")[2])
        with suppress(UsageError):  # `Selection` reports a bad mark.
            given = arguments(marks_of(item), item.nodeid)
            row = parameters(item).get("case") if "cases" in given else None
            tags = [*given.get("tags", ()), *getattr(row, "tags", ())]
            item.extra_keyword_matches.update("_".join(tag.split()) for tag in tags)


def add_cases(metafunc: pytest.Metafunc) -> None:
    """Make a test for each row, if the function has `@cases`."""
    for mark in metafunc.definition.iter_markers(NAME):
        if hasattr(mark.kwargs.get("cases"), "parametrize"):
            mark.kwargs["cases"].parametrize(metafunc)
            return


def add_trials(
    metafunc: pytest.Metafunc, repeat: int | None, adopts: Callable[[Iterable[pytest.Mark]], bool] | None
) -> None:
    """Make each trial of a case a pytest item of its own.

    `repeat` is the value of --potato-repeat. A marker's `repeat` wins over it.
    `adopts` tells whether --potato-evals picks a test with these marks.
    """
    # pytest can only give every case of a function the same number of trials. So all get the highest number, and the
    # spare ones are taken out. With --potato-repeat=2, and `repeat=3` on the parameter "b", pytest plans a-trial0 to
    # a-trial2 and b-trial0 to b-trial2. Then a-trial2 is taken out.
    definition = metafunc.definition
    function_marks = marks_of(definition)
    uses_fixture = NAME in metafunc.fixturenames
    calls = pytest_compat.planned_calls(metafunc)

    def count_trials(parameter_marks: Sequence[pytest.Mark]) -> int:
        marks = [*function_marks, *(mark for mark in parameter_marks if mark.name == NAME)]
        if not marks:
            if not repeat:
                return 1
            is_a_case = uses_fixture or (adopts and adopts([*definition.iter_markers(), *parameter_marks]))
            return repeat if is_a_case else 1
        try:
            return int(arguments(marks, definition.nodeid).get("repeat", repeat or 1))
        except UsageError:
            return 1  # `Selection` reports a bad mark.

    usual = count_trials(())
    most = max((count_trials(call.marks) if call.marks else usual for call in calls), default=usual)
    if most > 1:
        metafunc.fixturenames.append(TRIAL)
        metafunc.parametrize(TRIAL, range(most), ids=[f"trial{trial}" for trial in range(most)])
        calls = pytest_compat.planned_calls(metafunc)
        calls[:] = [call for call in calls if call.params[TRIAL] < (count_trials(call.marks) if call.marks else usual)]


class Adoption:
    """An `Adoption` makes eval cases of the tests that --potato-evals picks."""

    def __init__(self, expression: str) -> None:
        """`expression` is "all", or a marker expression as for pytest's -m. A bad one raises UsageError."""
        self._matches = None if expression == _EVERY_TEST else pytest_compat.marker_expression(expression)
        self._mark: pytest.MarkDecorator = getattr(pytest.mark, NAME)

    def picks(self, marks: Iterable[pytest.Mark]) -> bool:
        """Tell whether a test with these marks is to be an eval case."""
        return not self._matches or self._matches(list(marks))

    def adopt(self, items: Iterable[pytest.Item]) -> None:
        """Give our marker to each of these tests that the expression picks."""
        for item in items:
            if not is_adopted(item) and self.picks(item.iter_markers()):
                item.stash[_ADOPTED] = True
                item.add_marker(self._mark)


def is_adopted(item: pytest.Item) -> bool:
    """Tell whether --potato-evals picked this test."""
    return _ADOPTED in item.stash


def refuse_if_it_picks_nothing(config: pytest.Config, settings: Settings, items: list[pytest.Item]) -> None:
    """Raise UsageError if --potato-evals picks no test, so that a mistyped marker stops the run before it pays.

    `items` includes the tests that -k and -m left out.

    An option that was typed on the command line is always refused. A default in the ini file must still let `pytest
    tests/unit` run. So it is refused only if the gate would fail anyway, because the run has no eval case.
    """
    if not items or any(map(is_adopted, items)):
        return
    if settings.presplit or config.getoption("lf", False):  # The marked tests may be in files that were not collected.
        return
    is_typed = any(str(argument).partition("=")[0] == "--potato-evals" for argument in config.invocation_params.args)
    is_gated = settings.gate.has_checks and not settings.gate.no_gate
    if is_typed or (is_gated and not has_evals(items)):
        raise UsageError(no_cases_hint(items, settings.evals))


def no_cases_hint(items: Sequence[pytest.Item], expression: str | None) -> str:
    """Return a message which says that none of these tests is an eval case, and how to pick some."""
    counts = Counter(name for item in items for name in {mark.name for mark in item.iter_markers()} - _TECHNICAL_MARKS)
    names = sorted(counts, key=lambda name: (-counts[name], name))
    problem = f"--potato-evals={expression} picks no test" if expression else "no test is an eval case"
    choices = f"--potato-evals={names[0]} (the markers are: {listing(names, 8)}), or " if names else ""
    verb = "use" if expression else "add"
    return f"{problem}. To make cases of existing tests, {verb} {choices}--potato-evals={_EVERY_TEST}."
