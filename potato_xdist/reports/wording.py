"""This module has the words for each kind of `Problem`.

To add a kind, give it a template in `_TEMPLATES`. A line break in a template starts a new line of the message. A
template is a format string. Each field in it is a field of the `Problem`, or else a phrase in `_PHRASES`. Add a phrase
when the words depend on the data, as a plural does.

    field           value                       text
    {key!r}         "correct"                   'correct'
    {name:id}       a case's id                 the id as it was typed, without pytest's escapes
    {number}        1200                        1,200
    {number:trial}  3                           3 trials (any noun will do)
    {cases}         ("a", "b", "c", "d")        a, b, c and 1 more
    {cases:2}       ("a", "b", "c", "d")        a, b and 2 more
    {cases:count}   ("a", "b", "c", "d")        4 cases
    {names:json}    ("a", "b")                  ["a", "b"]
    {cases_have}    a phrase                    1 case has, or 4 cases have
"""

import difflib
import json
from collections.abc import Callable, Iterable, Iterator
from string import Formatter
from typing import Any, NamedTuple

from potato_xdist.config.settings import in_ci
from potato_xdist.scoring.problems import Kind, Problem
from potato_xdist.util.files import command_line
from potato_xdist.util.text import apart, as_typed, counted, listing, number

_NAMES_LISTED = 3  # unless the template says how many

# Several templates share each of these.
_NO_CALL = (
    "no model call was seen to get an answer. "
    "If another program or gRPC makes them, report each with potato_eval.log_usage."
)
_UNSCORED = "{cases_have} no score for {key!r}{in_some_trials}"
_SCORE_THEM = "Score them, or call potato_eval.not_applicable({key!r})"
_TRYING_OUT = "To try out a few tests without the gate, add --potato-no-gate."
_NO_DIRECTION = "Nobody said which way is better for {key!r}, and "
_GIVE_A_DIRECTION = ".\nWrite {lower_rule} or {higher_rule}"

# The module's docstring explains the fields. The groups are those of `Kind`.
_TEMPLATES = {
    Kind.REPORTED: "{name}",  # A job or the store has worded this one already.
    #
    # The whole run
    #
    Kind.FAILED_CASES: "{number:eval case} did not pass: {cases}",
    Kind.ALL_SKIPPED: "every eval case was skipped, so nothing was evaluated. Make them run.",
    Kind.NO_CASES: (
        "there is a gate, but no eval case ran. If the ini file's gate isn't meant for these tests, "
        "keep it beside the evals, in evals/pytest.ini. For one run, add --potato-no-gate."
    ),
    Kind.NO_SHARED_CASES: (
        "the baseline {baseline} shares no cases with this run. Cases pair by id, and a case gets a new id when you "
        "rename its test or its file. So does a row of @cases without an id column, whenever it changes. "
        "If you did neither, check that the baseline is of this suite, from the same rootdir (an ini file fixes that). "
        "To run without a baseline, add --potato-baseline=none."
    ),
    Kind.BUDGET_UNENFORCEABLE: f"the budget can't be kept, as {_NO_CALL}",
    Kind.UNSETTLED: "the run stopped early, and its sample doesn't settle {names:10}. Finish it with --potato-resume.",
    #
    # Missing scores
    #
    Kind.UNSCORED: "{cases_have} no score for {keys}{in_some_trials}: {cases}",
    Kind.UNSCORED_BY_FAULTS: "{cases_have} no score for {keys}{in_some_trials}{so_not_judged}.",
    Kind.UNFINISHED_LOOPS: (
        "{number:test} stopped with an unknown number of subcases left: {cases}\n"
        "Put each row in `with subtests.test():` so that the loop goes on, or call potato_eval.not_applicable(key)."
    ),
    Kind.KEY_NOT_GIVEN: (
        "No case of {cases:5} gave {key!r}. If none is meant to, add: @pytest.mark.potato_eval(keys={names:json})"
    ),
    Kind.KEY_ONLY_IN_BASELINE: "The baseline has {key!r} from {names:5}.",
    Kind.VANISHED_SUBCASES: "{number:subcase} with a score in {baseline} did not run: {cases}",
    Kind.RUNTIME_SKIPS: (
        "A skip or xfail at run time counts as not passing ({number} did). "
        "Use a skipif mark, or call potato_eval.not_applicable(key) first."
    ),
    Kind.LEFT_OUT: "{cases_have} no score for {key!r}: left out (--potato-unscored=ignore)",
    Kind.COUNTED_AS_ZERO: _UNSCORED + ": counted as 0",
    Kind.LEFT_OUT_OF_COUNT: _UNSCORED + ": left out of the count",
    Kind.COVERED_LOSSES: "{number:trial} with an error or no score left out (--potato-unscored={name}): {cases}",
    Kind.TOO_MANY_LOSSES: (
        "{number} of {limit:trial}{of_variant} had an error or no score, "
        "which is more than --potato-unscored={name} allows, so none is left out"
    ),
    Kind.TOO_MANY_LOSSES_FOR_A_CHECK: (
        "{names[0]} lost {number} of its {limit:trial} to an error or a missing score. "
        "A check may lose a tenth of its own, or --potato-unscored={name} if that is more."
    ),
    Kind.MOSTLY_SKIPPED: "marks skipped {number} of its {limit:case}",
    #
    # Existing suites, under --potato-evals
    #
    Kind.SEVERAL_SCORES: "{cases:count} gave several scores for {key!r}: {cases}",
    Kind.SEVERAL_SCORES_IN_BASELINE: (
        "{cases:count} gave several scores for {key!r} in {baseline}, and a loop that "
        "stops at its first row looks like one case: {cases}"
    ),
    Kind.PASSED_IS_LOGGED: (
        "--potato-evals works out {key!r} from the outcomes, but some tests have a key of their own "
        "named {key!r}: {cases}"
    ),
    Kind.PASSED_HAD_ANOTHER_MEANING: (
        "{key!r} had another meaning in {baseline}: one run logged it, and the other worked it out from the outcomes"
    ),
    Kind.PASSED_NEEDS_EVALS: (
        "No case has a score for {key!r}. "
        "It stands for the tests' outcomes only under --potato-evals, and here it is a key like any other."
    ),
    Kind.NOT_EXCUSED: (
        "the bound on {name} can't fail, so it excuses only a failed assertion in a test that gave another gated key"
    ),
    #
    # Why a statistic has no value
    #
    Kind.UNKNOWN_KEY: "No case has a score for {key!r}. {other_keys}",
    Kind.UNKNOWN_TAG: "No case tagged {name!r} has a score for {key!r}. {other_tags}",
    Kind.UNKNOWN_CLASS: "{key!r} has no class {name!r}. The classes are: {names:30}.",
    Kind.UNSCORED_VARIANT: "No case of {name} has a score for {key!r}.",
    Kind.NO_PREDICTIONS: (
        "{cases_have} a score for {key!r}, but no prediction: {cases}\n"
        "Log it with potato_eval.log_prediction({key!r}, predicted, expected)."
    ),
    Kind.TOO_MANY_CLASSES: "{key!r} has over {limit} classes. Map each answer to a class before you log it.",
    Kind.METRIC_IS_ONE_FIGURE: "{name} is one figure for the whole run. Bound it directly, or its delta.",
    Kind.NOT_BINARY: "{name} needs scores of 0 or 1.",
    Kind.TOO_FEW_TRIALS: "{cases:count} had under {limit} scored trials: {cases}. Use --potato-repeat={limit}.",
    #
    # Comparing with a baseline
    #
    Kind.NO_BASELINE: "There is no baseline.",
    Kind.NOTHING_TO_COMPARE: "There is no score to compare.",
    Kind.FEW_IN_BASELINE: (
        "Only {number} of {limit} cases have a {unit} for {key!r} in {baseline}, and half of them must."
    ),
    Kind.CANNOT_FAIL: (
        "{name} could never fail. With only {number_and_unit} to compare, even a drop in every case could be chance."
    ),
    Kind.BASELINE_MEAN_IS_ZERO: "The baseline's mean is 0, so no change is a share of it. Drop the % sign.",
    Kind.MOVED_IDS: (
        "The ids aren't stable: {cases_have} the inputs that another id had in {baseline}. "
        "For one, {cases[0]:id} was {name:id}.\n"
        "Give each case an id that stays with its inputs, not a position: use ids= or an id column. "
        "Then make a new baseline from the code as it was before this change."
    ),
    Kind.INPUTS_UNDER_A_NEW_ID: (
        "{cases[0]:id} is new, and has the inputs that {name:id} had in {baseline}. "
        "If a row was put in above it, give the cases ids that aren't positions."
    ),
    Kind.NEW_FAILURES: (
        "{name} compares with {baseline}, so it can't excuse {number:failed case} that it lacks: {cases}"
    ),
    Kind.GONE_CASES: "{cases:count} that {baseline} scored, now gone: {cases}",
    Kind.LIKELY_RENAME: "Was {names[0]} renamed to {names[1]}? A renamed case keeps its scores when you accept it.",
    Kind.SKIPPED_BY_MARK: "{cases:count} that {baseline} scored, now skipped by a mark: {cases}",
    Kind.CHANGED_INPUTS: "the inputs of {number:paired case} have changed: {cases}",
    Kind.NO_DIGESTS: (
        "{baseline} has no digests for {number:case}, so it can't show that an id now stands for other "
        "inputs. A newer baseline will."
    ),
    Kind.DESELECTED: "your selection leaves out {number:case} of {baseline}",
    Kind.LOST_IN_NOISE: "{key}: with {number_and_unit}, a drop of under {limit} is lost in the noise",
    Kind.UNPROVED_DROP: "{key} went from {before_and_after}, which may be chance. {what_would_settle_it}",
    Kind.BROKEN_CASES: (
        "{key} was worse than in the baseline in every trial of {cases}. The mean moved too little to fail the rule."
    ),
    Kind.BAD_NEW_CASES: (
        "all {number:new case} score badly: {key} is {second_mean} in them, and {first_mean} in the "
        "others. The baseline lacks them, so no comparison counts them: {cases}"
    ),
    Kind.FALLEN_TAG: (
        "in the {number:case} of the tag {name}, {key} went from {before_and_after}, which is more than "
        "chance explains. No check failed for it."
    ),
    Kind.PICKED_BY_SCORE: (
        "these cases were picked for their bad scores, so chance alone improves some of them. "
        "Only a full run shows whether a change helps."
    ),
    #
    # A key's direction
    #
    Kind.DOUBT_FROM_UPPER_BOUND: _NO_DIRECTION + "it has an upper bound" + _GIVE_A_DIRECTION,
    Kind.DOUBT_FROM_SCORES: _NO_DIRECTION + "its scores aren't all from 0 to 1" + _GIVE_A_DIRECTION,
    Kind.DOUBT_FROM_NAME: _NO_DIRECTION + "its name suggests lower" + _GIVE_A_DIRECTION,
    Kind.BOTH_DIRECTIONS: (
        "{key!r} is logged with lower_is_better=True in {names[0]:id}, and with False in "
        "{names[1]:id}. "
        "Give it one direction, or use two keys."
    ),
    Kind.RULE_CONTRADICTS_LOG: (
        "{key!r} is logged with lower_is_better={name}, but its no-regression rule says the "
        "opposite. Drop one of the two."
    ),
    Kind.DIRECTION_CHANGED: "{key!r} had the other direction in {baseline}; this run's counts",
    Kind.OPPOSITE_IN_BASELINE: "{names[0]} is now better for {key!r}, but {names[1]} was in {baseline}",
    Kind.MINIMUM_OF_A_LOW_KEY: "lower is better for {key!r}, but = sets a minimum",
    #
    # Model calls
    #
    Kind.CALLS_NOT_WATCHED: "Add --potato-calls=watch to count model calls.",
    Kind.NO_CALL_SEEN: _NO_CALL,
    Kind.UNKNOWN_USAGE: "{cases_have} an unknown {key}: {cases}",
    Kind.UNKNOWN_SHARED_USAGE: "A call of a wider fixture, or of another test, has an unknown {key}.",
    Kind.WHY_USAGE_IS_UNKNOWN: "some usage is unknown, as {name}",
    Kind.ONLY_JUDGES_CALLED: "{key} is the agent's, and every model call that was seen is a judge's",
    Kind.JUDGES_IN_BASELINE: "{key} leaves out the judge's calls, but in {baseline} it may include them",
    Kind.MAY_HIDE_A_JUDGE: (
        "usage.* counts the calls to {names} as the agent's. If one of them is a judge, call it "
        "inside `with potato_eval.judging():`"
    ),
    Kind.ROWS_SHARE_CALLS: (
        "Nobody measured each row's {key} in {cases}: its rows share their calls.\n"
        "Bound the mean or the sum, or make each row a test with parametrize."
    ),
    Kind.INSTANT_REPLAYS: (
        "a check wants {key!r} low, and this run's replays took no time. "
        "If it is a time that a test measures, run without --potato-instant-replay."
    ),
    #
    # Tables of classes and of variants
    #
    Kind.NO_TABLE_OF_CLASSES: "{name} has over {limit} classes, so it has no table of them",
    Kind.FEW_SHARED_INPUTS: "{key}: {name} is compared with the first on only {number:shared case}",
    #
    # Remedies
    #
    Kind.SCORE_THEM: f"{_SCORE_THEM}.",
    Kind.SCORE_THEM_ZERO_HELPS: f"{_SCORE_THEM} (a 0 would help here).",
    Kind.SCORE_THEM_ZERO_HAS_NO_CLASS: f"{_SCORE_THEM} (a 0 has no class).",
    Kind.NOT_COVERED: (
        "--potato-unscored={name} covers no failed assertion, and no function of several trials that scored none."
    ),
    Kind.AFTER_AN_OUTAGE: "After an outage, {how_to_resume}.{for_a_flaky_provider}",
    Kind.RERUN_FIRST: "First rerun the {number:trial} with an error or no score: {how_to_resume}.",
    Kind.MEND_FIRST: "First mend the {number:trial} with an error or no score.",
    Kind.MAKE_THEM_RUN: "Make them run. To leave them out of one run instead, deselect them with -k or -m.",
    Kind.ADD_TRIALS: "Run {limit} trials of each case: --potato-repeat={limit}. " + _TRYING_OUT,
    Kind.ADD_A_RANGE: (
        "Log {key!r} with its range, as in range=(0, 1), so that its trials count too. "
        "Without one, it takes {limit_and_unit}, or else a threshold. " + _TRYING_OUT
    ),
    Kind.TRIALS_NEED_A_RANGE: (
        "More trials help only if {key!r} is logged with a range, as in range=(0, 1). If it can't be, use a threshold."
    ),
    Kind.ADD_CASES_FOR_A_METRIC: "It takes {limit_and_unit}, or else a threshold. " + _TRYING_OUT,
    Kind.ADD_CASES_FOR_SHARED_ANSWERS: (
        "More trials won't help, as they share an answer that a wider fixture got "
        "from a model. Give that fixture function scope, or have {limit_and_unit}. " + _TRYING_OUT
    ),
    Kind.SELECT_FEWER: "To edit no test, leave those out of this run with -k or -m.",
    Kind.GIVE_ONE_SCORE: (
        "A test gives one score for a key. Make each row a case with @pytest.mark.parametrize, "
        "or gate on which tests pass, with the key 'passed' in place of this one."
    ),
    Kind.RENAME_PASSED: "Give their key another name.",
    Kind.RUN_OR_DESELECT: (
        "Make at least half of them run. If these aren't meant to, deselect them with -k or -m: {cases}"
    ),
    Kind.GIVE_A_SIDE: "For a maximum, replace it with {as_a_maximum}. If you do mean a minimum, with {as_a_minimum}.",
    Kind.NAME_EACH_VARIANT: "Give these tests another key, or name each variant, as in {key}[{name}].",
    Kind.LOG_OWN_TIME: "A call that is reported with log_usage has no time. Log your own, under another key.",
    Kind.LOG_USAGE: "Call potato_eval.log_usage in each, or potato_eval.not_applicable({key!r}).",
    Kind.SHOW_THE_AGENTS_CALLS: (
        "Call the agent outside evaluate and judging(). If its calls can't be seen, "
        "report each with potato_eval.log_usage."
    ),
    Kind.REFRESH: "if a stored answer causes an error, --potato-calls=refresh asks for it again",
    #
    # Remedies that move the baseline. Each is only the start of a sentence. `Advisor` (in summarize.py) ends it
    # with a command, which depends on where it is read. List each in `ACCEPT_ALL` or `ACCEPT_NEW` too.
    #
    Kind.ACCEPT_THE_DROP: "If the drop is intended",
    Kind.ACCEPT_THE_CHANGE: "If the change is intended",
    Kind.ACCEPT_AGAIN: "To compare from now on",
    Kind.ACCEPT_THE_REMOVED_KEY: "If you took it out on purpose",
    Kind.ACCEPT_THE_SUITE: "If the suite has changed",
    Kind.ACCEPT_NEW_CASES: "If the suite has changed",
    Kind.ACCEPT_GONE_CASES: "If they are gone for good",
    Kind.ACCEPT_GONE_SUBCASES: "If you removed them",
    Kind.ACCEPT_NEW_FAILURES: "If they may fail for now",
    Kind.ACCEPT_THE_NEW_ID: "If you reworded a case and kept its old inputs as a new one",
}

# These remedies replace the whole baseline.
ACCEPT_ALL = {
    Kind.ACCEPT_THE_DROP,
    Kind.ACCEPT_THE_CHANGE,
    Kind.ACCEPT_AGAIN,
    Kind.ACCEPT_THE_REMOVED_KEY,
    Kind.ACCEPT_THE_SUITE,
}
# These only add the baseline's new cases, and remove those that are gone.
ACCEPT_NEW = {
    Kind.ACCEPT_NEW_CASES,
    Kind.ACCEPT_GONE_CASES,
    Kind.ACCEPT_GONE_SUBCASES,
    Kind.ACCEPT_NEW_FAILURES,
    Kind.ACCEPT_THE_NEW_ID,
}
ACCEPT_ANY = ACCEPT_ALL | ACCEPT_NEW

_SCORE_THEM_KINDS = {Kind.SCORE_THEM, Kind.SCORE_THEM_ZERO_HELPS, Kind.SCORE_THEM_ZERO_HAS_NO_CLASS}
# Within each of these, the advice differs only in its occasion, so a reader needs it once.
_SAME_ADVICE = (_SCORE_THEM_KINDS, ACCEPT_ALL, ACCEPT_NEW)


class WordingContext(NamedTuple):
    """A `WordingContext` holds the facts about the run that some phrases need, beyond the problem itself."""

    is_repeated: bool = False  # whether cases have several trials
    percentage: str | None = None  # a value of --potato-unscored with which the run would be green


_NO_CONTEXT = WordingContext()


def words(problem: Problem, context: WordingContext = _NO_CONTEXT) -> str:
    """Return a problem's message as one text, which may have line breaks."""
    return _TemplateFiller(problem, context).format(_TEMPLATES[problem.kind])


def lines(problems: Iterable[Problem], context: WordingContext = _NO_CONTEXT) -> list[str]:
    """Return the lines of these problems' messages."""
    filled = []
    for problem in problems:
        filler = _TemplateFiller(problem, context)
        # The template is split before it is filled, so that a line break in a user's key or id starts no line.
        filled += [filler.format(line) for line in _TEMPLATES[problem.kind].split("\n")]
    return filled


class Narrator:
    """A `Narrator` words the problems of one cause after another, and leaves out what it has said before.

    Say that two causes both have the remedy SCORE_THEM, one for `correct` and one for `polite`. The lines differ, but
    the advice is the same, so only the first cause gives it.
    """

    def __init__(self, context: WordingContext) -> None:
        self._context = context
        self._said: set[str] = set()
        self._advised: set[Kind] = set()

    def new_lines(self, problems: Iterable[Problem]) -> Iterator[str]:
        """Yield the lines of these problems that the reader hasn't had yet."""
        for problem in problems:
            if problem.kind not in self._advised:
                message = lines([problem], self._context)
                yield from (line for line in message if line not in self._said)
                self._said.update(message)
                self._remember_advice(problem)

    def new_offers(self, problems: Iterable[Problem]) -> Iterator[Problem]:
        """Yield the remedies that move the baseline, unless the reader has had one like them."""
        for problem in problems:
            if problem.kind in ACCEPT_ANY and problem.kind not in self._advised:
                self._remember_advice(problem)
                yield problem

    def _remember_advice(self, problem: Problem) -> None:
        for kinds in _SAME_ADVICE:
            if problem.kind in kinds:
                self._advised.update(kinds)


class _TemplateFiller(Formatter):
    """A `_TemplateFiller` fills templates from one problem, as the module's docstring describes."""

    def __init__(self, problem: Problem, context: WordingContext) -> None:
        self._problem = problem
        self._context = context

    def get_value(self, key: int | str, args: Any, kwargs: Any) -> object:
        name = str(key)
        if name in _PHRASES:
            return _PHRASES[name](self._problem, self._context)
        return getattr(self._problem, name)

    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, str):
            return as_typed(value) if format_spec == "id" else value
        if isinstance(value, tuple):
            return _format_names(value, format_spec)
        return counted(value, format_spec) if format_spec else number(value)


def _format_names(names: tuple[str, ...], format_spec: str) -> str:
    if format_spec == "count":
        return counted(len(names), "case")
    if format_spec == "json":
        return json.dumps(names, ensure_ascii=False)
    return listing(names, int(format_spec or _NAMES_LISTED))


def _cases_have(problem: Problem, _: WordingContext) -> str:
    return "1 case has" if len(problem.cases) == 1 else f"{len(problem.cases):,} cases have"


def _suggestion(unknown: str, known: tuple[str, ...], plural: str) -> str:
    """Suggest the known names that are close to an unknown one, or else list them. `plural` is "keys" or "tags"."""
    by_folded_name = {name.casefold(): name for name in known}
    close = difflib.get_close_matches(unknown.casefold(), by_folded_name)
    if close:
        return f"Did you mean {' or '.join(repr(by_folded_name[name]) for name in close)}?"
    if known:
        return f"The {plural} are: {listing(known)}."
    return f"No {plural} were logged: check the selection, or use --potato-no-gate for a run of a few tests."


def _other_tags(problem: Problem, _: WordingContext) -> str:
    """Suggest tags in place of an unknown one. The problem's `number` is the number of variants."""
    suggestion = _suggestion(problem.name, problem.names, "tags")
    looks_like_a_variant = "=" in problem.name
    if looks_like_a_variant and not problem.number:
        return f"{suggestion} To pick a variant, add --potato-by."
    return suggestion


def _so_not_judged(problem: Problem, _: WordingContext) -> str:
    """Say how many checks are not judged, which is the problem's `number`."""
    if not problem.number:
        return ""
    return ", so 1 check is not judged" if problem.number == 1 else f", so {problem.number} checks are not judged"


def _what_would_settle_it(problem: Problem, _: WordingContext) -> str:
    """Say what would prove a drop. The problem's `limit` is a number of trials, or 0 if more of them would not do."""
    if problem.limit:
        return f"--potato-repeat={problem.limit} would settle it."
    return "It takes more cases, or more trials in both runs, to tell." if problem.number else "More cases would tell."


def _how_to_resume(*_: object) -> str:
    # The reader of CI's log has no run to resume on their own machine.
    return "retry the job, which with --potato-resume runs just those" if in_ci() else "--potato-resume runs just those"


def _for_a_flaky_provider(_: Problem, context: WordingContext) -> str:
    return f" For a flaky provider, set --potato-unscored={context.percentage}." if context.percentage else ""


# A template can use each of these as a field.
_PHRASES: dict[str, Callable[[Problem, WordingContext], str]] = {
    # Counts and figures
    "cases_have": _cases_have,
    "number_and_unit": lambda problem, _: counted(int(problem.number), problem.unit),
    "limit_and_unit": lambda problem, _: counted(int(problem.limit), problem.unit),
    "before_and_after": lambda problem, _: " to ".join(apart(problem.means[0], problem.means[1])),
    "first_mean": lambda problem, _: number(problem.means[0]),
    "second_mean": lambda problem, _: number(problem.means[1]),
    # Names
    "keys": lambda problem, _: listing([repr(key) for key in problem.names], 5),
    "other_keys": lambda problem, _: _suggestion(problem.key, problem.names, "keys"),
    "other_tags": _other_tags,
    # Clauses that may be empty
    "in_some_trials": lambda _, context: " in one or more trials" if context.is_repeated else "",
    "of_variant": lambda problem, _: f" of {problem.names[0]}" if problem.names else "",
    "so_not_judged": _so_not_judged,
    "for_a_flaky_provider": _for_a_flaky_provider,
    # Advice
    "how_to_resume": _how_to_resume,
    "what_would_settle_it": _what_would_settle_it,
    # Options, quoted for a shell
    "lower_rule": lambda problem, _: command_line([f"--potato-no-regression={problem.key}:lower"]),
    "higher_rule": lambda problem, _: command_line([f"--potato-no-regression={problem.key}:higher"]),
    "as_a_maximum": lambda problem, _: command_line([f"--potato-threshold={problem.names[0]}"]),
    "as_a_minimum": lambda problem, _: command_line([f"--potato-threshold={problem.names[1]}"]),
}
