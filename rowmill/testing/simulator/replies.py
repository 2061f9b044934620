"""Building a model's reply to a request, whether the request came live or in a batch."""

from rowmill.testing.simulator.behaviour import Rule
from rowmill.testing.simulator.calls import EmbeddingOrder, ReceivedCall
from rowmill.testing.simulator.dialects import SimulatedDialect, StopReason
from rowmill.testing.simulator.models import Model
from rowmill.testing.simulator.vectors import encoded_vectors
from rowmill.testing.simulator.wire import HttpReply

NORMALLY = Rule()

_WRAPPINGS = {
    "fenced": b"```json\n%b\n```",
    "introduced": b"Here is the JSON that you asked for:\n```json\n%b\n```",
    "think": b"The request wants an object like {this}. I should answer with that alone.\n</think>\n\n%b",
}
_EMBEDDING_CONTEXT_TOKENS = 8192
_PROSE = b"Certainly! Here is what I make of it."


def rejection(dialect: SimulatedDialect, call: ReceivedCall, model: Model) -> HttpReply | None:
    if model.behaviour.api_key is not None and not model.accepts(dialect.key(call.head)):
        return dialect.wrong_key(call.head)
    return dialect.error(400, call.request_error) if call.request_error else None


def reply_to(dialect: SimulatedDialect, call: ReceivedCall, model: Model, rule: Rule) -> HttpReply | None:
    """Return the reply under this rule, or None if the rule's fault is that no reply comes."""
    if call.embedding and rule.fault in (None, "nan", "short_vector"):
        return _embedded(dialect, call, call.embedding, model, rule)
    match rule.fault:
        case "nan" | "short_vector":
            return reply_to(dialect, call, model, NORMALLY)
        case None if rule.answer is None:
            model.note_good_answer(call)
            return _billed(dialect, call, model, call.answer(model.behaviour.answers))
        case None:
            return _billed(dialect, call, model, (rule.answer or "").encode())
        case "fenced" | "introduced" | "think" as wrapping:
            return _billed(dialect, call, model, _WRAPPINGS[wrapping] % call.answer(model.behaviour.answers))
        case "reasoning_only" | "schema_failure" as stop:
            return _billed(dialect, call, model, call.answer(model.behaviour.answers), stop)
        case "rate_limit_in_200":
            return HttpReply(200, dialect.error(429, "Rate limit reached upstream.").body)
        case "garbled":
            return _billed(dialect, call, model, _PROSE)
        case "muddle":
            return _billed(dialect, call, model, call.muddled_answer(model.behaviour.answers))
        case "length":
            return _billed(dialect, call, model, call.answer(model.behaviour.answers), "length")
        case "refusal":
            return _billed(dialect, call, model, b"", "refusal")
        case "content_filter":
            return dialect.blocked_prompt() or _billed(dialect, call, model, b"", "content_filter")
        case "status":
            message = f"The request with key {dialect.key(call.head)} failed. Its prompt was: {call.subject}"
            return dialect.error(rule.status or 500, message, rule.retry_after)
        case "quota":
            return dialect.out_of_credit()
        case "unknown_model":
            return dialect.unknown_model(call)
        case "context_length":
            return dialect.context_length()
        case "error_in_200":
            return dialect.error_in_200()
        case "disconnect" | "hang" | "hold":
            return None


def _embedded(
    dialect: SimulatedDialect, call: ReceivedCall, order: EmbeddingOrder, model: Model, rule: Rule
) -> HttpReply:
    most = 4 * (model.behaviour.context_tokens or _EMBEDDING_CONTEXT_TOKENS)
    if order.cuts:
        order = order._replace(texts=[text[:most] for text in order.texts])
    elif max(map(len, order.texts), default=0) > most:
        return dialect.context_length()
    model.counts.texts += len(order.texts)
    if rule.fault is None:
        model.note_good_answer(call)
    vectors = encoded_vectors(call.model, order, model.behaviour, rule)
    return dialect.embeddings(call, vectors, model.bill(call, b"", to_cap=False))


def _billed(
    dialect: SimulatedDialect, call: ReceivedCall, model: Model, text: bytes, stop: StopReason = "stop"
) -> HttpReply:
    reasoning_tokens = model.reasoning_tokens(call)
    if reasoning_tokens and call.cap and len(text) > (room := 4 * max(0, call.cap - reasoning_tokens)):
        text, stop = text[:room].decode(errors="ignore").encode(), "length"
    usage = model.bill(call, text, to_cap=stop == "length")
    if stop == "length" and not text and model.behaviour.spent_cap_is_error and (error := dialect.spent_cap()):
        return error
    return dialect.completion(call, text.decode(), stop, usage)
