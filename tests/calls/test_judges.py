"""`usage.*` is the agent's. The judge's calls are on the bill, and reports show them apart."""

import json
from importlib.util import find_spec

import pytest
from suites import ASK, COST, usage

WATCH = "--potato-calls watch"
# The agent makes $AGENT calls, and the judge makes 11.
JUDGED = f"""{ASK}
def judge(outputs):
    return all(ask(f"grade {{n}}", model="gpt-4o") for n in range(11))

@pytest.mark.parametrize("n", range(int(os.environ.get("CASES", 2))))
def test_case(potato_eval, n):
    potato_eval.log_outputs([ask("question") for _ in range(int(os.environ.get("AGENT", 1)))])
    if os.environ.get("UNMARKED"):
        potato_eval.log_feedback("judge", judge(None))
    else:
        potato_eval.evaluate(judge)
"""
DELTA = f"{WATCH} --potato-baseline base.json --potato-threshold 'delta(usage.cost)<=10%'"


def sides(project):
    """For each case, its `usage.calls` and how many calls its judge made."""
    return {
        name: (result["scores"].get("usage.calls"), sum(call.get("is_judge", 0) for call in result["calls"]))
        for name, result in project.results().items()
    }


@pytest.fixture
def accepted(project, server):
    project.suite(JUDGED).pytest(WATCH).expect(0)
    project.command("accept latest --to base.json").expect(0)
    return project


@pytest.fixture
def older(accepted):
    """The project, with a baseline file of format 2."""
    path = accepted.path / "base.json"
    path.write_text(path.read_text().replace('"potato_xdist_baseline": 3', '"potato_xdist_baseline": 2'))
    return accepted


def test_a_dearer_agent_does_not_hide_behind_its_judge(accepted):
    accepted.pytest(DELTA).expect(0)
    accepted.pytest(DELTA, AGENT=4).expect(1, "delta(usage.cost)")
    assert usage(accepted)["test_case[0]"]["usage.cost"] == pytest.approx(4 * COST)


def test_the_judges_time_is_not_the_agents(project, server):
    server.delay = 0.02
    project.suite(JUDGED).pytest(WATCH, CASES=1).expect(0)
    [result] = project.results().values()
    assert result["scores"]["usage.seconds"] == result["calls"][0]["seconds"]
    project.pytest(f"{WATCH} --potato-threshold 'p95(usage.seconds)<=0.2'", CASES=1, UNMARKED=1).expect(1, "p95")


def test_the_judge_is_in_the_sum_however_the_run_is_split(project, server):
    gate = f"{WATCH} --potato-threshold 'sum(usage.calls)<=23'"
    project.suite(JUDGED).pytest(gate).expect(1, "sum(usage.calls) = 24")
    project.parts(2, gate)
    project.command("merge").expect(1, "sum(usage.calls) = 24")


def test_the_judge_spends_the_budget_and_a_resume_bills_it_once(project, server):
    project.suite(JUDGED)
    gate = "--potato-threshold 'sum(usage.calls)<=24'"
    project.pytest(f"{gate} --potato-budget {15 * 1100}tokens").expect(1, "is spent")
    project.pytest(f"{gate} --potato-budget 1 --potato-resume").expect(0, "sum(usage.calls)  24 ")


def test_every_report_shows_the_judge_apart(project, server):
    share = "22 were the judge"
    reports = " ".join(f"--potato-report r.{kind}" for kind in ("md", "html", "json"))
    project.suite(JUDGED).pytest(f"{WATCH} {reports}").expect(0, share)
    for name in ("r.md", "r.html"):
        assert share in (project.path / name).read_text()
    assert "| 22 | 24,200 | $0.0660 | 22 | $0.0660 |" in (project.path / "r.md").read_text().replace("\\", "")
    assert '"judge_by_model"' in (project.path / "r.json").read_text()


WAYS = f"""{ASK}
import asyncio, queue, threading
from concurrent.futures import ThreadPoolExecutor

POOL = ThreadPoolExecutor(1)

def test_block(potato_eval):
    with potato_eval.judging():
        with potato_eval.judging():
            pass
        ask("grade")
    ask("question")

def test_thread_that_outlasts_the_block(potato_eval):
    go = threading.Event()
    with potato_eval.judging():
        thread = threading.Thread(target=lambda: go.wait(30) and ask("grade"))
        thread.start()
    ask("question")
    go.set()
    thread.join()

def test_pool_that_serves_both(potato_eval):
    with potato_eval.judging():
        POOL.submit(ask, "grade").result()
    POOL.submit(ask, "question").result()

def test_agent_in_another_thread_meanwhile(potato_eval):
    go = threading.Event()
    agent = threading.Thread(target=lambda: go.wait(30) and ask("question"))
    agent.start()
    with potato_eval.judging():
        go.set()
        agent.join()
        ask("grade")

def test_tasks(potato_eval):
    async def judge(outputs):
        return bool(await asyncio.create_task(asyncio.to_thread(ask, "grade")))

    async def both():
        await asyncio.gather(potato_eval.aevaluate(judge), asyncio.to_thread(ask, "question"))

    potato_eval.log_outputs("answer")
    asyncio.run(both())

def test_stream_that_the_judge_reads(potato_eval):
    body = dict(model="gpt-4o-mini", messages=[], stream=True, stream_options=dict(include_usage=True))
    with client.stream("POST", os.environ["URL"] + "/v1/chat/completions", json=body) as answer:
        with potato_eval.judging():
            answer.read()
            ask("grade")

def test_log_usage(potato_eval):
    potato_eval.log_usage("gpt-4o-mini", 1, 1)
    with potato_eval.judging():
        potato_eval.log_usage("gpt-4o", 1, 1)

def test_unread(potato_eval):
    import urllib.request
    ask("question")
    with potato_eval.judging():
        urllib.request.urlopen(os.environ["URL"] + "/v1/chat/completions", b'{{"model": "m"}}').close()
"""


@pytest.mark.parametrize("how", ["", "--potato-concurrency 4 --potato-threads"])
def test_each_call_is_on_its_own_side(project, server, how):
    project.suite(WAYS).pytest(f"{WATCH} {how}").expect(0, "8 passed", "log_usage, inside judging()")
    assert sides(project) == dict.fromkeys(project.results(), (1, 1))
    assert all("usage.cost" in each for each in usage(project).values())


def test_a_thread_that_one_cases_judge_started_serves_the_next_cases_agent(project, server):
    project.suite(f"""{ASK}
import functools
from multiprocessing.pool import ThreadPool
pool = functools.cache(lambda: ThreadPool(1))

def test_first(potato_eval):
    with potato_eval.judging():
        pool().apply(ask, ["grade"])

def test_second(potato_eval):
    pool().apply(ask, ["question"])
""")
    project.pytest(WATCH).expect(0)
    assert sides(project) == {"test_first": (0, 1), "test_second": (1, 0)}


def test_a_cached_answer_is_whoever_asks_for_it_now(project, server):
    project.suite(JUDGED).pytest("--potato-calls reuse", CASES=1).expect(0)
    project.pytest("--potato-calls offline", CASES=1, UNMARKED=1).expect(0, "12 reused")
    assert sides(project) == {"test_case[0]": (12, 0)}


def test_an_agent_that_was_never_seen_is_not_free(project, server):
    project.suite(JUDGED)
    project.pytest(f"{WATCH} --potato-threshold 'usage.cost<=1'", AGENT=0).expect(1, "is a judge's")
    project.pytest(f"{WATCH} --potato-threshold 'sum(usage.cost)<=1'", AGENT=0).expect(0)


def test_a_case_that_reports_only_its_judge_has_an_unknown_usage(project):
    project.suite("""
@pytest.mark.parametrize("n", range(2))
def test_case(potato_eval, n):
    if n:
        potato_eval.log_usage("agent", 1, 1, cost=0.5)
    with potato_eval.judging():
        potato_eval.log_usage("judge", 1, 1, cost=2)
""")
    project.pytest("--potato-threshold 'usage.cost<=1'").expect(1, "unknown usage.cost: test_suite.py::test_case[0]")


@pytest.mark.parametrize(("unmarked", "is_offered"), [("1", True), ("", False)])
def test_a_note_offers_judging_where_several_models_are_all_the_agents(project, server, unmarked, is_offered):
    done = project.suite(JUDGED).pytest(f"{WATCH} --potato-threshold 'usage.cost<=1'", UNMARKED=unmarked).expect(0)
    assert ("with potato_eval.judging():" in done.out) == is_offered


def test_an_older_baselines_usage_is_compared_only_with_a_run_without_judges(older):
    older.pytest(DELTA).expect(1, "may include them", "accept")
    older.pytest(DELTA.replace("10%", "20000%"), UNMARKED=1).expect(0)


@pytest.mark.parametrize(("how", "code"), [("--only-new", 1), ("", 0)])
def test_an_older_baseline_stays_older_while_it_keeps_its_lines(older, how, code):
    older.pytest(WATCH, CASES=3).expect(0)
    older.command(f"accept latest --to base.json {how}").expect(0)
    assert json.loads((older.path / "base.json").read_text())["potato_xdist_baseline"] == 3
    assert ("may include them" in older.pytest(DELTA, CASES=3).expect(code).out) == bool(code)


def test_a_baseline_from_before_the_judge_was_marked_hides_no_dearer_agent(project, server):
    project.suite(JUDGED).pytest(WATCH, UNMARKED=1).expect(0)
    project.command("accept latest --to base.json").expect(0)
    for baseline in ("latest", "base.json"):
        project.pytest(DELTA.replace("base.json", baseline), AGENT=4).expect(1, "may include them")


def test_an_older_records_usage_is_not_compared_even_once_accepted(project, server):
    project.suite(JUDGED).pytest(WATCH).expect(0)
    [path] = project.path.rglob("experiments/*.json")
    path.write_text(path.read_text().replace('"format":4', '"format":3'))
    project.command("accept latest --to base.json").expect(0)
    for baseline in ("latest", "base.json"):
        project.pytest(DELTA.replace("base.json", baseline)).expect(1, "may include them")


LIBRARIES = {
    "langsmith": """
from langsmith.testing import trace_feedback

def test_case(potato_eval):
    with trace_feedback():
        ask("grade")
    ask("question")
""",
    "deepeval": """
from deepeval import assert_test
from deepeval.metrics import BaseMetric, ExactMatchMetric
from deepeval.test_case import LLMTestCase

class Grade(BaseMetric):
    threshold, score, __name__ = 0.5, 1.0, "Grade"

    def measure(self, test_case, *_, **__):
        return len(ask("grade"))

    async def a_measure(self, test_case, *_, **__):
        return len(ask("grade"))

    def is_successful(self):
        return True

@pytest.mark.parametrize("run_async", [False, True])
def test_case(potato_eval, run_async):
    assert_test(LLMTestCase(input="question", actual_output=ask("question")), [Grade()], run_async=run_async)

def test_built_in(potato_eval):
    class Text(str):
        def strip(self):
            return ask("grade")

    case = LLMTestCase(input="question", actual_output=ask("question"), expected_output="answer")
    vars(case)["expected_output"] = Text("answer")
    ExactMatchMetric().measure(case)
""",
}


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("is_imported_early", [False, True])
def test_a_librarys_judge_needs_no_change(project, server, library, is_imported_early):
    if not find_spec(library):
        pytest.skip(f"{library} is not installed")
    if is_imported_early:
        project.write("conftest.py", "import deepeval.metrics" if library == "deepeval" else "import langsmith.testing")
    project.env |= {"DEEPEVAL_TELEMETRY_OPT_OUT": 1, "LANGSMITH_TEST_TRACKING": "false"}
    project.suite(ASK + LIBRARIES[library]).pytest(WATCH).expect(0)
    assert set(sides(project).values()) == {(1, 1)}
