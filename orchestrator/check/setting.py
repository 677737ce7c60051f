"""Opens the repository for one check: with the base's settings, and with all of ralph's files out of the checkout."""

import itertools
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock
from msgspec.structs import replace

from feature_loop.config import CONFIG_FILE, Config, load_config
from feature_loop.errors import UsageError
from feature_loop.git.repo import Repo
from feature_loop.git.worktrees import remove_tree
from feature_loop.paths import durable_folder, file_lock, open_with_folder
from feature_loop.project.project import Project
from feature_loop.project.surroundings import check_room, check_worktrees_place, worktrees_place
from feature_loop.sandboxes.backend import NoAgent, Reporter, held_if_free
from feature_loop.sandboxes.base import Prepared
from feature_loop.store.journal import Logs, Progress
from feature_loop.text import read_text, some
from orchestrator.check.subject import Subject, is_uncommitted
from orchestrator.onboarding.initialise import DOCKERFILE, render_config
from orchestrator.onboarding.stacks.base import Folder
from orchestrator.onboarding.survey import survey
from orchestrator.run import preflight

Source = Literal["base", "uncommitted", "file", "detected"]
OWNER = "_check"  # of the logs and the sandboxes; with none, the code would be trusted as the base's is
_LARGEST_SETTINGS = 1 << 20


@dataclass(frozen=True)
class Settings:
    """The settings of a check, and where they are from."""

    config: Config
    source: Source
    note: str | None = None  # for people, unless they are the base's


class CheckProject(Project):
    """A project whose root is a copy of the base's files, so that its prompts are the base's and its state is empty.

    It shares the clean checkouts, and their locks, with any run in the user's checkout.
    """

    def __init__(
        self, repo: Repo, place: Path, subject: Subject, config: Config, report: Reporter, prepared: Prepared
    ) -> None:
        super().__init__(str(place / "base"), config, subject.base, prepared, repo=repo)
        self.base_ref = subject.base_commit
        self.journal = Progress(report)
        self.log_folder = place / "logs"
        self.number = place.name  # among the checks that run at once
        self._users = Project(str(repo.root), config, subject.base, repo=repo)

    def logs(self, name: str) -> Logs:
        logs = super().logs(name)
        logs.folder = self.log_folder / name
        return logs

    def lock(self, name: str) -> FileLock:
        return self._users.lock(name)

    def worktree(self, name: str) -> Path:
        return self._users.worktree(name)


@contextmanager
def own_place(repo: Repo, subject: Subject) -> Iterator[Path]:
    """Yield a folder under the git directory, with the base's files in `base`. Its logs stay until the next check."""
    checks = durable_folder(repo.root) / "checks"
    for number in itertools.count(1):
        with held_if_free(file_lock(checks / f"{number}.lock")) as is_free:
            if not is_free:
                continue
            place = checks / str(number)
            if place.exists():
                remove_tree(place)
            (place / "base").mkdir(parents=True)
            try:
                repo.export(subject.base_commit, place / "base")
                yield place
            finally:
                remove_tree(place / "base")
            return


def find_settings(repo: Repo, place: Path, subject: Subject, file: Path | None, contained: bool = True) -> Settings:
    """Read the base's settings. If it has none, take the user's uncommitted ones, or else what `init` would write."""
    files = place / "base"
    if file:
        return Settings(_users_own(repo, files, file, is_named=True), "file", f"The settings are from {file}.")
    config = _load(files, f"On {subject.base}")
    if (files / CONFIG_FILE).exists():
        return Settings(config, "base")
    lacking = f"{subject.base} has no {CONFIG_FILE}"
    if is_uncommitted(repo, CONFIG_FILE):
        config = _users_own(repo, files, repo.root / CONFIG_FILE, is_named=False)
        return Settings(config, "uncommitted", f"{lacking}, so the settings are from your uncommitted one.")

    names = frozenset(repo.file_names(subject.base_commit))
    found = survey(repo, Folder(files, "", names, names), contained, subject.base_commit)
    # Nobody has seen these pass here, and a red gate would keep the proof from running.
    found = found.without_gates("types", "docs", "hooks")
    if repo.resolve(f"{subject.commit}:{CONFIG_FILE}"):
        lacking += f", and that of {subject.name} is not trusted (to use it, pass `--config {CONFIG_FILE}`)"
    if not found.gates:
        raise UsageError(
            f"{lacking}. ralph found no tests there to run. Run `ralph init`, and put your test command under `gates`."
        )
    _put(files / CONFIG_FILE, render_config(found))
    if found.toolchain.text:
        _put(files / DOCKERFILE, found.toolchain.text)
    config = load_config(files)
    commands = some([f"`{command}`" for command in [*found.setup, *config.gate_commands.values()]])
    return Settings(config, "detected", f"{lacking}. ralph used what `ralph init` finds: {commands}.")


def _users_own(repo: Repo, files: Path, file: Path, is_named: bool) -> Config:
    """Lay settings of the user's over the base's files, with the files that they need and the base lacks.

    Unless the user has named the settings, such a file must be uncommitted too.
    """
    _put(files / CONFIG_FILE, read_text(file, _LARGEST_SETTINGS))
    config = _load(files, f"In {file}")
    for name in filter(None, [config.sandbox.dockerfile, config.sandbox.kubernetes.pod_template]):
        is_trusted = (repo.root / name).is_file() if is_named else is_uncommitted(repo, str(Path(name)))
        if is_trusted and not (files / name).exists():
            (files / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(repo.root / name, files / name)
    return config


def _load(files: Path, where: str) -> Config:
    try:
        return load_config(files)
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from error


def _put(path: Path, text: str) -> None:
    path.unlink(missing_ok=True)  # it may be a link
    with open_with_folder(path, "wb") as file:
        file.write(text.encode())


def prepared_project(
    repo: Repo, place: Path, subject: Subject, config: Config, with_agent: bool, report: Reporter
) -> CheckProject:
    """Make the sandbox ready, and return the project. It never falls back to another kind of sandbox."""
    project = CheckProject(repo, place, subject, _with_files_at(config, place / "base", with_agent), report, {})
    preflight.check_hosts(project)
    preflight.check_copies(project)
    check_room(project)
    check_worktrees_place(project)
    preflight.report_gaps(project, report)
    if with_agent:
        preflight.check_prerequisites(project, with_worktrees=False)
    try:
        agents = project.drivers if with_agent else [NoAgent()]
        prepared = project.backend.prepare(agents, worktrees_place(project), report)
    except UsageError as error:
        if not project.backend.contained or "--sandbox host" in str(error):
            raise
        offer = f"To run the code of {subject.name} on this machine instead, uncontained, pass `--sandbox host`."
        raise UsageError(f"{error}\n{offer}") from error
    return CheckProject(repo, place, subject, config, report, prepared)


def _with_files_at(config: Config, files: Path, with_agent: bool) -> Config:
    """Point the sandbox's settings at the base's files, where a back end would look in the checkout."""
    sandbox, cluster = config.sandbox, config.sandbox.kubernetes
    cluster = replace(
        cluster,
        pod_template=cluster.pod_template and str(files / cluster.pod_template),
        secret=cluster.secret if with_agent else None,
    )
    dockerfile = sandbox.dockerfile and str(files / sandbox.dockerfile)
    return replace(config, sandbox=replace(sandbox, dockerfile=dockerfile, kubernetes=cluster))
