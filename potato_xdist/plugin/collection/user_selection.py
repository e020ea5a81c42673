"""What the user asked pytest to run, which tells the cases that they left out from those that are gone."""

import glob
from pathlib import Path

import pytest

from potato_xdist.model.table import UserSelection
from potato_xdist.plugin.collection.last_failed import SKIPPED_FILES
from potato_xdist.util.portable import relative_path
from potato_xdist.util.text import escape_surrogates


def describe(config: pytest.Config, deselected: list[str], is_presplit: bool) -> UserSelection:
    """`deselected` has the ids of eval cases."""
    here = config.invocation_params.dir
    selection = UserSelection(root=escape_surrogates(relative_path(config.rootpath, here)), deselected=deselected)
    if is_presplit:  # the paths are the splitting tool's choice
        return selection

    def from_root(argument: str | Path) -> str:
        path, separator, names = str(argument).partition("::")
        return escape_surrogates(relative_path(here / path, config.rootpath) + separator + names)

    paths = [from_root(argument) for argument in config.args]
    # Ids of tests outside the rootdir, or of packages, don't start with their paths.
    if not config.getoption("pyargs") and not any(path.partition("/")[0] in (".", "..") for path in paths):
        selection.paths = paths
    ignored_paths = [*(config.getoption("ignore") or ()), *sorted(config.stash.get(SKIPPED_FILES, []))]
    selection.ignored = [
        *(glob.escape(from_root(path)) for path in ignored_paths),
        *map(from_root, config.getoption("ignore_glob") or ()),
    ]
    return selection
