"""How pytest was started: our options, the environment, and the secrets in them.

Collects the arguments that run the same tests again, in the form that `config/commands.py` describes.

Our options, as pytest's command line and ini file carry them.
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

_MOST_PATHS = 3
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


def of_pytest(config: pytest.Config) -> list[str]:
    """Return the paths, and the options that aren't ours. They may hold secrets.

    PYTEST_ADDOPTS is spelled out. The ini file's `addopts` isn't, as every clone has it.
    """
    if config.getoption("file_or_dir", None) is None:  # as for --help, where pytest stops reading its arguments
        return []
    typed = [*shlex.split(os.environ.get("PYTEST_ADDOPTS", "")), *map(str, config.invocation_params.args)]
    options = []
    for flag, *values in _options(typed, config):
        if not _OF_ONE_RUN.fullmatch(flag):
            # Several values can't be one word, so the reader is asked to add that option.
            options.append("=".join([flag, *map(from_here, values)]) if len(values) < 2 else f"{flag}={WITHHELD}")
    return [escape_surrogates(each) for each in (*_paths(config), *options)]


def _options(typed: Sequence[str], config: pytest.Config) -> Iterator[list[str]]:
    """Yield each flag with its values. pytest has told us the paths, so any other word is a value.

    A word may be both, as in `--suite evals evals`. It is then the value, unless the flag is a switch.
    """
    left = Counter(config.getoption("file_or_dir"))
    option: list[str] = []
    for place, word in enumerate(typed[: typed.index("--")] if "--" in typed else typed):
        wants_a_value = len(option) == 1 and not isinstance(config.getoption(option[0], None), bool)
        if _FLAG.match(word):
            yield from filter(None, [option])
            option = _split(word)
        elif left[word] and not (wants_a_value and typed[place:].count(word) > left[word]):
            left[word] -= 1
        elif option:
            option.append(word)
    yield from filter(None, [option])


def _split(word: str) -> list[str]:
    """Return the flag, and any value that is joined to it. Switches such as -xv give nothing."""
    if word.startswith("--"):
        return word.split("=", 1)
    match = _SHORT_FLAGS.fullmatch(word)
    return [f"-{match['letter']}", *filter(None, [match["value"]])] if match and match["letter"] else []


def _paths(config: pytest.Config) -> list[str]:
    """Return the files, folders and functions. Parameters are left out, as their ids change with the trials."""
    given = map(str, config.args) if config.args_source == pytest.Config.ArgsSource.ARGS else ()
    paths = list(dict.fromkeys(from_here(each.partition("[")[0] if "::" in each else each) for each in given))
    # Without an ini file, the paths decide the rootdir.
    if len(paths) > _MOST_PATHS and config.inipath and not config.getoption("pyargs"):
        full = [Path(os.path.abspath(config.invocation_params.dir / each.partition("::")[0])) for each in paths]
        if all(each.is_relative_to(config.rootpath) for each in full):
            return [relative_path(os.path.commonpath(full), config.invocation_params.dir)]
    return paths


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
    return replace(settings, arguments=[*of_pytest(config), *_own_arguments(config, settings)])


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
