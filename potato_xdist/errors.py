"""Faults that users can mend. Each message names the cause and the remedy, and is shown without a traceback."""

PASSED, FAILED, USAGE, INCOMPLETE = 0, 1, 2, 3


class PotatoError(Exception):
    exit_code = FAILED


class UsageError(PotatoError):
    """A bad option, marker, dataset or reference."""

    exit_code = USAGE


class InputError(PotatoError):
    """Shards or records that are unreadable or do not belong together."""

    exit_code = INCOMPLETE


class WriteError(PotatoError):
    """A shard, record or report that could not be written."""
