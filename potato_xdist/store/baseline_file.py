"""This module writes and reads the baseline file that `accept` makes.

The file holds ids, scores and digests, but no inputs or outputs. It has one line for each case, sorted by id, so that
its diff reads well and git can merge it. docs/formats.md describes the fields.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import IO

import msgspec
from msgspec import Struct

from potato_xdist.config.gate import USAGE_KEYS
from potato_xdist.errors import InputError
from potato_xdist.model.codec import Prediction
from potato_xdist.model.results import CaseKey, Ending, Feedback, Json, Result, combine_trials, without_trial
from potato_xdist.model.step_digests import for_baseline, from_baseline
from potato_xdist.model.table import RunData
from potato_xdist.scoring.baseline import digests_of
from potato_xdist.scoring.maths.confusion import class_digest
from potato_xdist.scoring.scores.missing import MissingScores
from potato_xdist.scoring.scores.passed import results_with_passed
from potato_xdist.secrets.in_values import redact_id, redact_name
from potato_xdist.util.files import command_line, relative_path
from potato_xdist.util.text import listing

FORMAT = 3
MARK = "potato_xdist_baseline"  # the field that holds the format's version

_CONFLICT = re.compile(rb"^(<<<<<<<|>>>>>>>) ", re.MULTILINE)
# This matches one whole conflict: <<<<<<<, our lines, perhaps ||||||| and the base's, =======, their lines, >>>>>>>.
_HUNK = re.compile(
    rb"^<{7} [^\n]*\n(?P<ours>.*?)(?:^\|{7}[^\n]*\n.*?)?^={7}\r?\n(?P<theirs>.*?)^>{7} [^\n]*\n?",
    re.MULTILINE | re.DOTALL,
)
_Score = float | None  # None where the case should have had one


class BaselineLine(Struct, omit_defaults=True):
    """A `BaselineLine` is one case of a baseline file. It is stored, so its fields are a format."""

    id: str
    scores: dict[str, _Score | list[_Score]]  # A list has one for each trial.
    predictions: dict[str, list[Prediction]] = {}  # of the trials that have a score
    ambiguous: tuple[str, ...] = ()  # the keys that it gave several scores for
    inputs: str | None = None  # a digest
    parameters: str | None = None  # a digest
    test: str | None = None  # the test that ran it, if its id doesn't start with that
    steps: str = ""  # digests of what it sent to models, and of its outputs
    file: str | None = None  # what format 1 has in place of `test`

    @property
    def trial_count(self) -> int:
        return max((len(self.trials(key)) for key in self.scores), default=1)

    @property
    def has_a_score(self) -> bool:
        """Tell whether any trial has a score, apart from those for usage."""
        return any(score is not None for key in self.scores.keys() - USAGE_KEYS for score in self.trials(key))

    def trials(self, key: str) -> list[_Score]:
        """Return the key's score in each trial, as a list even if there is just one."""
        scores = self.scores.get(key, [])
        return scores if isinstance(scores, list) else [scores]


def lines_of(run: RunData) -> Iterator[BaselineLine]:
    """Yield a line for each case of the run that has a score, or should have had one.

    If a case scored 1 and 0 in two trials, and raised an error in a third, its scores are [1.0, 0.0, null].
    """
    finder = MissingScores(run)
    unscored_trials = {key: _count_unscored_trials(finder, key) for key in sorted(run.table.scores)}
    expected_classes = {cell.expected for cells in run.table.predictions.values() for cell in cells.values()}
    for result in results_with_passed(run):
        line = BaselineLine(result.id, {})
        trials = result.each_trial
        for key, by_case in unscored_trials.items():
            scores: list[_Score] = [trial.scores[key] for trial in trials if key in trial.scores]
            scores += [None] * by_case[result.id]
            if scores:
                line.scores[key] = scores if len(scores) > 1 else scores[0]
        if not line.scores:
            continue

        for trial in trials:
            for key, (predicted, expected) in sorted((trial.predictions or {}).items()):
                # A class that no case expects is the model's own text, which must not be committed.
                shown = predicted if predicted in expected_classes else class_digest(predicted)
                line.predictions.setdefault(key, []).append(Prediction(shown, expected))
        line.ambiguous = tuple(sorted({key for trial in trials for key in trial.ambiguous_keys}))
        line.inputs, line.parameters = digests_of(result)
        step_digests = [trial.step_digests for trial in trials]
        if any(step_digests):
            # A line's missing scores come last. If it has any, its scores aren't in the order of its outputs.
            is_in_order = len({frozenset(trial.scores) for trial in trials}) == 1
            line.steps = for_baseline(step_digests, with_outputs=is_in_order)
        test = without_trial(result.test)
        if not result.id.startswith(test):
            line.test = test
        yield _without_secrets(line)


def _count_unscored_trials(finder: MissingScores, key: str) -> Counter[str]:
    """Count each case's trials that lack the key. A function that may never have been meant to give it is left out."""
    missing = finder.find(key)
    return Counter(trial.id for trial in missing.trials if trial.kind.function not in missing.unknown_functions)


def lines_in(document: Json) -> list[BaselineLine]:
    """Return the lines of a parsed baseline file. Raise ValueError if a case has several."""
    lines = msgspec.convert(document["cases"], list[BaselineLine])
    names = "\n".join(f"{line.id}\n{line.test}" for line in lines)
    if redact_name(names) != names:  # One search is far quicker than one for each line.
        lines = list(map(_without_secrets, lines))
    if doubled := [case for case, times in Counter(line.id for line in lines).items() if times > 1]:
        raise ValueError(f"it has several lines for {listing(doubled, 3)}: --potato-accept-new keeps one of each")
    return lines


def _without_secrets(line: BaselineLine) -> BaselineLine:
    """Redact the line's ids in place, and return it.

    Older files and records have their ids in clear. Once they are spelled as a run spells them, their cases still pair.
    """
    line.id, line.test = redact_id(line.id), line.test and redact_id(line.test)
    return line


def encode(head: Json, lines: Iterable[BaselineLine]) -> Iterator[bytes]:
    """Yield the bytes of a baseline file in the current format."""
    head = {MARK: FORMAT} | {name: value for name, value in head.items() if name not in (MARK, "cases")}
    yield msgspec.json.format(msgspec.json.encode(head), indent=2).removesuffix(b"\n}") + b',\n  "cases": ['
    separator = b"\n    "
    for line in lines:
        yield separator + msgspec.json.format(msgspec.json.encode(line), indent=0)
        separator = b",\n    "
    yield b"\n  ]\n}\n"


def decode(document: Json) -> list[Result]:
    """Return a result for each line of a parsed baseline file, so that it can be read like any run."""
    lines = lines_in(document)
    keys = {key for line in lines for key in line.scores}
    directions = msgspec.convert(document.get("lower_is_better", {}), dict[str, bool])
    return [_result_of(line, keys, directions) for line in lines]


def refuse_a_conflict(path: Path, file: IO[bytes]) -> None:
    """Raise if this is a baseline file that git could not merge. Otherwise leave `file` at its start."""
    start = file.read(200)
    is_conflicted = MARK.encode() in start and _CONFLICT.search(start + file.read())
    file.seek(0)
    if is_conflicted:
        name = relative_path(path)
        raise InputError(
            f"{name} has a merge conflict. Add --potato-accept-new to your pytest command. That keeps the cases of "
            "both sides, and runs those on which they disagree. "
            f"Then: {command_line(['git', 'add', name])}"
        )


def mended(content: bytes) -> bytes:
    """Return the file with the cases of both sides of a merge, less those on which the sides disagree.

    Say one branch added [peru] and the other added [chile], and they gave [cuba] different scores. The mended file has
    [peru] and [chile], and the head of the newer side. Nothing tells which line for [cuba] is true of the merged code,
    so it is left out, to be measured again.
    """
    if not _needs_mending(content):
        return content
    sides = [_read_line_by_line(_HUNK.sub(side, content)) for side in (rb"\g<theirs>", rb"\g<ours>")]
    older, newer = sorted(sides, key=lambda side: datetime.fromisoformat(side["created_at"]).timestamp())
    of_both = [*older["cases"], *newer["cases"]]
    by_id = {case["id"]: case for case in of_both}
    disputed = {case["id"] for case in of_both if case != by_id[case["id"]]}

    document = dict(newer)
    if directions := older.get("lower_is_better", {}) | newer.get("lower_is_better", {}):
        document["lower_is_better"] = directions
    document["cases"] = [by_id[case] for case in sorted(by_id.keys() - disputed)]
    return msgspec.json.encode(document)


def _needs_mending(content: bytes) -> bool:
    """Tell whether a merge has damaged the file.

    Even without a conflict, git may leave two lines for one case in different places, or a comma too many or too few.
    """
    if _CONFLICT.search(content):
        return True
    try:
        ids = [case["id"] for case in json.loads(content)["cases"]]
    except ValueError:
        return True
    return len(set(ids)) < len(ids)


def _read_line_by_line(content: bytes) -> Json:
    """Parse a baseline file, whether or not each case's line ends with the right comma."""
    head, start, rest = content.partition(b'"cases": [')
    rest = rest.rstrip()
    is_closed = rest.endswith(b"}") and rest[:-1].rstrip().endswith(b"]")
    if not start or not is_closed:
        raise ValueError("it is cut short")
    lines = (line.strip().rstrip(b",") for line in rest.rpartition(b"]")[0].splitlines())
    document: Json = json.loads(head + start + b",".join(filter(None, lines)) + b"]}")
    return document


def _result_of(line: BaselineLine, keys: set[str], directions: dict[str, bool]) -> Result:
    """Make up a result that is judged as the line's case was. `keys` are those of the whole file.

    The file has no outcomes. So a trial with a null score counts as errored, and any other as passed. A key that the
    line lacks altogether is one that didn't apply to the case.
    """
    trials_by_key = {key: line.trials(key) for key in line.scores}
    test = line.test or (f"{line.file}::{line.id}" if line.file else line.id)
    predictions = {key: iter(cells) for key, cells in line.predictions.items()}  # Each scored trial takes the next.
    trials = []
    for trial in range(max([1, *map(len, trials_by_key.values())])):
        scores = {key: of_key[trial] for key, of_key in trials_by_key.items() if trial < len(of_key)}
        feedback = [Feedback(key, score) for key, score in scores.items() if score is not None]
        ending = Ending("passed" if len(feedback) == len(scores) else "errored")
        result = Result.of(CaseKey(test, line.id, trial), ending, feedback)
        result.not_applicable = dict.fromkeys(keys - scores.keys(), "") or None
        cells = {key: next(predictions[key], None) for key in result.scores.keys() & predictions.keys()}
        result.predictions = {key: cell for key, cell in cells.items() if cell} or None
        result.lower_is_better = directions or None
        result.ambiguous_keys = line.ambiguous
        result.inputs_digest = line.inputs
        result.parameters_digest = line.parameters
        result.load({})
        trials.append(result)
    if line.steps:
        for result, digests in zip(trials, from_baseline(line.steps, len(trials)), strict=True):
            result.step_digests = digests
    return combine_trials(trials)
