"""Keeps the reference out of a judge's inputs, and tells whether an evaluator can do without one."""

import ast
import inspect
import re
from collections.abc import Iterator, Mapping
from functools import cache
from types import CodeType
from typing import Any

from potato_xdist.codec import as_text, plain
from potato_xdist.datasets.rows import Row

_NAMED_LIKE_A_REFERENCE = re.compile("answer|expect|ref|gold|label|target|truth|output|solution|ideal", re.IGNORECASE)
_MAX_HELPERS = 3  # how deep to follow a value into the functions that it is passed to


def without_reference(logged: Mapping[str, Any]) -> Mapping[str, Any]:
    """Where the inputs are a dataset's row or a copy of one, hide the columns that the test logged as the reference."""
    row, reference = logged.get("inputs"), logged.get("reference_outputs")
    is_a_row = isinstance(row, Row)
    if not (is_a_row or type(row) is dict) or not row or reference is None or getattr(row, "hidden", None):
        return logged  # a row with hidden columns has had its reference named
    texts = {column: _text(cell) for column, cell in row.items()}
    hidden = set()
    for part in _parts(plain(reference)):
        text = _text(part)
        equal = [column for column in row if text and texts[column] == text]
        # Another column may be equal by chance, as in 0 + 4 = 4.
        named = [column for column in equal if _NAMED_LIKE_A_REFERENCE.search(str(column))]
        if named or is_a_row:
            hidden.update(named or [column for column in equal if row[column] is reference] or equal)
    return {**logged, "inputs": (row if is_a_row else Row(row)).hiding(hidden)} if hidden else logged


def _parts(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _parts(member)


def _text(value: Any) -> str:
    """The same for a cell and for what a test makes of it with strip(), lower(), int() or json.loads()."""
    text = "".join(as_text(plain(value)).casefold().split())
    try:
        return repr(float(text))
    except ValueError:
        return text


def relies_on(function: Any, name: str, depth: int = 0) -> bool:
    """Whether its source computes with the variable or attribute `name`, and never asks if there is one."""
    function = inspect.unwrap(function if inspect.isroutine(function) else type(function).__call__)
    uses = _uses(function.__code__, name) if hasattr(function, "__code__") else []
    if any(_is_a_check(use, parent) for use, parent in uses):
        return False
    for use, parent in uses:
        if isinstance(parent, ast.Call) and use in parent.args and isinstance(parent.func, ast.Name):
            helper = function.__globals__.get(parent.func.id)
            if inspect.isfunction(helper) and depth < _MAX_HELPERS:
                parameter = [*inspect.signature(helper).parameters][parent.args.index(use) :][:1]
                if parameter and relies_on(helper, parameter[0], depth + 1):
                    return True
                continue
        if not isinstance(parent, ast.keyword | ast.Dict):  # only passed on, as judges do that may not use it
            return True
    return False


def _is_a_check(use: ast.AST, parent: ast.AST) -> bool:
    if isinstance(parent, ast.Compare):
        return any(isinstance(side, ast.Constant) and side.value is None for side in parent.comparators)
    return isinstance(parent, ast.BoolOp | ast.UnaryOp) or getattr(parent, "test", None) is use


@cache
def _uses(code: CodeType, name: str) -> list[tuple[ast.AST, ast.AST]]:
    """Each place where the function reads `name`, with the expression around it."""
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
