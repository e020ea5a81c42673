"""A run says what it sent differently from its baseline, and whether the provider or the judge changed."""

import json

import pytest
from runs import Cases, case, judge
from suites import ASK

from potato_xdist.config.gate import Gate
from potato_xdist.model.step_digests import Digester, digest_of_bytes, digests_to_store, for_baseline, from_baseline
from potato_xdist.model.steps import Message, Setup, Step, ToolCall
from potato_xdist.reports.clues import step_clues
from potato_xdist.scoring.baseline import Baseline, Pairing
from potato_xdist.scoring.explain.sent import SentItem, StepComparison

SUITE = f"""{ASK}
import uuid
def chat(system, prompt, **more):
    return ask("", messages=[dict(role="system", content=system), dict(role="user", content=prompt)], **more)

@pytest.mark.parametrize("n", range(int(os.environ.get("CASES", 24))))
def test_case(potato_eval, n):
    is_broken = "BROKEN" in os.environ and n < 8
    documents = "" if is_broken and os.environ["BROKEN"] == "retriever" else "The private policy."
    model = os.environ.get("MODEL", "gpt-4o-mini")
    chat(f"Help with ticket {{uuid.uuid4()}}.", f"{{documents}} Question {{n}}", model=model)
    potato_eval.log_outputs("bad" if is_broken else "good")
    with potato_eval.judging():
        chat(os.environ.get("RUBRIC", "Be strict."), "Mark it.", model="gpt-4o")
    potato_eval.log_feedback("correct", "RUBRIC" in os.environ or (n < 16 and not is_broken))
"""
GATE = "--potato-calls=watch --potato-baseline=base.json --potato-no-regression=correct"


@pytest.fixture
def accepted(project, server):
    project.suite(SUITE).commit()
    project.pytest(f"{GATE} --potato-accept").expect(0)
    return project


@pytest.mark.parametrize("option", ["", "--potato-no-steps"])
def test_a_broken_retriever_is_named_with_how_its_cases_and_the_rest_moved(accepted, option):
    done = accepted.pytest(f"{GATE} {option}", BROKEN="retriever").expect(1)
    assert (
        "\nsent differently: the first message, in 8 of 24 cases. "
        "There correct went from 1 to 0; in 16 without a difference it stayed at 0.500\n"
    ) in done.out
    assert len(accepted.record()["details"]["summary"]["clues"]) == 1
    assert "private" not in (accepted.path / "base.json").read_text()


def test_a_drop_with_nothing_sent_differently_lists_what_was_compared(accepted):
    compared = "system prompts, tools, models, settings and first messages"
    accepted.pytest(GATE, BROKEN="model").expect(1, f"sent as before in all 24 cases, dates and ids aside: {compared}")


def test_another_model_is_named_once(accepted):
    done = accepted.pytest(GATE, BROKEN="model", MODEL="gpt-4.1")
    done.expect(1, "sent differently: the model (gpt-4.1, in place of gpt-4o-mini), in all 24 cases")
    assert "the models called" not in done.out


def test_a_green_run_says_that_its_judge_got_laxer_and_which_files_changed(accepted):
    accepted.write("test_suite.py", (accepted.path / "test_suite.py").read_text() + "# Laxer.\n")
    accepted.pytest(GATE, BROKEN="model", RUBRIC="Be kind.").expect(
        0,
        "the judge has another system prompt than in the baseline; "
        "with the same outputs as before, correct is lower in 0 cases and higher in 8",
        "changed since base.json: test_suite.py",
    )


def test_an_unchanged_green_run_has_no_clue(accepted):
    assert "changed since" not in accepted.pytest(GATE).expect(0).out
    assert accepted.record()["details"]["summary"]["clues"] == []


def test_a_baseline_without_digests_gives_the_same_verdict_and_no_clue(accepted):
    baseline = json.loads((accepted.path / "base.json").read_text())
    for line in baseline["cases"]:
        del line["steps"]
    accepted.write("base.json", json.dumps(baseline))
    accepted.pytest(GATE, BROKEN="retriever").expect(1, "REGRESSION FAILED")
    assert accepted.record()["details"]["summary"]["clues"] == []


def test_accepting_new_cases_under_another_rubric_only_adds_their_lines(accepted):
    before = (accepted.path / "base.json").read_text().splitlines()
    accepted.pytest(f"{GATE} --potato-accept-new", CASES=25, RUBRIC="Be kind.").expect(0)
    after = (accepted.path / "base.json").read_text().splitlines()
    [added] = [line for line in after if line not in before]
    assert '"steps": "c' in added
    assert len(after) == len(before) + 1


def test_the_rows_of_a_loop_are_compared_one_by_one(project, server):
    loop = SUITE.replace('@pytest.mark.parametrize("n", range(int(os.environ.get("CASES", 24))))', "")
    loop = loop.replace("test_case(potato_eval, n)", "row(potato_eval, n)")
    project.suite(f"""{loop}
def test_loop(potato_eval):
    for n in range(24):
        row(potato_eval.subcase(str(n)), n)
""")
    project.pytest(f"{GATE} --potato-accept").expect(0)
    project.pytest(GATE, BROKEN="retriever").expect(1, "sent differently: the first message, in 8 of 24 cases")


def test_only_a_drop_in_what_was_sent_as_before_is_put_down_to_the_provider():
    def about(prompt):
        old, new = ([case(f"test[{n}]", {"k": score}) for n in range(10)] for score in (True, False))
        for before, now in zip(old, new, strict=True):
            before.step_digests = digests([opening(fingerprint="old")])
            now.step_digests = digests([opening(prompt, fingerprint="new")])
        run = Cases(new)
        pairing = Pairing(run, Baseline("old", Cases(old)))
        clues = step_clues(judge(run, Gate(no_regression=["k"]), pairing), run.table, pairing).clues
        return [clue["about"] for clue in clues if "fingerprint" in clue["text"]]

    assert about("Help.") == ["this change"]
    assert about("Be brief.") == ["what was sent"]


def opening(system="Help.", prompt="Hello", answer="Hi", calls=(), **more):
    return Step("small", [Message("user", prompt)], Message("assistant", answer, calls), Setup(system), **more)


def digests(steps, outputs=None):
    return digests_to_store(list(map(Digester().add, steps)), outputs and digest_of_bytes(outputs.encode()))


def compared(before, now):
    """Each is a list of the steps of the trials of every one of 10 cases."""
    tables = []
    for trials in (now, before):
        results = [case(f"test[{n}]", {"k": 1}, trial=trial) for n in range(10) for trial in range(len(trials))]
        for result in results:
            steps = trials[result.trial]
            result.step_digests = digests(steps(result.id) if callable(steps) else steps)
        tables.append(Cases(results).table)
    return StepComparison(*tables)


FIND = ToolCall("find", "{}")
LONG = "An answer of the model's own, number "


def with_result(result, between=()):
    answer = Message("tool", result, result_of=FIND)
    return [opening(calls=[FIND]), *between, Step("small", [answer], setup=Setup(), continues=0)]


@pytest.mark.parametrize(
    ("before", "now", "parts"),
    [
        pytest.param([[opening("A")]], [[opening("B")]], [SentItem("system")], id="a prompt"),
        pytest.param([[opening("On 2027-01-02T10:00:01Z")]], [[opening("On 2028-11-12")]], [], id="a date"),
        pytest.param([[opening("A")], [opening("B")]], [[opening("C")]], [], id="what varies between trials"),
        pytest.param([with_result("1")], [with_result("2")], [SentItem("tool_result", "find")], id="a tool's result"),
        pytest.param(
            [with_result("1", [opening(answer="1")])], [with_result("2", [opening(answer="2")])], [], id="a sub-agent"
        ),
        pytest.param(
            [[opening(answer=f"{LONG}1"), opening("A", f"{LONG}1")]],
            [[opening(answer=f"{LONG}2"), opening("B", f"{LONG}2")]],
            [SentItem("system")],
            id="a prompt after a model's text",
        ),
        pytest.param(
            [lambda case: [opening(answer="a"), opening(f"A for {case}")]],
            [lambda case: [opening(answer="b"), opening(f"B for {case}")]],
            [],
            id="another route",
        ),
        pytest.param([[opening("A"), opening("B")]], [[opening("B"), opening("A")]], [], id="calls that overlap"),
    ],
)
def test_what_counts_as_sent_differently(before, now, parts):
    assert list(compared(before, now).sent.differing) == parts


@pytest.mark.parametrize("part", ["answered_by", "fingerprint"])
def test_the_provider_changed_only_if_all_that_it_reports_is_new(part):
    old, new = [opening(**{part: "old"})], [opening(**{part: "new"})]
    assert compared([old], [new]).provider_changed(part)
    assert not compared([old], [lambda case: old if "3" in case else new]).provider_changed(part)
    assert not compared([[opening()]], [new]).provider_changed(part)


def test_a_long_case_adds_under_200_bytes_to_a_baseline_and_keeps_each_trials_outputs():
    trials = [digests([opening(answer=f"{trial} {n}") for n in range(50)], str(trial)) for trial in range(20)]
    kept = for_baseline(trials, with_outputs=True)
    assert len(f', "steps": "{kept}"') < 200
    assert [each[-5:] for each in from_baseline(kept, 20)[:8]] == [each[-5:] for each in trials[:8]]
