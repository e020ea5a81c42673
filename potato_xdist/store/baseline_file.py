"""The small file that `accept` writes: ids and scores, a sorted line for each case, so that its diff reads well."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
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
from potato_xdist.scoring.maths.confusion import hidden
from potato_xdist.scoring.scores.missing import MissingScores
from potato_xdist.scoring.scores.passed import results_with_passed
from potato_xdist.secrets.in_values import redact_id, redact_name
from potato_xdist.util.files import command_line, relative_path
from potato_xdist.util.text import listing

FORMAT = 3
MARK = "potato_xdist_baseline"  # the field that holds the format's version

_CONFLICT = re.compile(rb"^(<<<<<<<|>>>>>>>) ", re.MULTILINE)
_HUNK = re.compile(
    rb"^<{7} [^\n]*\n(?P<ours>.*?)(?:^\|{7}[^\n]*\n.*?)?^={7}\r?\n(?P<theirs>.*?)^>{7} [^\n]*\n?",
    re.MULTILINE | re.DOTALL,
)
_Score = float | None  # None where the case should have had one


class BaselineLine(Struct, omit_defaults=True):
    """One case."""

    id: str
    scores: dict[str, _Score | list[_Score]]  # a list has one for each trial
    predictions: dict[str, list[Prediction]] = {}  # of the trials that have a score
    ambiguous: tuple[str, ...] = ()  # the keys that it gave several scores for
    inputs: str | None = None  # a digest, like the next
    parameters: str | None = None
    test: str | None = None  # where the id doesn't tell it
    steps: str = ""  # digests of what it sent to models, and of its outputs
    file: str | None = None  # what format 1 has in place of `test`

    @property
    def trial_count(self) -> int:
        return max((len(self.trials(key)) for key in self.scores), default=1)

    @property
    def has_a_score(self) -> bool:
        return any(score is not None for key in self.scores.keys() - USAGE_KEYS for score in self.trials(key))

    def trials(self, key: str) -> list[_Score]:
        scores = self.scores.get(key, [])
        return scores if isinstance(scores, list) else [scores]


def lines_of(run: RunData) -> Iterator[BaselineLine]:
    finder = MissingScores(run)
    missing = {}
    for key in sorted(run.table.scores):
        found = finder.find(key)
        missing[key] = Counter(each.id for each in found.trials if each.kind.function not in found.unknown_functions)
    expected = {cell.expected for cells in run.table.predictions.values() for cell in cells.values()}
    for result in results_with_passed(run):
        line = BaselineLine(result.id, {})
        for key, times in missing.items():
            scores: list[_Score] = [each.scores[key] for each in result.each_trial if key in each.scores]
            if scores := scores + [None] * times[result.id]:
                line.scores[key] = scores if len(scores) > 1 else scores[0]
        for trial in result.each_trial:
            for key, (predicted, wanted) in sorted((trial.predictions or {}).items()):
                # A class that no case expects is the model's own text.
                shown = predicted if predicted in expected else hidden(predicted)
                line.predictions.setdefault(key, []).append(Prediction(shown, wanted))
        line.ambiguous = tuple(sorted({key for trial in result.each_trial for key in trial.ambiguous_keys}))
        line.inputs, line.parameters = digests_of(result)
        if any(digests := [trial.step_digests for trial in result.each_trial]):
            # A line's missing scores come last, and then its scores are no longer in the order of its outputs.
            is_in_order = len({frozenset(trial.scores) for trial in result.each_trial}) == 1
            line.steps = for_baseline(digests, with_outputs=is_in_order)
        if not result.id.startswith(test := without_trial(result.test)):
            line.test = test
        if line.scores:
            yield _without_secrets(line)


def lines_in(document: Json) -> list[BaselineLine]:
    lines = msgspec.convert(document["cases"], list[BaselineLine])
    names = "\n".join(f"{line.id}\n{line.test}" for line in lines)
    if redact_name(names) != names:  # one search is far quicker than one for each line
        lines = list(map(_without_secrets, lines))
    if doubled := [case for case, times in Counter(line.id for line in lines).items() if times > 1]:
        raise ValueError(f"it has several lines for {listing(doubled, 3)}: --potato-accept-new keeps one of each")
    return lines


def _without_secrets(line: BaselineLine) -> BaselineLine:
    """Older files and records have their ids in clear. Spelled as a run now spells them, their cases still pair."""
    line.id, line.test = redact_id(line.id), line.test and redact_id(line.test)
    return line


def encode(head: Json, lines: Iterable[BaselineLine]) -> Iterator[bytes]:
    head = {MARK: FORMAT} | {name: value for name, value in head.items() if name not in (MARK, "cases")}
    yield msgspec.json.format(msgspec.json.encode(head), indent=2)[:-2] + b',\n  "cases": ['
    separator = b"\n    "
    for line in lines:
        yield separator + msgspec.json.format(msgspec.json.encode(line), indent=0)
        separator = b",\n    "
    yield b"\n  ]\n}\n"


def decode(document: Json) -> list[Result]:
    lines = lines_in(document)
    keys = {key for line in lines for key in line.scores}
    directions = msgspec.convert(document.get("lower_is_better", {}), dict[str, bool])
    return [_result(line, keys, directions) for line in lines]


def refuse_a_conflict(path: Path, file: IO[bytes]) -> None:
    """Raise if this is a baseline file that git could not merge. Leaves `file` at its start."""
    is_conflicted = MARK.encode() in (start := file.read(200)) and _CONFLICT.search(start + file.read())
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

    Nothing tells which of two lines for a case is true of the merged code, so that case must be measured again. Even
    without a conflict, git may have put two such lines in different places.
    """
    if not _CONFLICT.search(content):
        with suppress(ValueError):  # a merge can also leave a comma too many or too few
            ids = [case["id"] for case in json.loads(content)["cases"]]
            if len(set(ids)) == len(ids):
                return content
    sides = [_read_line_by_line(_HUNK.sub(side, content)) for side in (rb"\g<theirs>", rb"\g<ours>")]
    older, newer = sorted(sides, key=lambda side: datetime.fromisoformat(side["created_at"]).timestamp())
    both = [*older["cases"], *newer["cases"]]
    cases = {case["id"]: case for case in both}
    disputed = {case["id"] for case in both if case != cases[case["id"]]}
    directions = older.get("lower_is_better", {}) | newer.get("lower_is_better", {})
    whole = newer | ({"lower_is_better": directions} if directions else {})
    return msgspec.json.encode(whole | {"cases": [cases[case] for case in sorted(cases.keys() - disputed)]})


def _read_line_by_line(content: bytes) -> Json:
    head, start, cases = content.partition(b'"cases": [')
    if not start or not cases.rstrip().endswith(b"}") or not cases.rstrip()[:-1].rstrip().endswith(b"]"):
        raise ValueError("it is cut short")
    lines = (line.strip().rstrip(b",") for line in cases.rpartition(b"]")[0].splitlines())
    document: Json = json.loads(head + start + b",".join(filter(None, lines)) + b"]}")
    return document


def _result(case: BaselineLine, keys: set[str], directions: dict[str, bool]) -> Result:
    by_key = {key: case.trials(key) for key in case.scores}
    test = case.test or (f"{case.file}::{case.id}" if case.file else case.id)
    trials, predictions = [], {key: iter(cells) for key, cells in case.predictions.items()}
    for trial in range(max([1, *map(len, by_key.values())])):
        scores = {key: each[trial] for key, each in by_key.items() if trial < len(each)}
        feedback = [Feedback(key, score) for key, score in scores.items() if score is not None]
        ending = Ending("passed" if len(feedback) == len(scores) else "errored")
        result = Result.of(CaseKey(test, case.id, trial), ending, feedback)
        result.not_applicable = dict.fromkeys(keys - scores.keys(), "") or None
        scored = {key: next(predictions[key], None) for key in result.scores.keys() & predictions.keys()}
        result.predictions = {key: cell for key, cell in scored.items() if cell} or None
        result.lower_is_better, result.ambiguous_keys = directions or None, case.ambiguous
        result.inputs_digest, result.parameters_digest = case.inputs, case.parameters
        result.load({})
        trials.append(result)
    if case.steps:
        for result, digests in zip(trials, from_baseline(case.steps, len(trials)), strict=True):
            result.step_digests = digests
    return combine_trials(trials)
