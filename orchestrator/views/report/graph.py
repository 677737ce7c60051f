"""Lays out the dependencies as `git log --graph` does: a row for each feature, so that it grows only downward. Pure."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count

from feature_loop.backlog.features import Feature
from feature_loop.backlog.graph import depth_first_order, without_isolated
from orchestrator.board.rows import Row

_ROW, _MARGIN = 28, 10  # pixels
_WIDEST_LANE, _ALL_LANES = 20, 200
_MOST_ROWS_UNPRUNED = 40


@dataclass(frozen=True)
class Node:
    row: Row
    requires: tuple[str, ...]
    x: float
    y: float


@dataclass(frozen=True)
class Layout:
    nodes: list[Node]
    edges: list[tuple[Node, Node]]  # what is needed, and what needs it
    label_x: float
    height: int
    pruned: bool  # what complete features needed is left out


def draw_graph(features: Mapping[str, Feature], rows: list[Row]) -> Layout | None:
    """Lay out the features that need another or are needed. Return None if there are none."""
    requires = {name: feature.requires for name, feature in features.items()}
    ahead = {row.id: () if row.standing.status == "complete" else requires[row.id] for row in rows}
    # In a long graph, finished work would bury what is left.
    pruned = len(without_isolated(requires)) > _MOST_ROWS_UNPRUNED and any(ahead.values()) and ahead != requires
    requires = ahead if pruned else requires
    names = depth_first_order(without_isolated(requires))
    if not names:
        return None
    lanes, by_id = _lanes(names, requires), {row.id: row for row in rows}
    step = min(_WIDEST_LANE, _ALL_LANES / max(1, *lanes.values()))
    nodes = {
        name: Node(by_id[name], requires[name], round(_MARGIN + lanes[name] * step, 1), _ROW * (row + 0.5))
        for row, name in enumerate(names)
    }
    edges = [(nodes[needed], nodes[name]) for name in names for needed in requires[name]]
    return Layout(list(nodes.values()), edges, max(node.x for node in nodes.values()) + 18, _ROW * len(names), pruned)


def _lanes(names: list[str], requires: Mapping[str, tuple[str, ...]]) -> dict[str, int]:
    """Give each feature a lane, which it keeps down to the last one that needs it."""
    last_row = {needed: row for row, name in enumerate(names) for needed in requires[name]}
    lanes: dict[str, int] = {}
    taken_until: dict[int, int] = {}
    for row, name in enumerate(names):
        lanes[name] = next(lane for lane in count() if taken_until.get(lane, 0) <= row)
        taken_until[lanes[name]] = last_row.get(name, row)
    return lanes
