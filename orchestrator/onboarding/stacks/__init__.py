"""Finds a repository's languages, and joins their recipes into one setup and one list of gates."""

import posixpath
import re
import shlex
from dataclasses import dataclass, replace

from feature_loop.config import GateConfig
from feature_loop.git.repo import Repo
from orchestrator.onboarding.stacks import compiled, node, python
from orchestrator.onboarding.stacks.base import NOT_THE_PRODUCT, Folder, Recipe
from orchestrator.onboarding.stacks.sites import find_sites

_LANGUAGES = (python.detect, node.detect, compiled.go, compiled.rust)
_MANIFEST = re.compile(r"pyproject\.toml|setup\.py|requirements\.txt|package\.json|go\.mod|Cargo\.toml")
_DEEPEST = 2


@dataclass(frozen=True)
class Part:
    """One language's project in one folder of the repository."""

    folder: Folder
    recipe: Recipe

    def __str__(self) -> str:
        text = self.recipe.language
        if self.recipe.language in ("Python", "Node"):
            text += f" with {self.recipe.manager}"
        if self.folder.name:
            text += f" in {self.folder.name}/"
        return text

    def from_root(self, command: str) -> str:
        """Return the command as it is run from the top of the repository."""
        name = self.folder.name
        if not name:
            return command
        if name.startswith("-"):
            name = f"./{name}"
        return f"(cd {shlex.quote(name)} && {command})"


def root_folder(repo: Repo) -> Folder:
    """Return the top folder, with the files that git tracks or could track."""
    tracked = frozenset(repo.paths("ls-files"))
    files = tracked.union(repo.paths("ls-files", "--others", "--exclude-standard"))
    return Folder(repo.root, "", files, tracked or files)


def find_parts(root: Folder) -> list[Part]:
    """Find each language's projects. None is looked for below one that covers its subfolders, as a workspace does."""
    names = {posixpath.dirname(file) for file in root.files if _is_manifest_below_root(file)}
    sites = {posixpath.dirname(site.file): site for site in find_sites(root) if site.tool == "Docusaurus"}
    sites.pop("", None)  # a site at the top is the project itself
    names -= sites.keys()
    parts = []
    for detect in _LANGUAGES:
        covered: list[str] = []
        for name in ["", *sorted(names)]:
            if name.startswith(tuple(covered)):
                continue
            folder = Folder(root.root, name, root.files, root.tracked)
            recipe = detect(folder)
            if recipe:
                parts.append(Part(folder, recipe))
                if recipe.covers_below:
                    covered.append(folder.path(""))
    # A Makefile comes last: its `test` may use whatever is installed on the host, and so another checkout's code.
    if not any("test" in part.recipe.gates for part in parts):
        recipe = compiled.make(root)
        if recipe:
            parts.append(Part(root, recipe))
    for name, site in sites.items():
        folder = replace(root, name=name)
        recipe = node.docusaurus(folder, site.source)
        if recipe:
            parts.append(Part(folder, recipe))
    return parts


def _is_manifest_below_root(file: str) -> bool:
    if not 0 < file.count("/") <= _DEEPEST or not file.isprintable():
        return False
    if NOT_THE_PRODUCT.search(file) or re.match(r"docs?/", file):
        return False
    return bool(_MANIFEST.fullmatch(posixpath.basename(file)))


def setup_of(parts: list[Part]) -> list[str]:
    return [part.from_root(command) for part in parts for command in part.recipe.setup]


def locks_of(parts: list[Part]) -> dict[str, str]:
    """Give the command for each lock file that git tracks."""
    return {
        posixpath.normpath(part.folder.path(name)): part.from_root(command)
        for part in parts
        for name, command in part.recipe.locks.items()
        if posixpath.normpath(part.folder.path(name)) in part.folder.tracked
    }


def gates_of(parts: list[Part]) -> dict[str, str | GateConfig]:
    """Join the parts' gates. With several parts, a gate's name begins with its folder, its language or both."""
    gated = [part for part in parts if part.recipe.gates.keys() - {"docs"}]
    gates: dict[str, str | GateConfig] = {}
    for part in parts:
        shares_folder = sum(other.folder.name == part.folder.name for other in gated) > 1
        language = part.recipe.language.lower() if shares_folder or not part.folder.name else ""
        for name, command in part.recipe.gates.items():
            needs_prefix = (len(gated) > 1 and part in gated) or name in gates
            prefix = [part.folder.name, language] if needs_prefix else []
            gate: str | GateConfig = part.from_root(command)
            if name in part.recipe.at_landing:
                gate = GateConfig(part.from_root(command), "landing", part.recipe.at_landing[name])
            gates["-".join(filter(None, [*prefix, name]))] = gate
    return gates
