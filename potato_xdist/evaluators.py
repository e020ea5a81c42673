"""Calls the evaluators that people already use, and reads their answers. None of their libraries is imported."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from potato_xdist.codec import as_score, as_text, plain
from potato_xdist.redaction import without_secrets
from potato_xdist.text import shorten

__tracebackhide__ = True

# The parameter names in use, and the logged value that each asks for.
_PARAMETERS = {
    **{name: name for name in ("inputs", "outputs", "reference_outputs")},
    **{"input": "inputs", "output": "outputs", "expected": "reference_outputs", "reference": "reference_outputs"},
}


class EvaluatorError(Exception):
    """An evaluator gave no score. Never an AssertionError, so that the case is errored and not failed."""


class Judgement(NamedTuple):
    key: str
    score: float
    comment: object


class Answer(NamedTuple):
    judgements: list[Judgement]
    is_list: bool  # even a list of one, so that a score's key never depends on how many others came with it


def name_of(evaluator: Any) -> str:
    named = getattr(evaluator, "func", evaluator)  # functools.partial
    name = getattr(named, "__name__", type(named).__name__)
    return type(named.__self__).__name__ if inspect.ismethod(named) and name in ("eval", "evaluate") else str(name)


def call(evaluator: Any, logged: Mapping[str, Any], key: str | None) -> Answer:
    function = _entry_point(evaluator, key)
    arguments = _arguments(function, logged, _label(evaluator, key))
    with _blaming(evaluator, key):
        answer = function(*arguments.args, **arguments.kwargs)
    if inspect.iscoroutine(answer):
        answer.close()
        raise EvaluatorError(f"{_label(evaluator, key)} is async: use `await potato_eval.aevaluate(...)`")
    return _judgements(answer, evaluator, key)


async def call_async(evaluator: Any, logged: Mapping[str, Any], key: str | None) -> Answer:
    import asyncio

    function = getattr(evaluator, "eval_async", None) or _entry_point(evaluator, key)
    arguments = _arguments(function, logged, _label(evaluator, key))
    with _blaming(evaluator, key):
        if inspect.iscoroutinefunction(function):
            answer = function(*arguments.args, **arguments.kwargs)
        else:  # it may wait on a model, and other cases share this loop
            answer = await asyncio.to_thread(function, *arguments.args, **arguments.kwargs)
        if inspect.isawaitable(answer):
            answer = await answer
    return _judgements(answer, evaluator, key)


def _label(evaluator: Any, key: str | None) -> str:
    return f"the evaluator {name_of(evaluator)}" + (f" (for {key!r})" if key else "")


def _entry_point(evaluator: Any, key: str | None) -> Callable[..., Any]:
    if inspect.isclass(evaluator) or not callable(function := getattr(evaluator, "evaluate", evaluator)):
        raise EvaluatorError(f"{_label(evaluator, key)} can't be called: pass a function, or an instance of its class")
    return function  # type: ignore[no-any-return]


@contextmanager
def _blaming(evaluator: Any, key: str | None) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise EvaluatorError(f"{_label(evaluator, key)} raised {type(error).__name__}: {error}") from error


def _arguments(function: Callable[..., Any], logged: Mapping[str, Any], label: str) -> inspect.BoundArguments:
    signature = inspect.signature(function)
    values: Any = {}
    for name, parameter in signature.parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        wanted = _PARAMETERS.get(name)
        if wanted and wanted in logged:
            values[name] = logged[wanted]
        # Many evaluators default to None, and would score the outputs that nobody logged as 0.
        elif wanted and (parameter.default is parameter.empty or wanted == "outputs"):
            raise EvaluatorError(f"{label} needs {name}: call potato_eval.log_{wanted}(...) first")
        elif parameter.default is parameter.empty:
            raise EvaluatorError(f"{label} takes {name!r}: name its parameters from {', '.join(_PARAMETERS)}")
    # openevals forwards its **kwargs and chokes on an `inputs` among them, while autoevals takes `input` only so.
    extra = {"input": logged["inputs"]} if "output" in values and "inputs" in logged and "input" not in values else {}
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            values[name] = extra if values else dict(logged)
    return inspect.BoundArguments(signature, values)


def _judgements(answer: Any, evaluator: Any, key: str | None) -> Answer:
    is_list = isinstance(answer, list | tuple) and not hasattr(answer, "score")  # a named tuple is one answer
    judgements = []
    for position, each in enumerate((answer or [None]) if is_list else [answer]):
        get: Any = each.get if isinstance(each, Mapping) else lambda name, each=each: getattr(each, name, None)
        is_structured = isinstance(each, Mapping) or hasattr(each, "score")
        score = get("score") if is_structured else each
        own_key = (is_structured and (get("key") or get("name"))) or None
        metadata = get("metadata") if isinstance(get("metadata"), Mapping) else {}
        comment = get("comment") or get("reasoning") or metadata.get("rationale")
        if score is None or get("error"):
            why = without_secrets(str(get("error") or comment or repr(answer)))
            raise EvaluatorError(f"{_label(evaluator, key)} returned no score: {shorten(why, 500)}")
        name = key or own_key or name_of(evaluator)
        if name == "<lambda>":
            raise EvaluatorError("a lambda has no name to log its score under: pass key=")
        if is_list and (key or not own_key):
            name = f"{name}:{own_key or position}"
        if comment is not None:  # a judge that catches an error often quotes it here
            comment = without_secrets(as_text(plain(comment)))
        try:
            judgements.append(Judgement(str(name), as_score(str(name), score), comment))
        except (TypeError, ValueError) as error:
            raise EvaluatorError(f"{_label(evaluator, key)} returned no score: {error}") from None
    return Answer(judgements, is_list)
