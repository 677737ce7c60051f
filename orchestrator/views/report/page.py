"""Gathers the report's parts, fills the template, and writes the page."""

import base64
import hashlib
import re
import shlex
from datetime import datetime
from pathlib import Path

import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup

from feature_loop.backlog.features import chain_lengths
from feature_loop.errors import UsageError
from feature_loop.events import now
from feature_loop.landing.proposal import cost_report
from feature_loop.paths import TEMPLATES
from feature_loop.project.project import Project
from feature_loop.store.journal import LARGEST_JOURNAL
from feature_loop.store.loop_state import LoopStore
from feature_loop.text import count, dollars, one_line, printable
from orchestrator.board.causes import Mood
from orchestrator.board.loops import loop_rows
from orchestrator.board.morning import approve_command, review_order
from orchestrator.board.rows import damage_warning, look, rows_for, version_warning
from orchestrator.board.scheduler import Policy
from orchestrator.views.plain import warn
from orchestrator.views.report.cost import add_up
from orchestrator.views.report.graph import draw_graph
from orchestrator.views.report.landed import landed_features
from orchestrator.views.report.needs import find_needs
from orchestrator.views.report.pictures import Gallery
from orchestrator.views.report.timeline import draw_timeline

_TEMPLATES = TEMPLATES / "report"
_CLASSES = {
    Mood.ASKING: "you",
    Mood.FAILED: "bad",
    Mood.RUNNING: "busy",
    Mood.WAITING: "idle",
    Mood.IDLE: "idle",
    Mood.COMPLETE: "good",
}
# Only what a proposal is laid out with. HTML, links, images and headings stay text.
_MARKDOWN = MarkdownIt("zero", {"breaks": True}).enable(["list", "blockquote", "code", "backticks", "newline"])


def write_report(project: Project, output: Path | None) -> Path:
    """Write the page to `output`, or to its usual place, and return where."""
    page = build_page(project)
    file = (output or project.root / ".ralph" / "report.html").absolute()
    try:
        if output is None:
            project.hide_own_files()
            file.parent.mkdir(exist_ok=True)
        file.write_text(page, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"{file} cannot be written: {error.strerror}. Name another file with -o.") from error
    return file


def build_page(project: Project) -> str:
    warnings: list[str] = []
    snapshot, state, plan = look(project, Policy(slots=0), warnings.append)
    if warning := damage_warning(project) or version_warning(project, state):
        warnings.append(warning)
    loops = LoopStore(project.root).all(warnings.append)
    for message in warnings:
        warn(message)

    rows = rows_for(list(snapshot.features), snapshot, state, plan)
    events, moment = project.journal.recent(LARGEST_JOURNAL), now()
    landed = landed_features(project, rows, state, events)
    chains = chain_lengths(snapshot.features)
    reviews, gallery = review_order(project, rows), Gallery(project)
    places = {review.row.id: place for place, review in enumerate(reviews)}
    by_urgency = sorted(rows, key=lambda row: (places.get(row.id, len(places)), -chains[row.id]))
    needs = find_needs(project, by_urgency, landed, snapshot.features, gallery)
    listed = {item.row.id for item in needs} | {item.row.id for item in landed}
    return render(
        project=project,
        state=state,
        moment=moment,
        warnings=warnings,
        rows=rows,
        needs=needs,
        reviews=reviews,
        approve_all=approve_command(reviews),
        landed=landed,
        landed_pictures=gallery.landed({item.row.id: item.commit for item in landed if item.time}),
        others=[row for row in rows if row.id not in listed],
        timeline=draw_timeline(events, rows, moment),
        graph=draw_graph(snapshot.features, rows),
        cost=add_up(rows, loops[::-1]),
        loops=loop_rows(loops)[::-1],
    )


def render(**context: object) -> str:
    """Fill the template. Every value is escaped, and the page's policy forbids all but its one style sheet."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "clock": _clock,
        "cost_report": cost_report,
        "counted": count,
        "dollars": dollars,
        "duration": _duration,
        "one_line": one_line,
        "phrase": lambda text: Markup(_MARKDOWN.renderInline(printable(text))),
        "prose": lambda text: Markup(_MARKDOWN.render(printable(text))),
        "quoted": shlex.quote,
        "tone": lambda row: _CLASSES[row.mood],
    }
    environment.tests["https"] = lambda url: bool(re.fullmatch(r"https://[\w.:-]+/[!-~]*", url or "", re.ASCII))
    style = (_TEMPLATES / "style.css").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return environment.get_template("page.html").render(context, style=Markup(style), style_digest=digest)


def _clock(moment: float | datetime, form: str = "%a %d %b %H:%M") -> str:
    seconds = moment.timestamp() if isinstance(moment, datetime) else moment
    return datetime.fromtimestamp(seconds).strftime(form)


def _duration(seconds: float) -> str:
    hours, minutes = divmod(round(seconds / 60), 60)
    if seconds < 60:
        return f"{seconds:.0f} s"
    if hours >= 48:
        return f"{hours // 24} days"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"
