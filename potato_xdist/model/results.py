"""This module has the result of an eval case, as shards and records store it, and the ids that name a case."""

import re
from collections.abc import Container, Iterable, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct, field

from potato_xdist.model.codec import Prediction, Range
from potato_xdist.model.usage import Call
from potato_xdist.util.exact import mean
from potato_xdist.util.text import Respelling

Json = dict[str, Any]

NOT_RUN = "not run"  # the outcome of a test that was selected, and has no result
# These go from worst to best. A case with several trials has the worst of their outcomes.
OUTCOMES = ("crashed", "errored", NOT_RUN, "failed", "passed", "xfailed", "skipped")
FAULTY = frozenset({"crashed", "errored", "failed"})  # the outcomes that pytest counts as a failure or an error
LOGGED = ("inputs", "outputs", "reference_outputs")  # the values that a case can log
NULL = Raw(b"null")

_NOT_LOADED = Raw(b"null")  # As a default it is left out of the JSON, while `NULL` is written.
_TRIAL_SUFFIX = re.compile(r"\[trial\d+\]$|-trial\d+(?=\]$)")
_ERROR_TYPE = re.compile(r"[A-Za-z_]\w{0,99}(?=: |$)")
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])")
_NAME_OF_A_MEASURE = re.compile(
    r"^usage\.|latency|duration|elapsed|toxic|hallucinat|perplexity|violation|refusal|jailbr"
    r"|(?<![a-z])(cost|price|usd|dollar|time|second|sec|ms|ttft|token|distance|loss|error|failure|bias|harm|leak|risk"
    r"|wer|mae|r?mse)s?(?![a-z])"
)


class Variant(NamedTuple):
    """A `Variant` says which value of the --potato-by parameter a case has."""

    name: str  # as in model=large
    input_id: str  # The other variants' cases of the same input have this id too.


class CaseKey(NamedTuple):
    """A `CaseKey` names one trial of an eval case, and the pytest item that runs it."""

    test: str  # the pytest item's node id
    id: str  # the case's id, which all of its trials have
    trial: int = 0
    tags: Sequence[str] = ()
    group: str | None = None
    variant: Variant | None = None
    parameters_digest: str | None = None  # This is worked out only as the case begins.
    respelling: Respelling | None = None


class ComparedValues(Struct, frozen=True, gc=False):
    """A `ComparedValues` holds the two values that a failed `assert` compared, as plain data, and its operator."""

    left: Any
    op: str
    right: Any


class Ending(NamedTuple):
    """An `Ending` says how a test, or one of its subcases, ended."""

    outcome: str = "passed"
    # Of a skipped or xfailed case, this is None only where a mark excuses it.
    error: str | None = None
    is_after_loop: bool = False  # It failed only once all of its subcases were done.
    place: str | None = None  # of the error, in the project's code
    traceback: str | None = None
    reason: str | None = None  # of the mark that excuses it
    error_type: str | None = None  # the exception's class
    compared: ComparedValues | None = None
    parameters: Json | None = None  # of a test that has ended without logging inputs


class Feedback(Struct, gc=False):
    """A `Feedback` is one score with its comment, in Potato's layout."""

    key: str
    score: float
    value: None = None
    comment: str = ""
    metadata: Json = {}


class BaselineResult(Struct, gc=False):
    """A `BaselineResult` holds the scores and the outputs that a case had in the baseline."""

    scores: dict[str, float]
    outputs: Raw


class Result(Struct, omit_defaults=True, gc=False):
    """A `Result` is all that is kept of one trial, or of a case with its trials. docs/formats.md has each field."""

    id: str = field(name="example_id")
    test: str
    trial: int
    tags: tuple[str, ...]
    outcome: str
    duration: float
    error: str | None
    scores: dict[str, float]
    feedback: list[Feedback] = field(name="results")
    error_type: str | None = None  # of a faulty result: the exception's class, or else the outcome
    place: str | None = None  # of the error, in the project's code, as in tests/test_x.py:12
    traceback: str | None = None
    compared: ComparedValues | None = None  # This is kept apart from `error`, which summaries may quote.
    reason: str | None = None  # This says why a mark skipped or xfailed it. Any other skip has its reason in `error`.
    lower_is_better: dict[str, bool] | None = None  # for the keys that were logged with a direction
    ranges: dict[str, Range] | None = None  # for the keys whose scores are known to be bounded
    not_applicable: dict[str, str] | None = None  # the reason, by key
    ambiguous_keys: tuple[str, ...] = ()  # These have no score, as the test gave another tool several.
    parent: str | None = None  # of a subcase: the id of the case that opened it
    is_after_loop: bool = False
    group: str | None = None
    variant: str | None = None
    input_id: str | None = None
    predictions: dict[str, Prediction] | None = None
    calls: Sequence[Call] = ()
    step_count: int = 0  # The steps themselves stay on disk until `steps_of` is asked for them.
    step_digests: str = ""  # see model/step_digests.py
    has_shared_usage: bool = False  # Its `usage.*` scores hold an equal share of its loop's calls.
    parameters_digest: str | None = None
    parameters: Json | None = None  # These are kept only if it logged no inputs. Nothing is judged by them.
    respelling: Respelling | None = None  # of the part of its id that came from a dataset
    inputs_digest: str | None = None  # from a baseline file, in place of the inputs
    # Logged values stay JSON until a report needs them. A shard keeps them on lines of their own.
    inputs: Raw = _NOT_LOADED
    outputs: Raw = _NOT_LOADED
    reference_outputs: Raw = _NOT_LOADED
    trials: Sequence["Result"] = ()  # of a repeated case; see `combine_trials`
    baseline: BaselineResult | None = None

    @classmethod
    def of(cls, case: CaseKey, ending: Ending, feedback: Iterable[Feedback] = (), duration: float = 0.0) -> "Result":
        """Return the result of a trial that has ended, without its logged values. `duration` is in seconds."""
        feedback = list(feedback)
        return cls(
            id=case.id,
            test=case.test,
            trial=case.trial,
            tags=tuple(case.tags),
            outcome=ending.outcome,
            duration=round(duration, 6),
            error=ending.error,
            error_type=(ending.error_type or ending.outcome) if ending.outcome in FAULTY else None,
            place=ending.place,
            traceback=ending.traceback,
            compared=ending.compared,
            reason=ending.reason,
            scores={entry.key: entry.score for entry in feedback},
            feedback=feedback,
            is_after_loop=ending.is_after_loop,
            group=case.group,
            variant=case.variant.name if case.variant else None,
            input_id=case.variant.input_id if case.variant else None,
            parameters_digest=case.parameters_digest,
            parameters=ending.parameters,
            respelling=case.respelling,
        )

    @property
    def each_trial(self) -> Sequence["Result"]:
        """Return the results of its trials. A case that was not repeated is its own only trial."""
        return self.trials or [self]

    @property
    def fault(self) -> str:
        """Return the kind of error that it had, with none of the message, which may be private."""
        return self.error_type or older_error_type(self.outcome, self.error)

    def load(self, values: dict[str, Raw]) -> None:
        """Set the logged values, and `trials`, so that it has the fields that every result of a record has."""
        self.inputs = values.get("inputs", NULL)
        self.outputs = values.get("outputs", NULL)
        self.reference_outputs = values.get("reference_outputs", NULL)
        self.trials = []

    def logged(self, name: str) -> Any:
        """Return the logged value of this name, which is one of `LOGGED`."""
        return parsed(getattr(self, name))


def short_digest(data: bytes) -> str:
    """Return the digest of a case's inputs or parameters. Baseline files hold these, so they must never change."""
    return blake2b(data, digest_size=6).hexdigest()


def parsed(value: Raw) -> Any:
    """Return a logged value that was kept as JSON."""
    return msgspec.json.decode(value)


def worst_outcome(outcomes: Iterable[str]) -> str:
    """Return the worst of these outcomes."""
    return min(outcomes, key=OUTCOMES.index)


def function_of(test: str) -> str:
    """Return a node id without its parameters: "test_qa.py::test_answer[peru]" gives "test_qa.py::test_answer"."""
    path, separator, name = test.partition("::")
    return path + separator + name.partition("[")[0]


def without_trial(test: str) -> str:
    """Return a node id without its trial's number: "test_answer[peru-trial2]" gives "test_answer[peru]"."""
    return _TRIAL_SUFFIX.sub("", test)


def owner_of(case: str, cases: Container[str]) -> str | None:
    """Return the case itself if it is among `cases`, or else the nearest of them that it is a subcase of, or None."""
    # The owner of "test_qa.py::test_all::peru" is "test_qa.py::test_all", if only that is among `cases`.
    while case and case not in cases:
        case = case.rpartition("::")[0]
    return case or None


def older_error_type(outcome: str, error: str | None) -> str:
    """Return the `error_type` of a result in an old format, where only the start of its `error` held that."""
    match = _ERROR_TYPE.match(error or "")
    return match[0] if match else outcome


def is_named_like_a_measure(key: str) -> bool:
    """Tell whether a key's name, such as "latency" or "errorRate", hints that higher may not be better.

    The hint never sets a direction. It only makes us ask the user, or keeps a report neutral.
    """
    return bool(_NAME_OF_A_MEASURE.search(_WORD_START.sub("_", key).lower()))


def looks_like_a_score(key: str, low: float, high: float) -> bool:
    """Tell whether values from `low` to `high` are marks from 0 to 1. A cost or a latency may lie there too."""
    return low >= 0 and (high == 0 or 0.1 <= high <= 1) and not is_named_like_a_measure(key)


def combine_trials(trials: list[Result]) -> Result:
    """Return one result for a repeated case. It is its worst trial, with the mean scores and the total duration."""
    if len(trials) == 1:
        return trials[0]
    trials.sort(key=lambda trial: trial.trial)
    shown = _worst_trial(trials)
    keys = dict.fromkeys(key for trial in trials for key in trial.scores)
    scores = {key: float(mean([trial.scores[key] for trial in trials if key in trial.scores])) for key in keys}
    comments = {entry.key: entry.comment for entry in shown.feedback}
    return msgspec.structs.replace(
        shown,
        duration=round(sum(trial.duration for trial in trials), 6),
        scores=scores,
        feedback=[Feedback(key, score, comment=comments.get(key, "")) for key, score in scores.items()],
        trials=trials,
    )


def _worst_trial(trials: Sequence[Result]) -> Result:
    """Return the trial with the worst outcome, and among those the first with the least merit."""
    # For each key whose direction is known, a trial gains a merit from 1 (the worst score) to at most 2 (the best),
    # and none if it has no score. Of three trials that passed, with `correct` at 1, 0 and missing, the merits are 2, 1
    # and 0. So the third is the worst.
    merits = [0.0] * len(trials)
    for key in sorted({key for trial in trials for key in trial.scores}):
        scores = [trial.scores[key] for trial in trials if key in trial.scores]
        low, high = min(scores), max(scores)
        logged = (trial.lower_is_better.get(key) for trial in trials if trial.lower_is_better)
        lower_is_better = next((direction for direction in logged if direction is not None), None)
        if lower_is_better is None and not looks_like_a_score(key, low, high):
            continue
        for index, trial in enumerate(trials):
            if key in trial.scores:
                share = (trial.scores[key] - low) / max(high - low, 1.0)
                merits[index] += 1 + (1 - share if lower_is_better else share)
    return trials[min(range(len(trials)), key=lambda index: (OUTCOMES.index(trials[index].outcome), merits[index]))]
