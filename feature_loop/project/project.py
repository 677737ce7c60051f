"""The user's repository, as one run of ralph sees it: its settings, its paths, and handles on git and the state."""

import os
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock

from feature_loop.agents.base import Agent
from feature_loop.agents.configured import ConfiguredAgent, in_turn
from feature_loop.backlog.learnings import add_learnings
from feature_loop.config import Config
from feature_loop.errors import RalphError, Trouble
from feature_loop.git.pathnames import ignore_pattern
from feature_loop.git.repo import Repo
from feature_loop.key_route import KeyRoute
from feature_loop.paths import LOGS, durable_folder, file_lock
from feature_loop.sandboxes import backend_for, key_proxy
from feature_loop.sandboxes.backend import Backend, api_hosts
from feature_loop.sandboxes.base import Prepared
from feature_loop.store.durable import DurableFile
from feature_loop.store.journal import SHORTEST_SECRET, Journal, Logs, secret_values
from feature_loop.store.state_file import STATE_FILE, StateFile
from feature_loop.text import clip

LEARNINGS_FILE = ".ralph/learnings.md"  # what `ralph reflect` keeps
_LEARNINGS_CHARACTERS = 20_000  # of each file, in a prompt


def base_ref(config: Config, base: str) -> str:
    """The ref that features land on: the local branch, or the forge's."""
    return f"refs/heads/{base}" if config.forge == "local" else f"refs/remotes/origin/{base}"


class RunSettings(msgspec.Struct, frozen=True):
    """All that it takes to open the same project in another process, so that ralph.yaml is read only once."""

    directory: str
    config: Config
    base: str
    prepared: Prepared  # what the sandbox back end made ready for this run
    allow_red_base: bool


class Project:
    def __init__(
        self,
        directory: str,
        config: Config,
        base: str,
        prepared: Prepared | None = None,
        allow_red_base: bool = False,
        repo: Repo | None = None,
    ) -> None:
        self.settings = RunSettings(directory, config, base, prepared or {}, allow_red_base)
        self.root = Path(directory)
        self.config = config
        self.base = base
        self.base_ref = base_ref(config, base)
        self.repo = repo or Repo(self.root)
        self.journal = Journal(self.root / ".ralph" / "events.jsonl", self._find_activity_file())
        self.state = StateFile(self.root, warn=partial(self.journal.emit, "warning", None))

    @classmethod
    def open(cls, settings: RunSettings) -> "Project":
        return cls(**msgspec.structs.asdict(settings))

    def updated(self, **changes: Any) -> "Project":
        """The same checkout, with other settings."""
        return Project(**(msgspec.structs.asdict(self.settings) | changes), repo=self.repo)

    def _find_activity_file(self) -> Path:
        """Choose where to keep activity.md. A file that the user tracks is theirs, and is left alone."""
        with suppress(RalphError, OSError):  # `ralph doctor` opens a project where git may not work
            if self.repo.git("ls-files", "--", self.config.activity):
                return self.root / ".ralph" / "activity.md"
        return self.root / self.config.activity

    @cached_property
    def agents(self) -> list[ConfiguredAgent]:
        """Every agent that a call may go to, the first one first."""
        return in_turn(self.config.agent, *self.config.agent.choices)

    @cached_property
    def agents_in_turn(self) -> list[ConfiguredAgent]:
        """The first agent, and its fallbacks."""
        return in_turn(self.config.agent)

    @property
    def agent(self) -> Agent:
        """The first agent's driver."""
        return self.agents[0].driver

    @property
    def drivers(self) -> list[Agent]:
        """One driver for each program that the agents use."""
        return list({(agent.settings.name, agent.driver.program): agent.driver for agent in self.agents}.values())

    @property
    def api_hosts(self) -> list[str]:
        return api_hosts(self.drivers)

    @property
    def backend(self) -> Backend:
        """The kind of sandbox that the settings choose."""
        return backend_for(self.repo, self.config.sandbox, self.config.services)

    @property
    def key_routes(self) -> list[KeyRoute]:
        """The routes of the API keys that are kept out of the sandbox."""
        routes = map(self.key_route, self.drivers)
        return [route for route in routes if route]

    def key_route(self, driver: Agent) -> KeyRoute | None:
        """The route of one agent's API key, if that is kept out of the sandbox."""
        if not self.config.sandbox.hide_key or not self.backend.contained:
            return None
        named = {name: os.environ[name] for name in self.config.agent.env if name in os.environ}
        variables = {**self.backend.model_variables(self.settings.prepared), **named}
        route = driver.key_route(variables)
        if route and not variables.get(route.url_variable) and (gateway := self.config.env.get(route.url_variable)):
            route = driver.key_route({**variables, route.url_variable: str(gateway)})
        return route

    @property
    def service_images(self) -> dict[str, str]:
        """The image of each service that runs beside a sandbox, by the service's name. The host runs none."""
        services = self.config.services if self.backend.contained else {}
        return {name: service.image for name, service in services.items()}

    @property
    def shared_variables(self) -> dict[str, str]:
        """The variables for every agent, setup and the gates: those of `env` and `agent.env`, but for credentials."""
        credentials = self.credentials
        variables = self._set_by_env() | self._named(self.agents[0])
        return {name: value for name, value in variables.items() if name not in credentials}

    def variables_for(self, agent: ConfiguredAgent) -> dict[str, str]:
        """The shared variables, and those that this agent's own settings name."""
        return self._set_by_env() | self.shared_variables | self._named(agent)

    @property
    def credentials(self) -> dict[str, str]:
        """The variables by which any of the agents reaches its model."""
        found: dict[str, str] = {}
        for agent in self.agents:
            found |= agent.driver.credentials(os.environ)
            found |= {name: os.environ[name] for name in agent.settings.credentials if name in os.environ}
        return found

    @property
    def secret_variables(self) -> dict[str, str]:
        """The credentials, and the variables that any agent's `env` names."""
        named = {name: value for agent in self.agents for name, value in self._named(agent).items()}
        return self.credentials | named

    @property
    def declared_secrets(self) -> set[str]:
        """The values of the variables in any agent's `credentials`, which are secret whatever they are called."""
        values = (os.environ.get(name, "") for agent in self.agents for name in agent.settings.credentials)
        return {value for value in values if len(value) >= SHORTEST_SECRET}

    def _set_by_env(self) -> dict[str, str]:
        return {name: str(value) for name, value in self.config.env.items()}

    def _named(self, agent: ConfiguredAgent) -> dict[str, str]:
        """The variables that an agent's `env` and `credentials` name, with their values. None holds a hidden key."""
        names = (*agent.settings.env, *agent.settings.credentials)
        named = {name: os.environ[name] for name in names if name in os.environ}
        return key_proxy.without_keys(named, self.key_routes, os.environ)

    def logs(self, name: str) -> Logs:
        return Logs(self.root / LOGS / name, secret_values(self.secret_variables) | self.declared_secrets)

    def lock(self, name: str) -> FileLock:
        """A lock that the processes of this checkout share, and that any thread may release."""
        return file_lock(durable_folder(self.root) / "locks" / f"{name}.lock", thread_local=False)

    def gate_slots(self) -> list[str]:
        """The names of the clean checkouts that have ever been used here, each of which has a lock."""
        folders = (durable_folder(self.root), self.root / ".ralph")  # the second is an earlier ralph's
        return sorted({file.stem for folder in folders for file in folder.glob("locks/gates-*.lock")})

    def base_tip(self) -> str:
        tip = self.repo.resolve(self.base_ref)
        if not tip:
            raise Trouble(f"The base branch `{self.base}` is gone. Restore it, or set `base` in ralph.yaml.")
        return tip

    def folder(self, feature: str) -> str:
        """The folder of a feature's documents, from the root."""
        return f"{self.config.features_dir}/{feature}"

    def worktree(self, name: str) -> Path:
        parent = self.root / Path(self.config.worktrees).expanduser()
        return parent.resolve() / f"{self.root.name}-{name}"

    def feature_worktree(self, feature: str) -> Path:
        return self.worktree(f"{feature}-loop")

    def reflections(self) -> str:
        """Read what `ralph reflect` has kept. On the way, a removed file is put back, and an edited one is copied."""
        file = DurableFile(self.root, LEARNINGS_FILE)
        if file.read() is None:
            return ""
        with self.lock("learnings"):
            content = file.read() or b""
            if not file.holds(content):
                file.write(content)
        return content.decode("utf-8-sig", errors="surrogateescape")

    def add_reflections(self, loop: str, learnings: list[str]) -> None:
        """Keep a loop's learnings for later prompts."""
        file = DurableFile(self.root, LEARNINGS_FILE)
        with self.lock("learnings"):
            text = (file.read() or b"").decode("utf-8-sig", errors="surrogateescape")
            file.write(add_learnings(text, loop, learnings).encode(errors="surrogateescape"))

    def learnings(self) -> str:
        """Read, for a prompt, what finished features and `ralph reflect` have passed on."""
        base = self.repo.resolve(self.base_ref)
        shared = self.repo.read(base, self.config.learnings_path) if base else None
        return "\n\n".join(clip(text, _LEARNINGS_CHARACTERS) for text in (shared, self.reflections()) if text)

    def hide_own_files(self) -> None:
        """Keep ralph's files out of the user's `git status`."""
        patterns = [f"/{STATE_FILE}", "/.ralph/*", "!/.ralph/templates/", ignore_pattern(self.config.activity)]
        prefix = self.worktree("")
        if prefix.is_relative_to(self.root):
            patterns.append(ignore_pattern(str(prefix.relative_to(self.root))) + "*/")
        self.repo.exclude(patterns)
