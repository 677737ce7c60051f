"""The reference names exactly what the code has, the guides use nothing else, and every link leads somewhere."""

import re
import shlex
from itertools import pairwise, takewhile
from pathlib import Path
from types import UnionType

import msgspec
import pytest
import typer
import yaml
from markdown_it import MarkdownIt

from feature_loop.config import Config, LoopConfig
from orchestrator.cli.app import app

ROOT = Path(__file__).parent.parent
REFERENCE = ROOT / "docs" / "reference"
PAGES = [ROOT / "README.md", ROOT / "activity.md", *sorted((ROOT / "docs").rglob("*.md"))]
LOOPS = ("loop", "auto", "reflect")


def dotted_keys(struct, prefix=""):
    for field in msgspec.structs.fields(struct):
        kind = field.type.__args__[0] if isinstance(field.type, UnionType) else field.type  # an optional section
        if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
            yield from dotted_keys(kind, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name


def flags_of(command):
    own = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts) if flag[:2] == "--"}
    return own.union(*map(flags_of, getattr(command, "commands", {}).values()))


def flags_on(page):
    return set(re.findall(r"(?<![-\w])--[a-z][a-z-]+", (REFERENCE / page).read_text()))


def tokens_on(page):
    for token in MarkdownIt().enable("table").parse(page.read_text()):
        yield token
        yield from token.children or ()


def anchors_on(page):
    """The anchors that GitHub gives the page's headings."""
    tokens = pairwise(tokens_on(page))
    headings = [text.content for opening, text in tokens if opening.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_on(page):
    """Each local link, as its file and its anchor."""
    for token in tokens_on(page):
        target = token.attrs.get("href") or token.attrs.get("src")
        if target and "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / (path or page.name)).resolve(), anchor


def commands_on(page):
    """The arguments of each `ralph` command that a reader is given to type."""
    for token in tokens_on(page):
        if token.type == "code_inline" or token.info in ("sh", "console"):
            for arguments in re.findall(r"(?m)^(?:\$ |uv run )?ralph (.+)", token.content):
                yield shlex.split(arguments, comments=True)


def test_every_config_key_is_documented():
    table = (REFERENCE / "configuration.md").read_text().partition("\n## ")[0]
    keys = dict.fromkeys("loop" if key.startswith("loop.") else key for key in dotted_keys(Config))

    assert re.findall(r"^\| `([\w.]+)` \|", table, re.MULTILINE) == list(keys)


def test_every_command_and_flag_is_documented():
    page, commands = (REFERENCE / "commands.md").read_text(), typer.main.get_command(app).commands
    others = (command for name, command in commands.items() if name not in LOOPS)

    assert set(re.findall(r"^\| `ralph (\w+)", page, re.MULTILINE)) == set(commands)
    assert flags_on("commands.md") == set().union(*map(flags_of, others))


def test_every_flag_and_key_of_the_loops_is_documented():
    commands, page = typer.main.get_command(app).commands, (REFERENCE / "loops.md").read_text()
    flags = set().union(*(flags_of(commands[name]) for name in LOOPS))
    keys = [key for key in dotted_keys(LoopConfig) if f"--{key.replace('_', '-')}" not in flags]

    assert flags_on("loops.md") == flags
    assert [key for key in keys if f"`loop.{key}`" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
class TestEachPage:
    def test_its_commands_and_flags_exist(self, page):
        for arguments in commands_on(page):
            command = typer.main.get_command(app)
            words = list(takewhile(lambda word: word != "--", arguments))  # the rest is another program's
            while words and hasattr(command, "commands") and not words[0].startswith("-"):
                assert words[0] in command.commands, arguments
                command = command.commands[words.pop(0)]
            known = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
            assert {word for word in words if word.startswith("-")} <= known | {"--help"}, arguments

    def test_its_settings_are_valid(self, page):
        examples = [yaml.safe_load(token.content) for token in tokens_on(page) if token.info == "yaml"]
        for example in examples:
            if not {"confidence", "jobs", "spec"} & set(example):  # analysis.md's front matter; a workflow; a pod
                msgspec.convert(example, Config)

    def test_its_links_lead_somewhere(self, page):
        for file, anchor in links_on(page):
            assert file.exists()
            assert not anchor or anchor in anchors_on(file), file


def test_the_readme_links_to_every_page():
    linked = {file for file, _ in links_on(ROOT / "README.md")}

    assert {page.resolve() for page in PAGES[1:]} - linked == set()


def test_the_guide_quotes_the_sample_log_as_it_is():
    log = (ROOT / "activity.md").read_text().replace("** ", "  ").replace("**", "")
    guide = (ROOT / "docs" / "how-a-feature-lands.md").read_text()
    quoted = re.findall(r"^[🤖🧪🔹🔀❌].*", guide, re.MULTILINE)

    assert quoted and [line for line in quoted if line not in log] == []
