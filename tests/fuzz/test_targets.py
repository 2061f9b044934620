"""Keeps the fuzzer working. `make fuzz` does the search."""

from importlib import import_module
from random import Random

import pytest

from tests.fuzz.mutation import mutated, stretched
from tests.fuzz.targets import NAMES


@pytest.mark.parametrize("name", NAMES)
def test_a_few_inputs_have_the_properties(name, tmp_path):
    target, random = import_module(f"tests.fuzz.targets.{name}"), Random(0)
    texts = [mutated(random, target.EXAMPLES, target.WORDS) for _ in range(5)]
    for text in [target.EXAMPLES[0], *texts, *stretched(random, texts[0], target.WORDS, [100])]:
        target.check(text, tmp_path)
