"""Printing estimates, diffs and trials."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

from registry.errors import RowmillError, counted
from registry.providers.pricing import format_dollars
from rowmill.cli.terminal import cell, confirm, say, shortened, show, table, tell
from rowmill.phrases import dollars, edit_lines, effect_lines, estimate_facts

if TYPE_CHECKING:
    from registry.operations.diffing import Diff
    from registry.operations.estimating import Estimate
    from registry.operations.trying import TrialReport

T = TypeVar("T")


def confirm_cost(
    find: Callable[[], T], lines: Callable[[T], Iterator[str]], costs: Callable[[T], bool], *, json: bool, yes: bool
) -> T | None:
    """Print what an action will cost, and ask for confirmation if it costs anything. Returns what was printed.

    An error in finding the price is ignored, because the action itself reports that error in full.
    """
    with suppress(RowmillError):
        price = find()
        for line in lines(price):
            (tell if json else say)(line)
        if costs(price):
            confirm("Go on?", yes)
        return price
    return None


def confirm_estimate(find: Callable[[], "Estimate"], *, json: bool, yes: bool) -> int | None:
    """Print an estimate, and ask for confirmation if it has calls. Returns the generation that was estimated."""
    shown = confirm_cost(find, estimate_lines, lambda estimate: estimate.calls > 0, json=json, yes=yes)
    return shown.generation if shown else None


def estimate_lines(estimate: "Estimate") -> Iterator[str]:
    what = "the first load" if estimate.of == "first_load" else "a backfill"
    yield f"Estimate for {what} of {estimate.name}, generation {estimate.generation}"
    yield from (f"  {label:<14}{text}" for label, text in estimate_facts(estimate))


def diff_lines(diff: "Diff", *, with_absent: bool) -> Iterator[str]:
    changing = [pipeline for pipeline in diff.pipelines if pipeline.change != "unchanged" or pipeline.added.rows]
    for pipeline in changing:
        yield (
            f"{pipeline.name} "
            + {"created": "is new", "changed": "changes", "unchanged": "has yet to start"}[pipeline.change]
        )
        yield from (f"  {line}" for edit in pipeline.edits for line in edit_lines(edit))
        yield from (f"  {line}" for line in effect_lines(pipeline))
    if with_absent and diff.absent:
        yield f"Not in these files, and left as they are: {', '.join(diff.absent)}"
    if len(changing) > 1:
        yield f"In all: {dollars(diff.usd)}"


def is_costly(diff: "Diff") -> bool:
    return any(
        change.added.calls or change.added.doubts or change.stale.calls or change.removed for change in diff.pipelines
    )


def show_trial(trial: "TrialReport") -> None:
    def short(value: object) -> str:
        return shortened(" ".join(cell(value).split()), 60)

    rows: list[list[str]] = []
    for row in trial.rows:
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
                    "changed" if column in row.changed else "",
                ]
            )
            lead = ["", ""]
    show(table(["key", "input", "column", "stored", "tried", ""], rows))
    say(
        "",
        f"{counted(len(trial.rows))} tried with generation {trial.generation}: {trial.paid:,} paid for,"
        f" {trial.failed:,} failed" + (f"; it cost {format_dollars(trial.usd)}" if trial.usd else ""),
    )
    if trial.changed_share is None:
        say("None of them has a stored value to compare with.")
    else:
        columns = ", ".join(f"{column} {count:,}" for column, count in trial.changed_by_column.items())
        say(f"{trial.changed:,} of {trial.compared:,} changed ({trial.changed_share:.0%}): {columns}")
