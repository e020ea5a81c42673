"""Takes the scores that the tests of --potato-evals give to other tools. Those tools go on working as before."""

from collections.abc import Callable, Generator
from functools import partial
from types import ModuleType
from typing import Any

import pytest

from potato_xdist.api.attempt import OVERLAPPING, Attempt
from potato_xdist.plugin.adapters import deepeval, langsmith, properties
from potato_xdist.plugin.adapters.intake import Intake, LibraryChanged, Listener
from potato_xdist.plugin.collection.adoption import is_adopted
from potato_xdist.util.patches import Patches

_ADAPTERS: dict[str, Callable[[ModuleType, Patches, Listener], None]] = {
    "langsmith.testing": langsmith.adapt,
    "deepeval": deepeval.adapt,
}


class Adapters:
    def __init__(
        self, config: pytest.Config, attempt_of: Callable[[pytest.Item], Attempt | None], fail: Callable[[str], None]
    ) -> None:
        """`attempt_of` gives a test's open attempt. `fail` takes a reason why the run is incomplete."""
        self._attempt_of = attempt_of
        self._fail = fail
        self._calling: Attempt | None = None
        patches = Patches()
        config.add_cleanup(patches.undo)
        for name in _ADAPTERS:
            patches.on_import(name, partial(self._adapt, name, patches))

    def _adapt(self, name: str, patches: Patches, module: ModuleType) -> None:
        try:
            _ADAPTERS[name](module, patches, partial(self._listen, name))
        except (AttributeError, KeyError, ValueError, LibraryChanged) as error:
            self._report_a_change(name, error)

    def _listen(self, name: str, take: Callable[[Intake], None]) -> None:
        """Have `take` log to the case that is running, if any."""
        attempt = OVERLAPPING.get() or self._calling
        if attempt and attempt.overlaps and not OVERLAPPING.get():
            self._fail(f"{name} was called from a thread that belongs to no case. Drop --potato-threads.")
        elif attempt and attempt.is_adopted:
            try:
                take(Intake(attempt))
            except (AttributeError, KeyError, TypeError, LibraryChanged) as error:
                self._report_a_change(name, error)

    def _report_a_change(self, name: str, error: Exception) -> None:
        self._fail(
            f"can't take the scores from this version of {name.partition('.')[0]} ({type(error).__name__}: {error}). "
            "Use an earlier one, upgrade potato-xdist, or log them with the potato_eval fixture."
        )

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, Any]:
        """Only the test's own calls count. Which test first needs a wider fixture depends on the split."""
        __tracebackhide__ = True
        self._calling = self._attempt_of(item)
        try:
            return (yield)
        finally:
            self._calling = None

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for item in filter(is_adopted, session.items):
            item.user_properties = properties.Properties(item.user_properties, partial(self._attempt_of, item))
