"""How large a dataset may be, once it is unpacked."""

from potato_xdist.errors import UsageError

MAX_BYTES = 1_000_000_000


def check_size(size: int, what: str = "the file") -> None:
    if size > MAX_BYTES:
        raise UsageError(f"{what} is over the limit of {MAX_BYTES:,} bytes. Split it.")
