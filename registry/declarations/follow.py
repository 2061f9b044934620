"""The declaration of a pipeline that follows a source's rows: an enrichment or an aggregate.

A draft may leave fields out, but the fields that it has may not contradict each other.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_serializer, field_validator, model_validator

from registry.declarations.lookups import Lookups
from registry.declarations.outputs import MAX_OUTPUTS
from registry.declarations.rollups import MAX_KEYS, MAX_MEASURES, GroupKeyDeclaration, Measure, Zone
from registry.declarations.texts import Column, Condition, Duration, Name, Statement, Table
from registry.declarations.transforms import TransformDeclaration
from registry.declarations.triggers import FollowTrigger
from registry.errors import Location, Problem, suggest
from registry.languages.placeholders import placeholders
from registry.languages.sql.insert_select import parse_statement
from registry.settings.notifications import Recipients
from registry.settings.providers import BudgetFields
from registry.validation import Document, contradictions
from registry.values import Count, Listed, Share, Whole

MEMBER_PLACEHOLDERS = ("members", "members_included", "members_omitted", "members_truncated", "members_notice")

ONLY_FOR = {
    "enrich": {"transform", "write_back", "time_column", "budget", "advanced"},
    "aggregate": {"group_by", "measures", "having", "sql", "timezone", "on_source_delete"},
}
_ONLY_FOR_MODELS = {"rows_per_call", "rate_rpm", "rate_tpm", "max_concurrency", "max_group_characters"}
_CEILINGS = ("calls", "tokens", "usd", "monthly_usd")


class Budget(Document, BudgetFields):
    """Ceilings for a UTC day, and one for a UTC month."""


class Advanced(Document):
    """The `advanced` field: sizes, rates and sampling."""

    rows_per_scan: Annotated[Whole, Field(ge=1, le=100_000)] = 5000
    rows_per_call: Annotated[Whole, Field(ge=1, le=100)] = 1
    rate_rpm: Count | None = None
    rate_tpm: Count | None = None
    max_concurrency: Count | None = None
    max_group_characters: Annotated[Whole, Field(ge=1000, le=4_000_000)] = 200_000
    sample_fraction: Share = 1.0


class CursorDeclaration(Document):
    """The `capture` field, which replaces triggers on the source with a polled cursor."""

    cursor: Column
    key: list[Column] = Field(default_factory=list, max_length=32)
    compare_every: Duration = "1h"

    @field_validator("key", mode="before")
    @classmethod
    def _one_or_several(cls, key: Any) -> Any:
        return [key] if isinstance(key, str) else key


class Declaration(Document):
    name: Name
    kind: Literal["enrich", "aggregate"]
    description: str | None = None
    source: Table | None = None
    target: Table
    lookups: Lookups = Field(default_factory=dict)
    filter: Condition | None = None
    time_column: Column | None = None
    trigger: FollowTrigger = FollowTrigger()
    transform: TransformDeclaration = TransformDeclaration()
    write_back: Annotated[list[Column], Listed] = Field(default_factory=list, max_length=MAX_OUTPUTS)
    advanced: Advanced = Advanced()
    budget: Budget | None = None
    notify: Recipients | None = None
    capture: CursorDeclaration | None = None
    group_by: list[GroupKeyDeclaration] = Field(default_factory=list, max_length=MAX_KEYS)
    measures: list[Measure] = Field(default_factory=list, max_length=MAX_MEASURES)
    having: Condition | None = None
    sql: Statement | None = None
    timezone: Zone | None = None
    on_source_delete: Literal["mirror", "keep"] = "mirror"

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        given = self.model_fields_set
        misplaced = sorted(name for kind, names in ONLY_FOR.items() if kind != self.kind for name in names & given)
        problems = [Problem((name,), f"has no meaning for kind: {self.kind}") for name in misplaced]
        if self.kind == "aggregate" and self.trigger.kind == "group":
            problems.append(Problem(("trigger", "kind"), "should be schedule or change for kind: aggregate"))
        if self.transform.prompt_file is not None:
            fault = "is read only beside a declaration's own file, never by a server; send the file's text as prompt"
            problems.append(Problem(("transform", "prompt_file"), fault))
        if self.kind == "aggregate" and self.trigger.settle:
            fault = (
                "has no meaning for kind: aggregate, which costs no call and counts all rows as of one moment;"
                " a schedule refreshes it less often"
            )
            problems.append(Problem(("trigger", "settle"), fault))
        if self.transform.type == "sql":
            places: list[Location] = [
                ("advanced", name) for name in sorted(self.advanced.model_fields_set & _ONLY_FOR_MODELS)
            ]
            if "budget" in given:
                places.append(("budget",))
            problems += [Problem(at, "has no meaning for type: sql, which calls no model") for at in places]
        if self.transform.type == "embedding" and self.trigger.kind == "group":
            fault = "should be change or schedule for type: embedding; to embed a group, follow a summary of it"
            problems.append(Problem(("trigger", "kind"), fault))
        if self.transform.type in ("python", "predict"):
            problems += self._misplaced_for_local_calls(self.transform.type)
        beside = sorted(given & {"group_by", "measures", "having", "filter", "timezone"}) if self.sql else []
        problems += [Problem((name,), "has no meaning beside sql, which says it all") for name in beside]
        names = [measure.name for measure in self.measures]
        problems += [
            Problem(("measures", n, "name"), f"two measures write {name!r}")
            for n, name in enumerate(names)
            if name in names[:n]
        ]
        contradictions(problems + self._write_back_problems())
        return self

    def _write_back_problems(self) -> list[Problem]:
        outputs, problems = [output.name for output in self.transform.outputs], []
        if self.write_back and self.trigger.group_by:
            return [Problem(("write_back",), "has no meaning for a group trigger: a group is no one row of the source")]
        for position, name in enumerate(self.write_back if self.kind == "enrich" else ()):
            if name not in outputs:
                problems.append(Problem(("write_back", position), f"{name!r} is not an output{suggest(name, outputs)}"))
            elif name in self.write_back[:position]:
                problems.append(Problem(("write_back", position), f"{name!r} is given twice"))
        return problems

    def _misplaced_for_local_calls(self, type_: str) -> list[Problem]:
        problems = [
            Problem((name, field), f"has no meaning for type: {type_}, whose calls have no tokens and no price")
            for name, part, fields in (
                ("advanced", self.advanced, ["rate_tpm"]),
                ("budget", self.budget, ["tokens", "usd", "monthly_usd"]),
            )
            for field in fields
            if part and field in part.model_fields_set
        ]
        if "rows_per_call" in self.advanced.model_fields_set:
            problems.append(
                Problem(("advanced", "rows_per_call"), f"has no meaning for type: {type_}, which takes a row")
            )
        if self.trigger.kind == "group":
            fault = f"should be change or schedule for type: {type_}; to pass a group's rows, follow a rollup of them"
            problems.append(Problem(("trigger", "kind"), fault))
        return problems

    @field_validator("group_by", mode="before")
    @classmethod
    def _one_or_several(cls, keys: Any) -> Any:
        return [keys] if isinstance(keys, str | dict) else keys

    @property
    def source_name(self) -> str | None:
        return self.source or (self.sql and str(parse_statement(self.sql).source))

    @property
    def looked_up_tables(self) -> list[str]:
        joined = [str(join.table) for join in parse_statement(self.sql).joins] if self.sql else []
        return [*(lookup.table for lookup in self.lookups.values()), *joined]

    @field_validator("filter", "having", mode="before")
    @classmethod
    def _blank_is_every_row(cls, condition: Any) -> Any:
        return None if isinstance(condition, str) and not condition.strip() else condition

    @field_validator("budget", mode="before")
    @classmethod
    def _unlimited_sets_no_ceiling(cls, budget: Any) -> Any:
        """Require `unlimited` to be explicit. A budget replaces the default, so a typo could remove every ceiling."""
        if isinstance(budget, str) and budget.strip().lower() == "unlimited":
            return {}
        if not isinstance(budget, dict | Budget | None):
            raise ValueError("should be unlimited, or a mapping of calls, tokens, usd and monthly_usd")
        if isinstance(budget, dict):
            empty = [name for name in _CEILINGS if budget.get(name, 0) is None]
            contradictions([Problem((name,), "is empty; give it a number, or leave it out") for name in empty])
            if budget.keys() <= {"backfill_share"}:
                raise ValueError("sets no ceiling; give calls, tokens, usd or monthly_usd, or write budget: unlimited")
        return budget

    @field_serializer("budget")
    def _no_ceiling_is_unlimited(self, budget: Budget | None) -> dict[str, Any] | str | None:
        return None if budget is None else budget.as_written() or "unlimited"

    def missing_fields(self) -> list[Problem]:
        """Return what a draft still lacks before it can run."""
        transform = self.transform
        if self.kind == "aggregate":
            lacking = [] if self.sql else [name for name in ("source", "measures") if not getattr(self, name)]
            problems = [Problem((name,), "is required, unless sql is given") for name in lacking]
            if self.trigger.kind == "schedule" and not self.trigger.names_a_schedule:
                problems.append(Problem(("trigger",), "needs a cron or every, or kind: change"))
            return problems
        if transform.type == "sql":
            places: list[Location] = [
                (n, "expression") for n, output in enumerate(transform.outputs) if not output.expression
            ]
            return [
                Problem(("transform", "outputs", *at), "is required") for at in (places if transform.outputs else [()])
            ]
        if transform.type == "embedding":
            lacking = [name for name in ("model", "text") if not getattr(transform, name)]
            if transform.text and not placeholders(transform.text):
                return [Problem(("transform", "text"), "has no {{placeholder}}, so every row would get one vector")]
            return [Problem(("transform", name), "is required") for name in lacking]
        if transform.type in ("python", "predict"):
            required = ("function", "inputs", "outputs") if transform.type == "python" else ("model", "outputs")
            return [Problem(("transform", name), "is required") for name in required if not getattr(transform, name)]
        problems = [
            Problem(("transform", name), "is required") for name in ("model", "outputs") if not getattr(transform, name)
        ]
        if not (transform.prompt or transform.request_template):
            return [*problems, Problem(("transform",), "needs a prompt or a request_template")]
        at = ("transform", transform.template_field)
        if not transform.request_form.get("messages"):
            problems.append(Problem(at, "needs messages, as in a chat-completions request"))
        elif self.trigger.group_by:
            problems += self._missing_for_groups(at, self.trigger.group_by)
        elif not placeholders(transform.request_form):
            problems.append(Problem(at, "has no {{placeholder}}, so the model would see nothing of the row"))
        return problems

    def _missing_for_groups(self, at: tuple[str, str], group_by: str) -> list[Problem]:
        names, allowed = placeholders(self.transform.request_form), [*MEMBER_PLACEHOLDERS, group_by]
        problems = [
            Problem(
                at, "{{" + name + "}} has no one value for a group" + (suggest(name, allowed) or "; use {{members}}")
            )
            for name in names
            if name not in allowed
        ]
        if "members" not in names:
            problems.append(Problem(at, "needs {{members}}, or the model would see nothing of the group"))
        if not self.transform.inputs:
            message = "is required: each input is a field of every member, as in inputs: {text: {column: body}}"
            problems.append(Problem(("transform", "inputs"), message))
        return problems
