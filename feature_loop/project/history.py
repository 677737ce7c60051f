"""Tidies a feature's history into one line of the commits that the agent and people made, with the same tree.

ralph's own commits, and all merges, are folded into the agent's. What is published, or signed by hand, stays.
"""

import re
from collections.abc import Collection
from dataclasses import replace

from feature_loop.errors import GitError
from feature_loop.git.commits import Commit, with_trailer
from feature_loop.git.signing import is_signed_by_hand
from feature_loop.project.branch import Branch, Conflict
from feature_loop.project.merging import merge
from feature_loop.project.project import Project

# Earlier releases gave ralph's commits no trailer.
_UNMARKED = (
    r"begin the \w+ phase|\w+, call \d+|work found in the worktree|record an answer|take in its documents"
    r"|leave shared files to the wrap-up|clear the documents of earlier work|its work so far, on the rewritten \S+"
)


class History:
    """The commits of one feature's branch."""

    def __init__(self, project: Project, feature: str, branch: Branch | None = None) -> None:
        self._project = project
        self._repo = project.repo
        self._feature = feature
        self._branch = branch or Branch(project, feature)

    def tidy(self, subject: str, published: Collection[str] = ()) -> None:
        """Tidy the branch. `subject` is for work that has no commit of the agent's to go into."""
        self._branch.rewrite(lambda tip: self._tidied(tip, subject, published))

    def to_merge(self, commit: str, subject: str) -> str | None:
        """The second parent for a landing of this commit, or None if the landing should be a single commit.

        It is tidy even if the commit is not. What ralph would add at the end is left to the landing itself.
        """
        branch = self._branch
        if branch.has_dropped_commits(commit):  # as a parent, the branch would bring them back
            if not branch.former_upstreams():
                return None
            upstream = branch.upstream_tip()
            merged = merge(self._project, commit, upstream, since=branch.fork_point(commit))
            if merged.conflicts:
                return None
            commit = branch.replayed(commit, upstream, merged.tree)
        last = self._tidied(commit, subject)
        span = self._span(last, [self._branch.fork_point(commit)])[0]
        while last in span and span[last].parents and self._is_ralphs(span[last]):
            last = span[last].parents[0]
        return last if last in span else None

    def own_commits(self, commit: str) -> list[Commit]:
        """The commits that the agent and people made, up to this one, oldest first."""
        if self._branch.has_dropped_commits(commit) and not self._branch.former_upstreams():
            return []  # they could not be told from the dropped ones
        span = self._span(commit, [self._branch.fork_point(commit)])[0]
        return [one for one in span.values() if not self._is_folded(one)]

    def untidy_part(self, commit: str) -> str | None:
        """The newest commit of this one's history that tidying has replaced, if there is any."""
        untidy = self._repo.resolve(self._branch.untidy_ref)
        if not (untidy and self._branch.exists()):
            return None
        try:
            shared = self._repo.merge_base(untidy, commit)
        except GitError:  # the work has been moved to a base with a new history
            return None
        return None if self._repo.is_ancestor(shared, self._branch.tip()) else shared

    def carried_over(self, commit: str) -> str:
        """The commit, or if it builds on a history that tidying has replaced, its new work on top of the tip."""
        commit = self._branch.signed(commit, self._branch.untidy_ref)  # it was the signed copies that were tidied
        since = self.untidy_part(commit)
        if since is None:
            return commit
        repo, tip = self._repo, self._branch.tip()
        whole = merge(self._project, tip, commit, since=since)
        if whole.conflicts:
            raise Conflict(self._branch.name, commit, whole.conflicts)
        last = tip
        if whole.tree != repo.resolve(f"{tip}^{{tree}}"):  # or it was carried over before a crash
            for name in repo.git("rev-list", "--first-parent", "--reverse", f"{since}..{commit}", "--").split():
                merged = merge(self._project, tip, name, since=since)
                if not merged.conflicts:
                    last = replace(Commit.read(repo, name), tree=merged.tree, parents=(last,)).write(repo)
        return last

    def _tidied(self, tip: str, subject: str, published: Collection[str] = ()) -> str:
        """Write the tidy line for a commit, and return its end. A line that is tidy already keeps its ids."""
        if self._branch.has_dropped_commits(tip):  # it is rebuilt, or lands as one commit
            return tip
        fork = self._branch.fork_point(tip)
        fixed = [fork, *filter(self._repo.resolve, published), "--remotes"]
        span, floor = self._span(tip, fixed)
        if signed := [name for name, commit in span.items() if is_signed_by_hand(self._repo, name, commit)]:
            span, floor = self._span(tip, [*fixed, *signed])
        if not span or not all(commit.parents for commit in span.values()):  # an unrelated history cannot be replayed
            return tip
        if len(floor) > 1:
            floor = self._repo.git("merge-base", "--independent", *floor).split()
            floor.sort(key=lambda commit: (commit == fork, commit))

        line = _Line(self._project, self._branch, span[tip], floor, subject if floor == [fork] else None)
        if len(floor) > 1:  # only a merge can join what stays to a newer upstream
            line.join_floor(next(commit for commit in span.values() if len(commit.parents) > 1))
        by_hand = self._made_by_hand()
        for name, commit in span.items():
            if self._is_folded(commit):
                continue
            if (commit.author, commit.message) in by_hand:
                line.add_persons(name, commit)
            else:
                line.add_agents(name, commit)
        line.fold_in(span[tip].tree, span[tip])
        return line.write(span)

    def _span(self, tip: str, fixed: list[str]) -> tuple[dict[str, Commit], list[str]]:
        """The commits that neither the upstream nor `fixed` has, oldest first, and those that they are built on."""
        flags = ("--topo-order", "--reverse", "--boundary")
        upstreams = [self._branch.upstream_tip(), *self._branch.former_upstreams()]
        names = self._repo.git("rev-list", *flags, tip, "--not", *upstreams, *fixed, "--").split()
        span = {name: Commit.read(self._repo, name) for name in names if not name.startswith("-")}
        return span, [name[1:] for name in names if name.startswith("-")]

    def _made_by_hand(self) -> set[tuple[str, str]]:
        """The authors and messages of a person's commits, which outlast a replay. A name alone would not tell."""
        commits = (Commit.read(self._repo, name) for name in self._branch.added_by_hand())
        return {(commit.author, commit.message) for commit in commits}

    def _is_folded(self, commit: Commit) -> bool:
        return len(commit.parents) > 1 or self._is_ralphs(commit)

    def _is_ralphs(self, commit: Commit) -> bool:
        if self._branch.checkpoint_trailer in commit.message.splitlines():
            return True
        return bool(re.fullmatch(f"{re.escape(self._feature)}: (?:{_UNMARKED})", commit.message.strip()))


class _Line:
    """The tidy line while it is built, on top of the `floor`: the commits that stay as they are.

    Each commit gets the tree that it had, merged with all that comes before it in the line. So it takes in what ralph
    committed before it, and is replayed on the newest fork point.
    """

    def __init__(self, project: Project, branch: Branch, tip: Commit, floor: list[str], subject: str | None) -> None:
        self._project = project
        self._repo = project.repo
        self._branch = branch
        self._tip = tip
        self._floor = floor
        self._subject = subject
        self._before = floor  # the old commits whose work the line has so far
        self._commits: list[Commit] = []  # `write` gives them their parents
        self._agents: set[int] = set()  # positions
        self._open = False  # whether more may be folded into the last

    def join_floor(self, source: Commit) -> None:
        """Begin with a merge of the floor's commits, dated as `source` is."""
        self._add_ralphs(self._replayed(self._floor[0]), source, self._branch.message(f"merge {self._project.base}"))

    def add_agents(self, name: str, commit: Commit) -> None:
        """Add a commit of the agent's. If a conflict's resolution has left it empty, it joins the one before."""
        tree = self._advance(name)
        emptied = tree == self._tree() and commit.tree != self._tree_of(commit.parents[0])
        if emptied and len(self._commits) - 1 in self._agents:
            last = self._commits[-1]
            if commit.message.strip() not in last.message:
                earlier = last.message.replace(self._branch.agent_trailer, "").rstrip()
                self._commits[-1] = replace(last, message=f"{earlier}\n\n{commit.message}")
            return
        self._agents.add(len(self._commits))
        self._commits.append(replace(commit, tree=tree))
        self._open = True

    def add_persons(self, name: str, commit: Commit) -> None:
        """Add a person's commit, with none of the agent's work in it."""
        parent = commit.parents[0]
        self.fold_in(self._replayed(parent), Commit.read(self._repo, parent))
        self._commits.append(replace(commit, tree=self._advance(name)))
        self._open = False

    def fold_in(self, tree: str, source: Commit) -> None:
        """Bring the line to this tree: in its last commit, or else in one of ralph's, dated as `source` is."""
        if self._open:
            self._commits[-1] = replace(self._commits[-1], tree=tree)
        elif tree != self._tree():
            subject = None if self._commits else self._subject
            plain = self._branch.message("more of the agent's work")
            self._add_ralphs(tree, source, f"{subject}\n\n{self._branch.checkpoint_trailer}" if subject else plain)

    def write(self, old: dict[str, Commit]) -> str:
        """Store the commits, and return the last. One that is as it was keeps its id."""
        unchanged = {commit: name for name, commit in old.items()}
        parents = tuple(self._floor)
        for position, commit in enumerate(self._commits):
            commit = replace(commit, parents=parents)
            name = unchanged.get(commit)
            if name is None:
                if position in self._agents:
                    commit = replace(commit, message=with_trailer(commit.message, self._branch.agent_trailer))
                # The tip's date, since git's walks rely on a commit being no older than its parents.
                name = replace(commit, committer=self._tip.committer).write(self._repo)
            parents = (name,)
        return parents[0]

    def _add_ralphs(self, tree: str, source: Commit, message: str) -> None:
        message = with_trailer(message, self._branch.agent_trailer)
        self._commits.append(Commit(tree, (), source.author, source.committer, message))
        self._open = True

    def _advance(self, name: str) -> str:
        tree = self._replayed(name)
        self._before = [*self._lacking(name), name]
        return tree

    def _replayed(self, name: str) -> str:
        """The tree of an old commit, with all that the line has. A file that conflicts is as it was resolved."""
        repo = self._repo
        for other in self._lacking(name):
            merged = merge(self._project, name, other)
            tree = repo.with_files_of(merged.tree, self._tip.tree, merged.conflicts)
            name = replace(self._tip, tree=tree, parents=(name, other)).write(repo)
        return self._tree_of(name)

    def _lacking(self, name: str) -> list[str]:
        return [other for other in self._before if not self._repo.is_ancestor(other, name)]

    def _tree(self) -> str:
        return self._commits[-1].tree if self._commits else self._tree_of(self._floor[0])

    def _tree_of(self, name: str) -> str:
        return Commit.read(self._repo, name).tree
