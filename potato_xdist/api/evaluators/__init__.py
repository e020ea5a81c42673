"""Calls the evaluators that people already use. A library is imported only if one of its objects is given."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from potato_xdist.api.evaluators import answers, functions, libraries
from potato_xdist.api.evaluators.answers import Evaluation, EvaluatorError, Options
from potato_xdist.api.evaluators.functions import PreparedCall
from potato_xdist.api.evaluators.inputs import GivenRow, for_judges
from potato_xdist.api.evaluators.unusable import Unusable

__all__ = ["Evaluation", "EvaluatorError", "GivenRow", "Options", "call", "call_async", "for_judges"]
__tracebackhide__ = True


def call(evaluator: Any, logged: Mapping[str, Any], options: Options) -> Evaluation:
    with _blaming(evaluator, options.key):
        prepared = _prepare(evaluator, logged, is_async=False)
        answer = prepared.run()
        if inspect.iscoroutine(answer):
            answer.close()
            raise Unusable("is async: use `await potato_eval.aevaluate(...)`")
        answer = prepared.read(answer)
    return answers.read(answer, evaluator, options)


async def call_async(evaluator: Any, logged: Mapping[str, Any], options: Options) -> Evaluation:
    import asyncio

    with _blaming(evaluator, options.key):
        prepared = _prepare(evaluator, logged, is_async=True)
        # One that isn't async may wait on a model, and other cases share this loop.
        answer = prepared.run() if inspect.iscoroutinefunction(prepared.run) else await asyncio.to_thread(prepared.run)
        answer = prepared.read(await answer if inspect.isawaitable(answer) else answer)
    return answers.read(answer, evaluator, options)


def _prepare(evaluator: Any, logged: Mapping[str, Any], is_async: bool) -> PreparedCall:
    prepare = libraries.adapter_of(evaluator) or functions.prepare
    return prepare(evaluator, logged, is_async)


@contextmanager
def _blaming(evaluator: Any, key: str | None) -> Iterator[None]:
    try:
        yield
    except Unusable as error:
        raise EvaluatorError(f"{answers.label(evaluator, key)} {error}") from None
    except Exception as error:
        raise EvaluatorError(f"{answers.label(evaluator, key)} raised {type(error).__name__}: {error}") from error
