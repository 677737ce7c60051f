"""The order in which features are taken. Pure."""

import heapq
from collections.abc import Collection, Mapping

from feature_loop.backlog.features import Feature


def order(features: Mapping[str, Feature], merged: Collection[str] = ()) -> list[str]:
    """Dependencies, then priority, then the longest chain of dependants, then the file."""
    chains = chain_lengths(features)
    rank = {name: (f.row.priority, -chains[name], place) for place, (name, f) in enumerate(features.items())}
    return _topological(features, rank, merged)


def chain_lengths(features: Mapping[str, Feature]) -> dict[str, int]:
    """For each feature, the longest line of features that wait on it."""
    chains = dict.fromkeys(features, 0)
    for name in reversed(_topological(features, dict.fromkeys(features, ()), merged=())):
        for required in features[name].requires:
            chains[required] = max(chains[required], chains[name] + 1)
    return chains


def _topological(
    features: Mapping[str, Feature], rank: Mapping[str, tuple[int, ...]], merged: Collection[str]
) -> list[str]:
    """Lowest rank first among those that are free to go. Whatever a cycle holds back comes last."""
    unmet = {name: {r for r in feature.requires if r not in merged} for name, feature in features.items()}
    dependants: dict[str, list[str]] = {name: [] for name in features}
    for name, requirements in unmet.items():
        for required in requirements:
            dependants[required].append(name)
    free = sorted((rank[name], name) for name in features if not unmet[name])
    ordered = []
    while free:
        ordered.append(name := heapq.heappop(free)[1])
        for dependant in dependants[name]:
            unmet[dependant].remove(name)
            if not unmet[dependant]:
                heapq.heappush(free, (rank[dependant], dependant))
    return ordered + [name for name in features if unmet[name]]
