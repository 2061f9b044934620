"""Previewing a chat transform: the inputs of the newest rows, and the request that they would send."""

import msgspec

from registry.db.database import Transaction
from registry.languages.json_schema.strict import strict_form
from registry.plans.plan import Grouping, Plan
from registry.plans.recipes import ChatRecipe
from registry.providers import caching
from registry.providers.attachments import abbreviated
from registry.providers.dialects import dialect_of
from registry.queue.groups.members import MemberReader
from registry.settings.model import Settings
from registry.transforms.chat.answers import pack_id
from registry.transforms.chat.requests import Requests
from registry.transforms.per_row.inputs import InputReader, as_text
from registry.transforms.per_row.members import MemberRenderer
from registry.transforms.per_row.preview import columns, newest_inputs, preview_row
from registry.transforms.per_row.readers import member_inputs
from registry.transforms.previews import SAMPLE_ROWS, Note, TransformPreview, failing_row_note


def preview(tx: Transaction, settings: Settings, plan: Plan) -> TransformPreview:
    result = TransformPreview(columns(plan), _notes(plan.question))
    provider = settings.provider(plan.question.provider)
    requests = Requests(plan.question, provider)
    body = _sample_request(tx, settings, plan, requests, result)
    result.request = abbreviated(msgspec.json.decode(requests.outgoing(body))) if body else None
    result.url, result.max_output_tokens = dialect_of(provider).url(plan.question.model), requests.cap
    return result


def _notes(recipe: ChatRecipe) -> list[Note]:
    notes = []
    if (uncacheable := caching.fixed_characters(recipe.form).uncacheable) >= caching.MIN_CACHED_CHARACTERS:
        message = (
            f"{uncacheable:,} fixed characters follow a placeholder; before it, a provider's cache could serve them."
        )
        notes.append(Note("info", "The prompt cannot be cached", message))
    for output in recipe.outputs:
        if not output.description:
            notes.append(
                Note("info", "Output without a description", f"The model is told only the name {output.column}.")
            )
        if output.is_json_text:
            message = (
                f"{output.column} is asked for as JSON in a string, which small models get wrong; give it a schema."
            )
            notes.append(Note("warning", "JSON without a schema", message))
        elif output.schema is not None and strict_form(output.schema) is None:
            message = (
                f"The schema of {output.column} has an object without properties, or another open form."
                " The model is asked for JSON in a string, and Rowmill checks the answer."
            )
            notes.append(Note("warning", "The provider cannot enforce a schema", message))
        if output.shape.kind == "number" and output.type not in ("numeric", "double precision"):
            notes.append(Note("warning", "Values may be narrowed", f"{output.column} is rounded to fit {output.type}."))
        elif output.shape.max_length:
            message = f"{output.column} holds {output.shape.max_length} characters; a longer answer is asked for again."
            notes.append(Note("warning", "Values may be narrowed", message))
    return notes


def _sample_request(
    tx: Transaction, settings: Settings, plan: Plan, requests: Requests, result: TransformPreview
) -> bytes | None:
    """Add the newest rows to `result`, and return the body of their first request."""
    rows = newest_inputs(tx, plan)
    if rows and plan.group:
        return _sample_group_request(tx, settings, plan, plan.group, rows[0][0], requests, result)

    reader, texts = InputReader(plan), []
    for grain, *inputs in rows:
        try:
            values = reader.values(inputs)
        except ValueError as error:
            result.notes.append(failing_row_note(grain, error))
            values = [None] * len(plan.question.inputs)
        else:
            texts.append([as_text(value) for value in values])
        named = {input_.name: value for input_, value in zip(plan.question.inputs, values, strict=True)}
        result.rows.append(preview_row(plan, grain, abbreviated(named)))
    if len(pack := texts[: plan.limits.rows_per_call]) > 1:
        return requests.pack({pack_id(requests.hash(requests.single(row)), n): row for n, row in enumerate(pack)})
    return requests.single(texts[0]) if texts else None


def _sample_group_request(
    tx: Transaction,
    settings: Settings,
    plan: Plan,
    group: Grouping,
    grain: str,
    requests: Requests,
    result: TransformPreview,
) -> bytes | None:
    """Add a group's newest members to `result`, and return the body of the group's request."""
    max_bytes = settings.max_row_bytes
    reader = MemberReader(plan, group, settings.max_group_members, member_inputs(plan))
    (members,) = reader.read(tx, [grain], total_bytes=max_bytes, row_bytes=max_bytes)
    if members is None:
        return None
    try:
        if members.members is None:
            raise ValueError(f"its inputs hold {members.size:,} bytes, and max_row_bytes is {max_bytes:,}")
        renderer = MemberRenderer(plan)
        shown = renderer.shown(members.count, members.members)
    except ValueError as error:
        result.notes.append(Note("warning", "A group would fail", f"The group {grain}: {error}"))
        result.rows.append(preview_row(plan, grain, {}))
        return None
    result.rows += [preview_row(plan, grain, member) for member in shown.members[-SAMPLE_ROWS:]]
    if shown.omitted:
        result.notes.append(Note("warning", "The group was cut by the fetch limit", shown.notice))
    elif shown.truncated:
        result.notes.append(Note("warning", "The group was cut by the size budget", shown.notice))
    return requests.single(renderer.read((grain, members.count, members.members))[0])
