"""This module says whether the code that is running is a judge's, and so whether its model calls are."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol

__tracebackhide__ = True


class JudgedTest(Protocol):
    """This is the test whose answer a judge is scoring. It is open while it can still log."""

    is_open: bool


@dataclass
class JudgeBlock:
    """A `JudgeBlock` is one `with judging():` block. The tasks and threads that it starts inherit it."""

    test: JudgedTest | None
    is_inside: bool = True


JUDGING: ContextVar[JudgeBlock | None] = ContextVar("potato_xdist_judging", default=None)


@contextmanager
def judging(test: JudgedTest | None) -> Iterator[None]:
    """Mark a block as the judge's. What it starts stays the judge's until the block and the `test` have ended.

    It can't stay so for ever: a background thread that one case's judge started may serve the next case's agent.
    """
    block = JudgeBlock(test)
    outer = JUDGING.get()
    JUDGING.set(block)
    try:
        yield
    finally:
        block.is_inside = False
        JUDGING.set(outer)  # `reset` would raise in an async fixture, whose two halves may have different contexts.


def is_judging() -> bool:
    """Tell whether this code is in a judge's block, or was started from one whose test is still open."""
    block = JUDGING.get()
    return block is not None and (block.is_inside or (block.test is not None and block.test.is_open))
