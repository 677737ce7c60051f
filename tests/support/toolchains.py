"""Real compilers and runners, for tests whose PATH is bare and whose home is new."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest

REAL_ENVIRONMENT = dict(os.environ)
PROGRAMS = {"node": ("node", "npm", "npx"), "go": ("go",), "cargo": ("cargo", "rustc", "rustdoc")}


@cache
def _located(program):
    path = shutil.which(program, path=REAL_ENVIRONMENT["PATH"])
    rustup = path and shutil.which("rustup", path=Path(path).parent)
    if rustup and program in PROGRAMS["cargo"]:  # its stand-ins look for the real ones in the home folder
        return subprocess.check_output([rustup, "which", program], env=REAL_ENVIRONMENT, text=True).strip()
    return path


@pytest.fixture
def toolchain(private_home, tmp_path_factory, monkeypatch):
    """`toolchain("go")` puts Go on the PATH, or skips the test. So do "node" and "cargo"."""
    folder = private_home / "toolchains"
    folder.mkdir()
    monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    # In a file, since a sandbox passes on few variables.
    settings = private_home / ".config" / "go" / "env"
    settings.parent.mkdir(parents=True, exist_ok=True)
    settings.write_text(f"GOCACHE={tmp_path_factory.getbasetemp() / 'go-cache'}\nGOPROXY=off\n")

    def use(name):
        for program in PROGRAMS[name]:
            # Links, since the program's own folder may hold a real agent too.
            (folder / program).symlink_to(_located(program) or pytest.skip(f"{program} is not installed"))

    return use
