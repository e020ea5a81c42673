"""This module lists what scoring can find wrong with a run, or worth a note. reports/wording.py has the words."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple


class Kind(Enum):
    """A `Kind` names one finding or remedy. Look it up in reports/wording.py to see what it says."""

    REPORTED = auto()  # by a job or the store, in its own words

    # The whole run
    FAILED_CASES = auto()
    ALL_SKIPPED = auto()
    NO_CASES = auto()
    NO_SHARED_CASES = auto()
    BUDGET_UNENFORCEABLE = auto()
    UNSETTLED = auto()

    # Missing scores
    UNSCORED = auto()
    UNSCORED_BY_FAULTS = auto()
    UNFINISHED_LOOPS = auto()
    KEY_NOT_GIVEN = auto()
    KEY_ONLY_IN_BASELINE = auto()
    VANISHED_SUBCASES = auto()
    RUNTIME_SKIPS = auto()
    LEFT_OUT = auto()
    COUNTED_AS_ZERO = auto()
    LEFT_OUT_OF_COUNT = auto()
    COVERED_LOSSES = auto()
    TOO_MANY_LOSSES = auto()
    TOO_MANY_LOSSES_FOR_A_CHECK = auto()
    MOSTLY_SKIPPED = auto()

    # Existing suites
    SEVERAL_SCORES = auto()
    SEVERAL_SCORES_IN_BASELINE = auto()
    PASSED_IS_LOGGED = auto()
    PASSED_HAD_ANOTHER_MEANING = auto()
    PASSED_NEEDS_EVALS = auto()
    NOT_EXCUSED = auto()

    # Why a statistic has no value
    UNKNOWN_KEY = auto()
    UNKNOWN_TAG = auto()
    UNKNOWN_CLASS = auto()
    UNSCORED_VARIANT = auto()
    NO_PREDICTIONS = auto()
    TOO_MANY_CLASSES = auto()
    METRIC_IS_ONE_FIGURE = auto()
    NOT_BINARY = auto()
    TOO_FEW_TRIALS = auto()

    # Comparing with a baseline
    NO_BASELINE = auto()
    NOTHING_TO_COMPARE = auto()
    FEW_IN_BASELINE = auto()
    CANNOT_FAIL = auto()
    BASELINE_MEAN_IS_ZERO = auto()
    MOVED_IDS = auto()
    INPUTS_UNDER_A_NEW_ID = auto()
    NEW_FAILURES = auto()
    GONE_CASES = auto()
    LIKELY_RENAME = auto()
    SKIPPED_BY_MARK = auto()
    CHANGED_INPUTS = auto()
    NO_DIGESTS = auto()
    DESELECTED = auto()
    LOST_IN_NOISE = auto()
    UNPROVED_DROP = auto()
    BROKEN_CASES = auto()
    BAD_NEW_CASES = auto()
    FALLEN_TAG = auto()
    PICKED_BY_SCORE = auto()

    # Which way is better
    DOUBT_FROM_UPPER_BOUND = auto()
    DOUBT_FROM_SCORES = auto()
    DOUBT_FROM_NAME = auto()
    BOTH_DIRECTIONS = auto()
    RULE_CONTRADICTS_LOG = auto()
    DIRECTION_CHANGED = auto()
    OPPOSITE_IN_BASELINE = auto()
    MINIMUM_OF_A_LOW_KEY = auto()

    # Model calls
    CALLS_NOT_WATCHED = auto()
    NO_CALL_SEEN = auto()
    UNKNOWN_USAGE = auto()
    UNKNOWN_SHARED_USAGE = auto()
    WHY_USAGE_IS_UNKNOWN = auto()
    ONLY_JUDGES_CALLED = auto()
    JUDGES_IN_BASELINE = auto()
    MAY_HIDE_A_JUDGE = auto()
    ROWS_SHARE_CALLS = auto()
    INSTANT_REPLAYS = auto()

    # The figures
    NO_TABLE_OF_CLASSES = auto()
    FEW_SHARED_INPUTS = auto()

    # Remedies. They come last, and tests/reports/test_remedies.py wants a test that follows each.
    SCORE_THEM = auto()
    SCORE_THEM_ZERO_HELPS = auto()
    SCORE_THEM_ZERO_HAS_NO_CLASS = auto()
    NOT_COVERED = auto()
    AFTER_AN_OUTAGE = auto()
    RERUN_FIRST = auto()
    MEND_FIRST = auto()
    MAKE_THEM_RUN = auto()
    ADD_TRIALS = auto()
    ADD_A_RANGE = auto()
    TRIALS_NEED_A_RANGE = auto()
    ADD_CASES_FOR_A_METRIC = auto()
    ADD_CASES_FOR_SHARED_ANSWERS = auto()
    SELECT_FEWER = auto()
    GIVE_ONE_SCORE = auto()
    RENAME_PASSED = auto()
    RUN_OR_DESELECT = auto()
    GIVE_A_SIDE = auto()
    NAME_EACH_VARIANT = auto()
    LOG_OWN_TIME = auto()
    LOG_USAGE = auto()
    SHOW_THE_AGENTS_CALLS = auto()
    REFRESH = auto()
    ACCEPT_THE_DROP = auto()
    ACCEPT_THE_CHANGE = auto()
    ACCEPT_AGAIN = auto()
    ACCEPT_THE_REMOVED_KEY = auto()
    ACCEPT_THE_SUITE = auto()
    ACCEPT_NEW_CASES = auto()
    ACCEPT_GONE_CASES = auto()
    ACCEPT_GONE_SUBCASES = auto()
    ACCEPT_NEW_FAILURES = auto()
    ACCEPT_THE_NEW_ID = auto()


class Problem(NamedTuple):
    """A `Problem` is one finding or remedy, as data. Each kind uses only the fields that it needs."""

    kind: Kind
    key: str = ""
    cases: tuple[str, ...] = ()  # ids, sorted
    baseline: str = ""
    name: str = ""  # of the tag, class, variant, function or setting that it is about
    names: tuple[str, ...] = ()
    number: float = 0
    unit: str = ""  # of `number`, where that varies: a pair or a group, say
    limit: float = 0  # what `number` is measured against
    means: tuple[float, ...] = ()  # in the baseline, and in this run
    skip_reasons: tuple[str, ...] = ()  # the user's own text, which may be private and so is in no template


class NoValueError(Exception):
    """This error means that a statistic has no value. Its `problems` say why."""

    def __init__(self, *problems: Problem) -> None:
        self.problems = list(problems)


def distinct(names: Iterable[str]) -> tuple[str, ...]:
    """Return each of the names once, sorted."""
    return tuple(sorted(set(names)))


def reported(texts: Iterable[str]) -> list[Problem]:
    """Return a problem for each message that a job or the store has already put in words."""
    return [Problem(Kind.REPORTED, name=text) for text in texts]
