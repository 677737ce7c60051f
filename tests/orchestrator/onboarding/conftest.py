import subprocess
import sys

import pytest

from feature_loop.config import load_config
from orchestrator.cli import main


class Checkout:
    """A repository that has never seen ralph, whose commands run in this process."""

    def __init__(self, root, monkeypatch, capsys):
        self.root, self._monkeypatch, self._capsys = root, monkeypatch, capsys
        root.mkdir()
        monkeypatch.chdir(root)
        self.git("init", "-q")

    def git(self, *args):
        return subprocess.check_output(["git", *args], cwd=self.root, text=True)

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text)

    def commit(self, files=None):
        self.write(files or {})
        self.git("add", "-A")
        self.git("commit", "-qm", "By the user", "--allow-empty")

    def ralph(self, *args, code=0):
        self._monkeypatch.setattr(sys, "argv", ["ralph", *args])
        result, output = main(), "".join(self._capsys.readouterr())
        assert result == code, output
        return output

    def init(self, files):
        self.write(files)
        self.said = self.ralph("init")
        return load_config(self.root)

    def contents(self):
        return {path: path.read_bytes() for path in self.root.rglob("*") if path.is_file()}


@pytest.fixture
def checkout(tmp_path, monkeypatch, capsys):
    return Checkout(tmp_path / "project", monkeypatch, capsys)
