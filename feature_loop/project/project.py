"""The user's repository, as one run of ralph sees it."""

import os
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from feature_loop.config import Config
from feature_loop.errors import RalphError
from feature_loop.git.repo import Repo, ignore_pattern
from feature_loop.paths import LOGS, file_lock
from feature_loop.sandboxes import backend_for, create_sandbox
from feature_loop.sandboxes.backend import Backend
from feature_loop.sandboxes.base import Cancellation, InPlace, Prepared, Sandbox, SandboxSpec
from feature_loop.sandboxes.checkout import Checkout
from feature_loop.store.journal import Journal, Logs
from feature_loop.store.state_file import STATE_FILE, StateFile
from feature_loop.text import clip

if TYPE_CHECKING:
    from filelock import FileLock

    from feature_loop.agents.base import Agent

LEARNINGS_FILE = ".ralph/learnings.md"  # what `ralph reflect` keeps


def base_ref(config: Config, base: str) -> str:
    return f"refs/heads/{base}" if config.forge == "local" else f"refs/remotes/origin/{base}"


@dataclass(frozen=True)
class Project:
    """Handed whole to each feature loop, so that ralph.yaml is read only once."""

    directory: str
    config: Config
    base: str
    prepared: Prepared = field(default_factory=dict)  # what the sandbox back end made ready for this run
    allow_red_base: bool = False

    @property
    def root(self) -> Path:
        return Path(self.directory)

    @cached_property
    def repo(self) -> Repo:
        return Repo(self.root)

    def reading(self, repo: Repo) -> Self:
        """Goes on with a repository that is open already, and so with what has been read from it."""
        vars(self)["repo"] = repo
        return self

    def updated(self, **changes: Any) -> Self:
        return replace(self, **changes).reading(self.repo)

    @cached_property
    def state(self) -> StateFile:
        return StateFile(self.root, warn=partial(self.journal.emit, "warning", None))

    @cached_property
    def journal(self) -> Journal:
        tracked = self.repo.git("ls-files", "--", self.config.activity)
        activity = self.root / (".ralph/activity.md" if tracked else self.config.activity)
        return Journal(self.root / ".ralph" / "events.jsonl", activity)

    @cached_property
    def agent(self) -> "Agent":
        from feature_loop.agents import AGENTS  # which a command that only looks has no need of

        return AGENTS[self.config.agent.name](self.config.agent.command)

    @property
    def passed_variables(self) -> dict[str, str]:
        return {name: os.environ[name] for name in self.config.agent.env if name in os.environ}

    @property
    def backend(self) -> Backend:
        """The kind of sandbox that the settings choose."""
        return backend_for(self.repo, self.config.sandbox)

    def logs(self, name: str) -> Logs:
        secrets = self.agent.credentials(os.environ) | self.passed_variables
        return Logs(self.root / LOGS / name, secrets)

    def lock(self, name: str) -> "FileLock":
        return file_lock(self.root / ".ralph" / "locks" / f"{name}.lock", thread_local=False)

    def agent_checkout(self, feature: str, cancel: Cancellation | None = None) -> Checkout:
        return self._checkout(self.spec(self.feature_worktree(feature), feature, with_model=True, cancel=cancel))

    def in_place_sandbox(self, loop: str, private: Path) -> Sandbox:
        hidden = [
            ".ralph",
            STATE_FILE,
            *([self.config.activity] if self.journal.activity.parent.name != ".ralph" else []),
        ]
        if self.backend.contained and not self.state.path.exists():
            with self.state.edit():  # only a file that is there can be hidden, and the agent must not write one
                pass
        spec = replace(self.spec(self.root, loop, with_model=True), in_place=InPlace(private, hidden))
        return create_sandbox(spec)

    def gates_checkout(self, number: int, feature: str | None, cancel: Cancellation | None = None) -> Checkout:
        """For a feature's candidate, or with None for the base. It has no way to the model."""
        return self._checkout(self.spec(self.worktree(f"gates-{number}"), feature, with_model=False, cancel=cancel))

    def _checkout(self, spec: SandboxSpec) -> Checkout:
        return Checkout(self.repo, create_sandbox(spec), self.config.copy)

    def spec(
        self, path: Path, feature: str | None, with_model: bool, cancel: Cancellation | None = None
    ) -> SandboxSpec:
        settings, warn = self.config.sandbox, partial(self.journal.emit, "warning", feature)
        hosts = [
            *(self.agent.api_hosts(os.environ) if with_model and self.backend.contained else ()),
            *settings.allow_hosts,
        ]
        return SandboxSpec(
            self.repo,
            path,
            settings,
            self.prepared,
            hosts,
            trusted=feature is None,
            warn=warn,
            cancel=cancel or Cancellation(),
            held_up=partial(self._show_hold_up, feature),
            with_model=with_model,
        )

    def _show_hold_up(self, feature: str | None, reason: str | None) -> None:
        if feature and self.state.read_feature(feature).status == "running":
            with self.state.edit_feature(feature) as record:
                record.reason = reason

    def reflections(self) -> str:
        file = self.root / LEARNINGS_FILE
        return file.read_bytes().decode("utf-8-sig", errors="surrogateescape") if file.exists() else ""

    def learnings(self) -> str:
        """For a prompt: those of finished features, and those of `ralph reflect`."""
        base = self.repo.resolve(self.base_ref)
        shared = self.repo.read(base, self.config.learnings_path) if base else None
        return "\n\n".join(clip(text, 20_000) for text in (shared, self.reflections()) if text)

    @property
    def base_ref(self) -> str:
        return base_ref(self.config, self.base)

    def base_tip(self) -> str:
        if tip := self.repo.resolve(self.base_ref):
            return tip
        raise RalphError(f"The base branch `{self.base}` is gone. Restore it, or set `base` in ralph.yaml.")

    @property
    def red_base_message(self) -> str:
        return f"{self.base} itself fails the gates, so this cannot be judged. Commit a fix to {self.base}."

    def folder(self, feature: str) -> str:
        return f"{self.config.features_dir}/{feature}"

    def worktree(self, name: str) -> Path:
        return (self.root / Path(self.config.worktrees).expanduser()).resolve() / f"{self.root.name}-{name}"

    def feature_worktree(self, feature: str) -> Path:
        return self.worktree(f"{feature}-loop")

    def hide_own_files(self) -> None:
        patterns = [f"/{STATE_FILE}", "/.ralph/*", "!/.ralph/templates/", ignore_pattern(self.config.activity)]
        if (prefix := self.worktree("")).is_relative_to(self.root):
            patterns.append(ignore_pattern(str(prefix.relative_to(self.root))) + "*/")
        self.repo.exclude(patterns)
