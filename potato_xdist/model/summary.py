"""The shape of a verdict and its statistics, as records store it and reports show it.

`store/older.py` fills in the fields that an older record lacks.
"""

from typing import Literal, TypedDict

# "not gated" is a run that --potato-no-gate let through.
Verdict = Literal["passed", "failed", "incomplete", "not gated"]

Better = Literal["higher", "lower"] | None  # which way is better, if that is known
Status = Literal["ok", "FAILED", "missed", "open"]  # a check that is "missed" doesn't fail the run


def is_red(verdict: str | None) -> bool:
    return verdict in ("failed", "incomplete")


class Estimate(TypedDict):
    mean: float
    interval: list[float] | None  # 95%
    scored: int


class Histogram(TypedDict):
    low: float
    high: float
    counts: list[int]


class TagSummary(Estimate):
    change: float | None  # from the baseline, over the cases that both runs scored


class KeySummary(Estimate):
    key: str
    expected: int  # the cases that might have had this score
    trials: int  # that have it
    unscored_trials: int  # in a run of repeated cases, those that should have it too
    excused_by_mark: int
    not_applicable: int
    is_binary: bool
    lower_is_better: bool
    direction: Better
    histogram: Histogram
    tags: dict[str, TagSummary]
    tags_left_out: int


class ScoredCount(TypedDict):
    """How much a check rests on, as in 9 of 10 cases."""

    count: int
    of: int
    unit: Literal["case", "trial"]


class AcceptAdvice(TypedDict):
    """The advice to move the baseline. The command for it is made when it is shown."""

    occasion: str  # as in "If the drop is intended"
    only_new: bool  # just for the new and gone cases
    trials: int  # of each case, in the baseline
    is_record: bool  # the baseline is one run that the user named, which nothing can move


class DropSummary(TypedDict):
    """The change for the worse that made a no-regression check fail."""

    before: float | None
    after: float | None
    regressed: int  # cases, like the next two
    improved: int
    varied: int  # flaky ones that moved, and that are in neither count
    accepted_run: str | None  # that it is measured from, if that is not the baseline


class CheckSummary(TypedDict):
    name: str  # the left side, as typed, with any variant
    rule: str  # without it
    kind: Literal["threshold", "no-regression", "pass rate"]
    key: str | None  # None for a pass rate
    tag: str | None  # that it is on, like the next
    variant: str | None
    is_mean: bool  # of the whole key
    has_zeros: bool  # in place of missing scores
    requirement: str
    actual: float | None
    shown: str  # never rounded across the bound
    scored: ScoredCount | None  # None in a record from before format 4
    is_judged: bool  # false if marks skipped most of its cases, or it looks the wrong way
    is_met: bool  # by that figure, which may yet be in doubt
    passed: bool
    is_open: bool  # the run stopped early, before this one was settled
    status: Status
    message: list[str]  # why it didn't pass
    offers: list[AcceptAdvice]
    unproved_drop: str | None  # a large one, with which it passed all the same
    fall: DropSummary | None  # None in a record from before format 4, like the next
    why_not_judged: str | None  # as in "marks skipped most of its cases"


class Change(TypedDict):
    key: str
    paired: int
    before: float | None
    after: float | None
    change: float | None
    interval: list[float] | None
    p_value: float | None  # one-sided, for a change for the worse
    regressed: int  # like the next, without those that only varied
    improved: int
    # Where the runs have unequal trials: the cases that moved, but stayed within the scores of the run with more.
    varied_worse: int
    varied_better: int
    varied_by: float | None  # the mean change of those
    mean_drop: float | None  # of the cases that regressed; like the next, a size without a sign
    mean_gain: float | None
    new: int
    gone: int
    unscored: int  # cases that are still here, and have lost their score
    direction: Better  # if None, `regressed` went down and `improved` went up
    caution: str | None


class BeforeRecord(TypedDict):
    """The record that earlier outputs and steps are from."""

    name: str | None  # for people; None if it is the baseline's own run
    id: str
    created_at: str  # which tells it from another store's record with that id


class Comparison(TypedDict):
    baseline: str
    before: BeforeRecord | None
    keys: list[Change]
    shifted: int  # paired cases whose inputs have changed
    notes: list[str]


class WorstCase(TypedDict):
    id: str
    reason: str  # "regressed", "worst", "no score for KEY", or an outcome
    key: str | None
    score: float | None
    before: float | None
    error: str | None
    error_type: str | None
    place: str | None
    comment: str  # the judge's reason
    inputs: str
    outputs: str
    baseline_outputs: str | None


class ErrorGroup(TypedDict):
    type: str  # the exception's class, or else the outcome
    cases: int
    place: str | None  # the commonest
    other_places: int
    example: str  # a case that raised it there
    error: str | None  # the example's


class CallTotals(TypedDict):
    calls: int
    tokens: int
    cost: float  # in US dollars
    unpriced: int  # calls that `cost` leaves out


class ModelCalls(TypedDict):
    made: CallTotals
    reused: CallTotals
    by_model: dict[str, CallTotals]  # made or reused
    judge: CallTotals | None  # the judges' share of both; None if they made no call
    judge_by_model: dict[str, CallTotals]


class VariantScore(Estimate):
    """With its difference from the first variant, over the inputs that both scored."""

    paired: int
    change: float | None
    change_interval: list[float] | None
    total: float | None  # over all trials, of a usage key


class VariantRow(TypedDict):
    key: str
    lower_is_better: bool
    scores: list[VariantScore | None]


class Variants(TypedDict):
    names: list[str]  # as in model=large
    is_repeated: bool
    rows: list[VariantRow]


class ClassScores(TypedDict):
    name: str
    precision: float
    recall: float
    f1: float
    expected: float  # in so many cases; a trial is a share of one


class Predictions(TypedDict):
    key: str  # with any variant
    average: ClassScores
    classes: list[ClassScores]
    confusion: list[tuple[int, int, float]]  # the places of the expected and the predicted class, and how many cases


class Disagreement(TypedDict):
    """The cases whose trials differ."""

    cases: int
    examples: list[str]


class Sampled(TypedDict):
    ran: int  # eval cases
    of: int


SliceKind = Literal["tag", "function", "variant", "class"]


class SliceMeans(TypedDict):
    """The mean of some cases."""

    cases: int
    before: float | None  # in the baseline, if a change from it is being explained
    after: float


class LossSlice(TypedDict):
    """The slice that holds a loss."""

    kind: SliceKind
    name: str
    variant: str | None  # that it is narrowed to
    inside: SliceMeans
    rest: SliceMeans  # of the variant, if there is one


class CauseSummary(TypedDict):
    """One reason why the run is red."""

    headlines: list[str]
    checks: list[str]  # the names of those that the headlines are about
    quotes: list[str]  # from the user's program, so they may be private
    details: list[str]  # and remedies
    offers: list[AcceptAdvice]
    key: str | None  # whose scores missed a check
    is_searched: bool  # for a slice that holds the loss
    where: LossSlice | None
    cases: list[str]  # that show it, among the summary's culprits
    has_errors: bool  # it is the cases that didn't pass, which the summary's errors describe


class Changes(TypedDict):
    """Since the baseline."""

    files: list[str] | None  # None if git can't tell
    more_files: int
    untracked: list[str]  # that the run uses, and of which nobody knows whether they changed
    commit: str  # the baseline's, if both runs have one
    models_before: list[str]
    models: list[str]


class Clue(TypedDict):
    """One thing that was observed about whose change it was. It changes no verdict."""

    # Reports show them in this order. The first says that it was not this change, so that no file is blamed.
    about: Literal["this change", "an earlier commit", "what was sent", "the judge"]
    text: str  # one line of counts and names, with nothing private in it


class KeyScope(TypedDict):
    """What a name such as f1(label)[model=large] stands for."""

    key: str
    tag: str | None
    variant: str | None


class Figures(TypedDict):
    cases: int
    outcomes: dict[str, int]
    retries: int
    sample: Sampled | None
    model_calls: ModelCalls | None
    keys: list[KeySummary]
    disagreement: Disagreement | None
    variants: Variants | None
    predictions: list[Predictions]
    comparison: Comparison | None
    scopes: dict[str, KeyScope]  # by the `key` of each change, row of variants and table of predictions
    errors: list[ErrorGroup]
    culprits: list[WorstCase]
    where: str | None  # selects the worst cases, and those like them


class Summary(Figures):
    verdict: Verdict
    causes: list[CauseSummary]
    changes: Changes | None
    clues: list[Clue]
    checks: list[CheckSummary]
    enforced: bool
    gaps: list[str]  # why the run is incomplete; any quote from the user's program follows the first line
    problems: list[str]  # why else it is red, beyond its checks; likewise
    notes: list[str]
    rerun: str | None  # a command that runs the worst cases
    rerun_needs: list[str]  # the flags that it leaves out, as their values may be secrets


def plain_cause(text: str) -> CauseSummary:
    """One that is only a text. Any lines after the first may quote the user's program."""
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
