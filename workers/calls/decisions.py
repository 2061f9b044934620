"""What can follow from a call. `caller` and `attribution` return these values, and `applier` carries them out."""

from msgspec import Struct

from registry.providers.faults import Fault
from registry.queue.outcomes import Claim, Stage
from registry.spend.provenance import Provenance
from registry.state.pipelines import PauseCause
from registry.transforms.per_row.answers import Fields
from workers.calls.work import Call


class Answer(Struct, gc=False):
    """A valid answer, to be written to the rows of these claims."""

    request_hash: str
    request_bytes: int
    claims: list[Claim]
    fields: Fields
    # It was just bought, and so has to be stored.
    is_new: bool
    provenance: Provenance | None = None
    # It is the declared model's stored answer, although its chunk asks a fallback.
    is_of_declared_model: bool = False


class FollowUp(Struct):
    """Make a further call: a repair, a row of a failed pack, a probe, or the same call after a 429."""

    call: Call


class RetryRow(Struct):
    """The failure was the row's own, but may not recur. It uses up attempts; see `retries.py`."""

    call: Call
    fault: Fault


class DeadLetter(Struct):
    """The call's row cannot be answered."""

    call: Call
    stage: Stage
    error: str
    raw_answer: str | None = None


class SlowDown(Struct):
    """The whole fleet must make no calls to the model for this long."""

    seconds: float


class Pause(Struct):
    """The provider or the set-up is at fault. The breaker opens, and all rows go back with their attempts unused."""

    cause: PauseCause
    fault: Fault


class EndProbe(Struct):
    """The probe is over, and no other probe takes its place."""

    closes_breaker: bool = False


class ShowError(Struct):
    """Store this text as the pipeline's last error."""

    text: str


Decision = Answer | FollowUp | RetryRow | DeadLetter | SlowDown | Pause | EndProbe | ShowError
