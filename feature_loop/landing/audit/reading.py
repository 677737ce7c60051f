"""The audit's only contact with git: it reads two commits, and hands what changed to the rules."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache

from feature_loop.landing.audit.changes import Change
from feature_loop.landing.audit.findings import Audit, finding
from feature_loop.landing.audit.markers import OPENING
from feature_loop.landing.audit.rules import ROOT_FILES, Rules
from feature_loop.repo import Entry, Repo

MAX_FILE_BYTES = 2 * 1024 * 1024


def audit(
    repo: Repo,
    old: str,
    new: str,
    *,
    gates: Mapping[str, str],
    setup: str | None,
    protected: Sequence[str],
    features_dir: str,
) -> Audit:
    """Judge the change from `old`, usually the merge base, to `new`. The cost follows the change."""
    changed = repo.changed(old, new)
    (before, old_large), (after, new_large) = _listing(repo, old, [*changed, *ROOT_FILES]), _listing(repo, new, changed)
    root_files = _texts(repo, before, set(ROOT_FILES) - old_large)
    rules = Rules(root_files, gates=gates, setup=setup, protected=protected, features_dir=features_dir)

    marked = repo.paths("diff-tree", "-r", "--name-only", "--no-renames", "--text", f"-G^{OPENING}", old, new, "--")
    needed = {*filter(rules.reads, changed), *marked}
    large = needed & (old_large | new_large)
    olds, news = _texts(repo, before, needed - large), _texts(repo, after, needed - large)
    changes = {
        path: Change(path, before.get(path), after.get(path), olds.get(path), news.get(path)) for path in changed
    }

    # Names only: for their sizes, a partial clone would fetch every file.
    old_paths = cache(lambda: set(repo.paths("ls-tree", "-r", "--name-only", old)))
    result = rules.apply(list(changes.values()), old_paths)
    limit = f"is over {MAX_FILE_BYTES // 1024**2} MiB, so the audit could not read it"
    unread = [finding("too-large", path, f"{path} {limit}.", changes[path].fingerprint()) for path in sorted(large)]
    return Audit((*result.findings, *unread), result.notes)


def _listing(repo: Repo, commit: str, paths: Sequence[str]) -> tuple[dict[str, Entry], set[str]]:
    """Those of these files that the commit has, and which of them are too large to read."""
    files = repo.entries(commit, paths)
    return files, {path for path, entry in files.items() if entry.size > MAX_FILE_BYTES}


def _texts(repo: Repo, files: Mapping[str, Entry], paths: Collection[str]) -> dict[str, str]:
    return repo.texts({path: files[path] for path in sorted(paths) if path in files})
