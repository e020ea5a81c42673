"""Digests of the files that no commit vouches for."""

import hashlib
import os
import re
import stat
import time
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from potato_xdist.portable import relative_path
from potato_xdist.provenance import git
from potato_xdist.provenance.kinds import Kind, is_output_folder, kind_of
from potato_xdist.provenance.source import Source
from potato_xdist.provenance.writes import WriteLog
from potato_xdist.text import escape_surrogates

_MAX_FILES = 2_000  # of one kind, and in one folder
_MAX_ENTRIES = 10_000  # of folders, looked at
_MAX_BYTES = 30_000_000
_MAX_WHOLE = 8_000_000  # of a larger file, only the size and both ends are read
_MAX_WHOLE_TRACKED = 50_000_000
_MAX_SOURCE = 3_000_000  # bytes, searched for the names of hidden files
_OF_TOOLS = re.compile(
    r"\.(git|hg|svn|v?env|tox|nox|coverage|hypothesis|idea|vscode|DS_Store|ssh|aws|netrc|npmrc|pypirc)"
)
_END = 65_536
_FOREIGN = ("__pycache__", "node_modules", "site-packages", ".egg-info")
_NOT_OURS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")  # in a folder, mark it as an environment or a cache
OUTSIDE = ".../"  # stands for a folder on sys.path, which has another name on another runner


@dataclass
class Project:
    """Where a run's code lies."""

    root: Path
    started: float  # when pytest did
    writes: WriteLog
    used: Collection[Path] = ()  # imported or collected, or named by an option or a variable
    import_paths: Collection[Path] = ()  # outside the root
    skipped: Collection[Path] = ()  # our outputs, and files that hold a secret

    def name(self, path: Path) -> str:
        """The same on every runner."""
        text = str(path)
        for prefix, folder in (("", self.root), *((OUTSIDE, each) for each in self.import_paths)):
            if text.startswith(start := os.path.join(folder, "")):
                return escape_surrogates(prefix + text[len(start) :].replace(os.sep, "/"))
        return escape_surrogates(relative_path(path, self.root))


@dataclass
class Scan:
    digests: dict[str, str] = field(default_factory=dict)
    paths: dict[str, Path] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)
    edited: set[str] = field(default_factory=set)  # tracked by git
    untracked: set[str] = field(default_factory=set)  # and not ignored; without git, all in the root
    written: dict[str, float] = field(default_factory=dict)  # by a run, and when
    is_whole: bool = True


def scan(project: Project, status: git.Status) -> Scan:
    return _Scanner(project).scan(status)


class _Scanner:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._found = Scan()
        self._source = Source(project.root, sorted(project.used), (), _MAX_SOURCE)
        self._seen = {str(path) for path in project.skipped}
        self._entries_left = _MAX_ENTRIES
        self._bytes_left = _MAX_BYTES

    def scan(self, status: git.Status) -> Scan:
        project, found = self._project, self._found
        for path, commit in status.submodules.items():
            found.digests[project.name(path)] = commit
        for path in status.edited:
            if path not in project.skipped and kind_of(name := project.name(path)) < Kind.NEVER:
                self._add(name, path, _MAX_WHOLE_TRACKED)
        found.edited = set(found.digests)
        used = {project.name(path): path for path in project.used if path not in project.skipped}
        found.used = {name for name in used if kind_of(name) < Kind.PRIVATE}
        self._add_all({name: used[name] for name in sorted(found.used)})

        if not status.covers(project.root):
            # In a home folder, the bounds must not be spent before the suite's own folders are reached.
            near = {path.parent for path in project.used if path.is_relative_to(project.root)} - {project.root}
            untracked = self._walk(sorted(near)) | self._walk([project.root])
            ignored, elsewhere = {}, list(project.import_paths)
        else:
            inside = [path for path in status.untracked if path.is_relative_to(project.root)]
            untracked = self._walk(filter(self._is_wanted, dict.fromkeys(inside + status.untracked)))
            folders = [project.root, *project.import_paths]
            ours = (path for path in status.ignored if any(map(path.is_relative_to, folders)))
            ignored = self._walk(filter(self._is_wanted, ours))
            elsewhere = [path for path in project.import_paths if not status.covers(path)]
        found.untracked = set(untracked)
        self._add_all(untracked | self._walk(elsewhere) | ignored)

        # Read last: a part that runs beside us logs a file before it changes it.
        logged = project.writes.among(found.paths.values())
        written = {name: logged[path] for name, path in found.paths.items() if path in logged} | found.written
        code = {name for name in found.used if kind_of(name) is Kind.PROGRAM}
        found.written = {name: at for name, at in written.items() if name not in code}
        return found

    def _is_wanted(self, path: Path) -> bool:
        if path.name.endswith(_FOREIGN):
            return False
        name = self._project.name(path)
        hidden = (part for part in name.split("/") if part.startswith(".") and part.strip("."))
        if any(
            _OF_TOOLS.match(part) or is_output_folder(part[1:]) or not self._source.names_hidden(part)
            for part in hidden
        ):
            return False
        return not is_output_folder(name) or os.path.exists(path / "__init__.py")

    def _walk(self, starts: Iterable[Path]) -> dict[str, Path]:
        """Nearest first."""
        files: dict[str, Path] = {}
        queue = deque(islice(starts, _MAX_ENTRIES))
        while queue:
            path = queue.popleft()
            if str(path) in self._seen:
                continue
            self._seen.add(str(path))
            if not os.path.isdir(path):
                if kind_of(name := self._project.name(path)) < Kind.PRIVATE:
                    files.setdefault(name, path)
            elif not os.path.islink(path) or self._leads_elsewhere(path):
                queue.extend(filter(self._is_wanted, self._children(path)))
        return files

    def _leads_elsewhere(self, link: Path) -> bool:
        return not link.parent.resolve().is_relative_to(link.resolve())

    def _children(self, folder: Path) -> Iterator[Path]:
        limit = min(self._entries_left, _MAX_FILES)
        try:
            with os.scandir(folder) as entries:
                names = [entry.name for entry in islice(entries, limit + 1)]
        except OSError:
            return
        if folder != self._project.root and not set(names).isdisjoint(_NOT_OURS):
            return
        self._found.is_whole &= len(names) <= limit
        self._entries_left -= len(names[:limit])
        yield from (folder / name for name in sorted(names[:limit]))

    def _add_all(self, files: dict[str, Path]) -> None:
        """`files` are in the order of their importance. Many of one kind don't crowd out the others."""
        kinds = {name: kind_of(name) for name in files if name not in self._found.digests}
        taken: Counter[Kind] = Counter()
        for name in sorted(kinds, key=kinds.__getitem__):
            taken[kinds[name]] += 1
            if taken[kinds[name]] <= _MAX_FILES and self._bytes_left > 0:
                self._bytes_left -= self._add(name, files[name], _MAX_WHOLE)
            else:
                self._found.is_whole = False

    def _add(self, name: str, path: Path, max_whole: int) -> int:
        """Returns how many bytes it read."""
        found = self._found
        found.paths[name], found.digests[name] = path, "missing"
        try:
            about = path.stat()
            if not stat.S_ISREG(about.st_mode):  # reading a pipe would wait for ever
                return 0
            with path.open("rb") as file:
                if about.st_size <= max_whole:
                    content = file.read().replace(b"\r\n", b"\n")
                else:
                    content = b"%d %b" % (about.st_size, file.read(_END))
                    file.seek(-_END, os.SEEK_END)
                    content += file.read()
        except OSError:
            return 0
        found.digests[name] = hashlib.sha256(content).hexdigest()[:16]
        # Written as the suite was imported, or just opened by the shell to take the run's output.
        kind, age = kind_of(name), about.st_mtime - self._project.started
        is_new = 0 <= age <= time.time() - self._project.started
        if kind >= Kind.DATA and (is_new or (not content and age > -60)):
            found.written[name] = about.st_mtime
        return len(content)
