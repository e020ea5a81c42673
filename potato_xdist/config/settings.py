"""Every option, declared once for pytest, the environment, the ini file and the command."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal, NamedTuple

from potato_xdist.config.allowances import parse_budget, parse_price, parse_request_rate
from potato_xdist.config.hosts import parse_host
from potato_xdist.config.thresholds import (
    Direction,
    Threshold,
    needs_a_baseline,
    parse_direction,
    parse_rate,
    parse_threshold,
    parse_unscored,
)
from potato_xdist.config.where import parse_where
from potato_xdist.errors import UsageError
from potato_xdist.util.portable import command_line, relative_path
from potato_xdist.util.text import escape_surrogates

MAX_COUNT = 10_000  # of parts, trials or cases in flight
NO_BASELINE = "none"
REPORT_SUFFIXES = (".md", ".html", ".csv", ".json", ".xml")


@dataclass(frozen=True)
class Gate:
    """What decides a verdict. It travels in shards and records, so it holds values as they were typed."""

    threshold: list[str] = field(default_factory=list)
    no_regression: list[str] = field(default_factory=list)
    min_pass_rate: str | None = None
    unscored: str = "fail"
    baseline: str | None = None
    no_gate: bool = False

    @property
    def has_checks(self) -> bool:
        return bool(self.threshold or self.no_regression or self.min_pass_rate)

    @property
    def rules(self) -> list[Threshold | Direction]:
        """The checks that are on a key."""
        return [*map(parse_threshold, self.threshold), *map(parse_direction, self.no_regression)]

    @property
    def allowed_loss(self) -> Fraction | None:
        """The share of trials that may raise an error or lack a score."""
        return parse_unscored(self.unscored)

    def extended(self, given: Mapping[str, Any]) -> "Gate":
        """This gate with more checks added and its other settings replaced."""
        changes = {each.name: given[each.name] for each in fields(self) if each.name in given}
        own = {"threshold": self.threshold, "no_regression": self.no_regression}
        if given.get("baseline") == NO_BASELINE:
            changes["baseline"] = None
            own = _without_comparisons(own)
        for name in ("threshold", "no_regression"):
            changes[name] = list(dict.fromkeys([*own[name], *given.get(name, ())]))
        return replace(self, **changes)

    @property
    def needs_a_baseline(self) -> bool:
        return any(map(needs_a_baseline, self.rules))

    def validate(self) -> None:
        if self.needs_a_baseline and not self.baseline:
            raise UsageError(
                "no-regression and delta() compare with a baseline, and none is given. "
                "Add --potato-baseline=latest (--baseline for the command), or an experiment's id or path."
            )


@dataclass(frozen=True)
class Settings:
    gate: Gate = field(default_factory=Gate)
    experiment: str | None = None
    no_sync: bool = False
    store: str = "eval_store"
    storage: str = "file"
    suite: str = "ci"
    label: Sequence[str] = ()
    report: Sequence[str] = ()
    step_summary: str = "scores"
    run_id: str | None = None
    shard: Sequence[int] | None = None
    presplit: bool = False
    resume: bool = False
    may_differ: Sequence[str] = ()
    repeat: int | None = None
    by: str | None = None
    concurrency: int | None = None
    threads: bool = False
    early_stop: bool = False
    where: str | None = None
    durations: str | None = None
    calls: str | None = None
    budget: str | None = None
    rate: str | None = None
    price: Sequence[str] = ()
    model_host: Sequence[str] = ()

    @classmethod
    def of(cls, given: Mapping[str, Any], gate: Gate | None = None) -> "Settings":
        own = {each.name: given[each.name] for each in fields(cls) if each.name in given}
        own["store"] = os.path.abspath(own.get("store", cls.store))
        if own.get("calls", "off") == "off":
            own["calls"] = "watch" if "budget" in own or "rate" in own else None
        if "where" in own:  # a few cases, picked for their scores, say nothing of the suite
            return replace(cls(**own), gate=Gate(no_gate=True), no_sync=True, early_stop=False)
        return cls(gate=(gate or Gate()).extended(given), **own)

    @property
    def dataset(self) -> str | None:
        """The dataset to record under, if a record is wanted."""
        return None if self.no_sync else self.experiment

    @property
    def labels(self) -> dict[str, str]:
        from potato_xdist.secrets.in_errors import without_secrets

        given = (without_secrets(each).partition("=") for each in self.label)
        return {name.strip(): value.strip() for name, _, value in given}

    @property
    def wants_a_run(self) -> bool:
        """Whether there is work for us even in a session with no eval test."""
        asked = (self.gate.baseline, self.dataset, self.report, self.shard, self.resume, self.durations, self.calls)
        return self.gate.has_checks or any(asked) or bool(self.where)


def _without_comparisons(given: Mapping[str, Any]) -> dict[str, Any]:
    """These options, less the checks that need a baseline."""
    thresholds = [text for text in given.get("threshold", ()) if not needs_a_baseline(parse_threshold(text))]
    return {**given, "threshold": thresholds, "no_regression": []}


def is_path(reference: str) -> bool:
    """Whether a baseline is named by its path, and not by an id or as `latest`."""
    return any(char in reference for char in "./\\")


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
    if Path(text).suffix.lower() not in REPORT_SUFFIXES:
        raise UsageError(f"the suffix chooses the format: {' '.join(REPORT_SUFFIXES)}")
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
           "compare with a file from `potato-xdist accept`, an experiment's id, a record's path, or 'latest'; "
           "'none' switches the ini file's comparisons off", "gate"),
    Option("min-pass-rate", "R", _kept(parse_rate), "0.9",
           "eval cases that don't pass fail the run only if under R of them pass", "gate"),
    Option("unscored", "fail|zero|ignore|PERCENT", _unscored, "2%",
           "what a check does with cases that have no score (default: fail); "
           "a percentage lets that share of trials raise an error or lack one", "gate"),
    Option("no-gate", "", _switch, "true", "show thresholds without enforcing them", "gate"),
    Option("experiment", "DATASET", escape_surrogates, "support-agent",
           "record the run as one experiment of DATASET", "record"),
    Option("no-sync", "", _switch, "true", "record no experiment; the gate still holds", "record"),
    Option("suite", "NAME", escape_surrogates, "nightly", "the record's name (default: ci)", "record"),
    Option("label", "NAME=VALUE", _kept(_label), "prompt=v2", "describe the run in its record; repeatable",
           "record", repeatable=True),
    Option("store", "FOLDER", str, "eval_store", "where records and shards go (default: ./eval_store)",
           "store", is_path=True),
    Option("storage", "file|sqlite", _one_of("file", "sqlite"), "sqlite", "how records are kept (default: file)",
           "store"),
    Option("report", "PATH", _report, "report.html",
           f"write a report, the format by suffix: {' '.join(REPORT_SUFFIXES)}; repeatable",
           "report", repeatable=True, is_path=True),
    Option("step-summary", "scores|full|off", _one_of("scores", "full", "off"), "off",
           "what goes to a GitHub Actions job summary; only 'full' quotes inputs and outputs (default: scores)",
           "report"),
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
           "timings to balance by: an experiment record or pytest-split's file", "job", is_path=True),
    Option("calls", "watch|reuse|refresh|offline|off", _one_of("watch", "reuse", "refresh", "offline", "off"), "reuse",
           "count model calls; reuse also answers from the cache, refresh only stores, offline never calls", "job"),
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


class Origin(NamedTuple):
    """One place where options are given."""

    get: Callable[[Option], Any]
    spell: Callable[[Option], str]
    folder: Path  # that relative paths start from


def environment() -> Origin:
    return Origin(lambda option: os.environ.get(option.variable) or None, lambda option: option.variable, Path.cwd())


def resolve(options: Sequence[Option], origins: Sequence[Origin]) -> dict[str, Any]:
    """The checked value of each option that is given. The first origin wins."""
    given: dict[str, Any] = {}
    for origin in reversed(origins):
        if any(option.name == "baseline" and str(origin.get(option)).strip() == NO_BASELINE for option in options):
            given = _without_comparisons(given)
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
