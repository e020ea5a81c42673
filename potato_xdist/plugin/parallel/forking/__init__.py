"""Starts xdist workers by forking them from a template: a process that has imported the suite's libraries.

    controller (handle) -> keeper -> the first worker, which reports what it imports (tracer)
                                  -> the template, which imports the same (preload) -> the other workers (child)

Only the packages in `libraries` are imported by the template. Each worker imports everything else for itself.
The keeper imports nothing, so it can make a new template without a library that turns out to be unsafe.
"""

from typing import Protocol

import pytest


class ForkedWorker(Protocol):
    """What the plugin sees of the forking, in a worker. `child` has the one that there is."""

    def begin(self, config: pytest.Config) -> None: ...

    def differing_variables(self) -> list[str]: ...


this_fork: ForkedWorker | None = None  # in a forked worker, until its pytest session takes it
