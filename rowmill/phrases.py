"""Durations, prices and edits in words, for both the command line and the console."""

from collections.abc import Iterator
from difflib import unified_diff
from math import floor
from typing import TYPE_CHECKING

from registry.db.statements import as_json
from registry.declarations.edits import Edit
from registry.errors import counted
from registry.providers.pricing import format_dollars
from registry.transforms.estimates.ranges import Range

if TYPE_CHECKING:
    from registry.operations.diffing import PipelineDiff
    from registry.operations.estimating import Estimate
    from registry.transforms.distillation.forecasting import DistillationForecast
    from registry.transforms.distillation.report import DistillationReport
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


def estimate_facts(estimate: "Estimate") -> list[tuple[str, str]]:
    """Return an estimate as pairs of a label and a text."""
    about = "about " if estimate.is_sampled else ""
    facts = [
        ("groups" if estimate.is_grouped else "rows", f"{about}{estimate.rows:,}"),
        (
            "calls",
            f"{about}{estimate.calls:,}"
            + (", after unchanged rows, repeats and stored answers" if estimate.calls < estimate.rows else ""),
        ),
    ]
    if estimate.calls:
        facts.append(("tokens", f"{_tokens(estimate.input_tokens)} in, {_tokens(estimate.output_tokens)} out"))
    facts.append(("price", dollars(estimate.usd)))
    if estimate.calls and estimate.batch_usd:
        facts.append(("with --batch", f"{dollars(estimate.batch_usd)}; a batch may take up to a day"))
    if estimate.calls and (source := estimate.price_source):
        facts.append(("price from", str(source)))
    if estimate.limited_by:
        time = "never" if estimate.seconds is None else f"about {duration(estimate.seconds)}"
        facts.append(("time", f"{time}, limited by {estimate.limited_by}"))
    if (recurring := estimate.recurring) and recurring.calls_per_day:
        stale = (
            f", {recurring.reevaluations_per_day:,.0f} of them for max_staleness"
            if recurring.reevaluations_per_day
            else ""
        )
        facts.append(
            ("each day", f"{counted(round(recurring.calls_per_day), 'call')}{stale}: {dollars(recurring.usd_per_day)}")
        )
        facts.append(("each month", f"{dollars(recurring.usd_per_month)}, judging by {recurring.basis}"))
    if estimate.distillation:
        facts += _forecast_facts(estimate.distillation)
    return facts + [("note", note) for note in estimate.doubts + estimate.notes]


def _forecast_facts(forecast: "DistillationForecast") -> Iterator[tuple[str, str]]:
    if forecast.reason:
        yield "distillation", f"no forecast, since {forecast.reason}"
        return
    scope = " for a new load of all rows" if forecast.is_of_all_rows else ""
    yield "distillation", f"a forecast{scope}, by tolerance, from {counted(forecast.stored_answers, 'stored answer')}"
    for saving in forecast.savings:
        text = f"{saving.sent_share:.0%} to the model: about {counted(saving.calls, 'call')}"
        if saving.usd is not None and saving.usd_saved is not None:
            text += f", {format_dollars(saving.usd)}, saving {format_dollars(saving.usd_saved)}"
        text = text if saving.sent_share < 1 else "no saving"
        yield f"at {saving.tolerance:g}", text + (" (declared)" if saving.tolerance == forecast.tolerance else "")


def distillation_facts(report: "DistillationReport") -> list[tuple[str, str]]:
    """Return what a student has done, as pairs of a label and a text."""
    facts = []
    if report.student_share is not None:
        written = counted(report.student_rows + report.model_rows)
        redone = f"; {report.redone_rows:,} redone after drift" if report.redone_rows else ""
        facts.append(("Student", f"answered {report.student_rows:,} of {written} ({report.student_share:.0%}){redone}"))
    if report.agreement is not None and report.agreement_bound is not None:
        audited = f"{share_at_least(report.agreement)} with the model on {counted(report.audited_rows, 'random row')}"
        bound = f"at least {share_at_least(report.agreement_bound)} with 95% confidence"
        facts.append(("Agreement", f"{audited}, and {bound}; the tolerance is {report.tolerance:g}"))
    if report.student_rows:
        usd = f" and {format_dollars(report.usd_saved)}" if report.usd_saved else ""
        facts.append(("Saved", "up to " + counted(report.calls_saved, "call") + usd))
    return facts


def share_at_least(share: float | None) -> str:
    """Round down, so that neither an agreement nor its bound is overstated."""
    return "—" if share is None else f"{floor(share * 1000 + 1e-9) / 1000:.1%}"


def edit_lines(edit: Edit) -> Iterator[str]:
    """Describe the edit of one field, as a unified diff if the value has several lines."""
    before, after = edit.before, edit.after
    if isinstance(before, str) and isinstance(after, str) and "\n" in before + after:
        yield f"~ {edit.member}:"
        changed = list(unified_diff(before.splitlines(), after.splitlines(), n=1, lineterm=""))[2:]
        yield from (f"    {line}" for line in changed if not line.startswith("@@"))
    elif before is None or after is None:
        yield f"+ {edit.member}: {as_json(after)}" if before is None else f"- {edit.member}: {as_json(before)}"
    else:
        yield f"~ {edit.member}: {as_json(before)} -> {as_json(after)}"


def effect_lines(diff: "PipelineDiff") -> Iterator[str]:
    """Describe which rows a change adds, makes stale or removes, and what that costs."""

    def priced(price: "Price") -> str:
        return f"{counted(price.calls, 'call')}, {dollars(price.usd)}"

    if diff.added.rows:
        yield f"adds {'about ' if diff.added.is_sampled else ''}{counted(diff.added.rows)}: {priced(diff.added)}"
    if diff.stale.rows:
        yield (
            f"makes {'about ' if diff.stale.is_sampled else ''}{counted(diff.stale.rows)} stale:"
            f" {priced(diff.stale)} to redo them"
        )
    if diff.removed:
        yield f"removes {counted(diff.removed)}"
    yield from (f"adds the column {column}, which is NULL in a row until that is redone" for column in diff.new_columns)
    yield from dict.fromkeys([*diff.added.doubts, *diff.stale.doubts, *diff.notes])
