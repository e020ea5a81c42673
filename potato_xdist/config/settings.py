"""This module works out each option's value from the places where it is given, and holds them all as `Settings`."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from potato_xdist.config.gate import NO_BASELINE, Gate, is_path, parse_threshold, without_comparisons
from potato_xdist.config.options import Option
from potato_xdist.errors import UsageError
from potato_xdist.util.files import command_line, relative_path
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


@dataclass(frozen=True)
class Settings:
    """`Settings` has the value of every option, for one run or command. `options.py` says what each means."""

    gate: Gate = field(default_factory=Gate)
    experiment: str | None = None
    no_sync: bool = False
    store: str = "eval_store"
    storage: str = "file"
    suite: str = "ci"
    label: Sequence[str] = ()
    report: Sequence[str] = ()
    step_summary: str = "scores"
    evals: str | None = None
    run_id: str | None = None
    shard: Sequence[int] | None = None
    presplit: bool = False
    resume: bool = False
    may_differ: Sequence[str] = ()
    repeat: int | None = None
    usual_repeat: int = 1  # When this run makes a baseline, the runs that it will gate have this many trials.
    by: str | None = None
    concurrency: int | None = None
    threads: bool = False
    early_stop: bool = False
    where: str | None = None
    durations: str | None = None
    calls: str | None = None
    no_steps: bool = False
    instant_replay: bool = False
    budget: str | None = None
    rate: str | None = None
    price: Sequence[str] = ()
    model_host: Sequence[str] = ()
    # pytest needs these arguments to run the same tests again (see `commands.py`). They may hold secrets.
    arguments: Sequence[str] = field(default=(), repr=False)

    @classmethod
    def of(cls, given: Mapping[str, Any], gate: Gate | None = None) -> "Settings":
        """Return the settings for the options that `resolve` found, with what they imply for each other.

        `gate` is that of a stored run, to which the given rules are added.
        """
        own = {each.name: given[each.name] for each in fields(cls) if each.name in given}
        own["store"] = os.path.abspath(own.get("store", cls.store))
        if own.get("calls", "off") == "off":
            own["calls"] = "watch" if "budget" in own or "rate" in own else None
            own["no_steps"] = True  # A user who only sets a limit hasn't asked us to keep any prompt.
        if own["calls"] == "reuse" and (given.get("accept") or given.get("accept_new")):
            own["calls"] = "refresh"  # A replay is no new trial.
        if given.get("accept_new"):  # A few new cases say nothing of the suite.
            given = {**given, "no_gate": True}
        if "where" in own:  # Nor do a few cases that were picked for their scores.
            return replace(cls(**own), gate=Gate(no_gate=True), no_sync=True, early_stop=False)
        return cls(gate=(gate or Gate()).extended(given), **own)

    @property
    def experiment_to_record(self) -> str | None:
        """Return the experiment to record the run under, or None if no record is wanted."""
        return None if self.no_sync else self.experiment

    @property
    def keeps_steps(self) -> bool:
        return bool(self.calls) and not self.no_steps

    @property
    def labels(self) -> dict[str, str]:
        """Return the values of --potato-label by name, without any secret."""
        from potato_xdist.secrets.in_errors import without_secrets

        given = (without_secrets(each).partition("=") for each in self.label)
        return {name.strip(): value.strip() for name, _, value in given}

    @property
    def wants_a_run(self) -> bool:
        """Tell whether there is work for us even in a session with no eval test."""
        asked = (
            self.gate.baseline,
            self.experiment_to_record,
            self.report,
            self.shard,
            self.resume,
            self.durations,
            self.calls,
        )
        return self.gate.has_checks or any(asked) or bool(self.where or self.evals)

    @property
    def wants_cases(self) -> bool:
        """Tell whether an option was given that does nothing without eval cases."""
        on_running = (self.concurrency, self.repeat, self.by, self.threads, self.early_stop, self.calls)
        return (
            any(on_running)
            or bool(self.evals or self.experiment_to_record)
            or (self.gate.has_checks and not self.gate.no_gate)
        )


class Origin(NamedTuple):
    """An `Origin` is one place where options are given: the command line, the environment or the ini file."""

    get: Callable[[Option], Any]  # It returns the option's text there, if any.
    spell: Callable[[Option], str]  # It returns the option's name there, for an error.
    folder: Path  # Relative paths start from here.


def environment() -> Origin:
    """Return the POTATO_EVAL_* variables as an origin. An empty variable counts as not set."""
    return Origin(lambda option: os.environ.get(option.variable) or None, lambda option: option.variable, Path.cwd())


def in_ci() -> bool:
    """Tell whether what we print will be read on another machine."""
    return os.environ.get("CI", "").lower() not in ("", "0", "false") or any(map(os.environ.get, CI_RUN_IDS))


def resolve(options: Sequence[Option], origins: Sequence[Origin]) -> dict[str, Any]:
    """Return the checked value of each option that is given, by its field's name. The first origin wins."""
    given: dict[str, Any] = {}
    for origin in reversed(origins):  # Each origin overrides those that were read before it.
        if _switches_the_baseline_off(origin, options):
            given = without_comparisons(given)
        for option in options:
            texts = _texts_of(option, origin)
            if texts is None:
                continue
            values = [_parse(option, origin, text.strip()) for text in texts]
            if option.repeatable:
                given[option.field] = _combine(option, values, given.get(option.field, []))
            else:
                given[option.field] = values[0]
    return given


def _switches_the_baseline_off(origin: Origin, options: Sequence[Option]) -> bool:
    return any(option.name == "baseline" and str(origin.get(option)).strip() == NO_BASELINE for option in options)


def _texts_of(option: Option, origin: Origin) -> list[str] | None:
    """Return each text that the origin gives for the option, or None if it doesn't give the option."""
    raw = origin.get(option)
    if raw is None or raw is False or raw == []:
        return None
    if isinstance(raw, list):
        return raw
    return str(raw).splitlines() if option.repeatable else [str(raw)]


def _combine(option: Option, values: list[str], weaker: list[str]) -> list[str]:
    """Join the values of a repeatable option with those from the origins that they override.

    One threshold on the command line must not switch off the ini file's other ones. If the ini file has correct=0.9
    and polite=1, and the command line has correct=0.7, the run gets correct=0.7 and polite=1.
    """
    if option.name == "threshold":
        replaced = {parse_threshold(text).target for text in values}
        return values + [text for text in weaker if parse_threshold(text).target not in replaced]
    if option.name in ("no-regression", "may-differ", "model-host"):
        return values + weaker
    if option.name in ("price", "label"):
        return weaker + values  # The last value for a name wins.
    return values


def _parse(option: Option, origin: Origin, text: str) -> Any:
    """Check one value. An error names the option as the user wrote it, and gives an example."""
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
        if os.path.isabs(value) or value.startswith("~"):
            return escape_surrogates(os.path.expanduser(value))
        # It stays relative, because the merge job may have checked out to another folder.
        return escape_surrogates(relative_path(origin.folder / value))
    return value
