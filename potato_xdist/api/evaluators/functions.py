"""Gives a function the logged values that its parameters name."""

import inspect
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from potato_xdist.api.evaluators.inputs import refuse_a_whole_row
from potato_xdist.api.evaluators.references import relies_on
from potato_xdist.api.evaluators.unusable import Unusable, not_logged

# The parameter names in use, and the logged value that each asks for.
_PARAMETERS = {
    "inputs": "inputs",
    "outputs": "outputs",
    "reference_outputs": "reference_outputs",
    "input": "inputs",
    "output": "outputs",
    "expected": "reference_outputs",
    "reference": "reference_outputs",
}
_EXPECTED_IN_A_TEMPLATE = re.compile(r"\{\{[{&]?\s*expected\b")


class PreparedCall(NamedTuple):
    """An evaluator with its arguments. `read` turns what `run` returns into an answer of a usual form."""

    run: Callable[[], Any]
    read: Callable[[Any], Any] = lambda answer: answer


def prepare(evaluator: Any, logged: Mapping[str, Any], is_async: bool) -> PreparedCall:
    function: Any = getattr(evaluator, "evaluate", evaluator)
    if is_async and getattr(evaluator, "eval_async", None):  # autoevals
        function = evaluator.eval_async
    if inspect.isclass(evaluator) or not callable(function):
        raise Unusable("can't be called: pass a function, or an instance of its class")
    signature, bound = inspect.signature(function), _bound_names(evaluator)
    values: Any = {}
    for name, parameter in signature.parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) or name in bound:
            continue
        wanted = _PARAMETERS.get(name)
        if wanted and wanted in logged:
            values[name] = logged[wanted]
        elif wanted and (parameter.default is parameter.empty or _needs(evaluator, parameter, wanted)):
            raise not_logged(name, wanted)
        elif parameter.default is parameter.empty:
            raise Unusable(f"takes {name!r}: name its parameters from {', '.join(_PARAMETERS)}")
    # openevals forwards its **kwargs and chokes on an `inputs` among them, while autoevals takes `input` only so.
    takes_input = "output" in values and "input" not in values and not _is_a_scorer_without_input(evaluator)
    extra = {"input": logged["inputs"]} if takes_input and "inputs" in logged else {}
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            values[name] = {key: value for key, value in (extra if values else logged).items() if key not in bound}
    arguments = inspect.BoundArguments(signature, values)
    refuse_a_whole_row(*arguments.args, *arguments.kwargs.values())
    return PreparedCall(partial(function, *arguments.args, **arguments.kwargs))


def _is_a_scorer_without_input(evaluator: Any) -> bool:
    """autoevals' own scorers all accept `input`. Those that read it name it, or fill it into their messages."""
    scorer = _owner(evaluator)
    method = getattr(scorer, "_run_eval_sync", None)
    if method is None or not method.__module__.startswith("autoevals."):
        return False
    return not hasattr(scorer, "messages") and "input" not in inspect.signature(method).parameters


def _owner(evaluator: Any) -> Any:
    """The object behind a method or a partial, or else the evaluator itself."""
    evaluator = evaluator.func if isinstance(evaluator, partial) else evaluator
    return getattr(evaluator, "__self__", evaluator)


def _bound_names(evaluator: Any) -> set[str]:
    """The parameters that the user has given already."""
    if isinstance(evaluator, partial):
        return set(evaluator.keywords)
    method = getattr(evaluator, "eval", None)
    if inspect.ismethod(method):  # autoevals' Scorer.partial(...)
        return set(inspect.getclosurevars(method).nonlocals.get("partial_kwargs", ()))
    return set()


def _needs(evaluator: Any, parameter: inspect.Parameter, wanted: str) -> bool:
    """Many evaluators default to None, and would give a score of 0 for what nobody logged."""
    if wanted != "reference_outputs":
        return wanted == "outputs"
    if parameter.default is not None:
        return False
    evaluator = evaluator.func if isinstance(evaluator, partial) else evaluator
    owner = _owner(evaluator)
    if hasattr(owner, "_run_eval_sync"):  # autoevals
        if hasattr(owner, "messages"):
            return bool(_EXPECTED_IN_A_TEMPLATE.search(str(owner.messages)))
        return relies_on(owner._run_eval_sync, parameter.name)
    return relies_on(getattr(evaluator, "evaluate", evaluator), parameter.name)
