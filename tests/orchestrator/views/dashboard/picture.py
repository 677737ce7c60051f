"""Takes docs/dashboard.svg from a run of the demo: python -m tests.orchestrator.views.dashboard.picture"""

import io
import re
import shutil
import subprocess
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import TerminalTheme

from orchestrator.demo import sample
from tests.orchestrator.views.dashboard.driving import drive

_ANSI = ["1b1f27", "f07178", "98c379", "e5c07b", "61afef", "c792ea", "56b6c2", "d7dae0"]
_COLOURS = [tuple(bytes.fromhex(colour)) for colour in _ANSI]
THEME = TerminalTheme(_COLOURS[0], _COLOURS[-1], _COLOURS)


def svg(app):
    """Unlike textual's own, it asks for no font from the network."""
    width, height = app.size
    console = Console(width=width, height=height, file=io.StringIO(), force_terminal=True, record=True)
    console.print(app.screen._compositor.render_update(full=True, screen_stack=app._background_screens, simplify=True))
    picture = re.sub(r"@font-face \{.*?\}|<!--.*?-->", "", console.export_svg(title="ralph", theme=THEME), flags=re.S)
    picture = picture.replace("<text ", '<text xml:space="preserve" ')
    return picture.replace("Fira Code,", "Menlo, 'DejaVu Sans Mono',")


async def story(user):
    await user.sees("1/4 complete")
    await user.press("home", "down", "down")
    await user.sees("Calling parse_cents instead")
    Path("docs/dashboard.svg").write_text(svg(user.app))


if __name__ == "__main__":
    sample.ignore_user_git_settings()
    project = sample.create()
    with subprocess.Popen(["ralph", "orchestrator", "--quiet"], cwd=project.root):
        drive(project, story, size=(116, 26))
    shutil.rmtree(project.root.parent)
