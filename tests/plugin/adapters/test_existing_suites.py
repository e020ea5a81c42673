"""Suites with no line of ours in them, gated through --potato-evals. .ci/run installs deepeval apart."""

import json
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from harness import Project
from langsmith_server import LangSmithServer

AGENT = """
import os

def answer(n):
    return f"answer {n}" if n % 5 and (n % 2 or not os.getenv("WORSE")) else "no idea"
"""
ASSERT = """
import pytest
from agent import answer

@pytest.mark.llm
@pytest.mark.parametrize("n", range(20))
def test_answer(n):
    assert answer(n) == f"answer {n}"
"""
PROPERTY = """
import pytest
from agent import answer

@pytest.mark.llm
@pytest.mark.parametrize("n", range(20))
def test_answer(record_property, n):
    record_property("model", "small")
    record_property("correct", int(answer(n) == f"answer {n}"))
"""
LANGSMITH = """
import pytest
from langsmith import testing as t
from langsmith.testing import log_feedback
from agent import answer

@pytest.mark.langsmith
@pytest.mark.parametrize("n", range(20))
def test_answer(n):
    t.log_inputs({"question": n})
    t.log_reference_outputs({"answer": f"answer {n}"})
    t.log_outputs({"answer": answer(n)})
    t.log_outputs({"model": "small"})
    with t.trace_feedback():
        log_feedback(key="correct", score=answer(n) == f"answer {n}", comment="By equality.")
    t.log_feedback(key="length", value=len(answer(n)))
    t.log_feedback(key="mood", value="calm")
"""
DEEPEVAL = """
import pytest
from deepeval import assert_test
from deepeval.metrics import BaseMetric, ExactMatchMetric
from deepeval.test_case import LLMTestCase
from agent import answer

class Vagueness(BaseMetric):
    threshold, __name__ = 0.5, "Vagueness"

    def measure(self, test_case, *_, **__):
        self.score, self.reason = float(test_case.actual_output == "no idea"), "By its words."
        return self.score

    async def a_measure(self, test_case, *_, **__):
        return self.measure(test_case)

    def is_successful(self):
        return self.score is not None and self.score <= self.threshold

@pytest.mark.parametrize("n", range(20))
def test_answer(n):
    test_case = LLMTestCase(input=f"question {n}", actual_output=answer(n), expected_output=f"answer {n}")
    assert_test(test_case, [ExactMatchMetric(), Vagueness()], run_async=bool(n % 2))
"""
# The source, its library's pytest plugin, the options, and the key to gate.
STYLES = {
    "assert": (ASSERT, None, "--potato-evals=llm", "passed"),
    "record_property": (PROPERTY, None, "--potato-evals='llm and not slow'", "correct"),
    "langsmith": (LANGSMITH, "langsmith_plugin", "--potato-evals=langsmith", "correct"),
    "deepeval": (DEEPEVAL, "deepeval", "--potato-evals=all --potato-threshold=passed=0", "Exact Match"),
}


def existing_suite(project, style):
    source, plugin, options, key = STYLES[style]
    if plugin and not find_spec(library := plugin.partition("_")[0]):
        pytest.skip(f"{library} is not installed")
    project.write("pytest.ini", f"[pytest]\nmarkers = llm\naddopts = {f'-p {plugin}' if plugin else ''}")
    project.write("agent.py", AGENT)
    project.write("test_agent.py", source)
    project.env = {"DEEPEVAL_TELEMETRY_OPT_OUT": 1, "LANGSMITH_TEST_TRACKING": "false"}
    return f"{options} --potato-experiment=d", key


@pytest.fixture(
    scope="module", params=["assert", "record_property", pytest.param("langsmith", marks=pytest.mark.slow), "deepeval"]
)
def style(request):
    return request.param


@pytest.fixture(scope="module")
def recorded(tmp_path_factory, style):
    """A project with two records of one suite: a serial run, then a merge of three parts."""
    project = Project(tmp_path_factory.mktemp("recorded") / "project")
    options, key = existing_suite(project, style)
    gate = f"{options} --potato-threshold='{key}=0.3'"
    project.pytest(gate).expect(0)
    for part in project.parts(3, gate):
        part.expect(0)
    project.command("merge").expect(0)
    return project


def test_merged_parts_give_the_serial_means(recorded, style):
    *_, key = STYLES[style]
    serial, merged = (record["aggregate_scores"] for record in recorded.records())
    assert merged == serial
    assert serial[key] == 0.8


def test_a_concurrent_run_gives_the_serial_means(project, recorded, style):
    options, key = existing_suite(project, style)
    project.pytest(f"{options} --potato-threshold='{key}=0.3' --potato-concurrency=3").expect(0)
    [concurrent] = project.records()
    serial, _ = recorded.records()
    assert concurrent["aggregate_scores"] == serial["aggregate_scores"]


def test_a_drop_from_the_accepted_run_is_red(project, recorded, style):
    options, key = existing_suite(project, style)
    shutil.copytree(recorded.store, project.store)
    project.command("accept latest --to=base.json").expect(0)
    guard = f"{options} --potato-baseline=base.json --potato-no-regression='{key}'"
    project.pytest(guard).expect(0)
    project.pytest(guard, WORSE=1).expect(1, f"REGRESSION FAILED: {key} went from 0.800 to 0.400")


def test_langsmith_gives_reasons_and_values(project):
    project.pytest(existing_suite(project, "langsmith")[0]).expect(0)
    result = project.results()["test_answer[1]"]
    assert result["scores"] == {"correct": 1, "length": 8, "passed": 1}
    assert (result["results"][0]["comment"], result["ranges"]) == ("By equality.", {"correct": [0, 1]})
    assert (result["inputs"], result["reference_outputs"]) == ({"question": 1}, {"answer": "answer 1"})
    assert result["outputs"] == {"answer": "answer 1", "model": "small"}


def test_deepeval_gives_reasons_values_ranges_and_directions(project):
    options, key = existing_suite(project, "deepeval")
    project.pytest(f"{options} --potato-threshold='{key}=0.8'").expect(0)
    result = project.results()["test_answer[5]"]
    assert result["scores"] == {"Exact Match": 0, "Vagueness": 1, "passed": 0}
    assert (result["inputs"], result["outputs"], result["reference_outputs"]) == ("question 5", "no idea", "answer 5")
    assert (result["results"][1]["comment"], result["ranges"]["Vagueness"]) == ("By its words.", [0, 1])
    assert result["lower_is_better"] == {"Exact Match": False, "Vagueness": True}


@pytest.mark.slow
def test_langsmith_records_what_it_does_without_us(project):
    options, _ = existing_suite(project, "langsmith")
    seen = []
    for arguments in ("-p no:potato_xdist", options):
        with LangSmithServer() as server:
            env = {"LANGSMITH_ENDPOINT": server.url, "LANGSMITH_API_KEY": "none", "LANGSMITH_TEST_TRACKING": "true"}
            project.pytest(arguments, LANGSMITH_TRACING="true", **env).expect(0)
        seen.append(server.summary())
    assert seen[0] == seen[1]
    assert (len(seen[0].feedback), len(seen[0].examples)) == (80, 20)
    assert project.record()["aggregate_scores"]["correct"] == 0.8


def deepeval_test_run(project, arguments, **env):
    return project.shell(f"'{Path(sys.executable).with_name('deepeval')}' test run test_agent.py {arguments}", **env)


COMPONENTS = """
from deepeval.dataset import Golden
from deepeval.test_case import ConversationalTestCase, Turn
from deepeval.metrics import BaseConversationalMetric
from deepeval.tracing import observe, update_current_span, update_current_trace

@observe(metrics=[Vagueness()])
def search():
    update_current_span(test_case=LLMTestCase(input="q", actual_output="no idea"))

@observe()
def agent():
    search()
    update_current_trace(input="q", output="Lima")

def test_components():
    agent()
    assert_test(golden=Golden(input="q"), metrics=[Vagueness()])

class Vague(BaseConversationalMetric):
    threshold, __name__, a_measure, is_successful = 0.5, "Vagueness", Vagueness.a_measure, Vagueness.is_successful

    def measure(self, *_, **__):
        self.score = 1 / int(os.environ["JUDGES"]) - 1

def test_conversation():
    assert_test(ConversationalTestCase(turns=[Turn(role="user", content="Hi")]), [Vague()])
"""


def test_deepeval_components_count_and_a_judges_error_is_no_result(project):
    options, _ = existing_suite(project, "deepeval")
    project.write("test_agent.py", "import os" + DEEPEVAL.partition("@pytest")[0] + COMPONENTS)
    gate = f"--ignore-errors -p potato_xdist {options} --potato-threshold='Vagueness<=0.3'"
    assert "1 case has no score for 'Vagueness'" in deepeval_test_run(project, gate, JUDGES=0).out
    assert project.outcomes() == {"test_components": "failed", "test_conversation": "errored"}
    deepeval_test_run(project, f"{gate} --potato-resume --potato-may-differ=JUDGES", JUDGES=1).expect(0, "kept 1")
    assert {name: each["scores"]["Vagueness"] for name, each in project.results().items()} == {
        "test_components": 0.5,
        "test_conversation": 0,
    }


def test_deepeval_reports_what_it_does_without_us(project):
    options, _ = existing_suite(project, "deepeval")
    reports = []
    for folder, arguments in (("without", ""), ("with", f"-p potato_xdist {options}")):
        done = deepeval_test_run(project, arguments, DEEPEVAL_RESULTS_FOLDER=folder)
        [report] = (project.path / folder).glob("*.json")
        cases = json.loads(report.read_text())["testCases"]
        reports.append([(each["input"], each["success"], each["metricsData"]) for each in cases])
    assert reports[0] == reports[1], done.out
    assert len(reports[0]) == 20
    assert project.record()["aggregate_scores"]["Exact Match"] == 0.8


def test_deepeval_reports_every_test_under_concurrency(project):
    options, _ = existing_suite(project, "deepeval")
    arguments = f"-p xdist -p potato_xdist {options} --potato-concurrency=4"
    done = deepeval_test_run(project, arguments, DEEPEVAL_RESULTS_FOLDER="reports")
    [report] = (project.path / "reports").glob("*.json")
    successes = [each["success"] for each in json.loads(report.read_text())["testCases"]]
    assert (len(successes), successes.count(False)) == (20, 4), done.out


CHANGES = {
    "langsmith": "import langsmith.testing as t\nt.log_feedback = lambda name, number: None",
    "deepeval": "import deepeval\ndef assert_test(*_, **__): pass\ndeepeval.assert_test = assert_test",
}


@pytest.mark.parametrize("library", CHANGES)
def test_a_library_that_has_changed_fails_the_run(project, library):
    options, _ = existing_suite(project, library)
    project.write("conftest.py", CHANGES[library])
    project.pytest(options).expect(1, f"INCOMPLETE: can't take the scores from this version of {library}")


@pytest.mark.slow
def test_a_library_is_patched_only_with_the_option_and_never_imported_by_us(project):
    pytest.importorskip("langsmith")
    project.new_interpreter = True
    project.suite("""
    import sys
    def test_it():
        assert not {"langsmith", "deepeval"} & sys.modules.keys()
        assert ("potato_xdist.plugin.adapters" in sys.modules) == bool(os.getenv("ADOPTED"))
        from langsmith.testing import log_feedback
        assert ("langsmith" in log_feedback.__code__.co_filename) != bool(os.getenv("ADOPTED"))
        log_feedback(key="late", score=0.25)
    """).env = {"LANGSMITH_TEST_TRACKING": "false"}
    project.pytest("--potato-concurrency=1").expect(0)
    project.pytest("--potato-evals=all --potato-threshold=late=0.25", ADOPTED=1).expect(0)


def test_a_deepeval_loop_is_not_judged(project):
    options, key = existing_suite(project, "deepeval")
    loop = """
def test_rows():
    for row in ("a", "b"):
        assert_test(LLMTestCase(input=row, actual_output=row, expected_output=row), [ExactMatchMetric()])
"""
    project.write("test_agent.py", DEEPEVAL.partition("@pytest")[0] + loop)
    project.pytest(f"{options} --potato-threshold='{key}=0.5'").expect(1, "gave several scores for 'Exact Match'")


def test_a_function_that_gave_no_score_is_never_proved_to_give_none(project):
    options, _ = existing_suite(project, "record_property")
    project.write(
        "test_silent.py",
        """
        import pytest

        @pytest.mark.llm
        def test_silent():
            pass
        """,
    )
    project.pytest(f"{options} --potato-threshold=correct=0.5").expect(1, "No case of test_silent.py::test_silent gave")


FEW = "-k '[0- or [4- or [5-' --potato-threshold=passed=0.5"


@pytest.fixture
def adopted(project):
    """A suite of plain assertions, whose marked tests the ini file makes cases."""
    project.write("pytest.ini", "[pytest]\nmarkers = llm\npotato_evals = llm\npotato_experiment = d")
    return project.suite("""
    @pytest.mark.parametrize("model", ["a", "b"])
    @pytest.mark.parametrize("n", [pytest.param(n, marks=[pytest.mark.llm] * (n > 0)) for n in range(200)])
    def test_answer(model, n):
        assert n % 10 != 5
    """)


def test_adopted_tests_can_stop_early(adopted):
    adopted.pytest("--potato-threshold=passed=0.4 --potato-early-stop --tb=no").expect(0, "on a sample of")


def test_adopted_tests_have_trials_and_variants_and_can_be_picked_by_score(adopted):
    done = adopted.pytest(f"{FEW} --potato-repeat=2 --potato-by=model")
    done.expect(0, "4 eval cases", "4 failed, 6 passed", "model=b")
    adopted.pytest("--potato-where='passed<1'").expect(1, "2 eval cases")


def test_adopted_tests_run_on_threads(adopted):
    adopted.pytest(f"{FEW} --potato-threads --potato-concurrency=4").expect(0, "4 eval cases")


def test_parts_that_adopted_different_tests_do_not_merge(adopted):
    adopted.pytest(f"{FEW} --potato-shard=1/2").expect(0)
    adopted.pytest(f"{FEW} --potato-shard=2/2 --potato-evals=all").expect(0)
    adopted.command("merge").expect(3, "different --potato-evals")


@pytest.mark.parametrize("option", ["--potato-concurrency=2", "--potato-repeat=2"])
def test_an_option_that_finds_no_case_says_so(project, option):
    existing_suite(project, "record_property")
    done = project.pytest(option).expect(0, "--potato-evals=llm (the markers are: llm), or --potato-evals=all")
    assert done.out.count("To make cases") == 1
    assert "potato" not in project.pytest().out
    project.pytest("--potato-evals='llm or'").expect(4, "Example: --potato-evals=")
