"""Reads the installed packages' metadata once. pytest reads all of it twice as it starts, in every worker."""

import importlib.metadata
from collections.abc import Callable
from importlib.metadata import Distribution
from typing import Any


class _ReadOnce:
    """Stands in for a `Distribution`, with what pytest asks of it at hand."""

    def __init__(self, real: Distribution) -> None:
        self._real = real
        self.entry_points = real.entry_points
        if any(each.group == "pytest11" for each in self.entry_points):
            self.files = real.files

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)


class Packages:
    def __init__(self) -> None:
        self._real: Callable[..., Any] = importlib.metadata.distributions
        self._read = [_ReadOnce(each) for each in self._real()]

    def stand_in(self) -> None:
        """Until `stand_down`, which comes before any of the project's code runs."""
        importlib.metadata.distributions = self._distributions

    def stand_down(self) -> None:
        importlib.metadata.distributions = self._real

    def _distributions(self, **query: Any) -> Any:
        return self._real(**query) if query else iter(self._read)
