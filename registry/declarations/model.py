"""The declaration of a pipeline. A draft may leave members out; what is present never contradicts itself."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, field_serializer, field_validator, model_validator

from registry.declarations.texts import Column, Condition, Table
from registry.declarations.transforms import Transform
from registry.declarations.triggers import Trigger
from registry.errors import Problem, suggest
from registry.prompts.template import placeholders
from registry.settings import Budget
from registry.validation import Count, Document, Share, Whole, contradictions

MEMBER_PLACEHOLDERS = ("members", "members_included", "members_omitted", "members_truncated", "members_notice")

_LATER_KINDS = ("aggregate", "sql", "job")
_CEILINGS = ("calls", "tokens", "usd", "monthly_usd")


class Advanced(Document):
    rows_per_scan: Annotated[Whole, Field(ge=1, le=100_000)] = 5000
    rows_per_call: Annotated[Whole, Field(ge=1, le=100)] = 1
    rate_rpm: Count | None = None
    rate_tpm: Count | None = None
    max_concurrency: Count | None = None
    max_group_characters: Annotated[Whole, Field(ge=1000, le=4_000_000)] = 200_000
    sample_fraction: Share = 1.0


class Declaration(Document):
    name: str
    kind: Literal["enrich"]
    description: str | None = None
    source: Table | None = None
    target: Table
    filter: Condition | None = None
    time_column: Column | None = None
    trigger: Trigger = Trigger()
    transform: Transform = Transform()
    advanced: Advanced = Advanced()
    budget: Budget | None = None

    @model_validator(mode="before")
    @classmethod
    def _is_supported(cls, declaration: Any) -> Any:
        if isinstance(declaration, dict) and (kind := str(declaration.get("kind")).lower()) in _LATER_KINDS:
            contradictions([Problem(("kind",), f"{kind} is not supported yet; the only kind is enrich")])
        return declaration

    @field_validator("name")
    @classmethod
    def _is_a_name(cls, name: str) -> str:
        if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}", name):
            raise ValueError("should be up to 100 letters, digits, _, . or -")
        return name

    @field_validator("filter", mode="before")
    @classmethod
    def _blank_is_every_row(cls, condition: Any) -> Any:
        return None if isinstance(condition, str) and not condition.strip() else condition

    @field_validator("budget", mode="before")
    @classmethod
    def _unlimited_sets_no_ceiling(cls, budget: Any) -> Any:
        """Any declared budget replaces the default one, so a slip must not leave a pipeline with no ceiling."""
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

    def gaps(self) -> list[Problem]:
        """What a draft still lacks before it can run."""
        transform = self.transform
        gaps = [
            Problem(("transform", name), "is required") for name in ("model", "outputs") if not getattr(transform, name)
        ]
        if not (transform.prompt or transform.request_template):
            return [*gaps, Problem(("transform",), "needs a prompt or a request_template")]
        at = ("transform", transform.template_member)
        if not transform.request_form.get("messages"):
            gaps.append(Problem(at, "needs messages, as in a chat-completions request"))
        elif self.trigger.group_by:
            gaps += self._group_gaps(at, self.trigger.group_by)
        elif not placeholders(transform.request_form):
            gaps.append(Problem(at, "has no {{placeholder}}, so the model would see nothing of the row"))
        return gaps

    def _group_gaps(self, at: tuple[str, str], group_by: str) -> list[Problem]:
        names, allowed = placeholders(self.transform.request_form), [*MEMBER_PLACEHOLDERS, group_by]
        gaps = [
            Problem(
                at, "{{" + name + "}} has no one value for a group" + (suggest(name, allowed) or "; use {{members}}")
            )
            for name in names
            if name not in allowed
        ]
        if "members" not in names:
            gaps.append(Problem(at, "needs {{members}}, or the model would see nothing of the group"))
        if not self.transform.inputs:
            fault = "is required: each input is a field of every member, as in inputs: {text: {column: body}}"
            gaps.append(Problem(("transform", "inputs"), fault))
        return gaps
