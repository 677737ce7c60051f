"""Rewrites an agent's commits without what must not land, and keeps that on a ref of its own.

The ref's tree holds the files that were held back. Its last parent is the agent's commit as it was handed over, and
its message is the list of them, as JSON. So features and loops share one record, and no state file is needed for it.
"""

import dataclasses
import json
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from feature_loop.git.commits import Commit
from feature_loop.git.pathnames import is_text
from feature_loop.git.repo import SUBMODULE, Entry, Repo
from feature_loop.project.branch import Branch
from feature_loop.project.holdback import REASONS, REMOVED, Kind, Rules, Verdict, covers
from feature_loop.project.project import Project
from feature_loop.sandboxes.checkout import required_filters
from feature_loop.text import one_line

_MESSAGE = ""  # the place of a secret in a commit's message
_LISTED = 40


class Held(msgspec.Struct, frozen=True):
    """A file or folder that was held back."""

    place: str
    kind: Kind
    # `told`: the agent has had a call since. `insisted`: it then committed it again, so a person must decide.
    state: Literal["new", "told", "insisted", "allowed"] = "new"
    altered: bool = False  # the branch has the file, but not as the agent wrote it
    redacted: bool = False  # the branch has all of it but the secret

    @property
    def allowable(self) -> bool:
        """Whether it is worth a person's decision. Tools make caches again by themselves."""
        if self.kind in ("credential", "unfiltered", "cache") or self.state == "allowed":
            return False
        return self.place != _MESSAGE and is_text(self.place)

    def __str__(self) -> str:
        name = f"`{one_line(self.place, 200)}`" if self.place else "A commit message"
        outcome = ""
        if self.state == "allowed":
            outcome = " A person has allowed it."
        elif self.redacted:
            outcome = f" The branch has the file, with {REMOVED} in the secret's place."
        elif self.altered:
            outcome = " The branch has its earlier version."
        return f"{name}: {REASONS[self.kind]}.{outcome}"


def listed(items: Sequence[Held]) -> str:
    """Write a Markdown list of what was held back, and why."""
    lines = [f"- {item}" for item in items[:_LISTED]]
    if len(items) > _LISTED:
        lines.append(f"- And {len(items) - _LISTED} more.")
    return "\n".join(lines)


class Kept:
    """What has been held back from one branch."""

    def __init__(self, project: Project, branch: Branch) -> None:
        self.ref = f"refs/ralph/{branch.name}/kept"
        self._project = project
        self._repo = project.repo
        self._branch = branch

    def items(self) -> list[Held]:
        """List all that was ever held back, with what a person has since allowed."""
        commit = self._repo.resolve(self.ref)
        if not commit:
            return []
        record = self._repo.text(commit).rstrip().rpartition("\n")[2]
        return msgspec.convert(json.loads(record), list[Held])

    def held(self) -> list[Held]:
        """List what is still held back."""
        return [item for item in self.items() if item.state != "allowed"]

    def insisted(self) -> list[Held]:
        """List what the agent has committed again, after it was told."""
        return [item for item in self.items() if item.state == "insisted"]

    def objection(self) -> str | None:
        """Ask for a call if the agent has not yet heard that files on the branch differ from what it wrote."""
        altered = [item for item in self.items() if item.altered and item.state == "new"]
        if not altered:
            return None
        return f"These files were changed on their way to the branch. Make each work as it is now:\n\n{listed(altered)}"

    def advice(self) -> str:
        """Say how a person gets the files back, and how they discard them."""
        ref = shlex.quote(self.ref)
        return f"To get a file back: `git restore --source={ref} -- PATH`. To discard all: `git update-ref -d {ref}`."

    def sift(self, commit: str, checkpoint_message: str | None = None) -> tuple[str, list[Held]]:
        """Return a commit that is fit for the branch, history included, and what is newly held back from it."""
        items = {item.place: item for item in self.items()}
        allowed = [place for place, item in items.items() if item.state == "allowed"]
        earlier = self._repo.resolve(self.ref)
        # A run on the host may carry on from commits that were made in a container.
        from_container = earlier if any(item.kind == "unfiltered" for item in items.values()) else None
        rewrite = _Rewrite(self._project, self._branch, allowed, checkpoint_message, from_container)
        fit = rewrite.run(commit)
        if not rewrite.found or (earlier and self._repo.is_ancestor(commit, earlier)):
            return fit, []

        news = []
        for place, found in rewrite.found.items():
            before, item = items.get(place), found.item
            if before and before.kind == item.kind and before.state != "allowed":
                again = earlier and any(not self._repo.is_ancestor(own, earlier) for own in found.committed_in)
                still_there = any(self._repo.resolve(f"{commit}:{path}") == e.oid for path, e in found.files.items())
                insists = before.state == "told" and item.allowable and again and still_there
                item = replace(item, state="insisted" if insists else before.state)
            else:
                news.append(item)
            items[place] = item
        self._record(list(items.values()), self._tree_with(rewrite.found), commit)
        return fit, news

    def redact(self, text: str) -> str:
        """Take the secrets out of words of the agent's that ralph will commit or publish."""
        rules = Rules(self._project, self._branch.upstream_tip(), self._branch.tip(), allowed=())
        return rules.redact(text)[1]

    def mark_told(self) -> None:
        """Note that the agent is getting a prompt with the list."""
        items = self.items()
        told = [item if item.state == "allowed" else replace(item, state="told") for item in items]
        if told != items:
            self._record(told)

    def restored(self, places: Collection[str]) -> str:
        """Write a commit that adds these places' files to the branch's tip. No ref moves."""
        held = [item.place for item in self.held()]
        files = {}
        for path, entry in self._repo.files(self.ref, *places).items():
            innermost = max((place for place in held if covers(place, path)), key=len, default=None)
            if innermost in places:
                files[path] = entry
        tip = self._branch.tip()
        message = self._branch.message("add the files that a person allowed")
        return self._repo.commit(self._repo.edit_tree(tip, files), [tip], message)

    def allow(self, places: Collection[str]) -> None:
        """Put on the branch what a person has allowed. Credentials are still taken out of it."""
        items = self.items()
        wanted = [item.place for item in items if item.allowable and item.place in places]
        if not wanted:
            return
        rewrite = _Rewrite(self._project, self._branch, wanted)
        self._branch.take_in(rewrite.run(self.restored(wanted)))
        after = {item.place: replace(item, state="allowed") if item.place in wanted else item for item in items}
        after |= {place: found.item for place, found in rewrite.found.items()}
        self._record(list(after.values()))

    def drop_if_empty(self) -> None:
        """Delete the ref if a person has allowed all that it holds."""
        if self.items() and not self.held():
            self._repo.git("update-ref", "-d", self.ref)

    def _tree_with(self, found: dict[str, "_Found"]) -> str:
        """The ref's tree, with these places as the agent last had them."""
        tree = self._repo.resolve(f"{self.ref}^{{tree}}") or self._repo.git("mktree")
        edits: dict[str, Entry | None] = {}
        for path in self._repo.files(tree):
            if any(covers(place, path) for place in found):
                edits[path] = None
        for one in found.values():
            edits |= one.files
        return self._repo.edit_tree(tree, edits)

    def _record(self, items: list[Held], tree: str | None = None, original: str | None = None) -> None:
        repo = self._repo
        parents = [parent for parent in (repo.resolve(self.ref), original) if parent]
        message = f"Held back from {self._branch.name}\n\n{json.dumps(msgspec.to_builtins(items))}"
        commit = repo.commit(tree or f"{self.ref}^{{tree}}", parents, message)
        repo.git("update-ref", "--create-reflog", "-m", "ralph", self.ref, commit, env=repo.identity)


class _Change(NamedTuple):
    """One file in a commit, against the first parent. None is a file that is not there."""

    path: str
    old: Entry | None
    new: Entry | None


@dataclass
class _Found:
    item: Held
    files: dict[str, Entry] = field(default_factory=dict)  # the last version of each
    committed_in: set[str] = field(default_factory=set)  # the agent's own commits, as opposed to a checkpoint


class _Rewrite:
    """One pass over the commits that a checkpoint hands over. A commit that needs no change keeps its id.

    The ancestors of `from_container` count as made in a container, whatever the sandbox is now.
    """

    def __init__(
        self,
        project: Project,
        branch: Branch,
        allowed: Collection[str],
        checkpoint_message: str | None = None,
        from_container: str | None = None,
    ) -> None:
        self.found: dict[str, _Found] = {}
        self._repo = repo = project.repo
        self._checkpoint_message = checkpoint_message
        self._contained = project.backend.contained
        self._from_container = from_container
        tip = repo.tip(branch.name)
        upstream = repo.resolve(branch.upstream) or tip or project.base_tip()
        self._known = [upstream, tip or upstream]
        # What tidying has replaced was on the branch once, and so has been sifted.
        self._sifted = [*self._known, *filter(None, [repo.resolve(branch.untidy_ref)])]
        self._rules = Rules(project, upstream, tip or upstream, allowed)
        self._rewritten: dict[str, str] = {}
        self._edits: dict[str, dict[str, Entry | None]] = {}  # by commit: how its tree differs once it is rewritten

    def run(self, last: str) -> str:
        """Return the commit that stands for `last`."""
        listing = self._repo.git(
            "rev-list", "--topo-order", "--reverse", "--parents", last, "--not", *self._sifted, "--"
        )
        parents = {line.split()[0]: line.split()[1:] for line in listing.splitlines()}
        changes = _changes(self._repo, parents)
        every = [change for one in changes.values() for change in one]
        # What the branch had and the agent only moved is not new.
        removed = {path: old for path, old, new in every if old and not new and self._was_there(path, old)}
        moved = {entry.oid for entry in removed.values()}
        written, added = set(), {}
        for path, old, new in every:
            if new and new.mode != SUBMODULE and new.oid not in moved and not self._was_there(path, new):
                written.add(path)
                if not old:
                    added[path] = new
        by_name = self._rules.by_name(added, removed, last)
        filtered = self._filtered(written, last)
        for commit in parents:
            verdicts = by_name | filtered if filtered and self._was_made_in_container(commit) else by_name
            self._rewrite(commit, parents[commit], changes[commit], verdicts, moved)
        return self._rewritten.get(last, last)

    def _filtered(self, paths: set[str], last: str) -> dict[str, Verdict]:
        """Find the paths that a container cannot write, since the branch or the agent gives them a required filter."""
        if not paths or not (self._contained or self._from_container):
            return {}
        required = required_filters(self._repo)
        if not required:
            return {}
        verdicts = {}
        for commit in {*self._known, last}:
            for path, name in self._repo.filters(commit, paths).items():
                if name in required:
                    verdicts[path] = Verdict(path, "unfiltered")
        return verdicts

    def _was_made_in_container(self, commit: str) -> bool:
        return self._contained or bool(self._from_container and self._repo.is_ancestor(commit, self._from_container))

    def _is_signed_in_sandbox(self, commit: str, parts: Commit) -> bool:
        """Whether the commit has a signature of the agent's making, which would keep the user's off it."""
        if not (parts.signed and self._repo.signs):
            return False
        return bool(self._repo.git("rev-list", "-1", commit, "--not", "--branches", "--tags", "--remotes", "--"))

    def _is_merged_in(self, path: str, entry: Entry, other_parents: list[str]) -> bool:
        """Whether a merge took the file from its other side, where nothing was held against it."""
        return any(
            self._repo.resolve(f"{parent}:{path}") == entry.oid and path not in self._edits.get(parent, {})
            for parent in other_parents
        )

    def _was_there(self, path: str, entry: Entry) -> bool:
        return any(self._repo.resolve(f"{commit}:{path}") == entry.oid for commit in self._known)

    def _rewrite(
        self, commit: str, parents: list[str], changes: list[_Change], by_name: dict[str, Verdict], moved: set[str]
    ) -> None:
        repo = self._repo
        kind, text = self._rules.redact(repo.text(commit))
        parts = Commit.parse(text)
        is_checkpoint = parts.message.strip() == self._checkpoint_message
        edits = dict(self._edits.get(parents[0], {})) if parents else {}
        for path, old, new in changes:
            earlier = edits.pop(path, old)
            if new is None or new.mode == SUBMODULE or self._is_merged_in(path, new, parents[1:]):
                continue
            verdict = by_name.get(path)
            if not verdict and new.oid not in moved:
                verdict = self._rules.by_content(path, new)
            if not verdict:
                continue
            edits[path] = earlier if verdict.redacted is None else Entry(new.mode, repo.store(verdict.redacted).oid)
            altered, redacted = edits[path] is not None, verdict.redacted is not None
            item = Held(verdict.place, verdict.kind, altered=altered, redacted=redacted)
            found = self.found.setdefault(verdict.place, _Found(item))
            found.item, found.files[path] = item, new
            if not is_checkpoint:
                found.committed_in.add(commit)
        self._edits[commit] = edits

        if kind:
            self.found[_MESSAGE] = _Found(Held(_MESSAGE, kind))
        new_parents = [self._rewritten.get(parent, parent) for parent in parents]
        if not edits and not kind and new_parents == parents and not self._is_signed_in_sandbox(commit, parts):
            return
        tree = repo.edit_tree(commit, edits)
        if is_checkpoint and len(parents) == 1 and tree == repo.resolve(f"{new_parents[0]}^{{tree}}"):
            self._rewritten[commit] = new_parents[0]
            return
        # The dates stay too, so a second pass gives the same ids. A signature would no longer be true.
        self._rewritten[commit] = dataclasses.replace(parts, tree=tree, parents=tuple(new_parents)).write(repo)


def _changes(repo: Repo, parents: dict[str, list[str]]) -> dict[str, list[_Change]]:
    """List what each commit changes, with one git process."""
    changes: dict[str, list[_Change]] = {commit: [] for commit in parents}
    pairs = "".join(" ".join([commit, *parents[commit][:1]]) + "\n" for commit in parents)
    flags = ("--stdin", "-z", "-r", "--raw", "--root", "--no-renames", "--no-abbrev", "--ignore-submodules=none")
    fields = iter(repo.git("diff-tree", *flags, stdin=pairs.encode()).split("\0")[:-1])
    commit = ""
    for one in fields:
        if not one.startswith(":"):
            commit = one
            continue
        old_mode, new_mode, old_id, new_id, status = one[1:].split()
        old = None if status == "A" else Entry(old_mode, old_id)
        new = None if status == "D" else Entry(new_mode, new_id)
        changes[commit].append(_Change(next(fields), old, new))
    return changes
