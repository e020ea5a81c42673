"""What a test function's source says, where its run leaves no trace of it."""

import ast
import inspect
import linecache
from collections.abc import Iterator
from functools import cache
from traceback import walk_tb
from types import CodeType, FunctionType, ModuleType

import pytest

from potato_xdist.plugin import markers, pytest_compat
from potato_xdist.provenance.imports import is_own
from potato_xdist.table import UNKNOWN_KEY

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_OURS_ALONE = frozenset({"log_feedback", "log_prediction"})
# The methods that log a score, and the position of their `key`.
_KEY_POSITIONS = {"log_feedback": 0, "log_prediction": 0, "evaluate": 1, "aevaluate": 1}


def declared_keys(item: pytest.Item) -> list[str]:
    """The keys that the function logs. If all of its cases return early, nothing else shows them."""
    keys: set[str] = set()
    for name, call in _method_calls(_definition(item)):
        if (position := _KEY_POSITIONS.get(name)) is None:
            continue
        given = [*call.args[position : position + 1], *(each.value for each in call.keywords if each.arg == "key")]
        if given and isinstance(given[0], ast.Constant) and isinstance(given[0].value, str):
            keys.add(given[0].value)
        elif name in _OURS_ALONE or markers.NAME in ast.unparse(call.func):  # other things have an `evaluate`
            keys.add(UNKNOWN_KEY)
    if isinstance(item, pytest.Function):
        fixtures = [each.func for each in pytest_compat.fixture_definitions(item).values()]
        helpers = [*_helpers(item.function, item.cls), *fixtures]
        if _logs_scores(helpers, item.cls):
            keys.add(UNKNOWN_KEY)
    return sorted(keys)


def opens_subcases(item: pytest.Item) -> bool:
    return _has_subcase_call(_definition(item))


def keeps_its_handle(item: pytest.Item) -> bool:
    """Whether only the function's own code can open a subcase: it hands `potato_eval` to nothing, nor does pytest."""
    function = _definition(item)
    if not function or any(markers.NAME in each.argnames for each in pytest_compat.fixture_definitions(item).values()):
        return False
    nodes = list(ast.walk(function))
    owners = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    uses = [node for node in nodes if markers.NAME in (getattr(node, "id", None), getattr(node, "attr", None))]
    return bool(uses) and owners.issuperset(uses)


def is_after_loop(error: BaseException, item: pytest.Item) -> bool:
    """Whether the function had got past the last code that opens a subcase."""
    function, code = _definition(item), _code(item)
    lines = [line for frame, line in walk_tb(error.__traceback__) if frame.f_code is code]
    if not function or not lines:
        return False
    statements = function.body
    while opening := [each for each in statements if _has_subcase_call(each)]:
        if any(isinstance(each, _Function) for each in opening):  # it may be called at any time
            return False
        if not isinstance(last := opening[-1], ast.With | ast.AsyncWith):
            return lines[0] > (last.end_lineno or 0)
        statements = last.body
    return False


def _logs_scores(functions: list[object], owner: type | None) -> bool:
    """Whether any of the project's functions among these does, or any that they call."""
    seen: set[object] = set()
    for function in functions:  # which grows
        if type(function) is FunctionType and function not in seen and is_own(function.__code__.co_filename):
            seen.add(function)
            names = set(_names_in(function.__code__))
            if names & _OURS_ALONE or (markers.NAME in function.__code__.co_varnames and names & {*_KEY_POSITIONS}):
                return True
            functions += _helpers(function, owner)
    return False


def _helpers(function: object, owner: type | None) -> Iterator[object]:
    """What the names in a function stand for: in its module, in its test's class, and in what those hold."""
    if type(function) is not FunctionType or type(function := inspect.unwrap(function)) is not FunctionType:
        return
    names = set(_names_in(function.__code__))
    found = [function.__globals__[name] for name in names if name in function.__globals__]
    for holder in (*found, *(owner.__mro__ if owner else ())):
        if issubclass(type(holder), ModuleType | type):
            yield from (vars(holder)[name] for name in names if name in vars(holder))
    yield from found


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names_in(inner) if isinstance(inner, CodeType) else ()


def _has_subcase_call(tree: ast.AST | None) -> bool:
    return any(name == "subcase" for name, _ in _method_calls(tree))


def _method_calls(tree: ast.AST | None) -> Iterator[tuple[str, ast.Call]]:
    for node in ast.walk(tree) if tree else ():
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            yield node.func.attr, node


def _code(item: pytest.Item) -> CodeType | None:
    return getattr(inspect.unwrap(item.function), "__code__", None) if isinstance(item, pytest.Function) else None


def _definition(item: pytest.Item) -> _Function | None:
    code = _code(item)
    return _functions_in(code.co_filename).get(code.co_firstlineno) if code else None


@cache
def _functions_in(file: str) -> dict[int, _Function]:
    """By their first line, which is that of any decorator."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:  # it was edited since its import
        return {}
    functions = (node for node in ast.walk(tree) if isinstance(node, _Function))
    return {min([each.lineno, *(mark.lineno for mark in each.decorator_list)]): each for each in functions}
