"""What a student reads, how it is stored, and how it is trained again."""

from random import Random

import msgspec
import numpy as np
import pytest

from registry.errors import RowmillError
from registry.learning import encoder_files
from registry.learning.distillation import fitting, retraining, terms
from registry.learning.distillation.shapes import DEFAULT_ENCODER, Certified, Example, Uncertified
from registry.learning.distillation.students import ScoreLayout, Student
from registry.learning.distillation.texts import Texts
from tests.harness import topics
from tests.harness.simulated_loads import KEYWORDS, task_of, tickets

TASK = task_of([(topic,) for topic in topics.TOPICS])


def examples(seed, rows, keywords=KEYWORDS):
    return [Example(*pair) for pair in zip(*tickets(Random(seed), rows, keywords), strict=True)]


def differing_share(result, rows):
    predictions = Student(result.student).predict([row.text for row in rows])
    pairs = zip(predictions, rows, strict=True)
    return np.mean([sure >= result.certificate.threshold and answer != row.answer for (answer, sure), row in pairs])


def test_a_texts_terms_do_not_depend_on_the_texts_around_it():
    texts = ["My card, again!", "", "カードが届きません", "\ud800 x", "a " * 5000, "My CARD , again !"]
    together = terms.count(texts)
    assert all((together[at] != terms.count([text])).nnz == 0 for at, text in enumerate(texts))
    assert ((together[0] != together[5]).nnz, together[2].nnz > 10) == (0, True)


def test_the_hashes_that_stored_students_depend_on_stay():
    assert sorted(terms.count(["ab"]).indices.tolist()) == [29451, 249851, 913536]


@pytest.mark.system
def test_texts_get_the_same_vectors_on_any_number_of_threads():
    texts, encoder = tickets(Random(0), 120)[0], encoder_files.pin(DEFAULT_ENCODER)
    alone, *together = (Texts.read(texts, encoder, threads).vectors for threads in (1, 2, 6))
    assert all((alone * vectors).sum(axis=1).min() > 0.98 for vectors in together)


def test_of_too_many_training_rows_the_rare_and_the_latest_are_kept(monkeypatch):
    monkeypatch.setattr(fitting, "MAX_TRAINING_ROWS", 5)
    texts, codes = Texts.read(["text"] * 10, None, 1), np.array([[1], [1], *[[0]] * 8])
    assert fitting.Fit(ScoreLayout(TASK.outputs), texts, codes).kept.tolist() == [0, 1, 7, 8, 9]


def test_a_retrained_student_is_stored_as_plain_arrays_and_answers_new_rows():
    result = retraining.retrain(TASK, examples(0, 300), examples(1, 240))
    result = msgspec.msgpack.decode(msgspec.msgpack.encode(result), type=Certified)
    assert all(name == "student.json" or data.startswith(b"\x93NUMPY") for name, data in result.student.items())
    assert differing_share(result, examples(2, 500)) <= result.certificate.bound <= TASK.tolerance
    student = Student(result.student)
    assert student.predict([]) == []
    assert student.predict([""])[0][1] < result.certificate.threshold
    newer = result.student["student.json"].replace(b'"format":1', b'"format":2')
    with pytest.raises(RowmillError, match="newer Rowmill"):
        Student(result.student | {"student.json": newer})


def test_after_a_change_of_the_teacher_the_answers_that_it_contradicts_are_dropped():
    swapped = {"cards": "loans", "loans": "cards"}
    changed = {word: swapped.get(topic, topic) for word, topic in KEYWORDS.items()}
    stored, sample = examples(0, 300) + examples(1, 200, changed), examples(2, 240, changed)
    assert isinstance(retraining.retrain(TASK, stored, sample), Uncertified)
    result = retraining.retrain(TASK, stored, sample, recent=200)
    assert 300 < result.certificate.training_rows < 400
    assert differing_share(result, examples(3, 500, changed)) <= TASK.tolerance


def test_a_student_does_not_learn_from_the_sample_that_certifies_it():
    rows = examples(0, 240)
    assert retraining.retrain(TASK, rows, rows) == Uncertified("there are only 0 answers to learn from")
