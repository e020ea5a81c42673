"""The cases that the page lists, cut to what a browser opens quickly."""

from collections import defaultdict

import orjson

from potato_xdist.reports.view import Experiment
from potato_xdist.results import FAULTY, LOGGED, BaselineResult, Json, Result, function_of, parsed
from potato_xdist.text import counted, shorten

MAX_CASES = 20_000
_TEXT_BUDGET = 20_000_000  # characters, for the cases that need attention and again for the others
_MAX_CASE_TEXT = 200_000


def listed_cases(experiment: Experiment) -> tuple[list[Json], list[str]]:
    """The cases, those that need attention first, and what was left out of them."""
    summary = experiment.summary
    signs = {key["key"]: -1 if key["lower_is_better"] else 1 for key in summary["keys"]}
    culprits = {culprit["id"]: rank for rank, culprit in enumerate(summary["culprits"])}
    keys_of: dict[str, set[str]] = defaultdict(set)
    urgent, others = _Shelf(summary["cases"]), _Shelf(summary["cases"])
    kept = _inputs_to_keep(experiment)
    for seen, result in enumerate(experiment.results()):
        if kept is not None and (result.input_id or result.id) not in kept:
            continue
        scores, baseline = result.scores, result.baseline if summary["comparison"] else None
        keys_of[function_of(result.test)].update(scores)
        before = baseline.scores if baseline else {}
        gains = {key: signs[key] * (scores[key] - before[key]) for key in scores.keys() & before.keys()}
        # Where rules watch some keys, a wobble in any other is no regression worth a look.
        watched = [gain for key, gain in gains.items() if key in experiment.gated_keys] or list(gains.values())
        flags = {
            "failed": result.outcome in FAULTY,
            "regressed": any(gain < 0 for gain in watched),
            "improved": any(gain > 0 for gain in watched),
        }
        is_culprit = result.id in culprits
        shelf = urgent if flags["failed"] or flags["regressed"] or is_culprit or not scores else others
        if len(shelf.cases) < MAX_CASES or is_culprit:
            shelf.add(result, baseline, [name for name, is_set in flags.items() if is_set], seen, is_culprit)

    urgent.cases.sort(key=lambda case: culprits.get(case["id"], len(culprits)))
    cases = [*urgent.cases, *others.cases][:MAX_CASES]
    for case in cases:
        if len(case["scores"]) < max(1, len(keys_of[function_of(case.pop("test"))])):
            case["flags"].append("unscored")
    omissions = []
    if left_out := summary["cases"] - len(cases):
        omissions.append(
            f"{left_out:,} of {summary['cases']:,} cases are left out of this list. Failed, unscored and regressed "
            "cases were listed first. The figures above cover every case, and so do the record and the CSV report."
        )
    if cut := sum(case.pop("is_cut") for case in cases):
        omissions.append(f"Long texts are cut short in {counted(cut, 'case')}. The record has them whole.")
    return cases, omissions


def _inputs_to_keep(experiment: Experiment) -> set[str] | None:
    """With too many cases, the inputs whose variants are all listed."""
    summary = experiment.summary
    if not (variants := summary.get("variants")) or summary["cases"] <= MAX_CASES:
        return None
    culprits = {culprit["id"] for culprit in summary["culprits"]}
    ranked = sorted(
        (each.id not in culprits, each.outcome not in FAULTY and bool(each.scores), each.input_id or each.id)
        for each in experiment.results()
    )
    return {*[*dict.fromkeys(name for *_, name in ranked)][: MAX_CASES // len(variants["names"])]}


class _Shelf:
    """Cases that share one budget for their texts."""

    def __init__(self, total: int) -> None:
        self.cases: list[Json] = []
        self._total = total
        self._room = _TEXT_BUDGET

    def add(
        self, result: Result, baseline: BaselineResult | None, flags: list[str], seen: int, is_culprit: bool
    ) -> None:
        values = {name: result.logged(name) for name in LOGGED} | {"error": result.error}
        values["baseline"] = parsed(baseline.outputs) if baseline else None
        values |= {f"comment:{each.key}": each.comment or None for each in result.feedback}
        values |= {f"trial:{each.trial}": parsed(each.outputs) for each in result.trials}
        texts = {name: _readable(value) for name, value in values.items() if value is not None}
        may_follow = max(1, min(self._total - seen, MAX_CASES - len(self.cases)))
        allowance = _MAX_CASE_TEXT if is_culprit else min(_MAX_CASE_TEXT, self._room // may_follow)
        limit = _fair_limit(sorted(map(len, texts.values())), allowance)
        self._room -= sum(min(len(text), limit) for text in texts.values())
        self.cases.append(
            {
                "id": result.id,
                "test": result.test,
                "row": result.input_id or result.id,
                "variant": result.variant,
                "classes": {key: [*pair] for key, pair in (result.predictions or {}).items()},
                "outcome": result.outcome,
                "tags": result.tags,
                "duration": result.duration,
                "scores": result.scores,
                "before": baseline.scores if baseline else {},
                "trials": [[each.trial, each.outcome, each.scores] for each in result.trials],
                "flags": flags,
                "texts": {name: shorten(text, limit) for name, text in texts.items()},
                "is_cut": any(len(text) > limit for text in texts.values()),
            }
        )


def _readable(value: object) -> str:
    return value if isinstance(value, str) else orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()


def _fair_limit(rising_sizes: list[int], allowance: int) -> int:
    """The longest that any text may be, if the short ones stay whole."""
    for done, size in enumerate(rising_sizes):
        share = allowance // (len(rising_sizes) - done)
        if size > share:
            return max(share, 80)
        allowance -= size
    return _MAX_CASE_TEXT
