"""Finds dependency cycles in linear time, without recursion."""

from collections.abc import Iterator, Mapping, Sequence

Graph = Mapping[str, Sequence[str]]


def find_cycles(graph: Graph) -> list[list[str]]:
    """Groups whose members all depend on one another (Kosaraju). A simple ring is listed in its own order."""
    dependants: dict[str, list[str]] = {node: [] for node in graph}
    for node, requirements in graph.items():
        for requirement in requirements:
            dependants[requirement].append(node)
    seen: set[str] = set()
    finished = [node for start in graph for node in _post_order(start, graph, seen)]
    seen.clear()
    groups = (list(_post_order(start, dependants, seen)) for start in reversed(finished))
    return [[group[-1], *group[:-1]] for group in groups if len(group) > 1 or (group and group[0] in graph[group[0]])]


def _post_order(start: str, graph: Graph, seen: set[str]) -> Iterator[str]:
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
