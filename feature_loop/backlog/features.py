"""Joins the index's rows to their folders and to one another."""

import difflib
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, pairwise
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from feature_loop.backlog import markdown
from feature_loop.backlog.graph import find_cycles, longest_chains, ranked_order
from feature_loop.backlog.ids import ID, Names, scheme_and_number
from feature_loop.backlog.index import IndexRow
from feature_loop.backlog.inline import fold, plain, says_nothing, without_struck
from feature_loop.errors import UsageError
from feature_loop.text import some

_NOT_IN_A_BRANCH = re.compile(r"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|/\.|[./]$|\.lock$")
_MOST_NAMED = 10
_REQUIRES = re.compile("requires|depends on|blocked by|requiere|depende de|benotigt")
_OPPOSITE = re.compile("blocks|required by|needed by|enables|unblocks|related|see also|bloquea")
_DEPENDENCIES = re.compile(r".*\b(?:d[ei]pend[ae]n[cz]\w+|deps|pre ?requisit\w+|abhangigkeit\w*)\b.*")
_MIGHT_REQUIRE = re.compile(r"requi|d[eéi]pend|deps|blocked|ben[oö]tigt|abh[aä]ngig", re.IGNORECASE)
_OPENING_WORD = re.compile(r"(?:^|, )([^\W\d][\w-]*)")
_BULLET = re.compile(r"\s*(?:(?:[-*+|]|\d+[.)])\s+)?(?:\[.?\]\s)?")


class Feature(Struct, frozen=True):
    """A row of the index, with its folder found and its dependencies resolved."""

    id: str  # the folder's name; without a folder, the name that it should have
    title: str
    row: IndexRow
    has_folder: bool
    requires: tuple[str, ...]
    problem: str | None  # why it cannot be built, and the cure; a complete feature has none
    unread: tuple[str, ...] = ()  # unfinished features that its spec lists among dependencies, in no known direction

    @property
    def notice(self) -> str | None:
        """What its author should know, though it can be built."""
        if not self.unread:
            return None
        return (
            f"Its spec names {_listed(self.unread)} under a heading about dependencies, with no label that ralph knows,"
            " so it does not wait. Write `Requires:` there if it should, or `Related:` if not."
        )


def build_backlog(
    rows: Sequence[IndexRow],
    folders: Collection[str],
    specs: Mapping[str, str],
    features_dir: str,
    files: Collection[str] = (),
) -> dict[str, Feature]:
    """Return the features by id, in file order. A problem holds back only its feature and those that need it.

    `files` are the Markdown files beside the index, without their endings. A row that has no folder may have one.
    """
    present = {*folders, *files}
    named = list(zip(_feature_ids(rows, set(folders), set(files), features_dir), rows, strict=True))
    names = Names((alias, feature_id) for feature_id, row in named for alias in (feature_id, row.id))
    twins = _twins(named)
    features: dict[str, Feature] = {}
    for feature_id, row in named:
        # Of two rows for one feature, an unfinished one is kept, so that the clash is reported.
        if feature_id in features and features[feature_id].row.status != "complete":
            continue
        requires, unresolved = _resolve(feature_id, row, specs.get(feature_id, ""), names)
        feature = Feature(feature_id, row.title, row, feature_id in present, requires, problem=None)
        if row.status != "complete":
            problems = _own_problems(feature, twins.get(row.line), features_dir)
            feature = replace(feature, problem=next(problems, unresolved))
        features[feature_id] = feature
    for feature_id, feature in features.items():
        if feature.row.status != "complete":
            features[feature_id] = replace(feature, unread=_unread(feature, specs.get(feature_id, ""), names, features))
    _report_cycles(features)
    return features


def order(features: Mapping[str, Feature], merged: Collection[str] = ()) -> list[str]:
    """Return the ids in the order to build them: by dependencies, priority, longest chain of dependants, then row."""
    chains = chain_lengths(features)
    unmet, ranks = {}, {}
    for position, (name, feature) in enumerate(features.items()):
        unmet[name] = [required for required in feature.requires if required not in merged]
        ranks[name] = (feature.row.priority, -chains[name], position)
    return ranked_order(unmet, ranks)


def chain_lengths(features: Mapping[str, Feature]) -> dict[str, int]:
    """Return, for each feature, the length of the longest chain of features that wait on it."""
    return longest_chains({name: feature.requires for name, feature in features.items()})


def find_id(name: str, ids: Collection[str]) -> str:
    """Return the id that a person means by `name`, or raise UsageError with the nearest ones."""
    if name in ids:
        return name
    wanted = name.strip().rstrip("/").casefold()
    names = Names((feature_id, feature_id) for feature_id in ids)
    matches = names.exactly(wanted) or [i for i in ids if i.casefold().startswith(f"{wanted}-")]
    if not matches and re.fullmatch(r"\D*\d+", wanted):
        matches = names.matching(wanted)
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise UsageError(f"{name} could mean {_listed(matches)}. Give the full id.")
    by_folded = {feature_id.casefold(): feature_id for feature_id in ids}
    near = [folded for folded in by_folded if wanted in folded]
    if not near:
        near = difflib.get_close_matches(wanted, by_folded, n=3, cutoff=0.5)
    if near:
        raise UsageError(f"There is no feature {name}. Did you mean {_listed([by_folded[n] for n in near])}?")
    known = f"The index lists {_listed(list(ids))}" if ids else "The index lists no features"
    raise UsageError(f"There is no feature {name}. {known}; a new row counts once it is committed.")


def branch_name(feature_id: str) -> str:
    """Return the feature's branch: `feature/001-auth` for FEAT-001-auth."""
    return "feature/" + re.sub(r"(?i)^FEAT-(?=\d)", "", feature_id)


def redo_ref(feature_id: str) -> str:
    """Name the ref that holds the last revert after which a person asked for the feature again."""
    return f"refs/ralph/{branch_name(feature_id)}/redone"


def read_requirements(text: str) -> list[str]:
    """Return the names of the features that a spec says it requires."""
    names = []
    for entry in dependency_entries(text).required.values():
        # Some indexes use bare names, such as `user-auth`, in place of ids.
        names += ID.findall(entry) or _OPENING_WORD.findall(entry)
    return names


def _feature_ids(rows: Sequence[IndexRow], folders: set[str], files: set[str], features_dir: str) -> list[str]:
    """Name each row after its folder, or after its Markdown file if it has only that."""
    by_folder = _match_rows(rows, folders, features_dir)
    if not files:
        return by_folder
    ids = []
    for folder, file in zip(by_folder, _match_rows(rows, files, features_dir), strict=True):
        has_only_file = folder not in folders and file in files
        ids.append(file if has_only_file else folder)
    return ids


def _match_rows(rows: Sequence[IndexRow], folders: set[str], features_dir: str) -> list[str]:
    """Return each row's folder: the one that it names, or else the only unclaimed one with its number."""
    candidates = [_candidate_names(row, features_dir) for row in rows]
    exact = [next((name for name in names if name in folders), None) for names in candidates]
    unclaimed = Names((folder, folder) for folder in folders.difference(exact))
    ids = []
    for row, names, folder in zip(rows, candidates, exact, strict=True):
        if folder:
            ids.append(folder)
            continue
        matches = next(filter(None, map(unclaimed.matching, names)), [])
        ids.append(matches[0] if len(matches) == 1 else _expected_name(row, features_dir))
    return ids


def _candidate_names(row: IndexRow, features_dir: str) -> list[str]:
    linked = _linked_name(row.link, features_dir)
    own = [row.id, _slug(row.id)]
    return [linked, *own] if linked else own


def _expected_name(row: IndexRow, features_dir: str) -> str:
    """Return the name that a row's missing folder should have."""
    linked = _linked_name(row.link, features_dir)
    key = scheme_and_number(row.id)
    has_scheme = key is not None and key[0] != ""
    # A link to a page that several features share does not name any of them.
    if linked and (not has_scheme or scheme_and_number(linked) == key):
        return linked
    return row.id if re.fullmatch(r"\w[\w.-]*", row.id) else _slug(row.id)


def _linked_name(link: str | None, features_dir: str) -> str | None:
    """Return the entry of the features folder that a link points into."""
    if not link or ":" in link:
        return None
    path = posixpath.normpath(link.partition("#")[0].replace("\\", "/"))
    for prefix in (f"/{features_dir.strip('/')}/", f"{features_dir.strip('/')}/"):
        path = path.removeprefix(prefix)
    name = path.partition("/")[0].removesuffix(".md")
    return name if name and not name.startswith((".", "_")) else None


def _slug(title: str) -> str:
    return "-".join(re.findall(r"\w+", title.lower()))


def _twins(named: list[tuple[str, IndexRow]]) -> dict[int, IndexRow]:
    """Map the line of each duplicate row to another row with the same id, folder or branch."""
    groups: defaultdict[tuple[str, str], list[IndexRow]] = defaultdict(list)
    for feature_id, row in named:
        groups["id", row.id.casefold()].append(row)
        groups["branch", branch_name(feature_id).casefold()].append(row)
    twins = {}
    for first, *others in groups.values():
        if others:
            twins[first.line] = others[0]
        for row in others:
            twins[row.line] = first
    return twins


def _resolve(feature_id: str, row: IndexRow, spec: str, names: Names) -> tuple[tuple[str, ...], str | None]:
    """Return the features that this one needs, and a problem if a dependency names none or several."""
    wanted = dict.fromkeys(row.depends_on, f"line {row.line} of the index")
    for name in read_requirements(spec):
        if (names.exactly(name) or names.has_scheme_of(name)) and names.matching(name) != [feature_id]:
            wanted.setdefault(name, "Requires in its spec.md")
    requires, problems = [], []
    for name, place in wanted.items():
        match names.matching(name) or names.exactly(_slug(name)):
            case [only]:
                requires.append(only)
            case []:
                problems.append(
                    f"{feature_id} depends on {name}, which is not in the index. Add it, or correct {place}."
                )
            case several:
                problems.append(
                    f"{feature_id} depends on {name}, which could mean {_listed(several)}. Give the full id in {place}."
                )
    return tuple(dict.fromkeys(requires)), next(iter(problems), None)


def _unread(feature: Feature, spec: str, names: Names, features: Mapping[str, Feature]) -> tuple[str, ...]:
    """Return the features that a spec lists among its dependencies, where nothing says which of the two waits."""
    unread = []
    for entry in dependency_entries(spec).unlabelled.values():
        for name in ID.findall(entry):
            for other in (features[match] for match in names.matching(name)):
                is_settled = other.id in (feature.id, *feature.requires) or feature.id in other.requires
                if not is_settled and other.row.status != "complete":
                    unread.append(other.id)
    return tuple(dict.fromkeys(unread))


def _own_problems(feature: Feature, twin: IndexRow | None, features_dir: str) -> Iterator[str]:
    row, folder = feature.row, posixpath.join(features_dir, feature.id)
    if twin:
        first, second = sorted((row.line, twin.line))
        yield (
            f"{feature.id} is a duplicate: lines {first} and {second} of the index have the same id or folder."
            " Remove one row, or give it an id and a folder of its own."
        )
    if row.status is None:
        yield (
            f'{feature.id} has the unknown status "{row.status_text}" on line {row.line} of the index.'
            " Use Pending, In Progress, In Review, Complete or Blocked, or map it with `statuses` in ralph.yaml."
        )
    if not feature.has_folder:
        yield f"{feature.id} has no folder. Commit {folder}/spec.md, or link its row to the folder that it has."
    if _NOT_IN_A_BRANCH.search(branch_name(feature.id)):
        yield f"{folder} cannot be part of a git branch name. Rename it with only letters, digits and hyphens."


def _report_cycles(features: dict[str, Feature]) -> None:
    """Give a problem to each feature that is in a dependency cycle."""

    def cycles() -> list[list[str]]:
        return find_cycles({feature.id: feature.requires for feature in features.values()})

    # A complete feature waits for nothing, so a cycle through it is no cycle.
    for member in chain.from_iterable(cycles()):
        if features[member].row.status == "complete":
            features[member] = replace(features[member], requires=())
    for cycle in cycles():
        ring = [*cycle, cycle[0]]
        is_ring = all(following in features[member].requires for member, following in pairwise(ring))
        description = _listed(ring, " → ") if is_ring else _listed(cycle)
        for member in cycle:
            problem = (
                f"{member} is in a dependency cycle: {description}."
                " Remove one of these dependencies from the index or from Requires in spec.md."
            )
            features[member] = replace(features[member], problem=features[member].problem or problem)


def _listed(names: Sequence[str], separator: str = ", ") -> str:
    return some(names, _MOST_NAMED, separator)


class DependencyEntries(Struct):
    """What a spec says about dependencies, by line number."""

    required: dict[int, str] = {}  # under a heading or a label such as "Requires"
    unlabelled: dict[int, str] = {}  # under a heading such as "Dependencies", with no label that gives a direction


def dependency_entries(text: str) -> DependencyEntries:
    """Find the lines of a spec that are about dependencies."""
    entries = DependencyEntries()
    if not _MIGHT_REQUIRE.search(text):
        return entries
    previous, direction, label_indent = None, None, None
    for line in markdown.parse(text).prose:
        by_heading = _direction_of(line.headings)
        if previous is None or line.headings != previous.headings:
            direction, label_indent = by_heading, None
        previous = line
        marker = _BULLET.match(line.text)
        indent = marker.end() if marker else 0
        if label_indent is not None and indent <= label_indent:  # a label covers only what is nested under it
            direction, label_indent = by_heading, None
        if not (direction or _MIGHT_REQUIRE.search(line.text)):
            continue
        entry = plain(without_struck(line.text[indent:]))
        label, _, rest = entry.partition(":")
        label = fold(label.partition("(")[0])
        if _REQUIRES.fullmatch(label) or _OPPOSITE.fullmatch(label):  # `**Requires:** FEAT-001`, or above a list
            direction = "requires" if _REQUIRES.fullmatch(label) else "opposite"
            label_indent = indent
            entry = rest.strip()
        if direction == "requires" and not says_nothing(entry):
            entries.required[line.line] = entry
        elif direction == "unknown" and not says_nothing(entry):
            entries.unlabelled[line.line] = entry
    return entries


def _direction_of(headings: tuple[markdown.Heading, ...]) -> Literal["requires", "opposite", "unknown"] | None:
    """Say which way the nearest heading about dependencies points. None if there is no such heading."""
    for heading in reversed(headings):
        if _REQUIRES.match(heading.words) or _REQUIRES.match(heading.name):
            return "requires"
        if _OPPOSITE.match(heading.words) or _OPPOSITE.match(heading.name):
            return "opposite"
    sections = tuple(heading for heading in headings if heading.level > 1)  # a title may well have the word
    return "unknown" if markdown.is_under(sections, _DEPENDENCIES) else None
