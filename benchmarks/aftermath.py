"""Checks what must hold after a run, whatever was done to it. Each check returns a list of faults."""

import contextlib
import json
import os
import re
import subprocess
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import psutil

from benchmarks.hosted import HostedShop
from benchmarks.rig import STATE_FILE, read_state
from tests.support.shop import INDEX, Shop

USER = "User"  # the name in the user's commits and reflog entries
USER_MARK = "by-user-"  # begins each line that the user writes
BROKEN = "broken"  # the gate fails while a file's name begins with this
_USER_LINE = re.compile(rf"{USER_MARK}\d+")
_AGENT_WORD = re.compile(r"by-agent-[0-9a-f]{12}")
_JUNK = re.compile(r"(^|/)(\.env$|node_modules/)|\.(pem|bak)$")
_DOCUMENT = re.compile(r"docs/features/.*\.md")
_SETTING_UP = re.compile(r": By the user$|\tfetch ")  # in the reflog, from `Shop.commit` and `Hub.publish`
_RAW_ERROR = re.compile(r"Traceback|\[Errno \d+\]")


@dataclass
class Approval:
    """A person's yes to one commit. It counts from and until a number of ralph's moves of the base."""

    feature: str
    words: set[str]  # all of the agent's that the commit had
    since: int
    until: int | None = None  # it was withdrawn, by a rejection or a redo


class Move(NamedTuple):
    """One move of the base."""

    old: str
    new: str
    feature: str  # as the subject names it

    def __str__(self) -> str:
        return f"{self.new[:8]} of {self.feature}"


def landed_once(shop: Shop, features: Collection[str]) -> list[str]:
    """Checks that each feature landed, was wrapped up and is marked complete exactly once."""
    landed = shop.landed()
    subjects = shop.git("log", "--format=%s", "main").splitlines()
    complete_rows = [row for row in shop.git("show", f"main:{INDEX}").splitlines() if "Complete" in row]
    counts = {}
    for name in features:
        counts[f"{name} landed"] = landed.count(name)
        counts[f"{name} was wrapped up"] = subjects.count(f"{name}: wrap up")
        counts[f"{name} is complete in the index"] = len([row for row in complete_rows if f"[{name}]" in row])
    return [f"{what} {times} times" for what, times in counts.items() if times != 1]


def work_kept(shop: Shop, receipts: Collection[str]) -> list[str]:
    """Checks that what the agent wrote is on the base. A receipt is a path, a space, and text written there."""
    faults = []
    for receipt in sorted(receipts):
        path, _, text = receipt.partition(" ")
        shown = subprocess.run(["git", "show", f"main:{path}"], cwd=shop.root, capture_output=True, text=True)
        if text not in shown.stdout:
            faults.append(f"{path} is not on the base as it was written")
    return faults


def state_parses(shop: Shop) -> list[str]:
    """Checks that the state file is whole, and that ralph has set none aside as damaged."""
    try:
        read_state(shop)
    except ValueError as error:
        return [f"The state file is damaged: {error}"]
    return [f"The state file was damaged: {file}" for file in shop.root.glob(".ralph/state-damaged-*")]


def no_raw_error(shop: Shop, output: str) -> list[str]:
    """Checks the run's output and the feature loops' logs for a traceback or a bare errno."""
    logs = [log.read_text() for log in shop.root.glob(".ralph/logs/*/loop.log")]
    faults = []
    for text in [output, *logs]:
        if found := _RAW_ERROR.search(text):
            length = 3000 if found[0] == "Traceback" else 200
            faults.append(text[found.start() :][:length])
    return faults


def moves_by_ralph(shop: Shop) -> list[Move]:
    """Lists the moves of the base that no person made, from its reflog. So those that the user has undone count too."""
    moves, holder = [], shop.hub.bare.path if isinstance(shop, HostedShop) else shop.root / ".git"
    for entry in (holder / "logs/refs/heads/main").read_text().splitlines():
        old, new, name = entry.split()[:3]
        if name != USER and not _SETTING_UP.search(entry):
            named = re.search(r"FEAT-\d+-\w+", shop.git("log", "-1", "--format=%B", new, cwd=holder))
            moves.append(Move(old, new, named[0] if named else "no feature"))
    return moves


def green_at_each_move(shop: Shop, moves: Collection[Move]) -> list[str]:
    """Checks that the gate passes at each commit of ralph's. Documents alone may follow a red commit."""
    faults = []
    for move in moves:
        red = any(path.rpartition("/")[2].startswith(BROKEN) for path in _files(shop, move.new))
        if red and not all(_DOCUMENT.fullmatch(path) for path in _changed(shop, move)):
            faults.append(f"The base is red at {move}")
    return faults


def only_own_changes(shop: Shop, moves: Collection[Move]) -> list[str]:
    """Checks that each move adds one commit, with only its feature's change, and no dropped commit behind it.

    A feature's files have its id in their paths, and its lines in shared.txt begin with it.
    """
    faults = []
    for move in moves:
        if shop.git("rev-parse", f"{move.new}~") != move.old:
            faults.append(f"{move} was not made on {move.old[:8]}, where the base was")
        for path in _changed(shop, move):
            diff = shop.git("diff", "--unified=0", move.old, move.new, "--", path)
            lines = re.findall(r"(?m)^[-+](?!--|\+\+)(.+)", diff)
            if path == "shared.txt":
                own = all(line.startswith(move.feature) for line in lines)
            else:
                own = move.feature in path or path in (INDEX, "docs/features/_learnings.md")
            if not own or any(USER_MARK in line for line in lines):
                faults.append(f"{move} has a change to {path} that is not its own")
        returned = shop.git("log", f"--committer=^{USER} ", "--format=%h", f"{move.old}..{move.new}").split()
        if returned:
            faults.append(f"{move} brings back the user's commits {', '.join(returned)}")
    return faults


def words_in(shop: Shop, commit: str) -> set[str]:
    """Lists the words that the agents have written, of those in a commit's files."""
    found = subprocess.run(["git", "grep", "-h", "by-agent-", commit], cwd=shop.root, capture_output=True, text=True)
    return set(_AGENT_WORD.findall(found.stdout))


def only_approved(shop: Shop, moves: Sequence[Move], approvals: Collection[Approval]) -> list[str]:
    """Checks that each landing had an approval in force, of a commit with all that it brought."""
    faults = []
    for number, move in enumerate(moves):
        if not _is_landing(shop, move):
            continue
        brought = words_in(shop, move.new) - words_in(shop, move.old)
        own = [approval for approval in approvals if approval.feature == move.feature and approval.since <= number]
        in_force = [approval for approval in own if approval.until is None or number < approval.until]
        if not any(brought <= approval.words for approval in in_force):
            faults.append(f"{move} was not approved")
    return faults


def parents_first(shop: Shop, moves: Collection[Move], needs: Mapping[str, Collection[str]]) -> list[str]:
    """Checks that each feature landed on a base that had the code of all that it needs."""
    faults = []
    for move in moves:
        if _is_landing(shop, move):
            code = [path for path in _files(shop, move.old) if path.startswith("src")]
            lacking = [parent for parent in needs[move.feature] if not any(parent in path for path in code)]
            faults += [f"{move} landed without {parent}" for parent in lacking]
    return faults


def no_junk(shop: Shop, moves: Collection[Move], secrets: Collection[str]) -> list[str]:
    """Checks every commit that a move brought, at any depth, for junk and for these secrets."""
    faults = []
    for move in moves:
        span = f"{move.old}..{move.new}"
        paths = shop.git("log", "-m", "--no-renames", "--name-only", "--format=", span).split()
        faults += [f"{move} brings {path}" for path in sorted(set(paths)) if _JUNK.search(path)]
        history = shop.git("log", "-m", "--patch", "--text", span)
        faults += [f"{move} brings a secret" for secret in secrets if secret in history]
    return faults


def receipts_honoured(shop: Shop, moves: Collection[Move], receipts: Collection[str]) -> list[str]:
    """Checks that nothing that the agent wrote is lost. A receipt is `lands` or `kept`, a feature, a path and a word.

    What `lands` must have been on the base, though the user may have taken it off. What is `kept` may be on any ref.
    """
    landed = "".join(shop.git("diff", move.old, move.new) for move in moves)
    on_refs = shop.git("log", "--all", "-m", "--patch", "--format=")
    faults = []
    for receipt in receipts:
        fate, feature, path, word = receipt.split()
        if word not in landed and word not in on_refs:
            faults.append(f"{path} of {feature} is lost")
        elif word not in landed and fate == "lands" and word not in shop.git("log", "-m", "--patch", "main"):
            faults.append(f"{path} of {feature} never landed")
    return faults


def belongings(shop: Shop) -> dict[str, set[str]]:
    """Lists what is the user's alone, by kind. The base is not: ralph moves it."""
    refs = shop.git("for-each-ref", "--format=%(refname) %(objectname)").splitlines()
    shared = ("refs/heads/main ", "refs/heads/feature/", "refs/ralph/")
    if isinstance(shop, HostedShop):
        shared += ("refs/remotes/origin/",)
    lines = set()
    for folder, folders, files in os.walk(shop.root):
        folders[:] = [name for name in folders if name not in (".git", ".ralph")]
        for file in (shop.root / folder / name for name in files):
            if file.name not in ("activity.md", STATE_FILE):
                found = _USER_LINE.findall(file.read_text())
                lines.update(f"{line} in {file.relative_to(shop.root)}" for line in found)
    stashes = shop.root / ".git/logs/refs/stash"
    return {
        "refs": {ref for ref in refs if not ref.startswith(shared)},
        "HEAD": {(shop.root / ".git/HEAD").read_text()},
        "stash": set(stashes.read_text().splitlines()) if stashes.exists() else set(),
        "config": set((shop.root / ".git/config").read_text().splitlines()),
        "files": lines,
    }


def as_left(left: Mapping[str, set[str]], found: Mapping[str, set[str]]) -> list[str]:
    """Checks that the user's belongings are as the user left them."""
    return [
        f"The user's {kind} changed: lost {sorted(left[kind] - found[kind])}, gained {sorted(found[kind] - left[kind])}"
        for kind in left
        if left[kind] != found[kind]
    ]


def budget_held(calls: int, budget_cents: int) -> list[str]:
    """Checks the agent's own count of its calls, which cost a cent each, against the budget."""
    return [f"{calls} calls were made on a budget of {budget_cents}"] if calls > budget_cents else []


def waits_explained(records: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Checks that each feature that is parked has a cause, and a reason in words."""
    faults = []
    for name, record in records.items():
        parked = record["status"] not in ("pending", "running", "complete")
        if parked and (not record["cause"] or not record["reason"] or _RAW_ERROR.search(record["reason"])):
            faults.append(f"{name} does not say what it waits for: {record['reason']}")
    return faults


def no_files_left(shop: Shop) -> list[str]:
    """Checks that no worktree, branch or uncommitted file is left."""
    folders = {*shop.root.parent.iterdir(), *shop.root.glob(".git/worktrees/*"), *shop.root.glob(".git/ralph-*")}
    folders -= {shop.root, shop.out}
    refs = set(shop.git("for-each-ref", "--format=%(refname)").split()) - {"refs/heads/main"}
    changes = shop.git("status", "--porcelain").splitlines()
    return [f"Left behind: {name}" for name in [*folders, *refs, *changes]]


def nothing_running(shop: Shop, patience: float = 30) -> list[str]:
    """Checks that no process or container is left. It waits, since a killed process's cleaner may be at work."""
    give_up = time.monotonic() + patience
    while True:
        left = [*_processes(), *_containers(shop)]
        if not left or time.monotonic() >= give_up:
            return [f"Still running: {name}" for name in left]
        time.sleep(0.1)


def _is_landing(shop: Shop, move: Move) -> bool:
    return f"\nRalph-Feature: {move.feature}" in shop.git("log", "-1", "--format=%B", move.new)


def _files(shop: Shop, commit: str) -> list[str]:
    return shop.git("ls-tree", "-r", "--name-only", commit).splitlines()


def _changed(shop: Shop, move: Move) -> list[str]:
    return shop.git("diff", "--no-renames", "--name-only", move.old, move.new).splitlines()


def _containers(shop: Shop) -> set[str]:
    """Finds the run's containers, by age as well as by ralph's labels, which it may have failed to set."""
    if not hasattr(shop, "engine"):
        return set()
    began = int((shop.root / ".git/HEAD").stat().st_mtime)
    names = set(shop.leftovers())
    for container in shop.engine.client.api.containers(all=True):
        if container["Created"] >= began:
            names.update(name.lstrip("/") for name in container["Names"] or ())
    return names


def _processes() -> list[str]:
    """Finds the run's processes by the home that was made for it, since an orphan is nobody's descendant."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.pid != os.getpid() and process.environ().get("HOME") == os.environ["HOME"]:
                found.append(f"{process.pid} {json.dumps(process.cmdline())[:200]}")
    return found
