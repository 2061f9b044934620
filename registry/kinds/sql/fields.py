"""The fields that declare a SQL pipeline: either statements, or sources with stages and a destination."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from registry.declarations.rules import Rules
from registry.declarations.texts import Column, Columns, Table
from registry.declarations.workflows import Runnable, Word
from registry.errors import Location, Problem
from registry.languages import templates
from registry.tables.writes import Mode
from registry.validation import Document, contradictions

MAX_FILES = 200
MAX_NODES = 500
MAX_SQL_CHARACTERS = 200_000

Sql = Annotated[str, Field(max_length=MAX_SQL_CHARACTERS)]


class Source(Document):
    table: Table
    trigger_on_update: bool = False
    run_mapping: dict[Word, Column] | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_table_name(cls, source: Any) -> Any:
        return {"table": source} if isinstance(source, str) else source


class Stage(Document):
    name: Word
    sql: Sql


class Destination(Document):
    table: str
    mode: Mode = "overwrite"
    key: Columns = Field(default_factory=list)
    where: Sql | None = None
    on: Sql | None = None
    partition_by: Columns = Field(default_factory=list)

    @model_validator(mode="after")
    def _check_mode(self) -> Self:
        faults = [
            ("where", "has a meaning only for mode: overwrite", self.where and self.mode != "overwrite"),
            ("on", "has a meaning only for mode: merge", self.on and self.mode != "merge"),
            ("key", "or on is required for mode: merge", self.mode == "merge" and not (self.key or self.on)),
            (
                "partition_by",
                "is required for mode: replace_partitions",
                self.mode == "replace_partitions" and not self.partition_by,
            ),
        ]
        contradictions([Problem((field,), fault) for field, fault, applies in faults if applies])
        return self


class SqlFields(Runnable):
    """What a graph is compiled from. `declaration.SqlPipeline` adds the checks that need the graph."""

    kind: Literal["sql"]
    sql: Sql | None = None
    # Maps each file's name to its text. A declaration on disk lists paths instead, and they are read together with it.
    files: dict[str, Sql] = Field(default_factory=dict, max_length=MAX_FILES)
    sources: dict[Word, Source] = Field(default_factory=dict, max_length=100)
    stages: list[Stage] = Field(default_factory=list, max_length=100)
    destination: Destination | None = None
    # The rules of each table, view or stage, by its name. pydantic has taken the name `validate`.
    checks: dict[Table, Rules] = Field(default_factory=dict, alias="validate", max_length=MAX_NODES)

    @field_validator("files", mode="before")
    @classmethod
    def _require_texts(cls, files: Any) -> Any:
        if not isinstance(files, dict):
            raise ValueError("should map each file's name to its text; only a declaration in a file can list paths")
        return files

    @model_validator(mode="after")
    def _check_form(self) -> Self:
        staged = [field for field in ("sources", "stages", "destination") if getattr(self, field)]
        problems = [Problem((field,), "has no meaning beside sql or files") for field in staged if self.scripts]
        names = [*self.sources, *(stage.name for stage in self.stages)]
        problems += [
            Problem(("stages", n, "name"), f"{stage.name} is already the name of a source or a stage")
            for n, stage in enumerate(self.stages)
            if stage.name in names[: len(self.sources) + n]
        ]
        contradictions(problems)
        return self

    @property
    def scripts(self) -> list[tuple[Location, str]]:
        """Each text of statements, with its place in the declaration."""
        files: list[tuple[Location, str]] = [(("files", name), text) for name, text in self.files.items()]
        return [(("sql",), self.sql), *files] if self.sql else files

    @property
    def run_names(self) -> list[str]:
        """The names of the values that a run needs."""
        destination_texts = (
            (self.destination.table, self.destination.where, self.destination.on) if self.destination else ()
        )
        texts = [
            *(text for _, text in self.scripts),
            *(stage.sql for stage in self.stages),
            *filter(None, destination_texts),
            *(rules.count_query for rules in self.checks.values()),
        ]
        names = [name for text in texts for name in templates.names_in(text)]
        return list(dict.fromkeys(name.removeprefix("run.") for name in names if name.startswith("run.")))
