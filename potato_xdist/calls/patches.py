"""Replaces attributes of libraries, now or once they are imported, and puts them back."""

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import wrapt


class Patches:
    def __init__(self) -> None:
        self._undo: list[Callable[[], None]] | None = []

    def on_import(self, module: str, patch: Callable[[ModuleType], None]) -> None:
        wrapt.register_post_import_hook(lambda imported: None if self._undo is None else patch(imported), module)

    def set(self, owner: object, name: str, value: object) -> None:
        if self._undo is not None:
            is_inherited = name not in vars(owner)
            restore = functools.partial(setattr, owner, name, getattr(owner, name))
            self._undo.append(functools.partial(delattr, owner, name) if is_inherited else restore)
            setattr(owner, name, value)

    def wrap(self, owner: object, name: str, wrapper: Callable[..., Any]) -> None:
        """`wrapper` gets the usual method, and then its arguments."""
        usual = getattr(owner, name)

        def method(*arguments: Any, **keywords: Any) -> Any:
            __tracebackhide__ = True
            return wrapper(usual, *arguments, **keywords)

        async def async_method(*arguments: Any, **keywords: Any) -> Any:
            __tracebackhide__ = True
            return await wrapper(usual, *arguments, **keywords)

        self.set(owner, name, functools.wraps(usual)(async_method if inspect.iscoroutinefunction(wrapper) else method))

    def undo(self) -> None:
        undo, self._undo = self._undo or [], None
        for step in reversed(undo):
            step()
