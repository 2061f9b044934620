"""Times, prices and edits in words, as the command line and the console both give them."""

from collections.abc import Iterator
from difflib import unified_diff
from typing import TYPE_CHECKING

from registry.db.statements import as_json
from registry.declarations.edits import Edit
from registry.errors import counted
from registry.providers.pricing import format_dollars
from registry.transforms.estimates.ranges import Range

if TYPE_CHECKING:
    from registry.operations.diffing import PipelineDiff
    from registry.operations.estimating import Estimate
    from registry.transforms.estimates.prices import Price


def duration(seconds: float) -> str:
    if 0.001 <= seconds < 0.9995:
        return f"{1000 * seconds:.0f} ms"
    if seconds < 10:
        return f"{seconds:.1f} s"
    for unit, length, most in ("s", 1, 120), ("min", 60, 120), ("h", 3600, 48):
        if seconds < length * most:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds / 86_400:.0f} days"


def dollars(usd: Range | None) -> str:
    if usd is None:
        return "an unknown price"
    return (
        f"about {format_dollars(usd.expected)} ({format_dollars(usd.low)} to {format_dollars(usd.high)})"
        if usd.high
        else "free"
    )


def _tokens(count: Range) -> str:
    return f"{count.expected:,.0f} ({count.low:,.0f} to {count.high:,.0f})"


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
