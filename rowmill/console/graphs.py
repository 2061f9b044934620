"""Laying out a graph from left to right, for lineage, SQL pipelines and jobs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from registry.kinds.outlines import OutlineNode
from registry.runs.steps import StepState

WIDTH, HEIGHT = 184, 48
_ACROSS, _DOWN, _MARGIN = WIDTH + 52, HEIGHT + 20, 4
# From a node's lower side to the middle of the gap between two rows.
_BELOW = (_DOWN - HEIGHT) // 2


@dataclass
class DiagramNode:
    id: str
    label: str
    caption: str
    # A CSS class.
    look: str
    link: str | None = None
    x: int = 0
    y: int = 0


@dataclass
class Diagram:
    nodes: list[DiagramNode]
    edges: list[str] = field(default_factory=list)
    width: int = 0
    height: int = 0


def edges_between(parts: Sequence[OutlineNode | StepState], *, in_order: bool) -> list[tuple[str, str]]:
    """Return the graph's edges. With `in_order`, a step that names no dependency follows the step before it."""
    names = [part.name for part in parts]
    return [
        (need, part.name)
        for n, part in enumerate(parts)
        for need in part.needs or (names[n - 1 : n] if in_order else [])
    ]


def lay_out(nodes: Sequence[DiagramNode], edges: Iterable[tuple[str, str]]) -> Diagram:
    by_id = {node.id: node for node in nodes}
    before: defaultdict[str, list[str]] = defaultdict(list)
    for start, end in dict.fromkeys(edges):
        if start in by_id and start != end:
            before[end].append(start)
    columns = _columns(list(by_id), before)
    rows: dict[str, int] = {}
    next_free: defaultdict[int, int] = defaultdict(int)

    def place(name: str, least: int) -> None:
        rows[name] = row = max(least, next_free[columns[name]])
        next_free[columns[name]] = row + 1

    after: defaultdict[str, list[str]] = defaultdict(list)
    for end, starts in before.items():
        for start in starts:
            after[start].append(end)
    # Depth first, so that a chain stays on one line and what belongs together stays close.
    for root in sorted(by_id, key=columns.__getitem__):
        stack = [(root, max(next_free.values(), default=0))]
        while stack:
            name, least = stack.pop()
            if name not in rows:
                place(name, least)
                stack += [(end, rows[name]) for end in reversed(after[name]) if end in by_id]

    in_row: defaultdict[int, list[DiagramNode]] = defaultdict(list)
    for name, node in by_id.items():
        in_row[rows[name]].append(node)
        node.x, node.y = _MARGIN + columns[name] * _ACROSS, _MARGIN + rows[name] * _DOWN
    curves = [_curve(by_id[start], by_id[end], in_row[rows[start]]) for end in by_id for start in before[end]]
    width, height = (max((getattr(node, axis) for node in nodes), default=0) + _MARGIN for axis in "xy")
    return Diagram(list(by_id.values()), curves, width + WIDTH, height + HEIGHT + _BELOW)


def _columns(names: list[str], before: defaultdict[str, list[str]]) -> dict[str, int]:
    """Return each node's column: the length of the longest path to the node.

    The passes are limited, to survive a cycle.
    """
    columns = dict.fromkeys(names, 0)
    for _ in range(min(len(names), 100)):
        moved = {name: max((columns[start] + 1 for start in before[name]), default=0) for name in names}
        if moved == columns:
            break
        columns = moved
    return columns


def _curve(start: DiagramNode, end: DiagramNode, row_of_start: Sequence[DiagramNode]) -> str:
    """Return an edge's SVG path. It passes below any node in its way, so as not to seem to start there."""
    x1, y1, x2, y2 = start.x + WIDTH, start.y + HEIGHT // 2, end.x - 2, end.y + HEIGHT // 2
    bend = (_ACROSS - WIDTH) // 2
    path, y = f"M{x1} {y1}", y1
    if any(start.x < node.x < end.x for node in row_of_start):
        y = start.y + HEIGHT + _BELOW
        path += f"C{x1 + bend} {y1} {x1 + bend} {y} {x1 + 2 * bend} {y}"
    return f"{path}H{max(x1, x2 - 2 * bend)}C{x2 - bend} {y} {x2 - bend} {y2} {x2} {y2}"
