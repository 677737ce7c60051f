"""`ralph doctor`: runs every check that it can, and changes nothing."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.text import Text

from feature_loop.config import CONFIG_FILE, Config, load_config, override
from feature_loop.errors import ExitCode, RalphError
from feature_loop.project import Project
from feature_loop.repo import Repo
from feature_loop.text import count, one_line
from orchestrator.onboarding.checks import Check, Findings, Level, checks_for
from orchestrator.opening import find_base

_STYLES = {"ok": "green", "warn": "yellow", "FAIL": "red", "skip": "dim"}


class Examination:
    """The first three checks open the project. For as much of it as fails to open, the defaults stand in."""

    def __init__(self, flags: dict[str, object]) -> None:
        self._flags = flags
        self._project = Project(str(Path.cwd()), override(Config(), flags), base="")
        self._causes: dict[str, str] = {}  # for each check that failed or was skipped, the one that failed

    def run(self) -> Iterator[tuple[str, Level, str]]:
        yield from self._check(Check("git", self._git))
        yield from self._check(Check(CONFIG_FILE, self._config, ("git",)))
        yield from self._check(Check("base", self._base, (CONFIG_FILE,)))
        for check in checks_for(self._project.config.sandbox.kind):
            yield from self._check(check)

    def _check(self, check: Check) -> Iterator[tuple[str, Level, str]]:
        if cause := next((self._causes[name] for name in check.needs if name in self._causes), None):
            self._causes[check.name] = cause
            yield check.name, "skip", f"Mend {cause} first"
            return
        try:
            yield from ((check.name, level, text) for level, text in check.look(self._project))
        except (RalphError, OSError) as error:
            self._causes[check.name] = check.name
            yield check.name, "FAIL", str(error).replace(" Nothing was started.", "")

    def _git(self, project: Project) -> Findings:
        repo = Repo.discover(project.root)
        self._project = replace(project, directory=str(repo.root))
        yield "ok", f"{repo.git('version').removeprefix('git ').capitalize()}, with the repository {repo.root}"

    def _config(self, project: Project) -> Findings:
        self._project = replace(project, config=override(load_config(project.root), self._flags))
        if (project.root / CONFIG_FILE).exists():
            yield "ok", "Valid"
        else:
            yield "warn", "There is none, so the defaults apply. Write one: ralph init"

    def _base(self, project: Project) -> Findings:
        self._project = replace(project, base=find_base(project.repo, project.config))
        yield "ok", self._project.base


def examine(flags: dict[str, object]) -> ExitCode:
    console, levels = Console(soft_wrap=True, highlight=False), []
    for name, level, text in Examination(flags).run():
        console.print(Text.assemble((f"{level:<4}", _STYLES[level]), f"  {name:<12} {one_line(text, 1000)}"))
        levels.append(level)
    if failures := levels.count("FAIL"):
        print(f"\n{count(failures, 'problem')} to mend. Then run `ralph doctor` again.")
        return ExitCode.USAGE
    warnings = f", with {count(levels.count('warn'), 'warning')}" if "warn" in levels else ""
    print(f"\nReady{warnings}. To see what would be built: ralph orchestrator --dry-run")
    return ExitCode.OK
