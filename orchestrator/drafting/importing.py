"""Decides which of another tool's entries become features, and keeps the dependencies between them."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path

from feature_loop.backlog import markdown
from feature_loop.backlog.drafts import Draft, slot_of
from feature_loop.backlog.features import dependency_entries, read_requirements
from feature_loop.backlog.graph import depth_first_order, find_cycles
from feature_loop.backlog.ids import Names
from feature_loop.backlog.index import is_priority
from feature_loop.backlog.inline import split_lines
from feature_loop.errors import UsageError
from feature_loop.project.project import Project
from feature_loop.text import one_line, some
from orchestrator.drafting.adding import read_backlog
from orchestrator.drafting.formats import DONE, Entry, read_entries
from orchestrator.drafting.sources import read_specs

_NOTE = "<!-- ralph: taken from {} -->"
_KNOWN = "in the backlog already"
_WORD = re.compile(r"\]\([^()]*\)|~~.*?~~|(?P<name>\w[\w-]*(?:\.\d+)*)")  # not in a link's target, nor struck out
_SPEC_NUMBER = re.compile(r"0\d\d(?:-[^\W\d].*)?")
_SENTENCE = re.compile(r"(?i)\W*depends on `")  # as OpenSpec's proposals put it
_QUOTED_LABEL = re.compile(r"(?i)>\W*(?:depends on|requires)[*_ ]*:")
_SAME_TEXT = 0.6  # the share of an entry's own text by which it is known under another name


def import_folder(project: Project, path: Path, say: Callable[[str], None]) -> list[Draft]:
    """Draft a feature of each entry that is open and not yet in the backlog. Say what is left out, and why."""
    path = path.resolve()
    if path.is_relative_to(project.root / project.config.features_dir):
        say(f"Left out {one_line(path.name)}: {_KNOWN}.")
        return []
    entries = read_entries(path, project.root, project.config.statuses)
    if not entries:
        raise UsageError(
            f"{path} holds no folder with a spec.md (spec-kit), a requirements.md (Kiro) or a proposal.md (OpenSpec),"
            " and no Markdown file with a `status` in its front matter (Backlog.md)."
        )
    taken = _Import(project, entries)
    drafts = taken.drafts()
    for line in taken.report():
        say(one_line(line, 10_000))
    return drafts


class _Import:
    """One import. An entry goes by a key of its own here, since names may repeat."""

    def __init__(self, project: Project, entries: list[Entry]) -> None:
        self.entries = {str(position): entry for position, entry in enumerate(entries)}
        self.names = Names((name, key) for key, entry in self.entries.items() for name in entry.names)
        self.backlog = read_backlog(project)
        self.features = self._recognise(read_specs(project), project.config.features_dir)
        self.notices: list[tuple[str, str]] = []
        self.needs: dict[str, list[str]] = {key: [] for key in self.entries}
        for key, entry in self.entries.items():
            if key in self.features and entry.left_out != DONE:
                entry.left_out = _KNOWN
            elif not entry.asked and not entry.left_out:
                entry.left_out = "not in the backlog yet"
        unfinished = [key for key, entry in self.entries.items() if entry.left_out in ("", _KNOWN)]
        for key in self._open():
            self._find_needs(key)
        self._link_subtasks(unfinished)
        self._leave_out_the_stuck()

    def drafts(self) -> list[Draft]:
        """Draft the entries that remain, in their own order."""
        positions = {key: position for position, key in enumerate(self._open())}
        ids = self.features | {key: slot_of(position) for key, position in positions.items()}
        drafts = []
        for key in positions:
            entry = self.entries[key]
            spec = f"{self._renamed(key, ids).rstrip()}\n\n"
            for parent in self._find(entry.parent):
                place = ids.get(parent, self.entries[parent].names[0])
                spec += f"This is one part of {place}: {self.entries[parent].title}\n\n"
            files = entry.files | {"spec.md": f"{spec}{_NOTE.format(entry.origin)}\n"}
            needs = [positions[other] for other in self.needs[key] if other in positions]
            parents = [self.features[other] for other in self.needs[key] if other not in positions]
            priority = entry.priority if is_priority(entry.priority) else ""
            drafts.append(Draft(entry.title, files, needs, parents, priority))
        return drafts

    def report(self) -> list[str]:
        """Say what was left out, a line for each reason, and what to know about the rest."""
        groups: defaultdict[str, list[str]] = defaultdict(list)
        notes = [f"{self.entries[key].names[0]} {notice}" for key, notice in self.notices if key in self._open()]
        for key, entry in self.entries.items():
            name, feature = entry.names[0], self.backlog.get(self.features.get(key, ""))
            if entry.left_out == DONE and feature and feature.row.status != "complete":
                notes.append(f"{name} is {DONE}, but {feature.id} is not. Mark its row complete, or it will be built.")
            if entry.left_out and entry.asked:
                groups[entry.left_out].append(f"{name} ({feature.id})" if feature else name)
            elif not entry.left_out and entry.begun:
                notes.append(f"{name} is in progress. If someone is building it, mark its row Blocked.")
            if not entry.left_out and entry.priority and not is_priority(entry.priority):
                notes.append(f'{name} has the unknown priority "{entry.priority}", so its row has none.')
        lines = [f"Left out {some(names, 20)}: {reason}." for reason, names in groups.items()]
        return [*lines, *(f"Note: {note}" for note in notes)]

    def _open(self) -> list[str]:
        return [key for key, entry in self.entries.items() if not entry.left_out]

    def _recognise(self, specs: dict[str, str], features_dir: str) -> dict[str, str]:
        """Find the entries' features: by the origin in a spec; or else by the text; or, with no origin, the title."""
        origins = {origin: name for name, spec in specs.items() for origin in re.findall(_NOTE.format("(.*)"), spec)}
        homes = {str(Path(features_dir, name)): name for name in specs}  # the backlog may be kept in specs/ itself
        known = origins | homes
        features = {key: known[entry.origin] for key, entry in self.entries.items() if entry.origin in known}
        orphans = {name: _prose(specs[name]) for name in origins.values() if name not in features.values()}
        titles = {feature.title: name for name, feature in self.backlog.items() if name not in origins.values()}
        prose = {key: _prose(self.entries[key].files.get("spec.md", "")) for key in self.entries if orphans}
        uses = Counter(line for lines in prose.values() for line in lines)
        for key, entry in self.entries.items():
            if key in features:
                continue
            own = {line for line in prose.get(key, ()) if uses[line] == 1}  # the rest comes from a template
            enough = _SAME_TEXT * sum(map(len, own))
            alike = (name for name, lines in orphans.items() if sum(map(len, own & lines)) > enough)
            if name := next(alike, None) or titles.pop(entry.title, None):
                features[key] = name
        return features

    def _find(self, name: str) -> list[str]:
        """Return the entries that a name may mean. One that is current hides those that were put away."""
        keys = self.names.matching(name)
        current = [key for key in keys if self.entries[key].asked]
        return current or sorted(keys, key=lambda key: self.entries[key].left_out == DONE)[-1:]

    def _is_name(self, word: str, key: str) -> bool:
        """Whether a word, in a line about dependencies, is meant as the name of another entry."""
        is_known = not word.isdecimal() and self.names.exactly(word)
        is_numbered = _SPEC_NUMBER.fullmatch(word) and self.names.has_scheme_of(word)
        return bool(is_known or is_numbered) and self._find(word) != [key]

    def _find_needs(self, key: str) -> None:
        entry = self.entries[key]
        spec = entry.files["spec.md"]
        words = [word for line in _required(spec).values() for word in _WORD.findall(line)]
        for name in dict.fromkeys([*entry.needs, *(word for word in words if self._is_name(word, key))]):
            match self._find(name):
                case [other]:
                    self.needs[key].append(other)
                case []:
                    entry.left_out = f"waiting for {name}, which is not there. Correct that, and import again"
                case _:
                    entry.left_out = f"waiting for {name}, which is the name of several. Correct that, and import again"
        sentences = [line for line in _required(spec).values() if _SENTENCE.match(line)]
        for name in [*read_requirements(spec), *re.findall("`([^`]+)`", " ".join(sentences))]:
            if "-" in name and not self._find(name) and not any(other.startswith(name) for other in self.backlog):
                self.notices.append((key, f"requires {name}, which is not there. Its row does not wait for it."))

    def _link_subtasks(self, unfinished: list[str]) -> None:
        """Have a task wait for its subtasks, and them for what it needs, unless they are to follow it."""
        families: defaultdict[str, list[str]] = defaultdict(list)
        for key in unfinished:
            for parent in self._find(self.entries[key].parent):
                families[parent].append(key)
        for parent, children in families.items():
            if not any(parent in self.needs[child] for child in children):
                for child in children:
                    self.needs[child] += [other for other in self.needs[parent] if other not in children]
                self.needs[parent] += children

    def _leave_out_the_stuck(self) -> None:
        """Drop the dependencies that are met, and leave out each entry that could never start."""
        for key, needs in self.needs.items():
            unmet = [other for other in needs if self.entries[other].left_out != DONE]
            self.needs[key] = [] if self.entries[key].left_out else list(dict.fromkeys(unmet))
        for cycle in find_cycles(self.needs):
            for key in cycle:
                names = ", ".join(self.entries[member].names[0] for member in cycle)
                self.entries[key].left_out = f"in a dependency cycle ({names}). Correct that, and import again"
                self.needs[key] = []
        for key in depth_first_order(self.needs):
            for other in self.needs[key]:
                if (needed := self.entries[other]).left_out and other not in self.features:
                    why = "left out" if needed.asked else needed.left_out
                    self.entries[key].left_out = f"waiting for {needed.names[0]}, which is {why}"

    def _renamed(self, key: str, ids: dict[str, str]) -> str:
        """Put features' ids into a spec's lines about dependencies, where an old number could mean another feature."""

        def rename(word: re.Match[str]) -> str:
            found = self._find(word["name"]) if word["name"] and self._is_name(word["name"], key) else []
            if len(found) != 1:
                return word[0]
            return f"~~{word[0]}~~ (done)" if self.entries[found[0]].left_out == DONE else ids.get(found[0], word[0])

        spec = self.entries[key].files["spec.md"]
        lines = split_lines(spec)
        for number in {*_required(spec), *dependency_entries(spec).unlabelled}:
            lines[number - 1] = _WORD.sub(rename, lines[number - 1])
        return "".join(lines)


def _required(spec: str) -> dict[int, str]:
    """Return what a spec says that it requires, by line number."""
    document = markdown.parse(spec)
    required = dependency_entries(spec).required
    required |= {line.line: line.text for line in document.prose if _SENTENCE.match(line.text)}
    first_section = next((heading.line for heading in document.headings if heading.level > 1), len(document.lines) + 1)
    for number, line in enumerate(document.lines[: first_section - 1], 1):
        is_wrapped = required.get(number - 1, "").rstrip().endswith(",")
        if is_wrapped or _QUOTED_LABEL.match(line):
            required[number] = line
    return required


def _prose(spec: str) -> set[str]:
    return {line.text.strip() for line in markdown.parse(spec).prose}
