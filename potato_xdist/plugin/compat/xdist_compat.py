"""This module has every private name that we take from xdist or execnet. Any run with concurrency uses them all."""

import sys
import time
from collections.abc import Callable
from typing import IO, Any, Protocol

import pytest


class KillableProcess(Protocol):
    """A `KillableProcess` is what execnet needs of the process that a worker runs in."""

    def wait(self) -> object: ...

    def kill(self) -> None: ...


class XdistSession:
    """An `XdistSession` steers the controller's side of xdist."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._session: Any = config.pluginmanager.get_plugin("dsession")

    def replace_scheduler(self, scheduler: Any) -> None:
        """Put our scheduler in the place of xdist's. That is possible until a worker's collection reaches it.

        The public hook for this runs too early, before any mark is known.
        """
        for node in self._session.sched.nodes:
            scheduler.add_node(node)
        self._session.sched = scheduler

    @property
    def is_stopping(self) -> bool:
        return bool(self._session.shuttingdown or self._session.shouldstop)

    def stop(self, reason: str) -> None:
        """Have xdist end the session, as for -x. An earlier reason is kept."""
        self._session.shouldstop = self._session.shouldstop or reason

    def add_worker(self) -> None:
        """Start one more local worker, as xdist does to replace one that has crashed."""
        import execnet

        manager = self._session.nodemanager
        spec = execnet.XSpec("execmodel=main_thread_only//popen")
        manager.group.allocate_id(spec)
        self._session._active_nodes.add(manager.setup_node(spec, self._session.queue.put))

    def call_soon(self, function: Callable[[], None]) -> None:
        """Have the main thread call this function between two of the workers' events. Any thread may ask."""
        # xdist handles an event by calling its own method `worker_<name of the event>`.
        self._session.worker_potato_xdist = lambda function: function()
        self._session.queue.put(("potato_xdist", {"function": function}))

    def stop_reporting_starts(self) -> None:
        """Silence xdist's "ready: 3/4 workers", which would be written over the tests' progress."""
        if reporter := self._config.pluginmanager.get_plugin("terminaldistreporter"):
            self._config.pluginmanager.unregister(reporter)
            self._session.terminal = None

    def drop_repeated_start_warnings(self) -> None:
        """Show a warning from start-up or collection once, and not once for each worker."""
        seen: set[tuple[str, str, str]] = set()
        record = self._session.worker_warning_recorded

        def record_once(warning_message: Any, when: str, **where: Any) -> None:
            if when != "runtest":
                key = (str(warning_message), when, where["nodeid"])
                if key in seen:
                    return
                seen.add(key)
            record(warning_message=warning_message, when=when, **where)

        self._session.worker_warning_recorded = record_once


def start_workers_with(
    config: pytest.Config, start: Callable[[list[str]], tuple[IO[bytes], IO[bytes], KillableProcess]]
) -> None:
    """Have execnet call `start` in place of starting a local worker itself.

    `start` gets the command of an ordinary worker, and returns a worker's stdin, its stdout and its process.
    """
    from execnet import gateway_base, gateway_io

    def create_io(spec: Any, execmodel: Any) -> Any:
        if not spec.popen or spec.python:
            return usual(spec, execmodel)
        stdin, stdout, process = start(gateway_io.popen_args(spec))
        io: Any = gateway_base.Popen2IO(stdin, stdout, execmodel)
        io.wait = process.wait
        io.kill = process.kill
        return io

    usual = gateway_io.create_io
    gateway_io.create_io = create_io
    config.add_cleanup(lambda: setattr(gateway_io, "create_io", usual))


def serve_as_worker() -> None:
    """Make this process a worker, which talks to execnet on its stdin and stdout."""
    from execnet.gateway_io import popen_bootstrapline

    sys.argv[:] = ["-c"]
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", closefd=False)  # noqa: SIM115
    exec(popen_bootstrapline, {"__name__": "__main__"})


class XdistWorker:
    """An `XdistWorker` lets a loop of our own run a worker's tests. xdist's starts none before it knows the next."""

    def __init__(self, session: pytest.Session, on_shutdown: Callable[[], None]) -> None:
        plugins = session.config.pluginmanager.get_plugins()
        self._interactor: Any = next(plugin for plugin in plugins if type(plugin).__name__ == "WorkerInteractor")
        self._session = session
        # Our scheduler sends its work on our own channel, so the only command on xdist's is to shut down.
        self._interactor.channel.setcallback(lambda command: on_shutdown(), endmarker=None)

    def run(self, index: int, nextitem: pytest.Item | None) -> None:
        """Run the test at this index of the collection, and tell xdist's controller that it is done."""
        self._interactor.item_index = index
        start = time.perf_counter()
        self._session.config.hook.pytest_runtest_protocol(item=self._session.items[index], nextitem=nextitem)
        self._interactor.sendevent("runtest_protocol_complete", item_index=index, duration=time.perf_counter() - start)
