"""spec.md: its summary, its decisions, and the answers that people give to open questions."""

import datetime
import hashlib
import re
from dataclasses import dataclass
from typing import NamedTuple

from feature_loop.backlog import markdown
from feature_loop.backlog.analysis import STEPS, Depth, read_depth
from feature_loop.backlog.documents import is_placeholder, is_unfilled
from feature_loop.backlog.inline import append_block, fold, insert_lines, plain, split_lines, without_struck
from feature_loop.backlog.markdown import Document, Table, front_matter_source, is_under, read_front_matter
from feature_loop.errors import UsageError

_DECISIONS = re.compile(
    r"(?:key )?(?:tech(?:nical)? decisions?|decisiones tecnicas|decisoes tecnicas|decisions techniques"
    r"|technische entscheidungen)\b.*"
)
_CRITERIA = re.compile(r".*(acceptance|success criteria|aceptacion|akzeptanz).*")
_SUMMARY = re.compile("summary|resumen|resumo|resume|zusammenfassung")
_ANSWER_COLUMN = (
    r"answer|respuesta|antwort|reponse|choice|chosen.*|selected.*|value|valor|resolution|decision|decisao|entscheidung"
    r"|decision .*|\w+ decision"
)
_QUESTION_COLUMN = "question|pregunta|pergunta|frage|decision|topic|area|aspect"
_NOTES_COLUMN = "notes?|notas?|notizen|rationale|reason(?:ing)?|why|source|options|comments?"
_UNDECIDED = re.compile(
    r"|(?:tb[dca]|t b d|to be (?:decided|determined|defined|confirmed)|undecided|needs (?:clarification|input))\b.*"
    r"|todo|pending|open|unknown|open question|not (?:yet )?decided(?: yet)?|pendiente|por (?:definir|decidir)|offen"
)
_STATUS_LINE = re.compile(r"(?im)^\W*(?:status|estado|(?:last[ _])?updated)[*_ ]*[:|].*$")
_LINE_MARKS = re.compile(r"(?m)^[ \t]*(?:#+ |(?:[-*+]|\d+[.)]) +(?:\[[ xX]\] )?|[-|:= \t]+$)")
_NO_TESTS_KEY = re.compile(r"""(?im)^tests? *: *["']?(?:none|no|false|skip|not needed)["']?\s*(?:#.*)?$""")
# A whole sentence, about the whole feature: "The parser needs no tests" says nothing of the rest.
_NO_TESTS = re.compile(
    r"(?:.*(?:[,:] | - | \u2014 | so | and ))?"
    r"(?:(?:(?:it|this|(?:this|the)(?: \w+)? (?:feature|change|refactor\w*|work|task|fix|rename)) )?"
    r"(?:(?:needs|requires) no|(?:does not|doesn.t) (?:need|require)(?: any| a)?)(?: new)? tests?"
    r"|no(?: new)? tests?(?: are| is)? (?:needed|required|necessary)"
    r"|(?:new )?tests are(?: not|n.t) (?:needed|required|necessary)"
    r"|tests: none)"
    r"(?: here| for (?:it|this|this feature|this change))?"
    r"(?:(?:,? (?:since|because|as) |: | - | \u2014 | \().*)?",
    re.IGNORECASE,
)
_CONDITION = re.compile(r"\b(?:if|unless|when|whether|but|except)\b|\?", re.IGNORECASE)
_EMPHASIS = re.compile(r"(?<![\w*])\*\*(?=\S)([^*\n]+)\*\*")


@dataclass(frozen=True)
class TechnicalDecision:
    """A row of the Technical Decisions table."""

    question: str
    answer: str
    notes: str
    decided: bool


@dataclass(frozen=True)
class Spec:
    """What ralph reads from spec.md."""

    decisions: tuple[TechnicalDecision, ...] | None  # None: there is no Technical Decisions table
    depth: Depth | None
    summary: str

    @property
    def undecided(self) -> tuple[TechnicalDecision, ...]:
        return tuple(decision for decision in self.decisions or () if not decision.decided)


class AgentChoice(NamedTuple):
    """The `agent` and the `model` in a spec's front matter."""

    agent: str | None
    model: str | None


def parse_spec(text: str) -> Spec:
    """Read spec.md, or raise UsageError if the depth in its front matter cannot be read."""
    document = markdown.parse(text)
    tables = [table for table in document.tables if is_under(table.headings, _DECISIONS)]
    # Beside a table of decisions, one with no answer column compares options.
    tables = [table for table in tables if table.column(_ANSWER_COLUMN) is not None] or tables
    summary = _summary_section(document)
    if not summary and not is_unfilled(document):
        summary = _first_paragraph(document)
    decisions = [decision for table in tables for decision in _decisions(table)]
    return Spec(tuple(decisions) if tables else None, _depth(text), summary)


def acceptance_criteria(text: str) -> list[str]:
    """Return the top-level list items under a heading such as "Acceptance Criteria"."""
    criteria = []
    for item in markdown.parse(text).items:
        if item.parent is None and is_under(item.headings, _CRITERIA):
            without_checkbox = re.sub(r"^\[.{0,2}\]\s", "", item.text)
            criteria.append(plain(without_checkbox))
    return [criterion for criterion in criteria if not is_placeholder(criterion)]


def needs_no_tests(text: str) -> bool:
    """Whether a spec says that its change needs no test: in its front matter, or in a sentence that is not quoted."""
    if _NO_TESTS_KEY.search(front_matter_source(text)):
        return True
    document = markdown.parse(text)
    passages = [*(paragraph.text for paragraph in document.paragraphs), *(item.text for item in document.items)]
    for passage in passages:
        words = plain(without_struck(passage))
        for sentence in re.split(r"[.!;](?: |$)", words):
            if _NO_TESTS.fullmatch(sentence) and not _CONDITION.search(sentence):
                return True
    return False


def wording(text: str) -> str:
    """Return a digest of what a spec says, which its layout, its ticks and the status at its top do not change."""
    top, heading, rest = text.lstrip("\ufeff").replace("\r\n", "\n").partition("\n## ")
    bare = _LINE_MARKS.sub("", _STATUS_LINE.sub("", top) + heading + rest)
    words = _EMPHASIS.sub(r"\1", bare).replace("|", " | ").split()
    return hashlib.sha256(" ".join(words).encode(errors="replace")).hexdigest()[:16]


def closed_issue(text: str) -> int | None:
    """Return the number after `issue:` in the front matter.

    It is read from the source, since YAML takes `#12` for a comment.
    """
    found = re.search(r"""(?im)^issue *: *["']?#?(\d{1,9})["']?\s*(?:#.*)?$""", front_matter_source(text))
    return int(found[1]) if found else None


def agent_choice(text: str) -> AgentChoice:
    """Read which agent and model a spec asks for. Only one word counts: prose or a list has another purpose."""
    source = front_matter_source(text)

    def word_after(key: str) -> str | None:
        found = re.search(rf"""(?im)^{key} *:[ \t]*["']?(\w[^\s"']*)["']?(?:[ \t]+#.*)?[ \t]*$""", source)
        return found[1] if found and found[1] != "null" else None

    return AgentChoice(word_after("agent"), word_after("model"))


def record_answer(text: str, question: str, answer: str, today: datetime.date) -> str:
    """Add a question and its answer to the Answers section.

    Both are quoted, so that nothing in them is later read as a heading or a table.
    """
    entry = [*_quoted(f"**Question:** {question.strip()}"), ">", *_quoted(f"**Answer ({today}):** {answer.strip()}")]
    document = markdown.parse(text)
    section = _answers(document)
    if section is None:
        return append_block(text, ["## Answers", "", *entry])
    end = document.end_of(section)
    while not document.lines[end - 1].strip():
        end -= 1
    return insert_lines(text, end, ["", *entry])


def without_answers(text: str) -> str:
    """Leave out the Answers section."""
    document = markdown.parse(text)
    section = _answers(document)
    if section is None:
        return text
    lines = split_lines(text)
    return "".join([*lines[: section.line - 1], *lines[document.end_of(section) :]])


def _answers(document: markdown.Document) -> markdown.Heading | None:
    return next((h for h in document.headings if h.level == 2 and h.name == "answers"), None)


def _quoted(text: str) -> list[str]:
    return [f"> {line}".rstrip() for line in text.splitlines()]


def _depth(text: str) -> Depth | None:
    if not re.search(r"(?i)\bdepth\b", front_matter_source(text)):
        return None
    try:
        value = read_front_matter(text).get("depth", "")
    except ValueError as error:
        raise UsageError(f"The front matter of spec.md is not valid YAML ({error}). Correct it and commit.") from error
    depth = read_depth(value)
    if value and not depth:
        raise UsageError(f"spec.md has `depth: {value}` in its front matter. Use one of {', '.join(STEPS)}.")
    return depth


def _decisions(table: Table) -> list[TechnicalDecision]:
    notes = table.column(_NOTES_COLUMN)
    others = [column for column, name in enumerate(table.header) if column != notes and name not in ("#", "id")]
    answer = table.column(_ANSWER_COLUMN)
    if answer is None:
        answer = others[-1] if others else 0
    question = table.column(_QUESTION_COLUMN)
    if question in (None, answer):
        question = max((column for column in others if column < answer), default=None)
    return [
        TechnicalDecision(
            question=plain(row.cell(question)),
            answer=plain(row.cell(answer)),
            notes=plain(row.cell(notes)) if fold(row.cell(notes)) else "",
            decided=_is_decided(row.cell(answer)),
        )
        for row in table.rows
        if any(fold(row.cell(column)) for column in others) and len(row.cells) > 1
    ]


def _is_decided(answer: str) -> bool:
    answer = without_struck(answer)
    if re.fullmatch(r"`[^`\w]+`|[✅❌✓✔]\ufe0f?", answer):  # a symbol can be the whole answer
        return True
    text = plain(answer)
    is_open = _UNDECIDED.fullmatch(fold(text)) or re.search(r"^TODO\b|\(TBD\)$|: TBD$", text)
    return not (is_open or is_placeholder(answer))


def _summary_section(document: Document) -> str:
    lines = (line.text for line in document.prose if is_under(line.headings, _SUMMARY))
    return plain(" ".join(line for line in lines if not is_placeholder(line) and fold(line) != "tbd"))


def _first_paragraph(document: Document) -> str:
    # "**Status**: Draft" and its like describe the document, not the feature.
    texts = (p.text for p in document.paragraphs if not re.match(r"\*\*[\w ]+(?::\*\*|\*\*:)", p.text))
    return plain(next((text for text in texts if not is_placeholder(text)), ""))
