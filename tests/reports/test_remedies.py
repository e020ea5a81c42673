"""Provokes each kind of red, does what was printed, and checks that the gate is then green and still catches a drop."""

import functools
import inspect
import json
import re
import shlex
import shutil
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from string import Formatter

import pytest
from calls.suites import ASK
from harness import Project
from model_server import ModelServer

from potato_xdist.config import commands
from potato_xdist.reports.wording import _TEMPLATES
from potato_xdist.scoring.problems import Kind

RULE = "potato_baseline = base.json\npotato_no_regression = correct"
BOUND = "potato_threshold = correct=0.9"
LOG = "potato_eval.log_feedback('correct', good)"


def suite(*body, size=8, decorator=""):
    """Every case is good, until DROP plants a drop."""
    head = f"{decorator}\n@pytest.mark.parametrize('n', range({size}))\ndef test_case(potato_eval, n):\n"
    return head + textwrap.indent("\n".join(["good = 'DROP' not in os.environ", *(body or [LOG]), ""]), "    ")


def command_after(done, lead):
    """The command that ends the one line with this lead."""
    [line] = [line for line in done.out.splitlines() if lead in line]
    return re.search(r"(?:: |`)((?:pytest|potato-xdist|gh) [^`]*)", line[line.index(lead) :])[1]


def run(project, arguments="", **env):
    return project.pytest(arguments, plugins="-p potato_xdist", **env)


# What a reader does. Each returns the arguments of the runs that follow, if it changes them.


def paste(lead):
    def follow(project, done):
        project.shell(command_after(done, lead)).expect(0)

    return follow


def add(pattern):
    return lambda _, done: re.search(pattern, done.out)[0]


def edit(source=None, ini=None, then=None):
    def follow(project, done):
        if source:
            project.suite(source)
        if ini:
            project.write("pytest.ini", f"[pytest]\n{ini}\n")
        if then:
            run(project, then).expect(0)

    return follow


def resume(code):
    def follow(project, done):
        run(project, "--potato-resume").expect(code, "kept")

    return follow


def in_turn(*steps):
    def follow(project, done):
        for step in steps:
            step(project, done)
            done = run(project) if step is not steps[-1] else done

    return follow


def replace_the_bound(project, done):
    [option] = shlex.split(re.search(r"For a maximum, replace it with (.*?)\. If", done.out)[1])
    edit(ini=f"potato_threshold = {option.partition('=')[2]}")(project, done)


def give_a_range_and_trials(project, done):
    project.suite(suite(STARS.format(", range=(1, 5)"), size=2))
    return add(r"--potato-repeat=\d+")(project, done)


def give_the_key(project, done):
    assert "skip reason: needs a key" in done.out
    assert "accept" not in done.out
    project.env["HAS_KEY"] = 1


@dataclass
class Red:
    kinds: list[Kind]  # the remedies that it prints
    ini: str
    source: str
    follow: Callable
    before: str | None = None  # the suite that the baseline is of
    baseline_edit: dict = field(default_factory=dict)
    calls_a_model: bool = False


HALF = "potato_eval.log_feedback('correct', good / 2)"
TIMES_OUT = "if n == 0 and first_time(): raise TimeoutError"
SKIPS = "@pytest.mark.skipif('HAS_KEY' not in os.environ, reason='needs a key')\n"
OTHER = """
def test_other(potato_eval):
    potato_eval.log_feedback("correct", 1)
"""
TONE = """
@pytest.mark.potato_eval(keys=["tone"])
def test_other(potato_eval):
    potato_eval.log_feedback("tone", 1)
"""
ROWS = """
def test_rows(potato_eval):
    for n in range({}):
        potato_eval.subcase(n).log_feedback("correct", 1)
"""
PREDICT = "potato_eval.log_prediction('correct', n % 2 if good else 1 - n % 2, n % 2)"
LOW = "potato_eval.log_feedback('errors', not good, lower_is_better=True)"
STARS = "potato_eval.log_feedback('correct', 2 + 3 * good{})"
USE = "potato_eval.log_usage('agent', 10 if good else 1000, 0, cost=0)"
JUDGE = "with potato_eval.judging(): potato_eval.log_usage('judge', 10, 0, cost=0)"
TOKENS = "potato_threshold = usage.tokens<=100"
PASSED = "potato_evals = all\npotato_baseline = base.json\npotato_no_regression = passed"
MODELS = "@pytest.mark.parametrize('model', ['a', 'b'])\n"
BY_MODEL = suite(decorator=MODELS).replace("potato_eval, n", "potato_eval, model, n")
SHARED = ASK + "@pytest.fixture(scope='{}', autouse=True)\ndef plan(): ask('make a plan')\n" + suite(size=4)
STORED = ASK + suite("ask(f'question {n}')", "if n == 0 and not first_time() and first_time('again'): {}[0]", LOG)

REDS = {
    "a case has no score": Red(
        [Kind.SCORE_THEM],
        BOUND,
        suite("if n == 0: return", LOG),
        edit(suite("if n == 0: return potato_eval.not_applicable('correct')", LOG)),
    ),
    "a zero would help": Red(
        [Kind.SCORE_THEM_ZERO_HELPS],
        "potato_unscored = zero\npotato_threshold = errors<=0.1",
        suite("if n == 0: return", LOW),
        edit(suite(LOW)),
    ),
    "a zero has no class": Red(
        [Kind.SCORE_THEM_ZERO_HAS_NO_CLASS],
        "potato_unscored = zero\npotato_threshold = f1(correct)>=0.9",
        suite("if n == 0: return", PREDICT),
        edit(suite(PREDICT)),
    ),
    "an assertion before the score": Red(
        [Kind.NOT_COVERED], f"{BOUND}\npotato_unscored = 20%", suite("assert n", LOG), edit(suite())
    ),
    "an outage": Red([Kind.AFTER_AN_OUTAGE], BOUND, suite(TIMES_OUT, LOG), resume(0)),
    "a drop and an outage": Red(
        [Kind.RERUN_FIRST],
        RULE,
        suite(HALF, TIMES_OUT),
        in_turn(resume(1), paste("If the drop is intended")),
        before=suite(),
    ),
    "a drop and a mistake": Red(
        [Kind.MEND_FIRST],
        RULE,
        suite(HALF) + "def test_new(potato_eval):\n    potato_eval.log_feedback('correct', 1)\n    None + 1",
        in_turn(edit(suite(HALF)), paste("If the drop is intended")),
        before=suite(),
    ),
    "some cases need a key": Red([Kind.MAKE_THEM_RUN], RULE, suite() + SKIPS + OTHER, give_the_key, suite() + OTHER),
    "all cases need a key": Red([Kind.RUN_OR_DESELECT], RULE, suite(decorator=SKIPS), give_the_key, suite()),
    "too few trials": Red([Kind.ADD_TRIALS], RULE, suite(size=2), add(r"--potato-repeat=\d+"), suite(size=2)),
    "too few trials and no range": Red(
        [Kind.TRIALS_NEED_A_RANGE],
        f"{RULE}:higher",
        suite(STARS.format(""), size=2),
        give_a_range_and_trials,
        before=suite(STARS.format(""), size=2),
    ),
    "too few cases and no range": Red(
        [Kind.ADD_A_RANGE],
        f"{RULE}:higher\npotato_repeat = 3",
        suite(STARS.format(""), size=4),
        edit(suite(STARS.format(", range=(1, 5)"), size=4)),
        before=suite(STARS.format(""), size=4),
    ),
    "too few cases for a metric": Red(
        [Kind.ADD_CASES_FOR_A_METRIC],
        "potato_baseline = base.json\npotato_no_regression = f1(correct)",
        suite(PREDICT, size=4),
        edit(suite(PREDICT, size=12), then="--potato-accept-new"),
        before=suite(PREDICT, size=4),
    ),
    "trials share an answer": Red(
        [Kind.ADD_CASES_FOR_SHARED_ANSWERS],
        f"{RULE}\npotato_calls = watch\npotato_repeat = 2",
        SHARED.replace("{}", "session"),
        edit(SHARED.replace("{}", "function"), then="--potato-accept"),
        before=SHARED.replace("{}", "session"),
        calls_a_model=True,
    ),
    "a stored answer causes an error": Red(
        [Kind.REFRESH],
        f"{RULE}\npotato_calls = reuse",
        STORED,
        add("--potato-calls=refresh"),
        calls_a_model=True,
    ),
    "an adopted test has no such key": Red(
        [Kind.SELECT_FEWER],
        f"{BOUND}\npotato_evals = all",
        suite() + "def test_plain(potato_eval): print(potato_eval)",
        lambda *_: "-k 'not plain'",
    ),
    "a test gives several scores": Red(
        [Kind.GIVE_ONE_SCORE],
        f"{BOUND}\npotato_evals = all",
        "def test_loop(record_property):\n    for n in range(2): record_property('correct', n)",
        edit(suite()),
    ),
    "a test logs passed": Red(
        [Kind.RENAME_PASSED],
        "potato_evals = all\npotato_threshold = passed=0.9",
        suite("potato_eval.log_feedback('passed', 1)", "assert good"),
        edit(suite("potato_eval.log_feedback('done', 1)", "assert good")),
    ),
    "a minimum of a low key": Red([Kind.GIVE_A_SIDE], "potato_threshold = errors=0.1", suite(LOW), replace_the_bound),
    "a test has no variant": Red(
        [Kind.NAME_EACH_VARIANT],
        f"{RULE}\npotato_by = model",
        BY_MODEL + OTHER,
        edit(ini=f"{RULE}[model=a]\n  correct[model=b]\npotato_by = model"),
        before=BY_MODEL + OTHER,
    ),
    "reported calls have no time": Red(
        [Kind.LOG_OWN_TIME],
        "potato_threshold = usage.seconds<=1",
        suite(USE),
        edit(suite(USE, "potato_eval.log_feedback('seconds', 0 if good else 2)"), "potato_threshold = seconds<=1"),
    ),
    "a case reports no usage": Red([Kind.LOG_USAGE], TOKENS, suite(f"if n: {USE}"), edit(suite(USE))),
    "only the judge called": Red([Kind.SHOW_THE_AGENTS_CALLS], TOKENS, suite(JUDGE), edit(suite(USE, JUDGE))),
    "an intended drop": Red([Kind.ACCEPT_THE_DROP], RULE, suite(HALF), paste("If the drop is intended"), suite()),
    "an intended change": Red(
        [Kind.ACCEPT_THE_CHANGE],
        "potato_baseline = base.json\npotato_threshold = delta(correct)>=-0.1",
        suite(HALF),
        paste("If the change is intended"),
        before=suite(),
    ),
    "an older baseline": Red(
        [Kind.ACCEPT_AGAIN],
        "potato_baseline = base.json\npotato_no_regression = usage.tokens",
        suite(USE, JUDGE),
        paste("To compare from now on"),
        before=suite(USE),
        baseline_edit={"potato_xdist_baseline": 2},
    ),
    "a removed key": Red([Kind.ACCEPT_THE_REMOVED_KEY], RULE, suite() + TONE, paste("on purpose"), suite() + OTHER),
    "a new key": Red(
        [Kind.ACCEPT_THE_SUITE], RULE, suite(), paste("If the suite has"), suite(LOG.replace("correct", "tone"))
    ),
    "many new cases": Red([Kind.ACCEPT_NEW_CASES], RULE, suite(size=17), paste("If the suite has"), suite()),
    "a renamed test": Red([], RULE, suite().replace("test_case", "test_new"), paste("If the suite has"), suite()),
    "no baseline yet": Red([], RULE, suite(), paste("To make it")),
    "gone cases": Red([Kind.ACCEPT_GONE_CASES], RULE, suite(size=7), paste("gone for good"), suite()),
    "gone subcases": Red(
        [Kind.ACCEPT_GONE_SUBCASES], RULE, suite() + ROWS.format(1), paste("If you removed"), suite() + ROWS.format(2)
    ),
    "a new case that fails": Red(
        [Kind.NEW_FAILURES, Kind.ACCEPT_NEW_FAILURES],
        PASSED,
        suite("assert good and n < 8", size=9),
        paste("If they may fail for now"),
        before=suite("assert good"),
    ),
    "a reworded case beside its old question": Red(
        [Kind.INPUTS_UNDER_A_NEW_ID, Kind.ACCEPT_THE_NEW_ID],
        RULE,
        suite("potato_eval.log_inputs({'q': {0: 'reworded', 8: 0}.get(n, n)})", LOG, size=9),
        paste("If you reworded"),
        before=suite("potato_eval.log_inputs({'q': n})", LOG),
    ),
}


@pytest.fixture(scope="module")
def baseline_of(tmp_path_factory):
    """Returns a baseline file of two trials. Each suite's is made once."""

    @functools.cache
    def make(source, options, **env):
        project = Project(tmp_path_factory.mktemp("baseline")).suite(source)
        run(project, f"--potato-baseline=base.json --potato-accept --potato-repeat=2 {options}", **env).expect(0)
        return (project.path / "base.json").read_text()

    return make


def printed(kind, done):
    return all(words.strip() in done.out for words, *_ in Formatter().parse(_TEMPLATES[kind]))


def set_up(red, project, baseline_of, request):
    if red.calls_a_model:
        pytest.importorskip("genai_prices")
        server = ModelServer().__enter__()
        request.addfinalizer(lambda: server.__exit__(None, None, None))
        project.libraries = ("httpx2", "httpcore2", "requests", "genai_prices.data")
        project.env = server.env | {"POTATO_EVAL_MODEL_HOST": server.env["URL"]}
    project.suite(red.source).write("pytest.ini", f"[pytest]\n{red.ini}\n")
    if red.before:
        options = " ".join(f"--potato-{name}={value}" for name, value in re.findall(r"_(evals|by) = (\w+)", red.ini))
        text = baseline_of(red.before, options + " --potato-calls=watch" * red.calls_a_model, **project.env)
        project.write("base.json", json.dumps(json.loads(text) | red.baseline_edit) if red.baseline_edit else text)
    elif red.calls_a_model:  # to fill the cache too
        run(project, "--potato-accept --potato-repeat=1").expect(0)


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * red.calls_a_model) for name, red in REDS.items()]
)
def test_a_remedy_makes_the_run_green_and_leaves_the_gate_on(name, project, baseline_of, request):
    red = REDS[name]
    set_up(red, project, baseline_of, request)
    done = run(project)
    assert done.code in (1, 4), done.out
    assert all(printed(kind, done) for kind in red.kinds), done.out
    arguments = red.follow(project, done) or ""
    run(project, arguments).expect(0, "verdict: PASSED")
    dropped = run(project, arguments, DROP=1).expect(1)
    assert re.search(r"REGRESSION FAILED: \S+ went from|THRESHOLD FAILED: .* = [-\d.,]+ [<>]", dropped.out), dropped.out


PASTED = set()


def pastes(*builders):
    """Marks the test that pastes these commands."""
    PASTED.update(builders)
    return lambda test: test


def test_every_remedy_and_every_command_has_a_test():
    kinds = list(Kind)
    remedies = set(kinds[kinds.index(Kind.SCORE_THEM) :])
    assert not remedies - {kind for red in REDS.values() for kind in red.kinds}
    functions = (each for name, each in vars(commands).items() if inspect.isfunction(each) and name[0] != "_")
    builders = {each for each in functions if "Command" in str(inspect.signature(each).return_annotation)}
    assert builders == PASTED


# Only the advice that fits


@pytest.mark.parametrize(
    ("body", "key", "is_an_outage"),
    [
        ("raise ConnectionError", "correct", True),
        ("if n == 0: None + 1", "correct", True),  # as a garbled answer can make it
        ("None + 1", "correct", False),
        ("pass", "corect", False),
    ],
)
def test_only_errors_that_may_pass_get_advice_about_outages(project, body, key, is_an_outage):
    done = run(project.suite(suite(body, LOG)), f"--potato-threshold={key}=0.5").expect(1)
    assert bool(re.search("outage|flaky|--potato-resume", done.out)) == is_an_outage
    assert "not_applicable" not in done.out


def test_a_suite_that_workers_cannot_share_is_not_told_to_resume(project):
    project.suite(suite().replace("range(8)", "[os.getpid(), 0]"))
    done = project.pytest("-n 2 --potato-threshold=correct=0.5")
    assert done.code
    assert "--potato-resume" not in done.out


def test_a_drop_under_a_threshold_cannot_just_be_accepted(project, baseline_of):
    project.suite(suite(HALF)).write("base.json", baseline_of(suite(), ""))
    project.write("pytest.ini", f"[pytest]\n{RULE}\n{BOUND}\n")
    run(project).expect(1, "If the drop is intended, first meet or lower the threshold.")


def test_a_skips_reason_is_in_the_terminal_and_not_in_the_job_summary(project, baseline_of):
    project.suite(suite() + SKIPS + OTHER).write("base.json", baseline_of(suite() + OTHER, ""))
    project.write("pytest.ini", f"[pytest]\n{RULE}\n")
    run(project, GITHUB_STEP_SUMMARY="summary.md").expect(1, "skip reason: needs a key")
    assert "needs a key" not in (project.path / "summary.md").read_text()


def test_resuming_a_finished_red_run_speaks_of_no_merge(project):
    gate = "--potato-experiment=d --potato-threshold=correct=0.9"
    run(project.suite(suite(HALF)), gate).expect(1)
    assert "merge" not in run(project, f"{gate} --potato-resume").expect(1, "were recorded before").out


# On the machine that printed it

OPTIONS = """
def pytest_addoption(parser):
    parser.addoption("--llm", action="store_true")
    for name in ("--model", "--api-key", "--db"):
        parser.addoption(name)
"""
NEEDS_OPTIONS = suite(
    "if not request.config.getoption('llm'): pytest.skip('needs --llm')",
    "note(f\"{n} {request.config.getoption('model')}\")",
    "potato_eval.log_feedback('correct', good * (0.5 if n < 6 and (HERE / 'cheaper').exists() else 1))",
).replace("potato_eval, n", "potato_eval, request, n")


@pytest.fixture
def evals(project):
    """A suite that needs its project's own options. Its first six cases are worse once there is a file `cheaper`."""
    project.write("conftest.py", OPTIONS)
    return project.suite(NEEDS_OPTIONS, "evals/test_suite.py")


def calls_of(project, command):
    log = project.path / "evals/calls.log"
    log.unlink(missing_ok=True)
    project.shell(command).expect(0)
    return sorted(log.read_text().splitlines())


def trials_in(project, name="base.json"):
    return {len(case["scores"]["correct"]) for case in json.loads((project.path / name).read_text())["cases"]}


@pastes(commands.rerun_where)
def test_the_terminal_repeats_the_users_arguments_less_secrets(evals):
    evals.write("evals/cheaper", "")
    arguments = "-xv --llm evals --model evals --api-key sk-live-1234567890 --db=hunter2 -k 'not 0'"
    reports = "--potato-experiment=d --potato-report=r.html --potato-report=r.json --potato-report=r.xml"
    done = run(evals, f"{arguments} {reports} --potato-threshold=correct=0.9", GITHUB_STEP_SUMMARY="summary.md")
    assert "sk-live" not in done.expect(1, "--db=hunter2").out
    assert calls_of(evals, command_after(done, "rerun (add your --api-key)")) == [f"{n} evals" for n in range(1, 6)]

    assert "(add your `--model`, `--api-key`, `--db`)" in (evals.path / "summary.md").read_text()
    written = [path for path in evals.path.rglob("*") if path.is_file()]
    assert not [path for path in written if re.search(b"hunter2|sk-live", path.read_bytes())]


@pastes(commands.write_baseline)
@pytest.mark.parametrize("fewer", ["", "--potato-repeat=1"])
def test_accepting_a_run_of_one_trial_keeps_the_trials_of_the_file(project, baseline_of, fewer):
    project.suite(suite(HALF)).write("base.json", baseline_of(suite(), ""))
    done = run(project, f"--potato-baseline=base.json --potato-no-regression=correct --potato-experiment=d {fewer}")
    project.shell(command_after(done.expect(1), "If the drop is intended")).expect(0)
    assert trials_in(project) == {2}


LATEST = "--potato-experiment=d --potato-store=kept --potato-baseline=latest --potato-no-regression=correct"


@pastes(commands.record_run)
def test_accepting_a_run_of_one_trial_keeps_the_trials_of_latest(project):
    run(project.suite(suite()), "--potato-experiment=d --potato-store=kept --potato-repeat=2").expect(0)
    done = run(project.suite(suite(HALF)), LATEST).expect(1)
    project.shell(command_after(done, "If the drop is intended")).expect(0, "16 passed")
    project.shell(command_after(done, "Then accept it")).expect(0)
    run(project, LATEST).expect(0)
    run(project, LATEST, DROP=1).expect(1, "8 regressed")


@pastes(commands.accept_run, commands.show_page)
def test_a_record_from_elsewhere_is_called_by_its_path(project):
    run(project.suite(suite()), "--potato-experiment=d --potato-store=kept").expect(0)
    done = run(project.suite(suite(HALF)), LATEST).expect(1, "accept ci-0002")
    project.shell(command_after(done, "see it all")).expect(0, "report: ")
    (project.path / "kept/experiments/ci-0002.json").rename(project.path / "theirs.json")
    shown = project.command("show theirs.json --store=kept").expect(0, "accept theirs.json")
    project.shell(command_after(shown, "If the drop is intended")).expect(0)
    run(project, LATEST).expect(0)
    run(project, LATEST, DROP=1).expect(1, "8 regressed")


@pastes(commands.record_shards)
def test_an_incomplete_run_is_recorded_in_its_own_store(project):
    done = run(project.suite(suite("assert n", LOG)), "-x --potato-experiment=d --potato-store=kept").expect(1)
    project.shell(command_after(done, "To record it anyway")).expect(3, "kept/experiments/ci-0001.json")


# In another clone than CI's

CI = {
    "GITHUB_RUN_ID": "7",
    "GITHUB_REPOSITORY": "team/agent",
    "GITHUB_STEP_SUMMARY": "comment.md",
    "POTATO_EVAL_EXPERIMENT": "evals",
    "POTATO_EVAL_STORE": "ci_store",
    "POTATO_EVAL_NO_REGRESSION": "correct",
    "POTATO_EVAL_REPEAT": "1",
    "PYTEST_ADDOPTS": "--llm",
}
GATE = "evals --llm --potato-baseline=base.json --potato-no-regression=correct"


def clone_of(project):
    """Its own store has a green ci-0001, which must not be taken for CI's."""
    clone = Project(project.path.with_name("clone"))
    shutil.copytree(project.path, clone.path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*_store", ".*", "__*"))
    run(clone, "evals --llm --potato-experiment=evals -k 7").expect(0, "ci-0001")
    return clone


def comment_of(project):
    done = project.shell("cat comment.md")
    assert not re.search("ci-0001|latest|ci_store", command_after(done, "Rerun the worst")), done.out
    return done


@pastes(commands.rerun_tests)
@pytest.mark.parametrize("parts", [1, 2])
def test_what_ci_prints_works_in_another_clone(evals, parts):
    run(evals, f"{GATE} --potato-accept --potato-repeat=2").expect(0)
    evals.write("evals/cheaper", "")
    clone, ci = clone_of(evals), CI | {"POTATO_EVAL_BASELINE": evals.path / "base.json"}
    if parts == 1:
        log = run(evals, "evals", **ci).expect(1)
    else:
        evals.parts(parts, "evals", **CI)
        log = evals.command("merge", **ci).expect(1)
    comment = comment_of(evals)
    assert not re.search("ci-0001|latest", log.out + comment.out)
    assert command_after(comment, "If the drop") == command_after(log, "If the drop")

    assert calls_of(clone, command_after(comment, "Rerun the worst")) == [f"{n} None" for n in range(5)]
    clone.shell(command_after(comment, "If the drop is intended")).expect(0)
    assert trials_in(clone) == {2}
    run(clone, GATE).expect(0)
    run(clone, GATE, DROP=1).expect(1, "8 regressed")


def test_after_an_outage_in_ci_the_job_is_to_be_retried(project):
    run(project.suite(suite(TIMES_OUT, LOG)), "--potato-threshold=correct=0.9", CI="true").expect(1, "retry the job")


def test_a_baseline_in_cis_own_store_is_to_become_a_file(evals):
    run(evals, "evals", **CI | {"POTATO_EVAL_NO_REGRESSION": "", "GITHUB_STEP_SUMMARY": ""}).expect(0)
    evals.write("evals/cheaper", "")
    run(evals, "evals --potato-baseline=latest", **CI).expect(1)
    clone = clone_of(evals)
    clone.shell(command_after(comment_of(evals), "If the drop is intended")).expect(0)
    run(clone, GATE.replace("base.json", "baseline.json"), DROP=1).expect(1, "8 regressed")


@pastes(commands.download_artifact)
@pytest.mark.parametrize(
    ("variables", "repository"),
    [
        ({"POTATO_EVAL_ARTIFACT": "evals 1"}, "team/agent"),
        ({"POTATO_EVAL_ARTIFACT": "evals 1", "GITHUB_SERVER_URL": "https://git.example"}, "git.example/team/agent"),
        ({}, None),
    ],
)
def test_the_comment_says_how_to_get_an_artifact_only_if_there_is_one(evals, variables, repository):
    run(evals, "evals", **CI | {"POTATO_EVAL_NO_REGRESSION": ""} | variables).expect(0)
    comment = evals.shell("cat comment.md")
    assert ("gh run download" in comment.out) == bool(repository)
    if repository:
        pasted = evals.shell('gh() { printf "%s|" "$@"; }\n' + command_after(comment, "Get the page and the record"))
        assert pasted.out == f"run|download|7|--repo={repository}|--name=evals 1|--dir=evals 1-7|"
