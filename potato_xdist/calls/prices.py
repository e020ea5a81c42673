"""From the usage that an answer gives to a call's tokens and cost. The prices are those of `genai-prices`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from potato_xdist.allowances import parse_price
from potato_xdist.calls.protocols import GEMINI, Answer, Protocol
from potato_xdist.exact import exact
from potato_xdist.text import escape_surrogates, shorten
from potato_xdist.usage import Call

_NO_USAGE = "an answer gave no usage (a stream that was cut short, or an OpenAI one without include_usage)"


class Prices:
    def __init__(self, given: Iterable[str] = ()) -> None:
        self._given = {price.model: price for price in map(parse_price, given)}

    @staticmethod
    def load() -> None:
        """It takes a quarter of a second, which a run from the cache is spared."""
        from genai_prices.data_snapshot import get_snapshot

        get_snapshot()

    def of_answer(
        self, protocol: Protocol, answer: Answer, asked_for: str, url: str, seconds: float, headers: Mapping[str, str]
    ) -> Call:
        from genai_prices import extract_usage

        names = [name for name in (answer.model, asked_for) if name] or ["unnamed"]
        try:
            document = {"usageMetadata" if protocol == GEMINI else "usage": answer.usage}
            usage = extract_usage(document, provider_id=protocol.provider, api_flavor=protocol.flavor).usage
            tokens = int(usage.input_tokens), int(usage.output_tokens)
        except (ValueError, TypeError, LookupError):
            return Call(_shown(names[0]), None, None, None, seconds, why_unknown=_NO_USAGE)
        call = Call(_shown(names[0]), *tokens, _listed_cost(usage, names, url, protocol.provider), seconds)
        return self.with_given_price(call, asked_for)

    def of_usage(self, model: str, input_tokens: int, output_tokens: int, cost: float | None) -> Call:
        """For a call that a test reports itself."""
        call = Call(_shown(model), input_tokens, output_tokens, cost, None)
        if cost is not None:
            return call
        with suppress(ImportError):
            from genai_prices import Usage

            call.cost = _listed_cost(Usage(input_tokens=input_tokens, output_tokens=output_tokens), [model])
        return self.with_given_price(call, model)

    def with_given_price(self, call: Call, asked_for: str) -> Call:
        if call.input_tokens is None:
            return call
        if price := self._given.get(asked_for) or self._given.get(call.model):
            cost = exact(price.input) * call.input_tokens + exact(price.output) * (call.output_tokens or 0)
            return replace(call, cost=float(cost / 1_000_000), why_unknown=None)
        remedy = f"--potato-price={_shown(asked_for or call.model)}=IN,OUT"
        return replace(call, why_unknown=f"{call.model} has no price: add {remedy}") if call.cost is None else call


def is_a_provider(host: str) -> bool:
    """Whether the price list knows a provider at this host name."""
    from genai_prices.data_snapshot import get_snapshot

    return any(re.match(provider.api_pattern, f"https://{host}/") for provider in get_snapshot().providers)


def _listed_cost(usage: Any, models: Sequence[str], url: str | None = None, provider: str = "openai") -> float | None:
    """At that address's price if the list knows it, else at the maker's, else at that of the protocol's owner."""
    from genai_prices import calc_price

    sellers: list[dict[str, Any]] = [{"provider_api_url": url}] * bool(url) + [{}, {"provider_id": provider}]
    for seller in sellers:
        for model in models:
            with suppress(LookupError, ValueError):
                return float(calc_price(usage, model, **seller).total_price)
    return None


def _shown(model: str) -> str:
    return escape_surrogates(shorten(model, 200))
