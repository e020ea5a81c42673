"""A reader who meets a class's name can find its one definition."""

import ast
from collections import Counter

from harness import REPOSITORY


def test_no_two_classes_share_a_name():
    modules = [ast.parse(path.read_text("utf-8")) for path in REPOSITORY.glob("potato_xdist/**/*.py")]
    classes = [node for module in modules for node in ast.walk(module) if isinstance(node, ast.ClassDef)]
    names = Counter(node.name.lstrip("_") for node in classes)
    assert names["Judgement"] == 1
    assert [name for name, count in names.items() if count > 1] == []
