"""Which gone case is taken for which new one."""

import pytest

from potato_xdist.store.baseline_file import BaselineLine
from potato_xdist.store.old_baseline import find_renames


def line(case, inputs=None, parameters=None, key="correct"):
    return BaselineLine(case, {key: 1.0}, inputs=inputs, parameters=parameters)


def pairs(gone, new, staying=()):
    return {old.id: heir.id for old, heir in find_renames(gone, new, staying)}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (line("a.py::test"), line("b.py::test")),
        (line("a.py::test[0]", "i", "p"), line("a.py::test[first]", "i", "p")),
        (line("a.py::test[0]", parameters="p"), line("a.py::other[0]", parameters="p")),
        (line("a.py::test[0]", parameters="p"), line("a.py::test[gpt-4-0]", parameters="q")),
        (line("a.py::test"), line("a.py::test[gpt-4]", parameters="q")),
    ],
)
def test_these_are_one_case(old, new):
    assert pairs([old], [new]) == {old.id: new.id}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (line("a.py::test"), line("a.py::other")),
        (line("a.py::test[0]", "i"), line("b.py::test[0]", "j")),
        (line("a.py::test[0]", "i"), line("a.py::other[0]", "i", key="polite")),
        (line("a.py::test[0]", parameters="p"), line("a.py::test[1]", parameters="q")),
    ],
)
def test_these_are_two(old, new):
    assert pairs([old], [new]) == {}


def test_a_longer_id_is_a_new_row_if_its_neighbours_kept_theirs():
    old, new = line("a.py::test[cat]", parameters="p"), line("a.py::test[big-cat]", parameters="q")
    assert pairs([old], [new], staying={"a.py::test[dog]"}) == {}


def test_variants_with_the_same_inputs_each_keep_their_own_scores():
    gone, new = ([line(f"{file}::test[{model}]", "i") for model in "xy"] for file in ("a.py", "b.py"))
    assert pairs(gone, new) == {"a.py::test[x]": "b.py::test[x]", "a.py::test[y]": "b.py::test[y]"}


def test_a_match_that_is_not_unique_pairs_nothing():
    one, two = [line("a.py::test")], [line("b.py::test"), line("c.py::test")]
    assert pairs(one, two) == pairs(two, one) == {}
