"""This module gives an evaluator the logged values that its parameters name.

It also guards the reference: an evaluator that needs one must get it, and none may find it among the inputs.
"""

import ast
import inspect
import json
import re
from collections.abc import Callable, Mapping
from functools import cache, partial
from types import CodeType
from typing import Any, NamedTuple

from potato_xdist.datasets.columns import Columns, as_list, find_column
from potato_xdist.datasets.rows import Row
from potato_xdist.util.text import listing

__tracebackhide__ = True

# This maps each parameter name that evaluators use to the logged value that it asks for.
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
# A column with such a name is only suggested in an error. It decides nothing.
_NAMED_LIKE_A_REFERENCE = re.compile("answer|expect|reference|gold|label|target|truth|solution|ideal", re.IGNORECASE)
_MAX_HELPERS = 3  # A value is followed through this many nested calls.


class Unusable(Exception):
    """This says why an evaluator can't be called. Its text ends a sentence that starts with the evaluator's name."""


def not_logged(name: str, wanted: str) -> Unusable:
    """Return the error for an evaluator whose parameter `name` needs the value `wanted`, which wasn't logged."""
    return Unusable(f"needs {name}: call potato_eval.log_{wanted}(...) first")


class PreparedCall(NamedTuple):
    """A `PreparedCall` is an evaluator with its arguments. `read` turns what `run` returns into a usual answer."""

    run: Callable[[], Any]
    read: Callable[[Any], Any] = lambda answer: answer


def prepare(evaluator: Any, logged: Mapping[str, Any], is_async: bool) -> PreparedCall:
    """Prepare the call of a function, or of an object that is callable or has an `evaluate` method."""
    function: Any = getattr(evaluator, "evaluate", evaluator)
    if is_async and getattr(evaluator, "eval_async", None):  # autoevals
        function = evaluator.eval_async
    if inspect.isclass(evaluator) or not callable(function):
        raise Unusable("can't be called: pass a function, or an instance of its class")
    signature = inspect.signature(function)
    bound = _bound_names(evaluator)
    values: Any = _named_arguments(evaluator, signature, logged, bound)
    extra = _keyword_arguments(evaluator, values, logged)
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            values[name] = {key: value for key, value in extra.items() if key not in bound}
    arguments = inspect.BoundArguments(signature, values)
    refuse_a_whole_row(*arguments.args, *arguments.kwargs.values())
    return PreparedCall(partial(function, *arguments.args, **arguments.kwargs))


def _named_arguments(
    evaluator: Any, signature: inspect.Signature, logged: Mapping[str, Any], bound: set[str]
) -> dict[str, Any]:
    """Return a logged value for each parameter that names one. Raise `Unusable` if a needed value is missing."""
    values = {}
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
    return values


def _keyword_arguments(evaluator: Any, named: Mapping[str, Any], logged: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return what goes into the evaluator's **kwargs, given the arguments that it has `named`.

    `judge(**kwargs)` gets every logged value. An autoevals scorer is `(output, expected, **kwargs)`, and takes `input`
    only through the last. Any other evaluator gets nothing more, as openevals fails on an `inputs` among its **kwargs.
    """
    if not named:
        return logged
    takes_input = "output" in named and "input" not in named and not _is_a_scorer_without_input(evaluator)
    return {"input": logged["inputs"]} if takes_input and "inputs" in logged else {}


def _is_a_scorer_without_input(evaluator: Any) -> bool:
    """Tell whether this is one of autoevals' own scorers that ignores `input`.

    They all accept it. Those that read it have it as a parameter, or fill it into their messages.
    """
    scorer = _owner(evaluator)
    method = getattr(scorer, "_run_eval_sync", None)
    if method is None or not method.__module__.startswith("autoevals."):
        return False
    return not hasattr(scorer, "messages") and "input" not in inspect.signature(method).parameters


def _owner(evaluator: Any) -> Any:
    """Return the object behind a method or a partial, or else the evaluator itself."""
    evaluator = evaluator.func if isinstance(evaluator, partial) else evaluator
    return getattr(evaluator, "__self__", evaluator)


def _bound_names(evaluator: Any) -> set[str]:
    """Return the parameters that the user has given already."""
    if isinstance(evaluator, partial):
        return set(evaluator.keywords)
    method = getattr(evaluator, "eval", None)
    if inspect.ismethod(method):  # autoevals' Scorer.partial(...)
        return set(inspect.getclosurevars(method).nonlocals.get("partial_kwargs", ()))
    return set()


def _needs(evaluator: Any, parameter: inspect.Parameter, wanted: str) -> bool:
    """Tell whether an evaluator needs the value `wanted`, though its parameter has a default.

    Many evaluators default to None, and would then give a score of 0 for what nobody logged.
    """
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


def relies_on(function: Any, name: str, depth: int = 0) -> bool:
    """Tell whether a function's source computes with the variable or attribute `name`, and never tests for it.

    A signature can't say. autoevals' ExactMatch and its Moderation both take `expected=None`, and only one reads it.
    `return output == expected` relies on `expected`. It doesn't if `if expected is None:` comes first, or if the
    function only passes it on as `ask(expected=expected)`. This is a guess, so it may only add an error that asks for
    the reference.
    """
    function = inspect.unwrap(function if inspect.isroutine(function) else type(function).__call__)
    uses = _uses(function.__code__, name) if hasattr(function, "__code__") else []
    if any(_is_a_check(use, parent) for use, parent in uses):
        return False
    for use, parent in uses:
        if isinstance(parent, ast.Call) and use in parent.args and isinstance(parent.func, ast.Name):
            helper = function.__globals__.get(parent.func.id)
            if inspect.isfunction(helper) and depth < _MAX_HELPERS:
                parameters = list(inspect.signature(helper).parameters)
                position = parent.args.index(use)
                if position < len(parameters) and relies_on(helper, parameters[position], depth + 1):
                    return True
                continue
        if not isinstance(parent, ast.keyword | ast.Dict):
            return True
    return False


def _is_a_check(use: ast.AST, parent: ast.AST) -> bool:
    """Tell whether this use only asks if there is a value, as `x is None`, `x or ""`, `not x` and `if x:` do."""
    if isinstance(parent, ast.Compare):
        return any(isinstance(side, ast.Constant) and side.value is None for side in parent.comparators)
    return isinstance(parent, ast.BoolOp | ast.UnaryOp) or getattr(parent, "test", None) is use


@cache
def _uses(code: CodeType, name: str) -> list[tuple[ast.AST, ast.AST]]:
    """Return each place where the function reads `name`, with the expression around it."""
    try:
        module = ast.parse("".join(inspect.findsource(code)[0]))
    except (OSError, SyntaxError):
        return []
    return [
        (use, parent)
        for function in ast.walk(module)
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
        and min(each.lineno for each in [function, *getattr(function, "decorator_list", ())]) == code.co_firstlineno
        for parent in ast.walk(function)
        for use in ast.iter_child_nodes(parent)
        if isinstance(use, ast.Name | ast.Attribute)
        and isinstance(use.ctx, ast.Load)
        and (use.id if isinstance(use, ast.Name) else use.attr) == name
    ]


class GivenRow(NamedTuple):
    """A `GivenRow` is a test's row as `@cases` read it, with that decorator's `inputs=` and `reference=`."""

    row: Row
    inputs: Columns | None
    reference: Columns | None


class WholeRow(Row):
    """This marks inputs that may hold the reference, in a column that nobody has named. No evaluator may get them."""


def for_judges(logged: Mapping[str, Any], given: GivenRow | None) -> Mapping[str, Any]:
    """Return the logged values as an evaluator may see them, which is without the reference in the inputs.

    Say a test logs its row {"question": ..., "answer": ...} as inputs, and logs a reference too. With
    `@cases(..., reference="answer")`, an evaluator gets only the question. With neither `reference=` nor `inputs=`, we
    don't know which column to hide. The inputs then become a `WholeRow`, and an evaluator that takes them raises.
    """
    inputs = logged.get("inputs")
    if given is None or not given.row or not isinstance(inputs, Mapping):
        return logged
    if given.inputs is None and given.reference is None:
        has_every_column = all(column in inputs for column in given.row)
        if has_every_column and logged.get("reference_outputs") is not None:
            return {**logged, "inputs": WholeRow(inputs)}
    references = (find_column(given.row, name) or name for name in as_list(given.reference))
    hidden = [column for column in references if column in inputs]
    if not hidden:
        return logged
    row = inputs if isinstance(inputs, Row) else Row(inputs)
    return {**logged, "inputs": row.hiding(hidden)}


def refuse_a_whole_row(*values: object) -> None:
    """Raise `Unusable` if one of these values is a `WholeRow`.

    Call this only on what is really handed to an evaluator, so that one which doesn't take the inputs still runs.
    """
    for value in values:
        if isinstance(value, WholeRow):
            raise Unusable(_remedy([str(column) for column in value]))


def _remedy(columns: list[str]) -> str:
    likely = [column for column in columns if _NAMED_LIKE_A_REFERENCE.search(column)] or ["COLUMN"]
    argument = json.dumps(likely[0] if len(likely) == 1 else likely, ensure_ascii=False)
    return (
        "would get the whole row as its inputs, and the row may hold the reference. "
        f"Name the columns that it must not see: @cases(..., reference={argument}). "
        "Use reference=[] if there are none, or inputs= to name those that it may see. "
        f"The columns are: {listing(columns, 30)}."
    )
