"""What a call is billed. Where the provider does not say, the worst is assumed."""

from msgspec import structs

from registry.providers.faults import Fault, FaultKind
from registry.providers.pricing import NOTHING, Cost, Pricing
from registry.providers.replies import Reply
from registry.state.counters import CallOutcome

OUTCOMES: dict[FaultKind, CallOutcome] = {
    "row": "refused",
    "rejected": "refused",
    "setup": "setup",
    "throttled": "throttled",
    "transient": "error",
    "timeout": "timeout",
}


def bill(pricing: Pricing, worst: Cost, result: Reply | Fault) -> Cost:
    if isinstance(result, Reply):
        return pricing.billed(*result.tokens) if result.tokens else worst
    if result.maybe_billed:
        return structs.replace(worst, failed_calls=1)
    return Cost(1, 1) if result.sent else NOTHING
