"""Reads how a test ended, with an error that is safe to store, from one of pytest's reports."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import pytest

from potato_xdist.model.results import FAULTY, Ending
from potato_xdist.plugin.collection import markers, source
from potato_xdist.plugin.compat import pytest_compat
from potato_xdist.plugin.worker import comparisons, tracebacks
from potato_xdist.secrets.in_errors import redact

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
    place, traceback = tracebacks.locate(error, item.config.rootpath)
    traceback = redact(traceback, private) if traceback and outcome in FAULTY else None
    statement = _failed_assert(error)
    return Ending(
        outcome,
        error=redact(_describe(error, statement), private),
        is_after_loop=source.is_after_loop(error, item),
        place=place,
        traceback=traceback,
        error_type=type(error).__name__,
        compared=comparisons.compared(error, statement, private) if statement else None,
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
