"""This package finds which run this is, and the code and the inputs that it ran with.

This module reads the commit and the CI system's ids. `watcher` sees what a process uses, `ownership` decides which of
that is the project's, and `digests` and `conditions` let two jobs be compared.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from potato_xdist.config.settings import CI_RUN_IDS
from potato_xdist.provenance import git
from potato_xdist.util.text import escape_surrogates

_COMMITS = ("GITHUB_SHA", "CI_COMMIT_SHA", "CIRCLE_SHA1", "BUILDKITE_COMMIT", "BUILD_SOURCEVERSION", "GIT_COMMIT")
# Each of these variables has the number to add to it, as Buildkite counts retries and the others count attempts.
_ATTEMPTS = {"GITHUB_RUN_ATTEMPT": 0, "SYSTEM_JOBATTEMPT": 0, "BUILDKITE_RETRY_COUNT": 1}


def commit(folder: Path) -> str:
    """Return the commit that the CI system names, or else that of the checkout. It is "" if there is none."""
    return _first_value(_COMMITS) or git.head(folder)


def ci_run_id() -> str:
    """Return the CI system's id of this run, or "" outside CI."""
    return _first_value(CI_RUN_IDS)


def ci_attempt() -> int:
    """Return which attempt at this CI job it is, from 1."""
    for name, to_add in _ATTEMPTS.items():
        value = os.environ.get(name, "")
        if value.isdecimal():
            return int(value) + to_add
    return 1


def _first_value(variables: Iterable[str]) -> str:
    for name in variables:
        value = os.environ.get(name, "")
        if value not in ("", "HEAD"):  # Buildkite says HEAD until it has resolved the commit.
            return escape_surrogates(value)
    return ""
