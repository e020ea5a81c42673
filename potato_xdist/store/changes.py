"""What changed between a baseline and a run: the files that git reports, and the models that were called."""

from collections.abc import Collection, Iterable
from pathlib import Path

from potato_xdist.config.settings import Settings
from potato_xdist.model.results import Json
from potato_xdist.model.summary import Changes
from potato_xdist.model.table import RunData
from potato_xdist.provenance import git
from potato_xdist.provenance.digests import file_digest
from potato_xdist.shards.merge import Run
from potato_xdist.store.left_out import find_root
from potato_xdist.util.portable import relative_path

_MOST_FILES = 50


def changes_between(before: Json, now: Json, run: RunData, settings: Settings, read: Collection[str]) -> Changes:
    """`before` and `now` are the metadata of the two. The files that the run is known to have `read` come first."""
    root = find_root(run) or Path.cwd()
    files = _changed_files(before, now, root)
    ours = [relative_path(path, root) for path in (settings.store, settings.gate.baseline, *settings.report) if path]

    def without_ours(names: Iterable[str]) -> list[str]:
        return [name for name in names if not any(name == each or name.startswith(f"{each}/") for each in ours)]

    theirs = without_ours(files or ())
    compared = {*(before.get("edits") or ()), *(now.get("edits") or ()), *theirs}
    untracked = without_ours(_untracked_inputs(set(read) - compared, run, root))
    theirs.sort(key=lambda name: (name not in read, name))
    return Changes(
        files=None if files is None else theirs[:_MOST_FILES],
        more_files=max(0, len(theirs) - _MOST_FILES),
        untracked=untracked[:_MOST_FILES],
        commit=str(before.get("git_sha") or "") if now.get("git_sha") else "",
        models_before=list(before.get("models") or ()),
        models=list(now.get("models") or ()),
    )


def _untracked_inputs(read: set[str], run: RunData, root: Path) -> list[str]:
    """Return those that git neither tracks nor ignores, but for the run's own outputs."""
    if not read or not isinstance(run, Run):
        return []
    inputs = read.difference(*(seen.written for seen in run.conditions.values()))
    unknown = git.status(root).untracked
    return sorted(
        name for name in inputs if (path := root / name).is_file() and not unknown.isdisjoint({path, *path.parents})
    )


def _changed_files(before: Json, now: Json, root: Path) -> set[str] | None:
    """Named from the rootdir. None if git can't tell."""
    committed = git.changed_files(root, str(before.get("git_sha")), str(now.get("git_sha")))
    if committed is None:
        return None
    # Each run has a digest of the files that it had edited and not committed.
    edits_before, edits_now = dict(before.get("edits") or {}), dict(now.get("edits") or {})
    if git.head(root) == now["git_sha"]:  # those of the baseline may have been committed since
        edits_now = {name: file_digest(str(root / name)) for name in edits_before} | edits_now
    same = {name for name, content in edits_before.items() if edits_now.get(name) == content}
    return {*(relative_path(path, root) for path in committed), *edits_before, *edits_now} - same
