"""This module asks `genai-prices` for a bill's tokens and price. That is slow to import, so import this late."""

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
# These figures change no price, even if no extractor reads them. They are timings, or parts of a count that cost the
# same as the rest of it.
_HARMLESS = re.compile(
    r"(^|\.)(text|reasoning|thinking|\w+_prediction|prompt_cache_miss|initial_input|ttl_30m)_tokens$"
    r"|^prompt_tokens_details\.image_tokens$|_(time|ms)$"
    r"|^raw_prompt_token$|model_invocation_token_counts$"  # in every interaction of Gemini's, though its SDK lacks them
)


class TokenCounts(NamedTuple):
    """These are the tokens of one call, as `genai-prices` counts them."""

    usage: Usage
    unread: list[str]  # the names of the figures that it doesn't account for


class ListPrice(NamedTuple):
    """A `ListPrice` is what the price list says that a call costs."""

    cost: float  # at standard rates, unless it `has_the_terms`
    has_the_terms: bool  # The cost allows for the bill's terms, such as a service tier, or the bill has none.
    priced_tools: Sequence[str]  # the server tools whose fees are in the cost


def providers() -> list[Provider]:
    return get_snapshot().providers


def seller_at(url: str) -> Provider | None:
    """Return the provider that serves this URL, if the price list knows it."""
    with suppress(LookupError):
        return get_snapshot().find_provider(None, None, url)
    return None


def tokens_of(bill: Bill, protocol: ApiProtocol, seller: Provider | None) -> TokenCounts | None:
    """Return the tokens of a bill, or None if no extractor finds the counts."""
    document = {"usage": bill.usage, "usageMetadata": bill.usage}
    for extractor in _extractors(protocol, seller):
        with suppress(ValueError):
            usage = extractor.extract(document)[1]
            figures = dict(figures_in(bill.usage))
            cache_hits = [amount(figures.pop(name, 0)) for name in _CACHE_HITS]
            usage.cache_read_tokens = max(usage.reported_value("cache_read_tokens"), *cache_hits)
            _raise_to_the_total(usage, bill, "input_tokens" if protocol == EMBEDDINGS else "output_tokens")
            read = {_dotted(mapping.path) for mapping in extractor.mappings}
            return TokenCounts(usage, [name for name in figures if name not in read and not _HARMLESS.search(name)])
    return None


def _extractors(protocol: ApiProtocol, seller: Provider | None) -> Iterator[UsageExtractor]:
    """Yield the extractors to try: the seller's own, and then those of the protocol's owner.

    An extractor for another protocol finds nothing, so it does no harm to try it.
    """
    owner = get_snapshot().find_provider(None, protocol.provider, None)
    for provider in filter(None, (seller, owner)):
        for flavor in (protocol.flavor, "default"):
            yield from (extractor for extractor in provider.extractors or () if extractor.api_flavor == flavor)


def _dotted(path: str | Sequence[Any]) -> str:
    """Return an extractor's path as a dotted name, as far as its first list."""
    return path if isinstance(path, str) else ".".join(takewhile(lambda step: isinstance(step, str), path))


def _raise_to_the_total(usage: Usage, bill: Bill, kind_of_the_rest: str) -> None:
    """Raise the counts in `usage` until they cover the bill's steps and its total.

    Anthropic leaves compaction out of both counts, and some providers leave reasoning out of the output tokens. So if
    an answer gives 10 in, 5 out and a total of 40, and `kind_of_the_rest` is "output_tokens", 30 went out.
    """
    for kind in ("input_tokens", "output_tokens"):
        in_steps = sum(amount(count) for step in bill.steps for name, count in step.items() if name.endswith(kind))
        setattr(usage, kind, max(int(getattr(usage, kind)), int(in_steps)))
    rest = bill.total_tokens - int(usage.input_tokens) - int(usage.output_tokens)
    if rest > 0:
        setattr(usage, kind_of_the_rest, getattr(usage, kind_of_the_rest) + rest)


def price_of(
    usage: Usage, models: Sequence[str], seller: Provider | None, terms: Mapping[str, str], tools: Mapping[str, int]
) -> ListPrice | None:
    """Return the seller's price or, without a seller, the maker's.

    `models` are the names to try, in order. The result is None if the list has none of them.
    """
    searches = {name: tools.get(name) or int(usage.reported_value(name)) for name in (WEB_SEARCHES, FILE_SEARCHES)}
    usage.web_searches = None  # Searches are priced apart, to learn which of them have a price.
    for model in (name.removeprefix("models/") for name in models):
        for provider_id in [seller.id] if seller else _makers(model):
            with suppress(LookupError, ValueError):
                standard = calc_price(usage, model, provider_id=provider_id)
                price = calc_price(usage, model, provider_id=provider_id, price_context=terms) if terms else standard
                # For terms that it doesn't know, the list gives the standard price. It has none for two at once.
                has_the_terms = not terms or (len(terms) == 1 and price.model_price != standard.model_price)
                fees = _fees(price, searches)
                return ListPrice(float(price.total_price + sum(fees.values())), has_the_terms, list(fees))
    return None


def _makers(model: str) -> tuple[str, ...]:
    """Return the providers under which to look a model up.

    To the list, "litellm" is the provider before the slash, or else whoever makes a model of that name.
    """
    return ("aws",) if _BEDROCK_ID.match(model) else ("litellm", "openai")


def _fees(price: PriceCalculation, searches: Mapping[str, int]) -> dict[str, Decimal]:
    """Return the fee for each kind of search that was used and has a price."""
    rates = {name: getattr(price.model_price, f"{name}_kcount") for name, count in searches.items() if count}
    return {name: rate * searches[name] / 1000 for name, rate in rates.items() if isinstance(rate, Decimal)}
