"""What makes a test an eval case, and the arguments of the `potato_eval` marker.

--potato-evals: makes eval cases of tests that were written without us.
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
TRIAL = "potato_trial"
HELP = (
    f"{NAME}(id=None, tags=(), keys=None, group=None, repeat=None, concurrency=None): "
    "an eval case, whose scores are gated."
)


def has_evals(items: list[pytest.Item]) -> bool:
    """Every pytest run pays for this, so it looks at each node once."""
    collectors = {node for parent in {item.parent for item in items} if parent for node in parent.listchain()}
    return any(NAME in getattr(item, "fixturenames", ()) for item in items) or any(
        mark.name == NAME for node in (*collectors, *items) for mark in node.own_markers
    )


def is_an_eval_function(obj: object) -> bool:
    """As far as the function alone shows it."""
    if type(obj) is not FunctionType:
        return False
    marks = getattr(obj, "pytestmark", None)
    return NAME in obj.__code__.co_varnames or (type(marks) is list and any(mark.name == NAME for mark in marks))


def uses_our_fixture(item: pytest.Item) -> bool:
    """And not one of the same name that overrides it."""
    definition = pytest_compat.fixture_definition(item, NAME)
    return bool(definition and definition.func.__module__ == "potato_xdist.plugin.worker.plugin")


def parameters(item: pytest.Item | None) -> dict[str, Any]:
    """The values that `parametrize` gave to a test, by name."""
    return item.callspec.params if item and hasattr(item, "callspec") else {}


def marks_of(node: Any) -> list[pytest.Mark]:
    """From the module's to the parameter's."""
    return [mark for each in node.listchain() for mark in each.own_markers if mark.name == NAME]


def marks_of_parameters(item: pytest.Item) -> list[pytest.Mark]:
    return [mark for mark in item.callspec.marks if mark.name == NAME] if hasattr(item, "callspec") else []


def arguments(marks: Iterable[pytest.Mark], test: str) -> dict[str, Any]:
    """Tags add up. For the rest, the last mark wins."""
    merged: dict[str, Any] = {}
    for mark in marks:
        if mark.args:
            raise UsageError(f"{test}: the {NAME} marker takes keywords only. Example: {NAME}(tags=['hard'])")
        for name, value in mark.kwargs.items():
            try:
                if value is not None:
                    merged[name] = _argument(name, value, merged)
            except UsageError as error:
                raise UsageError(f"{test}: {NAME}({name}={value!r}): {error}") from None
    return merged


def _argument(name: str, value: Any, merged: dict[str, Any]) -> Any:
    if name in ("repeat", "concurrency"):
        return parse_count(str(value))
    if name in ("id", "group"):
        if not isinstance(value, str | int) or value == "":
            raise UsageError("give a text, such as 'refund-policy'")
        return _as_written(str(value))
    if name == "tags":
        tags = value if isinstance(value, list | tuple | set | frozenset) else [value]
        return sorted({*merged.get("tags", ()), *(_as_written(str(tag)) for tag in tags)})
    if name == "keys":
        keys = [value] if isinstance(value, str) else value
        if not isinstance(keys, list | tuple | set | frozenset) or not all(isinstance(key, str) for key in keys):
            raise UsageError("list the keys that the function gives, such as ['tone'], or [] for none")
        return sorted({_as_written(str.__str__(key)) for key in keys})
    if name == "cases" and hasattr(value, "parametrize"):  # from @cases
        return value
    raise UsageError("the arguments are id, tags, keys, group, repeat and concurrency")


def _as_written(name: str) -> str:
    from potato_xdist.secrets.in_values import redact_name  # a run without evals imports this module too

    return redact_name(escape_surrogates(name))


def add_keywords(items: list[pytest.Item]) -> None:
    """Let -k find an eval case by its tags, and by its id as our reports show it."""
    for item in items:
        typed = as_typed(item.nodeid)
        if typed != item.nodeid and (marks_of(item) or NAME in getattr(item, "fixturenames", ())):
            item.extra_keyword_matches.add(typed.partition("::")[2])
        with suppress(UsageError):  # the selection reports it
            given = arguments(marks_of(item), item.nodeid)
            row = parameters(item).get("case") if "cases" in given else None
            tags = [*given.get("tags", ()), *getattr(row, "tags", ())]
            item.extra_keyword_matches.update("_".join(tag.split()) for tag in tags)


def add_cases(metafunc: pytest.Metafunc) -> None:
    for mark in metafunc.definition.iter_markers(NAME):
        if hasattr(mark.kwargs.get("cases"), "parametrize"):
            mark.kwargs["cases"].parametrize(metafunc)
            return


def add_trials(
    metafunc: pytest.Metafunc, repeat: int | None, adopts: Callable[[Iterable[pytest.Mark]], bool] | None
) -> None:
    """Make each trial of a case an item of its own. A marker's `repeat` wins over the option's.

    `adopts` says whether --potato-evals picks a test with these marks.
    """
    definition = metafunc.definition
    shared = marks_of(definition)
    uses_fixture = NAME in metafunc.fixturenames
    calls = pytest_compat.planned_calls(metafunc)

    def count(own: Sequence[pytest.Mark]) -> int:
        marks = [*shared, *(mark for mark in own if mark.name == NAME)]
        if not marks:
            is_a_case = uses_fixture or (repeat and adopts and adopts([*definition.iter_markers(), *own]))
            return (repeat or 1) if is_a_case else 1
        try:
            return int(arguments(marks, definition.nodeid).get("repeat", repeat or 1))
        except UsageError:
            return 1  # the selection reports it, as a usage error

    plain = count(())
    most = max((count(call.marks) if call.marks else plain for call in calls), default=plain)
    if most > 1:
        metafunc.fixturenames.append(TRIAL)
        metafunc.parametrize(TRIAL, range(most), ids=[f"trial{trial}" for trial in range(most)])
        calls = pytest_compat.planned_calls(metafunc)
        calls[:] = [call for call in calls if call.params[TRIAL] < (count(call.marks) if call.marks else plain)]


EVERY_TEST = "all"
_ADOPTED = pytest.StashKey[bool]()
# These say how a test runs, and not what it is.
_PLUMBING = {"parametrize", "skip", "skipif", "xfail", "usefixtures", "filterwarnings", "asyncio", "anyio", "timeout"}


class Adoption:
    def __init__(self, expression: str) -> None:
        """Raises UsageError."""
        self._matches = None if expression == EVERY_TEST else pytest_compat.marker_expression(expression)
        self._mark: pytest.MarkDecorator = getattr(pytest.mark, NAME)

    def picks(self, marks: Iterable[pytest.Mark]) -> bool:
        return not self._matches or self._matches(list(marks))

    def adopt(self, items: Iterable[pytest.Item]) -> None:
        """Give our marker to those that it picks."""
        for item in items:
            if not is_adopted(item) and self.picks(item.iter_markers()):
                item.stash[_ADOPTED] = True
                item.add_marker(self._mark)


def is_adopted(item: pytest.Item) -> bool:
    return _ADOPTED in item.stash


def refuse_if_it_picks_nothing(config: pytest.Config, settings: Settings, items: list[pytest.Item]) -> None:
    """Stop a mistyped marker before the suite runs and pays. `items` includes the tests that -k and -m left out.

    A default in the ini file must still let `pytest tests/unit` run. So it is refused only if the gate would fail
    anyway, for want of any case.
    """
    if not items or any(map(is_adopted, items)):
        return
    if settings.presplit or config.getoption("lf", False):  # the marked tests may be in files that were not collected
        return
    is_typed = any(str(each).partition("=")[0] == "--potato-evals" for each in config.invocation_params.args)
    is_gated = settings.gate.has_checks and not settings.gate.no_gate
    if is_typed or (is_gated and not has_evals(items)):
        raise UsageError(hint(items, settings.evals))


def hint(items: Sequence[pytest.Item], expression: str | None) -> str:
    """Say that `expression` picks none of these tests, and what would."""
    counts = Counter(name for item in items for name in {mark.name for mark in item.iter_markers()} - _PLUMBING)
    names = sorted(counts, key=lambda name: (-counts[name], name))
    problem = f"--potato-evals={expression} picks no test" if expression else "no test is an eval case"
    choices = f"--potato-evals={names[0]} (the markers are: {listing(names, 8)}), or " if names else ""
    verb = "use" if expression else "add"
    return f"{problem}. To make cases of existing tests, {verb} {choices}--potato-evals={EVERY_TEST}."
