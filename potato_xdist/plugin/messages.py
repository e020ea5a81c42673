"""What a process that has collected tests tells the controller, and the controller's reply."""

import json
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from potato_xdist.results import CaseKey
from potato_xdist.shards.entries import Functions, Head, PlanDigests


class SchedulingHint(NamedTuple):
    """What scheduling needs to know of one test."""

    fixture_group: int  # neighbours that share their wide fixtures; to sort within one rebuilds none
    seconds: float
    may_move: bool
    limit: int  # of cases in flight, or 0
    overlaps: bool
    group: str

    @property
    def rank(self) -> tuple[int, float]:
        return self.fixture_group, -self.seconds if self.may_move else 0.0


class Plan(Struct, tag=True):
    """All that the controller, which collects nothing, needs to know of the tests."""

    digests: PlanDigests
    tests: list[str]  # of this part
    cases: list[CaseKey]
    functions: Functions
    others: list[str]  # the tests of the other parts, if this part is to list them
    aliases: dict[str, str]  # the name in the shards, by node id, where the two differ
    notes: list[str]
    code: list[str] = []  # the files of the tests, and the project's modules that they imported
    import_paths: list[str] = []  # outside the rootdir
    skipped_modules: list[str] = []
    hints: dict[str, SchedulingHint] = {}
    obstacles: str = ""  # why some cases can't overlap

    @property
    def is_limited(self) -> bool:
        return any(hint.limit for hint in self.hints.values())


class Ticket(Struct, tag=True):
    """What a process needs to run its tests."""

    kept: list[str] = []  # tests that a resumed job has finished
    shard: tuple[str, Head] | None = None  # the path and head of its shard, unless the controller writes that
    write_log: str | None = None  # where a worker notes the files that its tests write


class Refusal(Struct, tag=True):
    """In place of a plan or a ticket: why no test may run."""

    reason: str


# These use `json`, as msgspec's own encoder refuses the lone surrogates that paths and node ids can hold.
def pack(message: Plan | Ticket | Refusal | None) -> str:
    return json.dumps(msgspec.to_builtins(message))


def unpack_plan(text: str) -> Plan | Refusal | None:
    """None stands for a session that calls no test."""
    plan: Plan | Refusal | None = _unpack(text, Plan | Refusal | None)
    return plan


def unpack_ticket(text: str) -> Ticket | Refusal:
    ticket: Ticket | Refusal = _unpack(text, Ticket | Refusal)
    return ticket


def _unpack(text: str, kind: Any) -> Any:
    return msgspec.convert(json.loads(text), kind)
