"""Baselines that can be trusted: pairing, `latest`, the accepted run and baseline files."""

import json

import pytest
from harness import TEN

RECORD = "--potato-experiment=d"
RULE = "--potato-no-regression correct"
GUARD = f"{RECORD} --potato-baseline latest {RULE}"
MANY = TEN.replace("range(10)", "range(200)")


def follow(project, done, after):
    """Run the command that a message gives."""
    return project.command(done.out.split(f"{after}: potato-xdist ")[1].splitlines()[0]).expect(0)


@pytest.mark.slow
@pytest.mark.parametrize("debug_run", ["-k case[7]", "--deselect test_suite.py::test_case[1"])
def test_a_run_of_some_tests_is_not_latest(project, debug_run):
    project.suite(MANY).pytest(RECORD, GOOD=200).expect(0)
    project.pytest(f"{RECORD} {debug_run}", GOOD=200).expect(0)
    project.pytest(GUARD, GOOD=0).expect(1, "against ci-0001", "200 regressed", "ci-0002 is newer")
    project.pytest(GUARD, GOOD=200).expect(0, "against ci-0001")


def test_one_pair_is_no_evidence(project):
    project.suite(MANY).pytest(f"{RECORD} -k case[7]", GOOD=200).expect(0)
    done = project.pytest(GUARD, GOOD=200).expect(1, "Only 1 of 200 cases have a score")
    follow(project, done, "accept this run")
    project.pytest(GUARD, GOOD=200).expect(0)
    project.pytest(GUARD, GOOD=0).expect(1, "200 regressed")


def test_latest_does_not_miss_the_cases_that_another_branch_added(project):
    for size, baseline in ((10, ""), (18, "ci-0001"), (30, "ci-0002"), (10, "ci-0003"), (10, "ci-0004")):
        project.suite(TEN.replace("range(10)", f"range({size})"))
        project.pytest(GUARD if baseline else RECORD).expect(0, baseline and f"against {baseline}")
    done = project.suite(TEN.replace("range(10)", "range(8)")).pytest(GUARD).expect(1, "2 cases that ci-0001 scored")
    follow(project, done, "accept this run")
    project.pytest(GUARD).expect(0)


def test_cases_pair_though_their_inputs_changed(project):
    project.suite(TEN.replace('{"n": n}', "[n, n and time.time()]")).pytest(RECORD, GOOD=10).expect(0)
    project.pytest(GUARD, GOOD=1).expect(1, "9 regressed", "the inputs of 9 paired cases have changed")
    project.pytest(GUARD, GOOD=10).expect(0)


@pytest.mark.slow
def test_small_drops_do_not_add_up_unseen(project):
    project.suite(MANY).pytest(RECORD, GOOD=200).expect(0)
    project.pytest(GUARD, GOOD=196).expect(0)
    done = project.pytest(GUARD, GOOD=192).expect(1, "from 1 to 0.960 since the accepted run ci-0001")
    follow(project, done, "accept this run")
    project.pytest(GUARD, GOOD=188).expect(0, "against ci-0003")
    project.pytest(GUARD, GOOD=184).expect(1, "against ci-0004", "since the accepted run ci-0003")


@pytest.mark.slow
def test_cases_that_were_added_later_are_held_to_their_first_scores(project):
    project.suite(TEN).pytest(RECORD, GOOD=200).expect(0)
    project.command("accept latest").expect(0)
    project.suite(MANY).pytest(RECORD, GOOD=200).expect(0)
    project.pytest(RECORD, GOOD=100).expect(0)
    project.pytest(GUARD, GOOD=100).expect(1, "since the accepted run ci-0001: 100 regressed")
    project.pytest(GUARD, GOOD=200).expect(0)


@pytest.mark.parametrize("rule", [RULE, "--potato-threshold 'delta(correct)>=-0.1'"])
def test_a_plain_run_does_not_wash_out_a_regression(project, rule):
    gate = f"{RECORD} --potato-baseline latest {rule}"
    for good in (2, 10):
        project.suite(TEN).pytest(RECORD, GOOD=good).expect(0)
    project.pytest(gate, GOOD=2).expect(1)
    project.pytest(RECORD, GOOD=2).expect(0)
    done = project.pytest(gate, GOOD=2).expect(1, "against ci-0002")
    follow(project, done, "accept this run")
    project.pytest(gate, GOOD=2).expect(0, "against ci-0005")


def test_each_suite_has_its_own_latest(project):
    for suite, good in (("large", 10), ("small", 2)):
        project.suite(TEN).pytest(f"{RECORD} --potato-suite {suite}", GOOD=good).expect(0)
    project.pytest(f"{GUARD} --potato-suite large", GOOD=2).expect(1, "against ci-0001")
    project.pytest(f"{GUARD} --potato-suite small", GOOD=2).expect(0, "against ci-0002")


def test_a_record_from_the_future_does_not_outrank_later_ones(project):
    project.suite(TEN).pytest(RECORD, GOOD=2).expect(0)
    path = project.store / "experiments/ci-0001.json"
    path.write_text(path.read_text().replace(project.record()["created_at"][:4], "2999", 1))
    project.pytest(RECORD, GOOD=10).expect(0)
    project.command("show latest").expect(0, "ci-0002")
    project.pytest(GUARD, GOOD=2).expect(1, "against ci-0002")
    project.pytest(GUARD, GOOD=10).expect(0)


def test_rules_share_one_chance_of_a_false_alarm(project):
    project.suite(TEN + "    for key in 'abcd': potato_eval.log_feedback(key, 1)").pytest(RECORD, GOOD=10).expect(0)
    five = GUARD + "".join(f" --potato-no-regression {key}" for key in "abcd") + " --potato-no-sync"
    project.pytest(f"{GUARD} --potato-no-sync", GOOD=5).expect(1, "p = 0.0313")
    project.pytest(five, GOOD=5).expect(0, "0.156")
    project.pytest(five, GOOD=3).expect(1, "p = 0.0391 (adjusted for 5 tests)")


def test_a_function_must_keep_the_keys_that_it_has_in_the_baseline(project):
    other = """
def test_other(potato_eval):
    if not os.environ.get("HIDE"):
        potato_eval.log_feedback(KEY, 1)
"""
    project.suite(f"KEY = 'correct'{TEN}{other}").pytest(RECORD).expect(0)
    project.pytest(GUARD, HIDE=1).expect(1, "1 case has no score for 'correct': test_suite.py::test_other")


def test_a_module_with_cases_in_the_baseline_may_not_skip_itself(project):
    skip = """
    if os.environ.get("SKIP") == __name__:
        pytest.skip(allow_module_level=True)
    """
    named = """
    @pytest.mark.potato_eval(id="own")
    def test_it(potato_eval):
        potato_eval.log_feedback("correct", 1)
    """
    plain = """
    def test_it():
        pass
    """
    project.suite(TEN).suite(skip + named, "test_evals.py").suite(skip + plain, "test_plain.py")
    project.pytest(RECORD).expect(0)
    project.command("accept latest --to=base.json").expect(0)
    gate = f"--potato-baseline=base.json {RULE}"
    project.pytest(gate, SKIP="test_evals").expect(1, "1 case that base.json scored, now gone: own")
    project.pytest(gate, SKIP="test_plain").expect(0)


def test_a_missing_baseline_file_is_made_as_the_message_says(project):
    project.suite(TEN).write(
        "pytest.ini", "[pytest]\npotato_baseline = evals/base.json\npotato_no_regression = correct\n"
    )
    done = project.pytest().expect(4, "evals/base.json does not exist")
    project.parts(2)
    project.command("merge").expect(2, "--potato-accept")
    project.shell(done.out.split("To make it, run: ")[1].splitlines()[0], GOOD=10).expect(0)
    project.pytest(GOOD=10).expect(0, "against evals/base.json")
    project.pytest(GOOD=2).expect(1, "8 regressed", "--potato-accept")


def test_a_baseline_file_has_a_line_for_each_case_and_nothing_private(project):
    project.suite(TEN.replace("n < int", "n + potato_eval.trial < int")).pytest(f"{RECORD} --potato-repeat 3")
    project.command("accept latest --to=base.json --reason 'a cheaper model'").expect(0, "10 cases")
    text = (project.path / "base.json").read_text()
    assert '    {"id": "test_suite.py::test_case[5]", "scores": {"correct": [1.0, 0.0, 0.0]}, "inputs": "' in text
    assert ("answer" in text, json.loads(text)["metadata"]["reason"]) == (False, "a cheaper model")
    for saved in (text, "\ufeff" + text.replace("\n", "\r\n"), json.dumps(json.loads(text), sort_keys=True)):
        project.write("base.json", saved.encode())
        project.command(
            "compare base.json latest --threshold 'delta(correct)>=0' --threshold 'delta(correct)<=0'"
        ).expect(0)


def test_accept_refuses_an_incomplete_run(project):
    project.suite(TEN).pytest(f"{RECORD} --potato-shard 1/2").expect(0)
    project.command("merge --allow-partial").expect(3)
    project.command("accept latest").expect(3, "incomplete")


def test_accept_overwrites_a_baseline_file_and_no_other(project):
    project.suite(TEN).pytest(RECORD).expect(0)
    project.command("accept latest --to=pytest.ini").expect(2, "not a baseline file")
    assert (project.path / "pytest.ini").read_text() == "[pytest]\n"
    project.command("accept latest --to=base.json").expect(0)
    project.command("accept ci-0001 --to=base.json").expect(0, "10 cases)")


def test_a_record_from_another_store_can_be_accepted(project):
    project.suite(TEN).pytest(RECORD, GOOD=10).expect(0)
    project.pytest(f"{RECORD} --potato-store=other", GOOD=2).expect(0)
    project.command("accept other/experiments/ci-0001.json").expect(0)
    project.pytest(GUARD, GOOD=2).expect(0)
