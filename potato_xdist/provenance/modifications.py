"""When a run's inputs were last modified. That tells of the files whose content can't be compared.

Those are the files that the run itself wrote, and those in a folder that native code reads, such as a vector index.
"""

import codecs
import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from potato_xdist.provenance import git
from potato_xdist.provenance.conditions import Conditions, Difference
from potato_xdist.provenance.digests import is_digested_whole
from potato_xdist.provenance.ownership import mentioned, named_folders
from potato_xdist.provenance.watcher import InputWatcher, modified_at
from potato_xdist.secrets.known import is_env_file

_SQLITE = b"SQLite format 3\0"


@dataclass
class Modifications:
    """What became of a job's inputs after it ended, in the workspace where it ran."""

    found: list[Difference]
    untouched: set[str]  # the names of the files that were looked at, and are as the job left them


def since(end: int, job: Conditions, edited: Collection[Path], watcher: InputWatcher) -> Modifications:
    """`end` is the job's, as `modified_at` counts. `edited` has the files that now differ from the commit."""
    modules = [watcher.path(name) for name in job.modules]
    files = set(filter(os.path.isfile, map(watcher.path, job.files)))
    files.update(path for path, _ in mentioned(modules, watcher.checkout, watcher.is_wanted))
    folders = {*named_folders(modules, watcher.checkout, watcher.may_hold_inputs), *map(watcher.path, job.folders)}
    # A string that equals a package's name, as in getLogger("agent"), doesn't make inputs of all that lies in it.
    folders -= {str(folder) for module in modules for folder in Path(module).parents}

    # Each path that counts, with what a message calls it: a rebuilt index is one folder, not fifty files.
    inputs = {path: Difference("file", watcher.name(path)) for path in files}
    for folder in sorted(folders, reverse=True):
        inputs |= dict.fromkeys(_within(folder, end, watcher), Difference("folder", watcher.name(folder)))
    times = {path: time for path in {*inputs, *map(str, edited)} if (time := modified_at(path)) is not None}
    later = {path for path in inputs if times.get(path, end) > end}
    if later:
        later -= _known_by_content(later, job, edited, watcher)
    untouched = {watcher.name(path) for path, time in times.items() if time <= end}
    return Modifications(sorted({inputs[path] for path in later}), untouched)


def _within(folder: str, end: int, watcher: InputWatcher) -> Iterator[str]:
    """Its files and folders, itself included, as a folder's time tells of a file that was removed from it."""

    def counts(path: str) -> bool:
        name = os.path.basename(path)
        return not name.startswith(".") and not name.endswith(".log") and watcher.is_wanted(path)

    for parent, folders, files in os.walk(folder):
        paths = {name: os.path.join(parent, name) for name in (*folders, *files)}
        left_out = {name for name, path in paths.items() if not counts(path)}
        if all((modified_at(paths[name]) or end) <= end for name in left_out):  # or a new log explains its time
            yield parent
        yield from (paths[name] for name in files if name not in left_out)
        folders[:] = set(folders) - left_out


def _known_by_content(later: set[str], job: Conditions, edited: Collection[Path], watcher: InputWatcher) -> set[str]:
    """The paths whose time says nothing, as their content is compared. `git checkout` or an editor may touch them."""
    paths = {watcher.path(name) for name in job.files.keys() - job.written}
    known = set(filter(is_digested_whole, paths))
    known |= {path for path in later if is_env_file(path) and watcher.name(path) not in job.written}
    if job.tree:  # a file that was as committed when the job began, and is so now
        ever_edited = {*map(str, edited), *map(watcher.path, job.edited)}
        known |= set(map(str, git.tracked(watcher.checkout))) - ever_edited
    return known | {os.path.dirname(path) for path in known}


def of_databases(names: Collection[str], watcher: InputWatcher) -> set[str]:
    """Those of these files that belong to a SQLite database, which may be written just because it is opened.

    Chroma adds a row to chroma.sqlite3 whenever it opens an index, and a query rewrites the binary files in the folders
    beside that file. So those belong to it too.
    """
    starts = {name: _start_of(watcher.path(name)) for name in names}
    databases = {name for name, start in starts.items() if start.startswith(_SQLITE)}
    homes = {Path(name).parent for name in databases} - {Path()}
    beside = {name for name, start in starts.items() if Path(name).parent.parent in homes and not _is_text(start)}
    return databases | beside


def _start_of(path: str) -> bytes:
    if os.path.isfile(path):  # reading a pipe would wait for ever
        with suppress(OSError), open(path, "rb") as file:
            return file.read(4096)
    return b""


def _is_text(start: bytes) -> bool:
    try:
        return "\0" not in codecs.getincrementaldecoder("utf-8")().decode(start)  # which allows for a cut character
    except UnicodeDecodeError:
        return False
