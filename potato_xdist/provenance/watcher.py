"""Watches which of the project's files a process reads and writes, and which variables it looks up."""

import os
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from potato_xdist.provenance import ownership
from potato_xdist.provenance.conditions import IN_FILE, ONLY_VARIABLES, Conditions, is_of_the_session, variable_digest
from potato_xdist.provenance.digests import file_digest, setting_digests
from potato_xdist.provenance.ownership import (
    OURS,
    Places,
    is_of_python,
    is_own,
    mentioned,
    mentioned_in,
    own_modules,
    texts_in,
)
from potato_xdist.secrets.known import is_env_file, read_env_file
from potato_xdist.secrets.names import is_secret_file, is_secret_setting
from potato_xdist.util.text import escape_surrogates

Lookup = tuple[str | None, list[CodeType]]  # a variable's name, or None for all of them, and the code that asked

_EVENTS = frozenset({"open", "exec", "sqlite3.connect", "os.rename", "os.remove", "os.listdir", "os.scandir"})
_CHANGING = os.O_WRONLY | os.O_APPEND | os.O_TRUNC | os.O_EXCL
_OF_TOOLS = frozenset({"__pycache__", ".git"})
_NO_NEWS = Conditions()
_READERS_OF_ENV_FILES = ("dotenv", "decouple", "environ")


class InputWatcher:
    def __init__(self, root: Path, lookups: list[Lookup], skipped: Iterable[str]) -> None:
        """`lookups` fills as the process runs. `skipped` has the files and folders that are never the run's inputs."""
        self._places = Places(root)
        self._started = time.time_ns()
        self.root = root
        self.checkout = self._places.checkout
        self.variables: Mapping[str, str] = {}  # the digests of those that pytest was started with
        self.on_news: Callable[[], None] = lambda: None
        self._lookups = lookups
        self._skipped = tuple(os.path.join(os.path.abspath(each), "") for each in skipped)
        self.skip_secret_files(os.environ)
        self._process: int | None = None
        self._lock = threading.RLock()
        self._folders: tuple[str, ...] = (os.path.join(self.checkout, ""), os.path.join(self.checkout.resolve(), ""))
        self._modules: set[str] = set()
        self._read: set[str] = set()
        self._written: set[str] = set()
        self._maybe_written: dict[str, int | None] = {}  # with each one's time when it was opened
        self._settings_classes: set[type] = set()
        self._named_folders: set[str] = set()  # by a setting
        self._read_outside: set[str] = set()  # by the project's own code, whether or not they count
        self._to_weigh: list[str] = []  # of those, the ones that `take` has yet to decide on
        self._to_digest: list[str] = []
        self._sought_for = -1  # the number of modules when .env files were last sought
        self._has_new_modules = False
        self._has_copied_environment = False
        self._searched: set[str] = set()  # the modules whose strings were taken for variables
        self._news = Conditions()

    def start(self) -> None:
        """Watch files too, from now on. An audit hook can't be removed, so a run without evals never gets one."""
        if self._process:
            return
        ownership.find_local_installs()  # Under the hook, its own listings would start it again and again.
        self._process, notice = os.getpid(), self._notice

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in _EVENTS:
                notice(event, arguments)

        sys.addaudithook(hook)

    def stop(self) -> None:
        self._process = -1

    def name(self, path: str) -> str:
        """A file as `Conditions` name it. `path` goes the other way."""
        return escape_surrogates(self._places.name(path) + ("/" if path.endswith("/") else ""))

    def path(self, name: str) -> str:
        return self._places.path(name) + ("/" if name.endswith("/") else "")

    def know(self, conditions: Conditions) -> None:
        """Spare this process the files that its job has digested already."""
        known = set(map(self.path, conditions.files))
        self._read |= known
        self._to_digest = [path for path in self._to_digest if path not in known]
        self._has_new_modules = not self._modules <= known
        self._named_folders.update(map(self.path, conditions.folders))

    def skip_secret_files(self, settings: Mapping[str, object]) -> None:
        """Never count a file that a setting such as API_KEY_FILE names."""
        for name, value in settings.items():
            if isinstance(value, str | Path) and is_secret_setting(name, value) and os.path.isfile(value):
                self._skipped += (os.path.join(os.path.abspath(value), ""),)

    def add_loaded_modules(self) -> None:
        """Some were loaded before the watch began."""
        for path in own_modules().values():
            self._add_module(path)

    def add_file(self, path: str) -> None:
        """Count it as read."""
        if path not in self._read and self.is_wanted(path):
            self._read.add(path)
            self._to_digest.append(path)

    def add_files_named_by(self, values: Iterable[object]) -> None:
        """In --prompt=/tmp/new.txt, the file matters as much as its name. So does a folder."""
        for value in values:
            if isinstance(value, list | tuple):
                self.add_files_named_by(value)
            elif isinstance(value, str | Path) and value:
                self._add_named(os.path.abspath(os.path.expanduser(value) if str(value)[:2] == "~/" else value))

    def count_every_variable(self) -> None:
        """Count all variables, and the files and folders that they name, as any of them may have been looked up."""
        self._news.environment = dict(self.variables)
        values = [os.environ.get(name, "") for name in self.variables if not is_of_the_session(name)]
        self.add_files_named_by(value for value in values if not self._places.may_hold_secrets(os.path.abspath(value)))

    def seek_env_files(self) -> None:
        """Counts the .env files that a library may find. It opens none that is absent, so those are noted here too."""
        self._sought_for = len(self._modules)
        self._news.sought_env_files = True
        with suppress(OSError):
            for name in filter(is_env_file, os.listdir(self.root)):
                self.add_file(str(self.root / name))
        starts = {self.root, Path.cwd(), *(Path(module).parent for module in tuple(self._modules))}
        for start in (each for each in starts if each.is_relative_to(self.checkout)):
            for folder in (start, *start.parents):  # as python-dotenv searches
                self.add_file(str(folder / ".env"))
                if os.path.isfile(folder / ".env"):
                    break

    def is_wanted(self, path: str) -> bool:
        """It is not Python's, a library's, a tool's or a secret."""
        is_skipped = (path + os.sep).startswith(self._skipped) or not _OF_TOOLS.isdisjoint(path.split(os.sep))
        return is_own(path) and not is_secret_file(path) and not is_skipped

    def may_hold_inputs(self, folder: str) -> bool:
        return self.is_wanted(folder) and self._places.may_be_input(folder)

    def take(self) -> Conditions | None:
        """What has been seen since the last call, if anything."""
        with self._lock:
            if self._lookups or self._has_copied_environment or "pydantic_settings" in sys.modules:
                self._take_lookups()
            if self._sought_for < len(self._modules) and any(name in sys.modules for name in _READERS_OF_ENV_FILES):
                self.seek_env_files()
            for path, opened in list(self._maybe_written.items()):
                if _time_of(path) != opened:
                    self._add_written(path)
            # A .env file may name a folder, which decides on other files.
            while self._to_digest or self._has_new_modules or self._to_weigh:
                if self._to_digest:
                    self._digest(self._to_digest.pop())
                elif self._has_new_modules:
                    self._add_mentioned()
                else:
                    self._weigh(self._to_weigh.pop())
            if self._news == _NO_NEWS:
                return None
            news, self._news = self._news, Conditions()
            return news

    def _add_mentioned(self) -> None:
        self._has_new_modules = False
        modules = tuple(self._modules)
        for path, is_named_in_full in mentioned(modules, self.checkout, self.is_wanted):
            if is_named_in_full and path not in self._modules:
                self._news.mentioned.add(self.name(path))
            self.add_file(path)
        for folder in tuple(self._named_folders):
            for path in filter(self._places.may_be_input, mentioned_in(folder, modules)):
                self.add_file(path)

    def _add_named(self, path: str) -> None:
        if os.path.isfile(path):
            self.add_file(path)
        elif path not in self._named_folders and os.path.isdir(path) and self.may_hold_inputs(path):
            self._named_folders.add(path)
            self._news.folders.add(self.name(path))
            self._has_new_modules = True  # their strings may name files in it

    def _weigh(self, path: str) -> None:
        """Decides on a file outside the checkout that the project's own code read.

        One that is newer than this process is the run's own work, such as a download or a file under `tmp_path`.
        """
        is_named = any(Path(path).is_relative_to(folder) for folder in tuple(self._named_folders))
        if not self._places.may_be_input(path) or (self._places.is_scratch(path) and not is_named):
            return
        self.add_file(path)
        if (modified_at(path) or 0) > self._started:
            self._add_written(path)

    def _take_lookups(self) -> None:
        names = set(ownership.of_settings_classes(self._settings_classes))
        while self._lookups:
            name, callers = self._lookups.pop()
            if ownership.is_the_projects(name, callers):
                if name is None:
                    self._has_copied_environment = True
                elif name:
                    names.add(name.upper())
        if self._has_copied_environment and len(self._searched) < len(self._modules):
            new = self._modules - self._searched
            self._searched |= new  # first, as opening a module brings us back here
            names.update(ownership.spelled_out(text for module in new for text in texts_in(module)))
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
        self._news.files[name] = (
            setting_digests({"unread": unread}, self.checkout)["unread"] if unread else ONLY_VARIABLES
        )
        digests = setting_digests(settings, self.checkout)
        self.skip_secret_files(settings)
        self.add_files_named_by([value for each, value in settings.items() if each in digests])
        self._news.variables |= {f"{variable}{IN_FILE}{name}": value for variable, value in digests.items()}
        self._add_variables(set(ownership.referred_to(value for each, value in settings.items() if each in digests)))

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
            if self._to_digest or self._to_weigh or self._news.written:
                self.on_news()

    def _add_opened(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "sqlite3.connect":
            path, flags = _absolute(os.fsdecode(arguments[0]).removeprefix("file:").partition("?")[0]), os.O_RDWR
        elif event == "open":
            path, flags = _absolute(arguments[0]), arguments[2]
            # os.open may start from a folder that we don't know, as it does for each folder that rmtree removes.
            if arguments[1] is None and not (flags & os.O_CREAT or os.path.isfile(path)):
                return
        else:
            path, flags = _absolute(arguments[0] or ".") + "/", 0
        if flags & _CHANGING:
            return self._add_written(path)
        if flags & os.O_RDWR and path not in self._written and self.is_wanted(path):
            self._maybe_written.setdefault(path, _time_of(path))
        if path in self._read or path in self._read_outside or not self.is_wanted(path):
            return
        reader = _first_caller_outside_python(sys._getframe(3))
        if path.startswith(self._folders):
            # Libraries list folders to find code, and our own reads are not the tests'.
            if is_own(reader) if path.endswith("/") else not reader.startswith(OURS):
                self.add_file(path)
        elif is_own(reader) and not reader.startswith("<"):
            self._read_outside.add(path)
            self._to_weigh.append(path)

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
            self._news.written.add(self.name(path))

    def _is_the_projects(self, path: str) -> bool:
        """It lies in the checkout, or beside one of the project's modules."""
        return path.startswith(self._folders) and self.is_wanted(path)


def _absolute(path: Any) -> str:
    return os.path.abspath(os.fsdecode(path))


def modified_at(path: str) -> int | None:
    """In nanoseconds, or None if it is absent. It is the ctime, as `cp -p`, `mv` and `tar` keep the mtime."""
    try:
        both = (os.stat(path), os.lstat(path.rstrip("/")))  # a link may have been pointed elsewhere
    except OSError:
        return None
    if os.name == "nt":  # where ctime is the time of creation
        return max(max(each.st_ctime_ns, each.st_mtime_ns) for each in both)
    return max(each.st_ctime_ns for each in both)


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
