"""Which run this is, and of what code."""

import hashlib
import os
import subprocess
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path

from potato_xdist.portable import relative_path
from potato_xdist.text import utf8

# Each stays the same when one job of a run is retried.
_RUN_IDS = (
    "GITHUB_RUN_ID",
    "CI_PIPELINE_ID",
    "CIRCLE_WORKFLOW_WORKSPACE_ID",
    "CIRCLE_WORKFLOW_ID",
    "BUILDKITE_BUILD_ID",
    "BUILD_BUILDID",
    "BUILD_TAG",
)
_COMMITS = ("GITHUB_SHA", "CI_COMMIT_SHA", "CIRCLE_SHA1", "BUILDKITE_COMMIT", "BUILD_SOURCEVERSION", "GIT_COMMIT")
_ATTEMPTS = {"GITHUB_RUN_ATTEMPT": 0, "SYSTEM_JOBATTEMPT": 0, "BUILDKITE_RETRY_COUNT": 1}  # and what to add

_MAX_UNTRACKED = 2_000
_MAX_HASHED_BYTES = 50_000_000
_OUTPUT_SUFFIXES = (".log", ".out", ".xml", ".html", ".pyc")


def _first_set(names: Iterable[str]) -> str:
    # Buildkite says HEAD until it has resolved the commit.
    return utf8(next((os.environ[name] for name in names if os.environ.get(name, "") not in ("", "HEAD")), ""))


def _git(folder: Path, *arguments: str) -> str:
    try:
        done = subprocess.run(["git", "--no-optional-locks", *arguments], cwd=folder, capture_output=True)
    except OSError:
        return ""
    return os.fsdecode(done.stdout).rstrip("\n") if done.returncode == 0 else ""


def commit(folder: Path) -> str:
    return _first_set(_COMMITS) or _git(folder, "rev-parse", "HEAD")


def ci_run_id() -> str:
    return _first_set(_RUN_IDS)


def ci_attempt() -> int:
    counts = (int(os.environ[name]) + add for name, add in _ATTEMPTS.items() if os.environ.get(name, "").isdecimal())
    return next(counts, 1)


def uncommitted(root: Path, test_files: Iterable[str], outputs: Collection[str]) -> dict[str, dict[str, str]]:
    """Digests of the files that the commit doesn't vouch for, by path from `root`.

    Any difference in `code` is a change. Of `other` files only an edit is, since a run may leave new ones behind.
    """
    code = {root / name for name in test_files}
    other: set[Path] = set()
    top = Path(_git(root, "rev-parse", "--show-toplevel") or root)
    for entry in filter(None, _git(root, "status", "--porcelain", "-z", "--no-renames", "-unormal").split("\0")):
        path = top / entry[3:]
        if not entry.startswith("??"):
            code.add(path)
            continue
        for file in islice(_untracked(path, outputs), _MAX_UNTRACKED):
            (code if file.suffix == ".py" else other).add(file)
    return {
        group: {utf8(relative_path(path, root)): _file_digest(path) for path in paths if str(path) not in outputs}
        for group, paths in (("code", code), ("other", other))
    }


def changed_files(before: dict[str, dict[str, str]], now: dict[str, dict[str, str]]) -> list[str]:
    changed = {name for name, _ in before["code"].items() ^ now["code"].items()}
    # A file that was empty had just been opened to take the run's output.
    changed |= {name for name, digest in before["other"].items() if digest and now["other"].get(name) != digest}
    return sorted(changed)


def _untracked(path: Path, outputs: Collection[str]) -> Iterator[Path]:
    if str(path) in outputs or path.name.startswith(".") or path.name in ("__pycache__", "node_modules"):
        return
    if os.path.isfile(path):
        if path.suffix not in _OUTPUT_SUFFIXES:
            yield path
    elif os.access(path, os.R_OK | os.X_OK) and not path.is_symlink() and not (path / "pyvenv.cfg").exists():
        for child in sorted(path.glob("*")):
            yield from _untracked(child, outputs)


def _file_digest(path: Path) -> str:
    try:
        size = path.stat().st_size
        if size > _MAX_HASHED_BYTES:
            return f"{size} bytes"
        return hashlib.blake2b(path.read_bytes(), digest_size=8).hexdigest() if size else ""
    except OSError:
        return "unreadable"
