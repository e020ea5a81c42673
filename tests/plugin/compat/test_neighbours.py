import pytest
from harness import TEN

RECORD = "--potato-experiment=d"


@pytest.mark.slow
@pytest.mark.parametrize(("how", "fault"), [("", "assert False"), ("-n 2", "assert False"), ("-n 2", "die()")])
def test_of_several_attempts_the_last_counts_whole(project, how, fault):
    project.suite(f"""{TEN}
def test_flaky(potato_eval, request):
    if first_time():
        # pytest-rerunfailures sends a test's reruns without waiting. Asking for them makes sure that they arrived.
        request.config.failures_db.get_test_reruns(request.node.nodeid)
        potato_eval.log_feedback("stale", 0)
        potato_eval.subcase("stale").log_feedback("correct", 0)
        {fault}
    potato_eval.log_feedback("correct", 1)
""")
    project.pytest(f"-p rerunfailures --reruns 1 {how} {RECORD}").expect(0, "11 eval cases ran; 1 retry")
    assert project.record()["aggregate_scores"] == {"correct": 7 / 11}


@pytest.mark.slow
@pytest.mark.parametrize(("method", "outcome"), [("signal", "errored"), ("thread", "crashed")])
def test_a_timeout_keeps_the_score(project, method, outcome):
    project.suite(TEN + "    if n == 9: time.sleep(60)")
    arguments = f"-p timeout --timeout 1 --timeout-method {method} --potato-shard 1/1 {RECORD}"
    assert project.pytest(arguments).code == 1
    assert project.command("merge --allow-partial").code == (1 if method == "signal" else 3)
    result = project.results()["test_case[9]"]
    assert (result["outcome"], result["scores"]) == (outcome, {"correct": 0})


def test_shuffled_jobs_still_cover_the_selection(project):
    project.suite(TEN)
    for part in (1, 2):
        project.pytest(f"-p randomly -p no:cacheprovider --randomly-seed {part} --potato-shard {part}/2 -n 2").expect(0)
    project.command("merge").expect(0, "10 of 10")
    assert sorted(project.calls()) == list("0123456789")


def test_each_run_of_pytest_repeat_is_a_case(project):
    project.suite(TEN + "@pytest.mark.potato_eval(id='named')\ndef test_named(): pass")
    project.pytest("-p repeat --count 2").expect(0, "22 eval cases", "20 of 20")


def test_a_pass_rate_does_not_excuse_low_coverage(project):
    project.suite(TEN + "    assert n\ndef unused():\n    return 1")
    arguments = f"-p pytest_cov --cov=. --potato-min-pass-rate 0.5 {RECORD}"
    project.pytest(f"{arguments} -n 2").expect(0, "TOTAL")
    project.pytest(f"{arguments} --cov-fail-under 100").expect(1, "pytest exited with 1")
    assert [record["verdict"] for record in project.records()] == ["passed", "failed"]


def test_a_group_stays_in_one_part_under_its_plain_ids(project):
    project.suite("""
    @pytest.mark.xdist_group("db")
    @pytest.mark.parametrize("to", ["a@db", "b", "é"])
    def test_mail(potato_eval, to):
        note(os.environ["PART"])

    def test_other(potato_eval):
        pass
    """)
    for part, how in ((1, "-n 2 --dist loadgroup"), (2, "")):
        project.pytest(f"{RECORD} --potato-shard {part}/2 {how}", PART=part).expect(0)
    project.command("merge").expect(0)
    assert project.calls() == ["1"] * 3
    assert list(project.results()) == ["test_mail[\\xe9]", "test_mail[a@db]", "test_mail[b]", "test_other"]


def presplit(project, part, parts, arguments):
    return project.pytest(f"--potato-presplit --potato-shard {part}/{parts} {arguments}")


def test_pytest_split_groups_merge_even_if_one_is_empty(project):
    project.suite(TEN.replace("range(10)", "range(2)"))
    for part in (1, 2, 3):
        presplit(project, part, 3, f"-p pytest-split --splits 3 --group {part}").expect(0)
    project.command("merge").expect(0, "2 of 2")


def test_groups_that_overlap_or_leave_tests_out_are_named(project):
    project.suite(TEN)
    for part in (1, 2):
        presplit(
            project, part, 2, f"-p pytest-split -p randomly --randomly-seed {part} --splits 2 --group {part}"
        ).expect(0)
    calls = project.calls()
    doubled, missing = (next(f"test_case[{n}]" for n in range(10) if calls.count(str(n)) == times) for times in (2, 0))
    done = project.command("merge").expect(3)
    assert doubled in done.out.split("ran in more than one part")[1].split("ran in no part")[0]
    assert missing in done.out.split("ran in no part")[1]


def test_a_group_that_no_job_ran_is_named(project):
    project.suite(TEN)
    for part in (1, 2):
        presplit(project, part, 2, f"-p pytest-split --splits 3 --group {part}").expect(0)
    project.command("merge").expect(3, "ran in no part", "test_case[9]")


def test_jobs_that_were_handed_different_files(project):
    project.suite(TEN, "test_a.py").suite(TEN, "test_b.py")
    presplit(project, 1, 2, "test_a.py").expect(0)
    presplit(project, 2, 2, "test_b.py").expect(0)
    project.command("merge").expect(0, "20 of 20")
    presplit(project, 2, 2, "test_a.py test_b.py").expect(0)
    project.command("merge").expect(3, "10 tests ran in more than one part")
