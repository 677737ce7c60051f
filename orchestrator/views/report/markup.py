"""Fills the template. Every value is escaped, and the page's policy forbids all but its one style sheet."""

import base64
import hashlib
import re
import shlex
from datetime import datetime

import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup

from feature_loop.landing.proposal import cost_report
from feature_loop.paths import TEMPLATES
from feature_loop.status import FAILED
from feature_loop.text import count, dollars, one_line, printable
from orchestrator.board.rows import Row
from orchestrator.views.plain import status_word

_TEMPLATES = TEMPLATES / "report"
# Only what a proposal is laid out with. HTML, links, images and headings stay text.
_MARKDOWN = MarkdownIt("zero", {"breaks": True}).enable(["list", "blockquote", "code", "backticks", "newline"])


def render(**context: object) -> str:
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
        "prose": lambda text: Markup(_MARKDOWN.render(printable(text))),
        "quoted": shlex.quote,
        "status_word": status_word,
        "tone": _tone,
    }
    environment.tests["https"] = lambda url: bool(re.fullmatch(r"https://[\w.:-]+/[!-~]*", url or "", re.ASCII))
    style = (_TEMPLATES / "style.css").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return environment.get_template("page.html").render(context, style=Markup(style), style_digest=digest)


def _tone(line: Row) -> str:
    if line.standing.faulty or line.standing.status in FAILED:
        return "bad"
    if line.standing.status in ("needs_input", "stopped") or line.standing.waiting_for in ("approval", "checkout"):
        return "you"
    return {"complete": "good", "running": "busy"}.get(line.standing.status, "idle")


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
