"""A load's rounds with no fleet. The statistical claims take many seeded loads, so they are system tests."""

from random import Random

import pytest
from msgspec.structs import replace

from registry.learning.distillation import forecasts, loads
from registry.learning.distillation.shapes import Ask, Example, PoolRow
from registry.learning.distillation.students import Student
from tests.harness import simulated_loads, topics
from tests.harness.simulated_loads import run, task_of, tickets

system = pytest.mark.system


def test_a_load_asks_about_few_rows_once_each_and_answers_the_others():
    texts, answers = tickets(Random(0), 1500)
    load = run(task_of(answers), texts, answers)
    assert sorted([*load.asked, *load.result.answers]) == list(range(1500))
    assert load.sent_share < 0.5
    assert load.differing_share <= load.result.pool_bound <= 0.05


def test_a_round_that_is_run_too_early_asks_for_the_missing_answers_again():
    texts, answers = tickets(Random(0), 400)
    task, pool = task_of(answers), [PoolRow(text) for text in texts]
    first = loads.next_round(task, pool, None, vectors=b"")
    assert loads.next_round(task, pool, None, vectors=b"") == first
    answered, *others = first.positions
    pool[answered] = replace(pool[answered], answer=answers[answered])
    assert loads.next_round(task, pool, first.state, vectors=b"") == Ask(others, first.state)


@pytest.mark.parametrize(("rows", "tolerance", "reason"), [(0, 0.05, "0 distinct"), (400, 0.005, "too small")])
def test_a_small_table_is_left_to_the_model_without_a_round(rows, tolerance, reason):
    texts, answers = tickets(Random(0), rows)
    load = run(task_of([("cards",)], tolerance), texts, answers)
    assert (load.asked, reason in load.result.reason) == ([], True)


def test_a_model_that_answers_nothing_certifies_nothing():
    texts, answers = tickets(Random(0), 400)
    assert "too few of the rows" in run(task_of(answers), texts, [None] * 400).result.reason


@system
def test_with_a_noisy_teacher_the_tolerance_is_exceeded_in_at_most_one_load_in_twenty():
    made = [
        simulated_loads.with_a_noisy_teacher(seed, order, rows=1000)
        for seed, order in enumerate(50 * simulated_loads.ORDERS)
    ]
    assert sum(load.is_certified for load in made) >= 80
    assert sum(load.exceeds_tolerance for load in made) <= 0.05 * len(made)


@system
@pytest.mark.parametrize("values", [2, 5])
def test_random_labels_certify_nothing_and_no_row_is_asked_about_twice(values):
    for seed in range(3):
        random = Random(seed)
        texts, _ = tickets(random, 2000)
        answers = [(str(random.randrange(values)),) for _ in texts]
        load = run(task_of(answers, seed=seed, has_slow_rounds=True), texts, answers)
        assert (load.is_certified, len(set(load.asked))) == (False, len(load.asked))


@system
@pytest.mark.parametrize("is_learnable", [True, False])
def test_a_label_of_one_row_in_a_hundred_is_kept_or_the_student_stands_down(is_learnable):
    certified = 0
    for seed in range(3):
        random = Random(seed)
        texts, answers = tickets(random, 3000)
        for at in range(30):
            texts[at] += f" {random.choice(topics.words(topics.RARE, 3))}" if is_learnable else ""
            answers[at] = (topics.RARE,)
        load = run(task_of(answers, seed=seed, has_slow_rounds=not is_learnable), texts, answers)
        assert load.written[:30].count((topics.RARE,)) >= 24
        certified += load.is_certified
    assert certified >= 2 or not is_learnable


@system
def test_a_row_differs_if_any_of_its_outputs_does():
    random = Random(0)
    texts, topic_answers = tickets(random, 2000)
    is_pressing = [random.random() < 0.3 for _ in texts]
    texts = [f"{text} {'today' if each else 'whenever'}" for text, each in zip(texts, is_pressing, strict=True)]
    answers = [(topic, str(each)) for (topic,), each in zip(topic_answers, is_pressing, strict=True)]
    load = run(task_of(answers), texts, answers)
    assert (load.sent_share < 0.5, load.exceeds_tolerance) == (True, False)
    answers = [(topic, str(random.random() < 0.3)) for (topic,) in topic_answers]
    assert not run(task_of(answers), texts, answers).is_certified


@system
def test_a_text_counts_once_for_each_row_that_has_it():
    for seed in range(5):
        texts, answers = tickets(Random(seed), 1500)
        # Ten texts make up a quarter of the rows, and nothing in them shows their answer.
        answers[:10] = [("loans" if answer == ("cards",) else "cards",) for answer in answers[:10]]
        pool = [PoolRow(text, copies=50 if at < 10 else 1) for at, text in enumerate(texts)]
        load = run(task_of(answers, seed=seed), pool, answers)
        assert (load.is_certified, load.exceeds_tolerance) == (True, False)


@system
def test_rows_that_get_no_answer_or_are_deleted_hold_nothing_up():
    texts, answers = tickets(Random(0), 2000)
    pool = [PoolRow(text) if at % 7 else PoolRow("", copies=0) for at, text in enumerate(texts)]
    load = run(task_of(answers), pool, [answer if at % 10 else None for at, answer in enumerate(answers)])
    assert (load.is_certified, load.exceeds_tolerance, len(set(load.asked))) == (True, False, len(load.asked))
    assert all(at % 7 for at in [*load.asked, *load.result.answers])


@system
def test_answers_that_exist_are_not_bought_again_even_if_they_are_one_end_of_a_sorted_table():
    rows = sorted(zip(*tickets(Random(0), 2000), strict=True), key=lambda row: row[1])
    answers = [answer for _, answer in rows]
    pool = [PoolRow(text, answer=answer if at < 800 else None) for at, (text, answer) in enumerate(rows)]
    load = run(task_of(answers), pool, answers)
    assert (min(load.asked) >= 800, load.is_certified, load.exceeds_tolerance) == (True, True, False)
    whole = run(task_of(answers), [PoolRow(text, answer=answer) for text, answer in rows], answers)
    assert (whole.asked, whole.result.answers, whole.result.certificate.bound <= 0.05) == ([], {}, True)


@system
def test_corrections_teach_the_student():
    texts, answers = tickets(Random(0), 1500)
    corrections = [Example(f"chargeback number {n}", ("payees",)) for n in range(5)]
    load = run(task_of(answers), texts, answers, examples=[*corrections, Example("other", ("no such value",))])
    assert Student(load.result.student).predict(["a chargeback"])[0][0] == ("payees",)


@system
def test_the_rows_outside_the_pool_stay_within_the_tolerance():
    texts, answers = tickets(Random(0), 30_000, noise=0.02)
    load = run(task_of(answers), texts[:5000], answers[:5000], outside_rows=25_000)
    predictions = zip(Student(load.result.student).predict(texts[5000:]), answers[5000:], strict=True)
    agrees = [given == answer for (given, sure), answer in predictions if sure >= load.result.certificate.threshold]
    assert (len(agrees) > 12_500, agrees.count(False) <= 0.05 * 25_000) == (True, True)


@system
def test_a_forecast_is_near_what_a_load_then_sends():
    texts, answers = tickets(Random(0), 4000)
    task, stored = task_of(answers), [Example(*pair) for pair in zip(texts[:600], answers, strict=False)]
    loose, strict = forecasts.forecast(task, stored, 4000, [0.05, 0.01])
    assert loose.sent_share < strict.sent_share
    assert loose.sent_share == pytest.approx(run(task, texts, answers).sent_share, abs=0.1)
    assert forecasts.forecast(task, stored[:100], 4000, [0.05]) is None
    random = Random(0)
    guessed = [Example(row.text, (random.choice(topics.TOPICS),)) for row in stored]
    assert forecasts.forecast(task, guessed, 4000, [0.05])[0].sent_share == 1
