import pytest

from potato_xdist.reports.wording import lines
from potato_xdist.scoring.problems import Kind, Problem


@pytest.mark.parametrize("kind", Kind)
def test_each_kind_of_problem_has_words_in_which_users_text_stays_text(kind):
    text = "{key} %s"
    said = lines([Problem(kind, text, (text,), text, text, (text, text), 2, "pair", 3, means=(1, 0.5))])
    assert all(said)
    assert "{" not in "".join(said).replace("{key}", "")
