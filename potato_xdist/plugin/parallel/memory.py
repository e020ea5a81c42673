"""How much memory is left for more workers, on a Linux machine and in its container."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
# By controller, of which version 2 has none: the files of the limit and of the use, and the cache's share of that.
_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def available_bytes() -> int:
    free = re.findall(r"MemAvailable: +(\d+) kB", Path("/proc/meminfo").read_text())
    return min([*(int(each) * 1024 for each in free), *room_in_cgroups()], default=sys.maxsize)


def room_in_cgroups(membership: Path = Path("/proc/self/cgroup"), mount: Path = _CGROUPS) -> Iterator[int]:
    """Under each limit from this process's group up to the root."""
    lines = membership.read_text().splitlines() if membership.exists() else []
    for _, controller, group in (line.split(":", 2) for line in lines):
        if controller not in _FILES:
            continue
        limit, used, cache = _FILES[controller]
        own = Path(group.lstrip("/"))
        for folder in (mount / controller / each for each in (own, *own.parents)):
            with suppress(OSError, ValueError):  # no such group here, or no limit
                freeable = re.search(rf"(?m)^{cache} (\d+)", (folder / "memory.stat").read_text())
                room = int((folder / limit).read_text()) - int((folder / used).read_text())
                yield room + (int(freeable[1]) if freeable else 0)
