"""A test that lacks a library is skipped or fails by that library's name, and takes no others with it."""

import shutil
import sys

import pytest
from harness import REPOSITORY, TEN, finish

TESTS = REPOSITORY / "tests"
# This runs pytest with only what `pip install potato-xdist` brings.
WITHOUT_LIBRARIES = """
import sys
from importlib.machinery import PathFinder
REQUIRED = "potato_xdist pytest _pytest py pluggy iniconfig packaging pygments xdist execnet".split()
REQUIRED += "filelock msgspec orjson rapidfuzz jinja2 markupsafe wrapt".split()
def find_spec(_, name, path=None, target=None, usual=PathFinder.find_spec):
    spec = usual(name, path, target)
    is_installed = spec and "-packages" in f"{spec.origin} {spec.submodule_search_locations}"
    return None if is_installed and name.partition(".")[0] not in REQUIRED else spec
PathFinder.find_spec = classmethod(find_spec)
import pytest
sys.exit(pytest.main(["-p", "no:cacheprovider", *sys.argv[1:]]))
"""
# Each of these files is about one library, or about files that only it can read.
NEED_A_LIBRARY_THROUGHOUT = {
    "tests/end_to_end/test_action.py",
    "tests/end_to_end/test_first_gate.py",
    "tests/end_to_end/test_recipes.py",
    "tests/model/test_numpy_values.py",
}
SOME_NEED_A_LIBRARY = """
from optional import Library, needs
from properties import given, st
numpy = Library("numpy")
def test_at_first_use(): assert numpy.ones(1)
@needs("json", "requests")
def test_marked(): import requests
@given(st.integers() | st.none())
def test_property(value): assert value == value
def test_without_any(): pass
"""


def without_libraries(project, *arguments, cwd=None):
    return finish(project.spawn([sys.executable, "-c", WITHOUT_LIBRARIES, *arguments], cwd=cwd))


def test_every_file_is_collected_without_the_libraries_of_the_test_extra(project):
    out = without_libraries(project, "--collect-only", "-qq", cwd=REPOSITORY).out
    files = {path.relative_to(REPOSITORY).as_posix() for path in TESTS.rglob("test_*.py")}
    assert {file for file in files if f"\n{file}: " not in f"\n{out}"} == NEED_A_LIBRARY_THROUGHOUT, out


def test_a_test_is_skipped_by_the_name_of_what_it_lacks_and_its_neighbour_runs(project):
    for helper in ("optional.py", "properties.py"):
        shutil.copy(TESTS / helper, project.path)
    project.suite(SOME_NEED_A_LIBRARY)
    reasons = ("could not import 'numpy'", "needs requests", "needs hypothesis")
    without_libraries(project, "-rs").expect(0, "1 passed, 3 skipped", *reasons)


def test_a_library_that_the_warm_server_lacks_fails_only_the_run_that_imports_it(project, capsys):
    project.libraries = ("absent_library",)
    project.suite(TEN).pytest().expect(0, "10 passed")
    assert "absent_library" not in capsys.readouterr().out

    project.suite(f"import absent_library{TEN}").pytest().expect(pytest.ExitCode.INTERRUPTED)
    assert "No module named 'absent_library'" in capsys.readouterr().out  # which pytest shows if a test fails
