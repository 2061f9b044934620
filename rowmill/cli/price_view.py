"""Estimates, diffs and trials, for people."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from registry.errors import RowmillError, counted
from rowmill.cli.terminal import cell, confirm, say, show, table, tell
from rowmill.phrases import dollars, edit_lines, effect_lines, estimate_facts

if TYPE_CHECKING:
    from registry.operations.diffing import Diff
    from registry.operations.estimating import Estimate
    from registry.operations.trying import TrialReport

T = TypeVar("T")


def confirm_cost(
    find: Callable[[], T], lines: Callable[[T], Iterator[str]], costs: Callable[[T], bool], *, json: bool, yes: bool
) -> None:
    """Show a price before acting. Whatever keeps it from being found, the action itself reports in full."""
    with suppress(RowmillError):
        found = find()
        for line in lines(found):
            (tell if json else say)(line)
        if costs(found):
            confirm("Go on?", yes)


def estimate_lines(found: "Estimate") -> Iterator[str]:
    what = "the first load" if found.of == "first_load" else "a backfill"
    yield f"Estimate for {what} of {found.name}, generation {found.generation}"
    yield from (f"  {label:<14}{text}" for label, text in estimate_facts(found))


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


def is_costly(found: "Diff") -> bool:
    return any(each.added.calls or each.added.doubts or each.stale.calls or each.removed for each in found.pipelines)


def show_trial(found: "TrialReport") -> None:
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
