"""The template's own process: it imports what the first worker imports, and forks the others."""

import gc
import os
import signal
import socket
import sys
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait

import pytest

from potato_xdist.plugin.forking import child
from potato_xdist.plugin.forking.handle import StartWorker
from potato_xdist.plugin.forking.packages import Packages
from potato_xdist.plugin.forking.preload import Preloader


def serve(controller: Connection, config: pytest.Config) -> None:
    interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)  # it ends when the controller does
    gc.disable()
    with open(os.devnull, "r+b") as nothing:
        for stream in range(3):
            os.dup2(nothing.fileno(), stream)
    packages = Packages()
    imports, tracer = Pipe(duplex=False)
    preloader = Preloader(config, own_files={controller.fileno(), imports.fileno(), tracer.fileno()})
    while True:
        if imports in wait([each for each in (imports, controller) if not each.closed]):
            try:
                preloader.load(imports.recv())
            except (EOFError, OSError):
                imports.close()
            continue
        try:
            request: StartWorker = controller.recv()
            reply: int | str | None = preloader.doubt()
            with socket.socket(fileno=os.dup(controller.fileno())) as carrier:
                streams = socket.recv_fds(carrier, 1, 3)[1]
        except (EOFError, OSError):
            return
        if not reply:
            try:
                reply = os.fork()
            except OSError as error:
                reply = f"the system refused to fork ({error.strerror})"
        if reply == 0:
            controller.close()
            imports.close()
            signal.signal(signal.SIGINT, interrupt)
            sys.meta_path[:] = [each for each in sys.meta_path if each is not preloader.assertion_hook]
            child.run(request, streams, preloader.preloaded, packages, None if tracer.closed else tracer)
        tracer.close()  # only the first worker has it
        for stream in streams:
            os.close(stream)
        with suppress(OSError):
            controller.send(reply)
