"""The columns that a first draft keeps from a provider."""

import pytest

from registry.operations.first_drafts import may_be_secret


@pytest.mark.parametrize(
    "column",
    ["password", "PassWord", "API Key", "api-key", "privateKey", "user_pwd", "pinCode", "userssn", "credit card"],
)
def test_a_secret_is_recognized_however_its_words_are_separated(column):
    assert may_be_secret(column)


@pytest.mark.parametrize("column", ["className", "businessname", "hashtags", "passage", "opinion", "shipping_note"])
def test_a_word_that_only_contains_the_letters_of_a_secret_is_no_secret(column):
    assert not may_be_secret(column)
