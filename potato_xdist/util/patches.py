"""Replaces attributes of libraries, now or once they are imported, and puts them back."""

import functools
import inspect
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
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
        if name in vars(owner):
            self._restorers.append(functools.partial(setattr, owner, name, vars(owner)[name]))
        else:  # it is inherited, or new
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

    def wrap_in_place(self, function: FunctionType, wrapper: Callable[..., Any]) -> None:
        """Change the function itself, so that every name for it follows. `wrapper` is as in `wrap`.

        Raises ValueError for a closure.
        """
        usual = FunctionType(function.__code__, function.__globals__, argdefs=function.__defaults__)
        usual.__kwdefaults__ = function.__kwdefaults__
        self._restorers.append(functools.partial(_become, function, usual.__code__, usual.__kwdefaults__))
        self.set(function, "__signature__", inspect.signature(function))
        _become(function, _call_wrapper.__code__, {"_wrapper": functools.partial(wrapper, usual)})

    def wrap_decorated(self, function: FunctionType, wrapper: Callable[..., Any]) -> None:
        """Wrap what lies beneath a decorator, so that every name for `function` follows. `wrapper` is as in `wrap`."""
        usual = inspect.unwrap(function)
        for cell in function.__closure__ or ():
            if cell.cell_contents is usual:
                self._restorers.append(functools.partial(setattr, cell, "cell_contents", usual))
                cell.cell_contents = functools.partial(wrapper, usual)

    def undo(self) -> None:
        self._is_undone = True
        while self._restorers:
            restore = self._restorers.pop()
            restore()


def _call_wrapper(*arguments: Any, _wrapper: Callable[..., Any], **keywords: Any) -> Any:
    __tracebackhide__ = True
    return _wrapper(*arguments, **keywords)


def _become(function: FunctionType, code: CodeType, keyword_defaults: dict[str, Any] | None) -> None:
    function.__code__, function.__kwdefaults__ = code, keyword_defaults
