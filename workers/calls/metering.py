"""Estimating what a call takes from the rate limits, and correcting that by its bill. No I/O."""

from math import inf
from typing import NamedTuple

from registry.providers.pricing import Cost
from registry.providers.rate_limits import LimitReader, counted_tokens
from registry.settings.providers import TokenCounting
from workers.calls.work import Call

_MICROSECONDS_A_MINUTE = 60_000_000
# Calls arrive unevenly, and a limit that was learned should not be met by refusals.
_SHARE_OF_STATED_LIMITS = 0.98
# The weight of each bill in the moving averages.
_WEIGHT = 0.1


class Charge(NamedTuple):
    """What calls take from the limits."""

    # From the limits on tokens in the settings and the declaration.
    tokens: int = 0
    # From the limits that the provider states: how long the tightest of them needs to recover.
    microseconds: int = 0


NO_CHARGE = Charge()


class CallMeter:
    """Estimates a call's usage from a moving average of the bills so far.

    The worst case would leave most of a token limit unused, so it serves only until the first bill.
    """

    def __init__(self) -> None:
        self._counting: TokenCounting = "billed"
        self._limits = LimitReader()
        self._has_token_limit = self._has_bills = False
        self._largest_guess = inf
        # The first two are shares of a call's worst input.
        self._input_share = self._cached_share = self._output_per_request = 0.0

    def use(self, counting: TokenCounting, limits: LimitReader, *, tpm: int, has_files: bool = False) -> None:
        """`tpm` is the lowest limit on tokens in the settings and the declaration, or 0 if they have none."""
        self._counting, self._limits, self._has_token_limit = counting, limits, tpm > 0
        # A file's worst case can be a model's whole context, which would stop every pipeline of a provider for long.
        self._largest_guess = tpm if tpm and has_files else inf

    @property
    def is_needed(self) -> bool:
        """Whether any limit needs a charge. A pipeline without one is spared the arithmetic."""
        return self._has_token_limit or self._limits.stated is not None

    def estimate(self, call: Call) -> Charge:
        if not self._has_bills:
            return self._charge(call, call.worst)
        size = call.worst.input_tokens
        output_tokens = round(len(call.requests) * self._output_per_request)
        usage = Cost(1, 0, 1 + round(size * self._input_share), round(size * self._cached_share), output_tokens)
        return self._charge(call, usage)

    def settle(self, call: Call, billed: Cost) -> Charge:
        """Return what a finished call really took, and learn from its bill."""
        if billed.tokens and call.requests and not billed.failed_calls:
            weight, size = _WEIGHT if self._has_bills else 1, max(1, call.worst.input_tokens)
            self._input_share += weight * (billed.input_tokens / size - self._input_share)
            self._cached_share += weight * (billed.cached_tokens / size - self._cached_share)
            self._output_per_request += weight * (billed.output_tokens / len(call.requests) - self._output_per_request)
            self._has_bills = True
        return self._charge(call, billed)

    def _charge(self, call: Call, usage: Cost) -> Charge:
        # A call that the provider refused has used no tokens, and not its cap either.
        tokens = counted_tokens(self._counting, usage, call.worst.output_tokens) if usage.tokens else 0
        if tokens > self._largest_guess and usage.input_tokens == call.worst.input_tokens:
            tokens = int(self._largest_guess)
        if (stated := self._limits.stated) is None:
            return Charge(tokens)
        # A provider admits or refuses a call that exceeds a whole minute's limit. Waiting longer changes nothing.
        minutes = min(1, stated.minutes(usage, tokens))
        return Charge(tokens, round(minutes * _MICROSECONDS_A_MINUTE / _SHARE_OF_STATED_LIMITS))
