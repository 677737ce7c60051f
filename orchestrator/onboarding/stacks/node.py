"""Recipes for JavaScript and TypeScript: npm, pnpm, Yarn and Bun."""

import re

from orchestrator.onboarding.stacks.base import Folder, Recipe, table

BUNDLED_MAJOR = 22
_LOCKS = {
    "pnpm": ("pnpm-lock.yaml",),
    "yarn": ("yarn.lock",),
    "bun": ("bun.lock", "bun.lockb"),
    "npm": ("package-lock.json", "npm-shrinkwrap.json"),
}
_SCRIPTS = {
    "lint": ("lint",),
    "types": ("typecheck", "type-check", "check-types"),
    "build": ("build",),
    "test": ("test", "test:ci", "test:unit"),
}
# npm's placeholder, others that only print, and those that never end.
_NO_GATE = re.compile(r"^\s*(echo [^&;|]*(&&|;)?)?\s*(exit \d+|true)?\s*$|--watch(All)?(?![=\w-])")
_RELOCK = {
    "npm": "npm install --package-lock-only --ignore-scripts",
    "pnpm": "pnpm install --lockfile-only --no-frozen-lockfile --ignore-scripts",
    "yarn": "yarn install --ignore-scripts",
    "bun": "bun install --lockfile-only",
}
_IN_EVERY_PACKAGE = {"npm": "npm test --workspaces --if-present", "pnpm": "pnpm --recursive run test"}


def detect(folder: Folder) -> Recipe | None:
    """Return the recipe of a Node package, if the folder has one."""
    if not folder.has("package.json"):
        return None
    manager, version = _manager(folder)
    modern_yarn = manager == "yarn" and _is_modern_yarn(folder, version)
    if not folder.tracks(*_LOCKS[manager]):
        install = f"{manager} install"
    elif manager == "npm":
        install = "npm ci"
    elif modern_yarn:
        install = "yarn install --immutable"
    else:
        install = f"{manager} install --frozen-lockfile"
    recipe = Recipe("Node", manager, [install], _gates(folder, manager))
    relock = "yarn install --mode update-lockfile" if modern_yarn else _RELOCK[manager]
    recipe.locks = dict.fromkeys(_LOCKS[manager], relock)
    recipe.covers_below = "test" in recipe.gates or _is_workspace(folder)
    if manager == "pnpm":
        recipe.layers.append(f"RUN npm install --global pnpm@{version or _pnpm_for_lock(folder)}")
    elif manager == "bun":
        recipe.layers.append(f"RUN npm install --global bun@{version or 1}")
    elif modern_yarn and "yarnPath" not in folder.text(".yarnrc.yml"):  # to which the bundled Yarn 1 would hand over
        recipe.layers.append(
            "ENV COREPACK_HOME=/opt/corepack\n"
            f"RUN corepack enable && corepack install --global yarn@{version or 'stable'} "
            "&& chmod -R a+rwX $COREPACK_HOME"
        )
    major = _major(folder)
    if major != BUNDLED_MAJOR:
        recipe.image = None if recipe.layers else f"node:{major}"
        recipe.layers.insert(0, f"FROM node:{major}-bookworm-slim")
    return recipe


def _manager(folder: Folder) -> tuple[str, str | None]:
    """Return the package manager, and its version if package.json pins one."""
    declared = str(folder.data("package.json").get("packageManager"))
    pinned = re.match(r"(npm|pnpm|yarn|bun)@(\d+\.\d+\.\d+)", declared)
    if pinned:
        return pinned[1], pinned[2]
    for name, locks in _LOCKS.items():
        if folder.has(*locks):
            return name, None
    return "npm", None


def _is_modern_yarn(folder: Folder, version: str | None) -> bool:
    return folder.has(".yarnrc.yml") or (version is not None and not version.startswith("1."))


def _gates(folder: Folder, manager: str) -> dict[str, str]:
    """Choose gates from the package's scripts."""
    package = folder.data("package.json")
    usable = {name for name, script in table(package, "scripts").items() if not _NO_GATE.search(str(script))}
    gates = {}
    for gate, candidates in _SCRIPTS.items():
        present = [name for name in candidates if name in usable]
        if present:
            gates[gate] = f"{manager} run {present[0]}"
    if "test" not in gates:
        if _is_workspace(folder) and manager in _IN_EVERY_PACKAGE and _a_package_has_tests(folder):
            gates["test"] = _IN_EVERY_PACKAGE[manager]
        elif manager == "bun" and any(re.search(r"[._](test|spec)\.[jt]sx?$", name) for name in folder.contents()):
            gates["test"] = "bun test"
    if "test" in gates:  # or some runners would wait for files to change
        gates["test"] = f"CI=true {gates['test']}"
    return gates


def _is_workspace(folder: Folder) -> bool:
    return "workspaces" in folder.data("package.json") or folder.has("pnpm-workspace.yaml")


def _a_package_has_tests(folder: Folder) -> bool:
    packages = (folder.data(name) for name in folder.contents() if name.endswith("/package.json"))
    return any(not _NO_GATE.search(str(table(package, "scripts").get("test", ""))) for package in packages)


def _pnpm_for_lock(folder: Folder) -> str:
    """Return the major version of pnpm that reads the lock file. A newer one refuses the older formats."""
    found = re.search(r"lockfileVersion: *'?(\d+)", folder.text("pnpm-lock.yaml"))
    return {"5": "7", "6": "8"}.get(found[1] if found else "", "10")


def _major(folder: Folder) -> int:
    """Choose Node's major version: the pinned one, else the bundled one if allowed, else the newest that is named."""
    if pinned := re.match(r"\s*v?(\d{2})\b", folder.pin(".nvmrc") or folder.pin(".node-version")):
        return int(pinned[1])
    allowed = str(table(folder.data("package.json"), "engines").get("node"))
    ranges = [(sign, int(major)) for sign, major in re.findall(r"(?:^|\|\|) *([>=^~]*) *v?(\d+)", allowed)]
    if any(major == BUNDLED_MAJOR or (">" in sign and major < BUNDLED_MAJOR) for sign, major in ranges):
        return BUNDLED_MAJOR
    return max((major for _, major in ranges if major >= 18), default=BUNDLED_MAJOR)
