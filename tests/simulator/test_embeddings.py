"""The simulator's embeddings, as OpenAI's own client reads them."""

import math

import openai
import pytest

from rowmill.testing.simulator.vectors import vector_of


@pytest.fixture
def client(sim):
    with openai.OpenAI(base_url=f"{sim.url}/v1", api_key="key", max_retries=0) as made:
        yield made


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}])
def test_each_vector_belongs_to_the_text_at_its_index(client, model, options):
    texts = ["my card is lost", "the app crashes"]
    reply = client.embeddings.create(model=model, input=texts, dimensions=32, **options)
    assert [item.index for item in reply.data] == [1, 0]
    for item in reply.data:
        assert item.embedding == pytest.approx(vector_of(model, texts[item.index], 32), abs=1e-6)


@pytest.mark.parametrize("texts", [["fine", ""], ["long " * 7000], ["one"] * 2049])
def test_it_refuses_what_openai_refuses(client, model, texts):
    with pytest.raises(openai.BadRequestError):
        client.embeddings.create(model=model, input=texts)


def test_texts_that_share_words_are_nearer_than_others():
    query, near, far = (vector_of("m", text, 256) for text in ("lost cards", "my card is lost", "the app crashes"))
    assert sum(map(float.__mul__, query, near)) > 0.3 > sum(map(float.__mul__, query, far))


def test_models_give_other_vectors_but_the_same_distances():
    pairs = [[vector_of(f"m{n}", text, 256) for text in ("crashes", "the app crashes")] for n in range(50)]
    assert len({tuple(first) for first, _ in pairs}) == 50
    assert len({round(math.dist(*pair), 9) for pair in pairs}) == 1
