"""This module declares our options to pytest, and reads them from the command line, variables and the ini file.

`peek` gives the settings early and never raises. `load` checks them, and adds the arguments that run the same tests
again, in the form that `config/commands.py` describes.
"""

import copy
import os
import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import Any

import pytest

from potato_xdist.config.commands import WITHHELD, as_arguments, from_here
from potato_xdist.config.gate import is_path
from potato_xdist.config.options import OPTIONS, Option
from potato_xdist.config.settings import Origin, Settings, environment, resolve
from potato_xdist.errors import PotatoError, UsageError
from potato_xdist.plugin.compat import pytest_compat
from potato_xdist.util.files import relative_path
from potato_xdist.util.text import escape_surrogates

_FIRST_TRIALS = 5  # of each case, in a new baseline file
_MOST_PATHS = 3  # in a command that runs the same tests again
_FLAG = re.compile(r"--?[A-Za-z]")
# Lower-case letters are pytest's and xdist's. Those without a value, as in -xvs, say nothing of which tests run.
_SHORT_FLAGS = re.compile(r"-[a-z]*?(?P<letter>[ckmnoprA-Z])=?(?P<value>.*)|-[a-z]+", re.DOTALL)
# These are about one run: its output, when it stops, what it takes from the last, and which part of the tests it has.
_OF_ONE_RUN = re.compile(
    r"-r|--(potato-.*|verbose|quiet|verbosity|color|tb|capture|show-?.*|no-header|no-summary|durations.*|junit.*"
    r"|html|self-contained-html|report-log|log-(file|cli).*|cov(-.*)?|basetemp|cache-clear|pdb|trace|exitfirst|maxfail"
    r"|lf|last-failed.*|lfnf|ff|failed-first|nf|new-first|sw.*|stepwise.*|splits|group|splitting-algorithm"
    r"|store-durations|tx|rsync.*)"
)


def declare(parser: pytest.Parser, already_declared: Collection[str]) -> None:
    """Add the flag and the ini key of each option. `already_declared` has those whose flag Potato's plugin added."""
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


def is_dry(config: pytest.Config) -> bool:
    """Tell whether the session calls no test, as with --collect-only."""
    names = ("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test", "cacheshow")
    return any(config.getoption(name, None) for name in names)


def peek(config: pytest.Config, is_early: bool) -> Settings | None:
    """Return the settings, less any that are wrong, or None if no test is to run.

    `is_early` tells that no conftest.py has loaded yet.
    """
    if is_early:  # pytest has parsed the command line, but not yet into `config.option`.
        config = copy.copy(config)
        config.option = config.known_args_namespace
    if is_dry(config) or any(config.getoption(name, None) for name in ("help", "version", "markers")):
        return None
    origins = _origins(config)
    given: dict[str, object] = {}
    for option in OPTIONS:
        # Reports are taken unchecked, as one mistyped report must not keep the others' old files from being removed.
        lenient = option._replace(parse=str) if option.name == "report" else option
        with suppress(UsageError):  # `load` reports it.
            given |= resolve([lenient], origins)
    return Settings.of(given)


def load(config: pytest.Config, removed_files: Collection[str] = ()) -> Settings:
    """Return the checked settings, or raise `pytest.UsageError`. `removed_files` has the old reports that are gone."""
    try:
        _refuse_a_moved_rootdir(config, removed_files)
        given = resolve(OPTIONS, _origins(config))
        settings = Settings.of(given)
        if given.get("accept") or given.get("accept_new"):
            _refuse_what_cannot_be_accepted(config, given)
            settings = _with_trials_for_a_baseline(config, settings)
        _refuse_what_cannot_work(config, settings)
    except PotatoError as error:
        raise pytest.UsageError(str(error)) from None
    return replace(settings, arguments=[*_pytest_arguments(config), *_own_arguments(config, settings)])


# Where values come from


def _flag(option: Option) -> str:
    return f"--potato-{option.name}"


def _ini_name(option: Option) -> str:
    return f"potato_{option.field}"


def _origins(config: pytest.Config) -> list[Origin]:
    """Return the command line, the variables and the ini file. The first that has a value wins."""
    here = config.invocation_params.dir
    return [
        Origin(lambda option: config.getoption(_flag(option)), _flag, here),
        environment(),
        Origin(lambda option: _from_ini(config, option), _ini_name, config.inipath.parent if config.inipath else here),
    ]


def _from_ini(config: pytest.Config, option: Option) -> str | list[str] | None:
    """Return an ini key's value. TOML's numbers and booleans become text, to be checked like any other value."""
    name = _ini_name(option)
    try:
        value = pytest_compat.ini_value(config, name)
        if isinstance(value, list) and option.repeatable:
            return [_as_text(element) for element in value]
        return None if value is None else _as_text(value)
    except (TypeError, ValueError, pytest.UsageError) as error:
        example = f'"{option.example}"' if config.inipath and config.inipath.suffix == ".toml" else option.example
        raise UsageError(f"{name}: {error}. Example: {name} = {example}") from None


def _as_text(value: object) -> str:
    if isinstance(value, list | dict):
        raise TypeError(f"{value} is not a single text or number")
    return str(value)


# Checks of the settings as a whole


def _refuse_a_moved_rootdir(config: pytest.Config, removed_files: Collection[str]) -> None:
    """Raise if the value of one of our options has changed pytest's rootdir or ini file."""
    # pytest finds its ini file before it knows our options. In `pytest evals --potato-baseline base.json`, it takes
    # base.json for a test path because that exists. So it picks ./pytest.ini, and not evals/pytest.ini.
    flags = {_flag(option) for option in OPTIONS if option.metavar}
    for flag, value in pairwise(map(str, config.invocation_params.args)):
        if flag not in flags:
            continue
        existed = os.path.exists(value) or os.path.abspath(value) in removed_files
        if existed and pytest_compat.rightful_root(config) != (config.rootpath, config.inipath):
            raise UsageError(
                f"pytest took {value} for a test path, and so chose the wrong rootdir ({config.rootpath}) or ini "
                f"file. That changes case ids and can drop thresholds. Write {flag}={value}"
            )


def _refuse_what_cannot_work(config: pytest.Config, settings: Settings) -> None:
    """Raise if an option lacks something that it needs, or doesn't go with another."""
    if not settings.shard:  # A part's baseline may be given to `merge`.
        settings.gate.validate()
    if settings.presplit and not settings.shard:
        raise UsageError("--potato-presplit needs the job's number too. Example: --potato-shard=1/3")
    if settings.early_stop and settings.shard:
        raise UsageError("--potato-early-stop needs all of a run's scores in one job. Drop it or --potato-shard.")
    if settings.where and not config.getoption("--potato-where"):
        raise UsageError("--potato-where turns the gate off, so it can't be a default. Give it on the command line.")
    if settings.where and (settings.shard or settings.resume):
        raise UsageError("--potato-where starts a small run of its own. Drop --potato-shard and --potato-resume.")
    if settings.evals:
        pytest_compat.marker_expression(settings.evals)  # It raises if the expression is wrong.
    if settings.calls and not find_spec("genai_prices"):
        raise UsageError('watching model calls needs an extra. In a clone of potato-xdist, run: pip install ".[calls]"')


def _refuse_what_cannot_be_accepted(config: pytest.Config, given: Mapping[str, Any]) -> None:
    """Raise unless a run with these options can make a sound baseline."""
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
    if given.get("calls") == "offline":
        raise UsageError(f"{flag} needs live answers. Add --potato-calls=refresh, in place of offline.")
    if given.get("early_stop"):
        raise UsageError(f"{flag} needs more than a sample. Drop --potato-early-stop.")
    if given.get("where"):
        raise UsageError(f"{flag} can't take cases that were picked for their scores. Drop --potato-where.")
    if config.getoption("lf", False):
        raise UsageError(f"{flag} can't take cases that were picked for failing. Drop --lf.")
    if not is_path(given.get("baseline", "")):
        raise UsageError(f"{flag} writes a baseline file. Name it, as in --potato-baseline=baseline.json")


def _with_trials_for_a_baseline(config: pytest.Config, settings: Settings) -> Settings:
    """Return the settings with the number of trials for a run that makes a baseline."""
    from potato_xdist.store.old_baseline import OldBaseline

    assert settings.gate.baseline
    old = OldBaseline.in_file(Path(settings.gate.baseline), mends_conflicts=True)
    if old:
        old.require_same_series(
            settings.experiment, settings.suite, "this run", "Check --potato-experiment and --potato-suite"
        )
    # Only the command line can ask for fewer trials than the file has, as that weakens the gate. If the file has 8,
    # `potato_repeat = 3` in the ini file gives 8, and --potato-repeat=3 gives 3. With no file and no setting, it is 5.
    repeat = settings.repeat or _FIRST_TRIALS
    if old and old.trials and not config.getoption("--potato-repeat"):
        repeat = max(old.trials, settings.repeat or 1)
    _, variables, ini_file = _origins(config)
    defaults = resolve([option for option in OPTIONS if option.name == "repeat"], [variables, ini_file])
    return replace(settings, repeat=repeat, usual_repeat=defaults.get("repeat", 1))


# The arguments that run the same tests again


def _own_arguments(config: pytest.Config, settings: Settings) -> list[str]:
    """Return our options that came from the command line and from variables. Every clone has the ini file."""
    command_line, variables, _ = _origins(config)
    given = resolve(OPTIONS, [command_line, variables])
    if settings.gate.makes_a_baseline:
        given["repeat"] = settings.repeat
    return as_arguments(given)


def _pytest_arguments(config: pytest.Config) -> list[str]:
    """Return the paths, and the options that aren't ours. They may hold secrets.

    PYTEST_ADDOPTS is spelled out. The ini file's `addopts` isn't, as every clone has it.
    """
    # `pytest evals -xv -k peru --model small --tb=short` gives ["evals", "-k=peru", "--model=small"].
    if config.getoption("file_or_dir", None) is None:  # With --help, pytest stops reading its arguments.
        return []
    typed = [*shlex.split(os.environ.get("PYTEST_ADDOPTS", "")), *map(str, config.invocation_params.args)]
    options = []
    for flag, *values in _flags_with_values(typed, config):
        if _OF_ONE_RUN.fullmatch(flag):
            continue
        if len(values) > 1:  # Several values can't be one word, so the reader is asked to add that option.
            options.append(f"{flag}={WITHHELD}")
        else:
            options.append("=".join([flag, *map(from_here, values)]))
    return [escape_surrogates(argument) for argument in (*_test_paths(config), *options)]


def _flags_with_values(typed: Sequence[str], config: pytest.Config) -> Iterator[list[str]]:
    """Yield each flag with its values. pytest has told us the paths, so any other word is a value."""
    # A word may be both. In `--suite evals evals`, pytest has one path, and "evals" is typed twice. So there is one to
    # spare, and the first is the value of --suite. After a switch, as in `--lf evals`, it is the path.
    unmatched_paths = Counter(config.getoption("file_or_dir"))
    words = typed[: typed.index("--")] if "--" in typed else typed
    option: list[str] = []  # the last flag, and its values so far
    for place, word in enumerate(words):
        if _FLAG.match(word):
            if option:
                yield option
            option = _split_flag(word)
            continue
        wants_a_value = len(option) == 1 and not isinstance(config.getoption(option[0], None), bool)
        is_spare = wants_a_value and typed[place:].count(word) > unmatched_paths[word]
        if unmatched_paths[word] and not is_spare:
            unmatched_paths[word] -= 1
        elif option:
            option.append(word)
    if option:
        yield option


def _split_flag(word: str) -> list[str]:
    """Return the flag, and any value that is joined to it. "-xkperu" gives ["-k", "peru"], and "-xv" gives nothing."""
    if word.startswith("--"):
        return word.split("=", 1)
    match = _SHORT_FLAGS.fullmatch(word)
    if not match or not match["letter"]:
        return []
    flag = f"-{match['letter']}"
    return [flag, match["value"]] if match["value"] else [flag]


def _test_paths(config: pytest.Config) -> list[str]:
    """Return the files, folders and functions that pytest was given. Many paths give the folder that holds them all."""
    given = map(str, config.args) if config.args_source == pytest.Config.ArgsSource.ARGS else ()
    # Parameters are left out, as their ids change with the trials.
    without_parameters = (path.partition("[")[0] if "::" in path else path for path in given)
    paths = list(dict.fromkeys(map(from_here, without_parameters)))
    # Without an ini file, the paths decide the rootdir, and so must stay as they are.
    if len(paths) > _MOST_PATHS and config.inipath and not config.getoption("pyargs"):
        here = config.invocation_params.dir
        absolute = [Path(os.path.abspath(here / path.partition("::")[0])) for path in paths]
        if all(path.is_relative_to(config.rootpath) for path in absolute):
            return [relative_path(os.path.commonpath(absolute), here)]
    return paths
