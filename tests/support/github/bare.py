"""The repository as GitHub holds it. Only a push from outside meets the hook."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

# Pushes and requests may want one ref at once, and any two deletions want packed-refs.
_CONFIG = """[core]
filesRefLockTimeout = 60000
packedRefsTimeout = 60000
[receive]
hideRefs = refs/pull
autogc = false
"""


class Bare:
    def __init__(self, path):
        self.path = path
        (path / "hub").mkdir(parents=True)
        self._env = {**os.environ, "GIT_COMMITTER_NAME": "GitHub", "GIT_COMMITTER_EMAIL": "noreply@example.com"}
        self.git("init", "-q", "--bare", "--template=")
        with (path / "config").open("a") as config:
            config.write(_CONFIG)
        (path / "hooks").mkdir()
        shutil.copy(Path(__file__).with_name("pre-receive"), path / "hooks")
        for name in ("protected", "queued", "bypassed", "pushes"):
            self.tell_hook(name, "")

    def tell_hook(self, name, value):
        (self.path / "hub" / "next").write_text(str(value))
        (self.path / "hub" / "next").replace(self.path / "hub" / name)

    def lines(self, name):
        return (self.path / "hub" / name).read_text().splitlines()

    def _run(self, *args, stdin="", cwd=None):
        return subprocess.run(
            ["git", *args], cwd=cwd or self.path, env=self._env, input=stdin, capture_output=True, text=True
        )

    def git(self, *args, **options):
        done = self._run(*args, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def branches(self):
        listed = self.git("for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads")
        return dict(line.split() for line in listed.splitlines())

    def move(self, branch, new, old):
        """False if a push came first, since pushes do not wait for requests. An `old` of None is a new branch."""
        if self._run("update-ref", f"refs/heads/{branch}", new, old or "").returncode == 0:
            return True
        assert self.branches().get(branch) != old
        return False

    def show(self, commit, path):
        done = self._run("show", f"{commit}:{path}")
        return done.stdout if done.returncode == 0 else None

    def contains(self, commit, ancestor):
        return self._run("merge-base", "--is-ancestor", ancestor, commit).returncode == 0

    def merged_tree(self, base, head):
        """None for a conflict."""
        done = self._run("merge-tree", "--write-tree", base, head)
        assert done.returncode in (0, 1), done.stderr
        return done.stdout.strip() if done.returncode == 0 else None

    def combine(self, base, head, method, message):
        """The commit that the base would move to; None for a conflict."""
        if method == "rebase":
            return self._in_checkout(head, {}, ["rebase", "--force-rebase", base])
        parents = ["-p", base, "-p", head] if method == "merge" else ["-p", base]
        tree = self.merged_tree(base, head)
        return tree and self.git("commit-tree", tree, *parents, stdin=message)

    def commit(self, parent, files, message):
        return self._in_checkout(parent, files, ["commit", "--allow-empty", "-m", message])

    def _in_checkout(self, start, files, command):
        """In a repository of its own: a worktree that is half made would fail the pushes that come meanwhile."""
        with tempfile.TemporaryDirectory(dir=self.path.parent) as folder:
            self.git("init", "-q", "--template=", folder)
            shutil.rmtree(objects := Path(folder, ".git", "objects"))
            objects.symlink_to(self.path / "objects")
            self.git("checkout", "-q", "--detach", start, cwd=folder)
            for name, text in files.items():
                file = Path(folder, name)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.unlink() if text is None else file.write_text(text)
            self.git("add", "--all", cwd=folder)
            # Maintenance here would take the shared objects for garbage.
            worked = self._run("-c", "maintenance.auto=false", *command, cwd=folder).returncode == 0
            return self.git("rev-parse", "HEAD", cwd=folder) if worked else None
