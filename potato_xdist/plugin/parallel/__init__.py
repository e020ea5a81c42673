"""Runs eval cases side by side, within the limits on how many may be in flight.

In the controller, `engine` turns xdist on, `pool` adds workers, and `scheduler` hands them `units` of work.
In a worker, `hints` describes the tests to the scheduler, and `loop` runs the units.
`forking` makes workers start sooner, and `threads` lets one worker have several cases in flight.

Decides whether --potato-concurrency runs its cases in workers, and if so turns xdist on.

With concurrency, people who never asked for xdist get its workers. These keep their debugging aids usable.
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


def _obstacle(options: object) -> str | None:
    """Why there can be no workers."""
    if not hasattr(options, "numprocesses"):
        return "pytest-xdist is not loaded"
    if getattr(options, "usepdb", False) or getattr(options, "trace", False):
        return "the debugger needs the terminal"
    if any(getattr(options, name, False) for name in ("stepwise", "stepwise_skip", "stepwise_reset")):
        return "--stepwise needs them in order"
    return None


def _wants_workers(settings: Settings | None, options: object) -> bool:
    """With --tx, the user has chosen them."""
    is_asked = settings and (settings.concurrency or 1) > 1 and not settings.threads
    return bool(is_asked and not _obstacle(options) and not getattr(options, "tx", None))


def _start_forks(config: pytest.Config, before_conftests: bool) -> None:
    from potato_xdist.plugin.parallel.forking.handle import Forks

    config.stash[FORKS] = forks = Forks(config, before_conftests)
    config.add_cleanup(forks.close)


def fork_template(config: pytest.Config, settings: Settings | None) -> None:
    """Before any conftest.py loads."""
    if _wants_workers(settings, config.known_args_namespace):
        _start_forks(config, before_conftests=True)
        # pytest-cov looks here, this early, to learn whether there will be workers.
        config.known_args_namespace.numprocesses = config.known_args_namespace.numprocesses or 1


def turn_on_xdist(config: pytest.Config, settings: Settings | None) -> None:
    """Before xdist reads its options. It starts one worker, or those of -n, and the pool adds the others."""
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
    """Says why cases ran one at a time, where an option or a marker asked for more."""
    if settings.threads or all(hint.limit < 2 for hint in hints):
        return []
    why = _obstacle(config.option) if settings.concurrency else None
    return [f"cases ran one at a time: {why or 'the marker only limits concurrency, so add --potato-concurrency=N'}"]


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
