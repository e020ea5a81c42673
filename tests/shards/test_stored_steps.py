"""How steps are kept. The suites hand their steps straight to the attempt, so they need no model server."""

import json
import sys

import pytest
from harness import finish

import potato_xdist
from potato_xdist.model.steps import MAX_TEXT, Message, Setup, Step, redacted
from potato_xdist.store.record import Record
from potato_xdist.store.references import SideBySide

RECORD = "--potato-calls=watch --potato-experiment=demo"
ASK = """
from potato_xdist.model.steps import Message, Setup, Step
SYSTEM = "Be brief. " * 100
def ask(handle, question, continues=None):
    setup = Setup(SYSTEM, settings={"schema": "a long schema " * 100}) if continues is None else None
    step = Step("small", [Message("user", question)], Message("assistant", "an answer"), setup, continues)
    return handle._attempt.add_step(step)
"""
CONVERSATIONS = f"""{ASK}
@pytest.mark.parametrize("n", range(4))
def test_case(potato_eval, n):
    first = ask(potato_eval, f"@question {{n}} of trial {{potato_eval.trial}}")
    if n == int(os.environ.get("DIE", -1)):
        die()
    ask(potato_eval, "And why?", continues=first)
    assert n != int(os.environ.get("FAIL", -1))
"""


def steps(project, **where):
    rows = potato_xdist.load(store=project.store, **where).rows()
    return {row["id"].partition("::")[2]: row["steps"] for row in rows}


def questions(project):
    return {case: [step["messages"][0]["text"] for step in own] for case, own in steps(project).items()}


def conversation(n, trial=0):
    answer = {"role": "assistant", "text": "an answer"}
    question = {"role": "user", "text": f"@question {n} of trial {trial}"}
    setup = {"system": "Be brief. " * 100, "settings": {"schema": "a long schema " * 100}}
    return [
        {"model": "small", "messages": [question], "answer": answer, "setup": setup},
        {"model": "small", "messages": [{"role": "user", "text": "And why?"}], "answer": answer, "continues": 0},
    ]


ALL_CONVERSATIONS = {f"test_case[{n}]": conversation(n) for n in range(4)}


@pytest.mark.parametrize("storage", ["file", "sqlite"])
def test_each_trial_has_its_own_steps(project, storage):
    project.suite(CONVERSATIONS).pytest(f"{RECORD} --potato-repeat=2 --potato-storage={storage}").expect(0)
    expected = {f"test_case[{n}]#{trial}": conversation(n, trial) for n in range(4) for trial in range(2)}
    assert steps(project, storage=storage) == expected


def test_a_long_text_is_stored_once_in_a_shard_and_in_a_record(project):
    project.suite(CONVERSATIONS).parts(2, RECORD)
    shards = [path.read_text() for path in project.shards("*-main")]
    project.command("merge eval_store/shards").expect(0)
    files = [*shards, json.dumps(project.record())]
    assert [text.count("Be brief. " * 100) for text in files] == [1, 1, 1]
    assert [text.count("a long schema " * 100) for text in files] == [1, 1, 1]
    assert steps(project) == ALL_CONVERSATIONS


def test_a_remote_worker_relays_its_steps(project):
    project.suite(CONVERSATIONS).pytest(f"{RECORD} --dist=load --tx popen//chdir={project.path}").expect(0)
    assert steps(project) == ALL_CONVERSATIONS


def test_a_reformatted_record_keeps_its_steps(project):
    project.suite(CONVERSATIONS).pytest(RECORD).expect(0)
    project.write("eval_store/experiments/ci-0001.json", json.dumps(project.record(), indent=2, sort_keys=True))
    assert steps(project) == ALL_CONVERSATIONS


def test_records_side_by_side_keep_their_steps(project):
    project.suite(CONVERSATIONS).pytest(RECORD).expect(0)
    path = project.store / "experiments/ci-0001.json"
    other = project.write("other.json", path.read_bytes().replace(b"And why?", b"And how?"))
    run = SideBySide([Record.at(path), Record.at(other)])
    assert [run.steps_of(each)[1].messages[0].text for each in run.results()] == ["And why?", "And how?"] * 4


def test_a_killed_case_keeps_its_steps_so_far(project):
    project.suite(CONVERSATIONS).pytest(f"{RECORD} --potato-shard=1/1", DIE=3)
    project.command("merge eval_store/shards --allow-partial")
    assert steps(project) == ALL_CONVERSATIONS | {"test_case[3]": conversation(3)[:1]}


def test_a_resume_replaces_the_steps_of_a_killed_case(project):
    project.suite(CONVERSATIONS.replace('n == int(os.environ.get("DIE", -1))', "n == 2 and first_time()"))
    project.pytest(RECORD)
    project.pytest(f"{RECORD} --potato-resume").expect(0)
    assert steps(project) == ALL_CONVERSATIONS


@pytest.mark.parametrize(
    "body",
    [
        "row = potato_eval.subcase(name); ask(row, name); row.log_feedback('correct', True)",
        "ask(potato_eval, name); potato_eval.subcase(name).log_feedback('correct', True)",
    ],
    ids=["opens first", "asks first"],
)
def test_each_row_of_a_loop_has_its_own_steps(project, body):
    project.suite(f"{ASK}\ndef test_loop(potato_eval):\n    for name in 'abc':\n        {body}")
    project.pytest(RECORD).expect(0)
    assert questions(project) == {f"test_loop::{name}": [name] for name in "abc"}


def test_a_row_that_raises_has_the_step_before_that(project):
    project.suite(f"""{ASK}
def test_loop(potato_eval):
    for name in "abc":
        ask(potato_eval.subcase(name), "last")
        assert name != "a"
""")
    project.pytest(RECORD).expect(1)
    assert questions(project)["test_loop::a"] == ["last"]


def test_a_row_that_continues_a_conversation_gets_its_setup(project):
    project.suite(f"""{ASK}
def test_chat(potato_eval):
    last = None
    for n in range(3):
        last = ask(potato_eval, f"@question {{n}} of trial 0", last)
        last = ask(potato_eval, "And why?", last)
        potato_eval.subcase(n).log_feedback("correct", True)
""")
    project.pytest(RECORD).expect(0)
    assert steps(project) == {f"test_chat::{n}": conversation(n) for n in range(3)}


@pytest.mark.parametrize("options", ["--potato-calls=watch --potato-no-steps", "--potato-rate=600/min"])
def test_no_file_has_a_step_unless_steps_are_wanted(project, options):
    project.suite(CONVERSATIONS).pytest(f"--potato-experiment=demo {options}").expect(0)
    assert not any(steps(project).values())
    assert not [path for path in project.store.rglob("*") if path.is_file() and b"And why?" in path.read_bytes()]


def test_steps_beyond_the_limit_of_a_case_say_that_they_are_left_out(project):
    project.write("conftest.py", "from potato_xdist.shards import steps\nsteps.MAX_OF_A_CASE = 2_600")
    project.suite(CONVERSATIONS).pytest(RECORD).expect(0)
    answer = {"role": "assistant", "text": "<left out: the test's steps are over 2,600 characters>"}
    # The later cases count the system prompt too, though their shard has it already.
    assert steps(project) == {
        f"test_case[{n}]": [conversation(n)[0], {"model": "small", "answer": answer}] for n in range(4)
    }


@pytest.mark.parametrize("split", ["", "-n 2"])
def test_a_full_record_keeps_the_steps_of_failed_cases_first(project, split):
    project.write("conftest.py", "from potato_xdist.store import record\nrecord.MAX_STEP_CHARACTERS = 3_100")
    project.suite(CONVERSATIONS).pytest(f"{RECORD} {split}", FAIL=3).expect(1)
    answer = {"role": "assistant", "text": "<left out: the record had no room for this case's steps (2)>"}
    assert steps(project) == ALL_CONVERSATIONS | {f"test_case[{n}]": [{"model": "", "answer": answer}] for n in (1, 2)}


def test_steps_that_sqlite_has_no_room_for_cost_no_record(project):
    project.write(
        "conftest.py",
        """
        import sqlite3
        class Small(sqlite3.Connection):
            def __init__(self, *arguments, **options):
                super().__init__(*arguments, **options)
                self.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 50_000)
        sqlite3.connect = Small
        """,
    )
    project.suite(f"{ASK}\ndef test_case(potato_eval):\n    ask(potato_eval, 'word ' * 20_000)")
    project.pytest(f"{RECORD} --potato-storage=sqlite").expect(0, "recorded experiment", "the record has no steps")
    assert "left out" in steps(project, storage="sqlite")["test_case"][0]["answer"]["text"]


def test_a_secret_that_the_cut_of_a_long_text_divides_is_redacted():
    text = "x" * (MAX_TEXT - 15) + " sk-Zq8vN3xL7pR2mK9wT4yB6cD1 and more"
    kept = redacted(Step("small", answer=Message("assistant", text))).answer.text
    assert kept.lstrip("x") == " <redacted> and<cut: the text has 500,022 characters>"


def test_settings_lose_their_secrets_and_a_lone_surrogate_is_escaped():
    settings = {"servers": [{"authorization": "hunter", "url": "https://app:hunter22@tools.example"}], "top_p": 0.5}
    setup = redacted(Step("small", setup=Setup("\ud800", settings=settings))).setup
    server = {"authorization": "<redacted>", "url": "https://app:<redacted>@tools.example"}
    assert setup == Setup("\\ud800", settings={"servers": [server], "top_p": 0.5})


@pytest.mark.slow
def test_a_merge_holds_the_steps_of_one_case_at_a_time(project):
    project.suite(f"""{ASK}
@pytest.mark.parametrize("n", range(100))
def test_case(potato_eval, n):
    ask(potato_eval, f"{{n}}" + " " * int(os.environ["SIZE"]))
""")
    merge = "import tracemalloc, potato_xdist.cli as cli; tracemalloc.start(); cli.main(['merge'])"
    script = f"{merge}; print(tracemalloc.get_traced_memory()[1])"
    peaks = []
    for size in (20_000, 200_000):
        project.pytest(f"{RECORD} --potato-shard=1/1", SIZE=size).expect(0)
        done = finish(project.spawn([sys.executable, "-c", script])).expect(0, "recorded experiment")
        peaks.append(int(done.out.split()[-1]))
    assert peaks[1] - peaks[0] < 3_000_000  # of the 18 MB that the steps grew by
