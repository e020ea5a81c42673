"""Works out each option's value from the places where it is given."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from potato_xdist.config.gate import NO_BASELINE, is_path, without_comparisons
from potato_xdist.config.options import Option
from potato_xdist.config.thresholds import (
    parse_threshold,
)
from potato_xdist.errors import UsageError
from potato_xdist.util.portable import command_line, relative_path
from potato_xdist.util.text import escape_surrogates

# The variables in which CI systems name a run. Each stays the same when one of its jobs is retried.
CI_RUN_IDS = (
    "GITHUB_RUN_ID",
    "CI_PIPELINE_ID",
    "CIRCLE_WORKFLOW_WORKSPACE_ID",
    "CIRCLE_WORKFLOW_ID",
    "BUILDKITE_BUILD_ID",
    "BUILD_BUILDID",
    "BUILD_TAG",
)


class Origin(NamedTuple):
    """One place where options are given."""

    get: Callable[[Option], Any]
    spell: Callable[[Option], str]
    folder: Path  # that relative paths start from


def environment() -> Origin:
    return Origin(lambda option: os.environ.get(option.variable) or None, lambda option: option.variable, Path.cwd())


def in_ci() -> bool:
    """Return whether what we print will be read on another machine."""
    return os.environ.get("CI", "").lower() not in ("", "0", "false") or any(map(os.environ.get, CI_RUN_IDS))


def resolve(options: Sequence[Option], origins: Sequence[Origin]) -> dict[str, Any]:
    """The checked value of each option that is given. The first origin wins."""
    given: dict[str, Any] = {}
    for origin in reversed(origins):
        if any(option.name == "baseline" and str(origin.get(option)).strip() == NO_BASELINE for option in options):
            given = without_comparisons(given)
        for option in options:
            raw = origin.get(option)
            if raw is None or raw is False or raw == []:
                continue
            texts = raw if isinstance(raw, list) else str(raw).splitlines() if option.repeatable else [str(raw)]
            values = [_parse(option, origin, text.strip()) for text in texts]
            if option.name == "threshold":
                # One threshold on the command line must not switch off the ini file's other ones.
                replaced = {parse_threshold(text).target for text in values}
                values += [text for text in given.get("threshold", ()) if parse_threshold(text).target not in replaced]
            elif option.name in ("no-regression", "may-differ", "model-host"):
                values += given.get(option.field, ())
            elif option.name in ("price", "label"):
                values[:0] = given.get(option.field, ())  # the last for a name wins
            given[option.field] = values if option.repeatable else values[0]
    return given


def _parse(option: Option, origin: Origin, text: str) -> Any:
    try:
        if not text:
            raise UsageError("it is empty")
        value = option.parse(text)
    except UsageError as error:
        name = origin.spell(option)
        raise UsageError(f"{name} {text!r}: {error}. Example: {name}={command_line([option.example])}") from None
    if option.is_path:
        return os.path.abspath(origin.folder / os.path.expanduser(value))
    if option.name == "baseline" and is_path(value):
        # Kept relative, as the merge job may have checked out to another folder.
        return escape_surrogates(
            os.path.expanduser(value)
            if os.path.isabs(value) or value[0] == "~"
            else relative_path(origin.folder / value)
        )
    return value
