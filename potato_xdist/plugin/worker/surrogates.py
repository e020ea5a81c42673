"""A lone surrogate in a model's text would crash xdist's worker, where a serial run just reports it."""

import sys
from collections.abc import Generator
from typing import Any

import pytest

from potato_xdist.util.text import escape_surrogates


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
