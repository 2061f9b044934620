"""Write a LoRA script with its data, from rows or from an enrichment's answers. Rowmill does not run the script."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from registry.db.database import Transaction
from registry.db.statements import quoted
from registry.declarations.texts import Column, Name
from registry.errors import RowmillError, counted
from registry.kinds.job import exports
from registry.kinds.job.context import StepContext
from registry.kinds.job.exports import ExportPath
from registry.kinds.job.step import InputStep
from registry.learning.fine_tuning import bundle
from registry.learning.fine_tuning.bundle import PARTITIONS, Example, LoraSettings
from registry.settings.model import Settings
from registry.state import pipelines
from registry.tables.workspace import Workspace
from registry.transforms.chat.examples import ExampleReader, require_examples
from registry.values import Real, Whole

_LEFT_OUT = {
    "repeated": "with the same request as another row",
    "unanswered": "without an answer to the current prompt and inputs",
    "empty": "with an empty prompt or completion",
}


class ExportFineTune(InputStep):
    # With `input`: the columns that hold each request and its answer, and a text that comes before every request.
    prompt: Column | None = None
    completion: Column | None = None
    system: Annotated[str, Field(max_length=200_000)] | None = None
    # In place of `input`: the enrichment whose requests, stored answers and corrections are the examples.
    pipeline: Name | None = None
    base_model: Annotated[str, Field(min_length=1, max_length=300)]
    path: ExportPath
    overwrite: bool = False
    validation: Annotated[Real, Field(ge=0, le=0.5)] = 0.1
    rank: Annotated[Whole, Field(ge=1, le=1024)] = 16
    epochs: Annotated[Whole, Field(ge=1, le=1000)] = 3
    learning_rate: Annotated[Real, Field(gt=0, le=1)] = 0.0002
    batch_size: Annotated[Whole, Field(ge=1, le=4096)] = 8
    max_tokens: Annotated[Whole, Field(ge=16, le=1_000_000)] = 2048
    seed: Annotated[Whole, Field(ge=0, le=2**32 - 1)] = 0

    figures: ClassVar = ("path", "size", *PARTITIONS, "corrected", "left_out")

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.input is None) == (self.pipeline is None):
            raise ValueError("needs either input, with prompt and completion, or pipeline")
        if self.input and not (self.prompt and self.completion):
            raise ValueError("needs prompt and completion: the columns of its input that hold a request and its answer")
        if self.pipeline and (self.prompt or self.completion or self.system):
            raise ValueError("takes its requests from the pipeline, so prompt, completion and system have no meaning")
        return self

    def required_pipeline(self) -> str | None:
        return self.pipeline

    def check(self, tx: Transaction, settings: Settings, job: str) -> None:
        exports.resolve(settings, self.path)
        if self.pipeline:
            require_examples(pipelines.named(tx, self.pipeline))

    def run(self, context: StepContext) -> None:
        from registry.files.bundles import new_bundle

        path = exports.prepare(context, self.path)
        lora = LoraSettings(**{name: getattr(self, name) for name in LoraSettings.__struct_fields__})
        with new_bundle(path, overwrite=self.overwrite) as files, context.working() as space:
            space.tx.allow_pauses()
            examples, counts = self._examples(context, space)
            written = bundle.write(files.folder, examples, lora, self.validation)
            for cause, phrase in _LEFT_OUT.items():
                if counts[cause]:
                    context.log(f"left out {counted(counts[cause])} {phrase}")
            if not written["train"]:
                advice = f"; `rowmill backfill start {self.pipeline} --stale` answers stale rows"
                raise RowmillError(f"there is no example to train on{advice if counts['unanswered'] else ''}")
        context.done(
            rows_written=written.total(),
            path=exports.shown(context.settings, path),
            size=files.size,
            corrected=counts["corrected"],
            left_out=sum(counts[cause] for cause in _LEFT_OUT),
            train=written["train"],
            validation=written["validation"],
            test=written["test"],
        )

    def _examples(self, context: StepContext, space: Workspace) -> tuple[Iterable[Example], Counter[str]]:
        """Return the examples, and counts that are complete once the examples have been read."""
        if self.pipeline:
            reader = ExampleReader(space.tx, context.settings, pipelines.named(space.tx, self.pipeline))
            return _within_limits(context, reader), reader.counts
        counts: Counter[str] = Counter()
        return self._of_rows(context, space, counts), counts

    def _of_rows(self, context: StepContext, space: Workspace, counts: Counter[str]) -> Iterator[Example]:
        assert self.input and self.prompt and self.completion
        staged = context.staged(space, self.input)
        staged.require_columns([self.prompt, self.completion])
        opening = [{"role": "system", "content": context.fill(self.system)}] if self.system else []
        split = "split::text" if "split" in staged.columns else "NULL"
        space.read_in_stored_order()
        with space.tx.connection.cursor("examples") as cursor:
            cursor.execute(
                f"SELECT {quoted(self.prompt)}::text, {quoted(self.completion)}::text, {split} FROM {staged.table}"
            )
            for prompt, completion, partition in cursor:
                context.limiter.check()
                if prompt and completion:
                    messages = [*opening, {"role": "user", "content": prompt}]
                    yield Example(messages, completion, partition if partition in PARTITIONS else None)
                else:
                    counts["empty"] += 1


def _within_limits(context: StepContext, examples: Iterable[Example]) -> Iterator[Example]:
    for example in examples:
        context.limiter.spend(1, len(example.answer) + sum(len(message["content"]) for message in example.messages))
        yield example
