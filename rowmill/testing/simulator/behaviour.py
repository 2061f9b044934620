"""The configuration of a simulated model: its latency, limits, billing, answers and faults."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

# The model name that stands for every model without a behaviour of its own.
ALL_MODELS = "*"

Amount = Annotated[float, Meta(ge=0)]
_NonNegative = Annotated[int, Meta(ge=0)]
_Positive = Annotated[int, Meta(ge=1)]
ErrorStatus = Annotated[int, Meta(ge=400, le=599)]

CallFault = Literal[
    "status",  # The rule's status, with a message that echoes the prompt and the key.
    "quota",  # Out of credit.
    "unknown_model",
    "context_length",
    "content_filter",  # Azure blocks the prompt with a 400; the others stop the answer inside a 200.
    "refusal",
    "length",  # Stopped at the token cap, though the text still parses.
    "garbled",  # Prose instead of JSON.
    "fenced",  # JSON in a code fence.
    "think",  # Reasoning, a closing </think> with no opening tag, then JSON.
    "introduced",  # A sentence, then JSON in a code fence.
    "reasoning_only",  # No content, and the JSON at the end of the reasoning. Anthropic answers normally.
    "schema_failure",  # Anthropic says that the text must be discarded. The others answer normally.
    "error_in_200",
    "rate_limit_in_200",
    "disconnect",  # The connection closes with no reply.
    "hang",  # No reply, for as long as the client waits.
    "hold",  # A normal answer, once the model is released or configured again.
    "muddle",  # A pack comes back reversed, without its first item, with its second twice and with an invented id.
    "nan",  # The vector of each text that the rule matches holds NaN.
    "short_vector",  # The vector of each text that the rule matches lacks a number.
]
CreateFault = Literal[
    "hang",  # The batch is created, and no reply comes.
    "disconnect",  # The batch is created, and the connection closes.
    "lost",  # The connection closes, and there is no batch.
]


class Rule(Struct, forbid_unknown_fields=True):
    """Matches the calls that meet all of its conditions. With no effect, they are answered normally."""

    contains: str | None = None  # In the subject, or in that of any item of a pack.
    repair: bool | None = None  # Only repairs, or only first requests.
    share: Annotated[float, Meta(ge=0, le=1)] | None = None
    times: _NonNegative | None = None

    latency_ms: Amount | None = None  # Fixed, in place of the model's.
    answer: str | None = None
    fault: CallFault | None = None
    status: ErrorStatus | None = None
    retry_after: Amount | None = None

    def __post_init__(self) -> None:
        if self.status is not None and self.fault is None:
            self.fault = "status"
        if (self.fault == "status") != (self.status is not None):
            raise ValueError("`status` and the fault 'status' go together")
        if self.retry_after is not None and self.status is None:
            raise ValueError("`retry_after` needs a `status`")
        if self.answer is not None and self.fault is not None:
            raise ValueError("a rule has either an `answer` or a `fault`")


class ScriptedAnswer(Struct, forbid_unknown_fields=True):
    """Values that replace the generated ones in an answer. Unlike a rule, it applies to each item of a pack."""

    fields: dict[str, Any]
    contains: str | None = None


class Script(Struct, forbid_unknown_fields=True):
    """Rules and answers to put before those of a behaviour."""

    rules: tuple[Rule, ...] = ()
    answers: tuple[ScriptedAnswer, ...] = ()


class Behaviour(Struct, forbid_unknown_fields=True):
    # Log-normal with this mean. Either one, if left out, is what the process was started with.
    latency_ms: Amount | None = None
    sigma: Amount | None = None

    api_key: str | None = None  # If left out, any key will do, or none.
    rpm: _NonNegative | None = None  # Calls admitted in any 60 seconds.
    max_concurrency: _NonNegative | None = None
    # OpenAI and Azure count the larger of a call's cap and its input. Anthropic counts input that is not cached.
    tpm: _Positive | None = None
    output_tpm: _Positive | None = None  # Only Anthropic has this limit.
    burst_seconds: Amount = 60  # How much of a token limit may be used at once.
    states_limits: bool = True  # Replies name the limits in their headers.

    input_tokens: _NonNegative | None = None
    cached_tokens: _NonNegative = 0  # A part of the input.
    # Spent before the answer, within the cap, unless the request turns reasoning off. If left out, a model reasons
    # when the real one with its name would.
    reasoning_tokens: _NonNegative | None = None
    spent_cap_is_error: bool = False  # OpenAI and Azure answer 400 if reasoning leaves no room for an answer.
    context_tokens: _Positive | None = None  # As in Ollama, a longer prompt is cut to half of this and answered.
    image_tokens: _NonNegative = 1000  # Added to the input for each image.
    page_tokens: _NonNegative = 2000  # Added for each page of a PDF. One that is given by its URL has one page.
    service_tier: str = "default"  # The project's tier, which serves a request to OpenAI that names none.
    prices_from: str | None = None  # The company at whose list prices the stats count `usd`.
    use_all_tokens: bool = False
    no_usage: bool = False  # The call is billed, but its reply does not say so.

    prompt_cache: bool = False  # Takes the place of `cached_tokens`.
    cache_min_tokens: _NonNegative = 1024

    # A batch keeps these from its creation, but is answered by the rules in force at its end.
    batch_seconds: Amount = 0
    batch_hold: bool = False  # In progress until the model is released or configured again.
    batch_finishes: _NonNegative | None = (
        None  # The rest expire, or are cancelled. If left out: all, or none on a cancel.
    )
    batch_queue: _NonNegative | None = None  # Requests in progress, over all batches.
    batch_create: CreateFault | ErrorStatus | None = None  # A status creates no batch.
    batch_create_times: _NonNegative | None = None

    # The length of its embeddings, unless a request asks for another. A text may have `context_tokens`, or else 8,192.
    dimensions: _Positive = 256
    ignores_dimensions: bool = False
    canned_vectors: bool = False  # Embeddings mean nothing, and take no time to make.

    record: bool = False
    track_repeats: bool = True
    rules: tuple[Rule, ...] = ()  # The first match wins.
    answers: tuple[ScriptedAnswer, ...] = ()  # The first match wins.
