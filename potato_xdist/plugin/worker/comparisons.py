"""Finds the two values that a failed `assert` compared.

pytest's own explanation is no source for them. It cuts and splits texts, so that a secret in it can't be recognized,
and it quotes every object on the way to a value, such as the client in `client.ask() == 2`.
"""

import ast
import inspect
import os
from collections.abc import Iterator, Mapping
from traceback import walk_stack, walk_tb
from types import CodeType, FrameType
from typing import Any, NamedTuple

from potato_xdist.model.codec import unchosen
from potato_xdist.model.results import Compared
from potato_xdist.plugin.worker.tracebacks import RUNNERS
from potato_xdist.secrets.in_errors import redactor
from potato_xdist.secrets.in_unlogged import redact_unlogged
from potato_xdist.secrets.names import is_secret_name
from potato_xdist.secrets.spans import MARK

_ROOM = 4_000  # characters of each value
_MOST_WAITING = 1_000  # of failures that the tests caught, or that were no eval case's
_FOUND = "_potato_compared"  # on the error, since a case that ran beside others is asked for its ending twice


class _Place(NamedTuple):
    frame: int  # its identity, as the frame itself would keep the test's fixtures alive
    code: CodeType


_waiting: dict[_Place, tuple[object, str, object]] = {}


def note(op: str, left: object, right: object) -> None:
    """Hear of a comparison from pytest, while it explains a failed `assert`. Of several in one, the last counts."""
    for frame, _ in walk_stack(inspect.currentframe()):
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in RUNNERS:
            if len(_waiting) >= _MOST_WAITING:
                _waiting.clear()
            _waiting[_place(frame)] = left, op, right
            return


def compared(error: BaseException, statement: str, fixtures: Mapping[str, Any]) -> Compared | None:
    """Return what the `assert` that raised `error` compared, without secrets. `statement` is its source."""
    if _FOUND not in vars(error):
        *_, (frame, _) = walk_tb(error.__traceback__)
        found = _waiting.pop(_place(frame), None)
        vars(error)[_FOUND] = _redacted(*found, statement, fixtures) if found else None
    result: Compared | None = vars(error)[_FOUND]
    return result


def _place(frame: FrameType) -> _Place:
    return _Place(id(frame), frame.f_code)


def _redacted(left: object, op: str, right: object, statement: str, fixtures: Mapping[str, Any]) -> Compared | None:
    try:
        nodes = list(ast.walk(ast.parse(statement)))
    except (SyntaxError, ValueError):  # it is part of a longer statement, so we can't tell what it reads
        return None
    if not any(isinstance(node, ast.Compare) for node in nodes):
        return None
    # Nothing but the source may say that a value is a secret, as in `assert login().token == expected`.
    is_private = any(name == "environ" or is_secret_name(name) for name in _names_read(nodes))

    def stored(value: object) -> Any:
        if value is os.environ or (is_private and not (value is None or isinstance(value, bool))):
            return MARK
        return redact_unlogged(unchosen(value), _ROOM, redactor(fixtures))

    return Compared(stored(left), op, stored(right))


def _names_read(nodes: list[ast.AST]) -> Iterator[str]:
    """Yield the variables, attributes and fields. In `"reset_password" in calls` the text is data, and no field."""
    for node in nodes:
        match node:
            case (
                ast.Name(id=name)
                | ast.Attribute(attr=name)
                | ast.Subscript(slice=ast.Constant(value=str(name)))
                | ast.Call(func=ast.Attribute(attr="get" | "getenv"), args=[ast.Constant(value=str(name)), *_])
            ):
                yield name
