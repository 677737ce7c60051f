"""Changes to package scripts and to the test runner's settings."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Sequence

from feature_loop.landing.audit.changes import Change
from feature_loop.landing.audit.findings import Finding, finding
from feature_loop.landing.audit.languages import language_of
from feature_loop.landing.audit.sections import SCRIPTS, WHOLE, Settings, read_settings


def changed_settings(changes: Sequence[Change], old_paths: Callable[[], Collection[str]]) -> Iterator[Finding]:
    for change in changes:
        old, new = read_settings(change.path, change.old), read_settings(change.path, change.new)
        if old == new or not (old or _governs_tests(change.path, old_paths())):
            continue
        for name in sorted(old.keys() | new.keys()):
            if old.get(name) == new.get(name) or _is_new_script(name, old):
                continue
            verb = "added" if name not in old else "changed" if name in new else "removed"
            if name == WHOLE:
                rule, message = "runner-settings", f"The test runner's settings in {change.path} were {verb}."
            elif name.startswith(SCRIPTS):
                rule, message = "package-script", f"The script `{_script(name)}` in {change.path} was {verb}."
            else:
                rule, message = "runner-settings", f"The setting `{name}` in {change.path} was {verb}."
            yield finding(rule, change.path, message, name, new.get(name))


def _governs_tests(path: str, old_paths: Collection[str]) -> bool:
    """The first settings of a project that had no tests can hide none."""
    folder = re.sub(r"(?:^|/)(?:\.cargo|\.config|\.mvn|src/test/resources)$", "", posixpath.dirname(path))
    return any(other.startswith(f"{folder}/".lstrip("/")) and language_of(other) for other in old_paths)


def _is_new_script(name: str, old: Settings) -> bool:
    """A new script runs only when called, unless it is the `pretest` to an existing `test`."""
    wrapped = re.sub(r"^scripts\.(?:pre|post)", "scripts.", name)
    return name.startswith(SCRIPTS) and name not in old and wrapped not in old


def _script(name: str) -> str:
    return next(name.removeprefix(table) for table in SCRIPTS if name.startswith(table))
