"""A seeded user, who goes on working in the repository while ralph builds in it."""

import os
import random
import subprocess
from collections.abc import Sequence

from benchmarks.aftermath import USER, USER_MARK
from feature_loop.backlog.features import branch_name
from tests.support.shop import INDEX, Shop

# How often each of the methods below is drawn.
HABITS = {
    "commit": 4,
    "amend": 3,
    "amend_away": 3,
    "reset": 3,
    "reset_past_landing": 1,
    "rebase": 2,
    "stop_in_rebase": 1,
    "pull": 2,
    "stash": 2,
    "pop": 2,
    "edit": 3,
    "switch": 3,
    "tag": 1,
    "clean": 3,
    "gc": 2,
    "prune_worktrees": 1,
    "edit_spec": 2,
    "move_folder": 2,
    "break_base": 1,
    "tidy": 3,
}


class User:
    """Each habit is a few git commands. Any may fail, on a lock of ralph's or on the user's own mess."""

    def __init__(self, shop: Shop, features: Sequence[str], dice: random.Random) -> None:
        self.commands: list[str] = []  # since it was last emptied, for the log
        self._shop, self._features, self._dice = shop, features, dice
        self._env = {**os.environ, "GIT_AUTHOR_NAME": USER, "GIT_COMMITTER_NAME": USER, "GIT_EDITOR": "true"}
        self._written = 0
        self._start = shop.git("rev-parse", "HEAD")  # never rewritten: it holds the backlog
        self._colleague = shop.out / "colleague"
        self._git("clone", "-q", ".", str(self._colleague))
        self._git("remote", "add", "origin", str(self._colleague))
        self._git("branch", "side")
        self._append("notes/first")
        self._git("stash", "--include-untracked")  # for the agent's `git stash pop` to find

    def do(self, habit: str) -> None:
        """Carries out a habit. A feature's branch is only looked at, so the user first leaves it."""
        if self._branch().startswith("feature/") and not self._git("switch", "main"):
            self._git("switch", "--force", "main")
        getattr(self, habit)()

    def commit(self) -> None:
        self._commit(self._append(f"notes/{self._written}"))

    def amend(self) -> None:
        if self._may_rewrite("HEAD~"):
            self._commit(self._append(f"notes/{self._written}"), "--amend", "--no-edit")

    def amend_away(self) -> None:
        """Takes out of the last commit the notes that it added."""
        added = self._read("diff", "--name-only", "--diff-filter=A", "HEAD~", "HEAD", "--", "notes*").split()
        if added and self._may_rewrite("HEAD~") and self._git("rm", "-qf", "--", *added):
            self._git("commit", "--amend", "--no-edit", "--allow-empty", "--", *added)

    def reset(self) -> None:
        target = f"HEAD~{self._dice.randint(1, 2)}"
        if self._may_rewrite(target):
            self._git("reset", "--hard", target)

    def reset_past_landing(self) -> None:
        landing = self._read("log", "-1", "--first-parent", "--grep=^Ralph-Feature:", "--format=%H")
        if landing:
            self._git("reset", "--hard", f"{landing}~")

    def rebase(self) -> None:
        onto = self._dice.choice(["side", "HEAD~2"])
        if self._may_rewrite(onto) and not self._git("rebase", "--autostash", "--force-rebase", onto):
            self._git("rebase", "--abort")
        self._drop_conflicts()

    def stop_in_rebase(self) -> None:
        if self._may_rewrite("HEAD~"):
            self._git("rebase", "--rebase-merges", "--exec", "false", "HEAD~")

    def pull(self) -> None:
        name = f"pulled-{self._written}"
        (self._colleague / name).write_text(self._line())
        self._git("-C", str(self._colleague), "add", name)
        self._git("-C", str(self._colleague), "commit", "-m", "By a colleague")
        how = self._dice.choice(["--rebase", "--no-rebase"])
        if not self._git("pull", how, "origin", "main"):
            self._git("rebase" if how == "--rebase" else "merge", "--abort")

    def stash(self) -> None:
        self.edit()
        self._git("stash", "--include-untracked")

    def pop(self) -> None:
        self._git("stash", "pop")
        self._drop_conflicts()

    def edit(self) -> None:
        """Leaves an edit uncommitted, often in a file that a landing or a wrap-up is about to change."""
        self._append(self._dice.choice(["app.txt", "shared.txt", INDEX, f"notes/{self._written}", self._spec()]))

    def switch(self) -> None:
        target = self._dice.choice(["main", "side", "new", "new", branch_name(self._dice.choice(self._features))])
        if target == "new":
            self._git("switch", "--create", f"topic-{self._line().strip()}")
        else:
            self._git("switch", target)

    def tag(self) -> None:
        self._git("tag", self._line().strip())

    def clean(self) -> None:
        self._git("clean", "-fdx")

    def gc(self) -> None:
        self._git("gc", "--prune=now")

    def prune_worktrees(self) -> None:
        self._git("worktree", "prune")

    def edit_spec(self) -> None:
        self._commit(self._append(self._spec()))

    def move_folder(self) -> None:
        """Renames the user's own folder, or the one that the agents are adding files to."""
        folder = self._dice.choice(["notes", "src"])
        moved = f"{folder}-{self._line().strip()}"
        if self._git("mv", folder, moved):
            self._git("commit", "-m", "Move a folder", "--", folder, moved)

    def break_base(self) -> None:
        self._commit(self._append("broken"))

    def revert(self) -> None:
        """Reverts one of the last landings by hand, and gives up on a conflict outside the documents."""
        landings = self._read("log", "-2", "--first-parent", "--grep=^Ralph-Feature:", "--format=%H").split()
        if not landings or self._git("revert", "--no-edit", "-m", "1", self._dice.choice(landings)):
            return
        conflicts = self._read("diff", "--name-only", "--diff-filter=U").split()
        in_documents = conflicts and all(path.startswith("docs/") for path in conflicts)
        if not (in_documents and self._git("checkout", "HEAD", "--", *conflicts) and self._git("revert", "--continue")):
            self._git("revert", "--abort")

    def tidy(self) -> None:
        """Gets out of ralph's way: back on main, with everything committed and the gate green."""
        for operation, marker in (("rebase", "rebase-merge"), ("merge", "MERGE_HEAD")):
            if (self._shop.root / ".git" / marker).exists() and not self._git(operation, "--abort"):
                self._git(operation, "--quit")
        self._drop_conflicts()
        if self._branch() != "main" and not self._git("switch", "main"):
            self._git("switch", "--force", "main")
        for file in list(self._shop.root.rglob("broken*")):
            if ".git" not in file.parts:
                file.unlink(missing_ok=True)
        self._git("add", "--all")
        self._git("commit", "-m", "Tidy up")

    def _spec(self) -> str:
        return f"docs/features/{self._dice.choice(self._features)}/spec.md"

    def _line(self) -> str:
        self._written += 1
        return f"{USER_MARK}{self._written}\n"

    def _append(self, name: str) -> str:
        file = self._shop.root / name
        file.parent.mkdir(exist_ok=True)
        with file.open("a") as writer:
            writer.write(f"\n{self._line()}")
        self.commands.append(f"write {name}")
        return name

    def _commit(self, name: str, *flags: str) -> None:
        if self._git("add", name):
            self._git("commit", *(flags or ("-m", f"Write {name}")), "--", name)

    def _drop_conflicts(self) -> None:
        if self._read("ls-files", "--unmerged"):
            self._git("reset", "--hard")

    def _branch(self) -> str:
        return self._read("branch", "--show-current")

    def _may_rewrite(self, kept: str) -> bool:
        return self._run("merge-base", "--is-ancestor", self._start, kept).returncode == 0

    def _git(self, *args: str) -> bool:
        done = self._run(*args)
        complaint = " ".join(done.stderr.split())[:100]
        self.commands.append(f"git {' '.join(args)}" + (f" [failed: {complaint}]" if done.returncode else ""))
        return done.returncode == 0

    def _read(self, *args: str) -> str:
        return self._run(*args).stdout.strip()

    def _run(self, *args: str) -> subprocess.CompletedProcess[str]:
        streams = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        return subprocess.run(["git", *args], cwd=self._shop.root, env=self._env, **streams)


class PushingUser(User):
    """Brings main up to date with GitHub before each habit, and pushes what became of it, by force if need be."""

    def do(self, habit: str) -> None:
        with self._shop.hub.lock:
            self._git("fetch", "origin", "main")
            if self._branch() != "main":
                self._git("branch", "--force", "--no-track", "main", "origin/main")
            elif not self._git("merge", "--ff-only", "--autostash", "origin/main"):
                self._git("reset", "--hard", "origin/main")
            self._drop_conflicts()
            is_current = self._read("rev-parse", "main") == self._shop.hub.tip()
            super().do(habit)
            if is_current:  # or a lock was in the way, and the push would drop what the user has never seen
                self._git("push", "--force", "origin", "main")

    def look(self) -> None:
        """Only catches up."""
