"""Commands that score a pipeline's answers: `eval` and `evals`."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from msgspec import structs

from registry.errors import RowmillError, counted
from registry.providers.pricing import format_dollars
from rowmill.cli.price_view import confirm_cost
from rowmill.cli.row_options import Seed
from rowmill.cli.session import Json, PipelineName, Vars, Yes, open_gateway, refuse_nan
from rowmill.cli.terminal import listing, report, say, tell
from rowmill.phrases import dollars

if TYPE_CHECKING:
    from registry.operations.evaluating import Evaluation, PastEvaluation, Variant
    from registry.operations.scoring import OutputScore, Scores

app = typer.Typer()

Truth = Annotated[
    list[str] | None,
    typer.Option(metavar="OUTPUT=COLUMN", help="The column with an output's true value. By default, the corrections."),
]
MinAccuracy = Annotated[
    float | None, typer.Option(min=0, max=1, callback=refuse_nan, help="Fail below this accuracy, from 0 to 1.")
]

# Of an output with more labels, only the worst are printed.
_LABELS_SHOWN = 15
_CONFUSIONS_SHOWN = 10


def truth_of(pairs: list[str] | None) -> dict[str, str]:
    truth = {output.strip(): column.strip() for output, _, column in (pair.partition("=") for pair in pairs or ())}
    if not all(truth) or not all(truth.values()):
        raise typer.BadParameter("should be OUTPUT=COLUMN", param_hint="--truth")
    return truth


@app.command("eval")
def eval_(
    name: PipelineName,
    truth: Truth = None,
    rows: Annotated[int, typer.Option(min=1, max=10_000, help="The size of the sample.")] = 500,
    against: Annotated[list[Path] | None, typer.Option(help="A file with another version to score.")] = None,
    min_accuracy: MinAccuracy = None,
    seed: Seed = 0,
    variables: Vars = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the price.")] = False,
    yes: Yes = False,
    json: Json = False,
) -> None:
    """Score the deployed version, the draft and other files against true values. The target is not written."""
    from registry.operations import evaluating

    options = evaluating.EvaluationOptions(truth_of(truth), rows, seed, min_accuracy)
    declarations = {str(path): _declaration_in(path, name, variables) for path in against or ()}
    with open_gateway() as gateway:

        def evaluate(*, only_price: bool) -> "Evaluation":
            chosen = structs.replace(options, dry_run=only_price)
            if declarations:
                return gateway.command(evaluating.evaluate_against, name, declarations, chosen)
            return gateway.command(evaluating.evaluate, name, chosen)

        if dry_run:
            report(evaluate(only_price=True), json, lambda priced: say(*_price_lines(priced)))
            return
        confirm_cost(lambda: evaluate(only_price=True), _price_lines, _makes_calls, json=json, yes=yes)
        evaluation = evaluate(only_price=False)
    report(evaluation, json, _show)
    for variant in evaluation.failures:
        tell(f"{variant.name}: its accuracy of {variant.accuracy or 0:.1%} is below the minimum of {min_accuracy:.1%}")
    if evaluation.failures:
        raise typer.Exit(1)


def _declaration_in(path: Path, name: str, variables: Path | None) -> dict[str, Any]:
    """Return the only declaration of a file or folder, or else the one of this pipeline."""
    from registry.kinds.drafts import read_drafts

    drafts = read_drafts([path], variables)
    for draft in drafts:
        if len(drafts) == 1 or draft.declaration.name == name:
            return draft.declaration.as_written()
    raise RowmillError(f"{path} holds several declarations, and none of them is named {name}")


def _price_lines(priced: "Evaluation") -> Iterator[str]:
    yield f"Evaluating {priced.name} on {priced.rows:,} of {counted(priced.population)} with a true value"
    for variant in priced.variants:
        yield f"  {variant.name}: {counted(variant.price.calls, 'call')}, {dollars(variant.price.usd)}"


def _makes_calls(priced: "Evaluation") -> bool:
    return any(variant.price.calls for variant in priced.variants)


_SCORE_HEADERS = ["accuracy", "95% interval", "failed", "usd for 1,000 rows", "median latency"]


def _score_cells(scores: "Scores") -> list[object]:
    return [
        None if scores.accuracy is None else f"{scores.accuracy:.1%}",
        scores.interval and f"{scores.interval.low:.1%} to {scores.interval.high:.1%}",
        scores.failed,
        None if scores.usd_per_1000_rows is None else format_dollars(scores.usd_per_1000_rows),
        None if scores.median_seconds is None else f"{scores.median_seconds:.2f} s",
    ]


def _show(evaluation: "Evaluation") -> None:
    for variant in evaluation.variants:
        for output in variant.outputs:
            _show_output(variant, output)
    say("")
    rows = [
        [variant.name, variant.generation, variant.model, *_score_cells(variant), format_dollars(variant.usd)]
        for variant in evaluation.variants
    ]
    listing(["variant", "generation", "model", *_SCORE_HEADERS, "spent now"], rows, "")
    for each in evaluation.comparisons:
        verdict = "significant" if each.is_significant else "not significant"
        points = f"{each.difference * 100:+.1f} points"
        say(f"{each.second} against {each.first}: {points}, {verdict} (p = {each.p_value:.2g})")
    say(*(f"note: {note}" for note in evaluation.notes))


def _show_output(variant: "Variant", output: "OutputScore") -> None:
    say("", f"{variant.name}, {output.column}: {output.accuracy:.1%} of {counted(output.rows)} right")
    if errors := output.errors:
        say(f"mean absolute error {errors.mean_absolute:.4g}, root mean squared error {errors.root_mean_squared:.4g}")
    if labels := sorted(output.labels, key=lambda score: score.f1)[:_LABELS_SHOWN]:
        rows = [(each.label, f"{each.precision:.1%}", f"{each.recall:.1%}", each.support) for each in labels]
        listing(["label", "precision", "recall", "rows"], rows, "")
        if better := len(output.labels) - len(labels):
            say(f"and {counted(better, 'better label')}, which --json lists")
    if commonest := output.confusions[:_CONFUSIONS_SHOWN]:
        confused = [(c.truth, c.answer, c.rows, ", ".join(map(str, c.example_keys))) for c in commonest]
        listing(["truth", "answered", "rows", "example keys"], confused, "")
    elif output.wrong_keys:
        say(f"wrong, among others: {', '.join(map(str, output.wrong_keys))}")


@app.command()
def evals(
    name: PipelineName,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="The newest results to show.")] = 100,
    json: Json = False,
) -> None:
    """List the results of earlier evaluations, the newest first."""
    from registry.operations.evaluating import past

    def for_people(results: list["PastEvaluation"]) -> None:
        rows = [[r.evaluated_at, r.generation, r.name, r.model, r.rows, *_score_cells(r)] for r in results]
        listing(["at", "generation", "variant", "model", "rows", *_SCORE_HEADERS], rows, f"{name} has no evaluation.")

    with open_gateway() as gateway:
        report(list(islice(gateway.every(past, name), limit)), json, for_people)
