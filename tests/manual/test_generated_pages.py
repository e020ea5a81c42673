"""The pages that come from the code are current and complete, and the defaults that they give are the real ones."""

import re

import pytest
from generate import GENERATED, PAGES, REFERENCE, current_text

import potato_xdist
from potato_xdist.config.options import COMMAND_LINE_ONLY, OPTIONS
from potato_xdist.config.settings import Settings

# Their defaults depend on the run, so the manual gives them in words.
IN_WORDS = ("run-id", "repeat")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_page_is_current(page):
    assert page.read_text("utf-8") == current_text(page), "run tests/manual/generate.py"


def test_every_public_name_is_on_the_page_of_the_api():
    parts = GENERATED.findall((REFERENCE / "python-api.md").read_text("utf-8"))
    assert sorted(re.sub(" as .*", "", name) for _, name, _ in parts) == sorted(potato_xdist.__all__)


@pytest.mark.parametrize("option", [each for each in OPTIONS if each.name not in IN_WORDS], ids=lambda each: each.name)
def test_the_default_that_is_shown_is_the_real_one(option):
    unset = Settings.of({})
    if option.default:
        assert Settings.of({option.field: option.parse(option.default)}) == unset
    elif option.name != "no-steps":  # Without --potato-calls there are no steps to keep.
        assert not getattr(unset.gate if hasattr(unset.gate, option.field) else unset, option.field)


@pytest.mark.parametrize(
    "option", [each for each in OPTIONS if each.name in COMMAND_LINE_ONLY], ids=lambda each: each.name
)
def test_an_option_that_is_shown_without_a_variable_has_none(project, option):
    project.pytest(**{option.variable: option.example}).expect(4, "Give it on the command line")
