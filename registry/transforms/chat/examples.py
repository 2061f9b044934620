"""An enrichment's requests with their stored answers and corrections, as examples to fine-tune a model on."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from registry.db.database import Transaction
from registry.db.statements import as_json, escape_percent
from registry.errors import RowmillError
from registry.languages.placeholders import substitute
from registry.learning.fine_tuning.bundle import Example
from registry.plans import grains
from registry.plans.recipes import ChatRecipe
from registry.queue import corrections
from registry.queue.corrections import Correction
from registry.settings.model import Settings
from registry.spend import answers
from registry.state.pipelines import Pipeline
from registry.transforms.chat.requests import Requests
from registry.transforms.per_row.inputs import is_unchanged
from registry.transforms.per_row.readers import current_inputs_of
from registry.transforms.per_row.values import decode_json

_PAGE_ROWS = 200


def require_examples(pipeline: Pipeline) -> ChatRecipe:
    """Return the pipeline's recipe. Raises RowmillError if its requests and answers are no conversations of text."""
    recipe = None if pipeline.works_in_runs else pipeline.deployed.recipe
    if not isinstance(recipe, ChatRecipe):
        raise RowmillError(f"{pipeline.name} asks no chat model, so it has no stored answers; pass rows as input")
    for message in recipe.form["messages"]:
        if isinstance(message["content"], list) and any(part.get("type") != "text" for part in message["content"]):
            raise RowmillError(f"{pipeline.name} shows its model images or documents, and the script trains on text")
    return recipe


class ExampleReader:
    """Yields an example for each distinct request that has an answer. Corrections replace the model's values.

    Each request is rebuilt from the source and its answer is found by its hash. So a row whose inputs or prompt have
    changed is never paired with the answer to another request.
    """

    def __init__(self, tx: Transaction, settings: Settings, pipeline: Pipeline) -> None:
        self._tx, self._settings, self._pipeline = tx, settings, pipeline
        self._recipe = require_examples(pipeline)
        self._requests = Requests(self._recipe, settings.provider(self._recipe.provider))
        self._messages = [
            {"role": message["role"], "content": _text_of(message["content"])}
            for message in self._recipe.form["messages"]
        ]
        self._seen: set[str] = set()
        # The rows that were `corrected`, and those that were left out as `repeated` or as `unanswered`.
        self.counts: Counter[str] = Counter()

    def __iter__(self) -> Iterator[Example]:
        plan = self._pipeline.deployed
        # Corrected rows come first, so that theirs is the example among rows that make the same request.
        statement = (
            f"SELECT grain FROM (SELECT {escape_percent(grains.grain_of_row(plan, 'target'))} AS grain"
            f" FROM {escape_percent(plan.target)} t WHERE t._generation IS NOT NULL) written"
            " ORDER BY grain NOT IN (SELECT grain FROM rowmill.corrections WHERE pipeline_id = %(id)s), grain"
        )
        with self._tx.connection.cursor("examples") as cursor:
            cursor.execute(statement, {"id": self._pipeline.id})
            while page := cursor.fetchmany(_PAGE_ROWS):
                yield from self._of_page([grain for (grain,) in page])

    def _of_page(self, page: Sequence[str]) -> Iterator[Example]:
        tx, requests = self._tx, self._requests
        rows = [row for row in current_inputs_of(tx, self._settings, self._pipeline, page) if row.hash]
        self.counts["unanswered"] += len(page) - len(rows)
        hashes = [requests.hash(requests.single(row.texts)) for row in rows]
        stored, corrected = answers.stored(tx, hashes), corrections.of_grains(tx, self._pipeline.id, page)
        for row, request_hash in zip(rows, hashes, strict=True):
            by_output = corrected.get(row.grain, {})
            if request_hash in self._seen:
                self.counts["repeated"] += 1
            elif (answer := self._answer(stored.get(request_hash), by_output, row.hash)) is None:
                self.counts["unanswered"] += 1
            else:
                self._seen.add(request_hash)
                self.counts["corrected"] += bool(by_output)
                values = dict(zip(requests.names, row.texts, strict=True))
                yield Example(substitute(self._messages, values.__getitem__), as_json(answer))

    def _answer(self, stored: str | None, by_output: Mapping[str, Correction], inputs: str) -> dict[str, Any] | None:
        """Return the answer to learn, or None if the right value of an output is not known."""
        of_model, answer = decode_json(stored) if stored else {}, {}
        for output in self._recipe.outputs:
            if correction := by_output.get(output.column):
                # A correction of a refined value does not tell what the model should have said.
                if output.jsonata or not is_unchanged(correction.input_hash, inputs, trust_new_inputs=True):
                    return None
                answer[output.column] = as_json(correction.value) if output.is_json_text else correction.value
            elif output.column in of_model:
                answer[output.column] = of_model[output.column]
            else:
                return None
        return answer


def _text_of(content: str | list[dict[str, Any]]) -> str:
    return content if isinstance(content, str) else "".join(part["text"] for part in content)
