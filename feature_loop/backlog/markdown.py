"""The block structure of a Markdown file, with line numbers, and its YAML front matter.

Code fences and comments are left out.
"""

import re
from collections.abc import Sequence
from functools import lru_cache

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, html_block
from markdown_it.token import Token
from msgspec import Struct

from feature_loop.backlog.ids import ID
from feature_loop.backlog.inline import fold, plain, remembered, split_cells, split_lines
from feature_loop.backlog.vocabulary import STATUS_COLUMN, Vocabulary
from feature_loop.bounded_yaml import load_yaml
from feature_loop.text import without_colours

_BULLET = re.compile(r"\s*(?:[-*+]|\d{1,9}[.)])\s+(\S.*)")
_KEY = re.compile(r"""\s*["']?[\w-]+["']? *:""")
# What may stand before a heading's name: emoji, `:rocket:`, "2.1", "B.", "IV)", "Appendix A:".
_DECORATION = re.compile(
    r"(?::[\w+-]+:|[^\w(\[{]|[\d\u2139]|(?:[A-Za-z]|[IVX]{2,4})[.)]\s"
    r"|(?i:appendix|annex|section|part) (?:[A-Z]|[IVX]{2,4}|\d+)\b)*+"
)
_BRACKETED = re.compile(r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}|\uff08[^\uff08\uff09]*\uff09")
_BEFORE_REMARK = re.compile(r"[:,;|\u2014\u00b7\uff1a]|\s(?:--?|\u2013|/)\s")


class Heading(Struct, frozen=True):
    level: int
    title: str
    words: str  # the title folded, without its numbering
    name: str  # as `name_in` gives it
    line: int


class Passage(Struct, frozen=True):
    """A paragraph or one line of text, and where it is."""

    text: str
    line: int
    headings: tuple[Heading, ...]  # those that it is under, outermost first


class Item(Struct, frozen=True):
    """An item of a list, at any depth."""

    text: str  # its first paragraph
    line: int
    headings: tuple[Heading, ...]
    parent: int | None  # a position in Document.items
    caption: str  # the paragraph just above the outermost list


class TableRow(Struct, frozen=True):
    cells: tuple[str, ...]
    line: int

    def cell(self, column: int | None) -> str:
        """Return a cell's source, or "" if there is no such column."""
        return self.cells[column] if column is not None and column < len(self.cells) else ""


class Table(Struct, frozen=True):
    header: tuple[str, ...]  # folded
    line: int
    headings: tuple[Heading, ...]
    rows: list[TableRow]

    def column(self, names: str) -> int | None:
        """Find a column by its header. `names` are patterns separated by `|`, the preferred one first."""
        for name in names.split("|"):
            for position, title in enumerate(self.header):
                if re.fullmatch(name, title):
                    return position
        return None


class Document(Struct):
    """The blocks of a Markdown file, by kind. Lines are numbered from 1."""

    lines: list[str]  # without their endings; those of the front matter are empty
    headings: list[Heading] = []
    tables: list[Table] = []
    items: list[Item] = []
    paragraphs: list[Passage] = []  # outside lists and quotes
    quotes: list[Passage] = []
    prose: list[Passage] = []  # each line of the paragraphs, items and table rows
    has_code: bool = False

    def end_of(self, heading: Heading) -> int:
        """Return the number of the last line of a heading's section."""
        following = (h.line - 1 for h in self.headings if h.line > heading.line and h.level <= heading.level)
        return next(following, len(self.lines))

    def body_of(self, heading: Heading) -> str:
        """Return the text of a heading's section, subsections included."""
        body = "\n".join(self.lines[heading.line : self.end_of(heading)]).strip()
        return body.removesuffix("\n---").strip()


@lru_cache(maxsize=16)
def parse(text: str) -> Document:
    """Parse a document. The result is cached and shared, so do not change it."""
    lines = [line.rstrip("\r\n") for line in split_lines(without_colours(text.removeprefix("\ufeff")))]
    hidden = _front_matter_length(lines)
    lines[:hidden] = [""] * hidden
    return _Reader(lines).read()


def is_under(headings: tuple[Heading, ...], pattern: re.Pattern[str]) -> bool:
    """True if any of these headings matches the pattern, as written or by its name alone."""
    return any(pattern.fullmatch(heading.words) or pattern.fullmatch(heading.name) for heading in headings)


def is_caption(text: str, pattern: re.Pattern[str]) -> bool:
    """True if the paragraph above a list matches the pattern, as a heading would. Running text does not."""
    is_label = text.endswith((":", "**", "__", ")")) and "\n" not in text
    return bool(pattern.fullmatch(fold(text)) or (is_label and pattern.fullmatch(name_in(text))))


@remembered
def name_in(title: str) -> str:
    """Fold a heading or a caption, without its decoration or remark: "B. 🎯 Goals (v2): draft" gives "goals"."""
    title = _BRACKETED.sub(" ", plain(title))
    decoration = _DECORATION.match(title)
    assert decoration
    return fold(_BEFORE_REMARK.split(title[decoration.end() :], maxsplit=1)[0])


def read_front_matter(text: str) -> dict[str, object]:
    """Parse the front matter, with keys in lower case and every scalar a string, or raise ValueError."""
    fields = load_yaml(front_matter_source(text), only_strings=True) or {}
    if not isinstance(fields, dict):
        raise ValueError("it is not a list of `key: value` lines")
    return {key.lower().replace("-", "_"): value for key, value in fields.items()}


def front_matter_source(text: str) -> str:
    """Return the front matter as written, up to its closing fence, with plain line endings."""
    lines = split_lines(text.removeprefix("\ufeff"))
    return "".join(line.rstrip("\r\n") + "\n" for line in lines[: max(_front_matter_length(lines) - 1, 0)])


def _front_matter_length(lines: Sequence[str]) -> int:
    """Count the front matter's lines, fences included. A document that merely opens with a rule has none."""
    filled = ((number, line.rstrip()) for number, line in enumerate(lines, 1) if line.strip())
    if next(filled, (0, ""))[1] != "---":
        return 0
    has_key = False
    for number, line in filled:
        if line in ("---", "..."):
            return number if has_key else 0
        has_key = has_key or bool(_KEY.match(line))
        if not has_key and not line.startswith("#"):
            break
    return 0


def _comment_block(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Parse a comment as an HTML block.

    Other HTML stays text: as a block, <details> would swallow the list or table below it.
    """
    is_comment = state.src.startswith("<!--", state.bMarks[start] + state.tShift[start])
    return is_comment and html_block(state, start, end, silent)


# People indent lists and tables freely, so indentation never means code here.
_BLOCKS = MarkdownIt("commonmark", {"maxNesting": 100}).enable("table").disable(["code", "reference", "inline"])
_BLOCKS.block.ruler.at("html_block", _comment_block, {"alt": ["paragraph", "reference", "blockquote"]})


class _Reader:
    """Builds a Document from markdown-it's tokens, forgiving the slips that people make in lists and tables."""

    def __init__(self, lines: list[str]) -> None:
        self.document = Document(lines)
        self.headings: tuple[Heading, ...] = ()
        self.open_items: list[int] = []
        self.caption = ""

    def read(self) -> Document:
        # Editors and web pages leave no-break spaces where Markdown wants plain ones.
        tokens = _BLOCKS.parse("\n".join(self.document.lines).replace("\xa0", " "))
        quote_depth = 0
        for position, token in enumerate(tokens):
            if token.type.startswith("blockquote"):
                quote_depth += token.nesting
            elif quote_depth:
                if token.type == "inline" and token.map:
                    self.document.quotes.append(Passage(token.content, token.map[0] + 1, self.headings))
            elif token.type == "list_item_close":
                self.open_items.pop()
            elif token.map:
                self._block(token, tokens[position + 1 : position + 3], *token.map)
        return self.document

    def _block(self, token: Token, following: list[Token], start: int, end: int) -> None:
        match token.type:
            # Markdown makes a heading of a stray row above `---`, and a header of one above a row of dashes.
            case "heading_open" if self._below_table(start):
                self._rows(start, end - 1)
            case "table_open" if self._below_table(start) and self._is_data(start):
                self._rows(start, end)
            case "heading_open":
                self._heading(int(token.tag[1]), plain(following[0].content), start + 1)
            case "list_item_open":
                self._item(following[1].content if following[0].type == "paragraph_open" else "", start + 1)
            case "paragraph_open":
                self._paragraph(following[0].content, start, end)
            case "table_open":
                cells = split_cells(self.document.lines[start])
                header = tuple("#" if cell == "#" else fold(plain(cell)) for cell in cells)
                self.document.tables.append(Table(header, start + 1, self.headings, []))
                self._rows(start + 2, end)
            case "fence":
                self.document.has_code = True
            case "hr":
                self.caption = ""

    def _heading(self, level: int, title: str, line: int) -> None:
        words = fold(title).lstrip("0123456789 ")
        # The document's own title, such as "Legend: tasks", names the feature and no section.
        is_title = level == 1 and not self.document.headings
        heading = Heading(level, title, words, words if is_title else name_in(title), line)
        self.headings = (*(outer for outer in self.headings if outer.level < level), heading)
        self.document.headings.append(heading)
        self.caption = ""

    def _item(self, text: str, line: int) -> None:
        parent = self.open_items[-1] if self.open_items else None
        self.open_items.append(len(self.document.items))
        self.document.items.append(Item(text, line, self.headings, parent, self.caption))

    def _paragraph(self, text: str, start: int, end: int) -> None:
        if self._below_table(start):
            self._rows(start, end)
            return
        self._prose(start, end)
        if not self.open_items:
            self.document.paragraphs.append(Passage(text, start + 1, self.headings))
            self.caption = text
        # Markdown takes a bullet that is indented too far for more of the paragraph. Its author means an item.
        for position in range(start + 1, end):
            if bullet := _BULLET.match(self.document.lines[position]):
                self._item(bullet[1], position + 1)
                self.open_items.pop()

    def _below_table(self, start: int) -> bool:
        """True if the line is a row that its author meant for the table above.

        For Markdown, a blank line or a comment ends a table.
        """
        tables, line = self.document.tables, self.document.lines[start]
        return bool(tables) and tables[-1].headings == self.headings and line.lstrip().startswith("|")

    def _is_data(self, start: int) -> bool:
        """True if the row is no header: it opens with an id, or has its one status in the table's status column."""
        cells, vocabulary = split_cells(self.document.lines[start]), Vocabulary()
        first = plain(cells[0]) if cells else ""
        if ID.match(first) or first.isdecimal():
            return True
        statuses = [column for column, cell in enumerate(cells) if vocabulary.read(cell)]
        return statuses == [self.document.tables[-1].column(STATUS_COLUMN)]

    def _rows(self, start: int, end: int) -> None:
        lines = self.document.lines
        self.document.tables[-1].rows.extend(TableRow(split_cells(lines[i]), i + 1) for i in range(start, end))
        self._prose(start, end)
        self.caption = ""

    def _prose(self, start: int, end: int) -> None:
        self.document.prose.extend(Passage(self.document.lines[i], i + 1, self.headings) for i in range(start, end))
