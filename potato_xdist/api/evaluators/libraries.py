"""This module calls the evaluators of deepeval, ragas and pydantic-evals, which each have a type for a case."""

import copy
import inspect
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from potato_xdist.api.evaluators.functions import (
    PreparedCall,
    Unusable,
    WholeRow,
    not_logged,
    refuse_a_whole_row,
    relies_on,
)
from potato_xdist.model.codec import as_text, plain

Logged = Mapping[str, Any]
Adapter = Callable[[Any, Logged, bool], PreparedCall]

_DEEPEVAL_TEXTS = {"input": "inputs", "actual_output": "outputs", "expected_output": "reference_outputs"}
_DEEPEVAL_LISTS = ("retrieval_context", "context", "tools_called", "expected_tools")
_RAGAS_TEXTS = {"user_input": "inputs", "response": "outputs", "reference": "reference_outputs"}
_RAGAS_LISTS = ("retrieved_contexts", "reference_contexts", "retrieved_context_ids", "reference_context_ids")


def adapter_of(evaluator: Any) -> Adapter | None:
    """Return the function that prepares a call of this evaluator, or None if it is from none of these libraries."""
    if _is_from("deepeval", evaluator) and hasattr(evaluator, "measure"):
        return _deepeval
    if _is_from("ragas", evaluator) and (hasattr(evaluator, "single_turn_ascore") or hasattr(evaluator, "ascore")):
        return _ragas
    if _is_from("pydantic_evals", evaluator) and hasattr(evaluator, "evaluate_sync"):
        return _pydantic_evals
    return None


def name_of(evaluator: Any) -> str:
    """Return the key for a library's evaluator.

    It is not deepeval's `__name__`, because a threshold would read the brackets of "Correctness [GEval]" as a tag.
    """
    if hasattr(evaluator, "get_default_evaluation_name"):  # pydantic-evals
        name = evaluator.get_default_evaluation_name()
    else:
        name = getattr(evaluator, "name", None)
    return name if name and isinstance(name, str) else type(evaluator).__name__


def _is_from(package: str, value: Any) -> bool:
    return any(kind.__module__.partition(".")[0] == package for kind in type(value).__mro__)


def _fields(logged: Logged, texts: Mapping[str, str], others: Collection[str]) -> dict[str, Any]:
    """Return the fields of a library's test case, from the logged values.

    `texts` maps the library's three main fields to the logged values that fill them. Each of the `others` is the entry
    of that name in a logged mapping. For deepeval, the inputs {"question": "Why?", "context": "A text"} give
    input="Why?" and context=["A text"].
    """
    fields = {}
    for field, source in texts.items():
        value = logged.get(source)
        if isinstance(value, Mapping):
            found = {name: value[name] for name in others if name in value and name not in texts}
            for name, each in found.items():  # A table's cell holds one text where a list of them is wanted.
                fields[name] = [each] if isinstance(each, str) and name in _DEEPEVAL_LISTS + _RAGAS_LISTS else each
            if isinstance(value, WholeRow) and field not in value:
                fields[field] = value  # The caller refuses it, if its metric takes this field.
                continue
            rest = {name: each for name, each in value.items() if name not in found}
            if field in value:
                value = value[field]
            elif len(rest) == 1 and all(isinstance(each, str) for each in rest.values()):  # such as {"question": "..."}
                [value] = rest.values()
            else:
                value = rest or None
        if value is not None:
            fields[field] = as_text(plain(value))
    return fields


def _require(names: Collection[str], fields: Logged, texts: Mapping[str, str]) -> None:
    """Raise `Unusable`, with the way to log it, for the first of these fields that is missing."""
    for name in sorted(set(names) - set(fields)):
        if name in texts:
            raise not_logged(name, texts[name])
        raise Unusable(f"needs {name}: log the inputs or the outputs as a dict with the key {name!r}")


def _own_code_needs_a_reference(method: Any, package: str) -> bool:
    """Tell whether a user's subclass relies on the reference. The library's own evaluators check for themselves."""
    return method.__module__.partition(".")[0] != package and relies_on(method, "expected_output")


def _deepeval(shared: Any, logged: Logged, is_async: bool) -> PreparedCall:
    from deepeval.test_case import LLMTestCase

    metric = _own_copy(shared)
    metric.async_mode = is_async
    # The base class has an a_measure that only raises.
    is_async = is_async and not getattr(metric.a_measure, "__isabstractmethod__", False)
    measure = metric.a_measure if is_async else metric.measure
    case = logged.get("outputs")
    if not _is_from("deepeval", case):  # The outputs may be a whole test case, such as a conversation.
        declared = getattr(metric, "evaluation_params", None) or getattr(metric, "_required_params", None)
        needed = ["input", "actual_output"]
        if type(declared) is list:
            needed += (each.value for each in declared)
        if any(_own_code_needs_a_reference(each, "deepeval") for each in (measure, metric.measure)):
            needed.append("expected_output")
        fields = _fields(logged, _DEEPEVAL_TEXTS, {*_DEEPEVAL_LISTS, *needed})
        _require(needed, fields, _DEEPEVAL_TEXTS)
        refuse_a_whole_row(*fields.values())
        case = LLMTestCase(**fields)
    quiet = {"_show_indicator": False} if "_show_indicator" in inspect.signature(measure).parameters else {}

    def read(returned: Any) -> Any:
        score = returned if metric.score is None else metric.score
        # A metric of the user's own need not keep its verdict in step with its threshold.
        is_of_deepeval = type(metric).__module__.startswith("deepeval.")
        direction = is_lower_better_for(metric) if is_of_deepeval else None
        return {"score": score, "comment": metric.reason, "error": metric.error, "lower_is_better": direction}

    return PreparedCall(partial(measure, case, **quiet), read)


def is_lower_better_for(metric: Any) -> bool | None:
    """Return the direction that a deepeval metric's own verdict shows, or None if it shows none.

    A score right on the threshold passes either way. But a strict metric's threshold is the best possible score.
    """
    if None in (metric.score, metric.threshold, metric.success):
        return None
    if metric.score == metric.threshold:
        return bool(metric.threshold == 0) if metric.strict_mode and metric.threshold in (0, 1) else None
    return bool(metric.score < metric.threshold) == bool(metric.success)


def _own_copy(value: Any) -> Any:
    """Copy a deepeval metric and the metrics inside it, but not their model's client.

    A metric keeps its result on itself, so two cases that share one would read each other's scores.
    """
    if type(value) in (list, tuple, set):
        return type(value)(map(_own_copy, value))
    if type(value) is dict:
        return {key: _own_copy(each) for key, each in value.items()}
    if adapter_of(value) is not _deepeval:
        return value
    metric = copy.copy(value)
    vars(metric).update(_own_copy(vars(value)), score=None, reason=None, error=None)
    return metric


def _ragas(metric: Any, logged: Logged, is_async: bool) -> PreparedCall:
    if hasattr(metric, "single_turn_ascore"):
        from ragas import SingleTurnSample

        fields = _fields(logged, _RAGAS_TEXTS, _RAGAS_LISTS)
        _require(metric.required_columns.get("SINGLE_TURN", ()), fields, _RAGAS_TEXTS)
        if "user_input" not in metric.get_required_columns(with_optional=True).get("SINGLE_TURN", _RAGAS_TEXTS):
            fields.pop("user_input", None)  # as ragas itself would
        refuse_a_whole_row(*fields.values())
        score = metric.single_turn_ascore if is_async else metric.single_turn_score
        return PreparedCall(partial(score, SingleTurnSample(**fields)))
    function = getattr(metric, "_func", None) or metric.ascore  # a metric that a decorator made has _func
    declared = inspect.signature(function).parameters.values()
    parameters = [each for each in declared if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    if not parameters:
        raise Unusable("doesn't name its fields: wrap it, as in `lambda outputs: metric.score(response=outputs, ...)`")
    names = {each.name for each in parameters}
    fields = _fields(logged, _RAGAS_TEXTS, {*_RAGAS_LISTS, *names})
    _require([each.name for each in parameters if each.default is each.empty], fields, _RAGAS_TEXTS)
    arguments = {name: fields[name] for name in names if name in fields}
    refuse_a_whole_row(*arguments.values())
    return PreparedCall(partial(metric.ascore if is_async else metric.score, **arguments))


def _pydantic_evals(evaluator: Any, logged: Logged, is_async: bool) -> PreparedCall:
    if "outputs" not in logged:
        raise not_logged("output", "outputs")
    if "inputs" not in logged and getattr(evaluator, "include_input", False):
        raise not_logged("inputs", "inputs")
    if "reference_outputs" not in logged and (
        getattr(evaluator, "include_expected_output", False)
        or _own_code_needs_a_reference(evaluator.evaluate, "pydantic_evals")
    ):
        raise not_logged("expected_output", "reference_outputs")

    def read(answer: Any) -> Any:
        if not isinstance(answer, Mapping):
            return answer
        if not answer:
            return {"score": None, "comment": None if "reference_outputs" in logged else "no reference was logged"}
        if list(answer) == [name_of(evaluator)]:  # as LLMJudge gives its one result
            return answer[name_of(evaluator)]
        return [
            {"key": key, "score": getattr(each, "value", each), "comment": getattr(each, "reason", None)}
            for key, each in answer.items()
        ]

    return PreparedCall(
        partial(evaluator.evaluate if is_async else evaluator.evaluate_sync, _PydanticEvalsContext(logged)), read
    )


class _PydanticEvalsContext:
    """This stands for pydantic-evals' EvaluatorContext, which needs a duration. A made-up one would pass any limit."""

    name = metadata = None

    def __init__(self, logged: Logged) -> None:
        self._inputs, self.output = logged.get("inputs"), logged["outputs"]
        self.expected_output = logged.get("reference_outputs")

    @property
    def inputs(self) -> Any:
        refuse_a_whole_row(self._inputs)
        return self._inputs

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise Unusable(f"needs ctx.{name}, which only pydantic-evals' own runner has: use log_feedback for this score")
