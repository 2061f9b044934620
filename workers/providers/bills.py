"""What a call is billed. Where the provider does not say, the worst is assumed."""

from msgspec import structs

from registry.counters import CallOutcome
from registry.money.costs import NOTHING, Cost, Tariff
from workers.providers.faults import Fault, Kind
from workers.providers.replies import Reply

# A count of tokens beyond this is a fault of the provider's, and would overflow the totals.
_MOST_TOKENS = 10**9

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
        tokens = result.tokens
        is_credible = tokens and min(tokens) >= 0 and max(tokens) < _MOST_TOKENS
        return tariff.billed(*tokens) if tokens and is_credible else worst
    if result.maybe_billed:
        return structs.replace(worst, failed_calls=1)
    return Cost(1, 1) if result.sent else NOTHING
