"""Reads what an evaluator returned: its scores, their keys and their comments.

Calls the evaluators that people already use. A library is imported only if one of its objects is given.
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

__tracebackhide__ = True


class EvaluatorError(Exception):
    """`evaluate` raises this if an evaluator gives no score.

    It is no AssertionError, so the case counts as errored and not as failed.
    """


class Options(NamedTuple):
    """The arguments of `evaluate`."""

    key: str | None
    optional: bool
    range: Range | None
    lower_is_better: bool | None


class EvaluatorScore(NamedTuple):
    key: str
    score: float | None  # None where the key doesn't apply
    comment: str | None
    range: Range | None = None
    lower_is_better: bool | None = None


class Evaluation(NamedTuple):
    """All that one call of an evaluator gave."""

    judgements: list[EvaluatorScore]
    is_list: bool  # even a list of one, so that a score's key never depends on how many others came with it
    error: EvaluatorError | None  # to raise once the other scores of a list are logged


def name_of(evaluator: Any) -> str:
    if libraries.adapter_of(evaluator):
        return libraries.name_of(evaluator)
    named = getattr(evaluator, "func", evaluator)  # functools.partial
    name = getattr(named, "__name__", type(named).__name__)
    return type(named.__self__).__name__ if inspect.ismethod(named) and name in ("eval", "evaluate") else str(name)


def label(evaluator: Any, key: str | None) -> str:
    return f"the evaluator {name_of(evaluator)}" + (f" (for {key!r})" if key else "")


def read(answer: Any, evaluator: Any, options: Options) -> Evaluation:
    """The judgements in an evaluator's answer, and an error if any of its scores is missing or unfit."""
    key = options.key
    # A named tuple is one answer.
    is_list = isinstance(answer, list | tuple) and bool(answer) and not hasattr(answer, "score")
    is_list = is_list and not _is_a_score_and_reason(answer)
    judgements, problems = [], []
    for position, each in enumerate(answer if is_list else [answer]):
        fields = _fields(each)
        name = key or fields.key or name_of(evaluator)
        if is_list and (key or not fields.key):
            name = f"{name}:{fields.key or position}"
        comment = None if fields.comment is None else as_text(plain(fields.comment))
        if fields.error or (fields.score is None and not options.optional):
            why = shorten(without_secrets(str(fields.error or comment or repr(answer))), 500)
            problems.append(why if fields.error else f"{why}. If {name!r} may not apply, pass optional=True.")
        elif name == "<lambda>":
            raise EvaluatorError("a lambda has no name to log its score under: pass key=")
        elif fields.score is None:
            judgements.append(EvaluatorScore(str(name), None, comment))
        else:
            try:
                score, bounds = score_and_range(str(name), fields.score, options.range)
                is_lower = fields.lower_is_better if options.lower_is_better is None else options.lower_is_better
                judgements.append(EvaluatorScore(str(name), score, comment, bounds, is_lower))
            except (TypeError, ValueError) as error:
                problems.append(str(error))
    failure = EvaluatorError(f"{label(evaluator, key)} returned no score: {problems[0]}") if problems else None
    return Evaluation(judgements, is_list, failure)


class _ScoreFields(NamedTuple):
    score: Any
    key: Any = None
    comment: Any = None
    error: Any = None
    lower_is_better: Any = None


def _is_a_score_and_reason(answer: Any) -> bool:
    is_a_pair = isinstance(answer, tuple) and len(answer) == 2 and not hasattr(answer, "score")
    return is_a_pair and isinstance(answer[1], str | None) and not isinstance(answer[0], str)


def _fields(answer: Any) -> _ScoreFields:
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
        error = f"{answer!r} has no 'score'"  # or optional=True would excuse a misspelt "score" in every case
    return _ScoreFields(get("score"), get("key") or get("name"), comment, error, get("lower_is_better"))


def _attribute(answer: Any, name: str) -> Any:
    return getattr(answer, name, None)


__all__ = ["Evaluation", "EvaluatorError", "GivenRow", "Options", "call", "call_async", "for_judges"]


def call(evaluator: Any, logged: Mapping[str, Any], options: Options) -> Evaluation:
    with _blaming(evaluator, options.key):
        prepared = _prepare(evaluator, logged, is_async=False)
        answer = prepared.run()
        if inspect.iscoroutine(answer):
            answer.close()
            raise Unusable("is async: use `await potato_eval.aevaluate(...)`")
        answer = prepared.read(answer)
    return read(answer, evaluator, options)


async def call_async(evaluator: Any, logged: Mapping[str, Any], options: Options) -> Evaluation:
    import asyncio

    with _blaming(evaluator, options.key):
        prepared = _prepare(evaluator, logged, is_async=True)
        # One that isn't async may wait on a model, and other cases share this loop.
        answer = prepared.run() if inspect.iscoroutinefunction(prepared.run) else await asyncio.to_thread(prepared.run)
        answer = prepared.read(await answer if inspect.isawaitable(answer) else answer)
    return read(answer, evaluator, options)


def _prepare(evaluator: Any, logged: Mapping[str, Any], is_async: bool) -> PreparedCall:
    prepare = libraries.adapter_of(evaluator) or functions.prepare
    return prepare(evaluator, logged, is_async)


@contextmanager
def _blaming(evaluator: Any, key: str | None) -> Iterator[None]:
    try:
        yield
    except Unusable as error:
        raise EvaluatorError(f"{label(evaluator, key)} {error}") from None
    except Exception as error:
        raise EvaluatorError(f"{label(evaluator, key)} raised {type(error).__name__}: {error}") from error
