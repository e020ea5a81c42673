"""This module declares every option once, for pytest, the environment, the ini file, the command and the manual."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from potato_xdist.config.gate import parse_direction, parse_rate, parse_threshold, parse_unscored
from potato_xdist.config.values import parse_budget, parse_host, parse_price, parse_request_rate, parse_where
from potato_xdist.errors import UsageError
from potato_xdist.util.text import escape_surrogates

MAX_COUNT = 10_000  # of parts, trials or cases in flight
# This maps a report's suffix to the module in reports/ whose `write` function makes it.
REPORT_FORMATS = {".md": "markdown", ".html": "html", ".csv": "csv", ".json": "json", ".xml": "junit"}
# Each command of `potato-xdist` takes the options of some groups. Those of "job" are for pytest alone.
OptionGroup = Literal["gate", "store", "record", "report", "job", "parts"]


def _kept_as_text(check: Callable[[str], object]) -> Callable[[str], str]:
    """Return a parser that checks a value and keeps it as it was typed, so that it can be stored and printed."""

    def parse(text: str) -> str:
        check(text)
        return escape_surrogates(text)

    return parse


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise UsageError(f"choose from {', '.join(choices)}")
        return text.lower()

    return parse


def _unscored(text: str) -> str:
    parse_unscored(text.lower())
    return text.lower()


def _switch(text: str) -> bool:
    return _one_of("true", "1", "yes", "on", "false", "0", "no", "off")(text) in ("true", "1", "yes", "on")


def parse_count(text: str) -> int:
    """Read a number of parts, trials or cases in flight."""
    if not re.fullmatch(r"[0-9]{1,9}", text) or not 1 <= int(text) <= MAX_COUNT:
        raise UsageError(f"give a whole number from 1 to {MAX_COUNT:,}")
    return int(text)


def _shard(text: str) -> list[int]:
    """Read "2/3" as [2, 3]."""
    part, slash, parts = text.partition("/")
    if not slash or parse_count(part) > parse_count(parts):
        raise UsageError("write I/N, where I counts from 1 to N")
    return [int(part), int(parts)]


def _check_label(text: str) -> None:
    if not re.fullmatch(r"[^=]{1,100}=.{0,1000}", text):
        raise UsageError("write NAME=VALUE, in up to 100 and 1,000 characters")


def _report(text: str) -> str:
    if Path(text).suffix.lower() not in REPORT_FORMATS:
        raise UsageError(f"the suffix chooses the format: {' '.join(REPORT_FORMATS)}")
    return text


class Option(NamedTuple):
    """An `Option` declares one setting: its name, how its text is read, and what the help and the manual say of it."""

    name: str  # It has no prefix. pytest takes it as --potato-NAME, and the command as --NAME.
    metavar: str  # It stands for the value in the help, and is empty for a switch.
    parse: Callable[[str], Any]  # It returns the value for `Settings`, or raises a UsageError.
    example: str  # An error about the option ends with this value.
    about: str
    group: OptionGroup
    default: str = ""  # It is only shown. `Settings` has the real one, and a test compares the two.
    repeatable: bool = False
    is_path: bool = False

    @property
    def field(self) -> str:
        """Return the name of the field that holds the value, in `Settings` or in `Gate`."""
        return self.name.replace("-", "_")

    @property
    def variable(self) -> str:
        """Return the name of the environment variable that sets the option."""
        return f"POTATO_EVAL_{self.field.upper()}"

    @property
    def help(self) -> str:
        """Return what --help says of the option."""
        sentences = [self.about]
        if self.repeatable:
            sentences.append("You can give it more than once.")
        if self.default:
            sentences.append(f"Default: {self.default}.")
        return " ".join(sentences)

    def argparse_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments that declare the option to argparse or to pytest."""
        if not self.metavar:
            return {"action": "store_true", "help": self.help}
        return {"action": "append" if self.repeatable else "store", "metavar": self.metavar, "help": self.help}


# After a change here, run tests/manual/generate.py, which writes docs/reference/options.md from these lines.
# fmt: off
OPTIONS = (
    Option("threshold", "KEY=MIN", _kept_as_text(parse_threshold), "correct=0.8",
           "Fail if the mean of KEY is under MIN. Also write 'STAT>=N' or 'STAT<=N', as in 'p95(latency)<=2'.",
           "gate", repeatable=True),
    Option("no-regression", "KEY", _kept_as_text(parse_direction), "correct",
           "Fail if KEY is worse than in the baseline by more than chance explains. "
           "KEY:lower or KEY:higher says which way is better.",
           "gate", repeatable=True),
    Option("baseline", "REF", str, "latest",
           "Compare with a baseline file, a run's id, a record's path, or 'latest'. "
           "'none' switches off the comparisons of the ini file.",
           "gate"),
    Option("min-pass-rate", "R", _kept_as_text(parse_rate), "0.9",
           "Let some cases fail. The run fails only if the share that passes is under R.",
           "gate"),
    Option("unscored", "fail|zero|ignore|PERCENT", _unscored, "2%",
           "Choose what a check does with a case that has no score. "
           "A percentage lets that share of trials raise an error or lack a score.",
           "gate", default="fail"),
    Option("no-gate", "", _switch, "true",
           "Show the checks, but don't let them fail the run.",
           "gate"),
    Option("experiment", "NAME", escape_surrogates, "support-agent",
           "Record the run under this name.",
           "record"),
    Option("no-sync", "", _switch, "true",
           "Record nothing. The gate still holds.",
           "record"),
    Option("suite", "NAME", escape_surrogates, "nightly",
           "Name a series of runs within the experiment, such as those of one model.",
           "record", default="ci"),
    Option("label", "NAME=VALUE", _kept_as_text(_check_label), "prompt=v2",
           "Describe the run in its record.",
           "record", repeatable=True),
    Option("store", "FOLDER", str, "eval_store",
           "Keep the records, the shards, the history and the cache in this folder.",
           "store", default="eval_store", is_path=True),
    Option("storage", "file|sqlite", _one_of("file", "sqlite"), "sqlite",
           "Keep the records as files, or in an SQLite database.",
           "store", default="file"),
    Option("report", "PATH", _report, "report.html",
           f"Write a report. Its suffix chooses the format: {', '.join(REPORT_FORMATS)}.",
           "report", repeatable=True, is_path=True),
    Option("step-summary", "scores|full|off", _one_of("scores", "full", "off"), "off",
           "Choose what goes to the job summary of GitHub Actions. Only 'full' quotes inputs and outputs.",
           "report", default="scores"),
    Option("accept", "", _switch, "true",
           "Run the cases, and write their scores to the baseline file.",
           "job"),
    Option("accept-new", "", _switch, "true",
           "Run only the cases that the baseline file lacks, and add them. Remove those that are gone.",
           "job"),
    Option("evals", "EXPRESSION", escape_surrogates, "langsmith or llm",
           "Make cases of the tests with these markers, written as for -m. 'all' takes every test.",
           "job"),
    Option("shard", "I/N", _shard, "1/3",
           "Run part I of N. `potato-xdist merge` then gives the verdict.",
           "job"),
    Option("run-id", "ID", escape_surrogates, "nightly-42",
           "Name the run that this job belongs to.",
           "job", default="the CI's run id, else the git commit, else 'local'"),
    Option("presplit", "", _switch, "true",
           "With --potato-shard, say that another tool has already divided the tests.",
           "job"),
    Option("resume", "", _switch, "true",
           "Keep the cases that passed or failed in this run, and run the rest.",
           "job"),
    Option("may-differ", "NAME", escape_surrogates, "PORT",
           "Let this variable, option, package, file or glob differ in a resumed job or between parts.",
           "parts", repeatable=True),
    Option("repeat", "N", parse_count, "5",
           "Run N trials of each case.",
           "job", default="1, or with --potato-accept the baseline's number, else 5"),
    Option("by", "PARAMETER", escape_surrogates, "model",
           "Compare the values of this parameter side by side. Every check must hold for each value.",
           "job"),
    Option("concurrency", "N", parse_count, "32",
           "Run up to N cases at a time, each in a worker.",
           "job"),
    Option("threads", "", _switch, "true",
           "With --potato-concurrency, run the cases in threads of one process. They must be thread-safe.",
           "job"),
    Option("early-stop", "", _switch, "true",
           "Run the cases in a random order, and stop as soon as the verdict is settled.",
           "job"),
    Option("where", "CONDITION", _kept_as_text(parse_where), "correct<1",
           "Run only the cases that had such a score, or none, in the last run. The run is not gated or recorded.",
           "job"),
    Option("durations", "PATH", str, ".test_durations",
           "Balance the work by these timings: a run's record, or pytest-split's file.",
           "job", is_path=True),
    Option("calls", "watch|reuse|refresh|offline|off", _one_of("watch", "reuse", "refresh", "offline", "off"), "reuse",
           "Count model calls. 'reuse' also answers from the cache, 'refresh' always calls and fills the cache, "
           "and 'offline' never calls.",
           "job", default="off"),
    Option("no-steps", "", _switch, "true",
           "With --potato-calls, keep no prompts, tool calls or answers in shards, records and reports.",
           "job"),
    Option("instant-replay", "", _switch, "true",
           "Answer from the cache at once. Give it only if no test measures time itself.",
           "job"),
    Option("budget", "AMOUNT", _kept_as_text(parse_budget), "5",
           "Start no model call once this is spent. Give US dollars, or tokens as in 2000000tokens.",
           "job"),
    Option("rate", "N/min", _kept_as_text(parse_request_rate), "600/min",
           "Send at most this many model calls to each host, from all workers together. N/s works too.",
           "job"),
    Option("price", "MODEL=IN,OUT[,CACHED]", _kept_as_text(parse_price), "my-model=0.5,1.5",
           "Give a model's price, in US dollars for a million tokens.",
           "job", repeatable=True),
    Option("model-host", "HOST:PORT", _kept_as_text(parse_host), "localhost:8000",
           "Name a server of yours that only serves models, as a provider does. HOST:* means any port.",
           "job", repeatable=True),
)
# fmt: on
# As a default, each of these would switch the gate off in every run, so only the command line may give it.
COMMAND_LINE_ONLY = ("accept", "accept-new", "where")
