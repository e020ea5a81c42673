"""This module has the errors that users can mend, and the exit codes of the `potato-xdist` command."""

PASSED = 0
FAILED = 1
USAGE = 2
INCOMPLETE = 3


class PotatoError(Exception):
    """A `PotatoError` names its cause and the remedy, and is shown without a traceback."""

    exit_code = FAILED


class UsageError(PotatoError):
    """An option, a marker, a dataset or a reference is wrong."""

    exit_code = USAGE


class InputError(PotatoError):
    """Shards or records are unreadable, or don't belong together."""

    exit_code = INCOMPLETE


class WriteError(PotatoError):
    """A shard, a record or a report could not be written."""
