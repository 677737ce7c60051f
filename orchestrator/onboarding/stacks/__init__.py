"""Finds a repository's languages, and joins their recipes into one setup and one list of gates."""

import posixpath
import re
import shlex
from dataclasses import dataclass

from feature_loop.git.repo import Repo
from orchestrator.onboarding.stacks import compiled, node, python
from orchestrator.onboarding.stacks.base import Folder, Recipe

_LANGUAGES = (python.detect, node.detect, compiled.go, compiled.rust)
_MANIFEST = re.compile(r"pyproject\.toml|setup\.py|requirements\.txt|package\.json|go\.mod|Cargo\.toml")
_DEEPEST = 2
NOT_THE_PRODUCT = re.compile(
    r"(^|/)(\.[^/]*|examples?|samples?|tests?|testdata|fixtures|bench(es|marks?)?|fuzz|vendor|third[-_]party"
    r"|node_modules|venv|templates?)/"
)


@dataclass(frozen=True)
class Part:
    folder: Folder
    recipe: Recipe

    def __str__(self) -> str:
        manager = f" with {self.recipe.manager}" if self.recipe.language in ("Python", "Node") else ""
        return self.recipe.language + manager + (f" in {self.folder.name}/" if self.folder.name else "")

    def from_root(self, command: str) -> str:
        name = self.folder.name
        return f"(cd {shlex.quote(f'./{name}' if name[0] == '-' else name)} && {command})" if name else command


def root_folder(repo: Repo) -> Folder:
    tracked = frozenset(repo.paths("ls-files"))
    files = tracked.union(repo.paths("ls-files", "--others", "--exclude-standard"))
    return Folder(repo.root, "", files, tracked or files)


def find_parts(root: Folder) -> list[Part]:
    """A language with a manifest at the root is not looked for below it, where its workspace would be."""
    names = {
        posixpath.dirname(file)
        for file in root.files
        if 0 < file.count("/") <= _DEEPEST and _MANIFEST.fullmatch(posixpath.basename(file)) and file.isprintable()
        if not (NOT_THE_PRODUCT.search(file) or re.match(r"docs?/", file))
    }
    parts = []
    for detect in _LANGUAGES:
        taken: list[str] = []
        for name in ["", *sorted(names)]:
            folder = Folder(root.root, name, root.files, root.tracked)
            if not name.startswith(tuple(taken)) and (recipe := detect(folder)):
                parts.append(Part(folder, recipe))
                taken += [folder.path("")] if recipe.covers_below else []
    # A Makefile comes last: its `test` may use whatever is installed on the host, and so another checkout's code.
    if not any("test" in part.recipe.gates for part in parts) and (recipe := compiled.make(root)):
        parts.append(Part(root, recipe))
    return parts


def setup_of(parts: list[Part]) -> list[str]:
    return [part.from_root(command) for part in parts for command in part.recipe.setup]


def gates_of(parts: list[Part]) -> dict[str, str]:
    gated, gates = [part for part in parts if part.recipe.gates], {}
    for part in gated:
        shares_folder = sum(other.folder.name == part.folder.name for other in gated) > 1
        language = part.recipe.language.lower() if shares_folder or not part.folder.name else ""
        prefix = [part.folder.name, language] if len(gated) > 1 else []
        for name, command in part.recipe.gates.items():
            gates["-".join(filter(None, [*prefix, name]))] = part.from_root(command)
    return gates
