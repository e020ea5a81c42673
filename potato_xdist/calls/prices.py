"""This module works out a call's tokens and cost.

The cost is the one that the answer reports, or else the one at the user's --potato-price, or else the one at the price
that `genai-prices` lists. If a part of the bill has no price, the whole cost is unknown.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

from msgspec.structs import replace

from potato_xdist.calls.protocols import Answer, ApiProtocol, bill_of
from potato_xdist.config.values import parse_price
from potato_xdist.model.usage import Call
from potato_xdist.util.exact import exact
from potato_xdist.util.text import escape_surrogates, shorten

_NO_USAGE = (
    "gave no usage (an embedding, one in the background, a stream that was cut short, "
    "or an OpenAI stream without include_usage)"
)
# These are providers' hosts that the price list lacks, or matches only loosely.
_MODEL_HOSTS = re.compile(
    r"(generativelanguage|([\w-]+-)?aiplatform(\.[\w.]+)?)\.googleapis\.com"
    r"|(bedrock(-[a-z-]+)?|aws-external-anthropic)\.[a-z-]+-\d\.(amazonaws\.com|api\.aws)"
    r"|[\w-]+\.api\.openai\.com|api\.moonshot\.(ai|cn)|api\.together\.ai|router\.huggingface\.co"
)
# The price list matches every host of these domains, though most serve no model.
_SHARED_DOMAINS = re.compile(r"(?<!^claude\.)googleapis\.com$|\.modal\.(run|direct)$|azure-api\.net$")


class Prices:
    """This turns answers into `Call`s that have a cost. `given` has the values of --potato-price."""

    def __init__(self, given: Iterable[str] = ()) -> None:
        self._given = {price.model: price for price in map(parse_price, given)}

    @staticmethod
    def load() -> None:
        """Load the price list. That takes a quarter of a second, so it is put off until a request has to be sent."""
        from potato_xdist.calls import price_list

        price_list.providers()

    @staticmethod
    def of_answer(
        protocol: ApiProtocol, answer: Answer, asked_for: str, url: str, seconds: float, headers: Mapping[str, str]
    ) -> Call:
        """Return the call that an answer shows. `asked_for` is the model that the request named.

        The user's prices are not applied, since the cache stores this call, and they may differ when it is replayed.
        """
        from potato_xdist.calls import price_list

        names = [name for name in (answer.model, asked_for) if name] or ["unnamed"]
        model = _printable(names[0])
        seller = price_list.seller_at(url)
        if not answer.usage:
            return Call.unknown(model, _no_usage(model, _NO_USAGE), seconds)
        bill = bill_of(protocol, answer, headers)
        tokens = price_list.tokens_of(bill, protocol, seller)
        if not tokens:
            return Call.unknown(model, _no_usage(model, "gave no count of its input and output tokens"), seconds)
        usage = tokens.usage
        call = Call(model, int(usage.input_tokens), int(usage.output_tokens), None, seconds)
        call.cached_tokens = int(min(usage.cache_read_tokens, usage.input_tokens))
        # A gateway reports 0 for a model whose price it doesn't know.
        if bill.reported_cost or (bill.reported_cost == 0 and seller):
            return replace(call, cost=bill.reported_cost, is_cost_reported=True)

        listed = price_list.price_of(usage, names, seller, bill.terms, bill.tools)
        if tools := sorted(bill.tools.keys() - (listed.priced_tools if listed else ())):
            why = f"{model} used a server tool that has no price ({_printable(', '.join(tools))})"
            return replace(
                call, why_unknown=f"{why}: add {_price_option(model, asked_for)}, at rates that cover its tools"
            )
        if not listed:
            return replace(call, why_unknown=_no_price(model, asked_for))
        terms = [] if listed.has_the_terms else [f"{name}={value}" for name, value in bill.terms.items()]
        if unpriced := ", ".join([*terms, *tokens.unread]):
            why = f"{model} has no price for {_printable(unpriced)}"
            return replace(call, why_unknown=f"{why}: upgrade genai-prices, or add {_price_option(model, asked_for)}")
        return replace(call, cost=listed.cost)

    def of_usage(self, model: str, input_tokens: int, output_tokens: int, cost: float | None) -> Call:
        """Return the call that a test reports with `log_usage`. Without a `cost`, its price is looked up."""
        call = Call(_printable(model), input_tokens, output_tokens, cost, None)
        if cost is not None:
            return call
        with suppress(ImportError):
            from genai_prices import Usage

            from potato_xdist.calls import price_list

            usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens)
            if listed := price_list.price_of(usage, [model], None, {}, {}):
                call.cost = listed.cost
        if call.cost is None:
            call.why_unknown = _no_price(call.model, model)
        return self.with_given_price(call, model)

    def with_given_price(self, call: Call, asked_for: str) -> Call:
        """Return the call at the user's own price for its model, if there is one.

        That is the whole price, with any tools. A cost that the answer reported stays.
        """
        price = self._given.get(asked_for) or self._given.get(call.model)
        if not price or call.is_cost_reported:
            return call
        if call.input_tokens is None:
            is_free = not (price.input or price.output or price.cached)  # Then the tokens make no difference.
            return replace(call, cost=0.0) if is_free else call
        millionths = (
            exact(price.input) * (call.input_tokens - call.cached_tokens)
            + exact(price.cached) * call.cached_tokens
            + exact(price.output) * (call.output_tokens or 0)
        )
        return replace(call, cost=float(millionths / 1_000_000), why_unknown=None)


def is_a_provider(host: str) -> bool:
    """Tell whether a provider serves its models at this host name, and nobody else serves anything there."""
    if _MODEL_HOSTS.fullmatch(host):
        return True
    if _SHARED_DOMAINS.search(host):
        return False
    from potato_xdist.calls import price_list

    return any(re.fullmatch(provider.api_pattern, f"https://{host}") for provider in price_list.providers())


def _no_usage(model: str, how: str) -> str:
    return f"an answer of {model} {how}: report it with potato_eval.log_usage({model!r}, ...)"


def _no_price(model: str, asked_for: str) -> str:
    return f"{model} has no price: add {_price_option(model, asked_for)}, or =0,0 if it is free"


def _price_option(model: str, asked_for: str) -> str:
    return f"--potato-price={_printable(asked_for or model)}=IN,OUT"


def _printable(text: str) -> str:
    return escape_surrogates(shorten(text, 200))
