"""Looks at a repository, without the network, and proposes its settings."""

import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from feature_loop.backlog.index import parse_index
from feature_loop.config import Config, GateConfig
from feature_loop.errors import UsageError
from feature_loop.forges.github.client import find_address
from feature_loop.git.repo import Repo, decode
from feature_loop.paths import TEMPLATES
from orchestrator.onboarding.devcontainer import DevContainer, Toolchain, find_devcontainer, toolchain_of
from orchestrator.onboarding.hooks import Hooks, find_hooks
from orchestrator.onboarding.registries import Registries, find_registries
from orchestrator.onboarding.services import Services, find_services
from orchestrator.onboarding.stacks import Part, find_parts, gates_of, locks_of, setup_of
from orchestrator.onboarding.stacks.base import NOT_THE_PRODUCT, Folder, Recipe, Unreadable
from orchestrator.onboarding.stacks.proving import verify_tests
from orchestrator.onboarding.stacks.sites import find_sites

# With a hyphen, setuptools does not take the folder for a package.
_INDEX_OUTSIDE_SITES = "ralph-features/_index.md"
_INDEX = re.compile(r"(?:.*/)?[^/]*(?:feature|backlog)[^/]*/(?:_?index|readme|features|backlog)\.md", re.IGNORECASE)
_CHANGELOG = re.compile(
    r"(?i:change[-_]?log|changes|history|news|release[-_]?notes|releases)\.(md|markdown|rst|adoc|txt)"
    r"|CHANGELOG|ChangeLog|CHANGES|HISTORY|NEWS"
)


@dataclass(frozen=True)
class Survey:
    """The settings that `ralph init` proposes."""

    parts: list[Part]
    setup: list[str]
    gates: dict[str, str | GateConfig]
    hooks: Hooks
    tests: str | None  # for `verify`
    changelogs: list[str]  # names, in whatever folder
    locks: dict[str, str]
    toolchain: Toolchain
    services: Services
    registries: Registries
    forge: str
    base: str | None
    index: str
    notes: list[str]

    def without_gates(self, *kinds: str) -> "Survey":
        """Leave out the gates of these kinds, such as `types`, in every part."""
        return replace(self, gates={name: gate for name, gate in self.gates.items() if not name.endswith(kinds)})


def survey(repo: Repo, root: Folder, contained: bool, commit: str = "HEAD", for_pods: bool = False) -> Survey:
    """Work out the settings for a repository that has no ralph.yaml. Only a `contained` sandbox gets services.

    The values of variables are read from `commit`.
    """
    parts = find_parts(root)
    notes = [note for part in parts for note in part.recipe.notes]
    container = None
    try:
        container = find_devcontainer(root)
    except Unreadable as error:
        notes.append(str(error))
    folders = [part.folder.name for part in parts]
    services = find_services(root, folders, container, partial(committed_text, repo, commit), for_pods)
    if not contained:
        container, services = None, _for_the_host(services)
    if services.has_sql:
        _add_migrations(parts)
    index = _index(root)
    if index == _INDEX_OUTSIDE_SITES:
        notes.append(
            f"The backlog is in {posixpath.dirname(index)}/, to keep it out of the site that docs/ is built into."
        )
    hooks = find_hooks(root, parts, posixpath.dirname(index), contained)
    gates = gates_of(parts)
    if hooks.command and not hooks.note:
        gates["hooks"] = GateConfig(hooks.command, "landing")  # each checkout installs the hooks afresh
    if not any("docs" in part.recipe.gates for part in parts):
        unexplained = (site for site in find_sites(root) if not any(site.file in note for note in notes))
        notes += [f"The build of {site.file} is no gate. If it should be, add it to `gates`." for site in unexplained]
    toolchain = _toolchain(root, parts, container, services)
    forge = _forge(repo)
    return Survey(
        parts=parts,
        setup=setup_of(parts),
        gates=gates,
        hooks=hooks,
        tests=verify_tests(parts),
        changelogs=_changelogs(root),
        locks=locks_of(parts),
        toolchain=toolchain,
        services=services,
        registries=find_registries(parts),
        forge=forge,
        base=_base(repo, forge),
        index=index,
        notes=[*notes, *filter(None, [hooks.note]), *services.notes, *toolchain.notes],
    )


def committed_text(repo: Repo, commit: str, path: str) -> str:
    """Return a file as a commit has it, or "". The user's own copy may hold their passwords."""
    resolved = repo.resolve(commit)
    return (repo.read(resolved, path) or "") if resolved and not path.startswith(("../", "/")) else ""


def _for_the_host(services: Services) -> Services:
    """Replace the services, which the host sandbox cannot start, with what to do instead."""
    if not services.kept:
        return Services()
    note = (
        f"{services.files[0]} has {', '.join(services.kept)}, and the host sandbox starts no services. Start them in "
        "`setup`, on ports from $RALPH_PORT, and stop them in `teardown`. Or keep your own running, pass their address "
        "by `agent.env`, and set `max_parallel: 1` and `merge.depth: 1`, since every checkout would share them. "
        "docs/reference/services.md in ralph has a recipe."
    )
    return Services(notes=[note])


def _add_migrations(parts: list[Part]) -> None:
    """Have setup give the fresh database its tables, and a gate before the tests add those of the feature."""
    for recipe in (part.recipe for part in parts):
        if recipe.migrate:
            recipe.setup.append(recipe.migrate)
            recipe.gates = {"migrate": recipe.migrate, **recipe.gates}


def _changelogs(root: Folder) -> list[str]:
    names = {posixpath.basename(file) for file in root.files if not NOT_THE_PRODUCT.search(file)}
    return sorted(filter(_CHANGELOG.fullmatch, names))


def _toolchain(root: Folder, parts: list[Part], container: DevContainer | None, services: Services) -> Toolchain:
    """Take the dev container's image if it can serve, and otherwise choose one."""
    recipes = [part.recipe for part in parts if part.recipe.language != "Make"]
    taken = toolchain_of(root, container, services.own, recipes) if container else Toolchain()
    if taken.image or taken.dockerfile or taken.text:
        return taken
    return replace(_toolchain_for(recipes), notes=taken.notes)


def _toolchain_for(recipes: list[Recipe]) -> Toolchain:
    """Choose the bundled image if it will do; else a published one; else the bundled one, extended."""
    layers = list(dict.fromkeys(layer for recipe in recipes for layer in recipe.layers))
    if not layers:
        return Toolchain()
    if len({recipe.image for recipe in recipes}) == 1 and recipes[0].image:
        return Toolchain(image=recipes[0].image)
    bundled = (TEMPLATES / "docker" / "work.Dockerfile").read_text()
    start = re.findall("^FROM .*", "\n".join([*layers, bundled]), re.M)[0]
    added = [layer for layer in layers if not layer.startswith("FROM ")]
    heading = "# ralph's bundled image, with this project's tools. Install them for all users, not into a home folder."
    body = re.split("^FROM .*", bundled, flags=re.M)[1].strip()
    return Toolchain(text="\n\n".join([f"{heading}\n{start}", body, *added]) + "\n")


def _forge(repo: Repo) -> str:
    try:
        return "github" if find_address(repo).is_plainly_github else "local"
    except UsageError:
        return "local"


def _base(repo: Repo, forge: str) -> str | None:
    """Choose the base branch: origin's default if it can be used, or else the current one."""
    head = decode(repo.run("symbolic-ref", "--quiet", "--short", "refs/remotes/origin/HEAD").stdout).strip()
    default = head.removeprefix("origin/")
    if forge == "github":  # unset, it is asked of GitHub at each run
        return default or None
    return default if default and repo.tip(default) else repo.current_branch()


def _index(root: Folder) -> str:
    """Return the path of the backlog's index: the usual one, unless only another can be read or a site has it."""
    usual = Config().index_path
    if not (root.root / usual).exists():
        for name in possible_indexes(root):
            with suppress(UsageError):
                parse_index(root.text(name))  # a table with no rows yet is an index too
                return name
        if any(site.holds(posixpath.dirname(usual)) for site in find_sites(root)):
            return _INDEX_OUTSIDE_SITES
    return usual


def possible_indexes(root: Folder) -> list[str]:
    """List the files whose names suggest an index of features, the shallowest first."""
    names = (name for name in root.files if _INDEX.fullmatch(name) and not NOT_THE_PRODUCT.search(name))
    return sorted(names, key=lambda name: (name.count("/"), name))


def foreign_specs(root: Folder) -> list[str]:
    """List the folders that hold specs of spec-kit or Kiro."""
    pattern = re.compile(r"(\.kiro/)?specs/[^/]+/(spec|requirements)\.md")
    return sorted({posixpath.dirname(posixpath.dirname(name)) for name in root.files if pattern.fullmatch(name)})
