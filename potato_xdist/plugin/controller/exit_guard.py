"""In the process that the user started, from before any conftest.py loads: keeps an early death from looking green."""

import atexit
import gc
import os
import sys
from contextlib import suppress
from inspect import currentframe
from pathlib import Path
from traceback import walk_stack
from typing import Any, NoReturn

import pytest

from potato_xdist.config.settings import Settings
from potato_xdist.errors import FAILED

_KEY: "pytest.StashKey[ExitGuard]" = pytest.StashKey()
_NO_VERDICT = (
    "potato-xdist: FAILED: {} would have ended pytest with status 0, but the run has not passed. "
    "Remove that call, or give it another status.\n"
)
_PYTEST_AND_WE = {"potato_xdist", "_pytest", "pluggy"}


def _is_run_by_deepeval() -> bool:
    """Whether `deepeval test run` is what called `pytest.main`."""
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in walk_stack(currentframe()))
    caller = next((name for name in modules if name.partition(".")[0] not in _PYTEST_AND_WE), "")
    return caller.startswith("deepeval.cli.")


class ExitGuard:
    """Removes old reports, marks a part as started, and refuses exit status 0 until the run has passed."""

    def __init__(self, config: pytest.Config) -> None:
        self.removed_reports: list[str] = []
        self.start_marks: list[Path] = []
        self.has_passed = False
        self.has_returned_zero = False  # pytest has, also from a session without a run, such as --help
        # A mistyped option counts too, which pytest refuses before we have any settings.
        self.is_wanted = any(str(each).startswith("--potato-") for each in config.invocation_params.args)
        self._root = config.rootpath
        self._is_whole_program = list(config.invocation_params.args) == sys.argv[1:]
        self._settings: Settings | None = None
        self._guarded_pid: int | None = None
        atexit.register(self._unguard)  # before a conftest.py adds its handlers, so that this one runs after them
        if _is_run_by_deepeval():
            config.add_cleanup(self._keep_deepeval_from_passing)

    @classmethod
    def of(cls, config: pytest.Config) -> "ExitGuard":
        if _KEY not in config.stash:
            config.stash[_KEY] = cls(config)
        return config.stash[_KEY]

    def begin(self, settings: Settings | None) -> "ExitGuard":
        """Called again once pytest is configured, as a conftest.py may have changed the settings."""
        if not settings or settings == self._settings:
            return self
        self._settings = settings
        if settings.wants_a_run:
            self.guard_exit()
        if settings.report:
            from potato_xdist.reports.publish import remove_reports

            self.removed_reports += remove_reports(settings.report)
        if settings.shard:
            from potato_xdist.plugin.controller.workspace import leave_start_mark

            self.start_marks += leave_start_mark(self._root, settings)
        return self

    @property
    def is_guarded(self) -> bool:
        return bool(self._guarded_pid)

    def guard_exit(self) -> None:
        """From now on, this process exits with 0 only if the run has passed."""
        if self._guarded_pid:
            return
        self.is_wanted = True
        self._guarded_pid = os.getpid()
        self._real_exit, os._exit = os._exit, self._exit
        self._stderr = 2
        with suppress(OSError):
            self._stderr = os.dup(2)  # pytest captures the real one while a test runs

    def hurry_exit(self) -> None:
        """For a controller that ran no test itself. pytest and Python would search it for garbage several times."""
        if self._is_whole_program:
            gc.freeze()

    def release(self) -> None:
        """Give `os._exit` back to a program that called `pytest.main`, and goes on."""
        if not self._is_whole_program:
            atexit.unregister(self._unguard)
            self._unguard()

    def _unguard(self) -> None:
        if self._guarded_pid:
            self._guarded_pid = None
            if os._exit == self._exit:
                os._exit = self._real_exit
            if self._stderr != 2:
                os.close(self._stderr)

    def _keep_deepeval_from_passing(self) -> None:
        """Up to 4.0.5, `deepeval test run` exits with 0 unless pytest returned exactly 1.

        pytest has many ways to another status, and some pass no hook. So it is deepeval's own exit that is changed,
        from 0 to 1. This is called as pytest ends, so no test meets the changed `sys.exit`.
        """
        if not self.is_wanted:
            return
        usual = sys.exit

        def exit_as_pytest_did(status: Any = None) -> NoReturn:
            usual(status or (0 if self.has_returned_zero else FAILED))

        sys.exit = exit_as_pytest_did

    def refuses(self, status: object, cause: str) -> bool:
        """Whether this exit status would be a false green. If so, says why."""
        is_zero = status is None or (isinstance(status, int) and status % 256 == 0)
        if self.has_passed or not is_zero or os.getpid() != self._guarded_pid:  # a forked child is not the run
            return False
        with suppress(OSError):
            os.write(self._stderr, b"\n" + _NO_VERDICT.format(cause).encode())
        return True

    def _exit(self, status: int) -> NoReturn:
        self._real_exit(FAILED if self.refuses(status, "os._exit()") else status)
