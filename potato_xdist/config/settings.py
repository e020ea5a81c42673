"""The value of every option, for one run or command.

Works out each option's value from the places where it is given.
"""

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
    evals: str | None = None
    run_id: str | None = None
    shard: Sequence[int] | None = None
    presplit: bool = False
    resume: bool = False
    may_differ: Sequence[str] = ()
    repeat: int | None = None
    usual_repeat: int = 1  # of the gated runs, when this one makes their baseline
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
    # What pytest needs to run the same tests again, for `commands.py`. They may hold secrets.
    arguments: Sequence[str] = field(default=(), repr=False)

    @classmethod
    def of(cls, given: Mapping[str, Any], gate: Gate | None = None) -> "Settings":
        own = {each.name: given[each.name] for each in fields(cls) if each.name in given}
        own["store"] = os.path.abspath(own.get("store", cls.store))
        if own.get("calls", "off") == "off":
            own["calls"] = "watch" if "budget" in own or "rate" in own else None
            own["no_steps"] = True  # a user who only sets a limit hasn't asked us to keep any prompt
        if own["calls"] == "reuse" and (given.get("accept") or given.get("accept_new")):
            own["calls"] = "refresh"  # a replay is no new trial
        if given.get("accept_new"):  # a few new cases say nothing of the suite
            given = {**given, "no_gate": True}
        if "where" in own:  # a few cases, picked for their scores, say nothing of the suite
            return replace(cls(**own), gate=Gate(no_gate=True), no_sync=True, early_stop=False)
        return cls(gate=(gate or Gate()).extended(given), **own)

    @property
    def dataset(self) -> str | None:
        """The dataset to record under, if a record is wanted."""
        return None if self.no_sync else self.experiment

    @property
    def keeps_steps(self) -> bool:
        return bool(self.calls) and not self.no_steps

    @property
    def labels(self) -> dict[str, str]:
        from potato_xdist.secrets.in_errors import without_secrets

        given = (without_secrets(each).partition("=") for each in self.label)
        return {name.strip(): value.strip() for name, _, value in given}

    @property
    def wants_a_run(self) -> bool:
        """Whether there is work for us even in a session with no eval test."""
        asked = (self.gate.baseline, self.dataset, self.report, self.shard, self.resume, self.durations, self.calls)
        return self.gate.has_checks or any(asked) or bool(self.where or self.evals)

    @property
    def wants_cases(self) -> bool:
        """Whether an option was given that does nothing without eval cases."""
        on_running = (self.concurrency, self.repeat, self.by, self.threads, self.early_stop, self.calls)
        return any(on_running) or bool(self.evals or self.dataset) or (self.gate.has_checks and not self.gate.no_gate)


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


class Origin(NamedTuple):
    """One place where options are given."""

    get: Callable[[Option], Any]
    spell: Callable[[Option], str]
    folder: Path  # that relative paths start from


def environment() -> Origin:
    return Origin(lambda option: os.environ.get(option.variable) or None, lambda option: option.variable, Path.cwd())


def in_ci() -> bool:
    """Return whether what we print will be read on another machine."""
    return os.environ.get("CI", "").lower() not in ("", "0", "false") or any(map(os.environ.get, CI_RUN_IDS))


def resolve(options: Sequence[Option], origins: Sequence[Origin]) -> dict[str, Any]:
    """The checked value of each option that is given. The first origin wins."""
    given: dict[str, Any] = {}
    for origin in reversed(origins):
        if any(option.name == "baseline" and str(origin.get(option)).strip() == NO_BASELINE for option in options):
            given = without_comparisons(given)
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
