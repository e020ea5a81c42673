"""What a test function's source says, where its run leaves no trace of it."""

import ast
import inspect
import linecache
from collections.abc import Iterator
from functools import cache
from traceback import walk_tb
from types import CodeType

import pytest

_Function = ast.FunctionDef | ast.AsyncFunctionDef
# The methods that log a score, and the position of their `key`.
_KEY_POSITIONS = {"log_feedback": 0, "evaluate": 1, "aevaluate": 1}


def declared_keys(item: pytest.Item) -> list[str]:
    """The keys that the function spells out. If all of its cases return early, nothing else shows them."""
    keys: set[str] = set()
    for name, call in _method_calls(item):
        if (position := _KEY_POSITIONS.get(name)) is not None:
            given = [*call.args[position : position + 1], *(each.value for each in call.keywords if each.arg == "key")]
            keys.update(each.value for each in given if isinstance(each, ast.Constant) and isinstance(each.value, str))
    return sorted(keys)


def opens_subcases(item: pytest.Item) -> bool:
    return any(name == "subcase" for name, _ in _method_calls(item))


def is_in_closing_asserts(error: BaseException, item: pytest.Item) -> bool:
    """Whether the error came from the `assert` statements that end the function, so after any loop."""
    function, frames = _definition(item), [*walk_tb(error.__traceback__)]
    if not function or not frames or frames[-1][0].f_code is not _code(item):
        return False
    left = [each for each in function.body if (each.end_lineno or 0) >= frames[-1][1]]
    return all(isinstance(each, ast.Assert) for each in left)


def _method_calls(item: pytest.Item) -> Iterator[tuple[str, ast.Call]]:
    function = _definition(item)
    for node in ast.walk(function) if function else ():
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
