"""A feature's worktree, kept in step with its branch so that nothing written there is lost."""

import contextlib

from feature_loop.errors import RalphError, Trouble
from feature_loop.git.worktrees import CheckoutInTheWay
from feature_loop.paths import conversation_file
from feature_loop.project.branch import Branch, Conflict
from feature_loop.project.checkouts import agent_checkout
from feature_loop.project.history import History
from feature_loop.project.kept import Kept
from feature_loop.project.project import Project
from feature_loop.sandboxes.base import Cancellation
from feature_loop.sandboxes.checkout import Checkout
from feature_loop.text import some


class Workspace:
    """Moves a feature's work between its checkout, where the agent writes, and its branch."""

    def __init__(self, project: Project, feature: str, branch: Branch, cancel: Cancellation) -> None:
        self.checkout: Checkout = agent_checkout(project, feature, cancel)
        self.kept = Kept(project, branch)
        self._repo = project.repo
        self._project = project
        self._feature = feature
        self._cancel = cancel
        self._copied = False
        self._just_saved = False
        self._branch = branch
        # What last crossed between the two, to tell new work from a branch that a person has reset.
        self._exchanged_ref = f"refs/ralph/{branch.name}/exchanged"
        # Work that could not go onto the branch yet.
        self._waiting_ref = f"refs/ralph/{branch.name}/waiting"
        # A merge whose conflicts are not all resolved.
        self._merging_ref = f"refs/ralph/{branch.name}/merging"

    def recover(self) -> None:
        """Keep what a killed process left behind."""
        waiting = self._repo.resolve(self._waiting_ref)
        if waiting:
            self._publish(waiting)
        if self.checkout.sandbox.exists():
            self.checkout.open(self._project.base_tip())
            exchanged = self._repo.resolve(self._exchanged_ref)
            adopted = exchanged is not None and self.checkout.adopt(exchanged)
            self.save("work found in the worktree")
            # What setup built in another kind of sandbox would not run here, and a pod keeps an earlier run's settings.
            if adopted or (self.checkout.sandbox.keeps_running and not self.checkout.merging):
                self._remove()
                self.checkout = agent_checkout(self._project, self._feature, self._cancel)

    def load(self) -> str:
        """Bring the worktree to the branch's tip, which a person may have moved."""
        self._branch.require_free()
        tip = self._branch.tip()
        self._just_saved = False
        if tip != self.checkout.commit:
            self.checkout.load(tip)
            self._repo.git("update-ref", self._exchanged_ref, tip)
        if not self._copied:  # at every start: the last may have been killed, or the user has mended a file since
            self.checkout.copy_in()
            self._copied = True
        return tip

    def save(self, message: str) -> None:
        """Commit what is in the worktree, and put on the branch what may land.

        The rest goes to a ref of its own, and so does an unfinished merge.
        """
        message = self._branch.message(message)
        try:
            self._save(message)
        except (Conflict, CheckoutInTheWay, Trouble):
            raise
        except RalphError:  # `git gc --prune=now` takes objects on their way to the branch; the files still have them
            exchanged = self._repo.resolve(self._exchanged_ref)
            if not exchanged:
                raise
            self._repo.reread()
            self.checkout.mend(exchanged)
            self._save(message)

    def _save(self, message: str) -> None:
        commit = self.checkout.checkpoint(message)
        if commit and self.checkout.merging:
            self._repo.git("update-ref", "--create-reflog", self._merging_ref, commit, env=self._repo.identity)
        elif commit and commit != self._repo.resolve(self._exchanged_ref):
            try:
                self._publish(commit, message)
            except RalphError:
                self._repo.git("update-ref", self._waiting_ref, commit)
                raise
        self._just_saved = True

    def close(self) -> None:
        """Let go of the sandbox. A worktree stays for people to look at; a pod goes once its work is saved."""
        saved = self.checkout.commit is not None and not self.checkout.merging
        if saved and self.checkout.sandbox.keeps_running:
            with contextlib.suppress(RalphError):
                self.checkout.sandbox.destroy()
        self.checkout.sandbox.close()

    def destroy(self) -> None:
        """Remove the worktree, but only once all that is in it is on the branch, or kept."""
        if not self._just_saved:
            self.recover()
        self.kept.drop_if_empty()
        self._remove()
        conversation_file(self._project.root, self._feature).unlink(missing_ok=True)

    def _remove(self) -> None:
        # The refs go first, or a removal cut short would look like work that deletes files.
        self._repo.update_refs(f"delete {self._exchanged_ref}", f"delete {self._merging_ref}")
        if self.checkout.sandbox.exists():
            self.checkout.begin_scratch()
        self.checkout.sandbox.destroy()

    def _publish(self, commit: str, checkpoint_message: str | None = None) -> None:
        fit, held = self.kept.sift(commit, checkpoint_message)
        if held:
            names = some([str(item) for item in held], separator=" ")
            self._project.journal.emit("warning", self._feature, f"Held back, and kept at {self.kept.ref}: {names}")
        self._branch.take_in(History(self._project, self._feature, self._branch).carried_over(fit))
        commands = [f"update {self._exchanged_ref} {commit}"]
        if self._repo.resolve(self._waiting_ref):  # deleting a ref is slow, even one that is not there
            commands.append(f"delete {self._waiting_ref}")
        self._repo.update_refs(*commands)
