"""Questions for the user. They open at the foot of the screen, with the dashboard still in sight above."""

from collections.abc import Awaitable, Callable, Sequence
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Static, TextArea

from feature_loop.text import one_line, printable
from orchestrator.questions import Asked
from orchestrator.views.dashboard.drawing import key_line


class Confirm(ModalScreen[bool]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("y", "dismiss(True)"), Binding("n,q,escape", "dismiss(False)")]

    def __init__(self, question: str, verb: str) -> None:
        super().__init__()
        self._question, self._verb = question, verb

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog"):
            yield Static(Text(self._question, "bold yellow"))
            yield Static(key_line([("y", self._verb), ("esc", "back")]))


class Field(TextArea):
    """The box to type an answer in. It takes its own keys, since a binding of the screen's could overtake letters."""

    def __init__(self, take: Callable[[], Awaitable[None]], choose: Callable[[int], None]) -> None:
        super().__init__(compact=True, highlight_cursor_line=False)
        self._take, self._choose, self.cursor_blink = take, choose, False

    async def on_key(self, event: events.Key) -> None:
        if event.key == "enter":
            event.stop().prevent_default()
            await self._take()
        elif event.key in ("up", "down") and not self.text:
            self._choose(1 if event.key == "down" else -1)
        elif event.key in ("ctrl+j", "shift+enter"):
            self.insert("\n", maintain_selection_offset=False)


class Interview(ModalScreen[None]):
    """Asks each question, and gives the answers to `submit`. If that returns a complaint, nothing typed is lost."""

    AUTO_FOCUS = "TextArea"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "dismiss", priority=True),
        Binding("pageup", "read_on(-1)", priority=True),
        Binding("pagedown", "read_on(1)", priority=True),
    ]

    def __init__(
        self, title: str, questions: Sequence[Asked], submit: Callable[[list[str]], Awaitable[str | None]]
    ) -> None:
        super().__init__()
        self._title, self._questions, self._submit = title, questions, submit
        self._answers: list[str] = []
        self._choice: int | None = None
        self._heading, self._text, self._options, self._complaint, self._keys = (Static() for _ in range(5))
        self._reading = VerticalScroll(self._text, can_focus=False)
        self._field = Field(self._take, self._choose)

    @property
    def _question(self) -> Asked:
        return self._questions[len(self._answers)]

    def compose(self) -> ComposeResult:
        parts = (self._heading, self._reading, self._options, self._field, self._complaint, self._keys)
        yield Vertical(*parts, classes="dialog")

    def on_mount(self) -> None:
        self._ask()

    def on_text_area_changed(self) -> None:
        self._show_options()

    def _choose(self, step: int) -> None:
        if options := self._question.options:
            self._choice = 0 if self._choice is None else (self._choice + step) % len(options)
            self._show_options()

    def action_read_on(self, pages: int) -> None:
        self._reading.scroll_relative(y=pages * max(1, self._reading.size.height - 1), animate=False)

    async def _take(self) -> None:
        answer = self._field.text.strip() or ("" if self._choice is None else self._question.options[self._choice])
        if not answer or not self.is_current:
            return
        if len(self._answers) + 1 < len(self._questions):
            self._answers.append(answer)
            self._ask()
        elif complaint := await self._submit([*self._answers, answer]):
            self._complaint.update(Text(one_line(complaint), "red"))
        else:
            self.dismiss()

    def _ask(self) -> None:
        question, total = self._question, len(self._questions)
        place = f"  {len(self._answers) + 1} of {total}" if total > 1 else ""
        self._heading.update(Text.assemble((self._title, "bold yellow"), (place, "dim")))
        self._text.update(Text(printable(question.text)))
        self._choice, self._options.display = question.suggested, bool(question.options)
        self._field.clear()
        self._field.placeholder = "or type your own" if question.options else "type here"
        keys = [("enter", "send" if len(self._answers) + 1 == total else "next")]
        if question.options:
            keys.append(("↑↓", "choose"))
        self._keys.update(key_line([*keys, ("^j", "new line"), ("pgup pgdn", "scroll"), ("esc", "back")]))
        self._show_options()

    def _show_options(self) -> None:
        lines = []
        for number, option in enumerate(self._question.options):
            chosen = number == self._choice and not self._field.text.strip()
            note = " (suggested)" if number == self._question.suggested else ""
            label = (one_line(option), "bold reverse" if chosen else "")
            lines.append(
                Text.assemble("▸ " if chosen else "  ", (f"({chr(ord('a') + number)}) ", "dim"), label, (note, "dim"))
            )
        advice = [Text(one_line(self._question.advice), "dim")] if self._question.advice else []
        self._options.update(Text("\n").join([*advice, *lines]))
