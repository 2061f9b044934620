"""Scoring versions of a pipeline against true values, all on the same sample. No target is written."""

from datetime import datetime
from itertools import combinations
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Struct, structs

from registry.db.database import Database, Transaction
from registry.db.errors import reporting_row_errors
from registry.db.retries import restarts_after_giving_way
from registry.declarations.follow import Declaration
from registry.errors import Invalid, RowmillError, counted, invalid_declaration
from registry.kinds.drafts import draft_from
from registry.kinds.follow import dry_run
from registry.kinds.follow.compiler import Compiled
from registry.kinds.follow.deploying import compile_checked
from registry.operations import scoring, trial_runs, truths
from registry.operations.arguments import PAGE, Id, PageSize
from registry.operations.row_choices import Seed
from registry.operations.scoring import Comparison, ScoredTrial, Scores
from registry.operations.trial_runs import MAX_SECONDS, Trial
from registry.plans import grains
from registry.plans.recipes import EmbeddingRecipe, Output
from registry.providers.pricing import dollars
from registry.state import audit, evaluations, pipelines
from registry.state.pipelines import Pipeline
from registry.transforms.estimates.prices import Price
from registry.transforms.registered import transform_of
from registry.values import Limits

MAX_ROWS, MAX_DECLARATIONS = 10_000, 10

Accuracy = Annotated[float, Limits(ge=0, le=1)]


class EvaluationOptions(Struct, frozen=True):
    # For each output, the column of the source or of a lookup that holds its true value. By default, the corrections.
    truth: dict[str, str] | None = None
    rows: Annotated[int, Limits(ge=1, le=MAX_ROWS)] = 500
    seed: Seed = 0
    min_accuracy: Accuracy | None = None
    timeout: Annotated[float, Limits(ge=0, le=MAX_SECONDS)] = MAX_SECONDS
    # Only draw the sample and price it.
    dry_run: bool = False


DEFAULTS = EvaluationOptions()


class Variant(Scores, kw_only=True):
    # `deployed`, `draft`, or the name under which a declaration was given.
    name: str
    generation: int | None
    model: str
    # What the sample was expected to cost, and what it did cost. Stored answers cost nothing.
    price: Price
    usd: float = 0
    # The id of its stored result.
    result_id: int | None = None
    # None unless a minimum applies to it.
    meets_minimum: bool | None = None


class Evaluation(Struct, frozen=True):
    name: str
    rows: int
    # The rows that have a true value.
    population: int
    variants: list[Variant]
    comparisons: list[Comparison]
    notes: list[str]

    @property
    def failures(self) -> list[Variant]:
        return [variant for variant in self.variants if variant.meets_minimum is False]


class PastEvaluation(Scores, kw_only=True):
    id: int
    generation: int | None
    evaluated_at: datetime
    evaluated_by: str
    name: str
    model: str
    truth: dict[str, str]
    rows: int
    seed: int


class _Prepared(NamedTuple):
    variant: Variant
    trial: Trial
    # Those that the sample has true values for.
    outputs: list[Output]


def evaluate(db: Database, actor: str, name: str, options: EvaluationOptions = DEFAULTS) -> Evaluation:
    """Score the deployed version and the draft against true values, on a seeded sample. This calls the model.

    `min_accuracy` applies to the draft, or to the deployed version if there is no draft.
    """
    return score(db, actor, name, {}, options)


def evaluate_against(
    db: Database,
    actor: str,
    name: str,
    against: Annotated[dict[str, dict[str, Any]], Limits(max_length=MAX_DECLARATIONS)],
    options: EvaluationOptions = DEFAULTS,
) -> Evaluation:
    """Score further declarations, each under a name of your choice, beside the deployed version and the draft.

    `min_accuracy` applies to each of those declarations.
    """
    declarations = {}
    for label, written in against.items():
        try:
            declarations[label] = draft_from(written).declaration
        except Invalid as invalid:
            raise invalid_declaration(label, invalid, "fix it before evaluating it") from None
    return score(db, actor, name, declarations, options)


def score(
    db: Database,
    actor: str,
    name: str,
    others: dict[str, Any],
    options: EvaluationOptions,
    *,
    only_others: bool = False,
) -> Evaluation:
    """Evaluate the saved versions, unless `only_others` is set, and the declarations in `others`."""
    pipeline, sample, prepared = _prepare(db, name, others, options, only_others)
    variants, notes = [each.variant for each in prepared], _notes(sample, prepared[-1].outputs, options)
    if options.dry_run:
        return Evaluation(name, len(sample.truths), sample.population, variants, [], notes)

    with db.transaction() as tx:
        audit.record(tx, actor, name, "eval", variants=len(prepared), rows=len(sample.truths))
    outcomes = trial_runs.run(db, pipeline, [each.trial for each in prepared], options.timeout)
    keys = {grain: grains.key_of(prepared[0].trial.plan, grain) for grain in sample.truths}
    gated, scored = list(others) or [variants[-1].name], {}
    with db.transaction() as tx:
        for (variant, _, outputs), outcome in zip(prepared, outcomes, strict=True):
            scored[variant.name] = ScoredTrial(outputs, sample.truths, outcome.rows)
            scores = scored[variant.name].scores(keys, has_price=variant.price.price_source is not None)
            for field, value in structs.asdict(scores).items():
                setattr(variant, field, value)
            variant.usd = dollars(outcome.nanodollars)
            if options.min_accuracy is not None and variant.name in gated:
                variant.meets_minimum = (variant.accuracy or 0) >= options.min_accuracy
            kept = structs.asdict(structs.replace(scores, outputs=list(map(scoring.without_keys, scores.outputs))))
            kept |= {"name": variant.name, "model": variant.model, "truth": options.truth or {}}
            kept |= {"rows": len(sample.truths), "seed": options.seed}
            variant.result_id = evaluations.add(tx, pipeline.id, variant.generation, actor, kept)
    comparisons = [scoring.compare(first, second, scored) for first, second in combinations(scored, 2)]
    return Evaluation(name, len(sample.truths), sample.population, variants, comparisons, notes)


@restarts_after_giving_way
def _prepare(
    db: Database, name: str, others: dict[str, Any], options: EvaluationOptions, only_others: bool
) -> tuple[Pipeline, truths.Sample, list[_Prepared]]:
    with dry_run.reading(db) as tx:
        pipeline = pipelines.named(tx, name)
        pipeline.require_resumed()
        generations = {} if only_others else _saved_generations(pipeline)
        if taken := generations.keys() & others.keys():
            raise RowmillError(f"{min(taken)!r} is the name of a saved version; give the declaration another")
        versions = {
            label: dry_run.compile_saved(tx, db.settings, pipeline, generation, "evaluating it")
            for label, generation in generations.items()
        }
        versions |= {label: _compile(tx, db, label, declaration) for label, declaration in others.items()}
        dry_run.forbid_writes(tx)
        # The last version is the newest, and so the one that knows a new lookup or output.
        last = list(versions.values())[-1]
        for label, compiled in versions.items():
            _require_comparable(f"{name}: {label}", compiled, last)
        trial_runs.require_fleet(tx)
        with reporting_row_errors(f"{name}: reading the sample fails"):
            sample = truths.draw(tx, pipeline, last, options.truth or {}, options.rows, options.seed)
            prepared = [
                _prepare_variant(tx, db, pipeline, label, generations.get(label), compiled, sample)
                for label, compiled in versions.items()
            ]
    return pipeline, sample, prepared


def _saved_generations(pipeline: Pipeline) -> dict[str, int]:
    deployed = {"deployed": pipeline.generation} if pipeline.generation else {}
    is_drafted = pipeline.working_generation != pipeline.generation
    return deployed | {"draft": pipeline.working_generation} if is_drafted else deployed


def _compile(tx: Transaction, db: Database, label: str, declaration: Any) -> Compiled:
    if not isinstance(declaration, Declaration):
        raise RowmillError(f"{label} is of kind {declaration.kind}, which gives no answers to evaluate")
    try:
        compiled = compile_checked(tx, db.settings, declaration, None)
        transform_of(compiled.plan).require_price(db.settings)
    except Invalid as invalid:
        raise invalid_declaration(label, invalid, "fix it before evaluating it") from None
    return compiled


def _require_comparable(label: str, compiled: Compiled, other: Compiled) -> None:
    plan = compiled.plan
    if not plan.recipe.costs_money or isinstance(plan.recipe, EmbeddingRecipe):
        raise RowmillError(f"{label} gives no answers to evaluate; that needs a model's or a function's outputs")
    if (plan.source, [part.source for part in plan.key]) != (other.plan.source, [p.source for p in other.plan.key]):
        raise RowmillError(f"{label} has another source or key than the other versions, so they share no sample")


def _prepare_variant(
    tx: Transaction,
    db: Database,
    pipeline: Pipeline,
    label: str,
    generation: int | None,
    compiled: Compiled,
    sample: truths.Sample,
) -> _Prepared:
    recipe, as_deployed = compiled.plan.per_row, dry_run.as_deployed(tx, pipeline, compiled)
    known = {column for truth in sample.truths.values() for column in truth}
    trial = trial_runs.prepare(tx, db.settings, as_deployed, list(sample.truths))
    estimator = transform_of(compiled.plan).estimator(tx, db.settings, as_deployed, has_target=False)
    price = estimator.price_of(list(trial.requests))
    variant = Variant(name=label, generation=generation, model=recipe.qualified_model, price=price)
    outputs = [output for output in recipe.outputs if output.column in known]
    # A version that has none of these outputs is not worth its calls.
    return _Prepared(variant, trial if outputs else Trial(trial.plan, {}), outputs)


def _notes(sample: truths.Sample, outputs: list[Output], options: EvaluationOptions) -> list[str]:
    notes = []
    if not options.truth:
        notes.append("the truth is the corrections, which are mostly rows that the model got wrong, and no fair sample")
    for output in outputs:
        allowed = scoring.allowed_labels(output)
        values = (truth[output.column] for truth in sample.truths.values() if truth.get(output.column) is not None)
        if allowed and (unknown := sum(scoring.comparable(value, output) not in allowed for value in values)):
            notes.append(f"the true {output.column} of {counted(unknown)} is none of its values, so no answer matches")
    return notes


def past(db: Database, name: str, before: Id | None = None, limit: PageSize = PAGE) -> list[PastEvaluation]:
    """List the results of earlier evaluations, each with its generation, the newest first."""
    with db.transaction() as tx:
        stored = evaluations.page(tx, pipelines.named(tx, name).id, before, limit)
    return [msgspec.convert(structs.asdict(each) | each.result, PastEvaluation) for each in stored]
