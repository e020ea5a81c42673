"""This module works out the key `passed` for an existing suite, and finds the keys that have no one meaning.

Under --potato-evals, the key `passed` is 1 for a trial that passed and 0 for one that didn't. A key has no one meaning
if a test logs its own `passed` too, or gives another tool several scores for it. Checks on such a key are not judged,
whatever --potato-unscored says. docs/reference/existing-suites.md has the rules.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from statistics import fmean

from potato_xdist.config.gate import PASSED, Gate
from potato_xdist.model.codec import BOOL_RANGE
from potato_xdist.model.results import Feedback, Result
from potato_xdist.model.table import Column, RunData, Table
from potato_xdist.scoring.problems import Kind, Problem, distinct
from potato_xdist.scoring.scores.losses import Losses, needs_of_outcomes
from potato_xdist.scoring.scores.missing import MissingScores

SKIPS = ("skipped", "xfailed")


def with_passed(run: RunData, gate: Gate) -> RunData:
    """Return the run with the key `passed`, or the run itself if it isn't meant to have that key."""
    facts = run.facts
    # An older record may have the key without --potato-evals.
    is_wanted = facts.derives_passed or (facts.is_adopted and not _who_logs_passed(run))
    return _RunWithPassed(run, gate) if facts.has_outcomes and is_wanted else run


def baseline_with_passed(baseline: RunData, gate: Gate) -> RunData:
    """Return a baseline with the key `passed`, for a run that has it. `gate` is the baseline's own.

    A record of a run without --potato-evals lacks the key, but has its outcomes all the same.
    """
    if baseline.facts.has_outcomes and PASSED not in baseline.table.scores and not _who_logs_passed(baseline):
        return _RunWithPassed(baseline, gate)
    return baseline


class _RunWithPassed:
    """This is another run, with the key `passed` worked out from its outcomes. That run stays as it is.

    The scores depend on the gate, as --potato-unscored may leave trials out. They replace any that a record holds.
    """

    def __init__(self, run: RunData, gate: Gate) -> None:
        missed = rows_not_passing(run.table, gate, _covered_rows(run, gate))
        column = Column.empty()
        for row, outcome in enumerate(run.table.outcomes):
            if outcome == "passed" or row in missed:
                column.rows.append(row)
                column.values.append(row not in missed)
        self.table = run.table.with_key(PASSED, column, BOOL_RANGE)
        self.facts = replace(run.facts, derives_passed=True)
        self._run = run

    def results(self, only: Collection[str] | None = None) -> Iterator[Result]:
        """Return the results as they were logged. `results_with_passed` adds the key, where that is worth the time."""
        return self._run.results(only)


def _covered_rows(run: RunData, gate: Gate) -> set[int | None]:
    """Return the rows of the errors that a percentage in --potato-unscored leaves out of `passed`."""
    if not gate.allowed_loss:
        return set()
    needs = needs_of_outcomes(gate, run.table, derives_passed=True)
    return Losses(run.table, MissingScores(run), needs, gate.allowed_loss).covered_rows


def rows_not_passing(table: Table, gate: Gate, covered: Collection[int | None]) -> set[int]:
    """Return the rows that count against `passed` and against the pass rate.

    Of 10 cases, 6 pass, 1 fails, 1 calls `pytest.skip()`, 1 has a `skip` mark, and 1 has an error that is `covered`.
    The failure and the call of `pytest.skip()` are returned. The last two count on neither side, so the rate is 6 of 8.
    """
    skips = {row for row in table.stopped if table.outcomes[row] in SKIPS}
    excused = skips if gate.unscored == "ignore" else skips & table.not_applicable.keys()
    rows = (table.stopped - excused).difference(covered)
    # No subcase of a failed test counts as passing.
    failed_tests = {table.tests[row] for row in rows if row not in table.parents}
    rows.update(row for row in table.parents if table.tests[row] in failed_tests and table.outcomes[row] == "passed")
    return rows


def _who_logs_passed(run: RunData) -> set[str]:
    """Return the cases that have a key of their own named `passed`, or else the functions that are meant to."""
    table, facts = run.table, run.facts
    if facts.derives_passed:
        return set()
    rows = table.rows_giving(PASSED)
    for row, keys in table.not_applicable.items():
        # Before a skip, `not_applicable("passed")` only excuses the skip.
        if PASSED in keys and table.outcomes[row] not in SKIPS:
            rows.add(row)
    if rows:
        return {table.ids[row] for row in rows}
    declared = (*facts.marked_keys.items(), *facts.proved_keys.items())
    return {function for function, keys in declared if PASSED in keys}


def results_with_passed(run: RunData) -> Iterator[Result]:
    """Yield the run's results, with the key `passed` if `with_passed` has given it to the run."""
    table = run.table
    if not run.facts.derives_passed or PASSED not in table.scores:
        yield from run.results()
        return
    scores = {(table.ids[row], table.trials[row]): value for row, value in zip(*table.scores[PASSED], strict=True)}
    for result in run.results():
        trial_scores = [scores.get((trial.id, trial.trial)) for trial in result.each_trial]
        for trial, score in zip(result.trials, trial_scores, strict=False):  # A case that ran once lists no trials.
            _set_passed(trial, score)
        known = [score for score in trial_scores if score is not None]
        _set_passed(result, fmean(known) if known else None)
        yield result


def _set_passed(result: Result, score: float | None) -> None:
    result.scores = {key: value for key, value in result.scores.items() if key != PASSED}
    result.feedback = [feedback for feedback in result.feedback if feedback.key != PASSED]
    if score is not None:
        result.scores[PASSED] = score
        result.feedback.append(Feedback(PASSED, score))


def ambiguities(run: RunData) -> list[Problem]:
    """Return a problem for each key that has no one meaning in the run."""
    keys = {PASSED}.union(*run.table.ambiguous.values())
    problems = (ambiguity_in_run(key, run) for key in sorted(keys))
    return [problem for problem in problems if problem]


def ambiguity_in_run(key: str, run: RunData) -> Problem | None:
    """Return why the run's own scores for this key can't be judged, or None if they can."""
    if key == PASSED and run.facts.is_adopted:
        cases = _who_logs_passed(run)
        return Problem(Kind.PASSED_IS_LOGGED, key, distinct(cases)) if cases else None
    cases = run.table.ambiguous_cases(key)
    return Problem(Kind.SEVERAL_SCORES, key, distinct(cases)) if cases else None


def ambiguity_in_baseline(key: str, run: RunData, baseline: RunData, name: str) -> Problem | None:
    """Return what the baseline, which is called `name`, shows to be wrong with the run's scores for this key.

    Say that a test loops over 20 rows, and the baseline saw it give 20 scores. In this run it fails at its first row.
    So it gives one score, and by itself it looks like any other case.
    """
    if key == PASSED:
        if run.facts.derives_passed:
            has_changed = bool(_who_logs_passed(baseline))
        else:
            has_changed = baseline.facts.derives_passed and PASSED in run.table.scores
        return Problem(Kind.PASSED_HAD_ANOTHER_MEANING, key, baseline=name) if has_changed else None
    cases = baseline.table.ambiguous_cases(key)
    if cases:
        cases = cases.intersection(run.table.ids)
    return Problem(Kind.SEVERAL_SCORES_IN_BASELINE, key, distinct(cases), name) if cases else None
