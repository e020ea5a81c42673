"""The template's own process: it imports what the keeper tells it to, and forks workers."""

import os
import signal
from multiprocessing.connection import Connection
from typing import NoReturn

from potato_xdist.plugin.parallel.forking.child import Inheritance, fork_worker
from potato_xdist.plugin.parallel.forking.messages import Import, Setup, StartWorker, SuiteImported, receive_streams
from potato_xdist.plugin.parallel.forking.preload import Preloader
from potato_xdist.plugin.parallel.forking.tls import TlsContext

IMPORT_SECONDS = 120  # after which an import counts as hung


def serve(keeper: Connection, setup: Setup, inheritance: Inheritance) -> NoReturn:
    preloader = Preloader(inheritance, setup.warnings_are_errors)
    while True:
        request: Import | SuiteImported | TlsContext | StartWorker = keeper.recv()
        if isinstance(request, Import):
            signal.alarm(IMPORT_SECONDS)  # which ends this process
            imported = preloader.load(request)
            signal.alarm(0)
            keeper.send(imported)
        elif isinstance(request, SuiteImported):
            preloader.expect_later_changes(request)
        elif isinstance(request, TlsContext):
            if context := request.make():
                inheritance.tls_contexts.append((request, context))
        else:
            streams = receive_streams(keeper)
            preloader.get_ready_to_fork()
            keeper.send(fork_worker(request, streams, inheritance, [keeper]))
            for stream in streams:
                os.close(stream)
