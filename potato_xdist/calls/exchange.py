"""This module handles one model call, for sync and async clients alike.

It replays the answer from the cache, or else paces the request, and then prices and stores the answer.
"""

from collections.abc import Generator, Iterator, Mapping, Sequence
from time import perf_counter
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec.structs import replace

from potato_xdist.calls import protocols
from potato_xdist.calls.cache import (
    CODE_FEATURE,
    CacheableRequest,
    CachedAnswer,
    CacheKey,
    Miss,
    MissCause,
    Slot,
    SlotLock,
    quotes_any,
    secrets_now,
)
from potato_xdist.calls.callers import NotInCache
from potato_xdist.calls.judging import is_judging
from potato_xdist.calls.limits import PacedRequest
from potato_xdist.calls.protocols import Answer, ApiProtocol
from potato_xdist.calls.replays import Replay, Timing
from potato_xdist.calls.steps import FinishedCall
from potato_xdist.calls.watcher import CallWatcher
from potato_xdist.config.values import Host
from potato_xdist.errors import WriteError
from potato_xdist.model.results import Json
from potato_xdist.model.usage import Call
from potato_xdist.secrets.patterns import blank, occurrences

__tracebackhide__ = True

_TIMED_OUT = "a call timed out or was cancelled, and may still be charged for"
_POLL_SECONDS = 0.02


class OutgoingRequest(NamedTuple):
    """An `OutgoingRequest` is a request to a model, in terms that belong to no HTTP library."""

    protocol: ApiProtocol
    body: Json
    host: Host
    path: str
    url: str  # without credentials or a query
    features: Mapping[str, str]  # the headers and the query, as far as the answer may depend on them
    credentials: Sequence[str]


class Exchange:
    """An `Exchange` is one request and its answer.

    It is a model call once it reaches the network. Until then, a mock may answer it. A client uses it in this order:

    1. It sleeps as `wait_for_other_workers` says, and calls `reuse`.
    2. If that gives an answer, it calls `replay`, and then `replayed` or `replay_given_up`.
    3. If not, it sleeps as `waits` says, and sends the request, which calls `reach_network`. It ends with `answered` or
       `failed`.
    """

    def __init__(self, watcher: CallWatcher, outgoing: OutgoingRequest, may_be_mocked: bool) -> None:
        self.is_real = False  # Its latest try has reached the network.
        self.caller = watcher.owner_of_call()
        self.is_judge = is_judging()  # This is asked now, as other code may read the end of its stream.
        self.turn = PacedRequest(watcher.turns, str(outgoing.host), outgoing.body)
        self._may_be_mocked = may_be_mocked
        self._offline_refusal: NotInCache | None = None
        self._cause_of_miss: Miss | None = None
        self._watcher = watcher
        self._outgoing = outgoing
        self._model = protocols.model_asked_for(outgoing.path, outgoing.body)
        self._began = self._sent_at = perf_counter()
        self._is_instant = False
        self._lock: SlotLock | None = None
        self._key: CacheKey | None = None  # None if the run has no use for one
        if watcher.caches.read or watcher.caches.write or self.caller.is_shared:
            self._request = CacheableRequest(self._address(), self._features(), outgoing.body)
            repeat = self.caller.take_number(self._request.digest)
            self._key = CacheKey(self.caller.name, self._request.digest, repeat, self.caller.signature)

    def _address(self) -> str:
        """Return the address that the cache knows the request by. Under --potato-model-host=HOST:* it has no port."""
        host, url = self._outgoing.host, self._outgoing.url
        if host.port and self._watcher.serves_models(host.at_any_port):
            return urlsplit(url)._replace(netloc=f"{host.name}:*").geturl()
        return url

    def _keys_to_try(self, key: CacheKey) -> Iterator[CacheKey]:
        """Yield the request's key, and then the one with its port, which it had before HOST:* was given."""
        yield key
        if self._address() != self._outgoing.url:
            yield key._replace(
                request=CacheableRequest(self._outgoing.url, self._features(), self._outgoing.body).digest
            )

    def _features(self) -> dict[str, str]:
        """Return what the answer may depend on, besides the address and the body."""
        features, caches = dict(self._outgoing.features), self._watcher.caches
        if self._may_be_mocked:  # A test that mocks the transport must never be given a real answer.
            features["transport"] = "patched"
        if (caches.read or caches.write) and not self._watcher.serves_models(self._outgoing.host):
            features[CODE_FEATURE] = self._watcher.controller.code_digest()  # That host may be running the code.
        return features

    def wait_for_other_workers(self) -> Generator[float, None, None]:
        """Yield the seconds to sleep while another worker makes this call.

        Of the workers that set up one fixture, the first asks the model, and the others get its answer.
        """
        if self._key and self.caller.is_shared and self._watcher.caches.write:
            self._lock = SlotLock(self._watcher.caches.write[0], self._key)
            while not self._lock.take():
                yield _POLL_SECONDS

    def reuse(self) -> CachedAnswer | None:
        """Return the cached answer to `replay`, if there is one.

        Offline, a miss is refused. If a mock may answer the request, that waits until it reaches the network.
        """
        key, caches = self._key, self._watcher.caches
        if not key:
            return None
        # A run that reads no cache still takes what another worker of this job got for a shared fixture.
        sources = caches.write if self.caller.is_shared and not caches.read else caches.read
        for cache in sources:
            for candidate in self._keys_to_try(key):
                slot = Slot(cache, candidate)
                cached = slot.get(even_if_doubted=caches.is_offline)
                if not cached:
                    continue
                is_of_this_job = caches.job and cached.job == caches.job
                if caches.read or is_of_this_job:
                    self._release_lock()
                    if cache in caches.write:
                        slot.refile(cached)
                    self._note_answer([] if caches.is_offline else [slot])  # An offline run marks no answer.
                    self._is_instant = cache.replays_instantly
                    return cached

        if caches.read and caches.write and not self.caller.first_miss:
            miss = caches.read[-1].cause_of_miss(key, self._request, caches.job)
            self._cause_of_miss = miss._replace(name=str(self._outgoing.host)) if miss.cause == MissCause.CODE else miss
        if caches.is_offline:
            self._offline_refusal = self._explain_miss(key)
            if not self._may_be_mocked:
                raise self._watcher.refuse(self.caller, self._offline_refusal)
        return None

    def replay(self, cached: CachedAnswer) -> Replay:
        """Start to play a cached answer, which takes no turn and none of the budget."""
        timing = cached.timing or Timing.estimated(cached.call)
        if self._is_instant:
            self.caller.saved_seconds += cached.call.seconds or 0
            timing = Timing(0.0, [(size, 0.0) for size, _ in timing.chunks])
        return Replay(cached.content, timing, self._began, self.caller.note_wait)

    def replayed(self, cached: CachedAnswer) -> None:
        """Record a replay that the client has waited for."""
        call = self._with_timeouts(replace(cached.call, is_reused=True))
        self._keep_step(self._record(call), cached)

    def replay_given_up(self) -> None:
        """Record a replay that timed out or was cancelled. Its usage is unknown, as that of a real call would be."""
        self.caller.given_up.append((self._outgoing.body, replace(self._timed_out_call(), is_reused=True)))
        self.failed()

    def _timed_out_call(self) -> Call:
        return replace(Call.unknown(self._model or "unnamed", _TIMED_OUT, self.seconds()), is_judge=self.is_judge)

    def _explain_miss(self, key: CacheKey) -> NotInCache:
        message = f"the cache has no answer to this call to {self._model}. Run with --potato-calls=reuse"
        if not self._watcher.serves_models(self._outgoing.host):
            message += (
                f". Answers of {self._outgoing.host} are kept only while the project's code is unchanged. If it "
                f"serves a model, and not your code, always add --potato-model-host={self._outgoing.host}"
            )
        miss = NotInCache(message)
        request = self._stored_request(secrets_now(self._outgoing.credentials))
        miss.add_note(self._watcher.caches.read[-1].explain_miss(key, request))
        return miss

    def waits(self, is_paced: bool) -> Generator[float, None, None]:
        """Yield the seconds to sleep before a try is sent.

        A request that may be a mock's is not `is_paced`. It waits for a turn only once a try has reached the network.
        """
        self._watcher.prices.load()
        if is_paced or self.is_real:
            yield from self._watcher.wait_for(self.turn, self.caller)
        self.is_real = False
        self._sent_at = perf_counter()

    def reach_network(self) -> None:
        """Note that the request is really being sent, or raise if it may not be.

        The budget is checked again, since the request may have waited in a pool of connections after it was let
        through.
        """
        if self._offline_refusal:
            raise self._watcher.refuse(self.caller, self._offline_refusal)
        if not self.is_real:
            self._watcher.keep_the_budget(self.caller)
            self.is_real = True

    def failed(self, gave_up: bool = False) -> None:
        """Note that no whole answer came. Providers charge nothing then, unless the client `gave_up` on the answer."""
        if gave_up and self.is_real:
            call = self._timed_out_call()
            self.caller.given_up.append((self._outgoing.body, call))
            self._watcher.controller.spend(call, self._model)
        if self._key:
            self.caller.give_back_number(self._key.request, self._key.repeat)
        self._release_lock()

    def answered(self, headers: Mapping[str, str], content: bytes, timing: Timing) -> None:
        """Price, store and record an answer. `content` is as much of it as was read, and only a whole one is stored."""
        watcher, outgoing = self._watcher, self._outgoing
        content_type = headers.get("content-type", "")
        answer = protocols.read_answer(outgoing.protocol, content, is_stream="event-stream" in content_type)
        if not answer.is_whole:
            self.failed()
        if answer.is_error and not answer.usage and not outgoing.body.get("stream"):
            return  # A plain error costs nothing, but a stream may have given tokens before its error.
        call = watcher.prices.of_answer(outgoing.protocol, answer, self._model, outgoing.url, self.seconds(), headers)
        call = self._with_timeouts(call)
        slots = self._store(call, content_type, content, timing) if answer.is_whole else []
        self.caller.first_miss = self.caller.first_miss or self._cause_of_miss
        self._release_lock()
        self._note_answer(slots)
        self._keep_step(self._record(call), answer)

    def _store(self, call: Call, content_type: str, content: bytes, timing: Timing) -> list[Slot]:
        """Store an answer, and return its place in each cache. One that quotes a credential is not stored."""
        caches = self._watcher.caches
        if not self._key or not caches.write:
            return []
        secrets = secrets_now(self._outgoing.credentials)
        if quotes_any(content, secrets):
            self._cause_of_miss = Miss(MissCause.SECRET)
            return []
        request = self._stored_request(secrets)
        answer = CachedAnswer(call, content_type, content, request, caches.job, timing, self._request.parts())
        slots = [Slot(cache, self._key) for cache in caches.write]
        try:
            for slot in slots:
                slot.put(answer)
        except WriteError as error:
            self._watcher.failure = error
        return slots

    def _with_timeouts(self, call: Call) -> Call:
        """Return the call with the earlier tries of its request that the client gave up on.

        The test has waited for those too. After two time-outs of 5 s, an answer in 1 s is one call of 11 s.
        """
        body = self._outgoing.body
        timeouts = [timeout for request, timeout in self.caller.given_up if request == body]
        if not timeouts:
            return call
        for timeout in timeouts:
            self.caller.given_up.remove((body, timeout))
            self._watcher.record_only(self._watcher.unbilled, timeout)
        seconds = sum(one_try.seconds or 0 for one_try in (call, *timeouts))
        return replace(call, seconds=round(seconds, 6), timeouts=len(timeouts))

    def _note_answer(self, slots: list[Slot]) -> None:
        """Give the caller the answer's places, so that it can confirm or doubt the answer when it ends."""
        self.caller.model_hosts.add(self._outgoing.host)
        self.caller.answers.append(slots)

    def _record(self, call: Call) -> Call:
        """Record the call, at the user's price if there is one, and return it as it was recorded."""
        name = f"{self._key.request}-{self._key.repeat}" if self._key else ""
        call = replace(call, is_judge=self.is_judge)  # The cache may have stored a judge's as the agent's.
        call = self._watcher.prices.with_given_price(call, self._model)
        self._watcher.record(self.caller, call, self._model, name)
        return call

    def _keep_step(self, call: Call, answer: Answer | CachedAnswer) -> None:
        conversations, outgoing = self.caller.conversations, self._outgoing
        if conversations is None:
            return
        if isinstance(answer, CachedAnswer):
            answer = protocols.read_answer(outgoing.protocol, answer.content, "event-stream" in answer.content_type)
        secrets = secrets_now(outgoing.credentials)
        try:
            conversations.add(FinishedCall(outgoing.protocol, outgoing.body, self._model, answer, call, secrets))
        except WriteError as error:  # Inside an SDK, it would pass for a connection error.
            self._watcher.failure = error

    def _release_lock(self) -> None:
        if self._lock:
            self._lock.release()

    def seconds(self) -> float:
        """Return the seconds since the last try was sent."""
        return round(perf_counter() - self._sent_at, 6)

    def _stored_request(self, secrets: Sequence[str]) -> str:
        """Return the request's text, with the secrets blanked out."""
        text = self._request.text()
        return blank(text, occurrences(text, secrets))
