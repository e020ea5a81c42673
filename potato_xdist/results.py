"""What a run's cases came to: each as a JSON result, and all together as a compact table."""

from array import array
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from potato_xdist.exact import mean

Json = dict[str, Any]

# From worst to best. A case with several trials has the worst of their outcomes.
OUTCOMES = ("crashed", "errored", "not run", "failed", "passed", "xfailed", "skipped")
FAULTY = frozenset({"crashed", "errored", "failed"})
LOGGED = ("inputs", "outputs", "reference_outputs")

_SHARED_OUTCOMES = {outcome: outcome for outcome in OUTCOMES}


class Identity(NamedTuple):
    """One trial of an eval case, and the pytest item that runs it."""

    test: str
    id: str
    trial: int = 0
    tags: Sequence[str] = ()


def worst(outcomes: Iterable[str]) -> str:
    return min(outcomes, key=OUTCOMES.index)


def function_of(test: str) -> str:
    """A node id without its parameters."""
    path, separator, name = test.partition("::")
    return path + separator + name.partition("[")[0]


def feedback(key: str, score: float, comment: str | None = None) -> Json:
    return {"key": key, "score": score, "value": None, "comment": comment or "", "metadata": {}}


def result(
    case: Identity, outcome: str, logged: Collection[Json] = (), duration: float = 0.0, error: str | None = None
) -> Json:
    return {
        "example_id": case.id,
        "test": case.test,
        "trial": case.trial,
        "tags": case.tags,
        "outcome": outcome,
        "duration": round(duration, 6),
        "error": error,
        "scores": {each["key"]: each["score"] for each in logged},
        "results": list(logged),
    }


def combine_trials(trials: list[Json]) -> Json:
    """One result for a repeated case. It shows its worst trial, with the scores averaged over all of them."""
    trials.sort(key=lambda trial: trial["trial"])
    shown = min(trials, key=lambda trial: OUTCOMES.index(trial["outcome"]))
    keys = dict.fromkeys(key for trial in trials for key in trial["scores"])
    scores = {key: float(mean([trial["scores"][key] for trial in trials if key in trial["scores"]])) for key in keys}
    comments = {each["key"]: each["comment"] for each in shown["results"]}
    return {
        **shown,
        "duration": round(sum(trial["duration"] for trial in trials), 6),
        "scores": scores,
        "results": [feedback(key, score, comments.get(key)) for key, score in scores.items()],
        "trials": trials,
    }


class Column(NamedTuple):
    """The scores of one key, and the table row of each."""

    rows: "array[int]"
    values: "array[float]"

    @classmethod
    def empty(cls) -> "Column":
        return cls(array("q"), array("d"))


class Table:
    """A row for each trial of each case, without the logged values. In columns, so that a million rows stay small."""

    def __init__(self) -> None:
        self.ids: list[str] = []
        self.tests: list[str] = []
        self.trials: list[int] = []
        self.outcomes: list[str] = []
        self.tags: list[tuple[str, ...]] = []
        self.scores: dict[str, Column] = {}
        self.broken: list[int] = []  # rows that can owe a score
        self._shared_tags: dict[tuple[str, ...], tuple[str, ...]] = {}

    def add(self, result: Json) -> None:
        row = len(self.ids)
        case, test, outcome = result["example_id"], result["test"], _SHARED_OUTCOMES[result["outcome"]]
        tags = tuple(result["tags"])
        self.ids.append(case)
        self.tests.append(case if test == case else test)
        self.trials.append(result["trial"])
        self.outcomes.append(outcome)
        self.tags.append(tags and self._shared_tags.setdefault(tags, tags))
        # An xfailed case has an error only where the mark swallowed one that it didn't name.
        if outcome in FAULTY or (outcome == "xfailed" and result["error"]):
            self.broken.append(row)
        for key, score in result["scores"].items():
            rows, values = self.scores.get(key) or self.scores.setdefault(key, Column.empty())
            rows.append(row)
            values.append(score)

    def keep(self, kept: Sequence[int]) -> None:
        """Drop all rows but these, which are in rising order."""
        moved = array("q", [-1]) * len(self.ids)
        for new, old in enumerate(kept):
            moved[old] = new
        lists: tuple[list[Any], ...] = (self.ids, self.tests, self.trials, self.outcomes, self.tags)
        for each in lists:
            each[:] = map(each.__getitem__, kept)
        self.broken = [moved[row] for row in self.broken if moved[row] >= 0]
        old_scores, self.scores = self.scores, {}
        for key, column in old_scores.items():
            for row, value in zip(*column, strict=True):
                if moved[row] >= 0:
                    rows, values = self.scores.get(key) or self.scores.setdefault(key, Column.empty())
                    rows.append(moved[row])
                    values.append(value)


@dataclass
class Findings:
    """What is known of a run beyond its eval cases."""

    gaps: list[str] = field(default_factory=list)  # why it is incomplete
    collection_errors: list[str] = field(default_factory=list)  # which leave it incomplete too
    faults: list[str] = field(default_factory=list)  # failures that no pass rate excuses
    notes: list[str] = field(default_factory=list)
    skipped_modules: list[str] = field(default_factory=list)  # node ids of the collectors that skipped themselves
    retries: int = 0
    repeat: int | None = None  # --potato-repeat, which the node ids depend on
    rootdir: str = "."  # which node ids start from, as seen from where pytest was started


class Source(Protocol):
    """A run to judge: fresh from its shards, or from its record."""

    @property
    def table(self) -> Table: ...

    @property
    def findings(self) -> Findings: ...

    @property
    def input_digests(self) -> dict[str, str]:
        """By case id, for the cases that logged inputs."""

    def results(self, only: Collection[str] | None = None) -> Iterator[Json]:
        """A result for each case, or for these ids alone, sorted by id."""
