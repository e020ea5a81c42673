"""This module has the `@cases` decorator, which makes a test for each row of a dataset."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import pytest

from potato_xdist import datasets
from potato_xdist.errors import UsageError
from potato_xdist.plugin.collection import markers
from potato_xdist.plugin.startup import note_secrets_of
from potato_xdist.util.text import escape_for_terminal

_ARGUMENT = "case"


def cases(
    source: datasets.Rows,
    id: str | None = datasets.DEFAULT_ID,
    tags: str | Sequence[str] | None = None,
    *,
    group: str | None = None,
    columns: Sequence[str] | None = None,
    key: str | None = None,
    sheet: str | None = None,
    inputs: datasets.Columns | None = None,
    reference: datasets.Columns | None = None,
) -> pytest.MarkDecorator:
    """Make a test an eval, with one `case` for each row.

    `source` is a JSONL, JSON, YAML, CSV, TSV or xlsx file, or a folder or glob with a file for each case, relative to
    the test's file. Or it is an iterable of mappings.
    `id`, `tags` and `group` name columns. Without an id column, a row's id comes from its content.
    `inputs` and `reference` name the column, or columns, to log as such.
    `columns` names the columns of a table that has no header, or whose cells the test reads by position.
    `key` names the list that holds the cases in a JSON or YAML mapping, and `sheet` a workbook's sheet.
    """
    mark: pytest.MarkDecorator = getattr(pytest.mark, markers.NAME)
    tags = [tags] if isinstance(tags, str) else tags or ()
    load = partial(
        datasets.load,
        source,
        id=id,
        tags=tags,
        group=group,
        columns=columns,
        key=key,
        sheet=sheet,
        inputs=inputs,
        reference=reference,
    )
    return mark(cases=Cases(load))


class Cases:
    """A `Cases` is the dataset of one `@cases` decorator. It is not read until its first test is collected."""

    def __init__(self, load: Callable[..., datasets.Dataset]) -> None:
        self._load = load
        self._loaded: dict[Path, datasets.Dataset] = {}  # by test file, as a dataset's path is relative to that

    def dataset(self, test_file: Path) -> datasets.Dataset:
        """Return the dataset that this file's tests were made from."""
        return self._loaded[test_file]

    def parametrize(self, metafunc: pytest.Metafunc) -> None:
        """Make a test for each row. A bad dataset becomes a collection error."""
        test_file = metafunc.definition.path
        try:
            if _ARGUMENT not in metafunc.fixturenames:
                raise UsageError(f"@cases gives each row as an argument named `{_ARGUMENT}`: add it to the test.")
            if test_file not in self._loaded:
                # The secrets must be known first, so that they are kept out of the rows' ids, tags and groups.
                note_secrets_of(metafunc.config, [test_file])
                self._loaded[test_file] = self._load(test_file.parent, root=_top_of_checkout(metafunc.config.rootpath))
        except UsageError as error:
            raise pytest.Collector.CollectError(escape_for_terminal(f"{metafunc.definition.name}: {error}")) from None
        dataset = self.dataset(test_file)
        metafunc.parametrize(_ARGUMENT, dataset.rows, ids=dataset.ids)


def _top_of_checkout(rootdir: Path) -> Path:
    """Return the top folder of the git checkout, which may be above pytest's rootdir."""
    return next((folder for folder in (rootdir, *rootdir.parents) if (folder / ".git").exists()), rootdir)
