"""What is recorded for a finished call: its cost, and the outcome under which it is counted."""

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
    "reasoning": "invalid",
    "transient": "error",
    "timeout": "timeout",
}


def bill(pricing: Pricing, worst: Cost, result: Reply | Fault) -> Cost:
    """Return a call's cost. If the call may have been billed and its usage is unknown, that is its worst cost."""
    if isinstance(result, Reply):
        return pricing.billed(*result.tokens, result.tier) if result.tokens else worst
    if result.maybe_billed:
        return structs.replace(worst, failed_calls=1)
    return Cost(calls=1, failed_calls=1) if result.sent else NOTHING
