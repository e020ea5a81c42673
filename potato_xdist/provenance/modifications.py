"""This module finds the inputs of a job that were modified after it ended.

Times tell of the files whose content can't be compared. Those are the files that the run itself wrote, and those in a
folder that native code reads, such as a vector index.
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
from potato_xdist.provenance.ownership import mentioned_files, mentioned_folders
from potato_xdist.provenance.watcher import InputWatcher, modified_at
from potato_xdist.secrets.known import is_env_file

_SQLITE_HEADER = b"SQLite format 3\0"


@dataclass
class Modifications:
    """`Modifications` tell what became of a job's inputs after it ended, in the workspace where it ran."""

    found: list[Difference]
    untouched: set[str]  # the names of the files that were looked at, and are as the job left them


def find_modifications(end: int, job: Conditions, edited: Collection[Path], watcher: InputWatcher) -> Modifications:
    """Return which of the job's inputs were modified after `end`, a time as `modified_at` gives it.

    `edited` has the files that now differ from the commit.
    """
    # A job ends at 10:00. At 10:05 its index is rebuilt, and an editor saves agent.py unchanged. Both are newer than
    # the job, but agent.py is compared by its content. So only the index's folder is found.
    inputs = _inputs_of(job, end, watcher)
    times = {}
    for path in {*inputs, *map(str, edited)}:
        time = modified_at(path)
        if time is not None:
            times[path] = time
    newer = {path for path in inputs if path in times and times[path] > end}
    if newer:
        newer -= _known_by_content(newer, job, edited, watcher)
    untouched = {watcher.name(path) for path, time in times.items() if time <= end}
    return Modifications(sorted({inputs[path] for path in newer}), untouched)


def _inputs_of(job: Conditions, end: int, watcher: InputWatcher) -> dict[str, Difference]:
    """Return each path that counts, with what a message calls it: a rebuilt index is one folder, not fifty files."""
    modules = [watcher.path(name) for name in job.modules]
    files = set(filter(os.path.isfile, map(watcher.path, job.files)))
    files.update(file.path for file in mentioned_files(modules, watcher.checkout, watcher.is_wanted))
    folders = mentioned_folders(modules, watcher.checkout, watcher.may_hold_inputs)
    folders.update(map(watcher.path, job.folders))
    # A string that equals a package's name, as in getLogger("agent"), doesn't make inputs of all that lies in it.
    folders -= {str(folder) for module in modules for folder in Path(module).parents}

    inputs = {path: Difference("file", watcher.name(path)) for path in files}
    for folder in sorted(folders, reverse=True):  # An outer folder comes later, so its name wins.
        inputs |= dict.fromkeys(_paths_within(folder, end, watcher), Difference("folder", watcher.name(folder)))
    return inputs


def _paths_within(folder: str, end: int, watcher: InputWatcher) -> Iterator[str]:
    """Yield the folder, and the files and folders in it. A folder's time tells of a file that was removed from it."""

    def counts(path: str) -> bool:
        name = os.path.basename(path)
        return not name.startswith(".") and not name.endswith(".log") and watcher.is_wanted(path)

    for parent, folders, files in os.walk(folder):
        paths = {name: os.path.join(parent, name) for name in (*folders, *files)}
        left_out = {name for name, path in paths.items() if not counts(path)}
        # A new log or hidden file would explain the folder's time, which then tells nothing.
        if all((modified_at(paths[name]) or end) <= end for name in left_out):
            yield parent
        yield from (paths[name] for name in files if name not in left_out)
        folders[:] = set(folders) - left_out


def _known_by_content(newer: set[str], job: Conditions, edited: Collection[Path], watcher: InputWatcher) -> set[str]:
    """Return the paths whose time says nothing, as their content is compared. `git checkout` may touch them."""
    only_read = {watcher.path(name) for name in job.files.keys() - job.written}
    known = set(filter(is_digested_whole, only_read))
    known |= {path for path in newer if is_env_file(path) and watcher.name(path) not in job.written}
    if job.tree:  # Add each file that was as committed when the job began, and is so now.
        ever_edited = {*map(str, edited), *map(watcher.path, job.edited)}
        known |= set(map(str, git.tracked(watcher.checkout))) - ever_edited
    return known | {os.path.dirname(path) for path in known}


def database_files(names: Collection[str], watcher: InputWatcher) -> set[str]:
    """Return those of these files that belong to a SQLite database, which may be written just because it is opened."""
    # Chroma adds a row to index/chroma.sqlite3 whenever it opens the index, and a query rewrites binary files such as
    # index/5f0c/data_level0.bin. Both are returned, but index/5f0c/notes.txt is not.
    first_bytes = {name: _first_bytes(watcher.path(name)) for name in names}
    databases = {name for name, start in first_bytes.items() if start.startswith(_SQLITE_HEADER)}
    database_folders = {Path(name).parent for name in databases} - {Path()}
    binary_files_beside = {
        name
        for name, start in first_bytes.items()
        if Path(name).parent.parent in database_folders and not _is_text(start)
    }
    return databases | binary_files_beside


def _first_bytes(path: str) -> bytes:
    if os.path.isfile(path):  # Reading a pipe would wait for ever.
        with suppress(OSError), open(path, "rb") as file:
            return file.read(4096)
    return b""


def _is_text(start: bytes) -> bool:
    try:
        return "\0" not in codecs.getincrementaldecoder("utf-8")().decode(start)  # It allows for a cut character.
    except UnicodeDecodeError:
        return False
