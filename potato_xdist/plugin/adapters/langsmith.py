"""LangSmith's `log_feedback`, `log_inputs`, `log_outputs` and `log_reference_outputs`, also with its tracking off."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from types import ModuleType
from typing import Any

from potato_xdist.model.ranges import Range
from potato_xdist.model.results import LOGGED
from potato_xdist.plugin.adapters.intake import Intake, LibraryChanged, Listener
from potato_xdist.util.patches import Patches


def adapt(testing: ModuleType, patches: Patches, listen: Listener) -> None:
    if missing := {"key", "score", "value"} - inspect.signature(testing.log_feedback).parameters.keys():
        raise LibraryChanged(f"log_feedback takes no {min(missing)}=")

    def after(take: Callable[..., None], usual: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        __tracebackhide__ = True
        returned = usual(*arguments, **keywords)
        listen(lambda intake: take(intake, *arguments, **keywords))
        return returned

    patches.wrap_in_place(testing.log_feedback, partial(after, _take_feedback))
    for name in LOGGED:
        patches.wrap_in_place(getattr(testing, f"log_{name}"), partial(after, partial(_take_value, name)))


def _take_value(name: str, intake: Intake, value: object) -> None:
    intake.value(name, value)


def _take_feedback(intake: Intake, feedback: Any = None, /, **given: Any) -> None:
    """`feedback` is one dict or a list of them, in place of the keywords."""
    entries = [given] if given["key"] else [feedback] if isinstance(feedback, Mapping) else feedback or []
    for entry in entries:
        score = entry.get("value") if entry.get("score") is None else entry["score"]
        intake.score(entry["key"], score, entry.get("comment"), _range(entry.get("feedback_config")))


def _range(config: Mapping[str, Any] | None) -> Range | None:
    if config and config.get("min") is not None and config.get("max") is not None and config["min"] < config["max"]:
        return config["min"], config["max"]
    return None
