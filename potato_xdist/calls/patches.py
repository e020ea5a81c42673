"""Replaces attributes of libraries, now or once they are imported, and puts them back."""

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import wrapt


class Patches:
    def __init__(self) -> None:
        self._restorers: list[Callable[[], None]] = []
        self._is_undone = False

    def on_import(self, module: str, patch: Callable[[ModuleType], None]) -> None:
        def hook(imported: ModuleType) -> None:
            if not self._is_undone:  # wrapt can't remove a hook
                patch(imported)

        wrapt.register_post_import_hook(hook, module)

    def set(self, owner: object, name: str, value: object) -> None:
        if self._is_undone:
            return
        usual = getattr(owner, name)
        if name in vars(owner):
            self._restorers.append(functools.partial(setattr, owner, name, usual))
        else:  # it is inherited
            self._restorers.append(functools.partial(delattr, owner, name))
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
        self._is_undone = True
        while self._restorers:
            restore = self._restorers.pop()
            restore()
