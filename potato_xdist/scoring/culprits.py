"""Picks the few cases that best explain a verdict."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from potato_xdist.codec import as_text
from potato_xdist.portable import command_line
from potato_xdist.results import OUTCOMES, Source
from potato_xdist.scoring.comparison import Pairing
from potato_xdist.scoring.samples import Scores
from potato_xdist.scoring.summary import Culprit
from potato_xdist.text import shorten

PER_REASON = 5
_RERUN_TESTS = 50
_QUOTED = 600  # characters of each logged value


class Suspect(NamedTuple):
    id: str
    reason: str
    key: str | None = None
    score: float | None = None
    before: float | None = None


def broken(scores: Scores) -> Iterator[Suspect]:
    table = scores.table
    ranked = ((OUTCOMES.index(table.outcomes[row]), table.ids[row]) for row in table.broken)
    return (Suspect(case, OUTCOMES[rank]) for rank, case in heapq.nsmallest(PER_REASON, set(ranked)))


def regressed(scores: Scores, pairing: Pairing, subject: str, lower_is_better: bool) -> Iterator[Suspect]:
    key, tag = scores.split(subject)
    pairs = pairing.pairs(key, tag, scores.sample(key, tag))
    ranked = zip(pairs.gains(lower_is_better), pairs.ids, pairs.after, pairs.before, strict=True)
    for gain, case, after, before in heapq.nsmallest(PER_REASON, ranked):
        if gain < 0:
            yield Suspect(case, "regressed", key, float(after), float(before))


def worst_scored(scores: Scores, subject: str, lower_is_better: bool, limit: float | None) -> Iterator[Suspect]:
    """The cases furthest on the wrong side. Where a `limit` applies to single scores, only those beyond it."""
    key, tag = scores.split(subject)
    sample, sign = scores.sample(key, tag), -1 if lower_is_better else 1
    ranked = zip((sign * float(value) for value in sample.values), sample.ids, strict=True)
    for value, case in heapq.nsmallest(PER_REASON, ranked):
        if limit is None or value < sign * limit:
            yield Suspect(case, "worst", key, sign * value)


def describe(suspects: Sequence[Suspect], run: Source, pairing: Pairing | None) -> tuple[list[Culprit], str | None]:
    """The suspects with what they logged, and a command that runs them again."""
    chosen: dict[str, Suspect] = {}
    for suspect in suspects:
        if len(chosen) < 3 * PER_REASON:
            chosen.setdefault(suspect.id, suspect)
    if not chosen:
        return [], None
    results = {each["example_id"]: each for each in run.results(chosen)}
    changed = {case for case, suspect in chosen.items() if suspect.reason == "regressed"}
    earlier = pairing.baseline.source.results(changed) if pairing and changed else ()
    old_outputs = {each["example_id"]: _quote(each["outputs"]) for each in earlier}
    culprits = [
        Culprit(
            id=case,
            reason=suspect.reason,
            key=suspect.key,
            score=suspect.score,
            before=suspect.before,
            error=results[case]["error"],
            inputs=_quote(results[case]["inputs"]),
            outputs=_quote(results[case]["outputs"]),
            baseline_outputs=old_outputs.get(case),
        )
        for case, suspect in chosen.items()
    ]
    tests = dict.fromkeys(trial["test"] for case in chosen for trial in results[case]["trials"] or [results[case]])
    repeat = [f"--potato-repeat={run.findings.repeat}"] if run.findings.repeat else []
    folder = "" if run.findings.rootdir == "." else run.findings.rootdir + "/"
    paths = [folder + test for test in islice(tests, _RERUN_TESTS)]
    return culprits, command_line(["pytest", "--potato-no-gate", "--potato-no-sync", *repeat, *paths])


def _quote(value: object) -> str:
    return shorten(as_text(value), _QUOTED)
