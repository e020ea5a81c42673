"""Values that a registered plugin object makes only when they are needed."""

import threading
from collections.abc import Callable
from functools import cache
from typing import TypeVar

_Value = TypeVar("_Value")


def once(make: Callable[[], _Value]) -> Callable[[], _Value]:
    """Not cached_property: before 8.4, pytest reads each attribute of a plugin as it looks for fixtures."""
    lock, cached = threading.Lock(), cache(make)

    def get() -> _Value:
        with lock:
            return cached()

    return get
