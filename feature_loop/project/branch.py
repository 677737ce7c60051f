"""A feature's branch. The agent works on a detached HEAD; only ralph and people move this."""

from collections.abc import Callable, Mapping

from feature_loop.backlog.features import branch_name
from feature_loop.errors import RalphError
from feature_loop.git import worktrees
from feature_loop.project.project import Project
from feature_loop.project.unpushed import documents_off_base


class Conflict(RalphError):
    def __init__(self, branch: str, commit: str, paths: tuple[str, ...]) -> None:
        super().__init__(
            f"{branch} conflicts with {commit[:12]} in {', '.join(paths)}. Resolve it on that branch "
            f"(`git switch {branch} && git merge {commit[:12]}`), commit, and switch back."
        )
        self.paths = paths


class Branch:
    def __init__(self, project: Project, feature: str, name: str | None = None) -> None:
        self.name = name or branch_name(feature)
        self._project = project
        self._repo = project.repo
        self._feature = feature
        self._folder = project.folder(feature)
        self._unpushed_ref = f"refs/ralph/{self.name}/unpushed"  # the user's folder, as last taken in

    def exists(self) -> bool:
        return self._repo.tip(self.name) is not None

    def tip(self) -> str:
        if tip := self._repo.tip(self.name):
            return tip
        raise RalphError(f"The branch {self.name} is gone. Restore it, or resume the feature to start afresh.")

    def create(self) -> None:
        self._forget_unpushed()
        self._repo.swap_ref(f"refs/heads/{self.name}", None, self._project.base_tip())

    def delete(self, tip: str) -> None:
        self.require_free()
        self._repo.git("update-ref", "-d", f"refs/heads/{self.name}", tip)
        self._forget_unpushed()

    def fork_point(self) -> str:
        return self._repo.merge_base(self._project.base_tip(), self.tip())

    def read(self, document: str) -> str | None:
        """A file of the feature's folder, from the commit and never from the worktree."""
        return self._repo.read(self.tip(), f"{self._folder}/{document}")

    def blob(self, document: str) -> str | None:
        return self._repo.resolve(f"{self.tip()}:{self._folder}/{document}")

    def code_changes(self, since: str) -> list[str]:
        return self._repo.code_changes(since, self.tip(), self._project.config.features_dir)

    def write(self, documents: Mapping[str, str], message: str) -> None:
        texts = {f"{self._folder}/{name}": text for name, text in documents.items()}
        self.take_in(self._repo.commit_texts(self.tip(), texts, f"{self._feature}: {message}"))

    def take_in(self, commit: str) -> None:
        """Add a commit, keeping whatever a person has committed meanwhile."""
        if not self.exists():  # deleted by hand, but this work has no other home
            self._repo.swap_ref(f"refs/heads/{self.name}", None, commit)
        self._move(lambda tip: self._joined(tip, commit, f"{self._feature}: join the agent's work"))

    def catch_up(self) -> None:
        """Merge the newest base. In the feature's own folder, the person who wrote to the base wins a conflict."""
        base, message = self._project.base_tip(), f"{self._feature}: merge {self._project.base}"
        self._move(lambda tip: self._joined(tip, base, message, theirs_wins=f"{self._folder}/"))

    def take_documents(self) -> bool:
        """Merge the user's documents that the base does not have in its folder. False if none of it is new."""
        if not (files := documents_off_base(self._project, self._feature)):
            return False
        repo, message = self._repo, f"{self._feature}: take in its documents"
        parent = repo.resolve(self._unpushed_ref) or self.fork_point()
        if (tree := repo.edit_tree(parent, files)) == repo.resolve(f"{parent}^{{tree}}"):
            return False
        commit = repo.commit(tree, [parent], message)
        self._move(lambda tip: self._joined(tip, commit, message, theirs_wins=f"{self._folder}/"))
        repo.git("update-ref", self._unpushed_ref, commit)
        return True

    def restore_shared_files(self) -> list[str]:
        """Undo changes to the files that every feature would conflict on, and name them."""
        config, fork, tip = self._project.config, self.fork_point(), self.tip()
        changed = self._repo.changed(fork, tip, config.index_path, config.learnings_path)
        if changed:
            originals = self._repo.files(fork, *changed)
            tree = self._repo.edit_tree(tip, {path: originals.get(path) for path in changed})
            self.take_in(self._repo.commit(tree, [tip], f"{self._feature}: leave shared files to the wrap-up"))
        return changed

    def require_free(self) -> None:
        if held := worktrees.holder(self._repo, self.name):
            raise worktrees.CheckoutInTheWay(f"{self.name} is checked out in {held[0]}. Switch to another branch.")

    def _forget_unpushed(self) -> None:
        if self._repo.resolve(self._unpushed_ref):
            self._repo.git("update-ref", "-d", self._unpushed_ref)

    def _move(self, target: Callable[[str], str]) -> None:
        while (new := target(tip := self.tip())) != tip:
            self.require_free()
            if self._repo.swap_ref(f"refs/heads/{self.name}", tip, new):
                return

    def _joined(self, tip: str, commit: str, message: str, theirs_wins: str | None = None) -> str:
        if self._repo.is_ancestor(tip, commit):
            return commit
        if self._repo.is_ancestor(commit, tip):
            return tip
        merged = self._repo.merge(tip, commit)
        if any(not (theirs_wins and path.startswith(theirs_wins)) for path in merged.conflicts):
            raise Conflict(self.name, commit, merged.conflicts)
        tree = merged.tree
        if merged.conflicts:
            ours, theirs = (self._repo.files(side, *merged.conflicts) for side in (tip, commit))
            # A file that was taken in before it was pushed is no news, and must not undo the work since.
            seen = self._repo.files(last, *merged.conflicts) if (last := self._repo.resolve(self._unpushed_ref)) else {}
            stale = {path for path, entry in seen.items() if theirs.get(path) == entry}
            tree = self._repo.edit_tree(tree, {p: (ours if p in stale else theirs).get(p) for p in merged.conflicts})
        return self._repo.commit(tree, [tip, commit], message)
