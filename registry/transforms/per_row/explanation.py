"""Explaining a row that a worker computes. Its request is rebuilt from the source, and checked against its hash."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec

from registry.db.database import Transaction
from registry.db.errors import server_message
from registry.plans.plan import Plan
from registry.providers.attachments import abbreviated
from registry.queue.outcomes import Mark
from registry.queue.rows import GrainRow
from registry.settings.model import Settings
from registry.spend import answers
from registry.state.pipelines import Pipeline
from registry.transforms.explanations import Derivation, WrittenRow, source_values
from registry.transforms.per_row.inputs import InputReader, is_unchanged
from registry.transforms.per_row.members import MemberRenderer
from registry.transforms.per_row.readers import grain_reader
from registry.transforms.per_row.requests import RequestBuilder
from registry.transforms.per_row.values import decode_json


class CurrentInputs(NamedTuple):
    """A grain's inputs as a worker would read them now."""

    is_eligible: bool
    # None if the grain is not eligible, or if there is a `problem`.
    texts: Sequence[str] | None = None
    hash: str | None = None
    problem: str | None = None


def current_inputs(tx: Transaction, settings: Settings, pipeline: Pipeline, grain: str) -> CurrentInputs:
    """Read one grain's inputs as a worker would now, or say why they cannot be read."""
    plan, most = pipeline.deployed, settings.max_row_bytes
    reader = grain_reader(settings, pipeline, has_target=False)
    read, unreadable = tx.isolate_failures(
        [Mark(grain, live=True)], lambda marks: reader.read(tx, marks, total_bytes=most, row_bytes=most)
    )
    if unreadable:
        return CurrentInputs(True, problem=server_message(unreadable[0][1]))
    ((selected,),) = read
    row = GrainRow._make(selected[: len(GrainRow._fields)])
    if row.size is None:
        return CurrentInputs(False)
    if not row.fits:
        return CurrentInputs(True, problem=f"they hold {row.size:,} bytes, and max_row_bytes is {most:,}")
    inputs = MemberRenderer(plan) if plan.group else InputReader(plan)
    try:
        return CurrentInputs(True, *inputs.read(selected[len(GrainRow._fields) :]))
    except ValueError as error:
        return CurrentInputs(True, problem=str(error))


def explain(
    tx: Transaction,
    settings: Settings,
    pipeline: Pipeline,
    grain: str,
    row: WrittenRow | None,
    derivation: Derivation,
    *,
    requests: RequestBuilder,
    result_hash: Callable[[str], str],
) -> None:
    """Add a grain's inputs, its request and its stored answer to `derivation`.

    `requests` is the builder for the model that answered, and `result_hash` turns a request's hash into the target's.
    """
    plan = pipeline.deployed
    written_inputs, written_result = (row.input_hash, row.result_hash) if row else ("", "")
    # Unless an output is refined, the target's hash is the request's own, so the answer is found whatever has changed.
    answer_hash = written_result

    current, body = current_inputs(tx, settings, pipeline, grain), b""
    if current.texts is not None:
        try:
            body = requests.single(current.texts)
        except ValueError as error:
            current = current._replace(problem=str(error))
    if current.problem:
        derivation.notes.append(f"Its inputs make no request: {current.problem}")
        derivation.have_inputs_changed = bool(written_inputs)
    elif current.texts is None or current.hash is None:
        derivation.inputs = source_values(tx, plan, grain)
    else:
        derivation.inputs = abbreviated(_named(plan, requests.names, current.texts))
        derivation.have_inputs_changed = bool(written_inputs) and not is_unchanged(written_inputs, current.hash, True)
        derivation.request = abbreviated(_parsed(requests.outgoing(body)))
        derivation.is_request_exact = result_hash(requests.hash(body)) == written_result
        if derivation.is_request_exact:
            answer_hash = requests.hash(body)
    if answer_hash:
        derivation.answer = answers.with_provenance(tx, [answer_hash]).get(answer_hash)


def _named(plan: Plan, names: Sequence[str], texts: Sequence[str]) -> dict[str, Any]:
    is_json = set(names) if plan.per_row.takes_json_inputs else {"members"} if plan.group else set()
    return {name: _parsed(text.encode()) if name in is_json else text for name, text in zip(names, texts, strict=True)}


def _parsed(data: bytes) -> Any:
    try:
        return decode_json(data)
    except (msgspec.DecodeError, RecursionError, ArithmeticError):
        return data.decode(errors="replace")
