"""Which functions need a key that none of their cases gave: all, but for `keys=` or a proof."""

GATE = "--potato-threshold correct=0.9 --potato-min-pass-rate 0"
SHARED = """
import functools, unittest
KEY = "correct"

def judge():
    if os.environ.get("DOWN"):
        raise TimeoutError
    return True

def score(handle):
    handle.log_feedback("correct", judge())

class Scorer:
    def score(self, handle):
        handle.log_feedback("correct", judge())

def swallow(function, *arguments):
    try:
        function(*arguments)
    except Exception:
        pass

def scored(test):
    @functools.wraps(test)
    def wrapper(**arguments):
        test(**arguments)
        swallow(score, arguments["potato_eval"])

    return wrapper

@pytest.fixture
def scorer(potato_eval):
    return lambda: score(potato_eval)

@pytest.fixture
def late(request):
    return lambda: score(request.getfixturevalue("potato_eval"))

@pytest.mark.parametrize("n", range(5))
def test_easy(potato_eval, n):
    potato_eval.log_feedback("correct", 1)
"""
# The decorator, the further arguments and the statement of each way to log.
SPELLINGS = {
    "literal": ("", "", 'potato_eval.log_feedback("correct", judge())'),
    "constant": ("", "", "potato_eval.log_feedback(KEY, judge())"),
    "keywords": ("", "", "potato_eval.log_feedback(**{'key': 'correct', 'score': judge()})"),
    "alias": ("", "", "handle = potato_eval; handle.log_feedback('correct', judge())"),
    "bound": ("", "", "log = potato_eval.log_feedback; log('correct', judge())"),
    "helper": ("", "", "score(potato_eval)"),
    "method": ("", "", "Scorer().score(potato_eval)"),
    "decorator": ("@scored", "", "pass"),
    "fixture": ("", ", scorer", "scorer()"),
    "request": ("", ", request", "score(request.getfixturevalue('potato_' + 'eval'))"),
    "late": ("", ", late", "late()"),
    "evaluate": ("", "", "potato_eval.evaluate(lambda: {'key': 'correct', 'score': judge()})"),
}


def function(name, spelling):
    decorator, arguments, statement = SPELLINGS[spelling]
    return f"""
@pytest.mark.parametrize("n", range(20))
{decorator}

def test_{name}(potato_eval, n{arguments}):
    potato_eval.log_feedback("tone", 1)
    try:
        {statement}
    except Exception:
        pass
"""


def lacking(project, key="correct"):
    """The functions that the newest record misses a score from."""
    rows = project.pytest(f"--potato-where='{key}=none in latest' --collect-only").expect(0).out.splitlines()
    return {row.split("::")[-1].partition("[")[0].removeprefix("test_") for row in rows if "::" in row}


def test_a_swallowed_error_is_red_in_every_spelling(project):
    project.suite(SHARED + "".join(function(each, each) for each in SPELLINGS))
    project.pytest(GATE).expect(0, "245 of 245")
    project.pytest(f"{GATE} --potato-experiment=d", DOWN=1).expect(1, "5 of 245", "240 cases have no score")
    assert lacking(project) == set(SPELLINGS)


def test_a_function_that_is_proved_to_give_other_keys_needs_no_marker(project):
    project.suite(f"""{SHARED}
def test_asserts(potato_eval):
    assert False

@pytest.mark.potato_eval
def test_marked(tmp_path):
    raise TimeoutError

def test_skips(potato_eval):
    pytest.skip()
    potato_eval.log_feedback("tone", 1)

@pytest.mark.parametrize("n", range(2))
def test_tone(potato_eval, n):
    potato_eval.log_outputs(potato_eval.test_id)
    potato_eval.log_feedback(key="tone", score=1 / n)
    potato_eval.evaluate(lambda: 1, "style")

def test_rows(potato_eval):
    for n in range(3):
        row = potato_eval.subcase(n)
        row.subcase("turn").log_prediction("intent", "a", "a")

class TestKind:
    def test_method(self, potato_eval):
        potato_eval.log_feedback("tone", 1)
""")
    project.pytest(GATE).expect(0, "5 of 5")


def test_without_a_proof_the_run_prints_the_marker_that_makes_it_green(project):
    others = """
def tone(handle):
    handle.log_feedback("tone", 1)

MARK

def test_tone(potato_eval):
    tone(potato_eval)

MARK

def test_row(potato_eval):
    potato_eval.log_feedback("tone", 1)
    print(potato_eval.subcase(1))
"""
    done = project.suite(SHARED + others.replace("MARK", "")).pytest(GATE).expect(1)
    [line] = [line for line in done.out.splitlines() if "keys=" in line]
    assert "test_suite.py::test_row, test_suite.py::test_tone" in line
    assert line.endswith('add: @pytest.mark.potato_eval(keys=["tone"])')
    project.suite(SHARED + others.replace("MARK", line.partition("add: ")[2])).parts(2, GATE)
    project.command("merge").expect(0, "5 of 5")


def test_a_unittest_method_is_never_proved_and_keys_has_no_say_over_usage(project):
    project.suite("""
    import unittest

    def test_easy(potato_eval):
        potato_eval.log_feedback("correct", 1)
        potato_eval.log_usage("m", 1, 1, cost=1)

    @pytest.mark.potato_eval(keys=eval(os.environ["KEYS"]))
    class TestOld(unittest.TestCase):
        def test_it(self):
            pass
    """)
    project.pytest(GATE, KEYS=None).expect(1, "keys=[])")
    project.pytest(GATE, KEYS=[]).expect(0)
    project.pytest("--potato-threshold 'usage.cost<=2'", KEYS=[]).expect(1, "an unknown usage.cost")
    project.pytest(GATE, KEYS=5).expect(4, "list the keys")


def test_keys_is_refused_on_one_case(project):
    project.suite("""
    @pytest.mark.parametrize("n", [1, pytest.param(2, marks=pytest.mark.potato_eval(keys=[]))])
    def test_case(potato_eval, n):
        pass
    """)
    project.pytest().expect(4, "keys= is about a whole function")


def test_a_gate_that_meets_no_eval_case_says_one_thing(project):
    checks = "".join(f"\n  key{n}=1" for n in range(5))
    project.suite("""
    def test_unit():
        pass
    """).write("pytest.ini", f"[pytest]\npotato_threshold ={checks}")
    done = project.pytest().expect(1, "keep it beside the evals, in evals/pytest.ini")
    assert done.out.count("FAILED:") == 1
    project.pytest("--potato-no-gate").expect(0)
