"""Reduces a run to what its history keeps of it."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from itertools import groupby
from statistics import fmean

from potato_xdist.config.thresholds import PASSED, USAGE_KEYS
from potato_xdist.model.history import PastKey, PastRun
from potato_xdist.model.ranges import Range
from potato_xdist.model.results import FAULTY, Json, function_of
from potato_xdist.model.summary import Check, KeySummary, Summary
from potato_xdist.model.table import RunData, Table
from potato_xdist.scoring.scores.samples import Sample, Scores

_MOST_LOST = 0.1  # of a key's trials. A run that loses more says little about the key, or about any one case.


def past_run(head: Json, summary: Summary, run: RunData) -> PastRun | None:
    """Return None for a run that is incomplete, or only a sample."""
    if summary["verdict"] == "incomplete" or summary["sample"]:
        return None
    table, metadata, calls = run.table, head["metadata"], summary["model_calls"]
    scores, cases = Scores(table), [case for case, _ in groupby(sorted(table.ids))]
    live = {case for row, case in enumerate(table.ids) if row not in table.replayed} if table.replayed else None
    retried = {case for case, test in zip(table.ids, table.tests, strict=True) if test in table.retried}
    return PastRun(
        id=head["id"],
        created_at=head["created_at"],
        commit=str(metadata.get("git_sha") or ""),
        verdict=summary["verdict"],
        is_gated=summary["enforced"],
        keys={key["key"]: _past_key(key, scores.sample(key["key"]), summary, run, cases) for key in summary["keys"]},
        jobs=list(metadata.get("jobs") or ()),
        cases=cases,
        code=str(metadata.get("code_digest") or ""),
        settings=str(metadata.get("settings_digest") or ""),
        knows_checkout=bool(metadata.get("knows_checkout")),
        is_edited=bool(metadata.get("has_uncommitted_changes")),
        has_replays=bool(calls and calls["reused"]["calls"]),
        checks={check_name(check): check["passed"] for check in summary["checks"] if _figure_decided(check)},
        replayed=[] if live is None else [place for place, case in enumerate(cases) if case not in live],
        retried=sorted(bisect_left(cases, case) for case in retried),
    )


def check_name(check: Check) -> str:
    """Return the check with its bound, as one with another bound is another check."""
    return check["name"] if check["kind"] == "no-regression" else f"{check['name']} {check['requirement']}"


def _figure_decided(check: Check) -> bool:
    return check["is_judged"] and check["actual"] is not None and check["passed"] == check["is_met"]


def _past_key(key: KeySummary, sample: Sample, summary: Summary, run: RunData, cases: list[str]) -> PastKey:
    name, table = key["key"], run.table
    checks = [check for check in summary["checks"] if check["key"] == name]
    past = PastKey(key["mean"], key["direction"], _range(key, table), bool(checks), [None] * len(cases))
    changes = summary["comparison"]["keys"] if summary["comparison"] else []
    past.baseline = next((change["before"] for change in changes if change["key"] == name), None)

    lost = _lost_trials(sample, run)
    past.is_judged = _is_judged(sample, lost, checks, run)
    by_case: Iterable[tuple[str, float]] = zip(sample.ids, map(float, sample.values), strict=True)
    if past.direction and past.range and (lost or sample.scores.is_repeated):
        # An error is a failed trial. If it were left out, the key would seem to recover when its bad cases raise.
        worst = min(past.range) if past.direction == "higher" else max(past.range)
        trials = {case: [*sample.trials.get(case, ()), *[worst] * lost[case]] for case in cases}
        past.trials = [len(own) for own in trials.values()]
        past.failed_trials = [sum(map(past.fails, own)) for own in trials.values()]
        if lost:
            by_case = [(case, fmean(own)) for case, own in trials.items() if own]
            past.mean = fmean(score for _, score in by_case)
    for case, score in by_case:
        past.scores[bisect_left(cases, case)] = score  # a dict of a million cases would take 60 MB
    return past


def _lost_trials(sample: Sample, run: RunData) -> Counter[str]:
    """Count each case's trials that failed without the score, though their test function gives it."""
    table, findings = run.table, run.findings
    faulty = {row for row in table.stopped if table.outcomes[row] in FAULTY}.difference(sample.rows)
    if not faulty:
        return Counter()
    functions = {function_of(table.tests[row]) for row in sample.rows}
    functions.update(name for name, keys in (findings.proved_keys | findings.marked_keys).items() if sample.key in keys)
    loops = set(table.parents.values())  # whose subcases have the scores
    return Counter(
        table.ids[row]
        for row in faulty
        if function_of(table.tests[row]) in functions
        and table.ids[row] not in loops
        and sample.key not in table.not_applicable.get(row, ())
    )


def _is_judged(sample: Sample, lost: Counter[str], checks: list[Check], run: RunData) -> bool:
    """Return whether the run says anything about the key. An outage doesn't, but one case that raises is no outage."""
    table, whole = run.table, [check for check in checks if not check["tag"]]
    if whole and not any(check["is_judged"] for check in whole):
        return False
    trials = len(sample.rows) + lost.total()
    # After an error these keys aren't missing: `passed` is 0, and the usage is that of a part of the case.
    if sample.key in USAGE_KEYS or (sample.key == PASSED and run.findings.derives_passed):
        lost = lost + Counter(table.ids[row] for row in sample.rows if table.outcomes[row] in ("errored", "crashed"))
    elif whole and all(check["passed"] for check in whole):
        return True  # the gate allows what was lost
    return len(lost) <= 1 or lost.total() <= _MOST_LOST * trials


def _range(key: KeySummary, table: Table) -> Range | None:
    """As it was logged, or else 0 to 1 if the scores look like marks on that scale."""
    ends = [end for logged in table.ranges.get(key["key"], ()) if logged for end in logged]
    if ends:
        return min(ends), max(ends)
    bars = key["histogram"]
    return (0.0, 1.0) if (bars["low"], bars["high"]) == (0, 1) and key["key"] not in USAGE_KEYS else None
