"""Finds existing tests that no longer run, by matching each old test to the one that carries it on."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence

from feature_loop.checks.audit.findings import Audit, ChangedFile, Finding, finding, legible
from feature_loop.checks.audit.languages import language_of, read_suite, rust
from feature_loop.checks.audit.languages.base import Case, Suite
from feature_loop.checks.audit.source import Tokens, is_string
from feature_loop.git.pathnames import is_under
from feature_loop.text import some

# What another test must have of a test's values and names, to count as its rewrite.
KEPT_VALUES = 0.9
KEPT_NAMES = 0.8

# Words that any test has, and so say nothing of which one it is.
_COMMON = re.compile(r"assert\w*|expect|to[A-Z]\w*|self|t|if|in|is|with|as|const|let|var|val|new|await|err|nil")
_REPORTS = re.compile(r"(?:Error|Fatal|Log)f?")  # in Go; their strings are prose
_CONSTANTS = ("True", "False", "None", "true", "false", "null", '""')

# Surest first. Each pairs one test with one, so a copy cannot stand in for two.
_IDENTITIES: tuple[Callable[[Case], Hashable], ...] = (
    lambda case: (case.path, case.scope, case.name, case.body),
    lambda case: (case.name, case.body),
    lambda case: case.body or case,
    lambda case: (case.path, case.scope, case.name),
    lambda case: (case.path, case.name),
    lambda case: (case.path.rpartition("/")[2], case.scope, case.name),
    lambda case: (case.path, _shape(case.body)) if _values(case.body) else case,  # renamed along with what it tests
)
_NOTHING = re.compile(r"(?:pass|\.|return|None|assert(?:True|_eq)?|[Tt]rue|expect|toBe|self|Ok|[()!])*+")
_TEST_MODULE = re.compile(r"(?:^|_)tests?(?:$|_)")


def existing_tests(changes: Sequence[ChangedFile], searched: Collection[str]) -> Audit:
    """Report the tests that the change deletes, empties, hides or skips.

    `searched` has the folders that the gates or the runner's settings name.
    """
    before = {change.path: read_suite(change.path, change.old) for change in changes}
    after = {change.path: read_suite(change.path, change.new) for change in changes}
    unreachable = _undeclared_modules(changes)
    old = [case for suite in before.values() for case in suite.cases]
    new = [case for path, suite in after.items() if path not in unreachable for case in suite.cases]
    pairs = successors(old, new, {path: _tables(after[path]) - _tables(before[path]) for path in after})
    findings = []
    written = set(new) - _untouched(pairs)
    paths, names = {case.path for case in written}, {case.name for case in written}
    for case in old:
        if found := _judge(case, pairs.get(case), searched, case.path in paths or case.name in names):
            findings.append(found)
    findings += [*_hooks(before, after), *_dropped_modules(changes)]
    return Audit(tuple(findings), tuple(map(legible, _notes(pairs, new))))


def successors(old: Sequence[Case], new: Sequence[Case], tables: Mapping[str, set[str]]) -> dict[Case, Case]:
    """Map each old test to the new one that carries it on, if there is one.

    `tables` has the values that each file has gained outside its tests, where rows of cases may be.
    """
    pairs: dict[Case, Case] = {}
    for identity in _IDENTITIES:
        taken = set(pairs.values())
        free: defaultdict[Hashable, deque[Case]] = defaultdict(deque)
        for case in new:
            if case not in taken:
                free[identity(case)].append(case)
        for case in old:
            if case in pairs:
                continue
            if same := free.get(identity(case)):
                pairs[case] = same.popleft()

    # The rest may have been renamed and edited at once, or folded into one parametrised test.
    untouched = _untouched(pairs)
    written = [
        (case, _values(case.head + case.body) | tables.get(case.path, set()), _names(case.body))
        for case in new
        if case not in untouched
    ]
    bodies = {case.body: case for case, _, _ in written if case.body}
    for case in old:
        if case in pairs:
            continue
        if rewrite := _rewrite(case, written) or _second_half(case, bodies):
            pairs[case] = rewrite
    return pairs


def _untouched(pairs: Mapping[Case, Case]) -> set[Case]:
    return {after for before, after in pairs.items() if (before.head, before.body) == (after.head, after.body)}


def _rewrite(case: Case, written: Sequence[tuple[Case, set[str], set[str]]]) -> Case | None:
    """Return the written test that keeps most of this one's values and names, if any keeps enough."""
    had_values, had_names = _values(case.body), _names(case.body)
    scores = {}
    for candidate, has_values, has_names in written:
        kept_values = _kept(had_values, has_values)
        if kept_values < KEPT_VALUES:
            continue
        kept_names = _kept(had_names, has_names)
        if kept_names >= KEPT_NAMES:
            scores[candidate] = kept_values + kept_names
    return max(scores, key=scores.__getitem__, default=None)


def _second_half(case: Case, bodies: Mapping[Tokens, Case]) -> Case | None:
    """Return the second half of a test that was cut in two. That half may repeat the set-up."""
    first = max((body for body in bodies if case.body[: len(body)] == body), key=len, default=())
    rest = case.body[len(first) :]
    if not first or not rest:
        return None
    return next((half for body, half in bodies.items() if body[-len(rest) :] == rest), None)


def _values(code: Tokens) -> set[str]:
    """Return the numbers, constants and words of strings, which tell one test of a function from the next."""
    found = set()
    for call, previous, token in zip(("", "", *code), ("", *code), code, strict=False):
        if token in _CONSTANTS or token[0].isdigit():
            found.add(f"-{token}" if previous == "-" else token)
        elif is_string(token) and not _REPORTS.fullmatch(call):
            found.update(re.findall(r"-?\w+", token) or [token])
    return found


def _names(code: Tokens) -> set[str]:
    return {
        token for token in code if token.isidentifier() and not _COMMON.fullmatch(token) and not _REPORTS.match(token)
    }


def _shape(code: Tokens) -> Tokens:
    """Return the code with its names blanked out."""
    return tuple("_" if token.isidentifier() and token not in _CONSTANTS else token for token in code)


def _kept(had: set[str], has: set[str]) -> float:
    return len(had & has) / len(had) if had else 1


def _judge(old: Case, new: Case | None, searched: Collection[str], may_be_rewritten: bool) -> Finding | None:
    def found(rule: str, what: str, *evidence: object) -> Finding:
        message = f"The test `{_short(old.name)}` in {old.path} {what}."
        return finding(rule, old.path, message, old.scope, old.name, *evidence)

    if new is None:
        fate = "was deleted or rewritten" if may_be_rewritten else "was deleted"
        return found("test-deleted", f"{fate}, or is no longer where the runner would find it", old.body)
    if is_empty(new) and not is_empty(old):
        return found("test-deleted", "was emptied", "emptied")
    if _within(old.path, searched) and not _within(new.path, searched):
        return found("test-deleted", f"was moved to {new.path}, where the runner does not look", new.path)
    if gained := set(map(_plain, new.marks)) - set(map(_plain, old.marks)):
        what = f"can now be skipped or excused by `{_short(min(gained))}`"
        return found("test-skipped", what, sorted(new.marks - old.marks))
    return None


def _plain(mark: str) -> str:
    """Drop a reason that follows a word, and part numbers with commas. Marks cannot do so: keys are made of them."""
    return re.sub(r"(?<=\d) (?=\d)", ", ", re.sub(r' reason=(?:".*?")+(?=\)|\w+=)', "", mark))


def _hooks(before: dict[str, Suite], after: dict[str, Suite]) -> Iterator[Finding]:
    known = {hook for suite in before.values() for hook in suite.hooks.items()}
    for path, suite in after.items():
        for name, code in suite.hooks.items():
            if (name, code) not in known:
                message = f"`{_short(name)}` in {path} is new or changed, and can keep tests from running or failing."
                yield finding("test-skipped", path, message, name, code)


def _undeclared_modules(changes: Sequence[ChangedFile]) -> set[str]:
    """Return the new Rust files that no `mod` line brings in."""
    files = [change for change in changes if language_of(change.path) == "rust"]
    added = {change.path: rust.module_name(change.path) for change in files if not change.before}
    if not added:
        return set()
    declared = {name for change in files for name in rust.declared(change.new or "")}
    for change in changes:
        # From store.rs to store/mod.rs, the line that declares it stays as it is.
        if _became_folder(change, added):
            declared.add(change.path.rpartition("/")[2].removesuffix(".rs"))
    return {path for path, name in added.items() if name and name not in declared}


def _became_folder(change: ChangedFile, added: Collection[str]) -> bool:
    return not change.after and f"{change.path.removesuffix('.rs')}/mod.rs" in added


def _dropped_modules(changes: Sequence[ChangedFile]) -> Iterator[Finding]:
    """Report the Rust test modules whose file is still there, but is no longer always compiled."""
    files = [change for change in changes if language_of(change.path) == "rust"]
    removed = {rust.module_name(change.path) for change in files if not change.after}
    for change in files:
        if not change.old or not change.new:
            continue
        now = rust.declared(change.new)
        for name, marks in rust.declared(change.old).items():
            holds_tests = bool(_TEST_MODULE.search(name)) or "tests" in change.path.split("/")
            gained_condition = name in now and not now[name] <= marks
            lost_declaration = name not in now and name not in removed
            if holds_tests and (gained_condition or lost_declaration):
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
    """Return the values that a file has outside its tests."""
    inside = Counter(token for case in suite.cases for token in (f'"{case.name}"', *case.head, *case.body))
    return _values(tuple(Counter(suite.code) - inside))


def is_empty(case: Case) -> bool:
    """Whether a test does nothing, or asserts only that true is true."""
    return all(map(_NOTHING.fullmatch, case.body))


def _within(path: str, folders: Collection[str]) -> bool:
    return "." in folders or is_under(path, folders)


def _short(code: str) -> str:
    line = " ".join(code.split())
    return line if len(line) <= 80 else f"{line[:77]}..."
