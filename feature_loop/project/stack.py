"""What a stacked feature is built on: its unlanded parents' tested commits, in one commit."""

from collections.abc import Collection, Mapping

from feature_loop.git.commits import Commit
from feature_loop.git.signing import write_signed
from feature_loop.project.branch import Branch
from feature_loop.project.merging import merge
from feature_loop.project.project import Project
from feature_loop.project.subjects import chore_subject
from feature_loop.status import Cause
from feature_loop.store.record import FeatureRecord
from feature_loop.text import some

_TRAILER = "Ralph-Stack:"  # on the commits that are made here
_ON_ITS_WAY: tuple[Cause, ...] = ("approval", "forge_rule", "checks", "behind", "queue", "checkout", "red_base")


class ParentsClash(Exception):
    """The parents' changes do not go together. The text says which, and where."""


def tested_commit(record: FeatureRecord) -> str | None:
    """The feature's proposed commit, if it only waits to land: no finding, question or request is open."""
    work = record.work
    owed = work.question or work.request or work.needs_fix or work.sent_back or work.open_merge
    if record.cause in _ON_ITS_WAY and work.phase == "merge" and not owed:
        return work.proposed
    return None


def footing_key(base: str, parents: Mapping[str, str]) -> str:
    """A value that changes when the base or any of the parents does."""
    return " ".join([base, *sorted(parents.values())])


def parent_with_all(project: Project, parents: Mapping[str, str]) -> str | None:
    """The commit of the one parent that is built on all the others, if there is one."""
    *others, last = parents.values()
    return last if all(project.repo.is_ancestor(other, last) for other in others) else None


def join(project: Project, feature: str, parents: Mapping[str, str]) -> str:
    """Commit each parent's own change onto the base, in order, as the queue will. The same inputs give the same id."""
    base = project.base_tip()
    message = f"What {feature} is built on: {', '.join(parents)}"
    joined, tree = base, Commit.read(project.repo, base).tree
    for name, commit in parents.items():
        merged = merge(project, commit, joined, since=Branch(project, name).fork_point(commit))
        if merged.conflicts:
            rivals = _changing(project, parents, merged.conflicts, before=name) or [project.base]
            raise ParentsClash(f"{name} conflicts with {some(rivals)} in {some(merged.conflicts)}")
        tree = merged.tree
        # With no history but the base's, so that the next merge counts from its own fork point.
        joined = _commit(project, feature, tree, [base], message).write(project.repo)
    heads = project.repo.git("merge-base", "--independent", *parents.values()).split()
    return write_signed(project.repo, _commit(project, feature, tree, list(dict.fromkeys([base, *heads])), message))


def with_own_documents(project: Project, feature: str, commit: str) -> str:
    """The commit, with the feature's documents as the base has them. They may be newer than its parents."""
    repo, base, folder = project.repo, project.base_tip(), project.folder(feature)
    paths = repo.changed(commit, base, folder, f"{folder}.md")
    if not paths:
        return commit
    tree = repo.with_files_of(commit, base, paths)
    message = f"The documents of {feature}, from {project.base}"
    return write_signed(repo, _commit(project, feature, tree, [commit], message))


def has_work_beyond(project: Project, commit: str, known: Collection[str]) -> bool:
    """Whether a commit's history has anybody's work that these commits lack. Joining adds none."""
    flags = ("--no-merges", "--max-count=1", "--invert-grep", f"--grep=^{_TRAILER}", "--ignore-missing")
    return bool(project.repo.git("rev-list", *flags, commit, "--not", *known, "--"))


def _changing(project: Project, parents: Mapping[str, str], paths: Collection[str], before: str) -> list[str]:
    """Name the parents that come before one, change these paths, and are not what it is built on."""
    repo, found = project.repo, []
    for name, commit in parents.items():
        if name == before:
            break
        touches = repo.changed(Branch(project, name).fork_point(commit), commit, *paths)
        if touches and not repo.is_ancestor(commit, parents[before]):
            found.append(name)
    return found


def _commit(project: Project, feature: str, tree: str, parents: list[str], what: str) -> Commit:
    """Draft a commit that is dated as the newest of its parents is."""
    repo = project.repo
    date = max((Commit.read(repo, parent).committer.split()[-2:] for parent in parents), key=lambda at: int(at[0]))
    who = f"{repo.identity['GIT_AUTHOR_NAME']} <{repo.identity['GIT_AUTHOR_EMAIL']}> {' '.join(date)}"
    subject = chore_subject(project.config, feature, what, default=what)
    return Commit(tree, tuple(parents), who, who, f"{subject}\n\n{_TRAILER} {feature}\n")
