"""Digests of files and of settings, which hold nothing of a secret and are the same on every runner.

One digest of all the project's code, also of what only another process runs.

The versions of installed packages.
"""

import hashlib
import os
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from potato_xdist.model.codec import digest
from potato_xdist.provenance import git
from potato_xdist.secrets.in_errors import without_secrets
from potato_xdist.secrets.known import env_files, is_env_file
from potato_xdist.secrets.names import is_secret_name, is_secret_setting
from potato_xdist.util.files import relative_path
from potato_xdist.util.text import escape_surrogates

MISSING = "missing"

# With secrets, these are all that is never compared. docs/reference/split-runs.md lists them.
_OF_THE_TERMINAL = (
    r"HOME|USER|HOSTNAME|SHELL|PWD|(PYTHON)?PATH|TE?MP|TMPDIR|TERM|COLUMNS|LINES|(NO|FORCE)_COLOR"
    r"|PROMPT_COMMAND|GIT_TERMINAL_PROMPT|(VIRTUAL_ENV|CONDA|PYTEST)\w*"
)
_OF_THE_JOB = (
    r"(POTATO_EVAL_)?(SHARD|PART)(_INDEX)?|POTATO_EVAL_RESUME|RUNNER_\w+|GITHUB_(JOB|RUN_ATTEMPT|ENV|OUTPUT|STEP_SUMMARY)"
    r"|(CI|CIRCLE|BUILDKITE)_(JOB|NODE|RUNNER|AGENT|PARALLEL|RETRY|BUILD_NUM|BUILD_URL|WORKFLOW_JOB)\w*"
)
_NEVER_COMPARED = re.compile(f"{_OF_THE_TERMINAL}|{_OF_THE_JOB}")
_NO_DIFFERENCE = re.compile(
    r"(?<=://)\S*@"  # a URL's login
    r"|((?<=localhost)|(?<=127\.0\.0\.1)|(?<=0\.0\.0\.0)|(?<=\[::1\])):\d+"
    r"| at 0x[0-9a-fA-F]+"
)
_MAY_HOLD_A_SECRET = re.compile(r"[:= ]|[\w-]{20}")
_LARGEST_WHOLE = 32_000_000  # bytes
_PIECES, _PIECE = 64, 65_536  # that are read of a larger file


def setting_digests(settings: Mapping[str, object], checkout: Path) -> dict[str, str]:
    """Of variables, options or ini keys, less those that are never compared."""
    return {
        # What is named like a secret and got here is a plain key, which redaction would blank.
        escape_surrogates(name): digest(value if is_secret_name(name) else _plain(value, checkout))
        for name, value in settings.items()
        if not is_secret_setting(name, value)
        and not _NEVER_COMPARED.fullmatch(name.lstrip("-").replace("-", "_").upper())
    }


def _plain(value: object, checkout: Path) -> object:
    if isinstance(value, Mapping):
        return setting_digests({str(name): each for name, each in value.items()}, checkout)
    if isinstance(value, list | tuple):
        return [_plain(each, checkout) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(digest(_plain(each, checkout)) for each in value)
    if type(value).__repr__ is object.__repr__ and hasattr(value, "__dict__"):  # made by an option's `type`
        return _plain(vars(value), checkout)
    text = _NO_DIFFERENCE.sub("", str(value))
    if checkout.parent != checkout and str(checkout) in text:
        text = re.sub(rf"(?<![\w.]){re.escape(str(checkout))}({re.escape(os.sep)}|(?![\w.-]))", "", text)
    return escape_surrogates(without_secrets(text) if _MAY_HOLD_A_SECRET.search(text) else text)


def is_digested_whole(path: str) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_WHOLE


def file_digest(path: str) -> str:
    """Of a file's content, whatever its line ends. A path that ends in a slash stands for the folder's listing."""
    try:
        if path.endswith("/"):
            return digest(sorted(ascii(name) for name in os.listdir(path) if not name.startswith((".", "__pycache__"))))
        if not os.path.isfile(path):  # reading a pipe would wait for ever
            return MISSING
        with open(path, "rb") as file:
            size = os.path.getsize(path)
            if size <= _LARGEST_WHOLE:
                return hashlib.sha256(file.read().replace(b"\r\n", b"\n")).hexdigest()[:16]
            content = hashlib.sha256(b"%d" % size)
            for piece in range(_PIECES):
                file.seek((size - _PIECE) * piece // (_PIECES - 1))
                content.update(file.read(_PIECE))
            return content.hexdigest()[:16]
    except OSError:
        return MISSING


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
        return os.urandom(8).hex()
    contents = {ascii(relative_path(file, root)): file_digest(file) for file in files if file not in skipped}
    return digest([status.tree, sorted(status.submodules.values()), contents])


def loose_files(status: git.GitStatus, skipped: Collection[str]) -> list[str] | None:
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


_IMPORT = re.compile(r"^[ \t]*(?:from (\w+)|import ([\w., ]+))", re.MULTILINE)
_TOOLS = re.compile(r"pytest(_\w+)?|potato_xdist")


def installed() -> dict[str, str]:
    """From the names of folders alone, since importlib.metadata would open a file for each package."""
    versions: dict[str, str] = {}
    for folder in sys.path:
        if not str(folder).endswith("-packages"):
            continue
        with suppress(OSError):
            for entry in os.listdir(folder):
                if entry.endswith(".dist-info"):
                    name, _, version = escape_surrogates(entry).removesuffix(".dist-info").partition("-")
                    versions.setdefault(name.lower(), version)
    return {name: version for name, version in versions.items() if not _TOOLS.fullmatch(name)}


def imported_by(modules: Iterable[Path], packages: Collection[str]) -> list[str]:
    """Those of the packages that these files import."""
    names: set[str] = set()
    for path in filter(Path.is_file, modules):
        for one, several in _IMPORT.findall(path.read_text("utf-8", "replace")):
            names.update(re.split(r"\W", name.strip())[0] for name in (one or several).split(","))
    return [package for package in packages if _provides(package, names)]


def _provides(package: str, modules: Collection[str]) -> bool:
    from importlib import metadata

    if package in modules:
        return True
    try:
        files = metadata.files(package) or ()
    except metadata.PackageNotFoundError:
        return False
    return any(file.parts[0].partition(".")[0] in modules for file in files if file.suffix in (".py", ".so", ".pyd"))
