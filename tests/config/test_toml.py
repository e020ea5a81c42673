import pytest
from harness import TEN

NATIVE = pytest.param("tool.pytest", marks=pytest.mark.skipif(pytest.version_tuple < (9,), reason="new in pytest 9"))
pytestmark = pytest.mark.parametrize("table", [NATIVE, pytest.param("tool.pytest.ini_options", marks=pytest.mark.slow)])


def configure(project, table, *lines):
    (project.path / "pytest.ini").unlink(missing_ok=True)
    project.write("pyproject.toml", "\n".join([f"[{table}]", 'filterwarnings = ["error"]', *lines]))
    return project.suite(TEN + "    assert n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "env", "code", "texts"),
    [
        pytest.param("", {}, 0, ["18 passed", "r.md"], id="the gate is met"),
        pytest.param("", {"GOOD": 4}, 1, ["THRESHOLD FAILED"], id="the threshold is missed"),
        pytest.param("-o potato_min_pass_rate=0.95", {}, 1, [], id="the pass rate is overridden"),
    ],
)
def test_options_take_tomls_own_types(project, table, arguments, env, code, texts):
    numbers = ["potato_concurrency = 8", "potato_repeat = 2", "potato_min_pass_rate = 0.9", "potato_suite = 2027"]
    others = ['potato_threshold = ["correct=0.5"]', 'potato_report = "r.md"', "potato_no_gate = false"]
    configure(project, table, *numbers, *others)
    project.pytest(arguments, **env).expect(code, *texts)


def test_a_wrong_value_is_refused_by_name(project, table):
    for line in ("potato_repeat = 2.5", "potato_shard = [1, 3]", "potato_threshold = [{correct = 0.8}]"):
        configure(project, table, line).pytest().expect(4, f"Example: {line.split()[0]}")
