"""Which changes the cache's answers survive, and what a run says of those that they don't."""

import subprocess

import pytest
from harness import REPOSITORY
from model_server import ModelServer
from suites import ASK

REUSE, OFFLINE = "--potato-calls reuse", "--potato-calls offline"
UNNAMED = {"POTATO_EVAL_MODEL_HOST": ""}
ONE_CALL = f"""{ASK}
def test_case(potato_eval):
    ask("hi")
"""
WITH_A_HEADER = f"""{ASK}
client.headers[os.environ["HEADER"]] = os.environ["VALUE"]

def test_case(potato_eval):
    ask("hi")
"""


def with_rows(questions, prompt="row['question']", expected="yes"):
    rows = [{"question": question, "expected": expected} for question in questions]
    return f"""{ASK}
@pytest.mark.parametrize("row", {rows})
def test_case(potato_eval, row):
    potato_eval.log_outputs(ask({prompt}))
"""


def answers(project):
    return [result["outputs"] for result in project.results().values()]


@pytest.mark.parametrize("prompt", ["row['question']", "'the same for every row'"])
def test_an_inserted_row_is_the_only_one_paid_for(project, server, prompt):
    project.suite(with_rows("abcde", prompt)).pytest(REUSE).expect(0, "5 made")
    before = answers(project)
    done = project.suite(with_rows("Xabcde", prompt)).pytest(REUSE).expect(0, "1 made", "5 reused")
    assert (answers(project)[1:], "the cache missed" in done.out) == (before, False)


def test_answers_survive_an_inserted_row_and_then_an_edit_of_every_row(project, server):
    project.suite(with_rows("abc")).pytest(REUSE).expect(0)
    project.suite(with_rows("Xabc")).pytest(REUSE).expect(0, "1 made")
    project.suite(with_rows("Xabc", expected="no")).pytest(OFFLINE).expect(0, "4 reused")


def test_answers_survive_a_moved_file(project, server):
    project.suite(with_rows("abc")).pytest(f"{REUSE} --potato-repeat 2").expect(0, "6 made")
    (project.path / "test_suite.py").rename(project.path / "test_moved.py")
    project.pytest(f"{OFFLINE} --potato-repeat 2").expect(0, "6 reused")


def test_a_copy_of_a_file_gets_answers_of_its_own(project, server):
    project.suite(with_rows("abc")).pytest(REUSE).expect(0)
    done = project.suite(with_rows("abc"), "test_copy.py").pytest(f"{REUSE} test_copy.py")
    done.expect(0, "3 made", "In 3 tests, it had no answer for the test")


@pytest.mark.parametrize("selection", ["-k row1", "'test_suite.py::test_case[row1]'"])
def test_cases_with_equal_parameters_get_an_answer_each_whatever_is_selected(project, server, selection):
    project.suite(with_rows("aaa")).pytest(f"{REUSE} {selection}").expect(0, "1 made")
    project.pytest(REUSE).expect(0, "2 made")
    assert len(set(answers(project))) == 3


def test_cases_with_equal_parameters_keep_their_answers_below_an_inserted_row(project, server):
    project.suite(with_rows("aaa")).pytest(REUSE).expect(0)
    before = answers(project)
    project.suite(with_rows("Xaaa")).pytest(f"{REUSE} -n 2").expect(0, "1 made")
    assert answers(project)[1:] == before


def test_the_answers_of_the_last_release_still_hit_and_take_their_time(project, server, tmp_path_factory):
    archive = subprocess.run(["git", "archive", "8a89909", "potato_xdist"], cwd=REPOSITORY, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    released = tmp_path_factory.mktemp("released")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=released, check=True)
    project.suite(f"""{ASK}
@pytest.fixture(scope="session")
def index():
    return ask("build the index")

@pytest.mark.parametrize("n", range(2))
def test_case(potato_eval, index, n):
    start = time.monotonic()
    potato_eval.log_outputs([ask(n), post(n, stream=True).text])
    assert time.monotonic() - start >= 0.1
""")
    server.delay, project.env["POTATO_EVAL_MODEL_HOST"] = 0.05, "127.0.0.1:*"
    project.pytest(REUSE, PYTHONPATH=released).expect(0, "5 made")
    before = answers(project)
    project.pytest(REUSE).expect(0, "0 made; 5 reused")
    assert answers(project) == before


@pytest.mark.parametrize(("host", "text"), [("127.0.0.1:*", "1 reused"), ("{}", "the address differed")])
def test_a_new_port_is_a_hit_if_any_port_is_named(project, server, host, text):
    project.suite(ONE_CALL).pytest(REUSE, POTATO_EVAL_MODEL_HOST=host.format(server.env["URL"])).expect(0)
    with ModelServer() as other:
        project.pytest(REUSE, **other.env, POTATO_EVAL_MODEL_HOST=host.format(other.env["URL"])).expect(0, text)


@pytest.mark.parametrize("has_git", [False, True])
def test_what_pytest_writes_is_no_change_to_the_code(project, server, has_git):
    outputs = "--junitxml out/junit.xml --log-file run.log --potato-report report.html"
    project.suite(ONE_CALL)
    if has_git:
        project.commit()
    project.pytest(f"{REUSE} {outputs}", **UNNAMED).expect(0, "1 made")
    project.pytest(f"{REUSE} {outputs}", **UNNAMED).expect(0, "1 reused")


def test_another_new_file_is_a_miss_and_the_advice_ends_that(project, server):
    assert "the cache missed" not in project.suite(ONE_CALL).pytest(REUSE, **UNNAMED).expect(0).out
    project.write("app.log", "started")
    option = f"--potato-model-host=localhost:{server.server_port}"
    project.pytest(REUSE, **UNNAMED).expect(0, "the cache missed 1 of 1 call", option, ".gitignore")


@pytest.mark.parametrize(("file", "has_git"), [(".env", True), ("service/.env", True), ("service/.env", False)])
def test_an_app_is_called_again_once_its_ignored_env_file_changes(project, server, file, has_git):
    project.suite(ONE_CALL).write("service/app.py", "")
    project.write(".gitignore", ".env\n")
    project.write(file, "MODEL=large")
    if has_git:
        project.commit()
    project.pytest(REUSE, **UNNAMED).expect(0, "1 made")
    project.pytest(REUSE, **UNNAMED).expect(0, "1 reused")
    project.write(file, "MODEL=small")
    project.pytest(REUSE, **UNNAMED).expect(0, "1 made")


def test_a_session_id_in_a_header_is_named_in_the_terminal_alone(project, server):
    env = {"HEADER": "X-Session-Id", "GITHUB_STEP_SUMMARY": project.path / "job.md"}
    project.suite(WITH_A_HEADER).pytest(REUSE, VALUE="first-visit", **env).expect(0)
    done = project.pytest(f"{REUSE} -n 2 --potato-report comment.md", VALUE="second-visit", **env)
    assert "-visit" not in done.expect(0, "the cache missed 1 of 1 call", "'x-session-id' differed").out
    assert not [name for name in ("job.md", "comment.md") if "session-id" in (project.path / name).read_text()]


def test_a_changed_prompt_is_named_and_not_quoted(project, server):
    project.suite(with_rows("ab")).pytest(REUSE).expect(0)
    done = project.suite(with_rows("ab", "'private ' + row['question']")).pytest(REUSE)
    assert "private" not in done.expect(0, "In 2 tests, the request's 'messages' differed").out


@pytest.mark.parametrize(
    ("header", "variable", "text"),
    [
        ("X-Tenant-Token", "TENANT", "1 made"),
        ("X-Tenant-Token", "MY_SECRET", "1 reused"),
        ("X-Api-Key", "X", "1 reused"),
    ],
)
def test_a_header_counts_unless_it_is_a_login_or_a_known_secret(project, server, header, variable, text):
    project.suite(WITH_A_HEADER)
    project.pytest(REUSE, HEADER=header, VALUE="acme-corp-1", **{variable: "acme-corp-1"}).expect(0)
    project.pytest(REUSE, HEADER=header, VALUE="acme-corp-2", **{variable: "acme-corp-2"}).expect(0, text)


@pytest.mark.parametrize(
    ("variable", "value", "is_stored"),
    [
        ("DB_PASSWORD", "purple-elephant", False),
        ("LOCAL_API_KEY", "anything", True),
        ("MODEL_KEY", "gpt-4o-mini", True),
    ],
)
def test_an_answer_that_holds_a_password_is_not_stored(project, server, variable, value, is_stored):
    # The answer repeats the model's name.
    project.suite(f"""{ASK}
def test_case(potato_eval):
    ask("hi", model={value!r})
""")
    project.pytest(REUSE, **{variable: value}).expect(0)
    assert bool(list(project.store.rglob("*.z"))) == is_stored


def test_a_run_says_that_it_missed_because_of_a_secret(project, server):
    project.suite(f"""{ASK}
def test_case(potato_eval):
    ask("hi")
    ask("echo")
    ask("echo")
""").pytest(REUSE).expect(0)
    project.pytest(REUSE).expect(0, "the cache missed 2 of 3 calls", "an answer held a secret")
