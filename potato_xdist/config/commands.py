"""Commands that messages offer, with the options that make each find the same store."""

import os
from collections.abc import Sequence

from potato_xdist.config.gate import is_path
from potato_xdist.config.settings import Settings
from potato_xdist.util.portable import command_line, relative_path
from potato_xdist.util.text import escape_surrogates


def accept(run: str, settings: Settings, only_new: bool = False) -> str:
    baseline = settings.gate.baseline
    options = [f"--to={baseline}"] if baseline and is_path(baseline) else []
    if only_new:
        options.append("--only-new")
    return command_line(["potato-xdist", "accept", run, *options, *_store_options(settings, "--")])


def way_to_a_baseline(dataset: str | None, suite: str, settings: Settings, only_new: bool = False) -> str:
    """The two commands that record a run and accept it."""
    options = ["--potato-no-gate", f"--potato-experiment={dataset or 'evals'}"]
    if suite != Settings.suite:
        options.append(f"--potato-suite={suite}")
    options += _store_options(settings, "--potato-")
    return f"run pytest with {command_line(options)}, then: {accept('latest', settings, only_new)}"


def show_page(run: str, settings: Settings) -> str:
    return command_line(["potato-xdist", "show", run, *_store_options(settings, "--"), "--report=report.html"])


def rerun(condition: str, run: str, arguments: Sequence[str], settings: Settings) -> str:
    """`run` is a record's id or path, or a folder of shards. `arguments` make pytest collect its tests."""
    options = [] if os.path.exists(run) else _store_options(settings, "--potato-")
    where = escape_surrogates(f"{condition} in {run}")
    return command_line(["pytest", *arguments, *options, "--potato-where"]) + "=" + command_line([where])


def _store_options(settings: Settings, prefix: str) -> list[str]:
    given = {"store": relative_path(settings.store), "storage": settings.storage}
    return [f"{prefix}{name}={value}" for name, value in given.items() if value != getattr(Settings, name)]
