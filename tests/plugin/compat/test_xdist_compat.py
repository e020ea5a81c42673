"""We use names that execnet doesn't promise to keep."""

import tomllib
from importlib.metadata import version
from pathlib import Path

from packaging.requirements import Requirement


def test_execnet_is_capped_below_its_next_major_release():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    [execnet] = [each for each in map(Requirement, project["dependencies"]) if each.name == "execnet"]
    assert version("execnet") in execnet.specifier
    assert "3.0" not in execnet.specifier
