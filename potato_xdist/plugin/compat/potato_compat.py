"""Takes over from Potato's plugin, and stands in for `potato.testing` where Potato is not installed."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

import pytest

_PLUGIN_NAMES = ("potato_eval", "potato.testing.pytest_plugin")
_SHARED_OPTIONS = ("threshold", "experiment", "no-sync")
_EXPORTS = ("expect", "Matcher", "normalized_edit_distance")


def take_over(pluginmanager: pytest.PytestPluginManager) -> Sequence[str]:
    """Returns the options that Potato's plugin has declared, if it loaded first."""
    was_first = any(map(pluginmanager.has_plugin, _PLUGIN_NAMES))
    for name in _PLUGIN_NAMES:
        pluginmanager.set_blocked(name)
    sys.meta_path.append(_StandIn)  # last, so that a real package always wins
    return _SHARED_OPTIONS if was_first else ()


def stand_down() -> None:
    """Left in place, the finder keeps pytest's modules alive into Python's shutdown, and slows that."""
    if _StandIn in sys.meta_path:
        sys.meta_path.remove(_StandIn)


class _StandIn:
    """An import finder and loader."""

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
