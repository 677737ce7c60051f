"""`ralph init`: writes what is missing, and says what it found and what comes next."""

import json
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

import jinja2
import yaml

from feature_loop.backlog.index import parse_index
from feature_loop.config import CONFIG_FILE, Config, GateConfig, SandboxKind, load_config, override
from feature_loop.errors import UsageError
from feature_loop.git.pathnames import literal
from feature_loop.git.repo import Repo
from feature_loop.paths import TEMPLATES
from orchestrator.board.claims import REF, WITHOUT_CLAIMS
from orchestrator.drafting.adding import EMPTY_INDEX
from orchestrator.onboarding.formatters import formatter_warnings
from orchestrator.onboarding.stacks import root_folder
from orchestrator.onboarding.stacks.base import Folder, read
from orchestrator.onboarding.stacks.sites import site_warnings
from orchestrator.onboarding.survey import Survey, foreign_specs, possible_indexes, survey

DOCKERFILE = ".ralph/templates/Dockerfile"  # there git tracks it, the audit protects it, and its context is small
SKILL = ".claude/skills/ralph/SKILL.md"


def initialise(repo: Repo, with_skill: bool, sandbox: str | None = None) -> Iterator[str]:
    """Write the files that are missing, and yield the lines to show."""
    root = root_folder(repo)
    config = load_config(repo.root)  # a broken file, or a ralph.yml, stops it before anything is written
    kind = override(Config(), {"sandbox.kind": sandbox}).sandbox.kind
    found = None
    files = {CONFIG_FILE: ""}
    if not os.path.lexists(repo.root / CONFIG_FILE):
        found = survey(repo, root, contained=kind != "host", for_pods=kind == "kubernetes")
        config = Config(features=found.index)
        files[CONFIG_FILE] = render_config(found, kind, _claims(repo, found))
        if found.toolchain.text:
            files[DOCKERFILE] = found.toolchain.text
        yield from _findings(found, kind)
    files[config.index_path] = EMPTY_INDEX
    template = f"{config.features_dir}/_template"
    for path in sorted(TEMPLATES.glob("feature/*.md")):
        files[f"{template}/{path.name}"] = path.read_text("utf-8")
    if with_skill:
        files[SKILL] = (TEMPLATES / "skill" / "SKILL.md").read_text("utf-8")
    yield from _write_missing(repo.root, files, template)

    config = load_config(repo.root)
    notes = list(_notes(repo, found)) if found else []
    notes += formatter_warnings(repo, config)
    notes += site_warnings(root, config.features_dir)
    notes += _unread_indexes(root, config)
    if sandbox and config.sandbox.kind != kind:
        notes.append(f"{CONFIG_FILE} was kept, so --sandbox changed nothing. Set `sandbox.kind: {kind}` there.")
    ignored = [name for name in files if repo.run("check-ignore", "--quiet", "--", name).returncode == 0]
    if ignored:
        notes.append(f"git ignores {', '.join(_folded(ignored, template))}. To commit that, use `git add --force`.")
    if notes:
        yield ""
    for note in notes:
        yield f"Note: {note}"
    changed = [name for name in files if repo.git("status", "--porcelain", "--untracked-files", "--", literal(name))]
    specs = [folder for folder in foreign_specs(root) if folder != config.features_dir]
    yield from _next_steps(repo, _folded(changed, template), specs, with_skill)


def _write_missing(root: Path, files: dict[str, str], template: str) -> Iterator[str]:
    """Write each file that is not there yet, and yield a line for those written and one for those kept."""
    written, kept = [], []
    for name, text in files.items():
        if _create(root / name, text):
            written.append(name)
        else:
            kept.append(name)
    for verb, names in (("Wrote", written), ("Kept", kept)):
        if names:
            shown = _folded(names, template) if len(names) > 1 else names
            yield f"{verb:<7}{', '.join(shown)}"


def _claims(repo: Repo, found: Survey) -> bool | None:
    """Whether to claim features on origin: only if the user can push there. None if there is no origin."""
    if "origin" not in repo.git("remote").split():
        return None
    pushes = repo.run("log", "--walk-reflogs", "--remotes=origin", "--grep-reflog=update by push", "-1", "--format=%H")
    return found.forge == "github" or bool(pushes.stdout)


def render_config(found: Survey, sandbox: SandboxKind = "docker", claims: bool | None = None) -> str:
    """Return the text of a new ralph.yaml."""
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters["yaml"] = _yaml
    template = environment.from_string((TEMPLATES / "ralph.yaml.jinja").read_text("utf-8"))
    return template.render(
        found=found, sandbox=sandbox, claims=claims, usual_index=Config().index_path, dockerfile=DOCKERFILE
    )


def _yaml(text: str | tuple[str, ...]) -> str:
    """Write a text, or a list of them, as YAML needs it, on one line."""
    if isinstance(text, tuple) or not text.isprintable():
        return json.dumps(text)
    return yaml.safe_dump([text], width=1 << 20, allow_unicode=True).removeprefix("- ").rstrip("\n")


def _create(path: Path, text: str) -> bool:
    """Write a file unless something is there already. Returns whether it was written."""
    if os.path.lexists(path):
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise UsageError(
            f"{path} cannot be written: {error.strerror}. Mend that, and run `ralph init` again."
        ) from error
    return True


def _folded(names: list[str], template: str) -> list[str]:
    """Return the names with the template's folder in place of its files."""
    folder = f"{template}/"
    return list(dict.fromkeys(folder if name.startswith(folder) else name for name in names))


def _findings(found: Survey, sandbox: SandboxKind) -> Iterator[str]:
    """Yield the table of what the survey found."""
    yield f"Found  {', '.join(map(str, found.parts)) or 'no Python, Node, Go, Rust or Make project'}"
    toolchain, services = found.toolchain, found.services
    rows = {
        "setup": found.setup,
        "gates": [
            f"{gate.run}  (at landing)" if isinstance(gate, GateConfig) else gate for gate in found.gates.values()
        ],
        "verify": [found.tests or ""],
        "image": [toolchain.image or toolchain.dockerfile or (DOCKERFILE if toolchain.text else "the bundled one")],
        "beside": [f"{name} ({service.image}), from {services.files[0]}" for name, service in services.kept.items()],
        "hosts": [", ".join(found.registries.hosts)],
        "env": [", ".join([*services.env, *found.registries.variables])],
        "forge": [found.forge],
        "base": [found.base or ""],
        "index": [found.index],
    }
    if sandbox == "host":
        rows |= {"image": ["none: the agent runs on this machine, with your rights"], "hosts": []}
    for label, values in rows.items():
        heading = label
        for value in filter(None, values):
            yield f"  {heading:<7}{value}"
            heading = ""


def _notes(repo: Repo, found: Survey) -> Iterator[str]:
    """Yield what the survey leaves for the user to do."""
    if not any("test" in part.recipe.gates for part in found.parts):
        yield f"No tests were found. Add a command that runs them under `gates` in {CONFIG_FILE}."
    elif not found.tests:
        yield f"The test runner is not known. To have each feature proved, set `verify.tests` in {CONFIG_FILE}."
    if found.base and found.base != repo.current_branch():
        yield f"The backlog is read from {found.base}, which is not checked out. Switch to it, or change `base`."
    if found.forge == "github" and not repo.git("for-each-ref", "--count=1", "refs/remotes/origin"):
        yield "Nothing of origin is here yet. Run `git push -u origin HEAD`, or `git fetch origin`."
    if _claims(repo, found):
        yield (
            "So that teammates can see who builds what, a run and `ralph new` push your git name and this machine's "
            f"name to origin, under {REF}. {WITHOUT_CLAIMS}"
        )
    yield from found.notes
    yield from found.registries.notes


def _unread_indexes(root: Folder, config: Config) -> Iterator[str]:
    """Yield a note for each list of features that ralph cannot use, and would otherwise pass over in silence."""
    others = [name for name in possible_indexes(root) if name.lower().endswith("index.md")]
    others = [name for name in others if (root.root / name).exists()]  # git lists one that was just moved
    for name in dict.fromkeys([config.index_path, *others]):
        try:
            parse_index(read(root.root / name), config.statuses)
        except UsageError as error:
            yield f"ralph cannot use {name}. {error}"


def _next_steps(repo: Repo, uncommitted: list[str], specs: list[str], with_skill: bool) -> Iterator[str]:
    """Yield the commands to run next."""
    yield ""
    yield "Next:" if Path.cwd() == repo.root else f"Next, in {repo.root}:"
    if not repo.resolve("HEAD"):
        yield "  git add -A && git commit -m 'Start'"
    elif paths := shlex.join(uncommitted):
        yield f"  git add -- {paths} && git commit -m 'Set up ralph'"
    steps = {"ralph doctor": "check the prerequisites"}
    for folder in specs:
        steps[f"ralph new --from {shlex.quote(str(folder))}"] = "take in the specs that you have"
    steps['ralph new "TITLE"'] = "add a feature, then fill in its spec.md and commit it"
    steps["ralph prepare"] = "have the agent ask its questions before you leave"
    steps["ralph orchestrator"] = "build"
    steps["ralph report --open"] = "in the morning: what needs you, and what landed"
    if with_skill:
        steps["/ralph orchestrator"] = "the same, from Claude Code"
    width = max(map(len, steps))
    yield from (f"  {command:<{width}}  # {purpose}" for command, purpose in steps.items())
