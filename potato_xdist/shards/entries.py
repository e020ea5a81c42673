"""What a shard says of its job. A field that is added later needs a default, so that older shards still open.

Divides tests among parts, and fingerprints sets of tests.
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


class RunIdentity(Struct, frozen=True, omit_defaults=True):
    """What the parts of one run have in common."""

    id: str
    commit: str
    dataset: str | None
    suite: str
    parts: int

    @property
    def key(self) -> str:
        """The run's short name, as in file names."""
        return digest(to_builtins(self))[:8]

    @property
    def given_id(self) -> str | None:
        """The id, if the user or a CI system gave one."""
        return None if self.id in (self.commit, "local") else self.id


class Build(Struct, frozen=True):
    """The CI run that a job was in, whatever id the user gave to the run."""

    id: str
    pipeline: str


class PlanDigests(Struct, frozen=True):
    """What a job was to run, in few enough bytes to compare with other jobs."""

    selected: int  # the number of tests in all parts
    selection: str  # their names
    part: str  # the names of this part's tests
    parameters: str  # the values that have only a position for an id
    bindings: str  # those values, each with its test
    timings: str
    datasets: dict[str, str]  # by test function
    variants: tuple[str, ...] = ()


class Head(Struct, kw_only=True, omit_defaults=True):
    """A shard's first line."""

    job: str
    role: str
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
    """A later line of the controller's file."""


class OwnTests(Entry, tag="tests"):
    tests: list[str]


class OwnCases(Entry, tag="cases"):
    cases: list[CaseKey]


class OtherTests(Entry, tag="others"):
    """The selected tests that other parts run."""

    tests: list[str]


class Functions(Entry, tag="functions", omit_defaults=True):
    """What is known of the eval functions before they run. `Findings` explains the fields."""

    loops: list[str]
    marked_keys: dict[str, list[str]] = {}
    proved_keys: dict[str, list[str]] = {}
    named_keys: dict[str, list[str]] = field(default={}, name="declared_keys")  # of format 2


class Chosen(Entry, tag="chosen"):
    selection: UserSelection


class WorkerDown(Entry, tag="down"):
    role: str


class Crash(Entry, tag="crash"):
    """The test that a worker was running when it died."""

    test: str


class SealedFile(NamedTuple):
    job: str
    role: str
    name: str
    size: int


class Seal(Entry, tag="seal"):
    """The last line of a job that finished."""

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


_MODULUS = 2**128


def assign(weights: Mapping[str, float], bins: int) -> dict[str, int]:
    """Longest first, each to the lightest bin. The order of `weights` makes no difference."""
    loads = [(0.0, 0, number) for number in range(bins)]
    chosen = {}
    for name in sorted(weights, key=lambda name: (-weights[name], name)):
        load, members, number = loads[0]
        heapq.heapreplace(loads, (load + weights[name], members + 1, number))
        chosen[name] = number
    return chosen


def fingerprint(names: Iterable[str]) -> str:
    """A digest that ignores order and adds up: the parts' sum to the whole's only if they cover it once."""
    return add_up(blake2b(name.encode("utf-8", "replace"), digest_size=16).hexdigest() for name in names)


def add_up(fingerprints: Iterable[str]) -> str:
    return f"{sum(int(each, 16) for each in fingerprints) % _MODULUS:032x}"
