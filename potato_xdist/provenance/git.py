"""This module asks git about a checkout. Where git is absent or fails, the answers are empty."""

import os
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from potato_xdist.util.files import command_line

_FIELDS_BEFORE_PATH = {"1": 8, "u": 10, "?": 1}  # in `git status --porcelain=v2`
_COMMIT = re.compile(r"[0-9a-f]{7,64}")  # A record's commit may be any text, and must not reach git as an option.


@dataclass
class GitStatus:
    """A `GitStatus` tells how a checkout differs from its commit."""

    tree: str = ""  # git's id of the committed files; empty if git can't tell
    edited: list[Path] = field(default_factory=list)
    submodules: dict[Path, str] = field(default_factory=dict)  # the commit of each one that has moved
    untracked: set[Path] = field(default_factory=set)  # files and folders, less ignored ones


class _GitAnswer(NamedTuple):
    """A `_GitAnswer` has a command's output, or else its error. Both are empty if git can't be run."""

    output: str = ""
    error: str = ""


def _run(folder: Path, *arguments: str) -> _GitAnswer:
    command = ["git", "--no-optional-locks", *arguments]
    try:
        done = subprocess.run(command, cwd=folder, capture_output=True, env=os.environ | {"LC_ALL": "C"})
    except OSError:
        return _GitAnswer()
    if done.returncode:
        return _GitAnswer(error=os.fsdecode(done.stderr))
    return _GitAnswer(output=os.fsdecode(done.stdout).rstrip("\n"))


def head(folder: Path) -> str:
    """Return the commit that is checked out."""
    return _run(folder, "rev-parse", "HEAD").output


def status(folder: Path) -> GitStatus:
    """Return the status of the whole checkout that holds this folder."""
    answer = _run(folder, "rev-parse", "--show-cdup", "HEAD^{tree}").output
    if not answer:
        return GitStatus()
    way_to_top, _, tree = answer.rpartition("\n")
    top = Path(os.path.normpath(folder / way_to_top))
    found = GitStatus(tree)
    error = _add_changes(top, found)
    return GitStatus() if error else found


def _add_changes(top: Path, found: GitStatus) -> str:
    """Add the changes in this checkout and in its submodules to `found`. Return git's error, if any."""
    options = ("--porcelain=v2", "-z", "--no-renames", "-unormal", "--ignore-submodules=none")
    answer, error = _run(top, "status", *options)
    for entry in answer.split("\0"):
        if entry[:1] not in _FIELDS_BEFORE_PATH:
            continue
        # "? new.py" is untracked. In "1 .M SC.. <modes and ids> vendor", the "." says that nothing is staged, the "S"
        # that vendor is a submodule, and the "C" that it is at another commit.
        _, *states, name = entry.split(" ", _FIELDS_BEFORE_PATH[entry[0]])
        path = top / name
        if not states:
            found.untracked.add(path)
        elif states[1].startswith("S") and (path / ".git").exists():
            is_staged = states[0][0] != "."
            has_moved = states[1][1] == "C"
            if is_staged or has_moved:
                found.submodules[path] = head(path)
            error = error or _add_changes(path, found)
        else:
            found.edited.append(path)
    return error


def tracked(top: Path) -> list[Path]:
    """Return the files that git knows in this checkout."""
    names, _ = _run(top, "ls-files", "-z", "--recurse-submodules")
    return [top / name for name in names.split("\0") if name]


def ignored(folder: Path) -> list[Path]:
    """Return the files and folders that git ignores in the whole checkout, but not what is inside such a folder."""
    names, _ = _run(folder, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory", ":/")
    return [Path(os.path.normpath(folder / name)) for name in names.split("\0") if name]


def is_ancestor(folder: Path, old: str, new: str) -> bool | None:
    """Return whether `old` is `new` or one of its ancestors, or None if git can't prove either.

    It can't in a clone that lacks one of them. A shallow clone can prove a yes, but never a no.
    """
    if not (_COMMIT.fullmatch(old) and _COMMIT.fullmatch(new)):
        return None
    if old == new:
        return True
    # This counts the commits that lead to `old` and not to `new`, and stops at one.
    beyond, error = _run(folder, "rev-list", "--count", "--max-count=1", old, f"^{new}", "--")
    if error or not beyond:
        return None
    if beyond == "0":
        return True
    has_all_history = _run(folder, "rev-parse", "--is-shallow-repository").output == "false"
    return False if has_all_history else None


def changed_files(folder: Path, old: str, new: str) -> list[Path] | None:
    """Return the files that differ between two commits, or None if git can't tell, as in a clone that lacks one."""
    if not all(_COMMIT.fullmatch(commit) for commit in (old, new)):
        return None
    top = folder / _run(folder, "rev-parse", "--show-cdup").output
    names, error = _run(folder, "diff-tree", "-r", "--name-only", "--no-renames", "-z", old, new)
    if error or not head(folder):
        return None
    return [top / name for name in names.split("\0") if name]


def why_no_commit(folder: Path) -> str:
    """Return why git gives no commit, with a remedy. Return "" outside a repository and before its first commit."""
    top = next((above for above in (folder, *folder.parents) if os.path.exists(above / ".git")), None)
    if top is None:
        return ""
    answer, error = _run(folder, "rev-parse", "--git-dir")
    if answer or "not a git repository (or any" in error:
        return ""
    if "safe.directory" in error:
        remedy = command_line(["git", "config", "--global", "--add", "safe.directory", top.as_posix()])
        return f"git refuses a repository that another user owns. If you trust it, run: {remedy}"
    if error:
        return f"git failed ({error.strip().splitlines()[0]}). Make `git status` work in this folder."
    return "git can't be run. Install it, or put it on PATH."
