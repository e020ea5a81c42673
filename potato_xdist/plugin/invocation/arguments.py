"""Collects the arguments that run the same tests again, in the form that `config/commands.py` describes."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import pytest

from potato_xdist.config.commands import WITHHELD, from_here
from potato_xdist.util.portable import relative_path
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
