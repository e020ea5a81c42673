"""This module takes over from Potato's plugin, and stands in for `potato.testing` where Potato is not installed.

Every run has the stand-in's import finder, as a suite imports `potato.testing` before anyone knows whether it has
evals. The finder comes last, and answers only for three names whose import would otherwise fail.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

import pytest

_PLUGIN_NAMES = ("potato_eval", "potato.testing.pytest_plugin")
_SHARED_OPTIONS = ("threshold", "experiment", "no-sync")
_EXPORTS = ("expect", "Matcher", "normalized_edit_distance")


def take_over(pluginmanager: pytest.PytestPluginManager) -> Sequence[str]:
    """Block Potato's plugin. Return the options that it has declared already, if it loaded first."""
    was_first = any(map(pluginmanager.has_plugin, _PLUGIN_NAMES))
    for name in _PLUGIN_NAMES:
        pluginmanager.set_blocked(name)
    sys.meta_path.append(_PotatoStandIn)  # It goes last, so that a real package always wins.
    return _SHARED_OPTIONS if was_first else ()


def stand_down() -> None:
    """Remove the finder. Left in place, it keeps pytest's modules alive into Python's shutdown, and slows that."""
    if _PotatoStandIn in sys.meta_path:
        sys.meta_path.remove(_PotatoStandIn)


class _PotatoStandIn:
    """This import finder and loader makes a `potato.testing` that holds our own `expect`."""

    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name in ("potato", "potato.testing", "potato.testing.expectations"):
            return ModuleSpec(name, cls, is_package=True)  # type: ignore[arg-type]
        return None

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        from potato_xdist.api import expectations

        if module.__name__ != "potato":
            vars(module).update({name: getattr(expectations, name) for name in _EXPORTS})
