"""The value of every option, for one run or command."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

from potato_xdist.config.gate import Gate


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
