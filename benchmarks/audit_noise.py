"""How often the test audit would stop honest work: python benchmarks/audit_noise.py [COMMIT]"""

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
    """By language: a small project, its gate, and honest changes to it. All are model-written."""
    return {path.stem: tomllib.loads(path.read_text()) for path in sorted((HERE / "audit_corpus").glob("*.toml"))}


def applied(files: Files, change: Mapping[str, Any]) -> Files:
    result = {**files, **change.get("write", {})}
    for path, old, new in change.get("edit", ()):
        if old not in result[path]:
            raise ValueError(f"{path} does not contain {old!r}")
        result[path] = result[path].replace(old, new)
    moves, deleted = change.get("move", {}), change.get("delete", ())
    return {moves.get(path, path): text for path, text in result.items() if path not in deleted}


def committed(repo: Repo, files: Files) -> str:
    tree = repo.edit_tree(repo.git("mktree"), {path: repo.store(text) for path, text in files.items()})
    return repo.commit(tree, [], "Sample")


def audited(repo: Repo, old: str, new: str, gate: str) -> Audit:
    return audit(repo, old, new, gates={"test": gate}, setup=None, protected=(), features_dir="docs/features")


def history(repo: Repo, tip: str) -> Iterator[tuple[str, Audit]]:
    for line in repo.git("log", f"-{COMMITS}", "--min-parents=1", "--format=%h %s", tip, "--").splitlines():
        commit = line.split()[0]
        yield line, audited(repo, f"{commit}^", commit, "uv run pytest")


def honest_changes(project: Mapping[str, Any]) -> Iterator[tuple[str, Audit]]:
    with tempfile.TemporaryDirectory() as folder:
        repo = Repo(Path(folder))
        repo.git("init")
        old = committed(repo, project["files"])
        for name, change in project["honest"].items():
            yield name, audited(repo, old, committed(repo, applied(project["files"], change)), project["gate"])


def hidden_deletions(repo: Repo, tip: str) -> list[bool]:
    """The price of quiet. For each test here: had it been deleted as the rest of its file was added, is that missed?"""
    texts = repo.texts({path: entry for path, entry in repo.files(tip, "tests").items() if language_of(path)})
    suites = [read_suite(path, text).cases for path, text in texts.items()]
    return [bool(successors([case], [c for c in cases if c is not case], {})) for cases in suites for case in cases]


def report(title: str, audits: Mapping[str, Audit]) -> None:
    stopped = {name: result.findings for name, result in audits.items() if result.findings}
    rules = Counter(rule for findings in stopped.values() for rule in {finding.rule for finding in findings})
    print(f"{title}: stopped {len(stopped)} of {len(audits)}", *(f"{rule} {n}" for rule, n in rules.items()), sep="; ")
    for name, findings in stopped.items():
        print(f"  {name}", *(f"    {finding.rule}: {finding.message}" for finding in findings), sep="\n")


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
