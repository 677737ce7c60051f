"""Orders a dependency graph and finds its cycles. Nothing recurses, so a chain may be of any length."""

import heapq
from collections.abc import Callable, Iterator, Mapping, Sequence

Graph = Mapping[str, Sequence[str]]  # for each node, the nodes that it requires
_Rank = tuple[int, ...]


def ranked_order(graph: Graph, ranks: Mapping[str, _Rank]) -> list[str]:
    """Put each node after those that it requires, and otherwise the lowest rank first."""
    return _topological(graph, lambda node, _placed: ranks[node])


def depth_first_order(graph: Graph) -> list[str]:
    """Put each node after those that it requires, and as soon after them as possible."""
    positions = {node: position for position, node in enumerate(graph)}
    return _topological(graph, lambda node, placed: (-placed, positions[node]))


def longest_chains(graph: Graph) -> dict[str, int]:
    """Return, for each node, the length of the longest chain of nodes that wait on it."""
    lengths = dict.fromkeys(graph, 0)
    for node in reversed(_topological(graph, lambda _node, _placed: ())):
        for required in graph[node]:
            lengths[required] = max(lengths[required], lengths[node] + 1)
    return lengths


def without_isolated(graph: Graph) -> Graph:
    """Drop the nodes that require nothing and that nothing requires."""
    dependants = _reverse(graph)
    return {node: required for node, required in graph.items() if required or dependants[node]}


def find_cycles(graph: Graph) -> list[list[str]]:
    """Return the groups whose members all depend on one another, by Kosaraju's algorithm.

    A simple ring is listed in its own order.
    """
    seen: set[str] = set()
    finished: list[str] = []
    for start in graph:
        finished += _post_order(start, graph, seen)

    seen.clear()
    dependants = _reverse(graph)
    cycles = []
    for start in reversed(finished):
        if start in seen:
            continue
        *others, _ = _post_order(start, dependants, seen)
        if others or start in graph[start]:
            cycles.append([start, *others])
    return cycles


def _topological(graph: Graph, rank: Callable[[str, int], _Rank]) -> list[str]:
    """Sort by Kahn's algorithm. Whatever a cycle holds back comes last.

    A node is ranked when it becomes free to go: `rank` is given the node, and how many have been placed by then.
    """
    dependants = _reverse(graph)
    unmet = {node: len(required) for node, required in graph.items()}
    free = sorted((rank(node, 0), node) for node in graph if not unmet[node])
    ordered = []
    while free:
        _, node = heapq.heappop(free)
        ordered.append(node)
        for dependant in dependants[node]:
            unmet[dependant] -= 1
            if not unmet[dependant]:
                heapq.heappush(free, (rank(dependant, len(ordered)), dependant))
    return ordered + [node for node in graph if unmet[node]]


def _reverse(graph: Graph) -> Graph:
    dependants: dict[str, list[str]] = {node: [] for node in graph}
    for node, requirements in graph.items():
        for required in requirements:
            dependants[required].append(node)
    return dependants


def _post_order(start: str, graph: Graph, seen: set[str]) -> Iterator[str]:
    """Yield the unseen nodes that `start` reaches, deepest first, and add them to `seen`."""
    if start in seen:
        return
    seen.add(start)
    path = [(start, iter(graph[start]))]
    while path:
        node, neighbours = path[-1]
        following = next((neighbour for neighbour in neighbours if neighbour not in seen), None)
        if following is None:
            path.pop()
            yield node
        else:
            seen.add(following)
            path.append((following, iter(graph[following])))
