"""What the live line costs. Needs a pseudo-terminal, so not on Windows."""

import contextlib
import os
import subprocess
import time
from functools import partial

from measure import against, environment, pytest, side_by_side
from overhead import EACH_ROW, LOGGING, ROWS, write_rows


class OnATerminal:
    """One run. A dumb terminal gets no live line."""

    def __init__(self, folder, kind):
        import pty

        ours, theirs = pty.openpty()
        command, output = pytest("--color=no --potato-threshold=correct=0"), b""
        start = time.perf_counter()
        with subprocess.Popen(command, cwd=folder, env=environment(TERM=kind), stdout=theirs, stderr=theirs) as process:
            os.close(theirs)
            with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
                while data := terminal.read(65_536):
                    output += data
        self.seconds = time.perf_counter() - start
        if process.returncode or (b"\x1b7" in output) != (kind != "dumb"):
            raise RuntimeError(f"it failed, or the line was not as expected with TERM={kind}:\n{output[-3_000:]}")


def live_line(folder, seed, rounds=5):
    """5,000 instant cases on a terminal, with the live line and without"""
    write_rows(folder, seed, 5_000)
    (folder / "test_cases.py").write_text(ROWS + EACH_ROW + LOGGING)
    without, shown = side_by_side(rounds, *(partial(OnATerminal, folder, kind) for kind in ("dumb", "xterm")))
    yield f"without {without:.2f} s, with {shown:.2f} s: {against('ratio', shown / without, at_most=1.02)}"
