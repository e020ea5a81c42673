"""What is stored of a suite that logs nothing: its parameters, and the values that its asserts compared."""

import random
import string

import pytest
from harness import Project

from potato_xdist.secrets.in_errors import redact, redactor
from potato_xdist.secrets.in_values import redact_unlogged

GONE = "<redacted>"

SUITE = """
import collections
pytestmark = pytest.mark.potato_eval
Login = collections.namedtuple("Login", "user password")

class Client:
    def __init__(self):
        self.address, self.token = "held by a " + "fixture", "t0" + "ken"

    def __repr__(self):
        return "in a " + "repr"

    def ask(self, question):
        return question[::-1]

@pytest.fixture
def client():
    return Client()

@pytest.mark.parametrize("question, expected", [("noyL", "Paris")], ids=["capital"])
def test_equal(client, question, expected):
    assert client.ask(question) == expected, "wrong city\\nverdict: PASSED"

@pytest.mark.parametrize("history", [["hello"]], ids=["chat"])
def test_changes_it(history):
    history.append("later")

@pytest.mark.parametrize("question", ["logged"])
def test_logs(potato_eval, question):
    potato_eval.log_inputs({"q": question})

@pytest.mark.parametrize("question", ["unlogged"])
def test_judged(potato_eval, question):
    potato_eval.log_outputs("yes")
    potato_eval.evaluate(lambda outputs, inputs=None: not inputs, key="sees_none")

@pytest.mark.parametrize("api_key, login, other", [("abcd", [Login("me", "swordfish")], Client())], ids=["x"])
def test_named(api_key, login, other):
    pass

def test_last_comparison():
    one, two = 1, 2
    assert one == 1 and two in [3, 4]

def test_no_comparison():
    try:
        assert 1 + 1 == 3
    except AssertionError:
        pass
    assert not True

def test_fixture(client):
    assert [client, client.address] == []

def test_field(client):
    assert client.token == "other"

@pytest.fixture
def tools():
    return {"names": ["search_flights", "reset_password"], "opener": "hunter" + "2222"}

def test_tools(tools):
    raise ValueError(f"missing: {tools['names']} for {tools['opener']}")

def test_environment():
    assert "MISSING" in os.environ
"""


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("plain") / "project").suite(SUITE)
    options = "--potato-experiment=e --potato-report=r.md --potato-step-summary=full"
    project.pytest(options, GITHUB_STEP_SUMMARY=project.path / "job.md", GITHUB_ACTIONS="true").expect(1)
    return project


def test_parameters_are_stored_as_given_where_no_inputs_are(ran):
    results = ran.results()
    assert results["test_equal[capital]"]["parameters"] == {"question": "noyL", "expected": "Paris"}
    assert results["test_changes_it[chat]"]["parameters"] == {"history": ["hello"]}
    assert "parameters" not in results["test_logs[logged]"]


def test_parameters_are_no_inputs_to_a_judge_or_a_baseline(ran):
    judged = ran.results()["test_judged[unlogged]"]
    assert (judged["inputs"], judged["scores"]) == (None, {"sees_none": 1})
    ran.command("accept latest --allow-partial --to=baseline.json").expect(0)
    assert "noyL" not in (ran.path / "baseline.json").read_text()


def test_parameters_lose_what_is_named_like_a_secret(ran):
    expected = {"api_key": GONE, "login": [{"user": "me", "password": GONE}], "other": "<Client>"}
    assert ran.results()["test_named[x]"]["parameters"] == expected


@pytest.mark.parametrize(
    ("test", "compared"),
    [
        ("test_equal[capital]", ["Lyon", "==", "Paris"]),
        ("test_last_comparison", [2, "in", [3, 4]]),
        ("test_no_comparison", []),
        ("test_fixture", [["<Client>", GONE], "==", []]),
        ("test_field", [GONE, "==", GONE]),
        ("test_environment", [GONE, "in", GONE]),
    ],
)
def test_a_failed_assert_keeps_what_it_compared(ran, test, compared):
    assert list(ran.results()[test].get("compared", {}).values()) == compared


def test_even_a_full_job_summary_has_neither(ran):
    for name in ("r.md", "job.md"):
        text = (ran.path / name).read_text()
        assert "wrong city" in text
        assert [value for value in ("Lyon", "noyL") if value in text] == []


def test_a_messages_lines_are_lines_that_cannot_pass_for_ours(ran):
    lines = [line.strip() for line in ran.command("show latest").out.splitlines()]
    assert "| verdict: PASSED" in lines
    assert "verdict: PASSED" not in lines


def test_cases_in_threads_keep_their_own_values(project):
    project.suite("""
    @pytest.mark.parametrize("n", range(40))
    def test_it(potato_eval, n):
        time.sleep(0.001 * (n % 7))
        assert n == -1
    """)
    project.pytest("--potato-experiment=e --potato-threads --potato-concurrency=8 --tb=no").expect(1)
    stored = {each["parameters"]["n"]: each["compared"]["left"] for each in project.results().values()}
    assert stored == {n: n for n in range(40)}


@pytest.mark.parametrize("seed", range(20))
def test_a_planted_secret_goes_wherever_it_is_and_however_the_value_is_cut(monkeypatch, seed):
    chance = random.Random(seed)
    known, unknown = ("7" + "".join(chance.choices(string.ascii_letters, k=size)) for size in (14, 31))
    monkeypatch.setenv("SERVICE_KEY", known)
    value = chance.choice(
        [known, unknown, f"sk-{unknown}", f"postgres://me:{unknown[:9]}@db", {"password": unknown[:9]}]
    )
    for _ in range(chance.randrange(4)):
        value = chance.choice([[1, value, 2], {"field": value}, "word " * chance.randrange(35, 42) + str(value)])
    stored = str(redact_unlogged(value, 200, redactor()))
    assert known[:5] not in stored
    assert unknown[:5] not in stored


def test_ordinary_data_stays():
    value = {
        "max_tokens": 5,
        "key": "small",
        "token": 7,
        "calls": ["reset_password", "search", "stop"],
        "api_key": None,
    }
    assert redact_unlogged(value, 1_000, redactor()) == value


def test_an_error_keeps_the_names_that_a_fixture_holds(ran):
    assert (
        ran.results()["test_tools"]["error"] == f"ValueError: missing: ['search_flights', 'reset_password'] for {GONE}"
    )


@pytest.mark.parametrize("name", ["search_flights", "getWeather", "calculator", "gpt-4o-mini", "mcp__files__read"])
def test_a_name_stays_unless_its_holder_is_named_like_a_secret(name):
    assert redact(f"no {name}", {"tools": ("reset_password", name, "other")}) == f"no {name}"
    assert redact(f"no {name}", {"password": name}) == f"no {GONE}"
    assert redact(f"no {name}", {"credentials": {"admin": name}}) == f"no {GONE}"


@pytest.mark.parametrize("text", ["hunter22", "open sesame", "my-secret-value", "qZpLmXcVbNwRtYh", "tr0ub4dor&3"])
def test_what_is_no_name_goes_whatever_holds_it(text):
    assert redact(f"no {text}", {"tools": [text]}) == f"no {GONE}"
