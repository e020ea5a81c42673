"""This package runs eval cases side by side, within the limits on how many may be in flight.

- In the controller, `pool` adds workers, and `scheduler` hands them the work that `units` has cut.
- In a worker, `loop` asks for that work and runs it.
- `forking` makes workers start sooner, and `threads` lets one process have several cases in flight.

This module turns xdist on for --potato-concurrency. People who never asked for xdist then get its workers, so it also
keeps their debugging aids usable. Every pytest run imports it, so it must stay cheap.
"""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, NoReturn

import pytest

from potato_xdist.config.settings import Settings

if TYPE_CHECKING:
    from potato_xdist.plugin.messages import SchedulingHint
    from potato_xdist.plugin.parallel.forking.handle import Forks

FORKS: "pytest.StashKey[Forks]" = pytest.StashKey()


def _why_no_workers(options: object) -> str | None:
    """Return why pytest's options allow no workers, or None if they do."""
    if not hasattr(options, "numprocesses"):
        return "pytest-xdist is not loaded"
    if getattr(options, "usepdb", False) or getattr(options, "trace", False):
        return "the debugger needs the terminal"
    if any(getattr(options, name, False) for name in ("stepwise", "stepwise_skip", "stepwise_reset")):
        return "--stepwise needs them in order"
    return None


def _wants_workers(settings: Settings | None, options: object) -> bool:
    """Tell whether we are to start workers for --potato-concurrency."""
    if not settings or (settings.concurrency or 1) <= 1 or settings.threads:
        return False
    has_chosen_workers = getattr(options, "tx", None)
    return not _why_no_workers(options) and not has_chosen_workers


def _start_forks(config: pytest.Config, before_conftests: bool) -> None:
    from potato_xdist.plugin.parallel.forking.handle import Forks

    config.stash[FORKS] = forks = Forks(config, before_conftests)
    config.add_cleanup(forks.close)


def fork_template(config: pytest.Config, settings: Settings | None) -> None:
    """Start the processes that workers are forked from, if there will be workers. Call it before any conftest.py."""
    if _wants_workers(settings, config.known_args_namespace):
        _start_forks(config, before_conftests=True)
        # pytest-cov looks here, this early, to learn whether there will be workers.
        config.known_args_namespace.numprocesses = config.known_args_namespace.numprocesses or 1


def turn_on_xdist(config: pytest.Config, settings: Settings | None) -> None:
    """Have xdist start one worker, or those of -n, if --potato-concurrency needs workers. The pool adds the others.

    Call it before xdist reads its options.
    """
    if not settings or not _wants_workers(settings, config.option):
        if FORKS in config.stash:
            del config.stash[FORKS]
        return
    if FORKS not in config.stash:
        _start_forks(config, before_conftests=False)
    config.option.numprocesses = config.option.numprocesses or 1
    if config.option.maxworkerrestart is None:
        config.option.maxworkerrestart = str(4 * (settings.concurrency or 1))  # xdist's own rule


def notes_on_a_serial_run(config: pytest.Config, settings: Settings, hints: Iterable["SchedulingHint"]) -> list[str]:
    """Return a note on why cases ran one at a time, if an option or a marker asked for more."""
    if settings.threads or all(hint.limit < 2 for hint in hints):
        return []
    why = _why_no_workers(config.option) if settings.concurrency else None
    return [f"cases ran one at a time: {why or 'the marker only limits concurrency, so add --potato-concurrency=N'}"]


def keep_as_in_a_serial_run(config: pytest.Config) -> None:
    """In a worker, keep --log-file and -s working, and make `breakpoint()` say why it can't."""
    config.option.log_file_mode = "a"  # Otherwise each worker would write over the others.
    config.pluginmanager.register(sys.modules[__name__])  # for the hook below
    if sys.breakpointhook is sys.__breakpointhook__:
        sys.breakpointhook = _refuse_breakpoint


def pytest_sessionstart(session: pytest.Session) -> None:
    # xdist drops a worker's stdout, so under -s the tests print to stderr. The worker's own terminal reporter has
    # already taken the real stdout, and so stays unseen.
    if session.config.getoption("capture") == "no":
        sys.stdout = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115


def _refuse_breakpoint(*_: object, **__: object) -> NoReturn:
    pytest.fail("breakpoint() needs the terminal, which a worker lacks. Add --potato-concurrency=1.", pytrace=False)
