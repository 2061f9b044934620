"""A group's members keep to their size budget, and the notice tells the truth."""

import json
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from registry.plans.members import MemberSelection
from registry.plans.recipes import ChatRecipe, Input
from registry.transforms.per_row.members import MemberRenderer

PROMPT = "{{chat}} {{members}} {{members_included}} {{members_notice}} {{members_omitted}} {{members_truncated}}"


def render(rows, *, ranks=None, count=None, characters=1000):
    """The placeholders' texts for members that are given oldest first. The newest ranks first by default."""
    inputs = [Input(f"f{n}", column=f"c{n}") for n in range(len(rows[0]))]
    form = {"messages": [{"role": "user", "content": PROMPT}]}
    plan = SimpleNamespace(per_row=ChatRecipe("p", "m", form, inputs, [], MemberSelection(None, [], None, characters)))
    chosen = json.dumps(list(zip(ranks or range(len(rows), 0, -1), rows, strict=True)))
    texts, _ = MemberRenderer(plan).read(["c7", count or len(rows), chosen])
    return dict(zip(["key", "members", "included", "notice", "omitted", "truncated"], texts, strict=True))


def test_a_group_that_fits_is_shown_whole():
    assert render([["{{members}}", 1.5], ['"é"', None]]) == {
        "key": "c7",
        "members": '[{"f0":"{{members}}","f1":1.5},{"f0":"\\"é\\"","f1":null}]',
        "included": "2",
        "notice": "All 2 members are shown.",
        "omitted": "0",
        "truncated": "false",
    }


def test_the_longest_text_is_cut_before_any_member_goes():
    shown = render([["short"], ["x" * 5000]], count=9)
    assert [member["f0"][-7:] for member in json.loads(shown["members"])] == ["short", "x [cut]"]
    assert len(shown["members"]) == 1000
    assert shown["notice"].startswith("2 of the 9 members are shown; 7 were left out. Some texts were cut")


def test_the_members_that_rank_last_go_and_the_rest_stay_oldest_first():
    shown = render([[letter * 190] for letter in "abcdef"], ranks=[1, 6, 3, 5, 2, 4])
    assert [member["f0"][0] for member in json.loads(shown["members"])] == list("acef")
    assert (shown["omitted"], shown["truncated"]) == ("2", "false")


def test_a_member_with_too_many_fields_to_fit_is_refused():
    with pytest.raises(ValueError, match="not even one member fits in max_group_characters"):
        render([["some longer text"] * 99])


texts = st.builds(str.__mul__, st.sampled_from(["a", "é", '"', "\x01"]), st.integers(0, 900))
groups = st.integers(1, 8).flatmap(lambda n: st.lists(st.lists(texts, min_size=n, max_size=n), min_size=1, max_size=8))


@settings(derandomize=True, deadline=None)
@given(groups, st.integers(0, 3), st.integers(1000, 9000))
def test_the_budget_holds_and_the_notice_is_true(rows, unchosen, characters):
    shown = render(rows, count=len(rows) + unchosen, characters=characters)
    members = [list(member.values()) for member in json.loads(shown["members"])]
    newest, omitted = rows[-len(members) :], len(rows) + unchosen - len(members)
    assert len(shown["members"]) <= characters
    assert (shown["included"], shown["omitted"]) == (str(len(members)), str(omitted))
    assert (f"{omitted} were left out" in shown["notice"]) == (omitted > 0)
    assert json.loads(shown["truncated"]) == ("cut short" in shown["notice"]) == (members != newest)
    for member, row in zip(members, newest, strict=True):
        for text, whole in zip(member, row, strict=True):
            assert text == whole or (text.endswith(" [cut]") and whole.startswith(text.removesuffix(" [cut]")))
