"""Looks at a repository, without the network, and proposes its settings."""

import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass

from feature_loop.backlog.index import parse_index
from feature_loop.config import Config, VerifyConfig
from feature_loop.errors import UsageError
from feature_loop.forges.github.client import find_address
from feature_loop.git.repo import Repo, decode
from feature_loop.paths import TEMPLATES
from orchestrator.onboarding.registries import Registries, find_registries
from orchestrator.onboarding.stacks import NOT_THE_PRODUCT, Part, find_parts, gates_of, locks_of, root_folder, setup_of
from orchestrator.onboarding.stacks.base import Folder
from orchestrator.onboarding.stacks.proving import verify_tests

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
    gates: dict[str, str]
    tests: str | None  # for `verify`
    changelogs: list[str]  # names, in whatever folder
    locks: dict[str, str]
    image: str | None
    dockerfile: str | None  # its text
    registries: Registries
    forge: str
    base: str | None
    index: str


def survey(repo: Repo, root: Folder) -> Survey:
    """Work out the settings for a repository that has no ralph.yaml."""
    parts = find_parts(root)
    forge = _forge(repo)
    image, dockerfile = _toolchain(parts)
    return Survey(
        parts=parts,
        setup=setup_of(parts),
        gates=gates_of(parts),
        tests=verify_tests(parts),
        changelogs=_changelogs(root),
        locks=locks_of(parts),
        image=image,
        dockerfile=dockerfile,
        registries=find_registries(parts),
        forge=forge,
        base=_base(repo, forge),
        index=_index(root),
    )


def detected_config(repo: Repo) -> Config:
    """Return the `setup`, `gates` and `verify` that `ralph init` would write. It reads files, and runs only git."""
    parts = find_parts(root_folder(repo))
    tests = verify_tests(parts)
    return Config(
        setup="\n".join(setup_of(parts)) or None,
        gates=dict(gates_of)(parts),
        verify=VerifyConfig(tests) if tests else None,
    )


def _changelogs(root: Folder) -> list[str]:
    names = {posixpath.basename(file) for file in root.files if not NOT_THE_PRODUCT.search(file)}
    return sorted(filter(_CHANGELOG.fullmatch, names))


def _toolchain(parts: list[Part]) -> tuple[str | None, str | None]:
    """Return the image's name and the Dockerfile's text, of which at most one is set.

    Neither is if the bundled image will do. A published image is preferred to the bundled one, extended.
    """
    recipes = [part.recipe for part in parts if part.recipe.language != "Make"]
    layers = list(dict.fromkeys(layer for recipe in recipes for layer in recipe.layers))
    if not layers:
        return None, None
    if len({recipe.image for recipe in recipes}) == 1 and recipes[0].image:
        return recipes[0].image, None
    bundled = (TEMPLATES / "docker" / "work.Dockerfile").read_text()
    start = re.findall("^FROM .*", "\n".join([*layers, bundled]), re.M)[0]
    added = [layer for layer in layers if not layer.startswith("FROM ")]
    heading = "# ralph's bundled image, with this project's tools. Install them for all users, not into a home folder."
    body = re.split("^FROM .*", bundled, flags=re.M)[1].strip()
    return None, "\n\n".join([f"{heading}\n{start}", body, *added]) + "\n"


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
    """Return the path of the backlog's index: the usual one, unless only another can be read."""
    usual = Config().index_path
    if not (root.root / usual).exists():
        for name in possible_indexes(root):
            with suppress(UsageError):
                parse_index(root.text(name))  # a table with no rows yet is an index too
                return name
    return usual


def possible_indexes(root: Folder) -> list[str]:
    """List the files whose names suggest an index of features, the shallowest first."""
    names = (name for name in root.files if _INDEX.fullmatch(name) and not NOT_THE_PRODUCT.search(name))
    return sorted(names, key=lambda name: (name.count("/"), name))


def foreign_specs(root: Folder) -> list[str]:
    """List the folders that hold specs of spec-kit or Kiro."""
    pattern = re.compile(r"(\.kiro/)?specs/[^/]+/(spec|requirements)\.md")
    return sorted({posixpath.dirname(posixpath.dirname(name)) for name in root.files if pattern.fullmatch(name)})
