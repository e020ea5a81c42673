"""This package calls the evaluators that people already use, and reads the scores that they return.

`functions` prepares the call of a plain function, and `libraries` that of a library's object. A library is imported
only if one of its objects is given.
"""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from potato_xdist.api.evaluators import functions, libraries
from potato_xdist.api.evaluators.functions import GivenRow, PreparedCall, Unusable, for_judges
from potato_xdist.model.codec import Range, as_text, plain, score_and_range
from potato_xdist.secrets.in_errors import without_secrets
from potato_xdist.util.text import shorten

__all__ = ["Evaluation", "EvaluatorError", "GivenRow", "Options", "call", "call_async", "for_judges"]

__tracebackhide__ = True


class EvaluatorError(Exception):
    """`evaluate` raises this if an evaluator gives no score.

    It is no AssertionError, so the case counts as errored and not as failed.
    """


class Options(NamedTuple):
    """These are the arguments of `evaluate`, apart from the evaluator."""

    key: str | None
    optional: bool
    range: Range | None
    lower_is_better: bool | None


class EvaluatorScore(NamedTuple):
    """An `EvaluatorScore` is one checked score, ready to be logged. A `score` of None means "not applicable"."""

    key: str
    score: float | None
    comment: str | None
    range: Range | None = None
    lower_is_better: bool | None = None


class Evaluation(NamedTuple):
    """An `Evaluation` has all that one call of an evaluator gave."""

    scores: list[EvaluatorScore]
    is_list: bool  # A list of one counts too, so that a score's key never depends on how many others came with it.
    error: EvaluatorError | None  # The caller raises this after it has logged the other scores of a list.


class _ScoreFields(NamedTuple):
    """These are the fields of one answer, whatever form it came in. They aren't checked yet."""

    score: Any
    key: Any = None
    comment: Any = None
    error: Any = None
    lower_is_better: Any = None


def call(evaluator: Any, logged: Mapping[str, Any], options: Options) -> Evaluation:
    """Call an evaluator on the `logged` inputs, outputs and reference outputs."""
    with _as_evaluator_errors(evaluator, options.key):
        prepared = _prepare(evaluator, logged, is_async=False)
        answer = prepared.run()
        if inspect.iscoroutine(answer):
            answer.close()
            raise Unusable("is async: use `await potato_eval.aevaluate(...)`")
        answer = prepared.read(answer)
    return _read(answer, evaluator, options)


async def call_async(evaluator: Any, logged: Mapping[str, Any], options: Options) -> Evaluation:
    """Do what `call` does, without blocking the event loop."""
    import asyncio

    with _as_evaluator_errors(evaluator, options.key):
        prepared = _prepare(evaluator, logged, is_async=True)
        # An evaluator that isn't async may wait on a model, and other cases share this loop.
        answer = prepared.run() if inspect.iscoroutinefunction(prepared.run) else await asyncio.to_thread(prepared.run)
        answer = prepared.read(await answer if inspect.isawaitable(answer) else answer)
    return _read(answer, evaluator, options)


def _prepare(evaluator: Any, logged: Mapping[str, Any], is_async: bool) -> PreparedCall:
    prepare = libraries.adapter_of(evaluator) or functions.prepare
    return prepare(evaluator, logged, is_async)


@contextmanager
def _as_evaluator_errors(evaluator: Any, key: str | None) -> Iterator[None]:
    """Turn any error into an `EvaluatorError`, so that a judge's own assertion doesn't count as the agent's failure."""
    try:
        yield
    except Unusable as error:
        raise EvaluatorError(f"{_described(evaluator, key)} {error}") from None
    except Exception as error:
        raise EvaluatorError(f"{_described(evaluator, key)} raised {type(error).__name__}: {error}") from error


def _described(evaluator: Any, key: str | None) -> str:
    return f"the evaluator {_name_of(evaluator)}" + (f" (for {key!r})" if key else "")


def _name_of(evaluator: Any) -> str:
    if libraries.adapter_of(evaluator):
        return libraries.name_of(evaluator)
    function = getattr(evaluator, "func", evaluator)  # It may be a functools.partial.
    name = getattr(function, "__name__", type(function).__name__)
    if inspect.ismethod(function) and name in ("eval", "evaluate"):
        return type(function.__self__).__name__
    return str(name)


def _read(answer: Any, evaluator: Any, options: Options) -> Evaluation:
    """Return the scores in an evaluator's answer, with an error if any of them is missing or is no fit number."""
    is_list = _is_a_list_of_answers(answer)
    scores = []
    problems = []
    for position, one_answer in enumerate(answer if is_list else [answer]):
        fields = _fields(one_answer)
        key = _key_of(fields, evaluator, options.key, position if is_list else None)
        comment = None if fields.comment is None else as_text(plain(fields.comment))
        if fields.error or (fields.score is None and not options.optional):
            why = shorten(without_secrets(str(fields.error or comment or repr(answer))), 500)
            problems.append(why if fields.error else f"{why}. If {key!r} may not apply, pass optional=True.")
        elif key == "<lambda>":
            raise EvaluatorError("a lambda has no name to log its score under: pass key=")
        elif fields.score is None:
            scores.append(EvaluatorScore(str(key), None, comment))
        else:
            try:
                score, bounds = score_and_range(str(key), fields.score, options.range)
            except (TypeError, ValueError) as error:
                problems.append(str(error))
            else:
                is_lower = fields.lower_is_better if options.lower_is_better is None else options.lower_is_better
                scores.append(EvaluatorScore(str(key), score, comment, bounds, is_lower))
    if not problems:
        return Evaluation(scores, is_list, None)
    failure = EvaluatorError(f"{_described(evaluator, options.key)} returned no score: {problems[0]}")
    return Evaluation(scores, is_list, failure)


def _key_of(fields: _ScoreFields, evaluator: Any, given: str | None, position: int | None) -> Any:
    """Return the key to log an answer under. `position` is its place in a list, if it came in one.

    The `given` key wins over the answer's own, which wins over the evaluator's name. The answers of a list need
    different keys. So with key="style", an answer named "tone" gets "style:tone", and a first one without a name
    gets "style:0".
    """
    key = given or fields.key or _name_of(evaluator)
    if position is not None and (given or not fields.key):
        return f"{key}:{fields.key or position}"
    return key


def _is_a_list_of_answers(answer: Any) -> bool:
    """Tell whether there are several answers. A named tuple with a score is one, and so is (0.8, "why")."""
    if not isinstance(answer, list | tuple) or not answer:
        return False
    return not hasattr(answer, "score") and not _is_a_score_and_reason(answer)


def _is_a_score_and_reason(answer: Any) -> bool:
    is_a_pair = isinstance(answer, tuple) and len(answer) == 2 and not hasattr(answer, "score")
    return is_a_pair and isinstance(answer[1], str | None) and not isinstance(answer[0], str)


def _fields(answer: Any) -> _ScoreFields:
    """Take one answer apart. It is a bare score, a score and a reason, a mapping, or an object with such fields."""
    if _is_a_score_and_reason(answer):
        return _fields(answer[0])._replace(comment=answer[1])
    if not isinstance(answer, Mapping) and not hasattr(answer, "score"):
        if hasattr(answer, "value") and hasattr(answer, "reason"):  # ragas and pydantic-evals
            return _ScoreFields(answer.value, comment=answer.reason)
        if isinstance(answer, list | tuple) and not answer:
            return _ScoreFields(None, error="an empty list")
        return _ScoreFields(answer)
    get: Any = answer.get if isinstance(answer, Mapping) else partial(_attribute, answer)
    metadata = get("metadata") if isinstance(get("metadata"), Mapping) else {}
    comment = get("comment") or get("reasoning") or get("reason") or metadata.get("rationale")
    error = get("error")
    if not error and isinstance(answer, Mapping) and "score" not in answer:
        # Without this, optional=True would excuse a misspelt "score" in every case.
        error = f"{answer!r} has no 'score'"
    return _ScoreFields(get("score"), get("key") or get("name"), comment, error, get("lower_is_better"))


def _attribute(answer: Any, name: str) -> Any:
    return getattr(answer, name, None)
