"""Previewing an embedding transform: the passages of the newest rows, and the request that they would send."""

import msgspec

from registry.db.database import Transaction
from registry.plans.plan import Plan
from registry.transforms.embedding import columns
from registry.transforms.embedding.requests import Passage, PassageRequests
from registry.transforms.per_row import preview as shared
from registry.transforms.per_row.inputs import InputReader
from registry.transforms.previews import SAMPLE_ROWS, Note, PreviewColumn, TransformPreview, failing_row_note


def preview(tx: Transaction, plan: Plan, requests: PassageRequests) -> TransformPreview:
    vectors = PreviewColumn("embedding", "output", columns.planned_type(tx, plan))
    result = TransformPreview([*shared.columns(plan), vectors], [], url=requests.api.url if requests.api else None)
    reader, shown = InputReader(plan), list[Passage]()
    for grain, *selected in shared.newest_inputs(tx, plan):
        try:
            texts = reader.read(selected)[0]
            passages = requests.passages(texts)
        except ValueError as error:
            result.notes.append(failing_row_note(grain, error))
            continue
        inputs = dict(zip(requests.names, texts, strict=True))
        if not passages:
            result.notes.append(Note("info", "An empty text", f"The row {grain} gets no passage, and costs no call."))
        elif len(passages) > SAMPLE_ROWS:
            message = f"The row {grain} has {len(passages):,} passages, of which the first are shown."
            result.notes.append(Note("info", "A long text", message))
        for position, passage in enumerate(passages[:SAMPLE_ROWS], 1):
            result.rows.append(
                shared.preview_row(plan, grain, inputs | {"position": position, "passage": passage.text})
            )
            shown.append(passage)
    if shown and requests.api:
        body = requests.body_of(requests.first_call(dict(shown)).values())
        result.request = msgspec.json.decode(requests.outgoing(body))
    return result
