import json
import os
import pty
import subprocess
import sys

import pytest
from harness import TEN, Project, clean_environment


@pytest.fixture(scope="module", params=["file", "sqlite"])
def command(request, tmp_path_factory):
    """Runs the command on a store with a green run, then a red one with a failed test."""
    project = Project(tmp_path_factory.mktemp("store") / "project").suite(
        TEN + "    assert os.environ['GOOD'] != '2' or n"
    )
    for good, code in ((10, 0), (2, 1)):
        options = f"--potato-experiment d --potato-storage {request.param} --potato-threshold correct=0.9"
        project.pytest(options, GOOD=good).expect(code)
    return lambda arguments: project.command(arguments, POTATO_EVAL_STORAGE=request.param)


def test_list_shows_the_newest_first(command):
    listed = json.loads(command("list --json").expect(0).out)
    assert [(run["id"], run["verdict"]) for run in listed] == [("ci-0002", "failed"), ("ci-0001", "passed")]


def test_list_shows_the_means(command):
    command("list").expect(0, "correct 0.200")


def test_list_says_when_an_experiment_has_no_runs(command):
    command("list --experiment other").expect(0, "no runs")


def test_show_prints_a_red_run_without_failing(command):
    command("show latest").expect(0, "ci-0002", "THRESHOLD FAILED: correct = 0.200 < 0.9")


def test_show_judges_a_threshold_that_it_is_given(command):
    command("show ci-0001 --threshold 'count(correct)>=11'").expect(1, "= 10 < 11")


def test_show_with_a_gate_fails_on_a_failed_case(command):
    command("show latest --threshold correct=0.2").expect(1, "1 eval case did not pass")


def test_show_with_a_pass_rate_excuses_a_failed_case(command):
    command("show latest --threshold correct=0.2 --min-pass-rate 0.9").expect(0)


def test_show_has_no_latest_baseline_for_the_first_run(command):
    command("show ci-0001 --baseline latest").expect(2, "no baseline")


def test_compare_without_a_gate_shows_a_drop_and_does_not_fail(command):
    change = json.loads(command("compare latest latest --json").expect(0).out)["comparison"]["keys"][0]
    assert (change["regressed"], change["change"]) == (8, -0.8)


def test_compare_fails_on_a_drop_under_a_no_regression_rule(command):
    command("compare ci-0001 ci-0002 --no-regression correct").expect(1, "REGRESSION FAILED")


def test_compare_passes_a_drop_that_its_threshold_allows(command):
    command("compare ci-0001 ci-0002 --threshold 'delta(correct)>=-0.8'").expect(0)


def test_compare_passes_a_rise_under_a_no_regression_rule(command):
    command("compare ci-0002 ci-0001 --no-regression correct").expect(0)


@pytest.mark.parametrize(
    "arguments", ["show ci-0003", "show absent.json", "compare ci-0003 latest", "compare latest x"]
)
def test_an_unknown_reference_is_a_usage_error(command, arguments):
    command(arguments).expect(2, "ci-0002, ci-0001")


@pytest.mark.parametrize("name", ["merge", "list", "show", "compare", "accept"])
def test_each_command_has_help(project, name):
    project.command(f"{name} --help").expect(0, f"example: potato-xdist {name}", "--json")


def test_a_store_that_is_no_database_is_named(project):
    project.write("eval_store/datasets.sqlite", "not a database")
    project.command("list --storage sqlite").expect(3, "datasets.sqlite")


def on_a_terminal(code, **env):
    reader, terminal = pty.openpty()
    env = clean_environment() | {"TERM": "xterm"} | env
    subprocess.run([sys.executable, "-c", code], stdout=terminal, stderr=terminal, env=env, check=True)
    try:
        return os.read(reader, 10_000).decode()
    finally:
        os.close(reader)
        os.close(terminal)


def test_a_terminal_gets_colour_unless_it_declines():
    code = "from potato_xdist.cli.commands import display; display([('verdict', 'red')])"
    assert on_a_terminal(code) == "\x1b[31mverdict\x1b[0m\r\n"
    assert on_a_terminal(code, NO_COLOR="1") == "verdict\r\n"


@pytest.mark.slow
def test_only_slow_work_shows_progress():
    code = """
import time
from potato_xdist.cli.commands import Progress
with Progress("quick"):
    pass
with Progress("slow"):
    time.sleep(2.5)
"""
    assert on_a_terminal(code).startswith("\rslow (")
