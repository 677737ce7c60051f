"""The reference pages name exactly what the code has."""

import re
from pathlib import Path

import msgspec
import typer

from feature_loop.config import Config, LoopConfig
from orchestrator.cli.app import app

DOCS = Path(__file__).parent.parent / "docs" / "reference"
LOOPS = ("loop", "auto", "reflect")


def dotted_keys(struct, prefix=""):
    for field in msgspec.structs.fields(struct):
        if isinstance(field.type, type) and issubclass(field.type, msgspec.Struct):
            yield from dotted_keys(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name


def flags_of(command):
    own = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts) if flag[:2] == "--"}
    return own.union(*map(flags_of, getattr(command, "commands", {}).values()))


def flags_on(page):
    return set(re.findall(r"(?<![-\w])--[a-z][a-z-]+", (DOCS / page).read_text()))


def test_every_config_key_is_documented():
    table = (DOCS / "configuration.md").read_text().partition("\n## ")[0]
    keys = dict.fromkeys("loop" if key.startswith("loop.") else key for key in dotted_keys(Config))

    assert re.findall(r"^\| `([\w.]+)` \|", table, re.MULTILINE) == list(keys)


def test_every_command_and_flag_is_documented():
    page, commands = (DOCS / "commands.md").read_text(), typer.main.get_command(app).commands
    others = (command for name, command in commands.items() if name not in LOOPS)

    assert set(re.findall(r"^\| `ralph (\w+)", page, re.MULTILINE)) == set(commands)
    assert flags_on("commands.md") == set().union(*map(flags_of, others))


def test_every_flag_and_key_of_the_loops_is_documented():
    commands, page = typer.main.get_command(app).commands, (DOCS / "loops.md").read_text()
    flags = set().union(*(flags_of(commands[name]) for name in LOOPS))
    keys = [key for key in dotted_keys(LoopConfig) if f"--{key.replace('_', '-')}" not in flags]

    assert flags_on("loops.md") == flags
    assert [key for key in keys if f"`loop.{key}`" not in page] == []
