"""What a call is billed. Where the provider does not say, the worst is assumed."""

from msgspec import structs

from registry.providers.faults import Fault, Kind
from registry.providers.pricing import NOTHING, Cost, Tariff
from registry.providers.replies import Reply
from registry.state.counters import CallOutcome

OUTCOMES: dict[Kind, CallOutcome] = {
    "row": "refused",
    "rejected": "refused",
    "setup": "setup",
    "throttled": "throttled",
    "passing": "error",
    "timeout": "timeout",
}


def bill(tariff: Tariff, worst: Cost, result: Reply | Fault) -> Cost:
    if isinstance(result, Reply):
        return tariff.billed(*result.tokens) if result.tokens else worst
    if result.maybe_billed:
        return structs.replace(worst, failed_calls=1)
    return Cost(1, 1) if result.sent else NOTHING
