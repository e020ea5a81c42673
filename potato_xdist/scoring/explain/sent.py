"""Compares the digests of a run's steps with its baseline's: what was sent differently, and how it was judged."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache, cached_property
from math import ceil, sqrt
from statistics import fmean
from typing import NamedTuple

from potato_xdist.model.step_digests import UNKNOWN, VARIES, CaseDigests, outputs_digest
from potato_xdist.model.table import Column, Table

MOST_CASES = 500  # of a larger run, only an even sample is compared, so that its merge takes no longer
OPENING_PARTS = ("system", "tools", "model", "settings", "first_message")
TOOL_RESULT = "tool_result"

_NO_EVIDENCE = {UNKNOWN, VARIES}
_SHARED_BY = 3  # cases, for a text to be the code's own and not made for one case
_CASES_TO_A_FINGERPRINT = 5  # with fewer, two runs may meet none of the same by chance
_BEYOND_CHANCE = 2.8  # standard deviations; an unchanged judge gets there in 1 run of 200


class SentItem(NamedTuple):
    """Something that is sent to a model."""

    kind: str  # one of `OPENING_PARTS`, or `TOOL_RESULT`
    tool: str = ""


class Differences(NamedTuple):
    """The cases, for each part."""

    differing: dict[SentItem, set[str]]
    alike: dict[SentItem, set[str]]


class Movement(NamedTuple):
    """How the scores of some cases moved since the baseline."""

    cases: int
    before: float
    after: float
    is_clear: bool  # it is over twice its standard error


class Rescored(NamedTuple):
    """How many cases have the same outputs as in the baseline, and another score."""

    key: str
    lower: int
    higher: int
    is_beyond_chance: bool


class _Side:
    """The run or the baseline, in the cases that are compared."""

    def __init__(self, table: Table, cases: Collection[str]) -> None:
        self._table = table
        self.scores = cache(self._scores)
        self._rows: dict[str, list[int]] = {case: [] for case in cases}
        self._case_of = {row: case for row, case in enumerate(table.ids) if case in self._rows}
        for row, case in self._case_of.items():
            self._rows[case].append(row)

    @cached_property
    def digests(self) -> dict[str, CaseDigests]:
        stored = self._table.step_digests
        return {case: CaseDigests.of([stored.get(row, "") for row in rows]) for case, rows in self._rows.items()}

    def is_subcase(self, case: str) -> bool:
        return self._rows[case][0] in self._table.parents

    def of_openings(self, part: str) -> dict[str, set[str]]:
        return {case: {getattr(one, part) for one in each.openings.values()} for case, each in self.digests.items()}

    def of_judges(self, part: str) -> dict[str, set[str]]:
        return {case: {getattr(one, part) for one in each.judges} for case, each in self.digests.items()}

    def _scores(self, key: str) -> dict[str, dict[str, list[float]]]:
        """Return each case's scores, by the digest of the outputs that got them."""
        found: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for row, score in zip(*self._table.scores.get(key, Column.empty()), strict=True):
            if row in self._case_of:
                found[self._case_of[row]][outputs_digest(self._table.step_digests.get(row, ""))].append(score)
        return found


class StepComparison:
    """Of the cases that have digests in both runs. Those with `changed_inputs` were meant to send something else."""

    def __init__(self, run: Table, baseline: Table, changed_inputs: Collection[str] = ()) -> None:
        in_run, in_baseline = ({table.ids[row] for row in table.step_digests} for table in (run, baseline))
        shared = sorted(in_run.intersection(in_baseline).difference(changed_inputs))
        self.cases = shared[:: ceil(len(shared) / MOST_CASES) or 1]
        self.is_sample = len(self.cases) < len(shared)
        self._new, self._old = _Side(run, self.cases), _Side(baseline, self.cases)

    @cached_property
    def sent(self) -> Differences:
        outcomes: dict[SentItem, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for part, case, outcome in (*self._compare_openings(), *self._compare_tool_results()):
            outcomes[part][outcome].add(case)
        found = Differences({}, {})
        for part, cases in outcomes.items():
            # What mostly varies between trials, such as a clock, will also differ where only one trial has it.
            if len(cases["differs"]) > len(cases["varies"]):
                found.differing[part] = cases["differs"]
            if alike := cases["alike"] - cases["differs"] - cases["varies"] - cases["unmatched"]:
                found.alike[part] = alike
        return found

    def _compare_openings(self) -> Iterator[tuple[SentItem, str, str]]:
        for kind in OPENING_PARTS:
            part, old, new = SentItem(kind), self._old.of_openings(kind), self._new.of_openings(kind)
            in_baseline, in_run = _cases_having(old), _cases_having(new)
            # These hold on whichever path a case took, so they reach an agent that comes after a model's free text.
            replaced = _replaced(old, new, but=in_baseline)
            for case in self.cases:
                if old[case] == new[case] and _NO_EVIDENCE.isdisjoint(new[case]) and new[case]:  # as most are
                    yield part, case, "alike"
                    continue
                then, now = self._old.digests[case].openings, self._new.digests[case].openings
                pairs = [(getattr(then[key], kind), getattr(now[key], kind)) for key in then.keys() & now.keys()]
                # Calls that overlap end in any order, and a loop's may then even be counted to another of its rows.
                still_sent = in_run if self._new.is_subcase(case) else new[case]
                is_gone = any(was not in still_sent for was, digest in pairs if _NO_EVIDENCE.isdisjoint((was, digest)))
                if is_gone or (case in replaced and kind != "first_message"):
                    yield part, case, "differs"
                elif VARIES in old[case] or VARIES in new[case]:
                    yield part, case, "varies"
                elif sent := new[case] - {UNKNOWN}:
                    yield part, case, "alike" if all(each in in_baseline for each in sent) else "unmatched"

    def _compare_tool_results(self) -> Iterator[tuple[SentItem, str, str]]:
        for case in self.cases:
            old, new = self._old.digests[case], self._new.digests[case]
            for call in old.tool_results.keys() & new.tool_results.keys():
                results = {old.tool_results[call], new.tool_results[call]}
                outcome = "varies" if VARIES in results else "alike" if len(results) == 1 else "differs"
                yield SentItem(TOOL_RESULT, new.tool_names[call]), case, outcome

    def never_calling(self, tools: Collection[str]) -> set[str]:
        return {case for case, own in self._new.digests.items() if set(own.tool_names.values()).isdisjoint(tools)}

    def provider_changed(self, part: str) -> bool:
        """Whether all that was reported as `answered_by` or `fingerprint` is new, for a model that both runs asked."""

        def reported(side: _Side) -> dict[str, Counter[str]]:
            by_model: dict[str, Counter[str]] = defaultdict(Counter)
            for case in side.digests.values():
                for model, value in {(each.model, getattr(each, part)) for each in case.openings.values()}:
                    if _NO_EVIDENCE.isdisjoint((model, value)):
                        by_model[model][value] += 1
            least = _CASES_TO_A_FINGERPRINT if part == "fingerprint" else 1
            return {model: seen for model, seen in by_model.items() if seen.total() >= least * len(seen)}

        old, new = reported(self._old), reported(self._new)
        return any(old[model].keys().isdisjoint(new[model]) for model in old.keys() & new.keys())

    def judge_changed(self, part: str) -> bool:
        """Whether its `model` or `system` prompt differs. One case's own prompt may quote the agent."""
        return bool(_replaced(self._old.of_judges(part), self._new.of_judges(part)))

    def movement(self, key: str, cases: Iterable[str]) -> Movement | None:
        old, new = self._old.scores(key), self._new.scores(key)
        means = [(_mean(old[case].values()), _mean(new[case].values())) for case in cases if old[case] and new[case]]
        if not means:
            return None
        moves = [after - before for before, after in means]
        before, after = map(fmean, zip(*means, strict=True))
        return Movement(len(means), before, after, abs(sum(moves)) > 2 * sqrt(sum(move * move for move in moves)))

    def rescored(self, key: str) -> Rescored:
        """Compare the scores that the same outputs got then and now.

        If the judge is as it was, any of the scores of one output could as well have been this run's. So a case whose
        baseline gave one output 1, 0 and 1 says little by a 0 now, and one that gave it 1, 1 and 1 says more. That is
        the Cochran-Mantel-Haenszel test. A case that was sent something else is left out, as a judge may read that too.
        """
        old, new = self._old.scores(key), self._new.scores(key)
        shifts: dict[str, float] = defaultdict(float)
        variance = 0.0
        for case in set(self.cases).difference(*self.sent.differing.values()):
            for outputs in (old[case].keys() & new[case].keys()) - {UNKNOWN}:
                then, now = old[case][outputs], new[case][outputs]
                if len(set(both := then + now)) > 1:
                    mean, size = fmean(both), len(both)
                    shifts[case] += len(now) * len(then) / size * (fmean(now) - fmean(then))
                    spread = sum((each - mean) * (each - mean) for each in both)
                    variance += len(now) * len(then) / (size * (size - 1)) * spread
        lower, higher = sum(each < 0 for each in shifts.values()), sum(each > 0 for each in shifts.values())
        is_large = abs(sum(shifts.values())) > _BEYOND_CHANCE * sqrt(variance)
        return Rescored(key, lower, higher, is_large and max(lower, higher) >= _SHARED_BY)


def _cases_having(digests: dict[str, set[str]]) -> Counter[str]:
    return Counter(digest for own in digests.values() for digest in own - _NO_EVIDENCE)


def _replaced(old: dict[str, set[str]], new: dict[str, set[str]], but: Collection[str] = ()) -> set[str]:
    """Return the cases that had a shared digest which no case has now, and have another shared one in its place.

    The digests in `but` don't count as another.
    """
    in_baseline, in_run = _cases_having(old), _cases_having(new)
    gone = {digest for digest, cases in in_baseline.items() if cases >= _SHARED_BY and digest not in in_run}
    come = {digest for digest, cases in in_run.items() if cases >= _SHARED_BY and digest not in but}
    return {case for case in old if old[case] & gone and (new[case] - old[case]) & come}


def _mean(lists: Iterable[Sequence[float]]) -> float:
    return fmean([score for scores in lists for score in scores])
