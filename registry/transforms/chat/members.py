"""A group's members as the model sees them: a JSON array within the size budget, and a notice of what is missing."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, NamedTuple

from registry.db.statements import as_json
from registry.languages.placeholders import placeholders
from registry.plans.plan import Plan
from registry.transforms.chat.inputs import InputReader, as_text, hash_texts, input_binding
from registry.transforms.chat.values import decode_json

# Rather than cut a text shorter than this, members are left out, down to the last one.
SHORTEST_CUT = 200
_CUT_MARK = " [cut]"

Member = dict[str, Any]


class Shown(NamedTuple):
    members: list[Member]
    omitted: int
    truncated: bool

    @property
    def notice(self) -> str:
        count = len(self.members)
        sentence = f"{count} of the {count + self.omitted} members are shown; {self.omitted} were left out."
        sentence = sentence if self.omitted else f"All {count} members are shown."
        return sentence + f" Some texts were cut short to fit, and end in{_CUT_MARK}." * self.truncated


class MemberRenderer:
    def __init__(self, plan: Plan) -> None:
        question = plan.question
        assert question.members
        self._characters = question.members.characters
        self._inputs = InputReader(plan)
        self._fields = [bound.name for bound in question.inputs]
        self._placeholders = placeholders(question.form)
        self._bindings = [input_binding(name, question.inputs, question.members) for name in self._placeholders]

    def read(self, selected: Sequence[Any]) -> tuple[Sequence[str], str]:
        """The placeholders' texts and their hash. Raises ValueError."""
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

    def shown(self, count: int, chosen: str) -> Shown:
        """Raises ValueError."""
        try:
            return self._shown(count, chosen)
        except RecursionError:
            raise ValueError("a member nests too deeply") from None

    def _shown(self, count: int, chosen: str) -> Shown:
        ranked = [
            (rank, dict(zip(self._fields, self._inputs.values(selected), strict=True)))
            for rank, selected in decode_json(chosen)
        ]

        def view(length: int, most: int) -> list[Member]:
            return [
                {name: _cut(value, length) for name, value in member.items()} for rank, member in ranked if rank <= most
            ]

        def size(length: int, most: int) -> int:
            return len(as_json(view(length, most)))

        whole, budget, most = [member for _, member in ranked], self._characters, len(ranked)
        if len(as_json(whole)) <= budget:
            return Shown(whole, count - most, False)
        # The longest texts are cut first, all to one length. Only then do the members that rank last go.
        lengths = range(SHORTEST_CUT, budget)
        length = lengths[max(0, bisect_right(lengths, budget, key=lambda length: size(length, most)) - 1)]
        most = max(1, bisect_right(range(1, most + 1), budget, key=lambda most: size(length, most)))
        if size(length, most) > budget:
            length = max(0, bisect_right(range(length), budget, key=lambda length: size(length, most)) - 1)
        members = view(length, most)
        if len(as_json(members)) > budget:
            raise ValueError(f"not even one member fits in max_group_characters, which is {budget:,}")
        return Shown(members, count - most, members != [member for rank, member in ranked if rank <= most])


def _cut(value: Any, length: int) -> Any:
    text = as_text(value)
    return value if len(text) <= length else text[:length] + _CUT_MARK
