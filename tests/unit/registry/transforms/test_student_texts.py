"""What a student reads of a row."""

from random import Random

from registry.learning.distillation.shapes import MAX_TEXT_CHARACTERS
from registry.transforms.distillation.labels import text_of


def test_short_inputs_are_read_whole():
    assert text_of(["Refund", "", "Where is my money?"]) == "Refund\n\nWhere is my money?"


def test_long_inputs_share_the_room_that_the_short_ones_leave():
    random = Random(0)
    for _ in range(200):
        lengths = [random.choice([0, 10, 900, 2500, 9000]) for _ in range(random.randint(1, 5))]
        kept = [len(text) for text in text_of(["x" * length for length in lengths]).split("\n")]
        assert abs(sum(kept) - min(sum(lengths), MAX_TEXT_CHARACTERS)) <= len(lengths)
        assert all(
            some >= min(whole, MAX_TEXT_CHARACTERS // len(lengths)) for some, whole in zip(kept, lengths, strict=True)
        )
