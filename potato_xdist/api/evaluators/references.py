"""Tells whether an evaluator needs the reference that its signature calls optional.

Signatures can't say: autoevals' ExactMatch and its Moderation both take `expected=None`, and only one reads it.
So this reads the source. It is a guess, which can only add an error that asks for the reference.
"""

import ast
import inspect
from functools import cache
from types import CodeType
from typing import Any

_MAX_HELPERS = 3  # how deep to follow a value into the functions that it is passed to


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
                parameters = list(inspect.signature(helper).parameters)
                position = parent.args.index(use)
                if position < len(parameters) and relies_on(helper, parameters[position], depth + 1):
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
