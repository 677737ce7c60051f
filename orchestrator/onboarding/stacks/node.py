"""Recipes for JavaScript and TypeScript: npm, pnpm, Yarn and Bun."""

import re
from dataclasses import replace
from fnmatch import fnmatchcase

from orchestrator.onboarding.stacks.base import Folder, Recipe, items, table

BUNDLED_MAJOR = 22
_FIRST_WITHOUT_COREPACK, _FIRST_WITHOUT_YARN = 25, 26  # of Node's images
_LOCKS = {
    "pnpm": ("pnpm-lock.yaml",),
    "yarn": ("yarn.lock",),
    "bun": ("bun.lock", "bun.lockb"),
    "npm": ("package-lock.json", "npm-shrinkwrap.json"),
}
_SCRIPTS = {
    "lint": ("lint",),
    "types": ("typecheck", "type-check", "check-types", "check:types", "lint:types", "test:types", "tsc"),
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
_IN_EVERY_PACKAGE = {"npm": "npm run {} --workspaces --if-present", "pnpm": "pnpm --recursive run {}"}
_EXEC = {"npm": "npx --no-install", "pnpm": "pnpm exec", "yarn": "yarn run", "bun": "bun run"}
_NEEDS_MORE_THAN_TSC = {"vue", "svelte", "astro", "nuxt", "next", "@angular/core", "@react-router/dev", "prisma"}
_IN_A_BROWSER = re.compile(r"\b(playwright test|cypress run)\b")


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
    if "test" in recipe.gates and _tests_need_a_browser(folder):
        command = recipe.gates.pop("test")
        recipe.notes.append(
            f"`{command}` is no gate, since it needs a browser. With one in the image, add it with `when: landing`."
        )
    major = _major(folder)
    if manager == "pnpm":
        recipe.layers.append(f"RUN npm install --global pnpm@{version or _pnpm_for_lock(folder)}")
    elif manager == "bun":
        recipe.layers.append(f"RUN npm install --global bun@{version or 1}")
    elif modern_yarn and "yarnPath" not in folder.text(".yarnrc.yml"):  # to which the bundled Yarn 1 would hand over
        if major >= _FIRST_WITHOUT_COREPACK:
            recipe.layers.append("RUN npm install --global --force corepack")  # over Yarn 1, if that is there
        recipe.layers.append(
            "ENV COREPACK_HOME=/opt/corepack\n"
            f"RUN corepack enable && corepack install --global yarn@{version or 'stable'} "
            "&& chmod -R a+rwX $COREPACK_HOME"
        )
    elif manager == "yarn" and major >= _FIRST_WITHOUT_YARN:
        recipe.layers.append("RUN npm install --global yarn@1")
    if major != BUNDLED_MAJOR:
        recipe.image = None if recipe.layers else f"node:{major}"
        recipe.layers.insert(0, f"FROM node:{major}-bookworm-slim")
    return recipe


def docusaurus(folder: Folder, source: str) -> Recipe | None:
    """Return the recipe of a site in a folder of its own, which is installed and built only when its files land."""
    top = replace(folder, name="")
    workspaces = top.data("package.json").get("workspaces")
    patterns = items(table(workspaces).get("packages") or workspaces)
    patterns += re.findall(r"""^ *- *["']?([^"'\s]+)""", top.text("pnpm-workspace.yaml"), re.M)
    is_member = any(fnmatchcase(folder.name, str(pattern)) for pattern in patterns)
    recipe = detect(top if is_member else folder)
    if not recipe or "build" not in table(folder.data("package.json"), "scripts"):
        return None
    build = " && ".join([*([] if is_member else recipe.setup), f"{recipe.manager} run build"])
    folders = dict.fromkeys([folder.name, folder.name if source.startswith(folder.path("")) else source])
    paths = () if is_member or "." in folders else tuple(f"{name}/**" for name in folders)  # a member may use the code
    return replace(recipe, setup=[], gates={"docs": build}, at_landing={"docs": paths}, notes=[])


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
    usable = _usable_scripts(folder.data("package.json"))
    of_members = {name for package in _members(folder) for name in _usable_scripts(package)}
    gates = {}
    for gate, candidates in _SCRIPTS.items():
        present = [name for name in candidates if name in usable]
        in_members = [name for name in candidates if name in of_members]
        if present:
            gates[gate] = f"{manager} run {present[0]}"
        elif gate in ("types", "test") and in_members and manager in _IN_EVERY_PACKAGE:
            gates[gate] = _IN_EVERY_PACKAGE[manager].format(in_members[0])
        elif gate == "types" and _wants_tsc(folder, usable):
            has_references = '"references"' in folder.text("tsconfig.json")
            gates[gate] = f"{_EXEC[manager]} tsc {'--build' if has_references else '--noEmit'}"
    has_test_files = any(re.search(r"[._](test|spec)\.[jt]sx?$", name) for name in folder.contents())
    if "test" not in gates and manager == "bun" and has_test_files:
        gates["test"] = "bun test"
    if "test" in gates:  # or some runners would wait for files to change
        gates["test"] = f"CI=true {gates['test']}"
    return gates


def _is_workspace(folder: Folder) -> bool:
    return "workspaces" in folder.data("package.json") or folder.has("pnpm-workspace.yaml")


def _members(folder: Folder) -> list[dict[str, object]]:
    """Return the package.json of each package below a workspace."""
    names = folder.contents() if _is_workspace(folder) else []
    return [folder.data(name) for name in names if name.endswith("/package.json")]


def _usable_scripts(package: dict[str, object]) -> dict[str, str]:
    scripts = {name: str(script) for name, script in table(package, "scripts").items()}
    return {name: script for name, script in scripts.items() if not _NO_GATE.search(script)}


def _wants_tsc(folder: Folder, scripts: dict[str, str]) -> bool:
    """Whether plain `tsc` can check the package, and no other gate runs it."""
    package = folder.data("package.json")
    installed = table(package, "dependencies").keys() | table(package, "devDependencies").keys()
    if "typescript" not in installed or installed & _NEEDS_MORE_THAN_TSC or _is_workspace(folder):
        return False
    is_run = any(re.search(r"\btsc\b", scripts.get(name, "")) for name in ("lint", "build", "test"))
    return folder.has("tsconfig.json") and not is_run


def _tests_need_a_browser(folder: Folder) -> bool:
    """Whether the `test` script drives a browser, or hands over to packages whose scripts all do."""
    own = _usable_scripts(folder.data("package.json")).get("test", "")
    of_members = [script for package in _members(folder) if (script := _usable_scripts(package).get("test"))]
    hands_over = not own or re.search(r"--filter|--workspace|--recursive| -r |\bturbo\b", own)
    scripts = of_members if hands_over and of_members else [own]
    return all(map(_IN_A_BROWSER.search, scripts))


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
