"""A text's surroundings change the lead of its answer."""

import numpy as np

from registry.learning.distillation import surroundings, terms
from registry.learning.distillation.fitting import Fit
from registry.learning.distillation.pool_scores import Neighbours
from registry.learning.distillation.shapes import Output
from registry.learning.distillation.students import ScoreLayout
from registry.learning.distillation.texts import Texts, of_length_one

LAYOUT = ScoreLayout([Output("topic", ["a", "b", "c"])])
# Each answer has fifty texts, which lie around an axis of its own.
CODES = np.repeat(np.arange(3), 50)[:, None]
VECTORS = of_length_one(np.eye(16)[CODES[:, 0]] + np.random.default_rng(0).normal(0, 0.05, (150, 16)))
EVERY_TENTH = np.arange(0, 150, 10)


def extra_leads(vectors=VECTORS, given=CODES, taught=CODES, trained_on=EVERY_TENTH):
    texts = Texts(terms.count(["text"] * 150), vectors.astype(np.float32))
    fit = Fit(LAYOUT, texts[trained_on], taught[trained_on])
    return surroundings.extra_leads(LAYOUT, fit, texts, given, Neighbours.among(texts.vectors))


def with_another_answer(position):
    codes = CODES.copy()
    codes[position] = 1
    return codes


def test_an_answer_that_the_neighbours_do_not_share_loses_most_lead():
    assert extra_leads(given=with_another_answer(7)).argmin() == 7


def test_the_texts_near_a_training_row_with_another_answer_lose_lead():
    extra = extra_leads(taught=with_another_answer(0))
    assert extra[:50].max() < extra[100:].min()


def test_an_answer_that_took_many_calls_loses_lead():
    extra = extra_leads(trained_on=np.union1d(EVERY_TENTH, np.arange(100, 140)))
    assert extra[100:].mean() < extra[:100].mean() - 0.2


def test_without_an_encoder_the_leads_stay():
    assert not extra_leads(VECTORS[:, :0]).any()
