"""What the demo says before and after the run. Lines fit 80 columns."""

import os
import shlex
import shutil
import sys
from pathlib import Path

INTRO = """\
ralph demo: four features of a small bill splitter, three at a time.
The agent is scripted: no model, key or network. ralph, git and the tests are
real. Watch FEAT-002-split, where the agent says "done" with a test failing;
FEAT-003-tip, which passes alone and would break main; and FEAT-004-receipt,
whose test passes and proves nothing.
"""

_SEEN = """
The scripted agent called FEAT-002-split done while it lost a cent. ralph ran
the tests itself, sent the failure back, and landed only the fix.
FEAT-004-receipt needs it, and so started only then.

FEAT-003-tip called a function that FEAT-001-amounts removed meanwhile. Each
passed alone, and git saw no conflict. ralph tested them together before moving
main, and had the agent repair the tip. main was never red.

FEAT-004-receipt had a hollow test. ralph emptied the function, saw that no test
failed, and sent that back. The real test showed that the total was missing.
"""


def closing(root: Path) -> str:
    """Explain what the demo showed, and what to try next."""
    ralph = _command()
    return f"""{_SEEN}
The repository is kept, for a look around:
  cd {shlex.quote(str(root))}
  git log --oneline --first-parent
  cat activity.md
  {ralph} show FEAT-004
  {ralph} report --open

To start in your own repository, run this there:
  {ralph} init"""


def unfinished(root: Path) -> str:
    """Say how to carry on a demo that stopped early."""
    return f"""
The demo did not finish. `ralph demo` starts a new one; to carry this one on:
  cd {shlex.quote(str(root))}
  {_command()} orchestrator"""


def _command() -> str:
    """Return the command that starts this ralph from another folder.

    `uv run` puts ralph on the PATH for this process only, so there it takes the full path.
    """
    on_path = shutil.which("ralph") and "UV_RUN_RECURSION_DEPTH" not in os.environ
    return "ralph" if on_path else shlex.quote(str(Path(sys.argv[0]).absolute()))
