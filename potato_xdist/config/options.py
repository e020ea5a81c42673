"""Every option, declared once for pytest, the environment, the ini file and the command."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from potato_xdist.config.gate import parse_direction, parse_rate, parse_threshold, parse_unscored
from potato_xdist.config.values import parse_budget, parse_host, parse_price, parse_request_rate, parse_where
from potato_xdist.errors import UsageError
from potato_xdist.util.text import escape_surrogates

MAX_COUNT = 10_000  # of parts, trials or cases in flight
# By suffix, the module in reports/ whose `write(experiment, file)` makes the report.
REPORT_FORMATS = {".md": "markdown", ".html": "html", ".csv": "csv", ".json": "json", ".xml": "junit"}


def _kept(check: Callable[[str], object]) -> Callable[[str], str]:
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
    if not re.fullmatch(r"[0-9]{1,9}", text) or not 1 <= int(text) <= MAX_COUNT:
        raise UsageError(f"give a whole number from 1 to {MAX_COUNT:,}")
    return int(text)


def _shard(text: str) -> list[int]:
    part, slash, parts = text.partition("/")
    if not slash or parse_count(part) > parse_count(parts):
        raise UsageError("write I/N, where I counts from 1 to N")
    return [int(part), int(parts)]


def _label(text: str) -> None:
    if not re.fullmatch(r"[^=]{1,100}=.{0,1000}", text):
        raise UsageError("write NAME=VALUE, in up to 100 and 1,000 characters")


def _report(text: str) -> str:
    if Path(text).suffix.lower() not in REPORT_FORMATS:
        raise UsageError(f"the suffix chooses the format: {' '.join(REPORT_FORMATS)}")
    return text


class Option(NamedTuple):
    name: str
    metavar: str  # empty for a switch
    parse: Callable[[str], Any]
    example: str
    help: str
    group: Literal["gate", "store", "record", "report", "job", "parts"]
    repeatable: bool = False
    is_path: bool = False

    @property
    def field(self) -> str:
        return self.name.replace("-", "_")

    @property
    def variable(self) -> str:
        return f"POTATO_EVAL_{self.field.upper()}"

    def argparse_arguments(self) -> dict[str, Any]:
        if not self.metavar:
            return {"action": "store_true", "help": self.help}
        return {"action": "append" if self.repeatable else "store", "metavar": self.metavar, "help": self.help}


# fmt: off
OPTIONS = (
    Option("threshold", "KEY=MIN", _kept(parse_threshold), "correct=0.8",
           "fail if mean(KEY) < MIN; also 'STAT>=N' and 'STAT<=N', as in 'p95(latency)<=2'; repeatable",
           "gate", repeatable=True),
    Option("no-regression", "KEY", _kept(parse_direction), "correct",
           "fail on a significant drop from the baseline; KEY:lower or KEY:higher says which is better; repeatable",
           "gate", repeatable=True),
    Option("baseline", "REF", str, "latest",
           "compare with a file from --potato-accept, a run's id, a record's path, or 'latest'; "
           "'none' switches the ini file's comparisons off", "gate"),
    Option("min-pass-rate", "R", _kept(parse_rate), "0.9",
           "eval cases that don't pass fail the run only if under R of them pass", "gate"),
    Option("unscored", "fail|zero|ignore|PERCENT", _unscored, "2%",
           "what a check does with cases that have no score (default: fail); "
           "a percentage lets that share of trials raise an error or lack one", "gate"),
    Option("no-gate", "", _switch, "true", "show thresholds without enforcing them", "gate"),
    Option("experiment", "NAME", escape_surrogates, "support-agent",
           "record the run in this experiment, which is a series of runs", "record"),
    Option("no-sync", "", _switch, "true", "record nothing; the gate still holds", "record"),
    Option("suite", "NAME", escape_surrogates, "nightly", "the record's name (default: ci)", "record"),
    Option("label", "NAME=VALUE", _kept(_label), "prompt=v2", "describe the run in its record; repeatable",
           "record", repeatable=True),
    Option("store", "FOLDER", str, "eval_store", "where records and shards go (default: ./eval_store)",
           "store", is_path=True),
    Option("storage", "file|sqlite", _one_of("file", "sqlite"), "sqlite", "how records are kept (default: file)",
           "store"),
    Option("report", "PATH", _report, "report.html",
           f"write a report, the format by suffix: {' '.join(REPORT_FORMATS)}; repeatable",
           "report", repeatable=True, is_path=True),
    Option("step-summary", "scores|full|off", _one_of("scores", "full", "off"), "off",
           "what goes to a GitHub Actions job summary; only 'full' quotes inputs and outputs (default: scores)",
           "report"),
    Option("accept", "", _switch, "true",
           "run the eval cases, and write their scores to the file that --potato-baseline names", "job"),
    Option("accept-new", "", _switch, "true",
           "run only the eval cases that the baseline file lacks, add them, and remove those that are gone", "job"),
    Option("evals", "EXPRESSION", escape_surrogates, "langsmith or llm",
           "make eval cases of the tests with these markers, written as for -m; 'all' takes every test", "job"),
    Option("shard", "I/N", _shard, "1/3", "run the I-th of N parts; `potato-xdist merge` gates and records", "job"),
    Option("run-id", "ID", escape_surrogates, "nightly-42",
           "ties jobs together (default: the CI's run id, else the git commit, else 'local')", "job"),
    Option("presplit", "", _switch, "true", "with --potato-shard: another tool has already divided the tests", "job"),
    Option("resume", "", _switch, "true", "keep this run's passed and failed cases, and run the rest", "job"),
    Option("may-differ", "NAME", escape_surrogates, "PORT",
           "a variable, option, package or file (globs work) that may differ in a resumed job or between parts; "
           "repeatable", "parts", repeatable=True),
    Option("repeat", "N", parse_count, "5", "run N trials of each eval case", "job"),
    Option("by", "PARAMETER", escape_surrogates, "model",
           "compare this parameter's values side by side; every check must hold for each", "job"),
    Option("concurrency", "N", parse_count, "32", "keep up to N eval cases in flight, each in a worker", "job"),
    Option("threads", "", _switch, "true",
           "with --potato-concurrency: overlap thread-safe cases in one process, and not in workers", "job"),
    Option("early-stop", "", _switch, "true",
           "run the eval cases in a random order, and stop once the gate's verdict is settled", "job"),
    Option("where", "CONDITION", _kept(parse_where), "correct<1",
           "run only the cases with such a score, or none, in the last run; neither gated nor recorded", "job"),
    Option("durations", "PATH", str, ".test_durations",
           "timings to balance by: a run's record or pytest-split's file", "job", is_path=True),
    Option("calls", "watch|reuse|refresh|offline|off", _one_of("watch", "reuse", "refresh", "offline", "off"), "reuse",
           "count model calls; reuse also answers from the cache, refresh only stores, offline never calls", "job"),
    Option("no-steps", "", _switch, "true",
           "with --potato-calls: keep no prompts, tool calls or answers in shards, records and pages", "job"),
    Option("instant-replay", "", _switch, "true",
           "answer from the cache at once; it declares that no test measures time itself", "job"),
    Option("budget", "AMOUNT", _kept(parse_budget), "5",
           "start no model call once this is spent: US dollars, or as in 2000000tokens", "job"),
    Option("rate", "N/min", _kept(parse_request_rate), "600/min",
           "the most model calls to each host, over all workers; also N/s", "job"),
    Option("price", "MODEL=IN,OUT[,CACHED]", _kept(parse_price), "my-model=0.5,1.5",
           "a model's price in dollars for a million tokens; repeatable", "job", repeatable=True),
    Option("model-host", "HOST:PORT", _kept(parse_host), "localhost:8000",
           "a server of yours that only serves models, as a provider does; HOST:* is any port; repeatable",
           "job", repeatable=True),
)
# fmt: on
