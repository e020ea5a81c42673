"""Reads an outcome, and an error that is safe to store, from one of pytest's reports."""

import re
from collections.abc import Mapping
from typing import Any

import pytest

from potato_xdist.redaction import redact

_EXPLANATION = re.compile(r"(^|\n)assert .*", re.DOTALL)


def outcome_of(item: pytest.Item, report: pytest.TestReport, error: BaseException | None) -> tuple[str, bool]:
    """The outcome, and whether its error is worth keeping."""
    if report.passed:
        return "passed", False
    is_assertion = report.when == "call" and _is_assertion(error)
    if report.failed:
        return "failed" if is_assertion else "errored", True
    if not hasattr(report, "wasxfail"):
        return "skipped", False
    is_named = any(mark.kwargs.get("raises") for mark in item.iter_markers("xfail"))
    return "xfailed", not (is_assertion or is_named or isinstance(error, pytest.xfail.Exception))


def outcome_of_body(item: pytest.Item, error: BaseException | None) -> str | None:
    """What pytest will make of a body that ended so, where that is certain."""
    if item.get_closest_marker("xfail") or isinstance(error, pytest.xfail.Exception | pytest.exit.Exception):
        return None
    if error is None:
        return "passed"
    if isinstance(error, pytest.skip.Exception):
        return "skipped"
    if isinstance(error, Exception | pytest.fail.Exception):
        return "failed" if _is_assertion(error) else "errored"
    return None


def _is_assertion(error: BaseException | None) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_assertion, error.exceptions))
    if isinstance(error, pytest.fail.Exception):
        return not str(error).startswith("Timeout ")  # pytest-timeout's way to stop a test
    return error is None or isinstance(error, AssertionError)


def describe(error: BaseException, item: pytest.Item, funcargs: Mapping[str, Any]) -> str:
    """The exception in a few lines, without the values that pytest's assertion rewriting would quote."""
    try:
        message = str(error)
    except Exception:
        message = ""
    if isinstance(error, AssertionError) and _EXPLANATION.search(message) and error.__traceback__:
        statement = pytest.ExceptionInfo.from_exception(error).traceback[-1]
        source = str(statement.statement).strip() if statement.frame.code.fullsource else ""
        message = "\n".join(filter(None, [_EXPLANATION.sub("", message), source]))
    values = getattr(getattr(item, "callspec", None), "params", {})
    fixtures = {name: value for name, value in funcargs.items() if name not in values}
    fixtures = {name: value for name, value in fixtures.items() if name not in ("potato_eval", "request")}
    return redact(f"{type(error).__name__}: {message}" if message else type(error).__name__, fixtures)
