"""What the plugin adds to pytest's own time."""

import csv
import gzip
import json
import random
import sysconfig
from functools import partial
from pathlib import Path

from measure import Timed, against, peer, pytest, side_by_side, text

OFF = "-p no:potato_xdist"
ROWS = "import json, pytest\nROWS = [json.loads(line) for line in open('rows.jsonl')]\n"
EACH_ROW = "@pytest.mark.parametrize('case', ROWS, ids=[row['id'] for row in ROWS])\n"
LOGGING = """def test_case(potato_eval, case):
    potato_eval.log_inputs({"id": case["id"]})
    potato_eval.log_outputs(case["a"])
    potato_eval.log_feedback("correct", len(case["id"]) % 2)
"""
DISTANCE = """def test_case(potato_eval, case):
    potato_eval.log_feedback("distance", expect.edit_distance(case["a"], case["b"]).value)
"""
DO_NOTHING = """class Nothing:
    def log_inputs(self, value): pass
    def log_outputs(self, value): pass
    def log_feedback(self, key, score): pass
@pytest.fixture
def potato_eval(): return Nothing()
"""
PYTEST_EVALS = """@pytest.mark.eval(name="d")
def test_case(eval_bag, case):
    eval_bag.inputs, eval_bag.outputs, eval_bag.correct = {"id": case["id"]}, case["a"], len(case["id"]) % 2
"""
LANGSMITH = """@pytest.mark.langsmith
def test_case(case):
    testing.log_inputs({"id": case["id"]})
    testing.log_outputs({"a": case["a"]})
    testing.log_feedback(key="correct", score=len(case["id"]) % 2)
"""


def write_rows(folder, seed, count, size=1_000):
    choose = random.Random(seed)
    rows = ({"id": f"q{n}", "a": text(choose, size), "b": text(choose, size)} for n in range(count))
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def suite(folder, name, source):
    (folder / f"test_{name}.py").write_text(source)
    return f"test_{name}.py"


def recording(folder, seed):
    """5,000 instant cases with 1 kB outputs, -n 2, recorded, against a fixture that does nothing"""
    write_rows(folder, seed, 5_000)
    run = partial(Timed, folder=folder, expect="5000 passed")
    floor = suite(folder, "floor", ROWS + DO_NOTHING + EACH_ROW + LOGGING)
    ours = suite(folder, "ours", ROWS + EACH_ROW + LOGGING)
    nothing, recorded = side_by_side(
        5,
        lambda: run(pytest(f"{floor} -n 2 {OFF}")),
        lambda: run(pytest(f"{ours} -n 2 --potato-experiment=d --potato-threshold=correct=0")),
    )
    yield f"{recorded:.2f} s and {nothing:.2f} s: {against('ratio', recorded / nothing, at_most=1.10)}"


def recording_of_peers(folder, seed):
    """the same cases under pytest-evals and LangSmith's plugin, against a fixture that does nothing"""
    write_rows(folder, seed, 5_000)
    run = partial(Timed, folder=folder, expect="5000 passed")
    floor = suite(folder, "floor", ROWS + DO_NOTHING + EACH_ROW + LOGGING)
    evals = suite(folder, "evals", ROWS + EACH_ROW + PYTEST_EVALS)
    smith = suite(folder, "smith", "from langsmith import testing\n" + ROWS + EACH_ROW + LANGSMITH)
    nothing, *peers = side_by_side(
        5,
        lambda: run(pytest(f"{floor} -n 2 {OFF}")),
        lambda: run(pytest(f"{evals} -n 2 --run-eval", peer("pytest-evals"))),
        lambda: run(pytest(f"{smith} -n 2", peer("langsmith")), LANGSMITH_TEST_TRACKING="false"),
    )
    yield f"{against('pytest-evals', peers[0] / nothing)}, {against('LangSmith (dry run)', peers[1] / nothing)}"


def idle(folder, seed):
    """5,000 ordinary tests with the plugin idle, against the plugin off"""
    source = (
        f"import pytest\n@pytest.mark.parametrize('n', range({seed}, {seed} + 100))\ndef test_it(n): assert n >= 0\n"
    )
    for number in range(50):
        suite(folder, number, source)
    run = partial(Timed, folder=folder, expect="5000 passed")
    off, on = side_by_side(5, lambda: run(pytest(OFF)), lambda: run(pytest("")))
    yield f"{on:.2f} s and {off:.2f} s: {against('ratio', on / off, at_most=1.02)}"


def adopting(folder, seed):
    """what --potato-evals adds to each of 5,000 instant tests that record one score, against the plugin off"""
    source = f"import pytest\n@pytest.mark.llm\n@pytest.mark.parametrize('n', range({seed}, {seed} + 5_000))\n"
    suite(folder, "existing", source + "def test_it(record_property, n): record_property('correct', n % 5 > 0)\n")
    (folder / "pytest.ini").write_text("[pytest]\nmarkers = llm\n")
    run = partial(Timed, folder=folder, expect="5000 passed")
    gate = "--potato-evals=llm --potato-threshold=correct=0.5"
    off, on = side_by_side(5, lambda: run(pytest(OFF)), lambda: run(pytest(gate)))
    yield f"{on:.2f} s and {off:.2f} s: {against('a case takes', (on - off) / 5, at_most=0.3, unit=' ms')}"


def first_run(folder, seed):
    """10 cases, recorded, with only the bytecode that pip made, against a fixture that does nothing"""
    write_rows(folder, seed, 10)
    for cached in Path(sysconfig.get_path("purelib")).rglob("*-pytest-*.pyc"):
        cached.unlink()
    run = partial(Timed, folder=folder, expect="10 passed", PYTHONDONTWRITEBYTECODE="1")
    # The fixture's name alone would wake the plugin.
    floor = suite(folder, "floor", (ROWS + DO_NOTHING + EACH_ROW + LOGGING).replace("potato_eval", "nothing"))
    ours = suite(folder, "ours", ROWS + EACH_ROW + LOGGING)
    off, unused, recorded = side_by_side(
        9,
        lambda: run(pytest(f"{floor} {OFF}")),
        lambda: run(pytest(floor)),
        lambda: run(pytest(f"{ours} --potato-experiment=d")),
    )
    yield f"{off:.2f} s with the plugin off; idle adds {unused - off:.2f} s, and recording {recorded - off:.2f} s"


def edit_distance(folder, seed):
    """100 cases that each take the edit distance of two 1 kB texts, against Potato"""
    write_rows(folder, seed, 100)
    suite(folder, "it", f"from potato.testing import expect\n{ROWS}{EACH_ROW}{DISTANCE}")
    run = partial(Timed, folder=folder, expect="100 passed")
    ours, potato = side_by_side(1, lambda: run(pytest("")), lambda: run(pytest("", peer("potato-annotation"))))
    yield f"{ours:.2f} s and {potato:.2f} s: {against('faster by', potato / ours, at_least=20)}"


# For each format, how a plain suite would read it.
READERS = {
    "jsonl": "import json\nROWS = [json.loads(line) for line in open(PATH)]",
    "jsonl.gz": "import gzip, json\nROWS = [json.loads(line) for line in gzip.open(PATH, 'rt')]",
    "json": "import json\nROWS = json.load(open(PATH))",
    "csv": "import csv\nROWS = list(csv.DictReader(open(PATH, newline='')))",
    "tsv": "import csv\nROWS = list(csv.DictReader(open(PATH, newline=''), delimiter='\\t'))",
    "yaml": "import yaml\nROWS = yaml.load(open(PATH), yaml.CSafeLoader)",
    "xlsx": "import openpyxl\nnames, *rest = openpyxl.load_workbook(PATH, read_only=True).active.values\n"
    "ROWS = [dict(zip(names, row)) for row in rest]",
    "folder": "import glob, json\nROWS = [json.load(open(path)) for path in sorted(glob.glob(PATH + '/*.json'))]",
}


def write_formats(folder):
    """rows.jsonl in each other format."""
    import openpyxl
    import yaml

    lines = (folder / "rows.jsonl").read_bytes()
    rows = [json.loads(line) for line in lines.splitlines()]
    table = [list(rows[0]), *(list(row.values()) for row in rows)]
    (folder / "rows.jsonl.gz").write_bytes(gzip.compress(lines, 1))
    (folder / "rows.json").write_text(json.dumps(rows))
    (folder / "rows.yaml").write_text(yaml.dump(rows, Dumper=yaml.CSafeDumper))
    for suffix, separator in (("csv", ","), ("tsv", "\t")):
        with open(folder / f"rows.{suffix}", "w", newline="") as file:
            csv.writer(file, delimiter=separator).writerows(table)
    book = openpyxl.Workbook()
    for row in table:
        book.active.append(row)
    book.save(folder / "rows.xlsx")
    (folder / "rows.folder").mkdir(exist_ok=True)
    for row in rows:
        (folder / "rows.folder" / f"{row['id']}.json").write_text(json.dumps(row))


def collection(folder, seed, count=50_000):
    """collecting 50,000 rows of each format with @cases, against a plain parametrize with the plugin off"""
    write_rows(folder, seed, count, size=200)
    write_formats(folder)
    run = partial(Timed, folder=folder, expect=str(count))
    for format, reader in READERS.items():
        name, path, test = format.replace(".", "_"), f"rows.{format}", "def test_case(case): pass"
        plain = suite(folder, f"plain_{name}", f"import pytest\nPATH = {path!r}\n{reader}\n{EACH_ROW}{test}")
        ours = suite(folder, f"ours_{name}", f"from potato_xdist import cases\n@cases({path!r})\n{test}")
        floor, cases = side_by_side(
            2, partial(run, pytest(f"{plain} --co {OFF}")), partial(run, pytest(f"{ours} --co"))
        )
        yield f"{format}: {cases:.2f} s and {floor:.2f} s: {against('ratio', cases / floor, at_most=1.2)}"
