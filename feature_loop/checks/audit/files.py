"""Rules about whole files: protected paths, the scripts that a gate runs, and conflict markers."""

import posixpath
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise

from feature_loop.checks.audit.findings import ChangedFile, Finding, finding
from feature_loop.checks.audit.languages import read_suite

PROTECTED = {
    "ralph's configuration": "/ralph.yaml /.ralph/templates",
    "the agent's configuration": ".claude",
    "git configuration": ".gitattributes",
    "CI configuration": (
        "/.github/workflows /.github/actions /.gitlab-ci.yml /.gitlab/ci /.circleci /.buildkite /.ci /.travis.yml "
        "/.drone.yml /.woodpecker* /.cirrus.yml /.semaphore /.teamcity /.forgejo/workflows /.gitea/workflows "
        "/azure-pipelines*.y*ml /.azure-pipelines /bitbucket-pipelines.yml /appveyor.yml /.appveyor.yml Jenkinsfile*"
    ),
    "a git hook or its configuration": (
        ".husky .huskyrc* husky.config.* .githooks .git-hooks /.hooks .cargo-husky .pre-commit-config.y*ml prek.toml "
        "lefthook*.y*ml lefthook*.toml lefthook*.json .lefthook* .overcommit.yml .lintstagedrc* lint-staged.config.* "
        ".simple-git-hooks.* simple-git-hooks.*"
    ),
}
MAX_DEPTH = 4  # of scripts that call scripts

_TASK_FILES = {
    "make": ("GNUmakefile", "makefile", "Makefile"),
    "just": ("justfile", "Justfile", ".justfile"),
    "task": ("Taskfile.yml", "Taskfile.yaml"),
    "nox": ("noxfile.py",),
    "invoke": ("tasks.py",),
}
_PACKAGE_MANAGERS = ("npm", "pnpm", "yarn", "bun")
# Words that come before the program that matters.
_LAUNCHER = re.compile(
    r"\w+=.*|-.*|\d+[smh]?|exec|time|timeout|nice|xvfb-run|cross-env|if|then|else|do|!|\{|source|\.|run"
    r"|uv|poetry|pipenv|pdm|hatch|npx|go|coverage"
    r"|(?:.*bin/)?(?:env|(?:ba|z|da)?sh|python[\d.]*|node|tsx|ts-node|deno|ruby|perl)"
)
_TAKES_A_VALUE = ("--with", "--group", "--extra", "--python", "--env-file", "-W", "-X", "-o")
OPENING, CLOSING = "<" * 7 + " ", ">" * 7 + " "
_MARKER = re.compile(f"^(?:{OPENING}|{CLOSING})", re.MULTILINE)


def protected_paths(changes: Sequence[ChangedFile], globs: Sequence[str]) -> Iterator[Finding]:
    """Report each change to a protected path."""
    for change in changes:
        if reason := protection(change.path, globs):
            message = f"{change.path}, which is {reason}, was {change.verb}."
            yield finding("protected-path", change.path, message, change.fingerprint())


def gate_scripts(changes: Sequence[ChangedFile], callers: Mapping[str, str]) -> Iterator[Finding]:
    """Report each change to a script that a gate or `setup` runs. `callers` says, by path, what runs it."""
    for change in changes:
        # A test file that a gate runs directly is judged test by test.
        if change.path in callers and not read_suite(change.path, change.old).cases:
            message = f"{change.path}, which {callers[change.path]} runs, was {change.verb}."
            yield finding("gate-script", change.path, message, change.fingerprint())


def conflict_markers(changes: Sequence[ChangedFile]) -> Iterator[Finding]:
    """Report each file that has gained both an opening and a closing conflict marker."""
    # A file that shows a conflict on purpose may be moved.
    moved = {change.before for change in changes if not change.after}
    for change in changes:
        old, new = change.old or "", change.new or ""
        gained = Counter(_MARKER.findall(new)) - Counter(_MARKER.findall(old))
        if gained[OPENING] and gained[CLOSING] and change.after not in moved:
            blocks = sorted((_blocks(new) - _blocks(old)).elements())
            yield finding("conflict-markers", change.path, f"{change.path} has gained conflict markers.", blocks)


def protection(path: str, globs: Sequence[str]) -> str | None:
    """Say why the path is protected, or return None if it is not."""
    for reason, patterns in PROTECTED.items():
        # On macOS, .Claude/ is .claude/.
        if any(matches(path.lower(), pattern) for pattern in patterns.lower().split()):
            return reason
    return next((f"protected by `{glob}`" for glob in globs if matches(path, glob)), None)


def words_of(command: str) -> Iterator[list[str]]:
    """Split shell text into simple commands, and yield the words of each."""
    for line in command.replace("\\\n", " ").splitlines():
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        try:
            tokens = list(lexer)
        except ValueError:
            tokens = line.split()
        words: list[str] = []
        for token in [*tokens, ";"]:
            if token.strip("&|;()"):
                words.append(token)
            elif words:
                yield words
                words = []


def files_run(command: str, scripts: Mapping[str, str], folder: str = "", depth: int = 0) -> Iterator[str]:
    """Yield the paths that the command would run if they existed. `scripts` are the root package.json's."""
    if depth > MAX_DEPTH:
        return
    for words in words_of(command):
        if words[0] == "cd":
            folder = posixpath.join(folder, words[-1])
            continue
        for previous, word in zip(["", *words], words, strict=False):
            if previous in ("-c", "-lc", "-ec"):
                yield from files_run(word, scripts, folder, depth + 1)
            elif _LAUNCHER.fullmatch(word) or previous in _TAKES_A_VALUE:
                continue
            elif word in _PACKAGE_MANAGERS:
                for name in scripts.keys() & words:
                    yield from files_run(scripts[name], scripts, folder, depth + 1)
            else:
                for path in _files(word, previous, words):
                    yield posixpath.normpath(posixpath.join(folder, path))
            break


def matches(path: str, glob: str) -> bool:
    """Match as .gitignore does: a glob with no inner slash matches at any depth, and a folder covers its files."""
    parts = path.split("/")
    anchored = glob if "/" in glob.rstrip("/") else f"**/{glob}"
    reached = {0}  # how many parts of the path the glob so far can account for
    for piece in anchored.removeprefix("./").strip("/").split("/"):
        if piece == "**":
            reached = set(range(min(reached), len(parts)))
        else:
            reached = {at + 1 for at in reached if at < len(parts) and fnmatchcase(parts[at], piece)}
        if not reached:
            return False
    return True


def _files(word: str, previous: str, words: list[str]) -> list[str]:
    """Return the files that a program's name may stand for, such as the Makefile for `make`."""
    if word in _TASK_FILES:
        options = dict(pairwise(words))
        named = options.get("-f") or options.get("--file")
        names = (named,) if named else _TASK_FILES[word]
        return [posixpath.join(options.get("-C", ""), name) for name in names]
    if previous == "-m":  # `python -m pytest` runs a pytest.py in the project, if there is one
        module = word.replace(".", "/")
        return [f"{module}.py", f"{module}/__main__.py"]
    return [word]


def _blocks(text: str) -> Counter[str]:
    """Count the stretches of text between conflict markers."""
    _, *opened = f"\n{text}".split(f"\n{OPENING}")
    return Counter(rest.partition(f"\n{CLOSING}")[0] for rest in opened)
