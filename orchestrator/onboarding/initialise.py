"""`ralph init`: writes what is missing, and says what it found and what comes next."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

import jinja2
import yaml

from feature_loop.backlog.index import parse_index
from feature_loop.config import CONFIG_FILE, Config, SandboxKind, load_config, override
from feature_loop.errors import UsageError
from feature_loop.git.repo import Repo, literal
from feature_loop.paths import TEMPLATES
from orchestrator.drafting.adding import EMPTY_INDEX
from orchestrator.onboarding.formatters import formatter_warnings
from orchestrator.onboarding.stacks import root_folder
from orchestrator.onboarding.stacks.base import Folder, read
from orchestrator.onboarding.survey import Survey, foreign_specs, possible_indexes, survey

DOCKERFILE = ".ralph/templates/Dockerfile"  # there git tracks it, the audit protects it, and its context is small
SKILL = ".claude/skills/ralph/SKILL.md"


def initialise(repo: Repo, with_skill: bool, sandbox: str | None = None) -> Iterator[str]:
    """Yields the lines to show."""
    root = root_folder(repo)
    load_config(repo.root)  # a broken file, or a ralph.yml, stops it before anything is written
    kind = override(Config(), {"sandbox.kind": sandbox}).sandbox.kind
    found = None if os.path.lexists(repo.root / CONFIG_FILE) else survey(repo, root)
    files = {CONFIG_FILE: render_config(found, kind) if found else ""}
    if found and found.dockerfile:
        files[DOCKERFILE] = found.dockerfile
    config = Config(features=found.index) if found else load_config(repo.root)
    files[config.index_path] = EMPTY_INDEX
    template = f"{config.features_dir}/_template"
    files |= {f"{template}/{path.name}": path.read_text("utf-8") for path in sorted(TEMPLATES.glob("feature/*.md"))}
    if with_skill:
        files[SKILL] = (TEMPLATES / "skill" / "SKILL.md").read_text("utf-8")

    if found:
        yield from _findings(found, kind)
    written = [name for name, text in files.items() if _create(repo.root / name, text)]
    for verb, names in {"Wrote": written, "Kept": [name for name in files if name not in written]}.items():
        if names:
            yield f"{verb:<7}{', '.join(_folded(names, template, whole=len(names) > 1))}"

    config = load_config(repo.root)
    notes = [*(_notes(repo, found) if found else ()), *formatter_warnings(repo, config)]
    notes += _unread_indexes(root, config)
    if sandbox and config.sandbox.kind != kind:
        notes.append(f"{CONFIG_FILE} was kept, so --sandbox changed nothing. Set `sandbox.kind: {kind}` there.")
    if ignored := [name for name in files if repo.run("check-ignore", "--quiet", "--", name).returncode == 0]:
        notes.append(f"git ignores {', '.join(_folded(ignored, template))}. To commit that, use `git add --force`.")
    if notes:
        yield from ["", *(f"Note: {note}" for note in notes)]
    changed = [name for name in files if repo.git("status", "--porcelain", "--untracked-files", "--", literal(name))]
    specs = [folder for folder in foreign_specs(root) if folder != config.features_dir]
    yield from _next_steps(repo, _folded(changed, template), specs, with_skill)


def render_config(found: Survey, sandbox: SandboxKind = "docker") -> str:
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    environment.filters["yaml"] = _scalar
    template = environment.from_string((TEMPLATES / "ralph.yaml.jinja").read_text("utf-8"))
    return template.render(found=found, sandbox=sandbox, usual_index=Config().index_path, dockerfile=DOCKERFILE)


def _scalar(text: str) -> str:
    return yaml.safe_dump([text], width=1 << 20, allow_unicode=True).removeprefix("- ").rstrip("\n")


def _create(path: Path, text: str) -> bool:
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


def _folded(names: list[str], template: str, whole: bool = True) -> list[str]:
    """With the template's folder in place of its files."""
    return list(dict.fromkeys(f"{template}/" if whole and name.startswith(f"{template}/") else name for name in names))


def _findings(found: Survey, sandbox: SandboxKind) -> Iterator[str]:
    yield f"Found  {', '.join(map(str, found.parts)) or 'no Python, Node, Go, Rust or Make project'}"
    rows = {
        "setup": found.setup,
        "gates": list(found.gates.values()),
        "image": [found.image or (DOCKERFILE if found.dockerfile else "the bundled one")],
        "hosts": [", ".join(found.registries.hosts)],
        "env": [", ".join(found.registries.variables)],
        "forge": [found.forge],
        "base": [found.base or ""],
        "index": [found.index],
    }
    if sandbox == "host":
        rows |= {"image": ["none: the agent runs on this machine, with your rights"], "hosts": []}
    for label, values in rows.items():
        for number, value in enumerate(filter(None, values)):
            yield f"  {'' if number else label:<7}{value}"


def _notes(repo: Repo, found: Survey) -> Iterator[str]:
    if not any("test" in part.recipe.gates for part in found.parts):
        yield f"No tests were found. Add a command that runs them under `gates` in {CONFIG_FILE}."
    if found.base and found.base != repo.current_branch():
        yield f"The backlog is read from {found.base}, which is not checked out. Switch to it, or change `base`."
    if found.forge == "github" and not repo.git("for-each-ref", "--count=1", "refs/remotes/origin"):
        yield "Nothing of origin is here yet. Run `git push -u origin HEAD`, or `git fetch origin`."
    yield from found.registries.notes


def _unread_indexes(root: Folder, config: Config) -> Iterator[str]:
    """A list of features that ralph cannot use would otherwise be passed over without a word."""
    others = [name for name in possible_indexes(root) if name.lower().endswith("index.md")]
    for name in dict.fromkeys([config.index_path, *others]):
        try:
            parse_index(read(root.root / name), config.statuses)
        except UsageError as error:
            yield f"ralph cannot use {name}. {error}"


def _next_steps(repo: Repo, uncommitted: list[str], specs: list[str], with_skill: bool) -> Iterator[str]:
    yield from ["", f"Next{'' if Path.cwd() == repo.root else f', in {repo.root}'}:"]
    if not repo.resolve("HEAD"):
        yield "  git add -A && git commit -m 'Start'"
    elif paths := shlex.join(uncommitted):
        yield f"  git add -- {paths} && git commit -m 'Set up ralph'"
    steps = {"ralph doctor": "check the prerequisites"}
    steps |= {f"ralph new --from {folder}": "take in the specs that you have" for folder in specs}
    steps |= {'ralph new "TITLE"': "add a feature, then fill in its spec.md and commit it"}
    steps |= {"ralph prepare": "have the agent ask its questions before you leave", "ralph orchestrator": "build"}
    steps |= {"ralph report --open": "in the morning: what needs you, and what landed"}
    steps |= {"/ralph orchestrator": "the same, from Claude Code"} if with_skill else {}
    width = max(map(len, steps))
    yield from (f"  {command:<{width}}  # {purpose}" for command, purpose in steps.items())
