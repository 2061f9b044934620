"""`rowmill groups`."""

from typing import Annotated

import typer

from registry.operations import groups
from registry.operations.groups import Group, GroupState
from rowmill.cli.paging import report_page
from rowmill.cli.session import Json, PipelineName, Yes, open_gateway
from rowmill.cli.terminal import cell, listing, report, say, show_facts

app = typer.Typer(no_args_is_help=True, help="Inspect and evaluate the groups of a group pipeline.")

Key = Annotated[str, typer.Argument(metavar="KEY", help="The group's value of group_by.")]


def _evaluations(group: Group) -> str:
    return f"{group.evaluations_today}" + (f" of {group.cost_ceiling}" if group.cost_ceiling else "")


@app.command("list")
def list_(
    name: PipelineName,
    state: Annotated[GroupState | None, typer.Option(case_sensitive=False, help="Only groups in this state.")] = None,
    prefix: Annotated[str | None, typer.Option(metavar="TEXT", help="Only groups whose key starts so.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="The size of a page.")] = 1000,
    after: Annotated[str | None, typer.Option(metavar="KEY", help="The page after this group.")] = None,
    json: Json = False,
) -> None:
    """List groups with their states."""

    def for_people(found: list[Group]) -> None:
        rows = [
            (str(g.key), g.state.replace("_", " "), g.last_activity_at, g.last_evaluated_at, _evaluations(g))
            for g in found
        ]
        listing(["key", "state", "last activity", "last evaluated", "evaluations today"], rows, "No groups.")

    with open_gateway() as gateway:
        found = gateway.every(groups.page, name, state=state, prefix=prefix, after=after)
        report_page(groups.page, found, limit, json, for_people)


@app.command("show")
def show_(name: PipelineName, key: Key, json: Json = False) -> None:
    """Show one group, and which of its conditions are met."""

    def for_people(group: Group) -> None:
        facts: list[tuple[str, object]] = [
            ("key", str(group.key)),
            ("state", group.state.replace("_", " ")),
            ("last activity", group.last_activity_at),
            ("last evaluated", group.last_evaluated_at),
            ("evaluations today", _evaluations(group)),
        ]
        if group.error:
            facts.append(("error", group.error))
        for condition in group.conditions:
            when = f", {'since' if condition.met else 'until'} {cell(condition.at)}" if condition.at else ""
            facts.append((condition.name, ("met" if condition.met else "not met") + when))
        show_facts(facts)

    with open_gateway() as gateway:
        report(gateway.query(groups.show, name, key), json, for_people)


@app.command()
def evaluate(name: PipelineName, key: Key, yes: Yes = False, json: Json = False) -> None:
    """Evaluate a group now. It costs a call even if nothing has changed, and counts toward the ceiling."""
    with open_gateway() as gateway:
        report(gateway.command(groups.evaluate, name, key), json, lambda _: say(f"{name}: the group {key} is queued"))
