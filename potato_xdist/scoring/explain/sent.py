"""This module finds what a run sent to its models differently from its baseline, and whether its judge changed.

It compares only digests, which model/step_digests.py makes. An opening is a call that starts a conversation.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cache, cached_property
from math import ceil, sqrt
from statistics import fmean
from typing import Literal, NamedTuple

from potato_xdist.model.step_digests import UNKNOWN, VARIES, CaseDigests, outputs_digest
from potato_xdist.model.table import Column, Table

OPENING_PARTS = ("system", "tools", "model", "settings", "first_message")
TOOL_RESULT = "tool_result"

_MOST_CASES = 500  # Of a larger run, only an even sample is compared, so that its merge takes no longer.
_NO_EVIDENCE = {UNKNOWN, VARIES}
_SHARED_BY = 3  # A text that so many cases have comes from the code, and wasn't made for one case.
_CASES_TO_A_FINGERPRINT = 5  # With fewer cases for each, two runs may share no fingerprint by chance.
_BEYOND_CHANCE = 2.8  # An unchanged judge is so many standard deviations off in 1 run of 200.

# This says how an item that one case sent compares with the baseline. It "varies" if the trials of one run disagree.
# It is "unmatched" if no baseline case sent it, though nothing shows that it replaced another.
_Likeness = Literal["alike", "differs", "varies", "unmatched"]


class SentItem(NamedTuple):
    """A `SentItem` is one thing that is sent to a model, such as the system prompt or the result of one tool."""

    kind: str  # one of `OPENING_PARTS`, or `TOOL_RESULT`
    tool: str = ""


class Differences(NamedTuple):
    """`Differences` gives, for each item, the cases that sent it differently and those that surely sent it alike."""

    differing: dict[SentItem, set[str]]
    alike: dict[SentItem, set[str]]


class Movement(NamedTuple):
    """A `Movement` says how the mean score of some cases changed since the baseline."""

    cases: int
    before: float
    after: float
    is_clear: bool  # whether the change is over twice its standard error


class Rescored(NamedTuple):
    """`Rescored` counts the cases that have the same outputs as in the baseline, and a lower or a higher score."""

    key: str
    lower: int
    higher: int
    is_beyond_chance: bool


class _RunDigests:
    """This holds the digests and scores of the run, or of the baseline, for the cases that are compared."""

    def __init__(self, table: Table, cases: Collection[str]) -> None:
        self._table = table
        self.scores = cache(self._scores)
        self._rows: dict[str, list[int]] = {case: [] for case in cases}
        self._case_of = {row: case for row, case in enumerate(table.ids) if case in self._rows}  # by row
        for row, case in self._case_of.items():
            self._rows[case].append(row)

    @cached_property
    def digests(self) -> dict[str, CaseDigests]:
        stored = self._table.step_digests
        return {case: CaseDigests.of([stored.get(row, "") for row in rows]) for case, rows in self._rows.items()}

    def is_subcase(self, case: str) -> bool:
        return self._rows[case][0] in self._table.parents

    def of_openings(self, part: str) -> dict[str, set[str]]:
        """Return, by case, the digests of this part of its openings."""
        return {
            case: {getattr(opening, part) for opening in digests.openings.values()}
            for case, digests in self.digests.items()
        }

    def of_judges(self, part: str) -> dict[str, set[str]]:
        """Return, by case, the digests of this part of its judges."""
        return {case: {getattr(judge, part) for judge in digests.judges} for case, digests in self.digests.items()}

    def reported(self, part: str) -> dict[str, Counter[str]]:
        """Return, by model, how many cases got each value of `answered_by` or `fingerprint` from the provider.

        A model is left out if it has too few cases to have seen all of its fingerprints.
        """
        by_model: dict[str, Counter[str]] = defaultdict(Counter)
        for digests in self.digests.values():
            for model, value in {(opening.model, getattr(opening, part)) for opening in digests.openings.values()}:
                if _NO_EVIDENCE.isdisjoint((model, value)):
                    by_model[model][value] += 1
        cases_per_value = _CASES_TO_A_FINGERPRINT if part == "fingerprint" else 1
        return {model: seen for model, seen in by_model.items() if seen.total() >= cases_per_value * len(seen)}

    def _scores(self, key: str) -> dict[str, dict[str, list[float]]]:
        """Return each case's scores, by the digest of the outputs that got them."""
        found: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for row, score in zip(*self._table.scores.get(key, Column.empty()), strict=True):
            if row in self._case_of:
                found[self._case_of[row]][outputs_digest(self._table.step_digests.get(row, ""))].append(score)
        return found


class StepComparison:
    """A `StepComparison` compares the cases that have digests in both the run and the baseline.

    The cases in `changed_inputs` are left out, as they were meant to send something else.
    """

    def __init__(self, run: Table, baseline: Table, changed_inputs: Collection[str] = ()) -> None:
        in_run = {run.ids[row] for row in run.step_digests}
        in_baseline = {baseline.ids[row] for row in baseline.step_digests}
        shared = sorted(in_run.intersection(in_baseline).difference(changed_inputs))
        self.cases = shared[:: ceil(len(shared) / _MOST_CASES) or 1]
        self.is_sample = len(self.cases) < len(shared)
        self._new, self._old = _RunDigests(run, self.cases), _RunDigests(baseline, self.cases)

    @cached_property
    def sent(self) -> Differences:
        """Return which cases sent each item differently from the baseline, and which sent it alike."""
        by_item: dict[SentItem, dict[_Likeness, set[str]]] = defaultdict(lambda: defaultdict(set))
        for kind in OPENING_PARTS:
            item = SentItem(kind)
            for case, likeness in self._compare_openings(kind):
                by_item[item][likeness].add(case)
        for item, case, likeness in self._compare_tool_results():
            by_item[item][likeness].add(case)

        found = Differences({}, {})
        for item, cases in by_item.items():
            # What mostly varies between trials, such as a clock, will also differ where only one trial has it.
            if len(cases["differs"]) > len(cases["varies"]):
                found.differing[item] = cases["differs"]
            if alike := cases["alike"] - cases["differs"] - cases["varies"] - cases["unmatched"]:
                found.alike[item] = alike
        return found

    def _compare_openings(self, kind: str) -> Iterator[tuple[str, _Likeness]]:
        """Yield each case with how this part of its openings compares. A case that gives no evidence is left out.

        Say a router sends a case to the agent for refunds, which has its own system prompt. If the router answers as
        it did, and that prompt is another, the case differs. If the router now picks the agent for orders, the prompt
        is another too, but only because of the model's answer. The case is then alike, if some case of the baseline
        sent that prompt.
        """
        old, new = self._old.of_openings(kind), self._new.of_openings(kind)
        in_baseline, in_run = _count_cases(old), _count_cases(new)
        # This holds on whichever path a case took, so it reaches an agent that comes after a model's free text.
        replaced = _replaced(old, new, but=in_baseline)
        for case in self.cases:
            if new[case] and old[case] == new[case] and _NO_EVIDENCE.isdisjoint(new[case]):  # Most cases end here.
                yield case, "alike"
                continue
            # Calls that overlap end in any order, and a loop's may then even be counted to another of its rows.
            still_sent = in_run if self._new.is_subcase(case) else new[case]
            if self._stopped_sending(case, kind, still_sent) or (case in replaced and kind != "first_message"):
                yield case, "differs"
            elif VARIES in old[case] or VARIES in new[case]:
                yield case, "varies"
            elif sent := new[case] - {UNKNOWN}:
                yield case, "alike" if all(digest in in_baseline for digest in sent) else "unmatched"

    def _stopped_sending(self, case: str, kind: str, still_sent: Collection[str]) -> bool:
        """Tell whether the case reached an opening by the same answers as before, and what it sent there is gone."""
        old, new = self._old.digests[case].openings, self._new.digests[case].openings
        for answers in old.keys() & new.keys():
            then, now = getattr(old[answers], kind), getattr(new[answers], kind)
            if _NO_EVIDENCE.isdisjoint((then, now)) and then not in still_sent:
                return True
        return False

    def _compare_tool_results(self) -> Iterator[tuple[SentItem, str, _Likeness]]:
        """Yield the tool, the case and how the results compare, for each call of a tool that both runs made."""
        for case in self.cases:
            old, new = self._old.digests[case], self._new.digests[case]
            for call in old.tool_results.keys() & new.tool_results.keys():
                item = SentItem(TOOL_RESULT, new.tool_names[call])
                then, now = old.tool_results[call], new.tool_results[call]
                if VARIES in (then, now):
                    yield item, case, "varies"
                else:
                    yield item, case, "alike" if then == now else "differs"

    def never_calling(self, tools: Collection[str]) -> set[str]:
        """Return the cases that called none of these tools in this run."""
        by_case = self._new.digests
        return {case for case, digests in by_case.items() if set(digests.tool_names.values()).isdisjoint(tools)}

    def provider_changed(self, part: str) -> bool:
        """Tell whether, for a model that both runs asked, every `answered_by` or every `fingerprint` is new."""
        old, new = self._old.reported(part), self._new.reported(part)
        return any(old[model].keys().isdisjoint(new[model]) for model in old.keys() & new.keys())

    def judge_changed(self, part: str) -> bool:
        """Tell whether a judge's `model` or `system` prompt differs.

        Only what several cases share counts, as a prompt that is made for one case may quote the agent.
        """
        return bool(_replaced(self._old.of_judges(part), self._new.of_judges(part)))

    def movement(self, key: str, cases: Iterable[str]) -> Movement | None:
        """Return how the key's mean changed in these cases, or None if none of them has a score in both runs."""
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
        shifts: dict[str, float] = defaultdict(float)  # by case, how far its total is from what chance would give
        variance = 0.0
        for case in set(self.cases).difference(*self.sent.differing.values()):
            for outputs in (old[case].keys() & new[case].keys()) - {UNKNOWN}:
                then, now = old[case][outputs], new[case][outputs]
                both = then + now
                if len(set(both)) > 1:
                    mean, size = fmean(both), len(both)
                    shifts[case] += len(now) * len(then) / size * (fmean(now) - fmean(then))
                    spread = sum((score - mean) * (score - mean) for score in both)
                    variance += len(now) * len(then) / (size * (size - 1)) * spread
        lower = sum(shift < 0 for shift in shifts.values())
        higher = sum(shift > 0 for shift in shifts.values())
        is_large = abs(sum(shifts.values())) > _BEYOND_CHANCE * sqrt(variance)
        return Rescored(key, lower, higher, is_beyond_chance=is_large and max(lower, higher) >= _SHARED_BY)


def _count_cases(by_case: dict[str, set[str]]) -> Counter[str]:
    """Return how many cases have each digest."""
    return Counter(digest for digests in by_case.values() for digest in digests - _NO_EVIDENCE)


def _replaced(old: dict[str, set[str]], new: dict[str, set[str]], but: Collection[str] = ()) -> set[str]:
    """Return the cases that had a shared digest which no case has now, and have another shared one in its place.

    Say 40 cases sent the prompt A. Now none does, and 30 of them send B. Those 30 are returned, unless B is in `but`.
    """
    in_baseline, in_run = _count_cases(old), _count_cases(new)
    gone = {digest for digest, cases in in_baseline.items() if cases >= _SHARED_BY and digest not in in_run}
    arrived = {digest for digest, cases in in_run.items() if cases >= _SHARED_BY and digest not in but}
    return {case for case in old if old[case] & gone and (new[case] - old[case]) & arrived}


def _mean(lists: Iterable[Sequence[float]]) -> float:
    return fmean([score for scores in lists for score in scores])
