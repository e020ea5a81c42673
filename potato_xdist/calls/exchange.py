"""One model call, for sync and async clients alike: reuse it, or pace it, send it, price it and store it."""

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
from potato_xdist.calls.limits import Turn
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


class Outgoing(NamedTuple):
    """A request, in no HTTP library's terms."""

    protocol: ApiProtocol
    body: Json
    host: Host
    path: str
    url: str  # without credentials or a query
    features: Mapping[str, str]  # the headers and the query, as far as the answer may depend on them
    credentials: Sequence[str]


class Exchange:
    """One request, and its answer. It is a model call once it reaches the network, and until then may be a mock's."""

    def __init__(self, watcher: CallWatcher, outgoing: Outgoing, may_be_mocked: bool) -> None:
        self.is_real = False
        self.caller = watcher.owner_of_call()
        self.is_judge = is_judging()  # now, as other code may read the end of its stream
        self.turn = Turn(watcher.turns, str(outgoing.host), outgoing.body)
        self._may_be_mocked = may_be_mocked
        self._miss: NotInCache | None = None
        self._cause_of_miss: Miss | None = None
        self._watcher = watcher
        self._outgoing = outgoing
        self._model = protocols.model_asked_for(outgoing.path, outgoing.body)
        self._began = self._sent_at = perf_counter()
        self._is_instant = False
        self._claim: SlotLock | None = None
        self._key: CacheKey | None = None
        if watcher.caches.read or watcher.caches.write or self.caller.is_shared:
            self._request = CacheableRequest(self._address(), self._features(), outgoing.body)
            repeat = self.caller.number(self._request.digest)
            self._key = CacheKey(self.caller.name, self._request.digest, repeat, self.caller.signature)

    def _address(self) -> str:
        """Under --potato-model-host=HOST:* the port is no part of it."""
        host, url = self._outgoing.host, self._outgoing.url
        if host.port and self._watcher.serves_models(host.at_any_port):
            return urlsplit(url)._replace(netloc=f"{host.name}:*").geturl()
        return url

    def _keys(self, key: CacheKey) -> Iterator[CacheKey]:
        """The request's own, and then the one with its port, as it was stored before the host was named so."""
        yield key
        if self._address() != self._outgoing.url:
            yield key._replace(
                request=CacheableRequest(self._outgoing.url, self._features(), self._outgoing.body).digest
            )

    def _features(self) -> dict[str, str]:
        features, caches = dict(self._outgoing.features), self._watcher.caches
        if self._may_be_mocked:  # so that a mock is never given a real answer
            features["transport"] = "patched"
        if (caches.read or caches.write) and not self._watcher.serves_models(self._outgoing.host):
            features[CODE_FEATURE] = self._watcher.controller.code_digest()  # which that host may be running
        return features

    def wait_for_other_workers(self) -> Generator[float, None, None]:
        """Of the workers that set up one fixture, the first asks, and the others get its answer."""
        if self._key and self.caller.is_shared and self._watcher.caches.write:
            self._claim = SlotLock(self._watcher.caches.write[0], self._key)
            while not self._claim.take():
                yield _POLL_SECONDS

    def reuse(self) -> CachedAnswer | None:
        """The cached answer, to `replay`. Offline, a miss is refused, but only if no mock may answer it."""
        key, caches = self._key, self._watcher.caches
        if not key:
            return None
        sources = caches.read
        if not sources and self.caller.is_shared:  # another worker of this job may have asked
            sources = caches.write
        for cache, slot in ((cache, Slot(cache, each)) for cache in sources for each in self._keys(key)):
            cached = slot.get(even_if_doubted=caches.is_offline)
            if cached and (caches.read or (caches.job and cached.job == caches.job)):
                self._release()
                if cache in caches.write:
                    slot.refile(cached)
                self._note_answer([] if caches.is_offline else [slot])
                self._is_instant = cache.replays_instantly
                return cached
        if caches.read and caches.write and not self.caller.first_miss:
            miss = caches.read[-1].cause_of_miss(key, self._request, caches.job)
            self._cause_of_miss = miss._replace(name=str(self._outgoing.host)) if miss.cause == MissCause.CODE else miss
        if caches.is_offline:
            self._miss = self._explain_miss(key)
            if not self._may_be_mocked:
                raise self._watcher.refuse(self.caller, self._miss)
        return None

    def replay(self, cached: CachedAnswer) -> Replay:
        """It takes no turn of the rate, and none of the budget. `replayed` or `replay_given_up` must follow."""
        timing = cached.timing or Timing.estimated(cached.call)
        if self._is_instant:
            self.caller.saved_seconds += cached.call.seconds or 0
            timing = Timing(0.0, [(size, 0.0) for size, _ in timing.chunks])
        return Replay(cached.content, timing, self._began, self.caller.note_wait)

    def replayed(self, cached: CachedAnswer) -> None:
        self._keep_step(self._record(self._with_timeouts(replace(cached.call, is_reused=True))), cached)

    def replay_given_up(self) -> None:
        """The client has timed out or was cancelled. Its usage is unknown, as that of a real call would be."""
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
        """The seconds to sleep before the request is sent."""
        self._watcher.prices.load()
        if is_paced or self.is_real:
            yield from self._watcher.wait_for(self.turn, self.caller)
        self.is_real, self._sent_at = False, perf_counter()

    def reach_network(self) -> None:
        """It may have waited in a pool of connections since it was let through."""
        if self._miss:
            raise self._watcher.refuse(self.caller, self._miss)
        if not self.is_real:
            self._watcher.keep_the_budget(self.caller)
            self.is_real = True

    def failed(self, gave_up: bool = False) -> None:
        """No answer came. Providers charge for none, unless it was the client that `gave_up` on it."""
        if gave_up and self.is_real:
            call = self._timed_out_call()
            self.caller.given_up.append((self._outgoing.body, call))
            self._watcher.controller.spend(call, self._model)
        if self._key:
            self.caller.give_back(self._key.request, self._key.repeat)
        self._release()

    def answered(self, headers: Mapping[str, str], content: bytes, timing: Timing) -> None:
        """With as much of the answer as was read."""
        watcher, outgoing = self._watcher, self._outgoing
        content_type = headers.get("content-type", "")
        answer = protocols.read_answer(outgoing.protocol, content, is_stream="event-stream" in content_type)
        if not answer.is_whole:
            self.failed()
        if answer.is_error and not answer.usage and not outgoing.body.get("stream"):
            return
        call = watcher.prices.of_answer(outgoing.protocol, answer, self._model, outgoing.url, self.seconds(), headers)
        call = self._with_timeouts(call)
        slots = self._store(call, content_type, content, timing) if answer.is_whole else []
        self.caller.first_miss = self.caller.first_miss or self._cause_of_miss
        self._release()
        self._note_answer(slots)
        self._keep_step(self._record(call), answer)

    def _store(self, call: Call, content_type: str, content: bytes, timing: Timing) -> list[Slot]:
        """Returns the answer's place in each cache. One that quotes a credential is not stored."""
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
        """The test has waited for the attempts that the client gave up on, too."""
        body = self._outgoing.body
        timeouts = [timeout for request, timeout in self.caller.given_up if request == body]
        if not timeouts:
            return call
        for timeout in timeouts:
            self.caller.given_up.remove((body, timeout))
            self._watcher.record_only(self._watcher.unbilled, timeout)
        seconds = sum(each.seconds or 0 for each in (call, *timeouts))
        return replace(call, seconds=round(seconds, 6), timeouts=len(timeouts))

    def _note_answer(self, slots: list[Slot]) -> None:
        self.caller.model_hosts.add(self._outgoing.host)
        self.caller.answers.append(slots)

    def _record(self, call: Call) -> Call:
        """Returns the call as it was recorded."""
        name = f"{self._key.request}-{self._key.repeat}" if self._key else ""
        call = replace(call, is_judge=self.is_judge)  # a cached answer may have been stored as the other's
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
        except WriteError as error:  # inside an SDK it would pass for a connection error
            self._watcher.failure = error

    def _release(self) -> None:
        if self._claim:
            self._claim.release()

    def seconds(self) -> float:
        """Since the last attempt was sent."""
        return round(perf_counter() - self._sent_at, 6)

    def _stored_request(self, secrets: Sequence[str]) -> str:
        text = self._request.text()
        return blank(text, occurrences(text, secrets))
