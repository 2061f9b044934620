"""What a check found, and how it is shown."""

from typing import NamedTuple

_SHOWN_PROBLEMS = 8


class Verdict(NamedTuple):
    claim: str
    figures: str
    problems: list[str]

    def __str__(self):
        lines = [f"{'FAIL' if self.problems else 'ok':4}  {self.claim}: {self.figures}"]
        lines += [f"        {problem[:400]}" for problem in self.problems[:_SHOWN_PROBLEMS]]
        if (more := len(self.problems) - _SHOWN_PROBLEMS) > 0:
            lines.append(f"        and {more:,} more")
        return "\n".join(lines)


def listed(counts):
    return ", ".join(f"{name} {count:,}" for name, count in counts.items()) or "none"
