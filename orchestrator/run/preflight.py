"""Everything that is checked before a run changes or spends anything."""

import os
import shlex
import shutil
from collections.abc import Callable, Collection, Iterator

from feature_loop.agents.base import Agent
from feature_loop.bounded_yaml import load_yaml
from feature_loop.checks.gates import BASE_LOGS, GATES_LOG, Gates, remember_pass
from feature_loop.checks.passes import code_key
from feature_loop.checks.proof import check_command, command_is_known_good
from feature_loop.config import CONFIG_FILE
from feature_loop.engine.budget import check_budgets
from feature_loop.engine.prompts import check_overrides
from feature_loop.errors import RalphError, UsageError
from feature_loop.forges import FORGES
from feature_loop.git import signing, submodules
from feature_loop.git.pathnames import is_text
from feature_loop.paths import LOGS
from feature_loop.project.project import Project
from feature_loop.project.surroundings import check_branch_names, check_room, check_worktrees_place, worktrees_place
from feature_loop.sandboxes import company, key_proxy
from feature_loop.sandboxes.base import Cancellation
from feature_loop.sandboxes.checkout import required_filters
from feature_loop.sandboxes.network import parse_host

# What `ralph init` writes, and an older ralph.yaml lacks: each key, what it does, and the lines to add.
LATER_KEYS = {
    "verify": ("proves each feature by running tests", "verify: {tests: COMMAND}"),
    "review.enabled": ("has a reviewer try each acceptance criterion", "review: {enabled: true}"),
    "sandbox.hide_key": ("keeps the API key out of the agent's container", "sandbox: {hide_key: true}"),
    "stack": ("builds dependants before you approve their parents", "stack: true"),
    "claims": ("keeps two clones from building the same feature", "claims: true"),
}
_LOSSES = {
    "sandbox.hide_key": "the agent can read its key",
    "stack": "dependants wait for their parents to land",
    "claims": "a teammate's run may build the same feature",
}


Prerequisite = Callable[[Project], str | None]  # raises UsageError, or returns a warning if it has one


def prerequisites(features: Collection[str], with_worktrees: bool = True) -> dict[str, Prerequisite]:
    """Return the checks that come before work on these features, by the names under which `ralph doctor` runs them."""
    checks: dict[str, Prerequisite] = {
        "gates": check_gates,
        "agent": check_agent,
        "hosts": check_hosts,
        "prompts": lambda project: check_overrides(project.root),
        "disk": check_room,
    }
    if with_worktrees:
        checks["worktrees"] = check_worktrees
        checks["signing"] = lambda project: signing.check_signer(project.repo)
    if features:
        checks["rules"] = lambda project: FORGES[project.config.forge](project).check_rules()
        checks["path"] = check_path
        checks["branches"] = lambda project: check_branch_names(project, features)
    return checks


def check_prerequisites(project: Project, features: Collection[str] = (), with_worktrees: bool = True) -> list[str]:
    """Raise UsageError for whatever would stop a run later, and return warnings of what would only hinder it."""
    warnings = (check(project) for check in prerequisites(features, with_worktrees).values())
    return [warning for warning in warnings if warning]


def lacking_keys(project: Project) -> list[str]:
    """Return those of `LATER_KEYS` that a valid ralph.yaml does not mention. One left empty or false was chosen."""
    path = project.root / CONFIG_FILE
    if not path.exists():
        return []
    document = load_yaml(path.read_bytes().replace("\N{NO-BREAK SPACE}".encode(), b" "))
    sections = document if isinstance(document, dict) else {}
    nested = {f"{name}.{key}" for name, section in sections.items() if isinstance(section, dict) for key in section}
    needless = set() if project.backend.contained else {"sandbox.hide_key"}
    if "origin" not in project.repo.git("remote").split():
        needless.add("claims")
    return [key for key in LATER_KEYS if key not in {*sections, *nested, *needless}]


def lacking_keys_notice(project: Project) -> str | None:
    """Return the one line in which a run mentions them."""
    lacking = lacking_keys(project)
    keys = " or ".join(f"`{key}`" for key in lacking)
    loss = " and ".join(_LOSSES[key] for key in lacking) if set(lacking) <= set(_LOSSES) else "less is checked"
    return f"{CONFIG_FILE} has no {keys}, so {loss}. For what to add: ralph doctor --quick" if keys else None


def check_path(project: Project) -> None:
    """Refuse a checkout whose path cannot be put in JSON, which is how a feature's process is told of it."""
    if not is_text(str(project.root)):
        raise UsageError(f"The path {project.root} is not UTF-8. Rename the folder. Nothing was started.")


def check_gates(project: Project) -> None:
    """Refuse to merge automatically with no gate."""
    config = project.config
    if config.merge.auto and not config.gates:
        raise UsageError(
            f"--auto-merge would land work that nothing has checked. Add a gate to {CONFIG_FILE}, such as "
            "`gates: {test: make test}`."
        )


def check_agent(project: Project) -> None:
    """Refuse settings that any of the agents cannot honour, and an agent that this machine must have and lacks."""
    for agent in project.agents:
        try:
            agent.driver.check_settings(agent.settings)
        except UsageError as error:
            if agent is project.agents[0]:
                raise
            raise UsageError(f"In `agent.fallback` or `agent.choices`: {error}") from error
    key_proxy.check(project.key_routes, os.environ)
    limits = project.config.limits
    in_dollars = bool(limits.budget_usd or limits.feature_budget_usd)
    in_tokens = bool(limits.budget_tokens or limits.feature_budget_tokens)
    check_budgets(project.agents, in_dollars, in_tokens, "remove the budget.")
    if not project.backend.contained:
        for driver in project.drivers:
            _check_program(project, driver)


def _check_program(project: Project, agent: Agent) -> None:
    program = str(project.root / agent.program) if "/" in agent.program else agent.program
    if shutil.which(program):
        return
    if found := shutil.which(program, os.F_OK):
        raise UsageError(f"The agent's program is not executable. Run: chmod +x {shlex.quote(found)}")
    raise UsageError(f"The agent's program, `{agent.program}`, is not on the PATH. {agent.install_hint}")


def check_hosts(project: Project) -> None:
    """Refuse a bad entry in `sandbox.allow_hosts`."""
    for entry in project.config.sandbox.allow_hosts:
        parse_host(entry)


def check_worktrees(project: Project) -> None:
    """Refuse bad `copy` files, and a place where no worktree can be made."""
    check_copies(project)
    check_worktrees_place(project)


def check_copies(project: Project) -> None:
    """Refuse `copy` files that are missing or tracked."""
    for name in project.config.copy:
        if not (project.repo.root / name).exists():
            raise UsageError(f"`copy` in {CONFIG_FILE} names {name}, which does not exist. Create it, or take it out.")
        if project.repo.files(project.repo.resolve(project.base_ref) or "HEAD", name):
            raise UsageError(f"`copy` in {CONFIG_FILE} is for ignored files, and git tracks {name}. Take it out.")


def prepare_sandbox(project: Project, report: Callable[[str], None]) -> Project:
    """Return the project with its sandbox back end made ready. It never falls back to another."""
    report_gaps(project, report)
    for notice in key_notices(project):
        report(notice)
    if warning := signing.signer_warning(project.repo):
        report(warning)
    prepared = project.backend.prepare(project.drivers, worktrees_place(project), report)
    return project.updated(prepared=prepared)


def key_notices(project: Project) -> Iterator[str]:
    """Say where `sandbox.hide_key` falls short, and what it takes away."""
    config, routes = project.config, project.key_routes
    if not config.sandbox.hide_key:
        return
    if not project.backend.contained:
        yield "`sandbox.hide_key` needs a container, so on this machine the agent can read its credentials."
    elif not routes and not project.backend.own_credentials:  # those are looked at as it is prepared
        yield (
            "`sandbox.hide_key` hides only an API key of claude or codex, and this machine has none in use. "
            "The agent can read any other credentials, such as a subscription's token or a cloud's."
        )
    elif routes and (bare := [driver.program for driver in project.drivers if not project.key_route(driver)]):
        yield f"`sandbox.hide_key` has no API key to hide for {', '.join(bare)}, which can read its credentials."
    own = project.credentials
    for name in dict.fromkeys(name for agent in project.agents for name in agent.settings.env):
        if name not in own and key_proxy.holds_key(os.environ.get(name, ""), routes, os.environ):
            yield f"{name} holds the API key, so it is not passed on. Take it out of `agent.env`."
    for name in config.copy if routes else ():
        path = project.repo.root / name
        if path.is_file() and key_proxy.holds_key(path.read_text(errors="replace"), routes, os.environ):
            yield f"`copy` gives the agent {name}, which holds the API key. Take the key out of that file."


def report_gaps(project: Project, report: Callable[[str], None]) -> None:
    """Warn of the files that a sandbox will lack, or have in another form."""
    if advice := submodules.missing_advice(project.repo, project.repo.resolve(project.base_ref) or "HEAD"):
        report(advice)
    if project.backend.contained:
        _report_filters(project, report)
        if notice := company.proxy_notice(os.environ):
            report(notice)


def _report_filters(project: Project, report: Callable[[str], None]) -> None:
    """Warn of each required filter that the repository uses, since none runs in a container."""
    for name in required_filters(project.repo):
        if project.repo.paths("ls-files", "--", f":(attr:filter={name})"):
            report(
                f"The filter {name} does not run in a container. Its files appear there as they are stored, and what "
                "the agent writes to them is held back, and cannot land. To use it, pass --sandbox host."
            )


def base_is_known_green(project: Project) -> bool:
    """Whether the base needs no trial: it has passed as it is, or there is nothing to run."""
    nothing_to_run = not (project.config.gates or project.config.setup)
    has_passed = nothing_to_run or code_key(project, project.base_tip()) in project.state.read().passes
    return has_passed and command_is_known_good(project, project.base_tip())


def check_base(project: Project, cancel: Cancellation) -> None:
    """Run setup and the gates on the base, and raise if they fail: every feature would, at the user's expense.

    Then try `verify.tests`, which would prove nothing if it ran no test or could not fail.
    """
    tip = project.base_tip()
    key = code_key(project, tip)
    verdict = Gates(project, None, cancel).trial(tip)
    failure, log = verdict.failure, f"{LOGS}/{BASE_LOGS}/{GATES_LOG}"
    if failure and failure.gate is None:
        raise UsageError(
            f"{failure.in_brief(log)} Correct `setup` in {CONFIG_FILE}. No agent was called.", failure.headline
        )
    if failure:
        raise RalphError(
            f"{project.base} is red before any work. {failure.in_brief(log)}\n"
            f"That was in a clean checkout of {tip[:8]}; `setup`, `copy`, `env`, `agent.env` and `services` in "
            f"{CONFIG_FILE} supply what one lacks. No agent was called. Mend it, or pass --allow-red-base.",
            headline=f"{project.base} is red before any work. {failure.headline}",
        )
    with project.state.edit() as state:
        remember_pass(state, key, verdict)
    check_command(project, cancel, tip)
