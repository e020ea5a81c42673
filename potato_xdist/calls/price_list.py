"""Asks `genai-prices` for a bill's tokens and price. It is slow to import, so this module is imported late."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import takewhile
from typing import Any, NamedTuple

from genai_prices import Usage, calc_price
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import PriceCalculation, Provider, UsageExtractor

from potato_xdist.calls.protocols import EMBEDDINGS, FILE_SEARCHES, WEB_SEARCHES, ApiProtocol, Bill, amount, figures_in

_BEDROCK_ID = re.compile(r"arn:aws|[a-z-]+\.[a-z]")  # as in us.anthropic.claude-...
_CACHE_HITS = ("prompt_tokens_details.cached_tokens", "cached_tokens", "prompt_cache_hit_tokens", "num_cached_tokens")
# Figures that change no price, though an extractor may not read them: parts of a count at its own rate, and timings.
_HARMLESS = re.compile(
    r"(^|\.)(text|reasoning|thinking|\w+_prediction|prompt_cache_miss|initial_input|ttl_30m)_tokens$"
    r"|^prompt_tokens_details\.image_tokens$|_(time|ms)$"
    r"|^raw_prompt_token$|model_invocation_token_counts$"  # in every interaction of Gemini's, though its SDK lacks them
)


class Tokens(NamedTuple):
    usage: Usage
    unread: list[str]  # the names of the figures that it doesn't account for


class Listed(NamedTuple):
    """What the price list says that a call costs."""

    cost: float  # at standard rates, unless it `has_the_terms`
    has_the_terms: bool
    priced_tools: Sequence[str]


def providers() -> list[Provider]:
    return get_snapshot().providers


def seller_at(url: str) -> Provider | None:
    with suppress(LookupError):
        return get_snapshot().find_provider(None, None, url)
    return None


def tokens_of(bill: Bill, protocol: ApiProtocol, seller: Provider | None) -> Tokens | None:
    """None if no extractor finds the counts."""
    document = {"usage": bill.usage, "usageMetadata": bill.usage}
    for extractor in _extractors(protocol, seller):
        with suppress(ValueError):
            usage = extractor.extract(document)[1]
            figures = dict(figures_in(bill.usage))
            cache_hits = [amount(figures.pop(name, 0)) for name in _CACHE_HITS]
            usage.cache_read_tokens = max(usage.reported_value("cache_read_tokens"), *cache_hits)
            _raise_to_the_total(usage, bill, "input_tokens" if protocol == EMBEDDINGS else "output_tokens")
            read = {_dotted(each.path) for each in extractor.mappings}
            return Tokens(usage, [name for name in figures if name not in read and not _HARMLESS.search(name)])
    return None


def _extractors(protocol: ApiProtocol, seller: Provider | None) -> Iterator[UsageExtractor]:
    """The seller's own, and then that of the protocol's owner. One for another protocol finds nothing."""
    owner = get_snapshot().find_provider(None, protocol.provider, None)
    for provider in filter(None, (seller, owner)):
        for flavor in (protocol.flavor, "default"):
            yield from (each for each in provider.extractors or () if each.api_flavor == flavor)


def _dotted(path: str | Sequence[Any]) -> str:
    """As far as the first list."""
    return path if isinstance(path, str) else ".".join(takewhile(lambda step: isinstance(step, str), path))


def _raise_to_the_total(usage: Usage, bill: Bill, kind_of_the_rest: str) -> None:
    """Some leave reasoning out of the output tokens, and Anthropic leaves compaction out of both counts."""
    for kind in ("input_tokens", "output_tokens"):
        in_steps = sum(amount(count) for step in bill.steps for name, count in step.items() if name.endswith(kind))
        setattr(usage, kind, max(int(getattr(usage, kind)), int(in_steps)))
    rest = bill.total_tokens - int(usage.input_tokens) - int(usage.output_tokens)
    if rest > 0:
        setattr(usage, kind_of_the_rest, getattr(usage, kind_of_the_rest) + rest)


def price_of(
    usage: Usage, models: Sequence[str], seller: Provider | None, terms: Mapping[str, str], tools: Mapping[str, int]
) -> Listed | None:
    """At the seller's price, or without one at the maker's. None if the list lacks each of the `models`."""
    searches = {name: tools.get(name) or int(usage.reported_value(name)) for name in (WEB_SEARCHES, FILE_SEARCHES)}
    usage.web_searches = None  # they are priced apart, to learn which of them have a price
    for model in (each.removeprefix("models/") for each in models):
        for provider_id in [seller.id] if seller else _makers(model):
            with suppress(LookupError, ValueError):
                standard = calc_price(usage, model, provider_id=provider_id)
                price = calc_price(usage, model, provider_id=provider_id, price_context=terms) if terms else standard
                # For terms that it doesn't know, the list gives the standard price. It has none for two at once.
                has_the_terms = not terms or (len(terms) == 1 and price.model_price != standard.model_price)
                fees = _fees(price, searches)
                return Listed(float(price.total_price + sum(fees.values())), has_the_terms, list(fees))
    return None


def _makers(model: str) -> tuple[str, ...]:
    """To the list, "litellm" is the provider before the slash, or else whoever makes a model of that name."""
    return ("aws",) if _BEDROCK_ID.match(model) else ("litellm", "openai")


def _fees(price: PriceCalculation, searches: Mapping[str, int]) -> dict[str, Decimal]:
    """For the searches that have a price."""
    rates = {name: getattr(price.model_price, f"{name}_kcount") for name, count in searches.items() if count}
    return {name: rate * searches[name] / 1000 for name, rate in rates.items() if isinstance(rate, Decimal)}
