"""This module reads a test function's source, to prove things that its run leaves no trace of.

It answers three questions: which keys the function can log, whether it opens subcases, and whether an error came after
its last subcase. The answers decide whether a case with no score fails the gate. So where the source leaves any doubt,
the answer is "no proof".

A *handle* is the `potato_eval` object, or a subcase that was opened from it.
"""

import ast
import inspect
import linecache
from functools import cache
from traceback import walk_tb
from types import CodeType
from typing import Any

import pytest

from potato_xdist.config.gate import USAGE_KEYS
from potato_xdist.plugin.collection import markers
from potato_xdist.plugin.compat import pytest_compat
from potato_xdist.provenance.ownership import is_own

_Function = ast.FunctionDef | ast.AsyncFunctionDef
# These methods log a score. The number is the position of their `key` argument.
_KEY_POSITIONS = {"log_feedback": 0, "log_prediction": 0, "evaluate": 1, "aevaluate": 1}


class _NoProof(Exception):
    """The source doesn't show every key that the function can log."""

    pass


@cache
def is_project_file(name: str) -> bool:
    """Tell whether this `co_filename` is a file of the user's project, and not a library's or one like `<string>`."""
    return not name.startswith("<") and is_own(name)


def proved_keys(item: pytest.Item) -> list[str] | None:
    """Return all the keys that the test's function can log, or None if its source doesn't prove which they are.

    A key that ends in a colon stands for all keys that start with it, because an evaluator may give several scores.
    """
    # The proof has three steps: no other code can get a handle, the function passes none on, and each key is a literal.
    # For example:
    #
    #     def test_tone(potato_eval):
    #         potato_eval.log_feedback("polite", 1)
    #         potato_eval.evaluate(judge, key="style")
    #
    # This gives ["polite", "style", "style:"]. So a gate on `correct` knows that test_tone was never meant to log it.
    # The result is None if the function also has any of these:
    #
    #     def test_tone(potato_eval, request):    # step 1: other code can get the handle from `request`
    #         check_answer(potato_eval)           # step 2: the helper may log any key
    #         potato_eval.log_feedback(name, 1)   # step 3: `name` may be "correct"
    function = _definition(item)
    if not function or _others_can_get_the_handle(item, function):
        return None
    try:
        calls = _calls_on_handles(function)
        return sorted({key for call in calls for key in _keys_logged_by(call)})
    except _NoProof:
        return None


def _others_can_get_the_handle(item: pytest.Item, function: _Function) -> bool:
    """Tell whether code outside the function's body can get the case's handle, and so log scores for it."""
    assert isinstance(item, pytest.Function)
    if hasattr(item.function, "__wrapped__"):  # A decorator sees the test's arguments.
        return True
    if function.args.kwarg:  # The handle may be in `**kwargs`.
        return True
    if hasattr(item.cls, "setUp"):  # Any method of a unittest class has `self.potato_eval`.
        return True
    if "request" in pytest_compat.argument_names(item):  # It gives any fixture by name.
        return True
    is_overridden = markers.NAME in item.fixturenames and not markers.uses_our_fixture(item)
    return is_overridden or any(map(_asks_for_the_handle, pytest_compat.every_fixture_definition(item)))


def _asks_for_the_handle(fixture: Any) -> bool:
    """Tell whether a fixture takes `potato_eval` as an argument, or may get it from `request.getfixturevalue`."""
    code = getattr(inspect.unwrap(fixture.func), "__code__", None)
    return markers.NAME in fixture.argnames or (code is not None and _names_our_fixture(code))


def _names_our_fixture(code: CodeType) -> bool:
    """Tell whether this code, or a function inside it, has the string "potato_eval"."""
    inner_functions = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return markers.NAME in code.co_consts or any(map(_names_our_fixture, inner_functions))


def _calls_on_handles(function: _Function) -> list[ast.Call]:
    """Return each call of a handle's method. Raise _NoProof if the function may pass a handle to other code."""
    # This follows every expression that gives a handle. For example:
    #
    #     row = potato_eval.subcase("a")    # `potato_eval` is a handle. So is the call, and so is each read of `row`.
    #     row.log_feedback("correct", 1)
    #
    # The result is the two calls. `helper(row)`, `[row]` or `log = row.log_feedback` would raise.
    parents = {child: node for node in ast.walk(function) for child in ast.iter_child_nodes(node)}
    reads = [node for node in parents if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)]
    handle_names = {markers.NAME}
    handles: list[ast.expr] = [node for node in reads if node.id == markers.NAME]
    calls = []
    for handle in handles:  # The list grows as more handles are found.
        use = parents[handle]
        match use, parents.get(use):
            # `handle.trial`, `handle.test_id` and a handle that is thrown away log nothing.
            case (ast.Attribute(attr="trial" | "test_id") | ast.Expr(), _):
                pass
            # This is `handle.method(...)`.
            case ast.Attribute(attr=method), ast.Call(func=called) as call if called is use:
                calls.append(call)
                if method == "subcase":
                    handles.append(call)
            # This is `name = handle`.
            case ast.Assign(targets=[ast.Name(id=name)]), _:
                if name not in handle_names:
                    handle_names.add(name)
                    handles += (node for node in reads if node.id == name)
            case _:
                raise _NoProof
    return calls


def _keys_logged_by(call: ast.Call) -> list[str]:
    """Return the keys that a call of a handle's method can log. Raise _NoProof if its key is not a string literal."""
    method = _method_of(call)
    if method == "log_usage":
        return list(USAGE_KEYS)
    if method not in _KEY_POSITIONS:
        return []
    position = _KEY_POSITIONS[method]
    by_position = call.args[position : position + 1]
    by_keyword = [keyword.value for keyword in call.keywords if keyword.arg == "key"]
    match by_position + by_keyword:
        case [ast.Constant(value=str(key))]:
            return [key, f"{key}:"] if method in ("evaluate", "aevaluate") else [key]
    raise _NoProof


def opens_subcases(item: pytest.Item) -> bool:
    """Tell whether the test's own source calls a method named `subcase`."""
    function = _definition(item)
    return bool(function and _has_subcase_call(function))


def is_after_loop(error: BaseException, item: pytest.Item) -> bool:
    """Tell whether the test raised this error after the last code that opens a subcase, so that it lost no row."""
    # For example:
    #
    #     1  def test_all(potato_eval):
    #     2      with open_client() as client:
    #     3          for row in rows:
    #     4              potato_eval.subcase(row.id).log_feedback("correct", ask(client, row))
    #     5          assert client.cost < 1
    #
    # The last statement that opens a subcase is the `with`. Its body runs only once, so the search goes into it, and
    # finds the `for`, which ends on line 4. An error from line 5 is after the loop. One from line 2, 3 or 4 is not.
    function = _definition(item)
    code = _code(item)
    error_lines = [line for frame, line in walk_tb(error.__traceback__) if frame.f_code is code]
    if not function or not error_lines:
        return False
    last = _last_to_open_a_subcase(function.body)
    return last is not None and error_lines[0] > (last.end_lineno or 0)


def _last_to_open_a_subcase(statements: list[ast.stmt]) -> ast.stmt | None:
    """Return the statement after which no subcase can be opened, or None if the source shows none."""
    opening = [statement for statement in statements if _has_subcase_call(statement)]
    if not opening:
        return None
    if any(isinstance(statement, _Function) for statement in opening):  # An inner function may be called at any time.
        return None
    last = opening[-1]
    return _last_to_open_a_subcase(last.body) if isinstance(last, ast.With | ast.AsyncWith) else last


def _has_subcase_call(tree: ast.AST) -> bool:
    return any(_method_of(node) == "subcase" for node in ast.walk(tree))


def _method_of(node: ast.AST) -> str | None:
    """Return the method's name if this node is a call of a method, or else None."""
    return node.func.attr if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) else None


def _code(item: pytest.Item) -> CodeType | None:
    """Return the code of the test's function, without its decorators."""
    return getattr(inspect.unwrap(item.function), "__code__", None) if isinstance(item, pytest.Function) else None


def _definition(item: pytest.Item) -> _Function | None:
    """Return the syntax tree of the test's function, or None if its source can't be found."""
    code = _code(item)
    return _functions_in(code.co_filename).get(code.co_firstlineno) if code else None


@cache
def _functions_in(file: str) -> dict[int, _Function]:
    """Return the functions of a file by their first lines."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:  # The file was edited after its import.
        return {}
    return {_first_line(node): node for node in ast.walk(tree) if isinstance(node, _Function)}


def _first_line(function: _Function) -> int:
    """Return the line that Python gives as `co_firstlineno`. It is that of the first decorator, if there is one."""
    return min([function.lineno, *(decorator.lineno for decorator in function.decorator_list)])
