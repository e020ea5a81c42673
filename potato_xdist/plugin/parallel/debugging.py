"""With concurrency, people who never asked for xdist get its workers. These keep their debugging aids usable."""

import sys
from typing import NoReturn

import pytest


def keep_as_in_a_serial_run(config: pytest.Config) -> None:
    config.option.log_file_mode = "a"  # or each worker would write over the others
    config.pluginmanager.register(sys.modules[__name__])
    if sys.breakpointhook is sys.__breakpointhook__:
        sys.breakpointhook = _no_terminal


def pytest_sessionstart(session: pytest.Session) -> None:
    # xdist drops a worker's stdout. By now the worker's own terminal reporter has taken it, and stays unseen.
    if session.config.getoption("capture") == "no":
        sys.stdout = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115


def _no_terminal(*_: object, **__: object) -> NoReturn:
    pytest.fail("breakpoint() needs the terminal, which a worker lacks. Add --potato-concurrency=1.", pytrace=False)
