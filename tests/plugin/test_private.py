"""Fails, by name, when pytest or xdist moves something that potato_xdist.plugin.private relies on."""

CONFTEST = """
import logging, pytest
from potato_xdist.plugin import private

def pytest_addoption(parser): parser.addoption("--flavour", default="plain")

@pytest.fixture(scope="module")
def wide(): pass

@pytest.hookimpl(trylast=True)
def pytest_generate_tests(metafunc):
    (call,) = private.planned_calls(metafunc)
    assert (call.params, call.marks) == ({"n": 1}, [])
    assert private.planned_calls(metafunc) is private.planned_calls(metafunc)

def pytest_xdist_node_collection_finished(node):
    assert private.xdist_session(node.config).sched.nodes == [node]
"""
SUITE = """
import logging
from potato_xdist.plugin import private

@pytest.mark.parametrize("n", [1])
def test_private_names(request, wide, n):
    config, definitions = request.config, private.fixture_definitions(request.node)
    assert private.rightful_root(config) == (HERE, HERE / "pytest.ini")
    assert ("--numprocesses", "numprocesses", None) in private.declared_options(config)
    assert ("--flavour", "flavour", "plain") in private.declared_options(config)
    assert "testpaths" in private.declared_ini_keys(config)
    assert private.argument_names(request.node) == ("request", "wide", "n")
    assert {name: (each.scope, private.is_parameter(each)) for name, each in definitions.items()} == {
        "wide": ("module", False), "n": ("function", True)
    }
    assert private.fixture_definition(request.node, "wide") is definitions["wide"]
    assert private.log_report_handler(config) in logging.getLogger().handlers
    assert private.log_level(config) == logging.INFO
"""


def test_every_private_name_is_where_we_expect_it(project):
    project.write("conftest.py", CONFTEST)
    project.suite(SUITE).pytest("-n 1 --log-level INFO").expect(0, "1 passed")
