"""The settings are read without pydantic, and a value means in them what it means in a declaration."""

import pickle
from datetime import date
from typing import Annotated, Literal

import pytest

from registry.errors import Invalid
from registry.settings.model import Settings
from registry.settings.providers import Dollars
from registry.settings.sections import Section
from registry.validation import Document
from registry.values import Count, Limits, Listed, Share

WRITTEN = [
    *(None, True, False, 0, 1, -1, 2, 0.5, 5.0, 10**12, float("inf"), date(2024, 10, 21)),
    *("", "1", " 7 ", "5.000", "0.50", "a, b", "a b c", "Off", "YES", " Red ", "green"),
    *([], ["a"], ["a", 1, True, None], [[]], {}, {"a": 1}, {"a": 0, "b": "x"}),
]


class Fields:
    text: str = ""
    flag: bool = False
    count: Count | None = None
    share: Share = 1
    usd: Dollars | None = None
    colour: Literal["red", "blue", "grey"] = "red"
    names: Annotated[list[str], Listed] | None = None
    few: Annotated[list[Count], Limits(min_length=1)] | None = None
    counts: dict[str, Count] | None = None


class InSettings(Section, Fields):
    pass


class InDeclaration(Document, Fields):
    pass


def outcome(model, written):
    try:
        return model.parse(written).as_written()
    except Invalid as invalid:
        return str(invalid)


@pytest.mark.parametrize("name", [*Fields.__annotations__, "color"])
def test_a_value_is_read_and_refused_as_in_a_declaration(name):
    for value in WRITTEN:
        if not (name == "text" and isinstance(value, float)):
            assert outcome(InSettings, {name: value}) == outcome(InDeclaration, {name: value}), value


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ({"public_url": "https://example.org\n"}, "public_url: should match the pattern"),
        ({"public_url": "https://" + "a" * 500}, "public_url: is longer than 500 characters"),
        ({"notify": ["a"] * 51}, "notify: holds 51 items, and the most is 50"),
        ({"fetch_allow": "10.0.0.0/8 intranet"}, "should be an IP address"),
        ({"export_folder": 5}, "export_folder: should be text"),
        ({"smtp": "mail"}, "smtp: should be a mapping of members such as host, port, security"),
        ({"image_encoders": {"a": {"path": "a", "mean": [1, 1]}}}, "mean: should have at least 3 items"),
        ({"self": 1, "given": 1}, "self: unknown member.*\ngiven: unknown member"),
    ],
)
def test_a_wrong_setting_is_named(written, message):
    with pytest.raises(Invalid, match=message):
        Settings.parse(written)


def test_settings_survive_being_written_copied_and_pickled():
    settings = Settings(
        export_folder="out",
        fetch_allow="10.0.0.0/8 ::1",
        providers={"openai": {"headers": {"a": {"env": "A"}, "b": "B"}, "budget": {"usd": 1.50}}},
    )
    assert Settings.parse(settings.as_written()) == settings == pickle.loads(pickle.dumps(settings))
    changed = settings.replacing(lease_seconds="20")
    assert (changed.lease_seconds, changed.providers, settings.lease_seconds) == (20, settings.providers, 15)


def test_settings_are_immutable_and_share_no_default():
    with pytest.raises(AttributeError):
        Settings().lease_seconds = 20
    assert Settings().connections is not Settings().connections
