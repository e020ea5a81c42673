"""What one eval case came to, as shards and records store it."""

import re
from collections.abc import Container, Iterable, Mapping, Sequence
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
# From worst to best. A case with several trials has the worst of their outcomes.
OUTCOMES = ("crashed", "errored", NOT_RUN, "failed", "passed", "xfailed", "skipped")
FAULTY = frozenset({"crashed", "errored", "failed"})
LOGGED = ("inputs", "outputs", "reference_outputs")
NULL = Raw(b"null")

_NOT_LOADED = Raw(b"null")  # as a default it is left out of the JSON, while NULL is written
_TRIAL_SUFFIX = re.compile(r"\[trial\d+\]$|-trial\d+(?=\]$)")
_ERROR_TYPE = re.compile(r"[A-Za-z_]\w{0,99}(?=: |$)")
_WORD_START = re.compile(r"(?<=[a-z])(?=[A-Z])")
_MEASURE = re.compile(
    r"^usage\.|latency|duration|elapsed|toxic|hallucinat|perplexity|violation|refusal|jailbr"
    r"|(?<![a-z])(cost|price|usd|dollar|time|second|sec|ms|ttft|token|distance|loss|error|failure|bias|harm|leak|risk"
    r"|wer|mae|r?mse)s?(?![a-z])"
)


class Variant(NamedTuple):
    name: str  # as in model=large
    input_id: str  # which the other variants' cases of the same input have too


class CaseKey(NamedTuple):
    """One trial of an eval case, and the pytest item that runs it."""

    test: str
    id: str
    trial: int = 0
    tags: Sequence[str] = ()
    group: str | None = None
    variant: Variant | None = None
    parameters_digest: str | None = None  # worked out only as the case begins
    respelling: Respelling | None = None


class ComparedValues(Struct, frozen=True, gc=False):
    """The two values that a failed `assert` compared, as plain data, and the operator between them."""

    left: Any
    op: str
    right: Any


class Ending(NamedTuple):
    """How a test, or one of its subcases, ended."""

    outcome: str = "passed"
    # Of a skipped or xfailed case, this is None only where a mark excuses it.
    error: str | None = None
    is_after_loop: bool = False  # it failed only once all of its subcases were done
    place: str | None = None
    traceback: str | None = None
    reason: str | None = None  # of the mark that excuses it
    error_type: str | None = None  # the exception's class
    compared: ComparedValues | None = None
    parameters: Json | None = None  # of a test that has ended without logging inputs


class Feedback(Struct, gc=False):
    """One score, in Potato's layout."""

    key: str
    score: float
    value: None = None
    comment: str = ""
    metadata: Json = {}


class BaselineResult(Struct, gc=False):
    scores: dict[str, float]
    outputs: Raw


class Result(Struct, omit_defaults=True, gc=False):
    """docs/formats.md describes each field."""

    id: str = field(name="example_id")
    test: str
    trial: int
    tags: tuple[str, ...]
    outcome: str
    duration: float
    error: str | None
    scores: dict[str, float]
    feedback: list[Feedback] = field(name="results")
    error_type: str | None = None  # of a faulty one: the exception's class, or else the outcome
    place: str | None = None  # of the error, in the project's code, as in tests/test_x.py:12
    traceback: str | None = None
    compared: ComparedValues | None = None  # apart from `error`, which summaries may quote
    reason: str | None = None  # why a mark skipped or xfailed it; any other skip has its reason in `error`
    lower_is_better: dict[str, bool] | None = None  # for the keys that were logged with a direction
    ranges: dict[str, Range] | None = None  # for the keys whose scores are known to be bounded
    not_applicable: dict[str, str] | None = None  # the reason, by key
    ambiguous_keys: tuple[str, ...] = ()  # that have no score, as the test gave another tool several
    parent: str | None = None  # of a subcase
    is_after_loop: bool = False
    group: str | None = None
    variant: str | None = None
    input_id: str | None = None
    predictions: dict[str, Prediction] | None = None
    calls: Sequence[Call] = ()
    step_count: int = 0  # the steps themselves stay on disk until `steps_of` is asked for them
    step_digests: str = ""  # see model/step_digests.py
    has_shared_usage: bool = False  # its `usage.*` scores hold an equal share of its loop's calls
    parameters_digest: str | None = None
    parameters: Json | None = None  # only if it logged no inputs; they are for people, and nothing is judged by them
    respelling: Respelling | None = None  # of the part of its id that came from a dataset
    inputs_digest: str | None = None  # from a baseline file, in place of the inputs
    # Logged values stay JSON until a report needs them. A shard keeps them on lines of their own.
    inputs: Raw = _NOT_LOADED
    outputs: Raw = _NOT_LOADED
    reference_outputs: Raw = _NOT_LOADED
    trials: Sequence["Result"] = ()
    baseline: BaselineResult | None = None

    @classmethod
    def of(cls, case: CaseKey, ending: Ending, feedback: Iterable[Feedback] = (), duration: float = 0.0) -> "Result":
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
            scores={each.key: each.score for each in feedback},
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
        return self.trials or [self]

    @property
    def fault(self) -> str:
        """What kind of error it had, with none of the message, which may be private."""
        return self.error_type or older_error_type(self.outcome, self.error)

    def load(self, values: dict[str, Raw]) -> None:
        """Give it the fields that every result of a record has."""
        self.inputs, self.outputs = values.get("inputs", NULL), values.get("outputs", NULL)
        self.reference_outputs, self.trials = values.get("reference_outputs", NULL), []

    def logged(self, name: str) -> Any:
        return parsed(getattr(self, name))


def short_digest(data: bytes) -> str:
    """Of a case's inputs or parameters."""
    return blake2b(data, digest_size=6).hexdigest()


def parsed(value: Raw) -> Any:
    return msgspec.json.decode(value)


def worst(outcomes: Iterable[str]) -> str:
    return min(outcomes, key=OUTCOMES.index)


def function_of(test: str) -> str:
    """A node id without its parameters."""
    path, separator, name = test.partition("::")
    return path + separator + name.partition("[")[0]


def without_trial(test: str) -> str:
    return _TRIAL_SUFFIX.sub("", test)


def owner_of(case: str, cases: Container[str]) -> str | None:
    """The case itself if it is among `cases`, or else the nearest of them that it is a subcase of."""
    while case and case not in cases:
        case = case.rpartition("::")[0]
    return case or None


def older_error_type(outcome: str, error: str | None) -> str:
    """Of a stored result from before `error_type`, when only the start of its `error` held that."""
    match = _ERROR_TYPE.match(error or "")
    return match[0] if match else outcome


def is_named_like_a_measure(key: str) -> bool:
    """A hint that higher may not be better. It only ever asks the user, or keeps a report neutral."""
    return bool(_MEASURE.search(_WORD_START.sub("_", key).lower()))


def looks_like_a_score(key: str, low: float, high: float) -> bool:
    """Whether values in this range are marks from 0 to 1. A cost or a latency may lie there too."""
    return low >= 0 and (high == 0 or 0.1 <= high <= 1) and not is_named_like_a_measure(key)


def worst_first(trials: Sequence[Result], lower_is_better: Mapping[str, bool] = {}) -> list[Result]:
    """By outcome, and then by the keys of which it is known which way is better."""
    merits = [0.0] * len(trials)
    for key in sorted({key for trial in trials for key in trial.scores}):
        values = [trial.scores[key] for trial in trials if key in trial.scores]
        low, high = min(values), max(values)
        logged = (trial.lower_is_better.get(key) for trial in trials if trial.lower_is_better)
        is_lower = lower_is_better.get(key, next((each for each in logged if each is not None), None))
        if is_lower is None and not looks_like_a_score(key, low, high):
            continue
        for index, trial in enumerate(trials):
            if key in trial.scores:
                share = (trial.scores[key] - low) / max(high - low, 1.0)
                merits[index] += 1 + (1 - share if is_lower else share)
    order = sorted(range(len(trials)), key=lambda index: (OUTCOMES.index(trials[index].outcome), merits[index]))
    return [trials[index] for index in order]


def combine_trials(trials: list[Result]) -> Result:
    """One result for a repeated case. It shows its worst trial, with the scores averaged over all of them."""
    if len(trials) == 1:
        return trials[0]
    trials.sort(key=lambda trial: trial.trial)
    shown = worst_first(trials)[0]
    keys = dict.fromkeys(key for trial in trials for key in trial.scores)
    scores = {key: float(mean([trial.scores[key] for trial in trials if key in trial.scores])) for key in keys}
    comments = {each.key: each.comment for each in shown.feedback}
    return msgspec.structs.replace(
        shown,
        duration=round(sum(trial.duration for trial in trials), 6),
        scores=scores,
        feedback=[Feedback(key, score, comment=comments.get(key, "")) for key, score in scores.items()],
        trials=trials,
    )
