"""Rendering a group's members for the model, as a JSON array that fits `max_group_characters`."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, NamedTuple

from registry.db.statements import as_json
from registry.plans.plan import Plan
from registry.transforms.per_row.inputs import InputReader, as_text, hash_texts, input_binding
from registry.transforms.per_row.values import decode_json

# Texts are cut below this length only after all members but one have been left out.
SHORTEST_CUT = 200
_CUT_MARK = " [cut]"

Member = dict[str, Any]


class ShownMembers(NamedTuple):
    """The members that a request shows, how many were left out, and whether any text was cut."""

    members: list[Member]
    omitted: int
    truncated: bool

    @property
    def notice(self) -> str:
        """The value of the placeholder `members_notice`."""
        count = len(self.members)
        if self.omitted:
            notice = f"{count} of the {count + self.omitted} members are shown; {self.omitted} were left out."
        else:
            notice = f"All {count} members are shown."
        if self.truncated:
            notice += f" Some texts were cut short to fit, and end in{_CUT_MARK}."
        return notice


class MemberRenderer:
    """Does for a group what `InputReader` does for a row."""

    def __init__(self, plan: Plan) -> None:
        recipe = plan.per_row
        assert recipe.members
        self._characters = recipe.members.characters
        self._inputs = InputReader(plan)
        self._fields = [input_.name for input_ in recipe.inputs]
        self._placeholders = recipe.placeholders
        self._bindings = [input_binding(name, recipe.inputs, recipe.members) for name in self._placeholders]

    def read(self, selected: Sequence[Any]) -> tuple[Sequence[str], str]:
        """Return the placeholders' texts and their input hash. Raises ValueError."""
        key, count, chosen = selected
        shown = self.shown(count, chosen)
        values = {
            "members": shown.members,
            "members_included": len(shown.members),
            "members_omitted": shown.omitted,
            "members_truncated": shown.truncated,
            "members_notice": shown.notice,
        }
        # The only other placeholder that a group's request may hold is its key.
        texts = [as_text(values.get(name, key)) for name in self._placeholders]
        return texts, hash_texts(self._bindings, texts)

    def shown(self, count: int, chosen: str) -> ShownMembers:
        """Fit the chosen members, given as JSON, into the size limit. Raises ValueError.

        `count` is the number of members that the group has, chosen or not.
        """
        try:
            return self._fit(count, chosen)
        except RecursionError:
            raise ValueError("a member nests too deeply") from None

    def _fit(self, count: int, chosen: str) -> ShownMembers:
        ranked = [
            (rank, dict(zip(self._fields, self._inputs.values(selected), strict=True)))
            for rank, selected in decode_json(chosen)
        ]

        def view(length: int, kept: int) -> list[Member]:
            return [
                {name: _cut(value, length) for name, value in member.items()} for rank, member in ranked if rank <= kept
            ]

        def size(length: int, kept: int) -> int:
            return len(as_json(view(length, kept)))

        whole, limit, kept = [member for _, member in ranked], self._characters, len(ranked)
        if len(as_json(whole)) <= limit:
            return ShownMembers(whole, count - kept, False)
        # The longest texts are cut first, all to the same length. Only then are the lowest-ranked members dropped.
        lengths = range(SHORTEST_CUT, limit)
        length = lengths[max(0, bisect_right(lengths, limit, key=lambda length: size(length, kept)) - 1)]
        kept = max(1, bisect_right(range(1, kept + 1), limit, key=lambda kept: size(length, kept)))
        if size(length, kept) > limit:
            length = max(0, bisect_right(range(length), limit, key=lambda length: size(length, kept)) - 1)
        members = view(length, kept)
        if len(as_json(members)) > limit:
            raise ValueError(f"not even one member fits in max_group_characters, which is {limit:,}")
        return ShownMembers(members, count - kept, members != [member for rank, member in ranked if rank <= kept])


def _cut(value: Any, length: int) -> Any:
    text = as_text(value)
    return value if len(text) <= length else text[:length] + _CUT_MARK
