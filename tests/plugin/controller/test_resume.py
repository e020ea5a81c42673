import pytest
from harness import TEN

RECORD = "--potato-experiment=d"
RESUME = f"{RECORD} --potato-resume"
DIES_ONCE = TEN + "    if n == 5 and first_time(): die()\n"


@pytest.mark.parametrize("how", ["", "-n 2"])
def test_resume_keeps_passes_and_failures_and_runs_the_rest(project, how):
    project.suite(DIES_ONCE + "    assert n != 1\n    if n == 2 and first_time('limit'): raise TimeoutError")
    project.pytest(RECORD).expect(-9)
    project.pytest("-k case[0]").expect(0)
    project.pytest(f"{RESUME} {how}").expect(
        1, "kept 4 finished tests", "10 eval cases ran, and 1 failed an assertion; 2 retries"
    )
    assert sorted(project.calls()) == sorted("0123456789" + "025")
    assert project.record()["aggregate_scores"] == {"correct": 0.6}


def test_a_kept_failure_of_an_ordinary_test_keeps_the_run_red(project):
    project.suite("def test_plain(): assert False" + DIES_ONCE).pytest(RECORD).expect(-9)
    project.pytest(RESUME).expect(1, "5 passed", "1 test failed: test_suite.py::test_plain")


@pytest.mark.slow
@pytest.mark.parametrize("part", ["", "--potato-shard=1/2"])
def test_a_complete_green_run_is_never_resumed(project, part):
    project.suite(TEN).pytest(f"{RESUME} {part}").expect(0, "found nothing to resume")
    ran = len(project.calls())
    project.pytest(f"{RESUME} {part} -n 2").expect(0, "complete and missed no threshold, so this one starts afresh")
    assert len(project.calls()) == 2 * ran


def test_a_complete_red_run_stays_red_and_runs_nothing(project):
    options = f"{RESUME} --potato-threshold=correct=0.9"
    project.suite(TEN).pytest(options).expect(1)
    project.pytest(options).expect(1, "kept 10", "recorded experiment: ci-0001")
    assert (len(project.calls()), len(project.records())) == (10, 1)


def test_a_part_whose_errors_were_left_to_merge_is_resumed(project):
    options = "--potato-shard=2/2 --potato-resume --potato-unscored=1%"
    project.suite(TEN + "    if n == 5 and first_time(): raise TimeoutError").pytest(options).expect(
        0, "1 raised an error"
    )
    project.pytest(options).expect(0, "kept 4", "\n5 eval cases ran")


def test_a_part_resumes_in_a_later_ci_attempt(project):
    ci = {"GITHUB_RUN_ID": 7, "GITHUB_RUN_ATTEMPT": 1}
    assert [part.code for part in project.suite(DIES_ONCE).parts(2, RECORD, **ci)] == [0, -9]
    killed = project.shards("*-2of2-*")
    project.command("merge").expect(3, "part 2/2: the job did not finish")
    project.pytest(f"{RESUME} --potato-shard 2/2", **ci | {"GITHUB_RUN_ATTEMPT": 2}).expect(0, "kept 2")
    project.command("merge --threshold correct=0.6").expect(0, "10 of 10")
    assert len(project.calls()) == 11
    for shard in killed:
        shard.unlink()
    project.command("merge").expect(3, "the job that it resumed are missing")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "arguments", "reason"),
    [
        (lambda project: project.commit(), "", "the run was of commit"),
        (lambda project: project.write("agent.py", "MODEL = 2"), "", "have changed: the file agent.py"),
        (lambda project: project.write("prompt.txt", "Be long."), "-n 2", "the file prompt.txt"),
        (lambda project: None, "-k 'not 9'", "the selection differs"),
        (lambda project: next(project.path.rglob("*-main.jsonl")).write_bytes(b""), "", "is empty, damaged"),
    ],
)
def test_resume_refuses_another_run_and_says_why(project, change, arguments, reason):
    project.suite(f"open('prompt.txt').close(){DIES_ONCE}").write("agent.py", "MODEL = 1")
    project.commit()
    project.write("prompt.txt", "Be brief.")
    project.pytest(RECORD).expect(-9)
    change(project)
    project.pytest(f"{RESUME} {arguments}").expect(4, "can't resume", reason)
    assert len(project.calls()) == 6


def test_files_that_the_run_left_behind_do_not_stop_a_resume(project):
    project.suite(DIES_ONCE + "    (HERE / f'trace{n}.json').write_text('{}')").commit()
    project.pytest(f"{RECORD} --potato-shard 1/1").expect(-9)
    project.pytest(f"{RESUME} --potato-shard 1/1").expect(0, "kept 5")


def test_outside_git_an_edited_test_file_stops_a_resume(project):
    project.suite(DIES_ONCE).pytest(RECORD).expect(-9)
    project.suite(TEN).pytest(RESUME).expect(4, "the file test_suite.py")
