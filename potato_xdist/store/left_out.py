"""Tells the baseline's cases that the user left out of a run from those that are gone."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path, PurePosixPath

from potato_xdist.model.results import owner_of, without_trial
from potato_xdist.model.table import RunData, Table, UserSelection


def left_out(run: RunData, baseline: Table, if_unseen: bool) -> set[str]:
    """The cases that were deselected, or are in a file that still exists outside the given paths and node ids.

    `if_unseen` is what to assume of such a file where the project isn't at hand.
    """
    selection, here = run.findings.selection, run.table.all_ids()
    absent = {case: test for case, test in zip(baseline.ids, baseline.tests, strict=True) if not owner_of(case, here)}
    root = find_root(run) if absent else None
    exists = cache(lambda file: (root / file).is_file() if root else if_unseen)
    deselected = set(selection.deselected)
    return {
        case
        for case, test in absent.items()
        if owner_of(case, deselected) or (not _is_asked_for(test, selection) and exists(_file_of(test)))
    }


def find_root(run: RunData) -> Path | None:
    """The run's rootdir, at or around the current folder. It is known by the run's own test files."""
    files = sorted(set(map(_file_of, {*run.table.tests, *run.findings.selection.deselected})))
    folders: Iterable[Path] = (Path.cwd(), *Path.cwd().parents)
    candidates = (root for folder in folders for root in (folder / run.findings.selection.root, folder))
    return next((root for root in candidates if any((root / file).is_file() for file in files)), None)


def _is_asked_for(test: str, selection: UserSelection) -> bool:
    if selection.ignored:
        file = PurePosixPath(_file_of(test))
        if any(fnmatchcase(str(path), glob) for path in (file, *file.parents) for glob in selection.ignored):
            return False
    if selection.paths is None:
        return True
    names = {test, without_trial(test)}
    return any(
        name == path or name.startswith((f"{path}/", f"{path}::", f"{path}["))
        for name in names
        for path in selection.paths
    )


def _file_of(test: str) -> str:
    return test.partition("::")[0]
