"""Cases pair by id alone, and each case of the baseline must be accounted for."""

import shutil

import pytest

RECORD = "--potato-experiment=d"
GATE = "--potato-baseline=base.json --potato-no-regression=correct"


def function(name, size, mark=""):
    return f"""
{mark}

@pytest.mark.parametrize("n", range({size}))
def test_{name}(potato_eval, n):
    potato_eval.log_feedback("correct", "{name[0]}" not in os.environ.get("BROKEN", ""))
"""


def accept(project, options="", **env):
    project.pytest(f"{RECORD} {options}", **env).expect(0)
    project.command("accept latest --to=base.json").expect(0)


@pytest.mark.slow
@pytest.mark.parametrize("id_column", ["id", "number"])
def test_rows_that_start_alike_are_never_mispaired(project, id_column):
    def rows(more):
        lines = (f"{n},Answer the following question: {n}{more}\n" for n in range(200))
        project.write("rows.csv", f"{id_column},question{more}\n{''.join(lines)}")

    project.suite("""
    from potato_xdist import cases

    @cases("rows.csv")
    def test_case(potato_eval, case):
        n = int(case["question"].split()[-1])
        potato_eval.log_feedback("correct", n % 4 > 0 and n >= int(os.environ.get("FROM", 0)))

    def test_other(potato_eval):
        potato_eval.log_feedback("correct", 1)
    """)
    rows("")
    accept(project)
    rows(",topic")
    if id_column == "id":
        project.pytest(GATE, FROM=16).expect(1, "12 regressed, 0 improved")
        project.pytest(GATE).expect(0, "the inputs of 200 paired cases have changed")
    else:
        done = project.pytest(GATE, FROM=16).expect(1, "200 cases that base.json scored, now gone")
        assert "went from" not in done.out


POSITIONS = {
    "parameters": """
@pytest.mark.parametrize("model", "ab")
@pytest.mark.parametrize("row", [{"n": n} for n in ROWS])
def test_case(potato_eval, model, row):
    potato_eval.log_feedback("correct", row["n"] % 3 > 0)
""",
    "inputs": """
@pytest.mark.parametrize("place", range(len(ROWS)))
def test_case(potato_eval, place):
    potato_eval.log_inputs(f"question {ROWS[place]}")
    potato_eval.log_feedback("correct", ROWS[place] % 3 > 0)
""",
    "an id column": """
from potato_xdist import cases

@cases([{"id": f"row{place}", "n": n} for place, n in enumerate(ROWS)])
def test_case(potato_eval, case):
    potato_eval.log_feedback("correct", case["n"] % 3 > 0)
""",
}


@pytest.mark.slow
@pytest.mark.parametrize("source", POSITIONS.values(), ids=POSITIONS)
def test_ids_that_are_positions_fail_once_a_row_is_inserted(project, source):
    project.suite(f"ROWS = eval(os.environ['ROWS']){source}")
    accept(project, ROWS=[*range(30)])
    project.pytest(f"{GATE} {RECORD}", ROWS=[100, *range(30)]).expect(1, "The ids aren't stable", "ids=")
    project.command("compare ci-0001 latest --no-regression=correct").expect(1, "The ids aren't stable")
    project.pytest(GATE, ROWS=[*range(29), 100, 1]).expect(0, "have changed")  # one is edited, and one is added


@pytest.mark.slow
@pytest.mark.parametrize("baseline", ["base.json", "ci-0001", "latest"])
def test_cases_that_are_renamed_or_skipped_fail_the_comparison(project, baseline):
    accept(project.suite(function("good", 60) + function("bad", 40)))
    gate = f"{RECORD} --potato-baseline={baseline} --potato-threshold='delta(correct)>=0'"
    project.pytest(gate).expect(0)
    project.suite(function("good", 60) + function("better", 40))
    rename = "Was test_suite.py::test_bad renamed to test_suite.py::test_better?"
    project.pytest(gate, BROKEN="b").expect(1, "40 cases that", "now gone", rename)
    project.suite(function("good", 60) + function("bad", 40, "@pytest.mark.skipif(True, reason='no key')"))
    project.pytest(f"{gate} --potato-unscored=ignore").expect(1, "40 cases that", "now skipped by a mark", "-m")
    project.pytest(f"{gate} -m 'not skipif'").expect(0, "leaves out 40 cases")


def test_a_rename_in_the_baseline_file_keeps_the_comparison(project):
    accept(project.suite(function("good", 6) + function("bad", 6)))
    project.write("base.json", (project.path / "base.json").read_text().replace("test_bad", "test_better"))
    project.suite(function("good", 6) + function("better", 6)).pytest(GATE).expect(0)
    project.pytest(GATE, BROKEN="b").expect(1, "6 regressed")


@pytest.fixture
def two_files(project):
    own_ids = """
@pytest.mark.parametrize("n", [pytest.param(n, marks=pytest.mark.potato_eval(id=f"own{n}")) for n in range(6)])
def test_own(potato_eval, n):
    potato_eval.log_feedback("correct", 1)

def test_loop(potato_eval):
    for n in range(6):
        potato_eval.subcase(n).log_feedback("correct", 1)
"""
    project.suite(function("a", 6) + own_ids, "evals/test_a.py").suite(function("b", 6), "evals/more/test_b.py")
    accept(project, "--potato-repeat=2")
    return project


@pytest.mark.slow
def test_what_the_user_leaves_out_is_accounted_for(two_files):
    for selection in (
        "evals/test_a.py",
        "evals/more",
        "evals/test_a.py::test_own",
        "-k test_b",
        "-n 2 --deselect evals/test_a.py",
        "--ignore=evals/more",
        "--ignore-glob='*_a.py'",
    ):
        two_files.pytest(f"{GATE} {selection}").expect(0, "leaves out")
    from_below = "--potato-baseline=../base.json --potato-no-regression=correct more"
    two_files.pytest(from_below, cwd=two_files.path / "evals").expect(0, "leaves out 18 cases")
    two_files.parts(2, f"{GATE} evals/test_a.py -k 'not loop'")
    two_files.command("merge").expect(0, "leaves out 12 cases")


def test_what_is_gone_is_not_left_out(two_files):
    source = (two_files.path / "evals/test_a.py").read_text()
    two_files.write("evals/test_a.py", source.replace("for n in range(6)])", "for n in range(5)])"))
    for selection in ("evals/test_a.py::test_own", "-k test_b"):
        two_files.pytest(f"{GATE} {selection}").expect(1, "1 case that base.json scored, now gone: own5")
    two_files.write("evals/test_a.py", source)
    shutil.rmtree(two_files.path / "evals/more")
    two_files.pytest(f"{GATE} evals/test_a.py").expect(1, "6 cases that base.json scored, now gone")


def test_under_presplit_the_paths_of_the_parts_excuse_nothing(two_files):
    for second, code in (("evals/more", 0), ("evals/test_a.py::test_loop", 1)):
        first = "evals/test_a.py" if not code else "evals/test_a.py::test_a evals/test_a.py::test_own"
        for part, paths in enumerate((first, second), 1):
            two_files.pytest(f"{GATE} --potato-presplit --potato-shard={part}/2 {paths}").expect(0)
        two_files.command("merge").expect(code, "6 cases that base.json scored" * code)


def test_none_switches_off_the_comparisons_of_the_ini_file(project):
    accept(project.suite(function("old", 6)))
    gate = "potato_baseline = base.json\npotato_no_regression = correct\npotato_threshold = correct=1"
    project.suite(function("new", 6)).write("pytest.ini", f"[pytest]\n{gate}")
    project.pytest().expect(4, "shares no cases", "--potato-baseline=none")
    project.pytest("--potato-baseline=none").expect(0)
    project.pytest("--potato-baseline=none", BROKEN="n").expect(1, "THRESHOLD FAILED")
    project.pytest("--potato-baseline=none --potato-no-regression=correct").expect(4, "none is given")
    project.parts(1)
    project.command("merge --baseline=none").expect(0)
