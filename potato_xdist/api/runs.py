"""This module has `load` and `runs`, which give recorded runs to a notebook or a script."""

import os
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from potato_xdist.config.options import OPTIONS
from potato_xdist.config.settings import Origin, Settings, environment, resolve
from potato_xdist.model.results import LOGGED, Result
from potato_xdist.model.steps import Step
from potato_xdist.store.backends import Store, open_store
from potato_xdist.store.record import Record
from potato_xdist.store.references import find

Folder = str | os.PathLike[str]


class RecordedRun:
    """A `RecordedRun` is one run of the store.

    It has the attributes `id`, `experiment`, `suite`, `created_at`, `commit`, `labels`, `verdict` and `means`.
    Its cases stay on disk until you call `rows`.
    """

    def __init__(self, record: Record) -> None:
        self._record = record
        self.id: str = record.id
        self.experiment: str = record.experiment
        self.suite: str = record.suite
        self.created_at: datetime = datetime.fromisoformat(record.head["created_at"])
        self.commit: str | None = record.metadata.get("git_sha") or None
        self.labels: dict[str, str] = record.labels
        self.verdict: str | None = record.verdict  # None for Potato's records
        self.means: dict[str, float] = dict(record.head["aggregate_scores"])

    def __repr__(self) -> str:
        return f"<RecordedRun {self.id} of {self.experiment!r}: {self.verdict}>"

    def rows(self) -> list[dict[str, Any]]:
        """Return a flat dict for each trial, for `pandas.DataFrame` or `@cases`. All have the same fields.

        `case` is the case's id. So is `id`, with `#TRIAL` added for a repeated case, so that no two rows share it.
        Each key has a field of its name (`score:KEY` if that is taken) and one named `comment:KEY`.
        A key of predictions also has `predicted:KEY` and `expected:KEY`. What is missing is None.
        `steps` is a list with a dict for each model call that was kept.
        """
        trials = [(result, trial) for result in self._record.results() for trial in result.each_trial]
        keys = sorted({key for _, trial in trials for key in trial.scores})
        classified = sorted({key for _, trial in trials for key in trial.predictions or ()})
        return [
            _row(trial, self._record.steps_of(trial), bool(result.trials), keys, classified) for result, trial in trials
        ]


def load(reference: Folder = "latest", *, store: Folder | None = None, storage: str | None = None) -> RecordedRun:
    """Return the run with this id or path, or the newest run for "latest".

    `store` and `storage` are as in --potato-store and --potato-storage. Their variables give the defaults, but the
    ini file doesn't.
    """
    return RecordedRun(find(_open(store, storage), os.fspath(reference)))


def runs(
    experiment: str | None = None, *, store: Folder | None = None, storage: str | None = None
) -> list[RecordedRun]:
    """Return the store's runs, or those of one experiment, newest first. The other arguments are as in `load`."""
    return [RecordedRun(each) for each in _open(store, storage).records() if experiment in (None, each.experiment)]


def _open(store: Folder | None, storage: str | None) -> Store:
    given = {"store": store and os.fspath(store), "storage": storage}
    arguments = Origin(lambda option: given[option.name], lambda option: option.name, Path.cwd())
    settings = Settings.of(resolve([each for each in OPTIONS if each.name in given], [arguments, environment()]))
    return open_store(settings.store, settings.storage)


def _row(trial: Result, steps: list[Step], is_repeated: bool, keys: list[str], classified: list[str]) -> dict[str, Any]:
    row = {
        "id": f"{trial.id}#{trial.trial}" if is_repeated else trial.id,
        "case": trial.id,
        "trial": trial.trial,
        "tags": list(trial.tags),
        "variant": trial.variant,
        "group": trial.group,
        "outcome": trial.outcome,
        "error": trial.error,
        "duration": trial.duration,
        **{name: trial.logged(name) for name in LOGGED},
        "steps": msgspec.to_builtins(steps),
    }
    comments, taken = {each.key: each.comment for each in trial.feedback}, set(row)
    for key in keys:
        row[f"score:{key}" if key in taken else key] = trial.scores.get(key)
        row[f"comment:{key}"] = comments.get(key) or None
    for key in classified:
        row[f"predicted:{key}"], row[f"expected:{key}"] = (trial.predictions or {}).get(key, (None, None))
    return row
