"""Choosing which of a chunk's requests the student answers. The others go on to the model as in any pipeline."""

from collections import defaultdict
from collections.abc import Container, Sequence
from zlib import crc32

from registry.db.database import Transaction
from registry.learning.distillation import audits
from registry.learning.distillation.shapes import Answer
from registry.plans.distill import STUDENT
from registry.queue import distillations
from registry.queue.distillations import Distillation
from registry.queue.outcomes import Outcome, Wait, Write
from registry.spend import answers
from registry.state.pipelines import Pipeline
from registry.transforms.distillation import examples, pools
from registry.transforms.distillation.examples import NewExample
from registry.transforms.distillation.labels import Labels, text_of
from registry.transforms.distillation.messages import Predict
from registry.transforms.distillation.students import question_of
from registry.transforms.distillation.triage import student_hash
from registry.transforms.per_row.triage import Request

# The time from a chunk to the review that looks at its rows.
REVIEW_SECONDS = 1.0
# While no student serves, this share of the model's rows is kept out of training, to certify the next student.
DRAWN_WITHOUT_STUDENT = 1 / 3


class Routing:
    """The routes of one chunk's requests. Create it, ask the student, and then call `decide`.

    `asks_fallback` says that the model is unavailable. Its rows are then neither audits nor examples.
    """

    def __init__(
        self, tx: Transaction, pipeline: Pipeline, requests: dict[str, Request], *, asks_fallback: bool
    ) -> None:
        self._plan = pipeline.deployed
        self._labels = Labels(self._plan)
        self._asks_fallback = asks_fallback
        # The requests that are left for the model, and the outcomes of the other requests' claims.
        self.for_model = dict(requests)
        self.outcomes: list[Outcome] = []
        self._open: list[Request] = []
        self._state = state = distillations.current(tx, pipeline.id)
        # A chunk of an earlier plan must not use the student of the new one.
        if state and state.question == question_of(self._plan):
            self._open = self._without_answer(tx, state)

    def _without_answer(self, tx: Transaction, state: Distillation) -> list[Request]:
        """Write the answers that a backfill's rounds have certified, and return the requests that need a decision."""
        chosen_for = state.backfill_id if state.in_rounds else None
        candidates = [
            request
            for request in self.for_model.values()
            if request.claims[0].force != "answers"
            and not (chosen_for and any(claim.backfill_id == chosen_for for claim in request.claims))
        ]
        stored = answers.stored(tx, [request.hash for request in candidates])
        candidates = [request for request in candidates if request.hash not in stored]
        of_backfill = [
            request.hash
            for request in candidates
            if state.backfill_id and request.claims[0].backfill_id == state.backfill_id
        ]
        certified = pools.predictions(tx, state.id, of_backfill)
        # The pool's bound covers only its own rows. Another row with the same request goes through the threshold.
        outside = pools.outside(tx, state, [claim.grain for each in certified for claim in self.for_model[each].claims])
        for request_hash, answer in certified.items():
            self._write(self.for_model[request_hash], answer, except_for=outside)
        return [request for request in candidates if request.hash in self.for_model] if state.is_attended else []

    @property
    def has_open_requests(self) -> bool:
        return bool(self._open)

    def for_student(self) -> Predict | None:
        """Return what to ask the student, or None if no student serves."""
        state = self._state
        if not (state and state.student_id and state.student_digest):
            return None
        return Predict(state.student_id, state.student_digest, [text_of(each.texts or ()) for each in self._open])

    def decide(self, tx: Transaction, predicted: Sequence[tuple[Answer, float]] | None) -> None:
        """Route the open requests, by the student's answers if there are any, and record the routes."""
        state = self._state
        assert state
        # The lock orders this chunk and a stand-down. Either that redoes these rows, or they are routed again.
        if not distillations.note_rows(tx, state, REVIEW_SECONDS):
            self.postpone(0)
            return
        asked: list[NewExample] = []
        # The student's grains, by the backfill that would have paid for them.
        answered: dict[int | None, list[str]] = defaultdict(list)
        if predicted is None:
            # The rows of a student that has failed to run would be missing from its audits, so none is drawn.
            share = 0 if state.student_id else DRAWN_WITHOUT_STUDENT
            asked = [NewExample(each.claims[0].grain, each.hash, self._is_drawn(each, share)) for each in self._open]
        else:
            assert state.threshold is not None
            share = audits.rate(state.tolerance, state.audits)
            for request, (answer, confidence) in zip(self._open, predicted, strict=True):
                if self._is_drawn(request, share):
                    asked.append(NewExample(request.claims[0].grain, request.hash, True, answer, confidence))
                elif confidence < state.threshold:
                    asked.append(NewExample(request.claims[0].grain, request.hash, False))
                else:
                    self._write(request, answer)
                    for claim in request.claims:
                        answered[None if claim.live else claim.backfill_id].append(claim.grain)
        examples.add(tx, state.id, [] if self._asks_fallback else asked)
        for backfill_id, grains in answered.items():
            examples.note_unaudited(tx, state.id, backfill_id, grains)

    def postpone(self, seconds: float) -> None:
        """Hand the open requests' rows back."""
        for request in self._open:
            del self.for_model[request.hash]
            self.outcomes += [Wait(claim, seconds) for claim in request.claims]

    def _is_drawn(self, request: Request, share: float) -> bool:
        """Draw by the row, so that a frequent text is soon audited, and by a hash, so that a retry is drawn alike.

        Rows that are being redone are those that a student was sure of, and so are no random rows.
        """
        return not self._asks_fallback and any(
            crc32((claim.grain + request.hash).encode()) < share * 2**32
            and not (claim.force == "student" or (claim.live and claim.force == "inputs"))
            for claim in request.claims
        )

    def _write(self, request: Request, answer: Sequence[str], except_for: Container[str] = ()) -> None:
        """Give the request's rows the student's answer. The request stays open for the grains that are excepted."""
        written = [claim for claim in request.claims if claim.grain not in except_for]
        if len(written) == len(request.claims):
            del self.for_model[request.hash]
        else:
            request.claims[:] = [claim for claim in request.claims if claim.grain in except_for]
        result_hash, values = student_hash(self._plan, request.hash), self._labels.values(answer)
        self.outcomes += [Write(claim, result_hash, values, True, STUDENT) for claim in written]
