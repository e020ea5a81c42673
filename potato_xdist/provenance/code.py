"""One digest of all the project's code, also of what only another process runs."""

import os
import secrets
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

from potato_xdist.model.codec import digest
from potato_xdist.provenance import git
from potato_xdist.provenance.digests import file_digest
from potato_xdist.secrets.env_files import env_files, is_env_file
from potato_xdist.util.portable import relative_path

_NOT_THE_PROJECTS = ("__pycache__", "node_modules", "site-packages")
_MOST_FILES = 5_000
_MOST_LOOSE_FILES = 200  # as every job reads them, and lists them in its shard


def code_digest(root: Path, skipped: Collection[str]) -> str:
    """Of the commit, its edits, the files that git doesn't ignore, and .env files, which set how the code behaves.

    `skipped` has the files and folders that we and pytest write.
    """
    status = git.status(root)
    unknown = (file for start in sorted(status.untracked if status.tree else [root]) for file in _files(start, skipped))
    files = [*map(str, status.edited), *islice(unknown, _MOST_FILES)]
    ignored = git.ignored(root) if status.tree else []
    files += (str(path) for path in (*ignored, *env_files(root, [])) if is_env_file(path.name))
    if len(files) >= _MOST_FILES:  # too many to vouch for
        return secrets.token_hex(8)
    contents = {ascii(relative_path(file, root)): file_digest(file) for file in files if file not in skipped}
    return digest([status.tree, sorted(status.submodules.values()), contents])


def loose_files(status: git.Status, skipped: Collection[str]) -> list[str] | None:
    """Return the files that git neither knows nor ignores. None outside git, or if there are too many."""
    found = (file for start in sorted(status.untracked) for file in _files(start, skipped))
    files = list(islice(found, _MOST_LOOSE_FILES + 1))
    return files if status.tree and len(files) <= _MOST_LOOSE_FILES else None


def _files(path: Path, skipped: Collection[str]) -> Iterator[str]:
    if str(path) in skipped or path.name in _NOT_THE_PROJECTS or os.path.exists(path / "pyvenv.cfg"):
        return
    if os.path.isdir(path) and not path.is_symlink():
        for name in os.listdir(path) if os.access(path, os.R_OK) else ():
            if not name.startswith(".") or (is_env_file(name) and os.path.isfile(path / name)):
                yield from _files(path / name, skipped)
    else:
        yield str(path)
