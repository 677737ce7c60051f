"""The dashboard's main screen and its keys."""

import asyncio
import time
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType

from feature_loop.errors import ExitCode
from feature_loop.project.project import Project
from feature_loop.text import one_line
from orchestrator.board.causes import Verb
from orchestrator.views.dashboard import drawing, panes
from orchestrator.views.dashboard.actions import Actions
from orchestrator.views.dashboard.pager import FAR, Pager
from orchestrator.views.dashboard.reader import BoardReader, Feed
from orchestrator.views.show import Passage

_POLL_SECONDS = 0.25
_MESSAGE_SECONDS = 10
_VERBS: dict[Verb, str] = {
    "approve": "a",
    "answer": "w",
    "resume": "u",
    "reject": "r",
    "show": "d",
    "logs": "l",
    "stop": "s",
}
_KEY_NAMES: dict[Verb, str] = {"show": "diff", "logs": "log"}
_HELP = """\
# Move
↑ ↓ j k     select; also PgUp, PgDn, Home, End
tab         the next row that needs you
/           filter by name, title or status; esc shows all
# Look
d           the change: its evidence, then its diff
l           the agent's transcript
enter       answer or review it if it waits for you; otherwise d or l
# Decide
a           approve the commit shown: its analysis, audit findings or merge
r           reject, with what must change
w           answer the agent's questions
u           resume what is paused or stopped
s           stop the selected row; its work is kept
# Leave
q           {q}
Ctrl-C      {interrupt}

Brk is the circuit breaker: the count in a row that is nearest its limit."""


class Dashboard(App[int]):
    """The main screen. With a `lifeline` it is a run's: it closes with that pipe, and Ctrl-C stops the run."""

    ENABLE_COMMAND_PALETTE = False
    CSS = """
    Screen, ModalScreen, ModalScreen:ansi { overflow: hidden hidden; }
    Confirm, Interview, Confirm:ansi, Interview:ansi { align-vertical: bottom; background: transparent; }
    .dialog { height: auto; border-top: solid ansi_yellow; background: ansi_default; }
    .dialog VerticalScroll { height: auto; max-height: 40vh; scrollbar-size-vertical: 1; margin-bottom: 1; }
    .dialog TextArea { height: auto; max-height: 5; margin-left: 2; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "interrupt", priority=True)]

    def __init__(self, project: Project, board: BoardReader, lifeline: int | None = None) -> None:
        super().__init__()
        self.theme = "ansi-dark"  # the terminal's own colours, be they dark or light
        self.listing = panes.Listing()
        self.listing.picture = board.read() or self.listing.picture  # so that the first frame is not empty
        self._project, self._board, self._lifeline = project, board, lifeline
        self._feed, self._actions = Feed(project), Actions(self, project, self._say)
        self._canvas = panes.Canvas(self._draw)
        self._message, self._message_until = Text(), 0.0
        self._filtering = False

    def show(self) -> int:
        """Run until closed, and return an exit code. The terminal keeps the mouse, so commands can be copied."""
        return self.run(mouse=False) or self.return_code or ExitCode.OK

    def compose(self) -> ComposeResult:
        yield self._canvas

    def on_mount(self) -> None:
        self.run_worker(self._follow())
        if self._lifeline:
            asyncio.get_running_loop().add_reader(self._lifeline, self._close_with_the_run, self._lifeline)

    def _close_with_the_run(self, lifeline: int) -> None:
        asyncio.get_running_loop().remove_reader(lifeline)
        self.exit(ExitCode.OK)

    async def _follow(self) -> None:
        drawn = 0
        while True:
            began = time.monotonic()
            try:
                picture, news = await asyncio.to_thread(self._board.read), self._feed.read()
            except OSError as error:  # a file went away as it was being read
                picture, news = None, True
                self._say(str(error), "red")
            self.listing.picture = picture or self.listing.picture
            ticking = self._message or any(r.until or (r.started and not r.ended) for r in self.listing.picture.rows)
            if picture or news or (ticking and drawn != int(time.time())):
                drawn = int(time.time())
                self._canvas.redraw()
            # However large the backlog, most of the time is left to the run.
            await asyncio.sleep(max(_POLL_SECONDS, min(2, 4 * (time.monotonic() - began))))

    def on_key(self, event: events.Key) -> None:
        if self.screen is not self._canvas.screen:
            return
        listing, key = self.listing, event.character if event.is_printable else event.key
        steps = {"down": 1, "j": 1, "up": -1, "k": -1, "pagedown": listing.room, "pageup": -listing.room}
        steps |= {"home": -FAR, "g": -FAR, "end": FAR, "G": FAR}
        self._message = Text()
        if key == "escape":
            listing.filter, self._filtering = "", False
        elif self._filtering and event.is_printable:
            listing.filter += event.character or ""
        elif self._filtering and key == "backspace":
            listing.filter = listing.filter[:-1]
        elif self._filtering and key == "enter":
            self._filtering = False
        elif key in steps:
            listing.move(steps[key])
        elif key == "tab":
            listing.move_to_next_in_need()
        elif key == "/":
            self._filtering = True
        elif key == "?":
            self._show_help()
        elif key == "q":
            self.exit(ExitCode.OK)
        else:
            self._act(key)
        self._canvas.redraw()

    def action_interrupt(self) -> None:
        self.exit(ExitCode.INTERRUPTED)

    def _act(self, key: str | None) -> None:
        if not (row := self.listing.selected) or any(w.group == "action" and not w.is_finished for w in self.workers):
            return
        verb = next((verb for verb, its_key in _VERBS.items() if its_key == key), None)
        if key == "enter":
            choices: list[Verb] = ["show"] if "approve" in row.source.actions else ["answer", "show", "logs"]
            verb = next((verb for verb in choices if verb in row.source.actions), None)
        if verb in row.source.actions:
            self.run_worker(self._actions.perform(verb, row), group="action")
        elif verb:
            self._say(f"`{_KEY_NAMES.get(verb, verb)}` does not apply to {row.id} now.", "dim")

    def _show_help(self) -> None:
        leave = "close the dashboard; a run goes on"
        text = _HELP.format(
            q="drop to plain lines; the run goes on" if self._lifeline else leave,
            interrupt="stop the run; its work is kept" if self._lifeline else leave,
        )
        self.push_screen(Pager("Keys", [Passage(text, {"#": "bold"})]))

    def _say(self, message: str, style: str) -> None:
        self._message, self._message_until = Text(one_line(message), style), time.monotonic() + _MESSAGE_SECONDS
        self._canvas.redraw()

    def _draw(self, width: int, height: int) -> list[Text]:
        listing, project = self.listing, self._project
        lines = [drawing.heading(f"{project.root.name} on {project.base}", listing.picture, width)]
        lines += panes.table(listing, self._feed, width, height)
        foot = [*self._news(width), self._keys(width)]
        room = max(0, height - len(foot))
        if row := listing.selected:
            lines += panes.detail(row, self._feed, self.console, width, room - len(lines))
        return [*lines[:room], *[Text()] * (room - len(lines)), *foot]

    def _news(self, width: int) -> list[Text]:
        """The outcome of the last key, or else what is wrong, or else the latest that happened to another row."""
        if time.monotonic() > self._message_until:
            self._message = Text()
        picture, selected = self.listing.picture, self.listing.selected
        line = Text("─" * width, "dim")
        if message := self._message or Text(picture.trouble, "red"):
            return [line, *list(message.wrap(self.console, width))[:3]]
        others: set[str | None] = {row.id for row in picture.rows if row is not selected}
        if event := self._feed.headline(others | {None} if picture.state.runners else others):
            margin, message = drawing.event_text(event)
            subject = f"{one_line(event.feature)}  " if event.feature else ""
            return [line, drawing.fit(Text.assemble(margin, subject, message), width)]
        return [line]

    def _keys(self, width: int) -> Text:
        if self._filtering:
            typed = Text.assemble(("/", "bold"), one_line(self.listing.filter), (" ", "reverse"))
            return drawing.spread(typed, drawing.key_line([("enter", "keep"), ("esc", "clear")]), width)
        row = self.listing.selected
        actions = row.source.actions if row else {}
        keys = [(key, _KEY_NAMES.get(verb, verb)) for verb, key in _VERBS.items() if verb in actions]
        if any(other.needs_person and other is not row for other in self.listing.rows):
            keys.append(("tab", "next for you"))
        leaving = [("q", "plain"), ("^c", "stop all")] if self._lifeline else [("q", "quit")]
        right = drawing.key_line([("?", "keys"), *leaving])
        while keys and drawing.key_line(keys).cell_len + right.cell_len + 2 > width:
            keys.pop()
        return drawing.spread(drawing.key_line(keys), right, width)
