"""Makes the demo's repository, in a way that none of the user's git settings can affect."""

import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import yaml

from feature_loop.config import CONFIG_FILE, load_config
from feature_loop.errors import UsageError
from feature_loop.git.repo import Repo
from feature_loop.project.project import Project
from orchestrator.demo import agent

_START = Path(__file__).parent / "data" / "project"
_BASE = "main"
# In the repository's own config, so that they also hold in the sandbox, and in a run that the user carries on.
_GIT_SETTINGS = {
    "user.name": "ralph demo",
    "user.email": "demo@example.com",
    "commit.gpgSign": "false",
    "merge.verifySignatures": "false",
    "core.autocrlf": "false",
    "core.excludesFile": os.devnull,
    "core.attributesFile": os.devnull,
}


def ignore_user_git_settings() -> None:
    """Hide the user's git configuration and variables from this process and those that it starts."""
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        del os.environ[name]
    os.environ.update(agent.NO_USER_CONFIG)


def create() -> Project:
    """Make the sample project in a new temporary folder, with its backlog committed."""
    if not shutil.which("git"):
        raise UsageError("git is not installed. Install git 2.38 or newer.")
    # The worktrees go beside the repository, so it gets a parent of its own.
    parent = Path(tempfile.mkdtemp(prefix="ralph-demo-")).resolve()
    root = parent / "tally"
    try:
        _write_files(root)
        _commit(root)
    except BaseException:
        shutil.rmtree(parent)
        raise
    return Project(str(root), load_config(root), _BASE)


def _write_files(root: Path) -> None:
    agent.copy_tree(_START, root)
    # These two name this interpreter, as there may be no other.
    (root / "test.sh").write_bytes(os.fsencode(f'exec {shlex.quote(sys.executable)} -B -S -m unittest "$@"\n'))
    config = {
        "gates": {"test": "sh test.sh"},
        "verify": {"tests": "sh test.sh {files}"},
        "review": {"enabled": False},  # a scripted reviewer would show nothing
        "merge": {"auto": True},
        "sandbox": {"kind": "host"},
        "agent": {"name": "command", "command": [sys.executable, "-I", agent.__file__]},
    }
    (root / CONFIG_FILE).write_text(yaml.safe_dump(config, sort_keys=False))


def _commit(root: Path) -> None:
    Repo(root).git("init", "--template=")
    repo = Repo.discover(root)  # refuses a git that is too old
    repo.git("symbolic-ref", "HEAD", f"refs/heads/{_BASE}")
    for key, value in _GIT_SETTINGS.items():
        repo.git("config", key, value)
    repo.git("add", "--all")
    repo.git("commit", "--message", "Start tally, with a backlog of four features")
