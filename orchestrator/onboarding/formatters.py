"""Finds gates that check the Markdown in the features folder, which ralph edits without running them."""

import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from feature_loop.checks.audit.files import MAX_DEPTH, words_of
from feature_loop.config import Config
from feature_loop.git.pathnames import literal
from feature_loop.git.repo import Repo
from orchestrator.onboarding.stacks.base import parse, read, table
from orchestrator.onboarding.stacks.compiled import MAKEFILES

# Each, with the file that says what it leaves out.
_FORMATTERS = {
    "prettier": ".prettierignore",
    "markdownlint": ".markdownlintignore",
    "markdownlint-cli2": ".markdownlint-cli2.yaml",
    "mdformat": ".mdformat.toml",
    "dprint": "dprint.json",
    "deno": "deno.json",
    "pre-commit": ".pre-commit-config.yaml",
}
_SCRIPT_RUNNERS = {"npm", "pnpm", "yarn", "bun", "run-s", "run-p", "npm-run-all"}
_TAKES_A_VALUE = {"--config", "--ignore-path", "--ignore", "--exclude", "--log-level", "--wrap", "--plugin"}
_MARKDOWN_HOOK = re.compile(r"id: *(prettier|markdownlint|mdformat|dprint|trailing-whitespace|end-of-file-fixer)")


def formatter_warnings(repo: Repo, config: Config) -> Iterator[str]:
    """Yield a warning for each gate that runs a formatter over the features folder."""
    for gate, command in config.gate_commands.items():
        for tool, words in _calls(repo, command):
            if _covers(repo, config, tool, words):
                yield (
                    f"The gate `{gate}` runs {tool} over {config.features_dir}, which ralph edits without a retest, "
                    f"so the base could turn red. Leave that folder out in {_FORMATTERS[tool]}."
                )
                break


def _calls(repo: Repo, command: str, depth: int = 0) -> Iterator[tuple[str, list[str]]]:
    """Yield the formatters that a command runs, with their arguments, also behind package scripts and make targets."""
    if depth > MAX_DEPTH:
        return
    for words in words_of(command):
        if words[0] == "cd":
            return
        names = [posixpath.basename(word).lstrip("@").partition("@")[0] for word in words]
        if tool := next((name for name in names if name in _FORMATTERS), None):
            yield tool, words[names.index(tool) + 1 :]
        elif _SCRIPT_RUNNERS.intersection(names):
            scripts = table(parse("package.json", read(repo.root / "package.json")), "scripts")
            wanted = [prefix + word for word in words for prefix in ("", "pre", "post")]
            for name, script in scripts.items():
                if any(fnmatchcase(name, pattern) for pattern in wanted):
                    yield from _calls(repo, str(script), depth + 1)
        elif "make" in names:
            makefile = "".join(read(repo.root / name) for name in MAKEFILES)
            for target, needs, recipe in re.findall(r"^([\w-]+) *:(?!=)(.*)((?:\n\t.*)*)", makefile, re.M):
                if target in words:
                    yield from _calls(repo, f"make {needs}{recipe}", depth + 1)


def _covers(repo: Repo, config: Config, tool: str, words: list[str]) -> bool:
    """Whether a formatter, called with these arguments, would read the backlog's index."""
    settings, folder = repo.root / _FORMATTERS[tool], config.features_dir
    if settings.name.endswith("ignore") and settings.is_file():
        listed = ("--cached", "--others", "--ignored", f"--exclude-from={settings}", "--", literal(config.index_path))
        if repo.paths("ls-files", *listed):
            return False
    elif folder in read(settings):
        return False
    for flag, word in _with_flags(words):
        if folder in word and (word[0] in "!#-" or flag in _TAKES_A_VALUE):  # the command leaves it out
            return False
    if tool == "pre-commit":
        return bool({"-a", "--all-files"}.intersection(words) and _MARKDOWN_HOOK.search(read(settings)))
    paths = [word for flag, word in _with_flags(words) if word and word[0] != "-" and flag not in _TAKES_A_VALUE]
    if tool in ("dprint", "deno"):
        formatting = ("fmt", "check") if tool == "dprint" else ("fmt",)
        if not paths or paths[0] not in formatting:
            return False
        paths = paths[1:] or ["."]
    return any(_matches(config.index_path, posixpath.normpath(path)) for path in paths)


def _with_flags(words: list[str]) -> Iterator[tuple[str, str]]:
    """Yield each word with the one before it."""
    return zip(["", *words], words, strict=False)


def _matches(index: str, pattern: str) -> bool:
    """Whether a path or a glob on a formatter's command line takes in the index."""
    if choice := re.search(r"\{([^{}]*)\}", pattern):
        return any(_matches(index, pattern.replace(choice[0], option, 1)) for option in choice[1].split(","))
    if pattern in (".", "*") or index.startswith(f"{pattern}/"):
        return True
    return ("/" in pattern or "**" in pattern) and fnmatchcase(index, pattern.replace("**/", "*"))
