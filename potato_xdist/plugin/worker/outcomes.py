"""This module turns the way that a test ended into an `Ending`, which holds nothing that is unsafe to store.

An ending has the outcome, the error's text, the place and the traceback, and the values that a failed `assert`
compared. The module also makes pytest's own report of the ending safe to send to the controller.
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

from potato_xdist.model.codec import plain_without_reprs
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

_MAX_FRAMES = 8  # of the project, in a stored traceback
_TEST_RUNNERS = frozenset({"potato_xdist", "_pytest", "pluggy", "unittest"})
_MAX_CHARACTERS = 4_000  # of each compared value
# Nobody asks for a comparison whose failure a test caught, so such comparisons are dropped once there are this many.
_MAX_COMPARISONS = 1_000
# The compared values are kept on the error, since a case that ran beside others is asked for its ending twice.
_COMPARED_ATTRIBUTE = "_potato_compared"
_EXPLANATION = re.compile(r"(^|\n)assert .*", re.DOTALL)  # what pytest adds to a failed assert's message
_EXCUSING_MARKS = frozenset({"skip", "skipif", "xfail"})


class Outcomes:
    """An `Outcomes` reads pytest's reports, and knows which cases had a skip or xfail mark from the start.

    Make it before any test runs, because a mark that a test adds later excuses nothing.
    """

    def __init__(self, cases: Iterable[pytest.Item]) -> None:
        inherited_marks = cache(lambda parent: _excusing_marks(parent.iter_markers()))
        self._marks: dict[pytest.Item, list[pytest.Mark]] = {}
        for item in cases:
            marks = _excusing_marks(item.own_markers) + inherited_marks(item.parent)
            if marks:
                self._marks[item] = marks

    def of_report(self, item: pytest.Item, report: pytest.TestReport, error: BaseException | None) -> Ending:
        """Return the ending of a phase that didn't pass. `error` is what the phase raised, if anything."""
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
        """Tell whether a mark that the test had from the start is the cause of this skip or xfail."""
        # An excused case needs no score. So nothing that happens while the test runs may excuse it:
        #
        #     the mark                      the test                    is it excused?
        #     skipif(True, ...)             doesn't run                 yes
        #     none, or skipif(False, ...)   calls pytest.skip()         no
        #     xfail                         fails an assert             yes
        #     xfail                         raises TimeoutError         no
        #     xfail(raises=TimeoutError)    raises TimeoutError         yes
        if pytest_compat.has_unittest_mark(item, outcome):
            return True
        marks = self._marks.get(item, [])
        if not marks:
            return False
        if len(marks) != len(_excusing_marks(item.iter_markers())):  # The test or a fixture has added a mark.
            return False
        if isinstance(error, pytest.skip.Exception | pytest.xfail.Exception):
            return pytest_compat.is_raised_by_a_mark(error)
        names_the_error = any(mark.kwargs.get("raises") for mark in marks)
        return outcome == "xfailed" and (is_assertion or names_the_error)


def _reason(report: pytest.TestReport) -> str:
    """Return the reason of a skip or an xfail, without the words that pytest puts before it."""
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped").removeprefix(": ")
    return str(getattr(report, "wasxfail", "")).removeprefix("reason: ")


def _excusing_marks(marks: Iterable[pytest.Mark]) -> list[pytest.Mark]:
    return [mark for mark in marks if mark.name in _EXCUSING_MARKS]


def of_body(item: pytest.Item, error: BaseException | None, fixtures: Mapping[str, Any]) -> Ending | None:
    """Return the ending that pytest will give to a test whose body raised `error`, or None if that is not certain.

    Under --potato-threads, a body may end long before pytest reports it. `error` is None if the body returned.
    """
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
    """Describe an error. The values of the test's `fixtures` may hold secrets, which are kept out of the texts."""
    parameters = markers.parameters(item)
    private = {
        name: value
        for name, value in fixtures.items()
        if name not in ("potato_eval", "request") and value is not parameters.get(name)
    }
    place, traceback = _locate(error, item.config.rootpath)
    traceback = redact(traceback, private) if traceback and outcome in FAULTY else None
    statement = _failed_assert(error)
    return Ending(
        outcome,
        error=redact(_describe_error(error, statement), private),
        is_after_loop=source.is_after_loop(error, item),
        place=place,
        traceback=traceback,
        error_type=type(error).__name__,
        compared=_compared_values(error, statement, private) if statement else None,
    )


def _is_assertion(error: BaseException | None) -> bool:
    """Tell whether a test that failed with this error has the outcome "failed", and not "errored"."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_assertion, error.exceptions))
    if isinstance(error, pytest.fail.Exception):
        return not str(error).startswith("Timeout ")  # That is how pytest-timeout stops a test.
    return error is None or isinstance(error, AssertionError)


def _failed_assert(error: BaseException) -> str | None:
    """Return the source of the `assert` that raised this error.

    The result is "" if the source is gone, and None if pytest has explained no `assert` in this error.
    """
    if not (isinstance(error, AssertionError) and error.__traceback__ and _EXPLANATION.search(_message(error))):
        return None
    entry = pytest.ExceptionInfo.from_exception(error).traceback[-1]
    return str(entry.statement).strip() if entry.frame.code.fullsource else ""


def _describe_error(error: BaseException, statement: str | None) -> str:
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


class _TracebackEntry(NamedTuple):
    file: str
    line: int
    function: str


def _locate(error: BaseException, root: Path) -> tuple[str | None, str | None]:
    """Return the project's last line that an error passed through, and a short traceback. No variable is read.

    The traceback has the project's frames, and then the library's frame that raised, if one did.
    """
    stack = list(walk_tb(error.__traceback__))
    entries = (_TracebackEntry(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in stack)
    # `groupby` drops the repeats of a recursion.
    own = [entry for entry, _ in groupby(entries) if is_project_file(entry.file)]
    if not own:
        return None, None
    # Of 12 frames, this keeps the first, then "... 4 more", and then the last 7.
    first, *later = own
    lines = [_describe_entry(entry, root) for entry in [first, *later[-(_MAX_FRAMES - 1) :]]]
    if len(own) > _MAX_FRAMES:
        lines.insert(1, f"... {len(own) - _MAX_FRAMES} more")
    last, line = stack[-1]
    module = str(last.f_globals.get("__name__"))
    if not is_project_file(last.f_code.co_filename) and module.partition(".")[0] not in _TEST_RUNNERS:
        lines.append(f"{module}:{line} in {last.f_code.co_name}")
    return _place(own[-1], root), "\n".join(lines)


def _place(entry: _TracebackEntry, root: Path) -> str:
    return escape_surrogates(f"{relative_path(os.path.join(root, entry.file), root)}:{entry.line}")


def _describe_entry(entry: _TracebackEntry, root: Path) -> str:
    code = linecache.getline(entry.file, entry.line).strip()
    heading = f"{_place(entry, root)} in {shorten(entry.function, 80)}"
    # A line is whole or left out, as half of a secret would not be recognized.
    return f"{heading}\n    {code}" if 0 < len(code) <= 160 else heading


class _RunningFunction(NamedTuple):
    """A `_RunningFunction` identifies one call of a function, so that a comparison can be matched with its error."""

    frame: int  # its identity, as the frame itself would keep the test's fixtures alive
    code: CodeType


# This has the left value, the operator and the right value of each failed comparison, until its error is described.
_comparisons: dict[_RunningFunction, tuple[object, str, object]] = {}


def note_comparison(op: str, left: object, right: object) -> None:
    """Keep the values of a comparison, while pytest explains a failed `assert`. Of several in one, the last counts.

    pytest's own explanation is no source for them. It cuts and splits texts, so that a secret in it can't be
    recognized. It also quotes every object on the way to a value, such as the client in `client.ask() == 2`.
    """
    for frame, _ in walk_stack(inspect.currentframe()):
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _TEST_RUNNERS:
            if len(_comparisons) >= _MAX_COMPARISONS:
                _comparisons.clear()
            _comparisons[_running_function(frame)] = left, op, right
            return


def _compared_values(error: BaseException, statement: str, fixtures: Mapping[str, Any]) -> ComparedValues | None:
    """Return what the `assert` that raised `error` compared, without secrets. `statement` is its source."""
    if _COMPARED_ATTRIBUTE not in vars(error):
        *_, (frame, _) = walk_tb(error.__traceback__)
        found = _comparisons.pop(_running_function(frame), None)
        vars(error)[_COMPARED_ATTRIBUTE] = _redacted(*found, statement, fixtures) if found else None
    result: ComparedValues | None = vars(error)[_COMPARED_ATTRIBUTE]
    return result


def _running_function(frame: FrameType) -> _RunningFunction:
    return _RunningFunction(id(frame), frame.f_code)


def _redacted(
    left: object, op: str, right: object, statement: str, fixtures: Mapping[str, Any]
) -> ComparedValues | None:
    """Return the compared values without secrets, or None if the statement doesn't show a comparison."""
    try:
        nodes = list(ast.walk(ast.parse(statement)))
    except (SyntaxError, ValueError):  # It is part of a longer statement, so we can't tell what it reads.
        return None
    if not any(isinstance(node, ast.Compare) for node in nodes):
        return None
    # Sometimes only the source shows that a value is a secret, as in `assert login().token == expected`.
    is_private = any(name == "environ" or is_secret_name(name) for name in _names_read(nodes))

    def stored(value: object) -> Any:
        if value is os.environ or (is_private and not (value is None or isinstance(value, bool))):
            return MARK
        return redact_unlogged(plain_without_reprs(value), _MAX_CHARACTERS, redactor(fixtures))

    return ComparedValues(stored(left), op, stored(right))


def _names_read(nodes: list[ast.AST]) -> Iterator[str]:
    """Yield the names of the variables, attributes and fields that these nodes read.

    `row["token"]` and `row.get("token")` read a field. In `"reset_password" in calls`, the text is only data.
    """
    for node in nodes:
        match node:
            case (
                ast.Name(id=name)
                | ast.Attribute(attr=name)
                | ast.Subscript(slice=ast.Constant(value=str(name)))
                | ast.Call(func=ast.Attribute(attr="get" | "getenv"), args=[ast.Constant(value=str(name)), *_])
            ):
                yield name


def escape_reports(config: pytest.Config) -> None:
    """From here on, escape lone surrogates in the reports that this worker sends.

    One in a model's text would crash xdist's worker, where a serial run just reports it. The hook below only costs time
    until a report holds some text, so this module is not registered as a plugin before that.
    """
    if not config.pluginmanager.has_plugin(__name__):
        config.pluginmanager.register(sys.modules[__name__])


@pytest.hookimpl(wrapper=True)
def pytest_report_to_serializable(report: pytest.TestReport) -> Generator[None, Any, Any]:
    data = yield
    return _sendable(data) if report.longrepr or report.sections else data


def _sendable(value: Any) -> Any:
    """Return a copy of a serialized report in which no string has a lone surrogate."""
    if type(value) is dict:
        return {key: _sendable(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_sendable, value))
    return escape_surrogates(value) if isinstance(value, str) else value
