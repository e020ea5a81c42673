"""This module defines what the controller and the processes that run tests say to each other."""

import json
from typing import NamedTuple, TypedDict

import msgspec
from msgspec import Struct

from potato_xdist.calls.limits import Permit, RefusalReason, Reservation
from potato_xdist.model.results import CaseKey, Result
from potato_xdist.model.table import Sampling
from potato_xdist.model.usage import Call
from potato_xdist.provenance.conditions import Conditions
from potato_xdist.shards.entries import FunctionsEntry, Head, PlanDigests, SelectionEntry

FAULT = "potato_fault"  # the attribute of a failed eval case's report that holds its `Fault`
CACHE_USE = "potato_cache_use"  # the attribute of a teardown's report that holds its test's `CacheUse`


class Fault(TypedDict):
    """A `Fault` tells how an eval case failed. It is a dict, as xdist sends only plain data with a report."""

    type: str | None  # the exception's class
    place: str | None  # where it was raised
    traceback: str | None
    error: str | None


class CacheUse(TypedDict):
    """A `CacheUse` tells how the cache of model calls served one test."""

    waited: float  # seconds, for replays
    miss: tuple[str, str] | None  # its first `Miss`, as plain data


class SchedulingHint(NamedTuple):
    """A `SchedulingHint` has what the scheduler needs to know of one test."""

    # Neighbours that share their wide fixtures have one number, so to sort them rebuilds no fixture.
    fixture_group: int
    seconds: float  # how long it is expected to take
    may_move: bool  # within its group
    is_case: bool
    limit: int  # of cases in flight, or 0
    overlaps: bool  # whether it may run beside others in one process
    xdist_group: str

    @property
    def rank(self) -> tuple[int, float]:
        """Return a key that sorts a group's longest tests first."""
        return self.fixture_group, (-self.seconds if self.may_move else 0.0)


class Plan(Struct):
    """A `Plan` has all that the controller, which collects nothing, needs to know of the tests."""

    digests: PlanDigests
    tests: list[str]  # of this part
    cases: list[CaseKey]
    functions: FunctionsEntry
    chosen: SelectionEntry
    others: list[str]  # the tests of the other parts, if this part is to list them
    aliases: dict[str, str]  # the name in the shards, by node id, where the two differ
    notes: list[str]
    seen: Conditions = msgspec.field(default_factory=Conditions)  # what collection read and looked up
    skipped_modules: list[str] = []
    is_adopted: bool = False  # whether it runs with --potato-evals
    hints: dict[str, SchedulingHint] = {}  # by test
    sampling: Sampling | None = None  # if the run may stop early
    warnings: list[str] = []  # lines to show before the first test

    @property
    def is_limited(self) -> bool:
        """Tell whether any test has a limit on the cases in flight."""
        return any(hint.limit for hint in self.hints.values())


class _ChannelMessage(Struct, tag=True):
    """A message is sent with the name of its class, by which the other end decodes it."""


class Collected(_ChannelMessage):
    """A process has collected the tests. The reply is `SelectionInputs`."""

    differing_variables: list[str]  # by which this forked worker may differ from an ordinary one


class SelectionInputs(_ChannelMessage):
    """This reply has what every process must know to pick the same tests, in the same order."""

    timings: dict[str, float]  # the seconds that tests took before
    wants_plan: bool  # One plan is enough, as every process collects the same.
    variables: dict[str, str]  # the digests of those that pytest was started with
    seed: str | None = None  # of the order, if the run may stop early
    wanted: list[str] | None = None  # the tests of --potato-where, without their trials
    accepted: list[str] | None = None  # the cases that --potato-accept-new need not run


class Selected(_ChannelMessage):
    """A process has picked this job's tests. The reply is `JobDetails`."""

    plan: Plan | None


class JobDetails(_ChannelMessage):
    """This reply has what a process needs to run its tests."""

    kept: list[str] = []  # tests that a resumed job has finished
    shard: tuple[str, Head] | None = None  # the path and head of its shard, unless the controller writes that
    conditions: Conditions | None = None  # those that the job has noted already
    watches_calls: bool = False  # It is also true if only the job that this one resumes was asked to.
    job_id: str = ""
    paid_answers: str | None = None  # the folder of answers that a resumed job must not pay for again
    is_scheduled: bool = False  # whether our scheduler hands out the tests, and not xdist's


class Refusal(_ChannelMessage):
    """The run can't go on. Either end may send this in place of any other message."""

    reason: str


class Append(_ChannelMessage):
    """A worker that may not see the controller's disk has a line for its shard. The reply is `Appended`."""

    line: bytes


class Appended(_ChannelMessage):
    """The line is written, and starts at this offset in the shard."""

    offset: int = 0


class Gap(_ChannelMessage):
    """The run is incomplete, for this reason."""

    reason: str


class Hint(_ChannelMessage):
    """The controller is to show this line to the user, even in a run that has no summary."""

    text: str


class WantsWork(_ChannelMessage):
    """A worker's last test is ending. `Work` follows."""


class WantsSlot(_ChannelMessage):
    """A worker is ready for work that `needs_slot`. That `Work` comes again when the limits allow it."""


class Work(_ChannelMessage):
    """A worker is to run these tests next. A slot is the right to have one eval case in flight."""

    tests: list[int]  # as indexes into the collection; none if the worker is done
    needs_slot: bool = False
    slots: int = 1  # how many of them the worker may have in flight at once
    isolated: list[int] = []  # These were in flight when a worker died, so they overlap with no other.


class WantsToCall(_ChannelMessage):
    """A model call is about to start. The reply is `CallPermit`."""

    host: str
    reservation: Reservation | None
    is_retry: bool


class CallPermit(_ChannelMessage):
    """This reply tells whether and when the call may start."""

    permit: Permit


class RateLimited(_ChannelMessage):
    """A model call got a 429. The reply is `RateLimitCause`."""

    host: str
    turn: float
    earlier_turn: float | None
    wait: float


class RateLimitCause(_ChannelMessage):
    """This reply tells what the controller takes to be the cause of the 429."""

    cause: RefusalReason


class Spent(_ChannelMessage):
    """A model call has ended, and counts against the budget."""

    call: Call
    asked_for: str  # the model, as the request named it


class WantsToSpend(_ChannelMessage):
    """A call is about to reach the network. The reply is `MaySpend`."""


class MaySpend(_ChannelMessage):
    """This reply has the reason why the budget allows no more calls, or None if it does."""

    refusal: str | None


class WantsCodeDigest(_ChannelMessage):
    """The cache of calls needs the digest of the project's code. The reply is `CodeDigest`."""


class CodeDigest(_ChannelMessage):
    """This reply has the digest of the project's code, which the controller works out once."""

    digest: str


class CaseEnded(_ChannelMessage):
    """A test has ended with these results, in a run that may stop early. The reply is `EarlyStopStatus`."""

    results: list[Result]


class EarlyStopStatus(_ChannelMessage):
    """This reply tells whether the verdict is settled, so that no more cases need to start."""

    is_settled: bool


Request = (
    Collected
    | Selected
    | Refusal
    | Append
    | Gap
    | Hint
    | WantsWork
    | WantsSlot
    | WantsToCall
    | RateLimited
    | Spent
    | WantsToSpend
    | WantsCodeDigest
    | CaseEnded
)
Reply = (
    SelectionInputs
    | JobDetails
    | Refusal
    | Appended
    | Work
    | CallPermit
    | RateLimitCause
    | MaySpend
    | CodeDigest
    | EarlyStopStatus
    | None
)


def pack(message: Request | Reply) -> str:
    """Return a message as the text that the channel carries."""
    # msgspec's own encoder refuses the lone surrogates that paths and node ids can hold, so this uses `json`.
    return json.dumps(msgspec.to_builtins(message))


def unpack_request(text: str) -> Request:
    """Return the request that `pack` made this text of."""
    request: Request = msgspec.convert(json.loads(text), Request)
    return request


def unpack_reply(text: str) -> Reply:
    """Return the reply that `pack` made this text of."""
    reply: Reply = msgspec.convert(json.loads(text), Reply)
    return reply
