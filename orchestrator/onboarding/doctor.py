"""`ralph doctor`: makes a run's own checks, rehearses its start, and leaves the repository as it was."""

import json
import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Literal

from rich.console import Console
from rich.text import Text

from feature_loop.agents.configured import ConfiguredAgent
from feature_loop.checks.audit.files import words_of
from feature_loop.checks.passes import dead_glob_warnings
from feature_loop.config import CONFIG_FILE, Config, load_config, override
from feature_loop.errors import ExitCode, RalphError
from feature_loop.forges.github.client import check_rights, connect
from feature_loop.git.repo import Repo
from feature_loop.project.chosen_agent import choice_warnings
from feature_loop.project.project import Project
from feature_loop.sandboxes.backend import Diagnostic, Health, Observations
from feature_loop.store import lifecycle
from feature_loop.store.state_file import STATE_FILE
from feature_loop.text import count, one_line, printable
from orchestrator.board import claims
from orchestrator.board.rows import look
from orchestrator.board.scheduler import Policy
from orchestrator.board.snapshot import commit_command, take_snapshot, uncommitted_paths, with_team
from orchestrator.onboarding.formatters import formatter_warnings
from orchestrator.onboarding.rehearsal import rehearse
from orchestrator.onboarding.services import find_services
from orchestrator.onboarding.stacks import find_parts, root_folder
from orchestrator.onboarding.stacks.base import read
from orchestrator.onboarding.stacks.proving import verify_tests
from orchestrator.onboarding.stacks.sites import site_warnings
from orchestrator.onboarding.survey import committed_text
from orchestrator.run import preflight
from orchestrator.run.issues import check_issues
from orchestrator.run.registration import refuse_blind_budget, refuse_second_orchestrator
from orchestrator.start.load_project import find_base
from orchestrator.views.notify import open_channels

Depth = Literal["quick", "rehearsal", "gates"]

_STYLES = {"ok": "green", "warn": "yellow", "FAIL": "red", "skip": "dim"}


class Examination:
    """Runs the checks in order. The first three open the project; for what fails to open, the defaults stand in."""

    def __init__(self, flags: dict[str, object], depth: Depth) -> None:
        self._flags = flags
        self._depth = depth
        self._project = Project(str(Path.cwd()), override(Config(), flags), base="")
        self._causes: dict[str, str] = {}  # for each check that failed or was skipped, the one that failed

    def run(self) -> Iterator[tuple[str, Health, str]]:
        """Yield each line of the result: the check's name, how it went, and what it found."""
        yield from self._check(Diagnostic("git", self._git))
        yield from self._check(Diagnostic(CONFIG_FILE, self._config, ("git",)))
        yield from self._check(Diagnostic("base", self._base, (CONFIG_FILE,)))
        for check in diagnostics_for(self._project, self._depth):
            yield from self._check(check)

    def _check(self, check: Diagnostic) -> Iterator[tuple[str, Health, str]]:
        causes = [self._causes[name] for name in check.needs if name in self._causes]
        if causes:
            self._causes[check.name] = causes[0]
            yield check.name, "skip", f"Mend {causes[0]} first"
            return
        try:
            for health, text in check.look():
                yield check.name, health, text
        except (RalphError, OSError) as error:
            self._causes[check.name] = check.name
            yield check.name, "FAIL", str(error).replace(" Nothing was started.", "")

    def _git(self) -> Observations:
        repo = Repo.discover(self._project.root)
        self._project = Project(str(repo.root), self._project.config, base="", repo=repo)
        yield "ok", f"{repo.git('version').removeprefix('git ').capitalize()}, with the repository {repo.root}"

    def _config(self) -> Observations:
        root = self._project.root
        self._project = self._project.updated(config=override(load_config(root), self._flags))
        if (root / CONFIG_FILE).exists():
            yield "ok", "Valid"
        else:
            yield "warn", "There is none, so the defaults apply. Write one: ralph init"
        for key in preflight.lacking_keys(self._project):
            purpose, lines = preflight.LATER_KEYS[key]
            if key == "verify" and (found := verify_tests(find_parts(root_folder(self._project.repo)))):
                lines = lines.replace("COMMAND", json.dumps(found))
            yield "warn", f"It has no `{key}`, which {purpose}. Add: {lines}"

    def _base(self) -> Observations:
        self._project = self._project.updated(base=find_base(self._project.repo, self._project.config))
        yield "ok", self._project.base


def examine(flags: dict[str, object], depth: Depth) -> ExitCode:
    """Print each check's result, and return the command's exit code."""
    console = Console(soft_wrap=True, highlight=False)
    levels = []
    for name, level, text in Examination(flags, depth).run():
        first, _, rest = text.partition("\n\n")  # a red gate's lines are a paragraph of their own
        console.print(Text.assemble((f"{level:<4}", _STYLES[level]), f"  {name:<12} {one_line(first, 1000)}"))
        for line in filter(None, printable(rest).splitlines()):
            console.print(Text(f"      {line}"))
        levels.append(level)
    if failures := levels.count("FAIL"):
        print(f"\n{count(failures, 'problem')} to mend. Then run `ralph doctor` again.")
        return ExitCode.USAGE
    warnings = f", with {count(levels.count('warn'), 'warning')}" if "warn" in levels else ""
    if depth == "quick":
        print(f"\nNo problem found{warnings}, but nothing was rehearsed. For that, leave out --quick.")
    else:
        print(f"\nReady{warnings}. To see what would be built: ralph orchestrator --dry-run")
    return ExitCode.OK


def _backlog(project: Project) -> Observations:
    snapshot = with_team(project, take_snapshot(project, project.state.read()))
    features = snapshot.features.values()
    if problems := [f"{feature.id}: {feature.problem}" for feature in features if feature.problem]:
        yield from (("FAIL", problem) for problem in problems)
    elif features:
        yield "ok", f"{count(len(features), 'feature')} in {project.config.index_path}"
    else:
        yield "warn", f'{project.config.index_path} has no features on {project.base}. Add one: ralph new "TITLE"'
    yield from (("warn", f"{feature.id}: {feature.notice}") for feature in features if feature.notice)
    yield from (("warn", message) for message in dict.fromkeys(clash.message for clash in snapshot.clashes.values()))


def _uncommitted(project: Project) -> Observations:
    if paths := uncommitted_paths(project):
        command = commit_command([project.config.features_dir])
        changed = count(len(paths), "file")
        yield "warn", f"{changed} of the backlog changed, and ralph reads only commits. Run: {command}"
    else:
        yield "ok", f"No edits to the backlog are waiting on {project.base}"


def _gates(project: Project) -> Observations:
    config = project.config
    if config.gates:
        yield "ok", f"{', '.join(config.gates)}; a run tries them on the base before it calls the agent"
    else:
        yield "warn", f"There are none, so nothing checks the work. Add `gates: {{test: COMMAND}}` to {CONFIG_FILE}."
    yield from (("warn", warning) for warning in formatter_warnings(project.repo, config))
    if tip := project.repo.resolve(project.base_ref):
        yield from (("warn", warning) for warning in dead_glob_warnings(project.repo, config, tip))


def _site(project: Project) -> Observations:
    warnings = site_warnings(root_folder(project.repo), project.config.features_dir)
    yield from (("warn", warning) for warning in warnings)


def _unused_services(project: Project) -> Observations:
    """Name the services of a Compose file, if ralph.yaml says nothing of any."""
    if not project.backend.contained or re.search("^services:", read(project.root / CONFIG_FILE), re.M):
        return
    root = root_folder(project.repo)
    folders = [part.folder.name for part in find_parts(root)]
    found = find_services(root, folders, None, partial(committed_text, project.repo, "HEAD"))
    if found.kept:
        cure = f"If the tests need them, list them under `services` in {CONFIG_FILE}; if not, add `services: {{}}`."
        yield "warn", f"{found.files[0]} has {', '.join(found.kept)}, which no sandbox gets. {cure}"


def _prompts(project: Project) -> Observations:
    if own := sorted(path.name for path in project.root.glob(".ralph/templates/*.md")):
        yield "ok", f"Your own: {', '.join(own)}"


def _agent(project: Project) -> Observations:
    where = "which runs from the image" if project.backend.contained else "on this machine"
    for driver in project.drivers:
        yield "ok", f"{driver.program}, {where}"


def _choices(project: Project, features: list[str]) -> Observations:
    yield from (("warn", warning) for warning in choice_warnings(project, features))


def _credentials(project: Project) -> Observations:
    contained = project.backend.contained
    if project.backend.own_credentials:
        yield "ok", f"In {project.backend.own_credentials}, and not tried"
    else:
        yield from dict.fromkeys(_credentials_of(agent, contained) for agent in project.agents)
    if hidden := [name for route in project.key_routes for name in route.headers]:
        yield "ok", f"Hidden from the agent: {', '.join(hidden)}"
    for shortfall in preflight.key_notices(project):
        yield "warn", shortfall
    for key in ("env", "credentials"):
        listed = dict.fromkeys(name for agent in project.agents for name in getattr(agent.settings, key))
        if unset := [name for name in listed if name not in os.environ]:
            yield "warn", f"`agent.{key}` names {', '.join(unset)}, which is not set. Set it, or take it out."


def _credentials_of(agent: ConfiguredAgent, contained: bool) -> tuple[Health, str]:
    driver = agent.driver
    named = [name for name in agent.settings.credentials if name in os.environ]
    if notice := driver.check_credentials(os.environ, contained):
        return "warn", notice
    if names := sorted({*driver.credentials(os.environ, contained), *named}):
        return "ok", f"Set, but not tried: {', '.join(names)}"
    return "ok", f"None in the environment; {driver.program} needs none, or its own login, which was not tried"


def _programs(project: Project) -> set[str]:
    """Return the programs that setup and the gates start by name."""
    programs = set()
    for line in [project.config.setup or "", *project.config.gate_commands.values()]:
        for words in words_of(line):
            program = next((word for word in words if "=" not in word), "")  # after any variables
            if re.fullmatch(r"[A-Za-z][\w.+-]*", program):
                programs.add(program)
    return programs


def _hosts(project: Project) -> Observations:
    if not project.backend.contained:
        return
    config = project.config
    hosts = [*project.api_hosts, *config.sandbox.allow_hosts]
    if "*" in hosts:
        yield "warn", '"*" lets the agent reach any address. List only the hosts it needs in `sandbox.allow_hosts`.'
    elif config.setup and not config.sandbox.allow_hosts:
        yield "warn", "`setup` can download nothing. If it must, list the registry in `sandbox.allow_hosts`."
    else:
        yield "ok", ", ".join(hosts) or "None"


def _worktrees(project: Project) -> Observations:
    yield "ok", f"In {project.worktree('').parent}"


def _signing(project: Project) -> Observations:
    if project.repo.signs:
        yield "ok", "`commit.gpgsign` is on, and git signed a trial commit without asking you"


def _forge(project: Project) -> Observations:
    if project.config.forge == "local":
        yield "ok", "local: review with `ralph show` and `ralph approve`"
        return
    client = connect(project.repo)
    check_rights(client, project.config.merge.method)
    yield "ok", f"gh is signed in, and may push to {client.address}"


def _claims(project: Project, pushing: bool) -> Observations:
    if project.config.claims:
        claims.check_origin(project, pushing)
        yield "ok", "Fetched from origin, and pushed back" if pushing else "Fetched from origin; no push was tried"


def _issues(project: Project) -> Observations:
    if project.config.issues:
        check_issues(project)
        yield "ok", f"The label `{project.config.issues.label}` exists, and gh may read issues; no comment was tried"


def _notify(project: Project) -> Observations:
    channels = open_channels(project.config.notify)
    for channel in channels:
        channel.close()
    yield "ok", f"{count(len(channels), 'valid URL')}; nothing was sent" if channels else "Off"


def _state(project: Project) -> Observations:
    project.state.refuse_newer()
    if damage := project.state.damage():
        cure = "The next run takes ralph's own copy or, with none, takes progress from git, without the costs."
        yield "warn", f"{STATE_FILE} is damaged ({damage}). {cure}"
    else:
        has_run = project.state.path.exists() or project.state.copy.exists()
        yield "ok", f"{STATE_FILE} is readable" if has_run else "No run yet"


def _other_runs(project: Project, features: list[str]) -> Observations:
    """Enter a run in a copy of the state, to meet what an earlier or a live one has left there."""
    if not project.state.damage():
        state = project.state.read()
        lifecycle.forget_the_dead(state)
        refuse_second_orchestrator(state, Policy(slots=0))
        state.open_run(features, None, afresh=False)
        refuse_blind_budget(state, project)
    yield from ()


def _features_to_build(project: Project) -> list[str]:
    try:
        return look(project, Policy(slots=0), warn=lambda _: None)[2].taken
    except (RalphError, OSError):  # the check of the backlog says why
        return []


def diagnostics_for(project: Project, depth: Depth) -> list[Diagnostic]:
    """List the checks that follow the opening of the project, in the order in which they are shown.

    Each of a run's prerequisites is among them: under its name here, or else after the rest.
    """
    features = _features_to_build(project)
    prerequisites = preflight.prerequisites(features)

    def check(name: str, describe: Callable[[Project], Observations] | None, *needs: str) -> Diagnostic:
        prerequisite = prerequisites.pop(name, None)

        def observe() -> Observations:
            if prerequisite and (warning := prerequisite(project)):
                yield "warn", warning
            if describe:
                yield from describe(project)

        return Diagnostic(name, observe, needs)

    of_sandbox = project.backend.diagnose(lambda: project.drivers, _programs(project))
    checks = [
        check("backlog", _backlog, "base"),
        check("uncommitted", _uncommitted, "backlog"),
        check("gates", _gates, CONFIG_FILE),
        check("site", _site, CONFIG_FILE),
        check("compose", _unused_services, CONFIG_FILE),
        check("prompts", _prompts),
        check("agent", _agent),
        check("credentials", _credentials),
        *of_sandbox,
        check("hosts", _hosts, CONFIG_FILE),
        check("worktrees", _worktrees, "base"),
        check("signing", _signing, "base"),
        check("forge", _forge, CONFIG_FILE),
        check("claims", partial(_claims, pushing=depth != "quick"), "base"),
        check("issues", _issues, "forge"),
        check("notify", _notify, CONFIG_FILE),
        check("state", _state, "git"),
    ]
    checks += [check(name, None, "base") for name in list(prerequisites)]
    if features:
        checks.append(check("runs", partial(_other_runs, features=features), "state", "agent"))
        checks.append(check("specs", partial(_choices, features=features), "backlog", "agent"))
    if depth != "quick":
        needs = ["agent", "credentials", "hosts", "worktrees", "disk", "branches", *(each.name for each in of_sandbox)]
        with_gates = depth == "gates"
        checks.append(check("rehearsal", partial(rehearse, with_gates=with_gates), *needs))
    return checks
