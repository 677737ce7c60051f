"""Finds features that were given the same number, and says which is to take another. Pure."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from feature_loop.backlog.features import Feature
from feature_loop.backlog.ids import scheme_and_number
from feature_loop.text import command, one_line
from orchestrator.board.claims import Team

_DATED = re.compile(r"\D*\d+[-_]\d+\b")  # 2026-01-15-export does not have the number 2026


@dataclass(frozen=True)
class Clash:
    message: str
    gives_way: bool  # it is this feature that must take another number


def number_of(name: str) -> tuple[str, str] | None:
    """Return the scheme and number by which two ids clash."""
    return None if _DATED.match(name) else scheme_and_number(name)


def find_clashes(
    features: Mapping[str, Feature], folders: Collection[str], begun: Collection[str], team: Team
) -> dict[str, Clash]:
    """Name each unfinished feature whose number another has: here, on origin's base, or in a teammate's claim.

    A number stays with the one that is complete or begun, or else with origin's, or else with the first row.
    """
    theirs = {name: claim for name, claim in team.listed.claims.items() if claim.clone != team.clone}
    settled = {*begun, *team.listed.claims, *(name for name, f in features.items() if f.row.status == "complete")}
    pushed = {name: feature for name, feature in team.backlog.items() if name not in team.common}
    row_ids = {name: feature.row.id for name, feature in (pushed | dict(features)).items()}
    rowless = [name for name in folders if name not in features]
    groups = defaultdict(list)
    for name in dict.fromkeys([*features, *theirs, *pushed, *rowless]):
        if number := number_of(row_ids.get(name, name)):
            groups[number].append(name)

    def place(name: str) -> str:
        if name in features:
            return f"on line {features[name].row.line} of the index"
        if name in theirs:
            return f"which {theirs[name].holder} has"
        return "on origin" if name in pushed else "a folder with no row"

    clashes: dict[str, Clash] = {}
    for names in (names for names in groups.values() if len(names) > 1):
        keeper = min(names, key=lambda name: (name not in settled, name not in team.backlog, name not in folders))
        unfinished = [name for name in names if name in features and features[name].row.status != "complete"]
        for name in names:
            renamed_on_origin = keeper not in features and name in team.common and name not in team.backlog
            is_free = name in folders and name not in settled and not renamed_on_origin
            if name == keeper or not is_free:
                continue
            cure = "Give it another" if name in features else "Give it another, and then a row"
            message = f"{name} has the same number as {one_line(keeper, 80)}, {place(keeper)}."
            message += f" {cure}: {command('renumber', name)}"
            if name in features:
                clashes[name] = Clash(message, gives_way=True)
            for other in unfinished:
                # A folder with no row has no other way to be seen, and a row's own fault may come of the clash.
                if name not in features or features[other].problem:
                    clashes.setdefault(other, Clash(message, gives_way=False))
    return clashes
