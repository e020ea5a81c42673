"""Where the text of a case's steps goes, and where it never does."""

import json
import random
import string
from urllib.parse import quote

import pytest
import tool_server
from harness import slow_after
from model_server import Handler
from suites import ASK

import potato_xdist

MARKUP = "</script><img src=x onerror=alert(1)>"
CASES = 12
# The model passes the question to a tool, and then repeats the tool's result. The test logs no value itself.
AGENT = f"""{ASK}
import json
PLANTED = json.loads((HERE / "planted.json").read_text())
@pytest.mark.parametrize(("n", "parameter"), [(n, each["parameter"]) for n, each in enumerate(PLANTED)])
def test_agent(potato_eval, n, parameter):
    own = PLANTED[n]
    messages = [dict(role="system", content=own["system"]), dict(role="user", content=own["question"])]
    more = dict(tools=[dict(function=dict(name="look_up", description=own["tool"]))], stop=[own["setting"]])
    messages.append(post("", messages=messages, **more).json()["choices"][0]["message"])
    messages.append(dict(role="tool", tool_call_id=messages[-1]["tool_calls"][0]["id"], content=own["result"]))
    post("", messages=messages, **more)
    potato_eval.log_feedback("correct", not os.environ.get("WORSE"))
    assert n or not os.environ.get("WORSE")
"""
PLACES = ("system", "question", "tool", "setting", "result")
REPORTS = " ".join(f"--potato-report=report.{kind}" for kind in ("html", "md", "csv", "json", "xml"))


class Repeater(Handler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        last = request["messages"][-1]
        is_question = last["role"] == "user"
        reply = ("", [{"query": last["content"]}]) if is_question else (last["content"], [])
        self.reply(tool_server.chat(request, tool_server.Reply(*reply))[0])


class Planter:
    """Makes texts that each hold a new secret, and a phrase that is private but no secret."""

    def __init__(self, seed):
        self.choose = random.Random(seed)
        self.secrets, self.variables = [], {}

    def secret(self):
        self.secrets.append("Q7" + "".join(self.choose.choices(string.ascii_letters + string.digits, k=24)))
        return self.secrets[-1]

    def variable(self):
        self.variables[f"APP_{len(self.variables)}_TOKEN"] = value = self.secret()
        return value

    def text(self, place):
        spellings = [
            self.variable,
            lambda: f"sk-{self.secret()}",
            lambda: f"postgres://app:{self.secret()}@db/orders",
            lambda: f"Authorization: Bearer {self.secret()}",
            lambda: json.dumps({"password": self.secret()}),
            lambda: f"https://files.example/a?sig={self.secret()}",
            lambda: quote(f"a b/{self.variable()}"),
        ]
        padding = self.choose.choice(["", "Ünïcode and\nlines. " * 30])  # a long text is stored apart
        return f"{padding}private-{place} {self.choose.choice(spellings)()} {MARKUP}"

    def case(self):
        parameter = self.choose.choice([lambda: {"password": self.secret()}, lambda: [self.variable()], self.variable])
        return {place: self.text(place) for place in PLACES} | {"parameter": parameter()}


def written(project):
    """The text of each file that the runs wrote, by its path."""
    paths = [path for path in project.path.rglob("*") if path.is_file() and path.name != "planted.json"]
    return {str(path.relative_to(project.path)): path.read_text(errors="replace") for path in paths}


def holding(files, *texts):
    """The kinds of file that hold any of the texts."""
    found = [path for path, content in files.items() if any(text in content for text in texts)]
    return {"/".join(path.split("/")[:2]) for path in found}


def run_twice(project, server, seed, options=""):
    """Accept a run as the baseline, and then make a worse one. Return the secrets, and all that was written."""
    server.RequestHandlerClass = Repeater
    planter = Planter(seed)
    project.suite(AGENT).write("planted.json", json.dumps([planter.case() for _ in range(CASES)]).encode())
    project.env |= planter.variables | {"GITHUB_STEP_SUMMARY": project.path / "job-summary.md"}
    options += " --potato-calls=reuse --potato-step-summary=full"
    project.pytest(options).expect(0)
    project.command("accept latest --to=baseline.json").expect(0)
    gate = "--potato-baseline=baseline.json --potato-no-regression=correct"
    red = project.pytest(f"{options} {gate} {REPORTS} --potato-shard=1/1 --tb=no -rN", WORSE=1).expect(1)
    merged = project.command(f"merge {REPORTS.replace('--potato-', '--')}", WORSE=1).expect(1)
    return planter.secrets, written(project) | {"terminal": red.out + merged.out}


@pytest.mark.parametrize("seed", slow_after(1, range(5)))
def test_secrets_and_prompts_are_only_where_the_manual_says(project, server, seed):
    secrets, files = run_twice(project, server, seed)
    # pytest's own cache has its ids of the tests, and the cache of model calls has the answers as they came.
    assert holding(files, *secrets) <= {".pytest_cache/v", "eval_store/cache"}
    shards_and_records = {"eval_store/shards", ".pytest_cache/d", "eval_store/experiments"}
    for place in PLACES:
        assert holding(files, f"private-{place}") - {"eval_store/cache"} == {*shards_and_records, "report.html"}
    assert MARKUP not in files["report.html"]
    rows = potato_xdist.load(store=project.store).rows()
    answers = [row["steps"][1]["answer"]["text"] for row in rows]
    assert [("<redacted>" in text, text.endswith(MARKUP)) for text in answers] == [(True, True)] * CASES


def test_no_steps_keeps_their_text_out_of_all_but_the_cache(project, server):
    _, files = run_twice(project, server, 0, "--potato-no-steps")
    assert holding(files, "private-") <= {"eval_store/cache"}
