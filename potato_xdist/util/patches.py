"""This module replaces attributes of libraries, now or once they are imported, and puts them back."""

import functools
import inspect
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any

import wrapt


class Patches:
    """A `Patches` object makes changes to other code, and remembers how to undo them."""

    def __init__(self) -> None:
        self._restorers: list[Callable[[], None]] = []
        self._is_undone = False

    def on_import(self, module: str, patch: Callable[[ModuleType], None]) -> None:
        """Call `patch` with the module once that is imported, or now if it already is."""

        def hook(imported: ModuleType) -> None:
            if not self._is_undone:  # wrapt can't remove a hook.
                patch(imported)

        wrapt.register_post_import_hook(hook, module)

    def set(self, owner: object, name: str, value: object) -> None:
        """Set an attribute of a module, a class or an object until `undo` is called."""
        if self._is_undone:
            return
        if name in vars(owner):
            self._restorers.append(functools.partial(setattr, owner, name, vars(owner)[name]))
        else:  # The attribute is inherited, or new.
            self._restorers.append(functools.partial(delattr, owner, name))
        setattr(owner, name, value)

    def wrap(self, owner: object, name: str, wrapper: Callable[..., Any]) -> None:
        """Replace a method or a function. Its calls go to `wrapper`, which gets the original and then the arguments."""
        original = getattr(owner, name)

        def method(*arguments: Any, **keywords: Any) -> Any:
            __tracebackhide__ = True
            return wrapper(original, *arguments, **keywords)

        async def async_method(*arguments: Any, **keywords: Any) -> Any:
            __tracebackhide__ = True
            return await wrapper(original, *arguments, **keywords)

        replacement = async_method if inspect.iscoroutinefunction(wrapper) else method
        self.set(owner, name, functools.wraps(original)(replacement))

    def wrap_in_place(self, function: FunctionType, wrapper: Callable[..., Any]) -> None:
        """Change the function itself, so that every name for it follows. `wrapper` is as in `wrap`.

        Raise ValueError for a closure.
        """
        original = FunctionType(function.__code__, function.__globals__, argdefs=function.__defaults__)
        original.__kwdefaults__ = function.__kwdefaults__
        self._restorers.append(functools.partial(_replace_code, function, original.__code__, original.__kwdefaults__))
        self.set(function, "__signature__", inspect.signature(function))
        _replace_code(function, _call_wrapper.__code__, {"_wrapper": functools.partial(wrapper, original)})

    def wrap_decorated(self, function: FunctionType, wrapper: Callable[..., Any]) -> None:
        """Wrap what lies beneath a decorator, so that every name for `function` follows. `wrapper` is as in `wrap`."""
        original = inspect.unwrap(function)
        for cell in function.__closure__ or ():
            if cell.cell_contents is original:
                self._restorers.append(functools.partial(setattr, cell, "cell_contents", original))
                cell.cell_contents = functools.partial(wrapper, original)

    def undo(self) -> None:
        """Undo all changes, the latest first. Later calls of `set` and `wrap` do nothing."""
        self._is_undone = True
        while self._restorers:
            restore = self._restorers.pop()
            restore()


def _call_wrapper(*arguments: Any, _wrapper: Callable[..., Any], **keywords: Any) -> Any:
    """Pass a call on to its wrapper. `wrap_in_place` gives this code to a function, with a default for `_wrapper`."""
    __tracebackhide__ = True
    return _wrapper(*arguments, **keywords)


def _replace_code(function: FunctionType, code: CodeType, keyword_defaults: dict[str, Any] | None) -> None:
    function.__code__, function.__kwdefaults__ = code, keyword_defaults
