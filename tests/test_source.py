"""A reader who meets a class's name can find its one definition."""

import re
from collections import Counter

from harness import REPOSITORY

CLASS = re.compile(r"^ *class _*([A-Z]\w*)[(:]", re.MULTILINE)


def test_no_two_classes_share_a_name():
    sources = [path.read_text("utf-8") for path in REPOSITORY.glob("potato_xdist/**/*.py")]
    names = Counter(name for source in sources for name in CLASS.findall(source))
    assert names["Judgement"] == 1
    assert [name for name, count in names.items() if count > 1] == []
