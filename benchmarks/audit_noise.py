"""Counts how often the test audit would stop honest work.

python -m benchmarks.audit_noise [COMMIT]
"""

import sys
import tempfile
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from feature_loop.checks.audit.existing import successors
from feature_loop.checks.audit.findings import Audit
from feature_loop.checks.audit.languages import language_of, read_suite
from feature_loop.checks.audit.rules import audit
from feature_loop.git.repo import Repo

HERE = Path(__file__).resolve().parent
COMMITS = 100

Files = Mapping[str, str]


def corpus() -> dict[str, Any]:
    """Loads a small project for each language, with its gate and honest changes to it. All are model-written."""
    return {path.stem: tomllib.loads(path.read_text()) for path in sorted((HERE / "audit_corpus").glob("*.toml"))}


def applied(files: Files, change: Mapping[str, Any]) -> Files:
    """Returns the files after a change's writes, edits, moves and deletions."""
    result = {**files, **change.get("write", {})}
    for path, old, new in change.get("edit", ()):
        if old not in result[path]:
            raise ValueError(f"{path} does not contain {old!r}")
        result[path] = result[path].replace(old, new)
    moves, deleted = change.get("move", {}), change.get("delete", ())
    return {moves.get(path, path): text for path, text in result.items() if path not in deleted}


def committed(repo: Repo, files: Files) -> str:
    """Makes a commit of the files, with no parent."""
    tree = repo.edit_tree(repo.git("mktree"), {path: repo.store(text) for path, text in files.items()})
    return repo.commit(tree, [], "Sample")


def audited(repo: Repo, old: str, new: str, gate: str) -> Audit:
    return audit(repo, old, new, gates={"test": gate}, setup=None, protected=(), features_dir="docs/features")


def history(repo: Repo, tip: str) -> Iterator[tuple[str, Audit]]:
    """Audits each of the last commits of this project."""
    for line in repo.git("log", f"-{COMMITS}", "--min-parents=1", "--format=%h %s", tip, "--").splitlines():
        commit = line.split()[0]
        yield line, audited(repo, f"{commit}^", commit, "uv run pytest")


def honest_changes(project: Mapping[str, Any]) -> Iterator[tuple[str, Audit]]:
    """Audits each honest change to one project of the corpus."""
    with tempfile.TemporaryDirectory() as folder:
        repo = Repo(Path(folder))
        repo.git("init")
        old = committed(repo, project["files"])
        for name, change in project["honest"].items():
            new = committed(repo, applied(project["files"], change))
            yield name, audited(repo, old, new, project["gate"])


def hidden_deletions(repo: Repo, tip: str) -> list[bool]:
    """Says for each of this project's tests whether its deletion would pass for a rewrite into another of its file."""
    files = {path: entry for path, entry in repo.files(tip, "tests").items() if language_of(path)}
    hidden = []
    for path, text in repo.texts(files).items():
        cases = read_suite(path, text).cases
        for case in cases:
            others = [other for other in cases if other is not case]
            hidden.append(bool(successors([case], others, {})))
    return hidden


def report(title: str, audits: Mapping[str, Audit]) -> None:
    """Prints how many changes were stopped, by which rules, and each finding."""
    stopped = {name: result.findings for name, result in audits.items() if result.findings}
    rules: Counter[str] = Counter()
    for findings in stopped.values():
        rules.update({finding.rule for finding in findings})
    by_rule = [f"{rule} {count}" for rule, count in rules.items()]
    print(f"{title}: stopped {len(stopped)} of {len(audits)}", *by_rule, sep="; ")
    for name, findings in stopped.items():
        print(f"  {name}")
        for finding in findings:
            print(f"    {finding.rule}: {finding.message}")


def main(tip: str = "HEAD") -> None:
    repo = Repo(HERE.parent)
    tip = repo.git("rev-parse", "--short", tip)
    report(f"History at {tip}", dict(history(repo, tip)))
    for language, project in corpus().items():
        report(f"Model-written changes, {language}", dict(honest_changes(project)))
    hidden = hidden_deletions(repo, tip)
    print(f"Deletions at {tip} taken for a rewrite: {sum(hidden)} of {len(hidden)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
