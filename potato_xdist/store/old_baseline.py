"""The baseline that accepting a run replaces, or adds to."""

import io
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from potato_xdist.errors import UsageError
from potato_xdist.model.results import Json
from potato_xdist.store import baseline_file
from potato_xdist.store.baseline_file import Line
from potato_xdist.store.record import Record, read_head, reading


class OldBaseline(NamedTuple):
    run: Record
    head: Json
    lines: list[Line]

    @classmethod
    def in_file(cls, path: Path, mends_conflicts: bool = False) -> "OldBaseline | None":
        """Return None if there is no such file yet, or it is empty. The file itself is never changed."""
        with reading(path):
            content = path.read_bytes() if path.exists() else b""
            if not content.strip():
                return None
            if baseline_file.MARK.encode() not in content:
                raise UsageError(f"{path} exists, and is not a baseline file. Choose another path, or delete it first.")
            if mends_conflicts:
                content = baseline_file.mended(content)
                run = Record(str(path), read_head(io.BytesIO(content)), lambda: io.BytesIO(content))
            else:
                run = Record.at(path)
            document = run.document()
            return cls(run, document, baseline_file.lines_in(document))

    @property
    def trials(self) -> int:
        """How many trials its cases have, apart from those whose marker sets a number. 0 if nothing tells."""
        counts = Counter(line.trial_count for line in self.lines)
        stated = self.run.metadata.get("repeat")
        if isinstance(stated, int) and (stated in counts or not counts):  # a merge conflict may have left no line
            return stated
        return max(counts, key=lambda trials: (counts[trials], trials), default=0)

    def is_of(self, experiment: str | None, suite: str) -> bool:
        """A file or a run without an experiment goes with any."""
        own = self.run.dataset
        return suite == self.run.suite and (not own or not experiment or own == experiment)

    def require_same_series(self, experiment: str | None, suite: str, name: str, remedy: str) -> None:
        """Raise unless the run that is called `name` is of this baseline's experiment and suite."""
        if not self.is_of(experiment, suite):
            raise UsageError(
                f"{name} is of {_series(experiment, suite)}, but {self.run.location} is of "
                f"{_series(self.run.dataset, self.run.suite)}. {remedy}. "
                "To replace the baseline all the same, delete the file first."
            )


def _series(experiment: str | None, suite: str) -> str:
    return f"the experiment {experiment!r} (suite {suite!r})" if experiment else f"the suite {suite!r}"
