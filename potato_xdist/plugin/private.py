"""Every name that we take from pytest or xdist though it is not public. tests/plugin/test_private.py guards each."""

import inspect
from pathlib import Path
from typing import Any

import pytest


def rightful_root(config: pytest.Config) -> tuple[Path, Path | None]:
    """The rootdir and ini file that the real test paths give."""
    from _pytest.config.findpaths import determine_setup

    known: dict[str, Any] = {
        "inifile": config.option.inifilename,
        "override_ini": None,
        "args": config.option.file_or_dir,
        "rootdir_cmd_arg": config.option.rootdir or None,
        "invocation_dir": config.invocation_params.dir,
    }
    return determine_setup(**{name: known[name] for name in inspect.signature(determine_setup).parameters})[:2]


def planned_calls(metafunc: pytest.Metafunc) -> list[Any]:
    """The live list of a function's parameter sets, each with its `marks` and `params`."""
    return metafunc._calls
