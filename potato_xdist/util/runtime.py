"""Pauses Python's cycle collector.

Values that a registered plugin object makes only when they are needed.
"""

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TypeVar


@contextmanager
def without_cycle_collection() -> Iterator[None]:
    """Rows and results form no cycles, and searching a million of them for some takes longer than making them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


_Value = TypeVar("_Value")


def once(make: Callable[[], _Value]) -> Callable[[], _Value]:
    """Not cached_property: before 8.4, pytest reads each attribute of a plugin as it looks for fixtures."""
    lock, cached = threading.Lock(), cache(make)

    def get() -> _Value:
        with lock:
            return cached()

    return get
