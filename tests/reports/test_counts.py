"""A comparison's counts mean what they say, and a green run mentions the losses that its mean hides."""

import random

import pytest
from runs import Cases, case, judge

from potato_xdist.config.gate import Gate
from potato_xdist.reports import tables
from potato_xdist.reports.html import lead
from potato_xdist.scoring.baseline import Baseline, Pairing

RULE = "--potato-baseline=base.json --potato-no-regression=correct"
ACCEPT = f"{RULE} --potato-accept --potato-repeat=1"
TAGGED = """
ROWS = [(tag, n) for tag in os.getenv("TAGS", "refund billing").split() for n in range(10 if tag == "new" else 30)]
CASES = [pytest.param(tag, n, marks=pytest.mark.potato_eval(tags=[tag])) for tag, n in ROWS]

@pytest.mark.parametrize(("tag", "n"), CASES)
def test_case(potato_eval, tag, n):
    potato_eval.log_feedback("correct", n >= int(os.getenv(tag.upper(), 0)))
"""


def compared(now, before, **gate):
    run = Cases(now)
    return judge(run, Gate(**gate), Pairing(run, Baseline("old", Cases(before))))


def trials(scores_by_case):
    return [
        case(f"c{n}", {"k": bool(score)}, trial=trial)
        for n, scores in enumerate(scores_by_case)
        for trial, score in enumerate(scores)
    ]


@pytest.mark.parametrize(("wrong", "is_said"), [(10, True), (2, False)])
def test_new_cases_that_all_score_badly_get_a_line(project, wrong, is_said):
    project.suite(TAGGED).pytest(ACCEPT).expect(0)
    out = project.pytest(RULE, TAGS="refund billing new", NEW=wrong).expect(0).out
    assert ("note: all 10 new cases score badly: correct is 0 in them, and 1 in the others" in out) == is_said


@pytest.mark.parametrize(("wrong", "is_said"), [(15, True), (3, False)])
def test_a_tag_that_fell_while_another_gained_gets_a_line(project, wrong, is_said):
    project.suite(TAGGED).pytest(ACCEPT, BILLING=wrong).expect(0)
    out = project.pytest(RULE, REFUND=wrong).expect(0).out
    assert ("note: in the 30 cases of the tag refund, correct went from 1 to " in out) == is_said


@pytest.mark.parametrize("repeats", [1, 5])
def test_those_lines_are_rare_in_an_unchanged_noisy_suite(repeats):
    luck = random.Random(repeats)

    def run(chances, count):
        return [
            case(f"c{n}", {"k": luck.random() < chance}, trial=trial, tags=(f"t{n % 4}",))
            for n, chance in enumerate(chances)
            for trial in range(count)
        ]

    alarms = 0
    for _ in range(100):
        chances = [luck.uniform(0.4, 1) for _ in range(64)]
        notes = compared(run(chances, 1), run(chances[:60], repeats), no_regression=["k"])["notes"]
        alarms += any("score badly" in note or "of the tag" in note for note in notes)
    assert alarms <= 3


def test_one_trial_that_is_like_one_of_five_is_no_improvement():
    before = trials([[1, 1, 1, 1, 0]] * 22 + [[1] * 5] * 12 + [[0] * 5])
    summary = compared(trials([[1]] * 22 + [[0]] * 12 + [[1]]), before, no_regression=["k"])
    assert "12 regressed, 1 improved, 22 flaky cases moved by +0.200 on average" in summary["checks"][0]["message"][0]
    assert tables.changes(summary["comparison"])[1][5:7] == ["12", "1 (+22 varied)"]
    assert "12 cases got worse, 1 got better, and 22 flaky cases moved" in " ".join(lead.missed(summary)[0][1:])


@pytest.mark.parametrize("now", [[0, 0, 0], [1, 1, 1, 0, 0]])
def test_a_flaky_case_still_counts_if_its_trials_are_as_many_or_plainly_worse(now):
    [change] = compared(trials([now]), trials([[1, 1, 1, 1, 0]]))["comparison"]["keys"]
    assert (change["regressed"], change["varied_worse"]) == (1, 0)


def test_a_key_has_one_p_though_it_is_adjusted_for_other_rules():
    def run(wrong):
        return [case(f"c{n}", {"a": n >= wrong, "b": True}) for n in range(30)]

    summary = compared(run(6), run(0), no_regression=["a", "b"])
    assert summary["checks"][0]["actual"] == pytest.approx(2 / 2**6)
    assert tables.scores(summary)[-2][1] == f"p = {tables.changes(summary['comparison'])[1][4]}"


def test_the_worst_cases_of_compare_are_of_the_key_that_lost_most(project):
    project.suite("""
        @pytest.mark.parametrize("n", range(10))
        def test_case(potato_eval, n):
            is_after = bool(os.getenv("AFTER"))
            potato_eval.log_feedback("bill", 1.003 if is_after else 1.0, lower_is_better=True)
            potato_eval.log_feedback("correct", not is_after or n < 5)
    """)
    project.pytest("--potato-experiment=e").expect(0)
    project.pytest("--potato-experiment=e", AFTER=1).expect(0)
    worst = project.command("compare ci-0001 ci-0002").expect(0).out.partition("worst cases:")[2]
    assert (worst.count("correct went from 1 to 0"), "bill went" in worst) == (2, False)


@pytest.mark.parametrize("by_a_file", [True, False])
def test_a_change_that_git_cannot_see_is_named_or_not_ruled_out(project, by_a_file):
    project.suite("""
        @pytest.mark.parametrize("n", range(10))
        def test_case(potato_eval, n):
            prompt = "".join(path.read_text() for path in HERE.glob("prompts/*"))
            (HERE / "answers.txt").write_text(prompt)
            potato_eval.log_feedback("correct", not prompt and not os.getenv("ENGINE"))
    """).commit()
    project.pytest(ACCEPT).expect(0)
    if by_a_file:
        project.write("prompts/extra.txt", "Be wrong.")
    out = project.pytest(RULE, ENGINE="" if by_a_file else "small").expect(1, "variables aren't compared").out
    assert ("perhaps prompts/extra.txt, which the run uses and git doesn't track" in out) == by_a_file
    assert ("no file" in out, "answers.txt" in out) == (False, False)


def test_a_wrong_answer_is_never_said_to_have_passed(project):
    project.suite(TAGGED).pytest(
        "--potato-experiment=e --potato-repeat=2 --potato-threshold=correct=0.9 --potato-report=r.md "
        "--potato-report=r.csv",
        REFUND=30,
    ).expect(1, "60 eval cases ran")
    shown = [project.command(f"show latest {how}").expect(0).out for how in ("", "--where='correct<1'")]
    for text in (*shown, *((project.path / name).read_text() for name in ("r.md", "r.csv"))):
        assert ("passed" in text, " ran" in text or '"ran"' in text) == (False, True)
    assert set(project.outcomes().values()) == {"passed"}


def test_the_comment_has_only_the_usage_rows_that_are_gated(project):
    project.suite(TAGGED + '    potato_eval.log_usage("small", 9, 1, cost=0.01)\n').pytest(ACCEPT).expect(0)
    project.pytest(f"{RULE} --potato-threshold='usage.cost<=1' --potato-report=r.md").expect(0)
    comment = (project.path / "r.md").read_text()
    assert (comment.count("| `usage.cost` |"), comment.count("| `usage.")) == (2, 2)
