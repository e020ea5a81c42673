"""potato-xdist runs evals as pytest tests, and gives one verdict however the run is split.

PYTEST_DONT_REWRITE, or pytest would warn if a script imports this before it starts a run.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from potato_xdist import plain_imports

if TYPE_CHECKING:
    from potato_xdist.api.case import EvalCase
    from potato_xdist.api.evaluators import EvaluatorError
    from potato_xdist.api.expectations import Matcher, expect, normalized_edit_distance
    from potato_xdist.api.runs import RecordedRun, load, runs
    from potato_xdist.plugin.collection.cases import cases

__all__ = [
    "EvalCase",
    "EvaluatorError",
    "Matcher",
    "RecordedRun",
    "cases",
    "expect",
    "load",
    "normalized_edit_distance",
    "runs",
]

# pytest loads this package, which names the plugin, so `-p potato_xdist.plugin` never registers it twice.
pytest_plugins = ["potato_xdist.plugin"]

_MODULE_OF = {
    "EvalCase": "api.case",
    "EvaluatorError": "api.evaluators",
    "Matcher": "api.expectations",
    "RecordedRun": "api.runs",
    "load": "api.runs",
    "runs": "api.runs",
    "cases": "plugin.collection.cases",
    "expect": "api.expectations",
    "normalized_edit_distance": "api.expectations",
}

if "pytest" in sys.modules:  # No hook comes before the plugin's own imports, so it must be done here.
    plain_imports.begin()


def __getattr__(name: str) -> Any:
    # Every pytest run imports this package, so nothing heavier loads until it is asked for.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with plain_imports.for_a_moment():
        return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
