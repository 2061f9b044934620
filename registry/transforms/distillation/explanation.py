"""Explaining a row that a student answered. Only the target holds that answer."""

from functools import partial

from registry.db.database import Transaction
from registry.db.statements import as_json
from registry.plans.distill import STUDENT
from registry.queue import corrections
from registry.settings.model import Settings
from registry.spend.answers import StoredAnswer
from registry.spend.provenance import Provenance
from registry.state.pipelines import Pipeline
from registry.transforms.distillation.triage import student_hash
from registry.transforms.explanations import Derivation, WrittenRow
from registry.transforms.per_row import explanation
from registry.transforms.per_row.requests import RequestBuilder


def explain(
    tx: Transaction, settings: Settings, pipeline: Pipeline, grain: str, row: WrittenRow, requests: RequestBuilder
) -> Derivation:
    plan = pipeline.deployed
    derivation = Derivation("student", asked=plan.question.qualified_model)
    result_hash = partial(student_hash, plan)
    explanation.explain(tx, settings, pipeline, grain, row, derivation, requests=requests, result_hash=result_hash)
    corrected = corrections.of_grains(tx, pipeline.id, [grain]).get(grain, {})
    answer = row.outputs | {name: each.model_value for name, each in corrected.items() if name in row.outputs}
    assert row.written_at
    derivation.answer = StoredAnswer(
        as_json(answer), row.written_at, Provenance(STUDENT, nanodollars=0, answered_by="student")
    )
    derivation.notes.append(
        f"A student answered, and the request was not sent. `rowmill redo {pipeline.name} KEY` sends it."
    )
    return derivation
