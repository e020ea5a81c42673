"""Fails, by name, when pytest or xdist moves something that potato_xdist.plugin.compat.pytest_compat relies on."""

CONFTEST = """
import logging, pytest
from potato_xdist.plugin.compat import pytest_compat

def pytest_addoption(parser):
    parser.addoption("--flavour", default="plain")

@pytest.fixture(scope="module")
def wide():
    pass

@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc):
    (call,) = pytest_compat.planned_calls(metafunc)
    assert (call.params, call.marks) == ({"n": 1}, [])
    assert pytest_compat.planned_calls(metafunc) is pytest_compat.planned_calls(metafunc)
"""
SUITE = """
import logging
from potato_xdist.plugin.compat import pytest_compat

@pytest.mark.parametrize("n", [1])
def test_private_names(request, wide, n):
    config, definitions = request.config, pytest_compat.fixture_definitions(request.node)
    assert pytest_compat.rightful_root(config) == (HERE, HERE / "pytest.ini")
    assert ("--numprocesses", "numprocesses", None) in pytest_compat.declared_options(config)
    assert ("--flavour", "flavour", "plain") in pytest_compat.declared_options(config)
    assert "testpaths" in pytest_compat.declared_ini_keys(config)
    assert pytest_compat.argument_names(request.node) == ("request", "wide", "n")
    assert {name: (each.scope, pytest_compat.is_parameter(each)) for name, each in definitions.items()} == {
        "wide": ("module", False), "n": ("function", True)
    }
    assert pytest_compat.fixture_definition(request.node, "wide") is definitions["wide"]
    assert pytest_compat.log_report_handler(config) in logging.getLogger().handlers
    assert pytest_compat.log_level(config) == logging.INFO

@pytest.mark.parametrize("n", [1])
def test_private_names_of_the_standard_library(monkeypatch, n):
    import asyncio, contextvars, sys
    from unittest import mock
    entries = [*pytest_compat.mock_entry_points(mock), (pytest_compat.signal_implementation(), "signal")]
    uses = [mock.patch("os.nice").start, mock.patch.dict({}).start, lambda: signal.signal(signal.SIGINT, None)]
    for (owner, name), use in zip(entries, uses):
        with monkeypatch.context() as patches, pytest.raises(ZeroDivisionError):
            patches.setattr(owner, name, lambda *_: 1 / 0)
            use()
    loop, context = asyncio.new_event_loop(), contextvars.Context()
    loop.call_soon(sys.exit, context=context)
    with pytest.raises(SystemExit) as raised:
        loop.run_forever()
    loop.close()
    assert pytest_compat.context_of_callback(raised.value) is context
"""


def test_every_private_name_is_where_we_expect_it(project):
    project.write("conftest.py", CONFTEST)
    project.suite(SUITE).pytest("-n 1 --log-level INFO").expect(0, "2 passed")


def test_a_comparison_outside_any_test_is_heard(project):
    conftest = """
    from potato_xdist.plugin.compat import pytest_compat

    def pytest_sessionfinish(session):
        pytest_compat.hear_comparisons_between_tests(session.config, lambda *heard: print("heard", heard))
        try:
            assert 1 + 1 == 3
        except AssertionError:
            pass
    """
    project.write("conftest.py", conftest)
    project.suite("def test_it(): pass").pytest().expect(0, "heard ('==', 2, 3)")
