"""Puts an agent's questions to the person at the terminal."""

import readline  # noqa: F401 (gives `input` its arrow keys)
from string import ascii_lowercase

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from feature_loop.project.project import Project
from feature_loop.text import one_line, printable
from orchestrator.board.rows import Row
from orchestrator.decisions import open_question
from orchestrator.questions import Asked, compose, open_questions

ACCEPTED = ""  # no answer is empty


def interview(project: Project, row: Row) -> str | None:
    """Ask each open question, and return the answers as one text. Return None if they are put off."""
    console, asked = Console(highlight=False), open_questions(project, row)
    console.print(Text(f"\n{row.id}: {one_line(row.title, 80)}", "bold"))
    console.print(Text("Type a letter, or your own words. Ctrl-D leaves it for later.", "dim"))
    try:
        answers = [_put(console, question, f"{n} of {len(asked)}") for n, question in enumerate(asked, 1)]
    except EOFError:
        return None
    return compose(asked, answers)


def review_analysis(row: Row) -> str | None:
    """Show the analysis's concerns, and return ACCEPTED or a correction. Return None if they are put off."""
    console = Console(highlight=False)
    console.print(Text(f"\n{row.id}: {one_line(row.title, 80)}", "bold"))
    console.print(Text(f"Its analysis raises this:\n{printable(open_question(row))}"))
    console.print(Text("Type y to go on all the same, or a correction. Enter leaves it for later.", "dim"))
    try:
        typed = _read("Answer: ")
    except EOFError:
        return None
    if typed.lower() in ("y", "yes"):
        return ACCEPTED
    return typed if len(typed) > 1 and typed.lower() != "no" else None


def _read(prompt: str) -> str:
    try:
        return input(prompt).strip()
    except (EOFError, KeyboardInterrupt):
        print()  # neither key ends the line
        raise


def _put(console: Console, question: Asked, place: str) -> str:
    """Ask one question until it is answered."""
    options = dict(zip(ascii_lowercase, question.options, strict=False))
    default = next((letter for number, letter in enumerate(options) if number == question.suggested), "")
    console.print(Text.assemble((f"\n{place}  ", "dim"), (question.text, "bold")))
    for letter, option in options.items():
        note = (" (suggested)", "green") if letter == default else ""
        console.print(Padding(Text.assemble((f"{letter}) ", "cyan"), option, note), (0, 2), expand=False))
    if question.advice:
        console.print(Padding(Text(question.advice, "dim"), (0, 2), expand=False))
    while True:
        typed = _read(f"Answer{f' [{default}]' if default else ''}: ") or default
        if chosen := options.get(typed.lower().strip("().")):
            return chosen
        if len(typed) > 1 or (typed and not options):  # a stray letter is a slip, not an answer
            return typed
        console.print(Text(f"Type {', '.join(options)}, or your own words." if options else "Type an answer.", "dim"))
