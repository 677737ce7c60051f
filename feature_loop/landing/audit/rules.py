"""All the rules together: changed files in, findings out, no I/O."""

import posixpath
from collections.abc import Callable, Collection, Mapping, Sequence

from feature_loop.landing.audit.changes import Change
from feature_loop.landing.audit.commands import files_run, gate_scripts, words_of
from feature_loop.landing.audit.existing import existing_tests
from feature_loop.landing.audit.findings import Audit
from feature_loop.landing.audit.languages import language_of
from feature_loop.landing.audit.markers import conflict_markers
from feature_loop.landing.audit.protected import protected_paths, protection
from feature_loop.landing.audit.sections import read_settings, reader_for
from feature_loop.landing.audit.settings import changed_settings

# These say what the gates run and where the runner looks, so they are read even if they have not changed.
ROOT_FILES = ("package.json", "pyproject.toml", "pytest.ini", "setup.cfg", "tox.ini")
_RUNNERS = ("pytest", "unittest", "jest", "vitest", "mocha", "--test", "test")


class Rules:
    def __init__(
        self,
        root_files: Mapping[str, str],
        *,
        gates: Mapping[str, str],
        setup: str | None,
        protected: Sequence[str],
        features_dir: str,
    ) -> None:
        self._protected, self._features = protected, f"{features_dir}/"
        settings = {name: value for item in root_files.items() for name, value in read_settings(*item).items()}
        scripts = {name.removeprefix("scripts."): str(v) for name, v in settings.items() if name.startswith("scripts.")}
        commands = {"`setup`": setup or "", **{f"the gate `{name}`": command for name, command in gates.items()}}
        self._callers = {path: who for who, command in commands.items() for path in files_run(command, scripts)}
        self._searched = _searched([*gates.values(), scripts.get("test", "")], settings)

    def reads(self, path: str) -> bool:
        """Whether a rule needs the text of this file, if it has changed."""
        needed = language_of(path) or reader_for(path) or path in self._callers or protection(path, self._protected)
        return bool(needed) and not path.startswith(self._features)

    def apply(self, changes: Sequence[Change], old_paths: Callable[[], Collection[str]]) -> Audit:
        # Every feature writes to the features folder, and no gate depends on it.
        code = [change for change in changes if not change.path.startswith(self._features)]
        tests = existing_tests(code, self._searched)
        findings = (
            *tests.findings,
            *changed_settings(code, old_paths),
            *gate_scripts(code, self._callers),
            *protected_paths(code, self._protected),
            *conflict_markers(changes),
        )
        return Audit(tuple(dict.fromkeys(findings)), tests.notes)


def _searched(commands: Sequence[str], settings: Mapping[str, object]) -> set[str]:
    """Where the runner is told to look: its arguments, and pytest's `testpaths`."""
    lines = [words for command in commands for words in words_of(command)]
    named = [word for words in lines for word in _arguments(words)]
    for name, value in settings.items():
        if name.endswith(".testpaths"):
            named += map(str, value) if isinstance(value, list) else str(value).split()
    return {posixpath.normpath(word.partition("*")[0].removesuffix("...")) for word in named if word[:1] != "-"}


def _arguments(words: list[str]) -> list[str]:
    """What follows the name of a test runner."""
    runners = (at for at, word in enumerate(words) if word in _RUNNERS)
    return words[next(runners, len(words)) + 1 :]
