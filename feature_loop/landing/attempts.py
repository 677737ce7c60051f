"""Puts a feature's work away under a ref, so that the feature can be built afresh."""

from collections.abc import Collection

from feature_loop.backlog.features import redo_ref
from feature_loop.git.commits import Commit
from feature_loop.git.signing import write_signed
from feature_loop.paths import conversation_file
from feature_loop.project.branch import Branch
from feature_loop.project.checkouts import agent_checkout
from feature_loop.project.project import Project
from feature_loop.project.subjects import chore_subject


class Attempts:
    """One feature's earlier attempts. Whoever changes them holds the feature's lock."""

    def __init__(self, project: Project, feature: str) -> None:
        self._project = project
        self._repo = project.repo
        self._feature = feature
        self._branch = Branch(project, feature)
        self._records = f"refs/ralph/{self._branch.name}"
        self._tip = project.repo.tip(self._branch.name)  # it is deleted only if nobody has moved it since
        self._checkout = agent_checkout(project, feature)

    def keep(self, elsewhere: Collection[str]) -> str | None:
        """Put all of the present work under a new ref, with these commits from elsewhere. None if there is no work.

        The ref's tree is the newest of it, and its history has the rest.
        """
        repo = self._repo
        refs = self._refs()
        newest_first = [
            self._unsaved(),
            repo.resolve(f"{self._records}/waiting"),
            self._tip,
            *elsewhere,
            *(commit for ref, commit in refs.items() if not ref.endswith("/fork")),
        ]
        commits: list[str] = []
        for original in filter(None, newest_first):
            commit = self._branch.signed(original, f"{self._records}/replaced")  # that may hold a whole former base
            if not any(repo.is_ancestor(commit, later) for later in commits):
                commits.append(commit)
        if not commits:
            return None
        whole = commits[0]
        if len(commits) > 1:
            subject = chore_subject(self._project.config, self._feature, "an earlier attempt")
            whole = write_signed(repo, Commit.read(repo, repo.commit(f"{whole}^{{tree}}", commits, subject)))
        number = 1
        while repo.resolve(ref := f"{self._records}/attempts/{number}") or not repo.swap_ref(ref, None, whole):
            number += 1
        return ref

    def clear(self) -> None:
        """Remove the worktree, the branch, its records and the builder's conversation."""
        sandbox = self._checkout.sandbox
        if sandbox.exists():
            self._checkout.begin_scratch()  # or a removal cut short would look like work that deletes files
        sandbox.destroy()
        sandbox.close()
        conversation_file(self._project.root, self._feature).unlink(missing_ok=True)
        commands = "".join(f"delete {ref} {commit}\n" for ref, commit in self._refs().items())
        if self._tip:
            commands += f"delete refs/heads/{self._branch.name} {self._tip}\n"
        self._repo.git("update-ref", "--no-deref", "--stdin", stdin=commands.encode())

    def _unsaved(self) -> str | None:
        """Commit what is in the worktree, if that is news."""
        if not self._checkout.sandbox.exists():
            return None
        exchanged = self._repo.resolve(f"{self._records}/exchanged")
        self._checkout.open(self._project.base_tip())
        if exchanged:
            self._checkout.adopt(exchanged)
        commit = self._checkout.checkpoint(self._branch.message("work found in the worktree"))
        return None if commit == exchanged else commit

    def _refs(self) -> dict[str, str]:
        """The refs that describe the present work, with their commits."""
        listing = self._repo.git("for-each-ref", "--format=%(refname) %(objectname)", f"{self._records}/")
        refs = dict(line.split() for line in listing.splitlines())
        refs.pop(redo_ref(self._feature), None)
        return {ref: commit for ref, commit in refs.items() if ref.rpartition("/")[0] == self._records}
