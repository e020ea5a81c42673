"""This module has the messages between the controller, the keeper, the template and the first worker."""

import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection


@dataclass
class KeeperSettings:
    """The controller sends a `KeeperSettings` to the keeper, as its first message."""

    warnings_are_errors: bool
    plugins: list[str]  # the modules of the pytest plugins that may be shared
    rewritten: list[str]  # packages whose asserts pytest rewrites


@dataclass
class Import:
    """The first worker sends an `Import` when it is about to import a module, with the conditions that it has."""

    module: str
    environment: dict[str, str]
    path: list[str]  # sys.path
    aliases: dict[str, str]  # the entries of sys.modules that the suite has replaced, each with what it really is
    rewrites_asserts: bool  # whether pytest does so in this module


@dataclass
class Imported:
    """The template answers an `Import` with an `Imported`. After a `problem`, it is unfit to be forked."""

    variables_read: set[str]
    problem: str | None  # words to follow "its import", such as "sets up a thread"


@dataclass
class SuiteImported:
    """The first worker sends a `SuiteImported` once it has collected the tests."""

    variables_at_start: dict[str, str]
    variables_now: dict[str, str]


@dataclass
class Prepare:
    """The controller sends a `Prepare` to get a template in which no library has read one of these variables."""

    differing_variables: set[str]


@dataclass
class Prepared:
    """The keeper answers a `Prepare` with a `Prepared`, once the template has caught up with the first worker."""

    template_pid: int
    withdrawn: dict[str, str]  # the libraries that are not shared, each with its import's problem


@dataclass
class StartWorker:
    """The controller sends a `StartWorker`, and then the new worker's stdin, stdout and stderr.

    The answer is the worker's pid.
    """

    environment: dict[str, str]
    folder: str
    process_group: int
    shares_libraries: bool  # whether the template is forked, and not the keeper


def send_streams(connection: Connection, streams: Sequence[int]) -> None:
    """Pass open file descriptors to the process at the other end."""
    with socket.socket(fileno=os.dup(connection.fileno())) as carrier:
        socket.send_fds(carrier, [b"."], streams)


def receive_streams(connection: Connection) -> list[int]:
    """Return the stdin, stdout and stderr that the other end has passed with `send_streams`."""
    with socket.socket(fileno=os.dup(connection.fileno())) as carrier:
        return socket.recv_fds(carrier, 1, 3)[1]
