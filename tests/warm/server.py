"""The warm server: `python server.py SOCKET`. It imports once, and forks a run for each request."""

import atexit
import functools
import gc
import importlib
import importlib.metadata
import io
import marshal
import os
import pkgutil
import re
import runpy
import signal
import socket
import sys
import tempfile
from contextlib import chdir, redirect_stdout, suppress
from pathlib import Path

# Each is left for the run that needs it, as it imports an optional library.
LEFT_OUT = re.compile(r"potato_xdist\.(.*\.)?(__main__|price_list|embeddings|workbooks|yaml_files)\b")
# A run that uses one of these libraries would soon import these modules too.
IMPORTED_ON_USE = {
    "genai_prices.data": ("potato_xdist.calls.price_list",),
    "openai": ("openai.resources.chat.completions", "httpcore2", "genai_prices.data", "potato_xdist.calls.price_list"),
}
# These keep what they find in the environment as they are imported.
READ_THE_ENVIRONMENT = ("potato_xdist.secrets.known",)
REHEARSAL = """
import pytest
@pytest.mark.parametrize("n", range(10))
def test_all_but_one_pass(n):
    assert n > 0
"""


def import_everything():
    import potato_xdist  # before pytest, or it would install its finder

    # Not xdist, which keeps `sys.path` as it is imported.
    for name in ("pytest", "pdb", "execnet"):
        importlib.import_module(name)
    import_modules_of(sys.modules["_pytest"])
    import_modules_of(potato_xdist)


def import_modules_of(package):
    for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        if not LEFT_OUT.match(found.name):
            module = try_to_import(found.name)
            if module and found.ispkg:
                import_modules_of(module)


def try_to_import(name):
    """Return the module, or None. A run that needs it will meet the same error, and the other runs will not."""
    with suppress(Exception):
        return importlib.import_module(name)


def rehearse():
    """Run pytest once without any plugin, so that no fork repeats its late imports or compiles its patterns."""
    import pytest

    path = sys.path.copy()
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    with tempfile.TemporaryDirectory() as folder, chdir(folder), redirect_stdout(io.StringIO()):
        Path("pytest.ini").touch()
        Path("test_rehearsal.py").write_text(REHEARSAL)
        pytest.main(["-q"])
    # A new interpreter would have none of these.
    sys.path[:] = path
    del sys.modules["test_rehearsal"]
    tempfile.tempdir = None
    for name in ("LINES", "COLUMNS"):  # readline sets them, and doesn't tell `os.environ`
        os.unsetenv(name)


def shorten_the_lists_of_plugins():
    """Have `dir()` give only the hooks and fixtures of pytest's plugins and of ours, be they modules or objects.

    Each run examines all their names twice to find these, which takes a sixth of its time.
    """
    from _pytest.config import default_plugins
    from _pytest.fixtures import getfixturemarker

    def hooks_and_fixtures(namespace):
        return [name for name, value in namespace.items() if name.startswith("pytest_") or getfixturemarker(value)]

    @functools.cache
    def names_of_a_class(plugin_class):
        return [name for base in plugin_class.__mro__ for name in hooks_and_fixtures(vars(base))]

    def names_of_an_object(plugin):
        return {*names_of_a_class(type(plugin)), *(name for name in vars(plugin) if name.startswith("pytest_"))}

    for plugin in (sys.modules[f"_pytest.{name}"] for name in default_plugins):
        plugin.__dir__ = hooks_and_fixtures(vars(plugin)).copy

    modules = [module for name, module in sys.modules.items() if name.startswith(("_pytest.", "potato_xdist."))]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    for plugin_class in classes:
        if any(name.startswith("pytest_") for name in vars(plugin_class)):
            plugin_class.__dir__ = names_of_an_object


def compile_the_page():
    html = sys.modules["potato_xdist.reports.html"]
    environment = html._template().environment
    for name in environment.list_templates(extensions=["html"]):
        environment.get_template(name)


def prepare_a_config():
    """Take pytest's first step here: it makes a `Config` with its own plugins and options, and reads nothing yet."""
    import _pytest.config

    def get_config(args=None, plugins=None, **named):
        _pytest.config.get_config = usual  # a process can use the prepared one only once
        if plugins or "PYTEST_DEBUG" in os.environ or any("no:" in str(each) for each in args or ()):
            return usual(args, plugins, **named)
        prepared.invocation_params = prepared.InvocationParams(args=args or (), plugins=plugins, dir=Path.cwd())
        prepared._parser.prog = named.get("prog") or os.path.basename(sys.argv[0])
        return prepared

    usual = _pytest.config.get_config
    prepared = usual()
    _pytest.config.get_config = get_config


def remember_entry_points():
    """Each `-p NAME` reads those of every installed package."""
    known = {each._path: each.entry_points for each in importlib.metadata.distributions()}
    usual = importlib.metadata.Distribution.entry_points.fget
    importlib.metadata.PathDistribution.entry_points = property(
        lambda package: known[package._path] if package._path in known else usual(package)
    )


def send(connection, message, files=()):
    socket.send_fds(connection, [marshal.dumps(message)], files)


def receive(connection):
    """A message and its files. Ends the process if the other end has closed."""
    message, files, _, _ = socket.recv_fds(connection, 1 << 17, 3)
    if not message:
        os._exit(0)
    return marshal.loads(message), files


def serve(connection):
    """Return only in a fork, with the request that it is to run."""
    gc.freeze()  # or each fork would copy every page as it searched for garbage
    gc.enable()
    while True:
        request, files = receive(connection)
        if "poll" in request:
            pid, status = os.waitpid(request["poll"], os.WNOHANG)
            send(connection, os.waitstatus_to_exitcode(status) if pid else None)
        elif os.fork():
            for file in files:
                os.close(file)
        else:
            os.setsid()
            send(connection, os.getpid())  # only now can the test signal its group
            connection.close()
            for number, file in enumerate(files[:2], 1):
                os.dup2(file, number)
                os.close(file)
            if "libraries" in request:
                return serve_with(request["libraries"], socket.socket(fileno=files[2]))
            return request


def serve_with(libraries, connection):
    """Become another server, which has imported these too."""
    gc.disable()
    for library in libraries:
        for name in (library, *IMPORTED_ON_USE.get(library, ())):
            try_to_import(name)
    return serve(connection)


def settle_in(request):
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["environment"])
    for name in READ_THE_ENVIRONMENT:
        importlib.reload(sys.modules[name])


class SpareWorker:
    """A child that a run forks before pytest starts, to stand for a Python that xdist starts later."""

    def __init__(self):
        self._connection, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.pid = os.fork()
        if not self.pid:
            for spare in (self, *SPARES):
                spare._connection.close()
            SPARES.clear()
            become_worker(theirs)
        theirs.close()

    def start(self, code):
        (stdin, to_stdin), (from_stdout, stdout) = os.pipe(), os.pipe()
        request = {"code": code, "folder": os.getcwd(), "environment": dict(os.environ)}
        with self._connection:
            send(self._connection, request, [stdin, stdout, 2])
        os.close(stdin)
        os.close(stdout)
        return open(to_stdin, "wb"), open(from_stdout, "rb")

    def wait(self):
        with suppress(ChildProcessError):
            return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])

    def kill(self):
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL)


SPARES = []


def become_worker(connection):
    """As `python -u -c CODE`."""
    with open(os.devnull, "wb") as nothing:  # the test reads the run's output until nobody holds it
        os.dup2(nothing.fileno(), 1)
        os.dup2(nothing.fileno(), 2)
    with connection:
        request, streams = receive(connection)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdin = sys.__stdin__ = open(0, closefd=False)  # noqa: SIM115
    unbuffered = io.FileIO(2, "w", closefd=False)
    sys.stderr = sys.__stderr__ = io.TextIOWrapper(unbuffered, errors="backslashreplace", write_through=True)
    settle_in(request)
    sys.argv[:] = ["-c"]
    sys.path.insert(0, "")
    exec(request["code"], {"__name__": "__main__"})
    sys.exit()


def keep_spare_workers(count):
    """Workers beyond these are new interpreters."""
    from execnet import gateway_base, gateway_io

    def start(command, execmodel):
        if not SPARES or command[:-1] != [sys.executable, "-u", "-c"] or python_variables() != at_start:
            return usual(command, execmodel)
        spare = SPARES.pop(0)
        pipes = gateway_base.Popen2IO(*spare.start(command[-1]), execmodel)
        pipes.wait, pipes.kill = spare.wait, spare.kill
        return pipes

    at_start = python_variables()
    for _ in range(count):
        SPARES.append(SpareWorker())
    usual, gateway_io.Popen2IOMaster = gateway_io.Popen2IOMaster, start


def python_variables():
    return {name: value for name, value in os.environ.items() if name.startswith("PYTHON")}


def workers_asked_for(line):
    if "--potato-concurrency" in line and "--potato-threads" not in line:
        return 0  # the plugin forks its own
    given = re.search(r"(?:^| )-n ?(\d+|auto)", line)
    if not given:
        return line.count("popen")
    return os.cpu_count() if given[1] == "auto" else int(given[1])


def run(request):
    """As `python -m MODULE ARGUMENT...`, or as `python SCRIPT ARGUMENT...` if the module is the path of a script."""
    settle_in(request)
    if request["module"].endswith(".py"):
        sys.argv[1:] = request["arguments"]
        sys.path.insert(0, os.path.dirname(os.path.abspath(request["module"])))
        runpy.run_path(request["module"], run_name="__main__")
        sys.exit()
    if count := workers_asked_for(" ".join(request["arguments"])):
        keep_spare_workers(count + 1)  # one may die
    sys.argv[1:] = request["arguments"]
    sys.path[:0] = request["path"]
    runpy.run_module(request["module"], run_name="__main__", alter_sys=True)


def main():
    status = None

    @atexit.register  # first, so it runs last
    def exit_without_teardown(real_exit=os._exit):
        """Threads and exit handlers have ended. To take the modules apart would cost a quarter of a run."""
        if isinstance(status, int):
            with suppress(OSError, ValueError):  # Python's own exit then reports it
                sys.stdout.flush()
                sys.stderr.flush()
                real_exit(status % 256)

    del sys.path[0]
    signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.disable()
    import_everything()
    remember_entry_points()
    shorten_the_lists_of_plugins()
    compile_the_page()
    rehearse()
    prepare_a_config()
    try:
        run(serve(socket.socket(fileno=int(sys.argv[1]))))
    except SystemExit as stop:
        status = stop.code or 0
        raise


if __name__ == "__main__":
    main()
