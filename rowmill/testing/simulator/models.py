"""Each model's state: its behaviour, its limits and what it has seen."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable
from random import Random
from typing import Any

import msgspec

from rowmill.testing.simulator import reasoning
from rowmill.testing.simulator.behaviour import ALL_MODELS, Behaviour, CreateFault, Rule, Script
from rowmill.testing.simulator.calls import BilledTokens, ReceivedCall
from rowmill.testing.simulator.prices import list_price
from rowmill.testing.simulator.prompt_cache import PromptCache
from rowmill.testing.simulator.rate_limits import TokenBucket
from rowmill.testing.simulator.stats import BatchProgress, Load, ModelCounts, report

_WINDOW_SECONDS = 60
_NO_RULE = Rule()


class Model:
    def __init__(self, behaviour: Behaviour, seed: str) -> None:
        # Separate generators, so that a change of latency does not change which calls a rule's `share` picks.
        self._latencies = Random(f"latency {seed}")
        self._shares = Random(f"share {seed}")
        self.load = Load()
        self.held: dict[object, Callable[[], None]] = {}
        self.held_batches: list[Callable[[], None]] = []
        self.queued = 0
        self.configure(behaviour)
        self.reset()

    def configure(self, behaviour: Behaviour) -> None:
        self.behaviour = behaviour
        # Keyed by each rule's id, since a script moves the rules to other positions.
        self._matches: Counter[int] = Counter()
        self._creates = 0
        self._admitted: deque[float] = deque()
        self._tokens, self._output_tokens = (
            TokenBucket(limit, behaviour.burst_seconds) if limit else None
            for limit in (behaviour.tpm, behaviour.output_tpm)
        )
        self.release()

    def release(self) -> None:
        held, self.held = self.held, {}
        batches, self.held_batches = self.held_batches, []
        for answer in (*held.values(), *batches):
            answer()

    def reset(self) -> None:
        self.counts = ModelCounts()
        self.calls: list[dict[str, Any]] = []
        self.batches: list[BatchProgress] = []
        self._answered: set[int] = set()
        self._cache = PromptCache()
        self.load.reset()

    def accepts(self, key: str) -> bool:
        return self.behaviour.api_key in (None, key)

    def record(self, call: ReceivedCall) -> dict[str, Any]:
        record = {
            "at": time.time(),
            "path": call.head.target,
            "headers": call.head.headers,
            "body": _parsed(call.body),
            "subject": call.subject,
            "items": call.items,
            "repair": call.is_repair,
            "batch": call.batch,
            "status": None,
        }
        self.calls.append(record)
        return record

    def admit(self, now: float) -> int:
        """Count a call against the limits and return 0 if it may start. Otherwise return the seconds to wait."""
        rpm, max_concurrency = self.behaviour.rpm, self.behaviour.max_concurrency
        if max_concurrency is not None and self.load.in_flight >= max_concurrency:
            return 1
        if rpm is not None:
            admitted = self._admitted
            while admitted and admitted[0] <= now:
                admitted.popleft()
            if len(admitted) >= rpm:
                return math.ceil(admitted[0] - now) if admitted else _WINDOW_SECONDS
            admitted.append(now + _WINDOW_SECONDS)
        return 0

    def admit_call(self, call: ReceivedCall, now: float) -> int:
        """Do what `admit` does, and count the call's tokens too."""
        if not (self._tokens or self._output_tokens):
            return self.admit(now)
        tokens = max(self.input_tokens(call), call.cap or 0) if call.limits_count_the_cap else self.input_tokens(call)
        needs = ((self._tokens, tokens), (self._output_tokens, 1))
        if wait := max(bucket.wait(amount, now) for bucket, amount in needs if bucket) or self.admit(now):
            return wait
        if self._tokens:
            self._tokens.take(tokens)
            self.counts.limited_tokens += tokens
        return 0

    def _count_toward_limits(self, tokens: BilledTokens) -> None:
        """Correct a live call's count by its bill, as Anthropic does."""
        if self._tokens:
            self._tokens.take(-tokens.cached)
            self.counts.limited_tokens -= tokens.cached
        if self._output_tokens:
            self._output_tokens.take(tokens.output)

    def input_tokens(self, call: ReceivedCall) -> int:
        behaviour = self.behaviour
        tokens = (call.size + 3) // 4 if behaviour.input_tokens is None else behaviour.input_tokens
        for attachment in call.attachments:
            tokens += behaviour.image_tokens if attachment.kind == "image" else behaviour.page_tokens * attachment.pages
        context = behaviour.context_tokens
        return context // 2 + 2 if context and tokens >= context else tokens

    def reasoning_tokens(self, call: ReceivedCall) -> int:
        if call.reasons is False:
            return 0
        if self.behaviour.reasoning_tokens is None:
            return reasoning.DEFAULT_TOKENS if call.reasons else 0
        return self.behaviour.reasoning_tokens

    def can_queue(self, requests: int) -> bool:
        return self.behaviour.batch_queue is None or self.queued + requests <= self.behaviour.batch_queue

    def create_fault(self) -> CreateFault | int | None:
        self._creates += 1
        times = self.behaviour.batch_create_times
        return self.behaviour.batch_create if times is None or self._creates <= times else None

    def rule_for(self, call: ReceivedCall) -> Rule:
        for rule in self.behaviour.rules:
            if (
                (rule.times is None or self._matches[id(rule)] < rule.times)
                and (rule.repair is None or rule.repair == call.is_repair)
                and (rule.contains is None or call.mentions(rule.contains))
                and (rule.fault != "muddle" or call.items is not None)
                and (rule.share is None or self._shares.random() < rule.share)
            ):
                self._matches[id(rule)] += 1
                return rule
        return _NO_RULE

    def latency_ms(self) -> float:
        mean, sigma = self.behaviour.latency_ms or 0, self.behaviour.sigma
        return mean * math.exp(self._latencies.gauss(-sigma * sigma / 2, sigma)) if mean and sigma else mean

    def bill(self, call: ReceivedCall, text: bytes, *, to_cap: bool) -> BilledTokens | None:
        """Counts an answer's tokens, and gives the usage that its reply states."""
        behaviour = self.behaviour
        input_tokens = self.input_tokens(call)
        reasoning_tokens = self.reasoning_tokens(call)
        output_tokens = (len(text) + 3) // 4 + reasoning_tokens
        if call.cap is not None and (to_cap or behaviour.use_all_tokens or output_tokens > call.cap):
            output_tokens = call.cap
        cached, written = behaviour.cached_tokens, 0
        if behaviour.prompt_cache:
            cached, written = self._cache.use(
                call, call.needs_cache_markers, behaviour.cache_min_tokens, time.monotonic()
            )
        bill = self.counts.live if call.batch is None else self.counts.batch
        bill.answered += 1
        bill.input_tokens += input_tokens
        bill.output_tokens += output_tokens
        if cached or written:
            cached = min(cached, input_tokens)
            written = min(written, input_tokens - cached)
            bill.cached_tokens += cached
            bill.cache_write_tokens += written
        tokens = BilledTokens(input_tokens, cached, written, output_tokens, min(reasoning_tokens, output_tokens))
        if call.tier == "auto":
            call.tier = behaviour.service_tier
        if behaviour.prices_from:
            bill.usd += list_price(behaviour.prices_from, call, tokens)
        if call.batch is None and not call.limits_count_the_cap:
            self._count_toward_limits(tokens)
        return None if behaviour.no_usage else tokens

    def note_good_answer(self, call: ReceivedCall) -> None:
        """Count a repeated request. For embeddings, each repeated text counts."""
        if self.behaviour.track_repeats:
            order = call.embedding
            for fingerprint in (
                [hash((text, order.dimensions)) for text in order.texts] if order else [call.fingerprint()]
            ):
                if fingerprint in self._answered:
                    self.counts.repeats += 1
                self._answered.add(fingerprint)


class Models:
    """The state of every model. A model is created when its name is first mentioned."""

    def __init__(self, latency_ms: float, sigma: float, seed: int) -> None:
        self._latency_ms = latency_ms
        self._sigma = sigma
        self._seed = seed
        self._default = Behaviour(latency_ms=latency_ms, sigma=sigma)
        self._models: dict[str, Model] = {}
        self._configured: set[str] = set()
        self.load = Load()

    def __getitem__(self, name: str) -> Model:
        if (model := self._models.get(name)) is None:
            model = self._models[name] = Model(self._default, f"{self._seed} {name}")
        return model

    def configure(self, name: str, behaviour: Behaviour) -> None:
        if behaviour.latency_ms is None:
            behaviour.latency_ms = self._latency_ms
        if behaviour.sigma is None:
            behaviour.sigma = self._sigma
        if name == ALL_MODELS:
            self._default = behaviour
        else:
            self._configured.add(name)
        for model in self._named(name):
            model.configure(behaviour)

    def script(self, script: Script) -> None:
        """Extend the default behaviour in place, so that its rules keep their counts of matches."""
        self._default.rules = script.rules + self._default.rules
        self._default.answers = script.answers + self._default.answers

    def calls(self, name: str | None) -> list[dict[str, Any]]:
        if name is not None:
            return self[name].calls
        calls = [call | {"model": called} for called, model in self._models.items() for call in model.calls]
        return sorted(calls, key=lambda call: call["at"])

    def release(self, name: str) -> None:
        for model in self._named(name):
            model.release()

    def reset(self, name: str | None) -> None:
        if name is None:
            self.load.reset()
        for model in self._named(name):
            model.reset()

    def stats(self, name: str | None) -> dict[str, Any]:
        models, load = (self._named(None), self.load) if name is None else ([self[name]], self[name].load)
        return report([model.counts for model in models], load, sum(len(model.held) for model in models))

    def _named(self, name: str | None) -> list[Model]:
        if name is None:
            return list(self._models.values())
        if name == ALL_MODELS:
            return [model for other, model in self._models.items() if other not in self._configured]
        return [self[name]]


def _parsed(body: bytes) -> Any:
    try:
        return msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return body.decode(errors="replace")
