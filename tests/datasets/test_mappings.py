"""Which list of a JSON or YAML mapping holds the cases."""

import json

import pytest

from potato_xdist.errors import UsageError

CASES, OTHER = [{"q": "x"}, {"q": "y"}], [{"id": "a-model"}]


@pytest.mark.parametrize("name", ["a.json", "a.yaml"])
@pytest.mark.parametrize(
    ("document", "key"),
    [
        *(({"evaluators": OTHER, usual: CASES}, None) for usual in ("cases", "tests", "examples", "rows", "Data")),
        ({"name": "set", "questions": CASES}, None),
        ({"train": OTHER, "test": CASES}, "test"),
        ({"cases": OTHER, "hard": CASES}, "hard"),
        ({"id": "chat", "turns": CASES}, "turns"),
    ],
)
def test_the_cases_are_found(read, name, document, key):
    dataset = read(name, json.dumps(document), key=key)
    assert dataset.rows == CASES
    assert "were not read" in dataset.notes[0]


@pytest.mark.parametrize(
    ("document", "key", "message"),
    [
        ({"providers": OTHER, "tests": "file://rows.csv"}, None, "'tests' holds no list of cases"),
        ({"description": "set", "tests": "file://rows.csv"}, None, "'tests' holds no list of cases"),
        ({"providers": OTHER, "tests": ["file://rows.csv"]}, None, "'tests' holds no list of cases"),
        ({"cases": [], "skipped": OTHER}, None, "'cases' holds no list of cases"),
        ({"cases": CASES, "examples": OTHER}, None, "which list.*key='cases', key='examples'"),
        ({"providers": OTHER, "prompts": ["hi"]}, None, "which list"),
        ({"cases": CASES}, "test", "no key 'test'.*key='cases'"),
        ({"cases": [*CASES, "z"]}, None, "item 3 is not"),
        (CASES, "cases", "Remove key="),
        ({"cases": CASES}, ["cases"], "take a name"),
    ],
)
def test_no_other_list_is_taken_for_the_cases(read, document, key, message):
    with pytest.raises(UsageError, match=message):
        read("a.json", json.dumps(document), key=key)


def test_an_argument_for_another_format_is_refused(read):
    for argument in ("key", "sheet"):
        with pytest.raises(UsageError, match=f"{argument}= is only for"):
            read("a.csv", "q\nx\n", **{argument: "cases"})


WITH_CASES = "cases:\n- inputs: hello\n- inputs: bonjour\nevaluators:\n- MaxDuration: 2\n"
WITH_PROVIDERS = "providers:\n- inputs: a-model\ntests: file://rows.csv\n"


@pytest.mark.parametrize(
    ("content", "key", "code", "text"),
    [
        pytest.param(WITH_CASES, None, 0, "2 passed", id="cases beside evaluators"),
        pytest.param(WITH_PROVIDERS, None, 2, "'tests' holds no list of cases", id="only providers"),
        pytest.param(WITH_PROVIDERS, "providers", 0, "1 passed", id="unless the key names them"),
    ],
)
def test_a_run_reads_the_cases_and_never_the_providers(project, content, key, code, text):
    project.write("a.yaml", content)
    project.suite(f"""
    from potato_xdist import cases

    @cases("a.yaml", key={key!r})
    def test_it(case):
        assert case["inputs"]
    """)
    project.pytest().expect(code, text)


@pytest.mark.parametrize("name", ["task.json", "task.yaml"])
@pytest.mark.parametrize(
    "fields",
    [
        {"steps": ["open", "pay"], "expected": ["paid", "closed"]},
        {"steps": ["open", "pay"]},
        {"steps": [], "user": {"name": "a", "orders": [{"id": 1}]}},
        {"turns": [{"role": "user"}], "expected": ["paid"]},
    ],
)
def test_one_object_is_one_case_alone_and_in_its_folder(read, name, fields):
    task = {"id": "task", **fields}
    alone, in_folder = read(name, json.dumps(task)), read(".")
    assert alone.rows == in_folder.rows == [task]
    assert alone.ids == in_folder.ids == ["task"]


def test_an_object_that_may_hold_cases_says_how_to_read_it_as_one(read):
    task = {"actions": OTHER, "checks": CASES}
    with pytest.raises(UsageError, match="put it in a list, or give @cases its folder"):
        read("task.json", json.dumps(task))
    assert read(".").rows == read("task.json", json.dumps([task])).rows == [task]
