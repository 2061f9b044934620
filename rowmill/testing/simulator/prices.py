"""The simulator's own bill in dollars. The price list's calculator makes it, and none of the code that it checks."""

from rowmill.testing.simulator.calls import BilledTokens, ReceivedCall


def list_price(seller: str, call: ReceivedCall, tokens: BilledTokens) -> float:
    """Return what `seller` charges for a call. Raises LookupError for a model that it does not list."""
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=tokens.input,
        cache_read_tokens=tokens.cached,
        cache_write_tokens=tokens.cache_write,
        output_tokens=tokens.output,
    )
    context = {"processing": "batch"} if call.batch else {"service_tier": call.tier or "", "speed": call.speed or ""}
    return float(genai_prices.calc_price(usage, call.model, provider_id=seller, price_context=context).total_price)
