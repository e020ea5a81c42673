"""This module puts off work: Python's search for cycles, and values that may never be needed."""

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

_Value = TypeVar("_Value")


@contextmanager
def without_cycle_collection() -> Iterator[None]:
    """Pause Python's cycle collector.

    Rows and results form no cycles, and searching a million of them for some takes longer than making them.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def once(make: Callable[[], _Value]) -> Callable[[], _Value]:
    """Return a function that calls `make` the first time, and gives the same value ever after, in any thread.

    A plugin object uses this in place of `cached_property`. Before 8.4, pytest reads each attribute of a plugin as it
    looks for fixtures, and that would make the value.
    """
    lock, cached = threading.Lock(), cache(make)

    def get() -> _Value:
        with lock:
            return cached()

    return get
