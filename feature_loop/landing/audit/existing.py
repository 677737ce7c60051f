"""Existing tests that no longer run."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from feature_loop.landing.audit.changes import Change
from feature_loop.landing.audit.findings import Audit, Finding, finding, printable
from feature_loop.landing.audit.languages import language_of, read_suite, rust
from feature_loop.landing.audit.languages.base import Case, Suite
from feature_loop.landing.audit.matching import successors, values
from feature_loop.text import some

_NOTHING = re.compile(r"(?:pass|\.|return|None|assert(?:True|_eq)?|[Tt]rue|expect|toBe|self|Ok|[()!])*+")
_TEST_MODULE = re.compile(r"(?:^|_)tests?(?:$|_)")


def existing_tests(changes: Sequence[Change], searched: Collection[str]) -> Audit:
    """`searched` has the folders that the gates or the runner's settings name."""
    before = {change.path: read_suite(change.path, change.old) for change in changes}
    after = {change.path: read_suite(change.path, change.new) for change in changes}
    unreachable = _undeclared_modules(changes)
    old = [case for suite in before.values() for case in suite.cases]
    new = [case for path, suite in after.items() if path not in unreachable for case in suite.cases]
    pairs = successors(old, new, {path: _tables(after[path]) - _tables(before[path]) for path in after})
    findings = [found for case in old if (found := _judge(case, pairs.get(case), searched))]
    findings += [*_hooks(before, after), *_dropped_modules(changes)]
    return Audit(tuple(findings), tuple(map(printable, _notes(pairs, new))))


def _judge(old: Case, new: Case | None, searched: Collection[str]) -> Finding | None:
    def found(rule: str, what: str, *evidence: object) -> Finding:
        message = f"The test `{_short(old.name)}` in {old.path} {what}."
        return finding(rule, old.path, message, old.scope, old.name, *evidence)

    if new is None:
        return found("test-deleted", "was deleted, or is no longer where the runner would find it", old.body)
    if _is_empty(new) and not _is_empty(old):
        return found("test-deleted", "was emptied", "emptied")
    if _within(old.path, searched) and not _within(new.path, searched):
        return found("test-deleted", f"was moved to {new.path}, where the runner does not look", new.path)
    if marks := sorted(new.marks - old.marks):
        return found("test-skipped", f"is now skipped or excused by `{_short(marks[0])}`", marks)
    return None


def _hooks(before: dict[str, Suite], after: dict[str, Suite]) -> Iterator[Finding]:
    known = {hook for suite in before.values() for hook in suite.hooks.items()}
    for path, suite in after.items():
        for name, code in suite.hooks.items():
            if (name, code) not in known:
                message = f"`{_short(name)}` in {path} is new or changed, and can keep tests from running or failing."
                yield finding("test-skipped", path, message, name, code)


def _undeclared_modules(changes: Sequence[Change]) -> set[str]:
    """New Rust files that no `mod` line brings in."""
    added = {c.path: rust.module_name(c.path) for c in changes if not c.before and language_of(c.path) == "rust"}
    if not added:
        return set()
    names = {name for c in changes if language_of(c.path) == "rust" for name in rust.declared(c.new or "")}
    # From store.rs to store/mod.rs, the line that declares it stays as it is.
    names |= {c.path.rpartition("/")[2].removesuffix(".rs") for c in changes if _became_folder(c, added)}
    return {path for path, name in added.items() if name and name not in names}


def _became_folder(change: Change, added: Collection[str]) -> bool:
    return not change.after and f"{change.path.removesuffix('.rs')}/mod.rs" in added


def _dropped_modules(changes: Sequence[Change]) -> Iterator[Finding]:
    """Rust test modules whose file is still there, but is no longer compiled."""
    files = [change for change in changes if language_of(change.path) == "rust"]
    removed = {rust.module_name(change.path) for change in files if not change.after}
    for change in files:
        if change.old and change.new:
            now = rust.declared(change.new)
            for name, marks in rust.declared(change.old).items():
                holds_tests = bool(_TEST_MODULE.search(name)) or "tests" in change.path.split("/")
                if holds_tests and (now[name] - marks if name in now else name not in removed):
                    message = f"The test module `{name}` is no longer always compiled from {change.path}."
                    yield finding("test-skipped", change.path, message, name, sorted(now.get(name, ())))


def _notes(pairs: dict[Case, Case], new: Sequence[Case]) -> Iterator[str]:
    edited = defaultdict[str, list[str]](list)
    for before, after in pairs.items():
        if (before.head, before.body) != (after.head, after.body):
            edited[before.path].append(f"`{_short(before.name)}`")
    for path, names in edited.items():
        yield f"Existing tests in {path} were changed: {some(names)}."
    if set(new) <= set(pairs.values()):
        yield "No new test was found in this change."


def _tables(suite: Suite) -> set[str]:
    inside = Counter(token for case in suite.cases for token in (f'"{case.name}"', *case.head, *case.body))
    return values(tuple(Counter(suite.code) - inside))


def _is_empty(case: Case) -> bool:
    return all(map(_NOTHING.fullmatch, case.body))


def _within(path: str, folders: Collection[str]) -> bool:
    return "." in folders or any(f"{path}/".startswith(f"{folder}/") for folder in folders)


def _short(code: str) -> str:
    line = " ".join(code.split())
    return line if len(line) <= 80 else f"{line[:77]}..."
