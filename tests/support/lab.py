"""A small repository whose changes are proved directly, with no backlog and no agent."""

import subprocess

import msgspec

from feature_loop.checks.auditing import apply_rules
from feature_loop.checks.proof import prove
from feature_loop.config import Config
from feature_loop.project.project import Project
from feature_loop.sandboxes.base import Cancellation

UNITTEST = "python3 -S -m unittest {files}"
PYTEST = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python3 -m pytest -q {files}"
CART = "def total(prices):\n    return sum(prices)\n"
TAX = "\n\ndef tax(amount):\n    return amount // 10\n"


def suite(**bodies):
    """A unittest file on `cart`, with a test for each name."""
    tests = "".join(f"\n    def test_{name}(self):\n        {body}\n" for name, body in bodies.items())
    return f"import unittest\n\nimport cart\n\n\nclass Cart(unittest.TestCase):{tests}"


TOTAL = "assert cart.total([1, 2]) == 3"
SHOP = {"cart.py": CART, "tests/__init__.py": "", "tests/test_cart.py": suite(total=TOTAL)}


class Lab:
    def __init__(self, parent, files=SHOP, tests=UNITTEST, **config):
        self.root = parent / "lab"
        self.root.mkdir()
        self.git("init", "-q")
        self.base = self.commit({".gitignore": "__pycache__/\ntarget/\n.ralph/\n", **files})
        self.configure(**{"verify": {"tests": tests}, **config})

    def configure(self, **keys):
        config = msgspec.convert({"sandbox": {"kind": "host"}, **keys}, Config)
        self.project = Project(str(self.root), config, "main")

    def git(self, *args):
        return subprocess.run(["git", *args], cwd=self.root, check=True, capture_output=True, text=True).stdout.strip()

    def commit(self, files, on=None):
        """None removes a file. With `on`, the commit is on no branch."""
        if on:
            self.git("checkout", "-q", "--detach", on)
        for name, text in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if text is None:
                path.unlink()
            else:
                path.write_text(text)
        self.git("add", "-A")
        self.git("commit", "-qm", "A change")
        return self.git("rev-parse", "HEAD")

    def prove(self, files, base=None, cancel=None, **options):
        """Prove a change to the base. The audit's findings are then in `audited`."""
        old = base or self.base
        new = self.commit(files, on=old)
        self.audited = apply_rules(self.project.repo, self.project.config, old, new).findings
        return prove(self.project, None, cancel or Cancellation(), old, new, self.audited, **options)

    def runs(self):
        return sum(log.read_text().count("=== proof at") for log in self.root.glob(".ralph/logs/*/proof.log"))


def found(proof):
    return [(finding.kind, finding.subject) for finding in proof.findings]
