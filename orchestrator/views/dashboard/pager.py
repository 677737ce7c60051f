"""A full screen of text to read: a change with its evidence, or a transcript."""

import textwrap
from typing import ClassVar

from rich.cells import cell_len, chop_cells
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen

from orchestrator.views.dashboard import drawing
from orchestrator.views.dashboard.panes import Canvas
from orchestrator.views.show import Passage

FAR = 10**9


class Pager(ModalScreen[str]):
    """Pages through text, and closes with the verb of the key pressed. Long lines are folded, never cut."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,q", "dismiss('')"),
        Binding("down,j", "scroll(1)"),
        Binding("up,k", "scroll(-1)"),
        Binding("pagedown,space", "page(1)"),
        Binding("pageup,b", "page(-1)"),
        Binding("home,g", f"scroll({-FAR})"),
        Binding("end,G", f"scroll({FAR})"),
        Binding("n", "file(1)"),
        Binding("p", "file(-1)"),
        Binding("a", "ask"),
        Binding("y", "confirm"),
        Binding("r", "reject"),
    ]

    def __init__(
        self,
        title: str,
        passages: list[Passage],
        *,
        at_end: bool = False,
        question: str = "",
        asking: bool = False,
        may_reject: bool = False,
    ) -> None:
        """With a `question`, which says what would be approved, `a` asks it and `y` answers."""
        super().__init__()
        self._title, self._question, self._asking, self._may_reject = title, question, asking, may_reject
        self._source = [line for passage in passages for line in passage.lines()]
        self._lines: list[tuple[str, str]] = []
        self._files: list[int] = []
        self._width, self._room, self._top = 0, 1, FAR if at_end else 0
        self._canvas = Canvas(self._draw)

    def compose(self) -> ComposeResult:
        yield self._canvas

    def action_scroll(self, lines: int) -> None:
        self._top += lines
        self._canvas.redraw()

    def action_page(self, pages: int) -> None:
        self.action_scroll(pages * max(1, self._room - 1))

    def action_file(self, direction: int) -> None:
        distances = (line - self._top for line in self._files)
        self.action_scroll(min((d for d in distances if d * direction > 0), key=abs, default=0))

    def action_ask(self) -> None:
        self._asking = bool(self._question)
        self._canvas.redraw()

    def action_confirm(self) -> None:
        if self._asking:
            self.dismiss("approve")

    def action_reject(self) -> None:
        if self._may_reject:
            self.dismiss("reject")

    def _draw(self, width: int, height: int) -> list[Text]:
        if width != self._width:
            self._fold(width)
        keys = [("↑↓ space", "scroll")]
        if self._files:
            keys.append(("n p", "file"))
        if self._question:
            keys.append(("y" if self._asking else "a", "approve"))
        if self._may_reject:
            keys.append(("r", "reject"))
        question = list(Text(self._question, "bold yellow").wrap(self.app.console, width)) if self._asking else []
        foot = [Text("─" * width, "dim"), *question]
        self._room = max(1, height - len(foot) - 2)
        self._top = max(0, min(self._top, len(self._lines) - self._room))
        shown = [Text(text, style) for text, style in self._lines[self._top : self._top + self._room]]
        place = Text(f"{self._top + len(shown)}/{len(self._lines)}", "dim")
        return [
            drawing.rule(Text(self._title, "bold"), width),
            *shown,
            *[Text()] * (self._room - len(shown)),
            *foot,
            drawing.spread(drawing.key_line([*keys, ("esc", "back")]), place, width),
        ]

    def _fold(self, width: int) -> None:
        self._width, self._lines, self._files = width, [], []
        for line, style, is_code in self._source:
            text = line.expandtabs(4)
            if is_code and text.startswith("diff "):
                self._files.append(len(self._lines))
            pieces = [text]
            if cell_len(text) > width:
                pieces = [text] if is_code else textwrap.wrap(text, width, break_on_hyphens=False)
                pieces = [part for piece in pieces for part in chop_cells(piece, width)]
            self._lines += [(piece, style) for piece in pieces]
