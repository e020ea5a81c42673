"""`potato-xdist show --where` prints enough to understand each case."""

import json

import pytest
from agent_with_steps import SUITE
from harness import Project


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("whole") / "project").suite(SUITE)
    project.pytest("--potato-calls=watch --potato-experiment=shop").expect(1)
    return project


def test_a_failed_case_is_printed_whole(ran):
    done = ran.command("show latest --where=failed").expect(
        0,
        "shop ci-0001: 1 of 3 cases, where failed",
        "    | AssertionError: no city\n    | in the answer\n",
        'compared: "Oslo" in "I sent your money back."',
        'parameters: {"order": 1, "city": "Oslo"}',
        "step 1 (starts a conversation, large, 1.50 s, $0.00200)",
        'answer: calls refund({"order": 1})',
        'result of refund({"order": 1}): {"status": "repaid"}',
        "step 3 (continues step 1,",
        "step 4 (the judge's,",
    )
    assert "test_agent[0-Oslo]" not in done.out


def test_a_long_system_prompt_is_printed_once(ran):
    done = ran.command("show latest --where='polite<1 or failed'").expect(0, "score polite = 0: Too curt.")
    assert done.out.count("system: You are") == 1
    assert "system: (as in step 1 of test_suite.py::test_agent[1-Oslo])" in done.out


def test_json_has_the_same_cases_with_their_steps(ran):
    [case] = json.loads(ran.command("show latest --where=failed --json").expect(0).out)["cases"]
    [trial] = case["trials"]
    assert trial["compared"] == {"left": "Oslo", "op": "in", "right": "I sent your money back."}
    assert trial["steps"][0]["answer"]["tool_calls"][0] == {"name": "refund", "arguments": '{"order": 1}'}


@pytest.mark.parametrize("option", ["", "--json"])
def test_a_step_drives_no_terminal_and_no_runner(ran, option):
    out = ran.command(f"show latest --where=failed {option}").expect(0, "boo").out
    assert "\x1b" not in out
    assert "##[" not in out
    assert [line for line in out.splitlines() if line.lstrip().startswith("::")] == []


def test_no_match_is_no_error(ran):
    ran.command("show latest --where='polite>1'").expect(0, "0 of 3 cases")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--where=polite", "write KEY<N"),
        ("--where=", "write KEY<N"),
        ("--where='failed in ci-0001'", "Leave out `in ci-0001`"),
        ("--where=failed --threshold=polite=1", "can't go with --threshold"),
    ],
)
def test_a_bad_request_is_explained(ran, arguments, message):
    ran.command(f"show latest {arguments}").expect(2, message)
