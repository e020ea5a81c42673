"""This module keeps an early death of the controller from looking green.

With an option that asks for a run, the guard is up before any conftest.py loads. Otherwise it goes up when collection
finds an eval case. Until then it patches nothing.
"""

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
_PACKAGES_INSIDE_A_RUN = {"potato_xdist", "_pytest", "pluggy"}
_STDERR = 2


def _is_run_by_deepeval() -> bool:
    """Tell whether `deepeval test run` is what called `pytest.main`."""
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in walk_stack(currentframe()))
    caller = next((name for name in modules if name.partition(".")[0] not in _PACKAGES_INSIDE_A_RUN), "")
    return caller.startswith("deepeval.cli.")


class ExitGuard:
    """An `ExitGuard` refuses exit status 0 until the run has passed.

    It also removes old reports and marks a part as started, so that an earlier run's files can't stand for this one.
    """

    def __init__(self, config: pytest.Config) -> None:
        self.removed_reports: list[str] = []
        self.start_marks: list[Path] = []
        self.has_passed = False
        self.has_returned_zero = False  # pytest also returns 0 from a session without a run, such as --help.
        # This tells whether the user wants our verdict. A mistyped option counts too, which pytest refuses before we
        # have any settings.
        self.is_wanted = any(str(argument).startswith("--potato-") for argument in config.invocation_params.args)
        self._root = config.rootpath
        # This is false if another program has called `pytest.main`, and goes on afterwards.
        self._is_whole_program = list(config.invocation_params.args) == sys.argv[1:]
        self._settings: Settings | None = None
        self._guarded_pid: int | None = None
        # Exit handlers run last to first. This one is added before any of a conftest.py's, so that the guard outlasts
        # those even if it goes up only after collection. It does nothing if the guard never went up.
        atexit.register(self._unguard)
        if _is_run_by_deepeval():
            config.add_cleanup(self._keep_deepeval_from_passing)

    @classmethod
    def of(cls, config: pytest.Config) -> "ExitGuard":
        """Return this session's guard. The first call makes it."""
        if _KEY not in config.stash:
            config.stash[_KEY] = cls(config)
        return config.stash[_KEY]

    def begin(self, settings: Settings | None) -> "ExitGuard":
        """Act on the settings. Call this again once pytest is configured, as a conftest.py may have changed them."""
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
        """From now on, let this process exit with 0 only if the run has passed."""
        if self._guarded_pid:
            return
        self.is_wanted = True
        self._guarded_pid = os.getpid()
        self._real_exit = os._exit
        os._exit = self._exit
        self._stderr = _STDERR
        with suppress(OSError):
            self._stderr = os.dup(_STDERR)  # pytest captures the real one while a test runs.

    def hurry_exit(self) -> None:
        """Spare a controller that ran no test itself the searches for garbage that pytest and Python make at exit."""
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
            if self._stderr != _STDERR:
                os.close(self._stderr)

    def _keep_deepeval_from_passing(self) -> None:
        """Turn deepeval's own exit status from 0 into 1, unless pytest returned 0.

        Up to 4.0.5, `deepeval test run` exits with 0 unless pytest returned exactly 1. pytest has many ways to another
        status, and some pass no hook. This is called as pytest ends, so no test meets the changed `sys.exit`.
        """
        if not self.is_wanted:
            return
        usual_exit = sys.exit

        def exit_as_pytest_did(status: Any = None) -> NoReturn:
            usual_exit(status or (0 if self.has_returned_zero else FAILED))

        sys.exit = exit_as_pytest_did

    def refuses(self, status: object, cause: str) -> bool:
        """Tell whether this exit status would be a false green. If so, print that `cause` gave it."""
        # A shell sees only the lowest byte, so `sys.exit(256)` is as green as `sys.exit(0)` and `sys.exit()`.
        is_zero = status is None or (isinstance(status, int) and status % 256 == 0)
        if self.has_passed or not is_zero or os.getpid() != self._guarded_pid:  # A forked child is not the run.
            return False
        with suppress(OSError):
            os.write(self._stderr, b"\n" + _NO_VERDICT.format(cause).encode())
        return True

    def _exit(self, status: int) -> NoReturn:
        self._real_exit(FAILED if self.refuses(status, "os._exit()") else status)
