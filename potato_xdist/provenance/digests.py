"""This module makes the digests by which jobs are compared: of settings, of files and of all the project's code.

A digest holds nothing of a secret, and is the same on every runner. The module also lists the installed packages.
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

# These settings and secrets are all that is never compared. docs/reference/split-runs.md lists them.
_OF_THE_TERMINAL = (
    r"HOME|USER|HOSTNAME|SHELL|PWD|(PYTHON)?PATH|TE?MP|TMPDIR|TERM|COLUMNS|LINES|(NO|FORCE)_COLOR"
    r"|PROMPT_COMMAND|GIT_TERMINAL_PROMPT|(VIRTUAL_ENV|CONDA|PYTEST)\w*"
)
_OF_THE_JOB = (
    r"(POTATO_EVAL_)?(SHARD|PART)(_INDEX)?|POTATO_EVAL_RESUME|RUNNER_\w+|GITHUB_(JOB|RUN_ATTEMPT|ENV|OUTPUT|STEP_SUMMARY)"
    r"|(CI|CIRCLE|BUILDKITE)_(JOB|NODE|RUNNER|AGENT|PARALLEL|RETRY|BUILD_NUM|BUILD_URL|WORKFLOW_JOB)\w*"
)
_NEVER_COMPARED = re.compile(f"{_OF_THE_TERMINAL}|{_OF_THE_JOB}")
_IGNORED_IN_A_VALUE = re.compile(
    r"(?<=://)\S*@"  # a URL's login
    r"|((?<=localhost)|(?<=127\.0\.0\.1)|(?<=0\.0\.0\.0)|(?<=\[::1\])):\d+"  # a port of this machine
    r"| at 0x[0-9a-fA-F]+"  # an object's address
)
_MAY_HOLD_A_SECRET = re.compile(r"[:= ]|[\w-]{20}")

_MISSING = "missing"  # the digest of a file that can't be read
_LARGEST_WHOLE = 32_000_000  # bytes; a larger file is sampled
_SAMPLES = 64
_SAMPLE_SIZE = 65_536  # bytes

_NOT_THE_PROJECTS = ("__pycache__", "node_modules", "site-packages")
_MOST_FILES = 5_000
_MOST_LOOSE_FILES = 200  # Every job reads them, and lists them in its shard.

_IMPORT = re.compile(r"^[ \t]*(?:from (\w+)|import ([\w., ]+))", re.MULTILINE)
_TEST_TOOLS = re.compile(r"pytest(_\w+)?|potato_xdist")


def setting_digests(settings: Mapping[str, object], checkout: Path) -> dict[str, str]:
    """Return the digest of each variable, option or ini key, less those that are never compared."""
    digests = {}
    for name, value in settings.items():
        if is_secret_setting(name, value) or _NEVER_COMPARED.fullmatch(name.lstrip("-").replace("-", "_").upper()):
            continue
        # What is named like a secret and got here is a plain key, as in MODEL_KEY=small. Redaction would blank it.
        digests[escape_surrogates(name)] = digest(value if is_secret_name(name) else _comparable(value, checkout))
    return digests


def _comparable(value: object, checkout: Path) -> object:
    """Return a setting's value as plain data, without its secrets and what differs from runner to runner."""
    if isinstance(value, Mapping):
        return setting_digests({str(name): inner for name, inner in value.items()}, checkout)
    if isinstance(value, list | tuple):
        return [_comparable(inner, checkout) for inner in value]
    if isinstance(value, set | frozenset):
        return sorted(digest(_comparable(inner, checkout)) for inner in value)
    if type(value).__repr__ is object.__repr__ and hasattr(value, "__dict__"):  # An option's `type` made it.
        return _comparable(vars(value), checkout)
    # In the checkout /builds/7, "/builds/7/kb.json" becomes "kb.json", and "http://me:pw@localhost:8123/v1" becomes
    # "http://localhost/v1".
    text = _IGNORED_IN_A_VALUE.sub("", str(value))
    if checkout.parent != checkout and str(checkout) in text:
        text = re.sub(rf"(?<![\w.]){re.escape(str(checkout))}({re.escape(os.sep)}|(?![\w.-]))", "", text)
    return escape_surrogates(without_secrets(text) if _MAY_HOLD_A_SECRET.search(text) else text)


def is_digested_whole(path: str) -> bool:
    """Tell whether this is a file whose digest covers every byte."""
    return os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_WHOLE


def file_digest(path: str) -> str:
    """Return the digest of a file, whatever its line ends. A path that ends in a slash stands for a folder's list."""
    try:
        if path.endswith("/"):
            return digest(sorted(ascii(name) for name in os.listdir(path) if not name.startswith((".", "__pycache__"))))
        if not os.path.isfile(path):  # Reading a pipe would wait for ever.
            return _MISSING
        with open(path, "rb") as file:
            size = os.path.getsize(path)
            if size <= _LARGEST_WHOLE:
                return hashlib.sha256(file.read().replace(b"\r\n", b"\n")).hexdigest()[:16]
            # The samples are evenly spread, from the file's first bytes to its last.
            content = hashlib.sha256(b"%d" % size)
            for sample in range(_SAMPLES):
                file.seek((size - _SAMPLE_SIZE) * sample // (_SAMPLES - 1))
                content.update(file.read(_SAMPLE_SIZE))
            return content.hexdigest()[:16]
    except OSError:
        return _MISSING


def code_digest(root: Path, skipped: Collection[str]) -> str:
    """Return one digest of all the project's code, also of what only another process runs.

    It covers the commit, its edits, the files that git doesn't ignore, and .env files, which set how the code behaves.
    `skipped` has the files and folders that we and pytest write.
    """
    status = git.status(root)
    unknown_to_git = status.untracked if status.tree else [root]
    files = [*map(str, status.edited), *islice(_files_under(sorted(unknown_to_git), skipped), _MOST_FILES)]
    ignored = git.ignored(root) if status.tree else []
    files += (str(path) for path in (*ignored, *env_files(root, [])) if is_env_file(path.name))
    if len(files) >= _MOST_FILES:  # There are too many to vouch for, so the digest must equal no other.
        return os.urandom(8).hex()
    contents = {ascii(relative_path(file, root)): file_digest(file) for file in files if file not in skipped}
    return digest([status.tree, sorted(status.submodules.values()), contents])


def loose_files(status: git.GitStatus, skipped: Collection[str]) -> list[str] | None:
    """Return the files that git neither knows nor ignores. Return None outside git, or if there are too many."""
    files = list(islice(_files_under(sorted(status.untracked), skipped), _MOST_LOOSE_FILES + 1))
    return files if status.tree and len(files) <= _MOST_LOOSE_FILES else None


def _files_under(paths: Iterable[Path], skipped: Collection[str]) -> Iterator[str]:
    """Yield these files and those in these folders, less libraries and hidden files other than .env files."""
    for path in paths:
        if str(path) in skipped or path.name in _NOT_THE_PROJECTS or os.path.exists(path / "pyvenv.cfg"):
            continue
        if not os.path.isdir(path) or path.is_symlink():
            yield str(path)
        elif os.access(path, os.R_OK):
            children = (path / name for name in os.listdir(path))
            yield from _files_under(filter(_is_visible_or_an_env_file, children), skipped)


def _is_visible_or_an_env_file(path: Path) -> bool:
    return not path.name.startswith(".") or (is_env_file(path.name) and os.path.isfile(path))


def installed_versions() -> dict[str, str]:
    """Return the version of each installed package, other than pytest, its plugins and potato-xdist."""
    versions: dict[str, str] = {}
    for folder in sys.path:
        if not str(folder).endswith("-packages"):
            continue
        # The names of the folders are enough. importlib.metadata would open a file for each package.
        with suppress(OSError):
            for entry in os.listdir(folder):
                if entry.endswith(".dist-info"):
                    name, _, version = escape_surrogates(entry).removesuffix(".dist-info").partition("-")
                    versions.setdefault(name.lower(), version)
    return {name: version for name, version in versions.items() if not _TEST_TOOLS.fullmatch(name)}


def packages_imported_by(modules: Iterable[Path], packages: Collection[str]) -> list[str]:
    """Return those of the packages that the source of these modules imports."""
    imported: set[str] = set()
    for path in filter(Path.is_file, modules):
        # `from a.b import c` gives "a", and `import a.b as c, d` gives "a" and "d".
        for after_from, after_import in _IMPORT.findall(path.read_text("utf-8", "replace")):
            imported.update(re.split(r"\W", name.strip())[0] for name in (after_from or after_import).split(","))
    return [package for package in packages if _provides_any(package, imported)]


def _provides_any(package: str, modules: Collection[str]) -> bool:
    """Tell whether the package installs any of these top-level modules, as pyyaml does `yaml`."""
    from importlib import metadata

    if package in modules:
        return True
    try:
        files = metadata.files(package) or ()
    except metadata.PackageNotFoundError:
        return False
    return any(file.parts[0].partition(".")[0] in modules for file in files if file.suffix in (".py", ".so", ".pyd"))
