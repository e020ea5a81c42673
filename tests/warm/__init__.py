"""Starts `python -m MODULE` by forking a server that has already imported pytest and the package.

The fork is a real process, with its own session, environment, folder, signals and exit status.
"""

import atexit
import marshal
import os
import select
import shlex
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path


def start_server(environment):
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        process = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("server.py"), str(theirs.fileno())],
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    return Server(process, ours)


class Server:
    """Our end of server.py."""

    def __init__(self, process, connection):
        self._process = process
        self._socket = connection
        self._lock = threading.Lock()
        atexit.register(self._close)

    def with_libraries(self, libraries):
        """Fork another server, which imports those of the libraries that it can."""
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            return Server(self._fork({"libraries": libraries}, theirs.fileno()), ours)

    def start(self, module, arguments, folder, environment):
        command = {"module": module, "arguments": arguments, "path": [os.path.realpath(folder)]}
        return self._fork(command | {"folder": str(folder), "environment": environment})

    def _fork(self, request, *more_files):
        ours, theirs = os.pipe()
        try:
            return Process(self, self.ask(request, [theirs, theirs, *more_files]), ours)
        finally:
            os.close(theirs)

    def fileno(self):
        return self._socket.fileno()

    def shell_function(self, name, module=None):
        """Bash's `name` then starts a warm run. Bash must inherit `fileno()`, and nothing else may use it meanwhile.

        Without a `module`, the function takes the path of a script as its first argument.
        """
        client = [sys.executable, "-IS", str(Path(__file__).with_name("client.py")), str(self.fileno())]
        if module:
            client.append(module)
        return f'{name}() {{ {shlex.join(client)} "$@"; }}\n'

    def ask(self, request, files=()):
        with self._lock:
            try:
                socket.send_fds(self._socket, [marshal.dumps(request)], files)
                return marshal.loads(self._socket.recv(100))
            except (ConnectionError, EOFError):
                raise RuntimeError(f"the warm server has died:\n{self._process.stdout.read()}") from None

    def _close(self):
        self._socket.close()
        self._process.wait()
        self._process.stdout.close()


class Process:
    """What the tests use of a `subprocess.Popen`."""

    def __init__(self, server, pid, output):
        self._server = server
        self.pid = pid
        self.returncode = None
        self.stdout = open(output, errors="replace")  # noqa: SIM115

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stdout.close()
        self.wait()

    def poll(self):
        if self.returncode is None:
            self.returncode = self._server.ask({"poll": self.pid})
        return self.returncode

    def wait(self, timeout=180):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(f"process {self.pid}", timeout)
            time.sleep(0.002)
        return self.returncode

    def communicate(self, timeout=180):
        deadline = time.monotonic() + timeout
        output = b""
        with self.stdout:
            while True:
                if not select.select([self.stdout], [], [], max(0, deadline - time.monotonic()))[0]:
                    raise subprocess.TimeoutExpired(f"process {self.pid}", timeout, output)
                piece = os.read(self.stdout.fileno(), 65536)
                if not piece:
                    break
                output += piece
        self.wait(timeout)
        return output.decode(errors="replace").replace("\r\n", "\n").replace("\r", "\n"), None

    def send_signal(self, sign):
        if self.poll() is None:
            os.kill(self.pid, sign)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)
