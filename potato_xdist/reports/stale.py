"""Removes an earlier run's reports, so that a run that dies can't leave a green one in place of its own."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from potato_xdist.config.options import REPORT_FORMATS


def remove_reports(paths: Iterable[str]) -> list[str]:
    """Returns the paths that had a file."""
    removed = []
    for path in paths:
        if Path(path).suffix.lower() in REPORT_FORMATS:
            with suppress(OSError):  # there is none, or else writing the new one will fail and say why
                os.unlink(path)
                removed.append(path)
    return removed
