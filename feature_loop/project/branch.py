"""A feature's branch. The agent works on a detached HEAD; only ralph and people move this.

A branch that catches up with a rewritten upstream is rebuilt without its history; a stacked one keeps its own commits.
If that conflicts, the agent merges a stand-in that has the fork point as a parent.
"""

import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress

from feature_loop.backlog.features import branch_name, redo_ref
from feature_loop.errors import GitError, RalphError
from feature_loop.git import signing, worktrees
from feature_loop.git.repo import Entry, Merged
from feature_loop.project.merging import merge, replay
from feature_loop.project.project import Project
from feature_loop.project.subjects import chore_subject
from feature_loop.project.unpushed import documents_off_base

# Why a branch moved, in its reflog. Any other reason is a person's.
_MOVED, _TOOK_IN = "ralph", "ralph: take in work"


class Conflict(RalphError):
    def __init__(self, branch: str, commit: str, paths: tuple[str, ...]) -> None:
        super().__init__(
            f"{branch} conflicts with {commit[:12]} in {', '.join(paths)}. Resolve it on that branch "
            f"(`git switch {shlex.quote(branch)} && git merge {commit[:12]}`), commit, and switch back."
        )
        self.commit = commit
        self.paths = paths


class Branch:
    """A branch with an upstream, which it starts from and catches up with, and a recorded fork point.

    The feature's change is the difference between the fork point and the tip. Git's merge base cannot stand in for
    it: once the user has amended or reset the upstream, that would count the commits that they dropped as the
    feature's own.

    The upstream is the base, or for a stacked feature a ref of its own, which holds its parents' work.
    """

    def __init__(self, project: Project, feature: str, name: str | None = None) -> None:
        self.name = name or branch_name(feature)
        self._project = project
        self._repo = project.repo
        self._feature = feature
        self._folder = project.folder(feature)
        self._ref = f"refs/heads/{self.name}"
        # A ref, so that it outlasts the state file, and keeps a dropped commit from `git gc`.
        self._fork_ref = f"refs/ralph/{self.name}/fork"
        self._stack_ref = f"refs/ralph/{self.name}/upstream"
        self._former_ref = f"refs/ralph/{self.name}/former"  # descends from all that a stacked branch was built on
        self._stand_in_ref = f"refs/ralph/{self.name}/stand-in"  # for a rewritten upstream, in a merge that conflicts
        self._replaced_ref = f"refs/ralph/{self.name}/replaced"  # descends from every history that the branch has shed
        self._unpushed_ref = f"refs/ralph/{self.name}/unpushed"  # the user's folder, as last taken in
        self.untidy_ref = f"refs/ralph/{self.name}/untidy"  # descends from every history that tidying has replaced
        self.seen_ref = f"refs/ralph/{self.name}/seen"  # the commit that a person last decided on
        self.checkpoint_trailer = f"Ralph-Checkpoint: {feature}"  # on ralph's own commits, which tidying folds away
        self.agent_trailer = f"Assisted-by: ralph ({feature})"  # on the commits that they were folded into

    @property
    def is_stacked(self) -> bool:
        return self._repo.resolve(self._stack_ref) is not None

    @property
    def upstream(self) -> str:
        """A ref."""
        return self._stack_ref if self.is_stacked else self._project.base_ref

    def stack_on(self, commit: str | None) -> None:
        """Make a commit the upstream, or with None the base. The branch itself moves when it catches up."""
        if commit == self._repo.resolve(self._stack_ref):
            return
        if commit:
            self._repo.update_refs(f"update {self._stack_ref} {commit}", self._remembering(self._former_ref, commit))
        else:
            self._repo.update_refs(f"delete {self._stack_ref}")

    def former_upstreams(self) -> list[str]:
        """A commit whose history is none of the feature's own work, if the branch has ever been stacked."""
        former = self._repo.resolve(self._former_ref)
        return [former] if former else []

    def exists(self) -> bool:
        return self._repo.tip(self.name) is not None

    def tip(self) -> str:
        tip = self._repo.tip(self.name)
        if not tip:
            raise RalphError(f"The branch {self.name} is gone. Restore it, or resume the feature to start afresh.")
        return tip

    def upstream_tip(self) -> str:
        """The upstream's newest commit. The base stands in for an upstream that is gone."""
        return self._repo.resolve(self.upstream) or self._project.base_tip()

    def create(self) -> None:
        """Start the branch at its upstream's tip."""
        start = self.upstream_tip()
        self._repo.update_refs(*self._forgetting(), f"update {self._fork_ref} {start}")
        self._repo.swap_ref(self._ref, None, start)

    def delete(self, tip: str) -> None:
        """Delete the branch and its records, unless it has moved from `tip`."""
        self.require_free()
        records = [f"delete {ref}" for ref in (self._fork_ref, self._stack_ref, self._former_ref)]
        self._repo.update_refs(f"delete {self._ref} {tip}", *records, *self._forgetting())

    def fork_point(self, commit: str | None = None) -> str:
        """The commit of the upstream's that the tip, or this commit of the branch, was built on."""
        repo = self._repo
        commit = commit or self.tip()
        upstream = self.upstream_tip()
        if self._has_merged_stand_in(commit):
            return repo.resolve(f"{self._stand_in_ref}^2") or upstream
        recorded = repo.resolve(self._fork_ref) or repo.fork_in_reflog(self.upstream, commit)
        try:
            shared = repo.merge_base(upstream, commit)
        except GitError as error:
            raise GitError(self._unrelated(recorded)) from error
        if not (recorded and repo.is_ancestor(recorded, commit)):  # a person has rebased the branch
            return shared
        if repo.is_ancestor(recorded, upstream):
            return recorded if repo.is_ancestor(shared, recorded) else shared  # the upstream has been merged in since
        # A user who merged the feature by hand has undone that. Counted as dropped, its work would leave the branch.
        if self._has_own_commits(f"{upstream}..{recorded}") and not self._has_own_commits(f"{shared}..{upstream}"):
            return shared
        return recorded

    def has_dropped_commits(self, commit: str) -> bool:
        """Whether the history of this commit of the branch holds commits that the upstream has since dropped."""
        if self._has_merged_stand_in(commit):
            return True
        return not self._repo.is_ancestor(self.fork_point(commit), self.upstream_tip())

    def has_shed(self, commit: str) -> bool:
        """Whether a commit builds on history that the branch gave up when its upstream was rewritten."""
        repo = self._repo
        replaced = repo.resolve(self._replaced_ref)
        return replaced is not None and not repo.is_ancestor(repo.merge_base(replaced, commit), self.tip())

    def foreign_commits(self) -> int:
        """Count the branch's commits that the upstream lacks, or return 0 if git shows that ralph made the branch."""
        # Not from the fork point: a commit that the user has moved from the upstream to this branch is theirs.
        span = f"{self.upstream_tip()}..{self.tip()}"
        if self._repo.resolve(self._fork_ref) or self._has_own_commits(span):
            return 0
        return int(self._repo.git("rev-list", "--count", span, "--"))

    def adopt(self) -> None:
        """Take all the commits that the upstream lacks for the feature's own."""
        with suppress(GitError):  # they share no history, which `fork_point` explains
            self._record_fork(self._repo.merge_base(self.upstream_tip(), self.tip()))

    def take_in_update(self, update: str, upstream: str) -> None:
        """Add a merge that was made elsewhere of this commit of the upstream's, which becomes the fork point."""
        self.take_in(update)
        self._record_fork(upstream)

    def taken_from(self) -> list[str]:
        """The commits from which the branch last took the user's documents."""
        unpushed = self._repo.resolve(self._unpushed_ref)
        return [unpushed, self.fork_point()] if unpushed else [self.fork_point()]

    def record_fork_point(self, merged: str | None = None) -> None:
        """Store the fork point as it is now, while the upstream still shows it.

        `merged` is a commit of the upstream's that was just merged in, and that the user may have dropped meanwhile.
        """
        if merged and self._repo.is_ancestor(self._fork_ref, merged):
            self._record_fork(merged)
        self._record_fork(self.fork_point())

    def read(self, document: str) -> str | None:
        """Read a file of the feature's folder, from the commit and never from the worktree."""
        return self._repo.read(self.tip(), f"{self._folder}/{document}")

    def blob(self, document: str) -> str | None:
        """The id of a file of the feature's folder."""
        return self._repo.resolve(f"{self.tip()}:{self._folder}/{document}")

    def code_changes(self, since: str) -> list[str]:
        """The files that have changed since a commit, apart from the features' documents."""
        return self._repo.code_changes(since, self.tip(), self._project.config.features_dir)

    def has_built(self, since: str) -> bool:
        """Whether a file outside the features folder has changed. Notes or a picture in there show no work done."""
        return bool(self._repo.changed(since, self.tip(), without=[self._project.config.features_dir]))

    def message(self, what: str) -> str:
        """Word the message of a commit that ralph makes on the branch."""
        return f"{chore_subject(self._project.config, self._feature, what)}\n\n{self.checkpoint_trailer}"

    def signed(self, commit: str, *others: str) -> str:
        """The commit, with the feature's own history signed, if git signs. What is pushed, or in `others`, stays."""
        if not self._repo.signs:
            return commit
        return signing.signed(self._repo, commit, [*self._beneath(commit), signing.PUSHED, *others])

    def lacks_signatures(self, commit: str) -> bool:
        """Whether git signs, and the feature's own history up to this commit, pushed or not, is not all signed."""
        return self._repo.signs and signing.lacks_signatures(self._repo, commit, self._beneath(commit))

    def sign(self, pushed_too: bool) -> bool:
        """Sign a branch that was begun unsigned, and say if it moved. With `pushed_too` it sheds what it has pushed."""
        if not self._repo.signs:
            return False

        def copied(tip: str) -> str:
            if not (pushed_too and self.lacks_signatures(tip)):
                return tip  # every move signs the rest
            copy = signing.signed(self._repo, tip, self._beneath(tip))
            self._repo.update_refs(self._remembering(self._replaced_ref, tip))
            return copy

        before = self.tip()
        self._move(copied)
        return self.tip() != before

    def write(self, documents: Mapping[str, str], message: str) -> None:
        """Commit files in the feature's folder."""
        texts = {f"{self._folder}/{name}": text for name, text in documents.items()}
        self.take_in(self._repo.commit_texts(self.tip(), texts, self.message(message)))

    def edit(self, edits: Mapping[str, Entry | None], message: str) -> None:
        """Commit these files, or with None their removal."""
        tip = self.tip()
        self.take_in(self._repo.commit(self._repo.edit_tree(tip, edits), [tip], self.message(message)))

    def take_in(self, commit: str) -> None:
        """Add a commit, keeping whatever a person has committed meanwhile."""
        if not self.exists():  # deleted by hand, but this work has no other home
            self._repo.swap_ref(self._ref, None, commit)
        commit = self.signed(commit)  # before the join: the branch has only the copies of its history
        self._move(lambda tip: self._join(self.signed(tip), commit, "join the agent's work"), _TOOK_IN)

    def rewrite(self, tidied: Callable[[str], str]) -> None:
        """Move the branch to what `tidied` makes of its tip: the same tree with another history. The old is kept."""

        def keeping_the_old(tip: str) -> str:
            new = tidied(tip)
            if new != tip:  # first, or a crash could leave a worktree on a history that nothing accounts for
                self._repo.update_refs(self._remembering(self.untidy_ref, tip))
            return new

        self._move(keeping_the_old)

    def added_by_hand(self) -> list[str]:
        """The commits that a person has put on the branch, as far as its reflog tells. A rebase only copies."""
        added, earlier = [], [self.upstream_tip()]
        for commit, reason in reversed(self._moves()):
            if not reason.startswith((_MOVED, "rebase")):
                added += self._repo.git("rev-list", commit, "--not", *earlier, "--").split()
            earlier.append(commit)
        return added

    def catch_up(self, keep_history: bool = False) -> None:
        """Merge the upstream's tip, which becomes the fork point. What the upstream has dropped goes from here too.

        With `keep_history` it goes from the files alone, and the branch only moves forward.
        """
        upstream = self.upstream_tip()
        message = f"merge {self._project.base}"

        def merge_into(tip: str) -> str:
            if not self.has_dropped_commits(tip):
                return self._join(tip, upstream, message, user_wins=True)
            tree = self._own_change_on(tip, upstream)
            if not keep_history:
                return self._rebuild(tip, upstream, tree)
            if self._repo.is_ancestor(upstream, tip):  # through a stand-in
                return tip
            return self._repo.commit(tree, [tip, upstream], self.message(message))

        self._move(merge_into)
        self._record_fork(upstream)
        if keep_history:
            self._repo.update_refs(f"delete {self._stand_in_ref}")

    def replayed(self, commit: str, onto: str, tree: str) -> str:
        """Copy a stacked branch's own commits onto another commit, and end with this tree. No ref moves."""
        others = [self.fork_point(commit), self.upstream_tip(), *self.former_upstreams()]
        return replay(self._project, commit, others, onto, tree, self.message("the rest of its work"))

    def take_documents(self) -> bool:
        """Merge the user's documents that the base does not have in its folder. False if none of them is new."""
        files = documents_off_base(self._project, self._feature)
        if not files:
            return False
        repo = self._repo
        parent = repo.resolve(self._unpushed_ref) or self.fork_point()
        tree = repo.edit_tree(parent, files)
        if tree == repo.resolve(f"{parent}^{{tree}}"):
            return False
        message = "take in its documents"
        commit = self.signed(repo.commit(tree, [parent], self.message(message)))
        # From `parent`, which a tidied history no longer has.
        self._move(lambda tip: self._join(tip, commit, message, user_wins=True, since=parent))
        self._repo.update_refs(f"update {self._unpushed_ref} {commit}")
        return True

    def restore_shared_files(self) -> list[str]:
        """Undo changes to the files that every feature would conflict on, and name them."""
        config, fork, tip = self._project.config, self.fork_point(), self.tip()
        changed = self._repo.changed(fork, tip, config.index_path, config.learnings_path)
        if changed:
            tree = self._repo.with_files_of(tip, fork, changed)
            self.take_in(self._repo.commit(tree, [tip], self.message("leave shared files to the wrap-up")))
        return changed

    def require_free(self) -> None:
        """Raise if the user has the branch checked out."""
        held = worktrees.holder(self._repo, self.name)
        if held:
            raise worktrees.CheckoutInTheWay(f"{self.name} is checked out in {held[0]}. Switch to another branch.")

    def _own_change_on(self, tip: str, upstream: str) -> str:
        """The tree of a rewritten upstream with the feature's own change."""
        repo, fork = self._repo, self.fork_point(tip)
        if self.former_upstreams():
            self._repo.update_refs(self._remembering(self._former_ref, fork))
        merged = merge(self._project, tip, upstream, since=fork)
        try:
            return self._settled(tip, upstream, merged, user_wins=True)
        except Conflict as conflict:
            # A plain `git merge` of this counts from the fork point, and so takes out what was dropped.
            what = f"{self._project.base}, as rewritten"
            subject = chore_subject(self._project.config, self._feature, what, default=what)
            stand_in = self.signed(repo.commit(f"{upstream}^{{tree}}", [fork, upstream], subject), fork)
            self._repo.update_refs(f"update {self._fork_ref} {fork}", f"update {self._stand_in_ref} {stand_in}")
            raise Conflict(self.name, stand_in, conflict.paths) from None

    def _rebuild(self, tip: str, upstream: str, tree: str) -> str:
        """Commit that tree on the upstream, with none of the old history. A stacked branch keeps its own commits."""
        repo = self._repo
        commands = [self._remembering(self._replaced_ref, tip)]
        parent = upstream
        if unpushed := repo.resolve(self._unpushed_ref):  # later documents are merged from here
            documents = repo.edit_tree(upstream, repo.files(unpushed, self._folder))
            parent = self.signed(repo.commit(documents, [upstream], self.message("take in its documents")))
            commands.append(f"update {self._unpushed_ref} {parent}")
        self._repo.update_refs(*commands)
        if self.former_upstreams():
            return self.replayed(tip, parent, tree)
        return repo.commit(tree, [parent], self.message(f"its work so far, on the rewritten {self._project.base}"))

    def _remembering(self, ref: str, tip: str) -> str:
        """The command that makes a ref descend from this tip too."""
        earlier = self._repo.resolve(ref)
        if earlier and earlier != tip:
            tip = self._repo.commit(f"{tip}^{{tree}}", [tip, earlier], "Earlier histories")
        return f"update {ref} {tip}"

    def _beneath(self, commit: str) -> list[str]:
        """Commits and refs, which need not exist, whose history is none of the feature's own work."""
        fork = self._repo.resolve(self._fork_ref) or self._repo.fork_in_reflog(self.upstream, commit)
        upstreams = [self.upstream_tip(), self._project.base_ref, self._former_ref, f"{self._stand_in_ref}^2"]
        return [*upstreams, fork] if fork else upstreams

    def _has_merged_stand_in(self, commit: str) -> bool:
        return self._repo.is_ancestor(self._stand_in_ref, commit)

    def _unrelated(self, fork: str | None) -> str:
        base = self._project.base
        command = shlex.join(["git", "rebase", "--onto", self.upstream, fork[:12] if fork else "--root", self.name])
        return f"{base} shares no history with {self.name}. Move the work over with `{command}`, and switch back."

    def _record_fork(self, commit: str) -> None:
        if self._repo.resolve(self._fork_ref) != commit:
            self._repo.update_refs(f"update {self._fork_ref} {commit}")

    def _has_own_commits(self, span: str) -> bool:
        """Whether a range of commits holds one that ralph made for this feature, or took in from its agent."""
        marks = (self.checkpoint_trailer, self.agent_trailer, f"{self._feature}: begin the ")  # the last is a release's
        taken_in = {commit for commit, reason in self._moves() if reason == _TOOK_IN}
        undone = self._repo.resolve(redo_ref(self._feature))  # an earlier attempt's commits have the same marks
        for entry in self._repo.paths("log", "--format=%H%n%B", span, *([f"^{undone}"] if undone else []), "--"):
            commit, *lines = entry.split("\n")
            if commit in taken_in or any(line in marks or line.startswith(marks[-1]) for line in lines):
                return True
        return False

    def _moves(self) -> list[tuple[str, str]]:
        """Each commit that the branch has been at, newest first, with the reason in its reflog."""
        if not self.exists():
            return []
        entries = self._repo.paths("log", "--walk-reflogs", "--format=%H %gs", self._ref, "--")
        return [entry.partition(" ")[::2] for entry in entries]

    def _forgetting(self) -> list[str]:
        refs = (self._stand_in_ref, self._replaced_ref, self._unpushed_ref, self.untidy_ref, self.seen_ref)
        return [f"delete {ref}" for ref in refs]

    def _move(self, target: Callable[[str], str], reason: str = _MOVED) -> None:
        """Move the branch to what `target` makes of its tip, signed, and try again if someone else moves it first."""
        while True:
            tip = self.tip()
            new = self.signed(target(tip))
            if new == tip:
                return
            self.require_free()
            if self._repo.swap_ref(self._ref, tip, new, reason):
                return

    def _join(self, tip: str, commit: str, message: str, user_wins: bool = False, since: str | None = None) -> str:
        """A commit that has both of these, which is a merge only if it must be."""
        if self._repo.is_ancestor(tip, commit):
            return commit
        if self._repo.is_ancestor(commit, tip):
            return tip
        tree = self._settled(tip, commit, merge(self._project, tip, commit, since), user_wins)
        return self._repo.commit(tree, [tip, commit], self.message(message))

    def _settled(self, tip: str, commit: str, merged: Merged, user_wins: bool) -> str:
        """The tree of a merge. With `user_wins`, a conflict in the feature's own folder goes to `commit`."""
        if not merged.conflicts:
            return merged.tree
        in_folder = all(path.startswith(f"{self._folder}/") for path in merged.conflicts)
        if not (user_wins and in_folder):
            raise Conflict(self.name, commit, merged.conflicts)
        return self._settle_for_user(tip, commit, merged)

    def _settle_for_user(self, tip: str, commit: str, merged: Merged) -> str:
        repo, paths = self._repo, merged.conflicts
        ours, theirs = repo.files(tip, *paths), repo.files(commit, *paths)
        last_taken = repo.resolve(self._unpushed_ref)
        seen = repo.files(last_taken, *paths) if last_taken else {}
        edits = {}
        for path in paths:
            # A file that was taken in before it was pushed is no news, and must not undo the work since.
            stale = path in seen and theirs.get(path) == seen[path]
            edits[path] = ours.get(path) if stale else theirs.get(path)
        return repo.edit_tree(merged.tree, edits)
