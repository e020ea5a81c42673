"""This module watches which of the project's files a process reads and writes, and which variables it looks up.

An audit hook hears of each file that Python opens. It only notes the path, as it runs inside the test's own call.
`InputWatcher.take` does the slow work later, and hands over what is new as `Conditions`.
"""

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
from potato_xdist.provenance.ownership import OUR_FOLDER, Places, is_of_python, is_own
from potato_xdist.secrets.known import is_env_file, read_env_file
from potato_xdist.secrets.names import is_secret_file, is_secret_setting
from potato_xdist.util.text import escape_surrogates

# A look-up has a variable's name, or None for a copy of them all, and the functions that asked, innermost first.
Lookup = tuple[str | None, list[CodeType]]

_AUDIT_EVENTS = frozenset({"open", "exec", "sqlite3.connect", "os.rename", "os.remove", "os.listdir", "os.scandir"})
_FLAGS_THAT_WRITE = os.O_WRONLY | os.O_APPEND | os.O_TRUNC | os.O_EXCL
_FOLDERS_OF_TOOLS = frozenset({"__pycache__", ".git"})
_READERS_OF_ENV_FILES = ("dotenv", "decouple", "environ")  # the names of their modules
_NO_NEWS = Conditions()
_STOPPED = -1  # in place of the id of the watched process


class InputWatcher:
    """An `InputWatcher` gathers the files and variables that this process depends on."""

    def __init__(self, root: Path, lookups: list[Lookup], skipped: Iterable[str]) -> None:
        """`lookups` fills as the process runs. `skipped` has the files and folders that are never the run's inputs."""
        self._places = Places(root)
        self._started = time.time_ns()
        self.root = root
        self.checkout = self._places.checkout
        self.variables: Mapping[str, str] = {}  # the digests of those that pytest was started with
        self.on_news: Callable[[], None] = lambda: None  # The hook calls this when there is something to `take`.
        self._skipped = tuple(_with_slash(os.path.abspath(path)) for path in skipped)
        self._skip_secret_files(os.environ)
        self._pid: int | None = None  # of the watched process
        self._lock = threading.RLock()
        self._news = Conditions()  # what the next `take` returns

        # These hold what is known of files. The project's folders are the checkout and those that hold its modules.
        self._project_folders: tuple[str, ...] = (_with_slash(self.checkout), _with_slash(self.checkout.resolve()))
        self._named_folders: set[str] = set()  # by a setting
        self._modules: set[str] = set()
        self._read: set[str] = set()
        self._read_outside: set[str] = set()  # by the project's own code, whether or not they count
        self._written: set[str] = set()
        self._maybe_written: dict[str, int | None] = {}  # with each one's mtime when it was opened

        # These hold the work that is left for `take`.
        self._lookups = lookups
        self._to_digest: list[str] = []
        self._to_decide: list[str] = []  # of `_read_outside`
        self._has_new_modules = False

        # These hold how far the searches have come.
        self._settings_classes: set[type] = set()
        self._has_copied_environment = False
        self._searched_for_variables: set[str] = set()  # modules
        self._modules_at_env_search = -1  # the number of modules when .env files were last sought

    def start(self) -> None:
        """Begin to watch files. An audit hook can't be removed, so a run without evals never calls this."""
        if self._pid:
            return
        ownership.find_local_installs()  # Under the hook, its own listings would start it again and again.
        self._pid = os.getpid()
        notice = self._notice

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            if event in _AUDIT_EVENTS:
                notice(event, arguments)

        sys.addaudithook(hook)

    def stop(self) -> None:
        self._pid = _STOPPED

    def name(self, path: str) -> str:
        """Return what `Conditions` call the file at this absolute path."""
        return escape_surrogates(self._places.name(path) + ("/" if path.endswith("/") else ""))

    def path(self, name: str) -> str:
        """Return the absolute path of a file that `Conditions` name."""
        return self._places.path(name) + ("/" if name.endswith("/") else "")

    def is_wanted(self, path: str) -> bool:
        """Tell whether a file may count: it is not Python's, a library's, a tool's, our output or a secret."""
        is_skipped = (path + os.sep).startswith(self._skipped) or not _FOLDERS_OF_TOOLS.isdisjoint(path.split(os.sep))
        return is_own(path) and not is_secret_file(path) and not is_skipped

    def may_hold_inputs(self, folder: str) -> bool:
        """Tell whether the files in this folder may count."""
        return self.is_wanted(folder) and self._places.may_be_input(folder)

    def skip_known_files(self, conditions: Conditions) -> None:
        """Spare this process the files that its job has digested already."""
        known = set(map(self.path, conditions.files))
        self._read |= known
        self._to_digest = [path for path in self._to_digest if path not in known]
        self._has_new_modules = not self._modules <= known
        self._named_folders.update(map(self.path, conditions.folders))

    def add_loaded_modules(self) -> None:
        """Count the project's modules that are imported, as some were loaded before the watch began."""
        for path in ownership.own_modules().values():
            self._add_module(path)

    def add_file(self, path: str) -> None:
        """Count this file as read, if it is wanted."""
        if path not in self._read and self.is_wanted(path):
            self._read.add(path)
            self._to_digest.append(path)

    def add_files_named_by(self, values: Iterable[object]) -> None:
        """Count the files and folders that these values of settings name, as --prompt=/tmp/new.txt does."""
        for value in values:
            if isinstance(value, list | tuple):
                self.add_files_named_by(value)
            elif isinstance(value, str | Path) and value:
                self._add_named_path(_as_path(value))

    def count_every_variable(self) -> None:
        """Count all variables, as any of them may have been looked up. Call `add_loaded_modules` first.

        The file or folder that one names counts only if the project's code can reach that variable. Otherwise a resume
        would search every SDK on the machine, and any program's log would stop it.
        """
        self._news.environment = dict(self.variables)
        for name in ownership.variables_within_reach(tuple(self._modules), self.variables):
            value = os.environ.get(name)
            if value and not is_of_the_session(name):
                path = _as_path(value)
                if os.path.exists(path) and not self._places.may_hold_secrets(path):
                    self._add_named_path(path)

    def seek_env_files(self) -> None:
        """Count the .env files that a library may find. It opens none that is absent, so those are noted here too."""
        self._modules_at_env_search = len(self._modules)
        self._news.sought_env_files = True
        with suppress(OSError):
            for name in filter(is_env_file, os.listdir(self.root)):
                self.add_file(str(self.root / name))
        starts = {self.root, Path.cwd(), *(Path(module).parent for module in tuple(self._modules))}
        for start in starts:
            if start.is_relative_to(self.checkout):
                self._add_env_files_above(start)

    def take(self) -> Conditions | None:
        """Return what has been seen since the last call, or None if there is nothing."""
        with self._lock:
            if self._lookups or self._has_copied_environment or "pydantic_settings" in sys.modules:
                self._take_lookups()
            has_more_modules = self._modules_at_env_search < len(self._modules)
            if has_more_modules and any(name in sys.modules for name in _READERS_OF_ENV_FILES):
                self.seek_env_files()
            for path, mtime_when_opened in list(self._maybe_written.items()):
                if _mtime(path) != mtime_when_opened:
                    self._add_written(path)
            # Each step may make work for the others. Digesting .env finds DATA_DIR=/data, the modules' strings then
            # name /data/kb.csv, and that is digested in turn. Files from outside come last, when all folders are known.
            while self._to_digest or self._has_new_modules or self._to_decide:
                if self._to_digest:
                    self._digest(self._to_digest.pop())
                elif self._has_new_modules:
                    self._add_mentioned_files()
                else:
                    self._decide_on_outside_file(self._to_decide.pop())
            if self._news == _NO_NEWS:
                return None
            news = self._news
            self._news = Conditions()
            return news

    # These are the steps of `take`.

    def _take_lookups(self) -> None:
        names = set(ownership.variables_of_settings_classes(self._settings_classes))
        while self._lookups:
            name, callers = self._lookups.pop()
            if not ownership.is_own_lookup(name, callers):
                continue
            if name is None:
                self._has_copied_environment = True
            elif name:
                names.add(name.upper())
        # Nobody sees a look-up in a copy, so each name that the modules spell counts.
        if self._has_copied_environment and len(self._searched_for_variables) < len(self._modules):
            modules = self._modules - self._searched_for_variables
            self._searched_for_variables |= modules  # This comes first, as opening a module brings us back here.
            names.update(ownership.variables_among(text for module in modules for text in ownership.texts_in(module)))
        if names:
            self._add_variables(names)

    def _add_variables(self, names: Collection[str]) -> None:
        # A harmless value stands in for the real one, so that the name alone decides whether it is ever compared.
        for name in setting_digests(dict.fromkeys(names, "word"), self.checkout):
            self._news.variables[name] = variable_digest(name, self.variables)
        self.add_files_named_by(os.environ.get(name) for name in names if name in self.variables)

    def _digest(self, path: str) -> None:
        if is_env_file(path):
            self._digest_env_file(path)
        else:
            self._news.files[self.name(path)] = file_digest(path)

    def _digest_env_file(self, path: str) -> None:
        """Note each variable by itself, so that a new API key or comment in the file is no difference."""
        file = self.name(path)
        settings, unread = read_env_file(Path(path))
        if unread:  # The lines that we can't parse count as a whole.
            self._news.files[file] = setting_digests({"unread": unread}, self.checkout)["unread"]
        else:
            self._news.files[file] = ONLY_VARIABLES
        digests = setting_digests(settings, self.checkout)
        compared_values = [value for name, value in settings.items() if name in digests]
        self._skip_secret_files(settings)
        self.add_files_named_by(compared_values)
        self._news.variables |= {f"{name}{IN_FILE}{file}": value for name, value in digests.items()}
        self._add_variables(set(ownership.variables_referred_to(compared_values)))

    def _add_env_files_above(self, start: Path) -> None:
        """Go up from `start` to the first .env file, as python-dotenv does."""
        for folder in (start, *start.parents):
            self.add_file(str(folder / ".env"))
            if os.path.isfile(folder / ".env"):
                break

    def _skip_secret_files(self, settings: Mapping[str, object]) -> None:
        """Never count a file that a setting such as API_KEY_FILE names."""
        for name, value in settings.items():
            if isinstance(value, str | Path) and is_secret_setting(name, value) and os.path.isfile(value):
                self._skipped += (_with_slash(os.path.abspath(value)),)

    def _add_mentioned_files(self) -> None:
        self._has_new_modules = False
        modules = tuple(self._modules)
        self._add_variables(ownership.variables_in_commands(modules))
        for path, is_named_in_full in ownership.mentioned_files(modules, self.checkout, self.is_wanted):
            if is_named_in_full and path not in self._modules:
                self._news.mentioned.add(self.name(path))
            self.add_file(path)
        for folder in tuple(self._named_folders):
            for path in filter(self._places.may_be_input, ownership.files_mentioned_in(folder, modules)):
                self.add_file(path)

    def _add_named_path(self, path: str) -> None:
        if os.path.isfile(path):
            self.add_file(path)
        elif path not in self._named_folders and os.path.isdir(path) and self.may_hold_inputs(path):
            self._named_folders.add(path)
            self._news.folders.add(self.name(path))
            self._has_new_modules = True  # The modules' strings may name files in this folder.

    def _decide_on_outside_file(self, path: str) -> None:
        """Decide whether a file counts that the project's own code read outside the project's folders."""
        # /data/kb.json counts, and /etc/hosts doesn't. /tmp/x/kb.json counts only if a setting names /tmp/x.
        is_in_a_named_folder = any(Path(path).is_relative_to(folder) for folder in tuple(self._named_folders))
        if not self._places.may_be_input(path) or (self._places.is_scratch(path) and not is_in_a_named_folder):
            return
        self.add_file(path)
        # A file that is newer than this process is the run's own work, such as a download.
        if (modified_at(path) or 0) > self._started:
            self._add_written(path)

    # These run inside the audit hook.

    def _notice(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._pid != os.getpid():  # A forked child must not write to the shard.
            return
        with suppress(Exception):  # An error here would be raised from the test's own call.
            if event == "exec":
                self._add_module(arguments[0].co_filename)
            elif event in ("os.rename", "os.remove"):
                # The last argument is a `dir_fd`. With one, the path starts from a folder that we don't know.
                if arguments[-1] in (None, -1):
                    paths = arguments[:2] if event == "os.rename" else arguments[:1]
                    for path in paths:
                        self._add_written(_absolute(path))
            else:
                self._add_opened(event, arguments)
            if self._to_digest or self._to_decide or self._news.written:
                self.on_news()

    def _add_opened(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Note a file or database that is opened, or a folder that is listed."""
        if event == "sqlite3.connect":
            path = _absolute(os.fsdecode(arguments[0]).removeprefix("file:").partition("?")[0])
            flags = os.O_RDWR
        elif event == "open":
            file, mode, flags = arguments
            path = _absolute(file)
            # Only os.open has no mode. It may start from a folder that we don't know, as it does all through rmtree.
            if mode is None and not (flags & os.O_CREAT or os.path.isfile(path)):
                return
        else:
            path = _absolute(arguments[0] or ".") + "/"
            flags = os.O_RDONLY

        if flags & _FLAGS_THAT_WRITE:
            self._add_written(path)
            return
        if flags & os.O_RDWR and path not in self._written and self.is_wanted(path):
            self._maybe_written.setdefault(path, _mtime(path))
        if path not in self._read and path not in self._read_outside and self.is_wanted(path):
            self._add_read(path, _first_caller_outside_python(sys._getframe(3)))  # past `_notice` and the hook

    def _add_read(self, path: str, reader: str) -> None:
        """Note that the code in the file `reader` has read a file or listed a folder."""
        if not path.startswith(self._project_folders):
            if is_own(reader) and not reader.startswith("<"):
                self._read_outside.add(path)
                self._to_decide.append(path)
        elif path.endswith("/"):
            if is_own(reader):  # Libraries list folders to find code.
                self.add_file(path)
        elif not reader.startswith(OUR_FOLDER):  # Our own reads are not the tests'.
            self.add_file(path)

    def _add_module(self, path: str) -> None:
        if path not in self._modules and os.path.isabs(path) and is_own(path) and os.path.isfile(path):
            self._modules.add(path)
            self._has_new_modules = True
            if not path.startswith(self._project_folders):
                self._project_folders += (_with_slash(os.path.dirname(path)),)
            self.add_file(path)

    def _add_written(self, path: str) -> None:
        self._maybe_written.pop(path, None)
        if path in self._written:
            return
        if path in self._read or (path.startswith(self._project_folders) and self.is_wanted(path)):
            self._written.add(path)
            self._news.written.add(self.name(path))


def modified_at(path: str) -> int | None:
    """Return when a file was last modified, in nanoseconds, or None if it is absent.

    It is the ctime, as `cp -p`, `mv` and `tar` keep the mtime.
    """
    try:
        statuses = (os.stat(path), os.lstat(path.rstrip("/")))  # A link may have been pointed elsewhere.
    except OSError:
        return None
    if os.name == "nt":  # On Windows, ctime is the time of creation.
        return max(max(status.st_ctime_ns, status.st_mtime_ns) for status in statuses)
    return max(status.st_ctime_ns for status in statuses)


def _mtime(path: str) -> int | None:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return None


def _absolute(path: Any) -> str:
    return os.path.abspath(os.fsdecode(path))


def _as_path(setting: str | Path) -> str:
    """Return the absolute path that a setting's value would name."""
    return os.path.abspath(os.path.expanduser(setting) if str(setting).startswith("~/") else setting)


def _with_slash(path: str | Path) -> str:
    """Return the path with a closing slash, so that as a prefix /data/ doesn't match /database."""
    return os.path.join(path, "")


def _first_caller_outside_python(frame: FrameType | None) -> str:
    """Return the file of the innermost caller that isn't Python's own. The import system counts as such a caller."""
    while frame and is_of_python(frame.f_code.co_filename) and "importlib" not in frame.f_code.co_filename:
        frame = frame.f_back
    return frame.f_code.co_filename if frame else OUR_FOLDER
