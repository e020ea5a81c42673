"""The job's limits on model calls, as a process that runs tests reaches them."""

from functools import cached_property

from potato_xdist.calls.limits import Permit
from potato_xdist.calls.pace import Cause, Reservation
from potato_xdist.errors import WriteError
from potato_xdist.model.usage import Call
from potato_xdist.plugin import messages
from potato_xdist.plugin.channel import Channel


class ControllerLink:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel

    def admit(self, host: str, reservation: Reservation | None, is_retry: bool) -> Permit:
        try:
            return self._channel.ask(messages.WantsToCall(host, reservation, is_retry), messages.CallPermit).permit
        except WriteError as error:
            return Permit(refusal=str(error))

    def report_429(self, host: str, turn: float, earlier_turn: float | None, wait: float) -> Cause:
        try:
            request = messages.RateLimited(host, turn, earlier_turn, wait)
            return self._channel.ask(request, messages.RateLimitCause).cause
        except WriteError:
            return Cause.LIMIT  # the retry will ask for a permit, and hear why there is none

    def spend(self, call: Call, asked_for: str) -> None:
        if self._channel.settings.budget:
            self._channel.tell(messages.Spent(call, asked_for))

    def budget_refusal(self) -> str | None:
        if not self._channel.settings.budget:
            return None
        try:
            return self._channel.ask(messages.WantsToSpend(), messages.MaySpend).refusal
        except WriteError as error:
            return str(error)

    def code_digest(self) -> str:
        return self._code_digest

    @cached_property
    def _code_digest(self) -> str:
        return self._channel.ask(messages.WantsCodeDigest(), messages.CodeDigest).digest
