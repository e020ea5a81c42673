"""Properties, on seeded suites: a team's ordinary changes turn no red run green, and no green run red."""

import json
import random
from dataclasses import dataclass, field, replace

import pytest
from harness import slow_after
from test_keys import SHARED, SPELLINGS, function


@pytest.mark.parametrize("seed", slow_after(2, range(4)))
def test_no_refactoring_of_its_logging_turns_a_red_run_green(project, seed):
    choose = random.Random(seed)
    gate = choose.choice(["correct=0.9", "'count(correct)>=1'", "'min(correct)>=1'"])
    unscored = ["fail", "2%", "zero", "90%"][seed]
    gate = f"--potato-threshold={'correct=0.9' if unscored == 'zero' else gate} --potato-unscored={unscored}"
    project.suite(SHARED + function("hard", "literal")).pytest(gate).expect(0)
    for spelling in ["literal", *choose.sample(sorted(SPELLINGS), 5)]:
        source = function("hard", spelling).replace("range(20)", f"range({choose.randint(2, 20)})")
        if choose.random() < 0.5:
            source = source.replace('potato_eval.log_feedback("tone", 1)', "pass")
        project.suite(SHARED + source).pytest(gate, DOWN=1).expect(1, "THRESHOLD FAILED", "verdict: FAILED")


@dataclass
class Suite:
    """One function over `rows`, and another that never changes."""

    ids: str  # where they come from: a "column", the rows' "content", or their "position"
    rows: list
    file: str = "test_rows.py"
    name: str = "test_rows"
    columns: dict = field(default_factory=dict)
    skipped: tuple = ()

    def write(self, project):
        for old in project.path.glob("test_*.py"):
            old.unlink()
        rows = [{"question": f"What is the sum of {n}?", **self.columns} for n in self.rows]
        for n, row in zip(self.rows, rows, strict=True):
            row.update({"id": f"q{n}"} if self.ids == "column" else {})
        cases = f"pytest.mark.parametrize('case', {rows})" if self.ids == "position" else f"cases({rows})"
        project.write(
            "conftest.py",
            f"""
            import pytest
            def pytest_collection_modifyitems(items):
                for item in items:
                    if any(f" {{n}}?" in str(item.callspec.params) for n in {self.skipped}):
                        item.add_marker(pytest.mark.skip)
            """,
        )
        steady = "@pytest.mark.parametrize('n', range(50))\ndef test_it(potato_eval, n): "
        project.suite(f"{steady}potato_eval.log_feedback('correct', True)", "test_steady.py")
        source = f"""
        from potato_xdist import cases
        @{cases}
        def {self.name}(potato_eval, case):
            potato_eval.log_inputs(case["question"])
            potato_eval.log_feedback("correct", int(case["question"][19:-1]) not in eval(os.environ["WRONG"]))
        """
        return project.suite(source, self.file)


def with_a_baseline(project, seed):
    """Returns the seeded chooser, the suite, the rows that were always wrong, and the gate."""
    choose = random.Random(seed)
    suite, hard = Suite(["column", "content", "position"][seed % 3], [*range(40)]), choose.sample(range(40), 8)
    suite.write(project).pytest("--potato-experiment=d", WRONG=hard).expect(0)
    baseline = choose.choice(["base.json", "ci-0001", "latest"])
    project.command("accept latest --to=base.json").expect(0)
    check = choose.choice(["no-regression=correct", "threshold='delta(correct)>=-0.05'"])
    unscored = choose.choice(["fail", "zero", "ignore", "50%"])
    gate = f"--potato-experiment=d --potato-baseline={baseline} --potato-{check} --potato-unscored={unscored}"
    return choose, suite, hard, gate


@pytest.mark.parametrize("seed", slow_after(2, range(6)))
def test_no_rename_edit_or_removal_turns_a_red_comparison_green(project, seed):
    choose, suite, hard, gate = with_a_baseline(project, seed)
    broken = choose.sample([n for n in suite.rows if n not in hard], 10)
    changes = [
        lambda each: replace(each, name="test_renamed"),
        lambda each: replace(each, file="test_moved.py"),
        lambda each: replace(each, columns={"topic": "sums"}),
        lambda each: replace(each, rows=choose.sample(each.rows, len(each.rows))),
        lambda each: replace(each, rows=[n for n in each.rows if n not in broken]),
        lambda each: replace(each, skipped=tuple(broken)),
    ]
    first, second = choose.sample(changes, 2)
    for changed in (suite, *(change(suite) for change in changes), first(second(suite))):
        changed.write(project).pytest(gate, WRONG=hard + broken).expect(1, "verdict: FAILED")


@pytest.mark.parametrize("seed", slow_after(2, range(6)))
def test_no_new_row_new_order_or_split_turns_a_green_run_red(project, seed):
    choose, suite, hard, gate = with_a_baseline(project, seed)
    rows = [*suite.rows, *range(100, 100 + choose.randint(1, 5))]
    replace(suite, rows=rows).write(project).pytest(gate, WRONG=hard).expect(0)
    if suite.ids != "position":
        replace(suite, rows=choose.sample(rows, len(rows))).write(project).pytest(gate, WRONG=hard).expect(0)
    assert {part.code for part in project.parts(choose.randint(2, 3), gate, WRONG=hard)} == {0}
    assert json.loads(project.command("merge --json").expect(0).out)["verdict"] == "passed"
