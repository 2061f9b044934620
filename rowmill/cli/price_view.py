"""Estimates, diffs and trials, for people."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from difflib import unified_diff
from typing import TYPE_CHECKING, TypeVar

from registry.declarations.edits import Edit
from registry.errors import RowmillError, counted
from registry.estimates.ranges import Range
from registry.money.costs import money
from registry.sql import as_json
from rowmill.cli.terminal import cell, confirm, duration, say, show, table, tell

if TYPE_CHECKING:
    from registry.estimates.estimator import Price
    from registry.operations.diffing import Diff, PipelineDiff
    from registry.operations.estimating import Estimate
    from registry.operations.trying import Trial

T = TypeVar("T")


def foresee(
    find: Callable[[], T], lines: Callable[[T], Iterator[str]], costs: Callable[[T], bool], *, json: bool, yes: bool
) -> None:
    """Show a price before acting. Whatever keeps it from being found, the action itself reports in full."""
    with suppress(RowmillError):
        found = find()
        for line in lines(found):
            (tell if json else say)(line)
        if costs(found):
            confirm("Go on?", yes)


def dollars(usd: Range | None) -> str:
    if usd is None:
        return "an unknown price"
    return f"about {money(usd.expected)} ({money(usd.low)} to {money(usd.high)})" if usd.high else "free"


def _tokens(count: Range) -> str:
    return f"{count.expected:,.0f} ({count.low:,.0f} to {count.high:,.0f})"


def estimate_lines(found: "Estimate") -> Iterator[str]:
    what = "the first load" if found.of == "first_load" else "a backfill"
    yield f"Estimate for {what} of {found.name}, generation {found.generation}"
    yield from (f"  {label:<14}{text}" for label, text in estimate_facts(found))


def estimate_facts(found: "Estimate") -> list[tuple[str, str]]:
    about = "about " * found.is_sampled
    facts = [
        ("groups" if found.is_grouped else "rows", f"{about}{found.rows:,}"),
        (
            "calls",
            f"{about}{found.calls:,}"
            + ", after unchanged rows, repeats and stored answers" * (found.calls < found.rows),
        ),
    ]
    if found.calls:
        facts.append(("tokens", f"{_tokens(found.input_tokens)} in, {_tokens(found.output_tokens)} out"))
    facts.append(("price", dollars(found.usd)))
    if found.calls and found.batch_usd:
        facts.append(("with --batch", f"{dollars(found.batch_usd)}; a batch may take up to a day"))
    if found.limited_by:
        time = "never" if found.seconds is None else f"about {duration(found.seconds)}"
        facts.append(("time", f"{time}, limited by {found.limited_by}"))
    if (again := found.recurring) and again.calls_per_day:
        stale = f", {again.reevaluations_per_day:,.0f} of them for max_staleness" * bool(again.reevaluations_per_day)
        facts.append(("each day", f"{again.calls_per_day:,.0f} calls{stale}: {dollars(again.usd_per_day)}"))
        facts.append(("each month", f"{dollars(again.usd_per_month)}, judging by {again.basis}"))
    return facts + [("note", note) for note in found.doubts + found.notes]


def edit_lines(edit: Edit) -> Iterator[str]:
    before, after = edit.before, edit.after
    if isinstance(before, str) and isinstance(after, str) and "\n" in before + after:
        yield f"~ {edit.member}:"
        changed = list(unified_diff(before.splitlines(), after.splitlines(), n=1, lineterm=""))[2:]
        yield from (f"    {line}" for line in changed if not line.startswith("@@"))
    elif before is None or after is None:
        yield f"+ {edit.member}: {as_json(after)}" if before is None else f"- {edit.member}: {as_json(before)}"
    else:
        yield f"~ {edit.member}: {as_json(before)} -> {as_json(after)}"


def diff_lines(found: "Diff", *, with_absent: bool) -> Iterator[str]:
    changing = [each for each in found.pipelines if each.change != "unchanged" or each.added.rows]
    for each in changing:
        yield (
            f"{each.name} " + {"created": "is new", "changed": "changes", "unchanged": "has yet to start"}[each.change]
        )
        yield from (f"  {line}" for edit in each.edits for line in edit_lines(edit))
        yield from (f"  {line}" for line in effect_lines(each))
    if with_absent and found.absent:
        yield f"Not in these files, and left as they are: {', '.join(found.absent)}"
    if len(changing) > 1:
        yield f"In all: {dollars(found.usd)}"


def effect_lines(found: "PipelineDiff") -> Iterator[str]:
    def priced(price: "Price") -> str:
        return f"{price.calls:,} calls, {dollars(price.usd)}"

    if found.added.rows:
        yield f"adds {'about ' * found.added.is_sampled}{counted(found.added.rows)}: {priced(found.added)}"
    if found.stale.rows:
        yield (
            f"makes {'about ' * found.stale.is_sampled}{counted(found.stale.rows)} stale:"
            f" {priced(found.stale)} to redo them"
        )
    if found.removed:
        yield f"removes {counted(found.removed)}"
    yield from (
        f"adds the column {column}, which is NULL in a row until that is redone" for column in found.new_columns
    )
    yield from dict.fromkeys([*found.added.doubts, *found.stale.doubts, *found.notes])


def is_costly(found: "Diff") -> bool:
    return any(each.added.calls or each.added.doubts or each.stale.calls or each.removed for each in found.pipelines)


def show_trial(found: "Trial") -> None:
    def short(value: object) -> str:
        text = " ".join(cell(value).split())
        return text if len(text) <= 60 else text[:59] + "…"

    rows: list[list[str]] = []
    for row in found.rows:
        lead = [str(row.key), short(" | ".join(map(str, row.inputs.values())))]
        if row.error:
            rows.append([*lead, "", "", f"failed: {row.error}", ""])
        for column, value in (row.tried or {}).items():
            rows.append(
                [
                    *lead,
                    column,
                    short((row.stored or {}).get(column)),
                    short(value),
                    "changed" * (column in row.changed),
                ]
            )
            lead = ["", ""]
    show(table(["key", "input", "column", "stored", "tried", ""], rows))
    say(
        "",
        f"{counted(len(found.rows))} tried with generation {found.generation}: {found.paid:,} paid for,"
        f" {found.failed:,} failed",
    )
    if found.changed_share is None:
        say("None of them has a stored value to compare with.")
    else:
        columns = ", ".join(f"{column} {count:,}" for column, count in found.changed_by_column.items())
        say(f"{found.changed:,} of {found.compared:,} changed ({found.changed_share:.0%}): {columns}")
