"""Our options, as pytest's command line and ini file carry them."""

import copy
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import Any

import pytest

from potato_xdist.config.commands import as_arguments
from potato_xdist.config.gate import is_path
from potato_xdist.config.options import OPTIONS, Option
from potato_xdist.config.origins import Origin, environment, resolve
from potato_xdist.config.settings import Settings
from potato_xdist.errors import PotatoError, UsageError
from potato_xdist.plugin.compat import pytest_compat
from potato_xdist.plugin.invocation import arguments

_FIRST_TRIALS = 5  # of each case, in a new baseline file


def is_dry(config: pytest.Config) -> bool:
    """Whether the session calls no test."""
    names = ("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test", "cacheshow")
    return any(config.getoption(name, None) for name in names)


def _flag(option: Option) -> str:
    return f"--potato-{option.name}"


def _ini_name(option: Option) -> str:
    return f"potato_{option.field}"


def declare(parser: pytest.Parser, already_declared: Collection[str]) -> None:
    group = parser.getgroup("potato-xdist", "eval scores, gates and experiments")
    for option in OPTIONS:
        if option.name not in already_declared:
            group.addoption(_flag(option), **option.argparse_arguments())
        if option.repeatable:
            parser.addini(_ini_name(option), option.help, type="linelist")
        elif option.metavar:
            parser.addini(_ini_name(option), option.help, default=None)
        else:
            parser.addini(_ini_name(option), option.help, type="bool", default=None)


def _origins(config: pytest.Config) -> list[Origin]:
    here = config.invocation_params.dir
    return [
        Origin(lambda option: config.getoption(_flag(option)), _flag, here),
        environment(),
        Origin(lambda option: _from_ini(config, option), _ini_name, config.inipath.parent if config.inipath else here),
    ]


def peek(config: pytest.Config, is_early: bool) -> Settings | None:
    """The settings, less any that are wrong, or None if no test is to run. `is_early` is before conftest.py loads."""
    if is_early:  # pytest has parsed the command line, but not yet into `config.option`
        config = copy.copy(config)
        config.option = config.known_args_namespace
    if is_dry(config) or any(config.getoption(name, None) for name in ("help", "version", "markers")):
        return None
    origins = _origins(config)
    given: dict[str, object] = {}
    for option in OPTIONS:
        with suppress(UsageError):  # `load` reports it; and one mistyped report must not hide the others
            given |= resolve([option._replace(parse=str) if option.name == "report" else option], origins)
    return Settings.of(given)


def load(config: pytest.Config, removed_files: Collection[str] = ()) -> Settings:
    try:
        _refuse_a_moved_rootdir(config, removed_files)
        given = resolve(OPTIONS, _origins(config))
        settings = Settings.of(given)
        if given.get("accept") or given.get("accept_new"):
            _refuse_what_cannot_be_accepted(config, given)
            settings = _with_trials_for_a_baseline(config, settings)
        if not settings.shard:  # a part's baseline may be given to `merge`
            settings.gate.validate()
        if settings.presplit and not settings.shard:
            raise UsageError("--potato-presplit needs the job's number too. Example: --potato-shard=1/3")
        if settings.early_stop and settings.shard:
            raise UsageError("--potato-early-stop needs all of a run's scores in one job. Drop it or --potato-shard.")
        if settings.where and not config.getoption("--potato-where"):
            raise UsageError(
                "--potato-where turns the gate off, so it can't be a default. Give it on the command line."
            )
        if settings.where and (settings.shard or settings.resume):
            raise UsageError("--potato-where starts a small run of its own. Drop --potato-shard and --potato-resume.")
        if settings.evals:
            pytest_compat.marker_expression(settings.evals)
        if settings.calls and not find_spec("genai_prices"):
            raise UsageError(
                'watching model calls needs an extra. In a clone of potato-xdist, run: pip install ".[calls]"'
            )
    except PotatoError as error:
        raise pytest.UsageError(str(error)) from None
    return replace(settings, arguments=[*arguments.of_pytest(config), *_own_arguments(config, settings)])


def _own_arguments(config: pytest.Config, settings: Settings) -> list[str]:
    """Spell out what came from the command line and from variables. Every clone has the ini file."""
    command_line, variables, _ = _origins(config)
    given = resolve(OPTIONS, [command_line, variables])
    return as_arguments(given | {"repeat": settings.repeat} if settings.gate.makes_a_baseline else given)


def _refuse_what_cannot_be_accepted(config: pytest.Config, given: Mapping[str, Any]) -> None:
    flag = "--potato-accept" if given.get("accept") else "--potato-accept-new"
    if given.get("accept") and given.get("accept_new"):
        raise UsageError("--potato-accept writes every case, and --potato-accept-new only the new ones. Give one.")
    if not config.getoption(flag):
        raise UsageError(f"{flag} changes the baseline, so it can't be a default. Give it on the command line.")
    if given.get("shard"):
        raise UsageError(
            f"{flag} needs the whole run in one job. Drop --potato-shard, "
            "or merge the parts and give their record to `potato-xdist accept`."
        )
    obstacles = {
        "needs live answers. Add --potato-calls=refresh, in place of offline.": given.get("calls") == "offline",
        "needs more than a sample. Drop --potato-early-stop.": given.get("early_stop"),
        "can't take cases that were picked for their scores. Drop --potato-where.": given.get("where"),
        "can't take cases that were picked for failing. Drop --lf.": config.getoption("lf", False),
        "writes a baseline file. Name it, as in --potato-baseline=baseline.json": not is_path(
            given.get("baseline", "")
        ),
    }
    for obstacle, is_there in obstacles.items():
        if is_there:
            raise UsageError(f"{flag} {obstacle}")


def _with_trials_for_a_baseline(config: pytest.Config, settings: Settings) -> Settings:
    """Only the command line can ask for fewer trials than the file has, as that weakens the gate."""
    from potato_xdist.store.old_baseline import OldBaseline

    assert settings.gate.baseline
    old = OldBaseline.in_file(Path(settings.gate.baseline), mends_conflicts=True)
    if old:
        old.require_same_series(
            settings.experiment, settings.suite, "this run", "Check --potato-experiment and --potato-suite"
        )
    repeat = settings.repeat or _FIRST_TRIALS
    if old and old.trials and not config.getoption("--potato-repeat"):
        repeat = max(old.trials, settings.repeat or 1)
    defaults = resolve([option for option in OPTIONS if option.name == "repeat"], _origins(config)[1:])
    return replace(settings, repeat=repeat, usual_repeat=defaults.get("repeat", 1))


def _from_ini(config: pytest.Config, option: Option) -> str | list[str] | None:
    """TOML's numbers and booleans become text, to be checked like a value from any other place."""
    name = _ini_name(option)
    try:
        value = pytest_compat.ini_value(config, name)
        if isinstance(value, list) and option.repeatable:
            return [_as_text(each) for each in value]
        return None if value is None else _as_text(value)
    except (TypeError, ValueError, pytest.UsageError) as error:
        example = f'"{option.example}"' if config.inipath and config.inipath.suffix == ".toml" else option.example
        raise UsageError(f"{name}: {error}. Example: {name} = {example}") from None


def _as_text(value: object) -> str:
    if isinstance(value, list | dict):
        raise TypeError(f"{value} is not a single text or number")
    return str(value)


def _refuse_a_moved_rootdir(config: pytest.Config, removed_files: Collection[str]) -> None:
    """pytest finds its ini file before it knows our options, and takes a value that exists for a test path."""
    flags = {_flag(option) for option in OPTIONS if option.metavar}
    for flag, value in pairwise(map(str, config.invocation_params.args)):
        if (
            flag in flags
            and (os.path.exists(value) or os.path.abspath(value) in removed_files)
            and pytest_compat.rightful_root(config) != (config.rootpath, config.inipath)
        ):
            raise UsageError(
                f"pytest took {value} for a test path, and so chose the wrong rootdir ({config.rootpath}) or ini "
                f"file. That changes case ids and can drop thresholds. Write {flag}={value}"
            )
