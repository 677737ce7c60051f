"""Reads what a file says its own statuses mean."""

import re
from collections.abc import Iterator

from msgspec import Struct

from feature_loop.backlog.inline import fold, plain
from feature_loop.backlog.markdown import Document, Heading, Table, is_caption, is_under, name_in
from feature_loop.backlog.vocabulary import STATUS_COLUMN, Progress, Vocabulary, emoji_in, known_word, split_note

LEGEND = re.compile(
    r"(?:(?:status|task|progress|symbol) ?)?(?:legende?|legenda|leyenda|key|symbols|легенда|图例|凡例|범례)"
    r"(?: (?:de|des|of) \w+)?|statuses|status (?:values|definitions|meanings)"
)
_SYMBOL_COLUMN = "symbole?|simbolo|emoji|icono?|mark|marker"
_MEANING_COLUMN = "meaning|significado|bedeutung|signification"
_ANOTHER_SUBJECT = re.compile(r"priori|risk|effort|complex|severity|size")
_DEFINES = re.compile(r"[:=]|\s[-\u2013\u2014]\s")


class LegendEntry(Struct, frozen=True):
    """One status that a legend defines."""

    emoji: str  # may be empty
    word: str  # as written; may be empty
    progress: Progress | None


def read_legend(document: Document) -> list[LegendEntry]:
    """Return the statuses that a document defines, in tables, lists or running text."""
    entries = [_entry(parts) for parts in (*_table_entries(document), *_text_entries(document))]
    # A legend with no word that ralph knows is in another language, and is no sign that the emoji differ.
    return entries if any(entry.progress for entry in entries) else []


def vocabulary_of(legend: list[LegendEntry]) -> Vocabulary:
    """Return the default vocabulary, overridden by a legend's words and emoji."""
    meanings: dict[str, Progress | None] = {}
    for entry in legend:
        for key in filter(None, (entry.emoji, fold(entry.word))):
            meanings[key] = meanings.get(key) or entry.progress
    return Vocabulary(meanings)


def _entry(parts: list[str]) -> LegendEntry:
    """Read an entry from its parts, such as ["🔴", "Not started - nobody has it"] or ["Parked", "Blocked"]."""
    emoji = next(iter(emoji_in(parts[0])), "")
    worded = [part for part in parts if fold(split_note(part)[0])]
    phrases = [split_note(part)[0] for part in worded]
    word = phrases[0].strip(f"{emoji}\ufe0f =-\u2013\u2014") if phrases else ""
    if redefined := _redefinition(fold(word), worded[1:]):
        return LegendEntry(emoji, word, redefined)
    # The first phrase that is understood decides, so "In review: done, awaiting approval" is not complete.
    meanings = (known_word(fold(phrase)) for phrase in phrases)
    if progress := next(filter(None, meanings), None):
        return LegendEntry(emoji, word, progress)
    # "🟢 Merged to main" has no exact meaning, but it agrees with the default.
    default = Vocabulary().read(f"{emoji} {word}")
    agrees = any(known_word(part) == default for part in fold(word).split())
    return LegendEntry(emoji, word, default if agrees else None)


def _redefinition(word: str, definitions: list[str]) -> Progress | None:
    """Return the new meaning that a legend gives to a known word, as in "Implemented: awaiting review".

    A status's own name, such as "In progress", always keeps its meaning.
    """
    usual = known_word(word)
    if usual is None or word == usual.replace("_", " "):
        return None
    clauses = [fold(clause) for definition in definitions for clause in re.split("[,;]", definition)]
    for clause in reversed(clauses):  # "done, awaiting review" ends on where it stands
        if clause == "waiting":  # legends say this of any status
            continue
        meaning = known_word(clause)
        if meaning == "complete":  # "Ready: done" means it, and "Testing: implemented" does not
            return meaning if usual == "pending" and len(clauses) == 1 else None
        if meaning and meaning != "skipped":
            return meaning
    return None


def _table_entries(document: Document) -> Iterator[list[str]]:
    for table in filter(_is_legend, document.tables):
        for row in table.rows:
            cells = [plain(cell) for cell in row.cells if not cell.startswith("`- [")]
            if cells:
                yield sorted(cells, key=lambda cell: not emoji_in(cell[:1]))  # the emoji's cell first


def _is_legend(table: Table) -> bool:
    if _is_about_something_else(table.headings, " ".join(table.header)) or table.column("id|feature|task") is not None:
        return False
    named = table.column(f"{_SYMBOL_COLUMN}|{_MEANING_COLUMN}") is not None
    return named or is_under(table.headings, LEGEND) or table.column(STATUS_COLUMN) == 0


def _text_entries(document: Document) -> Iterator[list[str]]:
    blocks = [(item.text, item.headings, item.caption) for item in document.items]
    blocks += [(block.text, block.headings, "") for block in (*document.paragraphs, *document.quotes)]
    for source, headings, caption in blocks:
        labelled = is_under(headings, LEGEND) or is_caption(caption, LEGEND)
        if not labelled and not emoji_in(source):
            continue
        text = plain(source)
        label, *pieces = _split_before_emoji(text)
        if _is_about_something_else(headings, fold(label)):
            continue
        entries = [[piece[0], *_DEFINES.split(piece[1:])] for piece in pieces]
        if labelled or LEGEND.fullmatch(name_in(label)):
            yield from entries or [_DEFINES.split(text)]
        elif len(entries) > 1 and all(_entry(parts).progress for parts in entries):
            yield from entries


def _split_before_emoji(text: str) -> list[str]:
    emoji = "".join(set(emoji_in(text)))
    return re.split(f"(?=[{emoji}])", text) if emoji else [text]


def _is_about_something_else(headings: tuple[Heading, ...], label: str) -> bool:
    return bool(_ANOTHER_SUBJECT.search(label) or (headings and _ANOTHER_SUBJECT.match(headings[-1].name)))
