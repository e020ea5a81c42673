"""This module has the shape of a verdict and its figures, as records store it and reports show it.

Start with `Summary`, at the end. `scoring/figures.py` works out its figures, and `reports/summarize.py` adds the words.
The names of the fields are a stored format. `store/older.py` fills in those that an older record lacks.
"""

from typing import Literal, TypedDict

# "not gated" is a run that --potato-no-gate let through.
Verdict = Literal["passed", "failed", "incomplete", "not gated"]

Better = Literal["higher", "lower"] | None  # which way is better, if that is known

# A check that is "missed" doesn't fail the run, as with --potato-no-gate. One that is "open" was not yet settled when
# the run stopped early.
Status = Literal["ok", "FAILED", "missed", "open"]

SliceKind = Literal["tag", "function", "variant", "class"]


def is_red(verdict: str | None) -> bool:
    """Tell whether a run with this verdict fails."""
    return verdict in ("failed", "incomplete")


class Estimate(TypedDict):
    """An `Estimate` is a key's mean over some cases, with how sure it is."""

    mean: float
    interval: list[float] | None  # the two ends of the mean's 95% interval; None if there is none
    scored: int  # the number of cases that have a score


class Histogram(TypedDict):
    """A `Histogram` shows how the cases' scores of a key are spread."""

    low: float  # where the first bin starts
    high: float  # where the last bin ends
    counts: list[int]  # the cases in each of the equal bins; for a binary key, those at 0 and those at 1


class TagSummary(Estimate):
    """A `TagSummary` has a key's figures over the cases that have one tag."""

    change: float | None  # of the mean since the baseline, over the cases that both runs scored


class KeySummary(Estimate):
    """A `KeySummary` has one key's figures over the whole run."""

    key: str
    expected: int  # the number of cases that might have had this score
    trials: int  # the number of trials that have it
    unscored_trials: int  # in a run of repeated cases, the trials that should have it and don't
    excused_by_mark: int  # the cases that need no score, because of a skip or xfail mark
    not_applicable: int  # the cases that said that the key doesn't apply to them
    is_binary: bool  # Each case's score is 0 or 1.
    lower_is_better: bool  # This is true if `direction` is "lower".
    direction: Better
    histogram: Histogram
    tags: dict[str, TagSummary]
    tags_left_out: int  # how many more tags there are than `tags` has room for


class ScoredCount(TypedDict):
    """A `ScoredCount` says how much a check rests on, as in 9 of 10 cases."""

    count: int  # how many have a score
    of: int  # how many there are, with or without one
    unit: Literal["case", "trial"]


class AcceptAdvice(TypedDict):
    """An `AcceptAdvice` is the advice to move the baseline. The command for it is made when it is shown."""

    occasion: str  # the start of the sentence, as in "If the drop is intended"
    only_new: bool  # The advice is to accept only the new and the gone cases.
    trials: int  # how many trials each case has in the baseline
    is_record: bool  # The baseline is one run that the user named, which nothing can move.


class DropSummary(TypedDict):
    """A `DropSummary` is the change for the worse that made a no-regression check fail."""

    before: float | None  # the figure in the run that it is measured from
    after: float | None  # the figure in this run
    regressed: int  # the cases that got worse
    improved: int  # the cases that got better
    varied: int  # the flaky cases that moved, which are in neither count
    accepted_run: str | None  # the run that it is measured from, if that is not the baseline


class CheckSummary(TypedDict):
    """A `CheckSummary` says how one check came out. A check is one rule, applied to the run or to one variant."""

    name: str  # the rule's left side as it was typed, with any variant, as in correct[model=large]
    rule: str  # the same without the variant, or "pass rate"
    kind: Literal["threshold", "no-regression", "pass rate"]
    key: str | None  # the key that it judges; None for a pass rate
    tag: str | None  # the tag that it is narrowed to, if any
    variant: str | None  # the variant that it is narrowed to, if any
    is_mean: bool  # It is a threshold on the mean of the whole key.
    has_zeros: bool  # Some missing scores were counted as 0.
    requirement: str  # as in ">= 0.9" or "p > 0.05"
    actual: float | None  # the statistic, or the p-value of a no-regression check; None if there is none
    shown: str  # `actual` as a text, which is never rounded across the limit
    scored: ScoredCount | None  # None in a record from before format 4
    is_judged: bool  # This is false if there is a reason in `why_not_judged`.
    is_met: bool  # The figure meets the requirement, though it may yet be in doubt.
    passed: bool  # The check passed. One that is met may still not pass, as when cases are unscored.
    is_open: bool  # The run stopped early, before this check was settled.
    status: Status  # the word that reports show
    message: list[str]  # the lines that say why it didn't pass
    offers: list[AcceptAdvice]  # the advice that follows those lines
    unproved_drop: str | None  # the words about a large drop with which it passed all the same
    fall: DropSummary | None  # the drop that failed it, if any; None in a record from before format 4
    why_not_judged: str | None  # as in "marks skipped most of its cases"; None before format 4


class Change(TypedDict):
    """A `Change` compares one key with the baseline, over the cases that both runs scored."""

    key: str  # the key, or a name that `Figures.scopes` explains
    paired: int  # the number of cases that both runs scored
    before: float | None  # their figure in the baseline; like the next three, None if no case is paired
    after: float | None  # their figure in this run
    change: float | None  # `after` minus `before`
    interval: list[float] | None  # the two ends of the 95% interval of `change`
    p_value: float | None  # one-sided, for a change for the worse
    regressed: int  # the cases that got worse, without those that only varied
    improved: int  # the cases that got better, likewise
    # The next two count the cases that only varied. Where the runs have unequal numbers of trials, those are the cases
    # that moved, but stayed within the scores of the run with more trials.
    varied_worse: int
    varied_better: int
    varied_by: float | None  # the mean change of the cases that only varied
    mean_drop: float | None  # how much the cases that regressed lost on average, without a sign
    mean_gain: float | None  # how much the cases that improved gained on average, without a sign
    new: int  # the cases that have a score only in this run
    gone: int  # the baseline's cases that this run lacks
    unscored: int  # the cases that are still here, and have lost their score
    direction: Better  # If this is None, `regressed` went down and `improved` went up.
    caution: str | None  # a warning about this comparison, in words


class BeforeRecord(TypedDict):
    """A `BeforeRecord` names the record that earlier outputs and steps are from."""

    name: str | None  # for people; None if it is the baseline's own run
    id: str
    created_at: str  # This tells it from another store's record with the same id.


class Comparison(TypedDict):
    """A `Comparison` sets the whole run against its baseline."""

    baseline: str  # its name, for people
    before: BeforeRecord | None  # None if there is no such record
    keys: list[Change]
    shifted: int  # the paired cases whose inputs have changed
    notes: list[str]  # what a reader should know about the baseline


class WorstCase(TypedDict):
    """A `WorstCase` is one of the few cases that best explain the verdict. Its texts are cut short."""

    id: str
    reason: str  # "regressed", "worst", "no score for KEY", or an outcome
    key: str | None  # the key for which it was picked, if any
    score: float | None  # its score for that key
    before: float | None  # its score in the baseline, if it regressed
    error: str | None
    error_type: str | None  # the exception's class, or else the outcome
    place: str | None  # of the error, as in tests/test_x.py:12
    comment: str  # the judge's reason
    inputs: str
    outputs: str
    baseline_outputs: str | None


class ErrorGroup(TypedDict):
    """An `ErrorGroup` describes the cases that ended with one type of error."""

    type: str  # the exception's class, or else the outcome
    cases: int  # how many there are
    place: str | None  # the commonest place of the error, as in tests/test_x.py:12
    other_places: int  # how many other places it has
    example: str  # the id of a case that raised it at `place`
    error: str | None  # that case's message


class CallTotals(TypedDict):
    """A `CallTotals` is the sum of some model calls."""

    calls: int
    tokens: int
    cost: float  # in US dollars
    unpriced: int  # calls that `cost` leaves out


class ModelCalls(TypedDict):
    """A `ModelCalls` sums all the model calls of a run."""

    made: CallTotals  # the calls that a model answered
    reused: CallTotals  # the calls that the cache answered
    by_model: dict[str, CallTotals]  # made or reused
    judge: CallTotals | None  # the judges' share of both; None if they made no call
    judge_by_model: dict[str, CallTotals]


class VariantScore(Estimate):
    """A `VariantScore` is one variant's figure for a key, with its difference from the first variant's."""

    paired: int  # the inputs that both variants scored; 0 for the first variant
    change: float | None  # the difference over those inputs
    change_interval: list[float] | None  # the two ends of its 95% interval
    total: float | None  # the sum over all trials, for a usage key only


class VariantRow(TypedDict):
    """A `VariantRow` sets the variants side by side for one key."""

    key: str  # the key, or a name that `Figures.scopes` explains
    lower_is_better: bool
    scores: list[VariantScore | None]  # in the order of `Variants.names`; None where a variant has no score


class Variants(TypedDict):
    """A `Variants` is the table that sets the variants side by side."""

    names: list[str]  # as in model=large; the others are compared with the first
    is_repeated: bool  # The run repeated its cases.
    rows: list[VariantRow]


class ClassScores(TypedDict):
    """A `ClassScores` says how well one class was predicted."""

    name: str
    precision: float
    recall: float
    f1: float
    expected: float  # the cases that expect this class; a trial counts as a share of its case


class Predictions(TypedDict):
    """A `Predictions` describes the predictions of one key: by class, and as a confusion matrix."""

    key: str  # the key, with any variant
    average: ClassScores  # over all classes; its name is empty
    classes: list[ClassScores]
    # Each cell has the index in `classes` of the expected class, that of the predicted class, and its number of cases.
    confusion: list[tuple[int, int, float]]


class Disagreement(TypedDict):
    """A `Disagreement` describes the repeated cases whose trials differ in their outcome or in a score."""

    cases: int  # how many there are
    examples: list[str]  # the ids of the first few


class Sampled(TypedDict):
    """A `Sampled` says how many of the eval cases ran, in a run that may stop early."""

    ran: int  # how many ran
    of: int  # how many were selected


class SliceMeans(TypedDict):
    """A `SliceMeans` has the mean score of some cases, in this run and in the baseline."""

    cases: int  # how many there are
    before: float | None  # in the baseline, if a change from it is being explained
    after: float  # in this run


class LossSlice(TypedDict):
    """A `LossSlice` is the tag, function, variant or class whose cases hold most of a loss."""

    kind: SliceKind
    name: str  # of the tag, function, variant or class
    variant: str | None  # the variant that it is narrowed to, if any
    inside: SliceMeans  # the cases in the slice
    rest: SliceMeans  # the other cases, of the same variant if there is one


class CauseSummary(TypedDict):
    """A `CauseSummary` is one reason why the run is red."""

    headlines: list[str]  # the lines that say what failed
    checks: list[str]  # the names of the checks that the headlines are about
    quotes: list[str]  # These lines are from the user's program, so they may be private.
    details: list[str]  # the lines that explain it, and its remedies
    offers: list[AcceptAdvice]  # the advice that follows those lines
    key: str | None  # the key whose scores missed a check
    is_searched: bool  # We have looked for a slice that holds the loss.
    where: LossSlice | None  # that slice, if one was found
    cases: list[str]  # the ids of some cases that show it, which are among `Figures.culprits`
    has_errors: bool  # The cause is the cases that didn't pass, which `Figures.errors` describes.


class Changes(TypedDict):
    """A `Changes` lists the files and the models that have changed since the baseline."""

    files: list[str] | None  # the first few files that changed; None if git can't tell
    more_files: int  # how many more changed
    untracked: list[str]  # The run uses these files, but git can't tell whether they changed.
    commit: str  # the baseline's commit if both runs have one, and else empty
    models_before: list[str]  # the models that the baseline's run called
    models: list[str]  # the models that this run called


class Clue(TypedDict):
    """A `Clue` is one observation about whose change caused a failure. It changes no verdict."""

    # Reports show them in this order. The first says that it was not this change, so that no file is blamed.
    about: Literal["this change", "an earlier commit", "what was sent", "the judge"]
    text: str  # one line of counts and names, with nothing private in it


class KeyScope(TypedDict):
    """A `KeyScope` says what a name such as f1(label)[model=large] stands for."""

    key: str
    tag: str | None
    variant: str | None


class Figures(TypedDict):
    """A `Figures` is the part of a summary that describes the run. None of it changes the verdict."""

    cases: int  # the number of eval cases, however many trials each has
    outcomes: dict[str, int]  # how many cases had each outcome
    retries: int  # how many times a trial was tried again
    sample: Sampled | None  # None unless the run is a sample
    model_calls: ModelCalls | None  # None if there were no calls
    keys: list[KeySummary]
    disagreement: Disagreement | None  # None unless cases were repeated, and some trials differ
    variants: Variants | None  # None if the run has no variants
    predictions: list[Predictions]
    comparison: Comparison | None  # None if the run has no baseline
    scopes: dict[str, KeyScope]  # by the `key` of each change, row of variants and table of predictions
    errors: list[ErrorGroup]  # the commonest first, and failed assertions last
    culprits: list[WorstCase]
    where: str | None  # a condition for --potato-where that selects the worst cases, and those like them


class Summary(Figures):
    """A `Summary` is a run's verdict, with its reasons and its figures. Every report is made from it."""

    verdict: Verdict
    causes: list[CauseSummary]  # why the run is red
    changes: Changes | None  # what has changed since the baseline, if that was looked at
    clues: list[Clue]
    checks: list[CheckSummary]
    enforced: bool  # This is false with --potato-no-gate.
    gaps: list[str]  # Each says why the run is incomplete. Any quote from the user's program follows its first line.
    problems: list[str]  # Each says why else the run is red, beyond its checks. Any quote follows its first line.
    notes: list[str]  # what a reader should know, which changes no verdict
    rerun: str | None  # a command that runs the worst cases
    rerun_needs: list[str]  # the flags that the command leaves out, as their values may be secrets


def plain_cause(text: str) -> CauseSummary:
    """Return a cause that is only a text. Any lines after the first may quote the user's program."""
    headline, *quotes = text.split("\n")
    return CauseSummary(
        headlines=[headline],
        checks=[],
        quotes=quotes,
        details=[],
        offers=[],
        key=None,
        is_searched=False,
        where=None,
        cases=[],
        has_errors=False,
    )
