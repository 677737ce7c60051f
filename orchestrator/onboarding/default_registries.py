"""Asks a package manager where it downloads from when nothing is configured, as in a container."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from orchestrator.onboarding.stacks.base import Recipe, parse, read

_PATIENCE_SECONDS = 20
# `pip install --help` names the index, but no command names the host of the files, without which nothing installs.
# So pip's private module is read, in a subprocess: if it has moved, `ralph init` leaves a note.
_PIP = "from pip._internal.models.index import PyPI; print(PyPI.url, PyPI.file_storage_domain)"
_QUESTIONS = {
    "Python": (sys.executable, "-I", "-c", _PIP),
    "Node": ("npm", "config", "get", "registry", "--no-update-notifier", "--logs-max=0"),
    "yarn": ("yarn", "config", "get", "registry", "--no-default-rc"),
    "Go": ("go", "env", "GOPROXY", "GOSUMDB"),
}
_OVERRIDES = re.compile(r"npm_config_.*|yarn_.*|GOPROXY|GOSUMDB", re.IGNORECASE)
_OFFLINE = {"COREPACK_ENABLE_NETWORK": "0", "GOTOOLCHAIN": "local"}


def default_addresses(recipe: Recipe) -> list[str]:
    """List the addresses that a recipe's package manager uses by default. Empty if it cannot say."""
    words = _known_to_cargo() if recipe.language == "Rust" else []
    for name in (recipe.language, recipe.manager):
        if name in _QUESTIONS:
            words += re.split(r"[\s,|]+", _ask(_QUESTIONS[name]))
    return [word if "://" in word else f"https://{word}" for word in words if "." in word]


def _ask(question: tuple[str, ...]) -> str:
    """Run a command without the user's settings, and return its output, or "" if it fails."""
    # Away from the project, whose settings can name a program for the manager to run.
    with tempfile.TemporaryDirectory() as empty:
        unset = {"GOENV": "off", "npm_config_userconfig": f"{empty}/user", "npm_config_globalconfig": f"{empty}/global"}
        kept = {name: value for name, value in os.environ.items() if not _OVERRIDES.fullmatch(name)}
        try:
            return subprocess.check_output(
                question,
                cwd=empty,
                env=kept | unset | _OFFLINE,
                stdin=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                timeout=_PATIENCE_SECONDS,
                errors="replace",
            )
        except (OSError, subprocess.SubprocessError):
            return ""


def _known_to_cargo() -> list[str]:
    """Read the registries from Cargo's cache, which has a folder `host-hash` for each. No command names them."""
    home = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    words = []
    for path in sorted(home.glob("registry/index/*/config.json")):
        words += [path.parent.name.rpartition("-")[0], str(parse(path.name, read(path)).get("dl", ""))]
    return words
