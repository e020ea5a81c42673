"""This module makes every command that a message offers. Each must work where it is read.

A pytest command repeats the run's own *arguments*, which `plugin/options.py` collects. Each of them is one
word: a path, a switch, or FLAG=VALUE, as in `evals --llm -m=slow --potato-evals=llm`.

What is printed in CI is read on another machine, which has a store of its own. So no command there names a store or a
run in it.
"""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from potato_xdist.config.gate import is_path
from potato_xdist.config.settings import Settings, in_ci
from potato_xdist.util.files import command_line, relative_path
from potato_xdist.util.text import escape_surrogates

WITHHELD = "<redacted>"  # in place of a value that may be a secret

# A command repeats these options of ours. The others are about one job, such as its shard or its reports.
_OF_THE_CASES = (
    *("evals", "by", "repeat", "concurrency", "threads"),
    *("calls", "no-steps", "instant-replay", "budget", "rate", "price", "model-host"),
)
_OF_THE_GATE = ("baseline", "no-regression", "threshold", "min-pass-rate", "unscored", "experiment", "suite")
# The values of these flags of pytest and xdist only say which tests to run and how, so anyone may read them.
_SHAREABLE = (
    *("-k", "-m", "-c", "-p", "-n", "-W", "--config-file", "--rootdir", "--confcutdir", "--import-mode"),
    *("--deselect", "--ignore", "--ignore-glob", "--numprocesses", "--dist", "--asyncio-mode", "--timeout", "--reruns"),
)
_FIRST_BASELINE_FILE = "baseline.json"


class Command(NamedTuple):
    """A `Command` is a line to paste. The reader must add the flags in `withheld`, whose values may be secrets."""

    words: Sequence[str]
    withheld: Sequence[str] = ()

    def __str__(self) -> str:
        return " ".join(map(_as_typed, self.words))

    def after(self, lead: str) -> str:
        """Return a line that ends with the command, so that it is easy to copy."""
        return f"{lead}{reminder(self.withheld)}: {self}"


def reminder(withheld: Sequence[str]) -> str:
    """Return the words that ask the reader to add these flags, or nothing if there are none."""
    return f" (add your {', '.join(withheld)})" if withheld else ""


def _as_typed(word: str) -> str:
    """Quote a word for the shell. "-m=not slow" becomes -m 'not slow', as a short flag takes no equals sign."""
    flag, equals, value = word.partition("=")
    if not (flag.startswith("-") and equals):
        return command_line([word])
    return command_line([flag]) + ("=" if flag.startswith("--") else " ") + command_line([value])


# These functions prepare the arguments of a run.


def as_arguments(given: Mapping[str, Any]) -> list[str]:
    """Spell out the options of ours that a command repeats. `given` is what `settings.resolve` returns."""
    arguments = []
    for name in (*_OF_THE_CASES, *_OF_THE_GATE):
        value = given.get(name.replace("-", "_"))
        if value is True:
            arguments.append(f"--potato-{name}")
        elif value:
            values = value if isinstance(value, list) else [value]
            arguments += [f"--potato-{name}={from_here(str(each))}" for each in values]
    return arguments


def from_here(value: str) -> str:
    """Make a path in this folder relative, as another clone is in another place. Any other value stays as it is."""
    return relative_path(value) if os.path.isabs(value) and Path(value).is_relative_to(Path.cwd()) else value


def shareable(arguments: Iterable[str]) -> list[str]:
    """Return the arguments for a shard, a report or a comment.

    Nothing tells `--model=small` from `--db=hunter2`. A CI system masks its secrets in the log, but not in a comment.
    So only the terminal shows the values of a project's own options.
    """
    found = []
    for argument in _without_secrets(arguments):
        flag, equals, _ = argument.partition("=")
        is_unknown = equals and flag.startswith("-") and flag not in _SHAREABLE and not flag.startswith("--potato-")
        found.append(f"{flag}={WITHHELD}" if is_unknown else argument)
    return found


def _without_secrets(arguments: Iterable[str]) -> list[str]:
    """Withhold each value that is known to be a secret, or whose option is named like one."""
    from potato_xdist.secrets.in_errors import redactor  # This is late, as an idle plugin imports this module.
    from potato_xdist.secrets.names import is_secret_setting

    redact = redactor()
    found = []
    for argument in arguments:
        flag, equals, value = argument.partition("=")
        if flag.startswith("--potato-"):  # --potato-threshold=token=1 only looks like a secret
            is_secret = flag == "--potato-model-host" and redact(value) != value
        else:
            name, _, setting = value.partition("=") if flag in ("-o", "--override-ini") else (flag, "=", value)
            is_secret = is_secret_setting(name, setting) or redact(value) != value
        found.append(f"{flag}={WITHHELD}" if flag.startswith("-") and equals and is_secret else argument)
    return found


def arguments_of_all(parts: Sequence[Sequence[str]]) -> list[str]:
    """Return the arguments that run a whole split run: every part's paths, and the options that they all had.

    The parts `a.py -k=x` and `b.py -k=x -n=2` give `a.py b.py -k=x`. A part without a path collected every test, and
    then the command has no path either.
    """
    paths = [[each for each in part if not each.startswith("-")] for part in parts]
    options = [each for each in parts[0] if each.startswith("-") and all(each in part for part in parts)]
    if not all(paths):
        return options
    return [*dict.fromkeys(path for own in paths for path in own), *options]


def _pytest(arguments: Iterable[str], *own: str, leave_out: Collection[str] = ()) -> Command:
    """Return a pytest command with the run's `arguments`, and then the command's `own`.

    An option in `own` takes the place of the run's. `leave_out` names further options of ours to drop.
    """
    dropped = {f"--potato-{name}" for name in leave_out} | {each.partition("=")[0] for each in own}
    words, withheld = ["pytest"], []
    for argument in dict.fromkeys(_without_secrets(arguments)):
        flag, _, value = argument.partition("=")
        if flag in dropped:
            continue
        if value == WITHHELD:
            withheld.append(flag)
        else:
            words.append(argument)
    return Command([*words, *own], withheld)


def _store_options(settings: Settings, prefix: str) -> list[str]:
    """Return the options that find this run's store, unless it is the default one."""
    given = {"store": relative_path(settings.store), "storage": settings.storage}
    return [f"{prefix}{name}={value}" for name, value in given.items() if value != getattr(Settings, name)]


# Each function below returns a `Command`, and its docstring says what that command does.
# tests/reports/test_remedies.py demands a test that pastes each.


def rerun_where(condition: str, run: str, settings: Settings) -> Command:
    """Run the cases that met a condition in `run`, which is a record's id or path, or a folder of shards."""
    store = [] if os.path.exists(run) else _store_options(settings, "--potato-")
    where = escape_surrogates(f"--potato-where={condition} in {run}")
    return _pytest(settings.arguments, *store, where, leave_out=_OF_THE_GATE)


def rerun_tests(tests: Sequence[str], settings: Settings) -> Command:
    """Run these node ids, neither gated nor recorded. It needs no earlier run."""
    options = [each for each in settings.arguments if each.startswith("-") and each != "--pyargs"]
    return _pytest([*tests, *options], "--potato-no-gate", "--potato-no-sync", leave_out=_OF_THE_GATE)


def write_baseline(settings: Settings, only_new: bool, path: str | None = None) -> Command:
    """Run the cases and write the baseline file, or else the file at `path`.

    It leaves out the run's --potato-repeat, so that the new baseline has as many trials as the old.
    """
    own = [f"--potato-baseline={path}"] if path else []
    if settings.calls == "offline" or "--potato-calls=offline" in settings.arguments:
        own.append("--potato-calls=refresh")
    if not in_ci():
        own += _store_options(settings, "--potato-")
    own.append("--potato-accept-new" if only_new else "--potato-accept")
    return _pytest(settings.arguments, *own, leave_out=["repeat"])


def record_run(settings: Settings, trials: int) -> Command:
    """Record a run of at least so many trials, for `accept_run` to take."""
    own = ["--potato-no-gate", f"--potato-experiment={settings.experiment or 'evals'}"]
    if settings.suite != Settings.suite:
        own.append(f"--potato-suite={settings.suite}")
    if trials > (settings.repeat or 1):
        own.append(f"--potato-repeat={trials}")
    return _pytest(settings.arguments, *own, *_store_options(settings, "--potato-"))


def accept_run(run: str, settings: Settings, only_new: bool) -> Command:
    """Make a recorded run the one that the baseline `latest` starts from."""
    options = ["--only-new"] if only_new else []
    return Command(["potato-xdist", "accept", run, *options, *_store_options(settings, "--")])


def record_shards(shards: Iterable[Path], settings: Settings, allow_partial: bool) -> Command:
    """Record a run from its shards, in the store and under the name that it was meant for."""
    options = [f"--experiment={settings.experiment}", *_store_options(settings, "--")]
    if allow_partial:
        options.append("--allow-partial")
    return Command(["potato-xdist", "merge", *map(str, shards), *options])


def show_page(run: str, settings: Settings) -> Command:
    """Write the HTML report of a recorded run."""
    return Command(["potato-xdist", "show", run, *_store_options(settings, "--"), "--report=report.html"])


def download_artifact() -> Command | None:
    """Fetch the page and the record of this run, if the GitHub Action has said that it uploads them."""
    name, run, repository = map(os.environ.get, ("POTATO_EVAL_ARTIFACT", "GITHUB_RUN_ID", "GITHUB_REPOSITORY"))
    if not (name and run and repository):
        return None
    host = urlsplit(os.environ.get("GITHUB_SERVER_URL", "")).netloc
    if host not in ("", "github.com"):
        repository = f"{host}/{repository}"
    # Each run gets its own folder, because gh overwrites no file.
    return Command(["gh", "run", "download", run, f"--repo={repository}", f"--name={name}", f"--dir={name}-{run}"])


# These functions choose the command that moves a baseline.


def way_to_accept(settings: Settings, only_new: bool = False, trials: int = 0, run: str | None = None) -> list[str]:
    """Return the lines that finish "If the drop is intended, ...".

    `trials` is how many the baseline has, and the new one gets no fewer. `run` is a record that is fit to be accepted.
    """
    if is_path(settings.gate.baseline or ""):
        return [write_baseline(settings, only_new).after("run")]
    if in_ci():
        return [_way_to_leave_the_store(settings)]
    if run:
        return [accept_run(run, settings, only_new).after("accept this run")]
    return [
        record_run(settings, trials).after("record a run"),
        accept_run("latest", settings, only_new).after("Then accept it"),
    ]


def way_past_a_named_run(settings: Settings) -> str:
    """Return the advice for a baseline that is named as one record, which no command can move."""
    return _way_to_leave_the_store(settings) if in_ci() else "choose a newer baseline."


def _way_to_leave_the_store(settings: Settings) -> str:
    """Nobody can accept a run in CI's own store, so the baseline must become a file."""
    lead = f"give CI a baseline that you can change: commit {_FIRST_BASELINE_FILE} and name it there. To write it"
    return write_baseline(settings, False, _FIRST_BASELINE_FILE).after(lead)
