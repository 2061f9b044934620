"""`rowmill explain`, `redo`, `correct` and `corrections`."""

from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from registry.db.statements import as_json
from registry.errors import BadUsage
from rowmill.cli.paging import report_page
from rowmill.cli.session import Json, PipelineName, open_gateway, refuse_nan
from rowmill.cli.terminal import cell, listing, report, say, show_facts

if TYPE_CHECKING:
    from registry.operations.correcting import ClearedCorrections, CorrectedOutput
    from registry.operations.explaining import Explanation

app = typer.Typer()

Key = Annotated[
    str, typer.Argument(metavar="KEY", help="The key's value, or a JSON array for a key of several columns.")
]


@app.command()
def explain(name: PipelineName, key: Key, json: Json = False) -> None:
    """Show how one row or group got its result, or why it has none."""
    from registry.operations import explaining

    with open_gateway() as gateway:
        report(gateway.query(explaining.explain, name, key), json, _show_explanation)


@app.command()
def redo(
    name: PipelineName,
    key: Key,
    timeout: Annotated[
        float,
        typer.Option(min=0, max=600, callback=refuse_nan, help="Seconds to wait for the answer. 0 only queues it."),
    ] = 60,
    json: Json = False,
) -> None:
    """Ask the model about one row or group again. It costs a call, and corrections stay."""
    from registry.operations import explaining

    with open_gateway() as gateway:
        explanation = gateway.command(explaining.redo, name, key, timeout)
    report(explanation, json, _show_explanation)
    if timeout and explanation.state not in ("up_to_date", "outdated"):
        raise typer.Exit(1)


@app.command()
def correct(
    name: PipelineName,
    key: Key,
    assignments: Annotated[
        list[str] | None, typer.Argument(metavar="COLUMN=VALUE...", help="Write a list or a document as JSON.")
    ] = None,
    null: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Set a nullable output to NULL.")] = None,
    clear: Annotated[
        bool, typer.Option("--clear", help="Restore the model's values, of all or the named columns.")
    ] = False,
    json: Json = False,
) -> None:
    """Set outputs of one row or group. No model overwrites them, until they are cleared."""
    from registry.operations import correcting

    words = assignments or []
    if clear and (null or any("=" in word for word in words)):
        raise BadUsage("--clear takes no values, only the names of columns")
    with open_gateway() as gateway:
        if clear:
            report(gateway.command(correcting.clear, name, key, words or None), json, _show_cleared)
        else:
            report(gateway.command(correcting.correct, name, key, _values(words, null or [])), json, _list)


@app.command()
def corrections(
    name: PipelineName,
    needs_review: Annotated[bool, typer.Option("--needs-review", help="Only those whose inputs have changed.")] = False,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="The size of a page.")] = 1000,
    after: Annotated[str | None, typer.Option(metavar="POSITION", help="The page after this correction.")] = None,
    json: Json = False,
) -> None:
    """List the values that people have set in place of the model's."""
    from registry.operations import correcting

    with open_gateway() as gateway:
        found = gateway.every(correcting.page, name, needs_review=needs_review, after=after)
        report_page(correcting.page, found, limit, json, _list)


def _values(assignments: list[str], nulls: list[str]) -> dict[str, Any]:
    values: dict[str, Any] = dict.fromkeys(nulls)
    for assignment in assignments:
        column, has_value, value = assignment.partition("=")
        if not has_value:
            raise BadUsage(f"{assignment!r} should be COLUMN=VALUE")
        if column in values:
            raise BadUsage(f"{column} is given twice")
        values[column] = value
    return values


def _text(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)


def _list(found: "list[CorrectedOutput]") -> None:
    rows = [
        (_text(c.key), c.column, _text(c.value), _text(c.model_value), c.corrected_by, c.corrected_at, c.needs_review)
        for c in found
    ]
    listing(["key", "column", "value", "model's value", "by", "at", "needs review"], rows, "No corrections.")


def _show_cleared(cleared: "ClearedCorrections") -> None:
    if cleared.restored is None:
        say("Cleared. No model has answered this row, so it is queued.")
    else:
        restored = cleared.restored
        say(
            *(
                f"{name} is {as_json(restored[name])} again" if name in restored else f"{name} is cleared"
                for name in cleared.columns
            )
        )


def _show_explanation(row: "Explanation") -> None:
    from registry.providers.pricing import format_dollars

    facts: list[tuple[str, object]] = [
        ("key", _text(row.key)),
        ("state", f"{row.state.replace('_', ' ')}: {row.reason}"),
        ("stale", row.stale_reason and f"yes ({row.stale_reason})"),
        ("error", row.dead_letter and row.dead_letter.error),
        ("failed answer", row.dead_letter and row.dead_letter.raw_answer),
        *((f"input {name}", _text(value)) for name, value in row.inputs.items()),
        *((f"output {name}", _text(value)) for name, value in (row.outputs or {}).items()),
        *((f"SQL of {name}", expression) for name, expression in (row.expressions or {}).items()),
        ("answered by", row.answered_by),
        *((f"corrected {each.column}", _correction(each)) for each in row.corrections),
        ("answer", None if row.answer is None else as_json(row.answer)),
        (
            "model",
            row.model if row.model in (None, row.asked) or not row.asked else f"{row.model}, asked as {row.asked}",
        ),
        ("request id", row.request_id),
        ("tokens", None if row.input_tokens is None else f"{row.input_tokens:,} in, {row.output_tokens:,} out"),
        ("cost", None if row.usd is None else format_dollars(row.usd)),
        ("latency", None if row.latency_ms is None else f"{row.latency_ms:,} ms"),
        ("generation", row.generation),
        ("written", row.written_at),
        *(("note", note) for note in row.notes),
    ]
    show_facts((label, value) for label, value in facts if value is not None)
    if row.request is not None:
        title = "The request that gave this result:" if row.is_request_exact else "The request that it makes now:"
        say("", title, msgspec.json.format(as_json(row.request)))


def _correction(correction: "CorrectedOutput") -> str:
    when = f" at {cell(correction.corrected_at)}" if correction.corrected_at else ""
    review = "; its inputs have changed since, so it needs a review" if correction.needs_review else ""
    return f"by {correction.corrected_by}{when}{review}"
