"""Runs a gate with stand-ins for its programs, to see which steps it takes and whether each can turn it red."""

import re
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from feature_loop.checks.audit.files import words_of
from feature_loop.checks.proof.bench import Bench
from feature_loop.git.repo import Entry

_FOLDER = ".ralph-stand-ins"
_MARK = "ralph-step:"
_SECONDS = 60
_NAME = re.compile(r"(?<![\w./$-])[a-z][a-z0-9_.+-]{0,40}")
# These only pass the work on, or cannot fail, so they run as they are.
_REAL = {"sh", "bash", "dash", "zsh", "make", "just", "env", "time", "timeout", "nice", "echo", "printf", "true"}
_REAL |= {"false", "test", "pwd", "calls"}
_RUNS_SCRIPTS = re.compile(
    r"(?:^| )(?:make|just|sh|bash|npm|pnpm|yarn|bun|run-[sp]|npm-run-all\d?|turbo|lerna|nx|concurrently|\S+\.sh)(?: |$)"
)
_BY_PATH = re.compile(r"(?<!!)(?<!!/usr)(?<! )[/.]bin\b|\bbin/(?!env\b|(?:ba)?sh\b)|= *\./|\bPATH *[:+?]?=")

_TRACE = """export RALPH_PATH="$PATH" RALPH_STAND_INS="$PWD/{folder}" RALPH_FAILING={failing}
: >"$RALPH_STAND_INS/calls"
code=0
PATH="$RALPH_STAND_INS:$PATH" sh -ec {command} >/dev/null 2>&1 || code=$?
sed 's/^/{mark}/' "$RALPH_STAND_INS/calls"
exit $code"""


@dataclass(frozen=True)
class Trace:
    """What a command did."""

    passed: bool
    calls: frozenset[tuple[str, str]]  # a digest of the folder and the variables, and the command line
    scripts: frozenset[str]  # the package scripts that it ran

    @property
    def steps(self) -> list[str]:
        return sorted({step for _, step in self.calls})

    @property
    def is_whole(self) -> bool:
        """Whether no stand-in took the place of a program that would have run further scripts."""
        return not any(map(_RUNS_SCRIPTS.search, self.steps))


class Tracer:
    """Traces commands, with a stand-in for every word of these texts that could name a program."""

    def __init__(self, bench: Bench, texts: Iterable[str]) -> None:
        self._bench = bench
        script = Entry("100755", bench.project.repo.store(Path(__file__).with_name("step.sh").read_text()).oid)
        names = {name for text in texts for name in _NAME.findall(text)} - _REAL | {"script-shell"}
        self._stand_ins = {f"{_FOLDER}/{name}": script for name in names}
        self._equipped: dict[str, str] = {}

    def trace(self, commit: str, command: str, failing: str = "") -> Trace:
        """Run a command on a commit. Every step passes at once, except the `failing` one."""
        if commit not in self._equipped:
            self._equipped[commit] = self._bench.variant(self._stand_ins, of=commit)
        script = _TRACE.format(folder=_FOLDER, mark=_MARK, failing=shlex.quote(failing), command=shlex.quote(command))
        run = self._bench.run(self._equipped[commit], script, _SECONDS)
        lines = run.output.splitlines()
        records = [line.removeprefix(_MARK).partition("\t")[::2] for line in lines if line.startswith(_MARK)]
        scripts = frozenset(name for kind, name in records if kind == "script")
        calls = frozenset(record for record in records if record[0] != "script")
        return Trace(run.code == 0 and len(records) == len(lines), calls, scripts)  # an excerpt would hide steps


def escapes_stand_ins(text: str) -> bool:
    """Whether a script may call a program by its path, which no stand-in would see."""
    code = re.sub(r"(?m)^\s*#.*", "", text)
    programs = [next((word for word in words if "=" not in word), "") for words in words_of(code)]
    return bool(_BY_PATH.search(code)) or any("/" in word and not word.endswith((".sh", ":")) for word in programs)
