"""This package starts xdist workers by forking them from a *template*: a process that has imported the suite's SDKs.

    controller -> keeper -> the first worker, which reports what it imports
                         -> the template, which imports the same -> the other workers

- `handle` is the controller's end, and `messages` has what these processes say to each other.
- `keeper` imports none of the suite's libraries, so it can make a new template without one that proves unsafe.
- `template` imports only the libraries that `libraries` lists. Each worker imports everything else for itself.
- `child` turns a fork into a worker.

contributing/forking.md has the rules of what is shared.
"""

from typing import Protocol

import pytest


class ForkedWorker(Protocol):
    """A `ForkedWorker` is what the plugin sees of the forking in a worker, without importing `child`."""

    def begin(self, config: pytest.Config) -> None:
        """Join the worker's pytest session. Call this before any conftest.py loads."""

    def differing_variables(self) -> list[str]:
        """Return the variables for which a shared library saw another value than this worker has."""


# This is set in a forked worker, until its pytest session takes it.
this_fork: ForkedWorker | None = None
