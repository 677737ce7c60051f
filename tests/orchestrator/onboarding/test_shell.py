"""Completion, help and colour."""

import os
import pty
import re
import shlex
import subprocess
import sys

import typer

from orchestrator.cli.app import app
from orchestrator.cli.examples import EXAMPLES

COMPLETE = """
eval "$(_RALPH_COMPLETE=source_bash ralph)"
offer() { COMP_WORDS=(ralph "$@"); COMP_CWORD=$#; _ralph_completion ralph; echo "${COMPREPLY[*]}"; }
offer do; offer init --sk; offer approve F; cd /; offer approve F
"""


def test_bash_completes_commands_flags_and_ids(shop):
    shop.add("FEAT-001-auth")

    done = subprocess.run(["bash", "-ec", COMPLETE], cwd=shop.root, capture_output=True, text=True)

    assert (done.stdout.splitlines(), done.stderr) == (["doctor", "--skill", "FEAT-001-auth", ""], "")


def test_every_example_parses_and_is_shown(checkout):
    root = typer.main.get_command(app)
    for name, examples in EXAMPLES.items():
        shown = checkout.ralph(*{name} - {"ralph"}, "--help")
        assert "...\n" not in shown.partition("Commands:")[2]  # no summary is cut off
        assert not re.search(r"\[\[|\.\.\.[]}]\.", shown.partition("\n")[0])  # typer adds the brackets and the dots
        for example in examples:
            command, words = root, shlex.split(example)
            while hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            command.make_context(name, words)
            assert f"ralph {example}" in shown


def test_help_imports_none_of_the_machinery():
    code = "import sys, orchestrator.cli; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())

    assert not loaded & {"orchestrator.onboarding", "feature_loop.config", "jinja2", "rich", "docker"}


def test_no_color_is_honoured_at_a_terminal(checkout, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()

    def shown():
        with os.fdopen(os.dup(terminal), "w") as stream, monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", stream)
            checkout.ralph("doctor", "--sandbox", "host", code=64)
        text = b""
        while b"again." not in text:
            text += os.read(screen, 4096)
        return text

    assert b"\x1b[31m" in shown()
    monkeypatch.setenv("NO_COLOR", "1")
    assert b"\x1b[3" not in shown()
    os.close(screen)
    os.close(terminal)
