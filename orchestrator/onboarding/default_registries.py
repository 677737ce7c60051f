"""Asks a package manager where it downloads from when nothing is configured, as in a container."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from orchestrator.onboarding.stacks.base import Recipe, parse, read

_PATIENCE_SECONDS = 20
# No command of pip's names the host of the files. Its private module is read in a subprocess, where it may fail.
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
    """Empty if the manager cannot say."""
    if recipe.language == "Rust":
        words = _known_to_cargo()
    else:
        questions = [_QUESTIONS[name] for name in (recipe.language, recipe.manager) if name in _QUESTIONS]
        words = [word for question in questions for word in re.split(r"[\s,|]+", _ask(question))]
    return [word if "://" in word else f"https://{word}" for word in words if "." in word]


def _ask(question: tuple[str, ...]) -> str:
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
    """Cargo has no such command, but keeps each registry's own settings in a folder named `host-hash`."""
    home = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    words = []
    for path in sorted(home.glob("registry/index/*/config.json")):
        words += [path.parent.name.rpartition("-")[0], str(parse(path.name, read(path)).get("dl", ""))]
    return words
