"""The pure rules, applied to projects that are only dictionaries."""

from benchmarks.audit_noise import applied, corpus
from feature_loop.checks.audit.findings import ChangedFile
from feature_loop.checks.audit.rules import ROOT_FILES, Rules
from feature_loop.git.repo import Entry

CORPUS = corpus()


def judge(old, new, gate="true", *, setup=None, protected=()):
    def entry(files, path):
        return Entry("100644", repr(files[path])) if path in files else None

    root = {path: old[path] for path in ROOT_FILES if path in old}
    rules = Rules(root, gates={"test": gate}, setup=setup, protected=protected, features_dir="docs/features")
    changed = sorted(path for path in {*old, *new} if old.get(path) != new.get(path))
    return rules.apply(
        [ChangedFile(p, entry(old, p), entry(new, p), old.get(p), new.get(p)) for p in changed], old.keys
    )


def judge_change(language, change):
    project = CORPUS[language]
    return judge(project["files"], applied(project["files"], change), project["gate"])


def rules_of(audit):
    return {finding.rule for finding in audit.findings}
