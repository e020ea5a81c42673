"""What a test function's own source proves, where its run leaves no trace of it."""

import ast
import inspect
import linecache
from functools import cache
from traceback import walk_tb
from types import CodeType

import pytest

from potato_xdist.config.gate import USAGE_KEYS
from potato_xdist.plugin.collection import markers
from potato_xdist.plugin.compat import pytest_compat
from potato_xdist.provenance.ownership import is_own

_Function = ast.FunctionDef | ast.AsyncFunctionDef
# The methods that log a score, and the position of their `key`.
_KEY_POSITIONS = {"log_feedback": 0, "log_prediction": 0, "evaluate": 1, "aevaluate": 1}


class _NoProof(Exception):
    pass


@cache
def is_project_file(name: str) -> bool:
    return not name.startswith("<") and is_own(name)


def proved_keys(item: pytest.Item) -> list[str] | None:
    """All the keys that the function can give, or None if other code may log for it, or a key is no literal.

    A key that ends in a colon stands for all that start with it, as an evaluator may give a list of scores.
    """
    function = _definition(item)
    if not function or _others_can_get_the_handle(item, function):
        return None
    try:
        return sorted({key for call in _calls_on_handles(function) for key in _keys_of(call)})
    except _NoProof:
        return None


def _others_can_get_the_handle(item: pytest.Item, function: _Function) -> bool:
    """Through a decorator, a fixture, `request`, or the `self` of a unittest class."""
    assert isinstance(item, pytest.Function)
    if hasattr(item.function, "__wrapped__") or function.args.kwarg or hasattr(item.cls, "setUp"):
        return True
    if "request" in pytest_compat.argument_names(item):
        return True
    if markers.NAME in item.fixturenames and not markers.uses_our_fixture(item):
        return True
    for fixture in pytest_compat.every_fixture_definition(item):
        code = getattr(inspect.unwrap(fixture.func), "__code__", None)
        if markers.NAME in fixture.argnames or (code and _names_our_fixture(code)):
            return True
    return False


def _names_our_fixture(code: CodeType) -> bool:
    """As `request.getfixturevalue` needs it."""
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return markers.NAME in code.co_consts or any(map(_names_our_fixture, inner))


def _calls_on_handles(function: _Function) -> list[ast.Call]:
    """The calls of methods of `potato_eval` and its subcases. Raises if any of those is used in another way."""
    parents = {child: node for node in ast.walk(function) for child in ast.iter_child_nodes(node)}
    reads = [node for node in parents if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)]
    names = {markers.NAME}
    handles: list[ast.expr] = [node for node in reads if node.id == markers.NAME]
    calls = []
    for handle in handles:  # which grows, as subcases are found
        use = parents[handle]
        match use, parents.get(use):
            case (ast.Attribute(attr="trial" | "test_id") | ast.Expr(), _):
                pass
            case ast.Attribute(attr=method), ast.Call(func=called) as call if called is use:
                calls.append(call)
                if method == "subcase":
                    handles.append(call)
            case ast.Assign(targets=[ast.Name(id=name)]), _:
                if name not in names:
                    names.add(name)
                    handles += (node for node in reads if node.id == name)
            case _:
                raise _NoProof
    return calls


def _keys_of(call: ast.Call) -> list[str]:
    method = _method_of(call)
    if method == "log_usage":
        return list(USAGE_KEYS)
    if method not in _KEY_POSITIONS:
        return []
    position = _KEY_POSITIONS[method]
    given = [*call.args[position : position + 1], *(each.value for each in call.keywords if each.arg == "key")]
    match given:
        case [ast.Constant(value=str(key))]:
            return [key, f"{key}:"] if method in ("evaluate", "aevaluate") else [key]
    raise _NoProof


def opens_subcases(item: pytest.Item) -> bool:
    function = _definition(item)
    return bool(function and _has_subcase_call(function))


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


def _has_subcase_call(tree: ast.AST) -> bool:
    return any(_method_of(node) == "subcase" for node in ast.walk(tree))


def _method_of(node: ast.AST) -> str | None:
    """The method's name, if this is a call of one."""
    return node.func.attr if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else None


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
