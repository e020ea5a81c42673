"""--potato-evals: makes eval cases of tests that were written without us."""

from collections import Counter
from collections.abc import Iterable, Sequence

import pytest

from potato_xdist.config.settings import Settings
from potato_xdist.errors import UsageError
from potato_xdist.plugin.collection import markers
from potato_xdist.plugin.compat import pytest_compat
from potato_xdist.util.text import listing

EVERY_TEST = "all"
_ADOPTED = pytest.StashKey[bool]()
# These say how a test runs, and not what it is.
_PLUMBING = {"parametrize", "skip", "skipif", "xfail", "usefixtures", "filterwarnings", "asyncio", "anyio", "timeout"}


class Adoption:
    def __init__(self, expression: str) -> None:
        """Raises UsageError."""
        self._matches = None if expression == EVERY_TEST else pytest_compat.marker_expression(expression)
        self._mark: pytest.MarkDecorator = getattr(pytest.mark, markers.NAME)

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
    if is_typed or (is_gated and not markers.has_evals(items)):
        raise UsageError(hint(items, settings.evals))


def hint(items: Sequence[pytest.Item], expression: str | None) -> str:
    """Say that `expression` picks none of these tests, and what would."""
    counts = Counter(name for item in items for name in {mark.name for mark in item.iter_markers()} - _PLUMBING)
    names = sorted(counts, key=lambda name: (-counts[name], name))
    problem = f"--potato-evals={expression} picks no test" if expression else "no test is an eval case"
    choices = f"--potato-evals={names[0]} (the markers are: {listing(names, 8)}), or " if names else ""
    verb = "use" if expression else "add"
    return f"{problem}. To make cases of existing tests, {verb} {choices}--potato-evals={EVERY_TEST}."
