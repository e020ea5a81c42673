"""What the controller, the keeper, the template and the first worker say to each other."""

import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection


@dataclass
class KeeperSettings:
    """The controller's first message to the keeper."""

    warnings_are_errors: bool
    plugins: list[str]  # the modules of those that may be shared
    rewritten: list[str]  # packages whose asserts pytest rewrites


@dataclass
class Import:
    """A module that the first worker is about to import, and the conditions that it does so under."""

    module: str
    environment: dict[str, str]
    path: list[str]
    aliases: dict[str, str]
    rewrites_asserts: bool


@dataclass
class Imported:
    """The template's answer. After a `problem` it is unfit to be forked."""

    variables_read: set[str]
    problem: str | None


@dataclass
class SuiteImported:
    """The first worker has imported the suite."""

    variables_at_start: dict[str, str]
    variables_now: dict[str, str]


@dataclass
class Prepare:
    """Asks for a template without any library that reads one of these variables as it is imported."""

    differing_variables: set[str]


@dataclass
class Prepared:
    template_pid: int
    withdrawn: dict[str, str]  # why, by library


@dataclass
class StartWorker:
    """The worker's stdin, stdout and stderr follow this message. The answer is its pid."""

    environment: dict[str, str]
    folder: str
    process_group: int
    shares_libraries: bool


def send_streams(connection: Connection, streams: Sequence[int]) -> None:
    with socket.socket(fileno=os.dup(connection.fileno())) as carrier:
        socket.send_fds(carrier, [b"."], streams)


def receive_streams(connection: Connection) -> list[int]:
    with socket.socket(fileno=os.dup(connection.fileno())) as carrier:
        return socket.recv_fds(carrier, 1, 3)[1]
