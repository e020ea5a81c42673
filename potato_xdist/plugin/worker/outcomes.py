"""Where in the project's code an error was raised, and by which calls. No variable's value is read.

Finds the two values that a failed `assert` compared.

pytest's own explanation is no source for them. It cuts and splits texts, so that a secret in it can't be recognized,
and it quotes every object on the way to a value, such as the client in `client.ask() == 2`.

A lone surrogate in a model's text would crash xdist's worker, where a serial run just reports it.

Reads how a test ended, with an error that is safe to store, from one of pytest's reports.
"""

import ast
import inspect
import linecache
import os
import re
import sys
from collections.abc import Generator, Iterable, Iterator, Mapping
from functools import cache
from itertools import groupby
from pathlib import Path
from traceback import walk_stack, walk_tb
from types import CodeType, FrameType
from typing import Any, NamedTuple

import pytest

from potato_xdist.model.codec import unchosen
from potato_xdist.model.results import FAULTY, ComparedValues, Ending
from potato_xdist.plugin.collection import markers, source
from potato_xdist.plugin.collection.source import is_project_file
from potato_xdist.plugin.compat import pytest_compat
from potato_xdist.secrets.in_errors import redact, redactor
from potato_xdist.secrets.in_values import redact_unlogged
from potato_xdist.secrets.names import is_secret_name
from potato_xdist.secrets.patterns import MARK
from potato_xdist.util.files import relative_path
from potato_xdist.util.text import escape_surrogates, shorten

_FRAMES = 8
RUNNERS = frozenset({"potato_xdist", "_pytest", "pluggy", "unittest"})


class Frame(NamedTuple):
    file: str
    line: int
    function: str


def locate(error: BaseException, root: Path) -> tuple[str | None, str | None]:
    """The place and the traceback: the project's frames, and the library's that raised."""
    stack = list(walk_tb(error.__traceback__))
    frames = (Frame(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in stack)
    own = [frame for frame, _ in groupby(frames) if is_project_file(frame.file)]
    if not own:
        return None, None
    lines = [_described(frame, root) for frame in own[:1] + own[1:][1 - _FRAMES :]]
    if len(own) > _FRAMES:
        lines.insert(1, f"... {len(own) - _FRAMES} more")
    last, line = stack[-1]
    module = str(last.f_globals.get("__name__"))
    if not is_project_file(last.f_code.co_filename) and module.partition(".")[0] not in RUNNERS:
        lines.append(f"{module}:{line} in {last.f_code.co_name}")
    return _place(own[-1], root), "\n".join(lines)


def _place(frame: Frame, root: Path) -> str:
    return escape_surrogates(f"{relative_path(os.path.join(root, frame.file), root)}:{frame.line}")


def _described(frame: Frame, root: Path) -> str:
    source = linecache.getline(frame.file, frame.line).strip()
    heading = f"{_place(frame, root)} in {shorten(frame.function, 80)}"
    # A line is whole or left out, as half of a secret would not be recognized.
    return f"{heading}\n    {source}" if 0 < len(source) <= 160 else heading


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
            _waiting[_place_of_comparison(frame)] = left, op, right
            return


def compared(error: BaseException, statement: str, fixtures: Mapping[str, Any]) -> ComparedValues | None:
    """Return what the `assert` that raised `error` compared, without secrets. `statement` is its source."""
    if _FOUND not in vars(error):
        *_, (frame, _) = walk_tb(error.__traceback__)
        found = _waiting.pop(_place_of_comparison(frame), None)
        vars(error)[_FOUND] = _redacted(*found, statement, fixtures) if found else None
    result: ComparedValues | None = vars(error)[_FOUND]
    return result


def _place_of_comparison(frame: FrameType) -> _Place:
    return _Place(id(frame), frame.f_code)


def _redacted(
    left: object, op: str, right: object, statement: str, fixtures: Mapping[str, Any]
) -> ComparedValues | None:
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

    return ComparedValues(stored(left), op, stored(right))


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


def guard(config: pytest.Config) -> None:
    """From now on. Until a report holds some text, the hook would only cost time."""
    if not config.pluginmanager.has_plugin(__name__):
        config.pluginmanager.register(sys.modules[__name__])


@pytest.hookimpl(wrapper=True)
def pytest_report_to_serializable(report: pytest.TestReport) -> Generator[None, Any, Any]:
    data = yield
    return _sendable(data) if report.longrepr or report.sections else data


def _sendable(value: Any) -> Any:
    if type(value) is dict:
        return {key: _sendable(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_sendable, value))
    return escape_surrogates(value) if isinstance(value, str) else value


_EXPLANATION = re.compile(r"(^|\n)assert .*", re.DOTALL)
_EXCUSING_MARKS = frozenset({"skip", "skipif", "xfail"})


class Outcomes:
    """Made before any test runs, since a mark that a test adds later excuses nothing."""

    def __init__(self, cases: Iterable[pytest.Item]) -> None:
        inherited = cache(lambda parent: _excusing(parent.iter_markers()))
        marks = ((item, _excusing(item.own_markers) + inherited(item.parent)) for item in cases)
        self._marks = {item: own for item, own in marks if own}

    def of_report(self, item: pytest.Item, report: pytest.TestReport, error: BaseException | None) -> Ending:
        is_assertion = report.when == "call" and _is_assertion(error)
        if report.failed:
            outcome = "failed" if is_assertion else "errored"
        else:
            outcome = "xfailed" if hasattr(report, "wasxfail") else "skipped"
            if self._is_excused(item, outcome, error, is_assertion):
                return Ending(outcome, reason=redact(_reason(report)) or None)
        if not error:
            return Ending(outcome, redact(report.longreprtext) or outcome)
        return _ending(outcome, error, item, getattr(item, "funcargs", None) or {})

    def _is_excused(self, item: pytest.Item, outcome: str, error: BaseException | None, is_assertion: bool) -> bool:
        """Whether a mark that the test had from the start stands behind this skip or xfail."""
        if pytest_compat.has_unittest_mark(item, outcome):
            return True
        marks = self._marks.get(item, [])
        if not marks or len(marks) != len(_excusing(item.iter_markers())):
            return False
        if isinstance(error, pytest.skip.Exception | pytest.xfail.Exception):
            return pytest_compat.is_raised_by_a_mark(error)
        is_named = any(mark.kwargs.get("raises") for mark in marks)
        return outcome == "xfailed" and (is_assertion or is_named)


def _reason(report: pytest.TestReport) -> str:
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped").removeprefix(": ")
    return str(getattr(report, "wasxfail", "")).removeprefix("reason: ")


def _excusing(marks: Iterable[pytest.Mark]) -> list[pytest.Mark]:
    return [mark for mark in marks if mark.name in _EXCUSING_MARKS]


def of_body(item: pytest.Item, error: BaseException | None, fixtures: Mapping[str, Any]) -> Ending | None:
    """What pytest will make of a body that ended so, where that is certain."""
    if item.get_closest_marker("xfail") or isinstance(error, pytest.xfail.Exception | pytest.exit.Exception):
        return None
    if error is None:
        return Ending()
    if isinstance(error, pytest.skip.Exception):
        return _ending("skipped", error, item, fixtures)
    if isinstance(error, Exception | pytest.fail.Exception):
        return _ending("failed" if _is_assertion(error) else "errored", error, item, fixtures)
    return None


def _ending(outcome: str, error: BaseException, item: pytest.Item, fixtures: Mapping[str, Any]) -> Ending:
    parameters = markers.parameters(item)
    private = {
        name: value
        for name, value in fixtures.items()
        if name not in ("potato_eval", "request") and value is not parameters.get(name)
    }
    place, traceback = locate(error, item.config.rootpath)
    traceback = redact(traceback, private) if traceback and outcome in FAULTY else None
    statement = _failed_assert(error)
    return Ending(
        outcome,
        error=redact(_describe(error, statement), private),
        is_after_loop=source.is_after_loop(error, item),
        place=place,
        traceback=traceback,
        error_type=type(error).__name__,
        compared=compared(error, statement, private) if statement else None,
    )


def _is_assertion(error: BaseException | None) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_assertion, error.exceptions))
    if isinstance(error, pytest.fail.Exception):
        return not str(error).startswith("Timeout ")  # pytest-timeout's way to stop a test
    return error is None or isinstance(error, AssertionError)


def _failed_assert(error: BaseException) -> str | None:
    """Return the source of the `assert` that pytest has explained in this error, or "" if that is gone."""
    if not (isinstance(error, AssertionError) and error.__traceback__ and _EXPLANATION.search(_message(error))):
        return None
    entry = pytest.ExceptionInfo.from_exception(error).traceback[-1]
    return str(entry.statement).strip() if entry.frame.code.fullsource else ""


def _describe(error: BaseException, statement: str | None) -> str:
    """Return the exception in a few lines. A failed assert's `statement` takes the place of pytest's explanation."""
    message = _message(error)
    if statement is not None:
        # pytest indents the later lines of the assert's own message.
        message = "\n".join(filter(None, [_EXPLANATION.sub("", message).replace("\n  ", "\n"), statement]))
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return ""
