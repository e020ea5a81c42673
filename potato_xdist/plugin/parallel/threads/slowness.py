"""Says why a run in threads is slow."""

import asyncio
import sys
import warnings

import pytest

from potato_xdist.plugin.parallel.threads import frames
from potato_xdist.plugin.parallel.threads.pool import Body

_BLOCKED_TICKS = 10


class SlownessNotes:
    def __init__(self, config: pytest.Config) -> None:
        self.awaited: Body | None = None
        self._config = config
        self._task: object = None
        self._blocked = 0
        self._notes: dict[str, str] = {}

    def note(self, topic: str, text: str) -> None:
        self._notes.setdefault(topic, text)

    def show_notes(self) -> None:
        """In pytest's summary of warnings, but past its filters: -W error must not fail a test for one."""
        for text in self._notes.values():
            warning = pytest.PytestWarning(text)
            message = warnings.WarningMessage(warning, type(warning), "--potato-threads", 0)
            self._config.hook.pytest_warning_recorded.call_historic(
                kwargs={"warning_message": message, "when": "runtest", "nodeid": "", "location": None}
            )

    def tick(self, running: list[Body]) -> None:
        if len(running) > 1 and "blocking" not in self._notes:
            self._look_for_blocking(running[0])

    def _look_for_blocking(self, body: Body) -> None:
        """A task that is running at two ticks in a row has kept the loop from the others."""
        last, self._task = self._task, asyncio.current_task(body.loop) if body.loop else None
        if not last or last is not self._task:
            return
        stack = list(frames.stack(sys._current_frames().get(body.thread)))
        if not frames.is_importing(stack):
            self._blocked += 1
        if self._blocked >= _BLOCKED_TICKS:
            self.note(
                "blocking",
                f"an async case blocked the event loop{frames.place(stack)}, so the others had to wait. "
                "Await an async call, use asyncio.to_thread, or drop --potato-threads.",
            )
