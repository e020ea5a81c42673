"""Which run this is. The other modules find the code and the inputs that it ran with."""

import os
from collections.abc import Iterable
from pathlib import Path

from potato_xdist.config.settings import CI_RUN_IDS
from potato_xdist.provenance import git
from potato_xdist.util.text import escape_surrogates

_COMMITS = ("GITHUB_SHA", "CI_COMMIT_SHA", "CIRCLE_SHA1", "BUILDKITE_COMMIT", "BUILD_SOURCEVERSION", "GIT_COMMIT")
_ATTEMPTS = {"GITHUB_RUN_ATTEMPT": 0, "SYSTEM_JOBATTEMPT": 0, "BUILDKITE_RETRY_COUNT": 1}  # and what to add


def _first_set(names: Iterable[str]) -> str:
    for name in names:
        value = os.environ.get(name, "")
        if value not in ("", "HEAD"):  # Buildkite says HEAD until it has resolved the commit
            return escape_surrogates(value)
    return ""


def commit(folder: Path) -> str:
    return _first_set(_COMMITS) or git.head(folder)


def ci_run_id() -> str:
    return _first_set(CI_RUN_IDS)


def ci_attempt() -> int:
    """Which attempt at this CI job it is, from 1."""
    for name, to_add in _ATTEMPTS.items():
        value = os.environ.get(name, "")
        if value.isdecimal():
            return int(value) + to_add
    return 1
