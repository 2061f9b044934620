"""The calls of a chat transform: their address, their cost, and what follows from a reply."""

from base64 import b64encode
from collections.abc import Sequence
from functools import partial

from registry.plans.plan import Plan
from registry.providers.attachments import PDF, InlineFile
from registry.providers.bounds import ReplyBounds
from registry.providers.dialects import dialect_of
from registry.providers.faults import Fault
from registry.providers.input_tokens import InputTokens
from registry.providers.pricing import Cost, Pricing
from registry.providers.rate_limits import LimitReader
from registry.providers.replies import REASONING_ADVICE, Reply
from registry.queue.batches import staging
from registry.settings.model import Settings
from registry.spend.bills import bill
from registry.spend.prices import pricing_for
from registry.spend.raised_bounds import RaisedBound
from registry.transforms.chat import files
from registry.transforms.chat.answers import ReplyReader, pack_id
from registry.transforms.chat.requests import PACK_BYTES, Requests
from registry.transforms.per_row.answers import NoAnswer
from registry.transforms.per_row.calls import CallFormat, Repair, RowResult, Unanswerable
from registry.transforms.per_row.destinations import HttpDestination
from registry.transforms.per_row.triage import Request

# Stand-ins for a row's files, from which the least that a request with files reserves is worked out.
_URL = "https://files.invalid/"
_ONE_PAGE = InlineFile(PDF, b64encode(b"%PDF-1.7 /Type /Page").decode()).url


class ChatCalls(CallFormat):
    requests: Requests
    answers: ReplyReader
    pack_bytes = PACK_BYTES

    def __init__(self, settings: Settings, plan: Plan) -> None:
        recipe = plan.question
        super().__init__(recipe.outputs, ReplyReader(recipe.outputs))
        self.provider = settings.provider(recipe.provider)
        self.requests = Requests(recipe, self.provider)
        self.rows_per_call = plan.limits.rows_per_call
        self._pricing = pricing_for(settings, plan, recipe.form)
        if staging.takes_chat_calls(self.provider, recipe):
            self.batch_pricing = Pricing(self.provider, recipe.model, recipe.form, by_batch=True)
        self._bounds = ReplyBounds(recipe.form)
        dialect = dialect_of(self.provider)
        self._guard = dialect.context_guard()
        self._recipe = recipe
        self._input_tokens = InputTokens(self.provider, recipe.model) if self.requests.has_attachments else None
        if self._input_tokens:
            self.complete_files = partial(files.ready_to_send, settings, dialect)
            self._input_tokens.on_raise = lambda tokens: self._note_bound(RaisedBound(self._model, input_tokens=tokens))
        self._model = recipe.qualified_model
        self._pricing.on_raise = lambda tier: self._note_bound(RaisedBound(self._model, tier))
        if self.requests.default_cap:
            self.requests.default_cap.on_raise = self._note_raised_worst
        self.mark_for_cache = dialect.cache_marker(recipe.model, recipe.form)
        self.destination = HttpDestination(
            recipe.provider,
            dialect.url(recipe.model),
            self._bounds.body_bytes,
            dialect.read_response,
            LimitReader(self.provider),
        )

    def _note_raised_worst(self) -> None:
        self.worst_raises += 1

    def _note_bound(self, bound: RaisedBound) -> None:
        self.unshared_bounds |= {bound}
        self._note_raised_worst()

    def adopt(self, bounds: Sequence[RaisedBound]) -> None:
        for bound in bounds:
            if bound.model == self._model and bound.tier:
                self._pricing.learn_tier(bound.tier)
            elif bound.model == self._model and self._input_tokens:
                self._input_tokens.learn(bound.input_tokens)
        self.unshared_bounds = self.unshared_bounds.difference(bounds)

    def pack(self, requests: Sequence[Request]) -> bytes:
        return self.requests.pack(
            {pack_id(request.hash, position): request.texts or () for position, request in enumerate(requests)}
        )

    def size_of(self, body: bytes) -> int:
        return self._input_tokens.most(body) if self._input_tokens else len(body)

    def least_size(self) -> int:
        if not self._input_tokens:
            return super().least_size()
        inline = {name for name, attached in self._recipe.attachments.items() if attached.is_bytea}
        return self.size_of(
            self.requests.single([_ONE_PAGE if name in inline else _URL for name in self.requests.names])
        )

    def worst(self, body_bytes: int, rows: int) -> Cost:
        return self._pricing.worst(body_bytes, self.requests.cap_for(rows))

    def worst_by_batch(self, body_bytes: int, rows: int) -> Cost:
        assert self.batch_pricing
        cap = self.requests.default_cap
        return self.batch_pricing.worst(body_bytes, cap.for_batch(rows) if cap else self.requests.cap_for(rows))

    def outgoing(self, body: bytes, worst: Cost) -> bytes:
        return self.requests.outgoing(body, worst.output_tokens)

    def unsendable(self, body: bytes) -> Fault | None:
        reason = self._guard and self._guard.overflow(body)
        return Fault("row", reason, sent=False) if reason else None

    def checked(self, worst: Cost, result: Reply | Fault) -> tuple[Reply | Fault, Cost]:
        result = self._bounds.checked(worst, result)
        billed = bill(self._pricing, worst, result)
        if self._input_tokens and billed.input_tokens > worst.input_tokens:
            self._input_tokens.learn(billed.input_tokens)
        if isinstance(result, Fault):
            return result, billed
        if cap := self.requests.default_cap:
            result = cap.noted(worst.output_tokens, result)
        if result.ending == "reasoning":
            # As a fault, it can pause the pipeline before it has made many dead letters.
            return Fault("reasoning", REASONING_ADVICE), billed
        return result, billed

    def read(self, request: Request, reply: Reply, is_repair: bool) -> RowResult:
        """An invalid answer gets one repair. One that a narrow default cap cut off is asked for again."""
        guard = self._guard
        is_suspect = guard and guard.may_be_truncated(len(request.body), reply.tokens)
        if guard and is_suspect and (reason := guard.truncation(request.body, reply.tokens, is_repair=is_repair)):
            return Unanswerable("call", reason, reply.text)
        answer = self.answers.read_reply(reply)
        if not isinstance(answer, NoAnswer):
            return answer
        cap = self.requests.default_cap
        if answer.cause in ("cut", "reasoning") and cap and cap.widens_for(reply):
            return Repair(request.body)
        if answer.cause == "refused":
            reason = "the model refused to answer, or its answer was filtered"
            return Unanswerable("call", reason, reply.text, "refused")
        if answer.cause == "reasoning":
            return Unanswerable("validate", REASONING_ADVICE, reply.text)
        if answer.cause == "cut":
            limit = cap.wide if cap else self.requests.cap
            reason = f"the answer was cut off at its length limit of {limit} tokens; raise max_tokens"
            return Unanswerable("validate", reason, reply.text)
        if answer.cause == "unreadable" and answer.error:
            raise answer.error
        if is_repair:
            return Unanswerable("validate", f"the answer is not valid, also after a repair: {answer.error}", reply.text)
        return Repair(self.requests.repair(request.body, reply.text, str(answer.error)))

    def read_pack(self, requests: Sequence[Request], reply: Reply) -> Sequence[RowResult | None]:
        guard, most_bytes = self._guard, sum(len(request.body) for request in requests)
        if (
            guard
            and guard.may_be_truncated(most_bytes, reply.tokens)
            and guard.truncation(self.pack(requests), reply.tokens)
        ):
            return [None] * len(requests)
        return self.answers.read_pack_reply(reply, [request.hash for request in requests])
