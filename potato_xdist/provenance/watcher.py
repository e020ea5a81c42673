"""Watches which of the project's files a process reads and writes, and which variables it looks up."""

import os
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from potato_xdist.provenance import variables
from potato_xdist.provenance.conditions import IN_FILE, Conditions
from potato_xdist.provenance.digests import file_digest, setting_digests, variable_digest
from potato_xdist.provenance.imports import OURS, is_of_python, is_own, own_modules
from potato_xdist.provenance.mentions import mentioned, texts_in
from potato_xdist.secrets.env_files import is_env_file, read_env_file
from potato_xdist.secrets.names import is_secret_file, is_secret_setting
from potato_xdist.util.portable import relative_path
from potato_xdist.util.text import escape_surrogates

Lookup = tuple[str | None, list[CodeType]]  # a variable's name, or None for all of them, and the code that asked

_EVENTS = frozenset({"open", "exec", "sqlite3.connect", "os.rename", "os.remove", "os.listdir", "os.scandir"})
_CHANGING = os.O_WRONLY | os.O_APPEND | os.O_TRUNC | os.O_EXCL
_OF_TOOLS = frozenset({"__pycache__", ".git"})


class InputWatcher:
    def __init__(self, root: Path, lookups: list[Lookup], skipped: Iterable[str]) -> None:
        """`lookups` fills as the process runs. `skipped` has the files and folders that are never the run's inputs."""
        self.root = root
        self.checkout = next((each for each in (root, *root.parents) if (each / ".git").exists()), root)
        self.variables: Mapping[str, str] = {}  # the digests of those that pytest was started with
        self.on_news: Callable[[], None] = lambda: None
        self._lookups = lookups
        secret_files = (
            value for name, value in os.environ.items() if is_secret_setting(name, value) and os.path.isfile(value)
        )
        self._skipped = tuple(os.path.join(os.path.abspath(each), "") for each in (*skipped, *secret_files))
        self._process: int | None = None
        self._lock = threading.RLock()
        self._folders: tuple[str, ...] = (os.path.join(self.checkout, ""), os.path.join(self.checkout.resolve(), ""))
        self._modules: set[str] = set()
        self._read: set[str] = set()
        self._written: set[str] = set()
        self._maybe_written: dict[str, int | None] = {}  # with each one's time when it was opened
        self._settings_classes: set[type] = set()
        self._to_digest: list[str] = []
        self._has_new_modules = False
        self._has_copied_environment = False
        self._searched: set[str] = set()  # the modules whose strings were taken for variables
        self._news = Conditions()

    def start(self) -> None:
        """Watch files too, from now on. An audit hook can't be removed, so a run without evals never gets one."""
        if self._process:
            return
        self._process, notice = os.getpid(), self._notice

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in _EVENTS:
                notice(event, arguments)

        sys.addaudithook(hook)

    def stop(self) -> None:
        self._process = -1

    def name(self, path: str) -> str:
        """A file as `Conditions` name it. `path` goes the other way."""
        return escape_surrogates(relative_path(path, self.root) + ("/" if path.endswith("/") else ""))

    def path(self, name: str) -> str:
        return os.path.normpath(self.root / name) + ("/" if name.endswith("/") else "")

    def know(self, conditions: Conditions) -> None:
        """Spare this process the files that its job has digested already."""
        known = set(map(self.path, conditions.files))
        self._read |= known
        self._to_digest = [path for path in self._to_digest if path not in known]
        self._has_new_modules = not self._modules <= known

    def add_loaded_modules(self) -> None:
        """Some were loaded before the watch began."""
        for path in own_modules().values():
            self._add_module(path)

    def add_file(self, path: str) -> None:
        """Count it as read."""
        if path not in self._read and self._is_wanted(path):
            self._read.add(path)
            self._to_digest.append(path)

    def add_files_named_by(self, values: Iterable[object]) -> None:
        """In --prompt=/tmp/new.txt, the file matters as much as its name."""
        for value in values:
            if isinstance(value, list | tuple):
                self.add_files_named_by(value)
            elif isinstance(value, str | Path) and os.path.isfile(value):
                self.add_file(os.path.abspath(value))

    def take(self) -> Conditions | None:
        """What has been seen since the last call, if anything."""
        with self._lock:
            if self._lookups or self._has_copied_environment or "pydantic_settings" in sys.modules:
                self._take_lookups()
            for path, time in list(self._maybe_written.items()):
                if _time_of(path) != time:
                    self._add_written(path)
            if self._has_new_modules:
                self._has_new_modules = False
                for path, is_named_in_full in mentioned(tuple(self._modules), self.checkout, self._is_wanted):
                    if is_named_in_full and path not in self._modules:
                        self._news.mentioned.add(self.name(path))
                    self.add_file(path)
            while self._to_digest:
                self._digest(self._to_digest.pop())
            if not (self._news.files or self._news.variables or self._news.written):
                return None
            news, self._news = self._news, Conditions()
            return news

    def _take_lookups(self) -> None:
        names = set(variables.of_settings_classes(self._settings_classes))
        while self._lookups:
            name, callers = self._lookups.pop()
            if variables.is_the_projects(name, callers):
                if name is None:
                    self._has_copied_environment = True
                elif name:
                    names.add(name.upper())
        if self._has_copied_environment and len(self._searched) < len(self._modules):
            new = self._modules - self._searched
            self._searched |= new  # first, as opening a module brings us back here
            names.update(variables.spelled_out(text for module in new for text in texts_in(module)))
        if names:
            self._add_variables(names)

    def _add_variables(self, names: Collection[str]) -> None:
        for name in setting_digests(dict.fromkeys(names, "word"), self.checkout):
            self._news.variables[name] = variable_digest(name, self.variables)
        self.add_files_named_by(os.environ.get(name) for name in names if name in self.variables)

    def _digest(self, path: str) -> None:
        name = self.name(path)
        if not is_env_file(path):
            self._news.files[name] = file_digest(path)
            return
        settings, unread = read_env_file(Path(path))
        self._news.files[name] = setting_digests({"unread": unread}, self.checkout)["unread"] if unread else "variables"
        digests = setting_digests(settings, self.checkout)
        self._news.variables |= {f"{variable}{IN_FILE}{name}": value for variable, value in digests.items()}
        self._add_variables(set(variables.referred_to(value for each, value in settings.items() if each in digests)))

    def _notice(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._process != os.getpid():  # a forked child must not write to the shard
            return
        with suppress(Exception):  # or it would be raised from the test's own call
            if event == "exec":
                self._add_module(arguments[0].co_filename)
            elif event in ("os.rename", "os.remove"):
                if arguments[-1] in (None, -1):  # or the path starts from a folder that we don't know
                    for path in arguments[: 2 if event == "os.rename" else 1]:
                        self._add_written(_absolute(path))
            else:
                self._add_opened(event, arguments)
            if self._to_digest or self._news.written:
                self.on_news()

    def _add_opened(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "sqlite3.connect":
            path, flags = _absolute(os.fsdecode(arguments[0]).removeprefix("file:").partition("?")[0]), os.O_RDWR
        elif event == "open":
            path, flags = _absolute(arguments[0]), arguments[2]
        else:
            path, flags = _absolute(arguments[0] or ".") + "/", 0
        if flags & _CHANGING:
            return self._add_written(path)
        if flags & os.O_RDWR and path not in self._written and self._is_the_projects(path):
            self._maybe_written.setdefault(path, _time_of(path))
        if path not in self._read and self._is_the_projects(path):
            reader = _first_caller_outside_python(sys._getframe(3))
            # Libraries list folders to find code, and our own reads are not the tests'.
            is_the_tests = is_own(reader) if path.endswith("/") else not reader.startswith(OURS)
            if is_the_tests:
                self.add_file(path)

    def _add_module(self, path: str) -> None:
        if path not in self._modules and os.path.isabs(path) and is_own(path) and os.path.isfile(path):
            self._modules.add(path)
            self._has_new_modules = True
            if not path.startswith(self._folders):
                self._folders += (os.path.join(os.path.dirname(path), ""),)
            self.add_file(path)

    def _add_written(self, path: str) -> None:
        self._maybe_written.pop(path, None)
        if path not in self._written and (path in self._read or self._is_the_projects(path)):
            self._written.add(path)
            self._read.add(path)
            self._news.written.add(self.name(path))

    def _is_the_projects(self, path: str) -> bool:
        """It lies in the checkout, or beside one of the project's modules."""
        return path.startswith(self._folders) and self._is_wanted(path)

    def _is_wanted(self, path: str) -> bool:
        is_skipped = (path + os.sep).startswith(self._skipped) or not _OF_TOOLS.isdisjoint(path.split(os.sep))
        return is_own(path) and not is_secret_file(path) and not is_skipped


def _absolute(path: Any) -> str:
    return os.path.abspath(os.fsdecode(path))


def _time_of(path: str) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return None


def _first_caller_outside_python(frame: FrameType | None) -> str:
    """The import system counts as a caller."""
    while frame and is_of_python(frame.f_code.co_filename) and "importlib" not in frame.f_code.co_filename:
        frame = frame.f_back
    return frame.f_code.co_filename if frame else OURS
