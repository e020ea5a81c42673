"""This module defines what a shard says of its job: the head of every shard, and the controller's lines.

It also divides the tests among the parts, and makes the fingerprints by which a merge checks that division.

The tags and the fields' names are a stored format. A field that is added later needs a default, so that older shards
still open.
"""

import heapq
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from typing import NamedTuple

from msgspec import Struct, field, to_builtins

from potato_xdist.config.gate import Gate
from potato_xdist.model.codec import digest
from potato_xdist.model.results import CaseKey
from potato_xdist.model.table import Sampling, UserSelection
from potato_xdist.provenance.conditions import Conditions

CONTROLLER = "job"  # the role of the file that describes a job; the other roles are its test processes
START_MARK = "start"  # the role of the only file of a job that died before it could describe itself

_MODULUS = 2**128  # of fingerprints, which have 16 bytes


class RunIdentity(Struct, frozen=True, omit_defaults=True):
    """A `RunIdentity` is what the parts of one run have in common."""

    id: str
    commit: str
    dataset: str | None  # the experiment's name
    suite: str
    parts: int  # how many there are

    @property
    def key(self) -> str:
        """Return the run's short name, which its file names have."""
        return digest(to_builtins(self))[:8]

    @property
    def given_id(self) -> str | None:
        """Return the id, if the user or a CI system gave one."""
        return None if self.id in (self.commit, "local") else self.id


class Build(Struct, frozen=True):
    """A `Build` is the CI run that a job was in, whatever id the user gave to the run."""

    id: str
    pipeline: str  # the workflow, which has the same name in each of its builds


class PlanDigests(Struct, frozen=True):
    """These digests say what a job was to run, in few enough bytes to compare with other jobs."""

    selected: int  # the number of tests in all parts
    selection: str  # their names
    part: str  # the names of this part's tests
    parameters: str  # the values that have only a position for an id
    bindings: str  # those values, each with its test
    timings: str  # the durations by which the tests were divided
    datasets: dict[str, str]  # by test function
    variants: tuple[str, ...] = ()


class Head(Struct, kw_only=True, omit_defaults=True):
    """A `Head` is a shard's first line. It says which job and which process wrote the file."""

    job: str
    role: str  # CONTROLLER, START_MARK, or the name of a test process
    run: RunIdentity
    part: int
    attempt: int  # the CI system's
    build: Build | None = None
    follows: list[str] = []  # the jobs that ran this part before, in the same store
    resumes: list[str] = []  # those of them whose results it keeps

    # Only the controller's file has these.
    started: float = 0.0
    plan: PlanDigests | None = None  # None if collection never finished
    gate: Gate = field(default_factory=Gate)
    no_sync: bool = False
    presplit: bool = False
    evals: str | None = None
    repeat: int | None = None
    watches_calls: bool = False
    instant_replay: bool = False
    has_dollar_budget: bool = False
    labels: dict[str, str] = {}
    arguments: list[str] = []  # for pytest to collect the same tests
    conditions: Conditions | None = None  # None in the shards of version 0.1

    def for_worker(self, role: str) -> "Head":
        """Return the head for the shard of one of this job's test processes."""
        return Head(
            job=self.job,
            role=role,
            run=self.run,
            part=self.part,
            attempt=self.attempt,
            build=self.build,
            follows=self.follows,
            resumes=self.resumes,
        )


class Entry(Struct, tag_field="t"):
    """An `Entry` is a line of the controller's file, after the head."""


class OwnTests(Entry, tag="tests"):
    """This line lists tests that this job's part is to run."""

    tests: list[str]


class OwnCases(Entry, tag="cases"):
    """This line lists the eval cases among those tests, so that one which never runs can still get a result."""

    cases: list[CaseKey]


class OtherTests(Entry, tag="others"):
    """This line lists selected tests that other parts are to run."""

    tests: list[str]


class FunctionsEntry(Entry, tag="functions", omit_defaults=True):
    """This line has what is known of the eval functions before they run. `RunFacts` explains the fields."""

    loops: list[str]
    marked_keys: dict[str, list[str]] = {}
    proved_keys: dict[str, list[str]] = {}
    named_keys: dict[str, list[str]] = field(default={}, name="declared_keys")  # of format 2


class SelectionEntry(Entry, tag="chosen"):
    """This line says how the user chose the tests, and which were deselected."""

    selection: UserSelection


class WorkerDown(Entry, tag="down"):
    """This line says that a worker has died. These lines are in the order of the deaths."""

    role: str


class Crash(Entry, tag="crash"):
    """This line names the test that a worker was running when it died."""

    test: str


class SealedFile(NamedTuple):
    """A `SealedFile` is a shard as it was when a job finished, so that a merge can tell if it was lost or cut."""

    job: str
    role: str
    name: str
    size: int


class Seal(Entry, tag="seal"):
    """A `Seal` is the last line of a job that finished."""

    status: int  # pytest's exit status
    only_cases_failed: bool = False
    stopped: str = ""  # why pytest stopped early
    unexcused: list[str] = []  # failed tests that no pass rate excuses
    collection_errors: list[str] = []
    skipped_modules: list[str] = []  # node ids of the collectors that skipped themselves
    files: list[SealedFile] = []
    notes: list[str] = []
    gaps: list[str] = []
    sampling: Sampling | None = None  # if it stopped early
    seen: Conditions | None = None  # what the controller read and wrote after the job began


def assign(weights: Mapping[str, float], bins: int) -> dict[str, int]:
    """Divide the names among the bins so that their weights are about even. Return each name's bin, from 0.

    The heaviest goes first, and each goes to the lightest bin. So with 2 bins, {a: 5, b: 3, c: 3} gives {a: 0, b: 1, c:
    1}. The order of `weights` makes no difference.
    """
    loads = [(0.0, 0, number) for number in range(bins)]  # a heap of each bin's weight, size and number
    chosen = {}
    for name in sorted(weights, key=lambda name: (-weights[name], name)):
        load, members, number = loads[0]
        heapq.heapreplace(loads, (load + weights[name], members + 1, number))
        chosen[name] = number
    return chosen


def fingerprint(names: Iterable[str]) -> str:
    """Return a digest of the names that ignores their order, and that can be added to others.

    The fingerprints of [a, b] and [c] add up to that of [a, b, c]. Those of [a, b] and [b, c] don't. So the parts'
    fingerprints add up to the whole run's only if each test is in exactly one part.
    """
    return add_up(blake2b(name.encode("utf-8", "replace"), digest_size=16).hexdigest() for name in names)


def add_up(fingerprints: Iterable[str]) -> str:
    """Return the fingerprint of all the names that these fingerprints were made from."""
    return f"{sum(int(digits, 16) for digits in fingerprints) % _MODULUS:032x}"
