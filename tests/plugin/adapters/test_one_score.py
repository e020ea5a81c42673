"""An adopted test gives one score for a key. After a second, checks on that key are not judged."""

import pytest

from potato_xdist.shards.journal import decode_line

LOOP = """
@pytest.mark.parametrize("topic", ["billing", "refunds"])
def test_rows(record_property, topic):
    for row in range(int(os.getenv("ROWS", 20))):
        record_property("correct", 1)
        assert topic not in os.getenv("STOPS", "")
    record_property("tone", 1)
    assert not os.getenv("FAILS_LAST")

def test_once(record_property):
    record_property("correct", 1)
    record_property("tone", 1)
    if os.getenv("OUTAGE"):
        raise ConnectionError
"""
GATE = "--potato-evals=all --potato-threshold=passed=0 --potato-threshold=correct=0.5"
SEVERAL = "gave several scores for 'correct'"


def test_one_score_is_judged_even_if_its_test_fails(project):
    project.suite(LOOP).pytest(GATE, ROWS=1, FAILS_LAST=1).expect(0, "3 of 3")


@pytest.mark.parametrize("unscored", ["fail", "ignore", "zero", "99%"])
def test_several_are_not_judged_whatever_may_be_unscored(project, unscored):
    done = project.suite(LOOP).pytest(f"{GATE} --potato-unscored={unscored}")
    done.expect(1, SEVERAL, "parametrize", "passed", "1 of 3")
    assert done.out.count(SEVERAL) == 1


def test_other_keys_are_judged_and_a_note_names_the_loop(project):
    project.suite(LOOP).pytest("--potato-evals=all --potato-threshold=tone=1 --potato-threshold=passed=1").expect(
        0, "note: 2 cases " + SEVERAL
    )


def test_a_loop_that_stops_at_its_first_row_is_known_by_another_case(project):
    project.suite(LOOP).pytest(GATE, STOPS="refunds").expect(1, SEVERAL)


def test_a_loop_that_fails_last_is_not_said_to_give_no_score(project):
    done = project.suite(LOOP).pytest(GATE, FAILS_LAST=1).expect(1, SEVERAL)
    assert "keys=" not in done.out


def test_a_marker_that_is_offered_lists_the_loops_key(project):
    project.suite(LOOP + "def test_other(record_property): record_property('other', 1)")
    project.pytest("--potato-evals=all --potato-threshold=other=1", FAILS_LAST=1).expect(1, 'keys=["correct", "tone"]')


def test_a_merge_does_not_judge_them(project):
    project.suite(LOOP).parts(2, GATE)
    project.command("merge").expect(1, SEVERAL)


def test_a_resume_does_not_judge_them(project):
    project.suite(LOOP).pytest(GATE, OUTAGE=1).expect(1)
    project.pytest(f"{GATE} --potato-resume --potato-may-differ=OUTAGE").expect(1, "kept 2", SEVERAL)


def test_a_record_does_not_judge_them(project):
    project.suite(LOOP).pytest("--potato-evals=all --potato-experiment=d").expect(0)
    project.command("show latest --threshold=correct=0.5").expect(1, SEVERAL)


def test_a_loop_is_seen_though_its_process_dies(project):
    project.suite("""
    def test_rows(record_property):
        record_property("correct", 1)
        record_property("correct", 1)
        die()
    """)
    project.pytest(f"{GATE} -n 1").expect(1, SEVERAL)


@pytest.fixture
def with_a_baseline(project):
    project.suite(LOOP).pytest("--potato-evals=all --potato-experiment=d").expect(0)
    project.command("accept latest --to=base.json").expect(0)
    return project


@pytest.mark.parametrize("baseline", ["base.json", "ci-0001"])
def test_loops_that_all_stop_at_their_first_row_are_known_by_the_baseline(with_a_baseline, baseline):
    done = with_a_baseline.pytest(f"{GATE} --potato-baseline={baseline}", STOPS="billing refunds")
    done.expect(1, f"{SEVERAL} in {baseline}")


def test_a_new_baseline_forgets_a_loop_that_is_gone(with_a_baseline):
    with_a_baseline.pytest("--potato-evals=all --potato-experiment=d", ROWS=1).expect(0)
    with_a_baseline.command("accept latest --to=base.json").expect(0)
    with_a_baseline.pytest(f"{GATE} --potato-baseline=base.json", ROWS=1).expect(0)


@pytest.mark.parametrize(
    ("values", "message"),
    [("1, float('nan')", SEVERAL), ("None, 1", SEVERAL), ("None,", "1 case has no score for 'correct'")],
)
def test_a_value_that_is_no_score_never_lets_another_stand(project, values, message):
    project.suite(f"""
    def test_rows(record_property):
        for value in ({values}):
            record_property("correct", value)

    def test_once(record_property):
        record_property("correct", 1)
    """)
    project.pytest(GATE).expect(1, message)


def test_the_fixtures_own_score_stands(project):
    project.suite("""
    def test_rows(record_property, potato_eval):
        record_property("correct", 1)
        record_property("correct", 0)
        potato_eval.log_feedback("correct", 0.5)
        record_property("correct", 1)
    """)
    project.pytest(f"{GATE} --junitxml=r.xml").expect(0, "correct  0.500")
    assert (project.path / "r.xml").read_text().count('name="correct"') == 3


def test_an_older_shards_mean_of_several_still_opens():
    line = b'{"t":"score","n":1,"key":"correct","score":0.5,"comment":null,"taken":4}'
    assert decode_line(line).score == 0.5
