"""Reads the folders of spec-kit, Kiro, OpenSpec and Backlog.md."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from feature_loop.backlog import markdown, tasks
from feature_loop.backlog.drafts import ID_SLOT
from feature_loop.backlog.index import Statuses
from feature_loop.backlog.inline import fold
from feature_loop.backlog.vocabulary import Progress, Vocabulary, known_word
from feature_loop.bounded_yaml import BadYaml, load_yaml
from feature_loop.errors import UsageError
from feature_loop.git.repo import LARGEST_DOCUMENT
from feature_loop.text import one_line, read_text
from orchestrator.drafting.own_words import quoted

DONE = "marked done"
_RENAMED = {"proposal.md": "spec.md", "requirements.md": "spec.md", "plan.md": "design.md"}
_GENERIC_TITLE = re.compile(
    r"(?i)^(?:(?:feature )?spec(?:ification)?|requirements(?: document)?|(?:change )?proposal|change|why)(?:$|: *| - )"
)
_OLD_NUMBER = re.compile(r"(?i)^(?:spec )?0\d\d[a-z]?[ :\u2013\u2014-]+")
_STATUS = re.compile(r"(?im)^[>*_ -]*status[*_ ]*:[*_ ]*(.+)")
_BARE_HANDLE = re.compile(r"(?m)^(?:assignee|reporter):.*@.*\n")  # Backlog.md allows `@name`, which YAML does not


@dataclass
class Entry:
    """A spec, a change or a task, as its own tool keeps it."""

    origin: str  # what its feature records, to know it again
    names: tuple[str, ...]  # by which other entries refer to it; people are shown the first
    title: str = ""
    files: dict[str, str] = field(default_factory=dict)  # for its feature's folder
    left_out: str = ""  # why it is not to be built
    needs: list[str] = field(default_factory=list)  # besides those in its spec's text
    priority: str = ""
    parent: str = ""  # of a subtask
    begun: bool = False
    asked: bool = True  # False: it is read only because others may depend on it


def read_entries(path: Path, root: Path, statuses: Statuses) -> list[Entry]:
    """Read what is in a project, in one tool's folder, or in the folder of one spec or change."""
    if (path / "proposal.md").is_file() and not _has_spec(path):
        return _read_each(lambda folder: _change(folder, root), [path], _changes(path.parent))
    if _has_spec(path):
        return _read_each(lambda folder: _spec(folder, root), [path], filter(_has_spec, _folders(path.parent)))
    specs = filter(_has_spec, _folders(path, path / "specs", path / ".specify/specs", path / ".kiro/specs"))
    entries = _read_each(lambda folder: _spec(folder, root), specs, [])
    for folder in (path, path / "changes", path / "openspec/changes"):
        changes = _changes(folder)
        if any((change / "proposal.md").is_file() for change in changes):
            entries += _read_each(lambda change: _change(change, root), _folders(folder), changes)
    for folder in (path / "backlog/tasks", path / ".backlog/tasks", path / "tasks", path):
        if found := _tasks(folder, root, statuses):
            return entries + found
    return entries


def _read_each(read: Callable[[Path], Entry | None], asked: Iterable[Path], others: Iterable[Path]) -> list[Entry]:
    """Read the paths that were asked for, and those of the others that can be read."""
    entries = {path: read(path) for path in asked}
    for path in others:
        with suppress(UsageError):
            if path not in entries and (entry := read(path)):
                entry.asked = False
                entries[path] = entry
    return [entry for entry in entries.values() if entry]


def _folders(*parents: Path) -> list[Path]:
    children = (child for parent in parents for child in sorted(parent.glob("[!.]*")))
    return list(dict.fromkeys(child.resolve() for child in children if child.is_dir()))


def _origin(path: Path, root: Path) -> str:
    return one_line(str(path.relative_to(root)) if path.is_relative_to(root) else path.name)


def _has_spec(folder: Path) -> bool:
    return (folder / "spec.md").is_file() or (folder / "requirements.md").is_file()


def _spec(folder: Path, root: Path) -> Entry:
    """Read a folder of spec-kit or Kiro, or one that is like them."""
    entry = Entry(_origin(folder, root), (folder.name,))
    if folder.parts[-3:-1] == ("openspec", "specs"):
        entry.names, entry.left_out = (entry.origin,), "OpenSpec's specs describe what is built already"
        return entry
    entry.files = _documents(folder)
    spec = entry.files["spec.md"]
    heading = _GENERIC_TITLE.sub("", _OLD_NUMBER.sub("", _heading(spec)))
    heading = _OLD_NUMBER.sub("", heading)
    entry.title = heading or re.sub(r"^(?:\d+-)+", "", folder.name).replace("-", " ").capitalize()
    listed = tasks.parse_tasks(entry.files.get("tasks.md", ""))
    status = _STATUS.search(spec.partition("\n## ")[0])
    progress = Vocabulary().read(status[1]) if status else None
    # Above tasks of which none is ticked, "Complete" speaks of the document, and not of the feature.
    is_untouched = listed and all(task.state == "open" for task in listed)
    entry.begun = bool(listed) and not is_untouched
    if (listed and not tasks.remaining(listed)) or (progress == "complete" and not is_untouched):
        entry.left_out = DONE
    elif status and progress == "skipped":
        entry.left_out = f'the status is "{status[1]}"'
    return entry


def _documents(folder: Path) -> dict[str, str]:
    """Read a folder's files. Those that ralph reads must be text; the rest, such as pictures, go along as they are."""
    files = {}
    for file in sorted(folder.rglob("*"), reverse=True):  # so that requirements.md comes before proposal.md
        if file.is_file() and not file.is_symlink() and file.stat().st_size:
            name = str(file.relative_to(folder))
            if name in _RENAMED and _RENAMED[name] not in files and not (folder / _RENAMED[name]).exists():
                name = _RENAMED[name]
            if name in ("spec.md", "design.md", "tasks.md"):
                files[name] = read_text(file, LARGEST_DOCUMENT)
            else:
                files[name] = file.read_bytes().decode(errors="surrogateescape")
    if "spec.md" not in files:
        raise UsageError(f"The spec in {folder} is empty, or is a link. Write it, or move the folder away.")
    return files


def _heading(text: str) -> str:
    return next((heading.title for heading in markdown.parse(text).headings if heading.level == 1), "")


def _titled(text: str, title: str) -> str:
    """Give a document a title, below its front matter, unless it has one."""
    if _heading(text):
        return text
    top = markdown.front_matter_source(text)
    body = "\n".join(markdown.parse(text).lines).strip("\n")
    return (f"{top}---\n" if top else "") + f"# {ID_SLOT}: {title}\n\n{body}\n"


def _changes(folder: Path) -> list[Path]:
    return _folders(folder, folder / "archive")


def _change(folder: Path, root: Path) -> Entry | None:
    """Read a change of OpenSpec. Its deltas go into the spec, which is what the builder and the reviewer are shown."""
    if folder.name == "archive":
        return None
    if folder.parent.name == "archive":
        name = re.sub(r"^\d{4}-\d\d-\d\d-", "", folder.name)
        return Entry(_origin(folder.parent.parent / name, root), (name,), left_out=DONE)
    if not (folder / "proposal.md").is_file():
        return Entry(_origin(folder, root), (folder.name,), left_out="no proposal.md")
    entry = _spec(folder, root)
    criteria: list[str] = []
    deltas = []
    for name in sorted(entry.files):
        if found := re.fullmatch(r"specs/(.+)/spec\.md", name):
            del entry.files[name]
            capability, delta = one_line(found[1]), read_text(folder / name, LARGEST_DOCUMENT)
            deltas.append(f"## Changes to the specification of `{capability}`\n\n{quoted(delta.strip())}")
            criteria += _criteria(capability, delta)
    sections = [_titled(entry.files["spec.md"], entry.title).rstrip()]
    if criteria:
        sections += ["## Acceptance Criteria", "\n".join(criteria)]
    entry.files["spec.md"] = "\n\n".join([*sections, *deltas])
    return entry


def _criteria(capability: str, delta: str) -> Iterator[str]:
    """Make an acceptance criterion of each requirement in a delta."""
    outcome = ""
    for heading in markdown.parse(delta).headings:
        if heading.level == 2:
            outcome = "is removed" if heading.words.startswith("removed") else "holds in each of its scenarios below"
        elif heading.name == "requirement":
            yield f'- {capability}: "{heading.title.partition(":")[2].strip()}" {outcome}'.rstrip()


def _tasks(folder: Path, root: Path, statuses: Statuses) -> list[Entry]:
    """Read a folder with a file for each task. There are none unless some file has a status in its front matter."""
    files = [file for file in sorted(folder.glob("*.md"), key=_by_number) if file.name.lower() != "readme.md"]
    texts = (file.read_text(encoding="utf-8", errors="replace") for file in files)
    if not any(re.search(r"(?im)^status *:", markdown.front_matter_source(text)) for text in texts):
        return []
    own_words = {fold(word) or word: status for word, status in statuses.items()}
    vocabulary = Vocabulary({**_board_statuses(folder.parent), **own_words})
    shelves = [folder.parent / name for name in ("completed", "archive/tasks", "drafts")]
    shelved = [file for shelf in shelves for file in sorted(shelf.glob("*.md"))]
    return _read_each(lambda file: _task(file, folder, root, vocabulary), files, shelved)


def _by_number(file: Path) -> tuple[list[int], str]:
    return [int(number) for number in re.findall(r"\d{1,9}", file.stem.partition(" ")[0])], file.name


def _board_statuses(board: Path) -> dict[str, Progress]:
    """Read a team's own statuses from Backlog.md's settings, where the first is for new tasks and the last is done."""
    file = board / "config.yml"
    try:
        settings = load_yaml(file.read_bytes(), only_strings=True) if file.is_file() else None
    except BadYaml as error:
        raise UsageError(f"{file} is not valid YAML ({error}). Correct it. Nothing was added.") from error
    words = [fold(word) for word in _listed(settings.get("statuses"))] if isinstance(settings, dict) else []
    if not words:
        return {}
    return {words[0]: known_word(words[0]) or "pending", words[-1]: known_word(words[-1]) or "complete"}


def _task(file: Path, folder: Path, root: Path, vocabulary: Vocabulary) -> Entry:
    text = read_text(file, LARGEST_DOCUMENT)
    top = markdown.front_matter_source(text)
    text = text.replace(top, _BARE_HANDLE.sub("\n", top), 1)
    try:
        fields = markdown.read_front_matter(text)
    except ValueError as error:
        raise UsageError(f"The front matter of {file} is not valid YAML ({error}). Nothing was added.") from error
    values = {key: one_line(value) for key, value in fields.items() if isinstance(value, str)}
    name = values.get("id") or file.stem.partition(" - ")[0]
    # Backlog.md renames a file with its title, lets the prefix `task` change, and uses an archived task's number again.
    number = re.sub(r"(?i)^(?!draft)[a-z]+-0*(?=\d)", "", name)
    created = f" of {values['created_date']}" if values.get("created_date") else ""
    entry = Entry(f"{_origin(folder, root)}, task {number}{created}", (name, number, f"task-{number}", file.stem))
    entry.title = values.get("title") or _heading(text) or one_line(file.stem)
    entry.files = {"spec.md": _titled(text, entry.title)}
    entry.needs = [name for key in ("dependencies", "depends_on", "blocked_by") for name in _listed(fields.get(key))]
    entry.priority = values.get("priority", "")
    entry.parent = values.get("parent_task_id") or values.get("parent", "")
    status = values.get("status", "")
    progress = vocabulary.read(status)
    entry.begun = progress == "in_progress"
    if progress == "complete" or file.parent.name == "completed":
        entry.left_out = DONE
    elif file.parent != folder:
        entry.left_out = "archived, or a draft"
    elif not status:
        entry.left_out = "no `status` in the front matter"
    elif progress is None:
        entry.left_out = f'the status "{status}" is unknown; `statuses` in ralph.yaml can give it a meaning'
    elif progress not in ("pending", "in_progress"):
        entry.left_out = f'the status is "{status}"'
    return entry


def _listed(value: object) -> list[str]:
    """Read a YAML list, or names with commas between."""
    items = value if isinstance(value, list) else str(value or "").split(",")
    return [name for item in items if fold(name := one_line(str(item))) not in ("", "none", "null")]
